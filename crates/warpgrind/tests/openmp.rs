//! Programs that clang builds: those in `tests/openmp`, whose README has the rules, and what is said about them.

pub mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use support::{CPU, GPU, Run, warpgrind};

const CUDA_VARIABLE: &str = "TEST_CUDA12";
const USUAL: &[&str] = &["-O2", "-gline-tables-only", "--offload-arch=sm_90"];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    let mut add = |name: String, test: Box<dyn FnOnce() + Send>| {
        let trial = Trial::test(name, move || {
            test();
            Ok(())
        });
        trials.push(trial.with_ignored_flag(std::env::var_os(CUDA_VARIABLE).is_none()));
    };
    for (name, engine) in [("cpu", CPU), ("gpu", GPU)] {
        for verdict in ["fail", "pass"] {
            for entry in fs::read_dir(program(verdict)).unwrap() {
                let source = entry.unwrap().path();
                let title = format!("{verdict}::{}::{name}", source.file_stem().unwrap().display());
                add(title, Box::new(move || support::check(&source, engine, &[build(&source, USUAL)])));
            }
        }
        for source in ["fail/globalized_heap_exhaustion.c", "fail/small_variable_many_teams.c"] {
            add(format!("cures::{source}::{name}"), Box::new(move || each_cure_works(&program(source), engine)));
        }
        add(format!("wording::{name}"), Box::new(move || reports_speak_of_openmp(engine)));
        add(format!("cuda::{name}"), Box::new(move || cuda_is_checked(engine)));
        add(format!("cuda_12::{name}"), Box::new(move || the_calls_of_cuda_12_work(engine)));
    }
    add("stack_limit".into(), Box::new(the_stack_limit_can_be_raised));
    add("without_lto".into(), Box::new(builds_without_link_time_optimisation_are_checked));
    add("host_fallback".into(), Box::new(regions_never_run_on_the_host_in_silence));
    if std::env::var_os(CUDA_VARIABLE).is_none() {
        eprintln!("{CUDA_VARIABLE} is not set, so the tests that need clang are skipped; see scripts/toolchain-openmp");
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn program(name: &str) -> PathBuf {
    support::repository().join("tests/openmp").join(name)
}

fn cuda_path() -> String {
    std::env::var(CUDA_VARIABLE).unwrap()
}

/// Where clang's OpenMP runtime is.
fn library_folder() -> String {
    format!("{}/../..", Run::of(Command::new("clang-19").arg("-print-resource-dir")).stdout.trim())
}

fn clang(source: &Path, flags: &[&str]) -> PathBuf {
    let compiler = if source.extension().is_some_and(|extension| extension == "c") { "clang-19" } else { "clang++-19" };
    let common = [
        source.display().to_string(),
        format!("--cuda-path={}", cuda_path()),
        "-Wno-unknown-cuda-version".into(),
        format!("-Wl,-rpath,{}", library_folder()),
    ];
    let arguments: Vec<&str> = common.iter().map(String::as_str).chain(flags.iter().copied()).collect();
    support::compile(compiler, "program", &arguments)
}

fn build(source: &Path, flags: &[&str]) -> PathBuf {
    let text = fs::read_to_string(source).unwrap();
    clang(source, &[&["-fopenmp", "-foffload-lto"], flags, &support::header(&text, "// clang: ")].concat())
}

fn run(engine: &[&str], executable: PathBuf) -> Run {
    Run::of(warpgrind().args(engine).arg(executable))
}

/// The part of the report in backticks that begins like this.
fn quoted<'a>(report: &'a str, start: &str) -> &'a str {
    let found = report.find(&format!("`{start}")).and_then(|at| report[at + 1..].split('`').next());
    found.unwrap_or_else(|| panic!("`{start}` is missing from:\n{report}"))
}

fn each_cure_works(source: &Path, engine: &[&str]) {
    const SILENT: &str = "0 errors, 0 warnings; 1 launch checked";
    let failed = run(engine, build(source, USUAL));
    failed.expect(1, &["1 error", "the globalized variable `", "the heap holds 8388608 bytes", " threads = "]);

    let (variable, size) = quoted(&failed.stderr, "LIBOMPTARGET_HEAP_SIZE").split_once('=').unwrap();
    let with_room = Run::of(warpgrind().env(variable, size).args(engine).arg(build(source, USUAL)));
    with_room.expect(0, &[SILENT, "is globalized, and came from the device heap"]);

    let flag = quoted(&failed.stderr, "-fopenmp-cuda");
    run(engine, build(source, &[USUAL, &[flag]].concat())).expect(0, &[SILENT]);

    let directive = format!("\n{}", quoted(&failed.stderr, "#pragma"));
    let cured =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{}", engine[1], source.file_name().unwrap().display()));
    fs::write(&cured, fs::read_to_string(source).unwrap().replace("//~ heap-exhausted", &directive)).unwrap();
    let on_stack = run(engine, build(&cured, USUAL));
    on_stack.expect(0, &[SILENT]);
    assert!(!on_stack.stderr.contains("globalized"), "{}", on_stack.stderr);
}

fn reports_speak_of_openmp(engine: &[&str]) {
    let short = run(engine, build(&program("fail/map_too_short.c"), USUAL));
    short.expect(1, &["800-byte section of a `map` clause", "the target region in `main` at map_too_short.c:14 was"]);
    assert!(!short.stderr.contains("libomptarget"), "{}", short.stderr);
    assert!(!short.stderr.contains("dynamic schedules"), "{}", short.stderr);
    run(engine, build(&program("pass/teams_distribute.c"), USUAL)).expect(0, &["table of dynamic schedules"]);
    let others = run(engine, build(&program("fail/mistakes.c"), USUAL));
    others.expect(1, &["16-byte globalized variable", "is a `map` clause missing?", "`target exit data`"]);
}

fn the_stack_limit_can_be_raised() {
    let source = program("recursion.c");
    support::check(&source, CPU, &[build(&source, USUAL)]);
    let variable = quoted(&run(CPU, build(&source, USUAL)).stderr, "LIBOMPTARGET").to_owned();
    Run::of(warpgrind().env(variable, "8192").args(CPU).arg(build(&source, USUAL))).expect(0, &["0 errors"]);
}

fn build_cuda(source: &Path) -> PathBuf {
    clang(source, &[USUAL, &[&format!("-L{}/lib64", cuda_path()), "-lcudart_static"]].concat())
}

fn the_calls_of_cuda_12_work(engine: &[&str]) {
    let source = Path::new("crates/warpgrind/tests/fixtures/cuda_12.cu");
    support::check(source, engine, &[build_cuda(source)]);
}

fn cuda_is_checked(engine: &[&str]) {
    let source = Path::new("tests/programs/fail/device_heap_exhausted.cu");
    let executable = build_cuda(source);
    support::check(source, engine, &[&executable]);
    run(engine, executable).expect(1, &["1048576 bytes × 32 threads", "cudaLimitMallocHeapSize, 50331648)"]);
}

/// Without `-foffload-lto`, the cubin is linked from several objects, and clang must be told where its runtime is.
fn builds_without_link_time_optimisation_are_checked() {
    let runtime = format!("--libomptarget-nvptx-bc-path={}", library_folder());
    for (source, level) in
        [("fail/globalized_heap_exhaustion.c", "-O0"), ("pass/teams_distribute.c", "-O0"), ("fail/mistakes.c", "-O2")]
    {
        let source = program(source);
        support::check(&source, CPU, &[clang(&source, &[level, "-g", "-fopenmp", "--offload-arch=sm_90", &runtime])]);
    }
}

fn regions_never_run_on_the_host_in_silence() {
    let source = program("pass/collapse.c");
    let older = || build(&source, &["-O2", "-gline-tables-only", "--offload-arch=sm_80"]);
    run(CPU, older()).expect(0, &["2 launches checked"]);
    run(&["--arch", "90"], older()).expect(125, &["would run on the host", "--offload-arch=sm_90"]);
    for (variable, value) in [("OMP_TARGET_OFFLOAD", "disabled"), ("OMP_DEFAULT_DEVICE", "1")] {
        Run::of(warpgrind().env(variable, value).args(CPU).arg(older())).expect(125, &["OMP_TARGET_OFFLOAD"]);
    }
    run(CPU, clang(&source, &["-fopenmp"])).expect(125, &["--offload-arch"]);
    run(CPU, build(&source, &["-O2", "--offload-arch=sm_90"])).expect(125, &["-gline-tables-only"]);
}
