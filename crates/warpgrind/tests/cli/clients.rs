//! However a program is built and reaches CUDA, its overrun is found at its line on both engines.

use std::path::{Path, PathBuf};

use report::Role;

use crate::support::{self, CPU, GPU, Run, warpgrind};
use crate::{OVERRUN, USUAL_FLAGS, build, driver_api_program, fixture};

#[track_caller]
fn check_both(source: &str, program: &[PathBuf]) {
    for engine in [CPU, GPU] {
        support::check(Path::new(source), engine, program);
    }
}

fn library() -> PathBuf {
    build("liboverrun.so", &[OVERRUN], &format!("{USUAL_FLAGS} -DLIBRARY -shared -Xcompiler -fPIC"))
}

#[test]
fn shared_runtime() {
    check_both(OVERRUN, &[build("overrun", &[OVERRUN], &format!("{USUAL_FLAGS} -cudart shared"))]);
}

#[test]
fn machine_code_with_line_info() {
    let program = build("overrun", &[OVERRUN], "-g -lineinfo -gencode arch=compute_90,code=sm_90");
    let (_, report) = Run::with_report(CPU, &[&program]);
    let frames: Vec<_> = report.findings[0].stack.iter().map(|frame| (&*frame.function, frame.line)).collect();
    assert_eq!(frames, [("put(int*, int)", Some(3)), ("count_up", Some(7))]);
    check_both(OVERRUN, &[program]);
}

#[test]
fn driver_api_with_each_kind_of_image() {
    for (name, flags) in [
        ("overrun.ptx", "-ptx -lineinfo"),
        ("overrun.cubin", "-cubin -lineinfo"),
        ("overrun.cubin", "-cubin -G"),
        ("overrun.fatbin", "-fatbin -lineinfo"),
    ] {
        check_both(OVERRUN, &[driver_api_program(), build(name, &[OVERRUN], &format!("-arch=sm_90 {flags}"))]);
    }
}

#[test]
fn linked_library() {
    let library = library();
    let program =
        build("links_library", &[&fixture("links_library.cpp"), library.to_str().unwrap()], "-g -cudart none");
    check_both(OVERRUN, &[program]);
}

#[test]
fn library_that_is_opened_and_closed() {
    check_both(OVERRUN, &[build("opens_library", &[&fixture("opens_library.cpp")], "-g -cudart none -ldl"), library()]);
}

#[test]
fn separate_compilation() {
    let callee = fixture("separate_callee.cu");
    check_both(
        &callee,
        &[build("separate", &[&fixture("separate_kernel.cu"), &callee], &format!("{USUAL_FLAGS} -rdc=true"))],
    );
}

/// Its imports are bound before it starts, which is the harder case.
#[test]
fn kernels_from_nvrtc_and_nvjitlink() {
    let folder = crate::nvidia_libraries();
    let libraries = format!("{folder}/lib/libnvrtc.so.13,{folder}/lib/libnvJitLink.so.13");
    let flags =
        format!("-g -std=c++17 -I{folder}/include -Xlinker={libraries},-rpath,{folder}/lib,--disable-new-dtags,-z,now");
    let program = build("run_time_compilers", &[&fixture("run_time_compilers.cpp")], &flags);
    for (way, engine) in [("cubin", CPU), ("cubin", GPU), ("ptx", CPU), ("linked", GPU), ("lto", CPU)] {
        Run::of(warpgrind().args(engine).arg(&program).arg(way))
            .expect(1, &["error[out-of-bounds]", "fill.cu:2", "1 error, 0 warnings; 1 launch checked"]);
    }
}

#[test]
fn host_code_under_address_sanitizer() {
    check_both(OVERRUN, &[build("overrun", &[OVERRUN], &format!("{USUAL_FLAGS} -Xcompiler -fsanitize=address"))]);
}

#[test]
fn child_of_a_shell() {
    check_both(OVERRUN, &["sh".into(), "-c".into(), r#""$0" | cat"#.into(), build("overrun", &[OVERRUN], USUAL_FLAGS)]);
}

#[test]
fn source_file() {
    Run::of(warpgrind().args(CPU).arg("examples/fill.cu"))
        .expect(1, &["--> examples/fill.cu:6:5", "--> examples/fill.cu:12:5"]);
}

#[test]
fn host_stacks_start_at_the_users_call_however_it_is_optimised() {
    for flags in ["", "-O3", "-O3 -Xcompiler -fno-pie -Xcompiler -no-pie"] {
        let (run, report) = Run::with_report(CPU, &[build("overrun", &[OVERRUN], &format!("{USUAL_FLAGS} {flags}"))]);
        let related = report.findings[0].related.iter();
        let places: Vec<_> =
            related.map(|related| (related.role, &*related.stack[0].function, related.stack[0].line)).collect();
        assert_eq!(
            places,
            [(Role::Allocated, "run", Some(12)), (Role::Launched, "run", Some(13))],
            "{flags}\n{}",
            run.stderr
        );
    }
}

#[test]
fn a_runtime_may_find_out_by_a_failure_that_it_needs_a_context() {
    let program = build("lazy_context", &[&fixture("lazy_context.cpp")], "-g -cudart none -ldl");
    let (run, report) = Run::with_report(GPU, &[&program]);
    assert_eq!((run.status, report.findings.len(), report.copies), (Some(0), 0, 1), "{}", run.stderr);
}
