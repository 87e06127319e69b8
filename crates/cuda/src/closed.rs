//! NVIDIA's closed libraries, whose code warpgrind leaves as it is.
//!
//! Some of their kernels come with PTX, and some are compiled while the program runs. No user could act on a finding in
//! them, and the libraries expect exactly what they asked the compilers for.

use std::path::Path;

use crate::stack;

/// How their files' names begin.
const FAMILIES: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnpp",
    "libnvinfer",
    "libnvjpeg",
];

/// Whether one of them has made the call that this thread is in.
pub fn is_calling() -> bool {
    stack::capture_native().first().and_then(|frame| frame.binary.as_deref()).is_some_and(is_one)
}

fn is_one(path: &str) -> bool {
    let name = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    FAMILIES.iter().any(|family| name.starts_with(family))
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
