//! The library inside the checked program: it is `libcuda`, and over the virtual driver `libcudart` too.
//!
//! ```text
//! program ─▶ runtime ─▶ hooks ─▶ backend: NVIDIA's driver, or our virtual `driver`
//! ```
//! `abi` exports every entry of both APIs and routes each call to the first layer that has a body for it. The
//! `hooks` tell a [`host::Session`] what the program does. The `runtime` is only used over the virtual driver; over
//! NVIDIA's driver the program keeps NVIDIA's runtime.

mod abi;
mod blas;
mod caller;
mod closed;
mod compilers;
mod debugger;
mod driver;
mod error;
mod fork;
mod hooks;
mod last_resort;
mod launch_rules;
#[cfg(test)]
mod manual;
mod openmp;
mod process;
mod python;
mod runtime;
mod source;
mod stack;
mod watch;
