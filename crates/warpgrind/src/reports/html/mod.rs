//! One HTML page that needs no other file and runs no script.

mod access;
mod source;
mod threads;

use std::fmt::{self, Display, Write};

use report::present::{advice, counted, in_ranks};
use report::wire::Engine;
use report::{Finding, Kind, Related, Role, Severity, names};

use super::markup::{Text, document};
use super::{Report, severity_name};
use crate::manual::{Block, Entry};

const STYLE: &str = include_str!("page.css");
/// Lines of source on each side of a finding's own line.
const CONTEXT: u32 = 3;

pub(super) fn render(report: &Report) -> String {
    document(|out| page(out, report))
}

fn page(out: &mut String, report: &Report) -> fmt::Result {
    let (class, verdict) = verdict(report);
    writeln!(out, "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">")?;
    let policy = "default-src 'none'; style-src 'unsafe-inline'";
    writeln!(out, r#"<meta http-equiv="Content-Security-Policy" content="{policy}">"#)?;
    writeln!(out, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
    writeln!(out, "<title>{verdict} · {} · warpgrind</title>", Text(report.program()))?;
    writeln!(out, "<style>\n{STYLE}</style>\n</head>\n<body>")?;
    writeln!(out, r#"<header class="{class}"><p class="tool">warpgrind {}</p>"#, env!("CARGO_PKG_VERSION"))?;
    writeln!(out, r#"<h1>{verdict}</h1><p class="command"><code>{}</code></p>"#, Text(&report.command.join(" ")))?;
    facts(out, report)?;
    writeln!(out, "</header>\n<main>")?;
    for failure in &report.failures {
        let (message, cure) = (Prose(&failure.message), Prose(&failure.cure));
        writeln!(out, r#"<section class="card error"><h2>{message}</h2><p class="help">{cure}</p></section>"#)?;
    }
    let mut findings: Vec<_> = report.findings.iter().collect();
    findings.sort_by_key(|finding| finding.severity == Severity::Warning);
    index(out, report, &findings)?;
    findings.iter().zip(1..).try_for_each(|(own, number)| finding(out, report, own, number))?;
    remarks(out, report)?;
    let mut kinds = Kind::ALL.into_iter().filter(|&kind| findings.iter().any(|finding| finding.kind == kind));
    kinds.try_for_each(|kind| explanation(out, kind))?;
    writeln!(out, "</main>\n</body>\n</html>")
}

/// With its class in the style sheet.
fn verdict(report: &Report) -> (&'static str, String) {
    let count = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count() as u64;
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let words = [counted(errors, "error", "errors"), counted(warnings, "warning", "warnings")];
    match (errors, warnings) {
        (0, _) if !report.failures.is_empty() => ("error", "The check is incomplete".to_owned()),
        (0, 0) if !report.checks.any() => ("warning", "Nothing was checked".to_owned()),
        (0, 0) if report.exit_status != 0 && !report.has_errors => {
            ("warning", "No findings, but the run failed".to_owned())
        }
        (0, 0) if report.counts.unchecked_launches > 0 => ("warning", "No findings in what was checked".to_owned()),
        (0, 0) => ("clean", "No findings".to_owned()),
        (0, _) => ("warning", words[1].clone()),
        (_, 0) => ("error", words[0].clone()),
        _ => ("error", words.join(", ")),
    }
}

fn facts(out: &mut String, report: &Report) -> fmt::Result {
    let unchecked = if report.checks.any() { report.counts.unchecked_launches } else { report.counts.launches };
    let facts = [
        ("Engine", if report.engine == Engine::Cpu { "CPU" } else { "GPU" }.to_owned()),
        ("Checks", if report.checks.any() { report.checks.to_string().replace(',', ", ") } else { "none".to_owned() }),
        ("Launches checked", report.counts.launches.saturating_sub(unchecked).to_string()),
        ("Unchecked", unchecked.to_string()),
        ("Exit status", report.exit_status.to_string()),
    ];
    write!(out, "<dl>")?;
    facts.iter().try_for_each(|(name, value)| write!(out, "<div><dt>{name}</dt><dd>{value}</dd></div>"))?;
    writeln!(out, "</dl>")
}

fn index(out: &mut String, report: &Report, findings: &[&Finding]) -> fmt::Result {
    if findings.len() < 2 {
        return Ok(());
    }
    writeln!(out, r#"<nav class="card" aria-label="Findings">"#)?;
    for (finding, number) in findings.iter().zip(1..) {
        let (class, kind) = (severity_name(finding.severity), finding.kind);
        let place = report.place(&finding.stack).unwrap_or_default();
        let file = Text(place.rsplit('/').next().unwrap_or_default());
        write!(out, r##"<a class="{class}" href="#finding-{number}"><span class="kind">{kind}</span>"##)?;
        writeln!(out, r#"<span>{}</span><span class="where">{file}</span></a>"#, Prose(&finding.message))?;
    }
    writeln!(out, "</nav>")
}

fn finding(out: &mut String, report: &Report, finding: &Finding, number: usize) -> fmt::Result {
    let (class, kind) = (severity_name(finding.severity), finding.kind);
    writeln!(out, r#"<article class="card {class}" id="finding-{number}">"#)?;
    write!(out, r##"<p class="tags"><a class="kind" href="#{kind}">{class}: {kind}</a>"##)?;
    let times = (finding.count > 1).then(|| format!("{} times", finding.count));
    let kernel = finding.kernel.as_deref().map(|kernel| format!("in {}", names::quoted(kernel)));
    for tag in [times, kernel, in_ranks(finding)].into_iter().flatten() {
        write!(out, "<span>{}</span>", Prose(&tag))?;
    }
    writeln!(out, "</p>\n<h2>{}</h2>", Prose(&finding.message))?;
    source::place(out, report, &finding.stack, &finding.label, CONTEXT)?;
    let is_background = |place: &&Related| matches!(place.role, Role::Allocated | Role::Freed | Role::Launched);
    let (background, causes): (Vec<_>, Vec<_>) = finding.related.iter().partition(is_background);
    causes.into_iter().try_for_each(|place| related(out, report, place))?;
    advice(finding).try_for_each(|help| writeln!(out, r#"<p class="help">{}</p>"#, Prose(help)))?;
    finding.evidence.accesses.iter().try_for_each(|access| access::figure(out, finding, access))?;
    finding.evidence.threads.iter().try_for_each(|threads| threads::figure(out, threads))?;
    for note in &finding.notes {
        // A note of several lines is a drawing.
        let element = if note.contains('\n') { "pre" } else { "p" };
        writeln!(out, r#"<{element} class="note">{}</{element}>"#, Prose(note))?;
    }
    background.into_iter().try_for_each(|place| related(out, report, place))?;
    writeln!(out, "</article>")
}

fn related(out: &mut String, report: &Report, place: &Related) -> fmt::Result {
    writeln!(out, r#"<section class="related"><h3>{}</h3>"#, Prose(&place.message))?;
    source::place(out, report, &place.stack, "", 0)?;
    writeln!(out, "</section>")
}

fn remarks(out: &mut String, report: &Report) -> fmt::Result {
    if !report.remarks.is_empty() {
        writeln!(out, r#"<section class="card"><h2>About this run</h2><ul>"#)?;
        report.remarks.iter().try_for_each(|remark| writeln!(out, "<li>{}</li>", Prose(remark)))?;
        writeln!(out, "</ul></section>")?;
    }
    if !report.unchecked.is_empty() {
        writeln!(out, r#"<section class="card warning"><h2>Kernels that ran unchecked</h2><table>"#)?;
        writeln!(out, "<tr><th>Kernel</th><th>Launches</th><th>Reason</th></tr>")?;
        for own in report.unchecked {
            let (kernel, reason) = (names::shorten(&own.kernel), Prose(&own.reason));
            writeln!(
                out,
                "<tr><td><code>{}</code></td><td>{}</td><td>{reason}</td></tr>",
                Text(&kernel),
                own.launches
            )?;
        }
        writeln!(out, "</table></section>")?;
    }
    Ok(())
}

fn explanation(out: &mut String, kind: Kind) -> fmt::Result {
    writeln!(out, r#"<section class="card manual" id="{kind}"><h2>From the manual: <code>{kind}</code></h2>"#)?;
    for block in Entry::of(kind).blocks() {
        match block {
            Block::Paragraph(text) => writeln!(out, "<p>{}</p>", Prose(&text.replace('\n', " ")))?,
            Block::Example(text) => {
                write!(out, r#"<pre class="example">"#)?;
                for line in text.lines() {
                    let element = [("-", "del"), ("+", "ins")].into_iter().find(|(sign, _)| line.starts_with(sign));
                    write!(out, "<{0}>{1}\n</{0}>", element.map_or("span", |(_, element)| element), Text(line))?;
                }
                writeln!(out, "</pre>")?;
            }
        }
    }
    writeln!(out, "</section>")
}

/// A sentence of ours, in which backticks enclose code.
struct Prose<'a>(&'a str);

impl Display for Prose<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.0.matches('`').count().is_multiple_of(2) {
            return Text(self.0).fmt(f);
        }
        self.0.split('`').enumerate().try_for_each(|(index, part)| match index % 2 {
            0 => Text(part).fmt(f),
            _ => write!(f, "<code>{}</code>", Text(part)),
        })
    }
}
