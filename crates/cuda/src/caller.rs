//! The call that the program made, as opposed to those that the layers below make on its behalf.
//!
//! Only that outermost call reports a failure, so it is reported once and under the name that the program used.
//! Inner layers leave what they know about it here.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use host::{DriverError, Failure, Progress, Stack};
use report::wire::FailedCalls;

use crate::abi::{Id, Layer, Out, Text, id};
use crate::error::{self, Result};
use crate::{process, stack, watch};

/// What is known about the failure of the call in progress.
#[derive(Default)]
struct Diagnosis {
    /// A finding has already said what is wrong.
    reported: bool,
    reason: Option<String>,
    kernel: Option<String>,
}

// CUDA is called from static destructors, after those of thread-locals have run, so this crate's have none.
thread_local! {
    static OUTERMOST: Cell<Option<Id>> = const { Cell::new(None) };
    static PRINCIPAL: RefCell<ManuallyDrop<Option<Site>>> = const { RefCell::new(ManuallyDrop::new(None)) };
    static FAILURES: Cell<u64> = const { Cell::new(0) };
    static DIAGNOSIS: Cell<Option<ManuallyDrop<Box<Diagnosis>>>> = const { Cell::new(None) };
}

static EXPECTS_RETRIES: AtomicBool = AtomicBool::new(false);

/// A runtime is between the program and the driver. NVIDIA's makes a thread's first call without a context, and only
/// sets one up if that fails. It is never there under the CPU engine.
pub fn expect_retries() {
    EXPECTS_RETRIES.store(process::settings().engine == report::wire::Engine::Gpu, Relaxed);
}

/// The program, in the middle of its call.
pub struct Program;

impl host::Caller for Program {
    fn name(&self) -> &'static str {
        let principal = PRINCIPAL.with_borrow(|site| site.as_ref().map(|site| site.name));
        principal.or(OUTERMOST.get().map(Id::name)).unwrap_or_default()
    }

    fn stack(&self) -> Stack {
        PRINCIPAL.with_borrow(|site| site.as_ref().map(|site| site.stack.clone())).unwrap_or_else(stack::capture)
    }
}

/// A call that is not the CUDA call in progress: one into a library, or one that has left work to be done later.
#[derive(Clone)]
pub struct Site {
    pub name: &'static str,
    pub stack: Stack,
}

impl Site {
    /// Does work whose findings are to name this call.
    pub fn answer_for<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = PRINCIPAL.replace(ManuallyDrop::new(Some(self.clone())));
        let result = work();
        drop(ManuallyDrop::into_inner(PRINCIPAL.replace(outer)));
        result
    }
}

impl host::Caller for Site {
    fn name(&self) -> &'static str {
        self.name
    }

    fn stack(&self) -> Stack {
        self.stack.clone()
    }
}

/// The name of the program's call, or `inner`'s if there is none.
pub fn name_or(inner: Id) -> &'static str {
    OUTERMOST.get().unwrap_or(inner).name()
}

/// Whether the program's call is one of our own runtime's.
pub fn is_in_runtime() -> bool {
    OUTERMOST.get().is_some_and(Id::is_runtime)
}

/// How many of this thread's calls have failed in a way that a finding accounts for.
pub fn failures() -> u64 {
    FAILURES.get()
}

/// Runs the body of entry `id`.
pub fn within(id: Id, body: impl FnOnce() -> Result) -> Result {
    if OUTERMOST.get().is_some() {
        return body();
    }
    OUTERMOST.set(Some(id));
    watch::call_began();
    let result = body();
    watch::call_ended();
    let diagnosis = take_diagnosis();
    if let Err(error) = result {
        report(id, error, *diagnosis.unwrap_or_default());
    }
    OUTERMOST.set(None);
    result
}

/// Does work of our own, whose failures are not the program's.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let outer = OUTERMOST.replace(OUTERMOST.get().or(Some(id::cuCtxSynchronize)));
    let before = DIAGNOSIS.take();
    let result = work();
    take_diagnosis();
    DIAGNOSIS.set(before);
    OUTERMOST.set(outer);
    result
}

/// Returns `error`, for a failure that a finding has already explained.
pub fn reported(error: DriverError) -> DriverError {
    diagnose(|diagnosis| diagnosis.reported = true);
    error
}

/// Returns `error`, and notes which rule the call broke.
pub fn because(error: DriverError, reason: impl Into<String>) -> DriverError {
    diagnose(|diagnosis| diagnosis.reason = Some(reason.into()));
    error
}

/// Notes that the failing call is a launch of this kernel.
pub fn launching(kernel: &str) {
    diagnose(|diagnosis| diagnosis.kernel = Some(kernel.to_owned()));
}

fn take_diagnosis() -> Option<Box<Diagnosis>> {
    DIAGNOSIS.take().map(ManuallyDrop::into_inner)
}

fn diagnose(add: impl FnOnce(&mut Diagnosis)) {
    let mut diagnosis = take_diagnosis().unwrap_or_default();
    add(&mut diagnosis);
    DIAGNOSIS.set(Some(ManuallyDrop::new(diagnosis)));
}

fn report(id: Id, error: DriverError, diagnosis: Diagnosis) {
    if !diagnosis.reported && is_routine(id, error) || !process::is_reporting() {
        return;
    }
    FAILURES.set(FAILURES.get() + 1);
    if diagnosis.reported || (process::settings().scope.failed_calls == FailedCalls::None && !error.is_sticky()) {
        return;
    }
    let (name, description) = describe(id, error);
    let runtime_name = error::names(error).filter(|_| !id.is_runtime()).map(|own| own.runtime.to_string_lossy().into());
    let failure =
        Failure { error, name, runtime_name, description, reason: diagnosis.reason, kernel: diagnosis.kernel };
    if crate::fork::is_child() {
        let sender = process::sender().filter(|_| process::is_checking());
        return sender.into_iter().for_each(|sender| _ = sender.finding(failure.finding(&Program)));
    }
    let mut session = process::session();
    if error.is_sticky() {
        // The engine may know what killed the kernel.
        session.collect(Progress::Waited, &Program);
    }
    session.call_failed(&failure, &Program);
}

/// Whether the failure is just the answer to a question.
fn is_routine(id: Id, error: DriverError) -> bool {
    let is_query = matches!(
        id,
        id::cuInit
            | id::cuGetProcAddress
            | id::cuGetProcAddress_v2
            | id::cuGetErrorName
            | id::cuGetErrorString
            | id::cuCtxGetDevice
            | id::cuCtxGetDevice_v2
            | id::cuCtxGetApiVersion
            | id::cuDeviceGetAttribute
            | id::cuDevicePrimaryCtxRelease
            | id::cuDevicePrimaryCtxRelease_v2
            | id::cuFuncGetAttribute
            | id::cuKernelGetAttribute
            | id::cuFuncGetParamInfo
            | id::cuKernelGetParamInfo
            | id::cuPointerGetAttribute
            | id::cuPointerGetAttributes
            | id::cuMemGetAddressRange_v2
            | id::cuMemHostGetFlags
            | id::cuMemHostGetDevicePointer_v2
            | id::cudaHostGetFlags
            | id::cudaPointerGetAttributes
    );
    let is_probe = error == error::NOT_FOUND && !matches!(id, id::cuModuleGetFunction | id::cudaLibraryGetKernel);
    let is_retried = error == error::INVALID_CONTEXT && EXPECTS_RETRIES.load(Relaxed);
    // Nothing but a try tells which pool an exported pointer belongs to.
    let is_other_pool =
        error == error::INVALID_VALUE && matches!(id, id::cuMemPoolImportPointer | id::cudaMemPoolImportPointer);
    let hides_queries = process::settings().scope.failed_calls != FailedCalls::All;
    (hides_queries && (is_query || is_other_pool || is_probe))
        || is_retried
        || matches!(
            error,
            error::NOT_READY | error::UPDATE_FAILURE | error::DEINITIALIZED | error::PEER_ACCESS_ALREADY_ENABLED
        )
        || (error == error::NO_DEVICE && id == id::cudaGetDeviceCount)
}

/// The error's name and description, in the words of the API that was called.
fn describe(id: Id, error: DriverError) -> (String, String) {
    let ask = |query: fn(Layer, u32, Out<Text>) -> Result| {
        let mut text = Text::NULL;
        query(Layer::Backend, error.0, Out::to(&mut text)).and_then(|()| text.string()).ok()
    };
    match error::names(error).filter(|_| id.is_runtime()) {
        Some(names) => (names.runtime.to_string_lossy().into(), names.description.to_string_lossy().into()),
        None => (
            ask(Layer::cuGetErrorName).unwrap_or_else(|| format!("error {}", error.0)),
            ask(Layer::cuGetErrorString).unwrap_or_else(|| "unknown error".to_owned()),
        ),
    }
}

/// Reports that a kernel has died, although no call of the program's has failed yet.
pub fn unheard(error: DriverError) {
    let (name, description) = describe(id::cuCtxSynchronize, error);
    let mut session = process::session();
    session.collect(Progress::Waited, &Program);
    session.kernel_died(&Failure { error, name, runtime_name: None, description, reason: None, kernel: None });
}
