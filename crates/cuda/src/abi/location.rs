//! Where memory lies, and who may use it.

use super::{Argument, Words};
use crate::error::Result;

/// `CUmemLocation` and `cudaMemLocation`. Passed by value, it takes one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    /// `CUmemLocationType`. The NUMA nodes of the host follow it.
    const NOWHERE: u32 = 0;
    const DEVICE: u32 = 1;
    const HOST: u32 = 2;
    const LAST: u32 = 4;

    pub const ON_HOST: Self = Self { kind: Self::HOST, id: 0 };

    pub fn of_device(device: usize) -> Self {
        Self { kind: Self::DEVICE, id: device as i32 }
    }

    pub fn device(self) -> Option<i32> {
        (self.kind == Self::DEVICE).then_some(self.id)
    }

    pub fn is_on_host(self) -> bool {
        (Self::HOST..=Self::LAST).contains(&self.kind)
    }

    pub fn is_nowhere(self) -> bool {
        self.kind == Self::NOWHERE
    }
}

impl Argument for Location {
    fn decode(words: &mut Words) -> Result<Self> {
        words.take().map(|word: u64| Self { kind: word as u32, id: (word >> 32) as i32 })
    }
}

/// `CUmemAccessDesc` and `cudaMemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Grant {
    pub location: Location,
    /// `CUmemAccess_flags`.
    pub flags: u32,
}

/// How `CUmemAllocationProp` and `CUmemPoolProps` begin.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Placement {
    /// `CUmemAllocationType`.
    pub kind: u32,
    /// The sorts of handle as which it may be exported.
    pub handle_types: u32,
    pub location: Location,
}

impl Placement {
    pub const PINNED: u32 = 1;
    pub const MANAGED: u32 = 2;
}
