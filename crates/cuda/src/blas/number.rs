//! The types of elements. Each is widened to a complex number of two doubles, which holds it exactly.

use half::{bf16, f16};

use super::{Refusal, Result};

/// The real and the imaginary part.
pub type Complex = [f64; 2];

pub const ZERO: Complex = [0.0, 0.0];
pub const ONE: Complex = [1.0, 0.0];

/// A real factor leaves the parts apart, so that an infinite one does not spoil the other.
pub fn scale([a, b]: Complex, [c, d]: Complex) -> Complex {
    if b == 0.0 { [a * c, a * d] } else { [a * c - b * d, a * d + b * c] }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    I8,
    I32,
    F16,
    Bf16,
    F32,
    F64,
    C32,
    C64,
}

const OTHER_TYPE: Refusal = Refusal::Gap(" with these types");

impl Number {
    /// From the letter in a routine's name.
    pub fn of_letter(letter: &str) -> Option<Self> {
        Some(match letter {
            "H" => Self::F16,
            "S" => Self::F32,
            "D" => Self::F64,
            "C" => Self::C32,
            "Z" => Self::C64,
            _ => return None,
        })
    }

    /// From a `cudaDataType`.
    pub fn of_data_type(code: u32) -> Result<Self> {
        Ok(match code {
            0 => Self::F32,
            1 => Self::F64,
            2 => Self::F16,
            3 => Self::I8,
            4 => Self::C32,
            5 => Self::C64,
            10 => Self::I32,
            14 => Self::Bf16,
            _ => return Err(OTHER_TYPE),
        })
    }

    /// The type of `alpha` and `beta`, from a `cublasComputeType_t` or the data type that older programs give instead.
    pub fn of_scalars(compute_type: u32, result: Self) -> Result<Self> {
        Ok(match (compute_type, result.is_complex()) {
            (64 | 65, _) => Self::F16,
            (68 | 69 | 74..=78, false) => Self::F32,
            (68 | 69 | 74..=78, true) => Self::C32,
            (70 | 71 | 79, false) => Self::F64,
            (70 | 71 | 79, true) => Self::C64,
            (72 | 73, _) => Self::I32,
            _ => Self::of_data_type(compute_type)?,
        })
    }

    pub fn is_complex(self) -> bool {
        self.part() != self
    }

    /// The type of its real part.
    pub fn part(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            real => real,
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    /// Reads the element that `bytes` begin with.
    pub fn read(self, bytes: &[u8]) -> Complex {
        let imaginary = if self.is_complex() { self.read_part(&bytes[self.size() / 2..]) } else { 0.0 };
        [self.read_part(bytes), imaginary]
    }

    pub fn write(self, bytes: &mut [u8], [real, imaginary]: Complex) {
        self.write_part(bytes, real);
        if self.is_complex() {
            self.write_part(&mut bytes[self.size() / 2..], imaginary);
        }
    }

    fn read_part(self, bytes: &[u8]) -> f64 {
        fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
            bytes.first_chunk().copied().unwrap_or([0; N])
        }
        match self {
            Self::I8 => i8::from_le_bytes(first(bytes)).into(),
            Self::I32 => i32::from_le_bytes(first(bytes)).into(),
            Self::F16 => f16::from_le_bytes(first(bytes)).into(),
            Self::Bf16 => bf16::from_le_bytes(first(bytes)).into(),
            Self::F32 | Self::C32 => f32::from_le_bytes(first(bytes)).into(),
            Self::F64 | Self::C64 => f64::from_le_bytes(first(bytes)),
        }
    }

    fn write_part(self, bytes: &mut [u8], value: f64) {
        match self {
            Self::I8 => bytes[0] = value as i8 as u8,
            Self::I32 => bytes[..4].copy_from_slice(&(value as i64 as i32).to_le_bytes()),
            Self::F16 => bytes[..2].copy_from_slice(&f16::from_f64(value).to_le_bytes()),
            Self::Bf16 => bytes[..2].copy_from_slice(&bf16::from_f64(value).to_le_bytes()),
            Self::F32 | Self::C32 => bytes[..4].copy_from_slice(&(value as f32).to_le_bytes()),
            Self::F64 | Self::C64 => bytes[..8].copy_from_slice(&value.to_le_bytes()),
        }
    }
}
