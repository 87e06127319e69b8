//! The text of the progress line.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use report::names;
use report::wire::{self, Bulletin};

use super::{BULLETIN, Streak};
use crate::process;

/// Nothing is said about shorter work.
const LONG: Duration = Duration::from_secs(1);
const LONGEST_NAME: usize = 40;

/// Tells apart the program's calls, and is zero between them. With several threads it may be zero too early.
static CALL: AtomicU64 = AtomicU64::new(0);
static IS_POSTED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn call_began() {
    thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });
    CALLS.set(CALLS.get() + 1);
    CALL.store(CALLS.get(), Relaxed);
}

#[inline]
pub fn call_ended() {
    CALL.store(0, Relaxed);
    make_way();
}

/// Takes the progress line away, since the program may be about to print.
#[inline]
pub fn make_way() {
    if IS_POSTED.load(Relaxed) && IS_POSTED.swap(false, Relaxed) {
        BULLETIN.iter().for_each(Bulletin::withdraw_activity);
    }
}

pub(super) struct Announcer {
    bulletin: &'static Bulletin,
    call: Streak,
}

impl Announcer {
    pub fn new(bulletin: &'static Bulletin) -> Self {
        Self { bulletin, call: Streak::default() }
    }

    /// `launch` is the one that the CPU engine is running, with its age.
    pub fn tick(&mut self, launch: Option<(&cpu::Sight, Duration)>, tick: Duration) {
        let wait = self.call.extend(Some(CALL.load(Relaxed)).filter(|&call| call != 0), tick);
        let text = match launch {
            Some((sight, age)) if age >= LONG => running(sight, age),
            None if wait >= LONG && process::settings().engine == wire::Engine::Gpu => waiting(wait),
            _ => return make_way(),
        };
        IS_POSTED.store(true, Relaxed);
        self.bulletin.post_activity(&text);
    }
}

fn running(sight: &cpu::Sight, age: Duration) -> String {
    let faults = if sight.faults.is_empty() { "" } else { "; it has findings" };
    let (kernel, seconds) = (short_name(sight.kernel()), age.as_secs());
    format!("running `{kernel}` for {seconds} s, block {} of {}{faults}", sight.begun.max(1), sight.blocks)
}

/// A GPU does not say what it runs. Within a call, the driver may also be compiling a checked kernel.
fn waiting(wait: Duration) -> String {
    let kernel = process::free_session().and_then(|session| session.latest_kernel());
    let latest = kernel.map(|kernel| format!("; the latest kernel is `{}`", short_name(&kernel))).unwrap_or_default();
    format!("waiting for the GPU or its compiler for {} s{latest}", wait.as_secs())
}

fn short_name(kernel: &str) -> String {
    let name = names::quoted(kernel);
    let name = name.trim_matches('`');
    let cut = name.char_indices().nth(LONGEST_NAME);
    cut.map_or_else(|| name.to_owned(), |(end, _)| format!("{}…", &name[..end]))
}
