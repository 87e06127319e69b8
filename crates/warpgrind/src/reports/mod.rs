//! The files of `--report`.
//!
//! Each holds a whole report from before the program starts: one which says that the run has not finished. So neither
//! an earlier report nor half of one can pass for this run's, even if warpgrind itself is killed.

mod file;
mod html;
mod json;
mod junit;
mod markup;
mod sarif;
mod target;

use std::env;
use std::path::{Path, PathBuf};

use report::present::{Group, Renderer, main_frame, short_path};
use report::wire::{Checks, Counts, Engine, ROLL_CALL};
use report::{Finding, Frame, Severity, Unchecked};

use self::target::Target;
use crate::failure::{CANNOT_CHECK, Failure};
use crate::options::Options;
use crate::suppressions::{Origin, Suppressed};
use crate::verdict::Outcome;

pub struct Reports {
    targets: Vec<Target>,
    command: Vec<String>,
}

impl Reports {
    pub fn prepare(options: &Options, engine: Engine) -> Result<Self, Failure> {
        let command: Vec<_> = options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let unfinished = Report::unfinished(&command, engine, options.check);
        // Every path is tried, so that none keeps an earlier run's report.
        let targets: Vec<_> = options.report.iter().map(|path| Target::prepare(path, &unfinished)).collect();
        Ok(Self { targets: targets.into_iter().collect::<Result<_, _>>()?, command })
    }

    /// The variable that has the program's processes say who they are, if a file's name depends on that.
    pub fn roll_call(&self) -> Option<(&'static str, String)> {
        let mut patterns = self.targets.iter().map(Target::pattern).filter(|pattern| pattern.varies()).peekable();
        patterns.peek()?;
        Some((ROLL_CALL, patterns.flat_map(|pattern| pattern.variables()).collect::<Vec<_>>().join("=")))
    }

    /// Says where the files are that have another name than the one given.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.targets.iter().filter_map(Target::remark)
    }

    /// One file that cannot be written does not keep the others from it.
    pub fn write(self, outcome: &Outcome, engine: Engine, exit_status: u8) -> Result<(), Failure> {
        let report = Report {
            counts: outcome.counts,
            findings: &outcome.findings,
            expected: &outcome.expected,
            suppressed: &outcome.suppressions.suppressed,
            unused_suppressions: &outcome.suppressions.unused,
            unchecked: &outcome.unchecked,
            failures: outcome.failures(),
            remarks: outcome.remarks(),
            has_errors: outcome.findings.iter().any(|finding| finding.severity == Severity::Error),
            exit_status,
            ..Report::unfinished(&self.command, engine, outcome.checks)
        };
        self.targets.into_iter().map(|target| target.write(&report, &outcome.shares)).fold(Ok(()), Result::and)
    }
}

/// What the formats are made from. All but `findings` is about the whole run.
#[derive(Clone)]
struct Report<'a> {
    command: &'a [String],
    engine: Engine,
    checks: Checks,
    counts: Counts,
    findings: &'a [Finding],
    expected: &'a [Finding],
    suppressed: &'a [Suppressed],
    unused_suppressions: &'a [Origin],
    unchecked: &'a [Unchecked],
    failures: Vec<Failure>,
    remarks: Vec<String>,
    has_errors: bool,
    exit_status: u8,
    /// Source paths are given relative to this folder.
    root: PathBuf,
}

impl<'a> Report<'a> {
    fn unfinished(command: &'a [String], engine: Engine, checks: Checks) -> Self {
        let cure = "warpgrind is still running, was killed, or could not start the program; see its standard error";
        Self {
            command,
            engine,
            checks,
            counts: Counts::default(),
            findings: &[],
            expected: &[],
            suppressed: &[],
            unused_suppressions: &[],
            unchecked: &[],
            failures: vec![Failure::new("the run has not finished", cure)],
            remarks: Vec::new(),
            has_errors: false,
            exit_status: CANNOT_CHECK,
            root: source_root(),
        }
    }

    /// The program's name without its folder.
    fn program(&self) -> &str {
        self.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("program")
    }

    /// "src/fill.cu:6".
    fn place(&self, stack: &[Frame]) -> Option<String> {
        main_frame(stack)?.place().map(|(file, line)| format!("{}:{line}", short_path(file, &self.root)))
    }

    /// The finding as the terminal shows it.
    fn text(&self, finding: &Finding) -> String {
        let group = Group { first_count: finding.count, finding: finding.clone() };
        Renderer::new(false, self.root.clone()).finding(&group)
    }
}

/// The repository that the current folder lies in, since CI links paths from there, or else that folder.
fn source_root() -> PathBuf {
    let current = env::current_dir().unwrap_or_default();
    current.ancestors().find(|folder| folder.join(".git").exists()).map_or(current.clone(), Path::to_owned)
}

fn severity_name(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
    }
}
