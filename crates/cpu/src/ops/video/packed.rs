//! Two or four results in a register (PTX ISA, "SIMD Video Instructions").

use definedness::Rule;
use ptx::{Instruction, Type};

use super::{bad_selector, clamp, extend, operation, selection, signs};
use crate::code::Class;
use crate::lower::{Lowering, Result, unsupported};
use crate::ops::lanewise::{binary, scalar};

pub fn lower(lowering: &mut Lowering, instruction: &Instruction, count: u32) -> Result {
    let (mnemonic, bits) = (&*instruction.mnemonic, 32 / count);
    let [d, a, b, c] = instruction.operands.as_slice() else { return unsupported("it needs four operands") };
    let (combine, [result_sign, a_sign, b_sign]) = (operation(mnemonic)?, signs(mnemonic)?);
    let (sat, accumulates, ones) = (mnemonic.has("sat"), mnemonic.has("add"), u32::MAX >> (32 - bits));
    let ((d, mask), (a, a_parts), (b, b_parts)) = (selection(d)?, selection(a)?, selection(b)?);
    let wanted: Vec<u32> = match mask {
        None => (0..count).collect(),
        Some((width, parts)) if width == bits && parts.iter().all(|&part| part < count) => parts,
        _ => return bad_selector(),
    };
    let field = wanted.iter().fold(0, |all, part| all | ones << (part * bits));
    let whole = [lowering.input(&a, Type::B32)?, lowering.input(&b, Type::B32)?];
    let mut sources = whole;
    for (index, selected) in [a_parts, b_parts].into_iter().enumerate() {
        let parts: Vec<u32> = match selected {
            None if field == u32::MAX => continue,
            None => (0..count).map(|part| index as u32 * count + part).collect(),
            Some((width, parts)) if width == bits && parts.len() == count as usize => parts.into_iter().rev().collect(),
            _ => return bad_selector(),
        };
        let gather = scalar(move |[a, b, ..]| {
            let both = b << 32 | u64::from(a as u32);
            parts.iter().rfold(0, |all, part| all << bits | both >> (part * bits) & u64::from(ones)) & u64::from(field)
        });
        sources[index] = lowering.compute(gather.by(Rule::Move { data: 2 }), &whole, Class::Narrow);
    }
    let run = scalar(move |[a, b, c, ..]| {
        let places = wanted.iter().map(|part| part * bits);
        let values = places.map(|at| (at, combine(extend(a >> at, bits, a_sign), extend(b >> at, bits, b_sign))));
        if accumulates {
            return values.fold(c, |sum, (_, value)| sum.wrapping_add_signed(value));
        }
        let part = |value| (if sat { clamp(value, bits, result_sign) } else { value }) as u32 & ones;
        values.fold(0, |all, (at, value)| all | part(value) << at).into()
    });
    let (c, out) = (lowering.input(c, Type::B32)?, lowering.output(&d, Type::B32)?);
    if accumulates {
        lowering.emit(run, &[sources[0], sources[1], c], &[out]);
    } else if field == u32::MAX {
        lowering.emit(run.by(Rule::Parts(bits)), &sources, &[out]);
    } else {
        let new = lowering.compute(run.by(Rule::Parts(bits)), &sources, Class::Narrow);
        let merge = binary(move |new: u32, old: u32| new & field | old & !field);
        lowering.emit(merge.by(Rule::Move { data: 2 }), &[new, c], &[out]);
    }
    Ok(())
}
