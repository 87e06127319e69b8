//! Memory pools. Their allocations are ordinary ones, and most of their settings are only remembered.

use cpu::DeviceSet;
use host::Handle;
use rustc_hash::FxHashMap;

use super::graph::{self, Lease, Operation};
use super::memory::{self, Block, Kind};
use super::{State, device, invalid, state, stream};
use crate::abi::{AllocationNode, Entry, Grant, In, Location, Out, Placement, Stream, entries};
use crate::caller;
use crate::error::{INVALID_VALUE, NOT_PERMITTED, OUT_OF_MEMORY, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemAllocAsync => |address, size, Stream(stream)| {
        allocate(address, size, current(on_device(stream::device_of(stream)? as i32)?), Stream(stream))
    },
    cuMemAllocFromPoolAsync => allocate,
    cuMemFreeAsync => free,
    cuDeviceGetDefaultMemPool => |pool: Out<Handle>, device| pool.set(default(on_device(device)?)),
    cuDeviceGetMemPool => |pool: Out<Handle>, device| pool.set(current(on_device(device)?)),
    cuDeviceSetMemPool => |device, pool| set_current(on_device(device)?, pool),
    cuMemGetDefaultMemPool => |pool: Out<Handle>, location, kind| pool.set(default(at(location, kind)?)),
    cuMemGetMemPool => |pool: Out<Handle>, location, kind| pool.set(current(at(location, kind)?)),
    cuMemSetMemPool => |location, kind, pool| set_current(at(location, kind)?, pool),
    cuMemPoolCreate => create,
    cuMemPoolDestroy => destroy,
    cuMemPoolGetAttribute => attribute,
    cuMemPoolSetAttribute => set_attribute,
    cuMemPoolSetAccess => set_access,
    cuMemPoolGetAccess => access,
    cuMemPoolTrimTo => |pool| state().pool(pool).map(drop),
];

/// `CUmemPool_attribute`.
const REUSE_POLICIES: std::ops::RangeInclusive<u32> = 1..=3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_PEAK: u32 = 6;
const USED: u32 = 7;
const USED_PEAK: u32 = 8;
/// `CU_MEM_ACCESS_FLAGS_PROT_READWRITE`.
const READ_WRITE: u32 = 3;
/// Hardware grows a pool in such steps, so one with a lower limit still holds this much.
const STEP: u64 = 32 << 20;

/// The start of `CUmemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    placement: Placement,
    for_windows: u64,
    limit: u64,
}

#[derive(Default)]
pub(super) struct Pools {
    all: FxHashMap<Handle, Pool>,
    /// By placement, without handle types.
    defaults: FxHashMap<Placement, Handle>,
    chosen: FxHashMap<Placement, Handle>,
}

#[derive(Default)]
pub(super) struct Pool {
    pub placement: Placement,
    /// What names it to all processes, if it is another's.
    pub imported: Option<u64>,
    /// Zero for none.
    limit: u64,
    granted: DeviceSet,
    /// By attribute, from the first. Each is allowed unless the program says otherwise.
    reuse_forbidden: [bool; 3],
    release_threshold: u64,
    used: u64,
    peak: u64,
}

impl Pool {
    pub fn new(placement: Placement, imported: Option<u64>) -> Self {
        let granted = placement.location.device().map_or(0, |device| 1 << device);
        Self { placement, imported, granted, ..Self::default() }
    }

    fn kind(&self) -> Kind {
        match self.placement {
            Placement { kind: Placement::MANAGED, .. } => Kind::Managed,
            Placement { location, .. } if location.is_on_host() => Kind::Pinned { flags: 0 },
            _ => Kind::Device,
        }
    }

    fn settle(&self, block: &Block) {
        if block.kind == Kind::Device {
            memory::settle(block.start, block.device, Some(self.granted));
        }
    }
}

impl Pools {
    fn of(&mut self, block: &Block) -> Option<&mut Pool> {
        self.all.get_mut(&block.pool?)
    }

    pub fn grow(&mut self, block: &Block) {
        if let Some(pool) = self.of(block) {
            pool.used += block.size;
            pool.peak = pool.peak.max(pool.used);
            pool.settle(block);
        }
    }

    pub fn shrink(&mut self, block: &Block) {
        self.of(block).into_iter().for_each(|pool| pool.used -= block.size);
    }
}

impl State {
    pub(super) fn pool(&mut self, pool: Handle) -> Result<&mut Pool> {
        self.pools.all.get_mut(&pool).ok_or_else(|| invalid("the pool was never created, or has been destroyed"))
    }

    pub(super) fn add_pool(&mut self, pool: Pool) -> Handle {
        let handle = self.new_handle();
        self.pools.all.insert(handle, pool);
        handle
    }
}

fn on_device(device: i32) -> Result<Placement> {
    at(In::to(&Location::of_device(device::index(device)?)), Placement::PINNED)
}

fn at(location: In<Location>, kind: u32) -> Result<Placement> {
    let location = location.get()?;
    location.device().map_or_else(device::started, device::check)?;
    let is_somewhere = location.device().is_some() || location.is_on_host();
    match kind {
        Placement::PINNED if is_somewhere => Ok(Placement { kind, handle_types: 0, location }),
        Placement::MANAGED if is_somewhere || location.is_nowhere() => {
            Ok(Placement { kind, handle_types: 0, location })
        }
        _ => Err(invalid("there is no such type or location of memory")),
    }
}

fn default(placement: Placement) -> Handle {
    let mut state = state();
    let known = state.pools.defaults.get(&placement).copied();
    let pool = known.unwrap_or_else(|| state.add_pool(Pool::new(placement, None)));
    *state.pools.defaults.entry(placement).or_insert(pool)
}

fn current(placement: Placement) -> Handle {
    let chosen = state().pools.chosen.get(&placement).copied();
    chosen.unwrap_or_else(|| default(placement))
}

fn set_current(placement: Placement, pool: Handle) -> Result {
    let mut state = state();
    if state.pool(pool)?.placement.location != placement.location {
        return Err(invalid("the pool's memory lies elsewhere"));
    }
    state.pools.chosen.insert(placement, pool);
    Ok(())
}

fn allocate(address: Out<u64>, size: u64, handle: Handle, Stream(stream): Stream) -> Result {
    let context = stream::context_of(stream)?;
    if state().pool(handle)?.imported.is_some() {
        return Err(caller::because(NOT_PERMITTED, "only the process that made a pool can allocate from it"));
    } else if size == 0 {
        return address.set(0);
    }
    let node = || {
        let lease = Lease::new(AllocationNode { size, ..AllocationNode::default() })?;
        address.set(lease.node.address).map(|()| Operation::Allocate(lease))
    };
    if graph::defer(stream, node)? {
        return Ok(());
    }
    let mut state = state();
    let pool = state.pool(handle)?;
    if pool.limit != 0 && pool.used.saturating_add(size).div_ceil(STEP) > pool.limit.div_ceil(STEP) {
        return Err(caller::because(OUT_OF_MEMORY, format!("the pool holds at most {} bytes", pool.limit)));
    }
    let (kind, device) = (pool.kind(), pool.placement.location.device());
    let mut wanted = Block { pool: Some(handle), ..state.new_block(0..size, kind, context) };
    wanted.device = device.map_or(wanted.device, |device| device as usize);
    state.allocate(address, wanted).map(drop)
}

fn free(address: u64, Stream(stream): Stream) -> Result {
    if address == 0 || graph::defer(stream, || graph::freeing(address))? {
        Ok(())
    } else {
        memory::free_device(address)
    }
}

fn create(out: Out<Handle>, properties: In<Properties>) -> Result {
    let Properties { placement, limit, .. } = properties.get()?;
    at(In::to(&placement.location), placement.kind)?;
    super::ipc::check_handle_types(placement.handle_types)?;
    out.set(state().add_pool(Pool { limit, ..Pool::new(placement, None) }))
}

fn destroy(pool: Handle) -> Result {
    let mut state = state();
    state.pool(pool)?;
    if state.pools.defaults.values().any(|&default| default == pool) {
        return Err(invalid("a default pool cannot be destroyed"));
    }
    state.pools.chosen.retain(|_, chosen| *chosen != pool);
    state.pools.all.remove(&pool);
    Ok(())
}

fn set_access(handle: Handle, grants: In<Grant>, count: usize) -> Result {
    for index in 0..count {
        let Grant { location, flags } = grants.at(index).get()?;
        let Some(device) = location.device().map(device::index).transpose()? else { continue };
        let mut state = state();
        let pool = state.pool(handle)?;
        if flags == 0 && pool.placement.location == location {
            return Err(invalid("a pool's own device always has access"));
        }
        pool.granted = pool.granted & !(1 << device) | DeviceSet::from(flags != 0) << device;
        let blocks = state.blocks.values().filter(|block| block.pool == Some(handle));
        blocks.for_each(|block| state.pools.all[&handle].settle(block));
    }
    Ok(())
}

fn access(flags: Out<u32>, handle: Handle, location: In<Location>) -> Result {
    let device = location.get()?.device().map(device::index).transpose()?;
    let mut state = state();
    let pool = state.pool(handle)?;
    let is_granted = device.map_or(pool.kind() != Kind::Device, |device| pool.granted >> device & 1 != 0);
    flags.set(if is_granted { READ_WRITE } else { 0 })
}

fn attribute(handle: Handle, attribute: u32, value: Out<u64>) -> Result {
    let mut state = state();
    let pool = state.pool(handle)?;
    match attribute {
        _ if REUSE_POLICIES.contains(&attribute) => {
            value.cast().set(i32::from(!pool.reuse_forbidden[attribute as usize - 1]))
        }
        RELEASE_THRESHOLD => value.set(pool.release_threshold),
        RESERVED | USED => value.set(pool.used),
        RESERVED_PEAK | USED_PEAK => value.set(pool.peak),
        _ => Err(INVALID_VALUE),
    }
}

fn set_attribute(handle: Handle, attribute: u32, value: Out<u64>) -> Result {
    let mut state = state();
    let pool = state.pool(handle)?;
    match attribute {
        _ if REUSE_POLICIES.contains(&attribute) => {
            pool.reuse_forbidden[attribute as usize - 1] = value.cast::<i32>().get()? == 0
        }
        RELEASE_THRESHOLD => pool.release_threshold = value.get()?,
        RESERVED_PEAK | USED_PEAK => pool.peak = pool.used,
        _ => return Err(INVALID_VALUE),
    }
    Ok(())
}
