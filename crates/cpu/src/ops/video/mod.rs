//! Arithmetic on bytes and halfwords (PTX ISA, "Video Instructions").
//!
//! Selecting the sources' parts and merging the result are operations of their own, which only move bits. So a part
//! that is not selected may be undefined.

mod packed;
mod single;

use ptx::{Instruction, Mnemonic, Opcode, Operand};

use crate::lower::{Lowering, Result, unsupported};

pub const MODIFIERS: &str = "sat add min max clamp wrap po shr7 shr15 eq ne lt le gt ge";

type Combine = fn(i64, i64) -> i64;

/// The width of a part, and the parts' numbers as written.
type Selector = (u32, Vec<u32>);

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    match instruction.opcode().video_parts() {
        Some(count @ 2..) => packed::lower(lowering, instruction, count),
        _ => single::lower(lowering, instruction),
    }
}

/// What an instruction does to each pair of parts.
fn operation(mnemonic: &Mnemonic) -> Result<Combine> {
    use Opcode::*;
    Ok(match (mnemonic.opcode, mnemonic.which(&["eq", "ne", "lt", "le", "gt", "ge", "clamp", "wrap"])) {
        (Vadd | Vadd2 | Vadd4, _) => |a, b| a + b,
        (Vsub | Vsub2 | Vsub4, _) => |a, b| a - b,
        (Vavrg2 | Vavrg4, _) => |a, b| (a + b + i64::from(a + b >= 0)) >> 1,
        (Vabsdiff | Vabsdiff2 | Vabsdiff4, _) => |a, b| (a - b).abs(),
        (Vmin | Vmin2 | Vmin4, _) => i64::min,
        (Vmax | Vmax2 | Vmax4, _) => i64::max,
        (Vshl, Some("clamp")) => |a, b| a << b.clamp(0, 32),
        (Vshl, Some("wrap")) => |a, b| a << (b & 31),
        (Vshr, Some("clamp")) => |a, b| a >> b.clamp(0, 32),
        (Vshr, Some("wrap")) => |a, b| a >> (b & 31),
        (_, Some("eq")) => |a, b| (a == b).into(),
        (_, Some("ne")) => |a, b| (a != b).into(),
        (_, Some("lt")) => |a, b| (a < b).into(),
        (_, Some("le")) => |a, b| (a <= b).into(),
        (_, Some("gt")) => |a, b| (a > b).into(),
        (_, Some("ge")) => |a, b| (a >= b).into(),
        _ => return unsupported("its comparison or mode is missing"),
    })
}

/// Whether the result and the two sources are signed. The result of a comparison goes by its first source.
fn signs(mnemonic: &Mnemonic) -> Result<[bool; 3]> {
    match mnemonic.types[..] {
        [result, a, b] => Ok([result, a, b].map(ptx::Type::is_signed)),
        [a, b] => Ok([a.is_signed(), a.is_signed(), b.is_signed()]),
        _ => super::wrong_type(),
    }
}

/// The whole operand, and its selector if it has one.
fn selection(operand: &Operand) -> Result<(Operand, Option<Selector>)> {
    let Operand::Selected(reg, selector) = operand else { return Ok((operand.clone(), None)) };
    let (bits, digits) = match selector.split_at_checked(1) {
        Some(("b", digits)) => (8, digits),
        Some(("h", digits)) => (16, digits),
        _ => return bad_selector(),
    };
    let parts: Option<Vec<u32>> = digits.chars().map(|digit| digit.to_digit(64 / bits)).collect();
    parts.map_or_else(bad_selector, |parts| Ok((Operand::Reg(*reg), Some((bits, parts)))))
}

fn bad_selector<T>() -> Result<T> {
    unsupported("a selector does not fit the instruction")
}

/// The low `bits` of a lane, as a number.
fn extend(lane: u64, bits: u32, is_signed: bool) -> i64 {
    let top = lane << (64 - bits);
    if is_signed { top as i64 >> (64 - bits) } else { (top >> (64 - bits)) as i64 }
}

fn clamp(value: i64, bits: u32, is_signed: bool) -> i64 {
    if is_signed { value.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { value.clamp(0, (1 << bits) - 1) }
}
