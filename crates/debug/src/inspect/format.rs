//! Values as gdb prints them, with what only this engine knows: which bits are undefined, and where pointers point.

use super::{Home, Inspector, Number, Value, scalar};
use crate::error::Result;
use crate::symbols::{Kind, Type};

const UNINITIALIZED: &str = "<uninitialized>";

/// More equal elements in a row than this are folded, and count as this many against the limit.
const MOST_REPEATS: u64 = 9;

/// How many elements of one array are looked at, in search of the end of a repeat.
const MOST_ELEMENTS: u64 = 1 << 14;

#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// Such as the `x` of `print/x`.
    pub letter: Option<char>,
    /// Shows numba's arrays as the structures that they are.
    pub is_raw: bool,
    /// Gives each member a line.
    pub is_pretty: bool,
    /// How many elements and characters to show.
    pub limit: u64,
}

impl Default for Style {
    fn default() -> Style {
        Style { letter: None, is_raw: false, is_pretty: false, limit: 200 }
    }
}

impl Inspector<'_> {
    /// As `print` shows it: a pointer comes with its type.
    pub fn show(&self, value: &Value, style: Style) -> Result<String> {
        let text = self.text(value, style)?;
        let is_typed = value.ty.as_pointer().is_some_and(|own| !is_text(&(own.target)())) && style.letter.is_none();
        Ok(if is_typed && text.starts_with(['0', '@']) { format!("({}) {text}", value.ty) } else { text })
    }

    pub fn text(&self, value: &Value, style: Style) -> Result<String> {
        Printer { inspector: self, style, room: style.limit }.value(value)
    }

    /// A register has no type that says whether it is a pointer, so it is shown as one if it holds an address.
    pub fn register_text(&self, value: &Value, style: Style) -> Result<String> {
        let address = self.integer(value, "register").ok().map(|bits| bits as u64).filter(|_| value.ty.size == 8);
        match address.filter(|&address| self.object(address).is_some()) {
            Some(address) => Ok(self.address(address)),
            None => self.text(value, style),
        }
    }

    /// For lists of values, in which one that cannot be read must not hide the others.
    pub fn text_or_error(&self, value: &Result<Value>, style: Style) -> String {
        value.clone().and_then(|value| self.text(&value, style)).unwrap_or_else(|error| format!("<error: {error}>"))
    }

    /// A string of C at a generic address, and how many bytes it takes.
    pub fn string(&self, address: u64, limit: u64) -> Result<(String, u64)> {
        self.data(&Value::at(Type::integer(1, false), address))?;
        let data = self.read(address, limit)?;
        let is_end = |(&byte, &undefined): (&u8, &u8)| byte == 0 || undefined != 0;
        let end = data.bytes.iter().zip(&data.undefined).position(is_end);
        let text = scalar::quoted(&data.bytes[..end.unwrap_or(data.bytes.len())]);
        Ok(match end {
            Some(0) if data.undefined[0] != 0 => (UNINITIALIZED.to_owned(), 1),
            Some(end) if data.undefined[end] != 0 => (format!("{text}, {UNINITIALIZED}"), end as u64 + 1),
            Some(end) => (text, end as u64 + 1),
            None => (text + "...", data.bytes.len() as u64),
        })
    }
}

fn is_text(ty: &Type) -> bool {
    matches!(ty.plain().kind, Kind::Char { .. })
}

struct Printer<'a, 'b> {
    inspector: &'a Inspector<'b>,
    style: Style,
    /// How many more elements may be shown.
    room: u64,
}

impl Printer<'_, '_> {
    fn value(&mut self, value: &Value) -> Result<String> {
        let inspector = self.inspector;
        if value.home == Home::OptimizedOut {
            return Ok("<optimized out>".to_owned());
        }
        let value = inspector.fetched(value)?;
        if value.data.as_ref().is_some_and(|data| data.is_undefined()) {
            return Ok(UNINITIALIZED.to_owned());
        }
        if let Some(array) = inspector.strided(&value)?.filter(|_| !self.style.is_raw) {
            return match array.contiguous() {
                _ if array.address == 0 => Ok(UNINITIALIZED.to_owned()),
                Some(whole) => self.value(&whole),
                None => self.elements(&value),
            };
        }
        match &value.ty.plain().kind {
            Kind::Array { element, .. } => self.array(&value, element),
            Kind::Record(record) if Number::decode(&value.ty, 0).is_none() => {
                let members = record.members.iter().map(|member| {
                    let text = inspector.field(&value, member).and_then(|field| self.value(&field));
                    let text = text.unwrap_or_else(|error| format!("<error: {error}>"));
                    if member.name.is_empty() { text } else { format!("{} = {text}", member.name) }
                });
                Ok(match members.collect::<Vec<_>>() {
                    members if self.style.is_pretty => {
                        format!("{{\n  {}\n}}", members.join(",\n").replace('\n', "\n  "))
                    }
                    members => format!("{{{}}}", members.join(", ")),
                })
            }
            _ => self.scalar(&value),
        }
    }

    fn scalar(&mut self, value: &Value) -> Result<String> {
        let (inspector, letter) = (self.inspector, self.style.letter);
        let (bits, undefined) = inspector.data(value)?.bits();
        self.room = self.room.saturating_sub(1);
        if undefined != 0 {
            return Ok(scalar::partly_defined(value.ty.size, bits, undefined));
        }
        let pointer = value.ty.as_pointer();
        if letter != Some('a') && (pointer.is_none() || letter.is_some_and(|letter| letter != 's')) {
            return Ok(scalar::text(&value.ty, bits, letter));
        }
        let address = inspector.pointee(value)?;
        let text = inspector.labelled(bits as u64, address);
        Ok(match pointer.map(|own| (own.is_reference, (own.target)())) {
            Some((true, ty)) => format!("@{text}: {}", self.referent(Value::at(ty, address))?),
            Some((false, ty)) if is_text(&ty) => match inspector.string(address, self.style.limit) {
                Ok((string, _)) => format!("{text} {string}"),
                Err(_) => text,
            },
            _ => text,
        })
    }

    /// References may form a ring, which the limit ends.
    fn referent(&mut self, value: Value) -> Result<String> {
        self.room = self.room.min(Style::default().limit);
        if self.room == 0 { Ok("...".to_owned()) } else { self.value(&value) }
    }

    fn array(&mut self, value: &Value, element: &Type) -> Result<String> {
        let is_string = is_text(element) && self.style.letter.is_none_or(|letter| letter == 's');
        let Some(data) = value.data.as_ref().filter(|data| is_string && !data.bytes.is_empty()) else {
            return self.elements(value);
        };
        // What follows a terminator is often zeros, or was never written.
        let is_filler = |at: usize| data.bytes[at] == 0 || data.undefined[at] != 0;
        let end = (0..data.bytes.len()).rposition(|at| !is_filler(at)).map_or(0, |last| last + 1);
        if !data.part(0..data.bytes.len().min(end + 1) as u64).is_defined() {
            return self.elements(value);
        }
        let shown = end.min(self.room as usize);
        self.room -= shown as u64;
        Ok(scalar::quoted(&data.bytes[..shown]) + if shown < end { "..." } else { "" })
    }

    fn elements(&mut self, array: &Value) -> Result<String> {
        let length = self.inspector.length(array)?.unwrap_or(0);
        let (mut runs, mut shown): (Vec<(String, u64)>, _) = (Vec::new(), 0);
        while shown < length.min(MOST_ELEMENTS.max(self.style.limit))
            && (self.room > 0 || runs.last().is_some_and(|run| run.1 > MOST_REPEATS))
        {
            // A repeat that is folded takes no room.
            let (room, is_folded) = (self.room, runs.last().is_some_and(|run| run.1 > MOST_REPEATS));
            let text = self.value(&self.inspector.element(array, shown.into())?)?;
            self.room = self.room.min(room.saturating_sub(1));
            match runs.last_mut() {
                Some((last, count)) if *last == text => {
                    *count += 1;
                    self.room = if is_folded { room } else { self.room };
                }
                _ if room == 0 => break,
                _ => runs.push((text, 1)),
            }
            shown += 1;
        }
        let spell = |(text, count): (String, u64)| match count {
            0..=MOST_REPEATS => vec![text; count as usize],
            _ => vec![format!("{text} <repeats {count} times>")],
        };
        let all: Vec<String> = runs.into_iter().flat_map(spell).collect();
        Ok(format!("{{{}{}}}", all.join(", "), if shown < length { "..." } else { "" }))
    }
}
