//! The table of allocations: the live ones, those in quarantine, and the most recent of those that are gone.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::session::Pooling;
use crate::{Contents, Handle, Region, Rows, Stack};

/// How many allocations are remembered after their addresses went back to the driver.
const HISTORY: usize = 16384;

/// An address that misses every allocation still belongs to one that is no further away than its own size, within
/// these limits.
const NEAR: (u64, u64) = (4096, 1 << 20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllocationKind {
    Device,
    Managed,
    Pinned,
    /// From a stream-ordered pool of pinned or managed memory.
    HostPool,
    /// An allocation of another process's, which has padded it.
    Imported,
    /// The program's own host memory, made visible to the device.
    Registered,
    /// A variable of the module or library `owner`.
    Variable {
        name: String,
        owner: Handle,
    },
    /// Memory that no allocator of ours handed out: mapped, external, or owned by a graph.
    Mapped,
}

/// A range of memory that the program holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub start: u64,
    /// As the program asked.
    pub size: u64,
    /// The unused bytes that follow.
    pub padding: u64,
    pub kind: AllocationKind,
    pub context: Handle,
}

impl Allocation {
    /// Whether other objects may lie right beside it.
    pub fn is_packed(&self) -> bool {
        matches!(self.kind, AllocationKind::Registered | AllocationKind::Variable { .. } | AllocationKind::Mapped)
    }

    /// Whether it lies in the host's memory.
    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.kind, AllocationKind::Pinned | AllocationKind::Registered)
    }

    pub(crate) fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }

    pub(crate) fn padded_end(&self) -> u64 {
        self.end().saturating_add(self.padding)
    }

    /// `stream` is that of a stream-ordered allocation.
    pub(crate) fn region(&self, stream: Option<Handle>) -> Region {
        let contents = match self.kind {
            AllocationKind::Device => Contents::Undefined { context: self.context, stream },
            AllocationKind::Variable { .. } => Contents::Initialized,
            _ => Contents::AlwaysDefined,
        };
        Region { start: self.start, size: self.size, padding: self.padding, packed: self.is_packed(), contents }
    }

    fn distance(&self, address: u64) -> u64 {
        self.start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(self.end()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Live,
    /// Freed by the program, and kept from the driver.
    Quarantined,
    /// The driver has the addresses back, and may have given them to someone who does not tell us.
    Released,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub allocation: Allocation,
    pub state: State,
    pub allocated: Stack,
    pub freed: Option<Stack>,
    /// The program tried to free it and failed. That has been reported, so it is no leak as well.
    pub misfreed: bool,
    /// It is an array of a client's memory pool.
    pub is_pooled: bool,
    pub pooling: Pooling,
    /// Of a pitched allocation, the bytes that the program asked for.
    pub rows: Option<Rows>,
}

/// Records never overlap, padding included.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    records: BTreeMap<u64, Record>,
    /// The starts of released records, oldest first.
    history: VecDeque<u64>,
}

impl Memory {
    /// Adds a live allocation and returns the records that it displaces.
    pub fn insert(&mut self, allocation: Allocation, allocated: Stack) -> Vec<Record> {
        let stale: Vec<u64> =
            self.overlapping(allocation.start..allocation.padded_end()).map(|old| old.allocation.start).collect();
        let displaced = stale.into_iter().filter_map(|start| self.remove(start)).collect();
        let record = Record {
            allocation,
            state: State::Live,
            allocated,
            freed: None,
            misfreed: false,
            is_pooled: false,
            pooling: Pooling::default(),
            rows: None,
        };
        self.records.insert(record.allocation.start, record);
        displaced
    }

    pub fn remove(&mut self, start: u64) -> Option<Record> {
        self.records.remove(&start)
    }

    /// Marks a record as released, and forgets the oldest such record if there are too many.
    pub fn release(&mut self, start: u64) {
        let Some(record) = self.records.get_mut(&start) else { return };
        record.state = State::Released;
        self.history.push_back(start);
        if self.history.len() > HISTORY
            && let Some(oldest) = self.history.pop_front()
            && self.get(oldest).is_some_and(|record| record.state == State::Released)
        {
            self.records.remove(&oldest);
        }
    }

    pub fn get(&self, start: u64) -> Option<&Record> {
        self.records.get(&start)
    }

    pub fn get_mut(&mut self, start: u64) -> Option<&mut Record> {
        self.records.get_mut(&start)
    }

    /// The record whose bytes or padding hold the address.
    pub fn holding(&self, address: u64) -> Option<&Record> {
        self.at_or_before(address).filter(|record| address < record.allocation.padded_end())
    }

    /// The record that a pointer to this address most likely came from.
    pub fn nearest(&self, address: u64) -> Option<&Record> {
        let after = self.records.range(address..).next().map(|(_, record)| record);
        let is_near = |record: &&Record| {
            let allocation = &record.allocation;
            let reach = if allocation.is_packed() { 0 } else { allocation.size.clamp(NEAR.0, NEAR.1) };
            allocation.distance(address) <= reach.max(allocation.padding)
        };
        let neighbours = self.at_or_before(address).into_iter().chain(after);
        neighbours.filter(is_near).min_by_key(|record| record.allocation.distance(address))
    }

    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Record> {
        let below_end = self.records.range(..range.end).rev().map(|(_, record)| record);
        below_end.take_while(move |record| record.allocation.padded_end() > range.start)
    }

    /// The records whose addresses the driver does not have back, in ascending order.
    pub fn held(&self) -> impl Iterator<Item = &Record> {
        self.records.values().filter(|record| record.state != State::Released)
    }

    fn at_or_before(&self, address: u64) -> Option<&Record> {
        self.records.range(..=address).next_back().map(|(_, record)| record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(memory: &mut Memory, start: u64, size: u64, kind: AllocationKind) -> Vec<Record> {
        let padding = if kind == AllocationKind::Device { 256 } else { 0 };
        memory.insert(Allocation { start, size, padding, kind, context: Handle(1) }, Stack::default())
    }

    fn nearest(memory: &Memory, address: u64) -> Option<u64> {
        memory.nearest(address).map(|record| record.allocation.start)
    }

    #[test]
    fn an_address_in_a_gap_belongs_to_the_closer_side() {
        let mut memory = Memory::default();
        add(&mut memory, 0x10000, 256, AllocationKind::Device);
        add(&mut memory, 0x10200, 256, AllocationKind::Device);
        assert_eq!(nearest(&memory, 0x10100), Some(0x10000));
        assert_eq!(nearest(&memory, 0x101fc), Some(0x10200));
        assert_eq!(nearest(&memory, 0xfffc), Some(0x10000));
        assert_eq!(nearest(&memory, 0x90000), None);
        assert_eq!(nearest(&memory, u64::MAX), None);
    }

    #[test]
    fn packed_memory_claims_no_neighbouring_address() {
        let mut memory = Memory::default();
        add(&mut memory, 0x10000, 256, AllocationKind::Registered);
        assert_eq!(nearest(&memory, 0x100ff), Some(0x10000));
        assert_eq!(nearest(&memory, 0x10100), None);
    }

    #[test]
    fn a_reused_address_displaces_its_history() {
        let mut memory = Memory::default();
        add(&mut memory, 0x10000, 256, AllocationKind::Device);
        add(&mut memory, 0x10200, 256, AllocationKind::Device);
        add(&mut memory, 0x20000, 256, AllocationKind::Device);
        assert_eq!(add(&mut memory, 0x10100, 512, AllocationKind::Device).len(), 2);
        assert_eq!(memory.held().count(), 2);
    }

    #[test]
    fn history_is_bounded() {
        let mut memory = Memory::default();
        for index in 1..=HISTORY as u64 + 1 {
            add(&mut memory, index << 12, 16, AllocationKind::Device);
            memory.release(index << 12);
        }
        assert!(memory.get(1 << 12).is_none());
        assert!(memory.get(2 << 12).is_some());
    }
}
