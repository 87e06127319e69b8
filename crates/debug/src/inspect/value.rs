//! Values, with the bits of them that are undefined.

use std::ops::Range;

use crate::symbols::{Kind, Type};
use crate::wire::Data;

#[derive(Clone)]
pub struct Value {
    pub ty: Type,
    pub home: Home,
    /// `None` while it has not been read from memory.
    pub data: Option<Data>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    None,
    /// At a generic address.
    Memory(u64),
    Register {
        depth: usize,
        register: u32,
    },
    OptimizedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Value {
    pub fn at(ty: Type, address: u64) -> Value {
        Value { ty, home: Home::Memory(address), data: None }
    }

    pub fn holding(ty: Type, data: Data) -> Value {
        Value { data: Some(data.part(0..ty.size)), ty, home: Home::None }
    }

    pub fn optimized_out(ty: Type) -> Value {
        Value { ty, home: Home::OptimizedOut, data: None }
    }

    pub fn undefined(ty: Type) -> Value {
        Value::holding(ty, Data::default())
    }

    pub fn from_bits(ty: Type, bits: u128, undefined: u128) -> Value {
        Value::holding(ty, Data { bytes: bits.to_le_bytes().into(), undefined: undefined.to_le_bytes().into() })
    }

    /// Converts as C does.
    pub fn number(ty: Type, number: Number) -> Value {
        let bits = match (&ty.plain().kind, ty.size) {
            (Kind::Float, 2) => half::f16::from_f64(number.as_float()).to_bits().into(),
            (Kind::Float, 4) => (number.as_float() as f32).to_bits().into(),
            (Kind::Float, _) => number.as_float().to_bits().into(),
            (Kind::Bool, _) => number.is_true().into(),
            _ => number.as_integer() as u128,
        };
        Value::from_bits(ty, bits, 0)
    }

    pub fn integer(ty: Type, integer: impl Into<i128>) -> Value {
        Value::number(ty, Number::Integer(integer.into()))
    }

    pub fn truth(holds: bool) -> Value {
        Value::integer(Type::bool(), holds)
    }

    /// A member or element.
    pub fn part(&self, ty: Type, offset: u64) -> Value {
        let home = match self.home {
            Home::Memory(address) => Home::Memory(address.wrapping_add(offset)),
            Home::OptimizedOut => Home::OptimizedOut,
            Home::Register { .. } | Home::None => Home::None,
        };
        Value { data: self.data.as_ref().map(|data| data.part(offset..offset.saturating_add(ty.size))), ty, home }
    }

    pub fn address(&self) -> Option<u64> {
        if let Home::Memory(address) = self.home { Some(address) } else { None }
    }
}

impl Number {
    /// `None` unless the type is a scalar's. CUDA's 16-bit floats are classes, and count too.
    pub fn decode(ty: &Type, bits: u128) -> Option<Number> {
        let ty = ty.plain();
        Some(match (&ty.kind, ty.size, ty.name.as_str()) {
            (Kind::Float, 2, _) | (Kind::Record(_), 2, "__half") => {
                Number::Float(half::f16::from_bits(bits as u16).into())
            }
            (Kind::Record(_), 2, "__nv_bfloat16") => Number::Float(half::bf16::from_bits(bits as u16).into()),
            (Kind::Float, 4, _) => Number::Float(f32::from_bits(bits as u32).into()),
            (Kind::Float, ..) => Number::Float(f64::from_bits(bits as u64)),
            (Kind::Void | Kind::Function { .. } | Kind::Array { .. } | Kind::Record(_), ..) => return None,
            _ if ty.is_signed() => Number::Integer(sign_extended(bits, 8 * ty.size.clamp(1, 16) as u32) as i128),
            _ => Number::Integer(bits as i128),
        })
    }

    pub fn as_integer(self) -> i128 {
        match self {
            Number::Integer(integer) => integer,
            Number::Float(float) => float as i128,
        }
    }

    pub fn as_float(self) -> f64 {
        match self {
            Number::Integer(integer) => integer as f64,
            Number::Float(float) => float,
        }
    }

    pub fn is_true(self) -> bool {
        self.as_float() != 0.0
    }
}

pub fn sign_extended(bits: u128, width: u32) -> u128 {
    ((bits << (128 - width)) as i128 >> (128 - width)) as u128
}

impl Data {
    /// No value takes more, whatever its type says.
    pub const LONGEST: u64 = 1 << 18;

    /// Bytes beyond its end are undefined.
    pub fn part(&self, bytes: Range<u64>) -> Data {
        let (start, length) = (bytes.start as usize, (bytes.end - bytes.start).min(Data::LONGEST) as usize);
        let pick = |all: &[u8], beyond| {
            let mut part = all.get(start..all.len().min(start.saturating_add(length))).unwrap_or_default().to_vec();
            part.resize(length, beyond);
            part
        };
        Data { bytes: pick(&self.bytes, 0), undefined: pick(&self.undefined, u8::MAX) }
    }

    /// The first 16 bytes, and their undefined bits.
    pub fn bits(&self) -> (u128, u128) {
        let join = |bytes: &[u8]| bytes.iter().take(16).rev().fold(0, |all, &byte| all << 8 | u128::from(byte));
        (join(&self.bytes), join(&self.undefined))
    }

    pub fn is_defined(&self) -> bool {
        self.undefined.iter().all(|&mask| mask == 0)
    }

    pub fn is_undefined(&self) -> bool {
        !self.undefined.is_empty() && self.undefined.iter().all(|&mask| mask == u8::MAX)
    }
}
