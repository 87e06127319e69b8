//! What hangs on a branch or a guard.

use std::ops::Range;

use ptx::cfg::is_terminator;
use ptx::{Body, InstId, RegId, VarId};
use rustc_hash::FxHashSet;

use crate::{Effect, Plan};

/// The meaning of a branch or guard whose condition is undefined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// The nearest effect on either side. With one, the condition is an error and the other fields are empty.
    pub effect: Option<Effect>,
    /// The first instruction that both sides come to; one past the last is the function's end. `None` if they only
    /// meet in the caller.
    pub rejoin: Option<InstId>,
    /// What either side writes and may be read after they rejoin, in order.
    pub registers: Vec<RegId>,
    /// The bytes of local variables and results that either side writes at fixed places, in order.
    pub variables: Vec<(VarId, Range<u64>)>,
}

impl Plan {
    /// For a `brx`, or any instruction with a guard. It takes time in proportion to the sides, so keep the answer.
    pub fn choice(&self, body: &Body, at: InstId) -> Choice {
        if !is_terminator(body.instruction(at)) {
            return Choice { rejoin: Some(InstId(at.0 + 1)), ..self.summarize(body, std::iter::once(at.index())) };
        }
        let block = self.cfg.block_of(at);
        let rejoin = self.rejoins[block];
        let sides = self.between(block, rejoin).flat_map(|side| self.cfg.blocks[side].instructions.clone());
        let mut choice = self.summarize(body, std::iter::once(at.index()).chain(sides));
        if choice.effect.is_none() {
            let end = self.cfg.blocks.len() - 1;
            let live: FxHashSet<RegId> = self.liveness.live_at(rejoin.unwrap_or(end)).collect();
            choice.registers.retain(|reg| live.contains(reg));
            choice.rejoin = rejoin.map(|block| InstId(self.cfg.blocks[block].instructions.start as u32));
        }
        choice
    }

    /// The effect that an instruction has, itself or through the function that it calls.
    pub fn effect(&self, at: InstId) -> Option<&Effect> {
        self.effects.get(&at)
    }

    /// The blocks that can run after `from` and before `rejoin`, nearest first.
    fn between(&self, from: usize, rejoin: Option<usize>) -> impl Iterator<Item = usize> {
        let mut seen: FxHashSet<usize> = rejoin.into_iter().collect();
        let (mut pending, mut latest) = (std::collections::VecDeque::new(), from);
        std::iter::from_fn(move || {
            pending.extend(self.cfg.blocks[latest].successors.iter().copied().filter(|&next| seen.insert(next)));
            latest = pending.pop_front()?;
            Some(latest)
        })
    }

    fn summarize(&self, body: &Body, instructions: impl Iterator<Item = usize>) -> Choice {
        let mut choice = Choice::default();
        for at in instructions {
            if let Some(effect) = self.effect(InstId(at as u32)) {
                return Choice { effect: Some(effect.clone()), ..Choice::default() };
            }
            let instruction = &body.instructions[at];
            choice.registers.extend(ptx::derived::results(instruction));
            choice.variables.extend(self.places.written(body, instruction));
        }
        choice.registers.sort_unstable();
        choice.registers.dedup();
        choice.variables.sort_unstable_by_key(|(variable, bytes)| (*variable, bytes.start, bytes.end));
        choice.variables.dedup();
        choice
    }
}
