//! What the hooks for Triton ask of the PTX front end.

use crate::abi::{In, Text};

/// Passes the text to `answer` with its idle loads narrowed, unless it does not parse. That is told at its launch.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_narrow_loads(text: Text, answer: extern "C" fn(In<u8>, usize)) {
    if let Some(narrowed) = text.string().ok().and_then(|text| ptx::replicas::narrow_loads(&text).ok())
        && let Some(first) = narrowed.as_bytes().first()
    {
        answer(In::to(first), narrowed.len());
    }
}
