//! How the command line and the library inside the program talk.
//!
//! [`Settings`] travel down in the environment. [`Event`]s travel up through a run directory that every process of
//! the program shares: one JSON line per event, appended the moment it happens, so that a crash loses none. Counters
//! live in a mapped file beside the events, so that counting a launch costs no system call.

mod bulletin;
mod channel;
mod process;
mod scope;
mod settings;

use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use bulletin::{Activities, Bulletin, send_unfinished};
pub use channel::{Counts, Receiver, Sender};
pub use process::{Process, ROLL_CALL, rank};
pub use scope::{FILTERED, FailedCalls, KernelPattern, LaunchFilter, OTHER_PROCESS, Scope, StreamRaces};
pub(crate) use settings::from_name;
pub use settings::{
    Check, Checks, Driver, Engine, LIBRARY_VARIABLE, MOST_DEVICES, PYTHON_FOLDER, Settings, SettingsError,
    parse_devices,
};

use crate::{Finding, Frame, Kind};

/// Names a finding within a run, across all its processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FindingId(u64);

/// Names one run of one test. The test runner picks it.
pub type TestId = NonZeroU64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// A process has called CUDA through warpgrind.
    ReachedCuda,
    /// A process has target regions of OpenMP, so a run without launches has left them to the host.
    Offloads,
    /// In a [`ROLL_CALL`], a process has reached CUDA or is about to send `finding`.
    Process { process: Process, finding: Option<FindingId> },
    /// Sent by [`Sender::finding`].
    Finding { id: FindingId, finding: Box<Finding>, test: Option<TestId> },
    /// An earlier finding happened `count` more times.
    Repeat { id: FindingId, count: u64 },
    /// `launches` more launches of a kernel, given by its mangled name, ran without checks.
    Unchecked { kernel: String, launches: u64, reason: String },
    /// warpgrind cannot do its job, so the run ends with status 125. `cure` says what to change.
    Fatal { message: String, cure: String, test: Option<TestId> },
    /// Threads have gone past `brkpt`, since no debugger is attached.
    Breakpoint { stack: Vec<Frame> },
    /// Kernels have been handed many places inside one allocation, which has no marks. The stack made it.
    LikelyPool { size: u64, stack: Vec<Frame> },
    /// Something the user should know that is no bug.
    Note { message: String },
    /// warpgrind checks less than it should, and goes on.
    Warning { message: String, cure: String },
    /// The test's findings of the `expected` kinds do not count against the run.
    TestBegan { test: TestId, expected: Vec<Kind> },
    /// The runner waits for a file with the test's findings since it last asked.
    TestAsks { test: TestId, answer: PathBuf },
    /// Later findings that name the test are the run's alone.
    TestEnded { test: TestId },
}

impl Event {
    pub fn from_json(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }
}
