//! The text that the rewriter makes of the small kernels in `tests/kernels`. The programs in the repository's
//! `tests/programs` show that it runs.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use gpu::rewrite::{Coverage, Error, Request, Rewritten, Target, marker, rewrite};
use host::Checks;

/// What linking leaves of a call whose unit declares a result that the function does not have.
const VOID: &str = ".version 8.0\n.target sm_90\n.address_size 64\n.func nothing() { ret; }
    .entry k() { .reg .b64 a; .param .b64 result; call.uni (result), nothing, (); ld.param.b64 a, [result]; }";

const LOOPS: &str = ".version 8.0\n.target sm_90\n.address_size 64\n.func spin() { AGAIN: bra AGAIN; }
    .entry k() { .reg .pred p; .reg .b64 a; { .reg .b32 r; AGAIN: ld.u32 r, [a]; @p bra AGAIN; } call spin, (); }";

fn rewrite_text(text: String) -> Result<Rewritten, Error> {
    rewrite_with(text, Checks::MEMORY)
}

fn rewrite_with(text: String, checks: Checks) -> Result<Rewritten, Error> {
    let module = Arc::new(ptx::Module::parse(text).unwrap());
    let kernels: Vec<_> = module.kernels().map(|kernel| (kernel, 32)).collect();
    rewrite(&Request {
        module: &module,
        kernels: &kernels,
        functions: &[],
        checks,
        // With every check on, the assembler is also shown the code for `--timeout`.
        can_halt: checks == Checks::ALL,
        coverage: &Coverage::Everything,
        target: Target { arch: 90, driver_version: 13000 },
    })
}

fn source(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/kernels/{name}.ptx"))).unwrap()
}

fn kernel(name: &str) -> Rewritten {
    rewrite_text(source(name)).unwrap()
}

/// The definitions of the program's own functions.
fn without_runtime(text: &str) -> String {
    let definitions = text.split_inclusive("\n}\n").filter_map(|part| {
        let opening = part.find("\n{\n")?;
        Some(&part[part[..opening].rfind(";\n").map_or(0, |end| end + 2)..])
    });
    definitions
        .filter(|definition| {
            !definition.lines().take(1).any(|line| line.contains(") __wg_") || line.starts_with(".func __wg_"))
        })
        .collect()
}

#[test]
fn snapshots() {
    for name in ["merged", "staged", "handed", "collective"] {
        insta::assert_snapshot!(name, without_runtime(&kernel(name).text));
    }
}

#[test]
fn the_assembler_accepts_every_kernel() {
    if Command::new("ptxas").arg("--version").output().is_err() {
        return eprintln!("skipped: this test needs ptxas on PATH");
    }
    let folder = tempfile::tempdir().unwrap();
    let names = ["merged", "staged", "handed", "collective", "unusual", "watched"];
    let race = Checks { race: true, ..Checks::MEMORY };
    let checked = names.into_iter().flat_map(|name| [Checks::MEMORY, race, Checks::ALL].map(|checks| (name, checks)));
    let texts = checked.map(|(name, checks)| (name, rewrite_with(source(name), checks).unwrap().text));
    let texts = texts
        .chain([Checks::MEMORY, Checks::ALL].map(|checks| ("void", rewrite_with(VOID.into(), checks).unwrap().text)));
    let loops = rewrite_with(LOOPS.into(), Checks::ALL).unwrap().text;
    assert!(loops.contains("%wg_turns") && !rewrite_text(LOOPS.into()).unwrap().text.contains("%wg_turns"));
    for (name, text) in texts.chain([("marker", marker().unwrap()), ("loops", loops)]) {
        fs::write(folder.path().join("in.ptx"), text).unwrap();
        let done = Command::new("ptxas").args(["-arch=sm_90", "in.ptx"]).current_dir(&folder).output().unwrap();
        assert!(done.status.success(), "{name}: {}", String::from_utf8_lossy(&done.stderr));
    }
}

#[test]
fn records_are_exchanged_whole_where_the_target_can() {
    let exchanges = |version: &str, target: &str| {
        let text = format!(
            ".version {version}\n.target {target}\n.address_size 64\n
            .entry k() {{ .reg .b64 a; .reg .b32 r; ld.global.u32 r, [a]; st.global.u32 [a+4], r; }}"
        );
        let text = rewrite_with(text, Checks::ALL).unwrap().text;
        ["exch.b128", "exch.b64"].map(|form| text.contains(form))
    };
    assert_eq!(exchanges("8.3", "sm_90"), [true, false]);
    assert_eq!([exchanges("8.2", "sm_90"), exchanges("8.3", "sm_80")], [[false, true]; 2]);
}

#[test]
fn only_the_routines_that_are_called_are_included() {
    let has = |name, routine: &str| kernel(name).text.contains(routine);
    assert!(has("handed", "__wg_resolve") && !has("merged", "__wg_resolve") && !has("handed", "malloc"));
}

#[test]
fn a_path_leads_from_a_callee_back_to_the_kernel() {
    let stack = kernel("handed").sites.stack(0, 0);
    assert_eq!(stack.iter().map(|frame| frame.function.as_str()).collect::<Vec<_>>(), ["first", "handed"]);
}

#[test]
fn what_cannot_be_checked_is_named() {
    let reason = |declaration: &str, code: &str| {
        let text = format!(
            ".version 8.1\n.target sm_90\n.address_size 64\n{declaration}\n.entry k() {{ .reg .b64 a; {code} }}"
        );
        rewrite_text(text).unwrap_err().to_string()
    };
    assert_eq!(reason("", "multimem.st.b64 [a], a;"), "the GPU engine cannot check `multimem.st.b64`");
    assert_eq!(reason(".extern .func elsewhere();", "call elsewhere, ();"), "it calls `elsewhere`, which has no PTX");
    assert_eq!(reason(".entry child() { ret; }", "mov.u64 a, child;"), "it launches kernels from the device");
}

#[test]
fn a_large_debug_function_has_no_inline_tests() {
    let branches = |target: &str| {
        let loads = "ld.u64 a, [a];".repeat(100);
        let text = format!(".version 8.1\n.target {target}\n.address_size 64\n.entry k() {{ .reg .b64 a; {loads} }}");
        without_runtime(&rewrite_text(text).unwrap().text).contains("bra ")
    };
    assert!(branches("sm_90") && !branches("sm_90, debug"));
}
