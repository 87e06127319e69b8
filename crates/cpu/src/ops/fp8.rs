//! 8-bit floats, and the forms of `cvt` for pairs of them (PTX ISA, "Alternate Floating-Point Data Formats").

use ptx::{Instruction, Mnemonic, Type};

use super::half::Format;
use super::lanewise::scalar;
use super::{simple, wrong_type};
use crate::lower::{Lowering, Result};

#[derive(Clone, Copy, PartialEq)]
pub struct Quarter {
    fraction_bits: i32,
    bias: i32,
    /// The bits of the largest finite value.
    largest: u8,
}

const NAN: u8 = 0x7F;

impl Quarter {
    pub const E4M3: Quarter = Quarter { fraction_bits: 3, bias: 7, largest: 0x7E };
    pub const E5M2: Quarter = Quarter { fraction_bits: 2, bias: 15, largest: 0x7B };

    /// The format of the pair that a `cvt` reads or writes.
    pub fn of(mnemonic: &Mnemonic) -> Option<Quarter> {
        Some(if mnemonic.which(&["e4m3x2", "e5m2x2"])? == "e4m3x2" { Quarter::E4M3 } else { Quarter::E5M2 })
    }

    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        let code = i32::from(bits as u8 & 0x7F);
        let exponent = (code >> self.fraction_bits).max(1);
        let magnitude = match code - i32::from(self.largest) {
            ..=0 => f64::from(code - ((exponent - 1) << self.fraction_bits)) * self.spacing(exponent),
            1 if self == Quarter::E5M2 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits & 0x80 == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to the nearest finite value.
    fn bits(self, value: f64) -> u64 {
        if value.is_nan() {
            return NAN.into();
        }
        let magnitude = value.abs().min(self.value(self.largest.into()));
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023 + self.bias).max(1);
        let steps = (magnitude / self.spacing(exponent)).round_ties_even() as i32;
        (((exponent - 1) << self.fraction_bits) + steps) as u64 | value.to_bits() >> 63 << 7
    }

    /// Between neighbours that have this biased exponent.
    fn spacing(self, exponent: i32) -> f64 {
        f64::from_bits(((1023 + exponent - self.bias - self.fraction_bits) as u64) << 52)
    }
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let Some(format) = Quarter::of(mnemonic) else { return wrong_type() };
    let relu = mnemonic.has("relu");
    let clamp = move |value: f64| if relu && value <= 0.0 { 0.0 } else { value };
    let pack = move |[high, low]: [f64; 2]| format.bits(clamp(high)) << 8 | format.bits(clamp(low));
    // Only a conversion to 8 bits can overflow, and it must say what then happens.
    match (mnemonic.ty(), mnemonic.has("satfinite")) {
        (Some(Type::F32), true) => {
            let run = scalar(move |[high, low, ..]| pack([high, low].map(|bits| f32::from_bits(bits as u32).into())));
            simple(lowering, instruction, run, Type::B16, &[Type::F32; 2])
        }
        (Some(Type::F16x2), true) => {
            let run = scalar(move |[pair, ..]| pack([pair >> 16, pair].map(|bits| Format::Half.value(bits))));
            simple(lowering, instruction, run, Type::B16, &[Type::F16x2])
        }
        (Some(Type::F16x2), false) => {
            let widen = move |bits| Format::Half.bits(clamp(format.value(bits)));
            let run = scalar(move |[pair, ..]| widen(pair >> 8) << 16 | widen(pair));
            simple(lowering, instruction, run, Type::F16x2, &[Type::B16])
        }
        _ => wrong_type(),
    }
}
