//! `mov`, and conversions between generic addresses and those of a state space.

use ptx::{Instruction, Opcode, Operand, Space, Type};

use super::lanewise::{scalar, unary_shaped};
use super::{add, insert, resize, shift_right, simple, type_of, with_width, wrong_type};
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, class_of, unsupported};
use crate::memory::space_of;
use crate::undefined::Flow;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let [destination, source] = instruction.operands.as_slice() else { return unsupported("it needs two operands") };
    let space = instruction.mnemonic.space();
    if instruction.opcode() == Opcode::Isspacep {
        if space == Space::Shared && lowering.kernel.spans_cluster && !instruction.mnemonic.has("shared::cluster") {
            return simple(lowering, instruction, super::cluster::is_own(), Type::Pred, &[Type::U64]);
        }
        let constants = lowering.kernel.layout.constants.clone();
        let actual = move |address| if constants.contains(&address) { Space::Const } else { space_of(address) };
        return simple(
            lowering,
            instruction,
            scalar(move |[a, ..]| (actual(a) == space).into()),
            Type::Pred,
            &[Type::U64],
        );
    }
    let ty = type_of(instruction)?;
    match (instruction.opcode(), destination, source) {
        (Opcode::Cvta, ..) => {
            let base = lowering.kernel.base_of(space);
            let shift = Value::constant(if instruction.mnemonic.has("to") { base.wrapping_neg() } else { base });
            let (from, to) = (lowering.input(source, Type::U64)?, lowering.output(destination, Type::U64)?);
            if base == 0 { lowering.copy(from, to) } else { lowering.emit(add(Class::Wide), &[from, shift], &[to]) }
        }
        (_, Operand::Vector(to), Operand::Vector(from)) => {
            let from = lowering.inputs(from, &vec![ty; to.len()])?;
            let held: Vec<Value> =
                from.iter().map(|&value| lowering.compute(copy(class_of(ty)), &[value], class_of(ty))).collect();
            for (to, from) in to.iter().zip(held) {
                let to = lowering.output(to, ty)?;
                lowering.copy(from, to);
            }
        }
        _ if ty == Type::B128 => {
            let from = match source {
                Operand::Vector(parts) => lowering.inputs(parts, &[Type::B64; 2])?.to_vec(),
                _ => lowering.halves(source)?.to_vec(),
            };
            let to = match destination.elements() {
                [low, high] => [lowering.output(low, Type::B64)?, lowering.output(high, Type::B64)?],
                _ => lowering.halves(destination)?,
            };
            from.into_iter().zip(to).for_each(|(from, to)| lowering.copy(from, to));
        }
        (_, Operand::Vector(parts), _) => unpack(lowering, parts, source, ty)?,
        (_, _, Operand::Vector(parts)) => pack(lowering, destination, parts, ty)?,
        _ => {
            let (from, to) = (lowering.input(source, ty)?, lowering.output(destination, ty)?);
            lowering.copy(from, to);
        }
    }
    Ok(())
}

pub fn copy(class: Class) -> Handler {
    if class == Class::Predicate {
        return Handler::new(|cx, op| cx.write_predicate(op.outs[0], cx.registers.predicate(op.ins[0])))
            .with(Flow::Copy);
    }
    with_width!(class == Class::Wide, T => unary_shaped(Some, |a: T| a)).with(Flow::Copy)
}

/// `createpolicy`: there is no cache to advise.
pub fn cache_policy(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let Some(destination) = instruction.destination() else { return unsupported("it has no destination") };
    let out = lowering.output(destination, Type::B64)?;
    lowering.copy(Value::constant(0), out);
    Ok(())
}

fn part_type(whole: Type, parts: usize) -> Result<Type> {
    [Type::B8, Type::B16, Type::B32]
        .into_iter()
        .find(|part| part.size() as usize * parts == whole.size() as usize)
        .map_or_else(wrong_type, Ok)
}

fn unpack(lowering: &mut Lowering, parts: &[Operand], source: &Operand, ty: Type) -> Result {
    let (part, class) = (part_type(ty, parts.len())?, class_of(ty));
    let (whole, unsigned) = (lowering.input(source, ty)?, if class == Class::Wide { Type::U64 } else { Type::U32 });
    for (index, operand) in (0..).zip(parts).filter(|(_, operand)| **operand != Operand::Sink) {
        let shift = Value::constant(index * u64::from(part.bits()));
        let shifted = if index == 0 { whole } else { lowering.compute(shift_right(unsigned)?, &[whole, shift], class) };
        let out = lowering.output(operand, part)?;
        lowering.emit(resize(unsigned, Class::Narrow), &[shifted], &[out]);
    }
    Ok(())
}

fn pack(lowering: &mut Lowering, destination: &Operand, parts: &[Operand], ty: Type) -> Result {
    let part = part_type(ty, parts.len())?;
    let mut whole = Value::constant(0);
    for (index, operand) in (0..).zip(parts) {
        let value = lowering.input(operand, part)?;
        let value = lowering.convert(value, Class::Wide)?;
        whole = if index == 0 {
            value
        } else {
            lowering.compute(insert(index * part.bits(), part.bits()), &[value, whole], Class::Wide)
        };
    }
    let out = lowering.output(destination, ty)?;
    lowering.emit(resize(Type::U64, class_of(ty)), &[whole], &[out]);
    Ok(())
}
