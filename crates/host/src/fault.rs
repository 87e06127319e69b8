//! What an engine saw go wrong inside a kernel. Engines state facts; the host words them.

use std::ops::RangeInclusive;

use ptx::{SourceFrame, Space};
use report::Indices;

use crate::heap::Shortage;
use crate::{Alias, ClusterMistake, MaskMistake, Missing, Origin, OtherAccess, Usage, Waiting};

/// Counts a process's launches, copies, memsets and stream-ordered frees from 1, in one sequence.
pub type WorkId = u32;
pub type LaunchId = WorkId;

/// Every guilty access of one cause at one place in one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub launch: LaunchId,
    pub cause: Cause,
    /// Innermost first, inlined frames and callers included.
    pub stack: Vec<SourceFrame>,
    /// The access of the example thread, if the fault is an access. For a bad `free`, the pointer.
    pub access: Option<Access>,
    /// The object that the pointer came from or, for a pointer from none, the object that the access hit.
    pub object: Option<Object>,
    /// The example: the lowest guilty thread, where the engine can tell.
    pub thread: ThreadId,
    /// The lowest and the highest guilty thread.
    pub threads: RangeInclusive<ThreadId>,
    /// Which of those are guilty, if the engine keeps track.
    pub crowd: Option<Crowd>,
    /// The lowest and the highest address at which a guilty access began.
    pub addresses: RangeInclusive<u64>,
    /// The guilty accesses that no earlier `Fault` has counted.
    pub count: u64,
}

/// The blocks that have a guilty thread, and the threads that are guilty in some block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crowd {
    pub blocks: Indices,
    pub threads: Indices,
}

impl Crowd {
    pub fn insert(&mut self, ThreadId { block, thread }: ThreadId) {
        self.blocks.insert(block..=block);
        self.threads.insert(thread.into()..=thread.into());
    }

    pub fn add(&mut self, other: &Self) {
        self.blocks.add(&other.blocks);
        self.threads.add(&other.threads);
    }
}

/// Linear indices, with x varying fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId {
    pub block: u64,
    pub thread: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub kind: AccessKind,
    /// The state space that the instruction names.
    pub space: Space,
    /// With an object, `address - object.start` is the offset into it (wrapping, so it may be negative).
    /// Without one, and for `WrongAddressSpace`, this is the address as the instruction had it.
    pub address: u64,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    OutOfBounds,
    UseAfterFree,
    UseAfterScope,
    Misaligned,
    NullPointer,
    /// The pointer came from no object and the access hits none.
    WildPointer,
    /// The object is live, and on a device whose memory the kernel cannot reach.
    OtherDevice(Barrier),
    /// The address belongs to `actual`, and is an offset within that space if the instruction is generic.
    WrongAddressSpace {
        actual: Space,
    },
    /// The fault's object is the thread's own block's copy of the variable.
    Cluster(ClusterMistake),
    /// Hardware refuses a tensor copy, for this reason. The launch fails, as on hardware.
    BadTensorMap(String),
    /// A null from device `malloc` was dereferenced.
    HeapExhausted(Box<Shortage>),
    /// No mistake: a variable that an OpenMP compiler has moved off the stack came from the heap, `count` times.
    Globalized {
        size: u64,
    },
    /// Device `free` of anything but the start of a live heap block.
    InvalidFree,
    /// Device-heap blocks that were never freed. The stack is that of `malloc`; `count` counts the blocks.
    Leak {
        bytes: u64,
    },
    StackOverflow {
        needed: u64,
        limit: u64,
    },
    /// `trap`, or a failed `assert` with its condition. The launch fails, as on hardware.
    Trap {
        assertion: Option<String>,
    },
    /// `brkpt`, with no debugger to stop at it. It is no finding.
    Breakpoint,
    /// `count` threads were here when their launch was halted. It is no finding by itself.
    Halted,
    /// For `Usage::Address`, the fault's access says what sort it was; its address means nothing.
    Uninitialized {
        usage: Usage,
        origin: Option<Origin>,
    },
    /// The fault's access, and another thread's in the same launch.
    DataRace {
        other: OtherAccess,
        missing: Missing,
    },
    /// The fault's access touches memory that an asynchronous copy still reads or writes.
    AsyncHazard {
        copy: OtherAccess,
        /// It is no copy, but a `wgmma`.
        is_product: bool,
    },
    /// Threads of a block are at different aligned barriers, or only part of a warp is at one. The fault's stack is
    /// that of the first group. An engine lists the groups that it knows.
    BarrierDivergence {
        groups: Vec<Waiting>,
    },
    /// No thread can go on. The fault's stack is that of the first group. The launch fails.
    Deadlock {
        groups: Vec<Waiting>,
    },
    WarpMask(MaskMistake),
    SharedAlias(Box<Alias>),
    /// The fault's launch conflicts with `other`, a launch or a transfer that came earlier or later. The fault is
    /// always told from a kernel's side, with an empty stack if the instruction is unknown.
    StreamRace {
        other: WorkId,
        /// For a launch, if it is known.
        access: Option<OtherAccess>,
    },
}

/// What keeps the kernels of `device` from memory that lies on `owner`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Barrier {
    pub device: u32,
    pub owner: u32,
    /// The memory's pool or mapping must grant access, and peer access does not count.
    pub needs_grant: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub kind: ObjectKind,
    pub start: u64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum ObjectKind {
    /// Memory that the host knows by its start: an allocation, or pinned or registered memory.
    Allocation,
    /// A `__device__`, `__constant__` or `__shared__` variable, by its name in the PTX.
    Variable {
        name: String,
        space: Space,
    },
    DynamicShared,
    /// An array in a function's stack frame, or the whole frame. The function's name is mangled, or empty.
    Stack {
        function: String,
        whole_frame: bool,
        /// The name in the source, where debug information gives it.
        variable: Option<String>,
    },
    /// The bytes of a kernel's parameters.
    Parameters,
    /// A variable on the shared stack of OpenMP's runtime. `declared` may be empty.
    Globalized {
        declared: Vec<SourceFrame>,
    },
    /// A region of a pool that a kernel has marked. `freed` is empty while it lives.
    Region {
        allocated: Vec<SourceFrame>,
        freed: Vec<SourceFrame>,
    },
    /// A block from device `malloc`. `freed` is empty while it lives.
    HeapBlock {
        allocated: Vec<SourceFrame>,
        freed: Vec<SourceFrame>,
    },
}
