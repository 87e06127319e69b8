//! What a node does, and the call that does it.

use std::sync::Arc;

use host::Handle;

use super::condition::Conditional;
use super::{Lease, invalid};
use crate::abi::{
    Call, Copy3d, FillNode, Id, In, KernelNode, LaunchAttribute, LaunchConfig, LaunchRequest, Layer, NodeType, id,
};
use crate::driver::batch::MemoryOperation;
use crate::driver::{launch, stream};
use crate::error::Result;

#[derive(Clone)]
pub enum Operation {
    Kernel(Kernel),
    /// A closed library's work, which the host does in the stream that it is given.
    Library(Arc<dyn Fn(Handle) + Send + Sync>),
    Copy(Box<Copy3d>),
    Fill(FillNode),
    /// A function and its argument.
    Host([usize; 2]),
    Child(Handle),
    Conditional(Conditional),
    /// Stream memory operations.
    Values(Arc<[MemoryOperation]>),
    Empty,
    Wait(Handle),
    Record(Handle),
    Allocate(Arc<Lease>),
    Free(u64),
}

/// `CUDA_BATCH_MEM_OP_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ValuesNode {
    pub context: Handle,
    pub count: u32,
    pub first: In<MemoryOperation>,
    pub flags: u32,
}

#[derive(Clone)]
pub struct Kernel {
    function: Handle,
    pub context: Handle,
    geometry: host::Geometry,
    pub(super) attributes: Vec<LaunchAttribute>,
    /// The bytes of the arguments, and the address of each. The program may ask for these, so they never move.
    arguments: Arc<(Vec<u8>, Vec<usize>)>,
}

impl Kernel {
    pub fn new(request: &LaunchRequest) -> Result<Self> {
        let (function, context) = launch::accept(request)?;
        let bytes = request.arguments(&function.parameters)?.to_vec();
        let addresses = function.parameters.iter().map(|place| bytes.as_ptr() as usize + place.start).collect();
        let (geometry, attributes) = (request.config.geometry(), request.config.attributes().collect());
        Ok(Self { function: request.function, context, geometry, attributes, arguments: Arc::new((bytes, addresses)) })
    }

    pub(super) fn describe(&self) -> KernelNode {
        let LaunchConfig { grid, block, dynamic_shared, .. } = LaunchConfig::of(&self.geometry, Handle(0));
        let parameters = self.arguments.1.first().map_or(In::NULL, In::to).cast();
        KernelNode { function: self.function, grid, block, dynamic_shared, parameters, extra: In::NULL }
    }

    fn launch(&self, layer: Layer, stream: Handle) -> Result {
        let config = LaunchConfig::of(&self.geometry, stream).with_attributes(&self.attributes);
        layer.cuLaunchKernelEx(In::to(&config), self.function, self.describe().parameters, In::NULL)
    }
}

impl Operation {
    pub(super) fn fill(fill: FillNode) -> Result<Self> {
        fill_entry(&fill).map(|_| Self::Fill(fill))
    }

    pub(super) fn kind(&self) -> NodeType {
        match self {
            Self::Kernel(_) | Self::Library(_) => NodeType::KERNEL,
            Self::Copy(_) => NodeType::COPY,
            Self::Fill(_) => NodeType::FILL,
            Self::Host(_) => NodeType::HOST,
            Self::Child(_) => NodeType::CHILD,
            Self::Conditional(_) => NodeType::CONDITIONAL,
            Self::Values(_) => NodeType::VALUES,
            Self::Empty => NodeType::EMPTY,
            Self::Wait(_) => NodeType::WAIT,
            Self::Record(_) => NodeType::RECORD,
            Self::Allocate(_) => NodeType::ALLOCATE,
            Self::Free(_) => NodeType::FREE,
        }
    }

    /// The graphs that it holds.
    pub(super) fn graphs(&self) -> &[Handle] {
        match self {
            Self::Child(child) => std::slice::from_ref(child),
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    /// The context in which it has to run, if not any will do.
    pub(super) fn context(&self) -> Option<Handle> {
        match self {
            Self::Kernel(kernel) => Some(kernel.context),
            Self::Record(event) => stream::context_of_event(*event).ok(),
            _ => None,
        }
    }

    /// Takes the parameters of another of its type, and returns what it was. A kernel keeps its attributes.
    pub(super) fn change(&mut self, mut new: Self) -> Result<Self> {
        if self.kind() != new.kind() {
            return Err(invalid("the node is of another type"));
        }
        if let (Self::Kernel(old), Self::Kernel(new)) = (&*self, &mut new) {
            new.attributes.clone_from(&old.attributes);
        }
        Ok(std::mem::replace(self, new))
    }

    /// The graphs that it holds are the caller's to run.
    pub(super) fn perform(&self, layer: Layer, stream: Handle) -> Result {
        match self {
            Self::Kernel(kernel) => kernel.launch(layer, stream),
            Self::Library(work) => {
                work(stream);
                Ok(())
            }
            Self::Copy(copy) => layer.cuMemcpy3DAsync_v2(In::to(&**copy), stream),
            Self::Fill(fill @ FillNode { to, pitch, value, width, height, .. }) => {
                let words = [*to, *pitch, u64::from(*value), *width, *height, stream.0 as u64];
                let entry = fill_entry(fill)?.plain();
                Call::of(entry, words.map(|word| word as usize)).pass(layer, entry)
            }
            Self::Host([function, data]) => layer.cuLaunchHostFunc(stream, *function, *data),
            Self::Child(_) | Self::Conditional(_) | Self::Empty => Ok(()),
            Self::Values(all) => {
                let entry = id::cuStreamBatchMemOp_v2.plain();
                Call::of(entry, [stream.0, all.len(), all.as_ptr() as usize, 0]).pass(layer, entry)
            }
            Self::Wait(event) => layer.cuStreamWaitEvent(stream, *event, 0),
            Self::Record(event) => layer.cuEventRecord(*event, stream),
            Self::Allocate(lease) => {
                lease.begin();
                Ok(())
            }
            Self::Free(address) => super::free(*address).unwrap_or(Ok(())),
        }
    }
}

fn fill_entry(fill: &FillNode) -> Result<Id> {
    match fill.element {
        1 => Ok(id::cuMemsetD2D8Async),
        2 => Ok(id::cuMemsetD2D16Async),
        4 => Ok(id::cuMemsetD2D32Async),
        _ => Err(invalid("the element size must be 1, 2 or 4")),
    }
}
