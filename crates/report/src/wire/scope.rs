//! Which launches, processes and calls the checks apply to.

use serde::{Deserialize, Serialize};

/// Why a launch was not checked, when that is what the user asked for.
pub const FILTERED: &str = "the filters leave it out";
pub const OTHER_PROCESS: &str = "`--target-processes application-only` leaves its process out";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub launches: LaunchFilter,
    /// Only the children of the process with this id are checked.
    pub parent: Option<u32>,
    /// `None` looks for leaks, except in Python.
    pub leaks: Option<bool>,
    pub failed_calls: FailedCalls,
    pub stream_races: StreamRaces,
    /// The least number of unused bytes behind each allocation.
    pub padding: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchFilter {
    /// None at all stands for every kernel.
    pub include: Vec<KernelPattern>,
    pub exclude: Vec<KernelPattern>,
    /// These two count, in each process, the launches of the kernels that the patterns let through.
    pub skip: u64,
    pub count: Option<u64>,
}

/// Each holds a regular expression that `regex-lite` accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelPattern {
    Mangled(String),
    /// For any of [`crate::names::spellings`].
    Demangled(String),
}

/// The failed calls that are findings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailedCalls {
    /// Only the first call to hear that a kernel has died.
    None,
    #[default]
    ButQueries,
    All,
}

/// The races between streams that are findings, as long as the race check runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamRaces {
    /// With a stream-ordered allocation.
    pub allocations: bool,
    /// With a stream-ordered free.
    pub frees: bool,
    pub others: bool,
}

impl Default for StreamRaces {
    fn default() -> Self {
        Self { allocations: false, frees: true, others: true }
    }
}
