//! SARIF 2.1.0, for code scanning and editors.

use std::path::Path;

use report::present::{Excerpt, advice, in_ranks, main_frame, short_path};
use report::{Finding, Frame, Kind, Role};
use serde_json::{Value, json};

use super::json::pretty;
use super::{Report, severity_name};
use crate::manual::Entry;

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT: &str = "%SRCROOT%";

pub(super) fn render(report: &Report) -> String {
    let kinds: Vec<Kind> =
        Kind::ALL.into_iter().filter(|&kind| report.findings.iter().any(|finding| finding.kind == kind)).collect();
    let result = |finding: &Finding| result(report, finding, kinds.iter().position(|&kind| kind == finding.kind));
    let root = uri(report.root.to_string_lossy().trim_end_matches('/'));
    let run = json!({
        "tool": {"driver": {
            "name": "warpgrind",
            "version": env!("CARGO_PKG_VERSION"),
            "rules": kinds.iter().copied().map(rule).collect::<Value>(),
        }},
        "invocations": [invocation(report)],
        "originalUriBaseIds": {ROOT: {"uri": format!("file://{root}/")}},
        "columnKind": "unicodeCodePoints",
        "results": report.findings.iter().map(result).collect::<Value>(),
    });
    let mut log = json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]});
    drop_nulls(&mut log);
    pretty(&log)
}

fn rule(kind: Kind) -> Value {
    let entry = Entry::of(kind);
    json!({
        "id": kind,
        "shortDescription": message(&entry.summary()),
        "fullDescription": message(&entry.description()),
        "help": {"text": entry.plain(), "markdown": entry.markdown},
        "properties": {"tags": ["correctness", kind.check()]},
    })
}

fn invocation(report: &Report) -> Value {
    let notification = |level, text: &str| json!({"level": level, "message": message(text)});
    let failures = report.failures.iter().map(|own| notification("error", &format!("{}; {}", own.message, own.cure)));
    let remarks = report.remarks.iter().map(|remark| notification("note", remark));
    json!({
        "executionSuccessful": report.failures.is_empty(),
        "exitCode": report.exit_status,
        "toolExecutionNotifications": failures.chain(remarks).collect::<Value>(),
        "properties": {"engine": report.engine, "launches": report.counts.launches, "unchecked": report.unchecked},
    })
}

fn result(report: &Report, finding: &Finding, rule: Option<usize>) -> Value {
    let headline = in_ranks(finding).map_or(finding.message.clone(), |ranks| format!("{}, {ranks}", finding.message));
    let details = [&finding.label].into_iter().chain(&finding.notes).filter(|line| !line.is_empty()).cloned();
    let lines: Vec<_> =
        [headline].into_iter().chain(details).chain(advice(finding).map(|help| format!("help: {help}"))).collect();

    // Code scanning drops a result without a file. Then its launch, or else the program, stands in.
    let launches = finding.related.iter().filter(|related| related.role == Role::Launched);
    let mut stacks = [&finding.stack].into_iter().chain(launches.map(|related| &related.stack));
    let mut main = location(report, stacks.find_map(|stack| main_frame(stack)).or(finding.stack.first()), "");
    if main["physicalLocation"].is_null() {
        let program = report.command.first().map_or(report.program(), String::as_str);
        main["physicalLocation"] = json!({"artifactLocation": artifact(report, program)});
    }
    let related = finding.related.iter().zip(1..).map(|(related, id): (_, u32)| {
        let mut place = location(report, main_frame(&related.stack).or(related.stack.first()), &related.message);
        place["id"] = id.into();
        place
    });
    let frames = finding.stack.iter().map(|frame| json!({"location": location(report, Some(frame), "")}));
    json!({
        "ruleId": finding.kind,
        "ruleIndex": rule,
        "level": severity_name(finding.severity),
        "message": message(&lines.join("\n")),
        "locations": [main],
        "relatedLocations": related.collect::<Value>(),
        "stacks": (!finding.stack.is_empty()).then(|| [json!({"frames": frames.collect::<Value>()})]),
        "occurrenceCount": finding.count.max(1),
        "properties": (!finding.ranks.is_empty()).then(|| json!({"ranks": finding.ranks})),
    })
}

fn location(report: &Report, frame: Option<&Frame>, text: &str) -> Value {
    let physical = frame.and_then(|frame| {
        let (file, line) = frame.place()?;
        Some(json!({"artifactLocation": artifact(report, file), "region": region(frame, line)}))
    });
    let function = frame.map(|frame| &frame.function).filter(|name| !name.is_empty());
    json!({
        "physicalLocation": physical,
        "logicalLocations": function.map(|name| [json!({"fullyQualifiedName": name, "kind": "function"})]),
        "message": (!text.is_empty()).then(|| message(text)),
    })
}

fn region(frame: &Frame, number: u32) -> Value {
    let Some(Excerpt { line, underline, .. }) = Excerpt::of(frame, 0) else {
        return json!({"startLine": number.max(1)});
    };
    let column = |byte: usize| line[..byte].chars().count() + 1;
    json!({
        "startLine": number,
        "startColumn": column(underline.start),
        "endColumn": column(underline.end),
        "snippet": {"text": &line[underline]},
    })
}

fn artifact(report: &Report, file: &str) -> Value {
    let absolute = std::path::absolute(file).map_or(file.to_owned(), |path| path.to_string_lossy().into_owned());
    let path = short_path(&absolute, &report.root);
    if Path::new(&path).is_absolute() {
        json!({"uri": format!("file://{}", uri(&path))})
    } else {
        json!({"uri": uri(&path), "uriBaseId": ROOT})
    }
}

fn uri(path: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    path.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

/// Even in plain text, SARIF takes `{0}` for a placeholder and `[text](target)` for a link.
fn message(text: &str) -> Value {
    let text = text.replace('{', "{{").replace('}', "}}");
    json!({"text": if text.contains("](") { text.replace('[', "\\[").replace(']', "\\]") } else { text }})
}

/// SARIF leaves out what is unknown.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_neither_placeholders_nor_links() {
        assert_eq!(super::message("a[i] in {lambda#1}")["text"], "a[i] in {{lambda#1}}");
        assert_eq!(super::message("table[i](1)")["text"], r"table\[i\](1)");
    }
}
