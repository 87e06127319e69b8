//! What warpgrind knows about a program's use of CUDA, whichever engine runs its kernels.
//!
//! A [`Session`] is told about each allocation, copy and launch. It checks them, keeps its [`Engine`] informed, and
//! words the engine's [`Fault`]s as findings. It calls no driver and follows no pointer.

#![forbid(unsafe_code)]

mod cluster;
mod division;
mod engine;
mod fault;
pub mod heap;
mod history;
mod memory;
mod openmp;
mod order;
mod pinned;
mod race;
mod rows;
mod session;
pub mod tensor;
mod undefined;
mod wording;

pub use cluster::ClusterMistake;
pub use division::{AMBIGUOUS_TAIL, Part, PartState};
pub use engine::*;
pub use fault::*;
pub use memory::{Allocation, AllocationKind};
pub use order::{Queue, Wait};
pub use pinned::Peek;
pub use race::*;
pub use report::wire::{Checks, FILTERED, MOST_DEVICES};
pub use rows::Rows;
pub use session::{
    Caller, Closing, Deallocator, Failure, FreeVerdict, Mark, Options, Overdue, Request, Session, Side, Span, Stack,
};
pub use undefined::*;
pub use wording::variable_name;
