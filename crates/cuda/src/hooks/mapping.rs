//! Memory that kernels may use although it came from no allocator: registered, mapped or external.

use host::{Allocation, AllocationKind};

use super::{BACKEND, memory, synchronize};
use crate::abi::{Call, Entry, In, Out, entries};
use crate::caller::{self, Program};
use crate::error::{OUT_OF_MEMORY, Result};
use crate::process::session;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemHostRegister | cuMemHostRegister_v2 => register,
    cuMemHostUnregister => unregister,
    cuMemHostGetDevicePointer_v2 => device_pointer,
    cuMemCreate | cuArrayCreate_v2 | cuArray3DCreate_v2 | cuMipmappedArrayCreate => create_storage,
    cuMemMap => |call: Call, start, size| call.forward().and_then(|()| mapped(start, size)),
    cuMemUnmap => unmap,
    cuExternalMemoryGetMappedBuffer => map_external,
    cuGraphicsResourceGetMappedPointer_v2 => map_graphics,
];

pub(super) fn mapped(start: u64, size: u64) -> Result {
    let context = BACKEND.context();
    session().mapped(start..start.saturating_add(size), context, &Program);
    Ok(())
}

fn register(call: Call, start: u64, size: u64) -> Result {
    call.forward()?;
    let range = Allocation { start, size, padding: 0, kind: AllocationKind::Registered, context: BACKEND.context() };
    session().allocated(range, None, &Program);
    Ok(())
}

fn unregister(call: Call, start: u64) -> Result {
    caller::quietly(|| _ = synchronize());
    call.forward().map(|()| session().unregistered(start))
}

/// Some systems show registered memory to the device at another address.
fn device_pointer(call: Call, device: Out<u64>, host: u64) -> Result {
    call.forward()?;
    let (device, range) = (device.get()?, session().live(host).cloned());
    range.filter(|_| device != host).map_or(Ok(()), |range| mapped(device - (host - range.start), range.size))
}

/// For memory that has no address yet, and must not be refused for the sake of the quarantine.
fn create_storage(call: Call) -> Result {
    match call.forward() {
        Err(OUT_OF_MEMORY) => {
            memory::evict(true);
            call.forward()
        }
        result => result,
    }
}

fn unmap(call: Call, start: u64, size: u64) -> Result {
    call.forward().map(|()| session().unmapped(start..start.saturating_add(size)))
}

/// The descriptor begins with the buffer's offset and size.
fn map_external(call: Call, address: Out<u64>, _memory: usize, descriptor: In<[u64; 2]>) -> Result {
    call.forward()?;
    mapped(address.get()?, descriptor.get()?[1])
}

fn map_graphics(call: Call, address: Out<u64>, size: Out<u64>) -> Result {
    call.forward()?;
    match (address.get(), size.get()) {
        (Ok(start), Ok(size)) => mapped(start, size),
        (Ok(start), Err(_)) => range(start).and_then(|(start, size)| mapped(start, size)),
        _ => Ok(()),
    }
}

pub(super) fn range(address: u64) -> Result<(u64, u64)> {
    let (mut start, mut size) = (0, 0);
    BACKEND.cuMemGetAddressRange_v2(Out::to(&mut start), Out::to(&mut size), address)?;
    Ok((start, size))
}
