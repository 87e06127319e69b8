//! Streams, events and host callbacks. All earlier work is always done, so there is never anything to wait for.

use std::time::Instant;

use host::Handle;

use super::context::{Entered, enter, enter_or};
use super::graph::{self, Operation};
use super::{census, state};
use crate::abi::{self, Call, Entry, In, Layer, Out, entries};
use crate::caller;
use crate::error::{INVALID_HANDLE, INVALID_VALUE, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuStreamCreate => |stream, flags| create(stream, flags, 0),
    cuStreamCreateWithPriority => create,
    cuStreamDestroy | cuStreamDestroy_v2 => |stream| enter()?.state.streams.remove(&stream).map(drop).ok_or_else(stale),
    cuStreamSynchronize | cuStreamQuery =>
        |abi::Stream(stream)| check(stream).and_then(|()| graph::forbid_waiting(Some(stream))),
    cuStreamSetAttribute => set_attribute,
    cuStreamGetAttribute => attribute,
    cuStreamCopyAttributes => copy_attributes,
    cuStreamWaitEvent => wait_for_event,
    cuStreamGetFlags => |stream, flags: Out<u32>| flags.set(enter()?.stream(stream)?.flags),
    cuStreamGetPriority => |stream, priority: Out<i32>| priority.set(enter()?.stream(stream)?.priority),
    cuStreamGetCtx => |stream, context: Out<Handle>| context.set(context_of(stream)?),
    cuStreamGetCtx_v2 => |stream, context: Out<Handle>, green: Out<Handle>| {
        green.offer(Handle(0));
        context_of(stream).map(|own| context.offer(own))
    },
    cuStreamGetGreenCtx => |stream, green: Out<Handle>| check(stream).and_then(|()| green.set(Handle(0))),
    cuStreamGetDevice => |stream, device: Out<i32>| device.set(device_of(stream)? as i32),
    cuStreamGetId => |stream, id: Out<Handle>| check(stream).and_then(|()| id.set(stream)),
    cuCtxGetStreamPriorityRange => priority_range,
    cuLaunchHostFunc => host_function,
    cuStreamAddCallback => callback,
    cuEventCreate => create_event,
    cuEventDestroy | cuEventDestroy_v2 => |event| enter()?.state.events.remove(&event).map(drop).ok_or_else(stale),
    cuEventRecord => |event, stream| record(event, stream, 0),
    cuCtxRecordEvent => |context, event| Layer::Backend.within(context, || record(event, abi::Stream(Handle(0)), 0)),
    cuCtxWaitEvent => |context, event| Layer::Backend.within(context, || check_event(event)),
    cuEventRecordWithFlags => record,
    cuEventSynchronize | cuEventQuery =>
        |event| check_event(event).and_then(|()| graph::forbid_waiting_for_event(event)),
    cuEventElapsedTime | cuEventElapsedTime_v2 => elapsed,
];

/// Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LAST_DEFAULT_STREAM: usize = 2;
pub(super) const NON_BLOCKING: u32 = 1;
const HIGHEST_PRIORITY: i32 = -5;
/// `CUevent_flags`.
pub(super) const DISABLE_TIMING: u32 = 2;
pub(super) const INTERPROCESS: u32 = 4;
/// `CUstreamAttrID`, and `CU_SYNC_POLICY_AUTO`.
const SYNCHRONIZATION_POLICY: u32 = 3;
const PRIORITY: u32 = 8;
const AUTOMATIC: u32 = 1;

#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub context: Handle,
    flags: u32,
    priority: i32,
}

pub(super) struct Event {
    pub context: Handle,
    pub flags: u32,
    recorded: Option<Instant>,
    /// Its last record went into a capture.
    is_captured: bool,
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

    pub(super) fn event(&mut self, event: Handle) -> Result<&mut Event> {
        self.state.events.get_mut(&event).ok_or_else(stale)
    }
}

/// A stream or event that was created knows its context, so the thread needs none.
fn enter_for(handle: Handle) -> Result<Entered> {
    enter_or(|state| {
        let stream = state.streams.get(&handle).map(|stream| stream.context);
        stream.or_else(|| state.events.get(&handle).map(|event| event.context))
    })
}

/// Fails unless work can be put into the stream.
pub(super) fn check(stream: Handle) -> Result {
    enter_for(stream)?.stream(stream).map(drop)
}

pub(super) fn context_of(stream: Handle) -> Result<Handle> {
    Ok(enter_for(stream)?.stream(stream)?.context)
}

pub(super) fn device_of(stream: Handle) -> Result<usize> {
    context_of(stream).map(|context| state().device_of(context))
}

pub(super) fn context_of_event(event: Handle) -> Result<Handle> {
    Ok(enter_for(event)?.event(event)?.context)
}

/// Fails unless the stream is on the device of `context`, which has the kernel or event that is `what`.
pub(super) fn check_device(stream: Handle, context: Handle, what: &str) -> Result {
    if census::count() == 1 {
        return Ok(());
    }
    let (theirs, own) = (device_of(stream)?, state().device_of(context));
    let reason = || format!("the {what} is for device {own}, and the stream belongs to device {theirs}");
    if own == theirs { Ok(()) } else { Err(caller::because(INVALID_HANDLE, reason())) }
}

pub(super) fn check_event(event: Handle) -> Result {
    enter_for(event)?.event(event).map(drop)
}

/// Whether it waits for the legacy stream.
pub(super) fn is_blocking(stream: Handle) -> Result<bool> {
    Ok(enter_for(stream)?.stream(stream)?.flags & NON_BLOCKING == 0)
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

fn set_attribute(stream: Handle, id: u32, value: In<[u32; 16]>) -> Result {
    check(stream)?;
    state().stream_attributes.insert((stream, id), value.get()?);
    Ok(())
}

fn attribute(stream: Handle, id: u32, out: Out<[u32; 16]>) -> Result {
    let mut value = [0; 16];
    value[0] = match (id, enter()?.stream(stream)?) {
        (PRIORITY, own) => own.priority as u32,
        (SYNCHRONIZATION_POLICY, _) => AUTOMATIC,
        _ => 0,
    };
    out.set(state().stream_attributes.get(&(stream, id)).copied().unwrap_or(value))
}

fn copy_attributes(to: Handle, from: Handle) -> Result {
    check(to).and(check(from))?;
    let all = &mut state().stream_attributes;
    let copies: Vec<_> =
        all.iter().filter(|(key, _)| key.0 == from).map(|(key, &value)| ((to, key.1), value)).collect();
    all.retain(|key, _| key.0 != to);
    all.extend(copies);
    Ok(())
}

fn priority_range(lowest: Out<i32>, highest: Out<i32>) -> Result {
    lowest.offer(0);
    highest.offer(HIGHEST_PRIORITY);
    Ok(())
}

fn host_function(abi::Stream(stream): abi::Stream, function: usize, data: usize) -> Result {
    if graph::defer(stream, || Ok(Operation::Host([function, data])))? { Ok(()) } else { call_host(function, data) }
}

pub(super) fn call_host(function: usize, data: usize) -> Result {
    // SAFETY: the parameter is a `CUhostFn`, or null.
    let function = unsafe { std::mem::transmute::<usize, Option<extern "C" fn(usize)>>(function) };
    function.map(|function| function(data)).ok_or(INVALID_VALUE)
}

fn callback(call: Call, stream: Handle, function: usize, data: usize) -> Result {
    check(stream)?;
    graph::forbid(call.stream(stream), "a callback cannot be captured; use `cudaLaunchHostFunc`")?;
    // SAFETY: the parameter is a `CUstreamCallback`, or null.
    let function = unsafe { std::mem::transmute::<usize, Option<extern "C" fn(Handle, u32, usize)>>(function) };
    function.map(|function| function(stream, 0, data)).ok_or(INVALID_VALUE)
}

pub(super) fn create_event(out: Out<Handle>, flags: u32) -> Result {
    let Entered { mut state, handle: context } = enter()?;
    if flags & (INTERPROCESS | DISABLE_TIMING) == INTERPROCESS {
        return Err(caller::because(INVALID_VALUE, "an event for other processes must have its timing disabled"));
    }
    let event = state.new_handle();
    state.events.insert(event, Event { context, flags, recorded: None, is_captured: false });
    out.set(event)
}

fn record(event: Handle, abi::Stream(stream): abi::Stream, flags: u32) -> Result {
    check(stream)?;
    check_device(stream, context_of_event(event)?, "event")?;
    let is_captured = graph::record(event, stream, flags)?;
    let mut entered = enter_for(event)?;
    let own = entered.event(event)?;
    (own.recorded, own.is_captured) = (if is_captured { own.recorded } else { Some(Instant::now()) }, is_captured);
    Ok(())
}

fn wait_for_event(abi::Stream(stream): abi::Stream, event: Handle, flags: u32) -> Result {
    check(stream)?;
    let was_recorded = enter_for(event)?.event(event).map(|own| own.recorded.is_some() && !own.is_captured)?;
    graph::wait_for_event(stream, event, flags, was_recorded)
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
    let devices = [context_of_event(start)?, context_of_event(end)?].map(|context| state().device_of(context));
    if devices[0] != devices[1] {
        return Err(caller::because(INVALID_HANDLE, "the events belong to different devices"));
    }
    let (start, end) = (time(start)?, time(end)?);
    // One of the two differences saturates at zero.
    milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
}
