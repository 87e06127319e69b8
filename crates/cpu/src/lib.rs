//! The virtual GPU: runs PTX on the CPU and checks every access exactly.
//!
//! A kernel is lowered once to blocks of pre-decoded operations (`lower`, `ops`). Each operation acts on a *gang*
//! of four warps at a time, with SIMD (`run`), and thread blocks are spread over all cores. An access that passes
//! one test for the whole gang goes ahead; any other is judged lane by lane (`check`). Undefined bits are followed
//! beside the values (`undefined`), and accesses are compared with earlier ones (`race`). A debugger follows
//! kernels through [`probe`].
//!
//! The crate does no I/O: what a kernel prints comes back in its [`Outcome`].

mod check;
mod children;
mod code;
mod device;
mod kernel;
mod lower;
mod memory;
mod ops;
mod peers;
pub mod probe;
mod program;
mod race;
mod run;
mod shared_layout;
mod stand_in;
mod texture;
mod transfer;
mod undefined;

pub use children::Child;
pub use device::{Device, Limit, MemoryKind, Options, Outcome, Work};
pub use peers::{DeviceSet, Home, Seat};
pub use program::{Program, Resources};
pub use run::{BLOCKS_PER_MULTIPROCESSOR, MOST_IN_CLUSTER, MULTIPROCESSORS, Sight, THREADS_PER_MULTIPROCESSOR};
pub use stand_in::{COMPUTED, DEFINED};
pub use texture::{Addressing, ChannelKind, Sampler, TexelFormat, Texture};
pub use transfer::Transferred;

/// Why the virtual GPU cannot run a kernel. None of these is a finding.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("its PTX does not parse ({0})")]
    Parse(#[from] ptx::ParseError),
    #[error("the CPU engine stops at `{instruction}` ({place}): {reason}")]
    Unsupported { instruction: String, place: String, reason: String },
    #[error("`{0}` is declared but defined in none of the program's PTX")]
    Undefined(String),
    #[error("every live thread of block {block} waits at a barrier that cannot complete")]
    Deadlock { block: u64 },
    #[error("it waits for the host or for another stream, and the CPU engine runs each kernel to its end")]
    Waits,
    #[error("{0}")]
    Resources(String),
}

impl Error {
    /// What the user can do about it.
    pub fn cure(&self) -> &'static str {
        match self {
            Error::Parse(_) => "correct the PTX; if `ptxas` accepts it, please report it as a gap in warpgrind",
            Error::Unsupported { .. } => "this is a gap in warpgrind, and `--engine gpu` runs the kernel on a real GPU",
            Error::Undefined(_) => "link the object that defines it, with its PTX included",
            Error::Deadlock { .. } => "check that all threads use the same barrier ids, and the counts of threads",
            Error::Waits => "if the wait is meant to end, use `--engine gpu` on a real GPU",
            Error::Resources(_) => "make the kernel use less, or use `--engine gpu` on a real GPU",
        }
    }
}
