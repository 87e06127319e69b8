//! Graphs. Under the CPU engine each node comes back through the other hooks when it runs.
//!
//! Under the GPU engine, kernel nodes hold checked kernels. What other nodes that are built by hand write is not
//! followed, so once there is one, all memory counts as defined whenever a graph runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use host::{Handle, Progress};

use super::stream::{is_captured, queue};
use super::{check_transfer, graph_kernels, mapping, sees_inner_calls};
use crate::abi::{
    AllocationNode, Call, Copy3d, CopyNode, Entry, In, KernelNode, NodeHeader, NodeTarget, NodeType, entries,
};
use crate::caller::Program;
use crate::error::Result;
use crate::process::session;
use crate::watch::stopwatch;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuStreamBeginCapture | cuStreamBeginCapture_v2 | cuStreamBeginCaptureToGraph => begin_capture,
    cuStreamEndCapture => end_capture,
    cuGraphLaunch => launch,
    cuGraphAddKernelNode | cuGraphKernelNodeSetParams | cuGraphExecKernelNodeSetParams
        | cuGraphAddKernelNode_v2 | cuGraphKernelNodeSetParams_v2 | cuGraphExecKernelNodeSetParams_v2 =>
        |call, _: NodeTarget, node| kernel_node(call, None, node),
    cuGraphAddMemcpyNode | cuGraphMemcpyNodeSetParams | cuGraphExecMemcpyNodeSetParams =>
        |call, _: NodeTarget, copy: In<Copy3d>| copy_node(call, copy.get()?),
    cuGraphAddMemsetNode | cuGraphMemsetNodeSetParams | cuGraphExecMemsetNodeSetParams
        | cuGraphAddChildGraphNode | cuGraphExecChildGraphNodeSetParams | cuGraphConditionalHandleCreate
        | cuGraphAddBatchMemOpNode | cuGraphBatchMemOpNodeSetParams | cuGraphExecBatchMemOpNodeSetParams => by_hand,
    cuGraphAddMemAllocNode => |call, _: NodeTarget, node| allocation_node(call, node),
    cuGraphAddNode | cuGraphAddNode_v2 | cuGraphNodeSetParams | cuGraphExecNodeSetParams => any_node,
];

static HAS_HAND_BUILT_NODES: AtomicBool = AtomicBool::new(false);

fn begin_capture(call: Call) -> Result {
    call.forward().map(|()| session().capture_began())
}

fn end_capture(call: Call, stream: Handle) -> Result {
    let is_open = || is_captured(call.stream(stream)) == Ok(true);
    let was_open = is_open();
    // A capture that has been invalidated ends with an error.
    let result = call.forward();
    if was_open && !is_open() {
        session().capture_ended();
    }
    result
}

fn launch(call: Call, _graph: Handle, stream: Handle) -> Result {
    let launched = if sees_inner_calls() {
        call.forward()
    } else {
        let queue = queue(call, stream);
        session().replaying(queue, HAS_HAND_BUILT_NODES.load(Relaxed));
        stopwatch::time(queue, || None, || call.forward())
    };
    launched.map(|()| session().collect(Progress::Running, &Program))
}

pub(super) fn by_hand(call: Call) -> Result {
    writes_unseen();
    call.forward()
}

/// What some node writes is not followed.
pub(super) fn writes_unseen() {
    HAS_HAND_BUILT_NODES.store(true, Relaxed);
}

fn kernel_node(call: Call, header: Option<In<NodeHeader>>, node: In<KernelNode>) -> Result {
    if sees_inner_calls() { call.forward() } else { graph_kernels::set(call, header, node) }
}

fn copy_node(call: Call, copy: Copy3d) -> Result {
    if !sees_inner_calls() {
        check_transfer(&copy.spans())?;
    }
    by_hand(call)
}

fn allocation_node(call: Call, node: In<AllocationNode>) -> Result {
    call.forward()?;
    node.get().and_then(|node| mapping::mapped(node.address, node.size))
}

fn any_node(call: Call, _: NodeTarget, header: In<NodeHeader>) -> Result {
    match header.get()?.kind {
        NodeType::KERNEL => kernel_node(call, Some(header), header.at(1).cast()),
        NodeType::COPY => copy_node(call, header.at(1).cast::<CopyNode>().get()?.copy),
        NodeType::ALLOCATE => allocation_node(call, header.at(1).cast()),
        _ => by_hand(call),
    }
}
