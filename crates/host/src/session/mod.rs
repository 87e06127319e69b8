//! One process's checks. Each file beside this one adds the methods for one family of API calls.

mod allocate;
mod filter;
mod launch;
mod leak;
mod marks;
mod reach;
mod running;
mod sharing;
mod span;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;
mod undefined;

use std::collections::VecDeque;
use std::sync::Arc;

use ptx::SourceFrame;
use report::wire::{Bulletin, Event, FindingId, Sender, StreamRaces};
use report::{Evidence, Finding, Frame, Kind};
use rustc_hash::{FxHashMap, FxHashSet};

pub use allocate::{Deallocator, FreeVerdict};
pub use leak::Closing;
pub use marks::Mark;
pub(crate) use marks::Pooling;
pub use running::Overdue;
pub use span::Span;
pub use transfer::{Request, Side};

use crate::history::History;
use crate::memory::{Memory, Record};
use crate::openmp::Offloading;
use crate::order::Order;
use crate::{Checks, DriverError, Engine, Fault, Handle, Peek, wording};

/// A host stack, innermost first.
pub type Stack = Arc<[Frame]>;

/// The API call that the program is making.
pub trait Caller {
    /// As the program spelled it, such as `cudaMemcpy`.
    fn name(&self) -> &'static str;

    /// Costs time, so it is only asked for when it will be kept.
    fn stack(&self) -> Stack;
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Without checks, a session only counts launches and copies.
    pub checks: Checks,
    pub leaks: bool,
    pub stream_races: StreamRaces,
    /// Whether a kernel's faults are collected before its launch call returns.
    pub synchronous: bool,
    pub peek: Peek,
}

/// An API call's failure.
#[derive(Clone, Debug)]
pub struct Failure {
    pub error: DriverError,
    /// The error's name in the API that was called.
    pub name: String,
    /// The runtime's name for it, if the driver was called.
    pub runtime_name: Option<String>,
    /// The API's own words for it.
    pub description: String,
    /// The rule that the call broke, where that is known.
    pub reason: Option<String>,
    /// The mangled name of the kernel that the call was to launch.
    pub kernel: Option<String>,
}

impl Failure {
    /// For when the session cannot be had.
    pub fn finding(&self, caller: &dyn Caller) -> Finding {
        wording::failed_call(self, caller)
    }
}

impl DriverError {
    /// Whether a kernel has died, after which every call in its context fails in the same way.
    pub fn is_sticky(self) -> bool {
        matches!(self.0, 700 | 702 | 710 | 714..=719)
    }
}

/// A repeat is sent in full if it has new bytes or threads to show, but only so many times.
const MOST_VERSIONS: u32 = 64;

struct Sent {
    id: FindingId,
    evidence: Evidence,
    versions: u32,
}

impl Sent {
    fn learns_from(&mut self, evidence: &Evidence) -> bool {
        if self.versions == MOST_VERSIONS || self.evidence == *evidence {
            return false;
        }
        let before = self.evidence.clone();
        self.evidence.absorb(evidence);
        self.versions += u32::from(self.evidence != before);
        self.evidence != before
    }
}

pub struct Session {
    /// `None` once the driver has shut down.
    engine: Option<Box<dyn Engine>>,
    sender: Arc<Sender>,
    options: Options,
    /// Called after each new finding has been sent.
    on_finding: fn(),
    memory: Memory,
    /// The starts of quarantined allocations, oldest first, and their bytes.
    quarantine: VecDeque<u64>,
    quarantined_bytes: u64,
    /// The starts of the arrays that no kernel can know of.
    unknown_to_device: FxHashSet<u64>,
    history: History,
    order: Order,
    peers: sharing::Peers,
    offloading: Offloading,
    /// The stacks of the reads that have been reported as coming too early.
    racing_reads: FxHashSet<Vec<SourceFrame>>,
    /// A reported fault may have kept a kernel from writing its output.
    may_have_lost_stores: bool,
    /// By kernel and reason.
    unchecked: FxHashMap<(Arc<str>, String), launch::Tally>,
    /// How many streams are being captured into graphs.
    captures: usize,
    /// What has been sent, by kind and by the stacks that it names.
    sent: FxHashMap<(Kind, Vec<Vec<Frame>>), Sent>,
    /// The stacks of the breakpoints that have been sent.
    breakpoints: FxHashSet<Vec<SourceFrame>>,
    /// The findings of running kernels that have been posted.
    posted: Option<(&'static Bulletin, Vec<Finding>)>,
    /// Where halted threads are.
    halted: Vec<Fault>,
    /// A kernel has died and that has been reported. The failures and leaks that follow are consequences.
    poisoned: bool,
    /// Allocations that were live when their context went away.
    abandoned: Vec<(Record, Closing)>,
    heap_leaks: FxHashMap<Handle, Vec<Fault>>,
    /// Device-heap blocks that were live when their context went away.
    abandoned_heap: Vec<(Fault, Closing)>,
}

impl Session {
    pub fn new(engine: Box<dyn Engine>, sender: Arc<Sender>, options: Options) -> Self {
        Self {
            engine: Some(engine),
            sender,
            options,
            on_finding: || {},
            memory: Memory::default(),
            quarantine: VecDeque::new(),
            quarantined_bytes: 0,
            unknown_to_device: FxHashSet::default(),
            history: History::default(),
            order: Order::default(),
            peers: sharing::Peers::default(),
            offloading: Offloading::default(),
            racing_reads: FxHashSet::default(),
            may_have_lost_stores: false,
            unchecked: FxHashMap::default(),
            captures: 0,
            sent: FxHashMap::default(),
            breakpoints: FxHashSet::default(),
            posted: None,
            halted: Vec::new(),
            poisoned: false,
            abandoned: Vec::new(),
            heap_leaks: FxHashMap::default(),
            abandoned_heap: Vec::new(),
        }
    }

    /// Lets a debugger keep the program inside the call that has a finding.
    pub fn on_finding(&mut self, stop: fn()) {
        self.on_finding = stop;
    }

    /// Reports a call that failed for a reason that no other finding explains.
    pub fn call_failed(&mut self, failure: &Failure, caller: &dyn Caller) {
        if failure.error.is_sticky() && std::mem::replace(&mut self.poisoned, true) {
            return;
        }
        self.report(self.with_suspect(failure, wording::failed_call(failure, caller)));
    }

    /// Reports a kernel's death that neither a fault nor one of the program's calls has made known.
    pub fn kernel_died(&mut self, failure: &Failure) {
        if !std::mem::replace(&mut self.poisoned, true) {
            self.report(self.with_suspect(failure, wording::unheard_failure(failure)));
        }
    }

    /// A new test begins. What it runs into is its own finding, and no repeat or consequence of an earlier one.
    pub fn start_afresh(&mut self) {
        self.sent.clear();
        self.racing_reads.clear();
        self.may_have_lost_stores = false;
    }

    /// The driver is shutting down under the engine, which must not be called again, not even to drop it.
    pub fn driver_gone(&mut self) {
        std::mem::forget(self.engine.take());
    }

    fn known(&self) -> wording::Known<'_> {
        wording::Known { memory: &self.memory, history: &self.history }
    }

    fn tell_engine(&mut self, message: impl FnOnce(&mut dyn Engine)) {
        if let Some(engine) = &mut self.engine {
            message(engine.as_mut());
        }
    }

    fn report(&mut self, mut finding: Finding) {
        if !self.options.checks.any() {
            return;
        }
        self.offloading.tidy(&mut finding);
        let related = finding.related.iter().map(|related| &related.stack);
        let key = (finding.kind, [&finding.stack].into_iter().chain(related).cloned().collect());
        match self.sent.get_mut(&key).map(|sent| (sent.id, sent.learns_from(&finding.evidence))) {
            Some((_, true)) => _ = self.sender.finding(finding),
            Some((id, false)) => self.sender.send(&Event::Repeat { id, count: finding.count }),
            None => {
                let evidence = finding.evidence.clone();
                self.sent.insert(key, Sent { id: self.sender.finding(finding), evidence, versions: 1 });
                (self.on_finding)();
            }
        }
    }
}
