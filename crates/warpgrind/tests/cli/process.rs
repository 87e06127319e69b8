//! Streams, signals and exit statuses pass through, and findings outlive the program.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdout, Stdio};

use report::Kind;

use crate::long_runs::{self, stress};
use crate::support::{CPU, GPU, Run, warpgrind};
use crate::{build, fixture, scripted_program};

/// A run of `scripted.cu` that is still going on.
struct Script {
    warpgrind: Child,
    stdout: BufReader<ChildStdout>,
    stderr: BufReader<ChildStderr>,
}

impl Script {
    fn start(options: &[&str], lines: &[&str]) -> Self {
        let mut command = warpgrind();
        command.args(CPU).args(options).arg(scripted_program());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) =
            (BufReader::new(child.stdout.take().unwrap()), BufReader::new(child.stderr.take().unwrap()));
        let mut script = Self { warpgrind: child, stdout, stderr };
        lines.iter().for_each(|line| script.send(line));
        script
    }

    fn send(&mut self, line: &str) {
        writeln!(self.warpgrind.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Closes the program's input, and returns what has not been read yet.
    fn finish(mut self) -> Run {
        let status = self.warpgrind.wait().unwrap().code();
        Run { status, stdout: rest(&mut self.stdout), stderr: rest(&mut self.stderr) }
    }
}

fn wait_for(stream: &mut impl BufRead, phrase: &str) {
    assert!(stream.lines().any(|line| line.unwrap().contains(phrase)), "the stream ended without {phrase:?}");
}

fn rest(stream: &mut impl Read) -> String {
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn a_clean_run_keeps_its_output_and_status() {
    let run = Script::start(&[], &["fit", "fit", "fail"]).finish();
    run.expect(7, &["warpgrind: 0 errors, 0 warnings; 2 launches checked, 0 unchecked\n"]);
    assert_eq!(run.stdout, "fit\nfit\n");
}

#[test]
fn errors_replace_the_status() {
    Script::start(&[], &["overrun", "fail"]).finish().expect(1, &["the program exited with status 7"]);
    Script::start(&["--error-exitcode", "42"], &["overrun"]).finish().expect(42, &[]);
}

#[test]
fn unrolled_accesses_and_repeated_launches_are_one_error() {
    let run = Script::start(&[], &["overrun", "overrun", "overrun elsewhere"]).finish();
    run.expect(1, &["1 error, 0 warnings; 3 launches checked", "cudaCounters(int) at"]);
}

#[test]
fn a_crash_loses_no_finding() {
    let run = Script::start(&[], &["overrun", "abort"]).finish();
    run.expect(1, &["error[out-of-bounds]", "the program was killed by SIGABRT", "1 launch checked"]);
}

#[test]
fn a_finding_is_shown_while_the_program_runs_and_its_growth_at_the_end() {
    let mut script = Script::start(&[], &["overrun"]);
    wait_for(&mut script.stderr, "error[out-of-bounds]");
    script.send("overrun");
    let run = script.finish();
    run.expect(1, &["more times after it was shown"]);
    assert!(!run.stderr.contains("error[out-of-bounds]"), "{}", run.stderr);
}

#[test]
fn a_signal_is_passed_on() {
    let mut script = Script::start(&[], &["fit"]);
    wait_for(&mut script.stdout, "fit");
    // With its input still open, nothing but the signal can end the program.
    let _input = script.warpgrind.stdin.take();
    // SAFETY: `kill` touches no memory, and the id is that of a child which has not been reaped.
    unsafe { libc::kill(script.warpgrind.id() as libc::pid_t, libc::SIGTERM) };
    script.finish().expect(128 + libc::SIGTERM, &["the program was killed by SIGTERM"]);
}

#[test]
fn a_signal_that_the_program_waits_for_is_left_to_it() {
    stress(CPU, &[], &["sigwait"]).0.expect(0, &[]);
}

#[test]
fn killing_warpgrind_kills_the_program() {
    let mut script = Script::start(&[], &["fit"]);
    wait_for(&mut script.stdout, "fit");
    let _input = script.warpgrind.stdin.take();
    script.warpgrind.kill().unwrap();
    // The program holds its output open for as long as it lives.
    assert_eq!(script.finish().status, None);
}

#[test]
fn every_byte_passes_through_the_streams() {
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(&bytes).unwrap();
    assert!(warpgrind().args(CPU).arg("cat").stdin(input.reopen().unwrap()).output().unwrap().stdout == bytes);
}

/// The launches and guilty accesses of a run whose one finding is an overrun.
#[track_caller]
fn overruns(engine: &[&str], arguments: &[&str]) -> (u64, u64) {
    let (run, report) = stress(engine, &[], arguments);
    run.expect(1, &["1 error, 0 warnings"]);
    assert_eq!(report.findings[0].kind, Kind::OutOfBounds);
    (report.launches, report.findings[0].count)
}

#[test]
fn forks_execs_and_threads_all_report_to_one_run() {
    for engine in [CPU, GPU] {
        assert_eq!(overruns(engine, &["fork-first"]), (2, 1));
        assert_eq!(overruns(engine, &["exec"]), (3, 3));
        assert_eq!(overruns(engine, &["threads", "32"]), (32 * 20, 32 * 20));
    }
}

#[test]
fn children_that_run_at_once_report_to_one_run() {
    let script = "for child in 1 2 3 4 5 6 7 8; do \"$0\" guilty-launches 50 & done; wait";
    let (run, report) = Run::with_report(CPU, &["sh", "-c", script, long_runs::program().to_str().unwrap()]);
    run.expect(1, &["1 error, 0 warnings; 400 launches checked"]);
    assert_eq!(report.findings[0].count, 400);
}

#[test]
fn a_child_that_is_forked_while_threads_use_cuda_is_refused_and_never_hangs() {
    for engine in [CPU, GPU] {
        let (run, report) = stress(engine, &[], &["fork-later", "30"]);
        run.expect(1, &["forked from one that had used CUDA", "1 error, 0 warnings"]);
        assert_eq!((run.stdout.as_str(), report.findings[0].count), ("30 refused\n", 30));
    }
}

#[test]
fn runs_that_start_at_once_share_a_cold_cache() {
    let (cache, program) = (tempfile::tempdir().unwrap(), long_runs::program());
    std::thread::scope(|scope| {
        for launches in 2..10 {
            let mut command = warpgrind();
            command.env("XDG_CACHE_HOME", cache.path()).args(CPU).arg(&program);
            command.args(["guilty-launches", &launches.to_string()]);
            let summary = format!("1 error, 0 warnings; {launches} launches checked");
            scope.spawn(move || Run::of(&mut command).expect(1, &[&summary]));
        }
    });
    assert_eq!(std::fs::read_dir(cache.path().join("warpgrind")).unwrap().count(), 1);
}

#[test]
fn the_users_preloads_are_kept() {
    let run = Run::of(warpgrind().args(CPU).args(["printenv", "LD_PRELOAD"]).env("LD_PRELOAD", "libm.so.6"));
    assert!(run.stdout.starts_with("libm.so.6:/"), "{}", run.stdout);
}

#[test]
fn a_cache_that_the_loader_cannot_name_is_avoided() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = warpgrind();
    command.env("XDG_CACHE_HOME", folder.path().join("my cache")).env("TMPDIR", folder.path());
    Run::of(command.args(CPU).arg(scripted_program())).expect(0, &["no kernel ran"]);
}

#[test]
fn auto_takes_the_cpu_without_a_gpu() {
    Run::of(warpgrind().arg(scripted_program()).env("CUDA_VISIBLE_DEVICES", ""))
        .expect(0, &["using the CPU engine, as "]);
}

#[test]
fn auto_takes_a_gpu_and_puts_our_driver_before_the_real_one() {
    let driver = build("libcuda.so.1", &[&fixture("mock_driver.cpp")], "-shared -Xcompiler -fPIC -cudart none");
    let folder = driver.parent().unwrap();
    let run =
        Run::of(warpgrind().args(["printenv", "WARPGRIND_DRIVER", "LD_LIBRARY_PATH"]).env("LD_LIBRARY_PATH", folder));
    run.expect(125, &["using the GPU engine on Mock GPU"]);

    let (real, search_path) = run.stdout.trim_end().split_once('\n').unwrap();
    let (ours, users) = search_path.split_once(':').unwrap();
    assert_eq!((Path::new(real), Path::new(users)), (&*driver.canonicalize().unwrap(), folder));
    assert!(Path::new(ours).join("libcuda.so").is_file());
}

#[test]
fn a_gpu_is_remembered_until_it_is_hidden() {
    let driver = build("libcuda.so.1", &[&fixture("mock_driver.cpp")], "-shared -Xcompiler -fPIC -cudart none");
    let cache = tempfile::tempdir().unwrap();
    let outcomes = ["0", "0", "", "0"].map(|visible| {
        let mut command = warpgrind();
        command.env("LD_LIBRARY_PATH", driver.parent().unwrap()).env("XDG_CACHE_HOME", cache.path());
        let run = Run::of(command.arg("true").env("CUDA_VISIBLE_DEVICES", visible));
        ["the driver starts", "on Mock GPU"].map(|phrase| run.stderr.contains(phrase))
    });
    assert_eq!(outcomes, [[true, true], [false, true], [true, false], [false, true]]);
}

#[test]
fn device_printf_reaches_standard_output() {
    let program = build("printf", &["tests/programs/pass/device_printf_and_math.cu"], crate::USUAL_FLAGS);
    let run = Run::of(warpgrind().args(CPU).arg(program));
    assert_eq!(run.stdout, "text|   -7|2.50  |1099511627776|x|0xff|%|   1|ab|4464\n");
}
