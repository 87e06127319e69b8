//! Copies and memsets. One that leaves its object is reported, and fails without touching anything.

use host::{Handle, Progress, Request, Span, Wait};

use super::stream::queue;
use super::{is_checked_later, lacks_context, sees_inner_calls};
use crate::abi::{Call, CopyRequest, Entry, FillRequest, Side, id, is_readable, transfer_entries};
use crate::caller::{self, Program};
use crate::error::{INVALID_VALUE, Result};
use crate::process::{self, session};

pub const ENTRIES: &[Entry] = transfer_entries!(copy, fill);

fn copy(call: Call, copy: CopyRequest) -> Result {
    if is_left_to_driver(call, copy.stream) {
        return call.forward();
    }
    let copy = if sees_inner_calls() { crate::driver::without_arrays(copy)? } else { copy };
    session().count_copy();
    // The manual has these serialized with all other work, before and after.
    let serialize = || {
        if matches!(call.id(), id::cuMemcpyPeer | id::cuMemcpy3DPeer) {
            session().waited(Wait::Everything, &Program);
        }
    };
    serialize();
    transfer(call, &copy.spans(), &request(call, Some(copy.from), copy.to, copy.extent, copy.stream))?;
    serialize();
    session().collect(if copy.stream.is_none() { Progress::Waited } else { Progress::Running }, &Program);
    Ok(())
}

fn fill(call: Call, fill: FillRequest) -> Result {
    if is_left_to_driver(call, fill.stream) {
        return call.forward();
    }
    transfer(call, &[fill.span()], &request(call, None, fill.to, fill.extent, fill.stream))?;
    session().collect(Progress::Running, &Program);
    Ok(())
}

fn is_left_to_driver(call: Call, stream: Option<Handle>) -> bool {
    let stream = call.stream(stream.unwrap_or_default());
    lacks_context(stream) || is_checked_later(stream)
}

fn request(call: Call, from: Option<Side>, to: Side, extent: [u64; 3], stream: Option<Handle>) -> Request {
    let (from, to) = (from.and_then(|from| from.rows(extent)), to.rows(extent));
    Request { from, to, queue: queue(call, stream.unwrap_or_default()), is_async: stream.is_some() }
}

fn transfer(call: Call, spans: &[Span], request: &Request) -> Result {
    let mut work = None;
    let result = check_transfer(spans).and_then(|()| {
        work = caller::quietly(|| session().begin_transfer(request, &Program));
        forward(call, spans)
    });
    match result {
        Ok(()) => session().end_transfer(request, &Program),
        Err(_) => caller::quietly(|| session().abandon_transfer(request, work)),
    }
    result
}

fn forward(call: Call, spans: &[Span]) -> Result {
    match call.forward() {
        Err(INVALID_VALUE) if session().transfer_refused(spans, is_readable, &Program) => {
            Err(caller::reported(INVALID_VALUE))
        }
        result => result,
    }
}

/// Fails, with a finding, if a span begins in an allocation and does not fit it.
pub fn check_transfer(spans: &[Span]) -> Result {
    let fits = !process::is_checking() || session().check_transfer(spans, &Program);
    if fits { Ok(()) } else { Err(caller::reported(INVALID_VALUE)) }
}
