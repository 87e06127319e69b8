//! The beginning and end of contexts.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use host::{Closing, Handle, Progress, Wait};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::stream::waited;
use super::{BACKEND, drain, exit, module, pool};
use crate::abi::{Call, Entry, Out, entries, fetch};
use crate::caller::{self, Program};
use crate::error::Result;
use crate::process::session;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuInit => init,
    cuCtxSynchronize => |call| synchronize(call, Handle(0)),
    cuCtxSynchronize_v2 => synchronize,
    cuCtxCreate_v2 | cuCtxCreate_v3 | cuCtxCreate_v4 => create,
    cuCtxDestroy | cuCtxDestroy_v2 => destroy,
    cuDevicePrimaryCtxRetain => retain_primary,
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 => release_primary,
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2 => reset_primary,
];

struct Primary {
    context: Handle,
    references: u32,
}

/// By device.
static PRIMARIES: Mutex<FxHashMap<i32, Primary>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
static CREATED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

static HAS_SEVERAL: AtomicBool = AtomicBool::new(false);

/// The context that work in a stream belongs to, which need not be the current one.
pub(super) fn of_stream(stream: Handle) -> Handle {
    let theirs = || caller::quietly(|| fetch(|context| BACKEND.cuStreamGetCtx(stream, context)).ok());
    has_several().then(theirs).flatten().unwrap_or_else(|| BACKEND.context())
}

pub(super) fn has_several() -> bool {
    HAS_SEVERAL.load(Relaxed)
}

fn introduce(context: Handle, device: i32) {
    static FIRST: AtomicUsize = AtomicUsize::new(0);
    if FIRST.compare_exchange(0, context.0, Relaxed, Relaxed).is_err_and(|first| first != context.0) {
        HAS_SEVERAL.store(true, Relaxed);
    }
    session().context_created(context, device as u32);
}

fn init(call: Call) -> Result {
    call.forward()?;
    exit::driver_started();
    crate::openmp::driver_started(|| {
        let count = fetch(|count| BACKEND.cuDeviceGetCount(count)).unwrap_or_default();
        (0..count).map(module::arch_of).collect()
    });
    Ok(())
}

fn synchronize(call: Call, context: Handle) -> Result {
    let current = BACKEND.context();
    let context = if context == Handle(0) { current } else { context };
    waited(call, Wait::Context(context), if context == current { Progress::Idle } else { Progress::Waited })
}

fn create(call: Call, context: Out<Handle>) -> Result {
    call.forward()?;
    CREATED.lock().push(context.get()?);
    introduce(context.get()?, fetch(|device| BACKEND.cuCtxGetDevice(device))?);
    Ok(())
}

fn destroy(call: Call, context: Handle) -> Result {
    if CREATED.lock().extract_if(.., |created| *created == context).count() > 0 {
        close(context, Closing::Reset);
    }
    call.forward()
}

fn retain_primary(call: Call, context: Out<Handle>, device: i32) -> Result {
    call.forward()?;
    let context = context.get()?;
    introduce(context, device);
    let mut primaries = PRIMARIES.lock();
    let references = primaries.get(&device).map_or(0, |primary| primary.references) + 1;
    primaries.insert(device, Primary { context, references });
    Ok(())
}

fn release_primary(call: Call, device: i32) -> Result {
    let last = PRIMARIES.lock().get_mut(&device).filter(|primary| primary.references > 0).and_then(|primary| {
        primary.references -= 1;
        (primary.references == 0).then_some(primary.context)
    });
    if let Some(context) = last {
        close(context, Closing::Released);
    }
    call.forward()
}

fn reset_primary(call: Call, device: i32) -> Result {
    let context = PRIMARIES.lock().get(&device).map(|primary| primary.context);
    if let Some(context) = context {
        close(context, Closing::Reset);
    }
    call.forward()
}

fn close(context: Handle, closing: Closing) {
    settle(context);
    crate::watch::stopwatch::forget(Some(context));
    let tell_session = || {
        session().context_closing(context, closing, &Program);
        Ok(())
    };
    caller::quietly(|| _ = BACKEND.within(context, tell_session).or_else(|_| tell_session()));
    module::context_closed(context);
    pool::context_closed(context);
}

/// Takes from a context all that the session will want, while it can still be had.
fn settle(context: Handle) {
    let survey = || match drain() {
        Ok(_) => {
            session().survey_heap(context);
            Ok(())
        }
        // The program never waited for the kernel that died, so no call of its own has said so.
        Err(error) if error.is_sticky() => {
            caller::unheard(error);
            Ok(())
        }
        Err(error) => Err(error),
    };
    caller::quietly(|| _ = BACKEND.within(context, survey));
}

pub(super) fn settle_all() {
    let is_active = |device| {
        let state = fetch(|active| BACKEND.cuDevicePrimaryCtxGetState(device, Out::to(&mut 0), active));
        state.is_ok_and(|active| active != 0)
    };
    let mut contexts = CREATED.lock().clone();
    contexts
        .extend(PRIMARIES.lock().iter().filter(|(device, _)| is_active(**device)).map(|(_, primary)| primary.context));
    contexts.into_iter().for_each(settle);
}
