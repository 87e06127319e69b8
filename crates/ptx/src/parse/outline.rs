//! The top level of a PTX text. Function bodies and sections are located here and read later.

use std::sync::OnceLock;

use super::{Cursor, Result};
use crate::link::Linker;
use crate::{Function, Linkage, Mark, Space, Unit};

/// Hands the symbols of `text` to `linker` and returns everything else.
pub(crate) fn outline(text: &str, linker: &mut Linker) -> Result<Unit> {
    let start = if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
    let mut cursor = Cursor::new(text, start..text.len());
    let mut unit = Unit::default();
    let mut linkage = Linkage::Private;
    while !cursor.at_end() {
        if cursor.eat(b';') {
            continue;
        }
        let word = cursor.directive().ok_or_else(|| cursor.error("expected a directive"))?;
        let pending = std::mem::replace(&mut linkage, Linkage::Private);
        match word {
            "extern" => linkage = Linkage::Extern,
            "visible" => linkage = Linkage::Visible,
            "weak" | "common" => linkage = Linkage::Weak,
            "version" => {
                let parts = cursor.number().split_once('.');
                let version = parts.and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
                unit.version = version.ok_or_else(|| cursor.error("expected a version such as 8.0"))?;
            }
            "target" => loop {
                unit.target.push(cursor.word()?.to_owned());
                if !cursor.eat(b',') {
                    break;
                }
            },
            "address_size" if cursor.count()? == 64 => {}
            "address_size" => return Err(cursor.error("only 64-bit addresses are supported")),
            "file" => {
                let (index, mut path) = (cursor.count()?, cursor.string()?);
                if cursor.peek() == b'"' {
                    path = std::path::Path::new(&path).join(cursor.string()?).to_string_lossy().into_owned();
                }
                while cursor.eat(b',') {
                    cursor.count()?;
                }
                unit.files.insert(index as u32, path);
            }
            "section" => {
                let name = cursor.directive().ok_or_else(|| cursor.error("expected a section's name"))?;
                unit.sections.push((format!(".{name}"), cursor.braces()?));
            }
            "loc" => cursor.skip_line(),
            "pragma" => {
                cursor.list(b';', Cursor::string)?;
            }
            "alias" => {
                let names = cursor.list(b';', Cursor::word)?;
                let target = names.get(1).and_then(|name| linker.symbols.get(*name)).copied();
                let target = target.ok_or_else(|| cursor.error("expected an alias and a declared function"))?;
                linker.symbols.insert(names[0].to_owned(), target);
            }
            "entry" | "func" => {
                let function = function(&mut cursor, pending, word == "entry", linker.unit_index())?;
                linker.add_function(function).map_err(|message| cursor.error(message))?;
            }
            "global" => globals(&mut cursor, pending, Space::Global, linker)?,
            "const" => globals(&mut cursor, pending, Space::Const, linker)?,
            "shared" => globals(&mut cursor, pending, Space::Shared, linker)?,
            _ => return Err(cursor.error(format!("unknown directive `.{word}`"))),
        }
    }
    if unit.version == (0, 0) || unit.target.is_empty() {
        return Err(cursor.error_at(start, "PTX must begin with `.version` and `.target`"));
    }
    Ok(unit)
}

fn function(cursor: &mut Cursor, linkage: Linkage, is_kernel: bool, unit: usize) -> Result<Function> {
    if cursor.eat_text(".attribute") {
        cursor.attribute_list()?;
    }
    let results = cursor.parameters()?;
    let name = cursor.word()?.to_owned();
    let parameters = cursor.parameters()?;
    let mut directives = Vec::new();
    while let Some(word) = cursor.directive() {
        if word == "pragma" {
            cursor.list(b';', Cursor::string)?;
            continue;
        }
        let mut values = Vec::new();
        while cursor.peek().is_ascii_digit() {
            values.push(cursor.count()?);
            cursor.eat(b',');
        }
        directives.push((word.to_owned(), values));
    }
    let text = if cursor.peek() == b'{' { Some(cursor.braces()?) } else { None };
    let text = text.filter(|_| !is_supplied(&name, parameters.len()));
    Ok(Function { name, linkage, is_kernel, results, parameters, directives, unit, text, body: OnceLock::new() })
}

/// Whether the function is left to the engines even where the text defines it: a mark, or a call of the device runtime,
/// which NVIDIA's library passes on to private parts of the driver. Its allocation calls only wrap the device heap.
fn is_supplied(name: &str, parameters: usize) -> bool {
    Mark::named(name, parameters).is_some()
        || name.strip_prefix("__cudaCDP2").is_some_and(|call| !matches!(call, "Malloc" | "Free"))
}

fn globals(cursor: &mut Cursor, linkage: Linkage, space: Space, linker: &mut Linker) -> Result<()> {
    let attributes = cursor.attributes(linkage, space)?;
    let declared = cursor.list(b';', |cursor| {
        let (mut variable, shape) = cursor.declarator(&attributes)?;
        let id = linker.add_global(variable.clone()).map_err(|message| cursor.error(message))?;
        cursor.initializer(&mut variable, &shape, &linker.symbols, linker.initialized)?;
        linker.initialized += variable.initializer.bytes.len() as u64;
        linker.define_global(id, variable);
        Ok(())
    });
    declared.map(drop)
}
