//! Instruction operands (PTX ISA, "Instruction Operands").

use rustc_hash::FxHashMap;

use super::scope::{Binding, Scopes};
use super::{Cursor, Result};
use crate::{Body, Module, Operand, RegId, Symbol};

/// Everything that gives a name its meaning.
pub(super) struct Names<'a> {
    pub module: &'a Module,
    pub symbols: &'a FxHashMap<String, Symbol>,
    pub scopes: Scopes<'a>,
    pub body: Body,
}

impl<'a> Names<'a> {
    pub fn operand(&mut self, cursor: &mut Cursor<'a>, in_call: bool) -> Result<Operand> {
        let first = self.single(cursor, in_call)?;
        if !cursor.eat(b'|') {
            return Ok(first);
        }
        Ok(Operand::Pair(Box::new([first, self.single(cursor, false)?])))
    }

    pub fn register(&mut self, cursor: &mut Cursor<'a>) -> Result<RegId> {
        let name = cursor.word()?;
        match self.scopes.lookup(name) {
            Some(Binding::Reg(reg)) => Ok(reg),
            _ => Err(cursor.error(format!("`{name}` is not a declared register"))),
        }
    }

    fn single(&mut self, cursor: &mut Cursor<'a>, in_call: bool) -> Result<Operand> {
        if cursor.at_name() {
            return self.named(cursor);
        }
        let opening = cursor.peek();
        let mut inside = cursor.clone();
        inside.eat(opening);
        let is_constant = match opening {
            b'[' | b'{' => false,
            b'(' => !in_call,
            b'!' | b'-' => !inside.at_name(),
            _ => true,
        };
        if is_constant {
            return cursor.constant();
        }
        *cursor = inside;
        match opening {
            b'[' => self.address(cursor),
            b'{' => cursor.list(b'}', |cursor| self.single(cursor, false)).map(Operand::Vector),
            b'(' => cursor.list(b')', |cursor| self.single(cursor, false)).map(Operand::List),
            b'!' => self.register(cursor).map(Operand::Not),
            _ => Ok(Operand::Negated(Box::new(self.named(cursor)?))),
        }
    }

    fn address(&mut self, cursor: &mut Cursor<'a>) -> Result<Operand> {
        let mut parts = cursor.list(b']', |cursor| self.single(cursor, false))?;
        if parts.len() != 1 {
            return Ok(Operand::Indexed(parts));
        }
        let (base, offset) = match parts.remove(0) {
            Operand::RegPlus(reg, offset) => (Operand::Reg(reg), offset),
            Operand::Symbol(symbol, offset) => (Operand::Symbol(symbol, 0), offset),
            base @ (Operand::Reg(_) | Operand::Int(_)) => (base, 0),
            _ => return Err(cursor.error("an address needs a declared register, a variable or a number")),
        };
        Ok(Operand::Address(Box::new(base), offset))
    }

    fn named(&mut self, cursor: &mut Cursor<'a>) -> Result<Operand> {
        let start = cursor.position();
        let name = cursor.word()?;
        let symbol = match self.scopes.lookup(name) {
            Some(Binding::Reg(reg)) => {
                return Ok(match (cursor.suffix(), cursor.offset()?) {
                    (Some(part), _) => Operand::Selected(reg, part.into()),
                    (None, 0) => Operand::Reg(reg),
                    (None, offset) => Operand::RegPlus(reg, offset),
                });
            }
            Some(Binding::Vector(first, count)) => return vector(cursor, first, count),
            Some(Binding::Variable(variable)) => Symbol::Own(variable),
            None => match self.symbols.get(name) {
                Some(&symbol) => symbol,
                None if name == "_" => return Ok(Operand::Sink),
                None if is_special(name) => {
                    cursor.suffix();
                    return Ok(Operand::Special(cursor.since(start).into()));
                }
                None => return Ok(Operand::Label(self.scopes.use_label(name, start))),
            },
        };
        if !cursor.eat(b'[') {
            return Ok(Operand::Symbol(symbol, cursor.offset()?));
        }
        let element = match symbol {
            Symbol::Own(variable) => self.body.variable(variable).ty.size(),
            Symbol::Global(global) => self.module.global(global).ty.size(),
            Symbol::Function(_) => return Err(cursor.error("a function cannot be indexed")),
        };
        let index = cursor.integer()?;
        cursor.expect(b']')?;
        Ok(Operand::Symbol(symbol, index.wrapping_mul(element.into())))
    }
}

fn vector(cursor: &mut Cursor, first: RegId, count: u32) -> Result<Operand> {
    let element = |index: u32| Operand::Reg(RegId(first.0 + index));
    let Some(part) = cursor.suffix() else { return Ok(Operand::Vector((0..count).map(element).collect())) };
    let index = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|name| *name == part);
    let index = index.map(|index| index as u32 % 4).filter(|&index| index < count);
    index.map(element).ok_or_else(|| cursor.error(format!("the vector has no element `{part}`")))
}

/// PTX ISA, "Special Registers".
fn is_special(name: &str) -> bool {
    const PREFIXES: &str = "tid ntid laneid warpid nwarpid ctaid nctaid smid nsmid gridid is_explicit_cluster \
        cluster nclusterid lanemask_ clock pm envreg globaltimer reserved_smem_offset total_smem_size aggr_smem_size \
        dynamic_smem_size current_graph_exec";
    name.strip_prefix('%').is_some_and(|name| PREFIXES.split(' ').any(|prefix| name.starts_with(prefix)))
}
