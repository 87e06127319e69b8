//! Single and double precision (PTX ISA, "Floating-Point Instructions").
//!
//! Rounding to nearest uses the host's arithmetic; the other modes use software floats. Approximate instructions
//! give the correctly rounded or the host library's result, which is within their stated error.

use ptx::{Instruction, Mnemonic, Opcode, Type};
use rustc_apfloat::ieee::{Double, Single};
use rustc_apfloat::{Float, Round};

use super::lanewise::{Lane, binary, scalar, ternary, unary};
use super::{simple, type_of, wrong_type};
use crate::code::Handler;
use crate::lower::{Lowering, Result};

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    use Opcode::*;
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    let sources = match mnemonic.opcode {
        Mad | Fma => 3,
        Add | Sub | Mul | Div | Min | Max | Copysign => 2,
        _ => 1,
    };
    let run = match ty {
        Type::F32 => single(mnemonic),
        Type::F64 => double(mnemonic),
        _ => return wrong_type(),
    };
    simple(lowering, instruction, run, ty, &[ty; 3][..sources])
}

pub fn rounding(mnemonic: &Mnemonic) -> Round {
    match mnemonic.which(&["rz", "rzi", "rm", "rmi", "rp", "rpi", "rna"]) {
        Some("rz" | "rzi") => Round::TowardZero,
        Some("rm" | "rmi") => Round::TowardNegative,
        Some("rp" | "rpi") => Round::TowardPositive,
        Some(_) => Round::NearestTiesToAway,
        None => Round::NearestTiesToEven,
    }
}

#[inline(always)]
pub fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

/// Every single-precision NaN that hardware computes has the same bits.
#[inline(always)]
pub fn canonical(value: f32) -> f32 {
    if value.is_nan() { f32::from_bits(0x7FFF_FFFF) } else { value }
}

/// What `min` and `max` share in every precision. Doubles hold all the narrower values exactly.
#[derive(Clone, Copy)]
pub struct Extremum {
    is_max: bool,
    keeps_nan: bool,
    of_magnitudes: bool,
}

impl Extremum {
    pub fn new(mnemonic: &Mnemonic) -> Extremum {
        Extremum {
            is_max: mnemonic.opcode == Opcode::Max,
            keeps_nan: mnemonic.has("NaN"),
            of_magnitudes: mnemonic.has("abs"),
        }
    }

    pub fn of(self, a: f64, b: f64) -> f64 {
        if self.of_magnitudes {
            let sign = if a.is_sign_negative() == b.is_sign_negative() { 1.0 } else { -1.0 };
            return Extremum { of_magnitudes: false, ..self }.of(a.abs(), b.abs()).copysign(sign);
        }
        match (a.is_nan(), b.is_nan()) {
            (false, false) => {
                if a.total_cmp(&b).is_gt() == self.is_max {
                    a
                } else {
                    b
                }
            }
            (true, _) => {
                if self.keeps_nan {
                    a
                } else {
                    b
                }
            }
            (false, true) => {
                if self.keeps_nan {
                    b
                } else {
                    a
                }
            }
        }
    }
}

/// Builds the vectorised handlers that both precisions have. Inputs pass through `$enter`, results through `$leave`.
macro_rules! nearest {
    ($opcode:expr, $T:ty, $enter:expr, $leave:expr) => {{
        let (enter, leave) = ($enter, $leave);
        match $opcode {
            Opcode::Add => Some(binary(move |a: $T, b: $T| leave(enter(a) + enter(b)))),
            Opcode::Sub => Some(binary(move |a: $T, b: $T| leave(enter(a) - enter(b)))),
            Opcode::Mul => Some(binary(move |a: $T, b: $T| leave(enter(a) * enter(b)))),
            Opcode::Div => Some(binary(move |a: $T, b: $T| leave(enter(a) / enter(b)))),
            Opcode::Mad | Opcode::Fma => {
                Some(ternary(move |a: $T, b: $T, c: $T| leave(enter(a).mul_add(enter(b), enter(c)))))
            }
            Opcode::Rcp => Some(unary(move |a: $T| leave(1.0 / enter(a)))),
            Opcode::Sqrt => Some(unary(move |a: $T| leave(enter(a).sqrt()))),
            Opcode::Rsqrt => Some(unary(move |a: $T| leave(1.0 / enter(a).sqrt()))),
            Opcode::Neg => Some(unary(move |a: $T| -enter(a))),
            Opcode::Abs => Some(unary(move |a: $T| enter(a).abs())),
            Opcode::Copysign => Some(binary(|sign: $T, a: $T| a.copysign(sign))),
            // Equal values differ at most in the sign of zero, and -0 is the lesser.
            Opcode::Min => Some(binary(move |a: $T, b: $T| {
                let (a, b) = (enter(a), enter(b));
                if a == b { <$T>::from_bits(a.to_bits() | b.to_bits()) } else { leave(a.min(b)) }
            })),
            Opcode::Max => Some(binary(move |a: $T, b: $T| {
                let (a, b) = (enter(a), enter(b));
                if a == b { <$T>::from_bits(a.to_bits() & b.to_bits()) } else { leave(a.max(b)) }
            })),
            _ => None,
        }
    }};
}

fn single(mnemonic: &Mnemonic) -> Handler {
    let (opcode, round, ftz, sat) = (mnemonic.opcode, rounding(mnemonic), mnemonic.has("ftz"), mnemonic.has("sat"));
    let tidy = move |value: f32| if ftz { flush(value) } else { value };
    let approximation: Option<fn(f32) -> f32> = match opcode {
        Opcode::Sin => Some(f32::sin),
        Opcode::Cos => Some(f32::cos),
        Opcode::Lg2 => Some(f32::log2),
        Opcode::Ex2 => Some(f32::exp2),
        Opcode::Tanh => Some(f32::tanh),
        _ => None,
    };
    if let Some(function) = approximation {
        return unary(move |a| canonical(tidy(function(tidy(a)))));
    }
    let is_plain = mnemonic.which(&["sat", "NaN", "abs"]).is_none();
    let fast = match is_plain && round == Round::NearestTiesToEven {
        false if is_plain && opcode == Opcode::Fma => {
            Some(ternary(move |a, b, c| canonical(tidy(directed_fma([tidy(a), tidy(b), tidy(c)], round)))))
        }
        true if ftz => nearest!(opcode, f32, flush, |value| canonical(flush(value))),
        true => nearest!(opcode, f32, |value: f32| value, canonical),
        false => None,
    };
    let extremum = Extremum::new(mnemonic);
    fast.unwrap_or_else(|| {
        scalar(move |inputs| {
            let [a, b, c, ..] = inputs.map(|bits| tidy(f32::from_lane(bits)));
            let result = match opcode {
                Opcode::Min | Opcode::Max => extremum.of(a.into(), b.into()) as f32,
                _ => f32::from_bits(rounded::<Single>(
                    opcode,
                    round,
                    [a, b, c].map(|v| v.to_bits().into()),
                    a.sqrt().to_bits().into(),
                ) as u32),
            };
            canonical(if sat { saturated(tidy(result).into()) as f32 } else { tidy(result) }).to_bits().into()
        })
    })
}

/// `expf` and its kin round downwards on the way, so this must not take software floats.
#[inline(always)]
fn directed_fma(inputs: [f32; 3], round: Round) -> f32 {
    // The product is exact in double precision, and `lost` is exactly what the sum drops.
    let (product, addend) = (f64::from(inputs[0]) * f64::from(inputs[1]), f64::from(inputs[2]));
    let sum = product + addend;
    let lost = (product - (sum - (sum - product))) + (addend - (sum - product));
    let nearest = sum as f32;
    let excess = if f64::from(nearest) == sum { -lost } else { f64::from(nearest) - sum };
    match round {
        Round::TowardNegative if sum == 0.0 => -((-product - addend) as f32),
        Round::TowardNegative if excess > 0.0 => nearest.next_down(),
        Round::TowardPositive if excess < 0.0 => nearest.next_up(),
        Round::TowardZero if excess > 0.0 && sum > 0.0 => nearest.next_down(),
        Round::TowardZero if excess < 0.0 && sum < 0.0 => nearest.next_up(),
        _ => nearest,
    }
}

fn double(mnemonic: &Mnemonic) -> Handler {
    let (opcode, round) = (mnemonic.opcode, rounding(mnemonic));
    let fast =
        (round == Round::NearestTiesToEven).then(|| nearest!(opcode, f64, |value: f64| value, |value: f64| value));
    fast.flatten().unwrap_or_else(|| {
        scalar(move |[a, b, c, ..]| {
            rounded::<Double>(opcode, round, [a, b, c].map(u128::from), f64::from_bits(a).sqrt().to_bits().into())
                as u64
        })
    })
}

/// Clamps to [0, 1]; NaN and -0 become 0.
pub fn saturated(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// An exact operation in any rounding mode. `root` is the first input's square root, rounded to nearest.
fn rounded<F: Float>(opcode: Opcode, round: Round, inputs: [u128; 3], root: u128) -> u128 {
    let [a, b, c] = inputs.map(F::from_bits);
    let result = match opcode {
        Opcode::Add => a.add_r(b, round).value,
        Opcode::Sub => a.sub_r(b, round).value,
        Opcode::Mul => a.mul_r(b, round).value,
        Opcode::Div => a.div_r(b, round).value,
        Opcode::Rcp => F::from_u128(1).value.div_r(a, round).value,
        Opcode::Sqrt => {
            // Rounding the square upwards shows whether the nearest root was too high, and downwards too low.
            let root = F::from_bits(root);
            match round {
                Round::TowardZero | Round::TowardNegative if root.mul_r(root, Round::TowardPositive).value > a => {
                    root.next_down().value
                }
                Round::TowardPositive if root.mul_r(root, Round::TowardZero).value < a => root.next_up().value,
                _ => root,
            }
        }
        _ => a.mul_add_r(b, c, round).value,
    };
    result.to_bits()
}
