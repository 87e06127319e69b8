//! Prints the program's own instructions, with its variables where they really are.
//!
//! Global and constant variables stay in the program's module, and a table gives their addresses. That leaves no
//! constant bank to read, so a constant's address is its global one less the module's *constant base*.

use std::mem::offset_of;

use ptx::print::commas;
use ptx::{InstId, Instruction, Opcode, Operand, RegId, Space, Symbol, Type};

use super::code::{compute, emit};
use super::function::Writer;
use super::{ADDRESSES, MODULE};
use crate::layout;

/// Registers to print under another name.
pub type Renames = [(RegId, String)];

impl Writer<'_> {
    pub fn original(&mut self, at: InstId) {
        let instruction = &self.to_run(at);
        self.instruction(instruction, &self.printer.guard(instruction).to_string(), &[], &[]);
    }

    /// Writes `instruction` under `guard`, with other names for some of its results and sources.
    pub fn instruction(&mut self, instruction: &Instruction, guard: &str, results: &Renames, sources: &Renames) {
        let mnemonic = &instruction.mnemonic;
        let has_result = instruction.destination().is_some();
        let operand = |(index, operand)| {
            let renamed = self.rename(operand, if index == 0 && has_result { results } else { sources });
            self.relocate(instruction, operand, renamed)
        };
        let operands: Vec<Operand> = instruction.operands.iter().enumerate().map(operand).collect();
        let operands = commas(operands.iter().map(|operand| self.printer.operand(operand))).to_string();
        match (mnemonic.opcode, mnemonic.space()) {
            (Opcode::Ld, Space::Const) => {
                emit!(
                    self.code,
                    "{guard}{} {operands}",
                    mnemonic.text.replace(".const", ".global.nc").replace(".weak", "")
                );
            }
            (Opcode::Cvta, Space::Const) => {
                let base = self.constant_base();
                emit!(self.code, "{guard}{}.s64 {operands}, {base}", if mnemonic.has("to") { "sub" } else { "add" });
            }
            _ if operands.is_empty() => emit!(self.code, "{guard}{}", mnemonic.text),
            _ => emit!(self.code, "{guard}{} {operands}", mnemonic.text),
        }
    }

    fn rename(&self, operand: &Operand, renames: &Renames) -> Operand {
        let name = |reg: &RegId| renames.iter().find(|(own, _)| own == reg).map(|(_, name)| name);
        let all = |operands: &[Operand]| operands.iter().map(|inner| self.rename(inner, renames)).collect();
        let renamed = match operand {
            Operand::Reg(reg) => name(reg).map(text),
            Operand::Not(reg) => name(reg).map(|name| text(format!("!{name}"))),
            Operand::RegPlus(reg, offset) => name(reg).map(|name| text(format!("{name}+{offset}"))),
            Operand::Negated(inner) => Some(Operand::Negated(Box::new(self.rename(inner, renames)))),
            Operand::Address(base, offset) => Some(Operand::Address(Box::new(self.rename(base, renames)), *offset)),
            Operand::Vector(elements) => Some(Operand::Vector(all(elements))),
            Operand::Pair(both) => Some(Operand::Pair(Box::new(both.each_ref().map(|one| self.rename(one, renames))))),
            _ => None,
        };
        renamed.unwrap_or_else(|| operand.clone())
    }

    /// `renamed` is `operand` with its registers' final names.
    fn relocate(&mut self, instruction: &Instruction, operand: &Operand, renamed: Operand) -> Operand {
        let space = instruction.mnemonic.space();
        match (operand, &renamed) {
            (&Operand::Symbol(symbol, offset), _) if self.is_external(symbol) => {
                let ty = if instruction.mnemonic.ty().is_some_and(|ty| ty.size() == 4) { Type::B32 } else { Type::B64 };
                let address = self.address(symbol, ty);
                text(self.code.offset(ty, &address, offset))
            }
            (Operand::Indexed(parts), _) if instruction.opcode() == Opcode::Cp => {
                let map = |(index, part): (usize, &Operand)| match index {
                    0 if part.reg().is_none() => text(self.base(part, Space::Generic)),
                    _ => part.clone(),
                };
                Operand::Indexed(parts.iter().enumerate().map(map).collect())
            }
            (Operand::Special(name), _) if &**name == "%dynamic_smem_size" && self.program.annex.is_some() => {
                text(self.dynamic_shared_size(Type::B32))
            }
            (&Operand::Symbol(symbol, 0), _) => text(self.symbol_name(symbol)),
            (&Operand::Symbol(symbol, offset), _) => text(format!("{}+{offset}", self.symbol_name(symbol))),
            (Operand::Address(base, offset), Operand::Address(renamed_base, _)) => match **base {
                Operand::Symbol(symbol, extra) => {
                    let base =
                        if self.is_external(symbol) { self.generic_address(symbol) } else { self.symbol_name(symbol) };
                    Operand::Address(Box::new(text(base)), offset.wrapping_add(extra))
                }
                _ if space == Space::Const => {
                    let raw = self.printer.operand(renamed_base).to_string();
                    let generic = self.make_generic(&raw, self.width(base), space);
                    Operand::Address(Box::new(text(generic)), *offset)
                }
                _ => renamed,
            },
            _ => renamed,
        }
    }

    /// Whether the symbol is a variable that stays in the program's own module.
    fn is_external(&self, symbol: Symbol) -> bool {
        self.variable(symbol).is_some_and(|variable| matches!(variable.space, Space::Global | Space::Const))
    }

    fn symbol_name(&self, symbol: Symbol) -> String {
        match symbol {
            Symbol::Own(id) if self.body.variable(id).space == Space::Shared => {
                super::shared::hoisted_name(self.id, id, self.body.variable(id))
            }
            _ => self.printer.symbol(symbol).to_owned(),
        }
    }

    /// `B32` or `B64`, for the base of an address.
    pub fn width(&self, base: &Operand) -> Type {
        match *base {
            Operand::Reg(reg) if self.body.reg_type(reg).size() == 4 => Type::B32,
            _ => Type::B64,
        }
    }

    /// A variable's address within its own space.
    pub fn address(&mut self, symbol: Symbol, ty: Type) -> String {
        if !self.is_external(symbol) {
            let name = self.symbol_name(symbol);
            return compute!(self.code, ty, "mov.{ty}", "{name}");
        }
        let mut address = self.generic_address(symbol);
        if self.variable(symbol).is_some_and(|variable| variable.space == Space::Const) {
            let base = self.constant_base();
            address = compute!(self.code, Type::B64, "sub.s64", "{address}, {base}");
        }
        if ty == Type::B32 { compute!(self.code, ty, "cvt.u32.u64", "{address}") } else { address }
    }

    pub fn generic_address(&mut self, symbol: Symbol) -> String {
        match symbol {
            Symbol::Global(id) if self.is_external(symbol) => {
                let index = super::intern(&mut self.tables.variables, id);
                compute!(self.code, Type::B64, "ld.const.u64", "[{ADDRESSES}+{}]", 8 * index)
            }
            _ => {
                let raw = self.address(symbol, Type::B64);
                self.make_generic(
                    &raw,
                    Type::B64,
                    self.variable(symbol).map_or(Space::Generic, |variable| variable.space),
                )
            }
        }
    }

    /// Converts an address of `space`, in a register of type `ty`.
    pub fn make_generic(&mut self, raw: &str, ty: Type, space: Space) -> String {
        let raw = if ty == Type::B32 { compute!(self.code, Type::B64, "cvt.u64.u32", "{raw}") } else { raw.to_owned() };
        match space {
            Space::Shared | Space::Local => compute!(self.code, Type::B64, "cvta.{space}.u64", "{raw}"),
            Space::Const => {
                let base = self.constant_base();
                compute!(self.code, Type::B64, "add.s64", "{base}, {raw}")
            }
            _ => raw,
        }
    }

    fn constant_base(&mut self) -> String {
        compute!(self.code, Type::B64, "ld.const.u64", "[{MODULE}+{}]", offset_of!(layout::Module, constant_base))
    }
}

/// An operand that prints as `text`.
fn text(text: impl AsRef<str>) -> Operand {
    Operand::Special(text.as_ref().into())
}
