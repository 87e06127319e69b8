//! Integer arithmetic (PTX ISA, "Integer Arithmetic Instructions" and "Extended-Precision Integer Arithmetic").

use definedness::Rule;
use ptx::{Instruction, Opcode, Type};

use super::lanewise::{
    Lane, binary, binary_shaped, integer, saturate, scalar, scalar_pair, ternary_shaped, unary, unary_shaped, widen,
};
use super::{simple, type_of, with_integer, with_width, wrong_type};
use crate::code::{Class, Handler};
use crate::lower::{Lowering, Result, unsupported};
use crate::run::Affine;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    use Opcode::*;
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    let opcode = mnemonic.opcode;
    if matches!(ty, Type::U16x2 | Type::S16x2) && !mnemonic.has("sat") {
        return simple(lowering, instruction, packed(opcode, ty, mnemonic.has("relu"))?, ty, &[ty, ty]);
    }
    if !ty.is_integer() {
        return wrong_type();
    }
    if mnemonic.has("cc") || matches!(opcode, Addc | Subc | Madc) {
        return with_carry(lowering, instruction, ty);
    }
    let (is_wide, sat) = (ty.size() == 8, mnemonic.has("sat"));
    let value = move |bits| integer(bits, ty);
    let limit = move |value| (if sat { saturate(value, ty) } else { value }) as u64;
    let half = mnemonic.which(&["lo", "hi", "wide"]).unwrap_or("lo");
    let result = match (half, ty.size()) {
        ("wide", 2) => Type::B32,
        ("wide", 4) => Type::B64,
        ("wide", _) => return wrong_type(),
        _ => ty,
    };
    let (run, sources) = match (opcode, half) {
        (Add, _) if sat => (scalar(move |[a, b, ..]| limit(value(a) + value(b))), 2),
        (Sub, _) if sat => (scalar(move |[a, b, ..]| limit(value(a) - value(b))), 2),
        (Add, _) => (add(if is_wide { Class::Wide } else { Class::Narrow }), 2),
        (Sub, _) => (with_width!(is_wide, T => binary_shaped(Affine::minus, T::wrapping_sub)), 2),
        (Neg, _) => (with_width!(is_wide, T => unary_shaped(|a| Some(a.scaled(u64::MAX)), T::wrapping_neg)), 1),
        (Mul, "lo") => (with_width!(is_wide, T => binary_shaped(Affine::times, T::wrapping_mul)), 2),
        (Mad, "lo") => {
            let shape = |a: Affine, b, c| a.times(b)?.plus(c);
            (with_width!(is_wide, T => ternary_shaped(shape, |a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))), 3)
        }
        (Mul | Mad, "wide") => {
            let with_addend = opcode == Mad;
            let run = match ty {
                Type::S32 => multiply_wide::<i32, u64>(with_addend),
                Type::U32 => multiply_wide::<u32, u64>(with_addend),
                Type::S16 => multiply_wide::<i16, u32>(with_addend),
                _ => multiply_wide::<u16, u32>(with_addend),
            };
            (run, 2 + usize::from(with_addend))
        }
        (Mul, _) => {
            (with_integer!(ty, T => binary(|a: T, b: T| ((a as i128).wrapping_mul(b as i128) >> T::BITS) as T)), 2)
        }
        (Mad, _) => (scalar(move |[a, b, c, ..]| limit(value(high_half(value(a), value(b), ty)) + value(c))), 3),
        (Mul24 | Mad24, _) => {
            let low_24 = move |bits: u64| value(bits << 8) >> 8;
            let shift = if half == "hi" { 16 } else { 0 };
            let run = scalar(move |[a, b, c, ..]| limit(value(((low_24(a) * low_24(b)) >> shift) as u64) + value(c)));
            (run, if opcode == Mad24 { 3 } else { 2 })
        }
        // Division by zero is unspecified and does not trap. Hardware gives all ones.
        (Div, _) => (with_integer!(ty, T => binary(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })), 2),
        (Rem, _) => (with_integer!(ty, T => binary(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })), 2),
        (Abs, _) => (with_integer!(ty, T => unary(|a: T| a.max(a.wrapping_neg()))), 1),
        (Min, _) if mnemonic.has("relu") => (binary(|a: i32, b: i32| a.min(b).max(0)), 2),
        (Max, _) if mnemonic.has("relu") => (binary(|a: i32, b: i32| a.max(b).max(0)), 2),
        (Min, _) => (with_integer!(ty, T => binary(|a: T, b: T| a.min(b))), 2),
        (Max, _) => (with_integer!(ty, T => binary(|a: T, b: T| a.max(b))), 2),
        (Sad, _) => (scalar(move |[a, b, c, ..]| ((value(a) - value(b)).abs() + value(c)) as u64), 3),
        _ => (dot_product(instruction, half == "hi")?, 3),
    };
    simple(lowering, instruction, run, result, &[ty, ty, result][..sources])
}

pub fn add(class: Class) -> Handler {
    with_width!(class == Class::Wide, T => binary_shaped(Affine::plus, T::wrapping_add)).by(Rule::Add)
}

fn multiply_wide<T: Lane + Into<i64>, D: Lane + Into<u64>>(with_addend: bool) -> Handler {
    let shape = |a, b| widen::<T>(a)?.times(widen::<T>(b)?);
    let multiply = |a: T, b: T| a.into().wrapping_mul(b.into()) as u64;
    if with_addend {
        ternary_shaped(
            move |a, b, c| shape(a, b)?.plus(c),
            move |a, b, c: D| D::from_lane(multiply(a, b).wrapping_add(c.into())),
        )
    } else {
        binary_shaped(shape, move |a, b| D::from_lane(multiply(a, b)))
    }
}

fn high_half(a: i128, b: i128, ty: Type) -> u64 {
    (a.wrapping_mul(b) >> ty.bits()) as u64
}

fn with_carry(lowering: &mut Lowering, instruction: &Instruction, ty: Type) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let (opcode, takes_high) = (mnemonic.opcode, mnemonic.has("hi"));
    let multiplies = matches!(opcode, Opcode::Mad | Opcode::Madc);
    let Some((destination, sources)) = instruction.operands.split_first() else {
        return unsupported("it has no operands");
    };
    let mut ins = lowering.inputs(sources, &[ty; 3][..if multiplies { 3 } else { 2 }])?;
    let carry = lowering.carry();
    ins.extend(matches!(opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc).then_some(carry));
    let outs = [lowering.output(destination, ty)?, carry];
    let unsigned = move |bits: u64| i128::from(bits & u64::MAX >> (64 - ty.bits()));
    // Hardware subtracts by adding the complement, so its flag says that nothing was borrowed.
    let run = scalar_pair(move |[a, b, c, d, _]| {
        let total = match opcode {
            Opcode::Sub => unsigned(a) + unsigned(!b) + 1,
            Opcode::Subc => unsigned(a) + unsigned(!b) + i128::from(c),
            Opcode::Mad | Opcode::Madc => {
                let part = if takes_high { high_half(integer(a, ty), integer(b, ty), ty) } else { a.wrapping_mul(b) };
                unsigned(part) + unsigned(c) + i128::from(d)
            }
            _ => unsigned(a) + unsigned(b) + i128::from(c),
        };
        [total as u64, (total >> ty.bits()) as u64 & 1]
    });
    lowering.emit(run, &ins, &outs[..if mnemonic.has("cc") { 2 } else { 1 }]);
    Ok(())
}

/// Two 16-bit integers in one register.
fn packed(opcode: Opcode, ty: Type, relu: bool) -> Result<Handler> {
    let element = if ty == Type::S16x2 { Type::S16 } else { Type::U16 };
    let combine: fn(i128, i128) -> i128 = match opcode {
        Opcode::Add => |a, b| a + b,
        Opcode::Min => i128::min,
        Opcode::Max => i128::max,
        _ => return wrong_type(),
    };
    let floor = if relu { 0 } else { i128::MIN };
    let half = move |a, b| u64::from(combine(integer(a, element), integer(b, element)).max(floor) as u16);
    Ok(scalar(move |[a, b, ..]| half(a, b) | half(a >> 16, b >> 16) << 16))
}

/// `dp4a` and `dp2a`.
fn dot_product(instruction: &Instruction, upper: bool) -> Result<Handler> {
    let [first, second] = instruction.mnemonic.types[..] else { return wrong_type() };
    let byte = |ty: Type| if ty.is_signed() { Type::S8 } else { Type::U8 };
    let (count, left) = match instruction.opcode() {
        Opcode::Dp4a => (4, byte(first)),
        _ => (2, if first.is_signed() { Type::S16 } else { Type::U16 }),
    };
    let skipped = if upper { 16 } else { 0 };
    let term = move |a: u64, b: u64, at: u32| {
        integer(a >> (at * left.bits()), left) * integer(b >> (skipped + 8 * at), byte(second))
    };
    Ok(scalar(move |[a, b, c, ..]| c.wrapping_add((0..count).map(|at| term(a, b, at)).sum::<i128>() as u64)))
}
