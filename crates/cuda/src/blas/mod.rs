//! cuBLAS over the virtual driver. Its kernels have no PTX, so the host does their work in the device's memory.
//!
//! The auditor leads the real library's entries to `entry`. A routine's arguments are read into a `job`, which has one
//! form for all of them. A call that is not implemented is named as a gap.

mod copies;
mod entry;
mod handle;
mod job;
mod matrix;
mod memory;
mod number;
mod routines;

use host::{Caller, DriverError, Failure};

use self::entry::Arguments;
use crate::caller::{self, Program, Site};
use crate::{process, runtime};

type Result<T = ()> = std::result::Result<T, Refusal>;

/// Why a call fails.
#[derive(Debug)]
enum Refusal {
    BadHandle,
    /// With the rule that it broke.
    InvalidValue(String),
    /// What the call asks for is not implemented. The text follows the call's name.
    Gap(&'static str),
    /// A call of the driver has failed, and that is reported.
    Driver,
}

impl From<DriverError> for Refusal {
    fn from(_: DriverError) -> Self {
        Self::Driver
    }
}

/// `cublasStatus_t`.
const NOT_INITIALIZED: u32 = 1;
const INVALID_VALUE: u32 = 7;
const EXECUTION_FAILED: u32 = 13;
const NOT_SUPPORTED: u32 = 15;

/// Serves the entry of this name, less `_v2` and `_64`, and gives its status.
fn serve(name: &'static str, arguments: &mut Arguments) -> u32 {
    Site { name, stack: Program.stack() }.answer_for(|| {
        // This may be the thread's first use of the device, which gives it a context.
        _ = caller::quietly(|| runtime::serve(&|| Ok(())));
        let name = name.trim_start_matches("cublas");
        let served = handle::serve(name, arguments).or_else(|| copies::serve(name, arguments));
        served.unwrap_or_else(|| routines::serve(name, arguments)).err().map_or(0, status)
    })
}

/// What is served, without `cublas` and a type's letter: calls on handles, copies and routines.
#[cfg(test)]
pub fn names() -> [Vec<String>; 3] {
    [
        handle::CALLS.iter().map(|(name, _)| name.to_string()).collect(),
        copies::CALLS.iter().flat_map(|name| [name.to_string(), format!("{name}Async")]).collect(),
        routines::ROUTINES.iter().flat_map(|(names, ..)| *names).map(|name| name.to_string()).collect(),
    ]
}

fn status(refusal: Refusal) -> u32 {
    let (status, name, description, reason) = match refusal {
        Refusal::BadHandle => (
            NOT_INITIALIZED,
            "CUBLAS_STATUS_NOT_INITIALIZED",
            "the library was not initialized",
            "the handle was never created, or has been destroyed".to_owned(),
        ),
        Refusal::InvalidValue(reason) => (INVALID_VALUE, "CUBLAS_STATUS_INVALID_VALUE", "invalid argument", reason),
        Refusal::Gap(detail) => {
            let message = format!("the program calls cuBLAS's `{}`{detail}, which is not implemented", Program.name());
            caller::quietly(|| process::gap(message, process::USE_A_GPU));
            return NOT_SUPPORTED;
        }
        Refusal::Driver => return EXECUTION_FAILED,
    };
    if process::is_reporting() {
        let (name, description, reason) = (name.to_owned(), description.to_owned(), Some(reason));
        let failure =
            Failure { error: DriverError(status), name, runtime_name: None, description, reason, kernel: None };
        process::session().call_failed(&failure, &Program);
    }
    status
}
