//! How much of the device heap a launch takes, as measured on an H100, and what is known when it has run out.

use ptx::SourceFrame;

use crate::Geometry;

/// A smaller limit is raised to this.
pub const SMALLEST_HEAP: u64 = 4 << 20;

/// What each multiprocessor holds at once.
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
const SHARED_PER_MULTIPROCESSOR: u32 = 228 << 10;

/// The heap is a tree in which each node has this many parts. A block takes whole parts of a single node.
const PARTS: u64 = 24;
const HEADER: u64 = 16;
/// From the leaves up: the bytes that a part can hold, and those that its node takes from the heap.
const LEVELS: [(u64, u64); 3] = [(80, 2220), (2208, 2220 * PARTS), (53248, 2220 * PARTS * PARTS)];

/// The heap has run out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shortage {
    pub heap_size: u64,
    pub multiprocessors: u32,
    /// The calls that returned null. The first is the one whose null was used, as far as the engine can tell.
    pub refusals: Vec<Refusal>,
}

/// A place at which `malloc` has returned null in one launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub size: u64,
    pub stack: Vec<SourceFrame>,
    /// It was for a variable that an OpenMP compiler has moved off the stack.
    pub is_globalized: bool,
    /// Different threads of a block were refused, and not just one that asks for the whole block.
    pub is_per_thread: bool,
}

/// What a block of `size` bytes takes from a heap that is full of such blocks.
pub fn footprint(size: u64) -> u64 {
    let needed = size.saturating_add(HEADER);
    let within = LEVELS.iter().find(|(part, _)| needed <= part * PARTS);
    let large = || needed.div_ceil(LEVELS[2].1).saturating_mul(LEVELS[2].1);
    within.map_or_else(large, |(part, node)| node / (PARTS / needed.div_ceil(*part)))
}

/// The most blocks of a launch that a device runs at once.
pub fn resident_blocks(geometry: Geometry, multiprocessors: u32) -> u64 {
    let by_threads =
        u64::from(THREADS_PER_MULTIPROCESSOR) / geometry.threads_per_block().clamp(1, 1024).next_multiple_of(32);
    let by_memory = SHARED_PER_MULTIPROCESSOR.checked_div(geometry.dynamic_shared).unwrap_or(u32::MAX);
    let each = by_threads.min(by_memory.clamp(1, BLOCKS_PER_MULTIPROCESSOR).into());
    geometry.blocks().min(each * u64::from(multiprocessors))
}

impl Shortage {
    /// How many threads may ask at one place at once.
    pub fn askers(&self, refusal: &Refusal, geometry: Geometry) -> u64 {
        let in_each_block = if refusal.is_per_thread { geometry.threads_per_block() } else { 1 };
        resident_blocks(geometry, self.multiprocessors).saturating_mul(in_each_block)
    }

    /// A limit with room for all that the heap held, and for every thread at each place that was refused.
    pub fn sufficient_size(&self, geometry: Geometry) -> u64 {
        let wanted = self.refusals.iter().map(|own| footprint(own.size).saturating_mul(self.askers(own, geometry)));
        wanted.fold(self.heap_size, u64::saturating_add).min(1 << 62).next_multiple_of(1 << 20)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_heap_holds_as_many_blocks_as_on_an_h100() {
        #[rustfmt::skip]
        let measured = [
            (16, 90670), (64, 90670), (100, 45335), (256, 22667), (384, 15112), (512, 11334), (1024, 3778), (2048, 3777),
            (4096, 1888), (8192, 944), (20000, 314), (32768, 157), (100_000, 78), (1 << 18, 26), (1 << 20, 6),
            (2_000_000, 3), (4 << 20, 1), (8 << 20, 0), (u64::MAX, 0),
        ];
        for (size, count) in measured {
            let modelled = (8 << 20) / footprint(size);
            assert!(modelled.abs_diff(count) <= count / 100, "{modelled} blocks of {size} bytes");
        }
    }
}
