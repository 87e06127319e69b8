//! The expressions of `print` and of conditions.

mod arithmetic;
mod lex;
mod parse;
#[cfg(test)]
mod tests;

pub use parse::parse;
use ptx::Space;

use crate::error::{Result, bail, error};
use crate::inspect::{Inspector, Value};
use crate::symbols::Type;

#[derive(Clone)]
pub enum Expression {
    Literal(Value),
    Name(String),
    /// Without its `$` or `%`.
    Dollar(String),
    Type(TypeName),
    Unary(&'static str, Box<Expression>),
    Binary(&'static str, Box<[Expression; 2]>),
    Choice(Box<[Expression; 3]>),
    /// `.` and `->` are the same, as in gdb.
    Member(Box<Expression>, String),
    Cast(TypeName, Box<Expression>),
}

#[derive(Clone)]
pub struct TypeName {
    base: String,
    /// From cuda-gdb's `@shared` and the like.
    space: Option<Space>,
    /// Innermost first.
    derived: Vec<Derived>,
}

#[derive(Clone, Copy)]
enum Derived {
    Pointer,
    Array(u64),
}

impl Inspector<'_> {
    pub fn evaluate_text(&self, text: &str) -> Result<Value> {
        self.evaluate(&parse(text)?)
    }

    pub fn evaluate(&self, expression: &Expression) -> Result<Value> {
        self.settled(self.as_declared(expression)?)
    }

    /// An undefined condition does not hold.
    pub fn holds(&self, condition: &Expression) -> Result<bool> {
        Ok(self.truth(condition)? == Some(true))
    }

    /// The expression may also be the name of a type.
    pub fn type_of(&self, expression: &Expression) -> Result<Type> {
        let of_value = || self.dry(|| self.as_declared(expression)).map(|value| value.ty);
        match expression {
            Expression::Type(name) => self.resolve(name),
            Expression::Name(name) => of_value().or_else(|error| self.type_named(name).map_err(|_| error)),
            _ => of_value(),
        }
    }

    /// A reference is not followed yet.
    fn as_declared(&self, expression: &Expression) -> Result<Value> {
        match expression {
            Expression::Literal(value) => Ok(value.clone()),
            Expression::Name(name) => self.lookup(name),
            Expression::Dollar(name) => self.dollar(name),
            Expression::Type(_) => bail!("Attempt to use a type name as an expression."),
            Expression::Unary(operator, operand) => self.prefixed(operator, operand),
            Expression::Binary(operator, operands) => self.infixed(operator, operands),
            Expression::Choice(operands) => match self.truth(&operands[0])? {
                Some(holds) => self.evaluate(&operands[if holds { 1 } else { 2 }]),
                None => Ok(Value::undefined(self.type_of(&operands[1])?)),
            },
            Expression::Member(record, name) => self.selected(record, name),
            Expression::Cast(name, operand) => self.cast(self.evaluate(operand)?, self.resolve(name)?),
        }
    }

    fn truth(&self, expression: &Expression) -> Result<Option<bool>> {
        Ok(self.number(&self.decayed(self.evaluate(expression)?)?)?.map(|number| number.is_true()))
    }

    fn resolve(&self, name: &TypeName) -> Result<Type> {
        let (base, mut space) = (self.type_named(&name.base)?, name.space);
        Ok(name.derived.iter().fold(base, |ty, derived| match *derived {
            Derived::Pointer => ty.pointer(space.take()),
            Derived::Array(length) => ty.array(length),
        }))
    }

    fn selected(&self, record: &Expression, name: &str) -> Result<Value> {
        // numba spells the built-in variables `cuda.threadIdx`.
        if let (Expression::Name(module), Some(value)) = (record, self.built_in(name))
            && module == "cuda"
        {
            return Ok(value);
        }
        let mut record = self.evaluate(record)?;
        if record.ty.as_pointer().is_some() {
            record = self.target(&record)?;
        }
        if record.ty.as_record().is_none() {
            bail!("Attempt to extract a component of a value that is not a structure.");
        }
        self.member(&record, name)?.ok_or_else(|| error!("There is no member named {name}."))
    }

    fn prefixed(&self, operator: &str, operand: &Expression) -> Result<Value> {
        if operator == "sizeof" {
            let ty = self.type_of(operand)?;
            let referent = ty.as_pointer().filter(|pointer| pointer.is_reference).map(|pointer| (pointer.target)());
            return Ok(Value::integer(Type::integer(8, false), referent.unwrap_or(ty).size));
        }
        let value = self.evaluate(operand)?;
        match operator {
            "&" => match value.address() {
                Some(address) => Ok(Value::integer(value.ty.pointer(None), address)),
                None => bail!("Attempt to take address of value not located in memory."),
            },
            "*" if value.ty.as_array().is_some() => self.element(&value, 0),
            "*" => {
                let pointer = self.decayed(value)?;
                match pointer.ty.as_pointer().map(|pointer| (pointer.target)()) {
                    Some(target) if target.size == 0 && target.as_array().is_none() => {
                        bail!("Attempt to take contents of a pointer to `{target}`.")
                    }
                    Some(_) => self.target(&pointer),
                    // As in gdb, an integer points to an `int`.
                    None => self.target(&self.cast(pointer, Type::integer(4, true).pointer(None))?),
                }
            }
            _ => self.unary(operator, value),
        }
    }

    fn infixed(&self, operator: &str, [left, right]: &[Expression; 2]) -> Result<Value> {
        match operator {
            "&&" | "||" => {
                let (deciding, first) = (Some(operator == "||"), self.truth(left)?);
                let second = if first == deciding { first } else { self.truth(right)? };
                Ok(if second == deciding { second } else { first.and(second) }
                    .map_or(Value::undefined(Type::bool()), Value::truth))
            }
            "[]" => self.element(&self.evaluate(left)?, self.integer(&self.evaluate(right)?, "index")?),
            "@" => match (self.evaluate(left)?, self.integer(&self.evaluate(right)?, "count")?) {
                (_, count @ ..1) => bail!("Invalid number {count} of repetitions."),
                (first, count) => match first.address() {
                    Some(address) => Ok(Value::at(first.ty.array(count as u64), address)),
                    None => bail!("Only values in memory can be extended with '@'."),
                },
            },
            "=" => self.assign(left, self.evaluate(right)?),
            "+=" | "-=" => self.assign(left, self.binary(&operator[..1], self.evaluate(left)?, self.evaluate(right)?)?),
            _ => self.binary(operator, self.evaluate(left)?, self.evaluate(right)?),
        }
    }

    fn assign(&self, target: &Expression, new: Value) -> Result<Value> {
        if let Expression::Dollar(name) = target
            && name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && self.machine_value(name)?.is_none()
        {
            let new = self.fetched(&new)?;
            self.history.borrow_mut().named.insert(name.clone(), new.clone());
            return Ok(new);
        }
        let target = self.evaluate(target)?;
        if target.ty.size != new.ty.size && (target.ty.as_record().is_some() || target.ty.as_array().is_some()) {
            bail!("A value of type `{}` cannot be assigned to one of type `{}`.", new.ty, target.ty);
        }
        let new = self.fetched(&self.cast(new, target.ty.clone())?)?;
        self.store(&target, &new).map(|()| new)
    }
}
