//! The device's address space.
//!
//! Device addresses are not mapped in the host, so a host that dereferences one crashes, as it would with hardware.
//! Every access goes through the [`Window`] of the object that it is checked against.

mod backing;
mod demand;
pub mod heap;
pub mod heaps;
pub mod map;
pub mod parts;
pub mod raw;
mod shadow;
mod store;

pub use backing::{Backing, PATTERN};
use ptx::{FunctionId, GlobalId, Space};
pub use shadow::{Settles, Shadow, ShadowRef, Touched};
pub use store::{Store, Tracking};

/// Generic addresses. Linux gives processes nothing in this part of their address space.
pub const SHARED_BASE: u64 = 0x1F01_0000_0000;
pub const LOCAL_BASE: u64 = 0x1F03_0000_0000;
pub const PARAMETER_BASE: u64 = 0x1F05_0000_0000;
pub const FUNCTION_BASE: u64 = 0x1F07_0000_0000;
pub const HEAP_BASE: u64 = 0x1F80_0000_0000;
pub const GLOBAL_BASE: u64 = 0x2000_0000_0000;
pub const GLOBAL_END: u64 = 0x4000_0000_0000;

/// Offsets within a space. They differ, so that one used as a generic address shows where it came from.
pub const FIRST_SHARED_OFFSET: u64 = 0x400;
pub const SHARED_OFFSET_LIMIT: u64 = 0x4_0000;
pub const FIRST_CONST_OFFSET: u64 = 0x4_0000;

/// As on hardware, a shared address has the rank of its block in the cluster in the byte above this many bits.
pub const RANK_SHIFT: u32 = 24;

pub fn rank_of(address: u64) -> u32 {
    address as u32 >> RANK_SHIFT
}

/// The same place in the shared memory of the block with this rank.
pub fn with_rank(address: u64, rank: u32) -> u64 {
    address & !(0xFF << RANK_SHIFT) | u64::from(rank << RANK_SHIFT)
}

/// A local address is a frame's serial number above an offset in that frame. Serial numbers are not reused for
/// thousands of calls, so a pointer into a frame that has returned is recognised.
pub const FRAME_BITS: u32 = 20;
pub const FRAME_SERIALS: u32 = 1 << (32 - FRAME_BITS);

pub fn function_address(function: FunctionId) -> u64 {
    FUNCTION_BASE + 16 * u64::from(function.0)
}

pub fn function_at(address: u64) -> Option<FunctionId> {
    let offset = address.checked_sub(FUNCTION_BASE).filter(|offset| offset % 16 == 0)?;
    u32::try_from(offset / 16).ok().map(FunctionId)
}

/// The space whose window holds a generic address. Constants count as global memory.
pub fn space_of(address: u64) -> Space {
    match address & !0xFFFF_FFFF {
        SHARED_BASE => Space::Shared,
        LOCAL_BASE => Space::Local,
        PARAMETER_BASE => Space::Param,
        _ => Space::Global,
    }
}

/// An object, and where its bytes are in the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    /// A generic address.
    pub start: u64,
    /// Of the object. If it is dead, none of its bytes may be touched.
    pub size: u64,
    /// The host address of the first byte, for lane 0. For shared memory, an offset in the block's buffer.
    pub host: usize,
    /// How far apart the lanes' own copies are. Zero unless it is local memory.
    pub lane_stride: u32,
    pub live: bool,
    pub what: What,
    pub shadow: ShadowRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum What {
    Allocation,
    /// The program's number, and the variable in it.
    Variable(u32, GlobalId),
    /// Indexes the kernel's static shared variables.
    Shared(u32),
    DynamicShared,
    Array(FunctionId),
    Frame(FunctionId),
    Parameters,
    Heap,
    /// What the host has marked of a pool, and what a kernel has.
    Part,
    Region,
    /// A variable on the shared stack of OpenMP's runtime.
    Globalized,
    /// The driver's scratch memory for a cooperative launch.
    Workspace,
}

impl Window {
    pub fn new(start: u64, size: u64, host: usize, what: What) -> Window {
        Window { start, size, host, lane_stride: 0, live: true, what, shadow: ShadowRef::unwatched() }
    }

    /// Some of its bytes, as an object of their own.
    pub fn slice(&self, start: u64, size: u64, what: What) -> Window {
        Window { start, size, host: self.host + (start - self.start) as usize, what, ..*self }
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    /// Whether all of an access lies inside.
    pub fn holds(&self, address: u64, size: u32) -> bool {
        self.size.checked_sub(size.into()).is_some_and(|last| address.wrapping_sub(self.start) <= last)
    }

    /// How far outside an address lies.
    pub fn distance(&self, address: u64) -> u64 {
        self.start.saturating_sub(address).max(address.saturating_sub(self.start + self.size))
    }
}
