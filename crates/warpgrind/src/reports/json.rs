//! The JSON report. Fields may be added to a version, but none is removed or renamed.

use report::wire::{Check, Engine};
use report::{Finding, Unchecked};
use serde::Serialize;

use super::Report;
use crate::failure::Failure;
use crate::suppressions::{Origin, Suppressed};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    engine: Engine,
    checks: Vec<Check>,
    launches: u64,
    copies: u64,
    findings: &'a [Finding],
    expected: &'a [Finding],
    suppressed: &'a [Suppressed],
    unused_suppressions: &'a [Origin],
    unchecked: &'a [Unchecked],
    failures: &'a [Failure],
    exit_status: u8,
}

pub(super) fn render(report: &Report) -> String {
    pretty(&Document {
        version: VERSION,
        engine: report.engine,
        checks: report.checks.iter().collect(),
        launches: report.counts.launches,
        copies: report.counts.copies,
        findings: report.findings,
        expected: report.expected,
        suppressed: report.suppressed,
        unused_suppressions: report.unused_suppressions,
        unchecked: report.unchecked,
        failures: &report.failures,
        exit_status: report.exit_status,
    })
}

pub(super) fn pretty(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("every key is a string") + "\n"
}
