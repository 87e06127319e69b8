//! Comparison and selection (PTX ISA, "Comparison and Selection Instructions", also for half precision).

use std::num::FpCategory;

use definedness::Rule;
use ptx::{Instruction, Mnemonic, Opcode, Type};

use super::bits::logic;
use super::float::flush;
use super::half::Format;
use super::lanewise::{Lane, scalar, unary, widen};
use super::{simple, type_of, with_integer, with_width, wrong_type};
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, class_of, unsupported};
use crate::run::simd::{ballot, vectorized};
use crate::run::{Affine, Mask, WARPS, warp_mask, warps};

/// Every comparison is one of these, perhaps with its operands swapped or its result negated.
#[derive(Clone, Copy)]
enum Relation {
    Equal,
    Less,
    LessOrEqual,
    LessOrGreater,
    Unordered,
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    match (mnemonic.opcode, mnemonic.types.last().copied().unwrap_or(ty), instruction.operands.as_slice()) {
        (Opcode::Selp, ..) if ty != Type::Pred => {
            simple(lowering, instruction, select(class_of(ty)), ty, &[ty, ty, Type::Pred])
        }
        (Opcode::Testp, Type::F32 | Type::F64, _) => {
            simple(lowering, instruction, classify(mnemonic, ty), Type::Pred, &[ty])
        }
        (Opcode::Slct, of, _) => {
            let ftz = mnemonic.has("ftz");
            let holds = move |bits| match of {
                Type::F32 if ftz => flush(f32::from_lane(bits)) >= 0.0,
                Type::F32 => f32::from_lane(bits) >= 0.0,
                _ => bits as i32 >= 0,
            };
            simple(lowering, instruction, scalar(move |[a, b, c, ..]| if holds(c) { a } else { b }), ty, &[ty, ty, of])
        }
        (Opcode::Setp | Opcode::Set, of, [destination, a, b, rest @ ..]) => {
            let (a, b) = (lowering.input(a, of)?, lowering.input(b, of)?);
            let with = rest.first().map(|operand| lowering.input(operand, Type::Pred)).transpose()?;
            let (first, second) =
                lowering.output_pair(destination, if mnemonic.opcode == Opcode::Set { ty } else { Type::Pred })?;
            if let (Opcode::Setp, None, None, None) = (mnemonic.opcode, with, second, Format::of(of)) {
                let (run, ins) = comparison(lowering, mnemonic, of, a, b)?;
                lowering.emit(run, &ins, &[first]);
                return Ok(());
            }
            let [low, high] = general(lowering, mnemonic, of, [a, b], with)?;
            if mnemonic.opcode == Opcode::Set {
                lowering.emit(
                    as_number(ty, Format::of(of).is_some_and(|(_, is_pair)| is_pair)),
                    &[high, low],
                    &[first],
                );
            } else {
                lowering.copy(low, first);
                second.inspect(|&second| lowering.copy(high, second));
            }
            Ok(())
        }
        _ => wrong_type(),
    }
}

/// The two results of a comparison: for each half of a pair, or else the comparison and its negation.
fn general(
    lowering: &mut Lowering,
    mnemonic: &Mnemonic,
    ty: Type,
    operands: [Value; 2],
    with: Option<Value>,
) -> Result<[Value; 2]> {
    let mut half = |shift: u32| {
        let ftz = mnemonic.has("ftz");
        let [a, b] = operands.map(|operand| match Format::of(ty) {
            Some((format, _)) => {
                let single =
                    move |bits: u64| (format.value(if ftz { format.flush(bits) } else { bits }) as f32).to_bits();
                let moved = scalar(move |[bits, ..]| bits >> shift).by(Rule::Move { data: 1 });
                let own = if shift == 0 { operand } else { lowering.compute(moved, &[operand], Class::Narrow) };
                lowering.compute(scalar(move |[bits, ..]| single(bits).into()), &[own.cut(Type::B16)], Class::Narrow)
            }
            None => operand,
        });
        let (run, ins) = comparison(lowering, mnemonic, Format::of(ty).map_or(ty, |_| Type::F32), a, b)?;
        Ok(lowering.compute(run, &ins, Class::Predicate))
    };
    let low = half(0)?;
    let high = if matches!(Format::of(ty), Some((_, true))) { half(16)? } else { low.negated() };
    let (Some(with), Some(operator)) = (with, mnemonic.which(&["and", "or", "xor"]).and_then(Opcode::parse)) else {
        return Ok([low, high]);
    };
    let mut combine = |own| Ok(lowering.compute(logic(operator)?, &[own, with], Class::Predicate));
    Ok([combine(low)?, combine(high)?])
}

/// What `set` writes.
fn as_number(ty: Type, is_pair: bool) -> Handler {
    let truth: u64 = match Format::of(ty) {
        Some((format, _)) => format.bits(1.0),
        None if ty == Type::F32 => 1f32.to_bits().into(),
        None if is_pair => 0xFFFF,
        None => u32::MAX.into(),
    };
    let run = scalar(move |[high, low, ..]| (low * truth) | if is_pair { (high * truth) << 16 } else { 0 });
    if is_pair { run.by(Rule::Pack) } else { run }
}

fn comparison(
    lowering: &mut Lowering,
    mnemonic: &Mnemonic,
    ty: Type,
    a: Value,
    b: Value,
) -> Result<(Handler, [Value; 2])> {
    use Relation::*;
    let name = mnemonic.modifiers.iter().find(|name| !matches!(&***name, "and" | "or" | "xor" | "ftz"));
    let (relation, swapped, negated) = match (name.map_or("", |name| name), ty.is_float()) {
        ("eq", _) => (Equal, false, false),
        ("ne", false) | ("neu", true) => (Equal, false, true),
        ("lt" | "lo", _) => (Less, false, false),
        ("gt" | "hi", _) => (Less, true, false),
        ("ge" | "hs", false) | ("geu", true) => (Less, false, true),
        ("le" | "ls", false) | ("leu", true) => (Less, true, true),
        ("le", true) => (LessOrEqual, false, false),
        ("ge", true) => (LessOrEqual, true, false),
        ("gtu", true) => (LessOrEqual, false, true),
        ("ltu", true) => (LessOrEqual, true, true),
        ("ne", true) => (LessOrGreater, false, false),
        ("equ", true) => (LessOrGreater, false, true),
        ("nan", true) => (Unordered, false, false),
        ("num", true) => (Unordered, false, true),
        _ => return unsupported("its comparison is missing or does not fit its type"),
    };
    macro_rules! floats {
        ($T:ty) => {
            match relation {
                Equal => test(negated, |_, _| None, |a: $T, b| a == b),
                Less => test(negated, |_, _| None, |a: $T, b| a < b),
                LessOrEqual => test(negated, |_, _| None, |a: $T, b| a <= b),
                LessOrGreater => test(negated, |_, _| None, |a: $T, b| (a < b) | (b < a)),
                Unordered => test(negated, |_, _| None, |a: $T, b: $T| a.is_nan() | b.is_nan()),
            }
        };
    }
    let run = match (ty, relation) {
        (Type::F32, _) => floats!(f32),
        (Type::F64, _) => floats!(f64),
        (Type::S32, Less) => test(negated, all_less::<i32>, |a: i32, b| a < b),
        (Type::U32, Less) => test(negated, all_less::<u32>, |a: u32, b| a < b),
        (Type::S32 | Type::U32 | Type::B32, Equal) => test(negated, none_equal, |a: u32, b| a == b),
        (_, Less) => with_integer!(ty, T => test(negated, |_, _| None, |a: T, b| a < b)),
        _ => with_integer!(ty, T => test(negated, |_, _| None, |a: T, b| a == b)),
    };
    let mut ins = if swapped { [b, a] } else { [a, b] };
    if mnemonic.has("ftz") && mnemonic.types.last() == Some(&Type::F32) {
        ins = ins.map(|value| lowering.compute(unary(flush), &[value], Class::Narrow));
    }
    let rule = match relation {
        _ if ty.is_float() => Rule::Whole,
        Less => Rule::Less { signed: ty.is_signed(), swapped: false },
        _ => Rule::Equal,
    };
    Ok((run.by(rule), ins))
}

/// The least and the greatest that `a` exceeds `b` by, in any lane.
#[inline(always)]
fn excess<T: Lane + Into<i64>>(a: Affine, b: Affine) -> Option<(i64, i64)> {
    Some(widen::<T>(a)?.minus(widen::<T>(b)?)?.range())
}

#[inline(always)]
fn all_less<T: Lane + Into<i64>>(a: Affine, b: Affine) -> Option<bool> {
    excess::<T>(a, b).filter(|&(least, most)| (least < 0) == (most < 0)).map(|(least, _)| least < 0)
}

#[inline(always)]
fn none_equal(a: Affine, b: Affine) -> Option<bool> {
    excess::<i32>(a, b).filter(|&(least, most)| least > 0 || most < 0).map(|_| false)
}

/// `shape` answers for affine inputs where every lane agrees.
fn test<T: Lane>(
    negated: bool,
    shape: impl Fn(Affine, Affine) -> Option<bool> + Send + Sync + 'static,
    holds: impl Fn(T, T) -> bool + Send + Sync + 'static,
) -> Handler {
    let flip = if negated { Mask::MAX } else { 0 };
    vectorized!(|cx, op| {
        if let (Some(a), Some(b)) = (cx.registers.affine(op.ins[0]), cx.registers.affine(op.ins[1])) {
            let answer = if a.is_uniform() && b.is_uniform() {
                Some(holds(T::from_lane(a.base), T::from_lane(b.base)))
            } else {
                shape(a, b)
            };
            if let Some(answer) = answer {
                return cx.write_predicate(op.outs[0], if answer { !flip } else { flip });
            }
        }
        let (a, b) = (cx.registers.rows::<T::Raw>(op.ins[0], 0), cx.registers.rows::<T::Raw>(op.ins[1], 1));
        let mut bits = [0u32; WARPS];
        for (warp, _) in warps(cx.mask) {
            let (a, b) = (cx.registers.row::<T::Raw>(a, warp), cx.registers.row::<T::Raw>(b, warp));
            bits[warp] = ballot(
                #[inline(always)]
                |lane| holds(T::get(a[lane]), T::get(b[lane])),
            );
        }
        cx.write_predicate(op.outs[0], bytemuck::cast::<_, Mask>(bits) ^ flip);
    })
}

/// The first input where the third holds, and else the second.
pub fn select(class: Class) -> Handler {
    with_width!(class == Class::Wide, R => vectorized!(|cx, op| {
        let (out, chosen) = (op.outs[0], cx.registers.predicate(op.ins[2]) & cx.mask);
        let only = [(cx.mask, op.ins[0]), (0, op.ins[1])].into_iter().find(|(lanes, _)| *lanes == chosen);
        if let Some(affine) = only.and_then(|(_, value)| cx.registers.affine(value)) {
            return cx.write_affine::<R>(out, affine);
        }
        let (a, b) = (cx.registers.rows::<R>(op.ins[0], 0), cx.registers.rows::<R>(op.ins[1], 1));
        let rows = cx.begin::<R>(out, 0);
        for (warp, _) in warps(cx.mask) {
            let row = crate::run::select::<R>(warp_mask(chosen, warp), cx.registers.row(a, warp), cx.registers.row(b, warp));
            *cx.registers.row_mut(rows, warp) = row;
        }
        cx.commit::<R>(out, rows);
    }))
    .by(Rule::Select)
}

fn classify(mnemonic: &Mnemonic, ty: Type) -> Handler {
    use FpCategory::*;
    // Unlike IEEE 754, PTX counts zero as normal.
    let accepted: &[FpCategory] = match mnemonic.modifiers.first().map_or("", |name| name) {
        "finite" => &[Zero, Subnormal, Normal],
        "infinite" => &[Infinite],
        "number" => &[Zero, Subnormal, Normal, Infinite],
        "notanumber" => &[Nan],
        "normal" => &[Zero, Normal],
        _ => &[Subnormal],
    };
    let category =
        move |bits| if ty == Type::F32 { f32::from_lane(bits).classify() } else { f64::from_bits(bits).classify() };
    scalar(move |[a, ..]| accepted.contains(&category(a)).into())
}
