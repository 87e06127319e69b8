//! Writes a costly stretch of instructions twice, and runs the *quiet* copy when all that goes into it is defined.
//!
//! That copy needs no rule: whatever it computes or stores is defined. A stretch therefore ends before it would read
//! what it has loaded, unless that comes from a small shared variable whose whole shadow the warp can *sweep* in front.
//! The lanes that arrive together take the same copy, so their warp operations still pair up.

use ptx::{InstId, Instruction, Opcode, Operand, RegId, Space, Symbol, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::{self, Flow, Form, Method};
use super::{Mode, Shadower, uses};
use crate::rewrite::access;
use crate::rewrite::arithmetic::{ZERO, under};
use crate::rewrite::code::{compute, emit};
use crate::rewrite::function::Writer;
use crate::rewrite::segment::MAX_LENGTH;
use crate::rewrite::values::Values;

/// The bytes of shared memory whose shadow a warp reads with one load.
const SWEPT_AT_ONCE: u64 = 32 * 16;
const MOST_SWEPT: u64 = 16 * SWEPT_AT_ONCE;
/// Costs are in machine instructions, roughly. This is that of the vote and the branch.
const TEST_COST: usize = 8;
/// No load from global memory can be started before the branch, so one that follows it waits twice.
const STALL_COST: usize = 40;

/// What is known of a function, for finding its stretches.
pub struct Stretches {
    /// The last instruction that reads each register.
    last_reads: FxHashMap<RegId, InstId>,
    /// The shuffles and polls that all lanes of a warp take part in.
    of_whole_warps: FxHashSet<InstId>,
    /// No stretch begins before this.
    next: InstId,
}

#[derive(Default)]
pub struct Stretch {
    pub instructions: Vec<InstId>,
    /// The registers with shadows that it reads before it has set them.
    inputs: Vec<RegId>,
    /// Shared variables, with their sizes.
    swept: Vec<(Symbol, u64)>,
    needs_whole_warp: bool,
    savings: usize,
}

impl Stretches {
    pub fn new(body: &ptx::Body, values: &Values) -> Stretches {
        let last_reads = body.numbered().flat_map(|(at, own)| reads(own).into_iter().map(move |reg| (reg, at)));
        let is_whole = |(_, own): &(InstId, &Instruction)| {
            own.mnemonic.has("sync")
                && own.guard.is_none()
                && own.operands.last().is_some_and(|m| values.is_all_ones(m))
        };
        let of_whole_warps = body.numbered().filter(is_whole).map(|(at, _)| at).collect();
        Stretches { last_reads: last_reads.collect(), of_whole_warps, next: InstId(0) }
    }
}

fn reads(instruction: &Instruction) -> Vec<RegId> {
    let sources = instruction.sources().iter().flat_map(flow::registers_in);
    sources.chain(uses::addresses(instruction).map(|(_, reg)| reg)).chain(flow::condition(instruction)).collect()
}

impl Writer<'_> {
    /// The stretch that begins with the first of `run`, if one pays. All of `run` must be known to be in bounds.
    pub fn stretch(&mut self, run: impl Iterator<Item = InstId> + Clone) -> Option<Stretch> {
        self.shadower(|shadower| shadower.find_stretch(run.take(MAX_LENGTH))).flatten()
    }

    /// `write` writes one instruction, and is told whether that is for the quiet copy.
    pub fn in_two_copies(&mut self, stretch: &Stretch, mut write: impl FnMut(&mut Self, InstId, bool)) {
        let tracked = self.code.label();
        self.shadower(|shadower| shadower.test_stretch(stretch, &tracked));
        let swept = stretch.swept.iter().map(|&(symbol, _)| symbol).collect();
        self.in_mode(Mode::Quiet { swept }, |writer| {
            stretch.instructions.iter().for_each(|&at| write(writer, at, true))
        });
        let main = self.code.suspend(&tracked);
        stretch.instructions.iter().for_each(|&at| write(self, at, false));
        self.code.resume(main);
    }
}

impl Shadower<'_, '_> {
    fn find_stretch(&mut self, run: impl Iterator<Item = InstId> + Clone) -> Option<Stretch> {
        let next = self.tracker.stretches.as_ref()?.next;
        let first = run.clone().next().filter(|&first| first >= next)?;
        if self.saving(first) == 0 && self.swept_variable(first).is_none() {
            return None;
        }
        let stretch = self.longest(run.clone().take_while(|&at| self.may_be_quiet(at)));
        let (end, stretches) = (InstId(first.0 + stretch.instructions.len() as u32), self.tracker.stretches.as_mut()?);
        stretches.next = end;

        let outputs = stretch.instructions.iter().flat_map(|&at| flow::outputs(self.body, self.body.instruction(at)));
        let lasting = outputs.filter(|reg| stretches.last_reads.get(reg).is_some_and(|&last| last >= end));
        let lasting: FxHashSet<RegId> = lasting.filter(|&reg| self.forms.is_followed(reg)).collect();
        let sweeps: u64 = stretch.swept.iter().map(|(_, size)| 2 * size.div_ceil(SWEPT_AT_ONCE) + 2).sum();
        let cost = TEST_COST + stretch.inputs.len() / 2 + lasting.len() + sweeps as usize;
        let pays = |cost| 2 * stretch.savings >= 3 * cost;
        let is_far_load = |at: InstId| {
            let space = self.body.instruction(at).mnemonic.space();
            self.forms.flows[at.index()] == Flow::Load && matches!(space, Space::Global | Space::Generic)
        };
        (pays(cost + STALL_COST) || pays(cost) && !run.into_iter().any(is_far_load)).then_some(stretch)
    }

    /// It ends with an instruction that saves something.
    fn longest(&self, run: impl Iterator<Item = InstId> + Clone) -> Stretch {
        let (mut stretch, mut lengths, mut worth) = (Stretch::default(), [0; 3], FxHashMap::default());
        let mut is_worth_sweeping = |own: &(Symbol, u64)| {
            let mut loads = run.clone().filter(|&at| self.swept_variable(at) == Some(*own));
            *worth.entry(own.0).or_insert_with(|| loads.nth(3 + (own.1 / SWEPT_AT_ONCE) as usize).is_some())
        };
        let (mut defined, mut loaded) = (FxHashSet::default(), FxHashSet::default());
        for at in run.clone() {
            let (instruction, flow) = (self.body.instruction(at), self.forms.flows[at.index()]);
            let read: Vec<RegId> = reads(instruction).into_iter().filter(|&reg| self.forms.is_followed(reg)).collect();
            if read.iter().any(|reg| loaded.contains(reg)) {
                break;
            }
            stretch.inputs.extend(read.into_iter().filter(|&reg| defined.insert(reg)));
            let swept = self.swept_variable(at).filter(&mut is_worth_sweeping);
            swept.inspect(|&own| _ = crate::rewrite::intern(&mut stretch.swept, own));
            stretch.needs_whole_warp |= swept.is_some() || matches!(flow, Flow::Shuffle | Flow::Poll);
            for reg in flow::outputs(self.body, instruction) {
                if matches!(flow, Flow::Load | Flow::Atomic) && swept.is_none() {
                    loaded.insert(reg);
                } else if instruction.guard.is_none() {
                    loaded.remove(&reg);
                    defined.insert(reg);
                }
            }
            stretch.instructions.push(at);
            let saving = self.saving(at) + if swept.is_some() { 3 } else { 0 };
            if saving > 0 {
                stretch.savings += saving;
                lengths = [stretch.instructions.len(), stretch.inputs.len(), stretch.swept.len()];
            }
        }
        stretch.instructions.truncate(lengths[0]);
        stretch.inputs.truncate(lengths[1]);
        stretch.swept.truncate(lengths[2]);
        stretch
    }

    fn may_be_quiet(&self, at: InstId) -> bool {
        let instruction = self.body.instruction(at);
        let is_plain = access::is_solitary(instruction) && !self.writer.is_part_of_call(at);
        match self.forms.flows[at.index()] {
            Flow::Shuffle | Flow::Poll => self.tracker.stretches.iter().any(|own| own.of_whole_warps.contains(&at)),
            Flow::Load | Flow::Store | Flow::Atomic => is_plain && instruction.mnemonic.space() != Space::Param,
            // The carry flag must not cross a branch.
            Flow::Copy | Flow::Compute(_) => {
                is_plain && !instruction.mnemonic.has("cc") && !flow::reads_carry(instruction)
            }
            Flow::Opaque => is_plain && instruction.opcode() == Opcode::Ld,
            Flow::Transfer | Flow::Barrier => false,
        }
    }

    /// What the quiet copy saves on an instruction.
    fn saving(&self, at: InstId) -> usize {
        let instruction = self.body.instruction(at);
        let is_followed = |reg: &RegId| self.forms.is_followed(*reg);
        let is_wanted = flow::outputs(self.body, instruction).iter().any(is_followed);
        let stored = |source: &Operand| match source {
            Operand::Address(..) => 0,
            _ => flow::registers_in(source).iter().map(|&reg| conversion_cost(self.forms.of(reg).form)).sum(),
        };
        let own = match self.forms.flows[at.index()] {
            Flow::Compute(rule) if is_wanted && reads(instruction).iter().any(is_followed) => {
                match self.forms.method(self.body, instruction, rule) {
                    Method::Join | Method::Pick => 1,
                    Method::Ripple | Method::Logic => 3,
                    Method::Exact => 6,
                }
            }
            Flow::Store | Flow::Atomic => instruction.sources().iter().map(stored).sum(),
            Flow::Shuffle => 15,
            Flow::Poll if self.forms.polls_are_followed => 4,
            _ => 0,
        };
        own + 2 * uses::addresses(instruction).filter(|(_, reg)| is_followed(reg)).count()
    }

    /// The variable of a load and its size, if a sweep could stand for the load's own look at the shadow.
    pub fn swept_variable(&self, at: InstId) -> Option<(Symbol, u64)> {
        let instruction = self.body.instruction(at);
        let is_weak_load = self.forms.flows[at.index()] == Flow::Load && !access::is_coherent(&instruction.mnemonic);
        let is_wanted = || flow::outputs(self.body, instruction).iter().any(|&reg| self.forms.is_followed(reg));
        if !(is_weak_load && self.plans.follows_shared && is_wanted()) {
            return None;
        }
        let extent = self.writer.extent(self.writer.plan.pointer(at, 1).origin)?;
        Some((extent.symbol, extent.size?))
            .filter(|&(_, size)| extent.space == Space::Shared && (1..=MOST_SWEPT).contains(&size))
    }

    fn test_stretch(&mut self, stretch: &Stretch, tracked: &str) {
        let inputs: Vec<_> = stretch.inputs.iter().map(|&reg| self.shade(reg)).collect();
        let mut any = self.join(&inputs, 32).word;
        for &(symbol, size) in &stretch.swept {
            let codes = self.sweep(symbol, size);
            any = self.code().or(Type::B32, &any, &codes);
        }
        let code = self.code();
        let any = compute!(code, Type::B32, "mov.b32", "{any}");
        let (is_defined, active) = (code.compare("eq", Type::B32, &any, ZERO), code.register(Type::B32));
        emit!(code, "activemask.b32 {active}");
        let defined = compute!(code, Type::B32, "vote.sync.ballot.b32", "{is_defined}, {active}");
        let fails =
            code.compare("ne", Type::B32, &defined, if stretch.needs_whole_warp { "0xffffffff" } else { &active });
        emit!(code, "@{fails} bra.uni {tracked}");
    }

    /// This lane's share of a variable's codes, joined. The first and last word may hold some of a neighbour's.
    fn sweep(&mut self, symbol: Symbol, size: u64) -> String {
        let (address, ty) = (self.writer.address(symbol, Type::B32), Type::B32);
        let end = self.code().offset(ty, &address, size as i64 - 1);
        let [first, last] = [address, end].map(|byte| self.in_annex(Space::Shared, (ty, byte, 0)));
        let code = self.code();
        let (start, lane) = (code.and(ty, &first.address.0, "-4"), compute!(code, ty, "mov.u32", "%laneid"));
        let own = compute!(code, ty, "mad.lo.u32", "{lane}, 4, {start}");
        (0..=size.div_ceil(SWEPT_AT_ONCE)).fold(ZERO.to_owned(), |all, turn| {
            let place = code.offset(ty, &own, (turn * SWEPT_AT_ONCE / 4) as i64);
            let is_inside = (turn >= size / SWEPT_AT_ONCE).then(|| code.compare("le", ty, &place, &last.address.0));
            let guard = under(code.all([first.exists.as_deref(), is_inside.as_deref()]).as_deref());
            let codes = compute!(code, ty, "mov.b32", "0");
            emit!(code, "{guard}ld.shared.u32 {codes}, [{place}]");
            code.or(ty, &all, &codes)
        })
    }
}

/// From a form to the codes that memory holds.
fn conversion_cost(form: Form) -> usize {
    match form {
        Form::Defined | Form::Bytes => 0,
        Form::Whole => 2,
        Form::Exact => 8,
    }
}
