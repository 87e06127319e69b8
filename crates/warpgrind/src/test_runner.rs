//! The findings of each test that a test runner in the program has announced.

use std::collections::HashMap;
use std::io;
use std::mem::take;
use std::path::Path;

use report::present::{Groups, Renderer};
use report::wire::TestId;
use report::{Finding, Kind, Severity};
use serde::Serialize;

use crate::failure::Failure;

#[derive(Default)]
pub struct Tests {
    running: HashMap<TestId, Test>,
    /// The findings that their tests asked for. They do not count against the run.
    pub expected: Groups,
}

#[derive(Default)]
struct Test {
    expects: Vec<Kind>,
    /// Since the runner last asked.
    findings: Groups,
    failures: Vec<Failure>,
}

#[derive(Serialize)]
struct Answer {
    /// `None` for what warpgrind could not do.
    kind: Option<Kind>,
    severity: Severity,
    text: String,
}

impl Tests {
    pub fn began(&mut self, test: TestId, expects: Vec<Kind>) {
        self.running.insert(test, Test { expects, ..Test::default() });
    }

    pub fn ended(&mut self, test: TestId) {
        self.running.remove(&test);
    }

    pub fn expects(&self, test: Option<TestId>, kind: Kind) -> bool {
        test.and_then(|test| self.running.get(&test)).is_some_and(|test| test.expects.contains(&kind))
    }

    /// Gives the finding back unless its test expects it.
    pub fn claim(&mut self, test: Option<TestId>, finding: Finding) -> Option<Finding> {
        let Some(test) = test.and_then(|test| self.running.get_mut(&test)) else { return Some(finding) };
        test.findings.add(finding.clone());
        if !test.expects.contains(&finding.kind) {
            return Some(finding);
        }
        self.expected.add(finding);
        None
    }

    pub fn stopped_by(&mut self, test: Option<TestId>, failure: &Failure) {
        if let Some(test) = test.and_then(|test| self.running.get_mut(&test))
            && !test.failures.contains(failure)
        {
            test.failures.push(failure.clone());
        }
    }

    /// The runner waits for the file, so it appears whole.
    pub fn answer(&mut self, test: TestId, path: &Path) -> io::Result<()> {
        let test = self.running.get_mut(&test);
        let (findings, failures) =
            test.map(|test| (take(&mut test.findings), take(&mut test.failures))).unwrap_or_default();
        let renderer = Renderer::new(false, std::env::current_dir().unwrap_or_default());
        let findings = findings.iter().map(|group| Answer {
            kind: Some(group.finding.kind),
            severity: group.finding.severity,
            text: renderer.finding(group),
        });
        let answers = findings.chain(failures.iter().map(|Failure { message, cure }| Answer {
            kind: None,
            severity: Severity::Error,
            text: renderer.failure(message, cure),
        }));
        let partial = path.with_extension("partial");
        std::fs::write(&partial, serde_json::to_vec(&answers.collect::<Vec<_>>())?)?;
        std::fs::rename(partial, path)
    }
}
