//! The regions that the program's own pools have marked inside objects of global memory.
//!
//! The host's marks tile an allocation with parts. A kernel's marks put regions on top of a part, or of a whole object.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use host::{AMBIGUOUS_TAIL, Part, PartState};
use parking_lot::RwLock;

use super::heap::Stack;
use super::{What, Window};

#[derive(Default)]
pub struct Parts {
    /// Spares programs without marks the lock.
    is_used: AtomicBool,
    layers: RwLock<Layers>,
}

#[derive(Default)]
struct Layers {
    parts: BTreeMap<u64, Part>,
    regions: BTreeMap<u64, Region>,
}

/// One that a kernel has marked.
#[derive(Clone)]
pub struct Region {
    size: u64,
    pub allocated: Stack,
    pub freed: Option<Stack>,
}

impl Layers {
    /// The part of `object` that holds an address, with its state, or else all of it.
    fn part(&self, object: Window, address: u64) -> (Window, Option<PartState>) {
        let found = self.parts.range(object.start..=address).next_back();
        found.map_or((object, None), |(_, &Part { start, size, state })| {
            let live = matches!(state, PartState::Live | PartState::Unmarked);
            (Window { live, ..object.slice(start, size, What::Part) }, Some(state))
        })
    }

    fn region(&self, part: Window, address: u64) -> Option<Window> {
        let (&start, region) = self.regions.range(part.start..=address).next_back()?;
        let window = Window { live: region.freed.is_none(), ..part.slice(start, region.size, What::Region) };
        window.contains(address).then_some(window)
    }
}

fn remove_overlapping<T>(map: &mut BTreeMap<u64, T>, range: &Range<u64>, size: impl Fn(&T) -> u64) {
    while let Some((&start, _)) = map.range(..range.end).next_back().filter(|&(at, own)| at + size(own) > range.start) {
        map.remove(&start);
    }
}

impl Parts {
    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// The innermost thing in a live object that holds an address.
    pub fn hit(&self, object: Window, address: u64) -> Window {
        let layers = self.layers.read_recursive();
        let (part, _) = layers.part(object, address);
        layers.region(part, address).unwrap_or(part)
    }

    /// What a pointer into a live object is held to. With `None`, it is checked against whatever it hits.
    pub fn owner(&self, object: Window, pointer: u64) -> Option<Window> {
        let is_sure = |own: &Window| pointer == own.start || own.start + own.size - pointer >= AMBIGUOUS_TAIL;
        let layers = self.layers.read_recursive();
        let (part, state) = layers.part(object, pointer);
        // The pool's own pointer to its memory is also that of its first region.
        match (layers.region(part, pointer).filter(|_| pointer != part.start), state) {
            (Some(region), _) => Some(region).filter(is_sure),
            (None, Some(PartState::Live | PartState::Freed)) => Some(part).filter(is_sure),
            (None, Some(PartState::Vacant | PartState::Unmarked)) => None,
            (None, None) => Some(object),
        }
    }

    /// The host's parts take the place of all that they overlap.
    pub fn replace(&self, parts: &[Part]) {
        self.is_used.store(true, Relaxed);
        for part in parts {
            self.clear(&(part.start..part.start + part.size));
            self.layers.write().parts.insert(part.start, *part);
        }
    }

    pub fn clear(&self, range: &Range<u64>) {
        let mut layers = self.layers.write();
        remove_overlapping(&mut layers.parts, range, |part| part.size);
        remove_overlapping(&mut layers.regions, range, |region| region.size);
    }

    /// Adds a kernel's region, and says whether it fits into memory that may be handed out.
    pub fn allocate(&self, object: Window, range: Range<u64>, allocated: Stack) -> bool {
        let mut layers = self.layers.write();
        let (part, state) = layers.part(object, range.start);
        let fits = range.end <= part.start + part.size && state != Some(PartState::Freed);
        if fits {
            self.is_used.store(true, Relaxed);
            remove_overlapping(&mut layers.regions, &range, |region| region.size);
            layers.regions.insert(range.start, Region { size: range.end - range.start, allocated, freed: None });
        }
        fits
    }

    /// Whether a kernel's live region started there.
    pub fn free(&self, start: u64, stack: Stack) -> bool {
        let mut layers = self.layers.write();
        let region = layers.regions.get_mut(&start).filter(|region| region.freed.is_none());
        region.map(|region| region.freed = Some(stack)).is_some()
    }

    pub fn region(&self, start: u64) -> Option<Region> {
        self.layers.read_recursive().regions.get(&start).cloned()
    }
}
