//! Which accesses fences and atomics might order (PTX ISA, "Memory Consistency Model").
//!
//! Without a barrier, one access comes before another only if a release follows the first and a strong read comes
//! before the second. Either may be another thread's, beyond a barrier.

use ptx::derived::results;
use ptx::{FunctionId, Instruction, Module, Opcode, RegId};
use rustc_hash::FxHashSet;

use super::graph::{Graph, Node};
use super::purposes::may_decide;
use super::waits::Waits;
use crate::rewrite::features::SystemCall;

pub struct Signals {
    /// By node.
    pub may_release: Vec<bool>,
    pub may_have_acquired: Vec<bool>,
    /// Whether some loop may wait for a strong read to give another value.
    pub polls: bool,
    has_fence: bool,
    used: FxHashSet<(FunctionId, RegId)>,
}

impl Signals {
    pub fn new(module: &Module, graph: &Graph, waits: &Waits) -> Signals {
        let mut used = FxHashSet::default();
        for (_, Node { function, instruction, body, at }) in graph.nodes() {
            instruction.sources().iter().for_each(|own| own.for_each_reg(&mut |reg| _ = used.insert((function, reg))));
            if at.index() == 0 {
                used.extend(body.in_register.iter().map(|&(_, reg)| (function, reg)));
            }
        }
        let has_fence = graph.nodes().any(|(_, node)| is_fence(node.instruction));
        let mut signals =
            Signals { may_release: Vec::new(), may_have_acquired: Vec::new(), polls: false, has_fence, used };

        let observes = graph.map(|node| signals.is_strong(node.instruction) && signals.has_used_result(node));
        let mark = |index: usize| u64::from(observes[index]) << (index % 64);
        let earlier = graph.behind(mark, |_| false);
        signals.polls = graph
            .nodes()
            .any(|(index, node)| earlier[index] & mark(index) != 0 && may_decide(node.body, node.instruction));

        let releases = graph.map(|node| signals.releases(node.instruction) || does_both(module, node));
        let acquires = graph.map(|node| does_both(module, node));
        signals.may_release = reach(waits, |seed| graph.ahead(seed, |_| false), |index| releases[index]);
        signals.may_have_acquired =
            reach(waits, |seed| graph.behind(seed, |_| false), |index| observes[index] || acquires[index]);
        signals
    }

    /// In-place scans overwrite what other blocks have read as soon as they see their flags, with no fence.
    fn releases(&self, instruction: &Instruction) -> bool {
        let sets_flag =
            matches!(instruction.opcode(), Opcode::St | Opcode::Atom | Opcode::Red) && self.is_strong(instruction);
        is_fence(instruction)
            || instruction.mnemonic.which(&["release", "acq_rel"]).is_some()
            || (self.polls && sets_flag)
    }

    /// Code from before the memory model gets past the first-level cache with a hint, and orders with fences.
    pub fn is_strong(&self, instruction: &Instruction) -> bool {
        let mnemonic = &instruction.mnemonic;
        let is_hinted =
            matches!(mnemonic.opcode, Opcode::Ld | Opcode::St) && mnemonic.which(&["cg", "cv", "wt"]).is_some();
        mnemonic.is_strong() || (self.has_fence && is_hinted)
    }

    pub fn is_used(&self, function: FunctionId, reg: RegId) -> bool {
        self.used.contains(&(function, reg))
    }

    fn has_used_result(&self, node: Node) -> bool {
        results(node.instruction).into_iter().any(|reg| self.is_used(node.function, reg))
    }
}

/// Where `along` takes the sources to, also by way of barriers that threads reach at different places.
fn reach(
    waits: &Waits,
    along: impl Fn(&dyn Fn(usize) -> u64) -> Vec<u64>,
    is_source: impl Fn(usize) -> bool,
) -> Vec<bool> {
    let mut reached = along(&|index| is_source(index).into());
    if reached.iter().enumerate().any(|(index, &found)| found != 0 && waits.is_loose(index)) {
        reached = along(&|index| (is_source(index) || waits.is_loose(index)).into());
    }
    reached.into_iter().map(|found| found != 0).collect()
}

fn is_fence(instruction: &Instruction) -> bool {
    matches!(instruction.opcode(), Opcode::Fence | Opcode::Membar)
}

/// Whether it may both release and acquire. The heap or a pool does, when it hands a block to its next owner.
fn does_both(module: &Module, node: Node) -> bool {
    let mnemonic = &node.instruction.mnemonic;
    match mnemonic.opcode {
        Opcode::Mbarrier | Opcode::Griddepcontrol => true,
        Opcode::Cp | Opcode::St | Opcode::Red => {
            mnemonic.modifiers.iter().any(|modifier| modifier.starts_with("mbarrier"))
        }
        Opcode::Barrier => mnemonic.has("cluster"),
        _ => {
            let callee = node.instruction.as_call().and_then(|call| call.direct());
            callee.and_then(|id| SystemCall::of(module, id)).and_then(SystemCall::wrapper).is_some()
        }
    }
}
