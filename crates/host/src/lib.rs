//! What warpgrind knows about a program's use of CUDA, whichever engine runs its kernels.

#![forbid(unsafe_code)]

mod engine;
mod fault;

pub use engine::*;
pub use fault::*;
