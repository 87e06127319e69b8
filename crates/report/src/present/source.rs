//! Source files: whose they are, and which part of a line to underline.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use crate::Frame;

/// Folders that hold the compilers' and the toolkit's headers and Python's packages, wherever those are installed.
const LIBRARY_FOLDERS: [&str; 8] = [
    "/usr/include/",
    "/usr/lib/",
    "/include/c++/",
    "/include/cccl/",
    "/bin/..//include/",
    "/lib/python3",
    "/site-packages/",
    "/dist-packages/",
];

/// Whether a file belongs to the system, the CUDA toolkit or an installed package, and not to the user.
pub fn is_library(file: &str) -> bool {
    let is_toolkit_folder = |folder: &Path| folder.ends_with("include") && folder.join("cuda_runtime.h").exists();
    // Python names code that has no file so.
    let is_generated = file.starts_with('<');
    is_generated
        || LIBRARY_FOLDERS.iter().any(|folder| file.contains(folder))
        || Path::new(file).ancestors().any(is_toolkit_folder)
}

/// The path without `..`, and relative to `base` if it lies there.
pub fn short_path(file: &str, base: &Path) -> String {
    let mut path = PathBuf::new();
    for component in Path::new(file).components() {
        if component == Component::ParentDir && path.file_name().is_some() {
            path.pop();
        } else {
            path.push(component);
        }
    }
    path.strip_prefix(base).unwrap_or(&path).display().to_string()
}

/// A line of a file, counted from 1, unless it is missing or blank.
pub(super) fn read_line(file: &str, line: u32) -> Option<String> {
    read_lines(file, line, 1).pop().filter(|line| !line.is_empty())
}

fn read_lines(file: &str, first: u32, count: u32) -> Vec<String> {
    // Reading a pipe or a terminal, such as `/dev/stdin`, might never end.
    let bytes =
        (first > 0 && Path::new(file).is_file()).then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().skip((first as usize).saturating_sub(1));
    lines.take(count as usize).map(|line| line.trim_end().to_owned()).collect()
}

/// A frame's line of source among its neighbours.
#[derive(Debug)]
pub struct Excerpt {
    pub before: Vec<String>,
    pub line: String,
    /// The guilty bytes of `line`.
    pub underline: Range<usize>,
    pub after: Vec<String>,
}

impl Excerpt {
    /// With up to `context` lines on each side. `None` if the line is unknown, missing or blank.
    pub fn of(frame: &Frame, context: u32) -> Option<Self> {
        let (file, number) = frame.place()?;
        let above = context.min(number.checked_sub(1)?);
        let mut lines = read_lines(file, number - above, above + 1 + context).into_iter();
        let before = lines.by_ref().take(above as usize).collect();
        let line = lines.next().filter(|line| !line.is_empty())?;
        Some(Self { before, underline: underline_in(file, &line, frame.column), line, after: lines.collect() })
    }
}

/// The bytes to underline in a line of this file. A line of a Python file may be CUDA C++ in a string.
pub(super) fn underline_in(file: &str, line: &str, column: Option<u32>) -> Range<usize> {
    let cuda = underline(line, column);
    let is_cuda = line[cuda.end..].trim_start().starts_with([';', '{']) || line[cuda.clone()].ends_with('{');
    if is_cuda || !file.ends_with(".py") {
        return cuda;
    }
    let comment = outside_strings(line).find(|&(_, c)| c == '#');
    trimmed(line, 0..comment.map_or(line.len(), |(at, _)| at))
}

/// The bytes of the statement or expression that starts at a column. With no usable column, all code on the line.
fn underline(line: &str, column: Option<u32>) -> Range<usize> {
    let at_column = column.and_then(|column| line.char_indices().nth(column.checked_sub(1)? as usize));
    at_column
        .filter(|&(start, _)| starts_statement(line, start))
        .map(|(start, _)| trimmed(line, start..start + expression_length(&line[start..])))
        .filter(|span| !span.is_empty())
        .unwrap_or_else(|| trimmed(line, 0..code(line).last().map_or(line.len(), |(at, c)| at + c.len_utf8())))
}

/// nvcc counts columns after preprocessing, so a macro or comment earlier in the line can put them anywhere.
fn starts_statement(line: &str, start: usize) -> bool {
    let (before, after) = (line[..start].trim_end(), &line[start..]);
    let follows_boundary = before.is_empty() || before.ends_with([';', '{', '}', '(', ')']) || before.ends_with("else");
    follows_boundary && after.starts_with(|c: char| c.is_alphabetic() || "_*(+-:".contains(c))
}

fn trimmed(line: &str, span: Range<usize>) -> Range<usize> {
    let text = line[span.clone()].trim_start();
    let start = span.end - text.len();
    start..start + text.trim_end().trim_end_matches(';').len()
}

fn expression_length(text: &str) -> usize {
    let mut depth = 0_u32;
    let mut length = 0;
    for (at, c) in code(text) {
        match c {
            ';' | ')' | ']' | '}' if depth == 0 => break,
            '{' if depth == 0 && text[..at].trim_end().ends_with(')') => break,
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        length = at + c.len_utf8();
    }
    length
}

/// The characters before a `//` comment, without the contents of string literals.
fn code(text: &str) -> impl Iterator<Item = (usize, char)> {
    outside_strings(text).take_while(|&(at, _)| !text[at..].starts_with("//"))
}

fn outside_strings(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quoted, mut escaped) = (false, false);
    text.char_indices().filter(move |&(_, c)| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        !quoted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn underlined(line: &str, column: Option<u32>) -> &str {
        &line[underline(line, column)]
    }

    #[test]
    fn the_underline_ends_with_its_expression() {
        assert_eq!(underlined("\tout[i] = value;  // why", Some(2)), "out[i] = value");
        assert_eq!(underlined("if (a[i] > f(0)) b = 1;", Some(5)), "a[i] > f(0)");
        assert_eq!(underlined("for (;a[i];) {", Some(1)), "for (;a[i];)");
        assert_eq!(underlined(r#"printf("\";// %d", a[i]); b();"#, Some(1)), r#"printf("\";// %d", a[i])"#);
        assert_eq!(underlined("größe = 1; é[i] = 0;", Some(12)), "é[i] = 0");
    }

    #[test]
    fn without_a_usable_column_the_whole_line_is_underlined() {
        for column in [None, Some(0), Some(4), Some(6), Some(99)] {
            assert_eq!(underlined("  a(); b(); // both", column), "a(); b()");
        }
    }

    #[test]
    fn a_python_file_has_lines_of_both_languages() {
        let underlined = |line: &'static str, column| &line[underline_in("k.py", line, column)];
        assert_eq!(underlined("    add(bins, x[i] // 16, \"#\")  # why", Some(5)), "add(bins, x[i] // 16, \"#\")");
        assert_eq!(underlined("  if (i < n) out[i] = 0; // why", Some(14)), "out[i] = 0");
    }

    #[test]
    fn lines_come_without_byte_order_mark_or_carriage_return() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"\xef\xbb\xbfone\r\n\r\nlatin \xe9\r\n").unwrap();
        let lines = [1, 2, 3, 4].map(|line| read_line(file.path().to_str().unwrap(), line));
        assert_eq!(lines, [Some("one".into()), None, Some("latin \u{fffd}".into()), None]);
    }

    #[test]
    fn paths_are_tidied_and_classified() {
        assert_eq!(short_path("/home/me/build/../src/k.cu", Path::new("/home/me")), "src/k.cu");
        assert!(is_library("/cuda/bin/..//include/sm_20_atomic_functions.hpp"));
        assert!(!is_library("/home/me/include/kernels.cuh"));
    }
}
