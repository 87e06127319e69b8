//! What there is one of in a process: the settings, the way to the command line, the real driver and the session.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use host::{DriverError, Engine, Session};
use parking_lot::{Mutex, MutexGuard};
use report::wire::{self, Checks, Driver, Event, Sender, Settings};

use crate::{abi, caller, driver, error, python};

/// warpgrind could not do its job.
const FAILURE_STATUS: i32 = 125;

pub const USE_A_GPU: &str = "this is a gap in warpgrind's virtual driver; with a GPU, use `--engine gpu`";
const USE_THE_COMMAND: &str = "start the program through `warpgrind`, and leave its WARPGRIND_ variables alone";

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    Settings::from_environment().unwrap_or_else(|error| die_unheard(&error.to_string(), USE_THE_COMMAND))
});

/// A process that outlives its run finds the directory gone, and goes on with a driver that reports nothing.
static SENDER: LazyLock<Option<Arc<Sender>>> = LazyLock::new(|| {
    let run = settings().run.as_ref()?;
    let complain = |error: &_| eprintln!("warpgrind: this process is not checked: {}: {error}", run.display());
    Sender::open(run).inspect_err(complain).ok().map(Arc::new)
});

static REAL_DRIVER: LazyLock<Option<usize>> = LazyLock::new(|| {
    let Driver::Real(path) = &settings().driver else { return None };
    let name = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
    // SAFETY: the name is a C string, and this is the library that the program meant to load.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if library.is_null() {
        // SAFETY: after a failed `dlopen`, `dlerror` gives a C string.
        let reason = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
        fatal(format!("cannot load NVIDIA's driver: {reason}"), "repair the driver, or use `--engine cpu`");
    }
    Some(library as usize)
});

static SESSION: OnceLock<Mutex<Session>> = OnceLock::new();

pub fn settings() -> &'static Settings {
    &SETTINGS
}

/// Without a run to report to, the library is only a driver, and the hooks are left out.
pub fn is_reporting() -> bool {
    SENDER.is_some()
}

pub fn is_checking() -> bool {
    checks().any()
}

pub fn checks() -> Checks {
    if is_reporting() && is_target() { settings().checks } else { Checks::NONE }
}

/// Whether the user wants this process checked.
pub fn is_target() -> bool {
    static IS_TARGET: LazyLock<bool> =
        LazyLock::new(|| settings().scope.parent.is_none_or(|id| id == std::os::unix::process::parent_id()));
    *IS_TARGET
}

/// The `dlopen` handle of NVIDIA's driver, or `None` over the virtual one.
pub fn real_driver() -> Option<*mut c_void> {
    REAL_DRIVER.map(|library| library as *mut c_void)
}

pub fn sender() -> Option<&'static Sender> {
    SENDER.as_deref()
}

pub fn send(event: &Event) {
    if let Some(sender) = sender() {
        sender.send(event);
    }
}

/// The session, if the program has done anything that needs one.
pub fn started_session() -> Option<MutexGuard<'static, Session>> {
    SESSION.get().map(Mutex::lock)
}

/// Must not be held across a call that waits for the device.
pub fn session() -> MutexGuard<'static, Session> {
    SESSION.get_or_init(|| Mutex::new(new_session())).lock()
}

/// Like [`session`], unless it stays held for too long.
pub fn session_within(time: Duration) -> Option<MutexGuard<'static, Session>> {
    SESSION.get()?.try_lock_for(time)
}

/// Like [`started_session`], unless it is held.
pub fn free_session() -> Option<MutexGuard<'static, Session>> {
    SESSION.get()?.try_lock()
}

/// The threads that `start` makes take none of the program's signals, which it may be blocking in order to wait for.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zero is a valid set, and each call only reads or writes the sets that it is given.
    let before = unsafe {
        let [mut all, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        for own_fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(&mut all, own_fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        before
    };
    let result = start();
    // SAFETY: this is the set that the thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    result
}

fn new_session() -> Session {
    let sender = SENDER.clone().unwrap_or_else(|| fatal("there is no run to report to", USE_THE_COMMAND));
    let scope = &settings().scope;
    let rewrites = is_checking() && settings().engine == wire::Engine::Gpu;
    let engine: Box<dyn Engine> = if rewrites {
        let options = gpu::Options {
            checks: checks(),
            can_halt: settings().timeout.is_some(),
            padding: scope.padding,
            cache: settings().kernel_cache().map(|(folder, build)| Arc::new(gpu::Cache::new(folder, build))),
        };
        // SAFETY: the lookup gives the backend's entry of each name, or null.
        let engine = caller::quietly(|| unsafe { gpu::GpuEngine::new(abi::backend_by_name, options) });
        Box::new(engine.unwrap_or_else(|reason| {
            fatal(format!("the GPU engine cannot start: {reason}"), "update NVIDIA's driver, or use `--engine cpu`")
        }))
    } else {
        Box::new(driver::CpuEngine)
    };
    let options = host::Options {
        checks: checks(),
        // An interpreter does not free what is live at its exit, so there a leak means nothing.
        leaks: checks().memory && scope.leaks.unwrap_or_else(|| !python::is_present()),
        stream_races: scope.stream_races,
        synchronous: !rewrites,
        peek: abi::peek,
    };
    let mut session = Session::new(engine, sender, options);
    session.on_finding(crate::debugger::stop_at_finding);
    session
}

/// For a call that no layer can serve.
pub fn missing_entry(name: &str) -> DriverError {
    match real_driver() {
        None => gap(format!("the program calls `{name}`, which is not implemented"), USE_A_GPU),
        Some(_) => gap(format!("the program calls `{name}`, which NVIDIA's libraries here lack"), "update the driver"),
    }
}

/// Is [`fatal`], except in a test that a runner has announced. There the call fails with the result, so that the other
/// tests still run. The run ends with the same status either way.
pub fn gap(message: impl Into<String>, cure: impl Into<String>) -> DriverError {
    match sender().filter(|sender| sender.test().is_some()) {
        Some(sender) => sender.send(&Event::Fatal { message: message.into(), cure: cure.into(), test: sender.test() }),
        None => fatal(message, cure),
    }
    caller::reported(error::NOT_SUPPORTED)
}

/// Ends the process because warpgrind cannot do its job. `cure` says what to change.
pub fn fatal(message: impl Into<String>, cure: impl Into<String>) -> ! {
    let (message, cure) = (message.into(), cure.into());
    if !is_reporting() {
        die_unheard(&message, &cure);
    }
    send(&Event::Fatal { message, cure, test: None });
    exit(FAILURE_STATUS)
}

fn die_unheard(message: &str, cure: &str) -> ! {
    eprintln!("warpgrind: error: {message}\nhelp: {cure}");
    exit(FAILURE_STATUS)
}

/// Keeps what the program has printed. Its exit handlers would call back into a library that has given up.
pub fn exit(status: i32) -> ! {
    // SAFETY: a null stream stands for all of them, and ending the process has no precondition.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}
