//! `brkpt`, and what an observed device adds to each instruction.

use host::{AccessKind, Cause};
use ptx::{Instruction, Opcode};

use super::Lowering;
use crate::check::{self, Charge, Site, Sort};
use crate::code::{Handler, Value};
use crate::probe::ops;

/// No bulk copy is longer.
const LONGEST_COPY: u64 = 1 << 20;

impl Lowering<'_> {
    pub(super) fn is_observed(&self) -> bool {
        self.kernel.layout.is_observed
    }

    /// An observer stops at the instruction's probe. Without one, the threads are only reported.
    pub(super) fn breakpoint(&mut self) {
        let run = Handler::new(|cx, op| {
            let (calls, sort) = (check::calls(cx, op.instruction), std::mem::discriminant(&Cause::Breakpoint));
            check::charge(cx, &calls, Sort::Cause(sort), cx.mask, |_, stack| Charge::new(Cause::Breakpoint, stack));
        });
        if !self.is_observed() {
            self.emit(run, &[], &[]);
        }
    }

    pub(super) fn probe_before(&mut self, instruction: &Instruction) {
        let opcode = instruction.opcode();
        let is_exit = opcode == Opcode::Exit || opcode == Opcode::Ret && self.is_kernel();
        self.unguarded(|this, guard| this.emit_waiting(ops::probe(opcode == Opcode::Brkpt, is_exit), &[guard], &[]));
    }

    pub(super) fn probe_after(&mut self, instruction: &Instruction) {
        let written = ptx::derived::results(instruction);
        if !written.is_empty() {
            self.unguarded(|this, guard| this.emit(ops::written(written), &[guard], &[]));
        }
    }

    pub(super) fn probe_access(&mut self, instruction: &Instruction, site: Site, address: Value) {
        let is_bulk_write = instruction.mnemonic.has("bulk") && site.kind != AccessKind::Read;
        let reach = if is_bulk_write { LONGEST_COPY } else { site.size.into() };
        self.unguarded(|this, guard| this.emit(ops::access(site, reach), &[guard, address], &[]));
    }

    /// A guarded operation would report an undefined guard once more, so these take it as an input.
    fn unguarded(&mut self, emit: impl FnOnce(&mut Self, Value)) {
        let guard = self.guard.take();
        self.with_purity(false, |this| emit(this, guard.unwrap_or(Value::constant(1))));
        self.guard = guard;
    }
}
