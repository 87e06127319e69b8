//! Python programs: their frames, their start-up, their clients' caches, and pytest.

use std::fs;
use std::path::Path;
use std::process::Command;

use report::{Frame, Role};

use crate::fixture;
use crate::support::{self, CPU, GPU, Run};

fn python(engine: &[&str]) -> Command {
    let mut command = support::warpgrind();
    command.args(engine).arg(support::python());
    command
}

fn pytest(engine: &[&str], arguments: &[&str]) -> Run {
    let options = ["-m", "pytest", "-p", "no:cacheprovider", "-rA", &fixture("python/suite.py")];
    Run::of(python(engine).args(options).args(arguments))
}

fn write(folder: &Path, name: &str, text: &str) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn the_launch_the_allocation_and_the_free_have_pythons_frames() {
    let program = [support::python(), fixture("python/fill.py").into(), "stale".into()];
    let (run, report) = Run::with_report(CPU, &program);
    run.expect(1, &["out[threadIdx.x] = 1;", "driver.cuMemFree(buffer)"]);
    let places = |stack: &[Frame]| {
        assert!(stack.iter().all(|frame| frame.file.as_ref().unwrap().ends_with("python/fill.py")), "{stack:?}");
        stack.iter().map(|frame| format!("{}:{}", frame.function, frame.line.unwrap())).collect::<Vec<_>>().join(" ")
    };
    let finding = &report.findings[0];
    let related = |role| places(&finding.related.iter().find(|related| related.role == role).unwrap().stack);
    assert_eq!(places(&finding.stack), "fill:10");
    assert_eq!(related(Role::Allocated), "allocate:34 <module>:42");
    assert_eq!(related(Role::Freed), "<module>:44");
    assert_eq!(related(Role::Launched), "fill:38 <module>:45");
}

#[test]
fn the_users_own_start_up_and_path_stay_as_they_are() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "sitecustomize.py", "OWN = 7");
    let script = "import sys, sitecustomize; print(sitecustomize.OWN, sys.path)";
    let [alone, checked] = [Command::new(support::python()), python(CPU)]
        .map(|mut command| Run::of(command.args(["-c", script]).env("PYTHONPATH", folder.path())).stdout);
    assert!(alone.starts_with("7 "), "{alone}");
    assert_eq!(checked, alone);
}

#[test]
fn a_script_that_sets_the_path_anew_keeps_the_hooks() {
    let mut command = support::warpgrind();
    command
        .args(CPU)
        .args(["env", "PYTHONPATH=."])
        .arg(support::python())
        .args([&fixture("python/fill.py"), "overrun"]);
    Run::of(&mut command).expect(1, &["python/fill.py:10", "python/fill.py:38"]);
}

#[test]
fn a_python_that_skips_the_hooks_is_warned_of() {
    let script = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)";
    Run::of(python(CPU).args(["-I", "-c", script])).expect(0, &["warning: Python started without warpgrind's hooks"]);
}

#[test]
fn a_forked_child_cannot_use_its_parents_driver() {
    let script = "import ctypes, os; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0)\n\
                  print(os.waitstatus_to_exitcode(os.wait()[1])) if os.fork() else os._exit(cuda.cuInit(0))";
    assert_eq!(Run::of(python(CPU).args(["-c", script])).stdout, "3\n");
}

#[test]
fn a_client_that_the_hooks_do_not_fit_still_runs() {
    let folder = tempfile::tempdir().unwrap();
    for package in ["cupy", "numba", "numba/cuda", "triton", "torch"] {
        write(folder.path(), &format!("{package}/__init__.py"), "");
    }
    // The real numba-cuda would take the place of the empty one.
    let script = "import sys; sys.meta_path[:] = [own for own in sys.meta_path if 'Numba' not in repr(own)]\n\
                  import cupy, numba.cuda, triton, torch, ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0); print('ran')";
    let run = Run::of(python(CPU).args(["-c", script]).env("PYTHONPATH", folder.path()));
    run.expect(0, &["do not fit this version of CuPy", "do not fit this version of numba-cuda"]);
    assert_eq!(run.stdout, "ran\n");
}

#[test]
fn a_wrapper_that_does_not_fit_a_call_is_left_out_and_the_clients_errors_pass() {
    let script = "\
import ctypes, json, warpgrind._hooks as hooks
ctypes.CDLL('libcuda.so.1').cuInit(0)
hooks.wrap(json, 'dumps')(lambda original, value, **options: original(value, **options))
hooks.wrap(json, 'loads')(lambda original, text: original(text))
print(json.loads('1.5', parse_float=str))
json.dumps(object())
";
    let run = Run::of(python(CPU).args(["-c", script]));
    run.expect(1, &["the one on `loads` is left out", "is not JSON serializable"]);
    assert_eq!((run.stdout.as_str(), run.stderr.contains("`dumps`")), ("1.5\n", false));
}

#[test]
fn cached_kernels_are_checked_and_the_users_caches_stay_empty() {
    let (folder, caches) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let script = "\
import cupy
from numba import cuda
@cuda.jit(cache=True)
def clear(out):
    out[cuda.threadIdx.x] = 0
clear[1, 5](cupy.arange(4) + 1)
print(len(clear.stats.cache_hits))
";
    write(folder.path(), "cached.py", script);
    for hits in ["0\n", "1\n"] {
        let mut command = python(CPU);
        command.arg(folder.path().join("cached.py")).env("CUPY_CACHE_DIR", caches.path()).env("HOME", caches.path());
        let run = Run::of(&mut command);
        run.expect(1, &["cached.py:5", "3 launches checked, 0 unchecked"]);
        assert_eq!(run.stdout, hits);
    }
    assert_eq!([&folder, &caches].map(|folder| fs::read_dir(folder).unwrap().count()), [1, 0]);
}

#[test]
fn each_test_ends_as_its_name_says() {
    for (engine, workers) in [(CPU, "2"), (GPU, "0")] {
        let run = pytest(engine, &["-n", workers]);
        run.expect(125, &["1 finding was expected", "cuGraphicsUnregisterResource"]);
        let ends = run.stdout.lines().filter_map(|line| line.split_once(" crates/"));
        let ends: Vec<_> = ends.filter(|(end, _)| ["PASSED", "FAILED", "ERROR"].contains(end)).collect();
        let is_as_named = |(end, test): &&(&str, &str)| test.contains(&format!("::test_{}", end.to_lowercase()));
        // An error in a teardown comes after its test has passed.
        assert_eq!((ends.len(), ends.iter().filter(is_as_named).count()), (12, 11), "{}", run.stdout);
        for phrase in ["out[threadIdx.x] = 1;", "found no out-of-bounds", "takes kinds of findings", "not implemented"]
        {
            assert!(run.stdout.contains(phrase), "{phrase:?} is missing from:\n{}", run.stdout);
        }
    }
}

#[test]
fn an_expected_finding_does_not_fail_the_run() {
    pytest(CPU, &["-k", "test_passed"]).expect(0, &["0 errors", "1 finding was expected"]);
    let without_the_check = pytest(&["--engine", "cpu", "--check", "race"], &["-k", "test_passed"]);
    assert!(without_the_check.stdout.contains("1 passed, 1 skipped"), "{}", without_the_check.stdout);
}
