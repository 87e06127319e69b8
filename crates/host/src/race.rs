//! What an engine says about races and about synchronisation that goes wrong.

use std::ops::{Range, RangeInclusive};

use ptx::SourceFrame;

use crate::{AccessKind, ThreadId};

/// An access other than the fault's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OtherAccess {
    pub kind: AccessKind,
    /// Empty if unknown.
    pub stack: Vec<SourceFrame>,
    pub thread: Option<ThreadId>,
}

/// What would order the two accesses of a data race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Missing {
    /// They are lanes of one warp.
    WarpBarrier,
    /// They are threads of one block.
    BlockBarrier,
    /// They are in different blocks of one cluster.
    ClusterBarrier,
    /// A flag or lock links the threads, but no fence, release or acquire does.
    Fence,
    /// The atomics or fences are there, but their scope does not cover the other thread.
    WiderScope,
    /// They are in different blocks, and nothing links them.
    KernelBoundary,
    /// A warning: the writer released properly, and the reader did not acquire.
    Acquire,
    /// A warning: lanes exchange values through volatile shared memory, and count on running in lockstep.
    Lockstep,
}

/// Threads that wait at one place for one thing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Waiting {
    /// Empty if unknown.
    pub stack: Vec<SourceFrame>,
    /// The lowest and the highest of `count` threads.
    pub threads: RangeInclusive<ThreadId>,
    pub count: u64,
    pub awaits: Awaited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Awaited {
    /// `bar` or `barrier` number `id`, for so many threads or else for the whole block.
    Barrier { id: u32, threads: Option<u32> },
    /// `barrier.cluster`.
    Cluster,
    /// The lanes of a `__syncwarp`, shuffle or vote.
    Lanes { mask: u32 },
    /// The phase of an `mbarrier`.
    Phase,
    /// A loop polls memory that nobody will change.
    Memory,
}

/// A mistake in the mask of a `__syncwarp`, shuffle or vote, which is at the fault's stack. Masks have a bit per lane.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MaskMistake {
    /// The fault's thread is not in `mask`.
    OwnLaneMissing { mask: u32 },
    /// The live lanes `absent` of `mask` never arrive.
    NeverArrive { mask: u32, absent: u32 },
    /// A shuffle read a lane that took no part, and the value reached a global store, branch or address at `used`.
    AbsentSource { mask: Option<u32>, lane: Option<u32>, used: Vec<SourceFrame> },
}

/// Two views of dynamic shared memory on the same bytes. The fault is the store that overwrites.
///
/// Ranges are offsets into dynamic shared memory, in ascending order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Alias {
    /// As the launch asked.
    pub size: u64,
    /// The view that wrote first, the one that overwrote it, and then any others.
    pub views: Vec<View>,
    pub overlap: Vec<Range<u64>>,
    /// What no thread touched.
    pub unused: Vec<Range<u64>>,
    /// The store whose value was lost.
    pub overwritten: OtherAccess,
    /// The read through the first view that got the other's value, which makes this an error. Without one it is the
    /// warning about a value that nobody could read.
    pub read: Option<OtherAccess>,
}

/// The bytes that a kernel touches through one symbol, or through one store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The symbol's name in the PTX.
    pub name: String,
    pub ranges: Vec<Range<u64>>,
}
