//! JUnit XML: a test case for each finding and each unchecked kernel, and one for the run itself.

use std::collections::HashMap;
use std::fmt::{self, Write};

use report::present::{counted, in_ranks, main_frame, short_path};
use report::{Finding, Frame, Severity, Unchecked, names};

use super::Report;
use super::markup::{Text, Value, document};

struct Case<'a> {
    name: String,
    place: Option<(&'a str, u32)>,
    /// The element that says why it did not pass, with its `type` and `message`.
    verdict: Option<(&'static str, String, String)>,
    text: String,
}

pub(super) fn render(report: &Report) -> String {
    let findings = report.findings.iter().map(|finding| of_finding(report, finding));
    let mut cases: Vec<_> = findings.chain(report.unchecked.iter().map(of_unchecked)).chain([of_run(report)]).collect();
    // Most readers show only one of the cases that have the same name.
    let mut uses = HashMap::new();
    for case in &mut cases {
        let count = *uses.entry(case.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count > 1 {
            case.name += &format!(" ({count})");
        }
    }
    document(|out| write_suite(out, report, &cases))
}

fn of_finding<'a>(report: &Report, finding: &'a Finding) -> Case<'a> {
    let function = || finding.stack.first().map(|frame| format!("in {}", names::shorten(&frame.function)));
    let place = report.place(&finding.stack).map(|place| format!("at {place}")).or_else(function);
    let is_error = finding.severity == Severity::Error;
    let words = [(!is_error).then(|| "warning:".to_owned()), Some(finding.kind.to_string()), place];
    let ranks = in_ranks(finding).map(|ranks| format!(", {ranks}")).unwrap_or_default();
    Case {
        name: words.into_iter().flatten().collect::<Vec<_>>().join(" "),
        place: main_frame(&finding.stack).and_then(Frame::place),
        verdict: is_error.then(|| ("failure", finding.kind.to_string(), format!("{}{ranks}", finding.message))),
        text: format!("{}\n\ncount: {}", report.text(finding), finding.count),
    }
}

fn of_unchecked(Unchecked { kernel, launches, reason }: &Unchecked) -> Case<'_> {
    let message = format!("not checked in {}: {reason}", counted(*launches, "launch", "launches"));
    let verdict = Some(("skipped", String::new(), message));
    Case { name: format!("kernel {}", names::shorten(kernel)), place: None, verdict, text: String::new() }
}

/// It fails if the run did, and no finding says why.
fn of_run(report: &Report) -> Case<'static> {
    let verdict = match report.failures.first() {
        Some(failure) => Some(("error", "cannot-check".to_owned(), failure.message.clone())),
        None if report.exit_status == 0 || report.has_errors => None,
        None => {
            Some(("failure", "exit-status".to_owned(), format!("the run ended with status {}", report.exit_status)))
        }
    };
    let failures = report.failures.iter().map(|failure| format!("{}\nhelp: {}", failure.message, failure.cure));
    let launches = counted(report.counts.launches, "launch", "launches");
    let lines =
        failures.chain(report.remarks.iter().cloned()).chain([format!("{}: {launches}", report.command.join(" "))]);
    Case { name: "run".to_owned(), place: None, verdict, text: lines.collect::<Vec<_>>().join("\n") }
}

fn write_suite(out: &mut String, report: &Report, cases: &[Case]) -> fmt::Result {
    let count =
        |element| cases.iter().filter_map(|case| case.verdict.as_ref()).filter(|(own, ..)| *own == element).count();
    let totals = format!(r#"tests="{}" failures="{}" errors="{}""#, cases.len(), count("failure"), count("error"));
    let suite = Value(&format!("warpgrind.{}", report.program())).to_string();
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, r#"<testsuites name="warpgrind" {totals}>"#)?;
    writeln!(out, r#"  <testsuite name="{suite}" {totals} skipped="{}" time="0">"#, count("skipped"))?;
    for Case { name, place, verdict, text } in cases {
        write!(out, r#"    <testcase classname="{suite}" name="{}" time="0""#, Value(name))?;
        if let Some((file, line)) = place {
            write!(out, r#" file="{}" line="{line}""#, Value(&short_path(file, &report.root)))?;
        }
        write!(out, ">\n      ")?;
        match verdict {
            Some(("skipped", _, message)) => write!(out, r#"<skipped message="{}"/>"#, Value(message))?,
            Some((element, kind, message)) => {
                write!(out, r#"<{element} type="{kind}" message="{}">{}</{element}>"#, Value(message), Text(text))?;
            }
            None => write!(out, "<system-out>{}</system-out>", Text(text))?,
        }
        writeln!(out, "\n    </testcase>")?;
    }
    writeln!(out, "  </testsuite>\n</testsuites>")
}
