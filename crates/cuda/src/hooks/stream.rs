//! Streams, events, host functions and waits: the calls that order work.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use host::{Handle, Progress, Queue, Wait};

use super::{BACKEND, context};
use crate::abi::{Call, Entry, Out, entries, fetch};
use crate::caller::Program;
use crate::error::Result;
use crate::process::session;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuStreamCreate | cuStreamCreateWithPriority => create,
    cuStreamDestroy | cuStreamDestroy_v2 => destroy,
    cuEventDestroy | cuEventDestroy_v2 => destroy_event,
    cuEventRecord | cuEventRecordWithFlags => record,
    cuStreamWaitEvent => wait_for_event,
    cuLaunchHostFunc | cuStreamAddCallback => host_function,
    cuStreamSynchronize | cuStreamQuery => wait_for_stream,
    cuEventSynchronize | cuEventQuery => |call, event| waited(call, Wait::Event(event), Progress::Waited),
    cuEventElapsedTime | cuEventElapsedTime_v2 => elapsed,
    cuStreamAttachMemAsync => pass_through,
    cuMemPrefetchAsync => |call| pass_through(call, stream_at(call, 3)),
    cuMemPrefetchBatchAsync | cuMemDiscardAndPrefetchBatchAsync => |call| pass_through(call, stream_at(call, 7)),
    cuMemPrefetchAsync_v2 | cuMemDiscardBatchAsync => |call| pass_through(call, stream_at(call, 4)),
    cuMemcpyAtoA_v2 => |call| pass_through(call, Handle(0)),
];

/// `CU_STREAM_NON_BLOCKING`.
const NON_BLOCKING: u32 = 1;

/// Where work goes that the calling thread puts into `stream`.
pub(super) fn queue(call: Call, stream: Handle) -> Queue {
    queue_of(call.stream(stream))
}

/// Likewise, where null is the legacy stream.
pub fn queue_of(stream: Handle) -> Queue {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static THREAD: Cell<u64> = Cell::new(THREADS.fetch_add(1, Relaxed)));
    let may_be_captured = session().is_capturing();
    let captured = may_be_captured && is_captured(stream) == Ok(true);
    Queue { context: context::of_stream(stream), stream, thread: THREAD.get(), captured }
}

pub(super) fn stream_at(call: Call, index: usize) -> Handle {
    Handle(call.word(index))
}

/// Fails for a stream that does not exist.
pub(super) fn is_captured(stream: Handle) -> Result<bool> {
    Ok(fetch(|status| BACKEND.cuStreamIsCapturing(stream, status))? != 0)
}

/// For a call that succeeds only once some work is done.
pub(super) fn waited(call: Call, wait: Wait, progress: Progress) -> Result {
    call.forward()?;
    let mut session = session();
    session.waited(wait, &Program);
    session.collect(progress, &Program);
    Ok(())
}

pub(super) fn wait_for_stream(call: Call, stream: Handle) -> Result {
    waited(call, Wait::Stream(queue(call, stream)), Progress::Waited)
}

fn create(call: Call, stream: Out<Handle>, flags: u32) -> Result {
    call.forward()?;
    let context = BACKEND.context();
    session().stream_created(context, stream.get()?, flags & NON_BLOCKING != 0);
    Ok(())
}

/// The session hears first, since another thread may be given the same handle as soon as the driver has it back.
fn destroy(call: Call, stream: Handle) -> Result {
    session().stream_destroyed(stream);
    call.forward()
}

fn destroy_event(call: Call, event: Handle) -> Result {
    session().event_destroyed(event);
    call.forward()
}

/// The session hears first, since another thread may see the event complete before this call returns.
fn record(call: Call, event: Handle, stream: Handle) -> Result {
    let queue = queue(call, stream);
    session().event_recorded(event, queue);
    call.forward()
}

fn wait_for_event(call: Call, stream: Handle, event: Handle) -> Result {
    call.forward()?;
    let queue = queue(call, stream);
    session().event_awaited(queue, event);
    Ok(())
}

pub(super) fn pass_through(call: Call, stream: Handle) -> Result {
    call.forward()?;
    let queue = queue(call, stream);
    session().passed_through(queue);
    Ok(())
}

fn host_function(call: Call, stream: Handle) -> Result {
    let queue = queue(call, stream);
    session().host_function(queue);
    call.forward()
}

fn elapsed(call: Call, _milliseconds: Out<f32>, start: Handle, end: Handle) -> Result {
    waited(call, Wait::Event(end), Progress::Waited)?;
    session().waited(Wait::Event(start), &Program);
    Ok(())
}
