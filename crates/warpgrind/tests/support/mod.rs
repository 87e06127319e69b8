//! What the end-to-end tests share: building programs with nvcc, and running warpgrind on them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use report::{Finding, Frame, Kind, Severity, Unchecked};
use serde::Deserialize;

pub const CPU: &[&str] = &["--engine", "cpu"];
pub const GPU: &[&str] = &["--engine", "gpu", "--virtual-driver"];

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The interpreter that has the Python clients.
pub fn python() -> PathBuf {
    std::env::var_os("TEST_PYTHON").unwrap_or_else(|| "python".into()).into()
}

/// The words on the lines that start with `prefix`.
pub fn header<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| line.strip_prefix(prefix)).flat_map(str::split_whitespace).collect()
}

pub fn nvcc(output_name: &str, arguments: &[impl AsRef<OsStr>]) -> PathBuf {
    compile("nvcc", output_name, arguments)
}

/// Runs a compiler unless an earlier run has left its output. Arguments that name files count by their contents too.
pub fn compile(compiler: &str, output_name: &str, arguments: &[impl AsRef<OsStr>]) -> PathBuf {
    let version = Command::new(compiler).arg("--version").output();
    let version =
        version.unwrap_or_else(|_| panic!("these tests need {compiler} on PATH; `scripts/test` sees to that"));
    let mut hasher = DefaultHasher::new();
    (output_name, version.stdout).hash(&mut hasher);
    for argument in arguments.iter().map(AsRef::as_ref) {
        (argument, fs::read(repository().join(argument)).ok()).hash(&mut hasher);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{compiler}/{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();

    let output = folder.join(output_name);
    if !output.exists() {
        let partial = folder.join(format!("partial-{output_name}"));
        let done =
            Command::new(compiler).current_dir(repository()).args(arguments).arg("-o").arg(&partial).output().unwrap();
        assert!(done.status.success(), "{compiler} failed:\n{}", String::from_utf8_lossy(&done.stderr));
        fs::rename(partial, &output).unwrap();
    }
    output
}

/// The command under test, in the repository's root, with a cache that is not the user's.
pub fn warpgrind() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warpgrind"));
    command.current_dir(repository()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Deserialize)]
pub struct Report {
    pub version: u32,
    pub engine: String,
    pub launches: u64,
    pub copies: u64,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub fn with_report(options: &[&str], program: &[impl AsRef<OsStr>]) -> (Self, Report) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let run = Self::of(warpgrind().args(options).arg("--report").arg(file.path()).arg("--").args(program));
        let report =
            serde_json::from_reader(file).unwrap_or_else(|error| panic!("no report ({error}):\n{}", run.stderr));
        (run, report)
    }

    /// Asserts the exit status, and that stderr holds each of the phrases.
    #[track_caller]
    pub fn expect(&self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "{phrase:?} is missing from:\n{}", self.stderr);
        }
    }
}

/// A `//~ kind` or `#~ kind` comment on a guilty line.
#[derive(Debug)]
pub struct Marker {
    file: PathBuf,
    line: u32,
    kinds: Vec<Kind>,
    severity: Severity,
    cpu_only: bool,
}

impl Marker {
    pub fn all_in(source: &Path) -> Vec<Self> {
        let text = fs::read_to_string(repository().join(source)).unwrap();
        let marker = |(line, text): (u32, &str)| {
            let words: Vec<&str> =
                text.split_once("//~ ").or_else(|| text.split_once("#~ "))?.1.split_whitespace().collect();
            let kinds = words[0].split('|').map(|name| serde_json::from_value(name.into()).unwrap()).collect();
            let severity = if words.contains(&"(warning)") { Severity::Warning } else { Severity::Error };
            Some(Self { file: source.file_name()?.into(), line, kinds, severity, cpu_only: words.contains(&"(cpu)") })
        };
        (1..).zip(text.lines()).filter_map(marker).collect()
    }

    pub fn matches(&self, finding: &Finding) -> bool {
        let is_here = |frame: &Frame| {
            frame.place().is_some_and(|(file, line)| Path::new(file).ends_with(&self.file) && line == self.line)
        };
        let related = finding.related.iter().flat_map(|related| &related.stack);
        self.kinds.contains(&finding.kind)
            && finding.severity == self.severity
            && finding.stack.iter().chain(related).any(is_here)
    }
}

/// Runs a program and holds it to the markers in its source.
#[track_caller]
pub fn check(source: &Path, engine: &[&str], program: &[impl AsRef<OsStr>]) {
    let markers = Marker::all_in(source);
    let text = fs::read_to_string(repository().join(source)).unwrap();
    let (run, report) = Run::with_report(&[engine, &header(&text, "// warpgrind: ")].concat(), program);
    let expected = || markers.iter().filter(|marker| !marker.cpu_only || engine == CPU);
    run.expect(i32::from(expected().any(|marker| marker.severity == Severity::Error)), &[]);
    let stderr = &run.stderr;
    for marker in expected() {
        assert!(report.findings.iter().any(|finding| marker.matches(finding)), "no finding for {marker:?}:\n{stderr}");
    }
    for finding in &report.findings {
        assert!(markers.iter().any(|marker| marker.matches(finding)), "no marker for {:?}:\n{stderr}", finding.message);
    }
    assert!(report.findings.len() <= 2 * markers.len(), "too many findings:\n{stderr}");
    assert!(!stderr.contains("hooks do not fit"), "a hook has failed:\n{stderr}");
    assert!(report.unchecked.is_empty(), "launches went unchecked:\n{stderr}");
    assert!(!markers.is_empty() || report.launches + report.copies > 0, "nothing was checked:\n{stderr}");
}
