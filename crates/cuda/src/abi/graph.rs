//! The parameters that many of the graph calls share, in both APIs.

use host::Handle;

use super::{Argument, Call, Copy3d, Dim3, Id, In, Out, Words, id};
use crate::error::Result;
use crate::runtime;

/// `CUgraphNodeType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct NodeType(pub u32);

impl NodeType {
    pub const KERNEL: Self = Self(0);
    pub const COPY: Self = Self(1);
    pub const FILL: Self = Self(2);
    pub const HOST: Self = Self(3);
    pub const CHILD: Self = Self(4);
    pub const EMPTY: Self = Self(5);
    pub const WAIT: Self = Self(6);
    pub const RECORD: Self = Self(7);
    pub const ALLOCATE: Self = Self(10);
    pub const FREE: Self = Self(11);
    pub const VALUES: Self = Self(12);
    pub const CONDITIONAL: Self = Self(13);
}

/// The start of `CUgraphNodeParams` and `cudaGraphNodeParams`. The parameters of the node's type follow it.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct NodeHeader {
    pub kind: NodeType,
    pub reserved: [u32; 3],
}

/// `cudaKernelNodeParams`, and the first form of `CUDA_KERNEL_NODE_PARAMS`. Later forms go on with a `CUkernel`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelNode {
    pub function: Handle,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u32,
    pub parameters: In<In<u8>>,
    pub extra: In<usize>,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelNodeV2 {
    pub node: KernelNode,
    pub kernel: Handle,
    pub context: Handle,
}

impl KernelNode {
    /// Reads any form of the driver's. Its `CUkernel` counts only where the function is null.
    pub fn read(node: In<Self>) -> Result<Self> {
        let own = node.get()?;
        Ok(if own.function == Handle(0) { Self { function: node.at(1).cast().get()?, ..own } } else { own })
    }
}

/// `CUDA_MEMCPY_NODE_PARAMS`, or with the runtime's description of a copy `cudaMemcpyNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyNode<T = Copy3d> {
    pub reserved: [u64; 2],
    pub copy: T,
}

/// `CUDA_MEMSET_NODE_PARAMS` and `cudaMemsetParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FillNode {
    pub to: u64,
    pub pitch: u64,
    pub value: u32,
    pub element: u32,
    /// In elements.
    pub width: u64,
    pub height: u64,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS` and `cudaMemAllocNodeParams`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AllocationNode {
    pub pool: [u64; 11],
    pub access: [u64; 2],
    pub size: u64,
    pub address: u64,
}

/// A parameter that only the newer forms of some calls have: an array of `CUgraphEdgeData`, or else null.
pub struct EdgeData(pub Out<u64>);

impl Argument for EdgeData {
    fn decode(words: &mut Words) -> Result<Self> {
        let is_there = match words.id() {
            id::cudaGraphAddNode => !runtime::caller_has_cuda_12(),
            id::cuGraphAddNode_v2
            | id::cudaGraphAddNode_v2
            | id::cuGraphAddDependencies_v2
            | id::cuGraphRemoveDependencies_v2
            | id::cuGraphGetEdges_v2
            | id::cuGraphNodeGetDependencies_v2
            | id::cuGraphNodeGetDependentNodes_v2
            | id::cuStreamBeginCaptureToGraph
            | id::cuStreamGetCaptureInfo_v3
            | id::cuStreamUpdateCaptureDependencies_v2 => true,
            _ => false,
        };
        Ok(Self(if is_there { words.take()? } else { Out::NULL }))
    }
}

/// An array of nodes, perhaps edge data, and their number. Every edge counts as a full dependency.
#[derive(Clone, Copy)]
pub struct Dependencies {
    nodes: In<Handle>,
    count: usize,
}

impl Argument for Dependencies {
    fn decode(words: &mut Words) -> Result<Self> {
        let (nodes, EdgeData(_)) = (words.take()?, words.take()?);
        Ok(Self { nodes, count: words.take()? })
    }
}

impl Dependencies {
    pub fn read(self) -> Result<Vec<Handle>> {
        (0..self.count).map(|index| self.nodes.at(index).get()).collect()
    }
}

/// The leading parameters of a call that gives a node its own. The call's name tells which these are.
#[derive(Clone, Copy)]
pub enum NodeTarget {
    New { node: Out<Handle>, graph: Handle, after: Dependencies },
    InGraph(Handle),
    InExecutable { executable: Handle, node: Handle },
}

impl Argument for NodeTarget {
    fn decode(words: &mut Words) -> Result<Self> {
        Ok(match words.id().name() {
            name if name.contains("GraphAdd") => {
                Self::New { node: words.take()?, graph: words.take()?, after: words.take()? }
            }
            name if name.contains("GraphExec") => Self::InExecutable { executable: words.take()?, node: words.take()? },
            _ => Self::InGraph(words.take()?),
        })
    }
}

impl NodeTarget {
    /// Calls that one of the driver's three entries which has this sort of target.
    pub fn send<T>(self, [new, in_graph, in_executable]: [Id; 3], parameters: In<T>) -> Result {
        let (id, leading): (Id, &[usize]) = match self {
            Self::New { node, graph, after } => (new, &[node.address(), graph.0, after.nodes.address(), after.count]),
            Self::InGraph(node) => (in_graph, &[node.0]),
            Self::InExecutable { executable, node } => (in_executable, &[executable.0, node.0]),
        };
        Call::of(id.plain(), leading.iter().copied().chain([parameters.address()])).delegate(id)
    }
}
