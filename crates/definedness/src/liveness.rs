//! Which registers may still be read at the start of each basic block.

use fixedbitset::FixedBitSet;
use ptx::cfg::Cfg;
use ptx::{Body, Opcode, RegId};

#[derive(Debug)]
pub struct Liveness {
    /// The registers that are live at the start of any block. Most are not, so the sets number only these.
    crossing: Vec<RegId>,
    live: Vec<FixedBitSet>,
}

impl Liveness {
    pub fn new(body: &Body, cfg: &Cfg) -> Liveness {
        let (mut crossing, mut numbers) = (Vec::new(), vec![None; body.registers.len()]);
        let mut written_in = vec![usize::MAX; body.registers.len()];
        let (mut live, mut written) = (Vec::new(), Vec::new());
        for (index, block) in cfg.blocks.iter().enumerate() {
            let (mut reads, mut writes) = (FixedBitSet::new(), Vec::new());
            for_each_use(body, block.instructions.clone(), |reg, is_write| {
                if is_write {
                    written_in[reg.index()] = index;
                    writes.push(reg);
                } else if written_in[reg.index()] != index {
                    reads.grow_and_insert(*numbers[reg.index()].get_or_insert_with(|| {
                        crossing.push(reg);
                        crossing.len() - 1
                    }));
                }
            });
            live.push(reads);
            written.push(writes);
        }
        let numbered = |writes: &Vec<RegId>| writes.iter().filter_map(|reg| numbers[reg.index()]).collect();
        let written: Vec<FixedBitSet> = written.iter().map(numbered).collect();
        let (order, mut changed) = (cfg.convergent_order(), true);
        while std::mem::take(&mut changed) {
            for &index in order.iter().rev() {
                let mut after = FixedBitSet::new();
                cfg.blocks[index].successors.iter().for_each(|&next| after.union_with(&live[next]));
                after.difference_with(&written[index]);
                changed |= !after.is_subset(&live[index]);
                live[index].union_with(&after);
            }
        }
        Liveness { crossing, live }
    }

    pub fn live_at(&self, block: usize) -> impl Iterator<Item = RegId> {
        self.live[block].ones().map(|number| self.crossing[number])
    }
}

/// Visits the registers that a block reads, and those that it is sure to write, in order.
fn for_each_use(body: &Body, block: std::ops::Range<usize>, mut visit: impl FnMut(RegId, bool)) {
    let results = || body.in_register.iter().filter(|(own, _)| body.results.contains(&own.0)).map(|&(_, reg)| reg);
    if block.is_empty() {
        results().for_each(|reg| visit(reg, false));
    }
    for instruction in &body.instructions[block] {
        instruction.guard.inspect(|guard| visit(guard.predicate, false));
        instruction.sources().iter().for_each(|source| source.for_each_reg(&mut |reg| visit(reg, false)));
        // `wgmma` adds to its destination.
        let sums = instruction.destination().filter(|_| instruction.opcode() == Opcode::Wgmma);
        sums.inspect(|sums| sums.for_each_reg(&mut |reg| visit(reg, false)));
        if instruction.opcode() == Opcode::Ret {
            results().for_each(|reg| visit(reg, false));
        }
        if let (Some(destination), None) = (instruction.destination(), instruction.guard) {
            destination.for_each_reg(&mut |reg| visit(reg, true));
        }
    }
}
