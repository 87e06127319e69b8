//! Launches, and the faults that come back from them.

use std::sync::Arc;

use report::Finding;
use report::wire::Event;

use super::{Caller, Session};
use crate::history::{LaunchRecord, What, Work};
use crate::memory::State;
use crate::order::Task;
use crate::tensor::TensorMap;
use crate::{
    AccessKind, Allocation, AllocationKind, Cause, Fault, Handle, Launch, LoadedModule, Object, ObjectKind, Prepared,
    Progress, Queue, wording,
};

/// An address below this is taken for zero plus an index.
const ZERO_BASED: u64 = 1 << 32;

/// One kernel's unchecked launches.
#[derive(Default)]
pub(super) struct Tally {
    sent: u64,
    unsent: u64,
}

impl Tally {
    fn take(&mut self, kernel: &str, reason: String) -> Event {
        let launches = std::mem::take(&mut self.unsent);
        self.sent += launches;
        let kernel = report::names::Region::of(kernel).map_or_else(|| kernel.to_owned(), |region| region.title(None));
        Event::Unchecked { kernel, launches, reason }
    }
}

impl Session {
    /// Fills in the launch's `id` and `unordered`, and asks the engine what to run.
    pub fn prepare(&mut self, mut launch: Launch, queue: Queue, kernel: &Arc<str>, caller: &dyn Caller) -> Prepared {
        self.program_goes_on();
        let checks = self.options.checks;
        let is_openmp = launch.module.ptx.is_openmp();
        // Origins and stream races refer to earlier launches, and another thread words the faults of a running one.
        let stack = checks.any().then(|| caller.stack());
        let kernel = self.offloading.launching(&launch, kernel, stack.as_ref());
        let record = LaunchRecord {
            kernel,
            is_openmp,
            is_left_out: false,
            geometry: launch.geometry,
            zeroed_readers: Vec::new(),
        };
        let work = Work { what: What::Launch(record), stream: self.order.name(queue), stack };
        launch.id = self.history.add(work, queue.captured);
        launch.unordered = self.reorder(|order| order.submit(queue, launch.id, Task::Launch));
        if checks.race && self.reaches_the_host(launch.arguments) {
            self.order.meddle(queue);
        }
        self.make_known(launch.arguments);
        if checks.any() {
            self.look_for_pools(launch.arguments);
        }
        self.look_for_other_devices(&launch);
        let exiting = || Prepared::Unchecked("it was launched while the process was exiting".to_owned());
        let prepared = self.engine.as_mut().map_or_else(exiting, |engine| engine.prepare(&launch));
        self.retire_launches();
        prepared
    }

    /// Whether an argument points into pinned or registered memory.
    fn reaches_the_host(&self, arguments: &[u8]) -> bool {
        super::reach::addresses(arguments).filter_map(|word| self.live(word)).any(Allocation::is_on_host)
    }

    /// The queue is about to be given a kernel that runs as it is, with these arguments if they are known.
    pub fn launching_unchecked(&mut self, queue: Queue, arguments: Option<&[u8]>) {
        self.reorder(|order| order.meddle(queue));
        match arguments.filter(|_| !queue.captured) {
            Some(arguments) => self.make_known(arguments),
            None => self.unknown_to_device.clear(),
        }
        self.tell_of_write(queue, None, false);
    }

    /// The driver has made these bytes of a tensor map.
    pub fn tensor_map_encoded(&mut self, bytes: &[u8; TensorMap::SIZE], map: &TensorMap) {
        self.make_known(&map.address.to_le_bytes());
        self.tell_engine(|engine| engine.tensor_map_encoded(bytes, map));
    }

    /// The driver has changed the bytes of a tensor map, to give it another address.
    pub fn tensor_map_moved(&mut self, old: &[u8; TensorMap::SIZE], new: &[u8; TensorMap::SIZE], address: u64) {
        self.make_known(&address.to_le_bytes());
        self.tell_engine(|engine| engine.tensor_map_moved(old, new, address));
    }

    /// The driver has accepted a checked launch.
    pub fn count_launch(&self) {
        self.sender.count_launch();
    }

    /// The run's total is exact at once. A kernel's own count is sent whenever it has doubled, and at the end.
    pub fn count_unchecked_launch(&mut self, kernel: Arc<str>, reason: String) {
        self.sender.count_unchecked_launch();
        let tally = self.unchecked.entry((kernel.clone(), reason.clone())).or_default();
        tally.unsent += 1;
        if tally.unsent >= tally.sent {
            self.sender.send(&tally.take(&kernel, reason));
        }
    }

    pub(super) fn send_unchecked(&mut self) {
        for ((kernel, reason), tally) in self.unchecked.iter_mut().filter(|(_, tally)| tally.unsent > 0) {
            self.sender.send(&tally.take(kernel, reason.clone()));
        }
    }

    pub fn capture_began(&mut self) {
        self.captures += 1;
    }

    pub fn capture_ended(&mut self) {
        self.captures = self.captures.saturating_sub(1);
    }

    /// Whether any stream is being captured. Waiting for the device would then break the capture.
    pub fn is_capturing(&self) -> bool {
        self.captures > 0
    }

    /// A graph is about to be launched. Nodes that were built by hand may write anything, and run others repeatedly.
    pub fn replaying(&mut self, queue: Queue, may_be_hand_built: bool) {
        self.opaque_work(queue);
        self.retire_launches();
        self.tell_engine(|engine| engine.replaying(queue.context, queue.stream, may_be_hand_built));
        if may_be_hand_built {
            self.unseen_write(queue, None);
        }
    }

    pub fn module_unloading(&mut self, module: &LoadedModule) {
        self.tell_engine(|engine| engine.module_unloaded(module));
    }

    /// The module or library `owner` is about to be unloaded.
    pub fn forget_variables(&mut self, owner: Handle) {
        let is_owned =
            |kind: &AllocationKind| matches!(kind, AllocationKind::Variable { owner: own, .. } if *own == owner);
        let held = self.memory.held().map(|record| &record.allocation);
        let variables: Vec<u64> = held.filter(|held| is_owned(&held.kind)).map(|variable| variable.start).collect();
        for start in variables {
            self.forget(start);
        }
    }

    /// Reports the faults that the engine has found since it was last asked.
    pub fn collect(&mut self, progress: Progress, caller: &dyn Caller) {
        let Some(engine) = &mut self.engine else { return };
        let (mut faults, copies) = (engine.collect(progress), engine.undefined_copies(progress));
        if let Some(message) = engine.take_note() {
            self.sender.send(&Event::Note { message });
        }
        self.retire_launches();
        let has_faults = !faults.is_empty();
        self.halted.extend(faults.extract_if(.., |fault| fault.cause == Cause::Halted));
        for fault in faults.extract_if(.., |fault| fault.cause == Cause::Breakpoint) {
            let stack = wording::device_stack(&fault.stack);
            if self.breakpoints.insert(fault.stack) {
                self.sender.send(&Event::Breakpoint { stack });
            }
        }
        let mut faults: Vec<Fault> = faults.into_iter().map(|fault| self.attribute(fault)).collect();
        faults.retain(|fault| self.is_in_scope(fault) && self.offloading.sift(fault));
        faults.iter().for_each(|fault| self.expect_consequences(fault));
        faults.iter().for_each(|fault| self.report_fault(fault, caller));
        copies.iter().for_each(|copy| self.report_undefined_copy(copy));
        if has_faults {
            self.withdraw_unfinished();
        }
    }

    /// Notes what the fault may lead to, so that this is not reported as well.
    fn expect_consequences(&mut self, fault: &Fault) {
        let reads = fault.access.is_some_and(|access| access.kind != AccessKind::Write);
        let own = Some(&fault.stack).filter(|_| reads);
        let other = match &fault.cause {
            Cause::DataRace { other, .. } | Cause::AsyncHazard { copy: other, .. } => Some(other),
            Cause::StreamRace { access, .. } => access.as_ref(),
            cause => {
                self.may_have_lost_stores = true;
                self.poisoned |= matches!(cause, Cause::Trap { .. } | Cause::Deadlock { .. } | Cause::BadTensorMap(_));
                return self.expect_zero_pointers(fault);
            }
        };
        let other = other.filter(|other| other.kind != AccessKind::Write).map(|other| &other.stack);
        self.racing_reads.extend(own.into_iter().chain(other).filter(|stack| !stack.is_empty()).cloned());
    }

    fn expect_zero_pointers(&mut self, fault: &Fault) {
        if reads_a_pointer(fault)
            && !follows_zero(fault)
            && let Some(Work { what: What::Launch(launch), .. }) = self.history.get_mut(fault.launch)
            && !launch.zeroed_readers.contains(&fault.threads)
        {
            launch.zeroed_readers.push(fault.threads.clone());
        }
    }

    /// Gives a wild pointer to the allocation that it narrowly misses, or that used to be there.
    pub(super) fn attribute(&self, mut fault: Fault) -> Fault {
        if let (Cause::WildPointer, Some(access)) = (&fault.cause, fault.access)
            && let Some(record) = self.memory.nearest(access.address)
        {
            let allocation = &record.allocation;
            fault.cause = if record.state == State::Live { Cause::OutOfBounds } else { Cause::UseAfterFree };
            fault.object =
                Some(Object { kind: ObjectKind::Allocation, start: allocation.start, size: allocation.size });
        }
        self.blame_vacancy(fault)
    }

    fn report_fault(&mut self, fault: &Fault, caller: &dyn Caller) {
        if let Some(finding) = self.word(fault, caller) {
            self.report(finding);
        }
    }

    /// The finding that a fault of a kernel which is still running will become, if any.
    pub fn foresee(&mut self, fault: Fault, caller: &dyn Caller) -> Option<Finding> {
        let fault = self.attribute(fault);
        let finding = self.word(&fault, caller);
        self.expect_consequences(&fault);
        finding
    }

    fn word(&mut self, fault: &Fault, caller: &dyn Caller) -> Option<Finding> {
        if self.is_consequence(fault) {
            return None;
        }
        if let Some(work) = self.history.get_mut(fault.launch) {
            work.stack.get_or_insert_with(|| caller.stack());
        }
        Some(wording::fault(fault, self.known()))
    }

    pub(super) fn is_consequence(&self, fault: &Fault) -> bool {
        if let Cause::Uninitialized { origin, .. } = &fault.cause {
            return self.follows_from_a_race(origin.as_ref());
        }
        let covers = |readers: &std::ops::RangeInclusive<_>| {
            readers.contains(fault.threads.start()) && readers.contains(fault.threads.end())
        };
        let launch = self.history.get(fault.launch).and_then(Work::launch);
        follows_zero(fault) && launch.is_some_and(|launch| launch.zeroed_readers.iter().any(covers))
    }
}

/// Whether the fault is a load that gave zero where the program may have expected a pointer.
fn reads_a_pointer(fault: &Fault) -> bool {
    fault.access.is_some_and(|access| access.kind == AccessKind::Read && access.size >= 8)
}

/// Whether the fault could come from using such a zero.
fn follows_zero(fault: &Fault) -> bool {
    fault.cause == Cause::NullPointer || (fault.cause == Cause::WildPointer && *fault.addresses.end() < ZERO_BASED)
}
