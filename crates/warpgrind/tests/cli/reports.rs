//! Whole reports, as text and as JSON. `cargo insta review` accepts changes to the text.

use std::path::Path;

use report::{Kind, Severity};

use crate::support::{CPU, GPU, Run, warpgrind};
use crate::{OVERRUN, USUAL_FLAGS, build};

#[track_caller]
fn snapshot(name: &str, program: &Path) {
    let run = Run::of(warpgrind().args(CPU).arg(program));
    insta::with_settings!({filters => [("0x[0-9a-f]{3,}", "0x…")].to_vec(), prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, run.stderr);
    });
}

fn example() -> std::path::PathBuf {
    build("fill", &["examples/fill.cu"], USUAL_FLAGS)
}

#[test]
fn the_example() {
    snapshot("example", &example());
}

#[test]
fn one_report_of_several_kinds() {
    for name in [
        "double_free",
        "leak_on_regrow",
        "min_short_misaligned",
        "shared_overflow_into_neighbor",
        "use_after_free_address_reused",
    ] {
        snapshot(name, &build(name, &[&format!("tests/programs/fail/{name}.cu")], USUAL_FLAGS));
    }
}

#[test]
fn inlined_calls() {
    snapshot("inlined_calls", &build("overrun", &[OVERRUN], USUAL_FLAGS));
}

#[test]
fn without_host_debug_information() {
    snapshot("without_g", &build("overrun", &[OVERRUN], "-lineinfo -arch=sm_90"));
}

#[test]
fn without_device_line_information() {
    snapshot("without_lineinfo", &build("overrun", &[OVERRUN], "-g -arch=sm_90"));
}

#[test]
fn json_has_the_totals_and_the_count() {
    for (engine, name) in [(CPU, "cpu"), (GPU, "gpu")] {
        let (_, report) = Run::with_report(engine, &[example()]);
        assert_eq!((report.version, &*report.engine, report.launches, report.copies), (1, name, 1, 1));
        let findings: Vec<_> =
            report.findings.iter().map(|finding| (finding.kind, finding.severity, finding.count)).collect();
        assert_eq!(findings, [(Kind::OutOfBounds, Severity::Error, 24)]);
    }
}

#[test]
fn color_is_used_when_asked_for() {
    Run::of(warpgrind().args(CPU).args(["--color", "always"]).arg(example())).expect(1, &["\x1b[1m"]);
}

#[test]
fn with_no_checks_the_last_line_says_so() {
    let run = Run::of(warpgrind().args(CPU).args(["--check", "none"]).arg(build("overrun", &[OVERRUN], USUAL_FLAGS)));
    run.expect(0, &[]);
    assert!(
        run.stderr.ends_with("0 launches checked, 1 unchecked; nothing was checked (`--check none`)\n"),
        "{}",
        run.stderr
    );
}
