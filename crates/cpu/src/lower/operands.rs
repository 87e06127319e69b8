//! From operands to values of the class that an operation works on.

use ptx::{Operand, RegId, Space, Symbol, Type, VarId};

use super::{Lowering, Result, class_of, unsupported};
use crate::code::{Class, Value};
use crate::memory::function_address;
use crate::ops;
use crate::shared_layout::VariableId;

impl Lowering<'_> {
    pub fn register(&self, reg: RegId) -> Value {
        Value::whole(self.classes[reg.index()], reg.0).cut(self.body.reg_type(reg))
    }

    /// Reads an operand as `ty`. A wider register is cut, as in `st` and `cvt`.
    pub fn input(&mut self, operand: &Operand, ty: Type) -> Result<Value> {
        let value = match *operand {
            Operand::Reg(reg) => self.register(reg),
            Operand::Not(reg) if ty == Type::Pred => self.register(reg).negated(),
            Operand::RegPlus(reg, offset) => {
                let base = self.input(&Operand::Reg(reg), ty)?;
                self.add_constant(base, offset)
            }
            Operand::Special(ref name) => ops::special::read(self, name)?,
            Operand::Symbol(symbol, offset) => self.address_of(symbol, offset)?.1,
            Operand::Int(value) if ty == Type::Pred => Value::constant(u64::from(value != 0)),
            _ => match operand.constant_bits(ty) {
                Some(bits) => Value::constant(bits),
                None => return unsupported("this form of operand is not implemented"),
            },
        };
        Ok(self.convert(value, class_of(ty))?.cut(ty))
    }

    /// Cuts or zero-extends a value.
    pub fn convert(&mut self, value: Value, class: Class) -> Result<Value> {
        Ok(match (value.class, class) {
            (Class::Constant, Class::Narrow) => Value::constant(u64::from(value.bits as u32)),
            (from, to) if from == to || from == Class::Constant => value,
            (Class::Wide, Class::Narrow) => self.compute(ops::resize(Type::U64, Class::Narrow), &[value], class),
            (Class::Narrow, Class::Wide) => self.compute(ops::resize(Type::U32, Class::Wide), &[value], class),
            _ => return unsupported("a predicate and a number are mixed up"),
        })
    }

    pub fn add_constant(&mut self, value: Value, offset: i64) -> Value {
        match value.class {
            _ if offset == 0 => value,
            Class::Constant => Value::constant(value.bits.wrapping_add_signed(offset)),
            class => self.compute(ops::add(class), &[value, Value::constant(offset as u64)], class),
        }
    }

    /// The operands from `first` on, which must be exactly these.
    pub fn inputs(&mut self, operands: &[Operand], types: &[Type]) -> Result<smallvec::SmallVec<[Value; 4]>> {
        if operands.len() != types.len() {
            return unsupported(format!("a form with {} source operands is not implemented", operands.len()));
        }
        operands.iter().zip(types).map(|(operand, &ty)| self.input(operand, ty)).collect()
    }

    /// Where to write a result of type `ty`. If the register is wider, the result is extended afterwards.
    pub fn output(&mut self, operand: &Operand, ty: Type) -> Result<Value> {
        let (reg, class) = match *operand {
            Operand::Reg(reg) => (reg, class_of(ty)),
            Operand::Sink => return Ok(self.temporary(class_of(ty))),
            _ => return unsupported("this form of destination is not implemented"),
        };
        let (own, size) = (self.register(reg), self.body.reg_type(reg).size());
        if (own.class == Class::Predicate) != (class == Class::Predicate) {
            return unsupported("a predicate and a number are mixed up");
        }
        if own.class == class && size <= ty.size() {
            return Ok(own);
        }
        let result = self.temporary(class).cut(ty);
        self.fixups.push((ops::resize(ty, own.class), result, own));
        Ok(result)
    }

    /// A destination that may be `a|b`, where `b` is a predicate.
    pub fn output_pair(&mut self, operand: &Operand, ty: Type) -> Result<(Value, Option<Value>)> {
        match operand {
            Operand::Pair(both) => Ok((self.output(&both[0], ty)?, Some(self.output(&both[1], Type::Pred)?))),
            _ => Ok((self.output(operand, ty)?, None)),
        }
    }

    /// The two halves of a `.b128` register, low first.
    pub fn halves(&mut self, operand: &Operand) -> Result<[Value; 2]> {
        let Some(reg) = operand.reg().filter(|&reg| self.body.reg_type(reg) == Type::B128) else {
            return unsupported("a 128-bit operand must be a register");
        };
        let upper = self.upper_halves.get(&reg.0).copied().unwrap_or_else(|| self.temporary(Class::Wide));
        self.upper_halves.insert(reg.0, upper);
        Ok([self.register(reg), upper])
    }

    /// A symbol's space, and its address within that space.
    pub fn address_of(&mut self, symbol: Symbol, offset: i64) -> Result<(Space, Value)> {
        let (kernel, module) = (self.kernel, self.kernel.module());
        let (variable, shared) = match symbol {
            Symbol::Function(function) => return Ok((Space::Generic, Value::constant(function_address(function)))),
            Symbol::Global(id) => (module.global(id), VariableId::Global(id)),
            Symbol::Own(id) => (self.body.variable(id), VariableId::Own(self.function, id)),
        };
        let address = match symbol {
            _ if variable.is_dynamic_shared() => Some(kernel.shared.dynamic_offset),
            _ if variable.space == Space::Shared => kernel.shared.offset_of(shared),
            Symbol::Own(id) if self.locals.contains_key(&id) => {
                let place = Value::constant(u64::from(self.locals[&id]).wrapping_add_signed(offset));
                let address =
                    self.with_purity(false, |this| this.compute(ops::special::frame_address(), &[place], Class::Wide));
                return Ok((Space::Local, address));
            }
            Symbol::Own(id) => self.argument_offset(id),
            Symbol::Global(id) if !variable.ty.is_opaque() => {
                kernel.layout.variables[id.index()].map(|window| window.start - kernel.base_of(variable.space))
            }
            _ => None,
        };
        match address {
            Some(address) if variable.space == Space::Shared => {
                Ok((Space::Shared, ops::cluster::own_address(self, address.wrapping_add_signed(offset))))
            }
            Some(address) => Ok((variable.space, Value::constant(address.wrapping_add_signed(offset)))),
            None => unsupported(format!("`{}` has no address in the program's PTX", variable.name)),
        }
    }

    fn argument_offset(&self, variable: VarId) -> Option<u64> {
        let function = Some(self.kernel.module().function(self.function)).filter(|function| function.is_kernel)?;
        Some(function.parameter_layout()[self.body.parameter_index(variable)?].start as u64)
    }

    pub fn is_kernel(&self) -> bool {
        self.kernel.module().function(self.function).is_kernel
    }

    /// Lays out the frame: local variables, and copies of the parameters whose address is taken. Returns its size.
    pub(super) fn place_locals(&mut self) -> u32 {
        let mut in_memory: Vec<bool> =
            self.body.variables.iter().map(|variable| variable.space == Space::Local).collect();
        for operand in self.body.instructions.iter().filter(|i| i.as_call().is_none()).flat_map(|i| &i.operands) {
            if let &Operand::Symbol(Symbol::Own(id), _) = operand {
                in_memory[id.index()] |= !self.is_kernel() && self.body.parameter_index(id).is_some();
            }
        }
        let (mut end, mut align) = (0u32, 1);
        for (id, variable) in (0..).map(VarId).zip(&self.body.variables).filter(|(id, _)| in_memory[id.index()]) {
            // A parameter's copy is made in whole words.
            let unit = if variable.space == Space::Local { 1 } else { 8 };
            let start = end.next_multiple_of(variable.align.max(unit));
            self.locals.insert(id, start);
            end = start + (variable.size() as u32).next_multiple_of(unit);
            align = align.max(variable.align).max(unit);
        }
        end.next_multiple_of(align)
    }

    /// Adds the area for `alloca` to a frame, if the function needs it. Returns the frame's new size.
    pub(super) fn place_alloca(&mut self, size: u32) -> u32 {
        if self.body.instructions.iter().all(|instruction| instruction.opcode() != ptx::Opcode::Alloca) {
            return size;
        }
        let start = size.next_multiple_of(256);
        self.alloca = Some((start, self.compute(ops::copy(Class::Wide), &[Value::constant(0)], Class::Wide)));
        start + ops::ALLOCA_BYTES
    }
}
