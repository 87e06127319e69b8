//! What the [`Writer`] calls for each statement and instruction. Without the check, only the instruction is written.

use std::rc::Rc;

use ptx::{InstId, Operand, Statement};

use super::flow::{self, Form};
use super::forms::{Forms, Setting};
use super::shade::{Shade, repeated};
use super::{Mode, Path, Shadower, Tracker, choices, frames, quiet, uses};
use crate::layout::code::UNWRITTEN;
use crate::rewrite::function::Writer;
use crate::rewrite::values::Values;
use crate::rewrite::{access, target};

/// The slow copies of segments double the shadow code, and the time to compile it. In a function with more
/// instructions than this, they only make what they write defined.
const MOST_FOLLOWED_TWICE: usize = 1000;

impl<'a> Writer<'a> {
    pub(super) fn shadower<T>(&mut self, work: impl FnOnce(&mut Shadower<'_, 'a>) -> T) -> Option<T> {
        let (plans, body) = (self.program.uninit.as_ref()?, self.body);
        let mut tracker = self.uninit.take()?;
        let forms = Rc::clone(&tracker.forms);
        let plan = &plans.functions[&self.id];
        let result = work(&mut Shadower { writer: self, tracker: &mut tracker, body, forms: &forms, plans, plan });
        self.uninit = Some(tracker);
        Some(result)
    }

    pub fn start_tracking(&mut self, values: &Values) {
        let Some(plans) = &self.program.uninit else { return };
        let (body, plan) = (self.body, &plans.functions[&self.id]);
        let has_shuffles = self.program.features.shuffles;
        let forms = Rc::new(Forms::new(&Setting { body, plan, is_kernel: self.function.is_kernel, has_shuffles }));
        let (choices, frames) = (choices::Choices::new(&forms, body), frames::Frames::new(body, values));
        self.uninit = Some(Box::new(Tracker {
            forms,
            uses: uses::Uses::new(body),
            choices,
            frames,
            shared: None,
            stretches: (!target::is_debug(self.program.module, self.id)).then(|| quiet::Stretches::new(body, values)),
            mode: Mode::Full,
        }));
        self.shadower(|shadower| {
            shadower.declare_shadows();
            for &reg in &plan.unwritten {
                let bits = shadower.bits_of(reg);
                shadower.assign("", reg, &Shade::new(Form::Bytes, bits, repeated(UNWRITTEN, bits)));
            }
            shadower.start_shared();
            shadower.start_remainders();
            shadower.start_uses();
            shadower.start_calls();
        });
    }

    /// Comes before each statement, or each run of instructions that is written as one.
    pub fn track_before(&mut self, statement: &Statement) {
        self.shadower(|shadower| match *statement {
            Statement::Label(label) if !shadower.body.targets(label).into_iter().all(|at| shadower.is_seam(at)) => {
                shadower.report_uses()
            }
            Statement::Instruction(at) => {
                shadower.close_choices_at(at);
                if access::transfers_control(shadower.body.instruction(at)) && !shadower.is_seam(InstId(at.0 + 1)) {
                    shadower.transfer_control(at);
                }
            }
            _ => {}
        });
    }

    pub fn track_after(&mut self, statement: &Statement) {
        self.shadower(|shadower| match *statement {
            Statement::Declare(variable) => shadower.start_frame(variable),
            Statement::Instruction(at) if !shadower.writer.is_part_of_call(at) => shadower.report_if_crowded(),
            _ => {}
        });
    }

    /// For a function whose last instruction falls through.
    pub fn finish_tracking(&mut self) {
        self.shadower(|shadower| {
            let last = shadower.body.instructions.last();
            let ends_with_label = matches!(shadower.body.statements.last(), Some(Statement::Label(_)));
            if ends_with_label || last.is_none_or(|last| !ptx::cfg::is_terminator(last) || last.guard.is_some()) {
                shadower.leave();
            }
        });
    }

    /// Writes an instruction that does not transfer control, with all that follows its definedness.
    pub fn followed(&mut self, at: InstId, path: Path, write: impl FnOnce(&mut Self)) {
        let instruction = self.body.instruction(at);
        self.chosen(at, |writer| match writer.shadower(|shadower| shadower.only_computes(at)) {
            None => write(writer),
            Some(true) => {
                writer.shadower(|shadower| shadower.follow_computation(at));
                write(writer);
            }
            Some(false) => writer.when_guarded(instruction, |writer| writer.tracked(at, path, write)),
        });
    }

    /// Writes the slow copy of a segment.
    pub fn in_slow_copy(&mut self, write: impl FnOnce(&mut Self)) {
        let is_large = self.body.instructions.len() > MOST_FOLLOWED_TWICE;
        self.in_mode(if is_large { Mode::Defining } else { Mode::Full }, write);
    }

    pub(super) fn in_mode(&mut self, mode: Mode, write: impl FnOnce(&mut Self)) {
        if let Some(tracker) = &mut self.uninit {
            tracker.mode = mode;
        }
        write(self);
        self.uninit.iter_mut().for_each(|tracker| tracker.mode = Mode::Full);
    }

    /// Allows for the instruction's guard being undefined.
    pub fn chosen(&mut self, at: InstId, write: impl FnOnce(&mut Self)) {
        let guard = self.shadower(|shadower| shadower.doubt_guard(at)).flatten();
        write(self);
        if let Some(guard) = guard {
            self.shadower(|shadower| shadower.spoil_guarded(at, &guard));
        }
    }

    /// Follows an instruction whose guard is known to hold.
    pub fn tracked(&mut self, at: InstId, path: Path, write: impl FnOnce(&mut Self)) {
        let load = self.shadower(|shadower| shadower.before(at, path)).flatten();
        write(self);
        if let Some(place) = load {
            self.shadower(|shadower| shadower.load(at, &place));
        }
    }

    /// For an instruction that is left out.
    pub fn define_results(&mut self, at: InstId) {
        let outputs = flow::outputs(self.body, self.body.instruction(at));
        self.shadower(|shadower| outputs.into_iter().for_each(|reg| shadower.assign("", reg, &Shade::defined(32))));
    }

    /// A predicate that holds if an operand is undefined, unless it never is.
    pub fn is_undefined(&mut self, operand: &Operand) -> Option<String> {
        let test = |shadower: &mut Shadower| {
            let shade = Some(shadower.shade_of(operand, 64)).filter(|shade| !shade.is_defined())?;
            Some(shade.is_undefined(shadower.code()))
        };
        self.shadower(test).flatten()
    }
}
