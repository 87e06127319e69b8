//! The undamaged inputs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

const PTX_FOLDERS: [&str; 4] =
    ["gpu/device", "gpu/tests/kernels", "warpgrind/tests/fixtures", "warpgrind/tests/fixtures/debug"];

/// What nvcc makes of a small program with `-G`: PTX with DWARF, a cubin that embeds it, and a fatbin of both.
static COMPILED: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-G", "-arch=sm_90", "-fatbin", "-keep"]).arg(crates().join("fuzz/seed.cu")).current_dir(&folder);
    assert!(nvcc.status().expect("these tests need nvcc on PATH; `scripts/test` sees to that").success());
    files_in(folder.path()).collect()
});

/// The contents of the files with this extension.
pub fn files(extension: &str) -> Vec<Vec<u8>> {
    let folders =
        PTX_FOLDERS.iter().map(|folder| crates().join(folder)).chain(env::var_os("FUZZ_CORPUS").map(Into::into));
    let all = folders.flat_map(|folder| files_in(&folder)).chain(COMPILED.iter().cloned());
    all.filter(|(path, _)| path.extension().is_some_and(|own| own == extension)).map(|(_, bytes)| bytes).collect()
}

pub fn ptx() -> Vec<String> {
    files("ptx").iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect()
}

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// In an order that is the same everywhere.
fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, Vec<u8>)> + use<> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().filter_map(|path| fs::read(&path).ok().map(|bytes| (path, bytes)))
}
