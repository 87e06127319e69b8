//! The cheapest proof that a shared variable has no race in a barrier interval: each warp keeps to a range of its own.
//!
//! Within a warp and between two of its barriers, accesses must lie apart, or give each lane the same column. That
//! covers tiles that are filled row by row and exchanges within a warp, at a cost that does not grow with the lanes.
//! Where the proof fails, [`super::claims`] takes over.

use super::visit::{Lanes, Places};
use crate::run::simd::ballot;
use crate::run::{WARPS, warp_lanes, warps};

const MOST_WARPS: usize = 32;

/// From the lowest byte to the end of the highest.
#[derive(Clone, Copy, PartialEq)]
struct Hull(i32, i32);

/// Lane `l` has the bytes of `first`, moved on by `l * step`.
#[derive(Clone, Copy)]
struct Columns {
    first: Hull,
    step: i32,
}

/// What a warp has done since its own last barrier.
#[derive(Clone, Copy, Default)]
struct Phase {
    floor: u32,
    touched: Hull,
    written: Hull,
    /// `None` unless they hold all of it.
    columns: Option<Columns>,
}

#[derive(Default)]
pub struct Territories {
    /// A bit for each warp whose entries are current.
    present: u32,
    touched: [Hull; MOST_WARPS],
    written: [Hull; MOST_WARPS],
    phases: [Phase; MOST_WARPS],
}

impl Default for Hull {
    fn default() -> Hull {
        Hull(i32::MAX, i32::MIN)
    }
}

impl Hull {
    #[inline(always)]
    fn with(self, other: Hull) -> Hull {
        Hull(self.0.min(other.0), self.1.max(other.1))
    }

    #[inline(always)]
    fn meets(self, other: Hull) -> bool {
        (self.0 < other.1) & (other.0 < self.1)
    }
}

impl Columns {
    /// Those that hold both, unless lanes would then share a byte.
    #[inline(always)]
    fn with(self, other: Columns) -> Option<Columns> {
        let first = self.first.with(other.first);
        (self.step == other.step && first.1 - first.0 <= self.step).then_some(Columns { first, ..self })
    }
}

impl Territories {
    pub fn clear(&mut self) {
        self.present = 0;
    }

    /// Says whether the proof still holds. `floors` tell the warps' phases.
    #[inline(always)]
    pub fn add(&mut self, writes: bool, lanes: Lanes, places: &Places, floors: [u32; WARPS]) -> bool {
        for (warp, active) in warps(lanes.mask) {
            let (span, columns) = shape(places, warp, active, lanes.size as i32);
            let (number, written) =
                ((lanes.gang * WARPS + warp) % MOST_WARPS, if writes { span } else { Hull::default() });
            let is_new = self.present >> number & 1 == 0;
            self.present |= 1 << number;
            if is_new {
                (self.touched[number], self.written[number]) = Default::default();
            }
            let phase = &mut self.phases[number];
            if is_new || phase.floor != floors[warp] {
                *phase = Phase { floor: floors[warp], columns, ..Phase::default() };
            }
            phase.columns = phase.columns.zip(columns).and_then(|(old, new)| old.with(new));
            let is_apart =
                if writes { columns.is_some() && !span.meets(phase.touched) } else { !span.meets(phase.written) };
            (phase.touched, phase.written) = (phase.touched.with(span), phase.written.with(written));
            if !(is_apart || phase.columns.is_some()) || !self.extend(number, span, written) {
                return false;
            }
        }
        true
    }

    /// Says whether no warp then touches what another writes.
    #[inline(always)]
    fn extend(&mut self, warp: usize, touched: Hull, written: Hull) -> bool {
        let (touched, written) = (self.touched[warp].with(touched), self.written[warp].with(written));
        if (touched, written) == (self.touched[warp], self.written[warp]) {
            return true;
        }
        (self.touched[warp], self.written[warp]) = (touched, written);
        let met = ballot(
            #[inline(always)]
            |other| touched.meets(self.written[other]) | written.meets(self.touched[other]),
        );
        met & self.present & !(1 << warp) == 0
    }
}

/// The bytes that some lanes of a warp access, and their columns if no two of them share a byte.
#[inline(always)]
fn shape(places: &Places, warp: usize, active: u32, size: i32) -> (Hull, Option<Columns>) {
    let at = |lane: usize| places.at(32 * warp + lane) as i32;
    let (low, high) = (active.trailing_zeros() as usize, active.ilog2() as usize);
    let step = if active == u32::MAX { at(1) - at(0) } else { size };
    let first = at(low) - low as i32 * step;
    let is_even = match active {
        u32::MAX => places.has_step(warp, step as usize),
        _ => warp_lanes(active).all(|lane| at(lane) == first + lane as i32 * step),
    };
    let own = |lane: usize| Hull(at(lane), at(lane) + size);
    if is_even {
        return (
            own(low).with(own(high)),
            (step >= size).then_some(Columns { first: Hull(first, first + size), step }),
        );
    }
    let mut span = Hull::default();
    for lane in warp_lanes(active) {
        span = span.with(own(lane));
    }
    (span, None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{LANES, Mask, lanes};

    #[test]
    fn what_it_accepts_has_no_race() {
        let (mut dice, mut territories, mut accepted) = (fastrand::Rng::with_seed(3), Territories::default(), 0);
        for _ in 0..20_000 {
            territories.clear();
            // For each access by a lane: its bytes, thread, phase, and whether it writes.
            let (mut done, mut floors) = (Vec::<(std::ops::Range<usize>, usize, u32, bool)>::new(), [0; WARPS]);
            for _ in 0..6 {
                floors[dice.usize(..2)] += dice.u32(..2);
                let (size, writes, step) = (4 << dice.u32(..2), dice.bool(), [0, 4, 8, 16, 16, -16][dice.usize(..6)]);
                let (mask, apart): (Mask, _) =
                    ([1, 6, 0xFFFF_FFFF, u64::MAX.into(), 1 << 33][dice.usize(..5)], dice.i32(0..2));
                let mut offsets: [i32; LANES] =
                    std::array::from_fn(|lane| lane as i32 * step + lane as i32 / 32 * 2048 * apart);
                offsets[dice.usize(..LANES)] += 8;
                let first = 4096 + 4 * dice.usize(..4) + 512 * dice.usize(..2);
                let places = match dice.bool() {
                    true => Places { first, step: 0, offsets: Some((0, &offsets)) },
                    false => Places { first, step: step as usize, offsets: None },
                };
                if !territories.add(writes, Lanes { gang: 0, mask, size }, &places, floors) {
                    break;
                }
                accepted += usize::from(writes && !done.is_empty());
                for lane in lanes(mask) {
                    let (bytes, floor) = (places.at(lane)..places.at(lane) + size, floors[lane / 32]);
                    for (others, thread, phase, wrote) in &done {
                        let is_ordered = *thread == lane || thread / 32 == lane / 32 && *phase != floor;
                        assert!(
                            is_ordered || !(writes || *wrote) || bytes.end <= others.start || others.end <= bytes.start
                        );
                    }
                    done.push((bytes, lane, floor, writes));
                }
            }
        }
        assert!(accepted > 5000, "{accepted}");
    }
}
