//! A lack of memory or a bug in this library ends the run with a message and status 125, and not as a crash of the
//! program.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mimalloc::MiMalloc;

use crate::process;

#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, expect(dead_code))]
static ALLOCATOR: Watched = Watched;

/// Set once there is a run to tell, and cleared by the first to tell it, since that may fail too.
static CAN_TELL: AtomicBool = AtomicBool::new(false);

/// The hook is this library's alone, since it has its own copy of Rust's runtime.
pub fn arm() {
    CAN_TELL.store(true, Relaxed);
    std::panic::set_hook(Box::new(|panic| {
        let message = format!("warpgrind has failed: {}", panic.to_string().replace('\n', " "));
        if !CAN_TELL.swap(false, Relaxed) {
            return eprintln!("{message}");
        }
        process::fatal(message, "this is a bug in warpgrind; please report it, with the program or its PTX");
    }));
}

/// The C library's allocator grows a thread's heap a page at a time, with a system call that holds up the other cores.
struct Watched;

// SAFETY: each call goes to mimalloc unchanged, and a failure ends the process without unwinding.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { MiMalloc.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { MiMalloc.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[inline(always)]
fn granted(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        out_of_memory(size);
    }
    block
}

#[cold]
fn out_of_memory(size: usize) {
    if CAN_TELL.swap(false, Relaxed) {
        process::fatal(
            format!("warpgrind is out of memory: it could not get {size} more bytes"),
            "raise the limit (`ulimit -v`), run fewer checks, or load smaller modules",
        );
    }
}
