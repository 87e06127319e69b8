//! The virtual GPU: runs PTX on the CPU and checks every access exactly.
//!
//! A kernel is lowered once to blocks of pre-decoded operations (`lower`, `ops`). Each operation acts on a *gang*
//! of four warps at a time, with SIMD (`run`), and thread blocks are spread over all cores. An access that passes
//! one test for the whole gang goes ahead; any other is judged lane by lane (`check`).
//!
//! The crate does no I/O: what a kernel prints comes back in its [`Outcome`].

mod check;
mod code;
mod device;
mod kernel;
mod lower;
mod memory;
mod ops;
mod program;
mod run;

pub use device::{Device, Limit, MemoryKind, Options, Outcome};
pub use program::{Program, Resources};

/// Why the virtual GPU cannot run a kernel. None of these is a finding.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("its PTX does not parse ({0}); if `ptxas` accepts this PTX, please report it as a gap in warpgrind")]
    Parse(#[from] ptx::ParseError),
    #[error(
        "the CPU engine cannot run `{instruction}` at {place}: {reason}; this is a gap in warpgrind, and \
         `--engine gpu` runs the kernel on a real GPU"
    )]
    Unsupported { instruction: String, place: String, reason: String },
    #[error("`{0}` is declared but defined in none of the program's PTX; link its object with PTX included")]
    Undefined(String),
    #[error(
        "every live thread of block {block} waits at a barrier that cannot complete; check the barriers' ids and counts"
    )]
    Deadlock { block: u64 },
    #[error("{0}")]
    Resources(String),
}
