//! The conformance suite: generated kernels feed edge and random values to every form of every computing instruction.
//!
//! It is an ordinary client of `libcuda.so.1`, and knows nothing of the engines. On a GPU it records results; under
//! warpgrind it replays them. `forms` lists what is tried, `values` and `format` make the inputs, `kernel` wraps forms
//! in PTX, and `recording` and `tolerance` compare.

mod command;
mod driver;
mod form;
mod format;
mod forms;
mod kernel;
mod recording;
#[cfg(test)]
mod summary;
mod tolerance;
mod values;

pub use command::main;
