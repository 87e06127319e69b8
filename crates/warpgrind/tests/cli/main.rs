//! The command line as a user meets it: kinds of programs, whole reports, processes and bad input.

mod bad_input;
mod clients;
mod commands;
mod cublas;
mod debugger;
mod formats;
mod loader;
mod long_runs;
mod options;
mod pools;
mod process;
mod python;
mod ranks;
mod reports;
mod saved_files;
#[path = "../support/mod.rs"]
pub mod support;

use std::path::PathBuf;
use std::process::Command;

const OVERRUN: &str = "crates/warpgrind/tests/fixtures/overrun.cu";
const USUAL_FLAGS: &str = "-g -lineinfo -arch=sm_90";

fn fixture(name: &str) -> String {
    format!("crates/warpgrind/tests/fixtures/{name}")
}

/// `flags` are separated by spaces.
fn build(output: &str, inputs: &[&str], flags: &str) -> PathBuf {
    support::nvcc(output, &inputs.iter().copied().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

/// The folder with the headers and libraries that come with the Python clients.
fn nvidia_libraries() -> String {
    let script = "import nvidia.cu13; print(nvidia.cu13.__path__[0])";
    support::Run::of(Command::new(support::python()).args(["-c", script])).stdout.trim().to_owned()
}

fn driver_api_program() -> PathBuf {
    build("driver_api", &[&fixture("driver_api.cpp")], "-g -cudart none -ldl")
}

fn scripted_program() -> PathBuf {
    build("scripted", &[&fixture("scripted.cu")], USUAL_FLAGS)
}
