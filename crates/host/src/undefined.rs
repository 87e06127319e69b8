//! What an engine says about undefined bits.

use std::ops::Range;

pub use definedness::EffectKind as Effect;
use ptx::SourceFrame;

use crate::{LaunchId, Object, WorkId};

/// A run of never-written bytes that is shorter than this, and follows written data, is taken for padding.
pub const PADDING_LIMIT: u64 = 16;

/// What undefined bits have decided.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    /// The address of the fault's access.
    Address,
    /// The state of the `mbarrier` that the fault's access operates on.
    Barrier,
    /// A branch or a predicate, at the fault's stack, on which hangs `effect`. `stack` is the effect's, or empty.
    Branch { effect: Effect, stack: Vec<SourceFrame> },
}

/// Where undefined bits came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// A register that was never written. `stack` is where it is first read.
    Register { stack: Vec<SourceFrame> },
    Memory {
        /// It may have been freed since. With `None`, the host looks the address up among its allocations.
        object: Option<Object>,
        address: u64,
        /// The load or atomic that first picked the bits up, or empty if none has.
        load: Vec<SourceFrame>,
        /// That load's launch, however long ago, or 0.
        launch: LaunchId,
    },
}

/// The undefined bytes that a copy took to the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UndefinedCopy {
    pub transfer: WorkId,
    /// In ascending order. An engine may stop after the first few of each sort, provided that it then leaves out the
    /// never-written runs that are shorter than [`PADDING_LIMIT`] and do not begin at the copy's first byte.
    pub runs: Vec<UndefinedRun>,
}

/// As many neighbouring bytes of one sort as a row holds. A byte with some defined bits counts as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UndefinedRun {
    /// In the copy's source.
    pub range: Range<u64>,
    /// Computed from undefined bits, as opposed to never written, or only moved.
    pub computed: bool,
    /// Of the first byte.
    pub origin: Option<Origin>,
}
