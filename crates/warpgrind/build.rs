//! Builds the libraries that are loaded into checked programs, so that the executable can carry them, and lists the
//! Python files that it carries too.
//!
//! `cargo install` ships only binaries, and stable Cargo cannot depend on another package's shared library. So this
//! runs Cargo again, in a target directory of its own that debug, release and Clippy builds share.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PROFILE: &str = "preload";
const LIBRARIES: [&str; 2] = ["libwarpgrind_cuda.so", "libwarpgrind_audit.so"];
/// What the outer build sets for its own compilations, and must not reach the inner one.
const OUTER_VARIABLES: [&str; 5] =
    ["RUSTC_WORKSPACE_WRAPPER", "RUSTC_WRAPPER", "RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "CLIPPY_ARGS"];

fn main() -> Result<(), Box<dyn Error>> {
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let workspace = package.ancestors().nth(2).ok_or("this package must be built inside its workspace")?;
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("preload-build");

    check_platform()?;
    watch_sources(workspace, &package)?;
    let built = build_libraries(workspace, &target_dir)?;

    let mut hasher = DefaultHasher::new();
    for name in LIBRARIES {
        let bytes = fs::read(built.join(name))?;
        bytes.hash(&mut hasher);
        fs::write(out.join(name), bytes)?;
    }
    let python = workspace.join("python");
    let mut table = String::new();
    for path in python_files(&python)? {
        let name = path.strip_prefix(&python)?;
        (name, fs::read(&path)?).hash(&mut hasher);
        table += &format!("({name:?}, include_bytes!({path:?})),\n");
    }
    fs::write(out.join("python.rs"), format!("&[{table}]"))?;
    println!("cargo::rustc-env=WARPGRIND_LIBRARIES_HASH={:016x}", hasher.finish());
    Ok(())
}

/// The libraries lean on glibc's dynamic loader, and have some assembly.
fn check_platform() -> Result<(), Box<dyn Error>> {
    let target = env::var("TARGET")?;
    if target.ends_with("-linux-gnu") && (target.starts_with("x86_64-") || target.starts_with("aarch64-")) {
        return Ok(());
    }
    Err(format!("warpgrind needs Linux with glibc, on x86-64 or AArch64, and cannot be built for {target}").into())
}

fn watch_sources(workspace: &Path, own_package: &Path) -> std::io::Result<()> {
    let mut paths = vec![workspace.join("Cargo.toml"), workspace.join("Cargo.lock"), workspace.join("python")];
    for entry in fs::read_dir(workspace.join("crates"))? {
        paths.push(entry?.path());
    }
    for path in paths.iter().filter(|&path| path != own_package) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    Ok(())
}

fn python_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(python_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "py") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Returns the folder that holds the libraries.
fn build_libraries(workspace: &Path, target_dir: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(workspace).args(["build", "--profile", PROFILE, "--target", &target]);
    cargo.args(["-p", "warpgrind-cuda", "-p", "warpgrind-audit"]).arg("--target-dir").arg(target_dir);
    // With a shared build directory, the inner build would wait for the outer one's lock forever.
    cargo.env("CARGO_BUILD_BUILD_DIR", target_dir);
    for variable in OUTER_VARIABLES {
        cargo.env_remove(variable);
    }
    if !cargo.status()?.success() {
        return Err("the preloaded libraries did not build; Cargo's messages are above".into());
    }
    Ok(target_dir.join(target).join(PROFILE))
}
