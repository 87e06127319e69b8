//! Reports undefined addresses and conditions, and stray values that are stored.
//!
//! A call is what the assembler is slow at, so a use only sets a bit in a register. One test at the end of the basic
//! block leads to one call for all of them. What has been reported then counts as defined, and so do the registers
//! that it was computed from.

use definedness::Effect;
use host::AccessKind;
use origin::Origin;
use ptx::cfg::branch_targets;
use ptx::{Body, InstId, Instruction, Opcode, Operand, RegId, Space, Type};
use rustc_hash::FxHashMap;

use super::Shadower;
use super::flow::{self, Flow};
use super::shade::Shade;
use crate::rewrite::access;
use crate::rewrite::arithmetic::ZERO;
use crate::rewrite::code::{compute, emit};

/// A bit for each use that was undefined, and the greatest stray number among them.
const GUILTY: &str = "%wg_guilty";
const BLAME: &str = "%wg_blame";
/// With this many bits taken, the next gap between segments gets a test of its own.
const CROWD: usize = 16;
/// How many registers a report makes defined.
const MOST_ANCESTORS: usize = 24;

pub struct Uses {
    /// By their bits.
    pending: Vec<Use>,
    /// The instruction that sets each register, if only one does.
    definitions: Vec<Option<InstId>>,
    /// How many branches lead to each instruction.
    arrivals: FxHashMap<InstId, usize>,
}

struct Use {
    at: InstId,
    /// `None` for an address or a stored value.
    effect: Option<Effect>,
    /// The registers that it reads, and those that they were computed from.
    ancestors: Vec<RegId>,
    /// The unguarded accesses that have used this bit, with their bases.
    bases: Vec<(InstId, RegId)>,
}

impl Uses {
    pub fn new(body: &Body) -> Uses {
        let (mut definitions, mut seen) = (vec![None; body.registers.len() + 1], vec![false; body.registers.len() + 1]);
        for (at, instruction) in body.numbered() {
            for reg in flow::outputs(body, instruction) {
                definitions[reg.index()] = (!std::mem::replace(&mut seen[reg.index()], true)).then_some(at);
            }
        }
        let mut arrivals = FxHashMap::default();
        let targets = body.instructions.iter().flat_map(|instruction| branch_targets(body, instruction));
        targets.for_each(|target| *arrivals.entry(target).or_default() += 1);
        Uses { pending: Vec::new(), definitions, arrivals }
    }
}

/// The registers that an instruction takes for addresses, with their operands' numbers.
pub fn addresses(instruction: &Instruction) -> impl Iterator<Item = (usize, RegId)> {
    use Opcode::*;
    let is_hint = matches!(instruction.opcode(), Prefetch | Prefetchu | Applypriority | Discard | Createpolicy)
        || instruction.mnemonic.has("prefetch");
    let callee = instruction.as_call().and_then(|call| Some((0, call.callee.reg()?)));
    let bases = instruction.operands.iter().enumerate().filter_map(move |(index, operand)| match operand {
        Operand::Address(base, _) if !is_hint => Some((index, base.reg()?)),
        _ => None,
    });
    bases.chain(callee)
}

impl Shadower<'_, '_> {
    pub fn start_uses(&mut self) {
        emit!(self.writer.code, ".reg .b32 {GUILTY}, {BLAME}");
        self.forget_uses();
    }

    fn forget_uses(&mut self) {
        emit!(self.writer.code, "mov.b32 {GUILTY}, 0");
        emit!(self.writer.code, "mov.b32 {BLAME}, 0");
    }

    pub fn use_addresses(&mut self, at: InstId) {
        let instruction = self.body.instruction(at);
        for (operand, reg) in addresses(instruction) {
            let uses = &self.tracker.uses;
            let mut earlier = uses.pending.iter().flat_map(|own| &own.bases);
            let is_repeated =
                uses.definitions[reg.index()].is_some() && earlier.any(|&(other, base)| base == reg && other < at);
            if !self.forms.is_followed(reg) || is_repeated || !self.follows_sources() {
                continue;
            }
            let shade = self.shade(reg);
            let mut is_guilty = shade.is_undefined(self.code());
            let accesses = access::accesses(self.body, instruction).unwrap_or_default();
            let size = accesses.iter().find(|access| access.operand == operand).map(|access| access.size);
            let varying = size.filter(|size| !matches!(size, access::Size::Fixed(1..)));
            if let Some(size) = varying {
                let size = self.writer.size(size);
                is_guilty = compute!(self.writer.code, Type::Pred, "setp.ne.and.b32", "{size}, 0, {is_guilty}");
            }
            let bit = self.accuse(at, None, Some(reg), &is_guilty, &shade.stray);
            if instruction.guard.is_none() && varying.is_none() {
                self.tracker.uses.pending[bit].bases.push((at, reg));
            }
        }
    }

    /// A stray value that goes to global memory is reported. Gives the shade to store.
    pub fn use_stored(&mut self, at: InstId, shade: Shade) -> Shade {
        let instruction = self.body.instruction(at);
        let space = instruction.mnemonic.space();
        if shade.stray == ZERO || !matches!(space, Space::Global | Space::Generic) {
            return shade;
        }
        let stray = shade.gate(self.code(), Type::B32, &shade.stray);
        let mut is_guilty = self.code().compare("ne", Type::B32, &stray, ZERO);
        if space == Space::Generic {
            let address = self.generic(at, usize::from(instruction.opcode() == Opcode::Atom));
            let is_global = compute!(self.writer.code, Type::Pred, "isspacep.global", "{address}");
            is_guilty = compute!(self.writer.code, Type::Pred, "and.pred", "{is_guilty}, {is_global}");
        }
        let stored = instruction.sources().get(1).and_then(Operand::reg);
        self.accuse(at, None, stored, &is_guilty, &shade.stray);
        Shade::select(self.code(), &is_guilty, &Shade::defined(shade.bits), &shade)
    }

    /// Notes a use of `reg` that is an error if `is_guilty` holds, and gives its bit.
    pub fn accuse(
        &mut self,
        at: InstId,
        effect: Option<Effect>,
        reg: Option<RegId>,
        is_guilty: &str,
        stray: &str,
    ) -> usize {
        let (body, ancestors) = (self.body, self.ancestors(reg));
        let pending = &mut self.tracker.uses.pending;
        let key = |at: InstId| {
            let instruction = body.instruction(at);
            (instruction.loc.map(|loc| &body.locs[loc.index()]), instruction.opcode())
        };
        let is_same = |own: &Use| key(own.at) == key(at) && own.effect.is_some() == effect.is_some();
        let bit = pending.iter().position(is_same).unwrap_or(pending.len()).min(u32::BITS as usize - 1);
        match pending.get_mut(bit) {
            Some(own) => ancestors.into_iter().for_each(|reg| _ = crate::rewrite::intern(&mut own.ancestors, reg)),
            None => pending.push(Use { at, effect, ancestors, bases: Vec::new() }),
        }
        emit!(self.writer.code, "@{is_guilty} or.b32 {GUILTY}, {GUILTY}, {}", 1u32 << bit);
        if stray != ZERO {
            emit!(self.writer.code, "@{is_guilty} max.u32 {BLAME}, {BLAME}, {stray}");
        }
        bit
    }

    fn ancestors(&self, reg: Option<RegId>) -> Vec<RegId> {
        let mut found: Vec<RegId> = reg.into_iter().collect();
        let mut next = 0;
        while let Some(&reg) = found.get(next).filter(|_| found.len() < MOST_ANCESTORS) {
            let is_computed = |at: &InstId| matches!(self.forms.flows[at.index()], Flow::Copy | Flow::Compute(_));
            let definition = self.tracker.uses.definitions[reg.index()].filter(is_computed);
            let sources = definition.map(|at| flow::inputs(self.body, self.body.instruction(at))).unwrap_or_default();
            for (_, source) in sources.into_iter().filter(|&(_, source)| self.forms.is_followed(source)) {
                crate::rewrite::intern(&mut found, source);
            }
            next += 1;
        }
        found
    }

    /// Whether the only way to an instruction is a jump from the one before, as all through `-G` code.
    pub fn is_seam(&self, at: InstId) -> bool {
        let body = self.body;
        let before = at.0.checked_sub(1).map(|before| body.instruction(InstId(before)));
        let jumps_here = |jump: &Instruction| flow::condition(jump).is_none() && branch_targets(body, jump) == [at];
        self.tracker.uses.arrivals.get(&at) == Some(&1) && before.is_some_and(jumps_here)
    }

    pub fn report_if_crowded(&mut self) {
        if self.tracker.uses.pending.len() >= CROWD {
            self.report_uses();
        }
    }

    /// Nothing is reported while an undefined value is choosing between values.
    pub fn report_uses(&mut self) {
        let pending = std::mem::take(&mut self.tracker.uses.pending);
        if pending.is_empty() {
            return;
        }
        let is_guilty = self.code().compare("ne", Type::B32, GUILTY, ZERO);
        let is_due = self.outside_choices(&is_guilty);
        let main = self.code().divert(&is_due);
        let first_site = self.writer.tables.sites.len() as u32;
        for (bit, own) in pending.iter().enumerate() {
            self.number(own);
            let shares_an_ancestor = |other: &Use| other.ancestors.iter().any(|reg| own.ancestors.contains(reg));
            let causes: u32 = (0..bit).filter(|&other| shares_an_ancestor(&pending[other])).map(|bit| 1 << bit).sum();
            if causes != 0 {
                let code = self.code();
                let guilty_causes = code.and(Type::B32, GUILTY, &causes.to_string());
                let follows = code.compare("ne", Type::B32, &guilty_causes, ZERO);
                emit!(code, "@{follows} and.b32 {GUILTY}, {GUILTY}, {}", !(1u32 << bit));
            }
        }
        for (bit, own) in pending.iter().enumerate() {
            let own_bit = self.code().field(GUILTY, bit, 1);
            let guard = format!("@{} ", self.code().compare("ne", Type::B32, &own_bit, ZERO));
            own.ancestors.iter().for_each(|&reg| self.assign(&guard, reg, &Shade::defined(32)));
        }
        let mut arguments = vec![(Type::B32, GUILTY.to_owned()), (Type::B32, BLAME.to_owned())];
        arguments.extend(self.writer.whereabouts(first_site));
        self.code().call("__wg_used", &arguments, &[]);
        self.code().resume(main);
        self.forget_uses();
    }

    fn number(&mut self, own: &Use) {
        let instruction = self.body.instruction(own.at);
        let accesses = access::accesses(self.body, instruction).unwrap_or_default();
        let (kind, space) = accesses.first().map_or((AccessKind::Read, Space::Generic), |own| (own.kind, own.space));
        let site = self.writer.site(own.at, kind, space, Origin::Unknown);
        self.writer.tables.sites[site as usize].effect = own.effect.clone();
    }
}
