//! Half precision and bfloat16, single or in pairs (PTX ISA, "Half Precision Floating-Point Instructions").

use std::hint::select_unpredictable;

use definedness::Rule;
use ptx::{Mnemonic, Opcode, Type};

use super::float::{Extremum, saturated};
use super::lanewise::{binary, scalar, ternary, unary};
use super::wrong_type;
use crate::code::Handler;
use crate::lower::Result;

/// An inexact sum gets an odd last bit, so that rounding it again is as good as rounding once.
macro_rules! sum_to_odd {
    ($T:ty, $a:expr, $b:expr) => {{
        let (a, b): ($T, $T) = ($a, $b);
        let sum = a + b;
        let lost = (a - (sum - (sum - a))) + (b - (sum - a));
        let toward_zero =
            select_unpredictable((lost < 0.0) == (sum < 0.0), sum.to_bits(), sum.to_bits().wrapping_sub(1));
        select_unpredictable(lost.abs() > 0.0, <$T>::from_bits(toward_zero | 1), sum)
    }};
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Half,
    Brain,
}

impl Format {
    /// The format of a type, and whether the type holds two values.
    pub fn of(ty: Type) -> Option<(Format, bool)> {
        match ty {
            Type::F16 | Type::F16x2 => Some((Format::Half, ty == Type::F16x2)),
            Type::Bf16 | Type::Bf16x2 => Some((Format::Brain, ty == Type::Bf16x2)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Format::Half => from_half(bits as u32).into(),
            Format::Brain => from_brain(bits as u32).into(),
        }
    }

    /// Rounds to nearest.
    #[inline(always)]
    pub fn bits(self, value: f64) -> u64 {
        // Rounding to odd on the way through single precision avoids rounding twice.
        let (near, bits) = (f64::from(value as f32).abs(), (value as f32).to_bits());
        let single = f32::from_bits((bits - u32::from(near > value.abs())) | u32::from(near != value.abs()));
        match self {
            Format::Half => to_half(single).into(),
            Format::Brain => to_brain(single).into(),
        }
    }

    /// Single precision holds any product of halves, but not of `bf16`.
    #[inline(always)]
    fn multiply_add(self, a: u32, b: u32, c: u32) -> u32 {
        match self {
            Format::Half => to_half(sum_to_odd!(f32, from_half(a) * from_half(b), from_half(c))),
            Format::Brain => {
                self.bits(sum_to_odd!(f64, self.value(a.into()) * self.value(b.into()), self.value(c.into()))) as u32
            }
        }
    }

    fn fraction_bits(self) -> u32 {
        if self == Format::Half { 10 } else { 7 }
    }

    /// Replaces a subnormal with zero of the same sign.
    pub fn flush(self, bits: u64) -> u64 {
        let exponent = if self == Format::Half { 0x7C00 } else { 0x7F80 };
        if bits & exponent == 0 { bits & 0x8000 } else { bits }
    }
}

const NAN: u32 = 0x7FFF;
/// The NaN with which a tensor copy fills what lies outside the tensor.
const OUT_OF_BOUNDS: u16 = 0x7FF7;

// The four conversions have no branches, so that loops over lanes vectorise. They ignore a word's upper half.

#[inline(always)]
pub fn from_half(bits: u32) -> f32 {
    let shifted = (bits & 0x7FFF) << 13;
    // Below the smallest normal value, the implied leading bit is taken away again.
    let normal = f32::from_bits(shifted + (112 << 23));
    let subnormal = f32::from_bits(shifted + (113 << 23)) - f32::from_bits(113 << 23);
    let finite = select_unpredictable(bits & 0x7C00 == 0, subnormal, normal).to_bits();
    let magnitude = select_unpredictable(bits & 0x7C00 == 0x7C00, shifted | 0x7F80_0000, finite);
    f32::from_bits(magnitude | (bits & 0x8000) << 16)
}

#[inline(always)]
fn from_brain(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

/// Rounds to nearest.
#[inline(always)]
pub fn to_half(value: f32) -> u32 {
    let magnitude = value.abs().to_bits();
    let normal = (magnitude.wrapping_sub(112 << 23).wrapping_add(0xFFF + (magnitude >> 13 & 1)) >> 13).min(0x7C00);
    // Next to one half, single precision has the spacing of the subnormal values.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let rounded = select_unpredictable(magnitude < 113 << 23, subnormal, normal);
    select_unpredictable(value.is_nan(), NAN, rounded | value.to_bits() >> 31 << 15)
}

/// Rounds to nearest.
#[inline(always)]
pub fn to_brain(value: f32) -> u32 {
    let bits = value.to_bits();
    select_unpredictable(value.is_nan(), NAN, bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16)
}

/// Vectorised arithmetic on pairs. For one operation, single precision is wide enough for rounding twice to be exact.
fn common(opcode: Opcode, format: Format, is_pair: bool) -> Option<Handler> {
    macro_rules! pairs {
        ($from:ident, $to:ident, $operator:tt) => {
            binary(|a: u32, b: u32| $to($from(a >> 16) $operator $from(b >> 16)) << 16 | $to($from(a) $operator $from(b)))
        };
    }
    macro_rules! fused {
        ($format:expr, $is_pair:literal) => {
            ternary(
                #[inline(always)]
                |a: u32, b: u32, c: u32| {
                    let high = if $is_pair { $format.multiply_add(a >> 16, b >> 16, c >> 16) } else { 0 };
                    high << 16 | $format.multiply_add(a, b, c)
                },
            )
        };
    }
    macro_rules! negated {
        ($from:ident, $to:ident) => {
            unary(|a: u32| $to(-$from(a >> 16)) << 16 | $to(-$from(a)))
        };
    }
    Some(match (opcode, format) {
        (Opcode::Fma, Format::Half) if is_pair => fused!(Format::Half, true),
        (Opcode::Fma, Format::Half) => fused!(Format::Half, false),
        (Opcode::Fma, Format::Brain) if is_pair => fused!(Format::Brain, true),
        (Opcode::Fma, Format::Brain) => fused!(Format::Brain, false),
        (Opcode::Neg, Format::Half) => negated!(from_half, to_half),
        (Opcode::Neg, Format::Brain) => negated!(from_brain, to_brain),
        (Opcode::Add, Format::Half) => pairs!(from_half, to_half, +),
        (Opcode::Sub, Format::Half) => pairs!(from_half, to_half, -),
        (Opcode::Mul, Format::Half) => pairs!(from_half, to_half, *),
        (Opcode::Add, Format::Brain) => pairs!(from_brain, to_brain, +),
        (Opcode::Sub, Format::Brain) => pairs!(from_brain, to_brain, -),
        (Opcode::Mul, Format::Brain) => pairs!(from_brain, to_brain, *),
        _ => return None,
    })
}

pub fn handler(mnemonic: &Mnemonic, ty: Type) -> Result<Handler> {
    use Opcode::*;
    let (Some((format, is_pair)), Add | Sub | Mul | Fma | Neg | Abs | Min | Max | Ex2 | Tanh) =
        (Format::of(ty), mnemonic.opcode)
    else {
        return wrong_type();
    };
    let (opcode, extremum) = (mnemonic.opcode, Extremum::new(mnemonic));
    let [ftz, sat, relu, oob] = ["ftz", "sat", "relu", "oob"].map(|name| mnemonic.has(name));
    let tidy = move |bits| if ftz { format.flush(bits) } else { bits };
    let one = move |inputs: [u64; 3]| {
        if oob && inputs[..2].iter().any(|&bits| bits as u16 == OUT_OF_BOUNDS) {
            return 0;
        }
        let [a, b, c] = inputs.map(|bits| format.value(tidy(bits)));
        let result = match opcode {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Fma => sum_to_odd!(f64, a * b, c),
            Neg => -a,
            Abs => a.abs(),
            Ex2 => a.exp2(),
            Tanh => a.tanh(),
            _ => extremum.of(a, b),
        };
        // As in single precision, twice the result decides whether it is flushed.
        let is_tiny = ftz && format.bits(2.0 * result) & 0x7FFF < 2 << format.fraction_bits();
        let result = if is_tiny { 0f64.copysign(result) } else { result };
        tidy(format.bits(if sat {
            saturated(result)
        } else if relu && result <= 0.0 {
            0.0
        } else {
            result
        }))
    };
    let run =
        scalar(move |[a, b, c, ..]| one([a, b, c]) | if is_pair { one([a >> 16, b >> 16, c >> 16]) << 16 } else { 0 });
    let run = common(opcode, format, is_pair).filter(|_| !(ftz || sat || relu || oob)).unwrap_or(run);
    Ok(if is_pair { run.by(Rule::Parts(16)) } else { run })
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn conversions_agree_with_the_half_crate_around_every_value_and_every_tie() {
        for bits in 0..=u16::MAX {
            let (own, expected) = (from_half(bits.into()), f16::from_bits(bits).to_f32());
            assert!(own.to_bits() == expected.to_bits() || own.is_nan() && expected.is_nan(), "{bits:#x}");
            let next = f16::from_bits(bits.wrapping_add(1)).to_f32().clamp(-65536.0, 65536.0);
            let ties = [expected.midpoint(next), f32::from_bits(u32::from(bits) << 16 | 0x8000)];
            let near = ties.into_iter().flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
            for value in near.chain([expected]).filter(|value| !value.is_nan()) {
                assert_eq!(to_half(value) as u16, f16::from_f32(value).to_bits(), "{value}");
                assert_eq!(to_brain(value) as u16, bf16::from_f32(value).to_bits(), "{value}");
            }
        }
    }
}
