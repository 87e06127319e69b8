//! What stands in for a client's memory pool, so that each of its arrays is an allocation of its own.
//!
//! Such an allocation has its exact size, a gap, a shadow and a time in quarantine like any other. But the program was
//! written for a pool, so it keeps a pool's meaning:
//! - A free waits for nothing and orders nothing. Work that was queued before it may still use the memory.
//! - Both calls work during a stream capture. A block that is allocated or freed during one is never reused, since
//!   the graph may use it whenever it runs.
//! - Running out of memory is no finding: clients catch that and go on.
//!
//! The driver takes long to allocate and to free, so blocks that leave the quarantine are kept for the next request of
//! their size class.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::LazyLock;

use host::{Allocation, AllocationKind, Deallocator, FreeVerdict, Handle, Progress};
use parking_lot::{Mutex, RwLock};
use report::wire::Engine;
use rustc_hash::FxHashMap;

use super::{BACKEND, memory};
use crate::abi::{Layer, Out, fetch, id};
use crate::caller::{self, Program};
use crate::error::{INVALID_VALUE, OUT_OF_MEMORY, Result};
use crate::process::{self, session};
use crate::stack::{self, Binary};

/// The most that the spare blocks may hold.
const MOST_SPARE: u64 = 4 << 30;
/// The clients' own pools count each array as a multiple of this.
const COUNTED_UNIT: u64 = 512;
/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
const RELAXED: u32 = 2;
/// Enough to get past this library and a runtime.
const NEAREST_FRAMES: usize = 24;

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);
/// The library whose allocations are a pool's.
static CLAIMANT: RwLock<Option<Binary>> = RwLock::new(None);

#[derive(Clone, Copy)]
struct Block {
    context: Handle,
    device: i32,
    /// The bytes that it counts for, until it is freed.
    counted: Option<u64>,
    is_in_graph: bool,
}

/// One figure of a device's use, as the clients' own pools tell it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Statistic {
    current: u64,
    peak: u64,
    allocated: u64,
    freed: u64,
}

#[derive(Default)]
struct Pool {
    /// Those that are live or in quarantine, by start.
    blocks: FxHashMap<u64, Block>,
    /// By context, capacity and start.
    spare: BTreeMap<(usize, u64, u64), Allocation>,
    spare_bytes: u64,
    /// By device: bytes and arrays.
    usage: FxHashMap<i32, [Statistic; 2]>,
}

impl Statistic {
    fn grow(&mut self, amount: u64) {
        (self.current, self.allocated) = (self.current + amount, self.allocated + amount);
        self.peak = self.peak.max(self.current);
    }

    fn shrink(&mut self, amount: u64) {
        (self.current, self.freed) = (self.current - amount, self.freed + amount);
    }
}

impl Pool {
    fn count(&mut self, device: i32, bytes: u64, change: fn(&mut Statistic, u64)) {
        self.usage.entry(device).or_default().iter_mut().zip([bytes, 1]).for_each(|(own, by)| change(own, by));
    }

    fn take_spare(&mut self, context: Handle, capacity: u64) -> Option<u64> {
        let (&key, _) = self.spare.range((context.0, capacity, 0)..(context.0, capacity, u64::MAX)).next()?;
        self.spare_bytes -= capacity;
        self.spare.remove(&key).map(|spare| spare.start)
    }
}

/// Gives `size` bytes in the current context or, without one, in the primary context of `device`. Null means failure.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_pool_allocate(size: u64, device: i32) -> u64 {
    let mut start = 0;
    _ = caller::within(id::cuMemAlloc_v2, || {
        if BACKEND.context() == Handle::default() {
            Layer::Checked.cuInit(0)?;
            BACKEND.cuCtxSetCurrent(fetch(|context| Layer::Checked.cuDevicePrimaryCtxRetain(context, device))?)?;
        }
        allocate(size.max(1)).map(|address| start = address)
    });
    start
}

/// Takes back what [`warpgrind_pool_allocate`] gave, on any thread.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_pool_free(start: u64) {
    _ = caller::within(id::cuMemFree_v2, || free(start).unwrap_or(Ok(())));
}

/// From now on, device memory that the library with this code allocates is a pool's. Null ends that.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_pool_claim(code: usize) {
    *CLAIMANT.write() = stack::binaries().into_iter().find(|binary| binary.holds(code));
}

/// Tells the bytes and the number of a device's arrays. Then it may start the peaks, or the totals, anew.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_pool_usage(device: i32, usage: Out<[Statistic; 2]>, reset_peaks: bool, reset_totals: bool) {
    let mut pool = POOL.lock();
    let statistics = pool.usage.entry(device).or_default();
    usage.offer(*statistics);
    for own in statistics {
        own.peak = if reset_peaks { own.current } else { own.peak };
        (own.allocated, own.freed) = if reset_totals { (0, 0) } else { (own.allocated, own.freed) };
    }
}

/// Whether the call in progress comes from the library that has been claimed.
pub(super) fn is_claimed() -> bool {
    CLAIMANT.read().as_ref().is_some_and(|claimant| {
        let mut frames = [std::ptr::null_mut::<c_void>(); NEAREST_FRAMES];
        // SAFETY: the array has room for that many addresses.
        unsafe { libc::backtrace(frames.as_mut_ptr(), NEAREST_FRAMES as i32) };
        frames.iter().any(|&address| claimant.holds(address as usize))
    })
}

pub(super) fn allocate(size: u64) -> Result<u64> {
    let (context, device) = (BACKEND.context(), fetch(|device| BACKEND.cuCtxGetDevice(device))?);
    let padded = size.saturating_add(session().padding(size, &AllocationKind::Device));
    let capacity = if recycles() { size_class(padded) } else { padded };
    let spare = POOL.lock().take_spare(context, capacity);
    let (start, padding) =
        spare.map_or_else(|| from_driver(size, capacity - size), |own| Ok((own, capacity - size)))?;
    let mut session = session();
    session.allocated(Allocation { start, size, padding, kind: AllocationKind::Device, context }, None, &Program);
    session.pooled(start);
    let (mut pool, counted) = (POOL.lock(), size.next_multiple_of(COUNTED_UNIT));
    pool.blocks.insert(start, Block { context, device, counted: Some(counted), is_in_graph: session.is_capturing() });
    pool.count(device, counted, Statistic::grow);
    Ok(start)
}

/// Gives the start and the padding.
fn from_driver(size: u64, wanted: u64) -> Result<(u64, u64)> {
    let (start, mut mode) = (std::cell::Cell::new(0), RELAXED);
    let attempt = |padding| fetch(|to| BACKEND.cuMemAlloc_v2(to, size + padding)).map(|address| start.set(address));
    BACKEND.cuThreadExchangeStreamCaptureMode(Out::to(&mut mode))?;
    let padding = memory::with_room(wanted, attempt);
    BACKEND.cuThreadExchangeStreamCaptureMode(Out::to(&mut mode))?;
    let padding = padding.map_err(|error| if error == OUT_OF_MEMORY { caller::reported(error) } else { error })?;
    Ok((start.get(), padding))
}

/// `None` if the address is not that of one of the pool's blocks.
pub(super) fn free(start: u64) -> Option<Result> {
    let block = {
        let mut pool = POOL.lock();
        let block = *pool.blocks.get(&start)?;
        pool.blocks.insert(start, Block { counted: None, ..block });
        block.counted.into_iter().for_each(|counted| pool.count(block.device, counted, Statistic::shrink));
        block
    };
    if block.is_in_graph || session().is_capturing() {
        return Some(Ok(()));
    }
    let verdict = session().check_free(start, Deallocator::Device, &Program);
    Some(match verdict {
        FreeVerdict::Valid(_) => BACKEND.within(block.context, || {
            session().freed(start, Progress::Running, &Program);
            memory::evict(false);
            Ok(())
        }),
        FreeVerdict::Invalid => Err(caller::reported(INVALID_VALUE)),
        // No check is on, so the session knows of no allocation.
        FreeVerdict::Unknown => POOL.lock().blocks.remove(&start).map_or(Ok(()), |_| BACKEND.cuMemFree_v2(start)),
    })
}

/// Whether the pool keeps an allocation that has left the quarantine, and that no work uses any more.
pub(super) fn keeps(allocation: &Allocation, may_keep: bool) -> bool {
    let (mut pool, capacity) = (POOL.lock(), allocation.size + allocation.padding);
    let keeps = pool.blocks.remove(&allocation.start).is_some() && may_keep && recycles();
    let keeps = keeps && pool.spare_bytes + capacity <= MOST_SPARE;
    if keeps {
        pool.spare_bytes += capacity;
        pool.spare.insert((allocation.context.0, capacity, allocation.start), allocation.clone());
    }
    keeps
}

/// Takes all the spare blocks, for the driver to have them back.
pub(super) fn take_all_spare() -> Vec<Allocation> {
    let mut pool = POOL.lock();
    pool.spare_bytes = 0;
    std::mem::take(&mut pool.spare).into_values().collect()
}

pub(super) fn has_spare() -> bool {
    POOL.lock().spare_bytes > 0
}

/// The context's blocks are gone.
pub(super) fn context_closed(context: Handle) {
    let mut pool = POOL.lock();
    for (_, block) in pool.blocks.extract_if(|_, block| block.context == context).collect::<Vec<_>>() {
        block.counted.into_iter().for_each(|counted| pool.count(block.device, counted, Statistic::shrink));
    }
    pool.spare.retain(|_, spare| spare.context != context);
    pool.spare_bytes = pool.spare.keys().map(|&(_, capacity, _)| capacity).sum();
}

/// The CPU engine allocates quickly, and relies on addresses never coming back.
fn recycles() -> bool {
    process::settings().engine == Engine::Gpu
}

/// Rounds up by no more than an eighth.
fn size_class(bytes: u64) -> u64 {
    bytes.checked_next_multiple_of(1 << bytes.max(8).ilog2().saturating_sub(3)).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_sizes_share_a_class() {
        assert_eq!([65_537, 70_000, 73_728, 73_729].map(size_class), [73_728, 73_728, 73_728, 81_920]);
        assert_eq!([0, 5, u64::MAX].map(size_class), [0, 5, u64::MAX]);
    }
}
