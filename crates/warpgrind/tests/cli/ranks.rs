//! Parallel jobs: findings name their rank, and no rank overwrites another's report.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::formats::{bugs, optional_tool, read_json};
use crate::support::{CPU, Run, warpgrind};

const FIRST: &str = "out-of-bounds [0] x1, data-race [0] x64";
const SECOND: &str = "out-of-bounds [1] x1, invalid-free [1] x1";

/// Two ranks on this machine, which talk through shared memory and the loopback interface only.
fn two_ranks() -> Vec<&'static str> {
    "--allow-run-as-root --oversubscribe --bind-to none --host localhost:2 -n 2 --mca pml ob1 --mca btl self,vader \
     --mca oob_tcp_if_include lo"
        .split_whitespace()
        .collect()
}

/// What each file in the folder has found, by the file's name.
fn reports(folder: &Path) -> BTreeMap<String, String> {
    let summary = |path: &Path| {
        let report = read_json(path);
        let findings = report["findings"].as_array().unwrap().iter();
        let words = findings.map(|own| format!("{} {} x{}", own["kind"].as_str().unwrap(), own["ranks"], own["count"]));
        words.collect::<Vec<_>>().join(", ")
    };
    let files = folder.read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    files.map(|entry| (entry.file_name().into_string().unwrap(), summary(&entry.path()))).collect()
}

/// Runs with a report for each way of naming one, and returns the files whose names are not placeholders'.
fn with_each_name(mut before: Command, after: &[&str]) -> (Run, BTreeMap<String, String>) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["plain.json", "pid.%p.json", "rank.%q{OMPI_COMM_WORLD_RANK}.json", "job.%q{JOB}.json"] {
        before.arg("--report").arg(folder.path().join(name));
    }
    let run = Run::of(before.env("JOB", "1").args(CPU).args(after).arg(bugs()).arg("mpi"));
    let (by_process, mut files): (BTreeMap<_, _>, BTreeMap<_, _>) =
        reports(folder.path()).into_iter().partition(|(name, _)| name.starts_with("pid."));
    let mut by_process: Vec<_> = by_process.into_values().collect();
    by_process.sort();
    assert_eq!(by_process, [FIRST, SECOND], "{}", run.stderr);
    assert_eq!(["rank.0.json", "rank.1.json"].map(|name| files.remove(name).unwrap()), [FIRST, SECOND]);
    (run, files)
}

#[test]
fn warpgrind_in_each_rank() {
    let Some(mpirun) = optional_tool("TEST_MPIRUN") else { return };
    let mut command = Command::new(mpirun);
    command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).args(two_ranks()).arg(warpgrind().get_program());
    // Otherwise mpirun would end the second rank once the first has failed.
    command.args(["--error-exitcode", "0"]);
    let (run, files) = with_each_name(command, &[]);
    run.expect(0, &["this happened in rank 0", "this happened in rank 1", "rank 1 wrote its report to"]);
    let expected =
        [("job.1.json", FIRST), ("job.1.rank1.json", SECOND), ("plain.json", FIRST), ("plain.rank1.json", SECOND)];
    assert_eq!(files, expected.map(|(name, findings)| (name.to_owned(), findings.to_owned())).into());
}

#[test]
fn warpgrind_around_the_launcher() {
    let Some(mpirun) = optional_tool("TEST_MPIRUN") else { return };
    let (run, files) = with_each_name(warpgrind(), &[&[mpirun.to_str().unwrap()], &two_ranks()[..]].concat());
    run.expect(1, &["in rank 0 and rank 1", "3 errors"]);
    assert_eq!(files.keys().collect::<Vec<_>>(), ["job.1.json", "plain.json"]);
    for finding in ["out-of-bounds [0,1] x2", "data-race [0] x64", "invalid-free [1] x1"] {
        assert!(files.values().all(|findings| findings.contains(finding)), "{files:?}");
    }
}

#[test]
fn other_launchers_give_ranks_too() {
    let folder = tempfile::tempdir().unwrap();
    for variables in [&[("PMI_RANK", "0")][..], &[("SLURM_PROCID", "1")], &[("RANK", "2"), ("WORLD_SIZE", "3")]] {
        let mut command = warpgrind();
        command.current_dir(&folder).envs(variables.iter().copied()).args(CPU).args(["--report", "r.json"]);
        Run::of(command.arg(bugs()).arg("race")).expect(1, &[&format!("this happened in rank {}", variables[0].1)]);
    }
    let expected = [("r.json", 0), ("r.rank1.json", 1), ("r.rank2.json", 2)];
    assert_eq!(
        reports(folder.path()),
        expected.map(|(name, rank)| (name.into(), format!("data-race [{rank}] x64"))).into()
    );
}

#[test]
fn a_placeholder_may_name_a_folder_and_a_clean_process_gets_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("PART=a {0} both-ends both-ends; PART=b {0}", bugs().display());
    let arguments = ["--report", "%q{PART}/r.json", "sh", "-c", &script];
    Run::of(warpgrind().current_dir(&folder).args(CPU).args(arguments)).expect(1, &[]);
    let found = ["a", "b"].map(|part| reports(&folder.path().join(part)).remove("r.json").unwrap());
    assert_eq!(found, ["out-of-bounds null x24", ""]);
}
