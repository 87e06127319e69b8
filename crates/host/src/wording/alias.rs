//! Findings about views of dynamic shared memory that overlap, with a drawing of the layout.

use std::ops::Range;

use report::{Finding, Kind, Role, Severity};

use super::kernel::Scene;
use super::object::{Subject, variable_name};
use super::{bytes, place};
use crate::{AccessKind, Alias, Object, ObjectKind};

/// The most cells in a row of the drawing.
const WIDTH: u64 = 32;
const MOST_RANGES: usize = 3;

pub(super) fn finding(scene: &Scene, alias: &Alias) -> Finding {
    let name = |index: usize| {
        alias.views.get(index).or(alias.views.first()).map_or("?".to_owned(), |view| variable_name(&view.name))
    };
    let (first, second) = (name(0), name(1));
    let (severity, message) = match alias.read {
        Some(_) => (
            Severity::Error,
            format!("a store through `{second}` overwrites `{first}`, which lies on the same dynamic shared memory"),
        ),
        None => (
            Severity::Warning,
            "a value in dynamic shared memory is overwritten unread, while other bytes are never used".to_owned(),
        ),
    };
    let help = if first == second {
        "do two slices start at the same offset? If the source gives them different ones, the compiler has lost one"
    } else {
        "every `extern __shared__` array starts at byte 0; declare one, and give each slice its own offset into it"
    };
    let label = format!("{} overwrites a value within bytes {}", scene.thread(), list(&alias.overlap));
    let mut finding =
        Finding { severity, label, help: Some(help.to_owned()), ..scene.error(Kind::SharedAlias, message) };
    let who = |thread| scene.shape.some_thread(thread);
    let lost = format!("{} had written it here, through `{first}`", who(alias.overwritten.thread));
    finding.related.extend(place(Role::OtherAccess, lost, &alias.overwritten.stack));
    if let Some(read) = &alias.read {
        let message = format!("{} then reads `{first}` here, and gets the value of `{second}`", who(read.thread));
        finding.related.extend(place(Role::Used, message, &read.stack));
    }
    finding.notes.push(drawing(alias));
    let memory = Subject::of_object(&Object { kind: ObjectKind::DynamicShared, start: 0, size: alias.size }, None);
    let write = |range: &Range<u64>| memory.access(AccessKind::Write, range.start, range.end - range.start);
    finding.evidence.accesses.extend(alias.overlap.iter().take(MOST_RANGES).map(write));
    finding
}

/// A row for each view, one for the overlap and one for the bytes never used.
fn drawing(alias: &Alias) -> String {
    let is_ambiguous = matches!(&alias.views[..], [first, second, ..] if first.name == second.name);
    let views = alias.views.iter().enumerate().map(|(index, view)| {
        let which = ["first", "second"].get(index).filter(|_| is_ambiguous).map(|which| format!(", {which} store"));
        (format!("{}{}", variable_name(&view.name), which.unwrap_or_default()), '#', &view.ranges)
    });
    let summary = [("overlap".to_owned(), '!', &alias.overlap), ("never used".to_owned(), '-', &alias.unused)];
    let rows: Vec<_> = views.chain(summary).filter(|(.., ranges)| !ranges.is_empty()).collect();
    let margin = rows.iter().map(|(name, ..)| name.chars().count()).max().unwrap_or_default();
    let (size, scale) = (alias.size.max(1), WIDTH as usize + 1);
    let mut lines = vec![
        format!("the launch's {} of dynamic shared memory:", bytes(alias.size)),
        format!("{:margin$}  0{size:>scale$}", ""),
    ];
    for (name, mark, ranges) in rows {
        let is_marked = |cell: u64| {
            let (start, end) = (cell * size / WIDTH, ((cell + 1) * size).div_ceil(WIDTH));
            ranges.iter().any(|range| range.start < end && start < range.end)
        };
        let cells: String = (0..WIDTH).map(|cell| if is_marked(cell) { mark } else { ' ' }).collect();
        lines.push(format!("{name:>margin$}  [{cells}]  {}", list(ranges)));
    }
    lines.join("\n")
}

fn list(ranges: &[Range<u64>]) -> String {
    let listed: Vec<_> = ranges.iter().take(MOST_RANGES).map(|range| format!("{range:?}")).collect();
    format!("{}{}", listed.join(", "), if ranges.len() > MOST_RANGES { ", …" } else { "" })
}
