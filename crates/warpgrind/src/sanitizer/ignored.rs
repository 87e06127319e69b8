//! The options of compute-sanitizer that are accepted and change nothing.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};

const WITH_VALUES: &[&str] = &[
    "backtrace-short",
    "binary-patching",
    "check-api-memory-access",
    "check-bulk-copy",
    "check-deprecated",
    "check-device-heap",
    "check-tensor-ops",
    "check-warpgroup-mma",
    "coredump-behavior",
    "coredump-name",
    "demangle",
    "destroy-on-device-error",
    "force-synchronization-limit",
    "initcheck-address-space",
    "injection-path",
    "injection-path32",
    "language",
    "launch-timeout",
    "max-connections",
    "missing-barrier-init-is-fatal",
    "mode",
    "num-callers-device",
    "num-callers-host",
    "num-cuda-barriers",
    "nvtx",
    "port",
    "prefix",
    "preload-library",
    "print-level",
    "racecheck-continue-on-deadlock",
    "racecheck-deadlock-timeout",
    "racecheck-detect-level",
    "racecheck-filter-cluster-id",
    "racecheck-indirect-barrier-dependency",
    "racecheck-memcpy-async",
    "racecheck-num-workers",
    "racecheck-report",
    "racecheck-trace-sync",
    "read",
    "report-device-side-allocation-failure",
    "save",
    "show-backtrace",
    "strip-paths",
    "target-processes-filter",
    "unused-memory-threshold",
    "unused-shared-memory-report-limit",
];

/// Some releases want `yes` or `no` after these.
const SWITCHES: &[&str] = &[
    "check-cache-control",
    "check-optix",
    "check-optix-leaks",
    "detect-missing-module-unload",
    "dump-kernel-launches",
    "generate-coredump",
    "ignore-getprocaddress-notfound",
    "kill",
    "print-session-details",
    "quiet",
    "save-session-details",
    "support-32bit",
    "track-unused-memory",
    "xml",
];

pub fn arguments() -> impl Iterator<Item = Arg> {
    let option = |&name: &&'static str| Arg::new(name).long(name).hide(true);
    let switch = move |name| option(name).num_args(0..=1).require_equals(true).short((*name == "quiet").then_some('q'));
    WITH_VALUES.iter().map(move |name| option(name).allow_hyphen_values(true)).chain(SWITCHES.iter().map(switch))
}

/// One for each that was given.
pub fn notes(matches: &ArgMatches) -> impl Iterator<Item = String> {
    let is_given = |name: &&&str| matches.value_source(name) == Some(ValueSource::CommandLine);
    WITH_VALUES.iter().chain(SWITCHES).filter(is_given).map(|&name| {
        let instead = match name {
            "save" | "xml" => "; `--report` and `--gen-suppressions` write files",
            "preload-library" => "; libraries in LD_PRELOAD are loaded",
            "target-processes-filter" => "; every process is checked",
            "track-unused-memory" => "; unused memory is not reported",
            _ => "",
        };
        format!("`--{name}` is compute-sanitizer's, and has no effect here{instead}")
    })
}
