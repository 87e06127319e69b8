//! Branches and guards whose condition is undefined.
//!
//! If an effect hangs on one, that is the error. Otherwise the lanes are *choosing* until the sides rejoin: nothing
//! is reported, and then what either side writes becomes undefined. Only a lane's outermost choice counts, since it
//! covers those inside it.

use std::sync::Arc;

use definedness::{Choice, EffectKind};
use parking_lot::Mutex;
use ptx::InstId;
use rustc_hash::FxHashMap;

use super::blame::{self, Use};
use super::{Mark, OriginId};
use crate::check;
use crate::code::{BlockId, Code, Op, Place, Value};
use crate::run::{Cx, Mask, lanes};

/// Stands for the point at which a function returns, where only its results hold their slots.
const RETURN: BlockId = BlockId::MAX;

/// Lanes by the origin of their condition.
type Groups = Vec<(OriginId, Mask)>;

/// Those of a function's choices that have been needed, by instruction.
#[derive(Default)]
pub struct Choices(Mutex<FxHashMap<InstId, Arc<Choice>>>);

/// A choice that some lanes of a frame are inside.
pub struct Open {
    at: InstId,
    choice: Arc<Choice>,
    /// `None` if it lasts until they return.
    rejoin: Option<BlockId>,
    lanes: Mask,
    origin: OriginId,
}

impl Cx<'_> {
    /// For the active lanes, at the end of a block. `next` is where a guarded call goes on.
    #[inline(never)]
    pub fn branch_on(&mut self, code: &Code, condition: Value, at: InstId, next: BlockId) {
        let Some((choice, groups)) = self.decide(code, condition, at) else { return };
        let rejoin = choice.rejoin.map(|rejoin| code.map.blocks.get(&rejoin).copied().unwrap_or(next));
        self.open(&groups, at, &choice, rejoin);
    }

    /// Runs an operation whose guard is undefined in some of the active lanes.
    #[inline(never)]
    pub fn guess(&mut self, code: &Code, op: &Op, guard: Value, run: impl FnOnce(&mut Self)) {
        let Some((choice, groups)) = self.decide(code, guard, op.instruction) else { return run(self) };
        self.open(&groups, op.instruction, &choice, None);
        run(self);
        let choices = &mut self.gang.frames[self.frame].choices;
        for open in choices.split_off(choices.len() - groups.len()) {
            op.outs.iter().for_each(|&out| self.spoil(out, &open, open.lanes));
            self.close(code, &open, open.lanes, None);
        }
    }

    /// Reports the lanes whose condition is undefined, or returns them with the choice if it is only one between
    /// values.
    fn decide(&mut self, code: &Code, condition: Value, at: InstId) -> Option<(Arc<Choice>, Groups)> {
        let guilty = blame::undefined_lanes(self, condition, at) & !self.gang.choosing;
        let kernel = &self.launch.kernel;
        let (plan, body) =
            (kernel.definedness(code.function).filter(|_| guilty != 0)?, kernel.module().body(code.function).ok()?);
        let choice = code.choices.0.lock().entry(at).or_insert_with(|| Arc::new(plan.choice(body, at))).clone();
        let groups = blame::origins_of(self, condition, guilty);
        let Some(effect) = &choice.effect else { return Some((choice, groups)) };
        let calls = check::calls(self, at);
        let to_effect = effect.calls.iter().chain(&calls[1..]).copied().collect();
        blame::report(self, &calls, &groups, &Use::Branch(effect.kind, &to_effect));
        None
    }

    fn open(&mut self, groups: &Groups, at: InstId, choice: &Arc<Choice>, rejoin: Option<BlockId>) {
        for &(origin, lanes) in groups {
            self.gang.choosing |= lanes;
            self.gang.frames[self.frame].choices.push(Open { at, choice: choice.clone(), rejoin, lanes, origin });
        }
    }

    /// Ends the choices of lanes that have come to a block or, with `None`, are about to return.
    #[inline(never)]
    pub fn rejoin(&mut self, code: &Code, block: Option<BlockId>, mask: Mask) {
        let mut choices = std::mem::take(&mut self.gang.frames[self.frame].choices);
        choices.retain_mut(|open| {
            if open.lanes & mask != 0 && (block.is_none() || block == open.rejoin) {
                self.close(code, open, open.lanes & mask, block.or(Some(RETURN)));
                open.lanes &= !mask;
            }
            open.lanes != 0
        });
        self.gang.frames[self.frame].choices = choices;
    }

    /// Registers are spoiled if they hold their slots at the start of `block`.
    fn close(&mut self, code: &Code, open: &Open, mask: Mask, block: Option<BlockId>) {
        self.gang.choosing &= !mask;
        for home in open.choice.registers.iter().flat_map(|&reg| code.map.homes_of(reg)) {
            if block.is_some_and(|block| home.is_held_at(block)) {
                self.spoil(home.value, open, mask);
            }
        }
        for (variable, bytes) in &open.choice.variables {
            match code.map.variables.get(variable) {
                Some(Place::Frame(start)) => {
                    let Some(locals) = &self.gang.frames[self.frame].locals else { continue };
                    let Some(shadow) = locals.0.shadow() else { continue };
                    for lane in lanes(mask) {
                        let first = locals.0.address() + lane * code.frame_size as usize + *start as usize;
                        bytes.clone().for_each(|at| shadow.write(first + at as usize, 1, Mark::computed(open.origin)));
                    }
                }
                Some(Place::Words(words)) => {
                    for (word, byte) in bytes.clone().filter_map(|at| Some((words.get(at as usize / 8)?, at % 8))) {
                        if block.is_some_and(|block| block == RETURN || word.is_held_at(block)) {
                            self.spoil_bits(word.value, 0xFF << (8 * byte), open, mask);
                        }
                    }
                }
                None => {}
            }
        }
    }

    fn spoil(&mut self, value: Value, open: &Open, mask: Mask) {
        lanes(mask).for_each(|lane| self.registers.taints.set(value, lane, Mark::computed(open.origin)));
    }

    fn spoil_bits(&mut self, value: Value, bits: u64, open: &Open, mask: Mask) {
        for lane in lanes(mask & !self.registers.taints.unwritten(value)) {
            let shadow = self.registers.taints.mark(value, lane).shadow.join(definedness::Shadow::COMPUTED.only(bits));
            self.registers.taints.set(value, lane, Mark { shadow, origin: open.origin });
        }
    }

    /// The origin of the condition under which a choosing lane runs.
    pub(super) fn chosen_by(&self, lane: usize) -> OriginId {
        let mut choices = self.gang.frames.iter().flat_map(|frame| &frame.choices);
        choices.find(|open| open.lanes >> lane & 1 != 0).map_or(OriginId::NONE, |open| open.origin)
    }

    /// Reports the choices of lanes that have come to an effect which the PTX did not show to be one.
    pub(super) fn effect_while_choosing(&mut self, kind: EffectKind, at: InstId, mask: Mask) {
        let to_effect = check::calls(self, at);
        for frame in 0..self.gang.frames.len() {
            let choices = self.gang.frames[frame].choices.iter().filter(|open| open.lanes & mask != 0);
            for (branch, guilty) in choices.map(|open| (open.at, (open.origin, open.lanes & mask))).collect::<Vec<_>>()
            {
                let calls = check::calls_in(self, frame, branch);
                blame::report(self, &calls, &[guilty], &Use::Branch(kind, &to_effect));
            }
        }
    }
}
