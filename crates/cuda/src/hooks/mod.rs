//! The checks on the driver API. Each hook tells the session what the program does, and lets the backend do it.
//!
//! A hooked call's failure is reported. NVIDIA's runtime probes its driver with calls that are meant to fail, so over
//! that driver the failures of other calls are not.

mod context;
mod exit;
mod filter;
mod graph;
mod graph_kernels;
mod launch;
mod link;
mod lookup;
mod mapping;
mod marks;
mod memory;
mod module;
mod nvtx;
mod pool;
#[cfg(target_arch = "x86_64")]
mod refusal;
mod sharing;
mod stand_in;
mod stream;
mod tensor;
mod transfer;
mod tuning;
mod unmodelled;

use host::{Handle, Progress, Wait};

pub use exit::settle;
pub use lookup::ENTRIES as LOOKUP;
pub use stream::queue_of;
pub use transfer::check_transfer;

use crate::abi::{Call, Entry, Layer, entries};
use crate::caller::Program;
use crate::error::Result;
use crate::process::{self, session};

pub const ENTRIES: &[&[Entry]] = &[
    context::ENTRIES,
    graph::ENTRIES,
    graph_kernels::ENTRIES,
    launch::ENTRIES,
    link::ENTRIES,
    lookup::ENTRIES,
    mapping::ENTRIES,
    memory::ENTRIES,
    module::ENTRIES,
    sharing::ENTRIES,
    stream::ENTRIES,
    tensor::ENTRIES,
    transfer::ENTRIES,
    tuning::ENTRIES,
    unmodelled::ENTRIES,
    WATCHED,
];

const BACKEND: Layer = Layer::Backend;

/// These are hooked only so that their failures are reported.
const WATCHED: &[Entry] = entries![Driver:
    cuCtxSetLimit | cuFuncSetAttribute | cuKernelSetAttribute | cuEventCreate | cuMemAdvise | cuMemAdvise_v2
        | cuGraphInstantiateWithFlags | cuGraphInstantiateWithParams => |call: Call| call.forward(),
];

/// Whether work is for a default stream while the thread has no context. The driver refuses it, and NVIDIA's runtime
/// then sets the context and calls again, so the first call must leave no trace.
fn lacks_context(stream: Handle) -> bool {
    const LAST_DEFAULT_STREAM: usize = 2;
    stream.0 <= LAST_DEFAULT_STREAM && BACKEND.context() == Handle::default()
}

/// Whether the driver sends the calls that it makes for the program through these hooks: those of a graph's nodes, of a
/// batch's copies, and for the memory of an array.
pub fn sees_inner_calls() -> bool {
    process::real_driver().is_none() && process::settings().engine == report::wire::Engine::Cpu
}

/// Where the driver sends those calls.
pub fn inner_layer() -> Layer {
    if sees_inner_calls() { Layer::Checked } else { BACKEND }
}

/// Whether work that is put into this stream now is only checked when its graph runs.
fn is_checked_later(stream: Handle) -> bool {
    sees_inner_calls() && session().is_capturing() && stream::is_captured(stream) == Ok(true)
}

/// For a call that the driver would not begin before the current context's work is done. Programs rely on that.
fn synchronize() -> Result<Progress> {
    let context = BACKEND.context();
    drain().inspect(|_| session().waited(Wait::Context(context), &Program))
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
