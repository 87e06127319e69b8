//! One report file, in the format that its extension picks.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{Report, html, json, junit, sarif};
use crate::compile;
use crate::failure::Failure;

type Format = fn(&Report) -> String;

/// By how a file's name ends. Any other name gets JSON.
const FORMATS: [(&str, Format); 7] = [
    (".sarif", sarif::render),
    (".sarif.json", sarif::render),
    (".json", json::render),
    (".xml", junit::render),
    (".junit", junit::render),
    (".html", html::render),
    (".htm", html::render),
];

/// It is written in place, so that links to it and its permissions stay.
pub(super) struct ReportFile {
    path: PathBuf,
    file: File,
}

impl ReportFile {
    /// `--report ./app input`, with the report's name forgotten, must not cost the user their program.
    pub fn check_is_no_program(path: &Path) -> Result<(), Failure> {
        let is_executable = path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
        let is_script = path.extension().is_some_and(|extension| extension == "py");
        if compile::is_source(path) || is_script || (is_executable && format_of(path).is_none()) {
            return Err(Failure::new(
                format!("the report would overwrite the program `{}`", path.display()),
                "give the report's own name after `--report`, as in `--report report.json`",
            ));
        }
        Ok(())
    }

    pub fn create(path: &Path) -> Result<Self, Failure> {
        let is_stream = is_stream(path);
        let file = File::options().create(true).write(true).append(is_stream).truncate(!is_stream).open(path);
        Ok(Self { path: path.to_owned(), file: file.map_err(|error| unwritable(path, &error))? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a report that [`Self::finish`] will replace.
    pub fn reserve(&mut self, report: &Report) -> Result<(), Failure> {
        if is_stream(&self.path) { Ok(()) } else { self.write(report) }
    }

    pub fn finish(mut self, report: &Report) -> Result<(), Failure> {
        // The program may have deleted or replaced the file, as `make clean test` would.
        let is_in_place = self.path.exists() && self.file.metadata().is_ok_and(|file| file.nlink() > 0);
        if !is_stream(&self.path) && !is_in_place {
            self = Self::create(&self.path)?;
        }
        self.write(report)
    }

    fn write(&mut self, report: &Report) -> Result<(), Failure> {
        let text = format_of(&self.path).unwrap_or(json::render)(report);
        let written = if is_stream(&self.path) {
            self.file.write_all(text.as_bytes())
        } else {
            self.file.write_all_at(text.as_bytes(), 0).and_then(|()| self.file.set_len(text.len() as u64))
        };
        written.map_err(|error| unwritable(&self.path, &error))
    }
}

fn format_of(path: &Path) -> Option<Format> {
    let name = path.to_string_lossy().to_lowercase();
    FORMATS.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, format)| format)
}

/// Whether it cannot be written twice, or is shared with others even if it leads to a file, as `/dev/stdout` may.
pub(super) fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|alias| path.starts_with(alias))
        || path.metadata().is_ok_and(|file| !file.is_file())
}

pub(super) fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(
        format!("cannot write the report to `{}`: {error}", path.display()),
        "give `--report` a file in a writable directory",
    )
}
