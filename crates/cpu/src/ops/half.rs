//! Half precision and bfloat16, single or in pairs (PTX ISA, "Half Precision Floating-Point Instructions").

use half::{bf16, f16};
use ptx::{Instruction, Opcode, Type};

use super::float::{Extremum, saturated};
use super::lanewise::scalar;
use super::{simple, type_of, wrong_type};
use crate::lower::{Lowering, Result};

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

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Format::Half => f16::from_bits(bits as u16).to_f32().into(),
            Format::Brain => bf16::from_bits(bits as u16).to_f32().into(),
        }
    }

    /// Rounds to nearest.
    pub fn bits(self, value: f64) -> u64 {
        // Rounding to odd on the way through single precision avoids rounding twice.
        let mut single = value as f32;
        if f64::from(single) != value && single.to_bits() & 1 == 0 {
            single = if f64::from(single) < value { single.next_up() } else { single.next_down() };
        }
        match self {
            _ if value.is_nan() => 0x7FFF,
            Format::Half => f16::from_f32(single).to_bits().into(),
            Format::Brain => bf16::from_f32(single).to_bits().into(),
        }
    }

    /// Replaces a subnormal with zero of the same sign.
    pub fn flush(self, bits: u64) -> u64 {
        let exponent = if self == Format::Half { 0x7C00 } else { 0x7F80 };
        if bits & exponent == 0 { bits & 0x8000 } else { bits }
    }
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    let Some((format, is_pair)) = Format::of(ty) else { return wrong_type() };
    let (opcode, extremum) = (mnemonic.opcode, Extremum::new(mnemonic));
    let (ftz, sat, relu) = (mnemonic.has("ftz"), mnemonic.has("sat"), mnemonic.has("relu"));
    let tidy = move |bits| if ftz { format.flush(bits) } else { bits };
    let one = move |inputs: [u64; 3]| {
        let [a, b, c] = inputs.map(|bits| format.value(tidy(bits)));
        let result = match opcode {
            Opcode::Add => a + b,
            Opcode::Sub => a - b,
            Opcode::Mul => a * b,
            Opcode::Fma => a * b + c,
            Opcode::Neg => -a,
            Opcode::Abs => a.abs(),
            Opcode::Ex2 => a.exp2(),
            Opcode::Tanh => a.tanh(),
            _ => extremum.of(a, b),
        };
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
    let sources = match opcode {
        Opcode::Fma => 3,
        Opcode::Neg | Opcode::Abs | Opcode::Ex2 | Opcode::Tanh => 1,
        _ => 2,
    };
    simple(lowering, instruction, run, ty, &[ty; 3][..sources])
}
