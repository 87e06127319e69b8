//! Counts the forms, for the manual.

use std::fs;

use crate::forms::FAMILIES;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/conformance.md");

#[test]
fn the_manual_counts_the_forms() {
    let old = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = old.split_once("| Family |").unwrap();
    let new = format!("{before}{}\n{}", table(), rest.split_once("\n\n").unwrap().1);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, new).unwrap();
    }
    assert!(old == new, "the table is stale; run this test with UPDATE_DOCS=1");
}

/// A Markdown table with a row for each family.
fn table() -> String {
    let mut text =
        "| Family | Instructions | Forms | Bit for bit | Cases of each |\n|---|---|--:|--:|--:|\n".to_owned();
    let (mut total, mut total_exact) = (0, 0);
    for family in FAMILIES {
        let forms = (family.forms)();
        let mut opcodes: Vec<&str> = forms.iter().filter_map(|form| form.name.split(['.', ' ']).next()).collect();
        opcodes.sort_unstable();
        opcodes.dedup();
        let exact = forms.iter().filter(|form| form.tolerance.is_none()).count();
        text += &format!(
            "| {} | `{}` | {} | {exact} | {} |\n",
            family.name,
            opcodes.join("` `"),
            forms.len(),
            family.cases
        );
        (total, total_exact) = (total + forms.len(), total_exact + exact);
    }
    text + &format!("| **All** | | **{total}** | **{total_exact}** | |\n")
}
