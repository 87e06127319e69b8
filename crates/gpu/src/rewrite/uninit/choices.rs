//! Branches and guards whose condition is undefined.
//!
//! If an effect hangs on one, it is reported. Any other is a *choice* between values. A register names the outermost
//! open choice; where its sides rejoin, what either of them writes becomes undefined. A store that turns out not to be
//! local marks the open choice, which is then reported after all.

use definedness::{Choice, Effect, EffectKind};
use ptx::cfg::is_terminator;
use ptx::{Body, InstId, Opcode, Space, Type};
use rustc_hash::FxHashMap;

use super::flow;
use super::forms::Forms;
use super::shade::Shade;
use super::{Mode, Shadower};
use crate::rewrite::arithmetic::ZERO;
use crate::rewrite::code::{compute, emit};

/// Zero, [`IN_CALLER`], or twice a number that stands for the branch; plus [`HAD_EFFECT`].
pub const CHOICE: &str = "%wg_choice";
/// The stray number of the open choice's condition.
const CHOICE_STRAY: &str = "%wg_choice_stray";
pub const HAD_EFFECT: u32 = 1;
pub const IN_CALLER: u32 = 2;

pub struct Choices {
    /// The branches whose sides rejoin at each instruction, or with `None` when the function returns.
    ending: FxHashMap<Option<InstId>, Vec<InstId>>,
    /// Whether an open choice can be marked.
    may_have_effects: bool,
}

impl Choices {
    pub fn new(forms: &Forms, body: &Body) -> Choices {
        let mut ending: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (&at, choice) in &forms.choices {
            if choice.effect.is_none() && is_terminator(body.instruction(at)) {
                let rejoin = choice.rejoin.filter(|rejoin| rejoin.index() < body.instructions.len());
                ending.entry(rejoin).or_default().push(at);
            }
        }
        let may_have_effects = body.instructions.iter().any(|instruction| match instruction.opcode() {
            Opcode::St => instruction.mnemonic.space() == Space::Generic,
            opcode => opcode == Opcode::Call,
        });
        Choices { ending, may_have_effects }
    }
}

fn number(branch: InstId) -> u32 {
    2 * (branch.0 + IN_CALLER)
}

impl Shadower<'_, '_> {
    /// `inherited` is the caller's choice.
    pub fn start_choices(&mut self, inherited: &str) {
        let code = self.code();
        emit!(code, ".reg .b32 {CHOICE}, {CHOICE_STRAY}");
        let open = code.if_any((Type::B32, inherited), Type::B32, &IN_CALLER.to_string());
        emit!(code, "mov.b32 {CHOICE}, {open}");
        emit!(code, "mov.b32 {CHOICE_STRAY}, 0");
    }

    fn can_be_open(&self) -> bool {
        !self.writer.function.is_kernel || !self.tracker.choices.ending.is_empty()
    }

    /// A predicate that holds if `predicate` does and no choice is open.
    pub fn outside_choices(&mut self, predicate: &str) -> String {
        if !self.can_be_open() {
            return predicate.to_owned();
        }
        compute!(self.writer.code, Type::Pred, "setp.eq.and.u32", "{CHOICE}, 0, {predicate}")
    }

    /// Accuses an instruction's condition if an effect hangs on it. Otherwise gives its shade, if it has one.
    fn doubt(&mut self, at: InstId) -> Option<Shade> {
        let (choice, condition) = (self.forms.choices.get(&at)?, flow::condition(self.body.instruction(at))?);
        let shade = self.shade(condition);
        if choice.effect.is_none() {
            return Some(shade);
        }
        let is_guilty = shade.is_undefined(self.code());
        self.accuse(at, choice.effect.clone(), Some(condition), &is_guilty, &shade.stray);
        None
    }

    /// Comes before a branch, call or return, which end a run of uses.
    pub fn transfer_control(&mut self, at: InstId) {
        let instruction = self.body.instruction(at);
        if instruction.opcode() == Opcode::Call {
            self.use_addresses(at);
            return self.report_uses();
        }
        let condition = self.doubt(at);
        self.report_uses();
        if let Some(condition) = condition {
            let is_undefined = condition.is_undefined(self.code());
            let opens = self.outside_choices(&is_undefined);
            emit!(self.writer.code, "@{opens} mov.b32 {CHOICE}, {}", number(at));
            if condition.stray != ZERO {
                emit!(self.writer.code, "@{opens} mov.b32 {CHOICE_STRAY}, {}", condition.stray);
            }
        }
        if matches!(instruction.opcode(), Opcode::Ret | Opcode::Exit) {
            let skip = self.writer.skip_unless_guard_holds(instruction);
            self.leave();
            skip.inspect(|skip| self.code().place(skip));
        }
    }

    /// For an instruction that does not end its block: a copy of its guard's shade, if that only chooses values.
    pub fn doubt_guard(&mut self, at: InstId) -> Option<Shade> {
        if matches!(self.tracker.mode, Mode::Quiet { .. }) {
            return None;
        }
        self.doubt(at).map(|guard| guard.saved(self.code()))
    }

    pub fn spoil_guarded(&mut self, at: InstId, guard: &Shade) {
        let is_undefined = guard.is_undefined(self.code());
        self.spoil(&self.forms.choices[&at], &is_undefined, &guard.stray);
    }

    fn spoil(&mut self, choice: &Choice, predicate: &str, stray: &str) {
        let guard = format!("@{predicate} ");
        choice.registers.iter().for_each(|&reg| self.assign(&guard, reg, &Shade::spoilt(32, stray)));
        for (variable, bytes) in &choice.variables {
            self.spoil_frame(*variable, bytes.clone(), predicate);
            self.spoil_result(*variable, bytes.clone(), &guard, stray);
        }
    }

    pub fn close_choices_at(&mut self, at: InstId) {
        self.close_choices(Some(at));
    }

    fn close_choices(&mut self, rejoin: Option<InstId>) {
        let may_have_effects = self.tracker.choices.may_have_effects;
        for at in self.tracker.choices.ending.get(&rejoin).cloned().unwrap_or_default() {
            let condition = flow::condition(self.body.instruction(at));
            let stray = if condition.is_some_and(|reg| self.forms.of(reg).may_stray) { CHOICE_STRAY } else { ZERO };
            let ends = self.code().compare("eq", Type::B32, CHOICE, &number(at).to_string());
            self.spoil(&self.forms.choices[&at], &ends, stray);
            emit!(self.writer.code, "@{ends} mov.b32 {CHOICE}, 0");
            if may_have_effects {
                let is_guilty = self.code().compare("eq", Type::B32, CHOICE, &(number(at) + HAD_EFFECT).to_string());
                self.accuse(at, Some(Effect { kind: EffectKind::Store, calls: Vec::new() }), None, &is_guilty, stray);
                emit!(self.writer.code, "@{is_guilty} mov.b32 {CHOICE}, 0");
            }
        }
    }

    /// Marks the open choice if a store leaves the thread, and the analysis could not tell.
    pub fn mark_effect(&mut self, at: InstId) {
        let (instruction, origin) = (self.body.instruction(at), self.writer.plan.pointer(at, 0).origin);
        let is_unknown = instruction.mnemonic.space() == Space::Generic && self.writer.extent(origin).is_none();
        if is_unknown && self.can_be_open() {
            let address = self.generic(at, 0);
            let is_local = compute!(self.writer.code, Type::Pred, "isspacep.local", "{address}");
            let marks = compute!(self.writer.code, Type::Pred, "setp.ne.and.u32", "{CHOICE}, 0, !{is_local}");
            emit!(self.writer.code, "@{marks} or.b32 {CHOICE}, {CHOICE}, {HAD_EFFECT}");
        }
    }

    /// The thread is about to leave the function.
    pub fn leave(&mut self) {
        self.close_choices(None);
        self.report_uses();
        self.hand_back_choice();
    }
}
