//! A thread that looks at long kernels while the program waits for them.
//!
//! It posts their findings so far, says what is going on for the progress line, and enforces `--timeout`. It never
//! waits for the session, since whoever holds that may be waiting for the kernel.

mod activity;
pub mod stopwatch;
pub mod timeout;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Once};
use std::thread;
use std::time::{Duration, Instant};

use report::wire::{self, Bulletin};

pub use activity::{call_began, call_ended, make_way};

use crate::{debugger, driver, process};

const TICK: Duration = Duration::from_millis(100);
/// A longer pause means that the process was stopped, as by Ctrl-Z, which counts against no kernel.
const LONGEST_TICK: Duration = Duration::from_secs(1);

static BULLETIN: LazyLock<Option<Bulletin>> = LazyLock::new(|| process::settings().run.as_deref().map(Bulletin::new));

/// Held while the thread is awake, and across `fork`, so that a child inherits no lock that the thread has taken.
static IS_BUSY: AtomicBool = AtomicBool::new(false);

pub fn start() {
    static STARTED: Once = Once::new();
    let Some(bulletin) = BULLETIN.as_ref().filter(|_| !debugger::is_attached()) else { return };
    STARTED.call_once(|| {
        // SAFETY: the handlers only use an atomic, and this library is never unloaded.
        unsafe { libc::pthread_atfork(Some(acquire), Some(release), Some(release)) };
        let spawn = || thread::Builder::new().name("warpgrind-watch".into()).spawn(|| watch(bulletin));
        if let Err(error) = process::without_signals(spawn) {
            process::send(&wire::Event::Warning {
                message: format!("cannot watch running kernels, so `--timeout` has no effect: {error}"),
                cure: "check the limits on threads and memory (`ulimit -a`)".into(),
            });
        }
    });
}

fn watch(bulletin: &'static Bulletin) {
    let mut announcer = bulletin.is_watched().then(|| activity::Announcer::new(bulletin));
    let mut launch = Streak::default();
    loop {
        let asleep = Instant::now();
        thread::sleep(TICK);
        let tick = asleep.elapsed().min(LONGEST_TICK);
        acquire();
        let sight = (process::settings().engine == wire::Engine::Cpu).then(driver::running_launch).flatten();
        let age = launch.extend(sight.as_ref().map(|sight| sight.number), tick);
        if let Some(mut session) = process::free_session().filter(|_| process::is_checking()) {
            session.post_unfinished(bulletin);
        }
        announcer.iter_mut().for_each(|announcer| announcer.tick(sight.as_ref().zip(Some(age)), tick));
        timeout::enforce(sight.as_ref().zip(Some(age)), tick);
        release();
    }
}

/// For how long one thing has been seen at every tick.
#[derive(Default)]
struct Streak {
    subject: Option<u64>,
    length: Duration,
}

impl Streak {
    fn extend(&mut self, subject: Option<u64>, tick: Duration) -> Duration {
        let goes_on = subject.is_some() && subject == self.subject;
        *self = Self { subject, length: if goes_on { self.length + tick } else { Duration::ZERO } };
        self.length
    }
}

extern "C" fn acquire() {
    while IS_BUSY.swap(true, Ordering::Acquire) {
        thread::yield_now();
    }
}

extern "C" fn release() {
    IS_BUSY.store(false, Ordering::Release);
}
