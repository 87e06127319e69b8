//! A cheap proof that a shared variable has no race in a barrier interval.
//!
//! Each cell remembers who has used it, and whether to read, for atomics or to write. That is enough to see that every
//! pair of accesses is by one thread, is harmless, or is in one warp with a barrier of the warp between them. It names
//! nobody and knows no other order, so where the proof fails the lines have to decide.

use super::line::LARGEST_CELL;
use super::record::Kind;
use super::visit::{Lanes, Places};
use crate::run::{WARPS, warp_lanes, warps};

/// The fields of a cell, from the highest. A round ends with [`Claims::clear`], and a phase with a warp's barrier.
const ROUND: u32 = 0xFF << 24;
const PHASE: u32 = 0xFF << 16;
const WARP: u32 = 31 << 11;
const LANE: u32 = 31 << 6;
const MANY_WARPS: u32 = 1 << 5;
const MANY_LANES: u32 = 1 << 4;
/// The uses in the round, and those in the phase. Each has a bit for reads and one for atomics; a store sets both.
const EVER: u32 = 0b1100;
const LATELY: u32 = 0b0011;

#[derive(Default)]
pub struct Claims {
    cells: Vec<u32>,
    round: u8,
    /// The bytes in each cell, as a power of two.
    pub shift: u32,
}

/// The largest cells that the accesses consist of, as a power of two.
#[inline(always)]
pub fn coarsest(lanes: Lanes, places: &Places) -> u32 {
    let mut bits = places.first | places.step | lanes.size | LARGEST_CELL;
    if let Some((_, offsets)) = places.offsets {
        let mut all = 0;
        for (warp, _) in warps(lanes.mask) {
            for offset in offsets.as_chunks::<32>().0[warp] {
                all |= offset;
            }
        }
        bits |= all as usize;
    }
    bits.trailing_zeros()
}

impl Claims {
    pub fn clear(&mut self, bytes: usize, shift: u32) {
        self.shift = shift;
        self.round = self.round.checked_add(1).unwrap_or_else(|| {
            self.cells.clear();
            1
        });
        self.cells.resize(self.cells.len().max(bytes >> shift), 0);
    }

    /// Says whether the proof still holds. The accesses consist of whole cells, and `floors` tell their warps' phases.
    #[inline(always)]
    pub fn add(&mut self, kind: Kind, lanes: Lanes, places: &Places, floors: [u32; WARPS]) -> bool {
        let uses = match (kind.contains(Kind::READS), kind.contains(Kind::WRITES)) {
            (true, false) => 0b0101,
            (true, true) => 0b1010,
            (false, _) => EVER | LATELY,
        };
        let (cells, shift, count) = (&mut self.cells[..], self.shift, lanes.size >> self.shift);
        for (warp, active) in warps(lanes.mask) {
            let number = (lanes.gang * WARPS + warp) as u32;
            let own = u32::from(self.round) << 24 | floors[warp] << 16 & PHASE | number << 11 | uses;
            let cell = |lane: usize| places.at(32 * warp + lane) >> shift;
            if active == u32::MAX && count == 1 {
                if places.has_step(warp, lanes.size) && claim_row(&mut cells[cell(0)..][..32], own) {
                    continue;
                }
                for lane in 0..32 {
                    if !claim(&mut cells[cell(lane)], own | (lane as u32) << 6) {
                        return false;
                    }
                }
                continue;
            }
            for lane in warp_lanes(active) {
                if !cells[cell(lane)..][..count].iter_mut().all(|cell| claim(cell, own | (lane as u32) << 6)) {
                    return false;
                }
            }
        }
        true
    }
}

/// Whether the cell is unused, or has only been used in earlier phases of the same warp. It then gets this value.
#[inline(always)]
fn handed_over(old: u32, new: u32) -> (bool, u32) {
    let (differing, is_unused) = (old ^ new, (old ^ new) & ROUND != 0);
    let is_earlier = (differing & WARP | old & MANY_WARPS == 0) & (differing & PHASE != 0);
    (is_unused | is_earlier, new | if is_unused { 0 } else { old & EVER })
}

#[inline(always)]
fn claim(cell: &mut u32, new: u32) -> bool {
    let (old, (is_free, fresh)) = (*cell, handed_over(*cell, new));
    let (differing, joined) = (old ^ new, old | new & (EVER | LATELY));
    let holds;
    (*cell, holds) = if is_free {
        (fresh, true)
    } else if differing & WARP | old & MANY_WARPS != 0 {
        (joined | MANY_WARPS, joined & EVER != EVER)
    } else if differing & LANE | old & MANY_LANES != 0 {
        (joined | MANY_LANES, joined & LATELY != LATELY)
    } else {
        (joined, true)
    };
    holds
}

/// Claims a cell for each lane if all are free, and else changes nothing.
#[inline(always)]
fn claim_row(cells: &mut [u32], own: u32) -> bool {
    let (mut row, mut taken) = ([0; 32], 0);
    for lane in 0..32 {
        let (is_free, fresh) = handed_over(cells[lane], own | (lane as u32) << 6);
        (row[lane], taken) = (fresh, taken | u32::from(!is_free));
    }
    if taken == 0 {
        cells.copy_from_slice(&row);
    }
    taken == 0
}
