//! The functions of `include/warpgrind.h`, by which a kernel marks regions of a pool.
//!
//! Their bodies only serve runs without warpgrind. The parser drops them, so that the engines supply these functions
//! as they do `malloc`.

use crate::Function;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Takes a pointer and a size, and returns the pointer.
    Allocated,
    /// Takes a pointer.
    Freed,
    /// Takes a pointer and a size.
    Defined,
}

impl Mark {
    pub fn named(name: &str, parameters: usize) -> Option<Mark> {
        match (name.strip_prefix("warpgrind_device_")?, parameters) {
            ("allocated", 2) => Some(Mark::Allocated),
            ("freed", 1) => Some(Mark::Freed),
            ("defined", 2) => Some(Mark::Defined),
            _ => None,
        }
    }

    pub fn of(function: &Function) -> Option<Mark> {
        Mark::named(&function.name, function.parameters.len())
    }
}
