//! Findings that the user knows of and accepts. They are counted, and neither shown nor held against the run.

mod generate;
mod rule;
mod subject;
#[cfg(test)]
mod tests;
mod xml;

use std::path::{Path, PathBuf};

use report::present::{GroupId, Groups, counted};
use report::{Finding, Kind};
use serde::Serialize;

pub use self::generate::Generator;
pub use self::rule::TABLE;
use self::subject::Subject;
use crate::failure::Failure;
use crate::text_file::TextFile;

const MOST_UNUSED_LISTED: usize = 20;

#[derive(Default)]
pub struct Suppressions {
    /// Each with the findings that it has taken.
    all: Vec<(Suppression, Groups)>,
}

/// Where a suppressed finding is kept.
#[derive(Clone, Copy, Debug)]
pub struct Slot(usize, GroupId);

struct Suppression {
    origin: Origin,
    kinds: Kinds,
    condition: Condition,
}

/// `None` stands for all.
type Kinds = Option<Vec<Kind>>;

enum Condition {
    Rule(rule::Rule),
    Record(Box<xml::Record>),
}

/// Names a suppression in reports.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    pub file: String,
    pub line: usize,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct Suppressed {
    #[serde(flatten)]
    pub finding: Finding,
    pub suppression: Origin,
}

/// What has become of a run's suppressions.
#[derive(Debug, Default)]
pub struct Ledger {
    pub suppressed: Vec<Suppressed>,
    pub unused: Vec<Origin>,
    /// Says what `--gen-suppressions` wrote.
    pub generated: Option<String>,
}

impl Suppressions {
    /// The `configuration` file may hold suppressions beside its options.
    pub fn load(configuration: Option<&Path>, files: &[PathBuf]) -> Result<Self, Failure> {
        let mut all = match configuration {
            Some(path) => rule::read_among_options(&TextFile::read(path)?)?,
            None => Vec::new(),
        };
        // The second reading of a file would only be listed as unused.
        let mut seen: Vec<_> = configuration.iter().filter_map(|path| path.canonicalize().ok()).collect();
        for path in files {
            let identity = path.canonicalize().unwrap_or_else(|_| path.clone());
            if !seen.contains(&identity) {
                all.extend(read(&TextFile::read(path)?)?);
                seen.push(identity);
            }
        }
        Ok(Self { all: all.into_iter().map(|suppression| (suppression, Groups::default())).collect() })
    }

    pub fn cover(&self, finding: &Finding) -> bool {
        self.position(finding).is_some()
    }

    /// Gives the finding back unless it is suppressed.
    pub fn apply(&mut self, finding: Finding) -> Result<Finding, Slot> {
        match self.position(&finding) {
            Some(index) => Err(Slot(index, self.all[index].1.add(finding).0)),
            None => Ok(finding),
        }
    }

    pub fn repeat(&mut self, Slot(index, group): Slot, count: u64) {
        self.all[index].1.repeat(group, count);
    }

    fn position(&self, finding: &Finding) -> Option<usize> {
        let subject = (!self.all.is_empty()).then(|| Subject::new(finding))?;
        self.all.iter().position(|(suppression, _)| suppression.matches(&subject))
    }

    /// A suppression is not called unused if the run did not look for its kinds.
    pub fn ledger(self, looks_for: impl Fn(Kind) -> bool) -> Ledger {
        let mut ledger = Ledger::default();
        for (Suppression { origin, kinds, .. }, taken) in self.all {
            let suppressed = |finding: &Finding| Suppressed { finding: finding.clone(), suppression: origin.clone() };
            ledger.suppressed.extend(taken.findings().map(suppressed));
            let had_a_chance = kinds.is_none_or(|kinds| kinds.is_empty() || kinds.into_iter().any(&looks_for));
            if taken.findings().next().is_none() && had_a_chance {
                ledger.unused.push(origin);
            }
        }
        ledger
    }
}

/// The text decides the format, since compute-sanitizer's files have any name.
fn read(file: &TextFile) -> Result<Vec<Suppression>, Failure> {
    if is_xml(file) { xml::read(file) } else { rule::read(file) }
}

fn is_xml(file: &TextFile) -> bool {
    file.text.trim_start().starts_with('<')
}

impl Suppression {
    fn matches(&self, subject: &Subject) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&subject.finding.kind))
            && match &self.condition {
                Condition::Rule(rule) => rule.matches(subject),
                Condition::Record(record) => record.matches(subject),
            }
    }
}

impl Origin {
    fn new(file: &TextFile, offset: usize, reason: &str) -> Self {
        let reason = reason.split_whitespace().collect::<Vec<_>>().join(" ");
        Self { file: file.path.display().to_string(), line: file.line_of(offset), reason }
    }
}

impl Ledger {
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if !self.suppressed.is_empty() {
            let findings = counted(self.suppressed.len() as u64, "finding was", "findings were");
            remarks.push(format!("{findings} suppressed"));
        }
        let unused = |Origin { file, line, reason }: &Origin| format!("unused suppression at {file}:{line}: {reason}");
        remarks.extend(self.unused.iter().take(MOST_UNUSED_LISTED).map(unused));
        if self.unused.len() > MOST_UNUSED_LISTED {
            remarks.push(format!("`--report` lists all {} unused suppressions", self.unused.len()));
        }
        remarks.extend(self.generated.clone());
        remarks
    }
}
