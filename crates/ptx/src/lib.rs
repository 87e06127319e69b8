//! The PTX front end: text to a typed IR and back, linking, source positions and control flow.
//!
//! It knows neither CUDA's API nor any check. A module's outline is read at once and each function's body when
//! it is first asked for, so a large library costs little more than the kernels that run.

#![forbid(unsafe_code)]

pub mod cfg;
pub mod contraction;
pub mod derived;
mod dwarf;
pub mod exchange;
pub mod idioms;
mod ir;
mod link;
mod marks;
pub mod matrix;
pub mod openmp;
mod parse;
pub mod print;
pub mod replicas;
mod source;

pub use dwarf::{DebugSections, FrameVariable};
pub use ir::*;
pub use marks::Mark;
pub use parse::ParseError;
pub use source::SourceFrame;
