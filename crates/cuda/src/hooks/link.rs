//! The driver's own linker. Its cubin gets the PTX of its inputs, as that of nvJitLink does.

use host::Handle;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::module::device_arch;
use crate::abi::{Call, Entry, In, Out, Text, entries};
use crate::compilers::Linkage;
use crate::error::Result;
use crate::{closed, process};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuLinkAddData_v2 => |call, link, _kind: u32, data: In<u8>, size| add(call, link, || data.to_vec(size).ok()),
    cuLinkAddFile_v2 => |call, link, _kind: u32, path: Text| {
        add(call, link, || std::fs::read(path.path().ok()?).ok())
    },
    cuLinkComplete => complete,
    cuLinkDestroy => |call: Call, link: Handle| {
        LINKS.lock().remove(&link);
        call.forward()
    },
];

#[derive(Default)]
struct Link {
    inputs: Linkage,
    /// Belongs to the link until it is destroyed.
    output: Vec<u8>,
}

static LINKS: Mutex<FxHashMap<Handle, Link>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// What the virtual driver links is PTX already.
fn add(call: Call, link: Handle, read: impl FnOnce() -> Option<Vec<u8>>) -> Result {
    call.forward()?;
    let is_wanted = process::real_driver().is_some() && process::is_checking() && !closed::is_calling();
    if let Some(input) = is_wanted.then(read).flatten() {
        // A call into an input without PTX is named as a gap when it is met.
        _ = LINKS.lock().entry(link).or_default().inputs.add(&input, device_arch());
    }
    Ok(())
}

fn complete(call: Call, link: Handle, image: Out<In<u8>>, size: Out<usize>) -> Result {
    call.forward()?;
    if let Some(link) = LINKS.lock().get_mut(&link)
        && let Some(cubin) =
            size.get().and_then(|size| image.get()?.to_vec(size)).ok().and_then(|own| link.inputs.attach_to(&own))
    {
        link.output = cubin;
        size.set(link.output.len())?;
        image.set(In::to(&link.output[0]))?;
    }
    Ok(())
}
