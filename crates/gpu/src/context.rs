//! What the engine keeps on the device for one context.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use host::{Fault, Progress};
use rustc_hash::FxHashMap;

use crate::driver::{Device, DeviceAttribute, Limit, Result, Stream};
use crate::faults::{Faults, Names};
use crate::heap::{self, Heap};
use crate::layout::{GRANULE_BITS, GRANULE_SHADOW, Index, Object, REFUSALS, SHORTCUTS, Sample, State, Tag};
use crate::objects::Objects;
use crate::race::Races;
use crate::rewrite::Target;
use crate::shadows::Shadows;
use crate::table::Table;
use crate::upkeep::{self, Upkeep};

/// Checks make frames larger, and their routines need some stack below the deepest.
const FRAME_GROWTH: usize = 3;
const MOST_STACK_GROWTH: usize = 8 << 10;
const RUNTIME_STACK: usize = 1 << 10;
/// The heap need not start or end with a granule, nor be in one piece.
const SPARE_HEAP_GRANULES: u64 = 32;

pub struct Context {
    /// Its device.
    pub ordinal: u32,
    pub stream: Stream,
    pub target: Target,
    pub pageable_access: bool,
    /// The addresses of the [`State`] and of the shortcuts.
    pub state: u64,
    pub shortcuts: u64,
    pub names: Names,
    pub faults: Faults,
    pub heap: Option<Heap>,
    /// Whether kernels may have marked regions, which are filed among the heap's blocks.
    pub has_marks: bool,
    /// Present with the check of definedness.
    pub upkeep: Option<Upkeep>,
    /// Present with the race check.
    pub races: Option<Races>,
    table: Table,
    /// The address and capacity of the index, and what the device has been told about it.
    slots: (u64, usize),
    index: Index,
    /// Stream-ordered frees, which earlier launches must not see.
    deferred: FxHashMap<u64, Deferred>,
    /// The stack limit that the engine set last.
    stack_limit: usize,
}

enum Deferred {
    Free,
    Removal,
}

impl Context {
    pub fn new(device: &Device, objects: &Objects, shadows: Option<&Shadows>, checks_races: bool) -> Result<Context> {
        let stream = device.stream()?;
        let faults = Faults::new(device, stream)?;
        let mut initial = State::zeroed();
        (initial.tallies, initial.notices) = faults.addresses();
        let state = device.allocate_zeroed(stream, size_of::<State>())?;
        device.write(stream, state, &[initial])?;
        let arch = 10 * device.attribute(DeviceAttribute::Major)? + device.attribute(DeviceAttribute::Minor)?;
        let mut table = Table::new();
        objects.iter().for_each(|object| _ = table.insert(object));
        let mut upkeep = shadows.map(|_| Upkeep::new(device, stream)).transpose()?;
        if let Some((upkeep, shadows)) = upkeep.as_mut().zip(shadows) {
            shadows.iter().try_for_each(|own| upkeep.directory.insert(device, own.granules(), own.shadow).map(drop))?;
        }
        Ok(Context {
            ordinal: device.ordinal()?,
            stream,
            target: Target { arch, driver_version: device.driver_version()? },
            pageable_access: device.attribute(DeviceAttribute::PageableAccess)? != 0,
            state,
            shortcuts: device.allocate_zeroed(stream, SHORTCUTS * size_of::<Tag>())?,
            names: Names::default(),
            faults,
            heap: None,
            has_marks: false,
            upkeep,
            races: checks_races.then(|| Races::new(device, stream, state)).transpose()?,
            table,
            slots: (0, 0),
            index: Index::default(),
            deferred: FxHashMap::default(),
            stack_limit: 0,
        })
    }

    /// The faults that have not been handed over yet. Makes no call to the driver while there are none.
    pub fn collect<'d>(&mut self, device: impl Fn() -> Result<Device<'d>>, progress: Progress) -> Vec<Fault> {
        let mut found = Vec::new();
        if self.faults.may_have_news(progress) {
            let tallies = device().and_then(|device| self.faults.read_tallies(&device, self.stream, progress));
            let shortage = |sample: &Sample| {
                let table = self.state + offset_of!(State, refusals) as u64;
                let refusals =
                    device().and_then(|device| device.read(self.stream, table, REFUSALS)).unwrap_or_default();
                heap::shortage(self.heap.as_ref(), &self.names, sample, &refusals)
            };
            found.extend(self.faults.take(&tallies.unwrap_or_default()).iter().filter_map(
                |tally| match &mut self.races {
                    Some(races) if Races::reports(tally) => races.fault(&self.names, tally),
                    _ => self.names.fault(tally, shortage),
                },
            ));
        }
        if let Some(races) = self.races.as_mut().filter(|races| progress != Progress::Running && races.has_aliases()) {
            found.extend(races.take_aliases(device().ok().as_ref(), &self.names));
        }
        found
    }

    /// Like [`Self::collect`], but hands nothing over and never calls the driver.
    pub fn peek(&self) -> impl Iterator<Item = Fault> {
        let shortage = |sample: &Sample| heap::shortage(self.heap.as_ref(), &self.names, sample, &[]);
        self.faults.peek().filter_map(move |tally| match &self.races {
            Some(races) if Races::reports(&tally) => races.peek(&self.names, &tally),
            _ => self.names.fault(&tally, shortage),
        })
    }

    pub fn halt(&self, device: &Device) -> Result<()> {
        self.set(device, offset_of!(State, is_halted), 1u32)
    }

    pub fn add(&mut self, object: Object) {
        self.races.iter_mut().for_each(|races| races.works.allocated(object.start));
        for displaced in self.table.insert(object) {
            self.deferred.remove(&displaced.start);
        }
    }

    pub fn free(&mut self, start: u64, is_stream_ordered: bool) {
        if is_stream_ordered {
            self.deferred.insert(start, Deferred::Free);
        } else {
            self.table.mark_freed(start);
        }
    }

    pub fn remove(&mut self, start: u64) {
        match self.deferred.get_mut(&start) {
            Some(change) => *change = Deferred::Removal,
            None => self.table.remove(start),
        }
    }

    /// Every launch so far has finished.
    pub fn catch_up(&mut self) {
        for (start, change) in self.deferred.drain() {
            match change {
                Deferred::Free => self.table.mark_freed(start),
                Deferred::Removal => self.table.remove(start),
            }
        }
    }

    pub fn needs_upload(&self) -> bool {
        self.table.is_dirty()
    }

    pub fn upload(&mut self, device: &Device) -> Result<()> {
        let capacity = self.table.slots.len();
        if capacity != self.slots.1 {
            // Running kernels may still read the old index, so it stays.
            self.slots = (device.allocate_zeroed(self.stream, capacity * size_of::<Object>())?, capacity);
        }
        device.write_all(self.stream, self.table.slots.changes(self.slots.0))?;
        device.write_all(self.stream, self.table.shortcuts.changes(self.shortcuts))?;
        let index = Index::new(self.slots.0, capacity, self.table.levels);
        if index != self.index {
            self.set(device, offset_of!(State, objects), index)?;
            self.index = index;
        }
        self.table.mark_clean();
        Ok(())
    }

    fn set<T: Pod>(&self, device: &Device, field: usize, value: T) -> Result<()> {
        device.write(self.stream, self.state + field as u64, &[value])
    }

    pub fn index_heap(&mut self, device: &Device) -> Result<()> {
        if self.heap.is_none() {
            let heap = Heap::new(device, self.stream)?;
            self.set(device, offset_of!(State, blocks), heap.blocks)?;
            self.set(device, offset_of!(State, heap), heap.index())?;
            if self.upkeep.is_some() {
                let granules = (heap.size >> GRANULE_BITS) + SPARE_HEAP_GRANULES;
                let (_, first) = upkeep::allocate_shadows(device, self.stream, granules)?;
                self.set(device, offset_of!(State, spare_shadows), [first, first + granules * GRANULE_SHADOW])?;
            }
            self.heap = Some(heap);
        }
        Ok(())
    }

    /// From now on a pointer that hits nothing may point to a heap block that the index lacks.
    pub fn distrust_heap(&self, device: &Device) -> Result<()> {
        self.set(device, offset_of!(State, heap_incomplete), 1u32)
    }

    /// The driver sizes the stack itself unless calls can recurse. Then the program's limit was meant for its own code.
    pub fn make_room_for_recursion(&mut self, device: &Device) -> Result<()> {
        let limit = device.limit(Limit::Stack)?;
        if limit != self.stack_limit {
            // Shadows of registers, variables and parameters take as much again.
            let growth = (FRAME_GROWTH * limit).min(MOST_STACK_GROWTH) * (1 + usize::from(self.upkeep.is_some()));
            // Without memory for more, the program's own limit may still be enough.
            _ = device.set_limit(Limit::Stack, limit + growth + RUNTIME_STACK);
            self.stack_limit = device.limit(Limit::Stack)?;
        }
        Ok(())
    }
}
