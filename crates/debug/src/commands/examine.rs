//! `x`, which shows memory.

use super::{Shell, tell};
use crate::error::{Result, bail, error};
use crate::inspect::{Inspector, Style, Value};
use crate::symbols::Type;

/// What the last `x` did, and where the next one goes on.
#[derive(Clone, Copy)]
pub struct Examined {
    next: Option<u64>,
    count: u64,
    letter: char,
    size: u64,
}

impl Default for Examined {
    fn default() -> Examined {
        Examined { next: None, count: 1, letter: 'x', size: 4 }
    }
}

pub fn examine(shell: &mut Shell, text: &str) -> Result {
    let (format, text) = match text.strip_prefix('/') {
        Some(text) => text.split_at(text.find(|letter: char| !letter.is_alphanumeric()).unwrap_or(text.len())),
        None => ("", text),
    };
    if format.ends_with('i') {
        return super::source::disassemble(shell, "");
    }
    let (inspector, is_going_on) = (shell.session.inspector(), format.is_empty() && text.is_empty());
    let mut own = if is_going_on { shell.examined } else { shell.examined.with_format(format)? };
    let mut address = match own.next.filter(|_| text.is_empty()) {
        Some(next) => next,
        None if text.is_empty() => bail!("Argument required (starting display address)."),
        None => start(&inspector, text)?,
    };
    let mut left = own.count;
    while left > 0 {
        let (count, label) = (left.min(own.per_line()), inspector.address(address));
        let (items, problem) = own.line(&inspector, &mut address, count, shell.style);
        if !items.is_empty() {
            tell(&inspector, &format!("{label}:\t{}", items.join("\t")));
        }
        problem?;
        left -= count;
    }
    own.next = Some(address);
    shell.examined = own;
    Ok(())
}

/// A structure stands for its own address, and anything else for the one that it holds.
fn start(inspector: &Inspector, text: &str) -> Result<u64> {
    let value = inspector.decayed(inspector.evaluate_text(text)?)?;
    match value.address().filter(|_| value.ty.as_record().is_some()) {
        Some(address) => Ok(address),
        None if value.ty.as_pointer().is_some() => inspector.pointee(&value),
        None => inspector.pointee(&inspector.cast(value, Type::void().pointer(None))?),
    }
}

impl Examined {
    fn with_format(mut self, format: &str) -> Result<Examined> {
        let (digits, letters) =
            format.split_at(format.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(format.len()));
        self.count =
            if digits.is_empty() { 1 } else { digits.parse().map_err(|_| error!("Invalid number \"{digits}\"."))? };
        let mut size = None;
        for letter in letters.chars() {
            match "bhwg".find(letter) {
                Some(power) => size = Some(1 << power),
                None if "xzotducfas".contains(letter) => self.letter = letter,
                None => bail!("Undefined output format \"{letter}\"."),
            }
        }
        self.size = match (self.letter, size) {
            ('a', _) => 8,
            ('c' | 's', None) => 1,
            ('f', None | Some(1)) if self.size != 8 => 4,
            ('f', Some(1)) => 8,
            _ => size.unwrap_or(self.size),
        };
        Ok(self)
    }

    fn per_line(self) -> u64 {
        if self.letter == 's' { 1 } else { (16 / self.size).min(8) }
    }

    /// The items up to the first that cannot be read.
    fn line(self, inspector: &Inspector, address: &mut u64, count: u64, style: Style) -> (Vec<String>, Result) {
        let ty = if self.letter == 'f' { Type::float(self.size) } else { Type::integer(self.size, true) };
        let letter = Some(if self.letter == 'x' { 'z' } else { self.letter });
        let mut items = Vec::new();
        let outcome = (0..count).try_for_each(|_| {
            let (text, size) = match self.letter {
                's' => inspector.string(*address, style.limit)?,
                _ => (inspector.text(&Value::at(ty.clone(), *address), Style { letter, ..style })?, self.size),
            };
            *address += size;
            items.push(text);
            Ok(())
        });
        (items, outcome)
    }
}
