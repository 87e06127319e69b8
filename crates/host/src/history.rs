//! The launches and transfers that a fault may still refer to.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::order::StreamName;
use crate::{Action, Geometry, Stack, ThreadId, WorkId};

/// Far more than a driver queues before it makes the host wait.
const RECENT: usize = 8192;

#[derive(Clone, Debug)]
pub(crate) struct Work {
    pub what: What,
    pub stream: StreamName,
    /// `None` while the call has not returned, and the stack is still there for the taking.
    pub stack: Option<Stack>,
}

#[derive(Clone, Debug)]
pub(crate) enum What {
    Launch(LaunchRecord),
    /// With the name of the call.
    Transfer(Action, &'static str),
    /// A stream-ordered one, likewise.
    Allocation(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) struct LaunchRecord {
    /// Mangled, or the title of a target region.
    pub kernel: Arc<str>,
    pub is_openmp: bool,
    /// By the filters, so that its faults are dropped.
    pub is_left_out: bool,
    pub geometry: Geometry,
    /// The threads that were handed zero in place of something as large as a pointer.
    pub zeroed_readers: Vec<RangeInclusive<ThreadId>>,
}

impl Work {
    pub fn launch(&self) -> Option<&LaunchRecord> {
        if let What::Launch(launch) = &self.what { Some(launch) } else { None }
    }
}

#[derive(Debug, Default)]
pub(crate) struct History {
    last: WorkId,
    /// Ends with `last`.
    recent: VecDeque<Work>,
    /// Work that went into a graph can run again at any time. It moves here when it is no longer recent.
    captured: FxHashMap<WorkId, Option<Work>>,
}

impl History {
    pub fn add(&mut self, work: Work, captured: bool) -> WorkId {
        self.last = self.last.wrapping_add(1);
        if self.recent.len() == RECENT {
            let oldest = self.recent.pop_front();
            if let Some(kept) = self.captured.get_mut(&self.last.wrapping_sub(RECENT as WorkId)) {
                *kept = oldest;
            }
        }
        self.recent.push_back(work);
        if captured {
            self.captured.insert(self.last, None);
        }
        self.last
    }

    pub fn get(&self, id: WorkId) -> Option<&Work> {
        match self.index(id) {
            Some(index) => self.recent.get(index),
            None => self.captured.get(&id)?.as_ref(),
        }
    }

    pub fn get_mut(&mut self, id: WorkId) -> Option<&mut Work> {
        match self.index(id) {
            Some(index) => self.recent.get_mut(index),
            None => self.captured.get_mut(&id)?.as_mut(),
        }
    }

    pub fn latest_launch(&self) -> Option<&LaunchRecord> {
        self.recent.iter().rev().find_map(Work::launch)
    }

    pub fn latest_mut(&mut self) -> Option<&mut Work> {
        self.recent.back_mut()
    }

    /// Whether `first` was issued before `second`.
    pub fn is_earlier(&self, first: WorkId, second: WorkId) -> bool {
        self.last.wrapping_sub(first) > self.last.wrapping_sub(second)
    }

    fn index(&self, id: WorkId) -> Option<usize> {
        self.recent.len().checked_sub(self.last.wrapping_sub(id) as usize + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rows;

    #[test]
    fn only_captured_work_outlives_the_ring() {
        let mut history = History::default();
        for number in 1..=10_000 {
            let what = What::Transfer(Action::Fill(Rows::linear(0..number.into())), "cudaMemset");
            assert_eq!(history.add(Work { what, stream: StreamName::Legacy, stack: None }, number == 2), number);
        }
        let size = |id| match history.get(id)?.what {
            What::Transfer(Action::Fill(rows), _) => Some(rows.bytes()),
            _ => None,
        };
        assert_eq!([0, 1, 3, 10_001].map(size), [None; 4]);
        assert_eq!([2, 9000, 10_000].map(size), [2, 9000, 10_000].map(Some));
    }
}
