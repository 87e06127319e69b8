//! Instructions and their operands.

use std::sync::Arc;

use super::{FunctionId, GlobalId, LabelId, LocId, Mnemonic, Opcode, RegId, VarId};

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub mnemonic: Arc<Mnemonic>,
    pub operands: Vec<Operand>,
    pub loc: Option<LocId>,
    /// Where it starts in its unit's text, in bytes.
    pub position: usize,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    pub predicate: RegId,
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Own(VarId),
    Global(GlobalId),
    Function(FunctionId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Reg(RegId),
    /// `!p`
    Not(RegId),
    /// `-r`, in video instructions.
    Negated(Box<Operand>),
    /// `r.b0`: a part of a register, in video instructions.
    Selected(RegId, Box<str>),
    /// `r+4`
    RegPlus(RegId, i64),
    Int(i64),
    F32(u32),
    F64(u64),
    /// `%tid.x` and the like.
    Special(Box<str>),
    /// A variable's or function's address, plus an offset.
    Symbol(Symbol, i64),
    Label(LabelId),
    /// `[base+offset]`, where the base is a register, a symbol or an integer.
    Address(Box<Operand>, i64),
    /// `[a, b]`, in texture and tensor instructions.
    Indexed(Vec<Operand>),
    /// `{a, b}`
    Vector(Vec<Operand>),
    /// `(a, b)`, in calls.
    List(Vec<Operand>),
    /// `a|b`: two destinations.
    Pair(Box<[Operand; 2]>),
    /// `_`
    Sink,
}

impl Operand {
    pub fn reg(&self) -> Option<RegId> {
        match self {
            Operand::Reg(reg) => Some(*reg),
            _ => None,
        }
    }

    /// A vector's elements, or else the operand itself.
    pub fn elements(&self) -> &[Operand] {
        match self {
            Operand::Vector(elements) => elements,
            _ => std::slice::from_ref(self),
        }
    }

    /// The variable and offset of `[variable+offset]`, for one of the function's own.
    pub fn own_variable(&self) -> Option<(VarId, i64)> {
        match self {
            Operand::Address(base, offset) => match **base {
                Operand::Symbol(Symbol::Own(variable), extra) => Some((variable, offset.wrapping_add(extra))),
                _ => None,
            },
            _ => None,
        }
    }

    /// Calls `visit` on this operand and on every one inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operand)) {
        visit(self);
        match self {
            Operand::Negated(inner) | Operand::Address(inner, _) => inner.walk(visit),
            Operand::Indexed(all) | Operand::Vector(all) | Operand::List(all) => all.iter().for_each(|o| o.walk(visit)),
            Operand::Pair(both) => both.iter().for_each(|operand| operand.walk(visit)),
            _ => {}
        }
    }

    pub fn for_each_reg(&self, visit: &mut impl FnMut(RegId)) {
        self.walk(&mut |operand| {
            if let Operand::Reg(reg) | Operand::Not(reg) | Operand::Selected(reg, _) | Operand::RegPlus(reg, _) =
                operand
            {
                visit(*reg);
            }
        });
    }
}

/// The operands of `call (results), callee, (arguments), prototype`.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub results: &'a [Operand],
    pub callee: &'a Operand,
    pub arguments: &'a [Operand],
}

impl Call<'_> {
    /// The function called, unless the call is indirect.
    pub fn direct(&self) -> Option<FunctionId> {
        match self.callee {
            Operand::Symbol(Symbol::Function(function), _) => Some(*function),
            _ => None,
        }
    }
}

impl Instruction {
    pub fn opcode(&self) -> Opcode {
        self.mnemonic.opcode
    }

    pub fn as_call(&self) -> Option<Call<'_>> {
        if self.opcode() != Opcode::Call {
            return None;
        }
        let (results, rest) = match self.operands.as_slice() {
            [Operand::List(results), rest @ ..] => (results.as_slice(), rest),
            rest => (&[][..], rest),
        };
        match rest {
            [callee, Operand::List(arguments), ..] => Some(Call { results, callee, arguments }),
            [callee, ..] => Some(Call { results, callee, arguments: &[] }),
            [] => None,
        }
    }

    /// The operand that the instruction writes, if it writes registers.
    pub fn destination(&self) -> Option<&Operand> {
        use Opcode::*;
        let first = self.operands.first()?;
        let writes = match self.opcode() {
            Bar | Barrier => self.mnemonic.has("red"),
            Call => matches!(first, Operand::List(_)),
            Bra | Brx | Nanosleep | Pmevent | Stackrestore | Setmaxnreg => false,
            _ => !matches!(first, Operand::Address(..) | Operand::Indexed(_)),
        };
        writes.then_some(first)
    }

    /// Whether `reg` is the destination, or a part of it.
    pub fn writes(&self, reg: RegId) -> bool {
        let mut found = false;
        self.destination().inspect(|destination| destination.for_each_reg(&mut |own| found |= own == reg));
        found
    }

    /// The operands that the instruction only reads.
    pub fn sources(&self) -> &[Operand] {
        &self.operands[usize::from(self.destination().is_some())..]
    }

    /// Calls `visit` on each symbol that the instruction names.
    pub fn for_each_symbol(&self, mut visit: impl FnMut(Symbol)) {
        for operand in &self.operands {
            operand.walk(&mut |inner| {
                if let Operand::Symbol(symbol, _) = inner {
                    visit(*symbol);
                }
            });
        }
    }
}
