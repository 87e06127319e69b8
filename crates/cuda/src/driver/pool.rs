//! Memory pools. Their allocations are ordinary ones, and their settings are only remembered.

use host::Handle;

use super::graph::{self, Lease, Operation};
use super::memory::{self, Kind};
use super::{State, device, state, stream};
use crate::abi::{AllocationNode, Entry, Out, Stream, entries};
use crate::error::{INVALID_VALUE, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemAllocAsync => |address, size, stream| allocate(address, size, current(), stream),
    cuMemAllocFromPoolAsync => allocate,
    cuMemFreeAsync => free,
    cuDeviceGetDefaultMemPool => |pool: Out<Handle>, device| device::check(device).and_then(|()| pool.set(DEFAULT)),
    cuDeviceGetMemPool => |pool: Out<Handle>, device| device::check(device).and_then(|()| pool.set(current())),
    cuDeviceSetMemPool => set_current,
    cuMemPoolCreate => create,
    cuMemPoolDestroy => destroy,
    cuMemPoolGetAttribute => attribute,
    cuMemPoolSetAttribute => set_attribute,
    cuMemPoolTrimTo | cuMemPoolSetAccess => |pool| state().pool(pool).map(drop),
];

const DEFAULT: Handle = Handle(0x200);

/// `CUmemPool_attribute`.
const REUSE_POLICIES: std::ops::RangeInclusive<u32> = 1..=3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_PEAK: u32 = 6;
const USED: u32 = 7;
const USED_PEAK: u32 = 8;

#[derive(Default)]
pub(super) struct Pool {
    /// By attribute, from the first. Each is allowed unless the program says otherwise.
    reuse_forbidden: [bool; 3],
    release_threshold: u64,
    used: u64,
    peak: u64,
}

impl Pool {
    pub fn grow(&mut self, bytes: u64) {
        self.used += bytes;
        self.peak = self.peak.max(self.used);
    }

    pub fn shrink(&mut self, bytes: u64) {
        self.used -= bytes;
    }
}

impl State {
    fn pool(&mut self, pool: Handle) -> Result<&mut Pool> {
        if pool == DEFAULT {
            Ok(self.pools.entry(pool).or_default())
        } else {
            self.pools.get_mut(&pool).ok_or(INVALID_VALUE)
        }
    }
}

fn current() -> Handle {
    state().current_pool.unwrap_or(DEFAULT)
}

fn set_current(device: i32, pool: Handle) -> Result {
    device::check(device)?;
    let mut state = state();
    state.pool(pool)?;
    state.current_pool = Some(pool);
    Ok(())
}

fn allocate(address: Out<u64>, size: u64, pool: Handle, Stream(stream): Stream) -> Result {
    state().pool(pool)?;
    if size == 0 {
        return stream::check(stream).and_then(|()| address.set(0));
    }
    let node = || {
        let lease = Lease::new(AllocationNode { size, ..AllocationNode::default() })?;
        address.set(lease.node.address).map(|()| Operation::Allocate(lease))
    };
    if graph::defer(stream, node)? {
        Ok(())
    } else {
        memory::allocate(address, size, Kind::Device { pool: Some(pool) })
    }
}

fn free(address: u64, Stream(stream): Stream) -> Result {
    if address == 0 || graph::defer(stream, || graph::freeing(address))? {
        Ok(())
    } else {
        memory::free_device(address)
    }
}

fn create(out: Out<Handle>) -> Result {
    let mut state = state();
    let pool = state.new_handle();
    state.pools.insert(pool, Pool::default());
    out.set(pool)
}

fn destroy(pool: Handle) -> Result {
    let mut state = state();
    state.current_pool.take_if(|current| *current == pool);
    if pool == DEFAULT { Err(INVALID_VALUE) } else { state.pools.remove(&pool).map(drop).ok_or(INVALID_VALUE) }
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
