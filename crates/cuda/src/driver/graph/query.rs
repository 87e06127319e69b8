//! Questions about graphs and their nodes.

use host::Handle;

use super::build::with_kernel;
use super::operation::ValuesNode;
use super::{Graph, Kernel, Operation, invalid, with_graphs};
use crate::abi::{EdgeData, Entry, In, KernelNode, Layer, NodeType, Out, Text, entries};
use crate::caller;
use crate::error::{OPERATING_SYSTEM, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuGraphGetNodes => |graph, out, count| list(of_graph(graph, |_| true)?, out, Out::NULL, count),
    cuGraphGetRootNodes => |graph, out, count| list(of_graph(graph, <[_]>::is_empty)?, out, Out::NULL, count),
    cuGraphGetEdges | cuGraphGetEdges_v2 => edges,
    cuGraphNodeGetDependencies | cuGraphNodeGetDependencies_v2 => |node, out, EdgeData(data), count| {
        list(with_graphs(|all| all.node(node).map(|node| node.after.clone()))?, out, data, count)
    },
    cuGraphNodeGetDependentNodes | cuGraphNodeGetDependentNodes_v2 => |node, out, EdgeData(data), count| {
        let dependents = with_graphs(|all| all.graph_of(node).map(|graph| nodes(graph, |after| after.contains(&node))));
        list(dependents?, out, data, count)
    },
    cuGraphNodeFindInClone => find_in_clone,
    cuGraphNodeGetType => |node, kind: Out<NodeType>| kind.set(operation(node)?.kind()),
    cuGraphKernelNodeGetParams => kernel,
    cuGraphKernelNodeGetParams_v2 =>
        |node, out: Out<KernelNode>| kernel(node, out).and_then(|()| out.at(1).cast().set([Handle(0); 2])),
    cuGraphKernelNodeGetAttribute => attribute,
    cuGraphMemcpyNodeGetParams => |node, out| parameters(node, NodeType::COPY, out),
    cuGraphMemsetNodeGetParams => |node, out| parameters(node, NodeType::FILL, out),
    cuGraphHostNodeGetParams => |node, out| parameters(node, NodeType::HOST, out),
    cuGraphChildGraphNodeGetGraph => |node, out| parameters(node, NodeType::CHILD, out),
    cuGraphEventWaitNodeGetEvent => |node, out| parameters(node, NodeType::WAIT, out),
    cuGraphEventRecordNodeGetEvent => |node, out| parameters(node, NodeType::RECORD, out),
    cuGraphMemAllocNodeGetParams => |node, out| parameters(node, NodeType::ALLOCATE, out),
    cuGraphMemFreeNodeGetParams => |node, out| parameters(node, NodeType::FREE, out),
    cuGraphBatchMemOpNodeGetParams => |node, out| parameters(node, NodeType::VALUES, out),
    cuGraphDebugDotPrint => print,
];

fn operation(node: Handle) -> Result<Operation> {
    with_graphs(|all| Ok(all.node(node)?.operation.clone()))
}

/// Those whose dependencies are `wanted`.
fn nodes(graph: &Graph, wanted: impl Fn(&[Handle]) -> bool) -> Vec<Handle> {
    graph.nodes().filter(|(_, node)| wanted(&node.after)).map(|(handle, _)| handle).collect()
}

fn of_graph(graph: Handle, wanted: fn(&[Handle]) -> bool) -> Result<Vec<Handle>> {
    with_graphs(|all| Ok(nodes(all.graph(graph)?, wanted)))
}

/// Without an array the program asks for the count. With one, it gives the array's length, and the rest becomes null.
fn list(handles: Vec<Handle>, out: Out<Handle>, edge_data: Out<u64>, count: Out<usize>) -> Result {
    if out.is_null() {
        return count.set(handles.len());
    }
    let room = count.get()?;
    for index in 0..room {
        out.at(index).set(handles.get(index).copied().unwrap_or_default())?;
        edge_data.at(index).offer(0);
    }
    count.set(handles.len().min(room))
}

fn edges(graph: Handle, from: Out<Handle>, to: Out<Handle>, EdgeData(data): EdgeData, count: Out<usize>) -> Result {
    let (sources, targets) = with_graphs(|all| all.graph(graph).map(|graph| graph.edges().unzip()))?;
    list(sources, from, data, Out::to(&mut count.get()?))?;
    list(targets, to, data, count)
}

fn find_in_clone(out: Out<Handle>, original: Handle, clone: Handle) -> Result {
    with_graphs(|all| {
        let found = all.graph(clone)?.nodes().find(|(_, node)| node.original == Some(original));
        out.set(found.ok_or_else(|| invalid("the graph holds no clone of that node"))?.0)
    })
}

fn kernel(node: Handle, out: Out<KernelNode>) -> Result {
    out.set(with_kernel(node, |kernel| Kernel::describe(kernel))?)
}

fn attribute(node: Handle, id: u32, value: Out<[u32; 16]>) -> Result {
    let found = with_kernel(node, |kernel| kernel.attributes.iter().find(|own| own.id == id).map(|own| own.value))?;
    value.set(found.unwrap_or_default())
}

fn parameters(node: Handle, kind: NodeType, out: Out<u8>) -> Result {
    match Some(operation(node)?).filter(|operation| operation.kind() == kind) {
        Some(Operation::Copy(copy)) => out.cast().set(*copy),
        Some(Operation::Fill(fill)) => out.cast().set(fill),
        Some(Operation::Host(call)) => out.cast().set(call),
        Some(Operation::Child(handle) | Operation::Wait(handle) | Operation::Record(handle)) => out.cast().set(handle),
        Some(Operation::Allocate(lease)) => out.cast().set(lease.node),
        Some(Operation::Values(all)) => {
            let (context, first) = (Layer::Backend.context(), all.first().map_or(In::NULL, In::to));
            out.cast().set(ValuesNode { context, count: all.len() as u32, first, flags: 0 })
        }
        Some(Operation::Free(address)) => out.cast().set(address),
        _ => Err(invalid("the node is of another type")),
    }
}

/// Each node is labelled with the call that made it.
fn print(graph: Handle, path: Text) -> Result {
    let lines = with_graphs(|all| {
        let graph = all.graph(graph)?;
        let nodes = graph.nodes().map(|(handle, node)| format!("n{} [label=\"{}\"];\n", handle.0, node.site.name));
        Result::Ok(
            nodes.chain(graph.edges().map(|(from, to)| format!("n{} -> n{};\n", from.0, to.0))).collect::<String>(),
        )
    })?;
    let written = std::fs::write(path.path()?, format!("digraph dot {{\n{lines}}}\n"));
    written.map_err(|error| caller::because(OPERATING_SYSTEM, error.to_string()))
}
