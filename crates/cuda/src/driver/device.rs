//! The driver itself, and its devices.

use std::ffi::CStr;

use host::{DriverError, Handle};

use super::{State, VERSION, arch, attributes, census, memory, state};
use crate::abi::{Entry, Out, Text, entries, fetch};
use crate::error::{self, INVALID_DEVICE, INVALID_VALUE, NO_DEVICE, NOT_INITIALIZED, Result};
use crate::{caller, fork, process, stack};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuInit => init,
    cuDriverGetVersion => |version: Out<u32>| version.set(VERSION),
    cuGetExportTable => private_interface,
    cuGetErrorName => |error, name| describe(error, name, |names| names.driver),
    cuGetErrorString => |error, text| describe(error, text, |names| names.driver.and(Some(names.description))),
    cuDeviceGetCount => |count: Out<i32>| started().and_then(|()| count.set(census::count() as i32)),
    cuDeviceGet => |device: Out<i32>, ordinal| device.set(index(ordinal)? as i32),
    cuDeviceGetName => |name, capacity, device| check(device).and_then(|()| text(name, capacity, NAME)),
    cuDeviceGetPCIBusId => |id, capacity, device| text(id, capacity, &census::bus_id(slot(device)?)),
    cuDeviceGetByPCIBusId => on_bus,
    cuDeviceGetUuid | cuDeviceGetUuid_v2 => |uuid: Out<[u8; 16]>, device| uuid.set(census::uuid(slot(device)?)),
    cuDeviceTotalMem_v2 => |bytes: Out<u64>, device| check(device).and_then(|()| bytes.set(memory::total())),
    cuDeviceGetAttribute => attribute,
    cuDeviceComputeCapability => compute_capability,
    cuDeviceGetTexture1DLinearMaxWidth => |width: Out<u64>, _format: u32, _channels: u32, device| {
        width.set(fetch(|value| attribute(value, LINEAR_TEXTURE_WIDTH, device))?.into())
    },
    cuDeviceGetExecAffinitySupport => |has: Out<i32>, _kind: u32, device| check(device).and_then(|()| has.set(0)),
    cuDeviceGetHostAtomicCapabilities => |all: Out<u32>, _operations: usize, count: u32, device| {
        check(device).and_then(|()| (0..count as usize).try_for_each(|index| all.at(index).set(0)))
    },
    // The device never runs short of memory behind the program's back, and the driver writes no log.
    cuDeviceRegisterAsyncNotification =>
        |device, _function: usize, _data: usize, handle| check(device).and_then(|()| new_handle(handle)),
    cuDeviceUnregisterAsyncNotification => check,
    cuLogsRegisterCallback => |_function: usize, _data: usize, handle: Out<Handle>| new_handle(handle).or(Ok(())),
    cuLogsUnregisterCallback => || Ok(()),
    cuLogsCurrent => |position: Out<u32>| position.set(0),
    cuLogsDumpToMemory => |_position: usize, _buffer: usize, size: Out<usize>| size.set(0),
    cuProfilerStart | cuProfilerStop => started,
];

const NAME: &str = "warpgrind virtual GPU";
/// `CU_DEVICE_ATTRIBUTE_PCI_BUS_ID` and `_MAXIMUM_TEXTURE1D_LINEAR_WIDTH`.
const BUS: u32 = 33;
const LINEAR_TEXTURE_WIDTH: u32 = 69;

pub(super) fn started() -> Result {
    state().check_started()
}

/// Fails unless the driver has been started and has this device.
pub(super) fn check(device: i32) -> Result {
    index(device).map(drop)
}

pub(super) fn index(device: i32) -> Result<usize> {
    started()?;
    usize::try_from(device).ok().filter(|&index| index < census::count()).ok_or_else(|| {
        let reason = match census::count() {
            1 => format!("there is one device, and no device {device}; `--devices N` gives more"),
            count => format!("there are {count} devices, and no device {device}"),
        };
        caller::because(INVALID_DEVICE, reason)
    })
}

fn slot(device: i32) -> Result<usize> {
    index(device).map(census::slot)
}

fn new_handle(out: Out<Handle>) -> Result {
    out.set(state().new_handle())
}

fn init(flags: u32) -> Result {
    if flags != 0 {
        return Err(INVALID_VALUE);
    }
    let mut state = state();
    if !std::mem::replace(&mut state.initialized, true) {
        fork::driver_started();
    }
    state.check_started()
}

impl State {
    /// As with NVIDIA's driver, a child cannot use one that its parent has started.
    pub(super) fn check_started(&self) -> Result {
        match (self.initialized, fork::is_child()) {
            (false, _) => Err(caller::because(NOT_INITIALIZED, "`cuInit` has not been called")),
            (_, true) => Err(caller::because(NOT_INITIALIZED, fork::REASON)),
            _ if census::count() == 0 => Err(caller::because(NO_DEVICE, "`CUDA_VISIBLE_DEVICES` names no device")),
            _ => Ok(()),
        }
    }
}

/// Only NVIDIA's own libraries ask for these tables, and a runtime does so only if it could not be redirected.
fn private_interface() -> Result {
    let stack = stack::capture();
    let binary = stack.first().and_then(|frame| frame.binary.as_deref()).unwrap_or("the program");
    // The compilers only ask for the driver's cache, and do without it.
    if crate::compilers::is_compiler(binary) {
        return Err(error::NOT_FOUND);
    }
    if let Some(entry) = crate::closed::entry_in_progress() {
        let message = format!("the program calls `{entry}`, and {binary} needs NVIDIA's own driver");
        return Err(process::gap(message, "it is one of NVIDIA's closed libraries; with a GPU, use `--engine gpu`"));
    }
    Err(process::gap(
        format!(
            "{binary} needs NVIDIA's own driver: it holds a statically linked CUDA runtime whose symbols have been \
             stripped, or is one of NVIDIA's closed libraries"
        ),
        "if you build it, do not strip it, or link it with `-cudart shared`; otherwise use `--engine gpu` with a GPU",
    ))
}

fn describe(error: DriverError, out: Out<Text>, pick: fn(&error::Names) -> Option<&'static CStr>) -> Result {
    let text = error::names(error).and_then(pick);
    out.set(text.map_or(Text::NULL, Text::of))?;
    text.map(drop).ok_or(INVALID_VALUE)
}

fn text(buffer: Out<u8>, capacity: i32, text: &str) -> Result {
    buffer.set_text(capacity.try_into().or(Err(INVALID_VALUE))?, text)
}

fn attribute(value: Out<u32>, attribute: u32, device: i32) -> Result {
    let slot = slot(device)?;
    value.set(if attribute == BUS { slot as u32 } else { attributes::value(attribute, arch()).ok_or(INVALID_VALUE)? })
}

fn on_bus(device: Out<i32>, id: Text) -> Result {
    started()?;
    let slot = census::slot_on_bus(&id.string()?).ok_or(INVALID_VALUE)?;
    device.set(census::device_in(slot).ok_or(INVALID_DEVICE)? as i32)
}

fn compute_capability(major: Out<u32>, minor: Out<u32>, device: i32) -> Result {
    attribute(major, attributes::ARCH_MAJOR, device).and(attribute(minor, attributes::ARCH_MINOR, device))
}
