//! Allocations. Each is padded at its end, so that its pointer stays the driver's own, and freed through quarantine.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use host::{Allocation, AllocationKind, Deallocator, FreeVerdict, Handle, Progress, Rows};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::stream::{is_captured, queue};
use super::{BACKEND, drain, pool, sees_inner_calls, synchronize};
use crate::abi::{Call, Entry, In, Out, entries, fetch};
use crate::caller::{self, Program};
use crate::error::{CONTEXT_IS_DESTROYED, DEINITIALIZED, INVALID_VALUE, OUT_OF_MEMORY, Result};
use crate::process::{self, session};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemAlloc_v2 => allocate_on_device,
    cuMemAllocManaged => |call, address, size| allocate(call, address, size, AllocationKind::Managed),
    cuMemAllocHost_v2 | cuMemHostAlloc => |call, address, size| allocate(call, address, size, AllocationKind::Pinned),
    cuMemAllocPitch_v2 => allocate_pitched,
    cuMemAllocAsync => allocate_in_stream,
    cuMemAllocFromPoolAsync =>
        |call, address, size, _pool: Handle, stream| allocate_in_stream(call, address, size, stream),
    cuMemFree_v2 => |call, address| pool::free(address).unwrap_or_else(|| free(call, address, Deallocator::Device)),
    cuMemFreeHost => |call, address| free(call, address, Deallocator::Host),
    cuMemFreeAsync => free_in_stream,
    cuMemGetInfo_v2 | cuMemPoolTrimTo | cuMemPoolDestroy => without_quarantine,
    cuMemPoolGetAttribute => pool_attribute,
    cuMemGetAddressRange_v2 => address_range,
    cuPointerGetAttribute => pointer_attribute,
    cuPointerGetAttributes => pointer_attributes,
];

/// `CU_POINTER_ATTRIBUTE_DEVICE_POINTER`, `_HOST_POINTER` and `_RANGE_SIZE`.
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const RANGE_SIZE: u32 = 12;
/// From `CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT` to `_USED_MEM_HIGH`.
const POOL_SIZES: RangeInclusive<u32> = 5..=8;
/// Rows are at least this far apart.
const PITCH_ALIGNMENT: u64 = 512;

/// The quarantined allocations that NVIDIA's driver must get back through `cuMemFreeAsync`. After a `cuMemFree` it goes
/// on counting a block as used in its pool, and it crashes if that pool is gone.
static FREED_IN_STREAM: LazyLock<Mutex<FxHashSet<u64>>> = LazyLock::new(Mutex::default);

fn allocate_on_device(call: Call, address: Out<u64>, size: u64) -> Result {
    if size != 0 && pool::is_claimed() {
        return address.set(pool::allocate(size)?);
    }
    allocate(call, address, size, AllocationKind::Device)
}

/// For the calls whose second parameter is the size.
fn allocate(call: Call, address: Out<u64>, size: u64, kind: AllocationKind) -> Result {
    let padding = forward_padded(call, size, &kind)?;
    record(address.get()?, size, padding, kind);
    Ok(())
}

/// Returns the padding.
fn forward_padded(call: Call, size: u64, kind: &AllocationKind) -> Result<u64> {
    let wanted = session().padding(size, kind);
    with_room(wanted, |padding| call.with(1, size.saturating_add(padding)).forward())
}

fn allocate_pitched(call: Call, address: Out<u64>, pitch: Out<u64>, width: u64, height: u64) -> Result {
    let row = width.max(1).checked_next_multiple_of(PITCH_ALIGNMENT).unwrap_or(width);
    let wanted = session().padding(row.saturating_mul(height), &AllocationKind::Device).div_ceil(row);
    let rows = with_room(wanted, |rows| call.with(3, height.saturating_add(rows)).forward())?;
    record(address.get()?, pitch.get()? * height, pitch.get()? * rows, AllocationKind::Device);
    session().pitched(Rows { start: address.get()?, extent: [width, height, 1], pitch: pitch.get()?, slice_pitch: 0 });
    Ok(())
}

fn allocate_in_stream(call: Call, address: Out<u64>, size: u64, stream: Handle) -> Result {
    let queue = queue(call, stream);
    if !queue.captured {
        let padding = forward_padded(call, size, &AllocationKind::Device)?;
        let start = address.get()?;
        let kind = if is_on_device(start) { AllocationKind::Device } else { AllocationKind::HostPool };
        let mut session = session();
        session.allocated(
            Allocation { start, size, padding, kind, context: queue.context },
            Some(queue.stream),
            &Program,
        );
        session.allocated_in_stream(start, queue, &Program);
        return Ok(());
    }
    // The graph owns the memory, which comes and goes with each of its launches.
    call.forward()?;
    super::mapping::mapped(address.get()?, size)
}

/// A pool may also hold memory that the host can reach.
fn is_on_device(address: u64) -> bool {
    caller::quietly(|| fetch(|host| BACKEND.cuPointerGetAttribute(host, HOST_POINTER, address))) != Ok(address)
}

/// Makes an allocation that is `extra` larger, or as asked if memory is short. Returns how much larger it is.
pub(super) fn with_room(extra: u64, attempt: impl Fn(u64) -> Result) -> Result<u64> {
    match attempt(extra) {
        Err(OUT_OF_MEMORY) => {
            evict(true);
            match attempt(extra) {
                Err(OUT_OF_MEMORY) => attempt(0).map(|()| 0),
                result => result.map(|()| extra),
            }
        }
        result => result.map(|()| extra),
    }
}

fn record(start: u64, size: u64, padding: u64, kind: AllocationKind) {
    let context = BACKEND.context();
    session().allocated(Allocation { start, size, padding, kind, context }, None, &Program);
}

fn free(call: Call, address: u64, deallocator: Deallocator) -> Result {
    let Some(allocation) = check_free(call, address, deallocator)? else { return Ok(()) };
    let drained = BACKEND.within(allocation.context, synchronize);
    // A context that was closed may have left the address behind.
    FREED_IN_STREAM.lock().remove(&address);
    session().freed(address, drained.unwrap_or(Progress::Running), &Program);
    evict(false);
    drained.map(drop)
}

fn free_in_stream(call: Call, address: u64, stream: Handle) -> Result {
    if is_captured(call.stream(stream))? {
        return call.forward();
    }
    if check_free(call, address, Deallocator::Stream)?.is_some() {
        let queue = queue(call, stream);
        caller::quietly(|| session().freeing_in_stream(address, queue, &Program));
        session().collect(Progress::Running, &Program);
        if !sees_inner_calls() {
            FREED_IN_STREAM.lock().insert(address);
        }
        session().freed(address, Progress::Running, &Program);
        evict(false);
    }
    Ok(())
}

/// The allocation to free, or `None` if it is not one of ours and the driver has freed it.
fn check_free(call: Call, address: u64, deallocator: Deallocator) -> Result<Option<Allocation>> {
    let verdict = session().check_free(address, deallocator, &Program);
    match verdict {
        FreeVerdict::Valid(allocation) => Ok(Some(allocation)),
        FreeVerdict::Invalid => Err(caller::reported(INVALID_VALUE)),
        FreeVerdict::Unknown => match call.forward() {
            Err(INVALID_VALUE) => {
                session().free_refused(address, deallocator, &Program);
                Err(caller::reported(INVALID_VALUE))
            }
            Err(error @ (DEINITIALIZED | CONTEXT_IS_DESTROYED)) => {
                session().freed_too_late(address);
                Err(error)
            }
            result => {
                result?;
                session().import_closed(address, Progress::Running, &Program);
                Ok(None)
            }
        },
    }
}

/// Gives the driver, or the pool, what no longer fits in the quarantine. With `all`, the driver gets what both hold.
pub(super) fn evict(all: bool) {
    // Waiting for the device would break a capture. The CPU engine has nothing to wait for.
    let may_wait = !session().is_capturing();
    let is_due = (may_wait || sees_inner_calls()) && (all || session().quarantine_is_full());
    if !is_due {
        return;
    }
    caller::quietly(|| {
        // Memory that was freed in stream order may still be in use.
        _ = drain();
        let mut evicted = session().evict(all);
        evicted.extend(if all { pool::take_all_spare() } else { Vec::new() });
        for group in evicted.chunk_by(|a, b| a.context == b.context) {
            _ = BACKEND.within(group[0].context, || {
                if may_wait {
                    _ = BACKEND.cuCtxSynchronize();
                }
                group.iter().filter(|allocation| !pool::keeps(allocation, !all)).for_each(release);
                // A stream-ordered pool counts a block as used until a wait has seen its free.
                if all && may_wait {
                    _ = BACKEND.cuCtxSynchronize();
                }
                Ok(())
            });
        }
    });
}

/// The program was told long ago that this succeeded, so there is nobody to tell if it does not.
fn release(allocation: &Allocation) {
    let in_stream = FREED_IN_STREAM.lock().remove(&allocation.start);
    _ = match allocation.kind {
        AllocationKind::Pinned => BACKEND.cuMemFreeHost(allocation.start),
        _ if in_stream && BACKEND.cuMemFreeAsync(allocation.start, Handle::default()).is_ok() => Ok(()),
        _ => BACKEND.cuMemFree_v2(allocation.start),
    };
}

/// A program that asks how much is free may go on to take it by ways that do not pass through [`with_room`].
/// One that measures, trims or destroys a pool counts on its frees having reached it.
fn without_quarantine(call: Call) -> Result {
    if process::is_checking() && (pool::has_spare() || session().quarantined_bytes() > 0) {
        evict(true);
    }
    call.forward()
}

fn pool_attribute(call: Call, _pool: Handle, attribute: u32) -> Result {
    if POOL_SIZES.contains(&attribute) { without_quarantine(call) } else { call.forward() }
}

fn address_range(call: Call, _start: Out<u64>, size: Out<u64>, address: u64) -> Result {
    call.forward().map(|()| hide_padding(size, address))
}

fn pointer_attribute(call: Call, value: Out<u64>, attribute: u32, address: u64) -> Result {
    // A pool would still hold the memory, so a client that asks goes on to the launch that is to blame.
    if attribute == DEVICE_POINTER && session().is_in_pool(address) {
        return value.set(address);
    }
    call.forward()?;
    if attribute == RANGE_SIZE {
        hide_padding(value, address);
    }
    Ok(())
}

fn pointer_attributes(call: Call, count: u32, attributes: In<u32>, values: In<Out<u64>>, address: u64) -> Result {
    call.forward()?;
    for index in (0..count as usize).filter(|&index| attributes.at(index).get() == Ok(RANGE_SIZE)) {
        hide_padding(values.at(index).get()?, address);
    }
    Ok(())
}

fn hide_padding(size: Out<u64>, address: u64) {
    if let Some(allocation) = session().live(address).filter(|allocation| allocation.padding != 0) {
        size.offer(allocation.size);
    }
}
