//! A program that links NVIDIA's cuBLAS, which comes with the Python clients.

use std::path::{Path, PathBuf};

use crate::support::{self, CPU, Run};

const SOURCE: &str = "crates/warpgrind/tests/fixtures/cublas.cu";

fn program() -> PathBuf {
    let folder = crate::nvidia_libraries();
    let library = format!("-Xlinker={folder}/lib/libcublas.so.13,-rpath,{folder}/lib");
    support::nvcc("cublas", &["-g", &format!("-I{folder}/include"), SOURCE, &library])
}

#[test]
fn results_are_right_and_mistakes_are_found() {
    support::check(Path::new(SOURCE), CPU, &[program()]);
    assert_eq!(Run::of(support::warpgrind().args(CPU).arg(program())).stdout, "done\n");
}

#[test]
fn a_routine_that_is_not_implemented_is_named() {
    Run::of(support::warpgrind().args(CPU).arg(program()).arg("more")).expect(125, &["cuBLAS's `cublasStrsv`"]);
}
