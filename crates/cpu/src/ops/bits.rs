//! Logic, shifts and bit fields (PTX ISA, "Logic and Shift Instructions", and the bit-wise integer instructions).

use definedness::Rule;
use ptx::{Instruction, Mnemonic, Opcode, Operand, Type};

use super::lanewise::{binary, binary_shaped, integer, scalar, ternary, unary, widen};
use super::{simple, type_of, with_integer, with_width, wrong_type};
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::run::{Affine, LANES, Mask};

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    use Opcode::*;
    use Type::U32;
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    if ty == Type::Pred {
        let sources = if mnemonic.opcode == Not { 1 } else { 2 };
        return simple(lowering, instruction, logic(mnemonic.opcode)?, ty, &[ty, ty][..sources]);
    }
    if !ty.is_integer() {
        return wrong_type();
    }
    let (is_wide, clamps, width) = (ty.size() == 8, mnemonic.has("clamp"), ty.bits());
    let amount = move |bits: u32| if clamps { bits.min(32) } else { bits & 31 };
    // A position or length has eight bits. In the 64-bit forms hardware reads all 32.
    let field = move |bits: u64| if is_wide { (bits as u32).min(255) as u8 } else { bits as u8 };
    let (run, result, sources): (Handler, Type, &[Type]) = match mnemonic.opcode {
        And => (with_width!(is_wide, T => binary_shaped(Affine::and, |a: T, b: T| a & b)), ty, &[ty, ty]),
        Or => (
            with_width!(is_wide, T => binary_shaped(|a, b| disjoint_or(a, b, T::BITS), |a: T, b: T| a | b)),
            ty,
            &[ty, ty],
        ),
        Xor => (with_width!(is_wide, T => binary(|a: T, b: T| a ^ b)), ty, &[ty, ty]),
        Not => (with_width!(is_wide, T => unary(|a: T| !a)), ty, &[ty]),
        Cnot => (scalar(move |[a, ..]| u64::from(integer(a, ty) == 0)), ty, &[ty]),
        Shl => {
            let shape = |a: Affine, by: Affine| by.is_uniform().then(|| a.scaled(1u64.unbounded_shl(by.base as u32)));
            (with_width!(is_wide, T => binary_shaped(shape, |a: T, by: u32| a.unbounded_shl(by))), ty, &[ty, U32])
        }
        Shr => (shift_right(ty)?, ty, &[ty, U32]),
        Shf if mnemonic.has("l") => (
            ternary(move |low: u32, high: u32, by| high.unbounded_shl(amount(by)) | low.unbounded_shr(32 - amount(by))),
            ty,
            &[ty, ty, U32],
        ),
        Shf => (
            ternary(move |low: u32, high: u32, by| low.unbounded_shr(amount(by)) | high.unbounded_shl(32 - amount(by))),
            ty,
            &[ty, ty, U32],
        ),
        Popc => (with_width!(is_wide, T => unary(T::count_ones)), U32, &[ty]),
        Clz => (with_width!(is_wide, T => unary(T::leading_zeros)), U32, &[ty]),
        Brev => (with_width!(is_wide, T => unary(T::reverse_bits)), ty, &[ty]),
        Bfind => (find_bit(ty, mnemonic.has("shiftamt")), U32, &[ty]),
        Bfe if ty == U32 => (
            ternary(|a: u32, at: u32, count: u32| a.unbounded_shr(at & 255) & !u32::MAX.unbounded_shl(count & 255)),
            ty,
            &[ty, U32, U32],
        ),
        Bfe => (
            scalar(move |[a, at, count, ..]| extract(integer(a, ty), field(at), field(count), ty.is_signed())),
            ty,
            &[ty, U32, U32],
        ),
        Bfi => {
            let run = scalar(move |[bits, into, at, count, _]| {
                let (at, ones) = (u32::from(field(at)).min(width), !u64::MAX.unbounded_shl(field(count).into()));
                into & !ones.unbounded_shl(at) | (bits & ones).unbounded_shl(at)
            });
            (run, ty, &[ty, ty, U32, U32])
        }
        Bmsk => (
            binary(move |at, count| (!u32::MAX.unbounded_shl(amount(count))).unbounded_shl(amount(at))),
            ty,
            &[U32, U32],
        ),
        Szext => (
            scalar(move |[a, count, ..]| extract(integer(a, ty), 0, amount(count as u32) as u8, ty.is_signed())),
            ty,
            &[ty, U32],
        ),
        Fns => (
            scalar(|[mask, base, offset, ..]| nth_set_bit(mask as u32, base as u32, offset as i32).into()),
            ty,
            &[ty, U32, U32],
        ),
        _ => (permute(mnemonic), ty, &[ty, ty, ty]),
    };
    simple(lowering, instruction, run, result, sources)
}

/// `lop3`, which may also combine a predicate with whether its result is not zero.
pub fn lower_lookup(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let [destination, a, b, c, Operand::Int(table), rest @ ..] = instruction.operands.as_slice() else {
        return unsupported("its table is not a constant");
    };
    let (table, operator) = (*table as u8, instruction.mnemonic.which(&["and", "or"]).and_then(Opcode::parse));
    let run = ternary(move |a, b, c| lookup(table.into(), a, b, c)).by(Rule::Lookup(table));
    let ins = [lowering.input(a, Type::B32)?, lowering.input(b, Type::B32)?, lowering.input(c, Type::B32)?];
    match (lowering.output_pair(destination, Type::B32)?, operator, rest) {
        ((out, None), None, []) => lowering.emit(run, &ins, &[out]),
        ((out, Some(flag)), Some(operator), [other]) => {
            let other = lowering.input(other, Type::Pred)?;
            lowering.emit(run, &ins, &[out]);
            let test = scalar(|[bits, ..]| u64::from(bits as u32 != 0)).by(Rule::Equal);
            let is_set = lowering.compute(test, &[out, Value::constant(0)], Class::Predicate);
            lowering.emit(logic(operator)?, &[is_set, other], &[flag]);
        }
        _ => return unsupported("its operands do not fit"),
    }
    Ok(())
}

/// `and`, `or`, `xor` or `not` on predicates.
pub(super) fn logic(opcode: Opcode) -> Result<Handler> {
    fn of(combine: impl Fn(Mask, Mask) -> Mask + Send + Sync + 'static) -> Handler {
        Handler::new(move |cx, op| {
            let (a, b) = (cx.registers.predicate(op.ins[0]), cx.registers.predicate(op.ins[op.ins.len() - 1]));
            cx.write_predicate(op.outs[0], combine(a, b));
        })
    }
    Ok(match opcode {
        Opcode::And => of(|a, b| a & b).by(Rule::And),
        Opcode::Or => of(|a, b| a | b).by(Rule::Or),
        Opcode::Xor => of(|a, b| a ^ b).by(Rule::Xor),
        Opcode::Not => of(|a, _| !a).by(Rule::Xor),
        _ => return wrong_type(),
    })
}

pub fn shift_right(ty: Type) -> Result<Handler> {
    let run = with_integer!(ty, T => {
        binary_shaped(|a, by| a.shifted_right(by).filter(|_| T::BITS == 32), |a: T, by: u32| a.unbounded_shr(by))
    });
    Ok(run.by(Rule::Move { data: 1 }))
}

/// Puts the low `count` bits of the first input at bit `at` of the second.
pub fn insert(at: u32, count: u32) -> Handler {
    let field = !u64::MAX.unbounded_shl(count) << at;
    binary(move |value: u64, into: u64| into & !field | value << at & field).by(Rule::Move { data: 2 })
}

/// Compilers write `or` for an addition whose operands have no bit in common.
#[inline(always)]
fn disjoint_or(a: Affine, b: Affine, width: u32) -> Option<Affine> {
    (possible_bits(a, width)? & possible_bits(b, width)? == 0).then(|| a.plus(b))?
}

#[inline(always)]
fn possible_bits(value: Affine, width: u32) -> Option<u64> {
    let greatest = match width {
        _ if value.is_uniform() => return Some(value.base),
        32 => widen::<u32>(value)?.range().1 as u64,
        _ => value.step.checked_mul(LANES as u64 - 1)?.checked_add(value.base).filter(|_| value.jump == 0)?,
    };
    let lowest = (value.base | value.step | value.jump).trailing_zeros();
    Some(u64::MAX.unbounded_shr(greatest.leading_zeros()) & u64::MAX.unbounded_shl(lowest))
}

#[inline(always)]
fn lookup(table: u32, a: u32, b: u32, c: u32) -> u32 {
    let choose = |by: u32, set: u32, clear: u32| by & set | !by & clear;
    let pair = |row: u32| choose(c, (table >> (row + 1) & 1).wrapping_neg(), (table >> row & 1).wrapping_neg());
    choose(a, choose(b, pair(6), pair(4)), choose(b, pair(2), pair(0)))
}

fn find_bit(ty: Type, as_shift: bool) -> Handler {
    scalar(move |[a, ..]| {
        let value = integer(a, ty);
        let highest = (value.max(!value) as u64).checked_ilog2();
        highest.map_or(u32::MAX, |bit| if as_shift { ty.bits() - 1 - bit } else { bit }).into()
    })
}

fn extract(value: i128, at: u8, count: u8, signed: bool) -> u64 {
    let unused = 128 - u32::from(count).min(64);
    let field = (value >> at.min(127)).unbounded_shl(unused);
    if signed { field.unbounded_shr(unused) as u64 } else { (field as u128).unbounded_shr(unused) as u64 }
}

fn nth_set_bit(mask: u32, base: u32, offset: i32) -> u32 {
    let is_set = |bit: &u32| mask >> bit & 1 != 0;
    let found = match offset {
        _ if base > 31 => None,
        // The ISA has no such case, but hardware does.
        i32::MIN => Some(0),
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(offset as usize - 1),
        _ => (0..=base).rev().filter(is_set).nth(offset.unsigned_abs() as usize - 1),
    };
    found.unwrap_or(u32::MAX)
}

fn permute(mnemonic: &Mnemonic) -> Handler {
    // Each mode has four fixed selectors, of which the low two bits of the third operand choose one.
    let selectors: Option<[u32; 4]> = match mnemonic.modifiers.first().map(|mode| &**mode) {
        Some("f4e") => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        Some("b4e") => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        Some("rc8") => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        Some("ecl") => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        Some("ecr") => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        Some("rc16") => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    };
    match selectors {
        Some(selectors) => {
            scalar(move |[a, b, c, ..]| pick_bytes(a as u32, b as u32, selectors[c as usize & 3]).into())
        }
        None => ternary(pick_bytes),
    }
}

#[inline(always)]
fn pick_bytes(a: u32, b: u32, selector: u32) -> u32 {
    let byte = |at: u32| {
        let choice = selector >> (4 * at);
        let byte = (if choice & 4 == 0 { a } else { b }) >> (8 * (choice & 3)) & 0xFF;
        (if choice & 8 == 0 { byte } else { (byte >> 7) * 0xFF }) << (8 * at)
    };
    byte(0) | byte(1) | byte(2) | byte(3)
}
