//! With `--timeout`, every loop looks now and then whether the host has told it to halt.
//!
//! A thread that halts reports its place and stays there. If it exited, those that wait for it would go on with
//! unfinished data, and be blamed for that.

use std::mem::offset_of;

use host::AccessKind;
use origin::Origin;
use ptx::cfg::branch_targets;
use ptx::{InstId, Space, Type};

use super::MODULE;
use super::code::{compute, emit};
use super::function::Writer;
use crate::layout::{self, State, cause};

/// A thread looks once in this many turns of its loops.
const PERIOD: u32 = 256;
const TURNS: &str = "%wg_turns";

impl Writer<'_> {
    pub fn start_counting_turns(&mut self) {
        if self.program.can_halt {
            emit!(self.code, ".reg .b32 {TURNS}");
            emit!(self.code, "mov.b32 {TURNS}, {PERIOD}");
        }
    }

    /// Comes before a branch. Every loop has one that goes back in the text.
    pub fn halt_if_told(&mut self, at: InstId) {
        let goes_back = || branch_targets(self.body, self.body.instruction(at)).iter().any(|target| target.0 <= at.0);
        if !(self.program.can_halt && goes_back()) {
            return;
        }
        emit!(self.code, "sub.u32 {TURNS}, {TURNS}, 1");
        let is_due = compute!(self.code, Type::Pred, "setp.eq.u32", "{TURNS}, 0");
        let main = self.code.divert(&is_due);
        let onward = self.code.label();
        emit!(self.code, "mov.b32 {TURNS}, {PERIOD}");
        let state = compute!(self.code, Type::B64, "ld.const.b64", "[{MODULE}+{}]", offset_of!(layout::Module, state));
        let flag = format!("[{state}+{}]", offset_of!(State, is_halted));
        let told = compute!(self.code, Type::B32, "ld.volatile.global.b32", "{flag}");
        let goes_on = compute!(self.code, Type::Pred, "setp.eq.u32", "{told}, 0");
        emit!(self.code, "@{goes_on} bra {onward}");

        let site = self.site(at, AccessKind::Read, Space::Generic, Origin::Unknown);
        let zero = |ty| (ty, "0".to_owned());
        let mut arguments = vec![(Type::B32, cause::HALTED.to_string())];
        arguments.extend([Type::B64, Type::B32, Type::B64, Type::B64].map(zero));
        arguments.extend(self.whereabouts(site).into_iter().chain([zero(Type::B64)]));
        let tally = (Type::B64, self.code.register(Type::B64));
        self.code.call("__wg_record", &arguments, &[tally]);

        // The flag is never lowered. Reading it keeps the assembler from dropping a loop that has no effect.
        let stay = self.code.label();
        self.code.place(&stay);
        emit!(self.code, "ld.volatile.global.b32 {told}, {flag}");
        emit!(self.code, "setp.eq.u32 {goes_on}, {told}, 0");
        emit!(self.code, "@!{goes_on} bra {stay}");
        self.code.place(&onward);
        self.code.resume(main);
    }
}
