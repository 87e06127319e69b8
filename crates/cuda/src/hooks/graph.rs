//! Graphs. Under the CPU engine each node comes back through the other hooks when it runs.
//!
//! Under the GPU engine, a launch that is captured is checked like any other, each time that its graph runs. A kernel
//! node that the program builds or changes by hand runs the program's own code, and is counted once as unchecked. What
//! such nodes write is not followed, so once there is one, all memory counts as defined whenever a graph runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use host::{Handle, Progress};

use super::stream::{is_captured, queue};
use super::{mapping, module, sees_inner_calls};
use crate::abi::{AllocationNode, Call, Entry, In, KernelNode, NodeHeader, NodeTarget, NodeType, entries};
use crate::caller::Program;
use crate::error::Result;
use crate::process::{self, session};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuStreamBeginCapture | cuStreamBeginCapture_v2 | cuStreamBeginCaptureToGraph => begin_capture,
    cuStreamEndCapture => end_capture,
    cuGraphLaunch => launch,
    cuGraphAddKernelNode | cuGraphKernelNodeSetParams | cuGraphExecKernelNodeSetParams
        | cuGraphAddKernelNode_v2 | cuGraphKernelNodeSetParams_v2 | cuGraphExecKernelNodeSetParams_v2 =>
        |call, _: NodeTarget, node| kernel_node(call, node),
    cuGraphAddMemcpyNode | cuGraphMemcpyNodeSetParams | cuGraphExecMemcpyNodeSetParams
        | cuGraphAddMemsetNode | cuGraphMemsetNodeSetParams | cuGraphExecMemsetNodeSetParams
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
    if !sees_inner_calls() {
        let queue = queue(call, stream);
        session().replaying(queue, HAS_HAND_BUILT_NODES.load(Relaxed));
    }
    call.forward().map(|()| session().collect(Progress::Running, &Program))
}

fn by_hand(call: Call) -> Result {
    HAS_HAND_BUILT_NODES.store(true, Relaxed);
    call.forward()
}

fn kernel_node(call: Call, node: In<KernelNode>) -> Result {
    by_hand(call)?;
    if sees_inner_calls() {
        return Ok(());
    }
    if process::is_checking() {
        let name = module::kernel_name(KernelNode::read(node)?.function);
        session().count_unchecked_launch(name, "its graph node was built or changed by hand, not captured".into());
    } else {
        session().count_launch();
    }
    Ok(())
}

fn allocation_node(call: Call, node: In<AllocationNode>) -> Result {
    call.forward()?;
    node.get().and_then(|node| mapping::mapped(node.address, node.size))
}

fn any_node(call: Call, _: NodeTarget, header: In<NodeHeader>) -> Result {
    match header.get()?.kind {
        NodeType::KERNEL => kernel_node(call, header.at(1).cast()),
        NodeType::ALLOCATE => allocation_node(call, header.at(1).cast()),
        _ => by_hand(call),
    }
}
