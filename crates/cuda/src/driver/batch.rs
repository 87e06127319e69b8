//! Batched copies and stream memory operations, each of which is a series of ordinary copies.

use host::Handle;

use super::{DEVICE, graph};
use crate::abi::{Call, Copy3d, Entry, In, Layer, Stream, entries};
use crate::error::{INVALID_VALUE, Result};
use crate::{caller, hooks, process};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemcpyBatchAsync | cuMemcpyBatchAsync_v2 | cuMemcpy3DBatchAsync | cuMemcpy3DBatchAsync_v2 => copy_all,
    cuStreamWriteValue32 | cuStreamWriteValue32_v2 => |stream, address, value| write(stream, address, value, 4),
    cuStreamWriteValue64 | cuStreamWriteValue64_v2 => |stream, address, value| write(stream, address, value, 8),
    cuStreamWaitValue32 | cuStreamWaitValue32_v2 =>
        |stream, address, value, flags| wait(stream, address, value, flags, 4),
    cuStreamWaitValue64 | cuStreamWaitValue64_v2 =>
        |stream, address, value, flags| wait(stream, address, value, flags, 8),
    cuStreamBatchMemOp | cuStreamBatchMemOp_v2 => operate_all,
];

/// `CUstreamBatchMemOpParams`. Only the operations on values have more than a type.
#[derive(Clone, Copy)]
#[repr(C)]
struct MemoryOperation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    rest: [u64; 2],
}

fn copy_all(call: Call) -> Result {
    let (copies, stream) = Copy3d::batch(call)?;
    copies.iter().try_for_each(|copy| call.copy(hooks::inner_layer(), copy, Some(stream)))
}

fn operate_all(Stream(stream): Stream, count: u32, operations: In<MemoryOperation>) -> Result {
    (0..count as usize).try_for_each(|index| {
        let MemoryOperation { kind, address, value, flags, .. } = operations.at(index).get()?;
        match kind {
            1 | 4 => wait(Stream(stream), address, value, flags, if kind == 1 { 4 } else { 8 }),
            2 | 5 => write(Stream(stream), address, value, if kind == 2 { 4 } else { 8 }),
            // A flush or a barrier.
            3 | 6 => Ok(()),
            _ => Err(INVALID_VALUE),
        }
    })
}

/// Where the host has the value.
fn locate(stream: Handle, address: u64, size: u64) -> Result<In<u8>> {
    let node = || {
        Err(process::gap(
            "the program captures a stream memory operation, which is not implemented",
            process::USE_A_GPU,
        ))
    };
    graph::defer(stream, node)?;
    let found = DEVICE.host_pointer(address, size).filter(|_| address.is_multiple_of(size));
    found
        .map(|place| In::from_word(place as u64))
        .ok_or_else(|| caller::because(INVALID_VALUE, "the address is not that of an aligned value in device memory"))
}

fn write(Stream(stream): Stream, address: u64, value: u64, size: u64) -> Result {
    locate(stream, address, size)?;
    Layer::Backend.cuMemcpyAsync(address, In::to(&value).address() as u64, size, stream)
}

/// All earlier work is done, so only later work or the host could still change the value.
fn wait(Stream(stream): Stream, address: u64, value: u64, flags: u32, size: u64) -> Result {
    let mut bytes = [0; 8];
    locate(stream, address, size)?.read_into(&mut bytes[..size as usize])?;
    // In the upper bits, 32-bit values compare as 64-bit ones do.
    let unused = 64 - 8 * size;
    let (found, value) = (u64::from_le_bytes(bytes) << unused, value << unused);
    let is_met = match flags & 3 {
        0 => found.wrapping_sub(value) as i64 >= 0,
        1 => found == value,
        2 => found & value != 0,
        _ => !(found | value) >> unused != 0,
    };
    let message = "the program makes a stream wait for a value that has not been written yet, which is not implemented";
    if is_met { Ok(()) } else { Err(process::gap(message, process::USE_A_GPU)) }
}
