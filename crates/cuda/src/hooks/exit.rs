//! The end of the process: the last faults while the driver is still alive, and leaks after every destructor.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use redirect::Loaded;
use report::wire::Event;

use super::context;
use crate::{caller, process, python, stack, watch};

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, library: *mut c_void) -> c_int;
}

/// The process that started the driver. A forked child inherits its handlers, and neither its device nor its leaks.
static OWNER: OnceLock<u32> = OnceLock::new();

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = library_destructor;

/// Exit handlers run in reverse order, so one that is added now runs before those of NVIDIA's driver.
pub(super) fn driver_started() {
    OWNER.get_or_init(|| {
        if process::is_target() {
            process::send(&Event::ReachedCuda);
        }
        python::driver_started();
        crate::compilers::tap_linked();
        crate::last_resort::arm();
        watch::start();
        if process::real_driver().is_some() {
            crate::fork::driver_started();
            at_exit(before_the_driver_ends);
        }
        std::process::id()
    });
}

/// Waits for all the work of this process, and reports its faults.
pub fn settle() {
    if is_owner() {
        caller::quietly(context::settle_all);
    }
}

extern "C" fn before_the_driver_ends(_: *mut c_void) {
    if is_owner() {
        caller::quietly(context::settle_all);
        watch::stopwatch::forget(None);
        process::session().driver_gone();
        catch_late_frees();
    }
}

/// NVIDIA's runtime unloads itself about now, before the destructors of statics that were made before its first call.
/// Their `cudaFree` would never reach the driver, and what they meant to free would look leaked. So from here on a
/// function of ours takes note in its place; the memory goes with the process.
fn catch_late_frees() {
    extern "C" fn late_free(address: u64) -> u32 {
        process::session().freed_too_late(address);
        0
    }
    if !process::session().awaits_late_frees() {
        return;
    }
    let replacement = |name: &[u8]| {
        let frees = matches!(name, b"cudaFree" | b"cudaFreeAsync" | b"cudaFreeAsync_ptsz");
        frees.then_some(late_free as extern "C" fn(u64) -> u32 as usize)
    };
    for binary in stack::binaries() {
        // SAFETY: the process is exiting, so no thread may be inside the runtime; each entry takes the address first.
        _ = unsafe { Loaded { path: binary.path.as_ref(), bias: binary.bias }.redirect_runtime(replacement) };
    }
}

/// Other libraries' destructors may come after this one. A handler that is added now runs after all of them.
extern "C" fn library_destructor() {
    if is_owner() {
        at_exit(after_all_destructors);
    }
}

extern "C" fn after_all_destructors(_: *mut c_void) {
    if process::real_driver().is_none() {
        caller::quietly(context::settle_all);
    }
    process::session().finish();
}

fn is_owner() -> bool {
    OWNER.get() == Some(&std::process::id())
}

fn at_exit(handler: extern "C" fn(*mut c_void)) {
    // SAFETY: this library is never unloaded, so the handler stays callable.
    unsafe { __cxa_atexit(handler, std::ptr::null_mut(), std::ptr::null_mut()) };
}
