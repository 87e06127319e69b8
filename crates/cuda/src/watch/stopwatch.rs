//! Times the GPU engine's launches, under `--timeout` only.
//!
//! The stream writes a word of host memory before each launch and after it. So time spent in the queue does not count,
//! an unchecked kernel is timed like any other, and reading the words needs none of the driver's locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use host::{Caller, Handle, Overdue, Queue, Stack};
use parking_lot::Mutex;
use report::wire::{Engine, Event};

use crate::abi::{Layer, Out, fetch};
use crate::caller::{self, Program};
use crate::error::Result;
use crate::process;

const BACKEND: Layer = Layer::Backend;
/// Far more launches than a driver queues.
const SLOTS: usize = 1 << 14;
const QUEUED: u32 = 0;
const RUNNING: u32 = 1;
const DONE: u32 = 2;
/// `CU_MEMHOSTALLOC_DEVICEMAP`.
const DEVICE_MAP: u32 = 2;
/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
const RELAXED: u32 = 2;

static DIALS: Mutex<Vec<Dial>> = Mutex::new(Vec::new());
static IS_DRIVER_ENDING: AtomicBool = AtomicBool::new(false);

/// The words of one context.
struct Dial {
    context: Handle,
    /// They go away with the context, and so does the dial.
    words: &'static [AtomicU32],
    /// As the device sees them.
    address: u64,
    free: Vec<usize>,
    timed: Vec<Timed>,
}

struct Timed {
    slot: usize,
    kernel: Option<Arc<str>>,
    stack: Stack,
    /// `None` until it has been seen running.
    age: Option<Duration>,
}

/// Has `launch` put a kernel, or without a name a graph, into the queue.
pub fn time(queue: Queue, kernel: impl FnOnce() -> Option<Arc<str>>, launch: impl FnOnce() -> Result) -> Result {
    let settings = process::settings();
    if settings.timeout.is_none() || settings.engine != Engine::Gpu || queue.captured || IS_DRIVER_ENDING.load(Relaxed)
    {
        return launch();
    }
    let Some((slot, address)) = caller::quietly(|| take_slot(queue.context, kernel())) else { return launch() };
    let write = |value| caller::quietly(|| BACKEND.cuStreamWriteValue32_v2(queue.stream, address, value, 0));
    let began = write(RUNNING);
    let result = launch();
    if let Err(error) = began.and_then(|()| write(DONE)) {
        // The first word may yet be written, so the slot is not used again.
        let mut dials = DIALS.lock();
        dials.iter_mut().filter(|dial| dial.context == queue.context).for_each(|dial| {
            dial.timed.retain(|timed| timed.slot != slot);
        });
        if result.is_ok() && !error.is_sticky() {
            warn_untimed();
        }
    }
    result
}

/// Drops the words of one context, or of all, which are about to go away.
pub fn forget(context: Option<Handle>) {
    IS_DRIVER_ENDING.fetch_or(context.is_none(), Relaxed);
    DIALS.lock().retain(|dial| context.is_some_and(|context| dial.context != context));
}

/// Adds a tick to the age of each running launch, and returns one that has reached the limit, with its context.
pub(super) fn advance(tick: Duration, limit: Duration) -> Option<(Handle, Overdue)> {
    for dial in DIALS.lock().iter_mut() {
        dial.reap();
        for timed in dial.timed.iter_mut().filter(|timed| dial.words[timed.slot].load(Relaxed) == RUNNING) {
            if *timed.age.insert(timed.age.map_or(Duration::ZERO, |age| age + tick)) >= limit {
                return Some((
                    dial.context,
                    Overdue { limit, kernel: timed.kernel.clone(), stack: timed.stack.clone() },
                ));
            }
        }
    }
    None
}

/// Makes calls in a context without breaking a capture that some thread has begun.
pub(super) fn aside<T>(context: Handle, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = RELAXED;
    BACKEND.cuThreadExchangeStreamCaptureMode(Out::to(&mut mode))?;
    let result = BACKEND.within(context, calls);
    BACKEND.cuThreadExchangeStreamCaptureMode(Out::to(&mut mode)).and(result)
}

/// Also gives the address of the slot's word.
fn take_slot(context: Handle, kernel: Option<Arc<str>>) -> Option<(usize, u64)> {
    let stack = Program.stack();
    if !DIALS.lock().iter().any(|dial| dial.context == context) {
        // The lock is not held meanwhile, since the driver may wait for a running kernel.
        let made = aside(context, || Dial::new(context));
        let dial = made.inspect_err(|error| _ = (!error.is_sticky()).then(warn_untimed)).ok()?;
        DIALS.lock().push(dial);
    }
    let mut dials = DIALS.lock();
    let dial = dials.iter_mut().find(|dial| dial.context == context)?;
    if dial.free.is_empty() {
        dial.reap();
    }
    let slot = dial.free.pop().or_else(|| {
        warn_untimed();
        None
    })?;
    dial.words[slot].store(QUEUED, Relaxed);
    dial.timed.push(Timed { slot, kernel, stack, age: None });
    Some((slot, dial.address + (slot * size_of::<u32>()) as u64))
}

fn warn_untimed() {
    static WARNED: std::sync::Once = std::sync::Once::new();
    WARNED.call_once(|| {
        process::send(&Event::Warning {
            message: "the driver could not time some launches, so `--timeout` does not apply to them".into(),
            cure: "update NVIDIA's driver, or use `--engine cpu`".into(),
        });
    });
}

impl Dial {
    fn new(context: Handle) -> Result<Self> {
        let host: usize = fetch(|host| BACKEND.cuMemHostAlloc(host, SLOTS * size_of::<u32>(), DEVICE_MAP))?;
        let address = fetch(|address| BACKEND.cuMemHostGetDevicePointer_v2(address, host, 0))?;
        // SAFETY: the driver has given us this much aligned memory, any bits are a word, and `forget` drops the dial
        // before the memory goes away.
        let words = unsafe { std::slice::from_raw_parts(host as *const AtomicU32, SLOTS) };
        Ok(Self { context, words, address, free: (0..SLOTS).collect(), timed: Vec::new() })
    }

    fn reap(&mut self) {
        let done = self.timed.extract_if(.., |timed| self.words[timed.slot].load(Relaxed) == DONE);
        self.free.extend(done.map(|timed| timed.slot));
    }
}
