//! NVIDIA's closed libraries, whose code warpgrind leaves as it is.
//!
//! Some of their kernels come with PTX, and some are compiled while the program runs. No user could act on a finding in
//! them, and the libraries expect exactly what they asked the compilers for.

use image::contents::CLOSED_LIBRARIES;

use crate::stack;

/// Enough frames to get out of any of them.
const DEEPEST_CALL: usize = 64;

/// Whether one of them has made the call that this thread is in.
pub fn is_calling() -> bool {
    stack::capture_native().first().and_then(|frame| frame.binary.as_deref()).is_some_and(is_one)
}

/// The entry through which this thread's call has gone into one of them, where the stack still shows it.
pub fn entry_in_progress() -> Option<String> {
    let mut frames = [std::ptr::null_mut(); DEEPEST_CALL];
    // SAFETY: the array has room for that many addresses.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), DEEPEST_CALL as i32) };
    let mut places = frames[..count as usize].iter().rev().filter_map(|&address| stack::place(address as usize));
    places.find(|(path, _)| is_one(path))?.1
}

fn is_one(path: &str) -> bool {
    stack::is_named(path, CLOSED_LIBRARIES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_files_own_name_counts() {
        assert!(is_one("/lib/libcudnn_engines_runtime_compiled.so.9") && is_one("libcublasLt.so.13"));
        assert!(!is_one("/home/libcudnn/app") && !is_one("/lib/libcudart.so.13"));
    }
}
