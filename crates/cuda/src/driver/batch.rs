//! Batched copies and stream memory operations, each of which is a series of ordinary copies.

use std::sync::Arc;

use host::Handle;

use super::DEVICE;
use super::graph::{self, Operation};
use crate::abi::{Call, Copy3d, Entry, In, Layer, Stream, entries};
use crate::error::{INVALID_VALUE, Result};
use crate::{caller, hooks, process};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemcpyBatchAsync | cuMemcpyBatchAsync_v2 | cuMemcpy3DBatchAsync | cuMemcpy3DBatchAsync_v2 => copy_all,
    cuStreamWriteValue32 | cuStreamWriteValue32_v2 => |stream, address, value| single(stream, WRITE_32, address, value, 0),
    cuStreamWriteValue64 | cuStreamWriteValue64_v2 => |stream, address, value| single(stream, WRITE_64, address, value, 0),
    cuStreamWaitValue32 | cuStreamWaitValue32_v2 =>
        |stream, address, value, flags| single(stream, WAIT_32, address, value, flags),
    cuStreamWaitValue64 | cuStreamWaitValue64_v2 =>
        |stream, address, value, flags| single(stream, WAIT_64, address, value, flags),
    cuStreamBatchMemOp | cuStreamBatchMemOp_v2 => |stream, count, first| operate(stream, MemoryOperation::read(first, count)?),
];

/// `CUstreamBatchMemOpType`.
const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const FLUSH: u32 = 3;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;
const BARRIER: u32 = 6;

/// `CUstreamBatchMemOpParams`. Only the operations on values have more than a type.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemoryOperation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    rest: [u64; 2],
}

impl MemoryOperation {
    pub(super) fn read(first: In<Self>, count: u32) -> Result<Arc<[Self]>> {
        (0..count as usize).map(|index| first.at(index).get()).collect()
    }
}

fn copy_all(call: Call) -> Result {
    let (copies, stream) = Copy3d::batch(call)?;
    copies.iter().try_for_each(|copy| call.copy(hooks::inner_layer(), copy, Some(stream)))
}

fn single(stream: Stream, kind: u32, address: u64, value: u64, flags: u32) -> Result {
    operate(stream, [MemoryOperation { kind, address, value, flags, rest: [0; 2] }].into())
}

fn operate(Stream(stream): Stream, operations: Arc<[MemoryOperation]>) -> Result {
    if graph::defer(stream, || Ok(Operation::Values(operations.clone())))? {
        return Ok(());
    }
    operations.iter().try_for_each(|&MemoryOperation { kind, address, value, flags, .. }| match kind {
        WAIT_32 | WAIT_64 => wait(address, value, flags, if kind == WAIT_32 { 4 } else { 8 }),
        WRITE_32 | WRITE_64 => write(stream, address, value, if kind == WRITE_32 { 4 } else { 8 }),
        FLUSH | BARRIER => Ok(()),
        _ => Err(INVALID_VALUE),
    })
}

/// Where the host has the value.
fn locate(address: u64, size: u64) -> Result<In<u8>> {
    let found = DEVICE.host_pointer(address, size).filter(|_| address.is_multiple_of(size));
    found
        .map(|place| In::from_word(place as u64))
        .ok_or_else(|| caller::because(INVALID_VALUE, "the address is not that of an aligned value in device memory"))
}

fn write(stream: Handle, address: u64, value: u64, size: u64) -> Result {
    locate(address, size)?;
    Layer::Backend.cuMemcpyAsync(address, In::to(&value).address() as u64, size, stream)
}

/// All earlier work is done, so only later work or the host could still change the value.
fn wait(address: u64, value: u64, flags: u32, size: u64) -> Result {
    let mut bytes = [0; 8];
    locate(address, size)?.read_into(&mut bytes[..size as usize])?;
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
