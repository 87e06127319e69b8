//! `warpgrind file.cu`: builds the file with nvcc first.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use crate::failure::Failure;

pub const GET_NVCC: &str =
    "put nvcc on PATH, or set CUDA_HOME to the toolkit's directory, or install warpgrind's wheel with its `nvcc` extra";
const NVCC_OF_WHEEL: &str = "site-packages/nvidia/cu13/bin/nvcc";

/// How much of the source a kernel's code keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Lines,
    Variables,
}

pub fn is_source(program: &Path) -> bool {
    program.extension().is_some_and(|extension| extension == "cu")
}

/// Returns the executable, which lies under `scratch`. The compiler's messages go to stderr.
pub fn compile(source: &Path, arch: u32, detail: Detail, scratch: &Path) -> Result<PathBuf, Failure> {
    let shown = source.display();
    fs::File::open(source)
        .map_err(|error| Failure::new(format!("cannot read `{shown}`: {error}"), "check the file's path"))?;
    let folder = scratch.join("bin");
    fs::create_dir(&folder).map_err(Failure::run_directory)?;
    let executable = folder.join(source.file_stem().unwrap_or_default());

    let headers = scratch.join("include");
    let saved = fs::create_dir(&headers).and_then(|()| fs::write(headers.join("warpgrind.h"), crate::HEADER));
    saved.map_err(Failure::run_directory)?;

    let nvcc =
        find_nvcc().ok_or_else(|| Failure::new(format!("cannot compile `{shown}`: nvcc was not found"), GET_NVCC))?;
    let flag = if detail == Detail::Variables { "-G" } else { "-lineinfo" };
    let mut command = Command::new(&nvcc);
    command.args(["-g", flag, &format!("-arch=sm_{arch}"), "-o"]).arg(&executable).arg(source);
    command.arg("-isystem").arg(&headers);
    // NVIDIA's wheels have the runtime in `lib`, where nvcc does not look.
    let libraries = nvcc.with_file_name("../lib");
    if libraries.join("libcudart_static.a").exists() {
        command.arg("-L").arg(libraries);
    }
    match command.stdin(Stdio::null()).stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(executable),
        Ok(_) => Err(Failure::new(
            format!("nvcc could not compile `{shown}`"),
            "fix the errors above; if the file needs more flags, put them in NVCC_APPEND_FLAGS",
        )),
        Err(error) => Err(Failure::new(format!("cannot run nvcc: {error}"), "check your CUDA toolkit's installation")),
    }
}

/// On `PATH`, in `CUDA_HOME`, or in the Python environment that warpgrind itself is installed in.
pub fn find_nvcc() -> Option<PathBuf> {
    let in_cuda_home = || Some(Path::new(&env::var_os("CUDA_HOME")?).join("bin/nvcc")).filter(|path| path.is_file());
    let beside_us = || {
        let versions = env::current_exe().ok()?.with_file_name("../lib").canonicalize().ok()?.read_dir().ok()?;
        versions.filter_map(|version| Some(version.ok()?.path().join(NVCC_OF_WHEEL))).find(|path| path.is_file())
    };
    on_path(Path::new("nvcc")).or_else(in_cuda_home).or_else(beside_us)
}

pub fn on_path(name: &Path) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_executable)
}
