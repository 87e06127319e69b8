//! `warpgrind file.cu`: builds the file with nvcc first.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::failure::Failure;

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

    let flag = if detail == Detail::Variables { "-G" } else { "-lineinfo" };
    let run = |nvcc: PathBuf| {
        let mut command = Command::new(nvcc);
        command.args(["-g", flag, &format!("-arch=sm_{arch}"), "-o"]).arg(&executable).arg(source);
        command.arg("-isystem").arg(&headers);
        command.stdin(Stdio::null()).stdout(io::stderr()).status()
    };
    let in_cuda_home = env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin/nvcc"));
    let mut attempts = ["nvcc".into()].into_iter().chain(in_cuda_home).map(run);
    match attempts.find(|attempt| !attempt.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)) {
        Some(Ok(status)) if status.success() => Ok(executable),
        Some(Ok(_)) => Err(Failure::new(
            format!("nvcc could not compile `{shown}`"),
            "fix the errors above; if the file needs more flags, put them in NVCC_APPEND_FLAGS",
        )),
        Some(Err(error)) => {
            Err(Failure::new(format!("cannot run nvcc: {error}"), "check your CUDA toolkit's installation"))
        }
        None => Err(Failure::new(
            format!("cannot compile `{shown}`: nvcc was not found"),
            "put nvcc on PATH, or set CUDA_HOME to the toolkit's directory",
        )),
    }
}
