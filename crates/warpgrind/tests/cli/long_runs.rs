//! Kernels that run for long or for ever, and runs with very many launches or guilty threads.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use report::{Finding, Frame, Kind, Role};

use crate::support::{CPU, GPU, Report, Run, repository, warpgrind};
use crate::{USUAL_FLAGS, build, fixture};

pub fn program() -> PathBuf {
    build("stress", &[&fixture("stress.cu")], USUAL_FLAGS)
}

/// The line of the fixture that ends in this comment.
fn line_of(comment: &str) -> Option<u32> {
    let text = fs::read_to_string(repository().join(fixture("stress.cu"))).unwrap();
    (1..).zip(text.lines()).find(|(_, line)| line.ends_with(&format!("// {comment}"))).map(|(number, _)| number)
}

pub fn stress(engine: &[&str], options: &[&str], arguments: &[&str]) -> (Run, Report) {
    let program = program();
    Run::with_report(&[engine, options].concat(), &[&[program.to_str().unwrap()], arguments].concat())
}

fn related(finding: &Finding, role: Role) -> (&Frame, &str) {
    let related = finding.related.iter().find(|related| related.role == role).unwrap();
    (&related.stack[0], &related.message)
}

#[test]
fn a_timeout_says_where_the_threads_are_and_what_they_have_done() {
    // The CPU engine's run lasts long enough for a progress line, which must stay out of the pipe.
    for (engine, limit) in [(CPU, "1.5"), (GPU, "200ms")] {
        let (run, report) = stress(engine, &["--timeout", limit], &["endless"]);
        run.expect(1, &["error[timeout]: `endless(int*, unsigned int)` was still running after", "32 other threads"]);
        assert!(!run.stderr.contains(['\x1b', '\r']) && run.stdout == "begun\n", "{}{}", run.stdout, run.stderr);

        let [overrun, timeout] = &report.findings[..] else { panic!("{}", run.stderr) };
        assert_eq!((overrun.kind, overrun.stack[0].line), (Kind::OutOfBounds, line_of("overrunning")));
        assert_eq!((timeout.kind, timeout.count, timeout.stack[0].line), (Kind::Timeout, 96, line_of("rising")));
        assert!(timeout.label.starts_with("64 threads, (0..=63,0,0)"), "{}", timeout.label);
        let (others, who) = related(timeout, Role::Waiting);
        assert!(others.line == line_of("falling") && who.starts_with("32 threads"), "{}", run.stderr);
        assert_eq!(related(timeout, Role::Launched).0.line, line_of("launching"));
    }
}

#[test]
fn a_timeout_ends_a_loop_of_barriers_in_a_graph() {
    for engine in [CPU, GPU] {
        let (run, report) = stress(engine, &["--timeout", "0.1"], &["graph"]);
        run.expect(1, &["`meeting(unsigned int)` was still running"]);
        assert_eq!(report.findings[0].stack[0].line, line_of("meeting"));
    }
}

#[test]
fn a_timeout_ends_a_program_that_waits_for_input() {
    stress(CPU, &["--timeout", "0.1"], &["meeting"]).0.expect(1, &["`meeting(unsigned int)` was still running"]);
}

#[test]
fn a_timeout_names_the_launch_of_an_unchecked_kernel() {
    let (run, report) = stress(GPU, &["--timeout", "0.1", "--check", "none"], &["endless"]);
    run.expect(1, &["`endless(int*, unsigned int)` was still running", "no thread said where it is"]);
    assert_eq!(report.findings[0].stack[0].line, line_of("launching"));
}

#[test]
fn the_time_between_kernels_does_not_count() {
    for engine in [CPU, GPU] {
        stress(engine, &["--timeout", "0.5"], &["idle"]).0.expect(0, &["2 launches checked"]);
    }
}

#[test]
fn a_timeout_must_be_a_time() {
    for bad in ["soon", "-1", "inf", "5d"] {
        Run::of(warpgrind().arg(format!("--timeout={bad}")).arg("true")).expect(125, &["a number of seconds"]);
    }
}

#[test]
fn a_terminal_gets_a_progress_line_that_is_erased_before_other_text() {
    let (mut screen, terminal) = terminal();
    let mut command = warpgrind();
    command.args(CPU).args(["--color", "never", "--timeout", "1.6"]).arg(program()).arg("endless").env("TERM", "xterm");
    let mut child = command.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    // A terminal that nobody holds gives an error in place of its end.
    _ = screen.read_to_end(&mut bytes);
    assert_eq!(child.wait().unwrap().code(), Some(1));

    let text = String::from_utf8(bytes).unwrap();
    assert!(text.contains("running `endless(int*, unsigned int)` for 1 s, block 1 of 1"), "{text:?}");
    // What follows each return of the cursor draws the line anew, or erases it.
    let is_clean = |after: &str| after.starts_with("\x1b7") || after.starts_with("\x1b[K");
    assert!(text.split("\x1b8").skip(1).all(is_clean), "{text:?}");
    assert!(text.contains("error[out-of-bounds]") && text.contains("error[timeout]"), "{text:?}");
}

/// Both ends of a new pseudo-terminal: the screen's, and the program's.
fn terminal() -> (File, File) {
    let [mut screen, mut terminal] = [0; 2];
    // SAFETY: the call may leave out name, settings and size, and on success gives two descriptors that are ours alone.
    unsafe {
        assert_eq!(
            libc::openpty(&mut screen, &mut terminal, std::ptr::null_mut(), std::ptr::null(), std::ptr::null()),
            0
        );
        // The processes of other tests must not keep them open.
        _ = [screen, terminal].map(|own| libc::fcntl(own, libc::F_SETFD, libc::FD_CLOEXEC));
        (File::from_raw_fd(screen), File::from_raw_fd(terminal))
    }
}

#[test]
fn the_findings_of_a_running_kernel_outlive_the_program() {
    for (engine, signal, name) in
        [(CPU, libc::SIGINT, "SIGINT"), (CPU, libc::SIGKILL, "SIGKILL"), (GPU, libc::SIGSEGV, "SIGSEGV")]
    {
        let folder = tempfile::tempdir().unwrap();
        let report = folder.path().join("report.json");
        let mut command = warpgrind();
        command.args(engine).arg("--report").arg(&report).arg(program()).arg("endless").env("TMPDIR", folder.path());
        let mut child = command.process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let program = loop {
            assert!(child.try_wait().unwrap().is_none());
            match process_with_unfinished_findings(folder.path()) {
                Some(program) => break program,
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        };
        // Ctrl-C goes to the whole group.
        let target = if signal == libc::SIGINT { -(child.id() as i32) } else { program };
        // SAFETY: `kill` touches no memory, and neither process ends by itself.
        unsafe { libc::kill(target, signal) };

        let output = child.wait_with_output().unwrap();
        let run = Run {
            status: output.status.code(),
            stdout: String::new(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        };
        run.expect(1, &["error[out-of-bounds]", "before its kernel was done", &format!("killed by {name}")]);
        let report: Report = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();
        assert_eq!(report.findings[0].stack[0].line, line_of("overrunning"));
        assert_eq!(related(&report.findings[0], Role::Launched).0.line, line_of("launching"));
    }
}

fn process_with_unfinished_findings(temporary: &Path) -> Option<i32> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut posts = entries(temporary).flat_map(|run| entries(&run.path().join("unfinished")));
    posts.find_map(|post| post.file_name().to_str()?.split_once('-')?.1.parse().ok())
}

/// `STRESS_SCALE=25` gives a million launches, and ten million guilty threads.
#[test]
fn memory_stays_flat() {
    let scale: u64 = std::env::var("STRESS_SCALE").map_or(1, |scale| scale.parse().unwrap());
    // The history of launches is full after the smaller count.
    let cases =
        [("launches", 10_000, 40_000), ("guilty-launches", 10_000, 40_000), ("guilty-threads", 102_400, 400_000)];
    for engine in [CPU, GPU] {
        for (mode, few, many) in cases.into_iter().skip(usize::from(scale == 1)) {
            let [before, after] = [few, many * scale].map(|count| {
                let (run, report) = stress(engine, &[], &[mode, &count.to_string(), "sizes"]);
                let found: u64 = report.findings.iter().map(|finding| finding.count).sum();
                assert_eq!(found, if mode == "launches" { 0 } else { count }, "{}", run.stderr);
                run.stdout.split_whitespace().map(|size| size.parse().unwrap()).collect::<Vec<u64>>()
            });
            println!("{engine:?} {mode}: from {before:?} to {after:?} KiB");
            for (index, (what, slack)) in
                [("program", 2048), ("command", 2048), ("run directory", 4)].iter().enumerate()
            {
                assert!(
                    after[index] <= before[index] + slack,
                    "the {what} grew: {engine:?} {mode} {before:?} {after:?}"
                );
            }
        }
    }
}
