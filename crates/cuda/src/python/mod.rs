//! What the hooks in `python/warpgrind` call, through `ctypes`.

mod frames;
mod layout;
mod triton;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use report::Kind;
use report::wire::{Event, Settings, TestId};

pub use frames::with_python_frames;

use crate::abi::Text;
use crate::{hooks, process};

static HAS_HOOKS: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = offer_hooks;

/// Puts the hooks first on Python's path. Each process does that for itself, since scripts often set the path anew.
extern "C" fn offer_hooks() {
    const VARIABLE: &str = "PYTHONPATH";
    let settings = Settings::from_environment().ok().filter(|settings| settings.run.is_some());
    let Some(hooks) = settings.and_then(|settings| settings.python_hooks()) else { return };
    let old = std::env::var_os(VARIABLE).filter(|path| !path.is_empty());
    let others = old.iter().flat_map(std::env::split_paths).filter(|folder| *folder != hooks);
    if let Ok(path) = std::env::join_paths([hooks.clone()].into_iter().chain(others))
        && old.is_none_or(|old| old != path)
    {
        // SAFETY: this library is loaded before the program starts, so there is no other thread.
        unsafe { std::env::set_var(VARIABLE, path) };
    }
}

/// Whether the process holds an interpreter.
pub fn is_present() -> bool {
    layout::symbol(c"Py_FinalizeEx").is_some()
}

/// Says what is missing from a Python process that has begun to use CUDA.
pub fn driver_started() {
    // SAFETY: this is the function's signature, and it may be called at any time.
    let is_running =
        unsafe { layout::function::<extern "C" fn() -> i32>(c"Py_IsInitialized") }.is_some_and(|f| f() != 0);
    let (message, cure) = match (HAS_HOOKS.load(Relaxed), frames::is_ready()) {
        (false, _) if is_running => (
            "Python started without warpgrind's hooks, so its kernels may go unchecked and its memory pools hide errors",
            "use Python 3.10 or later, and leave out `-I`, `-E` and `-S`",
        ),
        (true, false) => {
            ("warpgrind cannot read this Python's stacks, so reports lack its frames", "use CPython 3.10 to 3.14")
        }
        _ => return,
    };
    process::send(&Event::Warning { message: message.into(), cure: cure.into() });
}

/// Is called straight from the function whose code object is `code`, which `caller` has called. `file` and `name` are
/// attributes of `code`. Frames of the files in the folder `hidden` are left out of stacks.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_python_started(
    code: usize,
    caller: usize,
    file: usize,
    name: usize,
    hidden: Text,
    python: Text,
) {
    HAS_HOOKS.store(true, Relaxed);
    if let Some(layout) = layout::Layout::learn(&layout::Sample { code, caller, file, name }) {
        frames::start(layout, hidden.string().unwrap_or_default(), python.string().unwrap_or_default());
    }
}

/// Whether the text is an event's JSON.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_send(event: Text) -> bool {
    event.string().ok().and_then(|text| Event::from_json(&text)).inspect(process::send).is_some()
}

/// Whether findings of the kind with this name are reported in this run.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_looks_for(kind: Text) -> bool {
    let checks = process::checks();
    checks.any()
        && kind.string().ok().and_then(|name| Kind::from_name(&name)).is_some_and(|kind| kind.is_wanted(checks))
}

/// Waits for the device and sends what it has found. Returns how many findings and failures the whole run has sent.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_settle() -> u64 {
    hooks::settle();
    process::sender().map_or(0, |sender| sender.problems())
}

/// Findings from now on are this test's, or with zero no test's.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_enter_test(test: u64) {
    if let Some(sender) = process::sender() {
        sender.enter_test(TestId::new(test));
    }
    if let Some(mut session) = process::started_session() {
        session.start_afresh();
    }
}
