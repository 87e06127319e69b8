//! Graphs and stream capture. Only the nodes of kernels and copies are described otherwise than to the driver.

use host::{AccessKind, Handle};

use super::transfer::{Direction, Parameters3d, within_symbol};
use super::version::by_version;
use super::{DRIVER, registry, renamed};
use crate::abi::{
    Call, Copy3d, CopyNode, Entry, In, KernelNode, KernelNodeV2, NodeHeader, NodeTarget, NodeType, Out, entries, id,
};
use crate::error::Result;

pub const RENAMED: &[Entry] = renamed![
    cudaStreamBeginCapture => cuStreamBeginCapture_v2,
    cudaStreamBeginCaptureToGraph => cuStreamBeginCaptureToGraph,
    cudaStreamEndCapture => cuStreamEndCapture,
    cudaStreamIsCapturing => cuStreamIsCapturing,
    cudaStreamGetCaptureInfo_v2 => cuStreamGetCaptureInfo_v2,
    cudaStreamGetCaptureInfo_v3 => cuStreamGetCaptureInfo_v3,
    cudaThreadExchangeStreamCaptureMode => cuThreadExchangeStreamCaptureMode,
    cudaGraphInstantiate | cudaGraphInstantiateWithFlags => cuGraphInstantiateWithFlags,
    cudaGraphExecUpdate => cuGraphExecUpdate_v2,
    cudaGraphCreate => cuGraphCreate,
    cudaGraphClone => cuGraphClone,
    cudaGraphDestroy => cuGraphDestroy,
    cudaGraphDestroyNode => cuGraphDestroyNode,
    cudaGraphAddMemsetNode => cuGraphAddMemsetNode,
    cudaGraphMemsetNodeGetParams => cuGraphMemsetNodeGetParams,
    cudaGraphMemsetNodeSetParams => cuGraphMemsetNodeSetParams,
    cudaGraphExecMemsetNodeSetParams => cuGraphExecMemsetNodeSetParams,
    cudaGraphAddHostNode => cuGraphAddHostNode,
    cudaGraphHostNodeGetParams => cuGraphHostNodeGetParams,
    cudaGraphHostNodeSetParams => cuGraphHostNodeSetParams,
    cudaGraphExecHostNodeSetParams => cuGraphExecHostNodeSetParams,
    cudaGraphAddChildGraphNode => cuGraphAddChildGraphNode,
    cudaGraphChildGraphNodeGetGraph => cuGraphChildGraphNodeGetGraph,
    cudaGraphExecChildGraphNodeSetParams => cuGraphExecChildGraphNodeSetParams,
    cudaGraphAddEmptyNode => cuGraphAddEmptyNode,
    cudaGraphAddEventRecordNode => cuGraphAddEventRecordNode,
    cudaGraphEventRecordNodeGetEvent => cuGraphEventRecordNodeGetEvent,
    cudaGraphEventRecordNodeSetEvent => cuGraphEventRecordNodeSetEvent,
    cudaGraphExecEventRecordNodeSetEvent => cuGraphExecEventRecordNodeSetEvent,
    cudaGraphAddEventWaitNode => cuGraphAddEventWaitNode,
    cudaGraphEventWaitNodeGetEvent => cuGraphEventWaitNodeGetEvent,
    cudaGraphEventWaitNodeSetEvent => cuGraphEventWaitNodeSetEvent,
    cudaGraphExecEventWaitNodeSetEvent => cuGraphExecEventWaitNodeSetEvent,
    cudaGraphAddMemAllocNode => cuGraphAddMemAllocNode,
    cudaGraphMemAllocNodeGetParams => cuGraphMemAllocNodeGetParams,
    cudaGraphAddMemFreeNode => cuGraphAddMemFreeNode,
    cudaGraphMemFreeNodeGetParams => cuGraphMemFreeNodeGetParams,
    cudaGraphKernelNodeGetAttribute => cuGraphKernelNodeGetAttribute,
    cudaGraphKernelNodeSetAttribute => cuGraphKernelNodeSetAttribute,
    cudaGraphKernelNodeCopyAttributes => cuGraphKernelNodeCopyAttributes,
    cudaGraphGetNodes => cuGraphGetNodes,
    cudaGraphGetRootNodes => cuGraphGetRootNodes,
    cudaGraphNodeGetType => cuGraphNodeGetType,
    cudaGraphNodeFindInClone => cuGraphNodeFindInClone,
    cudaGraphDebugDotPrint => cuGraphDebugDotPrint,
    cudaGraphInstantiateWithParams => cuGraphInstantiateWithParams,
    cudaGraphExecGetFlags => cuGraphExecGetFlags,
    cudaGraphExecDestroy => cuGraphExecDestroy,
    cudaGraphNodeGetEnabled => cuGraphNodeGetEnabled,
    cudaGraphNodeSetEnabled => cuGraphNodeSetEnabled,
    cudaGraphUpload => cuGraphUpload,
    cudaGraphLaunch => cuGraphLaunch,
    cudaDeviceGetGraphMemAttribute => cuDeviceGetGraphMemAttribute,
    cudaDeviceSetGraphMemAttribute => cuDeviceSetGraphMemAttribute,
    cudaDeviceGraphMemTrim => cuDeviceGraphMemTrim,
    cudaUserObjectCreate => cuUserObjectCreate,
    cudaUserObjectRetain => cuUserObjectRetain,
    cudaUserObjectRelease => cuUserObjectRelease,
    cudaGraphRetainUserObject => cuGraphRetainUserObject,
    cudaGraphReleaseUserObject => cuGraphReleaseUserObject,
    cudaStreamUpdateCaptureDependencies_v2 => cuStreamUpdateCaptureDependencies_v2,
    cudaGraphAddDependencies_v2 => cuGraphAddDependencies_v2,
    cudaGraphRemoveDependencies_v2 => cuGraphRemoveDependencies_v2,
    cudaGraphGetEdges_v2 => cuGraphGetEdges_v2,
    cudaGraphNodeGetDependencies_v2 => cuGraphNodeGetDependencies_v2,
    cudaGraphNodeGetDependentNodes_v2 => cuGraphNodeGetDependentNodes_v2,
];

pub const ENTRIES: &[Entry] = entries![Runtime:
    cudaStreamGetCaptureInfo => |call| by_version(call, id::cuStreamGetCaptureInfo, id::cuStreamGetCaptureInfo_v3),
    cudaStreamUpdateCaptureDependencies =>
        |call| by_version(call, id::cuStreamUpdateCaptureDependencies, id::cuStreamUpdateCaptureDependencies_v2),
    cudaGraphAddDependencies => |call| by_version(call, id::cuGraphAddDependencies, id::cuGraphAddDependencies_v2),
    cudaGraphRemoveDependencies =>
        |call| by_version(call, id::cuGraphRemoveDependencies, id::cuGraphRemoveDependencies_v2),
    cudaGraphGetEdges => |call| by_version(call, id::cuGraphGetEdges, id::cuGraphGetEdges_v2),
    cudaGraphNodeGetDependencies =>
        |call| by_version(call, id::cuGraphNodeGetDependencies, id::cuGraphNodeGetDependencies_v2),
    cudaGraphNodeGetDependentNodes =>
        |call| by_version(call, id::cuGraphNodeGetDependentNodes, id::cuGraphNodeGetDependentNodes_v2),
    cudaGraphAddKernelNode | cudaGraphKernelNodeSetParams | cudaGraphExecKernelNodeSetParams => kernel,
    cudaGraphKernelNodeGetParams => describe_kernel,
    cudaGraphAddMemcpyNode | cudaGraphMemcpyNodeSetParams | cudaGraphExecMemcpyNodeSetParams =>
        |target, parameters: In<Parameters3d>| copy(target, parameters.get()?.for_driver()?),
    cudaGraphAddMemcpyNode1D | cudaGraphMemcpyNodeSetParams1D | cudaGraphExecMemcpyNodeSetParams1D => copy_linear,
    cudaGraphAddMemcpyNodeToSymbol | cudaGraphMemcpyNodeSetParamsToSymbol
        | cudaGraphExecMemcpyNodeSetParamsToSymbol => |target, symbol, from, size, offset, way: Direction| {
        copy_linear(target, within_symbol(symbol, offset, size, AccessKind::Write, way.to)?, from, size, way)
    },
    cudaGraphAddMemcpyNodeFromSymbol | cudaGraphMemcpyNodeSetParamsFromSymbol
        | cudaGraphExecMemcpyNodeSetParamsFromSymbol => |target, to, symbol, size, offset, way: Direction| {
        copy_linear(target, to, within_symbol(symbol, offset, size, AccessKind::Read, way.from)?, size, way)
    },
    cudaGraphMemcpyNodeGetParams => describe_copy,
    cudaGraphConditionalHandleCreate => |call: Call, _handle: usize, _graph: Handle, default, flags| {
        call.with(2, DRIVER.context().0 as u64).with(3, default).with(4, flags).delegate(id::cuGraphConditionalHandleCreate)
    },
    cudaGraphAddNode | cudaGraphAddNode_v2 | cudaGraphNodeSetParams | cudaGraphExecNodeSetParams => any,
];

fn kernel(target: NodeTarget, node: In<KernelNode>) -> Result {
    let node = node.get()?;
    let entries = [id::cuGraphAddKernelNode, id::cuGraphKernelNodeSetParams, id::cuGraphExecKernelNodeSetParams];
    target.send(entries, In::to(&KernelNode { function: registry::kernel(node.function)?, ..node }))
}

fn describe_kernel(call: Call, _node: Handle, out: Out<KernelNode>) -> Result {
    let mut described = KernelNodeV2 { node: out.get()?, kernel: Handle(0), context: Handle(0) };
    call.with(1, Out::to(&mut described).address() as u64).delegate(id::cuGraphKernelNodeGetParams_v2)?;
    let KernelNodeV2 { node, kernel, .. } = described;
    out.set(KernelNode { function: registry::stub(if kernel == Handle(0) { node.function } else { kernel }), ..node })
}

fn copy(target: NodeTarget, copy: Copy3d) -> Result {
    let entries = [id::cuGraphAddMemcpyNode, id::cuGraphMemcpyNodeSetParams, id::cuGraphExecMemcpyNodeSetParams];
    target.send(entries, In::to(&copy))
}

fn copy_linear(target: NodeTarget, to: u64, from: u64, size: u64, direction: Direction) -> Result {
    copy(target, direction.linear(to, from, size))
}

fn describe_copy(call: Call, _node: Handle, out: Out<Parameters3d>) -> Result {
    let mut copy = Copy3d::default();
    call.with(1, Out::to(&mut copy).address() as u64).delegate(id::cuGraphMemcpyNodeGetParams)?;
    out.set(copy.into())
}

fn any(target: NodeTarget, header: In<NodeHeader>) -> Result {
    match header.get()?.kind {
        NodeType::KERNEL => kernel(target, header.at(1).cast()),
        NodeType::COPY => copy(target, header.at(1).cast::<CopyNode<Parameters3d>>().get()?.copy.for_driver()?),
        _ => target.send([id::cuGraphAddNode, id::cuGraphNodeSetParams, id::cuGraphExecNodeSetParams], header),
    }
}
