//! The check for undefined values.
//!
//! Each bit of a register or of memory is defined, never written, or computed from undefined bits; the `definedness`
//! crate has the rules. Most registers and objects are defined throughout and carry only a flag, so the common case
//! costs one test for each operation. The rest is worked out lane by lane, just before the operation itself runs.

mod access;
mod atomic;
mod barrier;
mod blame;
mod choice;
mod origins;
mod propagate;
mod runs;
mod taints;
mod transfer;
pub mod warp;

pub use access::{check_access, load, store};
pub use atomic::{Atomic, Exchanges};
pub use barrier::use_barrier;
pub use blame::report_address;
pub use choice::{Choices, Open};
use definedness::{Rule, Shadow};
pub use origins::{OriginCache, OriginId, Origins, Source};
pub use propagate::mark;
pub use runs::Marks;
pub use taints::Taints;
pub use transfer::{Side, copy_between, undefined_runs};

/// The shadow of one lane's value, and where its undefined bits came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub shadow: Shadow,
    pub origin: OriginId,
}

impl Mark {
    pub const DEFINED: Mark = Mark { shadow: Shadow::DEFINED, origin: OriginId::NONE };

    /// A whole value that was computed from undefined bits.
    pub fn computed(origin: OriginId) -> Mark {
        Mark { shadow: Shadow::COMPUTED, origin }
    }

    pub fn is_defined(&self) -> bool {
        self.shadow.is_defined()
    }

    /// The byte that says most about the value's origin.
    pub fn telling_byte(&self) -> usize {
        let bits = if self.shadow.computed != 0 { self.shadow.computed } else { self.shadow.undefined };
        bits.trailing_zeros() as usize / 8
    }
}

/// How an operation's outputs get their shadows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Rule(Rule),
    /// From the one input, unchanged.
    Copy,
    /// The operation sees to it.
    Own,
}
