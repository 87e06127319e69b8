//! `cvt` (PTX ISA, "Data Movement and Conversion Instructions").

use definedness::Rule;
use ptx::{Instruction, Mnemonic, Type};
use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single};
use rustc_apfloat::{Float, FloatConvert, Round};

use super::float::{canonical, flush, flush_by, rounding, saturated};
use super::half::{Format, from_half, to_brain, to_half};
use super::lanewise::{Lane, binary, integer, saturate, scalar, unary, unary_shaped, widen};
use super::{simple, with_width, wrong_type};
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, class_of};
use crate::undefined::Flow;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let [to, from] = mnemonic.types[..] else { return wrong_type() };
    let is_number = |ty: Type| ty.is_integer() || ty.is_float();
    if !is_number(to) || !is_number(from) || matches!(from, Type::F16x2 | Type::Bf16x2) {
        return wrong_type();
    }
    if let Some((format, true)) = Format::of(to) {
        let conversion = Conversion::new(mnemonic, if format == Format::Half { Type::F16 } else { Type::Bf16 }, from);
        let run = match (mnemonic.modifiers.as_slice(), format) {
            ([mode], Format::Half) if &**mode == "rn" => binary(|a: f32, b: f32| to_half(a) << 16 | to_half(b)),
            ([mode], Format::Brain) if &**mode == "rn" => binary(|a: f32, b: f32| to_brain(a) << 16 | to_brain(b)),
            _ => scalar(move |[high, low, ..]| conversion.apply(high) << 16 | conversion.apply(low)),
        };
        return simple(lowering, instruction, run, to, &[from, from]);
    }
    let conversion = Conversion::new(mnemonic, to, from);
    let run = common(mnemonic, to, from).unwrap_or_else(|| scalar(move |[bits, ..]| conversion.apply(bits)));
    simple(lowering, instruction, run, to, &[from])
}

/// `cvt.pack`: two integers saturate to a narrow type, and are shifted into the third source from below.
pub fn lower_pack(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let (bits, is_signed) = match (mnemonic.which(&["u2", "s2", "u4", "s4"]), mnemonic.ty()) {
        (Some(name), _) => (if name.ends_with('2') { 2 } else { 4 }, name.starts_with('s')),
        (None, Some(ty @ (Type::U8 | Type::S8 | Type::U16 | Type::S16))) => (ty.bits(), ty.is_signed()),
        _ => return wrong_type(),
    };
    let Some((destination, sources)) = instruction.operands.split_first() else { return wrong_type() };
    let ins = lowering.inputs(sources, &[Type::B32; 3][..if bits == 16 { 2 } else { 3 }])?;
    let least = if is_signed { -1 << (bits - 1) } else { 0 };
    let mut packed = ins.get(2).copied().unwrap_or(Value::constant(0));
    for &source in &ins[..2] {
        let narrow = unary(move |value: i32| value.clamp(least, least + (1 << bits) - 1));
        let narrow = lowering.compute(narrow, &[source], Class::Narrow);
        let append = binary(move |all: u32, new: u32| all << bits | new & ((1 << bits) - 1));
        packed = lowering.compute(append.by(Rule::Move { data: 2 }), &[packed, narrow], Class::Narrow);
    }
    let out = lowering.output(destination, Type::B32)?;
    lowering.copy(packed, out);
    Ok(())
}

/// Extends or cuts a value of type `from` to fill a lane of `class`.
pub fn resize(from: Type, class: Class) -> Handler {
    fn extend<T: Lane + Into<i64>>(class: Class) -> Handler {
        with_width!(class == Class::Wide, D => unary_shaped(widen::<T>, |a: T| a.into() as D))
    }
    let run = match (from.size(), from.is_signed()) {
        _ if class == Class::Predicate => return scalar(|[bits, ..]| bits & 1).with(Flow::Copy),
        (1, false) => extend::<u8>(class),
        (1, true) => extend::<i8>(class),
        (2, false) => extend::<u16>(class),
        (2, true) => extend::<i16>(class),
        (4, _) if class == Class::Narrow => unary_shaped(Some, |a: u32| a),
        (4, false) => extend::<u32>(class),
        (4, true) => extend::<i32>(class),
        _ if class == Class::Narrow => unary_shaped(Some, |a: u64| a as u32),
        _ => return unary_shaped(Some, |a: u64| a).with(Flow::Copy),
    };
    run.by(Rule::Move { data: 1 })
}

/// Vectorised handlers for the conversions that ordinary code is full of.
fn common(mnemonic: &Mnemonic, to: Type, from: Type) -> Option<Handler> {
    use Type::*;
    let mode = match mnemonic.modifiers.as_slice() {
        [] => "",
        [mode] => mode,
        _ => return None,
    };
    Some(match (mode, to, from) {
        ("", ..) if to.is_integer() && from.is_integer() => resize(from, class_of(to)),
        ("rn", F32, S32) => unary(|a: i32| a as f32),
        ("rn", F32, U32) => unary(|a: u32| a as f32),
        ("rn", F64, S32) => unary(|a: i32| f64::from(a)),
        ("rn", F64, U32) => unary(|a: u32| f64::from(a)),
        ("rn", F32, F64) => unary(|a: f64| a as f32),
        ("", F64, F32) => unary(|a: f32| f64::from(a)),
        ("", F32, F16) => unary(|a: u32| canonical(from_half(a))),
        ("", F32, Bf16) => unary(|a: u32| a << 16),
        ("rn", F16, F32) => unary(to_half),
        ("rn", Bf16, F32) => unary(to_brain),
        ("rzi", S32, F32) => unary(|a: f32| a as i32),
        ("rzi", U32, F32) => unary(|a: f32| a as u32),
        ("rni", F32, F32) => unary(|a: f32| canonical(a.round_ties_even())),
        ("rmi", F32, F32) => unary(|a: f32| canonical(a.floor())),
        ("sat", F32, F32) => unary(|a: f32| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        _ => return None,
    })
}

#[derive(Clone, Copy)]
struct Conversion {
    to: Type,
    from: Type,
    round: Round,
    to_whole: bool,
    ftz: bool,
    sat: bool,
    relu: bool,
    finite: bool,
}

impl Conversion {
    fn new(mnemonic: &Mnemonic, to: Type, from: Type) -> Conversion {
        let to_whole = mnemonic.which(&["rni", "rzi", "rmi", "rpi"]).is_some();
        let [ftz, sat, relu, finite] = ["ftz", "sat", "relu", "satfinite"].map(|name| mnemonic.has(name));
        Conversion { to, from, round: rounding(mnemonic), to_whole, ftz, sat, relu, finite }
    }

    fn apply(self, bits: u64) -> u64 {
        if self.from.is_integer() {
            let value = integer(bits, self.from);
            return match (self.to.is_integer(), self.sat) {
                (true, true) => saturate(value, self.to) as u64,
                (true, false) => value as u64,
                (false, true) => self.float(saturated(value as f64)),
                (false, false) if value.unsigned_abs() < 1 << 53 => self.float(value as f64),
                (false, false) => self.rounded(Quad::from_i128(value).value),
            };
        }
        let value = match (self.from, Format::of(self.from)) {
            (_, Some((format, _))) => format.value(bits),
            (Type::F64, _) => f64::from_bits(bits),
            _ if self.ftz && self.to != Type::F16 => flush(f32::from_lane(bits)).into(),
            _ => f32::from_lane(bits).into(),
        };
        let value = match self.round {
            _ if !self.to_whole => value,
            Round::TowardZero => value.trunc(),
            Round::TowardNegative => value.floor(),
            Round::TowardPositive => value.ceil(),
            _ => value.round_ties_even(),
        };
        match self.to.is_integer() {
            true if value.is_nan() && (self.from == Type::F64 || self.to.size() == 8) => 1 << (self.to.bits() - 1),
            true => saturate(value as i128, self.to) as u64,
            false if self.sat => self.float(saturated(value)),
            false if value.is_nan() => self.nan(bits, value),
            false => self.float(if self.relu && value <= 0.0 { 0.0 } else { value }),
        }
    }

    /// What a NaN with these bits becomes. Conversions from and to double precision keep its payload, and so do those
    /// that only move or mask bits.
    fn nan(self, bits: u64, value: f64) -> u64 {
        use Type::*;
        let quiet = value.to_bits() | 1 << 51;
        let narrowed = |width: u32, fraction: u32| {
            (quiet >> 63 << (width - 1)) | (quiet >> (52 - fraction) & ((1 << (width - 1)) - 1))
        };
        let is_plain = !self.ftz && !self.to_whole;
        match (self.to, self.from) {
            (F64, F64) | (F32, F32) if is_plain => bits,
            (F32, Bf16) if is_plain => bits << 16,
            (F64, F32) if self.ftz => f64::from(canonical(f32::NAN)).to_bits(),
            (F64, _) => quiet,
            (F32, F64) => narrowed(32, 23),
            (F16, F64) => narrowed(16, 10),
            (Bf16, F64) => narrowed(16, 7),
            (Tf32, _) => self.tensor_float(f32::from_lane(bits)).into(),
            (F32, _) => canonical(f32::NAN).to_bits().into(),
            _ => Format::Half.bits(value),
        }
    }

    fn float(self, value: f64) -> u64 {
        let is_nearest = self.round == Round::NearestTiesToEven && !self.finite;
        let bits = match (self.to, Format::of(self.to)) {
            (Type::F64, _) => value.to_bits(),
            (_, Some((format, _))) if is_nearest => format.bits(value),
            (Type::F32, _) if is_nearest => (value as f32).to_bits().into(),
            (Type::Tf32, _) => self.tensor_float(value as f32).into(),
            _ => self.rounded(Double::from_bits(value.to_bits().into()).convert(&mut false).value),
        };
        if self.ftz && self.to == Type::F32 {
            let doubled = Conversion { ftz: false, ..self }.float(2.0 * value);
            return flush_by(f32::from_lane(bits), f32::from_lane(doubled)).to_bits().into();
        }
        bits
    }

    fn rounded(self, exact: Quad) -> u64 {
        fn to<F: Float>(conversion: Conversion, exact: Quad) -> u64
        where
            Quad: FloatConvert<F>,
        {
            let result: F = exact.convert_r(conversion.round, &mut false).value;
            (if conversion.finite && result.is_infinite() { F::largest().copy_sign(result) } else { result }).to_bits()
                as u64
        }
        match self.to {
            Type::F16 => to::<Half>(self, exact),
            Type::Bf16 => to::<BFloat>(self, exact),
            Type::F64 => to::<Double>(self, exact),
            _ => to::<Single>(self, exact),
        }
    }

    /// Single precision with the low 13 bits rounded away.
    fn tensor_float(self, value: f32) -> u32 {
        const DROPPED: u32 = 0x1FFF;
        let bias = match self.round {
            Round::NearestTiesToEven | Round::TowardZero if value.is_nan() => return !DROPPED >> 1 & !DROPPED,
            _ if !value.is_finite() => 0,
            Round::NearestTiesToAway => 0x1000,
            Round::NearestTiesToEven => 0xFFF + (value.to_bits() >> 13 & 1),
            _ => 0,
        };
        let bits = (value.to_bits() + bias) & !DROPPED;
        if self.finite && !f32::from_bits(bits).is_finite() { (bits - 1) & !DROPPED } else { bits }
    }
}
