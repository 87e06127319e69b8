//! Makes tensor maps, in the form that the virtual device reads.

use host::tensor::TensorMap;

use super::arch;
use super::cluster::HOPPER;
use crate::abi::{Entry, MapBytes, MapRequest, Out, entries};
use crate::caller;
use crate::error::{INVALID_VALUE, NOT_SUPPORTED, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuTensorMapEncodeTiled | cuTensorMapEncodeIm2col => encode,
    cuTensorMapReplaceAddress => |out: Out<MapBytes>, address| store(out, TensorMap { address, ..TensorMap::from_bytes(out.get()?) }),
];

fn encode(request: MapRequest) -> Result {
    request
        .violation()
        .map_or_else(|| store(request.out, request.map), |reason| Err(caller::because(INVALID_VALUE, reason)))
}

fn store(out: Out<MapBytes>, map: TensorMap) -> Result {
    if arch() < HOPPER {
        return Err(caller::because(NOT_SUPPORTED, "tensor maps need compute capability 9.0"));
    }
    map.flaw().map_or_else(|| out.set(map.to_bytes()), |flaw| Err(caller::because(INVALID_VALUE, flaw)))
}
