//! The CPU engine as the session sees it. The virtual device does the checking, so this only carries its faults up.

use std::cell::RefCell;
use std::mem::{ManuallyDrop, take};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use host::{
    Engine, Fault, Handle, Launch, LaunchId, LoadedModule, Prepared, Progress, Region, Transfer, UndefinedCopy,
    UnseenWrite,
};

use super::{DEVICE, checks, context};

/// What is on its way between the session and the device.
#[derive(Default)]
struct Pending {
    work: cpu::Work,
    faults: Vec<Fault>,
    copies: Vec<UndefinedCopy>,
    has_dropped_history: bool,
}

// A launch or a transfer is prepared, run and collected by one thread.
thread_local! {
    static PENDING: RefCell<ManuallyDrop<Pending>> = RefCell::default();
}

/// The launch that this thread is about to run.
pub(super) fn take_work() -> cpu::Work {
    PENDING.with_borrow_mut(|pending| take(&mut pending.work))
}

/// Takes the faults of the launch that this thread has just run.
pub(super) fn hand_over(faults: Vec<Fault>) {
    PENDING.with_borrow_mut(|pending| pending.faults.extend(faults));
}

pub(super) fn note_dropped_history() {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    PENDING.with_borrow_mut(|pending| pending.has_dropped_history |= !IS_NOTED.swap(true, Relaxed));
}

/// With no check asked for it changes nothing and finds nothing, so it then serves over any driver.
pub struct CpuEngine;

impl Engine for CpuEngine {
    fn padding(&self, _size: u64, _starts_undefined: bool) -> u64 {
        0
    }

    fn needs_quarantine(&self) -> bool {
        false
    }

    fn region_added(&mut self, _region: Region) {}

    fn region_freed(&mut self, _start: u64, _progress: Progress) {}

    fn region_removed(&mut self, _start: u64) {}

    fn region_divided(&mut self, _start: u64, parts: &[host::Part]) {
        DEVICE.divide(parts);
    }

    fn set_contents(&mut self, _context: Handle, range: std::ops::Range<u64>, is_defined: bool) {
        DEVICE.set_contents(range, is_defined);
    }

    fn module_exposed(&mut self, _module: &LoadedModule) {}

    fn module_unloaded(&mut self, _module: &LoadedModule) {}

    fn context_closing(&mut self, _context: Handle) {}

    fn prepare(&mut self, launch: &Launch) -> Prepared {
        let work = cpu::Work { id: launch.id, unordered: launch.unordered.clone(), ..cpu::Work::default() };
        PENDING.with_borrow_mut(|pending| pending.work = work);
        Prepared::Unchanged
    }

    fn skip(&mut self, _launch: &Launch) -> Option<Prepared> {
        PENDING.with_borrow_mut(|pending| pending.work = cpu::Work { is_left_out: true, ..cpu::Work::default() });
        Some(Prepared::Unchanged)
    }

    fn transfer(&mut self, transfer: &Transfer) {
        if checks().any() {
            let cpu::Transferred { undefined: runs, faults } = DEVICE.transfer(transfer);
            hand_over(faults);
            let copy = (!runs.is_empty()).then_some(UndefinedCopy { transfer: transfer.id, runs });
            PENDING.with_borrow_mut(|pending| pending.copies.extend(copy));
        }
    }

    fn unseen_write(&mut self, write: &UnseenWrite, _spared: &rustc_hash::FxHashSet<u64>) {
        if checks().any() {
            DEVICE.unseen_write(write);
        }
    }

    fn retire(&mut self, launches: &[LaunchId]) {
        if checks().race {
            DEVICE.retire(launches);
        }
    }

    fn take_note(&mut self) -> Option<String> {
        let note = "the race check reached a limit and dropped some of its history, so it may have missed a race";
        PENDING.with_borrow_mut(|pending| take(&mut pending.has_dropped_history)).then(|| note.into())
    }

    fn undefined_copies(&mut self, _progress: Progress) -> Vec<UndefinedCopy> {
        PENDING.with_borrow_mut(|pending| take(&mut pending.copies))
    }

    fn replaying(&mut self, _context: Handle, _stream: Handle, _may_repeat: bool) {}

    fn collect(&mut self, _progress: Progress) -> Vec<Fault> {
        PENDING.with_borrow_mut(|pending| take(&mut pending.faults))
    }

    fn peek(&mut self) -> Vec<Fault> {
        super::running_launch().map(|sight| sight.faults).unwrap_or_default()
    }

    fn heap_leaks(&mut self) -> Vec<Fault> {
        DEVICE.heap_leaks(context::current_device())
    }
}
