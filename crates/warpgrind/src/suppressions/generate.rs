//! Writes a suppression for each finding of a run.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use report::present::counted;
use report::{Finding, Frame, names};

use super::rule::{self, AT, TABLE, shown_frame};
use super::subject::{Subject, api_call};
use super::{Suppression, is_xml};
use crate::failure::Failure;
use crate::text_file::{TextFile, VERSION};
use crate::{pattern, placeholders};

const FRAMES: usize = 4;
const REASON: &str = "TODO: say why this is acceptable";

pub struct Generator {
    path: PathBuf,
    /// One for each suppression that is to be written.
    examples: Vec<Finding>,
    planned: Vec<Suppression>,
}

impl Generator {
    /// Makes the file if there is none. One that holds anything but suppressions is refused before the run.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let generator = Self { path: placeholders::expand(path)?, examples: Vec::new(), planned: Vec::new() };
        generator.update()?;
        Ok(generator)
    }

    pub fn add(&mut self, finding: &Finding) {
        let subject = Subject::new(finding);
        if !self.planned.iter().any(|own| own.matches(&subject)) {
            self.planned.extend(rule::read(&TextFile::new(&self.path, table(finding))).unwrap_or_default());
            self.examples.push(finding.clone());
        }
    }

    /// Returns a remark on what was written.
    pub fn write(self) -> Result<String, Failure> {
        let count = self.update()?;
        let advice = if count > 0 { "; give each its reason, and pass the file to `--suppressions`" } else { "" };
        Ok(format!("added {} to `{}`{advice}", counted(count, "suppression", "suppressions"), self.path.display()))
    }

    /// Adds the suppressions that the file lacks. Other runs may be doing the same.
    fn update(&self) -> Result<u64, Failure> {
        let unwritable = |error: io::Error| {
            let cure = "give `--gen-suppressions` a file in a writable directory";
            Failure::new(format!("cannot write suppressions to `{}`: {error}", self.path.display()), cure)
        };
        if self.path.metadata().is_ok_and(|file| !file.is_file()) {
            let mut stream = File::options().append(true).open(&self.path).map_err(unwritable)?;
            let text: String = self.examples.iter().map(table).collect();
            return stream.write_all(text.as_bytes()).map(|()| self.examples.len() as u64).map_err(unwritable);
        }
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&self.path);
        let file = file.map_err(unwritable)?;
        // Some network file systems have no locks.
        _ = file.lock();
        let (text, count) =
            TextFile::read_from(&self.path, &file).and_then(|old| self.extend(&old)).map_err(|own| Failure {
                cure: "`--gen-suppressions` takes a new file, or one of suppressions in TOML".to_owned(),
                ..own
            })?;
        if let Some(text) = text {
            file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64)).map_err(unwritable)?;
        }
        Ok(count)
    }

    /// The file's new text, if it changes, and the number of suppressions added.
    fn extend(&self, old: &TextFile) -> Result<(Option<String>, u64), Failure> {
        if is_xml(old) {
            return Err(old.complain(0, "this is XML", ""));
        }
        let known = rule::read(old)?;
        let is_new = |finding: &&Finding| {
            let subject = Subject::new(finding);
            !known.iter().any(|own| own.matches(&subject))
        };
        let tables: Vec<String> = self.examples.iter().filter(is_new).map(table).collect();
        let head = if old.text.is_empty() { format!("version = {VERSION}\n") } else { String::new() };
        let added = (head + &tables.concat()).replace('\n', if old.text.contains("\r\n") { "\r\n" } else { "\n" });
        let new = TextFile::new(&self.path, old.text.clone() + &added);
        rule::read(&new)?;
        Ok(((!added.is_empty()).then_some(new.text), tables.len() as u64))
    }
}

/// It has no line numbers, sizes or folders, so it outlasts edits and fits other checkouts.
pub(super) fn table(finding: &Finding) -> String {
    let stack = &finding.stack[shown_frame(&finding.stack)..];
    let place = stack.first().and_then(Frame::place).map(|(file, line)| format!("{}:{line}: ", file_name(file)));
    let comment = (place.unwrap_or_default() + &finding.message).replace(char::is_control, " ");
    let mut text = format!("\n[[{TABLE}]]\n# {comment}\nkind = \"{}\"\n", finding.kind);
    let message = api_call(finding).map(|call| format!("`{call}`*"));
    if let Some(message) = message.or_else(|| stack.is_empty().then(|| finding.message.clone())) {
        _ = writeln!(text, "message = {}", quoted(&bounded(&message)));
    }
    if !stack.is_empty() {
        let frames: Vec<_> = stack.iter().take(FRAMES).map(|frame| quoted(&frame_pattern(frame))).collect();
        _ = writeln!(text, "frames = [{}]", frames.join(", "));
    }
    text + &format!("reason = \"{REASON}\"\n")
}

fn frame_pattern(frame: &Frame) -> String {
    // `?` takes the place of whatever the reader would split at or trim.
    let name = names::qualified(&frame.function).replace(AT, "?at?").replace("...", "..?");
    let function = bounded(&if name.ends_with(" at") { name.replace(' ', "?") } else { name });
    match frame.file.as_ref().or(frame.binary.as_ref().filter(|_| frame.function.is_empty())) {
        Some(path) => format!("{function}{AT}{}", bounded(&file_name(path).replace(':', "?"))),
        None => function,
    }
}

/// A pattern for the text that has no space at its ends, and is neither empty nor too long.
fn bounded(text: &str) -> String {
    let kept: String = text.trim().chars().take(pattern::MOST_BYTES / 5).collect();
    match kept.as_str() {
        "" => "*".to_owned(),
        _ if kept == text => kept,
        _ => format!("*{kept}*"),
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A string of JSON is one of TOML, but for DEL.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace('\x7f', "?")).to_string()
}
