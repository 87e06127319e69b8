//! Choosing, describing and resetting devices. A thread's device is that of its current context.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use host::{Handle, MOST_DEVICES};

use super::properties::{self, Layout};
use super::{DRIVER, registry};
use crate::abi::{Call, Entry, In, Out, entries, fetch, id};
use crate::error::{INVALID_DEVICE, INVALID_VALUE, Result};
use crate::{caller, driver};

pub const ENTRIES: &[Entry] = entries![Runtime:
    cudaSetDevice => |device| DRIVER.cuCtxSetCurrent(primary_context(device)?),
    cudaInitDevice => init,
    cudaSetValidDevices => set_valid,
    cudaChooseDevice => |device: Out<i32>| device.set(0),
    cudaSetDeviceFlags => |flags| DRIVER.cuDevicePrimaryCtxSetFlags_v2(current()?, flags),
    cudaDeviceReset | cudaThreadExit => reset,
    cudaDeviceEnablePeerAccess => |device, flags| DRIVER.cuCtxEnablePeerAccess(peer(device)?, flags),
    cudaDeviceDisablePeerAccess => |device| DRIVER.cuCtxDisablePeerAccess(peer(device)?),
    cudaKernelSetAttributeForDevice => |call: Call, kernel, which, value| {
        let kernel = registry::kernel(kernel)?.0 as u64;
        call.with(0, which).with(1, value).with(2, kernel).delegate(id::cuKernelSetAttribute)
    },
    // CUDA 12's header maps the name to `_v2`. CUDA 13 took the plain name back for a struct with fewer fields.
    cudaGetDeviceProperties => |out, device| describe(out, device, Layout::Cuda13),
    cudaGetDeviceProperties_v2 => |out, device| describe(out, device, Layout::Cuda12),
];

pub(super) fn check(device: i32) -> Result {
    fetch(|value| DRIVER.cuDeviceGetAttribute(value, driver::ARCH_MAJOR, device)).map(drop)
}

/// The device of a thread that has chosen none.
static FIRST: AtomicI32 = AtomicI32::new(0);

pub(super) fn default_context() -> Result<Handle> {
    primary_context(FIRST.load(Relaxed))
}

/// The runtime holds each for good, from its first use.
fn primary_context(device: i32) -> Result<Handle> {
    static PRIMARIES: [OnceLock<Result<Handle>>; MOST_DEVICES] = [const { OnceLock::new() }; MOST_DEVICES];
    check(device)?;
    *PRIMARIES[device as usize].get_or_init(|| fetch(|context| DRIVER.cuDevicePrimaryCtxRetain(context, device)))
}

fn current() -> Result<i32> {
    fetch(|device| DRIVER.cuCtxGetDevice(device))
}

fn init(device: i32, device_flags: u32, flags: u32) -> Result {
    /// `cudaInitDeviceFlagsAreValid`.
    const HAS_DEVICE_FLAGS: u32 = 1;
    primary_context(device)?;
    if flags & HAS_DEVICE_FLAGS == 0 { Ok(()) } else { DRIVER.cuDevicePrimaryCtxSetFlags_v2(device, device_flags) }
}

/// Every device can be used, so the first of the list is taken.
fn set_valid(devices: In<i32>, count: i32) -> Result {
    let count = usize::try_from(count).or(Err(INVALID_VALUE))?;
    (0..count).try_for_each(|index| check(devices.at(index).get()?))?;
    let before = default_context()?;
    FIRST.store(if count == 0 { 0 } else { devices.get()? }, Relaxed);
    if DRIVER.context() == before { DRIVER.cuCtxSetCurrent(default_context()?) } else { Ok(()) }
}

fn reset() -> Result {
    DRIVER.cuDevicePrimaryCtxReset_v2(current()?)?;
    registry::context_reset();
    Ok(())
}

fn peer(device: i32) -> Result<Handle> {
    if device == current()? {
        return Err(caller::because(INVALID_DEVICE, format!("device {device} is the current one, and not a peer")));
    }
    primary_context(device)
}

fn describe(out: Out<u8>, device: i32, layout: Layout) -> Result {
    properties::of(device, layout)?.into_iter().enumerate().try_for_each(|(index, byte)| out.at(index).set(byte))
}
