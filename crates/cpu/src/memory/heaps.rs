//! The heap of each device. They divide the heaps' addresses evenly between them.

use std::ops::Range;

use host::MOST_DEVICES;

use super::heap::{Block, Heap};
use super::{GLOBAL_BASE, HEAP_BASE, Shadow, Tracking, Window};

const DEFAULT_LIMIT: u64 = 8 << 20;
/// The addresses that each has.
pub const SPAN: u64 = (GLOBAL_BASE - HEAP_BASE) / MOST_DEVICES as u64;

pub struct Heaps {
    all: Vec<Heap>,
    tracking: Tracking,
}

fn fresh(device: usize, tracking: &Tracking) -> Heap {
    Heap::new(HEAP_BASE + device as u64 * SPAN, DEFAULT_LIMIT, tracking.clone())
}

impl Heaps {
    pub fn new(tracking: Tracking) -> Heaps {
        Heaps { all: (0..MOST_DEVICES).map(|device| fresh(device, &tracking)).collect(), tracking }
    }

    pub fn of(&mut self, device: usize) -> &mut Heap {
        &mut self.all[device]
    }

    /// Empties a device's heap, and restores its limit.
    pub fn reset(&mut self, device: usize) {
        self.all[device] = fresh(device, &self.tracking);
    }

    /// The heap that an address is in or nearest to.
    fn at(&self, address: u64) -> &Heap {
        &self.all[((address.saturating_sub(HEAP_BASE) / SPAN) as usize).min(MOST_DEVICES - 1)]
    }

    pub fn block(&self, start: u64) -> Option<&Block> {
        self.at(start).block(start)
    }

    /// Whether an address is in a block that is no globalized variable.
    pub fn holds_plain_block(&self, address: u64) -> bool {
        let found = self.neighbours(address).find(|block| block.contains(address));
        found.and_then(|found| self.block(found.start)).is_some_and(|block| !block.is_globalized)
    }

    pub fn live_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.all.iter().flat_map(Heap::live_ranges)
    }

    /// The live block that holds `address`, if its bits can be undefined.
    pub fn watched(&self, address: u64) -> Option<(Window, &Shadow)> {
        self.at(address).watched(address)
    }

    /// The blocks on either side of `address`; one that holds it comes first.
    pub fn neighbours(&self, address: u64) -> impl Iterator<Item = Window> {
        self.at(address).neighbours(address)
    }
}
