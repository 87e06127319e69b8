//! Operations that a client carries out on the host, in place of kernels that the virtual device cannot run.
//!
//! The client works straight in the device's memory, and then tells what it has touched. That takes its place in
//! stream order as a transfer does. The client also carries undefined bytes from operands to results.

use std::ffi::CString;
use std::sync::LazyLock;

use host::{AccessKind, Caller, Handle, Request, Rows, Side, Span};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::queue_of;
use crate::abi::{In, Text};
use crate::caller::{self, Program, Site};
use crate::driver::DEVICE;
use crate::process::{self, session};
use crate::runtime;

/// The operations' names, which reports may need at any later time.
static NAMES: LazyLock<Mutex<FxHashMap<CString, &'static str>>> = LazyLock::new(Mutex::default);

/// Some bytes that an operation has touched.
#[derive(Clone, Copy)]
#[repr(C)]
struct Touch {
    /// [`READ`], [`WRITTEN`] or anything else for bytes of which it has written some, and which all count as defined.
    kind: u64,
    start: u64,
    extent: [u64; 3],
    pitch: u64,
    slice_pitch: u64,
}

const READ: u64 = 0;
const WRITTEN: u64 = 1;

fn operation(name: Text) -> Site {
    let name = name.c_str().unwrap_or_default();
    let name = *NAMES.lock().entry(name.to_owned()).or_insert_with(|| name.to_string_lossy().into_owned().leak());
    Site { name, stack: Program.stack() }
}

/// Where the host has these bytes of the device's. Null, with a finding, unless one live object holds them all.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_host_reach(name: Text, pointer: u64, size: u64) -> *mut u8 {
    let span = [Span { kind: AccessKind::Read, pointer, offset: 0, size, on_device: true }];
    let found = DEVICE.host_pointer(pointer, size);
    if found.is_none() && process::is_checking() {
        let operation = operation(name);
        session().transfer_refused(&span, |_| false, &operation);
    }
    found.unwrap_or_default()
}

/// The operation `name` has done its work in `stream`. What it has written counts as defined.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_host_did(name: Text, stream: Handle, touches: In<Touch>, count: usize) {
    // This may be the thread's first use of the device, which gives it a context.
    if !process::is_reporting() || caller::quietly(|| runtime::serve(&|| Ok(()))).is_err() {
        return;
    }
    let (operation, queue) = (operation(name), queue_of(stream));
    if queue.captured {
        let message = format!("the program captures `{}` into a graph, which the host cannot replay", operation.name);
        return caller::quietly(|| _ = process::gap(message, process::USE_A_GPU));
    }
    caller::quietly(|| {
        let mut session = session();
        for Touch { kind, start, extent, pitch, slice_pitch } in (0..count).flat_map(|index| touches.at(index).get()) {
            let side = Side { rows: Rows { start, extent, pitch, slice_pitch }, on_device: true };
            let (from, to) = match kind {
                READ => (Some(side), None),
                WRITTEN => (None, Some(side)),
                _ => {
                    session.unseen_write(queue, Some(side.rows.hull()));
                    continue;
                }
            };
            session.begin_transfer(&Request { from, to, queue, is_async: true }, &operation);
        }
        session.collect(host::Progress::Running, &operation);
    });
}

#[unsafe(no_mangle)]
extern "C" fn warpgrind_host_has_undefined(start: u64, size: u64) -> bool {
    process::checks().uninit && DEVICE.has_undefined(start..start.saturating_add(size))
}

/// # Safety
/// `states` has room for `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn warpgrind_host_read_states(start: u64, states: *mut u8, size: usize) {
    // SAFETY: the caller's promise.
    DEVICE.read_states(start, unsafe { std::slice::from_raw_parts_mut(states, size) });
}

#[unsafe(no_mangle)]
extern "C" fn warpgrind_host_origin(address: u64) -> u64 {
    DEVICE.origin_of(address)
}

/// # Safety
/// `states` holds `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn warpgrind_host_write_states(start: u64, states: *const u8, size: usize, origin: u64) {
    // SAFETY: the caller's promise.
    DEVICE.write_states(start, unsafe { std::slice::from_raw_parts(states, size) }, origin);
}
