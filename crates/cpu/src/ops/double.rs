//! Double precision (PTX ISA, "Floating-Point Instructions").
//!
//! A NaN among the operands is handed on, made quiet. Of several, hardware takes the second, then the third, then the
//! first, but in a division the first. An invalid operation gives the NaN that x86 gives too.

use ptx::{Mnemonic, Opcode};
use rustc_apfloat::Round;
use rustc_apfloat::ieee::Double;

use super::float::{rounded, rounding};
use super::lanewise::{binary, scalar, ternary, unary};
use crate::code::Handler;

const INVALID: u64 = 0xFFF8 << 48;

pub fn handler(mnemonic: &Mnemonic) -> Handler {
    let (opcode, round) = (mnemonic.opcode, rounding(mnemonic));
    match opcode {
        Opcode::Rcp if mnemonic.has("approx") => unary(|a| coarse(a, f64::recip)),
        Opcode::Rsqrt if mnemonic.has("ftz") => unary(|a| coarse(a, |a| a.sqrt().recip())),
        _ if round != Round::NearestTiesToEven => scalar(move |[a, b, c, ..]| directed(opcode, round, [a, b, c])),
        Opcode::Add => binary(|a: f64, b| unless_nan(b, a + b)),
        Opcode::Sub => binary(|a: f64, b| unless_nan(b, a - b)),
        Opcode::Mul => binary(|a: f64, b| unless_nan(b, a * b)),
        Opcode::Div => binary(|a: f64, b: f64| a / b),
        Opcode::Mad | Opcode::Fma => ternary(multiply_add),
        Opcode::Rcp => unary(f64::recip),
        Opcode::Sqrt => unary(f64::sqrt),
        Opcode::Rsqrt => unary(|a: f64| a.sqrt().recip()),
        Opcode::Neg => unary(|a: f64| unless_nan(a, -a)),
        Opcode::Abs => unary(|a: f64| unless_nan(a, a.abs())),
        // Equal values differ at most in the sign of zero, and -0 is the lesser.
        Opcode::Min => binary(|a: f64, b: f64| match a == b {
            true => f64::from_bits(a.to_bits() | b.to_bits()),
            false => {
                if a.is_nan() {
                    unless_nan(b, b)
                } else {
                    a.min(b)
                }
            }
        }),
        Opcode::Max => binary(|a: f64, b: f64| match a == b {
            true => f64::from_bits(a.to_bits() & b.to_bits()),
            false => {
                if a.is_nan() {
                    unless_nan(b, b)
                } else {
                    a.max(b)
                }
            }
        }),
        _ => binary(|sign: f64, a: f64| a.copysign(sign)),
    }
}

#[inline(always)]
pub fn multiply_add(a: f64, b: f64, c: f64) -> f64 {
    unless_nan(b, unless_nan(c, a.mul_add(b, c)))
}

#[inline(always)]
pub fn unless_nan(operand: f64, result: f64) -> f64 {
    f64::from_bits(if operand.is_nan() { operand.to_bits() | 1 << 51 } else { result.to_bits() })
}

/// With software floats. Operands that the operation does not have are zero.
pub fn directed(opcode: Opcode, round: Round, [a, b, c]: [u64; 3]) -> u64 {
    let (opcode, a, b) = if opcode == Opcode::Rcp { (Opcode::Div, 1f64.to_bits(), a) } else { (opcode, a, b) };
    let root = f64::from_bits(a).sqrt().to_bits();
    let result = rounded::<Double>(opcode, round, [a, b, c].map(u128::from), root.into()) as u64;
    let result = f64::from_bits(if f64::from_bits(result).is_nan() { INVALID } else { result });
    let by_rank = if opcode == Opcode::Div { [b, c, a] } else { [a, c, b] };
    by_rank.into_iter().fold(result, |result, bits| unless_nan(f64::from_bits(bits), result)).to_bits()
}

/// Only the upper words of the operand and the result count, and subnormals are flushed.
fn coarse(bits: u64, function: impl Fn(f64) -> f64) -> u64 {
    let cut = |bits: u64| bits & if bits << 1 >> 53 == 0 { 1 << 63 } else { u64::MAX << 32 };
    let result = function(f64::from_bits(cut(bits)));
    if result.is_nan() { 0x7FFF_FFFF << 32 } else { cut(result.to_bits() + (1 << 31)) }
}
