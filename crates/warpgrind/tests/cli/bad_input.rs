//! Whatever keeps warpgrind from checking ends with status 125, the cause and the cure.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{CPU, GPU, Run, warpgrind};
use crate::{OVERRUN, build, driver_api_program};

#[track_caller]
fn refused(command: &mut Command, phrases: &[&str]) {
    let run = Run::of(command);
    run.expect(125, phrases);
    run.expect(125, &["error: ", "help: "]);
    assert!(run.stderr.lines().last().unwrap().starts_with("warpgrind: 0 errors, 0 warnings; "), "{}", run.stderr);
}

#[track_caller]
fn refused_image(image: &[u8], phrases: &[&str]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, image).unwrap();
    for engine in [CPU, GPU] {
        refused(warpgrind().args(engine).arg(driver_api_program()).arg(file.path()), phrases);
    }
}

fn kernel(body: &str) -> Vec<u8> {
    let header = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry count_up(.param .u64 out)";
    format!("{header}\n{{\n.reg .b32 %r<4>;\n{body}\nret;\n}}\n").into()
}

#[test]
fn bad_usage() {
    Run::of(&mut warpgrind()).expect(125, &["Usage:"]);
    Run::of(warpgrind().args(["--check", "memory,speling", "true"]))
        .expect(125, &["no check called `speling`", "`memory,uninit,race`"]);
    refused(warpgrind().args(["--engine", "gpu", "--arch", "80", "true"]), &["--engine cpu"]);
    Run::of(warpgrind().arg("--help")).expect(0, &[]);
}

#[test]
fn gpu_engine_without_a_gpu() {
    refused(
        warpgrind().args(["--engine", "gpu", "true"]).env("CUDA_VISIBLE_DEVICES", ""),
        &["cannot run", "--engine cpu"],
    );
}

#[test]
fn missing_program() {
    refused(
        warpgrind().args(CPU).arg("./no-such-program"),
        &["cannot run `./no-such-program`", "check the program's path"],
    );
    refused(warpgrind().args(CPU).arg("Cargo.toml"), &["write `./Cargo.toml`"]);
    refused(warpgrind().args(CPU).arg("./Cargo.toml"), &["give an executable program"]);
}

#[test]
fn source_that_cannot_be_compiled() {
    let source = tempfile::Builder::new().suffix(".cu").tempfile().unwrap();
    fs::write(&source, "#error unfinished\n").unwrap();
    refused(warpgrind().args(CPU).arg("missing.cu"), &["cannot read `missing.cu`"]);
    refused(warpgrind().args(CPU).arg(source.path()), &["#error unfinished", "nvcc could not compile"]);
    refused(
        warpgrind().args(CPU).arg(OVERRUN).env("PATH", "/nowhere").env_remove("CUDA_HOME"),
        &["nvcc was not found", "CUDA_HOME"],
    );
}

#[test]
fn unwritable_report_is_refused_before_the_run() {
    let run = Run::of(warpgrind().args(CPU).args(["--report", "no/such/folder.json", "echo", "ran"]));
    run.expect(125, &["cannot write the report to `no/such/folder.json`"]);
    assert_eq!(run.stdout, "");
}

#[test]
fn report_never_overwrites_the_program() {
    let source = tempfile::Builder::new().suffix(".cu").tempfile().unwrap();
    fs::write(&source, "int main() {}").unwrap();
    refused(warpgrind().arg("--report").arg(source.path()).arg("argument"), &["would overwrite"]);
    assert_eq!(fs::read(&source).unwrap(), b"int main() {}");
}

#[test]
fn program_that_never_reaches_cuda() {
    refused(warpgrind().args(CPU).arg("true"), &["never reached CUDA"]);
}

#[test]
fn damaged_fatbin() {
    let mut image = fs::read(build("overrun.fatbin", &[OVERRUN], "-arch=sm_90 -fatbin -lineinfo")).unwrap();
    image[16..48].fill(0xff);
    refused_image(&image, &["the fatbin is damaged"]);
}

/// A fatbin whose one entry claims a size, and is a zstd frame of so many blocks that each unpack to 128 KiB.
fn bomb(claimed_size: u64, window_bits: u8, blocks: usize) -> Vec<u8> {
    let (block, last_block) = (b"\x02\0\x10 ", b"\x03\0\x10 ");
    let frame =
        [&b"\x28\xb5\x2f\xfd\0"[..], &[(window_bits - 10) << 3], &block.repeat(blocks - 1), last_block].concat();
    let (size, kind_and_header_size, arch, zstd) = (frame.len() as u64, 1 | 64 << 32, 90 << 32, 0x8000);
    let headers = [0x0010_0001_BA55_ED50, 64 + size, kind_and_header_size, size, size, arch, 0, zstd, 0, claimed_size];
    [headers.map(u64::to_le_bytes).concat(), frame].concat()
}

#[test]
fn what_is_too_large_is_refused_under_a_memory_cap() {
    const CAP: libc::rlimit = libc::rlimit { rlim_cur: 512 << 20, rlim_max: 512 << 20 };
    let endless_fatbin = [0x0010_0001_BA55_ED50, 1 << 40].map(u64::to_le_bytes).concat();
    let huge_rows = [kernel(""), b".global .u8 rows[4][1 << 31] = {{1}, {2}};".into()].concat();
    for (image, cause) in [
        (endless_fatbin, "the image is too large: 1099511627792 bytes, and the limit is 2048 MiB"),
        (bomb(3 << 30, 20, 24 << 10), "is too large: 3221225472 bytes, and the limit is 1024 MiB"),
        (bomb(100, 20, 24 << 10), "does not unpack to the 100 bytes"),
        (bomb(100, 40, 24 << 10), "its window is far larger than its contents"),
        (bomb(1 << 30, 20, 8 << 10), "warpgrind is out of memory"),
        (huge_rows, "the initializers are too large"),
        (kernel(&("{".repeat(1 << 20) + &"}".repeat(1 << 20))), "more than 64 levels of nesting"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, image).unwrap();
        let mut command = warpgrind();
        // SAFETY: the closure makes one system call, which is safe between `fork` and `exec`.
        unsafe { command.pre_exec(|| Ok(_ = libc::setrlimit(libc::RLIMIT_AS, &CAP))) };
        // With a seed, the address space that threads take does not depend on the machine.
        refused(command.args(["--seed", "1"]).arg(driver_api_program()).arg(file.path()), &[cause]);
    }
}

#[test]
fn ptx_that_does_not_parse() {
    refused_image(&kernel("add.s32 %r1, %r2,, ;"), &["PTX", "line 7"]);
}

#[test]
fn instruction_that_is_not_implemented() {
    refused_image(&kernel("frobnicate.b32 %r1, %r2;"), &["frobnicate", "count_up"]);
}

#[test]
fn binary_without_ptx() {
    let program = build("overrun", &[OVERRUN], "-gencode arch=compute_90,code=sm_90");
    refused(warpgrind().args(CPU).arg(program), &["no PTX", "-lineinfo"]);
}

#[test]
fn stripped_static_runtime() {
    let program = build("overrun", &[OVERRUN], "-arch=sm_90 -Xlinker -s");
    refused(warpgrind().args(CPU).arg(program), &["stripped", "-cudart"]);
}
