//! Findings and messages as text for a terminal.

use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Element, Group as Section, Level, Origin, Snippet};

use super::{Group, counted, source, stack};
use crate::{Finding, Frame, Indices, Related, Severity};

/// At most this many related places of each role are shown.
const MOST_RELATED: usize = 3;

/// Every text comes without a final newline.
#[derive(Debug)]
pub struct Renderer {
    style: annotate_snippets::Renderer,
    /// Paths are shown relative to this folder.
    base: PathBuf,
}

impl Renderer {
    pub fn new(color: bool, base: PathBuf) -> Self {
        Self {
            style: if color { annotate_snippets::Renderer::styled() } else { annotate_snippets::Renderer::plain() },
            base,
        }
    }

    pub fn finding(&self, group: &Group) -> String {
        let finding = &group.finding;
        let level = match finding.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let title = level.primary_title(&finding.message).id(finding.kind.to_string());
        let mut last = title.elements(self.place(&finding.stack, AnnotationKind::Primary, &finding.label));
        let mut sections = Vec::new();
        let mut hidden = 0;
        for peers in finding.related.chunk_by(|a, b| a.role == b.role) {
            hidden += peers.len().saturating_sub(MOST_RELATED);
            for Related { message, stack, .. } in peers.iter().take(MOST_RELATED) {
                let next =
                    Level::NOTE.secondary_title(message).elements(self.place(stack, AnnotationKind::Context, ""));
                sections.push(std::mem::replace(&mut last, next));
            }
        }
        let notes = notes(group, hidden).into_iter().map(|note| Level::NOTE.message(note));
        let help = advice(finding).map(|help| Level::HELP.message(help));
        sections.push(last.elements(notes.chain(help)));
        self.style.render(&sections)
    }

    /// Says that a finding which was shown with the count `shown` has happened more often since.
    pub fn growth(&self, finding: &Finding, shown: u64) -> String {
        let place = stack::main_frame(&finding.stack).and_then(Frame::place);
        let at = place
            .map(|(file, line)| format!(" at {}:{line}", source::short_path(file, &self.base)))
            .unwrap_or_default();
        let more = counted(finding.count - shown, "more time", "more times");
        let ranks = in_ranks(finding).map(|ranks| format!(", {ranks}")).unwrap_or_default();
        self.note(&format!(
            "the {} finding{at} happened {more} after it was shown, {} in all{ranks}",
            finding.kind, finding.count
        ))
    }

    pub fn breakpoint(&self, stack: &[Frame]) -> String {
        let title = Level::NOTE.primary_title("a kernel hit a breakpoint and went on; `warpgrind debug` stops there");
        self.style.render(&[title.elements(self.place(stack, AnnotationKind::Primary, ""))])
    }

    /// Why warpgrind cannot do its job, and what to change.
    pub fn failure(&self, message: &str, cure: &str) -> String {
        self.with_cure(Level::ERROR, message, cure)
    }

    /// Why warpgrind checks less than it should, and what to change.
    pub fn warning(&self, message: &str, cure: &str) -> String {
        self.with_cure(Level::WARNING, message, cure)
    }

    fn with_cure(&self, level: Level, message: &str, cure: &str) -> String {
        let help = (!cure.is_empty()).then(|| Section::with_title(Level::HELP.secondary_title(cure)));
        let sections: Vec<_> = [Section::with_title(level.secondary_title(message))].into_iter().chain(help).collect();
        sections.chunks(1).map(|section| self.style.render(section)).collect::<Vec<_>>().join("\n")
    }

    pub fn note(&self, message: &str) -> String {
        self.style.render(&[Section::with_title(Level::NOTE.secondary_title(message))])
    }

    /// The source of a stack's main frame, then the stack itself if that says more.
    fn place<'a>(&self, stack: &[Frame], kind: AnnotationKind, label: &'a str) -> Vec<Element<'a>> {
        let mut elements: Vec<Element> = Vec::new();
        let mut label = Some(label).filter(|label| !label.is_empty());
        let mut list_stack = !stack.is_empty();
        if let Some(frame) = stack::main_frame(stack)
            && let Some((file, line)) = frame.place()
        {
            let path = source::short_path(file, &self.base);
            elements.push(match source::read_line(file, line) {
                Some(text) => {
                    list_stack = stack.len() > 1;
                    let annotation = kind.span(source::underline_in(file, &text, frame.column)).label(label.take());
                    Snippet::source(text).path(path).line_start(line as usize).annotation(annotation).into()
                }
                None => Origin::path(path).line(line as usize).into(),
            });
        }
        elements.extend(label.map(|label| Level::NOTE.message(label).into()));
        if list_stack {
            elements.push(Level::NOTE.with_name("stack").message(stack::listing(stack, &self.base)).into());
        }
        elements
    }
}

fn notes(group: &Group, hidden_places: usize) -> Vec<String> {
    let mut notes = group.finding.notes.clone();
    notes.extend(in_ranks(&group.finding).map(|ranks| format!("this happened {ranks}")));
    if group.finding.count > group.first_count {
        notes.push(format!("this happened {} times in all at this place", group.finding.count));
    }
    if hidden_places > 0 {
        notes.push(format!(
            "`--report` lists {}",
            counted(hidden_places as u64, "more related place", "more related places")
        ));
    }
    notes
}

/// Such as "in rank 0 and rank 1", for a parallel job.
pub fn in_ranks(finding: &Finding) -> Option<String> {
    match finding.ranks.iter().collect::<Vec<_>>()[..] {
        [] => None,
        [only] => Some(format!("in rank {only}")),
        [first, second] => Some(format!("in rank {first} and rank {second}")),
        ref many => {
            let run = |run: &[&u32]| Indices::of((*run[0]).into()..=(*run[run.len() - 1]).into()).to_string();
            let runs: Vec<_> = many.chunk_by(|a, b| **a + 1 == **b).map(run).collect();
            Some(format!("in ranks {}", runs.join(", ")))
        }
    }
}

/// The finding's own help, and the compiler flags that would tell more.
pub fn advice(finding: &Finding) -> impl Iterator<Item = &str> {
    finding.help.as_deref().into_iter().chain(missing_flags(finding))
}

/// Advice for the stacks that have no source line at all.
fn missing_flags(finding: &Finding) -> impl Iterator<Item = &str> {
    let lacks_lines = |host: bool| {
        let mut stacks = finding.related.iter().map(|related| &related.stack).chain([&finding.stack]);
        stacks.any(|stack| {
            !stack.is_empty() && stack.iter().all(|frame| frame.is_host() == host && frame.place().is_none())
        })
    };
    let device =
        lacks_lines(false).then_some("the device code was built without `-lineinfo`; add it to see source lines");
    let host = lacks_lines(true).then_some("the host code was built without `-g`; add it to see source lines");
    device.into_iter().chain(host)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, Role};

    fn rendered(source: Option<&str>, line: u32, launch: Frame) -> String {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("fill.cu");
        source.inspect(|text| std::fs::write(&file, text).unwrap());
        let stack = vec![Frame::device("fill(int*)", file.to_str().unwrap(), line, 2)];
        let finding = Finding {
            label: "thread 3 writes".into(),
            related: vec![Related::new(Role::Launched, "launched here", vec![launch])],
            ..Finding::error(Kind::OutOfBounds, "write past the end", stack)
        };
        Renderer::new(false, folder.path().into()).finding(&Group { finding, first_count: 1 })
    }

    fn main_without_lines() -> Frame {
        Frame { function: "main".into(), ..Frame::host("/bin/app", 0x10) }
    }

    #[test]
    fn carets_line_up_after_tabs_and_wide_characters() {
        let expected = "\
error[out-of-bounds]: write past the end
 --> fill.cu:2:2
  |
2 |     値[i] = 1; // why
  |     ^^^^^^^^^ thread 3 writes
  |
note: launched here
  |
  = stack: main in app+0x10
  = help: the host code was built without `-g`; add it to see source lines";
        assert_eq!(rendered(Some("\u{feff}{\r\n\t値[i] = 1; // why\r\n"), 2, main_without_lines()), expected);
    }

    #[test]
    fn a_missing_source_file_loses_only_the_snippet() {
        let text = rendered(None, 2, main_without_lines());
        assert!(text.contains("--> fill.cu:2") && text.contains("thread 3 writes"), "{text}");
        assert!(!text.contains("-lineinfo"), "{text}");
    }

    #[test]
    fn missing_device_lines_name_the_flag() {
        let text = rendered(None, 0, main_without_lines());
        assert!(text.contains("stack: fill(int*)") && text.contains("without `-lineinfo`"), "{text}");
    }
}
