//! `warpgrind debug`: stepping and inspection of kernels on the CPU engine.
//!
//! The engine runs inside the program, where a small `stub` holds threads and reads registers and memory. All else is
//! in the debugger's own process, on the other end of the `wire`:
//!
//! ```text
//! prompt ─▶ commands ─▶ session ─▶ expression ─▶ inspect ─▶ wire ─▶ stub ─▶ cpu::probe
//!    dap ─────┴────────────┴──────────────────────────┴─▶ symbols (DWARF and lines)
//! ```

#[cfg(feature = "stub")]
pub mod stub;
pub mod wire;

#[cfg(feature = "front")]
mod commands;
#[cfg(feature = "front")]
pub mod dap;
#[cfg(feature = "front")]
mod error;
#[cfg(feature = "front")]
mod expression;
#[cfg(feature = "front")]
mod inspect;
#[cfg(feature = "front")]
pub mod prompt;
#[cfg(feature = "front")]
mod session;
#[cfg(feature = "front")]
mod symbols;

#[cfg(feature = "front")]
pub use session::{Invocation, Runner};
