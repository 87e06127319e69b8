//! The one way in which a shuffle orders memory.
//!
//! A lane cannot hand a value to a shuffle before it has loaded it, and no lane goes on before all have handed theirs
//! over. So a store after the shuffle cannot change what was loaded. Scans within a warp rely on that.

use crate::cfg::Cfg;
use crate::derived::{mentions, results, spread_through};
use crate::{Body, InstId, Instruction, Opcode, Operand};

/// Whether the way from the load to the store, within one turn of any loop, always leads through a shuffle of the whole
/// warp that takes the loaded value.
pub fn is_shuffled_before(body: &Body, load: InstId, store: InstId) -> bool {
    let Some(between) = body.instructions.get(load.index() + 1..store.index()) else { return false };
    let loaded = results(body.instruction(load)).into_iter().collect();
    let loaded = spread_through(between.iter(), loaded, Instruction::sources);
    let takes_it = |instruction: &Instruction| match (instruction.opcode(), instruction.guard, instruction.sources()) {
        (Opcode::Shfl, None, sources @ [_, _, _, mask]) => mentions(&sources[..1], &loaded) && is_full(body, mask),
        _ => false,
    };
    let cfg = Cfg::new(body);
    let reaches_store = |stops: &dyn Fn(&Instruction) -> bool| {
        let (first, last) = (cfg.block_of(load), cfg.block_of(store));
        let mut reached = vec![false; cfg.blocks.len()];
        reached[first] = true;
        for (index, block) in cfg.blocks.iter().enumerate().take(last + 1).skip(first) {
            let own = block.instructions.start.max(load.index())..block.instructions.end.min(store.index());
            reached[index] &= !body.instructions[own].iter().any(stops);
            if reached[index] {
                block.successors.iter().filter(|&&next| next > index).for_each(|&next| reached[next] = true);
            }
        }
        reached[last]
    };
    reaches_store(&|_| false) && !reaches_store(&takes_it)
}

fn is_full(body: &Body, mask: &Operand) -> bool {
    let is_all_ones = |operand: &Operand| matches!(*operand, Operand::Int(bits) if bits as u32 == u32::MAX);
    let Some(reg) = mask.reg() else { return is_all_ones(mask) };
    let mut setters = body.instructions.iter().filter(|own| results(own).contains(&reg));
    setters.all(|own| own.opcode() == Opcode::Mov && own.sources().iter().all(is_all_ones))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FunctionId, Module};

    const LOAD: &str = "ld.shared.u32 x, [a];";
    const STORE: &str = "st.shared.u32 [a+4], y;";

    fn is_ordered(code: &str) -> bool {
        let registers = ".reg .b32 a, x, y, z; .reg .pred p;";
        let text = format!(".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {{ {registers} {code} }}");
        let module = Module::parse(text).unwrap();
        let body = module.body(FunctionId(0)).unwrap();
        let find = |opcode| body.numbered().find(|(_, own)| own.opcode() == opcode).unwrap().0;
        is_shuffled_before(body, find(Opcode::Ld), find(Opcode::St))
    }

    #[test]
    fn only_a_whole_warps_shuffle_of_the_value_on_every_path_counts() {
        let shuffle = |value, mask| format!("shfl.sync.up.b32 y, {value}, 1, 0, {mask};");
        let good = shuffle("x", "-1");
        assert!(is_ordered(&format!("@p bra PAST; {LOAD} PAST: {good} {STORE}")));
        assert!(is_ordered(&format!("mov.b32 z, -1; {LOAD} add.u32 y, x, 1; {} {STORE}", shuffle("y", "z"))));
        assert!(!is_ordered(&format!("{LOAD} {} {STORE}", shuffle("z", "-1"))));
        assert!(!is_ordered(&format!("{LOAD} {} {STORE}", shuffle("x", "3"))));
        assert!(!is_ordered(&format!("{LOAD} @p bra PAST; {good} PAST: {STORE}")));
        assert!(!is_ordered(&format!("TOP: @p bra ELSE; {LOAD} bra END; ELSE: {STORE} END: {good} bra TOP;")));
        assert!(!is_ordered(&format!("{STORE} {good} {LOAD}")));
    }
}
