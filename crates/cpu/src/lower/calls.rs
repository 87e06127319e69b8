//! Calls and parameters. A parameter variable lives in wide registers, one for each 8 bytes.

use host::AccessKind;
use ptx::{Instruction, Opcode, Operand, Space, Symbol, Type, VarId};

use super::{Lowering, Result, class_of, unsupported};
use crate::check::{Site, tag};
use crate::code::{Call, Callee, Class, End, Value};
use crate::ops;

impl Lowering<'_> {
    fn words(&mut self, variable: VarId) -> Vec<Value> {
        if !self.words.contains_key(&variable) {
            let words =
                (0..self.body.variable(variable).size().div_ceil(8)).map(|_| self.temporary(Class::Wide)).collect();
            self.words.insert(variable, words);
        }
        self.words[&variable].clone()
    }

    /// Returns the registers that a caller sets.
    pub(super) fn prologue(&mut self) -> Vec<Value> {
        let mut parameters = Vec::new();
        for variable in self.body.parameters.clone().map(VarId).filter(|_| !self.is_kernel()).collect::<Vec<_>>() {
            let words = self.words(variable);
            if let Some(reg) = self.body.register_of(variable).map(|reg| self.register(reg)) {
                self.emit(ops::resize(Type::U64, reg.class), &words[..1], &[reg]);
            }
            for (index, &word) in words.iter().enumerate() {
                let Ok((Space::Local, address)) = self.address_of(Symbol::Own(variable), 8 * index as i64) else {
                    break;
                };
                let site = Site::plain(AccessKind::Write, Space::Local, self.kernel.base_of(Space::Local), 8);
                self.emit(ops::memory::store_words(site), &[address, Value::constant(tag::UNKNOWN), word], &[]);
            }
            parameters.extend(words);
        }
        parameters.extend(self.plan.received.iter().filter(|_| self.tracks_origins()).map(|&id| self.tag(id)));
        parameters
    }

    pub(super) fn return_end(&mut self) -> End {
        let mut results = Vec::new();
        for variable in self.body.results.clone().map(VarId) {
            match self.body.register_of(variable) {
                Some(reg) => results.push(self.input(&Operand::Reg(reg), Type::U64).unwrap_or(Value::constant(0))),
                None => results.extend(self.words(variable)),
            }
        }
        let plan = self.plan;
        let returned = if self.tracks_origins() { plan.returned.as_slice() } else { &[] };
        for &origin in returned {
            results.push(self.origin(origin).unwrap_or(Value::constant(tag::UNKNOWN)));
        }
        End::Return(results)
    }

    pub(super) fn call(&mut self, instruction: &Instruction) -> Result {
        let Some(call) = instruction.as_call() else { return unsupported("it names no function") };
        let (mut arguments, mut results, mut copies) = (Vec::new(), Vec::new(), Vec::new());
        for argument in call.arguments {
            match *argument {
                Operand::Symbol(Symbol::Own(variable), _) => arguments.extend(self.words(variable)),
                Operand::F32(bits) => arguments.push(Value::constant(bits.into())),
                _ => arguments.push(self.input(argument, Type::B64)?),
            }
        }
        for result in call.results {
            match *result {
                Operand::Symbol(Symbol::Own(variable), _) => results.extend(self.words(variable)),
                _ => {
                    let word = self.temporary(Class::Wide);
                    results.push(word);
                    copies.extend(result.reg().map(|reg| (word, self.register(reg))));
                }
            }
        }
        self.with_tags(|this| {
            match call.direct().map(|id| (id, this.kernel.module().function(id))) {
                Some((_, function)) if !function.is_defined() => {
                    ops::builtin::call(this, &function.name, &arguments, &results)?
                }
                Some((id, _)) => this.end_with_call(Callee::Direct(id), arguments, results)?,
                None => {
                    let pointer = this.input(call.callee, Type::U64)?;
                    this.end_with_call(Callee::Indirect(pointer), arguments, results)?;
                }
            }
            copies.into_iter().for_each(|(word, reg)| this.emit(ops::resize(Type::U64, reg.class), &[word], &[reg]));
            Ok(())
        })
    }

    fn end_with_call(&mut self, callee: Callee, mut arguments: Vec<Value>, mut results: Vec<Value>) -> Result {
        if let Some(tags) = self.plan.calls.get(&self.at).filter(|_| self.tracks_origins()) {
            for &origin in &tags.arguments {
                arguments.push(self.origin(origin)?);
            }
            for result in &tags.results {
                results.push(result.map(|id| self.tag(id)).unwrap_or_else(|| self.temporary(Class::Wide)));
            }
        }
        let instruction = self.at;
        self.guarded_end(|resume| End::Call(Box::new(Call { callee, arguments, results, resume, instruction })));
        Ok(())
    }

    /// Lowers `ld.param` or `st.param` at a fixed place, and says whether the instruction was one.
    pub fn fixed_parameter(&mut self, instruction: &Instruction, ty: Type) -> Result<bool> {
        let [first, second] = instruction.operands.as_slice() else { return Ok(false) };
        let is_load = instruction.opcode() == Opcode::Ld;
        let (values, address) = if is_load { (first, second) } else { (second, first) };
        let step = ty.size() as usize;
        if let Some(offset) = self.plan.argument_offset(self.at).filter(|_| step <= 8) {
            for (index, value) in values.elements().iter().take(instruction.mnemonic.vector as usize).enumerate() {
                let out = self.output(value, ops::memory::extended(ty))?;
                self.with_purity(true, |this| this.emit(ops::memory::argument(offset + index * step, ty), &[], &[out]));
            }
            return Ok(true);
        }
        let is_argument = |variable| self.is_kernel() && self.body.parameter_index(variable).is_some();
        let Some((variable, offset)) = address.own_variable().filter(|&(variable, _)| !is_argument(variable)) else {
            return Ok(false);
        };
        let words = self.words(variable);
        for (index, value) in values.elements().iter().enumerate() {
            let offset = (offset as usize).wrapping_add(index * step);
            let (word, shift) = match words.get(offset / 8) {
                Some(&word) if offset % 8 + step <= 8 => (word, 8 * (offset % 8) as u32),
                _ => return unsupported("it does not fit the parameter"),
            };
            if is_load {
                self.load_from_word(word, shift, value, ty)?;
            } else {
                // Results may be written on several paths, but arguments are written in order, just before the call.
                let is_new = self.written_words.insert(word.slot) && !self.body.results.contains(&variable.0);
                let is_whole = step == 8 || step as u64 == self.body.variable(variable).size();
                self.store_to_word(word, shift, value, ty, is_whole || is_new && self.guard.is_none())?;
            }
        }
        Ok(true)
    }

    fn load_from_word(&mut self, word: Value, shift: u32, to: &Operand, ty: Type) -> Result {
        let out = self.output(to, ty)?;
        let shifted = match shift {
            0 => word,
            _ => self.compute(ops::shift_right(Type::U64)?, &[word, Value::constant(shift.into())], Class::Wide),
        };
        self.emit(ops::resize(Type::U64, class_of(ty)), &[shifted], &[out]);
        Ok(())
    }

    fn store_to_word(&mut self, word: Value, shift: u32, from: &Operand, ty: Type, replaces: bool) -> Result {
        let value = self.input(from, ty)?;
        if replaces && shift == 0 {
            self.emit(ops::resize(if ty.size() == 8 { Type::U64 } else { Type::U32 }, Class::Wide), &[value], &[word]);
        } else {
            let value = self.convert(value, Class::Wide)?;
            self.emit(
                ops::insert(shift, ty.bits()),
                &[value, if replaces { Value::constant(0) } else { word }],
                &[word],
            );
        }
        Ok(())
    }
}
