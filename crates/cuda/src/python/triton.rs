//! What the hooks for Triton ask of the PTX front end.

use crate::abi::{In, Text};

/// Passes the text to `answer` with its replicas' accesses rewritten, unless it does not parse. That is told at its launch.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_rewrite_replicas(text: Text, answer: extern "C" fn(In<u8>, usize)) {
    if let Some(rewritten) = text.string().ok().and_then(|text| ptx::replicas::rewrite(&text).ok())
        && let Some(first) = rewritten.as_bytes().first()
    {
        answer(In::to(first), rewritten.len());
    }
}
