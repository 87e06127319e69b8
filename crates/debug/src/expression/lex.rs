//! Splits an expression into tokens.

use crate::error::{Result, bail, error};
use crate::inspect::{Number, Value};
use crate::symbols::Type;

/// Longer ones come first.
const PUNCTUATION: [&str; 34] = [
    "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!",
    "<", ">", "=", "?", ":", "@", ".", ",", "(", ")", "[", "]", ";",
];

#[derive(Clone)]
pub enum Token<'a> {
    Literal(Value),
    /// It may have namespaces, or stand in single quotes.
    Name(&'a str),
    /// What follows a `$`.
    Dollar(&'a str),
    Mark(&'static str),
}

/// Each with the text from its start on.
pub fn tokens(text: &str) -> Result<Vec<(Token<'_>, &str)>> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let (token, length) = token(rest)?;
        tokens.push((token, rest));
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

fn token(text: &str) -> Result<(Token<'_>, usize)> {
    let is_digit = |text: &str| text.starts_with(|letter: char| letter.is_ascii_digit());
    if is_digit(text.strip_prefix('.').unwrap_or(text)) {
        return number(text);
    }
    if let Some(rest) = text.strip_prefix('\'') {
        return quoted(rest);
    }
    Ok(match (&text[..name_length(text)], PUNCTUATION.iter().find(|mark| text.starts_with(**mark))) {
        ("", Some(mark)) => (Token::Mark(mark), mark.len()),
        ("", None) => bail!("Invalid character '{}' in expression.", text.chars().next().unwrap_or_default()),
        (word, _) => {
            let token = match word {
                "true" | "True" | "false" | "False" => Token::Literal(Value::truth(word.len() == "true".len())),
                "nullptr" | "NULL" => Token::Literal(Value::integer(Type::void().pointer(None), 0)),
                "and" => Token::Mark("&&"),
                "or" => Token::Mark("||"),
                "not" => Token::Mark("not"),
                _ => word.strip_prefix('$').map_or(Token::Name(word), Token::Dollar),
            };
            (token, word.len())
        }
    })
}

fn name_length(text: &str) -> usize {
    let length = text.find(|letter: char| !letter.is_alphanumeric() && !"_$".contains(letter)).unwrap_or(text.len());
    text[length..].strip_prefix("::").map_or(length, |rest| length + 2 + name_length(rest))
}

/// A character or a name, after its opening quote.
fn quoted(text: &str) -> Result<(Token<'_>, usize)> {
    let end = if text.starts_with("\\''") { Some(2) } else { text.find('\'') };
    let inside = &text[..end.ok_or_else(|| error!("Unmatched single quote."))?];
    let byte = match inside.as_bytes() {
        b"\\n" => b'\n',
        b"\\t" => b'\t',
        b"\\r" => b'\r',
        b"\\0" => 0,
        &[byte] | &[b'\\', byte] => byte,
        _ => return Ok((Token::Name(inside), inside.len() + 2)),
    };
    Ok((Token::Literal(Value::integer(Type::integer(1, true), byte)), inside.len() + 2))
}

fn number(text: &str) -> Result<(Token<'_>, usize)> {
    let is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    let is_part = |&(at, letter): &(usize, char)| {
        letter.is_ascii_alphanumeric()
            || letter == '.'
            || "+-".contains(letter) && !is_hexadecimal && text[..at].ends_with(['e', 'E'])
    };
    let word = text[..text.char_indices().take_while(is_part).count()].to_lowercase();
    let value = if !is_hexadecimal && word.contains(['.', 'e']) { float(&word) } else { integer(&word) };
    Ok((Token::Literal(value.ok_or_else(|| error!("Invalid number \"{word}\"."))?), word.len()))
}

fn float(word: &str) -> Option<Value> {
    let (digits, size) = word.strip_suffix('f').map_or((word, 8), |digits| (digits, 4));
    Some(Value::number(Type::float(size), Number::Float(digits.parse().ok()?)))
}

/// It has the first type that it fits, as in C.
fn integer(word: &str) -> Option<Value> {
    let digits = word.trim_end_matches(['u', 'l']);
    let prefixed = [("0x", 16), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix).filter(|rest| !rest.is_empty())?, radix)));
    let (digits, radix) = prefixed.unwrap_or((digits, 10));
    let (value, is_unsigned, is_long) =
        (u64::from_str_radix(digits, radix).ok()?, word.contains('u'), word.contains('l'));
    let fits = |&(size, is_signed): &(u64, bool)| {
        let is_allowed = if is_signed { !is_unsigned } else { is_unsigned || radix != 10 || size == 8 };
        is_allowed && (size == 8 || !is_long) && u128::from(value) >> (8 * size - u64::from(is_signed)) == 0
    };
    let (size, is_signed) = [(4, true), (4, false), (8, true), (8, false)].into_iter().find(fits)?;
    Some(Value::integer(Type::integer(size, is_signed), value))
}
