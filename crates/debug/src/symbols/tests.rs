//! Damaged DWARF costs names and types, and nothing else.

use fuzz::{corpus, damage};
use ptx::{FunctionId, Module, VarId};

use super::{Dwarf, EntryId, Symbols};

#[test]
fn damaged_dwarf() {
    let texts: Vec<String> = corpus::ptx().into_iter().filter(|text| text.contains(".debug_abbrev")).collect();
    let make = |rng: &mut fuzz::Rng| {
        let text = damage::pick(rng, &texts);
        damage::dwarf(rng, text).into_bytes()
    };
    fuzz::run("dwarf", 150, make, |text| {
        let Ok(module) = Module::parse(String::from_utf8_lossy(text).into_owned()) else { return false };
        let (symbols, mut frame_variables) = (Symbols::new(module), 0);
        for function in (0..symbols.module.functions.len() as u32).map(FunctionId) {
            symbols.routine(function);
            let own = (0..symbols.body(function.0).variables.len() as u32).map(VarId);
            frame_variables += own.map(|own| symbols.module.frame_variables(function, own).len()).sum::<usize>();
        }
        let dwarf = symbols.dwarf(0);
        let mut pending: Vec<EntryId> = dwarf.outermost.clone();
        while let Some(entry) = pending.pop() {
            _ = (dwarf.declared(entry).expanded(), dwarf.type_of(entry).declare("name"));
            pending.extend(dwarf.children(entry));
        }
        frame_variables > 0
    });
}

#[test]
fn a_long_chain_of_types_does_not_exhaust_the_stack() {
    const LINKS: u32 = 20_000;
    // A unit's entry, then entries of 5 bytes from offset 12 on that each make the next one constant.
    let abbreviations = ".b8 1,17,1,0,0, 2,38,0,73,19,0,0, 0";
    let links: String = (1..=LINKS).map(|next| format!(".b8 2 .b32 {}\n", 12 + 5 * next)).collect();
    let info = format!(".b32 {} .b16 2 .b32 0 .b8 8, 1\n{links}.b8 0", 9 + 5 * LINKS);
    let text = format!(
        ".version 8.0 .target sm_90 .section .debug_abbrev {{{abbreviations}}} .section .debug_info {{{info}}}"
    );
    let dwarf = std::rc::Rc::new(Dwarf::read(&Module::parse(text).unwrap().units[0]));
    assert_eq!(dwarf.outermost.len(), LINKS as usize);
    assert!(dwarf.declared(12).to_string().ends_with("void"));
    assert_eq!(dwarf.declared(12 + 5 * (LINKS as usize - 2)).to_string(), "const const void");
}
