//! Which runtime the calling code was built for. A few entries have the same name in both and other parameters.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use redirect::Loaded;

use crate::abi::{Call, Id};
use crate::error::Result;
use crate::stack;

/// The version of the shared runtime's symbols, and an entry that only the static runtime of CUDA 12 has.
const MARKS_OF_CUDA_12: [&[u8]; 2] = [b"libcudart.so.12\0", b"cudaGetDeviceProperties_v2\0"];

const LAST_OF_CUDA_12: u32 = 12090;

/// By the path of each binary that has asked.
static KNOWN: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());

/// Passes the call on to the driver's entry that has its parameters in the caller's runtime.
pub fn by_version(call: Call, in_cuda_12: Id, in_cuda_13: Id) -> Result {
    call.delegate(if caller_has_cuda_12() { in_cuda_12 } else { in_cuda_13 })
}

/// Only the major version of CUDA 12 can be told. It gets the last minor one.
pub(super) fn of_caller() -> u32 {
    if caller_has_cuda_12() { LAST_OF_CUDA_12 } else { crate::driver::VERSION }
}

pub fn caller_has_cuda_12() -> bool {
    let stack = stack::capture_native();
    let Some(path) = stack.first().and_then(|frame| frame.binary.as_deref()) else { return false };
    let binary = Loaded { path: path.as_ref(), bias: 0 };
    *KNOWN.lock().entry(path.to_owned()).or_insert_with(|| binary.has_any_name(&MARKS_OF_CUDA_12))
}
