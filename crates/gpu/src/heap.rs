//! The index of the device heap's blocks. Kernels keep it (`device/heap.h`); the host makes it and reads the leaks.

use std::collections::BTreeMap;
use std::ops::Range;

use host::heap::{Refusal, Shortage};
use host::{Cause, Fault};

use crate::driver::{Device, DeviceAttribute, Limit, Result, Stream};
use crate::faults::{Names, thread_id};
use crate::layout::{self, HeapBlock, Index, Object, Place, Sample};

/// The heap's own bookkeeping makes blocks larger than this, so the index stays sparse.
const BYTES_PER_SLOT: usize = 32;
const CAPACITIES: (usize, usize) = (1 << 16, 1 << 22);

pub struct Heap {
    slots: u64,
    pub blocks: u64,
    capacity: usize,
    pub size: u64,
    multiprocessors: u32,
}

impl Heap {
    pub fn new(device: &Device, stream: Stream) -> Result<Heap> {
        let size = device.limit(Limit::Heap)?;
        let capacity = (size / BYTES_PER_SLOT).clamp(CAPACITIES.0, CAPACITIES.1).next_power_of_two();
        let slots = device.allocate_zeroed(stream, capacity * size_of::<Object>())?;
        let blocks = device.allocate_zeroed(stream, capacity * size_of::<HeapBlock>())?;
        let multiprocessors = device.attribute(DeviceAttribute::Multiprocessors)?;
        Ok(Heap { slots, blocks, capacity, size: size as u64, multiprocessors })
    }

    pub fn index(&self) -> Index {
        Index::new(self.slots, self.capacity, 0)
    }

    /// Takes out the marked regions that overlap a range.
    pub fn remove_regions(&self, device: &Device, stream: Stream, range: &Range<u64>) -> Result<()> {
        let objects: Vec<Object> = device.read(stream, self.slots, self.capacity)?;
        let overlaps = |own: &Object| own.exists() && own.is_part() && own.start < range.end && range.start < own.end();
        let slots = (self.slots..).step_by(size_of::<Object>()).zip(objects).filter(|(_, object)| overlaps(object));
        device.write_all(stream, slots.map(|(address, _)| (address, &[Object::VACATED][..])).collect::<Vec<_>>())
    }

    /// The live blocks, by the place that allocated them.
    pub fn leaks(&self, device: &Device, stream: Stream, names: &Names) -> Result<Vec<Fault>> {
        let is_live = |object: &Object| object.exists() && !object.is_freed() && !object.is_part();
        let objects: Vec<Object> = device.read(stream, self.slots, self.capacity)?;
        if !objects.iter().any(is_live) {
            return Ok(Vec::new());
        }
        let blocks: Vec<HeapBlock> = device.read(stream, self.blocks, self.capacity)?;
        let mut by_place: BTreeMap<Place, Vec<(Object, HeapBlock)>> = BTreeMap::new();
        for (object, block) in objects.into_iter().zip(blocks).filter(|(object, _)| is_live(object)) {
            by_place.entry(block.allocated).or_default().push((object, block));
        }
        Ok(by_place.into_iter().filter_map(|(place, leaked)| leak(names, place, &leaked)).collect())
    }
}

/// For a sample of a null from `malloc`. `table` is empty if the context is dead.
pub fn shortage(heap: Option<&Heap>, names: &Names, sample: &Sample, table: &[layout::Refusal]) -> Shortage {
    let refusal = |place, size, is_per_thread| Refusal {
        size,
        stack: names.stack(place),
        is_globalized: names.is_globalized(place),
        is_per_thread,
    };
    // Later launches overwrite the table, and the same places are likely to fail in them.
    let mut found: Vec<_> = table.iter().filter(|own| own.asker >> 32 >= sample.launch.into()).collect();
    found.sort_by_key(|own| (own.place.site != sample.allocated.site, own.place));
    let mut refusals: Vec<Refusal> =
        found.iter().map(|own| refusal(own.place, own.bytes, own.crowded_launch == own.asker >> 32)).collect();
    if found.first().is_none_or(|first| first.place.site != sample.allocated.site) {
        refusals.insert(0, refusal(sample.allocated, sample.length, true));
    }
    let (heap_size, multiprocessors) = heap.map_or((0, 0), |heap| (heap.size, heap.multiprocessors));
    Shortage { heap_size, multiprocessors, refusals }
}

fn leak(names: &Names, place: Place, leaked: &[(Object, HeapBlock)]) -> Option<Fault> {
    let (_, first) = leaked.iter().min_by_key(|(_, block)| (block.thread, block.launch))?;
    let last_thread = leaked.iter().map(|(_, block)| block.thread).max()?;
    let starts = || leaked.iter().map(|(object, _)| object.start);
    Some(Fault {
        launch: first.launch,
        cause: Cause::Leak { bytes: leaked.iter().map(|(object, _)| object.size()).sum() },
        stack: names.stack(place),
        access: None,
        object: None,
        thread: thread_id(first.thread),
        threads: thread_id(first.thread)..=thread_id(last_thread),
        crowd: None,
        addresses: starts().min()?..=starts().max()?,
        count: leaked.len() as u64,
    })
}
