//! Runs a kernel to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use host::{Geometry, Handle};

use super::attributes::MULTIPROCESSORS;
use super::context::enter;
use super::function::Function;
use super::graph::{self, Kernel, Operation};
use super::module::cannot_run;
use super::{DEVICE, checks, engine, state, stream};
use crate::abi::{Entry, LaunchRequest, entries};
use crate::caller::{self, Program};
use crate::error::{COOPERATIVE_TOO_LARGE, INVALID_VALUE, Result};
use crate::launch_rules;
use crate::{process, watch};

pub const ENTRIES: &[Entry] = entries![Driver: cuLaunchKernel | cuLaunchKernelEx | cuLaunchCooperativeKernel => launch];

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

/// The kernel and its context, if the launch is a valid one.
pub(super) fn accept(request: &LaunchRequest) -> Result<(Arc<Function>, Handle)> {
    let mut entered = enter()?;
    let function = entered.function(request.function)?;
    let home = entered.state.modules.get(&function.module).map(|module| module.context);
    let context = home.filter(|&home| entered.state.device_of(home) != entered.device()).unwrap_or(entered.handle);
    validate(&function, &function.shape(request.config.geometry()))?;
    entered.context().heap_in_use |= function.uses_heap;
    Ok((function, context))
}

/// As on hardware, the launch of a kernel that dies succeeds, and the calls after it fail.
fn launch(request: LaunchRequest) -> Result {
    let (stream, geometry) = (request.config.stream, request.config.geometry());
    let node = || {
        let kernel = Kernel::new(&request)?;
        stream::check_device(stream, kernel.context, "kernel").map(|()| Operation::Kernel(kernel))
    };
    if graph::defer(stream, node)? {
        return Ok(());
    }
    let (function, context) = accept(&request)?;
    stream::check_device(stream, context, "kernel")?;
    let geometry = function.shape(geometry);
    let arguments = request.arguments(&function.parameters)?;

    let work = cpu::Work { seat: state().seat(context), ..engine::take_work() };
    super::HAS_LAUNCHED.store(true, Relaxed);
    let outcome = DEVICE.launch(&function.program, function.id, geometry, &arguments, &work);
    watch::make_way();
    // SAFETY: these are the C library's own streams, which the program's `printf` shares.
    unsafe {
        print(stdout, &outcome.output);
        print(stderr, &outcome.errors);
    }
    if process::is_reporting() && process::settings().engine == report::wire::Engine::Cpu {
        engine::hand_over(outcome.faults);
    }
    if outcome.has_dropped_history {
        engine::note_dropped_history();
    }
    if outcome.is_halted {
        let name: Arc<str> = function.name.to_string_lossy().into();
        match work.is_left_out {
            true => process::session().count_unchecked_launch(name.clone(), host::FILTERED.to_owned()),
            false => process::session().count_launch(),
        }
        watch::timeout::end_on_cpu(name);
    }
    if let Some(error) = outcome.error {
        if checks().any() {
            process::session().collect(host::Progress::Idle, &Program);
        }
        return Err(cannot_run(&function.name.to_string_lossy(), &error));
    }
    if outcome.failure.is_some() {
        state().contexts.entry(context).and_modify(|context| context.failure = outcome.failure);
        return Ok(());
    }
    if outcome.children.is_empty() {
        Ok(())
    } else {
        super::children::run(&function, outcome.children, request.config.stream)
    }
}

fn validate(function: &Function, geometry: &Geometry) -> Result {
    if let Some(reason) = launch_rules::violation(geometry, &function.limits()) {
        return Err(caller::because(INVALID_VALUE, reason));
    }
    super::cluster::validate(function, geometry)?;
    if geometry.cooperative {
        let room =
            MULTIPROCESSORS * function.occupancy(geometry.threads_per_block() as u32, geometry.dynamic_shared.into());
        let blocks = geometry.blocks();
        if blocks > room.into() {
            let reason = format!("all {blocks} blocks must run at once, and the device holds {room}");
            return Err(caller::because(COOPERATIVE_TOO_LARGE, reason));
        }
    }
    Ok(())
}

/// Adds to the program's standard output, and flushes it.
pub fn print_at_once(bytes: &[u8]) {
    // SAFETY: it is the C library's own stream.
    unsafe {
        print(stdout, bytes);
        libc::fflush(stdout);
    }
}

/// # Safety
/// `stream` is open.
unsafe fn print(stream: *mut libc::FILE, bytes: &[u8]) {
    if !bytes.is_empty() {
        // SAFETY: the caller's promise, and the bytes are a slice's.
        unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), stream) };
    }
}
