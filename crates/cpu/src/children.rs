//! The work that a kernel queues through the device runtime (CUDA C++ Programming Guide, "CUDA Dynamic Parallelism").
//!
//! Nothing on the device can wait for such work, so it may all run once its kernel has ended. The driver does that, in
//! the order in which it was queued, which satisfies every stream and event. Tail launches come last.

use host::Geometry;
use ptx::FunctionId;
use rustc_hash::FxHashMap;

#[derive(Debug)]
pub enum Child {
    Launch { kernel: String, geometry: Geometry, arguments: Vec<u8> },
    Copy { to: u64, from: u64, size: u64 },
    Fill { to: u64, value: u8, size: u64 },
}

/// Of the running kernel.
#[derive(Default)]
pub(crate) struct Children {
    /// What each parameter buffer is for, by its address.
    pub buffers: FxHashMap<u64, (FunctionId, Geometry)>,
    pub queued: Vec<Child>,
    pub tails: Vec<Child>,
}

impl Children {
    /// The kernel has ended.
    pub fn into_work(mut self) -> Vec<Child> {
        self.queued.append(&mut self.tails);
        self.queued
    }
}
