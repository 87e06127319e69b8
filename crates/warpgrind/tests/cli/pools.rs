//! The header for pools, and the hint that one is needed. What marks find is in `tests/programs`.

use std::fs;
use std::process::Command;

use crate::support::{CPU, GPU, Run, warpgrind};
use crate::{USUAL_FLAGS, build, fixture};

const HINT: &str = "a pool may be hiding errors";

#[test]
fn an_allocation_that_is_used_like_a_pool_earns_a_hint_until_it_is_marked() {
    let program = build("slices", &[&fixture("slices.cu"), "-Iinclude"], USUAL_FLAGS);
    for engine in [CPU, GPU] {
        let run = |arguments: &[&str]| Run::of(warpgrind().args(engine).arg(&program).args(arguments));
        run(&["20"]).expect(0, &[HINT, "1048576 bytes", "slices.cu:10"]);
        for quiet in [run(&["4"]), run(&["20", "marked"])] {
            quiet.expect(0, &["0 errors"]);
            assert!(!quiet.stderr.contains(HINT), "{}", quiet.stderr);
        }
    }
}

#[test]
fn the_printed_header_is_plain_c_and_does_nothing_without_warpgrind() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("warpgrind.h"), Run::of(warpgrind().arg("--print-header")).stdout).unwrap();
    let source =
        "#include \"warpgrind.h\"\nint main(void) { char own; return warpgrind_mark_allocated(&own, 1) != &own; }\n";
    fs::write(folder.path().join("main.c"), source).unwrap();
    for marks in ["-DMARKS", "-DWARPGRIND_NO_MARKS"] {
        let flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", marks, "main.c", "-ldl", "-o", "main"];
        Run::of(Command::new("gcc").current_dir(&folder).args(flags)).expect(0, &[]);
        Run::of(&mut Command::new(folder.path().join("main"))).expect(0, &[]);
    }
}
