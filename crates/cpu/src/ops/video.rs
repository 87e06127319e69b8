//! Arithmetic on packed bytes and halfwords (PTX ISA, "SIMD Video Instructions"), without lane selectors.

use ptx::{Instruction, Type};

use super::lanewise::{integer, saturate, scalar};
use super::{simple, wrong_type};
use crate::lower::{Lowering, Result, unsupported};

type Combine = fn(i128, i128) -> i128;

/// What an instruction does to each pair of elements, and how many elements a register holds.
pub fn operation(mnemonic: &ptx::Mnemonic) -> Option<(Combine, u32)> {
    let name = mnemonic.text.split('.').next()?;
    let (name, count) =
        name.strip_suffix('2').map(|name| (name, 2)).or(name.strip_suffix('4').map(|name| (name, 4)))?;
    let combine: Combine = match name {
        "vadd" => |a, b| a + b,
        "vsub" => |a, b| a - b,
        "vavrg" => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
        "vabsdiff" => |a, b| (a - b).abs(),
        "vmin" => i128::min,
        "vmax" => i128::max,
        _ => return None,
    };
    Some((combine, count))
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let Some((combine, count)) = operation(mnemonic) else { return unsupported("the instruction is not implemented") };
    let [result, first, second] = mnemonic.types[..] else { return wrong_type() };
    let elements = if count == 2 { [Type::U16, Type::S16] } else { [Type::U8, Type::S8] };
    let [result, first, second] = [result, first, second].map(|ty| elements[usize::from(ty.is_signed())]);
    let (sat, accumulates, bits) = (mnemonic.has("sat"), mnemonic.has("add"), result.bits());
    let run = scalar(move |[a, b, c, ..]| {
        let values =
            (0..32).step_by(bits as usize).map(|at| (at, combine(integer(a >> at, first), integer(b >> at, second))));
        if accumulates {
            return values.fold(c, |sum, (_, value)| sum.wrapping_add(value as u64));
        }
        let element = |value| (if sat { saturate(value, result) } else { value }) as u64 & ((1 << bits) - 1);
        values.fold(0, |all, (at, value)| all | element(value) << at)
    });
    simple(lowering, instruction, run, Type::B32, &[Type::B32; 3])
}
