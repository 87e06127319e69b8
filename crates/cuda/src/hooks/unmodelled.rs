//! Calls that write memory or order streams in ways that no check follows.
//!
//! What they may write counts as defined, and what they may order counts as ordered. Copies have their bounds checked.

use host::AccessKind::{self, Read, Write};
use host::{Handle, Queue, Span};

use super::check_transfer;
use super::stream::{pass_through, queue, stream_at, wait_for_stream};
use crate::abi::{Call, Copy3d, Entry, entries};
use crate::caller::Program;
use crate::error::Result;
use crate::process::session;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemcpyAtoD_v2 => |call, to, _array: Handle, _offset: u64, size| {
        check_linear(Write, to, size).and_then(|()| writes(call, Handle(0), to, size))
    },
    cuMemcpyDtoA_v2 => |call, _array: Handle, _offset: u64, from, size| {
        check_linear(Read, from, size).and_then(|()| pass_through(call, Handle(0)))
    },
    cuMemcpyAtoH_v2 => |call, to, _array: Handle, _offset: u64, size| {
        check_linear(Write, to, size).and_then(|()| wait_for_stream(call, Handle(0)))
    },
    cuMemcpyHtoA_v2 => |call, _array: Handle, _offset: u64, from, size| {
        check_linear(Read, from, size).and_then(|()| wait_for_stream(call, Handle(0)))
    },
    cuMemcpyAtoHAsync_v2 => |call, to, _array: Handle, _offset: u64, size, stream| {
        check_linear(Write, to, size).and_then(|()| copies(call, stream))
    },
    cuMemcpyHtoAAsync_v2 => |call, _array: Handle, _offset: u64, from, size, stream| {
        check_linear(Read, from, size).and_then(|()| pass_through(call, stream))
    },
    cuMemcpyBatchAsync | cuMemcpyBatchAsync_v2 | cuMemcpy3DBatchAsync | cuMemcpy3DBatchAsync_v2 => batch,
    cuMemBatchDecompressAsync => |call| does_anything(call, stream_at(call, 4)),
    cuLaunchGridAsync => |call| does_anything(call, stream_at(call, 3)),
    cuLaunch | cuLaunchGrid | cuLaunchCooperativeKernelMultiDevice => |call| does_anything(call, Handle(0)),
    cuStreamBatchMemOp | cuStreamBatchMemOp_v2 => does_anything,
    cuStreamWriteValue32 | cuStreamWriteValue32_v2 => |call, stream, address| signal(call, stream, address, 4),
    cuStreamWriteValue64 | cuStreamWriteValue64_v2 => |call, stream, address| signal(call, stream, address, 8),
    cuStreamWaitValue32 | cuStreamWaitValue32_v2 | cuStreamWaitValue64 | cuStreamWaitValue64_v2 => orders,
    cuSignalExternalSemaphoresAsync | cuWaitExternalSemaphoresAsync => |call| orders(call, stream_at(call, 3)),
    cuIpcGetEventHandle | cuIpcOpenEventHandle | cuCtxRecordEvent | cuCtxWaitEvent | cuGreenCtxCreate => lose_order,
];

fn check_linear(kind: AccessKind, pointer: u64, size: u64) -> Result {
    check_transfer(&[Span { kind, pointer, offset: 0, size, on_device: false }])
}

fn batch(call: Call) -> Result {
    let (all, stream) = Copy3d::batch(call)?;
    all.iter().try_for_each(|copy| check_transfer(&copy.spans()))?;
    copies(call, stream)
}

fn writes(call: Call, stream: Handle, start: u64, size: u64) -> Result {
    let queue = queue(call, stream);
    session().passed_through(queue);
    session().unseen_write(queue, Some(start..start.saturating_add(size)));
    call.forward()
}

fn orders(call: Call, stream: Handle) -> Result {
    make_opaque(call, stream);
    call.forward()
}

fn signal(call: Call, stream: Handle, address: u64, size: u64) -> Result {
    make_opaque(call, stream);
    writes(call, stream, address, size)
}

fn copies(call: Call, stream: Handle) -> Result {
    if super::sees_inner_calls() { call.forward() } else { does_anything(call, stream) }
}

fn does_anything(call: Call, stream: Handle) -> Result {
    let queue = make_opaque(call, stream);
    session().unseen_write(queue, None);
    call.forward()
}

fn make_opaque(call: Call, stream: Handle) -> Queue {
    let queue = queue(call, stream);
    session().opaque_work(queue);
    queue
}

fn lose_order(call: Call) -> Result {
    call.forward().map(|()| session().order_unknown(&Program))
}
