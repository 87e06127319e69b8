//! The marks that a program's own pool makes on the host, through `include/warpgrind.h` or NVTX.

use std::ffi::c_int;

use host::Mark;

use super::{BACKEND, drain};
use crate::caller::{self, Site};
use crate::process::{self, session};
use crate::stack;

/// The numbers are those in the header. Marks of a later header are ignored.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_mark(number: c_int, start: u64, size: u64) {
    let (name, mark) = match number {
        1 => ("warpgrind_mark_allocated", Mark::Allocated { size, is_fresh: true }),
        2 => ("warpgrind_mark_freed", Mark::Freed),
        3 => ("warpgrind_mark_defined", Mark::Defined { size }),
        4 => ("warpgrind_mark_pool", Mark::Pool { size }),
        5 => ("warpgrind_mark_pool_end", Mark::PoolEnd),
        _ => return,
    };
    apply(name, start, mark);
}

/// A mark names no stream, and work that was queued before it must not see it. So it waits for that work, in a way that
/// orders nothing for the race check.
pub fn apply(name: &'static str, start: u64, mark: Mark) {
    let owner = process::started_session().and_then(|session| Some(session.live(start)?.context));
    let Some(owner) = owner else { return };
    let site = Site { name, stack: stack::capture() };
    caller::quietly(|| {
        // A dead context has been reported, or will be, and runs nothing that a mark could matter to.
        _ = BACKEND.within(owner, || drain().map(|_| session().mark(start, mark, &site)));
    });
}
