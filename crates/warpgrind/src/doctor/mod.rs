//! `warpgrind doctor`: what this machine offers, and what can be checked in a binary.

mod binary;
mod host_file;

use std::env::consts::{ARCH, OS};
use std::process::{Command, Stdio};

pub use binary::describe as binary;

use crate::compile;
use crate::gpu::{self, Gpu};
use crate::libraries::Libraries;

/// It imports none of the clients, since that takes seconds and may fail without a GPU.
const FIND_CLIENTS: &str = "
import re, sys
from importlib.metadata import distributions
print(f'{sys.version.split()[0]} at {sys.executable}' + ('' if sys.version_info >= (3, 10) else '; 3.10 is needed'))
wanted = r'numba-cuda|cupy(-cuda.*)?|triton|torch|cuda-bindings|cuda-core|pytest'
named = ((re.sub('[_.]', '-', own.metadata['Name'] or '').lower(), own) for own in distributions())
print(', '.join(sorted({f'{name} {own.version}' for name, own in named if re.fullmatch(wanted, name)})))
";

pub fn machine() -> String {
    let caveat = if ARCH == "x86_64" { "" } else { "; only x86-64 is tested" };
    let libraries = match Libraries::unpack() {
        Ok(libraries) => format!("unpacked, and loaded from {}", libraries.cuda().display()),
        Err(failure) => format!("{}; {}", failure.message, failure.cure),
    };
    let own =
        [("warpgrind", format!("{} on {OS} {ARCH}{caveat}", env!("CARGO_PKG_VERSION"))), ("Libraries", libraries)];
    table(own.into_iter().chain(gpu()).chain([("nvcc", nvcc())]).chain(python()))
}

fn table(rows: impl IntoIterator<Item = (&'static str, String)>) -> String {
    rows.into_iter().map(|(name, text)| format!("{name:16}{text}\n")).collect()
}

fn gpu() -> [(&'static str, String); 3] {
    let found = Gpu::find(None);
    let version = gpu::driver_version().map(|[major, minor]| format!("for CUDA {major}.{minor}"));
    let path = found.as_ref().ok().map(|gpu| format!("at {}", gpu.driver.display()));
    let driver = version.into_iter().chain(path).reduce(|version, path| format!("{version}, {path}"));
    let (gpu, engine) = match found {
        Ok(gpu) => (format!("{}, sm_{}", gpu.name, gpu.arch), "gpu; `--engine cpu` is slower and finds more"),
        Err(reason) => (format!("none: {reason}"), "cpu, which needs no GPU or driver"),
    };
    [("GPU", gpu), ("Driver", driver.unwrap_or("not found".to_owned())), ("Engine", engine.to_owned())]
}

fn nvcc() -> String {
    let Some(nvcc) = compile::find_nvcc() else {
        return format!("not found; only `warpgrind FILE.cu` needs it; {}", compile::GET_NVCC);
    };
    let banner = output_of(Command::new(&nvcc).arg("--version")).unwrap_or_default();
    match banner.split_once("release ").and_then(|(_, rest)| rest.split([',', '\n']).next()) {
        Some(release) => format!("{release} at {}", nvcc.display()),
        None => format!("{} does not say its version; check the toolkit's installation", nvcc.display()),
    }
}

fn python() -> [(&'static str, String); 2] {
    let answer = ["python", "python3"].iter().find_map(|name| output_of(Command::new(name).args(["-c", FIND_CLIENTS])));
    let mut lines = answer.as_deref().unwrap_or_default().lines().filter(|line| !line.is_empty());
    let interpreter = lines.next().unwrap_or("not found on PATH");
    let clients = lines.next().unwrap_or("none of numba-cuda, CuPy, Triton, PyTorch, cuda-bindings or cuda-core");
    [("Python", interpreter.to_owned()), ("Python clients", clients.to_owned())]
}

/// `None` unless it starts and succeeds.
fn output_of(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}
