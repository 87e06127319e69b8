//! Questions about an address.

use host::Handle;

use super::context::primary;
use super::memory::{Block, Kind};
use super::{DEVICE, state};
use crate::abi::{Entry, In, MemoryType, Out, entries};
use crate::caller;
use crate::error::{INVALID_VALUE, NOT_FOUND, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemGetAddressRange_v2 => address_range,
    cuMemHostGetDevicePointer_v2 => device_pointer,
    cuMemHostGetFlags => host_flags,
    cuPointerGetAttribute => attribute,
    cuPointerGetAttributes => attributes,
    cuPointerSetAttribute => |_value: usize, _attribute: u32, address| find(address).map(drop),
    cuStreamAttachMemAsync => |stream, address, size: u64| attach(stream, address, size),
];

/// `CUpointer_attribute`.
mod which {
    pub const CONTEXT: u32 = 1;
    pub const MEMORY_TYPE: u32 = 2;
    pub const DEVICE_POINTER: u32 = 3;
    pub const HOST_POINTER: u32 = 4;
    pub const SYNC_MEMOPS: u32 = 6;
    pub const BUFFER_ID: u32 = 7;
    pub const IS_MANAGED: u32 = 8;
    pub const DEVICE_ORDINAL: u32 = 9;
    pub const IS_IPC_CAPABLE: u32 = 10;
    pub const RANGE_START: u32 = 11;
    pub const RANGE_SIZE: u32 = 12;
    pub const MAPPED: u32 = 13;
    pub const HANDLE_TYPES: u32 = 14;
    pub const IS_RDMA_CAPABLE: u32 = 15;
    pub const ACCESS: u32 = 16;
    pub const POOL: u32 = 17;
    pub const MAPPING_SIZE: u32 = 18;
    pub const MAPPING_START: u32 = 19;
    pub const BLOCK_ID: u32 = 20;
    pub const CAN_DECOMPRESS: u32 = 21;
}

/// `CU_DEVICE_INVALID`.
const NO_DEVICE: u64 = -2i64 as u64;
/// `CU_MEMHOSTALLOC_DEVICEMAP`, which unified addressing implies.
const DEVICE_MAP: u32 = 2;
/// `CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE`.
const READ_WRITE: u64 = 3;

/// A block, or a module's variable in the form of one. The variables that the host can reach are managed.
pub(super) fn find(address: u64) -> Result<Block> {
    let state = state();
    let variable = || {
        let extent = DEVICE.extent(address)?;
        let is_managed = DEVICE.host_pointer(address, 1)? as u64 == address;
        let kind = if is_managed { Kind::Managed } else { Kind::Device };
        let context = state.owner_of_variable(extent.start).unwrap_or(primary(0));
        Some(Block { id: Handle(extent.start as usize), ..state.new_block(extent, kind, context) })
    };
    state.block(address).or_else(variable).ok_or(INVALID_VALUE)
}

fn address_range(start: Out<u64>, size: Out<u64>, address: u64) -> Result {
    let block = find(address).or(Err(NOT_FOUND))?;
    start.offer(block.start);
    size.offer(block.size);
    Ok(())
}

fn device_pointer(device: Out<u64>, host: u64) -> Result {
    match find(host).map(|block| block.kind) {
        Ok(Kind::Device | Kind::Mapped | Kind::Imported) | Err(_) => {
            Err(caller::because(INVALID_VALUE, "this is not pinned or registered memory"))
        }
        Ok(_) => device.set(host),
    }
}

fn host_flags(out: Out<u32>, address: u64) -> Result {
    match find(address)?.kind {
        Kind::Pinned { flags } | Kind::Registered { flags } => out.set(flags | DEVICE_MAP),
        _ => Err(INVALID_VALUE),
    }
}

fn attribute(out: Out<u64>, attribute: u32, address: u64) -> Result {
    let value = value(find(address)?, attribute, address).ok_or(INVALID_VALUE)?;
    store(out, attribute, value)
}

/// Unlike its singular, this answers for any address.
fn attributes(count: u32, attributes: In<u32>, outs: In<Out<u64>>, address: u64) -> Result {
    let block = find(address).ok();
    (0..count as usize).try_for_each(|index| {
        let attribute = attributes.at(index).get()?;
        let unknown = if attribute == which::DEVICE_ORDINAL { NO_DEVICE } else { 0 };
        store(
            outs.at(index).get()?,
            attribute,
            block.and_then(|block| value(block, attribute, address)).unwrap_or(unknown),
        )
    })
}

fn value(block: Block, attribute: u32, address: u64) -> Option<u64> {
    let on_host = matches!(block.kind, Kind::Pinned { .. } | Kind::Registered { .. });
    Some(match (attribute, block.kind) {
        (which::CONTEXT, _) => block.context.0 as u64,
        (which::MEMORY_TYPE, _) => if on_host { MemoryType::HOST } else { MemoryType::DEVICE }.0.into(),
        (which::HOST_POINTER, Kind::Device | Kind::Mapped | Kind::Imported) => return None,
        (which::DEVICE_POINTER | which::HOST_POINTER, _) => address,
        (which::BUFFER_ID | which::BLOCK_ID, _) => block.id.0 as u64,
        (which::IS_MANAGED, kind) => (kind == Kind::Managed).into(),
        (which::DEVICE_ORDINAL, _) => block.device as u64,
        (which::IS_IPC_CAPABLE, kind) => (kind == Kind::Device && block.pool.is_none()).into(),
        (which::HANDLE_TYPES, _) => state().handle_types(&block, address).into(),
        (which::IS_RDMA_CAPABLE | which::CAN_DECOMPRESS, _) => 0,
        (which::ACCESS, _) => READ_WRITE,
        (which::RANGE_START | which::MAPPING_START, _) => block.start,
        (which::RANGE_SIZE | which::MAPPING_SIZE, _) => block.size,
        (which::SYNC_MEMOPS | which::MAPPED, _) => 1,
        (which::POOL, _) => block.pool.unwrap_or_default().0 as u64,
        _ => return None,
    })
}

/// Writes as many bytes as the attribute's type has.
fn store(out: Out<u64>, attribute: u32, value: u64) -> Result {
    use which::*;
    match attribute {
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START | RANGE_SIZE | POOL => out.set(value),
        HANDLE_TYPES | MAPPING_SIZE | MAPPING_START | BLOCK_ID => out.set(value),
        _ => out.cast().set(value as u32),
    }
}

/// A size of zero stands for the whole allocation.
fn attach(stream: Handle, address: u64, size: u64) -> Result {
    super::stream::check(stream)?;
    super::advice::managed(address, size.max(1)).map(drop)
}
