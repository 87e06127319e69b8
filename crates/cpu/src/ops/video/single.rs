//! One result in a register (PTX ISA, "Scalar Video Instructions").
//!
//! An H100 has no such instructions, and what `ptxas` puts in their place departs from the ISA. This follows the H100:
//!
//! - A result for `.h1` is not shifted, so it is the upper half that is merged.
//! - Saturating to a byte or a halfword takes a negative result for a huge one. A shift always saturates to 32 bits.
//! - An unsigned sum or difference of 32 bits saturates only at zero.
//! - `.min` and `.max` see only 32 bits of a sum, a difference or a saturated shift. If they are unsigned, they take
//!   a negative result for a huge one.
//! - `vmad` takes all whole registers as signed.

use definedness::Rule;
use ptx::{Instruction, Mnemonic, Opcode, Operand, Type};

use super::{bad_selector, clamp, extend, operation, selection, signs};
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::ops::lanewise::{binary, scalar};

/// The lowest bit and the width of what an operand selects.
type Part = (u32, u32);

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let (d, a, b, c) = match instruction.operands.as_slice() {
        [d, a, b] => (d, a, b, &Operand::Int(0)),
        [d, a, b, c] => (d, a, b, c),
        _ => return unsupported("it needs three or four operands"),
    };
    let ((d, (at, bits)), signs) = (part(d)?, signs(mnemonic)?);
    let negated = [a, b, c].map(|operand| matches!(operand, Operand::Negated(_)));
    let ins = [source(lowering, a, signs[1])?, source(lowering, b, signs[2])?, source(lowering, c, false)?];
    let run = match mnemonic.opcode {
        Opcode::Vmad => multiply_add(mnemonic, signs, negated),
        _ if negated.contains(&true) => return unsupported("it takes no negated operand"),
        _ => arithmetic(mnemonic, signs, bits)?,
    };
    let out = lowering.output(&d, Type::B32)?;
    if bits == 32 {
        lowering.emit(run, &ins, &[out]);
    } else {
        let (new, field) = (lowering.compute(run, &ins[..2], Class::Narrow), u32::MAX >> (32 - bits) << at);
        let shift = if bits == 8 { at } else { 0 };
        let merge = binary(move |new: u32, old: u32| new << shift & field | old & !field);
        lowering.emit(merge.by(Rule::Move { data: 2 }), &[new, ins[2]], &[out]);
    }
    Ok(())
}

fn part(operand: &Operand) -> Result<(Operand, Part)> {
    match selection(operand)? {
        (whole, None) => Ok((whole, (0, 32))),
        (whole, Some((bits, parts))) if parts.len() == 1 && parts[0] * bits < 32 => {
            Ok((whole, (parts[0] * bits, bits)))
        }
        _ => bad_selector(),
    }
}

/// The selected part, extended to 32 bits.
fn source(lowering: &mut Lowering, operand: &Operand, is_signed: bool) -> Result<Value> {
    let (whole, (at, bits)) = part(if let Operand::Negated(inner) = operand { inner } else { operand })?;
    let whole = lowering.input(&whole, Type::B32)?;
    let select = scalar(move |[lane, ..]| extend(lane >> at, bits, is_signed) as u64).by(Rule::Move { data: 1 });
    Ok(if bits == 32 { whole } else { lowering.compute(select, &[whole], Class::Narrow) })
}

/// The result has `bits` bits.
fn arithmetic(mnemonic: &Mnemonic, [result_sign, a_sign, b_sign]: [bool; 3], bits: u32) -> Result<Handler> {
    use Opcode::*;
    let (opcode, combine, sat) = (mnemonic.opcode, operation(mnemonic)?, mnemonic.has("sat"));
    let second = mnemonic.which(&["add", "min", "max"]);
    Ok(scalar(move |[a, b, c, ..]| {
        let value = combine(extend(a, 32, a_sign), extend(b, 32, b_sign));
        let value = match (bits, result_sign) {
            _ if !sat => value,
            _ if matches!(opcode, Vshl | Vshr) => {
                extend(clamp(extend(value as u64, 34, true), 32, result_sign) as u64, 32, true)
            }
            (32, false) if matches!(opcode, Vadd | Vsub | Vabsdiff) => value.max(0),
            (32, _) => clamp(value, 32, result_sign),
            _ => (value as u64).min(clamp(i64::MAX, bits, result_sign) as u64) as i64,
        };
        let value = if matches!(opcode, Vadd | Vsub) { extend(value as u64, 32, true) } else { value };
        let c = extend(c, 32, result_sign);
        let is_less = if result_sign { value < c } else { (value as u64) < c as u64 };
        (match second {
            Some("add") => value.wrapping_add(c),
            Some(name) if is_less != (name == "min") => c,
            _ => value,
        }) as u64
    }))
}

fn multiply_add(mnemonic: &Mnemonic, [_, a_sign, b_sign]: [bool; 3], negated: [bool; 3]) -> Handler {
    let (negates_product, negates_addend) = (negated[0] != negated[1], negated[2]);
    let is_signed = a_sign || b_sign || negates_product || negates_addend;
    let shift = mnemonic.which(&["shr7", "shr15"]).map_or(0, |name| if name == "shr7" { 7 } else { 15 });
    let (sat, plus_one) = (mnemonic.has("sat"), mnemonic.has("po"));
    scalar(move |[a, b, c, ..]| {
        let [a, b, c] = [a, b, c].map(|lane| extend(lane, 32, true));
        let sum = if negates_product { -a * b } else { a * b } + if negates_addend { -c } else { c };
        let sum = sum + i64::from(plus_one);
        let value = if is_signed { sum >> shift } else { (sum as u64 >> shift) as i64 };
        (if sat { clamp(value, 32, is_signed) } else { value }) as u64
    })
}
