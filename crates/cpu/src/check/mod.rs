//! The memory checks. Every access of every operation comes through [`locate`].
//!
//! An access carries the *tag* that the origin analysis gave it. Here a tag is simply an address: the pointer as it
//! arrived, or the start of a variable. It is looked up when an access needs it, so a pointer costs nothing until
//! it is used and an object's state is always current.

mod cluster;
mod describe;
mod faults;
mod judge;
mod locate;
mod located;
mod objects;
mod stacks;

pub use describe::describe;
pub(crate) use describe::kind_of_global;
pub use faults::{
    Charge, Faults, LAUNCH_FAILED, Sort, bad_call, bad_free, bad_tensor_map, charge, charge_thread, count_fault, fault,
    stop, trap,
};
use host::AccessKind;
pub use judge::{generic_address, raw_address, space_of_object};
pub use locate::{Locator, locate};
pub use located::Located;
pub use objects::{hit, nearest, owner, variable_at};
use ptx::Space;
pub use stacks::{Calls, calls, calls_in, frames, source_stack};

use crate::race::Semantics;

/// Special tags, and flags on an address.
pub mod tag {
    pub const UNKNOWN: u64 = u64::MAX;
    /// The address was taken from a variable or array, so it is no end pointer of a neighbour.
    pub const EXACT: u64 = 0xE0 << 56;
    /// Like `EXACT`, for a whole stack frame and not its first array.
    pub const FRAME: u64 = 0xF0 << 56;
    pub const FLAGS: u64 = 0xFF << 56;
    /// Beside `FRAME`, the number of a symbol for dynamic shared memory is kept from this bit on.
    pub const VIEW_SHIFT: u32 = 48;

    /// Zero if it is unknown.
    pub fn view(tag: u64) -> u8 {
        if tag & FLAGS == FRAME { (tag >> VIEW_SHIFT) as u8 } else { 0 }
    }
}

/// What is known of an access before it runs.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub kind: AccessKind,
    pub space: Space,
    /// The generic address of the space's offset 0.
    pub base: u64,
    /// Added to the address register.
    pub offset: i64,
    pub size: u32,
    pub align: u32,
    /// Landing wholly inside another live object is fine.
    pub loose: bool,
    pub semantics: Semantics,
    /// The pointer is a kernel argument, so it is neither a shared offset nor a result of device `malloc`.
    pub from_host: bool,
    /// It may go to another block's shared memory.
    pub reaches_cluster: bool,
}

impl Site {
    /// A weak, naturally aligned access at its register's address, which may hit any object.
    pub fn plain(kind: AccessKind, space: Space, base: u64, size: u32) -> Site {
        Site {
            kind,
            space,
            base,
            offset: 0,
            size,
            align: size,
            loose: true,
            semantics: Semantics::default(),
            from_host: false,
            reaches_cluster: true,
        }
    }

    /// Volatile, relaxed, acquiring, releasing or atomic.
    #[inline(always)]
    pub fn is_strong(&self) -> bool {
        self.semantics.scope.is_some()
    }

    /// Atomics on bytes are widened, so a strong word may straddle its object's end.
    pub fn may_straddle(&self) -> bool {
        self.is_strong() && self.size == 4 && self.kind != AccessKind::Write
    }
}
