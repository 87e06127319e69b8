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
            let is_row = places.has_step(warp, lanes.size);
            let left = match (active, count) {
                (u32::MAX, 1) => claim_together::<1>(cells, own, is_row, &cell),
                (u32::MAX, 2) => claim_together::<2>(cells, own, is_row, &cell),
                (u32::MAX, 4) => claim_together::<4>(cells, own, is_row, &cell),
                _ => Some(active),
            };
            let Some(left) = left else { return false };
            for lane in warp_lanes(left) {
                for cell in &mut cells[cell(lane)..][..count] {
                    let (new, conflicts) = claim(*cell, own | (lane as u32) << 6);
                    if conflicts {
                        return false;
                    }
                    *cell = new;
                }
            }
        }
        true
    }
}

/// A cell's value after one more access, and whether that may conflict with an earlier one.
#[inline(always)]
fn claim(old: u32, new: u32) -> (u32, bool) {
    let (differing, joined) = (old ^ new, old | new & (EVER | LATELY));
    // These are masks, and not truth values, so that a row's claims compile to vector code.
    let any = |bits: u32| u32::from(bits != 0).wrapping_neg();
    let in_round = !any(differing & ROUND);
    let other_warp = in_round & any(differing & WARP | old & MANY_WARPS);
    let in_phase = in_round & !other_warp & !any(differing & PHASE);
    let other_lane = in_phase & any(differing & LANE | old & MANY_LANES);
    let stays = other_warp | in_phase;
    let value = stays & joined | !stays & (new | in_round & old & EVER);
    let conflicts = other_warp & !any(!joined & EVER) | other_lane & !any(!joined & LATELY);
    (value | other_warp & MANY_WARPS | other_lane & MANY_LANES, conflicts != 0)
}

/// Claims `N` cells for each lane of a warp, unless there may be a conflict. Returns the lanes that have not counted,
/// since a later one has the same cells.
#[inline(always)]
fn claim_together<const N: usize>(
    cells: &mut [u32],
    own: u32,
    is_row: bool,
    first: &impl Fn(usize) -> usize,
) -> Option<u32> {
    if is_row {
        return claim_in_order::<N>(&mut cells[first(0)..], own).map(|()| 0);
    }
    let (mut starts, mut copies) = ([0; 32], [[0; N]; 32]);
    for lane in 0..32 {
        starts[lane] = first(lane);
        copies[lane].copy_from_slice(&cells[starts[lane]..][..N]);
    }
    claim_in_order::<N>(copies.as_flattened_mut(), own)?;
    for lane in 0..32 {
        cells[starts[lane]..][..N].copy_from_slice(&copies[lane]);
    }
    let mut lost = 0;
    for lane in 0..32 {
        lost |= u32::from(cells[starts[lane]..].first_chunk() != Some(&copies[lane])) << lane;
    }
    Some(lost)
}

#[inline(always)]
fn claim_in_order<const N: usize>(cells: &mut [u32], own: u32) -> Option<()> {
    let (cells, mut is_fresh, mut any) = (&mut cells[..32 * N], true, 0);
    for cell in &*cells {
        is_fresh &= (cell ^ own) & ROUND != 0;
    }
    for (index, cell) in (0u32..).zip(cells) {
        let own = own | (index / N as u32) << 6;
        let (new, conflicts) = if is_fresh { (own, false) } else { claim(*cell, own) };
        (*cell, any) = (new, any | u32::from(conflicts));
    }
    (any == 0).then_some(())
}
