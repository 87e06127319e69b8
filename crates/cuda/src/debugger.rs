//! Connects the virtual device and the session to `warpgrind debug`, if that has started the program.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use debug::stub::{Services, Stub};

use crate::caller::Program;
use crate::{driver, process};

/// Another thread may hold the session while it waits for the running kernel. The finding then comes at the kernel's end.
const LONGEST_WAIT_FOR_SESSION: Duration = Duration::from_secs(2);

static STUB: LazyLock<Option<Arc<Stub>>> = LazyLock::new(|| {
    let services = Services {
        foresee: |fault| process::session_within(LONGEST_WAIT_FOR_SESSION)?.foresee(fault, &Program),
        print: driver::print_at_once,
    };
    Stub::attach(process::settings().run.as_ref()?, services)
});

pub fn is_attached() -> bool {
    STUB.is_some()
}

pub fn observer() -> Option<Box<dyn cpu::probe::Observer>> {
    STUB.as_ref().map(Stub::observer)
}

pub fn stop_at_finding() {
    STUB.iter().for_each(|stub| stub.reported());
}
