//! The GPU engine: it rewrites each kernel's PTX with inline checks, and the driver runs that in its place.
//!
//! The program's own modules stay loaded and keep their variables. [`rewrite`] makes the text, `device/runtime.cu`
//! judges the accesses that fail an inline test, and the rest of this crate keeps the device told which objects exist
//! and reads its reports. `docs/gpu-engine.md` has the design, and [`race`] the argument of the race check.

mod cache;
mod context;
mod directory;
mod driver;
mod engine;
mod faults;
mod heap;
mod kernel;
mod layout;
mod marks;
mod memory;
mod objects;
mod program;
mod race;
pub mod rewrite;
mod shadows;
mod table;
mod tensors;
mod upkeep;
mod variables;

pub use cache::Cache;
pub use engine::{GpuEngine, Options};

/// Why a kernel runs unchecked.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Rewrite(#[from] rewrite::Error),
    #[error("its checks could not be set up: {0}")]
    Driver(#[from] driver::Error),
    #[error("the driver did not compile its checked version: {0}")]
    Compile(String),
    #[error("the driver does not know its variable `{0}`")]
    Variable(String),
}

impl From<ptx::ParseError> for Error {
    fn from(error: ptx::ParseError) -> Error {
        Error::Rewrite(error.into())
    }
}
