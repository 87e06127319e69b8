//! Gives the variables on the shared stack of OpenMP's runtime bounds of their own, for as long as they live.

use ptx::{Instruction, Type, openmp};

use crate::check;
use crate::code::Handler;
use crate::lower::{Lowering, Result};
use crate::run::lanes;
use crate::undefined::Flow;

/// Comes after any instruction.
pub fn follow(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    if !lowering.kernel.layout.checks.any() {
        return Ok(());
    }
    if let Some(size) = lowering.plan.globalized.on_stack.get(&lowering.at) {
        let ins = [lowering.input(&instruction.operands[0], Type::U64)?, lowering.input(size, Type::U64)?];
        lowering.emit(begin().with(Flow::Own), &ins, &[]);
    } else if let (true, [pointer]) =
        (openmp::may_release(instruction) && lowering.kernel.module().is_openmp(), instruction.sources())
    {
        let pointer = lowering.input(pointer, Type::U64)?;
        lowering.emit(end().with(Flow::Own), &[pointer], &[]);
    }
    Ok(())
}

fn begin() -> Handler {
    Handler::new(|cx, op| {
        let declared = check::source_stack(cx, op.instruction);
        for lane in lanes(cx.mask) {
            let [start, size] = [op.ins[0], op.ins[1]].map(|value| cx.registers.lane(value, lane));
            cx.block.shared.add_piece(start, size, &declared);
        }
    })
}

fn end() -> Handler {
    Handler::new(|cx, op| {
        lanes(cx.mask).for_each(|lane| _ = cx.block.shared.pieces.remove(&cx.registers.lane(op.ins[0], lane)))
    })
}
