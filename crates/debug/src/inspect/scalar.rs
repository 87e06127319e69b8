//! Numbers as gdb prints them.

use super::Number;
use crate::symbols::{Kind, Type};

/// A value without undefined bits. `letter` is a format such as the `x` of `print/x`.
pub fn text(ty: &Type, bits: u128, letter: Option<char>) -> String {
    let Some(number) = Number::decode(ty, bits) else { return "void".to_owned() };
    let width = 8 * ty.size.clamp(1, 16) as u32;
    let (raw, digits) = (number.as_integer() as u128 & u128::MAX >> (128 - width), width as usize / 4);
    match (letter, number, &ty.plain().kind) {
        (Some('x' | 'a'), ..) => format!("{raw:#x}"),
        (Some('z'), ..) => format!("0x{raw:0digits$x}"),
        (Some('o'), ..) if raw != 0 => format!("0{raw:o}"),
        (Some('t'), ..) => format!("{raw:b}"),
        (Some('u' | 'o'), ..) => raw.to_string(),
        (Some('d'), ..) => (super::value::sign_extended(raw, width) as i128).to_string(),
        (Some('c'), ..) => format!(
            "{} '{}'",
            if ty.is_signed() { i16::from(raw as i8) } else { i16::from(raw as u8) },
            escaped(raw as u8, b'\'')
        ),
        (_, Number::Float(float), _) => general(
            float,
            if ty.size == 2 {
                5
            } else if ty.size == 4 {
                9
            } else {
                17
            },
        ),
        (None | Some('s'), _, Kind::Char { .. }) => text(ty, bits, Some('c')),
        (None | Some('s'), _, Kind::Bool) if raw <= 1 => (raw == 1).to_string(),
        (None | Some('s'), Number::Integer(integer), Kind::Enum(values)) => {
            let is_same = |value: u64| u128::from(value) & u128::MAX >> (128 - width) == raw;
            values
                .iter()
                .find(|(_, value)| is_same(*value))
                .map_or_else(|| integer.to_string(), |(name, _)| name.clone())
        }
        (_, Number::Integer(integer), _) if ty.is_signed() => integer.to_string(),
        _ => raw.to_string(),
    }
}

/// A value of `size` bytes, some bits of which are undefined.
pub fn partly_defined(size: u64, bits: u128, undefined: u128) -> String {
    let (digits, all) = (2 * size.clamp(1, 16) as usize, u128::MAX >> (128 - 8 * size.clamp(1, 16)));
    format!("0x{:0digits$x} <partly defined, mask 0x{:0digits$x}>", bits & !undefined, all & !undefined)
}

pub fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes.iter().map(|&byte| escaped(byte, b'"')).collect::<String>())
}

fn escaped(byte: u8, quote: u8) -> String {
    match byte {
        b'\n' | b'\t' | b'\r' | b'\\' => byte.escape_ascii().to_string(),
        _ if byte == quote => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    }
}

/// C's `%g` with so many significant digits.
fn general(float: f64, digits: i32) -> String {
    let scientific = format!("{float:.*e}", digits as usize - 1);
    let Some((mantissa, Ok(exponent))) = scientific.split_once('e').map(|(left, right)| (left, right.parse::<i32>()))
    else {
        return scientific.to_lowercase();
    };
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    if (-4..digits).contains(&exponent) {
        trimmed(&format!("{float:.*}", (digits - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trimmed(mantissa))
    }
}
