//! The launches that a fault may still refer to.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Geometry, LaunchId, Stack, ThreadId};

/// Far more than a driver queues before it makes the host wait.
const RECENT_IN_FLIGHT: usize = 8192;
/// Where kernels end within their launch call, only other host threads can come between a launch and its faults.
const RECENT_SYNCHRONOUS: usize = 256;

#[derive(Debug)]
pub(crate) struct LaunchRecord {
    /// Mangled.
    pub kernel: Arc<str>,
    pub geometry: Geometry,
    /// `None` while the launch call has not returned, and the stack is still there for the taking.
    pub stack: Option<Stack>,
    /// The threads that were handed zero in place of something as large as a pointer.
    pub zeroed_readers: Vec<RangeInclusive<ThreadId>>,
}

#[derive(Debug)]
pub(crate) struct Launches {
    last: LaunchId,
    /// Ends with launch `last`.
    recent: VecDeque<LaunchRecord>,
    capacity: usize,
    /// Launches that went into a graph can run again at any time. They move here when they are no longer recent.
    captured: FxHashMap<LaunchId, Option<LaunchRecord>>,
}

impl Launches {
    pub fn new(synchronous: bool) -> Self {
        let capacity = if synchronous { RECENT_SYNCHRONOUS } else { RECENT_IN_FLIGHT };
        Self { last: 0, recent: VecDeque::with_capacity(capacity), capacity, captured: FxHashMap::default() }
    }

    pub fn add(&mut self, record: LaunchRecord, captured: bool) -> LaunchId {
        self.last = self.last.wrapping_add(1);
        if self.recent.len() == self.capacity {
            let oldest = self.recent.pop_front();
            if let Some(kept) = self.captured.get_mut(&self.last.wrapping_sub(self.capacity as LaunchId)) {
                *kept = oldest;
            }
        }
        self.recent.push_back(record);
        if captured {
            self.captured.insert(self.last, None);
        }
        self.last
    }

    pub fn get_mut(&mut self, id: LaunchId) -> Option<&mut LaunchRecord> {
        match self.recent.len().checked_sub(self.last.wrapping_sub(id) as usize + 1) {
            Some(index) => self.recent.get_mut(index),
            None => self.captured.get_mut(&id)?.as_mut(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_captured_launches_outlive_the_ring() {
        let mut launches = Launches::new(true);
        for number in 1..=1000 {
            let kernel = number.to_string().into();
            let record =
                LaunchRecord { kernel, geometry: Geometry::default(), stack: None, zeroed_readers: Vec::new() };
            assert_eq!(launches.add(record, number == 2), number);
        }
        let mut kernel = |id| launches.get_mut(id).map(|record| record.kernel.to_string());
        assert_eq!([0, 1, 3, 1001].map(&mut kernel), [None, None, None, None]);
        assert_eq!([2, 900, 1000].map(|id| kernel(id).unwrap()), ["2", "900", "1000"]);
    }
}
