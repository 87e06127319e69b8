//! Allocating, registering and freeing memory.

use std::ops::Range;
use std::sync::LazyLock;

use cpu::{DeviceSet, Home};
use host::Handle;

use super::attributes::PITCH_ALIGNMENT;
use super::context::enter;
use super::{DEVICE, State, census, graph, state};
use crate::abi::{Entry, Out, entries, is_readable};
use crate::caller;
use crate::error::{ALREADY_REGISTERED, INVALID_VALUE, NOT_REGISTERED, OUT_OF_MEMORY, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemAlloc_v2 => |address, size| allocate(address, size, Kind::Device),
    cuMemAllocPitch_v2 => allocate_pitched,
    cuMemAllocManaged => allocate_managed,
    cuMemAllocHost_v2 => |address, size| allocate_pinned(address, size, 0),
    cuMemHostAlloc => allocate_pinned,
    cuMemHostRegister | cuMemHostRegister_v2 => register,
    cuMemFree_v2 => free_device,
    cuMemFreeHost => |address| free(address, |block| matches!(block.kind, Kind::Pinned { .. })),
    cuMemHostUnregister => unregister,
    cuMemGetInfo_v2 => info,
];

const H100_MEMORY: u64 = 85_017_493_504;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Device,
    Managed,
    /// Through the virtual memory calls.
    Mapped,
    /// From another process.
    Imported,
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
}

/// The pool of graphs' allocation nodes, which the program cannot name.
pub(super) const GRAPH_POOL: Handle = Handle(0x300);

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub start: u64,
    pub size: u64,
    pub kind: Kind,
    pub pool: Option<Handle>,
    /// Null for memory that outlives contexts.
    pub context: Handle,
    pub device: usize,
    /// Never reused.
    pub id: Handle,
}

/// Keeps other devices from an object, unless they have peer access or are `granted` access.
pub(super) fn settle(start: u64, device: usize, granted: Option<DeviceSet>) {
    if census::count() > 1 {
        DEVICE.set_home(start, Home { device, granted });
    }
}

/// An H100's memory, or the host's if that is less: programs that size their work by it must still fit.
pub(super) fn total() -> u64 {
    static TOTAL: LazyLock<u64> = LazyLock::new(|| {
        // SAFETY: queries with no precondition.
        let (pages, page) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
        u64::try_from(pages.saturating_mul(page)).map_or(H100_MEMORY, |host| host.min(H100_MEMORY))
    });
    *TOTAL
}

impl State {
    /// The block that holds an address.
    pub(super) fn block(&self, address: u64) -> Option<Block> {
        self.blocks
            .range(..=address)
            .next_back()
            .map(|(_, block)| *block)
            .filter(|block| address - block.start < block.size)
    }

    pub(super) fn free_all(&mut self, context: Handle) {
        let owned: Vec<Block> = self.blocks.values().filter(|block| block.context == context).copied().collect();
        owned.into_iter().for_each(|block| self.remove(block));
    }

    /// A block on the context's device, in no pool.
    pub(super) fn new_block(&self, Range { start, end }: Range<u64>, kind: Kind, context: Handle) -> Block {
        let device = self.device_of(context);
        Block { start, size: end - start, kind, pool: None, context, device, id: self.new_handle() }
    }

    pub(super) fn add(&mut self, block: Block) {
        if block.kind == Kind::Device {
            self.used[block.device] += block.size;
        }
        self.pools.grow(&block);
        self.blocks.insert(block.start, block);
    }

    pub(super) fn remove(&mut self, block: Block) {
        if block.kind == Kind::Device {
            self.used[block.device] -= block.size;
        }
        self.pools.shrink(&block);
        self.shares.forget(block.start);
        self.advice.remove(&block.start);
        self.blocks.remove(&block.start);
        DEVICE.free(block.start);
    }

    /// Finds room for a block like `wanted`, which has no start yet.
    pub(super) fn allocate(&mut self, address: Out<u64>, wanted: Block) -> Result<u64> {
        let Block { size, kind, device, .. } = wanted;
        if size == 0 || address.is_null() {
            return Err(INVALID_VALUE);
        }
        let (memory, free) = match kind {
            Kind::Device => (cpu::MemoryKind::Device, total() - self.used[device]),
            _ => (cpu::MemoryKind::Host, total()),
        };
        let Some(start) = (size <= free).then(|| DEVICE.allocate(size, memory)).flatten() else {
            return Err(caller::because(OUT_OF_MEMORY, format!("it asks for {size} bytes, and {free} are free")));
        };
        self.add(Block { start, ..wanted });
        address.set(start).map(|()| start)
    }
}

fn allocate(address: Out<u64>, size: u64, kind: Kind) -> Result {
    graph::forbid_allocation()?;
    let mut entered = enter()?;
    let wanted = entered.state.new_block(0..size, kind, entered.handle);
    let start = entered.state.allocate(address, wanted)?;
    if kind == Kind::Device {
        settle(start, wanted.device, None);
    }
    Ok(())
}

fn allocate_pitched(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element: u32) -> Result {
    if ![4, 8, 16].contains(&element) {
        return Err(caller::because(INVALID_VALUE, "the element size must be 4, 8 or 16"));
    }
    let row = width.checked_next_multiple_of(PITCH_ALIGNMENT.into()).ok_or(OUT_OF_MEMORY)?;
    pitch.set(row)?;
    allocate(address, row.saturating_mul(height), Kind::Device)
}

fn allocate_managed(address: Out<u64>, size: u64, flags: u32) -> Result {
    const ATTACH_GLOBAL_OR_HOST: [u32; 2] = [1, 2];
    if !ATTACH_GLOBAL_OR_HOST.contains(&flags) {
        return Err(caller::because(INVALID_VALUE, "the flags must attach the memory either globally or to the host"));
    }
    allocate(address, size, Kind::Managed)
}

fn allocate_pinned(address: Out<u64>, size: u64, flags: u32) -> Result {
    if size == 0 { address.set(0) } else { allocate(address, size, Kind::Pinned { flags }) }
}

fn register(start: u64, size: u64, flags: u32) -> Result {
    let mut entered = enter()?;
    let end = start.checked_add(size).filter(|_| size != 0).ok_or(INVALID_VALUE)?;
    if entered.state.block(start).is_some_and(|block| !matches!(block.kind, Kind::Registered { .. })) {
        return Err(caller::because(INVALID_VALUE, "CUDA allocated this memory, so it needs no registering"));
    }
    if entered.state.block(start).is_some() || entered.state.blocks.range(start..end).next().is_some() {
        return Err(ALREADY_REGISTERED);
    }
    if !is_readable(start) || !is_readable(end - 1) {
        return Err(caller::because(INVALID_VALUE, "the range is not the process's own memory"));
    }
    // SAFETY: the API's contract has the program keep the memory until it is unregistered.
    unsafe { DEVICE.register(start, size) };
    let block = entered.state.new_block(start..end, Kind::Registered { flags }, entered.handle);
    entered.state.add(block);
    Ok(())
}

pub(super) fn free_device(address: u64) -> Result {
    let accepts = |block: &Block| block.pool.is_some() || matches!(block.kind, Kind::Device | Kind::Managed);
    graph::free(address).unwrap_or_else(|| free(address, accepts))
}

pub(super) fn free(address: u64, accepts: fn(&Block) -> bool) -> Result {
    if address == 0 {
        return Ok(());
    }
    let mut state = state();
    let block = *state.blocks.get(&address).filter(|block| accepts(block)).ok_or(INVALID_VALUE)?;
    state.remove(block);
    state.usable(block.context)
}

fn unregister(start: u64) -> Result {
    let kind = state().block(start).ok_or(NOT_REGISTERED)?.kind;
    if matches!(kind, Kind::Registered { .. }) { free(start, |_| true) } else { Err(INVALID_VALUE) }
}

fn info(free: Out<u64>, all: Out<u64>) -> Result {
    let entered = enter()?;
    free.offer(total() - entered.state.used[entered.device()]);
    all.offer(total());
    Ok(())
}
