//! Allocating and freeing, and the quarantine that keeps freed addresses from being reused.

use std::ops::Range;

use super::{Caller, Session, Stack};
use crate::memory::{Record, State};
use crate::{Allocation, AllocationKind, Handle, LoadedModule, Progress, Rows, wording};

/// The most that the quarantine holds. Past either limit it shrinks by a quarter, so that evictions come in batches.
const QUARANTINE_BYTES: u64 = 1 << 30;
const QUARANTINE_ALLOCATIONS: usize = 4096;

/// The families of calls that free memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deallocator {
    /// `cudaFree` and `cuMemFree`.
    Device,
    /// `cudaFreeAsync` and `cuMemFreeAsync`.
    Stream,
    /// `cudaFreeHost` and `cuMemFreeHost`.
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FreeVerdict {
    /// Follow with [`Session::freed`]. The driver gets the memory when [`Session::evict`] says so.
    Valid(Allocation),
    /// It has been reported, and must not reach the driver.
    Invalid,
    /// Only the driver can tell. If it refuses, follow with [`Session::free_refused`].
    Unknown,
}

impl Session {
    /// How many bytes to add to a request for `size`.
    pub fn padding(&self, size: u64, kind: &AllocationKind) -> u64 {
        self.engine
            .as_ref()
            .filter(|_| size != 0)
            .map_or(0, |engine| engine.padding(size, *kind == AllocationKind::Device))
    }

    /// `stream` is that of a stream-ordered allocation.
    pub fn allocated(&mut self, allocation: Allocation, stream: Option<Handle>, caller: &dyn Caller) {
        self.program_goes_on();
        // Only a working context can allocate.
        self.poisoned = false;
        if self.options.checks.any() && allocation.size != 0 {
            self.insert(allocation, stream, caller.stack());
        }
    }

    /// The allocation at `rows.start` is pitched, and the program asked for these rows.
    pub fn pitched(&mut self, rows: Rows) {
        if let Some(record) = self.memory.get_mut(rows.start) {
            record.rows = Some(rows);
        }
    }

    /// The program has asked for the address of a module's variable. `module` is `None` without PTX.
    pub fn variable_exposed(&mut self, module: Option<&LoadedModule>, variable: Allocation) {
        let is_known = self.live(variable.start) == Some(&variable);
        if self.options.checks.any() && variable.size != 0 && !is_known {
            if let Some(module) = module {
                self.tell_engine(|engine| engine.module_exposed(module));
            }
            self.insert(variable, None, Stack::default());
        }
    }

    /// Memory has appeared that is not ours to pad. Mappings that touch are one object, as they are to the program.
    pub fn mapped(&mut self, mut range: Range<u64>, context: Handle, caller: &dyn Caller) {
        if !self.options.checks.any() || range.is_empty() {
            return;
        }
        for neighbour in self.take_mappings(range.start.saturating_sub(1)..range.end.saturating_add(1)) {
            range = range.start.min(neighbour.allocation.start)..range.end.max(neighbour.allocation.end());
        }
        self.insert(mapping(range, context), None, caller.stack());
    }

    pub fn unmapped(&mut self, range: Range<u64>) {
        for Record { allocation, allocated, .. } in self.take_mappings(range.clone()) {
            for rest in [allocation.start..range.start, range.end..allocation.end()] {
                if !rest.is_empty() {
                    self.insert(mapping(rest, allocation.context), None, allocated.clone());
                }
            }
        }
    }

    pub fn unregistered(&mut self, start: u64) {
        if self.live(start).is_some_and(|allocation| allocation.kind == AllocationKind::Registered) {
            self.forget(start);
        }
    }

    /// The live allocation whose bytes or padding hold the address.
    pub fn live(&self, address: u64) -> Option<&Allocation> {
        self.memory.holding(address).filter(|record| record.state == State::Live).map(|record| &record.allocation)
    }

    pub fn check_free(&mut self, address: u64, deallocator: Deallocator, caller: &dyn Caller) -> FreeVerdict {
        let Some(record) = self.memory.holding(address) else { return FreeVerdict::Unknown };
        let allocation = &record.allocation;
        if record.state == State::Released
            || matches!(allocation.kind, AllocationKind::Mapped | AllocationKind::Imported)
        {
            return FreeVerdict::Unknown;
        }
        if record.state == State::Live && allocation.start == address && deallocator.frees(&allocation.kind) {
            return FreeVerdict::Valid(allocation.clone());
        }
        self.free_refused(address, deallocator, caller);
        FreeVerdict::Invalid
    }

    /// Reports an invalid free.
    pub fn free_refused(&mut self, address: u64, deallocator: Deallocator, caller: &dyn Caller) {
        let record = self.memory.nearest(address);
        let finding = wording::invalid_free(address, deallocator, record, caller);
        if let Some(start) = record.map(|record| record.allocation.start) {
            self.freed_too_late(start);
            if let Some(record) = self.memory.get_mut(start) {
                record.misfreed = true;
            }
        }
        self.report(finding);
    }

    /// Moves an allocation into quarantine. `progress` says whether earlier launches may still be using it.
    pub fn freed(&mut self, start: u64, progress: Progress, caller: &dyn Caller) {
        let Some(record) = self.memory.get_mut(start).filter(|record| record.state == State::Live) else {
            // Another thread has freed it since it was checked.
            return self.free_refused(start, Deallocator::Device, caller);
        };
        record.state = State::Quarantined;
        record.freed = Some(caller.stack());
        record.pooling = Default::default();
        self.quarantined_bytes += record.allocation.padded_end() - start;
        self.quarantine.push_back(start);
        self.unknown_to_device.remove(&start);
        self.tell_engine(|engine| engine.region_freed(start, progress));
    }

    /// The bytes that the program believes to be free and the driver does not.
    pub fn quarantined_bytes(&self) -> u64 {
        self.quarantined_bytes
    }

    /// Whether it is time to [`Session::evict`]. It never is during a capture, which freeing memory would break.
    pub fn quarantine_is_full(&self) -> bool {
        let (bytes, allocations) = self.quarantine_limits();
        !self.is_capturing() && (self.quarantined_bytes > bytes || self.quarantine.len() > allocations)
    }

    /// Takes the oldest allocations, or all, out of quarantine. The caller hands them back to the driver.
    pub fn evict(&mut self, all: bool) -> Vec<Allocation> {
        let (bytes, allocations) = if all { (0, 0) } else { self.quarantine_limits() };
        let mut evicted = Vec::new();
        while (self.quarantined_bytes > bytes / 4 * 3 || self.quarantine.len() > allocations / 4 * 3)
            && let Some(start) = self.quarantine.pop_front()
        {
            if let Some(allocation) = self.memory.get(start).map(|record| record.allocation.clone()) {
                self.quarantined_bytes -= allocation.padded_end() - start;
                self.memory.release(start);
                self.tell_engine(|engine| engine.region_removed(start));
                evicted.push(allocation);
            }
        }
        evicted
    }

    fn quarantine_limits(&self) -> (u64, usize) {
        let needed = self.engine.as_ref().is_some_and(|engine| engine.needs_quarantine());
        if needed { (QUARANTINE_BYTES, QUARANTINE_ALLOCATIONS) } else { (0, 0) }
    }

    fn insert(&mut self, allocation: Allocation, stream: Option<Handle>, stack: Stack) {
        let region = allocation.region(stream);
        for displaced in self.memory.insert(allocation, stack) {
            self.withdraw(&displaced);
            self.order.memory_replaced(&Rows::linear(displaced.allocation.start..displaced.allocation.end()));
        }
        self.tell_engine(|engine| engine.region_added(region));
    }

    pub(super) fn forget(&mut self, start: u64) -> Option<Record> {
        self.memory.remove(start).inspect(|record| self.withdraw(record))
    }

    /// Takes a record whose memory is gone out of the quarantine and the engine.
    pub(super) fn withdraw(&mut self, record: &Record) {
        let start = record.allocation.start;
        self.unknown_to_device.remove(&start);
        if record.state == State::Quarantined {
            self.quarantine.retain(|&other| other != start);
            self.quarantined_bytes -= record.allocation.padded_end() - start;
        }
        if record.state != State::Released {
            self.tell_engine(|engine| engine.region_removed(start));
        }
    }

    fn take_mappings(&mut self, range: Range<u64>) -> Vec<Record> {
        let is_mapping =
            |record: &&Record| record.state == State::Live && record.allocation.kind == AllocationKind::Mapped;
        let starts: Vec<u64> =
            self.memory.overlapping(range).filter(is_mapping).map(|record| record.allocation.start).collect();
        starts.into_iter().filter_map(|start| self.forget(start)).collect()
    }
}

impl Deallocator {
    pub(crate) fn frees(self, kind: &AllocationKind) -> bool {
        match self {
            Self::Device => matches!(kind, AllocationKind::Device | AllocationKind::Managed | AllocationKind::HostPool),
            Self::Stream => matches!(kind, AllocationKind::Device | AllocationKind::HostPool),
            Self::Host => *kind == AllocationKind::Pinned,
        }
    }
}

fn mapping(range: Range<u64>, context: Handle) -> Allocation {
    Allocation { start: range.start, size: range.end - range.start, padding: 0, kind: AllocationKind::Mapped, context }
}
