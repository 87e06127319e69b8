//! What graphs keep alive: the memory of their allocation nodes, and user objects.
//!
//! An allocation node's address is fixed, and this device never gives an address twice. So its memory exists from the
//! node's creation until no graph has the node and no launch has left the memory allocated.

use std::sync::{Arc, Weak};

use host::Handle;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Operation, invalid, with_graphs};
use crate::abi::{AllocationNode, Entry, Out, entries};
use crate::driver::context::enter;
use crate::driver::memory::{self, Block, GRAPH_POOL, Kind};
use crate::driver::{device, state, stream};
use crate::error::{INVALID_VALUE, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuDeviceGetGraphMemAttribute => usage,
    cuDeviceSetGraphMemAttribute => |device| device::check(device).map(|()| with_graphs(|all| all.resources.peak = 0)),
    cuDeviceGraphMemTrim => device::check,
    cuUserObjectCreate => create_object,
    cuUserObjectRetain => |object, count| with_graphs(|all| {
        let found = all.resources.object(object)?;
        all.resources.programs.add(object, found, count);
        Ok(())
    }),
    cuUserObjectRelease => |object, count| with_graphs(|all| all.resources.programs.remove(object, count)),
    cuGraphRetainUserObject => retain_in_graph,
    cuGraphReleaseUserObject =>
        |graph, object, count| with_graphs(|all| all.graph(graph)?.references.remove(object, count)),
];

/// `CU_GRAPH_USER_OBJECT_MOVE`.
const MOVE: u32 = 1;

/// What has lost its last reference. It is released later, with nothing locked.
static UNUSED: Mutex<Vec<Unused>> = Mutex::new(Vec::new());

enum Unused {
    Memory(u64),
    /// A destructor and its argument.
    Object([usize; 2]),
}

#[derive(Default)]
pub(super) struct Resources {
    /// The memory that launches have allocated and nothing has freed, by address.
    allocated: FxHashMap<u64, Arc<Lease>>,
    peak: u64,
    objects: FxHashMap<Handle, Weak<UserObject>>,
    /// The references that the program holds itself.
    programs: References,
}

pub struct Lease {
    pub node: AllocationNode,
}

struct UserObject([usize; 2]);

/// How many references one owner has to each user object.
#[derive(Clone, Default)]
pub(super) struct References(FxHashMap<Handle, (Arc<UserObject>, u64)>);

impl Drop for Lease {
    fn drop(&mut self) {
        UNUSED.lock().push(Unused::Memory(self.node.address));
    }
}

impl Drop for UserObject {
    fn drop(&mut self) {
        UNUSED.lock().push(Unused::Object(self.0));
    }
}

pub(super) fn release_unused() {
    let unused = std::mem::take(&mut *UNUSED.lock());
    for resource in unused {
        _ = match resource {
            Unused::Memory(address) => memory::free(address, is_of_graph),
            Unused::Object([destructor, data]) => stream::call_host(destructor, data),
        };
    }
}

impl Lease {
    pub fn new(node: AllocationNode) -> Result<Arc<Self>> {
        let mut entered = enter()?;
        let wanted =
            Block { pool: Some(GRAPH_POOL), ..entered.state.new_block(0..node.size, Kind::Device, entered.handle) };
        let address = entered.state.allocate(Out::to(&mut 0), wanted)?;
        Ok(Arc::new(Self { node: AllocationNode { address, ..node } }))
    }

    /// Its node runs.
    pub(super) fn begin(self: &Arc<Self>) {
        with_graphs(|all| {
            all.resources.allocated.insert(self.node.address, self.clone());
            all.resources.peak = all.resources.peak.max(all.resources.used());
        });
    }
}

fn is_leased(address: u64) -> bool {
    state().blocks.get(&address).is_some_and(is_of_graph)
}

fn is_of_graph(block: &Block) -> bool {
    block.pool == Some(GRAPH_POOL)
}

/// The node that frees this address.
pub fn freeing(address: u64) -> Result<Operation> {
    let refusal = || invalid("a graph can only free memory that a graph allocates");
    is_leased(address).then_some(Operation::Free(address)).ok_or_else(refusal)
}

/// `None` if the address is not that of a graph's allocation.
pub fn free(address: u64) -> Option<Result> {
    let take = || with_graphs(|all| all.resources.allocated.remove(&address).map(drop));
    is_leased(address).then(|| take().ok_or_else(|| invalid("this memory of a graph's is not allocated now")))
}

/// Nothing is reserved beyond what is used. The odd attributes are the peaks.
fn usage(device: i32, attribute: u32, bytes: Out<u64>) -> Result {
    device::check(device)?;
    with_graphs(|all| match attribute {
        0 | 2 => bytes.set(all.resources.used()),
        1 | 3 => bytes.set(all.resources.peak),
        _ => Err(INVALID_VALUE),
    })
}

impl Resources {
    fn used(&self) -> u64 {
        self.allocated.values().map(|lease| lease.node.size).sum()
    }

    fn object(&self, object: Handle) -> Result<Arc<UserObject>> {
        self.objects.get(&object).and_then(Weak::upgrade).ok_or_else(|| invalid("the user object has been destroyed"))
    }
}

impl References {
    fn add(&mut self, handle: Handle, object: Arc<UserObject>, count: u32) {
        self.0.entry(handle).or_insert((object, 0)).1 += u64::from(count);
    }

    fn remove(&mut self, object: Handle, count: u32) -> Result {
        let held = self.0.get_mut(&object).map(|(_, held)| held).filter(|held| **held >= count.into());
        let held = held.ok_or_else(|| invalid("that is more references to the user object than its owner holds"))?;
        *held -= u64::from(count);
        if *held == 0 {
            self.0.remove(&object);
        }
        Ok(())
    }
}

fn create_object(out: Out<Handle>, data: usize, destructor: usize, count: u32) -> Result {
    if count == 0 || destructor == 0 {
        return Err(invalid("a user object needs a destructor and at least one reference"));
    }
    let handle = state().new_handle();
    out.set(handle)?;
    with_graphs(|all| {
        let object = Arc::new(UserObject([destructor, data]));
        all.resources.objects.insert(handle, Arc::downgrade(&object));
        all.resources.programs.add(handle, object, count);
        Ok(())
    })
}

fn retain_in_graph(graph: Handle, object: Handle, count: u32, flags: u32) -> Result {
    with_graphs(|all| {
        let found = all.resources.object(object)?;
        all.graph(graph)?.references.add(object, found, count);
        if flags & MOVE == 0 { Ok(()) } else { all.resources.programs.remove(object, count) }
    })
}
