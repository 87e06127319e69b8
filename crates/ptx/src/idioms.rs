//! Instructions by which a compiler means something other than they say.

use std::sync::Arc;

use crate::derived::Registers;
use crate::{Body, Instruction, Mnemonic, Opcode, Operand};

/// LLVM widens an atomic on bytes to a loop of swaps of their word, and starts that with a plain load. Other compilers
/// make the load volatile, which is how the checks know it, so this does too.
pub(crate) fn strengthen_widened_loads(mut body: Body) -> Body {
    let base = |instruction: &Instruction| match instruction.operands.get(1)? {
        Operand::Address(base, 0) if instruction.mnemonic.ty()?.size() * instruction.mnemonic.vector == 4 => base.reg(),
        _ => None,
    };
    let swapped: Registers = body.instructions.iter().filter(|own| own.mnemonic.has("cas")).filter_map(base).collect();
    let rounded_down = |instruction: &Instruction| match (instruction.opcode(), instruction.operands.as_slice()) {
        (Opcode::And, [Operand::Reg(word), _, Operand::Int(-4)]) => swapped.get(word).copied(),
        _ => None,
    };
    let words: Registers = body.instructions.iter().filter_map(rounded_down).collect();
    for load in
        body.instructions.iter_mut().filter(|own| own.opcode() == Opcode::Ld && own.mnemonic.modifiers.is_empty())
    {
        if base(load).is_some_and(|word| words.contains(&word)) {
            load.mnemonic = Arc::new(Mnemonic::new(&load.mnemonic.text.replacen("ld", "ld.volatile", 1)));
        }
    }
    body
}

/// An atomic `or` with zero, which is LLVM's atomic load.
pub fn only_loads(instruction: &Instruction) -> bool {
    instruction.opcode() == Opcode::Atom
        && instruction.mnemonic.has("or")
        && instruction.operands.get(2) == Some(&Operand::Int(0))
}
