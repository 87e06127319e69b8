//! Moves the data of an access that has been checked.

use std::ops::Range;

use bytemuck::Pod;

use super::Locator;
use crate::memory::raw::{self, Checked};
use crate::memory::{Shadow, ShadowRef};
use crate::race::Places;
use crate::run::{Affine, LANES, Mask, Row, lanes_where, warp_lanes, warp_mask};

/// Lanes are moved this many at a time: one SIMD register of words.
const RUN: usize = 8;

/// How many loads' latest addresses are kept.
pub const LATEST: usize = 32;
const PAGE: usize = 4096;

/// Where each lane's access goes. It holds until the next call of [`super::locate`].
#[derive(Clone, Copy)]
pub struct Located {
    /// The active lanes whose access is allowed.
    pub allowed: Mask,
    pattern: Pattern,
    /// That of the one object which all lanes hit, and else they are in the locator.
    shadow: Option<ShadowRef>,
}

/// Host addresses. That of an allowed lane is in a live object, aligned, and has room for the access.
#[derive(Clone, Copy)]
pub(super) enum Pattern {
    /// `first + lane * step`
    Linear { first: usize, step: usize },
    /// `first` plus the offsets of one of the locator's spreads. Every lane of an active warp can be read.
    Spread { first: usize, index: usize },
    /// The locator's `addresses`.
    Scattered,
}

impl Located {
    #[inline(always)]
    pub(super) fn new(allowed: Mask, pattern: Pattern, shadow: Option<ShadowRef>) -> Located {
        Located { allowed, pattern, shadow }
    }

    /// The accesses of some of the allowed lanes.
    #[inline(always)]
    pub fn only(&self, lanes: Mask) -> Located {
        Located { allowed: self.allowed & lanes, ..*self }
    }

    /// The allowed lanes whose address is defined.
    #[inline(always)]
    pub fn trusted(&self, locator: &Locator) -> Mask {
        self.allowed & !locator.excused
    }

    /// Whether all lanes are known to be in an object that is defined throughout.
    #[inline(always)]
    pub fn is_defined(&self) -> bool {
        self.object().is_some_and(Shadow::is_defined)
    }

    /// The shadow of the one object that all lanes hit, if that is known.
    #[inline(always)]
    pub fn object(&self) -> Option<&Shadow> {
        // SAFETY: the object is live until the operation ends; see `Pattern`.
        self.shadow.map(|shadow| unsafe { shadow.get() })
    }

    /// The object of the first of some allowed lanes, and those of them that are in it and less than 2 GiB away.
    #[inline(always)]
    pub fn same_object(&self, locator: &Locator, mask: Mask) -> (&Shadow, Mask) {
        if let Some(object) = self.object() {
            return (object, mask);
        }
        let (object, first) = self.shadow(locator, mask.trailing_zeros() as usize);
        let is_along = |lane| {
            let (own, address) = self.shadow(locator, lane);
            std::ptr::eq(own, object) && address.abs_diff(first) >> 31 == 0
        };
        (object, lanes_where(mask, is_along))
    }

    /// For lanes from `same_object`, their addresses as offsets from `base`.
    #[inline(always)]
    pub fn places<'a>(
        &self,
        locator: &'a Locator,
        mask: Mask,
        base: usize,
        room: &'a mut Option<[i32; LANES]>,
    ) -> Places<'a> {
        let (first, step, offsets) = match self.pattern {
            Pattern::Linear { first, step } => (first, step, None),
            Pattern::Spread { first, index } => {
                let spread = &locator.spreads[index];
                (first, 0, Some((spread.stamp, bytemuck::cast_ref(&spread.offsets))))
            }
            Pattern::Scattered => {
                let first = locator.addresses[mask.trailing_zeros() as usize];
                (
                    first,
                    0,
                    Some((0, &*room.insert(locator.addresses.map(|address| address.wrapping_sub(first) as i32)))),
                )
            }
        };
        Places { first: first.wrapping_sub(base), step, offsets }
    }

    /// An allowed lane's shadow and host address.
    #[inline(always)]
    pub fn shadow(&self, locator: &Locator, lane: usize) -> (&Shadow, usize) {
        let shadow = if self.allowed >> lane & 1 == 0 {
            ShadowRef::unwatched()
        } else {
            self.shadow.unwrap_or(locator.shadows[lane])
        };
        // SAFETY: an allowed lane's object is live until the operation ends; see `Pattern`.
        (unsafe { shadow.get() }, self.address(locator, lane / 32, lane % 32))
    }

    /// The shadow of the one object, and the host addresses from the lowest byte to the highest, if they are at hand.
    #[inline(always)]
    pub fn span(&self, locator: &Locator, size: usize) -> Option<(&Shadow, Range<usize>)> {
        let (low, high) = match self.pattern {
            Pattern::Linear { first, step } => {
                let at = |lane: u32| first.wrapping_add((lane as usize).wrapping_mul(step));
                let (a, b) = (at(self.allowed.trailing_zeros()), at(self.allowed.checked_ilog2()?));
                (a.min(b), a.max(b))
            }
            Pattern::Spread { first, index } => {
                let spread = &locator.spreads[index];
                (first.wrapping_add_signed(spread.lowest as isize), first.wrapping_add_signed(spread.highest as isize))
            }
            Pattern::Scattered => return None,
        };
        Some((self.object()?, low..high + size))
    }

    /// The same accesses, to the bits that say which of the one object's bits are defined.
    #[inline(always)]
    pub fn in_shadow(&self) -> Option<Located> {
        let distance = self.object()?.distance_to_known()?;
        let pattern = match self.pattern {
            Pattern::Linear { first, step } => Pattern::Linear { first: first.wrapping_add(distance), step },
            Pattern::Spread { first, index } => Pattern::Spread { first: first.wrapping_add(distance), index },
            Pattern::Scattered => return None,
        };
        Some(Located { pattern, ..*self })
    }

    /// Whether the lanes touch every byte of their span.
    #[inline(always)]
    pub fn is_dense(&self, size: usize) -> bool {
        let run = self.allowed.unbounded_shr(self.allowed.trailing_zeros());
        matches!(self.pattern, Pattern::Linear { step, .. } if step == 0 || step == size && run & run.wrapping_add(1) == 0)
    }

    /// The place that all lanes share, if they do.
    #[inline(always)]
    pub fn common(&self) -> Option<Checked> {
        // SAFETY: it is the address of an allowed lane; see `Pattern`.
        if let Pattern::Linear { first, step: 0 } = self.pattern { Some(unsafe { Checked::new(first) }) } else { None }
    }

    /// A gang runs a grid-stride loop to its end alone, in steps too long for the processor to foresee. So this
    /// fetches what the same instruction will read two turns on, if it keeps its step.
    #[inline(always)]
    pub fn prefetch(&self, locator: &mut Locator, instruction: ptx::InstId, size: usize) {
        let Pattern::Linear { first, step } = self.pattern else { return };
        let latest = &mut locator.latest[instruction.index() % LATEST];
        let distance = first.wrapping_sub(std::mem::replace(latest, first));
        if step == size && (PAGE..1 << 30).contains(&distance) {
            let ahead = first.wrapping_add(2 * distance);
            (0..size * LANES).step_by(64).for_each(|offset| raw::prefetch(ahead.wrapping_add(offset)));
        }
    }

    #[inline(always)]
    pub fn lane(&self, locator: &Locator, lane: usize) -> Option<Checked> {
        let address = self.address(locator, lane / 32, lane % 32);
        // SAFETY: it is the address of an allowed lane; see `Pattern`.
        (self.allowed >> lane & 1 != 0).then(|| unsafe { Checked::new(address) })
    }

    /// Visits a warp's allowed lanes, lowest first.
    #[inline(always)]
    pub fn for_each_lane(&self, locator: &Locator, warp: usize, mut visit: impl FnMut(usize, Checked)) {
        for lane in warp_lanes(warp_mask(self.allowed, warp)) {
            // SAFETY: it is the address of an allowed lane; see `Pattern`.
            visit(lane, unsafe { Checked::new(self.address(locator, warp, lane)) });
        }
    }

    /// Like `for_each_lane`, in more code that is faster for a whole warp.
    #[inline(always)]
    pub fn for_each_lane_unrolled(&self, locator: &Locator, warp: usize, mut visit: impl FnMut(usize, Checked)) {
        let (Pattern::Spread { first, index }, u32::MAX) = (self.pattern, warp_mask(self.allowed, warp)) else {
            return self.for_each_lane(locator, warp, visit);
        };
        for (lane, &offset) in locator.spreads[index].offsets[warp].iter().enumerate() {
            // SAFETY: it is the address of an allowed lane; see `Pattern`.
            visit(lane, unsafe { Checked::new(first.wrapping_add_signed(offset as isize)) });
        }
    }

    #[inline(always)]
    fn address(&self, locator: &Locator, warp: usize, lane: usize) -> usize {
        match self.pattern {
            Pattern::Linear { first, step } => first.wrapping_add((32 * warp + lane).wrapping_mul(step)),
            Pattern::Spread { first, index } => {
                first.wrapping_add_signed(locator.spreads[index].offsets[warp][lane] as isize)
            }
            Pattern::Scattered => locator.addresses[32 * warp + lane],
        }
    }

    /// Reads a warp's values, where `T` has the size of the access. An active lane that is not allowed gets zero.
    #[inline(always)]
    pub fn read<T: Pod>(&self, locator: &Locator, warp: usize, row: &mut Row<T>) {
        let allowed = warp_mask(self.allowed, warp);
        // SAFETY: several lanes are read at once only where each of them can be; see `Pattern`.
        let at = |address| unsafe { Checked::new(address) };
        match self.pattern {
            Pattern::Linear { step, .. } if allowed == u32::MAX && step == size_of::<T>() => {
                *row = at(self.address(locator, warp, 0)).read();
            }
            Pattern::Linear { .. } if allowed == u32::MAX => {
                for (lane, value) in row.iter_mut().enumerate() {
                    *value = at(self.address(locator, warp, lane)).read();
                }
            }
            Pattern::Spread { first, index } if allowed.count_ones() > 8 => {
                let spread = &locator.spreads[index];
                let runs = row.as_chunks_mut::<RUN>().0.iter_mut().zip(spread.offsets[warp].as_chunks::<RUN>().0);
                let place = |offset: i32| at(first.wrapping_add_signed(offset as isize));
                match step_in_runs(spread.rule) {
                    Some(step) if step == size_of::<T>() => {
                        for (values, offsets) in runs {
                            *values = place(offsets[0]).read();
                        }
                    }
                    Some(0) => {
                        for (values, offsets) in runs {
                            *values = [place(offsets[0]).read(); RUN];
                        }
                    }
                    _ => {
                        for (values, offsets) in runs {
                            if has_step(offsets, size_of::<T>()) {
                                *values = place(offsets[0]).read();
                            } else {
                                for lane in 0..RUN {
                                    values[lane] = place(offsets[lane]).read();
                                }
                            }
                        }
                    }
                }
            }
            _ => {
                *row = [T::zeroed(); 32];
                self.for_each_lane(
                    locator,
                    warp,
                    #[inline(always)]
                    |lane, place| row[lane] = place.read(),
                );
            }
        }
    }

    /// Stores a warp's values for its allowed lanes, where `T` has the size of the access.
    #[inline(always)]
    pub fn write<T: Pod>(&self, locator: &Locator, warp: usize, row: &Row<T>) {
        let is_whole = warp_mask(self.allowed, warp) == u32::MAX;
        // SAFETY: several lanes are written at once only where each of them is allowed; see `Pattern`.
        let at = |address| unsafe { Checked::new(address) };
        match self.pattern {
            Pattern::Linear { step, .. } if is_whole && step == size_of::<T>() => {
                at(self.address(locator, warp, 0)).write(*row)
            }
            Pattern::Linear { .. } if is_whole => {
                for (lane, &value) in row.iter().enumerate() {
                    at(self.address(locator, warp, lane)).write(value);
                }
            }
            Pattern::Spread { first, index } if is_whole => {
                let offsets = locator.spreads[index].offsets[warp].as_chunks::<RUN>().0;
                let place = |offset: i32| at(first.wrapping_add_signed(offset as isize));
                for (values, offsets) in row.as_chunks::<RUN>().0.iter().zip(offsets) {
                    if has_step(offsets, size_of::<T>()) {
                        place(offsets[0]).write(*values);
                    } else {
                        for lane in 0..RUN {
                            place(offsets[lane]).write(values[lane]);
                        }
                    }
                }
            }
            _ => self.for_each_lane(
                locator,
                warp,
                #[inline(always)]
                |lane, place| place.write(row[lane]),
            ),
        }
    }
}

/// How far apart the lanes of every run are, if a rule tells.
#[inline(always)]
fn step_in_runs(rule: Affine) -> Option<usize> {
    (rule.shift >= RUN.ilog2()).then_some(rule.step as usize)
}

#[inline(always)]
fn has_step(offsets: &[i32; RUN], step: usize) -> bool {
    if i64::from(offsets[RUN - 1]) - i64::from(offsets[0]) != ((RUN - 1) * step) as i64 {
        return false;
    }
    let mut expected = [0; RUN];
    for (lane, offset) in expected.iter_mut().enumerate() {
        *offset = offsets[0].wrapping_add((lane * step) as i32);
    }
    *offsets == expected
}
