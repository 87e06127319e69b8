//! The instructions that other threads or the host can notice.

use origin::Origin;
use ptx::{Body, FunctionId, InstId, Instruction, Module, Opcode, Operand, ParseError, Space, Symbol};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum EffectKind {
    /// To global or shared memory.
    Store,
    Atomic,
    Barrier,
    /// Also a failed assertion, and an `exit` inside a callee.
    Trap,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Effect {
    pub kind: EffectKind,
    /// The instruction, then each call that leads to it, up to the function that was asked about.
    pub calls: Vec<(FunctionId, InstId)>,
}

type Effects = FxHashMap<InstId, Effect>;

/// For each function, the instructions that have an effect, themselves or through direct calls.
///
/// A generic store whose pointer has no known origin may go to local memory, so it does not count.
pub fn find(
    module: &Module,
    origins: &FxHashMap<FunctionId, origin::Plan>,
) -> Result<FxHashMap<FunctionId, Effects>, ParseError> {
    let (mut all, mut calls) = (FxHashMap::<FunctionId, Effects>::default(), Vec::new());
    for (&function, origins) in origins {
        let (body, own) = (module.body(function)?, all.entry(function).or_default());
        for (at, instruction) in body.numbered() {
            let is_exit = instruction.opcode() == Opcode::Exit && !module.function(function).is_kernel;
            let is_shared = || leaves_the_thread(module, body, instruction, origins.pointer(at, 0).origin);
            if let Some(kind) = if is_exit { Some(EffectKind::Trap) } else { kind(module, instruction, is_shared) } {
                own.insert(at, Effect { kind, calls: vec![(function, at)] });
            }
            calls.extend(instruction.as_call().and_then(|call| call.direct()).map(|callee| (function, at, callee)));
        }
    }
    calls.sort_unstable();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        calls.retain(|&(function, at, callee)| {
            let first = all.get(&callee).and_then(|theirs| theirs.iter().min_by_key(|(at, _)| **at));
            let Some(mut effect) = first.map(|(_, effect)| effect.clone()) else { return true };
            effect.calls.push((function, at));
            all.entry(function).or_default().insert(at, effect);
            changed = true;
            false
        });
    }
    Ok(all)
}

fn kind(module: &Module, instruction: &Instruction, is_shared: impl Fn() -> bool) -> Option<EffectKind> {
    use Opcode::*;
    let mnemonic = &*instruction.mnemonic;
    let has_target = matches!(instruction.operands.first(), Some(Operand::Address(..) | Operand::Indexed(_)));
    match mnemonic.opcode {
        St => is_shared().then_some(EffectKind::Store),
        Atom | Red => Some(EffectKind::Atomic),
        Bar | Barrier | Mbarrier => Some(EffectKind::Barrier),
        Trap => Some(EffectKind::Trap),
        Call => (module.function(instruction.as_call()?.direct()?).name == "__assertfail").then_some(EffectKind::Trap),
        Cp | Stmatrix | Wmma | Multimem | Tensormap if has_target && !mnemonic.has("prefetch") => {
            Some(EffectKind::Store)
        }
        Sust | Sured => Some(EffectKind::Store),
        _ => None,
    }
}

/// Whether a store is known to go to global or shared memory.
fn leaves_the_thread(module: &Module, body: &Body, store: &Instruction, origin: Origin) -> bool {
    let space = match (store.mnemonic.space(), origin) {
        (Space::Generic, Origin::Argument(_)) => Space::Global,
        (Space::Generic, Origin::Variable(Symbol::Own(id))) => body.variable(id).space,
        (Space::Generic, Origin::Variable(Symbol::Global(id))) => module.global(id).space,
        (space, _) => space,
    };
    matches!(space, Space::Global | Space::Shared)
}
