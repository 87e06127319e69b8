//! Which frames of a stack to show.

use std::path::Path;

use super::source;
use crate::{Frame, names};

const MOST_LINES: usize = 8;
/// Of a longer stack so many outer lines are kept, since they say which test or phase of the program it is.
const OUTER_LINES: usize = 2;

/// The frame to show source for: the innermost in the user's own code, or else the innermost with a line.
pub fn main_frame(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| is_users(frame)).or_else(|| stack.iter().find(|frame| frame.place().is_some()))
}

/// A line per frame. Of a long run of library frames only the two ends are listed, and of a recursion one call.
pub(super) fn listing(stack: &[Frame], base: &Path) -> String {
    let is_library = |frame: &Frame| frame.file.as_deref().is_some_and(source::is_library);
    let mut lines = Vec::new();
    for run in stack.chunk_by(|a, b| a == b || (is_library(a) && is_library(b))) {
        match run {
            [first, .., last] if first == last => {
                lines.push(format!("{}, {} calls deep", describe(first, base), run.len()))
            }
            [first, hidden @ .., last] if hidden.len() > 1 => {
                lines.extend([
                    describe(first, base),
                    format!("… {} library frames", hidden.len()),
                    describe(last, base),
                ]);
            }
            _ => lines.extend(run.iter().map(|frame| describe(frame, base))),
        }
    }
    if lines.len() > MOST_LINES {
        let hidden = MOST_LINES - OUTER_LINES - 1..lines.len() - OUTER_LINES;
        lines.splice(hidden.clone(), [format!("… {} more calls", hidden.len())]);
    }
    lines.join("\n")
}

fn is_users(frame: &Frame) -> bool {
    frame.place().is_some_and(|(file, _)| !source::is_library(file))
}

/// Such as "fill(int*) at fill.cu:5".
pub fn describe(frame: &Frame, base: &Path) -> String {
    let function =
        if frame.function.is_empty() { "an unnamed function".into() } else { names::shorten(&frame.function) };
    let file_name = |path| Path::new(path).file_name().unwrap_or_default().display();
    match (frame.place(), &frame.binary) {
        (Some((file, line)), _) if source::is_library(file) => format!("{function} at {}:{line}", file_name(file)),
        (Some((file, line)), _) => format!("{function} at {}:{line}", source::short_path(file, base)),
        (None, Some(binary)) => format!("{function} in {}+{:#x}", file_name(binary), frame.offset.unwrap_or_default()),
        (None, None) => function,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn library_frames_fold_and_the_users_frame_leads() {
        let mut stack: Vec<_> = (1..=5).map(|line| Frame::device("inner", "/usr/include/lib.h", line, 0)).collect();
        stack.extend([Frame::device("_Z1kv", "/src/k.cu", 7, 0), Frame::host("/bin/app", 0x40)]);

        assert_eq!(main_frame(&stack), Some(&stack[5]));
        let expected =
            "inner at lib.h:1\n… 3 library frames\ninner at lib.h:5\nk() at k.cu:7\nan unnamed function in app+0x40";
        assert_eq!(listing(&stack, Path::new("/src")), expected);
    }

    #[test]
    fn deep_recursion_is_cut_short() {
        let [f, g] = ["f", "g"].map(|name| vec![Frame::device(name, "", 0, 0)]);
        assert_eq!(listing(&vec![f.clone(); 50].concat(), Path::new("/")), "f, 50 calls deep");
        let mutual = vec![[f, g].concat(); 25].concat();
        assert_eq!(listing(&mutual, Path::new("/")), "f\ng\nf\ng\nf\n… 43 more calls\nf\ng");
    }
}
