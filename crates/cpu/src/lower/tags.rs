//! Carries out the origin analysis's plan: keeps tags up to date and gives each access its own.

use host::AccessKind;
use origin::{Origin, Step, TagId, TagValue};
use ptx::{Instruction, Operand, Space, Symbol, Type};

use super::{Lowering, Result, unsupported};
use crate::check::{Site, tag};
use crate::code::{Class, Value};
use crate::ops;
use crate::race::Semantics;

impl Lowering<'_> {
    pub(super) fn tag(&self, id: TagId) -> Value {
        Value::whole(Class::Wide, self.body.registers.len() as u32 + id.0)
    }

    pub(super) fn tracks_origins(&self) -> bool {
        self.kernel.layout.checks.any()
    }

    /// Lowers an instruction, and then the steps that follow it.
    pub(super) fn with_tags(&mut self, lower: impl FnOnce(&mut Self) -> Result) -> Result {
        lower(self)?;
        ops::globalized::follow(self, self.body.instruction(self.at))?;
        let steps = if self.tracks_origins() { self.plan.steps_after(self.at) } else { &[] };
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result {
        let out = self.tag(step.tag);
        match step.value {
            TagValue::Lookup(reg) => self.copy(self.register(reg), out),
            TagValue::Copy(origin) => {
                let from = self.origin(origin)?;
                self.copy(from, out);
            }
            TagValue::Select(predicate, a, b) => {
                let ins = [self.origin(a)?, self.origin(b)?, self.register(predicate)];
                self.emit(ops::select(Class::Wide), &ins, &[out]);
            }
            TagValue::Either(a, b) => {
                let ins = [self.origin(a)?, self.origin(b)?];
                self.emit(ops::memory::either_tag(), &ins, &[out]);
            }
        }
        Ok(())
    }

    pub(super) fn origin(&mut self, origin: Origin) -> Result<Value> {
        let (symbol, offset, flags) = match origin {
            _ if !self.tracks_origins() => return Ok(Value::constant(tag::UNKNOWN)),
            Origin::Unknown => return Ok(Value::constant(tag::UNKNOWN)),
            Origin::Null => return Ok(Value::constant(0)),
            Origin::Tag(id) => return Ok(self.tag(id)),
            Origin::Argument(offset) => {
                return Ok(self.with_purity(true, |this| {
                    this.compute(ops::memory::argument(offset, Type::U64), &[], Class::Wide)
                }));
            }
            Origin::Variable(symbol) => {
                let view = self.kernel.races.as_ref().and_then(|traits| traits.view_of(symbol)).unwrap_or(0);
                (symbol, 0, tag::FRAME | u64::from(view) << tag::VIEW_SHIFT)
            }
            Origin::Array(index) => {
                let array = &self.plan.arrays[index];
                (Symbol::Own(array.depot), array.bytes.start, tag::EXACT)
            }
        };
        let space = match symbol {
            Symbol::Own(id) if self.locals.contains_key(&id) => Space::Local,
            Symbol::Own(id) => self.body.variable(id).space,
            Symbol::Global(id) => self.kernel.module().global(id).space,
            Symbol::Function(_) => Space::Generic,
        };
        Ok(self.address_of(symbol, (offset + self.kernel.base_of(space) + flags) as i64)?.1)
    }

    /// Prepares the access through one `[address]` operand. Returns its site, and its address and tag.
    pub fn access(
        &mut self,
        instruction: &Instruction,
        operand: usize,
        space: Space,
        kind: AccessKind,
        size: u32,
    ) -> Result<(Site, [Value; 2])> {
        let Some(Operand::Address(base, offset)) = instruction.operands.get(operand) else {
            return unsupported("an address is missing");
        };
        if !size.is_power_of_two() {
            return unsupported("its size is not a power of two");
        }
        // A function reaches its parameters through a register only in their copy in the frame.
        let mut space = if space == Space::Param && !self.is_kernel() { Space::Local } else { space };
        let address = match **base {
            Operand::Symbol(symbol, extra) => {
                let (own_space, address) = self.address_of(symbol, extra)?;
                space = if space == Space::Generic { own_space } else { space };
                address
            }
            Operand::Reg(reg)
                if self.register(reg).class == Class::Narrow && !matches!(space, Space::Generic | Space::Global) =>
            {
                self.register(reg)
            }
            ref other => self.input(other, Type::U64)?,
        };
        let pointer = self.plan.pointer(self.at, operand);
        let site = Site {
            offset: *offset,
            loose: pointer.loose,
            semantics: Semantics::of_access(instruction),
            reaches_cluster: space == Space::Generic || instruction.mnemonic.has("shared::cluster"),
            from_host: matches!(pointer.origin, Origin::Argument(_)),
            ..Site::plain(kind, space, self.kernel.base_of(space), size)
        };
        if self.is_observed() {
            self.probe_access(instruction, site, address);
        }
        Ok((site, [address, self.origin(pointer.origin)?]))
    }
}
