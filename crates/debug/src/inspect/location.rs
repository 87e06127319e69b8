//! Finds the value of a source variable from its DWARF location.
//!
//! A variable that moves between registers has a list of locations, each for a range of the PTX's text. NVVM starts a
//! range at each assignment and lets it run to the next one in the text, which is wrong wherever control flows in
//! another order. The engine knows when a thread last passed each instruction, so the latest assignment is taken.

use ptx::{Opcode, RegId, Symbol, VarId};

use super::{Home, Inspector, Value};
use crate::error::{Result, error};
use crate::symbols::{Attribute, Declaration, Frame, Kind, Operation, Type};
use crate::wire::{Cell, Data, Question, Request, Variable};

/// What an expression has come to so far.
enum Operand {
    /// An address, unless `DW_OP_stack_value` follows.
    Number(u64),
    Value(Home, Data),
}

impl Inspector<'_> {
    pub fn variable(&self, frame: &Frame, declaration: &Declaration) -> Result<Value> {
        let (ty, attribute) = (declaration.ty(), |name| declaration.dwarf.attribute(declaration.entry, name));
        let value = match attribute(gimli::DW_AT_location).or_else(|| attribute(gimli::DW_AT_const_value)) {
            Some(&Attribute::Number(constant)) => Ok(Value::from_bits(ty, constant as i64 as u128, 0)),
            Some(Attribute::Expression(operations)) => self.located(frame, operations, ty),
            Some(Attribute::List(list)) => self.latest(frame, list, ty),
            _ => Ok(Value::optimized_out(ty)),
        }?;
        // Which type a variant has depends on its value, also when only types are wanted.
        self.with_dryness(false, || self.present(value))
    }

    /// The present member of a variant, or else the value itself.
    fn present(&self, value: Value) -> Result<Value> {
        let record = value.ty.as_record().filter(|_| value.home != Home::OptimizedOut);
        let Some((record, discriminant)) = record.and_then(|own| Some((own, own.discriminant.as_ref()?))) else {
            return Ok(value);
        };
        let present = self.number(&self.field(&value, discriminant)?)?.map(|number| number.as_integer() as u64);
        match record.members.iter().find(|member| present.is_some() && member.variant == present) {
            Some(member) => self.field(&value, member),
            None => Ok(Value::undefined(record.members.first().map_or_else(Type::void, |member| member.ty.clone()))),
        }
    }

    pub fn register(&self, frame: &Frame, register: RegId) -> Result<Value> {
        let ty = Type::of_ptx(self.kernel()?.symbols.body(frame.at.function).reg_type(register));
        let Cell(bits, undefined, _) = self.cell(frame, register)?;
        let undefined = if ty.name == "bool" && undefined != 0 { u64::MAX } else { undefined };
        let home = Home::Register { depth: frame.depth, register: register.0 };
        Ok(Value { home, ..Value::from_bits(ty, bits.into(), undefined.into()) })
    }

    /// A variable of the PTX by its name there, as a value of any type.
    pub fn symbol(&self, frame: &Frame, name: &str, ty: Type) -> Result<Value> {
        self.located(frame, &[Operation::Symbol(name.to_owned())], ty)
    }

    pub fn cell(&self, frame: &Frame, register: RegId) -> Result<Cell> {
        self.kernel()?.ask_thread(self.thread, Question::Register { depth: frame.depth, register: register.0 })
    }

    /// What a call has just returned, where `caller` is at the call and `callee` is the frame that it made.
    pub fn returned(&self, caller: &Frame, callee: &Frame) -> Option<Value> {
        let ty = callee.routine.dwarf.type_of(callee.routine.subprogram(&callee.site)?);
        let body = self.kernel().ok()?.symbols.body(caller.at.function);
        let call =
            body.instructions.get(caller.at.instruction as usize)?.as_call().filter(|_| callee.depth > caller.depth)?;
        let held = |operands: &[ptx::Operand], ty: &Type| match operands.first()? {
            &ptx::Operand::Symbol(Symbol::Own(own), _) => match self.own_variable(caller, own).ok()?? {
                Variable::Holds(data) => Some(Value::holding(ty.clone(), data)),
                Variable::At(_) => None,
            },
            _ => None,
        };
        let is_numbas = callee.routine.dwarf.is_numbas;
        // numba's functions return a status, and their value through the first parameter.
        let value = if is_numbas { self.target(&held(call.arguments, &ty)?).ok()? } else { held(call.results, &ty)? };
        Some(value).filter(|value| value.ty.size > 0 && !(is_numbas && value.ty.as_pointer().is_some()))
    }

    fn own_variable(&self, frame: &Frame, variable: VarId) -> Result<Option<Variable>> {
        self.kernel()?.ask_thread(self.thread, Question::Variable { depth: frame.depth, variable: variable.0 })
    }

    fn latest(&self, frame: &Frame, list: &[([String; 2], Vec<Operation>)], ty: Type) -> Result<Value> {
        let (mut latest, mut has_begun, mut is_covered) = (None, false, false);
        for ([start, end], operations) in list {
            let Some((start, end)) = frame.routine.label(start).zip(frame.routine.label(end)) else { continue };
            has_begun |= start <= frame.at.instruction;
            is_covered |= (start..end).contains(&frame.at.instruction);
            let arrival = Question::Arrival { depth: frame.depth, instruction: start };
            let mut time: u64 = self.kernel()?.ask_thread(self.thread, arrival)?;
            // Assignments from one register that follow each other in the text share a range.
            if let [Operation::Register(name)] = operations.as_slice() {
                let (register, body) =
                    (self.named_register(frame, name)?, self.kernel()?.symbols.body(frame.at.function));
                if body.instructions.iter().take(end as usize).skip(start as usize).any(|own| own.writes(register)) {
                    time = time.max(self.cell(frame, register)?.2);
                }
            }
            if time > 0 && latest.is_none_or(|(other, _)| time >= other) {
                latest = Some((time, operations));
            }
        }
        match latest {
            _ if has_begun && !is_covered => Ok(Value::optimized_out(ty)),
            Some((_, operations)) => self.located(frame, operations, ty),
            None => Ok(Value::undefined(ty)),
        }
    }

    fn named_register(&self, frame: &Frame, name: &str) -> Result<RegId> {
        let register = self.kernel()?.symbols.register(frame.at.function, name);
        register.ok_or_else(|| error!("The debug information names the register `{name}`, which does not exist."))
    }

    fn located(&self, frame: &Frame, operations: &[Operation], ty: Type) -> Result<Value> {
        let mut whole = Data::default();
        for part in operations.split_inclusive(|operation| matches!(operation, Operation::Piece(_))) {
            let [own @ .., Operation::Piece(size)] = part else { return self.piece(frame, part, ty) };
            let piece = self.piece(frame, own, Type::integer(1, false).array(*size))?;
            let data = self.data(&piece).unwrap_or_else(|_| Data::default().part(0..*size));
            whole.bytes.extend(data.bytes);
            whole.undefined.extend(data.undefined);
        }
        Ok(if whole.bytes.is_empty() { Value::optimized_out(ty) } else { Value::holding(ty, whole) })
    }

    fn piece(&self, frame: &Frame, operations: &[Operation], ty: Type) -> Result<Value> {
        if let ([Operation::Register(name)], Kind::Bool) = (operations, &ty.plain().kind)
            && let Some(predicate) = self.pending_predicate(frame, self.named_register(frame, name)?)?
        {
            return Ok(Value { ty, ..self.register(frame, predicate)? });
        }
        let mut stack = Vec::new();
        for operation in operations {
            match self.operate(frame, operation, &mut stack)? {
                Some(result) => stack.push(result),
                None => return Ok(Value::optimized_out(ty)),
            }
        }
        Ok(match stack.pop() {
            Some(Operand::Number(address)) => Value::at(ty, address),
            Some(Operand::Value(home, data)) => Value { home, ..Value::holding(ty, data) },
            None => Value::optimized_out(ty),
        })
    }

    /// NVVM turns a comparison into a `bool` only where that is used. Until then, the value is in this predicate.
    fn pending_predicate(&self, frame: &Frame, register: RegId) -> Result<Option<RegId>> {
        use ptx::Operand::{Int, Reg};
        let instructions = &self.kernel()?.symbols.body(frame.at.function).instructions;
        let writers: Vec<_> = instructions.iter().filter(|own| own.writes(register)).collect();
        let [writer] = writers[..] else { return Ok(None) };
        let (Opcode::Selp, &[_, Int(1), Int(0), Reg(predicate)]) = (writer.opcode(), &writer.operands[..]) else {
            return Ok(None);
        };
        Ok((self.cell(frame, predicate)?.2 > self.cell(frame, register)?.2).then_some(predicate))
    }

    /// `None` if the operation cannot be carried out.
    fn operate(&self, frame: &Frame, operation: &Operation, stack: &mut Vec<Operand>) -> Result<Option<Operand>> {
        let mut pop = || match stack.pop()? {
            Operand::Number(number) => Some(number),
            Operand::Value(_, data) => data.is_defined().then(|| data.bits().0 as u64),
        };
        let mut binary =
            |apply: fn(u64, u64) -> u64| pop().zip(pop()).map(|(right, left)| Operand::Number(apply(left, right)));
        let word = |bits: u64, undefined: u64| Data {
            bytes: bits.to_le_bytes().into(),
            undefined: undefined.to_le_bytes().into(),
        };
        Ok(match operation {
            Operation::Symbol(name) => {
                let kernel = self.kernel()?;
                let own = kernel.symbols.body(frame.at.function).variables.iter().position(|own| own.name == *name);
                match own.map(|own| self.own_variable(frame, VarId(own as u32))).transpose()?.flatten() {
                    Some(Variable::At(address)) => Some(Operand::Number(address)),
                    Some(Variable::Holds(data)) => Some(Operand::Value(Home::None, data)),
                    None => kernel
                        .ask::<Option<u64>>(&Request::CommonVariable { thread: self.thread, name: name.clone() })?
                        .map(Operand::Number),
                }
            }
            Operation::Register(name) | Operation::Contents(name) => {
                let Value { home, data, .. } = self.register(frame, self.named_register(frame, name)?)?;
                // A variable may be wider than its register, as a predicate's is.
                let (bits, undefined) = data.as_ref().map_or((0, 0), Data::bits);
                let is_undefined = data.is_some_and(|data| data.is_undefined());
                Some(Operand::Value(home, word(bits as u64, if is_undefined { u64::MAX } else { undefined as u64 })))
            }
            &Operation::Constant(number) => Some(Operand::Number(number)),
            Operation::Other(gimli::DW_OP_plus) => binary(u64::wrapping_add),
            Operation::Other(gimli::DW_OP_minus) => binary(u64::wrapping_sub),
            Operation::Other(gimli::DW_OP_mul) => binary(u64::wrapping_mul),
            Operation::Other(gimli::DW_OP_and) => binary(|left, right| left & right),
            Operation::Other(gimli::DW_OP_stack_value) => pop().map(|bits| Operand::Value(Home::None, word(bits, 0))),
            Operation::Other(gimli::DW_OP_deref) => match pop() {
                Some(address) => {
                    Some(Operand::Number(self.integer(&Value::at(Type::integer(8, false), address), "address")? as u64))
                }
                None => None,
            },
            Operation::Other(_) | Operation::Piece(_) => None,
        })
    }
}
