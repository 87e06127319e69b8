//! The options of NVIDIA's compute-sanitizer, as its public manual describes them.

pub mod ignored;
pub mod summary;

use clap::{Args, ValueEnum, value_parser};
use report::Kind;
use report::wire::{Checks, FailedCalls, LaunchFilter, Scope, StreamRaces};

use crate::options::YesOrNo;

const MOST_PADDING: u64 = 1 << 30;

#[derive(Debug, Args)]
#[command(next_help_heading = "As for compute-sanitizer, whose other options are accepted with a note")]
pub struct Sanitizer {
    /// Run that tool's checks with its defaults: no leaks, status 0 for errors, and output and a summary on stdout
    #[arg(long, value_enum, ignore_case = true)]
    pub tool: Option<Tool>,

    /// Whether the program's own exit code counts
    #[arg(long, answer = "yes")]
    pub check_exit_code: bool,

    /// Whether a program that never reaches CUDA fails the run
    #[arg(long, answer = "yes")]
    pub require_cuda_init: bool,

    /// Whether memory that is never freed is an error
    #[arg(long, value_enum, value_name = "WHETHER")]
    leak_check: Option<LeakCheck>,

    /// Which failed calls are errors; `all` includes queries
    #[arg(long, value_enum, value_name = "WHICH", default_value = "explicit")]
    report_api_errors: ApiErrors,

    /// Which races with cudaMallocAsync and cudaFreeAsync are errors
    #[arg(long, value_enum, value_name = "WHICH")]
    track_stream_ordered_races: Option<OrderedRaces>,

    /// Whether the program's child processes are checked
    #[arg(long, value_enum, value_name = "WHICH", default_value = "all")]
    target_processes: Processes,

    /// Leave at least this many unused bytes behind each allocation
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u64).range(..=MOST_PADDING))]
    padding: u64,

    /// Make each launch wait for its kernel
    #[arg(long, switch = ())]
    force_blocking_launches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Tool {
    Memcheck,
    Initcheck,
    Racecheck,
    Synccheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum LeakCheck {
    #[value(aliases = ["yes", "true"])]
    Full,
    #[value(alias = "false")]
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum ApiErrors {
    All,
    #[value(aliases = ["extended", "yes", "true"])]
    Explicit,
    #[value(alias = "false")]
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum OrderedRaces {
    #[value(aliases = ["yes", "true"])]
    All,
    UseBeforeAlloc,
    UseAfterFree,
    #[value(alias = "false")]
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Processes {
    All,
    ApplicationOnly,
}

impl Tool {
    /// For clap: the default of `--check` under each tool.
    pub const CHECKS: [(&str, &str, &str); 4] = [
        ("tool", "memcheck", "memory"),
        ("tool", "initcheck", "uninit"),
        ("tool", "racecheck", "race"),
        ("tool", "synccheck", "race"),
    ];
}

impl Sanitizer {
    /// Whether findings of this kind are reported, when the user has asked for `checks`.
    pub fn wants(&self, kind: Kind, checks: Checks) -> bool {
        match kind {
            Kind::StreamRace if self.tracks_ordered_races(checks) => true,
            Kind::DataRace | Kind::AsyncHazard | Kind::SharedAlias | Kind::StreamRace => {
                kind.is_wanted(checks) && self.tool != Some(Tool::Synccheck)
            }
            _ => kind.is_wanted(checks),
        }
    }

    /// What the engines must run for that.
    pub fn checks_to_run(&self, checks: Checks) -> Checks {
        Checks { race: checks.race || self.tracks_ordered_races(checks), ..checks }
    }

    /// It is an option of the memory check, but only the race check knows the order of streams.
    fn tracks_ordered_races(&self, checks: Checks) -> bool {
        checks.memory && self.track_stream_ordered_races.is_some_and(|which| which != OrderedRaces::No)
    }

    /// Then memory that only the final reset frees has leaked too.
    pub fn insists_on_leaks(&self) -> bool {
        self.leak_check == Some(LeakCheck::Full)
    }

    pub fn scope(&self, checks: Checks, launches: LaunchFilter) -> Scope {
        use OrderedRaces::{All, UseAfterFree, UseBeforeAlloc};
        Scope {
            launches,
            parent: (self.target_processes == Processes::ApplicationOnly).then(std::process::id),
            leaks: (self.leak_check.is_some() || self.tool.is_some()).then(|| self.insists_on_leaks()),
            failed_calls: match self.report_api_errors {
                ApiErrors::All => FailedCalls::All,
                ApiErrors::Explicit => FailedCalls::ButQueries,
                ApiErrors::No => FailedCalls::None,
            },
            stream_races: StreamRaces {
                allocations: matches!(self.track_stream_ordered_races, Some(All | UseBeforeAlloc)),
                frees: matches!(self.track_stream_ordered_races, Some(All | UseAfterFree) | None),
                others: checks.race,
            },
            padding: self.padding,
        }
    }

    /// For the program. The virtual driver's launches always wait.
    pub fn environment(&self) -> Option<(&'static str, &'static str)> {
        self.force_blocking_launches.then_some(("CUDA_LAUNCH_BLOCKING", "1"))
    }
}
