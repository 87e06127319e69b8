//! Scripts that were written for compute-sanitizer.

use std::process::Stdio;

use super::{PROGRAM, Project};
use crate::support::{CPU, Run};

#[track_caller]
fn expect_end(run: Run, status: i32, end: &str) {
    run.expect(status, &[]);
    assert!(run.stdout.ends_with(&format!("========= {end}\n")), "{}", run.stdout);
}

#[test]
fn each_tool_reports_its_own_kinds() {
    for project in Project::on_both_engines() {
        let kinds = |tool| project.kinds(&format!("--tool {tool}"), "overrun undefined race mask leak");
        let all = ["memcheck", "initcheck", "racecheck", "synccheck"].map(kinds);
        assert_eq!(all, ["out-of-bounds", "uninitialized", "data-race warp-mask", "warp-mask"]);
    }
}

#[test]
fn a_tool_prints_to_stdout_and_ends_with_its_summary() {
    let project = Project::new(CPU);
    let run = project.run("--tool memcheck", "overrun spill");
    assert!(run.stdout.contains("error[out-of-bounds]") && run.stderr.ends_with("2 launches checked, 0 unchecked\n"));
    expect_end(run, 0, "ERROR SUMMARY: 2 errors");
    expect_end(project.run("--tool=initcheck", "fill"), 0, "ERROR SUMMARY: 0 errors");
    let hazard = "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)";
    expect_end(project.run("--tool racecheck", "race"), 0, hazard);
    assert_eq!(project.run("", "overrun").stdout, "");
}

#[test]
fn the_exit_status_follows_the_manual() {
    let project = Project::new(CPU);
    let run = |options: &str, bugs| project.run(&format!("--tool memcheck {options}"), bugs);
    expect_end(run("--error-exitcode 99", "overrun"), 99, "ERROR SUMMARY: 1 error");
    let failed = "Target application returned an error\n========= ERROR SUMMARY: 1 error";
    expect_end(run("--error-exitcode=99", "overrun fail"), 7, failed);
    run("--error-exitcode=99 --check-exit-code no", "overrun fail").expect(99, &[]);
    run("--check-exit-code=no", "fail").expect(0, &[]);

    expect_end(Run::of(&mut project.command("--tool memcheck true")), 125, "ERROR SUMMARY: 1 error");
    let tolerant = Run::of(&mut project.command("--tool memcheck --require-cuda-init no true"));
    expect_end(tolerant, 0, "ERROR SUMMARY: 0 errors");
}

#[test]
fn leaks_and_failed_calls_can_be_switched() {
    let project = Project::new(CPU);
    let leaked = "LEAK SUMMARY: 2000 bytes leaked in 2 allocations\n========= ERROR SUMMARY: 1 error";
    expect_end(project.run("--tool memcheck --leak-check full", "leak leak"), 0, leaked);
    project.run("--leak-check no", "leak").expect(0, &[]);
    project.run("--leak-check full", "reset").expect(1, &["error[leak]"]);
    let kinds = |which| project.kinds(&format!("--report-api-errors {which}"), "huge query");
    assert_eq!(["no", "explicit", "extended", "all"].map(kinds), ["", "api-error", "api-error", "api-error api-error"]);
}

#[test]
fn stream_ordered_races_are_tracked_as_asked() {
    for project in Project::on_both_engines() {
        for (which, expected) in [
            ("all", [true, true]),
            ("use-before-alloc", [true, false]),
            ("use-after-free", [false, true]),
            ("no", [false, false]),
        ] {
            let options = format!("--tool memcheck --track-stream-ordered-races {which}");
            let text = project.run(&options, "before-alloc after-free streams").stdout;
            let found = ["`cudaMallocAsync` allocates", "`cudaFreeAsync` frees"].map(|phrase| text.contains(phrase));
            assert_eq!(found, expected, "{which}:\n{text}");
            assert!(!text.contains("spill"), "{text}");
        }
    }
}

#[test]
fn the_log_takes_all_text_up_to_the_limit() {
    let project = Project::new(CPU);
    let mut command = project.command("--tool memcheck --print-limit 1 --log-file %q{JOB}.%p.log");
    command.env("JOB", "unit").arg(&*PROGRAM).args(["overrun", "spill"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().unwrap();
    let (name, output) = (format!("unit.{}.log", child.id()), child.wait_with_output().unwrap());
    assert_eq!((output.stdout, output.stderr), (Vec::new(), Vec::new()));
    let log = project.read(&name);
    assert_eq!(log.matches("error[").count(), 1, "{log}");
    assert!(log.contains("1 more finding was not printed") && log.contains("ERROR SUMMARY: 2 errors\n"), "{log}");
    project.run("--log-file missing/log", "").expect(125, &["cannot write the log"]);
}

#[test]
fn child_processes_can_be_left_out() {
    for project in Project::on_both_engines() {
        let run = |which: &str| {
            let script = "\"$0\" overrun; exec \"$0\" spill";
            Run::of(project.command(&format!("--target-processes {which} sh -c")).arg(script).arg(&*PROGRAM))
        };
        run("all").expect(1, &["2 errors"]);
        run("application-only").expect(1, &["`spill(int*)` was launched", "1 error", "1 launch checked, 1 unchecked"]);
    }
}

#[test]
fn padding_and_blocking_reach_the_program() {
    const PADDING: u64 = 64 << 20;
    // The CPU engine's gaps take no memory, and the virtual driver's own would hide the GPU engine's.
    for (project, measure) in Project::on_both_engines().into_iter().zip(["distance", "used"]) {
        let bytes = |padding| project.run(&format!("--padding {padding}"), measure).stdout.trim().parse::<u64>();
        assert!(bytes(PADDING).unwrap() >= bytes(0).unwrap() + PADDING, "{measure}");
    }
    for flag in ["--force-blocking-launches", "--force-blocking-launches yes"] {
        assert_eq!(
            Run::of(&mut Project::new(CPU).command(&format!("{flag} printenv CUDA_LAUNCH_BLOCKING"))).stdout,
            "1\n"
        );
    }
}

#[test]
fn other_flags_are_accepted_with_a_note() {
    let run =
        Project::new(CPU).run("-q --show-backtrace=no --num-callers-host 5 --xml --track-unused-memory yes", "spill");
    run.expect(
        1,
        &["`--quiet` is compute-sanitizer's", "`--show-backtrace`", "`--num-callers-host`", "`--xml`", "1 error"],
    );
}
