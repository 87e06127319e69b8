//! A place in the program: its source, and the calls that lead there.

use std::fmt::{self, Write};

use report::Frame;
use report::present::{Excerpt, describe_frame, is_library, main_frame};

use super::{Prose, Report, Text};

/// Of a longer stack, the middle is left out.
const MOST_FRAMES: usize = 64;

pub(super) fn place(out: &mut String, report: &Report, stack: &[Frame], label: &str, context: u32) -> fmt::Result {
    if stack.is_empty() && label.is_empty() {
        return Ok(());
    }
    let frame = main_frame(stack);
    write!(out, r#"<div class="source">"#)?;
    if let Some(frame) = frame.or(stack.first()) {
        let name = describe_frame(frame, &report.root);
        if stack.len() == 1 {
            write!(out, r#"<div class="file">{}</div>"#, Text(&name))?;
        } else {
            write!(out, r#"<details class="file"><summary>{} <i>{} calls</i></summary>"#, Text(&name), stack.len())?;
            calls(out, report, stack)?;
            write!(out, "</details>")?;
        }
    }
    match frame.and_then(|frame| Excerpt::of(frame, context).zip(frame.line)) {
        Some((excerpt, number)) => lines(out, &excerpt, number, label)?,
        None if label.is_empty() => {}
        None => write!(out, r#"<div class="label">{}</div>"#, Prose(label))?,
    }
    writeln!(out, "</div>")
}

fn lines(
    out: &mut String,
    Excerpt { before, line, underline, after }: &Excerpt,
    number: u32,
    label: &str,
) -> fmt::Result {
    let plain = |out: &mut String, lines: &[String], first: u64| {
        let mut numbered = lines.iter().zip(first..);
        numbered.try_for_each(|(line, number)| writeln!(out, r#"<div data-line="{number}">{}</div>"#, Text(line)))
    };
    write!(out, r#"<div class="lines">"#)?;
    plain(out, before, u64::from(number) - before.len() as u64)?;
    let [head, guilty, tail] = [&line[..underline.start], &line[underline.clone()], &line[underline.end..]].map(Text);
    writeln!(out, r#"<div class="guilty" data-line="{number}">{head}<mark>{guilty}</mark>{tail}</div>"#)?;
    if !label.is_empty() {
        writeln!(out, r#"<div class="label">{}</div>"#, Prose(label))?;
    }
    plain(out, after, u64::from(number) + 1)?;
    write!(out, "</div>")
}

fn calls(out: &mut String, report: &Report, stack: &[Frame]) -> fmt::Result {
    write!(out, "<ol>")?;
    for (index, frame) in stack.iter().enumerate() {
        if index < MOST_FRAMES / 2 || stack.len() - index <= MOST_FRAMES / 2 {
            let class = if frame.file.as_deref().is_none_or(is_library) { "library" } else { "own" };
            let name = describe_frame(frame, &report.root);
            write!(out, r#"<li class="{class}" value="{}">{}</li>"#, index + 1, Text(&name))?;
        }
    }
    write!(out, "</ol>")
}
