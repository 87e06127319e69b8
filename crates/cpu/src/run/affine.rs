//! Values that follow a rule from lane to lane, and the arithmetic that keeps to such a rule.
//!
//! Thread indices are like that, and so are the addresses that are made of them. An operation on them takes a few
//! scalar instructions for a whole gang.

use super::LANES;

/// `base + lane * step + row * jump`, wrapping at the register's width, from which all three are zero-extended.
///
/// Rows are those of a block with two dimensions, or the warps of any block.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Affine {
    pub base: u64,
    pub step: u64,
    pub jump: u64,
    /// A row has 2 to this power lanes. Zero without a jump.
    pub shift: u32,
}

const LANE_BITS: u32 = LANES.ilog2();

impl Affine {
    #[inline(always)]
    pub fn uniform(base: u64) -> Affine {
        Affine::line(base, 0)
    }

    #[inline(always)]
    pub fn line(base: u64, step: u64) -> Affine {
        Affine { base, step, jump: 0, shift: 0 }
    }

    /// `lane % 2^shift`
    #[inline(always)]
    pub fn column(shift: u32) -> Affine {
        match shift {
            0 => Affine::uniform(0),
            LANE_BITS.. => Affine::line(0, 1),
            _ => Affine { base: 0, step: 1, jump: u64::MAX << shift, shift },
        }
    }

    /// `base + lane / 2^shift`
    #[inline(always)]
    pub fn row(base: u64, shift: u32) -> Affine {
        match shift {
            0 => Affine::line(base, 1),
            LANE_BITS.. => Affine::uniform(base),
            _ => Affine { base, step: 0, jump: 1, shift },
        }
    }

    #[inline(always)]
    pub fn is_uniform(self) -> bool {
        self.step | self.jump == 0
    }

    #[inline(always)]
    pub fn at(self, lane: usize) -> u64 {
        let (lane, row) = (lane as u64, lane as u64 >> self.shift);
        self.base.wrapping_add(self.step.wrapping_mul(lane)).wrapping_add(self.jump.wrapping_mul(row))
    }

    /// Its least and greatest value as signed numbers, if none wraps.
    #[inline(always)]
    pub fn range(self) -> (i64, i64) {
        let width = (1u64 << self.shift) as i64;
        let down = (self.step as i64).wrapping_mul(width).wrapping_add(self.jump as i64);
        let (x, y) = ((self.step as i64).wrapping_mul(width - 1), down.wrapping_mul((LANES as i64 - 1) >> self.shift));
        let from_base = |x: i64, y: i64| (self.base as i64).wrapping_add(x).wrapping_add(y);
        (from_base(x.min(0), y.min(0)), from_base(x.max(0), y.max(0)))
    }

    #[inline(always)]
    pub fn plus(self, other: Affine) -> Option<Affine> {
        (self.shift == other.shift || self.shift.min(other.shift) == 0).then_some(Affine {
            base: self.base.wrapping_add(other.base),
            step: self.step.wrapping_add(other.step),
            jump: self.jump.wrapping_add(other.jump),
            shift: self.shift | other.shift,
        })
    }

    #[inline(always)]
    pub fn minus(self, other: Affine) -> Option<Affine> {
        self.plus(other.scaled(u64::MAX))
    }

    #[inline(always)]
    pub fn scaled(self, factor: u64) -> Affine {
        let Affine { base, step, jump, .. } = self;
        Affine {
            base: base.wrapping_mul(factor),
            step: step.wrapping_mul(factor),
            jump: jump.wrapping_mul(factor),
            ..self
        }
    }

    #[inline(always)]
    pub fn times(self, other: Affine) -> Option<Affine> {
        let (varying, fixed) = if self.is_uniform() { (other, self) } else { (self, other) };
        fixed.is_uniform().then(|| varying.scaled(fixed.base))
    }

    /// For a value whose bits are those of its base with the lane's number in between, where that number begins.
    #[inline(always)]
    fn place_of_lane(self) -> Option<u32> {
        let at = self.step.trailing_zeros();
        let is_field = self.jump == 0 && self.step.is_power_of_two() && at + LANE_BITS < 32;
        (is_field && (self.base >> at).is_multiple_of(LANES as u64)).then_some(at)
    }

    /// For masks that keep the low or the high bits of the lane's number.
    #[inline(always)]
    pub fn and(self, other: Affine) -> Option<Affine> {
        let (varying, mask) = if self.is_uniform() { (other, self) } else { (self, other) };
        let at = varying.place_of_lane().filter(|_| mask.is_uniform())?;
        let kept = (mask.base >> at) % LANES as u64;
        let lanes = match (kept.trailing_ones(), kept.trailing_zeros()) {
            (ones, _) if kept >> ones == 0 => Affine::column(ones),
            (_, zeros) if kept + (1 << zeros) == LANES as u64 => Affine::row(0, zeros).scaled(1 << zeros),
            _ => return None,
        };
        Some(Affine { base: varying.base & mask.base, ..lanes.scaled(1 << at) })
    }

    /// For a 32-bit value, signed or not.
    #[inline(always)]
    pub fn shifted_right(self, by: Affine) -> Option<Affine> {
        let at = self.place_of_lane().filter(|_| by.is_uniform() && by.base < 32 && self.base >> 31 == 0)?;
        Some(match (by.base as u32).checked_sub(at) {
            Some(shift) => Affine::row(self.base >> by.base, shift),
            None => Affine::line(self.base >> by.base, self.step >> by.base),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(affine: Affine) -> impl Iterator<Item = u32> {
        (0..LANES).map(move |lane| affine.at(lane) as u32)
    }

    #[test]
    fn masks_and_shifts_give_each_lane_its_own_result() {
        let (mut dice, mut answers) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let own = Affine::line((dice.u32(..) << dice.u32(..16)).into(), 1 << dice.u32(..6));
            let mask = (u32::MAX >> dice.u32(..32) << dice.u32(..9)) ^ (dice.u32(..2) << dice.u32(..32));
            let by = dice.u32(..34);
            if let Some(result) = own.and(Affine::uniform(mask.into())) {
                assert!(values(result).eq(values(own).map(|value| value & mask)), "{own:?} & {mask:#x}");
                answers += 1;
            }
            if let Some(result) = own.shifted_right(Affine::uniform(by.into())) {
                assert!(values(result).eq(values(own).map(|value| value >> by)), "{own:?} >> {by}");
                assert!(values(result).eq(values(own).map(|value| (value as i32 >> by) as u32)), "{own:?} >> {by}");
                answers += 1;
            }
        }
        assert!(answers > 5000, "{answers}");
    }

    #[test]
    fn the_range_is_that_of_the_lanes() {
        let mut dice = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (shift, [base, across, down]) = (dice.u32(..9), [(); 3].map(|()| dice.i64(-99..99) as u64));
            let rows = Affine::row(0, shift).scaled(down);
            let own = Affine { base, ..Affine::column(shift).scaled(across).plus(rows).unwrap() };
            let all = || (0..LANES).map(|lane| own.at(lane) as i64);
            assert_eq!(own.range(), (all().min().unwrap(), all().max().unwrap()), "{own:?}");
        }
    }
}
