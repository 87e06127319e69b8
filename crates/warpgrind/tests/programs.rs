//! Makes a test of each build and engine for every program in `tests/programs`, whose README has the rules.

pub mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use report::wire::Check;
use support::{Marker, Run, header};

const ENGINES: [(&str, &[&str]); 2] = [("cpu", support::CPU), ("gpu", support::GPU)];
/// Leaves out C++17's special functions of mathematics, which take a fifth of the time to build a small program.
const FEWER_HEADERS: &str = "-D_GLIBCXX_BITS_SPECFUN_H";

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for verdict in ["fail", "pass"] {
        for source in sources(&support::repository().join("tests/programs").join(verdict)) {
            assert_eq!(
                Marker::all_in(&source).is_empty(),
                verdict == "pass",
                "{} is in the wrong folder",
                source.display()
            );
            trials.extend(trials_for(verdict, &source));
            trials.extend(trials_without_needed_lines(&source));
        }
    }
    // The runs of one build wait for the same compilation, so keep them apart.
    trials.sort_by_cached_key(|trial| (trial.name().ends_with("gpu"), trial.name().to_owned()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn sources(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "cu" || extension == "py"))
}

fn trials_for(verdict: &str, source: &Path) -> Vec<Trial> {
    let text = fs::read_to_string(source).unwrap();
    let stem = source.file_stem().unwrap().to_str().unwrap();
    let is_script = source.extension().is_some_and(|extension| extension == "py");
    let chosen_engines = header(&text, if is_script { "# engines: " } else { "// engines: " });
    let mut trials = Vec::new();
    for (build, flags) in if is_script { vec![("python", Vec::new())] } else { builds(&text) } {
        for (name, engine) in
            ENGINES.into_iter().filter(|(name, _)| chosen_engines.is_empty() || chosen_engines.contains(name))
        {
            let mut arguments: Vec<PathBuf> = flags.iter().map(PathBuf::from).collect();
            arguments.push(source.to_owned());
            let source = source.to_owned();
            trials.push(Trial::test(format!("{verdict}::{stem}::{build}::{name}"), move || {
                let program = match is_script {
                    true => vec![support::python(), source.clone()],
                    false => vec![support::nvcc("program", &arguments)],
                };
                support::check(&source, engine, &program);
                Ok(())
            }));
        }
    }
    trials
}

/// Deletes each line that is marked `// needed`, one at a time, and expects the race check to notice.
fn trials_without_needed_lines(source: &Path) -> Vec<Trial> {
    let text = fs::read_to_string(source).unwrap();
    let stem = source.file_stem().unwrap().to_str().unwrap();
    let mut trials = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let Some((_, only)) = line.split_once("// needed") else { continue };
        let mut lines: Vec<&str> = text.lines().collect();
        lines[index] = "";
        let name = format!("{stem}_{}", index + 1);
        let mutant = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&name).with_extension("cu");
        fs::write(&mutant, lines.join("\n")).unwrap();
        let arguments: Vec<PathBuf> = builds(&text)[0].1.iter().map(PathBuf::from).chain([mutant]).collect();
        for (engine_name, engine) in ENGINES.into_iter().filter(|(name, _)| only.is_empty() || only.contains(name)) {
            let arguments = arguments.clone();
            trials.push(Trial::test(format!("without::{name}::{engine_name}"), move || {
                let (run, report) = Run::with_report(engine, &[support::nvcc("program", &arguments)]);
                let is_noticed = report.findings.iter().any(|finding| finding.kind.check() == Check::Race);
                assert!(is_noticed && report.findings.len() <= 2, "expected one race or two:\n{}", run.stderr);
                Ok(())
            }));
        }
    }
    trials
}

/// The name and nvcc's flags for each build of a program.
fn builds(text: &str) -> Vec<(&'static str, Vec<&str>)> {
    let mut flags = [vec!["-std=c++17", "-g", FEWER_HEADERS], header(text, "// nvcc: ")].concat();
    if !flags.iter().any(|flag| flag.contains("arch")) {
        flags.push("-arch=sm_90");
    }
    if flags.contains(&"-G") {
        return vec![("debug", flags)];
    }
    let mut builds = vec![("optimised", [&flags[..], &["-lineinfo"]].concat())];
    let is_large = text.contains("#include <cub/") || text.contains("#include <thrust/");
    if !is_large && !flags.iter().any(|flag| flag.starts_with("-O")) {
        builds.push(("debug", [&flags[..], &["-G"]].concat()));
    }
    builds
}
