//! The end of the process: the last faults while the driver is still alive, and leaks after every destructor.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use report::wire::Event;

use super::context;
use crate::{caller, process};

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
        process::send(&Event::ReachedCuda);
        if process::real_driver().is_some() {
            at_exit(before_the_driver_ends);
        }
        std::process::id()
    });
}

extern "C" fn before_the_driver_ends(_: *mut c_void) {
    if is_owner() {
        caller::quietly(context::settle_all);
        process::session().driver_gone();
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
