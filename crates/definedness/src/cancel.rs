//! Subtractions that undo an addition.
//!
//! An exclusive scan is often an inclusive one minus the thread's own input. That input cancels exactly, so the
//! result is defined if everything else that was added is, whatever the input holds.

use ptx::cfg::Cfg;
use ptx::{Body, InstId, Instruction, Opcode, Operand, RegId};
use rustc_hash::FxHashMap;

use crate::Rule;

/// How many instructions the search for one subtraction may look at.
const EFFORT: usize = 400;

/// A source of an instruction that is part of what a later `sub` leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Addend {
    /// The instruction that [`crate::Plan::cancels`], in the same basic block.
    pub difference: InstId,
    /// Indexes the instruction's operands. It is read before the instruction, and counts only if the guard holds.
    pub operand: usize,
    /// No other addend of this difference comes before it.
    pub is_first: bool,
}

#[derive(Debug, Default)]
pub struct Cancellations {
    pub addends: FxHashMap<InstId, Vec<Addend>>,
    pub differences: Vec<InstId>,
}

impl Cancellations {
    pub fn new(body: &Body, cfg: &Cfg) -> Cancellations {
        let mut all = Cancellations::default();
        for block in &cfg.blocks {
            for at in block.instructions.clone() {
                let instruction = &body.instructions[at];
                let (Rule::Subtract, None, &[Operand::Reg(sum), Operand::Reg(part)]) =
                    (Rule::of(instruction), instruction.guard, instruction.sources())
                else {
                    continue;
                };
                let mut search =
                    Search { body, first: block.instructions.start, part, part_from: None, effort: EFFORT };
                search.part_from = search.writer(part, at);
                let Some(mut addends) = search.addends(sum, at).filter(|addends| !addends.is_empty()) else { continue };
                addends.sort_unstable();
                addends.dedup();
                let difference = InstId(at as u32);
                for (index, (add, operand)) in addends.into_iter().enumerate() {
                    all.addends.entry(add).or_default().push(Addend { difference, operand, is_first: index == 0 });
                }
                all.differences.push(difference);
            }
        }
        for (at, operand) in crate::cursors::comparisons(body, cfg) {
            all.addends.entry(at).or_default().push(Addend { difference: at, operand, is_first: true });
            all.differences.push(at);
        }
        all.differences.sort_unstable();
        all
    }
}

struct Search<'a> {
    body: &'a Body,
    /// The basic block's first instruction.
    first: usize,
    /// What is subtracted, and the instruction in the block that made it.
    part: RegId,
    part_from: Option<usize>,
    effort: usize,
}

impl<'a> Search<'a> {
    /// The last instruction in the block that writes a register before `at`.
    fn writer(&self, reg: RegId, at: usize) -> Option<usize> {
        (self.first..at).rev().find(|&earlier| self.body.instructions[earlier].writes(reg))
    }

    fn unguarded_writer(&self, reg: RegId, at: usize) -> Option<(usize, &'a Instruction)> {
        let from = self.writer(reg, at)?;
        Some((from, &self.body.instructions[from])).filter(|(_, instruction)| instruction.guard.is_none())
    }

    /// If `sum`, as it is before `at`, is the part plus other things: the operands that hold those.
    fn addends(&mut self, sum: RegId, at: usize) -> Option<Vec<(InstId, usize)>> {
        let writer = self.writer(sum, at);
        if sum == self.part && writer == self.part_from {
            return Some(Vec::new());
        }
        let from = writer?;
        self.effort = self.effort.checked_sub(at - from)?;
        let instruction = &self.body.instructions[from];
        let plus = |mut addends: Vec<_>, operand| {
            addends.push((InstId(from as u32), operand));
            addends
        };
        instruction.destination()?.reg()?;
        match (instruction.opcode(), Rule::of(instruction), instruction.guard, instruction.sources()) {
            (Opcode::Mov, _, None, [source]) => self.addends(source.reg()?, from),
            (Opcode::Selp, _, None, [a, b, _]) => {
                // Which side it takes must not matter, so the condition counts like an addend.
                Some(plus([self.addends(a.reg()?, from)?, self.addends(b.reg()?, from)?].concat(), 3))
            }
            (Opcode::Add, Rule::Add, None, [a, b]) => [(b, 1), (a, 2)]
                .into_iter()
                .find_map(|(rest, other)| Some(plus(self.addends(rest.reg()?, from)?, other))),
            // Where a shuffle's predicate is false, its result is the lane's own value.
            (Opcode::Add, Rule::Add, Some(guard), &[Operand::Reg(shuffled), Operand::Reg(own)]) if shuffled == sum => {
                let (source, read) = self.shuffle_source(shuffled, guard.predicate, from).filter(|_| !guard.negated)?;
                (source == own && self.writer(own, from) == self.writer(own, read)).then_some(())?;
                Some(plus(self.addends(own, from)?, 1))
            }
            _ => None,
        }
    }

    /// The register that was shuffled, whole or in halves, to give `value` and `predicate`, and where it was read.
    fn shuffle_source(&self, value: RegId, predicate: RegId, at: usize) -> Option<(RegId, usize)> {
        let (last, deciding) = self.unguarded_writer(predicate, at).filter(|(_, own)| own.opcode() == Opcode::Shfl)?;
        let shuffled = |reg: RegId, at: usize| {
            let (from, shuffle) = self.unguarded_writer(reg, at)?;
            let is_alike =
                shuffle.mnemonic == deciding.mnemonic && shuffle.operands.get(2..) == deciding.operands.get(2..);
            Some((shuffle.operands.get(1)?.reg()?, from)).filter(|_| is_alike && from <= last)
        };
        let (packed, instruction) = self.unguarded_writer(value, at)?;
        let [Operand::Vector(halves)] = instruction.sources() else { return shuffled(value, at) };
        let unpacked = |(index, half): (usize, &Operand)| {
            let (own, read) = shuffled(half.reg()?, packed)?;
            let (from, unpack) = self.unguarded_writer(own, read).filter(|(_, own)| own.opcode() == Opcode::Mov)?;
            let is_same_half = unpack.destination()?.elements().get(index) == Some(&Operand::Reg(own));
            Some((unpack.sources().first()?.reg()?, from)).filter(|_| is_same_half)
        };
        let sources: Vec<_> = halves.iter().enumerate().map(unpacked).collect::<Option<_>>()?;
        sources.first().copied().filter(|first| sources.iter().all(|source| source == first))
    }
}
