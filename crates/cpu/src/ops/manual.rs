//! Writes `docs/instructions.md` from the table in [`family`].

use std::fs;

use ptx::{Mnemonic, Opcode};

use super::family;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/instructions.md");

/// These end or split a basic block, and are not in the table.
const CONTROL: [Opcode; 7] =
    [Opcode::Bra, Opcode::Brx, Opcode::Call, Opcode::Ret, Opcode::Exit, Opcode::Trap, Opcode::Brkpt];

#[test]
fn the_page_of_instructions_is_up_to_date() {
    let page = page();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(fs::read_to_string(PAGE).is_ok_and(|old| old == page), "it is stale; run this test with UPDATE_DOCS=1");
}

fn page() -> String {
    let (mut rows, mut missing) = (Vec::<(&str, Vec<String>)>::new(), Vec::new());
    for opcode in Opcode::ALL.iter().filter(|&opcode| *opcode != Opcode::Other && !CONTROL.contains(opcode)) {
        let own = spellings(*opcode);
        missing.extend(own.is_empty().then(|| opcode.name()));
        for (modifiers, spelling) in own {
            match rows.iter_mut().find(|row| row.0 == modifiers) {
                Some(row) => row.1.push(spelling),
                None => rows.push((modifiers, vec![spelling])),
            }
        }
    }
    let row = |(modifiers, spellings): &(&str, Vec<String>)| {
        format!("| {} | {} |\n", code(spellings.iter().map(String::as_str)), code(modifiers.split_whitespace()))
    };
    format!(
        include_str!("manual.md"),
        rows = rows.iter().map(row).collect::<String>(),
        control = code(CONTROL.map(Opcode::name)),
        missing = code(missing),
    )
}

/// For each row that an opcode can reach, its modifiers and the first spelling that leads there. A type can choose a
/// row, and so can any modifier that the table's source names.
fn spellings(opcode: Opcode) -> Vec<(&'static str, String)> {
    let quoted = include_str!("mod.rs").split('"').skip(1).step_by(2).flat_map(str::split_whitespace);
    let suffixes = ["f32", "f16"].into_iter().chain(quoted).map(|word| format!(".{word}"));
    let mut found: Vec<(&str, String)> = Vec::new();
    for spelling in std::iter::once(String::new()).chain(suffixes).map(|suffix| format!("{opcode}{suffix}")) {
        let modifiers = family(&Mnemonic::new(&spelling)).map(|(_, modifiers)| modifiers);
        found.extend(modifiers.filter(|&own| found.iter().all(|row| row.0 != own)).map(|own| (own, spelling)));
    }
    found
}

fn code<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(" ")
}
