//! Runs launches: clusters on workers, blocks in a cluster, gangs in a block, groups of lanes in a gang.

mod affine;
mod block;
mod calls;
mod cluster;
mod context;
mod control;
mod core;
mod gang;
mod grid;
mod pool;
mod registers;
mod shared;
pub mod simd;
mod stalemate;
pub mod sync;
mod vigil;

pub use affine::Affine;
pub use block::ThreadBlock;
pub use cluster::{Cluster, Resident};
pub use context::Cx;
pub use gang::{Frame, Gang};
pub use grid::{
    BLOCKS_PER_MULTIPROCESSOR, Launch, MOST_IN_CLUSTER, MULTIPROCESSORS, Runner, THREADS_PER_MULTIPROCESSOR,
};
pub use registers::{LANE_BITS, Raw, Registers, Row, select};
pub use vigil::{Sight, Vigil};

pub use self::core::Worker;

/// How many warps one operation serves. Dispatch is then cheap beside the work, and registers still fit the cache.
pub const WARPS: usize = 4;
pub const LANES: usize = 32 * WARPS;

/// One bit for each lane of a gang.
pub type Mask = u128;

#[inline(always)]
pub fn warp_mask(mask: Mask, warp: usize) -> u32 {
    bytemuck::cast::<Mask, [u32; WARPS]>(mask)[warp]
}

/// The lanes in a mask, lowest first.
#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// Those lanes of a mask for which something holds.
#[inline(always)]
pub fn lanes_where(mask: Mask, holds: impl Fn(usize) -> bool) -> Mask {
    lanes(mask).filter(|&lane| holds(lane)).fold(0, |all, lane| all | 1 << lane)
}

/// The lanes in a warp's mask, lowest first.
#[inline(always)]
pub fn warp_lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// The warps that have a lane in the mask, with their part of it.
#[inline(always)]
pub fn warps(mask: Mask) -> impl Iterator<Item = (usize, u32)> {
    // Walking a set of warps, and not counting to four, keeps callers' loop bodies from being copied four times.
    let parts = bytemuck::cast::<Mask, [u32; WARPS]>(mask);
    let mut active = 0;
    for (warp, lanes) in parts.into_iter().enumerate() {
        active |= lanes.min(1) << warp;
    }
    warp_lanes(active).map(move |warp| (warp % WARPS, parts[warp % WARPS]))
}
