//! Puts `.loc` and `.file` back into the PTX that a cubin embeds.
//!
//! `ptxas` blanks those lines, but leaves two tables: from machine addresses to PTX lines, and from machine
//! addresses to source lines. Joined on the address, they place every PTX instruction that became machine code. The
//! instructions between two blank lines shared one `.loc`, so those that were optimised away follow their neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use crate::line_table::{LineTable, Row};

const NAME_LABEL: &str = "$L__inlined_name";

/// `None` if the text would take more than `room` bytes, which chains of inlined calls and shared names can bring about.
pub(crate) fn restore_locations(
    lines: &[&str],
    to_ptx: &LineTable,
    to_source: &LineTable,
    strings: &[u8],
    room: usize,
) -> Option<String> {
    let rows = rows_by_run(lines, to_ptx, to_source);
    let mut names = BTreeSet::new();
    let mut text = String::new();
    let mut add = |piece: &str| (text.len() + piece.len() <= room).then(|| text.push_str(piece));
    for (index, line) in lines.iter().enumerate() {
        if let Some(&row) = rows.get(&index) {
            add(&loc_directives(&to_source.rows, row, &mut names))?;
        }
        add(line).and(add("\n"))?;
    }
    for (index, path) in (1..).zip(&to_source.files) {
        add(&format!(".file {index} \"{}\"\n", path.replace('\\', r"\\").replace('"', "\\\"")))?;
    }
    if !names.is_empty() {
        add(".section .debug_str\n{\n")?;
        names.into_iter().try_for_each(|name| add(&name_definition(strings, name)))?;
        add("}\n")?;
    }
    Some(text)
}

/// For the first line of each run between blank lines, the source row that most of its machine code has.
fn rows_by_run(lines: &[&str], to_ptx: &LineTable, to_source: &LineTable) -> BTreeMap<usize, usize> {
    let blanks: BTreeSet<_> = (0..lines.len()).filter(|&index| lines[index].is_empty()).collect();
    // Of several rows at one address, the last is the innermost inlined call.
    let by_address: BTreeMap<_, _> =
        to_source.rows.iter().enumerate().map(|(index, row)| (row.address, index)).collect();
    let is_instruction = |line: &&str| !line.is_empty() && !line.starts_with(['.', '{', '}']);

    let mut votes = BTreeMap::<usize, Vec<usize>>::new();
    for code in &to_ptx.rows {
        let index = (code.line as usize).wrapping_sub(1);
        let section_start = code.address >> 32 << 32;
        if lines.get(index).is_some_and(is_instruction)
            && let Some(blank) = blanks.range(..index).next_back()
            && let Some((_, &row)) = by_address.range(section_start..=code.address).next_back()
            && (1..=to_source.files.len()).contains(&to_source.rows[row].file)
        {
            votes.entry(blank + 1).or_default().push(row);
        }
    }
    votes.into_iter().filter_map(|(run, rows)| Some((run, most_common(&to_source.rows, rows)?))).collect()
}

fn most_common(rows: &[Row], mut candidates: Vec<usize>) -> Option<usize> {
    let place = |&index: &usize| (rows[index].file, rows[index].line);
    candidates.sort_by_key(place);
    candidates.chunk_by(|a, b| place(a) == place(b)).max_by_key(|same| same.len()).map(|same| same[0])
}

/// One `.loc` for the row and one for each call that it is inlined into, outermost first.
fn loc_directives(rows: &[Row], row: usize, names: &mut BTreeSet<usize>) -> String {
    let position = |row: &Row| format!("{} {} {}", row.file, row.line, row.column);
    let chain: Vec<_> = std::iter::successors(Some(&rows[row]), |row| Some(&rows[row.inlined?.caller])).collect();
    let mut text = String::new();
    for row in chain.into_iter().rev() {
        text += &format!(".loc {}", position(row));
        if let Some(inlined) = row.inlined {
            names.insert(inlined.name);
            text += &format!(
                ", function_name {NAME_LABEL}{}, inlined_at {}",
                inlined.name,
                position(&rows[inlined.caller])
            );
        }
        text.push('\n');
    }
    text
}

fn name_definition(strings: &[u8], offset: usize) -> String {
    let name = strings.get(offset..).and_then(|rest| CStr::from_bytes_until_nul(rest).ok()).unwrap_or_default();
    let bytes: Vec<_> = name.to_bytes_with_nul().iter().map(u8::to_string).collect();
    format!("{NAME_LABEL}{offset}:\n.b8 {}\n", bytes.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::line_table::Inlined;

    #[test]
    fn each_run_gets_the_chain_of_its_machine_code() {
        let row = |address, line| Row { address, file: 1, line, ..Row::default() };
        let lines = ["{", "", "mov;", "ld;", "", "", "st;", "}"];
        let to_ptx = LineTable { files: Vec::new(), rows: vec![row(0, 1), row(16, 7), row(32, 4)] };
        let callee = Row { inlined: Some(Inlined { caller: 1, name: 2 }), ..row(16, 3) };
        let to_source =
            LineTable { files: vec!["k.cu".into()], rows: vec![row(0, 10), row(16, 12), callee, row(32, 11)] };

        let expected = r#"{

.loc 1 11 0
mov;
ld;


.loc 1 12 0
.loc 1 3 0, function_name $L__inlined_name2, inlined_at 1 12 0
st;
}
.file 1 "k.cu"
.section .debug_str
{
$L__inlined_name2:
.b8 102,0
}
"#;
        let within = |room| restore_locations(&lines, &to_ptx, &to_source, b"g\0f\0", room);
        assert_eq!((within(expected.len()).as_deref(), within(expected.len() - 1)), (Some(expected), None));
    }
}
