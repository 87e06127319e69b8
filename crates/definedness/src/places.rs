//! Finds the stores that go to a fixed place in a function's frame or in its result.

use std::ops::Range;

use ptx::{Body, Instruction, Opcode, Operand, RegId, Space, Symbol, VarId};
use rustc_hash::FxHashMap;

/// The registers that always hold one address in a variable of the function's own.
#[derive(Debug)]
pub struct Places(FxHashMap<RegId, (VarId, i64)>);

impl Places {
    pub fn new(body: &Body) -> Places {
        let writes = body.write_counts();
        let mut places = Places(FxHashMap::default());
        for instruction in &body.instructions {
            let place = match (instruction.opcode(), instruction.sources()) {
                (Opcode::Mov | Opcode::Cvta, [from]) => places.of(from, 0),
                // Compilers write `or` for an addition to an aligned address.
                (Opcode::Add | Opcode::Or, [from, Operand::Int(offset)]) => places.of(from, *offset),
                _ => None,
            };
            let reg = instruction.destination().and_then(Operand::reg).filter(|reg| writes[reg.index()] == 1);
            places.0.extend(reg.zip(place));
        }
        places
    }

    fn of(&self, operand: &Operand, offset: i64) -> Option<(VarId, i64)> {
        let (variable, start) = match operand {
            Operand::Symbol(Symbol::Own(variable), start) => (*variable, *start),
            Operand::Reg(reg) => *self.0.get(reg)?,
            Operand::Address(base, start) => self.of(base, *start)?,
            _ => return None,
        };
        Some((variable, start.checked_add(offset)?))
    }

    /// The bytes of a local variable or a result that an instruction writes.
    pub fn written(&self, body: &Body, instruction: &Instruction) -> Option<(VarId, Range<u64>)> {
        let mnemonic = Some(&instruction.mnemonic).filter(|mnemonic| mnemonic.opcode == Opcode::St)?;
        let (id, start) = self.of(instruction.operands.first()?, 0)?;
        let (variable, start) = (body.variable(id), u64::try_from(start).ok()?);
        let end = start + u64::from(mnemonic.ty()?.size() * mnemonic.vector);
        let is_private = variable.space == Space::Local || body.results.contains(&id.0);
        (is_private && end <= variable.size()).then_some((id, start..end))
    }
}
