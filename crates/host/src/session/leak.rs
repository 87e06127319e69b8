//! The end of a context and of the process, and the memory that was never freed.

use report::wire::Event;
use report::{Finding, Severity};

use super::{Caller, Session};
use crate::memory::{Record, State};
use crate::openmp::Construct;
use crate::{AllocationKind, Handle, wording};

/// How a context goes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closing {
    /// Its last user lets go of it, as the runtime does at exit. What it holds has leaked.
    Released,
    /// The program resets or destroys it, which is a way to free everything. That only looks like a leak, and
    /// earns a warning, if it is the program's last act.
    Reset,
}

impl Session {
    /// Notes what is live on the device heap of the current context, which is idle. OpenMP's runtime leaves blocks of
    /// its own there, which look like any other.
    pub fn survey_heap(&mut self, context: Handle) {
        let is_wanted = self.options.leaks && !self.poisoned && !self.offloading.is_used;
        if let Some(engine) = self.engine.as_mut().filter(|_| is_wanted) {
            self.heap_leaks.insert(context, engine.heap_leaks());
        }
    }

    /// The context is about to go away with everything in it.
    pub fn context_closing(&mut self, context: Handle, closing: Closing, caller: &dyn Caller) {
        let poisoned = self.poisoned;
        let held: Vec<Record> = self.memory.held().filter(|held| held.allocation.context == context).cloned().collect();
        for record in held {
            let start = record.allocation.start;
            if record.allocation.is_packed() {
                self.forget(start);
                continue;
            }
            self.withdraw(&record);
            if let Some(kept) = self.memory.get_mut(start) {
                kept.freed.get_or_insert_with(|| caller.stack());
            }
            self.memory.release(start);
            if is_leak(&record) && !poisoned {
                self.abandoned.push((record, closing));
            }
        }
        let heap = self.heap_leaks.remove(&context).filter(|_| !poisoned).unwrap_or_default();
        self.abandoned_heap.extend(heap.into_iter().map(|leak| (leak, closing)));
        self.peers.context_closing(context);
        self.reorder(|order| order.context_closing(context));
        self.retire_launches();
        self.tell_engine(|engine| engine.context_closing(context));
    }

    /// Whether memory would count as leaked, unless a destructor has yet to free it.
    pub fn awaits_late_frees(&self) -> bool {
        self.options.leaks && (self.memory.held().any(is_leak) || !self.abandoned.is_empty())
    }

    /// The program has freed memory when the driver could no longer be told. That is no leak.
    pub fn freed_too_late(&mut self, start: u64) {
        self.abandoned.retain(|(record, _)| record.allocation.start != start);
        if let Some(record) = self.memory.get_mut(start) {
            record.misfreed = true;
        }
    }

    /// The program still uses CUDA, so its earlier resets were meant to free memory.
    pub(super) fn program_goes_on(&mut self) {
        self.abandoned.retain(|(_, closing)| *closing != Closing::Reset);
        self.abandoned_heap.retain(|(_, closing)| *closing != Closing::Reset);
    }

    /// Reports leaks, one finding for each place that allocates. The program's destructors have run.
    pub fn finish(&mut self) {
        self.send_unchecked();
        self.withdraw_unfinished();
        for (variable, &(count, bytes)) in self.offloading.traffic() {
            self.sender.send(&Event::Note { message: wording::traffic(variable, count, bytes) });
        }
        if !self.options.leaks || self.poisoned {
            return;
        }
        let live = self.memory.held().filter(|record| is_leak(record)).map(|record| (record, Closing::Released));
        let mut leaks: Vec<(&Record, Closing)> =
            live.chain(self.abandoned.iter().map(|(record, closing)| (record, *closing))).collect();
        let site = |record: &Record| record.allocated.iter().map(|frame| frame.offset).collect::<Vec<_>>();
        leaks.sort_by_cached_key(|&(record, closing)| (closing, site(record)));
        let same_site = |a: &(&Record, Closing), b: &(&Record, Closing)| a.1 == b.1 && a.0.allocated == b.0.allocated;
        let of_allocations = leaks.chunk_by(same_site).map(|group| {
            let bytes = group.iter().map(|(record, _)| record.allocation.size).sum();
            soften(wording::leak(group[0].0, group.len() as u64, bytes), group[0].1)
        });

        let live_heap = self.heap_leaks.values().flatten().map(|leak| (leak, Closing::Released));
        let heap = live_heap.chain(self.abandoned_heap.iter().map(|(leak, closing)| (leak, *closing)));
        let of_heap = heap.map(|(leak, closing)| soften(wording::fault(leak, self.known()), closing));

        for finding in of_allocations.chain(of_heap).collect::<Vec<_>>() {
            self.report(finding);
        }
    }
}

fn is_leak(record: &Record) -> bool {
    let on_device = matches!(record.allocation.kind, AllocationKind::Device | AllocationKind::Managed);
    // A target region unmaps what it has mapped, so what it leaves is the runtime's own.
    let is_programs = Construct::of(&record.allocated) != Some(Construct::Region);
    on_device && record.state == State::Live && !record.misfreed && is_programs
}

fn soften(mut leak: Finding, closing: Closing) -> Finding {
    if closing == Closing::Reset {
        leak.severity = Severity::Warning;
        leak.notes.push(wording::RELEASED_BY_RESET.to_owned());
    }
    leak
}
