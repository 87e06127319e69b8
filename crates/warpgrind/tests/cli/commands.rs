//! `explain`, `doctor` and `completions`, and the recipes in the manual.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use report::Kind;

use crate::formats::{bugs, optional_tool, read_json};
use crate::support::{self, CPU, Run, warpgrind};
use crate::{OVERRUN, USUAL_FLAGS, build, fixture};

#[track_caller]
fn printed(command: &mut Command, phrases: &[&str]) -> String {
    let run = Run::of(command);
    run.expect(0, &[]);
    for phrase in phrases {
        assert!(run.stdout.contains(phrase), "{phrase:?} is missing from:\n{}", run.stdout);
    }
    run.stdout
}

/// The example that `explain` prints, as it is before its cure or after.
fn example(kind: Kind, left_out: char) -> String {
    let entry = printed(warpgrind().args(["explain", &kind.to_string()]), &[]);
    let lines = entry.lines().filter_map(|line| line.strip_prefix("    ")).filter(|line| !line.starts_with(left_out));
    lines.map(|line| format!("{}\n", &line[1..])).collect()
}

#[test]
fn each_explanation_has_an_example_of_its_kind_and_a_cure_that_works() {
    let (mut source, mut calls) = ("#include <cuda_pipeline.h>\n#include <cstring>\n".to_owned(), String::new());
    for (index, kind) in Kind::ALL.into_iter().enumerate() {
        for (version, left_out) in [("bug", '+'), ("cure", '-')] {
            source += &format!("namespace {version}{index} {{\n{}}}\n", example(kind, left_out));
            calls += &format!("if (!strcmp(words[1], \"{version} {kind}\")) {version}{index}::run(data);\n");
        }
    }
    source += &format!(
        "int main(int, char **words) {{\nint *data;\ncudaMalloc(&data, 4000);\ncudaMemset(data, 0, 4000);\n{calls}\
         cudaDeviceSynchronize();\ncudaFree(data);\n}}\n"
    );
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kinds.cu");
    fs::write(&path, source).unwrap();
    let program = build("kinds", &[path.to_str().unwrap()], USUAL_FLAGS);

    let mut wrong = String::new();
    for kind in Kind::ALL {
        for (version, expected) in [("bug", &[kind][..]), ("cure", &[])] {
            let limit: &[&str] = if expected == [Kind::Timeout] { &["--timeout", "1"] } else { &[] };
            let command = [program.to_str().unwrap(), &format!("{version} {kind}")];
            let (run, report) = Run::with_report(&[CPU, limit].concat(), &command);
            let mut found: Vec<_> = report.findings.iter().map(|finding| finding.kind).collect();
            found.dedup();
            if found != expected || (expected.is_empty() && run.status != Some(0)) {
                wrong += &format!("the {version} of {kind}:\n{}\n", run.stderr);
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn explain_lists_the_kinds_and_refuses_others() {
    printed(warpgrind().arg("explain"), &["out-of-bounds        An access leaves", "stream-race "]);
    Run::of(warpgrind().args(["explain", "data-rac"])).expect(125, &["similar value exists: 'data-race'"]);
}

#[test]
fn a_program_named_like_a_command_runs_after_two_dashes() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["explain", "doctor", "completions", "debug"] {
        symlink(bugs(), folder.path().join(name)).unwrap();
        Run::of(warpgrind().env("PATH", folder.path()).args(["--", name, "race"])).expect(1, &["error[data-race]"]);
    }
}

#[test]
fn bash_completes_options_commands_and_kinds() {
    for (line, expected) in
        [("--repo", "--report"), ("doct", "doctor"), ("explain data-", "data-race"), ("debug --bat", "--batch")]
    {
        let script = format!(
            "source <(\"$0\" completions bash); COMP_WORDS=(warpgrind {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _warpgrind warpgrind \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[0]}}\""
        );
        assert_eq!(
            printed(Command::new("bash").args(["-c", &script]).arg(warpgrind().get_program()), &[]).trim(),
            expected
        );
    }
    for shell in ["zsh", "fish"] {
        printed(warpgrind().args(["completions", shell]), &["error-exitcode", "doctor"]);
    }
}

#[test]
fn doctor_says_what_the_machine_has() {
    let empty = tempfile::tempdir().unwrap();
    let mut bare = warpgrind();
    bare.arg("doctor").env("PATH", empty.path()).env_remove("CUDA_HOME").env("CUDA_VISIBLE_DEVICES", "");
    printed(
        &mut bare,
        &["GPU             none: ", "Engine          cpu", "nvcc            not found", "Python          not found"],
    );

    let driver = build("libcuda.so.1", &[&fixture("mock_driver.cpp")], "-shared -Xcompiler -fPIC -cudart none");
    let path = format!("{}:{}", support::python().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut full = warpgrind();
    full.arg("doctor").env("PATH", path).env("LD_LIBRARY_PATH", driver.parent().unwrap());
    printed(
        &mut full,
        &["Mock GPU, sm_88", "for CUDA 12.4, at /", "Engine          gpu", "/nvcc\n", "numba-cuda 0.", "torch 2."],
    );
}

#[test]
fn doctor_says_which_kernels_can_be_checked_and_what_to_add() {
    let empty = tempfile::tempdir().unwrap();
    let doctor = |binary: &Path, phrases: &[&str]| {
        printed(warpgrind().env("PATH", empty.path()).arg("doctor").arg(binary), phrases)
    };
    let overrun = |flags| build("overrun", &[OVERRUN], flags);
    doctor(&bugs(), &["3 kernels can be checked, with source lines", "poke(int*, int)", "needs no change"]);
    doctor(&overrun("-g -lineinfo -gencode arch=compute_90,code=sm_90"), &["1 kernel can be checked, with source"]);
    doctor(&overrun("-g -arch=sm_90"), &["without source lines:\n    count_up", "add `-lineinfo`"]);
    doctor(&overrun("-lineinfo -arch=sm_90"), &["add `-g`"]);
    doctor(
        &overrun("-gencode arch=compute_90,code=sm_90"),
        &["for lack of PTX:\n    count_up", "add `-lineinfo`, which keeps the PTX"],
    );
    doctor(&build("overrun.ptx", &[OVERRUN], "-arch=sm_90 -ptx -lineinfo"), &["count_up"]);

    doctor(&overrun("-arch=sm_90 -Xlinker -s"), &["do not strip it"]);
    let parts = ["separate_kernel.cu", "separate_callee.cu"].map(fixture);
    doctor(&build("separate", &[&parts[0], &parts[1]], &format!("{USUAL_FLAGS} -rdc=true")), &["needs no change"]);

    let library = build("liboverrun.so", &[OVERRUN], &format!("{USUAL_FLAGS} -DLIBRARY -shared -Xcompiler -fPIC"));
    let program =
        build("links_library", &[&fixture("links_library.cpp"), library.to_str().unwrap()], "-g -cudart none");
    doctor(&program, &["no kernels in the file itself", "liboverrun.so\n  1 kernel can be checked"]);

    for (file, reason) in [("README.md", "neither a binary"), ("missing", "No such file"), ("docs", "not a file")] {
        Run::of(warpgrind().env("PATH", empty.path()).args(["doctor", file])).expect(125, &[reason]);
    }
}

#[test]
fn the_ctest_recipe_fails_the_guilty_test_and_leaves_its_reports() {
    let Some(cmake) = optional_tool("TEST_CMAKE") else { return };
    let manual = fs::read_to_string(support::repository().join("docs/ci.md")).unwrap();
    let recipe = manual.split("```").find_map(|block| block.strip_prefix("cmake\n")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let target = |name: &str, arguments: &str| {
        let script = folder.path().join(name);
        fs::write(&script, format!("#!/bin/sh\nexec {} {arguments}\n", bugs().display())).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        format!("add_executable({name} IMPORTED)\nset_property(TARGET {name} PROPERTY IMPORTED_LOCATION {script:?})\n")
    };
    let targets = target("test_scan", "") + &target("test_sort", "race");
    let project = format!("cmake_minimum_required(VERSION 3.18)\nproject(demo NONE)\n{targets}{recipe}");
    fs::write(folder.path().join("CMakeLists.txt"), project).unwrap();

    let tools = format!("-DCMAKE_PROGRAM_PATH={}", Path::new(warpgrind().get_program()).parent().unwrap().display());
    printed(Command::new(&cmake).current_dir(&folder).args(["-B", "build", &tools]), &[]);
    let mut ctest = Command::new(cmake.with_file_name("ctest"));
    ctest.current_dir(folder.path().join("build")).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    let run = Run::of(ctest.args(["-L", "warpgrind", "--output-on-failure"]));
    assert!(
        run.stdout.contains("1 tests failed out of 2") && run.stdout.contains("error[data-race]"),
        "{}",
        run.stdout
    );
    let results =
        |name| read_json(&folder.path().join(format!("build/warpgrind/{name}.sarif")))["runs"][0]["results"].clone();
    assert_eq!(["test_scan", "test_sort"].map(|name| results(name).as_array().unwrap().len()), [0, 1]);
}
