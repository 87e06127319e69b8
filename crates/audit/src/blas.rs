//! Which of cuBLAS's entries warpgrind's library serves.

use std::path::Path;

/// These only tell of the library itself, and need no device.
const QUESTIONS: [&str; 4] = ["cublasGetStatus", "cublasGetVersion", "cublasGetProperty", "cublasGetCudartVersion"];

/// `None` for a file that is no part of cuBLAS.
pub fn diverted_entries(path: &Path) -> Option<fn(&[u8]) -> bool> {
    match path.file_name()?.to_str()?.split_once(".so")?.0 {
        "libcublas" => Some(|name| !QUESTIONS.iter().any(|question| name.starts_with(question.as_bytes()))),
        // These accept cuBLAS's handle, which is ours and would crash them.
        "libcublasLt" => Some(|name| {
            matches!(name, b"cublasLtMatmul" | b"cublasLtMatrixTransform") || name.starts_with(b"cublasLtMatmulAlgo")
        }),
        _ => None,
    }
}
