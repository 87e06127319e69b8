//! A child of a process that has started the driver. As with NVIDIA's driver, it cannot use CUDA.
//!
//! Other threads may have held any of this library's locks when it was forked, so its calls fail before they take one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::abi::{Id, id};

static IS_CHILD: AtomicBool = AtomicBool::new(false);

pub const REASON: &str = "the process was forked from one that had used CUDA";

/// Called once.
pub fn driver_started() {
    extern "C" fn forked() {
        IS_CHILD.store(true, Relaxed);
    }
    // SAFETY: the handler only sets a flag, and this library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(forked)) };
}

pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// Whether this is such a child, and the entry needs a started driver.
pub fn refuses(entry: Id) -> bool {
    is_child()
        && !matches!(
            entry,
            id::cuDriverGetVersion
                | id::cuGetErrorName
                | id::cuGetErrorString
                | id::cuGetProcAddress
                | id::cuGetProcAddress_v2
                | id::cudaDriverGetVersion
                | id::cudaRuntimeGetVersion
        )
}
