//! Why warpgrind could not do its job, as opposed to a bug in the program.

use std::io;

use serde::Serialize;

/// The exit status of every failure.
pub const CANNOT_CHECK: u8 = 125;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Failure {
    pub message: String,
    /// What the user can change.
    pub cure: String,
}

impl Failure {
    pub fn new(message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { message: message.into(), cure: cure.into() }
    }

    pub fn run_directory(error: io::Error) -> Self {
        Self::new(
            format!("cannot use a temporary directory: {error}"),
            "point TMPDIR at a writable directory with free space",
        )
    }
}
