//! The options that teams keep in their scripts and files.

mod configuration;
mod filters;
mod sanitizer;
mod suppressions;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{self, Run};
use crate::{USUAL_FLAGS, build, fixture};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build("known_bugs", &[&fixture("known_bugs.cu")], USUAL_FLAGS));

/// A folder to run in, with one engine.
struct Project {
    folder: TempDir,
    engine: &'static [&'static str],
}

impl Project {
    fn new(engine: &'static [&'static str]) -> Self {
        Self { folder: tempfile::Builder::new().prefix("prøject 1").tempdir().unwrap(), engine }
    }

    fn on_both_engines() -> [Self; 2] {
        [support::CPU, support::GPU].map(Self::new)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// `options` are separated by spaces.
    fn command(&self, options: &str) -> Command {
        let mut command = support::warpgrind();
        command.current_dir(&self.folder).args(self.engine).args(options.split_whitespace());
        command
    }

    /// `bugs` are the arguments of `known_bugs.cu`.
    fn run(&self, options: &str, bugs: &str) -> Run {
        Run::of(self.command(options).arg(&*PROGRAM).args(bugs.split_whitespace()))
    }

    fn report(&self, options: &str, bugs: &str) -> (Run, Value) {
        let run = self.run(&format!("{options} --report report.json"), bugs);
        (run, serde_json::from_str(&self.read("report.json")).unwrap())
    }

    /// Of the findings that count, separated by spaces.
    fn kinds(&self, options: &str, bugs: &str) -> String {
        kinds_in(&self.report(options, bugs).1["findings"])
    }
}

fn kinds_in(findings: &Value) -> String {
    let kinds = findings.as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap());
    kinds.collect::<Vec<_>>().join(" ")
}
