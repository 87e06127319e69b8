//! Fuses products into sums where `ptxas` would.

use ptx::contraction::Fusion;
use ptx::{Instruction, Mnemonic, Opcode};

use super::{Lowering, Result, class_of, unsupported};
use crate::ops;

impl Lowering<'_> {
    /// Lowers any instruction but a branch, call or return. A debugger still sees each product in its register.
    pub(super) fn operation(&mut self, instruction: &Instruction) -> Result {
        match self.contractions.sums.get(&self.at) {
            Some(&fusion) => self.with_purity(true, |this| this.fused(instruction, fusion)),
            None if self.contractions.absorbed.contains(&self.at) && !self.is_observed() => Ok(()),
            None => ops::lower(self, instruction),
        }
    }

    fn fused(&mut self, sum: &Instruction, Fusion { product, side, is_negated }: Fusion) -> Result {
        let (ty, subtracts) = (sum.mnemonic.types[0], sum.opcode() == Opcode::Sub);
        let Some(destination) = sum.destination() else { return unsupported("it has no destination") };
        let mut ins = self.inputs(self.body.instruction(product).sources(), &[ty, ty])?;
        ins.push(self.input(&sum.sources()[1 - side], ty)?);
        for (index, negates) in [(0, is_negated != (subtracts && side == 1)), (2, subtracts && side == 0)] {
            if negates {
                let run = ops::floating(&Mnemonic::new(&format!("neg.{ty}")))?;
                ins[index] = self.compute(run, &[ins[index]], class_of(ty)).cut(ty);
            }
        }
        let run = ops::floating(&Mnemonic::new(&format!("fma{}", &sum.mnemonic.text[sum.opcode().name().len()..])))?;
        let out = self.output(destination, ty)?;
        self.emit(run, &ins, &[out]);
        Ok(())
    }
}
