//! Literals and constant expressions (PTX ISA, "Constants").

use super::{Cursor, Result};
use crate::Operand;

/// Longer spellings come before their prefixes. A higher level binds tighter.
const OPERATORS: [(&str, u8); 10] =
    [("<<", 4), (">>", 4), ("|", 1), ("^", 2), ("&", 3), ("+", 5), ("-", 5), ("*", 6), ("/", 6), ("%", 6)];

impl Cursor<'_> {
    /// An `Int`, `F32` or `F64`.
    pub fn constant(&mut self) -> Result<Operand> {
        self.expression(0)
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.constant()? {
            Operand::Int(value) => Ok(value),
            _ => Err(self.error("expected an integer")),
        }
    }

    /// A plain literal that is not negative, where an operator that follows means something else.
    pub fn count(&mut self) -> Result<u64> {
        match self.literal()? {
            Operand::Int(value) if value >= 0 => Ok(value as u64),
            _ => Err(self.error("expected a count")),
        }
    }

    /// The `+4`, `+-4` or `-4` after a name, or zero.
    pub fn offset(&mut self) -> Result<i64> {
        if matches!(self.peek(), b'+' | b'-') { self.integer() } else { Ok(0) }
    }

    fn expression(&mut self, above: u8) -> Result<Operand> {
        let mut left = self.unary()?;
        while !matches!(self.peek(), b',' | b';' | b']' | b'}') {
            let next = OPERATORS.into_iter().find(|(text, _)| self.looking_at(text));
            let Some((operator, level)) = next.filter(|(_, level)| *level > above) else { break };
            self.eat_text(operator);
            let (Operand::Int(a), Operand::Int(b)) = (&left, self.expression(level)?) else {
                return Err(self.error("arithmetic on floating-point constants is not supported"));
            };
            left = Operand::Int(match operator {
                "/" | "%" if b == 0 => return Err(self.error("division by zero")),
                "<<" => a.wrapping_shl(b as u32),
                ">>" => a.wrapping_shr(b as u32),
                "|" => a | b,
                "^" => a ^ b,
                "&" => a & b,
                "+" => a.wrapping_add(b),
                "-" => a.wrapping_sub(b),
                "*" => a.wrapping_mul(b),
                "/" => a.wrapping_div(b),
                _ => a.wrapping_rem(b),
            });
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Operand> {
        let operator = self.peek();
        if !matches!(operator, b'(' | b'-' | b'+' | b'~' | b'!') {
            return self.literal();
        }
        self.eat(operator);
        if operator == b'(' {
            let inner = self.nested(Self::constant)?;
            return self.expect(b')').map(|()| inner);
        }
        Ok(match (operator, self.nested(Self::unary)?) {
            (b'+', value) => value,
            (b'-', Operand::Int(value)) => Operand::Int(value.wrapping_neg()),
            (b'-', Operand::F32(bits)) => Operand::F32(bits ^ 1 << 31),
            (b'-', Operand::F64(bits)) => Operand::F64(bits ^ 1 << 63),
            (b'~', Operand::Int(value)) => Operand::Int(!value),
            (b'!', Operand::Int(value)) => Operand::Int(i64::from(value == 0)),
            _ => return Err(self.error("this operator needs an integer")),
        })
    }

    fn literal(&mut self) -> Result<Operand> {
        let text = self.number();
        let digits = text.strip_suffix('U').unwrap_or(text);
        let integer = |digits, radix| u64::from_str_radix(digits, radix).ok().map(|value| Operand::Int(value as i64));
        let value = match digits.as_bytes() {
            b"WARP_SZ" => Some(Operand::Int(32)),
            [b'0', b'x' | b'X', ..] => integer(&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => integer(&digits[2..], 2),
            [b'0', b'f' | b'F', ..] => u32::from_str_radix(&digits[2..], 16).ok().map(Operand::F32),
            [b'0', b'd' | b'D', ..] => u64::from_str_radix(&digits[2..], 16).ok().map(Operand::F64),
            bytes if bytes.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
                digits.parse().ok().map(|value: f64| Operand::F64(value.to_bits()))
            }
            [b'0', ..] => integer(digits, 8),
            _ => integer(digits, 10),
        };
        value.ok_or_else(|| self.error("expected a number"))
    }
}
