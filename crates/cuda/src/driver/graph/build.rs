//! Building and changing graphs by hand.

use host::Handle;

use super::condition::{self, Conditional};
use super::operation::ValuesNode;
use super::{Graph, Kernel, Lease, Operation, freeing, here, invalid, with_graphs};
use crate::abi::{
    AllocationNode, Copy3d, CopyNode, EdgeData, Entry, FillNode, In, KernelNode, LaunchAttribute, LaunchRequest,
    NodeHeader, NodeTarget, NodeType, Out, entries,
};
use crate::driver::batch::MemoryOperation;
use crate::driver::stream;
use crate::error::Result;
use crate::process;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuGraphCreate => |graph: Out<Handle>| graph.set(with_graphs(|all| all.insert(Graph::default()))),
    cuGraphClone => |clone: Out<Handle>, graph| clone.set(with_graphs(|all| all.duplicate(graph))?),
    cuGraphDestroy => |graph| with_graphs(|all| all.destroy(graph)),
    cuGraphDestroyNode => destroy_node,
    cuGraphAddDependencies | cuGraphAddDependencies_v2 =>
        |graph, from, to, _: EdgeData, count| change_edges(graph, [from, to], count, true),
    cuGraphRemoveDependencies | cuGraphRemoveDependencies_v2 =>
        |graph, from, to, _: EdgeData, count| change_edges(graph, [from, to], count, false),
    cuGraphAddKernelNode | cuGraphKernelNodeSetParams | cuGraphExecKernelNodeSetParams
        | cuGraphAddKernelNode_v2 | cuGraphKernelNodeSetParams_v2 | cuGraphExecKernelNodeSetParams_v2 => kernel,
    cuGraphAddMemcpyNode | cuGraphMemcpyNodeSetParams | cuGraphExecMemcpyNodeSetParams => copy,
    cuGraphAddMemsetNode | cuGraphMemsetNodeSetParams | cuGraphExecMemsetNodeSetParams => fill,
    cuGraphAddHostNode | cuGraphHostNodeSetParams | cuGraphExecHostNodeSetParams => host,
    cuGraphAddChildGraphNode | cuGraphExecChildGraphNodeSetParams => child,
    cuGraphAddBatchMemOpNode | cuGraphBatchMemOpNodeSetParams | cuGraphExecBatchMemOpNodeSetParams => values,
    cuGraphAddEmptyNode => |target| put(target, Operation::Empty),
    cuGraphAddEventWaitNode | cuGraphEventWaitNodeSetEvent | cuGraphExecEventWaitNodeSetEvent => wait,
    cuGraphAddEventRecordNode | cuGraphEventRecordNodeSetEvent | cuGraphExecEventRecordNodeSetEvent => record,
    cuGraphAddMemAllocNode => allocate,
    cuGraphAddMemFreeNode => free,
    cuGraphAddNode | cuGraphAddNode_v2 | cuGraphNodeSetParams | cuGraphExecNodeSetParams => any,
    cuGraphConditionalHandleCreate => condition::create,
    cuGraphKernelNodeSetAttribute => set_attribute,
    cuGraphKernelNodeCopyAttributes => |to, from| {
        let attributes = with_kernel(from, |kernel| kernel.attributes.clone())?;
        with_kernel(to, |kernel| kernel.attributes = attributes)
    },
];

/// `CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE`.
const MOVE: u32 = 1;

fn put(target: NodeTarget, operation: Operation) -> Result {
    let site = here();
    with_graphs(|all| match target {
        NodeTarget::New { node, graph, after } => node.set(all.add(graph, after.read()?, operation, site)?),
        NodeTarget::InGraph(node) => {
            let node = all.node(node)?;
            let old = node.operation.change(operation)?;
            node.site = site;
            all.discard(old);
            Ok(())
        }
        NodeTarget::InExecutable { executable, node } => all.change_step(executable, node, operation, site),
    })
}

fn kernel(target: NodeTarget, node: In<KernelNode>) -> Result {
    put(target, Operation::Kernel(Kernel::new(&LaunchRequest::from(KernelNode::read(node)?))?))
}

fn copy(target: NodeTarget, copy: In<Copy3d>) -> Result {
    put(target, Operation::Copy(Box::new(copy.get()?)))
}

fn fill(target: NodeTarget, fill: In<FillNode>) -> Result {
    put(target, Operation::fill(fill.get()?)?)
}

fn host(target: NodeTarget, call: In<[usize; 2]>) -> Result {
    match call.get()? {
        [0, _] => Err(invalid("the node's function is null")),
        call => put(target, Operation::Host(call)),
    }
}

fn values(target: NodeTarget, node: In<ValuesNode>) -> Result {
    let ValuesNode { first, count, .. } = node.get()?;
    put(target, Operation::Values(MemoryOperation::read(first, count)?))
}

fn child(target: NodeTarget, graph: Handle) -> Result {
    put(target, Operation::Child(with_graphs(|all| all.duplicate(graph))?))
}

fn wait(target: NodeTarget, event: Handle) -> Result {
    stream::check_event(event).and_then(|()| put(target, Operation::Wait(event)))
}

fn record(target: NodeTarget, event: Handle) -> Result {
    stream::check_event(event).and_then(|()| put(target, Operation::Record(event)))
}

fn allocate(target: NodeTarget, node: Out<AllocationNode>) -> Result {
    let lease = Lease::new(node.get()?)?;
    node.set(lease.node)?;
    put(target, Operation::Allocate(lease))
}

fn free(target: NodeTarget, address: u64) -> Result {
    put(target, freeing(address)?)
}

fn any(target: NodeTarget, header: In<NodeHeader>) -> Result {
    let own = header.at(1);
    match header.get()?.kind {
        NodeType::KERNEL => kernel(target, own.cast()),
        NodeType::COPY => copy(target, In::to(&own.cast::<CopyNode>().get()?.copy)),
        NodeType::FILL => fill(target, own.cast()),
        NodeType::HOST => host(target, own.cast()),
        NodeType::CHILD if own.cast::<Handle>().at(1).cast().get() == Ok(MOVE) => {
            let graph = own.cast().get()?;
            with_graphs(|all| {
                if all.would_hold_itself(graph, target) { Err(invalid("a graph cannot hold itself")) } else { Ok(()) }
            })?;
            put(target, Operation::Child(graph))
        }
        NodeType::CHILD => child(target, own.cast().get()?),
        NodeType::VALUES => values(target, own.cast()),
        NodeType::EMPTY => put(target, Operation::Empty),
        NodeType::WAIT => wait(target, own.cast().get()?),
        NodeType::RECORD => record(target, own.cast().get()?),
        NodeType::ALLOCATE => allocate(target, Out::from_word(own.address() as u64)),
        NodeType::FREE => free(target, own.cast().get()?),
        NodeType::CONDITIONAL if matches!(target, NodeTarget::New { .. }) => {
            put(target, Operation::Conditional(Conditional::new(Out::from_word(own.address() as u64))?))
        }
        NodeType::CONDITIONAL => Err(invalid("a conditional node cannot be changed")),
        NodeType(kind) => Err(process::gap(
            format!("the program adds a graph node of type {kind}, which is not implemented"),
            process::USE_A_GPU,
        )),
    }
}

impl super::Graphs {
    /// Whether the target lies in `graph`, or in one of its children.
    fn would_hold_itself(&self, graph: Handle, target: NodeTarget) -> bool {
        let is_here = match target {
            NodeTarget::New { graph: parent, .. } => parent == graph,
            NodeTarget::InGraph(node) => self.owners.get(&node) == Some(&graph),
            NodeTarget::InExecutable { .. } => false,
        };
        let mut nodes = self.graphs.get(&graph).into_iter().flat_map(Graph::nodes);
        is_here
            || nodes.any(|(_, node)| node.operation.graphs().iter().any(|&child| self.would_hold_itself(child, target)))
    }
}

fn destroy_node(node: Handle) -> Result {
    with_graphs(|all| {
        let graph = all.graph_of(node)?;
        graph.nodes.values_mut().for_each(|other| other.after.retain(|&before| before != node));
        let removed = graph.nodes.remove(&node.0);
        removed.into_iter().for_each(|removed| all.discard(removed.operation));
        all.owners.remove(&node);
        Ok(())
    })
}

fn change_edges(graph: Handle, [from, to]: [In<Handle>; 2], count: usize, is_adding: bool) -> Result {
    with_graphs(|all| {
        (0..count).try_for_each(|index| {
            let (from, to) = (from.at(index).get()?, to.at(index).get()?);
            all.check_members(graph, &[from, to])?;
            let after = &mut all.node(to)?.after;
            match (is_adding, after.contains(&from)) {
                (true, false) => after.push(from),
                (false, true) => after.retain(|&before| before != from),
                (true, true) => return Err(invalid("the graph has that dependency already")),
                (false, false) => return Err(invalid("the graph has no such dependency")),
            }
            Ok(())
        })
    })
}

pub(super) fn with_kernel<T>(node: Handle, work: impl FnOnce(&mut Kernel) -> T) -> Result<T> {
    with_graphs(|all| match &mut all.node(node)?.operation {
        Operation::Kernel(kernel) => Ok(work(kernel)),
        _ => Err(invalid("the node is not that of one of the program's kernels")),
    })
}

fn set_attribute(node: Handle, id: u32, value: In<[u32; 16]>) -> Result {
    let attribute = LaunchAttribute::new(id, value.get()?);
    with_kernel(node, |kernel| {
        kernel.attributes.retain(|old| old.id != id);
        kernel.attributes.push(attribute);
    })
}
