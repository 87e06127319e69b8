//! The checks on the driver API. Each hook tells the session what the program does, and lets the backend do it.
//!
//! A hooked call's failure is reported. NVIDIA's runtime probes its driver with calls that are meant to fail, so over
//! that driver the failures of other calls are not.

mod context;
mod exit;
mod graph;
mod launch;
mod lookup;
mod mapping;
mod memory;
mod module;
#[cfg(target_arch = "x86_64")]
mod refusal;
mod transfer;

use host::Progress;

pub use lookup::ENTRIES as LOOKUP;
pub use transfer::check_transfer;

use crate::abi::{Call, Entry, Layer, entries};
use crate::caller::Program;
use crate::error::Result;
use crate::process::session;

pub const ENTRIES: &[&[Entry]] = &[
    context::ENTRIES,
    graph::ENTRIES,
    launch::ENTRIES,
    lookup::ENTRIES,
    mapping::ENTRIES,
    memory::ENTRIES,
    module::ENTRIES,
    transfer::ENTRIES,
    WATCHED,
];

const BACKEND: Layer = Layer::Backend;

const WATCHED: &[Entry] = entries![Driver:
    cuCtxSynchronize => |call| waited(call, Progress::Idle),
    cuStreamSynchronize | cuStreamQuery | cuEventSynchronize | cuEventQuery => |call| waited(call, Progress::Waited),
    // These are hooked only so that their failures are reported.
    cuCtxSetLimit | cuFuncSetAttribute | cuKernelSetAttribute | cuLaunchHostFunc | cuStreamAddCallback
        | cuStreamCreate | cuStreamCreateWithPriority | cuStreamDestroy_v2 | cuStreamWaitEvent
        | cuEventCreate | cuEventDestroy_v2 | cuEventRecord | cuEventRecordWithFlags
        | cuEventElapsedTime | cuEventElapsedTime_v2
        | cuMemPrefetchAsync | cuMemPrefetchAsync_v2 | cuMemAdvise | cuMemAdvise_v2
        | cuGraphInstantiateWithFlags | cuGraphInstantiateWithParams => |call: Call| call.forward(),
];

/// For a call that returns once some work is done.
fn waited(call: Call, progress: Progress) -> Result {
    call.forward()?;
    session().collect(progress, &Program);
    Ok(())
}

/// Waits for the current context's work, unless that would break a capture, and reports its faults.
fn drain() -> Result<Progress> {
    let progress = if session().is_capturing() {
        Progress::Running
    } else {
        BACKEND.cuCtxSynchronize()?;
        Progress::Idle
    };
    session().collect(progress, &Program);
    Ok(progress)
}
