//! C's operators on numbers and pointers. One undefined bit in an operand makes the result undefined, except where
//! the operator works bit by bit.

use std::cmp::Ordering;

use crate::error::{Result, bail};
use crate::inspect::{Inspector, Number, Value};
use crate::symbols::{Kind, Type};

impl Inspector<'_> {
    /// An array stands for a pointer to its first element.
    pub fn decayed(&self, value: Value) -> Result<Value> {
        let first = match (value.ty.as_array(), value.address()) {
            (Some((element, _)), Some(address)) => Some((element.clone(), address)),
            _ => self.strided(&value)?.map(|array| (array.element, array.address)),
        };
        Ok(first.map_or(value, |(element, address)| Value::integer(element.pointer(None), address)))
    }

    pub fn cast(&self, value: Value, ty: Type) -> Result<Value> {
        if Number::decode(&ty, 0).is_none() || ty.as_record().is_some() && value.ty.as_record().is_some() {
            return match value.address() {
                Some(address) => Ok(Value::at(ty, address)),
                None if ty.size <= value.ty.size => Ok(value.part(ty, 0)),
                None => bail!("Invalid cast."),
            };
        }
        let value = self.decayed(value)?;
        // An offset in a register of 32 bits has no sign.
        let is_offset = ty.as_pointer().is_some() && value.ty.size < 8;
        Ok(match self.number(&value)? {
            Some(number) if is_offset => Value::integer(ty, number.as_integer() as u32),
            Some(number) if ty.as_record().is_none() => Value::number(ty, number),
            Some(_) => bail!("Invalid cast."),
            None if is_float(&ty) || is_float(&value.ty) || ty.size > value.ty.size => Value::undefined(ty),
            None => Value::holding(ty, self.data(&value)?),
        })
    }

    pub(super) fn unary(&self, operator: &str, value: Value) -> Result<Value> {
        let value = self.decayed(value)?;
        let ty = if operator == "!" { Type::bool() } else { promoted(&value.ty) };
        let result = match (operator, self.number(&value)?) {
            (_, None) => return Ok(Value::undefined(ty)),
            ("!", Some(number)) => Number::Integer((!number.is_true()).into()),
            ("-", Some(Number::Integer(integer))) => Number::Integer(integer.wrapping_neg()),
            ("-", Some(Number::Float(float))) => Number::Float(-float),
            ("~", Some(_)) => Number::Integer(!self.integer(&value, "operand")?),
            (_, Some(number)) => number,
        };
        Ok(Value::number(ty, result))
    }

    pub(super) fn binary(&self, operator: &str, left: Value, right: Value) -> Result<Value> {
        let (left, right) = (self.decayed(left)?, self.decayed(right)?);
        let step = |value: &Value| value.ty.as_pointer().map(|pointer| i128::from((pointer.target)().size.max(1)));
        let (ty, scales, divisor) = match (operator, step(&left), step(&right)) {
            ("+" | "-", Some(step), None) => (left.ty.clone(), [1, step], 1),
            ("+", None, Some(step)) => (right.ty.clone(), [step, 1], 1),
            ("-", Some(step), Some(_)) => (Type::integer(8, true), [1, 1], step),
            ("<<" | ">>", ..) => (promoted(&left.ty), [1, 1], 1),
            _ => (common(&left.ty, &right.ty), [1, 1], 1),
        };
        let is_comparison = matches!(operator, "==" | "!=" | "<" | "<=" | ">" | ">=");
        let (Some(a), Some(b)) = (self.number(&left)?, self.number(&right)?) else {
            return match operator {
                "&" | "|" => self.bit_by_bit(operator == "|", &left, &right, ty),
                _ => Ok(Value::undefined(if is_comparison { Type::bool() } else { ty })),
            };
        };
        let convert = |number| self.number(&Value::number(ty.clone(), number)).map(|own| own.unwrap_or(number));
        if is_comparison {
            return Ok(Value::truth(compare(operator, convert(a)?.partial_cmp(&convert(b)?))));
        }
        let result = match (convert(a)?, convert(b)?) {
            (Number::Integer(a), Number::Integer(b)) => {
                Number::Integer(on_integers(operator, a.wrapping_mul(scales[0]), b.wrapping_mul(scales[1]))? / divisor)
            }
            (a, b) => Number::Float(on_floats(operator, a.as_float(), b.as_float())?),
        };
        Ok(Value::number(ty, result))
    }

    /// A defined 0 decides `&`, and a defined 1 decides `|`.
    fn bit_by_bit(&self, is_or: bool, left: &Value, right: &Value, ty: Type) -> Result<Value> {
        let ((a, undefined_a), (b, undefined_b)) = (self.data(left)?.bits(), self.data(right)?.bits());
        let deciding = |bits: u128, undefined: u128| !undefined & if is_or { bits } else { !bits };
        let undefined = (undefined_a | undefined_b) & !deciding(a, undefined_a) & !deciding(b, undefined_b);
        Ok(Value::from_bits(ty, if is_or { a | b } else { a & b }, undefined))
    }
}

fn is_float(ty: &Type) -> bool {
    matches!(Number::decode(ty, 0), Some(Number::Float(_)))
}

fn promoted(ty: &Type) -> Type {
    match (&ty.plain().kind, ty.size) {
        _ if is_float(ty) => Type::float(ty.size.max(4)),
        (_, ..4) => Type::integer(4, true),
        (Kind::Integer { .. }, _) => ty.plain().clone(),
        (_, size) => Type::integer(size, ty.is_signed()),
    }
}

/// C's usual arithmetic conversions.
fn common(left: &Type, right: &Type) -> Type {
    std::cmp::max_by_key(promoted(right), promoted(left), |ty| (is_float(ty), ty.size, !ty.is_signed()))
}

fn compare(operator: &str, order: Option<Ordering>) -> bool {
    match order {
        Some(Ordering::Less) => matches!(operator, "<" | "<=" | "!="),
        Some(Ordering::Equal) => matches!(operator, "==" | "<=" | ">="),
        Some(Ordering::Greater) => matches!(operator, ">" | ">=" | "!="),
        None => operator == "!=",
    }
}

fn on_integers(operator: &str, a: i128, b: i128) -> Result<i128> {
    Ok(match operator {
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" | "%" if b == 0 => bail!("Division by zero"),
        "/" => a.wrapping_div(b),
        "%" => a.wrapping_rem(b),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        _ if !(0..128).contains(&b) => bail!("The shift count {b} is out of range."),
        "<<" => a << b,
        _ => a >> b,
    })
}

fn on_floats(operator: &str, a: f64, b: f64) -> Result<f64> {
    Ok(match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        _ => bail!("Integer-only operation `{operator}` on a floating-point number."),
    })
}
