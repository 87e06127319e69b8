//! How far an approximate result may be from the recorded one.
//!
//! The ISA bounds the GPU's distance from the true value. An engine gives that value, rounded, so it gets half a unit
//! in the last place on top.

use std::f64::consts::PI;

use crate::format::Format;

/// Errors are given as powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    Ulps(u64),
    Relative(f64),
    Absolute(f64),
    Sine,
    Logarithm,
    /// For a sum of this many terms, each below one: a unit of the largest possible sum, at this precision.
    Sum(usize, u32),
}

impl Tolerance {
    /// `input` is the first operand. NaNs, and the signs of zeros, must be the same.
    pub fn admits(self, format: Format, input: f64, recorded: u64, found: u64) -> bool {
        let (wanted, got) = (format.decode(recorded), format.decode(found));
        if recorded == found || wanted.is_nan() || got.is_nan() {
            return recorded == found;
        }
        let rounding = (format.decode(found ^ 1) - got).abs() / 2.0;
        let bound = match self {
            Tolerance::Sine if input.abs() > 100.0 * PI => return true,
            Tolerance::Sum(terms, precision) => terms as f64 / f64::from(precision).exp2(),
            _ if wanted == got => return false,
            Tolerance::Ulps(count) => return recorded.abs_diff(found) <= count,
            _ if recorded.abs_diff(found) == 1 => return true,
            Tolerance::Relative(power) => power.exp2() * got.abs(),
            Tolerance::Absolute(power) => power.exp2(),
            Tolerance::Sine => f64::exp2(if input.abs() <= 2.0 * PI { -20.5 } else { -14.7 }),
            Tolerance::Logarithm => (-22f64).exp2() * got.abs().max(1.0),
        };
        got.is_finite() && (wanted - got).abs() <= bound + rounding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(tolerance: Tolerance, recorded: f32, found: f32) -> bool {
        tolerance.admits(Format::F32, 1.0, recorded.to_bits().into(), found.to_bits().into())
    }

    #[test]
    fn a_bound_holds_on_both_sides() {
        assert!(admits(Tolerance::Ulps(1), 1.0, 1f32.next_down()));
        assert!(!admits(Tolerance::Ulps(1), 1f32.next_up(), 1f32.next_down()));
        assert!(admits(Tolerance::Relative(-11.0), 1000.0, 1000.4));
        assert!(!admits(Tolerance::Relative(-11.0), 1000.0, 999.4));
    }

    #[test]
    fn no_bound_excuses_a_wrong_special_value() {
        for (recorded, found) in [(0.0, -0.0), (1.0, f32::INFINITY), (f32::NAN, 1.0), (f32::NAN, -f32::NAN)] {
            assert!(!admits(Tolerance::Relative(-1.0), recorded, found), "{recorded} {found}");
        }
    }
}
