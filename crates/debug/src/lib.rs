//! `warpgrind debug`: stepping and inspection of kernels on the CPU engine.

#[cfg(feature = "stub")]
pub mod stub;
pub mod wire;
