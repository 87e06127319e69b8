//! `--timeout`: ends the process when one launch has run for too long, after a report of where its threads are.

use std::sync::Arc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use host::{Caller, Handle, Overdue};

use super::{make_way, stopwatch};
use crate::abi::Layer;
use crate::caller::{self, Program, Site};
use crate::{driver, process};

/// As for timeout(1). It only shows if the finding is suppressed.
const STATUS: i32 = 124;
/// How long a GPU's threads get to say where they are.
const ROLL_CALL: Duration = Duration::from_secs(1);
/// The session and the driver's own locks may be held by a call that waits for the kernel.
const LONGEST_INQUEST: Duration = Duration::from_secs(6);
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

/// `launch` is the one that the CPU engine is running, with its age.
pub(super) fn enforce(launch: Option<(&cpu::Sight, Duration)>, tick: Duration) {
    let Some(limit) = process::settings().timeout else { return };
    if let Some((sight, _)) = launch.filter(|&(_, age)| age >= limit) {
        driver::DEVICE.halt(sight.number);
    }
    if let Some((context, overdue)) = stopwatch::advance(tick, limit) {
        end_on_gpu(context, overdue);
    }
}

/// For the thread whose launch the CPU engine has halted.
pub fn end_on_cpu(kernel: Arc<str>) -> ! {
    let overdue = Overdue {
        limit: process::settings().timeout.unwrap_or_default(),
        kernel: Some(kernel),
        stack: Program.stack(),
    };
    process::session().time_out(&overdue, &Program);
    end()
}

/// Returns if the kernel has died, and so only seems to run.
fn end_on_gpu(context: Handle, overdue: Overdue) {
    let (sender, receiver) = mpsc::channel();
    let asked = overdue.clone();
    _ = thread::Builder::new().spawn(move || sender.send(caller::quietly(|| hold_inquest(context, &asked))));
    match receiver.recv_timeout(LONGEST_INQUEST) {
        Ok(Inquest::Dead) => return stopwatch::forget(Some(context)),
        Ok(Inquest::Reported) => {}
        Err(_) => process::sender().into_iter().for_each(|sender| _ = sender.finding(overdue.finding())),
    }
    end()
}

enum Inquest {
    Dead,
    Reported,
}

fn hold_inquest(context: Handle, overdue: &Overdue) -> Inquest {
    let state = stopwatch::aside(context, || Layer::Backend.cuStreamQuery(Handle(0)));
    if state.is_err_and(|error| error.is_sticky()) {
        return Inquest::Dead;
    }
    let mut session = process::session();
    session.halt(context);
    thread::sleep(ROLL_CALL);
    session.time_out(overdue, &Site { name: "cuLaunchKernel", stack: overdue.stack.clone() });
    // The program's threads must not go on, now that its kernels cannot.
    std::mem::forget(session);
    Inquest::Reported
}

fn end() -> ! {
    make_way();
    // The flush of the program's streams waits for ever if one of its threads is reading from one.
    _ = thread::Builder::new().spawn(|| {
        thread::sleep(LONGEST_FLUSH);
        // SAFETY: ending the process has no precondition.
        unsafe { libc::_exit(STATUS) }
    });
    process::exit(STATUS)
}
