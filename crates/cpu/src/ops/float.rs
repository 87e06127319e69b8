//! Single precision, and what the other precisions share with it (PTX ISA, "Floating-Point Instructions").
//!
//! Rounding to nearest uses the host's arithmetic; the other modes use software floats. Approximate instructions
//! give the correctly rounded or the host library's result, which is within their stated error.

use ptx::{Instruction, Mnemonic, Opcode, Type};
use rustc_apfloat::ieee::Single;
use rustc_apfloat::{Float, Round};

use super::lanewise::{Lane, binary, scalar, ternary, unary};
use super::{double, half, simple, type_of, wrong_type};
use crate::code::Handler;
use crate::lower::{Lowering, Result};

const NAN: u32 = 0x7FFF_FFFF;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    use Opcode::*;
    let (run, ty) = (floating(&instruction.mnemonic)?, type_of(instruction)?);
    let sources = match instruction.opcode() {
        Mad | Fma => 3,
        Add | Sub | Mul | Div | Min | Max | Copysign => 2,
        _ => 1,
    };
    simple(lowering, instruction, run, ty, &[ty; 3][..sources])
}

/// The handler for arithmetic in any precision.
pub fn floating(mnemonic: &Mnemonic) -> Result<Handler> {
    match mnemonic.types[..] {
        [Type::F32] => Ok(single(mnemonic)),
        [Type::F64] => Ok(double::handler(mnemonic)),
        [ty] => half::handler(mnemonic, ty),
        _ => wrong_type(),
    }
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
    if value.is_nan() { f32::from_bits(NAN) } else { value }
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

/// Vectorised handlers that round to nearest. Inputs and results pass through `$tidy`.
///
/// Hardware flushes a result that would be subnormal if exponents had no lower limit, even if it rounds up to a normal
/// number. Twice the result shows that, and `$keep` is given it.
macro_rules! nearest {
    ($opcode:expr, $tidy:expr, $keep:expr) => {{
        let (tidy, keep) = ($tidy, $keep);
        let leave = move |value| canonical(tidy(value));
        match $opcode {
            Opcode::Add => binary(move |a, b| leave(tidy(a) + tidy(b))),
            Opcode::Sub => binary(move |a, b| leave(tidy(a) - tidy(b))),
            Opcode::Mul => binary(move |a, b| canonical(keep(tidy(a) * tidy(b), 2.0 * tidy(a) * tidy(b)))),
            Opcode::Div => binary(move |a, b| canonical(keep(tidy(a) / tidy(b), 2.0 * tidy(a) / tidy(b)))),
            Opcode::Mad | Opcode::Fma => ternary(move |a, b, c| {
                let (a, b, c): (f32, f32, f32) = (tidy(a), tidy(b), tidy(c));
                canonical(keep(a.mul_add(b, c), (2.0 * a).mul_add(b, 2.0 * c)))
            }),
            Opcode::Rcp => unary(move |a| leave(1.0 / tidy(a))),
            // The compiler would take any NaN for that of a root, so this one is made from bits.
            Opcode::Sqrt => {
                unary(move |a| if tidy(a) >= 0.0 { f32::abs(tidy(a)).sqrt().copysign(a).to_bits() } else { NAN })
            }
            Opcode::Rsqrt => unary(move |a| leave(1.0 / f32::sqrt(tidy(a)))),
            Opcode::Neg => unary(move |a| canonical(-tidy(a))),
            Opcode::Abs => unary(move |a| canonical(f32::abs(tidy(a)))),
            // Equal values differ at most in the sign of zero, and -0 is the lesser.
            Opcode::Min => binary(move |a, b| {
                let (a, b): (f32, f32) = (tidy(a), tidy(b));
                if a == b { f32::from_bits(a.to_bits() | b.to_bits()) } else { canonical(a.min(b)) }
            }),
            Opcode::Max => binary(move |a, b| {
                let (a, b): (f32, f32) = (tidy(a), tidy(b));
                if a == b { f32::from_bits(a.to_bits() & b.to_bits()) } else { canonical(a.max(b)) }
            }),
            _ => binary(|sign: f32, a: f32| a.copysign(sign)),
        }
    }};
}

/// Flushes a result, by twice its value.
#[inline(always)]
pub fn flush_by(result: f32, doubled: f32) -> f32 {
    if doubled.abs() < 2.0 * f32::MIN_POSITIVE { 0f32.copysign(result) } else { result }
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
    match (opcode, mnemonic.which(&["sat", "NaN", "abs"]), round) {
        // It multiplies by the reciprocal, which is zero if it would be subnormal.
        (Opcode::Div, ..) if mnemonic.has("approx") => binary(move |a: f32, b: f32| {
            let divisor = if b.abs() > 1.0 / f32::MIN_POSITIVE { f32::INFINITY.copysign(b) } else { tidy(b) };
            canonical(tidy(tidy(a) / divisor))
        }),
        (_, None, Round::NearestTiesToEven) if ftz => nearest!(opcode, flush, flush_by),
        (_, None, Round::NearestTiesToEven) => nearest!(opcode, |value: f32| value, |result: f32, _: f32| result),
        (Opcode::Fma, None, _) => ternary(move |a, b, c| {
            let [a, b, c] = [tidy(a), tidy(b), tidy(c)];
            let result = directed_fma([a, b, c], round);
            canonical(if ftz { flush_by(result, directed_fma([2.0 * a, b, 2.0 * c], round)) } else { result })
        }),
        _ => {
            let extremum = Extremum::new(mnemonic);
            let exact = move |opcode, inputs: [f32; 3]| {
                let (inputs, root) = (inputs.map(|value| value.to_bits().into()), inputs[0].sqrt().to_bits().into());
                f32::from_bits(rounded::<Single>(opcode, round, inputs, root) as u32)
            };
            scalar(move |inputs| {
                let [a, b, c, ..] = inputs.map(|bits| tidy(f32::from_lane(bits)));
                let (opcode, a, b) = if opcode == Opcode::Rcp { (Opcode::Div, 1.0, a) } else { (opcode, a, b) };
                let result = match opcode {
                    Opcode::Min | Opcode::Max => extremum.of(a.into(), b.into()) as f32,
                    _ => exact(opcode, [a, b, c]),
                };
                let is_doubtful = ftz && result.abs() == f32::MIN_POSITIVE;
                let result = match opcode {
                    Opcode::Mul | Opcode::Div | Opcode::Mad | Opcode::Fma if is_doubtful => {
                        flush_by(result, exact(opcode, [2.0 * a, b, 2.0 * c]))
                    }
                    _ => tidy(result),
                };
                canonical(if sat { saturated(result.into()) as f32 } else { result }).to_bits().into()
            })
        }
    }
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

/// Clamps to [0, 1]; NaN and -0 become 0.
pub fn saturated(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// An exact operation in any rounding mode. `root` is the first input's square root, rounded to nearest.
pub fn rounded<F: Float>(opcode: Opcode, round: Round, inputs: [u128; 3], root: u128) -> u128 {
    let [a, b, c] = inputs.map(F::from_bits);
    let result = match opcode {
        Opcode::Add => a.add_r(b, round).value,
        Opcode::Sub => a.sub_r(b, round).value,
        Opcode::Mul => a.mul_r(b, round).value,
        Opcode::Div => a.div_r(b, round).value,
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
