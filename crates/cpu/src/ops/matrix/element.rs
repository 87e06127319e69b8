//! The types of a matrix's elements. Double precision holds every value of each, and every product of the narrow ones.

use ptx::{Mnemonic, Type};

use crate::ops::float::canonical;
use crate::ops::fp8::Quarter;
use crate::ops::half::Format;

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Quarter(Quarter),
    Short(Format),
    /// Single precision, of which the low 13 bits are ignored.
    Tensor,
    Single,
    Double,
    Signed(u32),
    Unsigned(u32),
}

impl Element {
    /// Those that a mnemonic names, in order.
    pub fn all_in(mnemonic: &Mnemonic) -> Vec<Element> {
        let named = |word| match word {
            "e4m3" => Some(Element::Quarter(Quarter::E4M3)),
            "e5m2" => Some(Element::Quarter(Quarter::E5M2)),
            "f16" => Some(Element::Short(Format::Half)),
            "bf16" => Some(Element::Short(Format::Brain)),
            "tf32" => Some(Element::Tensor),
            "f32" => Some(Element::Single),
            "f64" => Some(Element::Double),
            "s4" | "s8" | "s32" => word[1..].parse().ok().map(Element::Signed),
            "b1" | "u4" | "u8" | "b16" => word[1..].parse().ok().map(Element::Unsigned),
            _ => None,
        };
        mnemonic.text.split('.').filter_map(named).collect()
    }

    pub fn bits(self) -> u32 {
        match self {
            Element::Quarter(_) => 8,
            Element::Short(_) => 16,
            Element::Tensor | Element::Single => 32,
            Element::Double => 64,
            Element::Signed(bits) | Element::Unsigned(bits) => bits,
        }
    }

    /// That of the registers which hold such elements.
    pub fn register(self) -> Type {
        if self == Element::Double { Type::F64 } else { Type::B32 }
    }

    /// `bits` has nothing above the element.
    #[inline(always)]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Element::Quarter(format) => format.value(bits),
            Element::Short(format) => format.value(bits),
            Element::Tensor => f32::from_bits(bits as u32 & !0x1FFF).into(),
            Element::Single => f32::from_bits(bits as u32).into(),
            Element::Double => f64::from_bits(bits),
            Element::Signed(width) => ((bits as i32) << (32 - width) >> (32 - width)).into(),
            Element::Unsigned(_) => (bits as u32).into(),
        }
    }

    /// The bits of a sum. An integer wraps unless it `saturates`.
    #[inline(always)]
    pub fn sum(self, value: f64, saturates: bool) -> u64 {
        match self {
            Element::Short(format) => format.bits(value),
            Element::Double => value.to_bits(),
            Element::Signed(_) if saturates => (value as i32 as u32).into(),
            Element::Signed(_) => (value as i64 as u32).into(),
            _ => canonical(value as f32).to_bits().into(),
        }
    }
}
