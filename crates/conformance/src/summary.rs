//! Counts the forms, for the manual.

use crate::forms::FAMILIES;

/// A Markdown table with a row for each family.
pub fn table() -> String {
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
