//! What a name in an expression stands for.

use host::coordinates;

use super::{Home, Inspector, Value};
use crate::error::{Result, bail, error};
use crate::symbols::{Frame, Kind, Type, is_short_for};
use crate::wire::Data;

pub const WARP_SIZE: u32 = 32;

/// CUDA's built-in variables, each with its special register.
const COORDINATES: [(&str, &str); 4] =
    [("threadIdx", "tid"), ("blockIdx", "ctaid"), ("blockDim", "ntid"), ("gridDim", "nctaid")];

impl Inspector<'_> {
    pub fn lookup(&self, name: &str) -> Result<Value> {
        let missing = || error!("No symbol \"{name}\" in current context.");
        let Ok(kernel) = self.kernel() else {
            bail!("No symbol \"{name}\" in current context, since no kernel is running.")
        };
        if let Some(value) = self.built_in(name).filter(|_| name != "warpSize") {
            return Ok(value);
        }
        let frame = self.frame()?;
        if let Some(value) = self.local(frame, name)? {
            return Ok(value);
        }
        if let Some(this) = self.local(frame, "this")?
            && let Ok(object) = self.target(&this)
            && let Some(member) = self.member(&object, name)?
        {
            return Ok(member);
        }
        if let Some(global) = kernel.symbols.globals(frame).find(|own| is_short_for(name, &own.name)) {
            return self.variable(frame, &global);
        }
        match self
            .enumerator(frame, name)
            .or_else(|| self.built_in(name))
            .map(Ok)
            .or_else(|| self.ptx_variable(frame, name))
        {
            Some(value) => value,
            None if frame.routine.subprogram(&frame.site).is_some() => Err(missing()),
            None => bail!("{} Variables need `nvcc -G` or numba's `debug=True`; see `info registers`.", missing()),
        }
    }

    /// numba declares a name once for each type that it has had, so the first that has a value is taken.
    fn local(&self, frame: &Frame, name: &str) -> Result<Option<Value>> {
        let mut first = None;
        for declaration in frame.variables().filter(|own| own.name == name) {
            let value = self.variable(frame, declaration)?;
            if value.home != Home::OptimizedOut && !value.data.as_ref().is_some_and(Data::is_undefined) {
                return Ok(Some(value));
            }
            first.get_or_insert(value);
        }
        Ok(first)
    }

    /// The parameters or the local variables of a frame.
    pub fn variables(&self, frame: &Frame, parameters: bool) -> Vec<(String, Result<Value>)> {
        let own = frame.variables().filter(|own| own.is_parameter == parameters);
        own.map(|own| (own.name.clone(), self.variable(frame, own))).collect()
    }

    /// The names that an expression may use.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = COORDINATES.iter().map(|(name, _)| name.to_string()).collect();
        if let (Ok(kernel), Ok(frame)) = (self.kernel(), self.frame()) {
            names.extend(
                frame.variables().map(|own| own.name.clone()).chain(kernel.symbols.globals(frame).map(|own| own.name)),
            );
        }
        names
    }

    /// After `$` or `%`: a value from the history, a register, or a convenience variable.
    pub fn dollar(&self, name: &str) -> Result<Value> {
        let history = self.history.borrow();
        let count = history.values.len();
        let number = match name.strip_prefix('$') {
            Some("") => Some(count.saturating_sub(1)),
            Some(back) => back.parse().ok().map(|back| count.saturating_sub(back)),
            None if name.is_empty() => Some(count),
            None => name.parse().ok(),
        };
        if let Some(number) = number {
            let value = history.values.get(number.wrapping_sub(1)).cloned();
            return value.ok_or_else(|| error!("History has not yet reached ${}.", number.max(1)));
        }
        let known = self.machine_value(name)?.or_else(|| history.named.get(name).cloned());
        known.ok_or_else(|| error!("No register or convenience variable \"${name}\" in current context."))
    }

    /// A register of the selected frame, or a special one.
    pub fn machine_value(&self, name: &str) -> Result<Option<Value>> {
        let (Ok(kernel), Ok(frame)) = (self.kernel(), self.frame()) else { return Ok(None) };
        kernel.note_difference();
        let count = |count: u32| Some(Value::integer(Type::integer(4, false), count));
        Ok(match (kernel.symbols.register(frame.at.function, name), name) {
            (Some(register), _) => Some(self.register(frame, register)?),
            (_, "laneid") => count(self.thread.index % WARP_SIZE),
            (_, "warpid") => count(self.thread.index / WARP_SIZE),
            (_, "pc") => count(kernel.symbols.instruction(frame.at).0 as u32),
            _ => COORDINATES.iter().find(|(_, own)| *own == name).and_then(|(name, _)| self.built_in(name)),
        })
    }

    /// Those that the selected frame has written.
    pub fn written_registers(&self) -> Result<Vec<(String, Value)>> {
        let (frame, mut all) = (self.frame()?, Vec::new());
        for (name, register) in self.kernel()?.symbols.registers(frame.at.function) {
            if self.cell(frame, register)?.2 > 0 {
                all.push((name, self.register(frame, register)?));
            }
        }
        Ok(all)
    }

    pub fn built_in(&self, name: &str) -> Option<Value> {
        let launch = &self.kernel().ok()?.launch;
        if name == "threadIdx" {
            self.kernel().ok()?.note_difference();
        }
        let (ty, values) = match name {
            "threadIdx" => ("uint3", coordinates(self.thread.index.into(), launch.block).map(|own| own as u32)),
            "blockIdx" => ("uint3", coordinates(self.thread.block, launch.grid).map(|own| own as u32)),
            "blockDim" => ("dim3", launch.block),
            "gridDim" => ("dim3", launch.grid),
            "warpSize" => return Some(Value::integer(Type::integer(4, true), WARP_SIZE)),
            _ => return None,
        };
        let ty = Type::structure(ty, &["x", "y", "z"].map(|axis| (axis, Type::integer(4, false))));
        Some(Value::from_bits(ty, values.iter().rev().fold(0, |all, &own| all << 32 | u128::from(own)), 0))
    }

    fn enumerator(&self, frame: &Frame, name: &str) -> Option<Value> {
        let all = self.kernel().ok()?.symbols.outermost(frame);
        all.filter(|(dwarf, entry)| dwarf.tag(*entry) == gimli::DW_TAG_enumeration_type).find_map(|(dwarf, entry)| {
            let ty = dwarf.declared(entry);
            let Kind::Enum(values) = &ty.kind else { return None };
            let (_, value) = values.iter().find(|(own, _)| is_short_for(name, own))?;
            Some(Value::integer(ty.clone(), *value))
        })
    }

    /// Without DWARF, a variable still has its name and size in the PTX.
    fn ptx_variable(&self, frame: &Frame, name: &str) -> Option<Result<Value>> {
        let symbols = &self.kernel().ok()?.symbols;
        let own = self.stack.iter().rev().flat_map(|frame| &symbols.body(frame.at.function).variables);
        let mut all = own.chain(&symbols.module.globals);
        let variable = all.find(|own| own.name == name || is_short_for(name, &host::variable_name(&own.name)))?;
        let element = Type::of_ptx(variable.ty);
        Some(self.symbol(
            frame,
            &variable.name,
            variable.length.map_or(element.clone(), |length| element.array(length)),
        ))
    }

    pub fn type_named(&self, name: &str) -> Result<Type> {
        let declared = || {
            let mut all = self.kernel().ok()?.symbols.outermost(self.frame().ok()?);
            let is_type =
                |tag| !matches!(tag, gimli::DW_TAG_variable | gimli::DW_TAG_subprogram | gimli::DW_TAG_namespace);
            let (dwarf, entry) = all.find(|(dwarf, entry)| {
                is_type(dwarf.tag(*entry)) && is_short_for(&name.replace(' ', ""), &dwarf.name(*entry).replace(' ', ""))
            })?;
            Some(dwarf.declared(entry))
        };
        Type::builtin(name).or_else(declared).ok_or_else(|| error!("No type \"{name}\" in current context."))
    }
}
