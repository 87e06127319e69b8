//! `warpgrind debug`: transcripts of its commands, its prompt in a terminal, and its adapter under a client library.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use report::Kind;

use crate::support::{self, CPU, GPU, Report, Run, warpgrind};
use crate::{USUAL_FLAGS, build, driver_api_program, fixture};

const FIXTURES: &str = "crates/warpgrind/tests/fixtures/debug/";

fn kernels() -> PathBuf {
    build("kernels", &[&fixture("debug/kernels.cu")], "-g -G -arch=sm_90")
}

fn debug(commands: &[&str]) -> Command {
    let mut command = warpgrind();
    command.args(["debug", "--batch"]).args(commands.iter().flat_map(|command| ["--ex", command]));
    command
}

/// Runs commands that are separated by `;`, and compares all that is printed with a snapshot.
#[track_caller]
fn transcript(name: &str, program: &[impl AsRef<OsStr>], script: &str) {
    let lines: Vec<_> =
        script.split(';').map(str::trim).flat_map(|own| [format!("echo (warpgrind) {own}"), own.into()]).collect();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut child = debug(&lines.iter().map(String::as_str).collect::<Vec<_>>())
        .args(program)
        .stderr(writer.try_clone().unwrap())
        .stdout(writer)
        .spawn()
        .unwrap();
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    let text = format!("{}{}", text.replace(FIXTURES, ""), child.wait().unwrap());
    let filters =
        vec![("0x[0-9a-f]{11,}", "0x…"), (r"process \d+", "process N"), (r"(Starting program:) \S+", "$1 PROGRAM")];
    insta::with_settings!({filters => filters, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(format!("debug_{name}"), text);
    });
}

#[test]
fn values_and_types() {
    let script = "break kernels.cu:45; run; info args; info locals; print item; print/x item.low; p item.parity == Parity::Odd;
        p &tile[1][2]; p tile[0][1]@4; p $5[1] + $[2]; p *upper@4; p scratch; p *(unsigned char *)&scale[0]@4; p counter * scale[0];
        p label; p *out; p out + 512; p out[512]; p (Tagged *)&item; p *$; p sizeof(Item); p threadIdx; p blockDim.x;
        ptype item; ptype Parity; whatis tile; whatis &tile[0]; whatis i / 2.0f; x/4dw upper; x/2xb &item; x; x/s label; x/3fw 0x400;
        set var sum = 42; p item.weights[1] = 0.25; p sum; p item.weights; set print pretty; p item; set print elements 3; p tile; lanes item.parity == Parity::Even && i < 3;
        shared; info registers $r1 %tid; p nothing; p item.nothing; p twice(1); x/4q out; lanes nothing; p &sum; watch sum";
    transcript("values", &[kernels()], script);
}

#[test]
fn stepping_and_frames() {
    let script = "start; next 4; display sum; n; step; s; backtrace; info locals; up; down; finish; until; u; undisplay; list; list; list -;
        list factorial; until 45; next; info threads; thread 1; step; step; step; step; step; bt; frame 2; info frame; down; finish; bt full 1;
        thread 0; lanes sum; step; step; p item; p step; up; up; down 9; frame 7; stepi; nexti; disassemble; finish; next 9";
    transcript("stepping", &[kernels()], script);
}

#[test]
fn breakpoints_and_focus() {
    let script = "break tour; break kernels.cu:41 if i == 130 && j > 0; tbreak twice; break nowhere; break -1; break 41 if;
        info breakpoints; run; disable 1; continue; ignore 2 1; c; info breakpoints; p j; thread 3; p i; block 1; p i; info threads; info kernel;
        cuda block 0 thread (5,0,0); cuda warp 1 lane 2; thread; thread 256; block 0,1; clear 41; break +2; condition 5 nothing; c; delete;
        delete 9; enable; watch tile[1][3]; watch out[259] if i > 0; rwatch counter; c; c; delete 7; c; block 0; c; c";
    transcript("breakpoints", &[kernels()], script);
}

#[test]
fn findings_stop_before_the_access() {
    let script =
        "run mistakes; p value; p is_shifted; p &data[threadIdx.x + shift]; block 0; c; p data[mirrored]; next; p data[mirrored];
        c; bt; c; bt; c";
    transcript("findings", &[kernels()], script);
}

#[test]
fn lines_alone() {
    let program = build("kernels", &[&fixture("debug/kernels.cu")], USUAL_FLAGS);
    let script = "break kernels.cu:45; run; info locals; p i; p counter; x/4fw &tile; p ((float *)tile)[130]; next; stepi; info registers $ctaid;
        break factorial; c; next; info registers; p $r1; bt; kill";
    transcript("lines_alone", &[program], script);
}

#[test]
fn the_program_comes_and_goes() {
    let script = "p 6 * 7; continue; bt; frobnicate; di; info nothing; help step; run tour 3; run abort; break 66; run wait; step; step; info threads; delete; kill; break atomicAdd if val; break 68; run;
        run; kill; kill; delete; run echo < Cargo.toml; quit; p 1";
    transcript("lifecycle", &[kernels()], script);
}

#[test]
fn numba() {
    let script = "break optimized; tbreak arrays.py:25; run; next; next; next; x/2dg &mirror; block 1; p blockIdx.x;
        x/2dg &mirror; info breakpoints; delete 1; c; info args; next; p changing; next; p changing;
        whatis changing; p total; break 30 if j == 2 and i == 3; c; step; bt; next; info locals; finish; until 34; info locals; p matrix[1, 2];
        p matrix[-1]; p matrix[8]; p matrix.shape; p column[2]; p column.data; p &own[1]; p pair[1]; p/r tile; ptype tile; x/4fw tile; lanes low[i] + i;
        shared; thread 5; p cuda.threadIdx.x; info threads; up; list; watch matrix[3, 1]; c; c; p i; frame; c";
    transcript("numba", &[support::python(), fixture("debug/arrays.py").into()], script);
}

#[test]
fn a_shared_pointer_is_followed_whatever_its_address_class() {
    let script = "run; print mirror[0]; print *mirror.data; p mirror.data; c; print mirror[0]; print *mirror.data; whatis mirror.data";
    transcript("shared_pointer", &[support::python(), fixture("debug/shared_pointer.py").into()], script);
    let program = [driver_api_program(), fixture("debug/address_classes.ptx").into(), "classes".into()];
    transcript("address_classes", &program, "run; p *view.data; p *offset; p offset[1]; p *(@shared int *)0x400; next");
}

#[test]
fn a_finding_counts_once_and_outlives_its_kernel() {
    let counts = |commands: &[&str]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut command = debug(commands);
        Run::of(
            command
                .args(["--check", "memory", "--error-exitcode", "9", "--report"])
                .arg(file.path())
                .arg(kernels())
                .arg("mistakes"),
        )
        .expect(9, &[]);
        let report: Report = serde_json::from_reader(file).unwrap();
        report.findings.iter().map(|finding| (finding.kind, finding.count)).collect::<Vec<_>>()
    };
    assert_eq!(counts(&["run"]), [(Kind::OutOfBounds, 4)]);
    assert_eq!(counts(&["run", "c", "c", "c"]), [(Kind::OutOfBounds, 4), (Kind::InvalidFree, 1)]);
}

/// These programs' threads wait for each other, and their builds are shared with the test of all programs.
#[test]
fn stepping_changes_no_verdict() {
    let commands = ["start", "next 6", "block 1", "step 8", "thread 33", "next 4"].into_iter().chain(["continue"; 8]);
    let options = commands.chain(["print 0"]).flat_map(|command| ["--ex", command]);
    let options: Vec<&str> = ["debug", "--batch"].into_iter().chain(options).collect();
    for name in ["pass/spin_lock", "pass/barriers_of_every_kind", "fail/missing_syncwarp", "fail/overrun_through_calls"]
    {
        let source = support::repository().join(format!("tests/programs/{name}.cu"));
        let program = support::nvcc("program", &["-std=c++17", "-g", "-arch=sm_90", "-G", source.to_str().unwrap()]);
        support::check(&source, &options, &[program]);
    }
}

#[test]
fn the_command_line() {
    Run::of(debug(&["run"]).arg(kernels()).args(["tour", "3"])).expect(3, &[]);
    Run::of(debug(&["start", "p nothing"]).arg(kernels())).expect(1, &["No symbol \"nothing\""]);
    Run::of(debug(&["run"]).arg("./no-such-program")).expect(125, &["cannot run `./no-such-program`"]);
    Run::of(debug(&[]).args(["--engine", "gpu", "app"])).expect(125, &["CPU engine only"]);
    Run::of(&mut debug(&[])).expect(125, &["<PROGRAM>"]);
    Run::of(warpgrind().args(CPU).args(["--", "debug"])).expect(125, &["cannot run `debug`"]);

    // gdb's spelling, and a kernel in a child of the program.
    let options =
        ["debug", "-q", "-batch", "--seed", "1", "-ex", "break 50 if i == 300", "-ex", "run", "-ex", "p sum", "--args"];
    let run = Run::of(warpgrind().args(options).args(["sh", "-c", "\"$0\"; echo after"]).arg(kernels()));
    run.expect(0, &[]);
    assert!(run.stdout.ends_with("$1 = 6\n"), "{}", run.stdout);
}

#[test]
fn without_the_debugger_a_breakpoint_is_noted_once() {
    let program =
        build("breakpoint_without_debugger", &["tests/programs/pass/breakpoint_without_debugger.cu"], USUAL_FLAGS);
    for engine in [CPU, GPU] {
        let run = Run::of(warpgrind().args(engine).arg(&program));
        run.expect(0, &["breakpoint_without_debugger.cu:3"]);
        assert_eq!(run.stderr.matches("hit a breakpoint").count(), 1, "{}", run.stderr);
    }
}

#[track_caller]
fn drive(script: &str) {
    let (state, model) = (tempfile::tempdir().unwrap(), warpgrind());
    let mut command = Command::new(support::python());
    command
        .arg(Path::new(FIXTURES).join(script))
        .arg(model.get_program())
        .arg(kernels())
        .current_dir(support::repository());
    command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Run::of(command.env("XDG_STATE_HOME", state.path()).env("TERM", "xterm")).expect(0, &[]);
}

#[test]
fn the_prompt_in_a_terminal() {
    drive("terminal.py");
}

#[test]
fn the_adapter_under_a_client_library() {
    drive("editor.py");
}
