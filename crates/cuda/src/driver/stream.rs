//! Streams, events and host callbacks. All earlier work is always done, so there is never anything to wait for.

use std::time::Instant;

use host::Handle;

use super::context::{Entered, enter};
use crate::abi::{Entry, Out, entries};
use crate::caller;
use crate::error::{INVALID_HANDLE, INVALID_VALUE, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuStreamCreate => |stream, flags| create(stream, flags, 0),
    cuStreamCreateWithPriority => create,
    cuStreamDestroy | cuStreamDestroy_v2 => |stream| enter()?.state.streams.remove(&stream).map(drop).ok_or_else(stale),
    cuStreamSynchronize | cuStreamQuery | cuStreamSetAttribute | cuStreamCopyAttributes => check,
    cuStreamWaitEvent => |stream, event| check(stream).and_then(|()| enter()?.event(event).map(drop)),
    cuStreamGetFlags => |stream, flags: Out<u32>| flags.set(enter()?.stream(stream)?.flags),
    cuStreamGetPriority => |stream, priority: Out<i32>| priority.set(enter()?.stream(stream)?.priority),
    cuStreamGetCtx => |stream, context: Out<Handle>| context.set(enter()?.stream(stream)?.context),
    cuStreamGetDevice => |stream, device: Out<i32>| check(stream).and_then(|()| device.set(0)),
    cuStreamGetId => |stream, id: Out<Handle>| check(stream).and_then(|()| id.set(stream)),
    cuCtxGetStreamPriorityRange => priority_range,
    cuStreamIsCapturing | cuStreamGetCaptureInfo | cuStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v3 =>
        |stream, status: Out<u32>| check(stream).and_then(|()| status.set(NOT_CAPTURING)),
    cuThreadExchangeStreamCaptureMode => exchange_capture_mode,
    cuLaunchHostFunc => host_function,
    cuStreamAddCallback => callback,
    cuEventCreate => create_event,
    cuEventDestroy | cuEventDestroy_v2 => |event| enter()?.state.events.remove(&event).map(drop).ok_or_else(stale),
    cuEventRecord | cuEventRecordWithFlags => record,
    cuEventSynchronize | cuEventQuery => |event| enter()?.event(event).map(drop),
    cuEventElapsedTime | cuEventElapsedTime_v2 => elapsed,
];

/// Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LAST_DEFAULT_STREAM: usize = 2;
const NON_BLOCKING: u32 = 1;
const HIGHEST_PRIORITY: i32 = -5;
const NOT_CAPTURING: u32 = 0;
const DISABLE_TIMING: u32 = 2;

#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub context: Handle,
    flags: u32,
    priority: i32,
}

pub(super) struct Event {
    pub context: Handle,
    flags: u32,
    recorded: Option<Instant>,
}

fn stale() -> host::DriverError {
    caller::because(INVALID_HANDLE, "the stream or event was never created, or has been destroyed")
}

impl Entered {
    pub(super) fn stream(&self, stream: Handle) -> Result<Stream> {
        let default =
            (stream.0 <= LAST_DEFAULT_STREAM).then_some(Stream { context: self.handle, flags: 0, priority: 0 });
        default.or_else(|| self.state.streams.get(&stream).copied()).ok_or_else(stale)
    }

    fn event(&mut self, event: Handle) -> Result<&mut Event> {
        self.state.events.get_mut(&event).ok_or_else(stale)
    }
}

/// Fails unless work can be put into the stream.
pub(super) fn check(stream: Handle) -> Result {
    enter()?.stream(stream).map(drop)
}

fn create(out: Out<Handle>, flags: u32, priority: i32) -> Result {
    let Entered { mut state, handle: context } = enter()?;
    if flags & !NON_BLOCKING != 0 {
        return Err(INVALID_VALUE);
    }
    let stream = state.new_handle();
    state.streams.insert(stream, Stream { context, flags, priority: priority.clamp(HIGHEST_PRIORITY, 0) });
    out.set(stream)
}

fn priority_range(lowest: Out<i32>, highest: Out<i32>) -> Result {
    lowest.offer(0);
    highest.offer(HIGHEST_PRIORITY);
    Ok(())
}

fn exchange_capture_mode(mode: Out<u32>) -> Result {
    thread_local!(static MODE: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    mode.set(MODE.replace(mode.get()?))
}

fn host_function(stream: Handle, function: usize, data: usize) -> Result {
    check(stream)?;
    // SAFETY: the parameter is a `CUhostFn`, or null.
    let function = unsafe { std::mem::transmute::<usize, Option<extern "C" fn(usize)>>(function) };
    function.map(|function| function(data)).ok_or(INVALID_VALUE)
}

fn callback(stream: Handle, function: usize, data: usize) -> Result {
    check(stream)?;
    // SAFETY: the parameter is a `CUstreamCallback`, or null.
    let function = unsafe { std::mem::transmute::<usize, Option<extern "C" fn(Handle, u32, usize)>>(function) };
    function.map(|function| function(stream, 0, data)).ok_or(INVALID_VALUE)
}

fn create_event(out: Out<Handle>, flags: u32) -> Result {
    let Entered { mut state, handle: context } = enter()?;
    let event = state.new_handle();
    state.events.insert(event, Event { context, flags, recorded: None });
    out.set(event)
}

fn record(event: Handle, stream: Handle) -> Result {
    check(stream)?;
    enter()?.event(event)?.recorded = Some(Instant::now());
    Ok(())
}

fn elapsed(milliseconds: Out<f32>, start: Handle, end: Handle) -> Result {
    let time = |event| match *enter()?.event(event)? {
        Event { flags, .. } if flags & DISABLE_TIMING != 0 => {
            Err(caller::because(INVALID_HANDLE, "one of the events was created with timing disabled"))
        }
        Event { recorded, .. } => {
            recorded.ok_or_else(|| caller::because(INVALID_HANDLE, "one of the events was never recorded"))
        }
    };
    let (start, end) = (time(start)?, time(end)?);
    // One of the two differences saturates at zero.
    milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
}
