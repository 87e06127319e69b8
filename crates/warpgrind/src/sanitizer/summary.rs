//! The closing lines that scripts written for compute-sanitizer search for.

use report::present::counted;
use report::{Kind, Severity};

use super::{Sanitizer, Tool};
use crate::verdict::Outcome;

const PREFIX: &str = "=========";

/// None without `--tool`. A failure to check counts as an error, so that no script takes the run for clean.
pub fn lines(options: &Sanitizer, outcome: &Outcome) -> Vec<String> {
    let Some(tool) = options.tool else { return Vec::new() };
    let count = |severity| outcome.findings.iter().filter(|finding| finding.severity == severity).count() as u64;
    let (errors, warnings) = (count(Severity::Error) + outcome.failures().len() as u64, count(Severity::Warning));

    let mut lines = Vec::new();
    if outcome.programs_status() != 0 {
        lines.push(format!("{PREFIX} Target application returned an error"));
    }
    if options.insists_on_leaks() && outcome.checks.memory {
        let leaks = outcome.findings.iter().filter(|finding| finding.kind == Kind::Leak);
        let (bytes, allocations) = (outcome.leaked_bytes, leaks.map(|leak| leak.count).sum::<u64>());
        lines.push(format!("{PREFIX} LEAK SUMMARY: {bytes} bytes leaked in {allocations} allocations"));
    }
    lines.push(match tool {
        Tool::Racecheck => format!(
            "{PREFIX} RACECHECK SUMMARY: {} displayed ({}, {})",
            counted(errors + warnings, "hazard", "hazards"),
            counted(errors, "error", "errors"),
            counted(warnings, "warning", "warnings")
        ),
        _ => format!("{PREFIX} ERROR SUMMARY: {}", counted(errors, "error", "errors")),
    });
    lines
}
