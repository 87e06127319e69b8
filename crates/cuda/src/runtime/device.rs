//! Choosing, describing and resetting the device.

use super::properties::{self, Layout};
use super::{DRIVER, primary_context, registry};
use crate::abi::{Entry, Out, entries, fetch};
use crate::error::{PEER_ACCESS_UNSUPPORTED, Result};
use crate::{caller, driver};

pub const ENTRIES: &[Entry] = entries![Runtime:
    cudaSetDevice => |device| check(device).and_then(|()| DRIVER.cuCtxSetCurrent(primary_context()?)),
    cudaInitDevice => check,
    cudaSetDeviceFlags => |flags| DRIVER.cuDevicePrimaryCtxSetFlags_v2(0, flags),
    cudaDeviceReset => reset,
    cudaDeviceEnablePeerAccess | cudaDeviceDisablePeerAccess => no_peer,
    // CUDA 12's header maps the name to `_v2`. CUDA 13 took the plain name back for a struct with fewer fields.
    cudaGetDeviceProperties => |out, device| describe(out, device, Layout::Cuda13),
    cudaGetDeviceProperties_v2 => |out, device| describe(out, device, Layout::Cuda12),
];

pub(super) fn check(device: i32) -> Result {
    fetch(|value| DRIVER.cuDeviceGetAttribute(value, driver::ARCH_MAJOR, device)).map(drop)
}

fn reset() -> Result {
    DRIVER.cuDevicePrimaryCtxReset_v2(0)?;
    registry::context_reset();
    Ok(())
}

fn no_peer() -> Result {
    Err(caller::because(PEER_ACCESS_UNSUPPORTED, "there is one device, which has no peer"))
}

fn describe(out: Out<u8>, device: i32, layout: Layout) -> Result {
    properties::of(device, layout)?.into_iter().enumerate().try_for_each(|(index, byte)| out.at(index).set(byte))
}
