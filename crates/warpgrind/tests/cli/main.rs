//! The command line as a user meets it: kinds of programs, whole reports, processes and bad input.

mod bad_input;
mod clients;
mod cublas;
mod debugger;
mod process;
mod python;
mod reports;
#[path = "../support/mod.rs"]
pub mod support;

use std::path::PathBuf;

const OVERRUN: &str = "crates/warpgrind/tests/fixtures/overrun.cu";
const USUAL_FLAGS: &str = "-g -lineinfo -arch=sm_90";

fn fixture(name: &str) -> String {
    format!("crates/warpgrind/tests/fixtures/{name}")
}

/// `flags` are separated by spaces.
fn build(output: &str, inputs: &[&str], flags: &str) -> PathBuf {
    support::nvcc(output, &inputs.iter().copied().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

fn driver_api_program() -> PathBuf {
    build("driver_api", &[&fixture("driver_api.cpp")], "-g -cudart none -ldl")
}

fn scripted_program() -> PathBuf {
    build("scripted", &[&fixture("scripted.cu")], USUAL_FLAGS)
}
