//! The JSON report. Fields may be added to a version, but none is removed or renamed.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use report::wire::{Check, Engine};
use report::{Finding, Unchecked};
use serde::Serialize;

use crate::failure::Failure;
use crate::verdict::Outcome;
use crate::{compile, placeholders};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    engine: Engine,
    checks: Vec<Check>,
    launches: u64,
    copies: u64,
    findings: &'a [Finding],
    expected: &'a [Finding],
    unchecked: &'a [Unchecked],
    failures: Vec<Failure>,
    exit_status: u8,
}

pub struct Reports(Vec<ReportFile>);

impl Reports {
    pub fn prepare(paths: &[PathBuf]) -> Result<Self, Failure> {
        paths.iter().map(|path| ReportFile::create(&placeholders::expand(path)?)).collect::<Result<_, _>>().map(Self)
    }

    pub fn roll_call(&self) -> Option<(&'static str, String)> {
        None
    }

    pub fn write(self, outcome: &Outcome, engine: Engine, exit_status: u8) -> Result<(), Failure> {
        self.0.into_iter().try_for_each(|file| file.write(outcome, engine, exit_status))
    }
}

/// Opened before the run, so that a bad path is refused early and an earlier report cannot pass for this one.
struct ReportFile {
    path: PathBuf,
    file: File,
}

impl ReportFile {
    pub fn create(path: &Path) -> Result<Self, Failure> {
        // `--report ./app input`, with the report's name forgotten, must not cost the user their program.
        let is_executable = path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
        if compile::is_source(path) || (is_executable && path.extension().is_none_or(|extension| extension != "json")) {
            return Err(Failure::new(
                format!("the report would overwrite the program `{}`", path.display()),
                "give the report's own name after `--report`, as in `--report report.json`",
            ));
        }
        let file = File::create(path).map_err(|error| unwritable(path, &error))?;
        Ok(Self { path: path.to_owned(), file })
    }

    pub fn write(self, outcome: &Outcome, engine: Engine, exit_status: u8) -> Result<(), Failure> {
        let report = Report {
            version: VERSION,
            engine,
            checks: outcome.checks.iter().collect(),
            launches: outcome.counts.launches,
            copies: outcome.counts.copies,
            findings: &outcome.findings,
            expected: &outcome.expected,
            unchecked: &outcome.unchecked,
            failures: outcome.failures(),
            exit_status,
        };
        write_json(self.file, &report).map_err(|error| unwritable(&self.path, &error))
    }
}

fn write_json(file: File, report: &Report) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    serde_json::to_writer_pretty(&mut writer, report)?;
    writeln!(writer)?;
    writer.flush()
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(
        format!("cannot write the report to `{}`: {error}", path.display()),
        "give `--report` a file in a writable directory",
    )
}
