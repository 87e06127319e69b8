//! The numbers behind a finding's words: which bytes, and which threads.

use serde::{Deserialize, Serialize};

use crate::Indices;

/// A finding keeps at most this many sorts of access.
const MOST_ACCESSES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accesses: Vec<Access>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<Box<Threads>>,
}

/// The guilty accesses of one sort to one object. Offsets count from the object's start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub kind: AccessKind,
    /// Of the example.
    pub offset: i64,
    pub size: u64,
    /// All of them lie in `start..end`.
    pub start: i64,
    pub end: i64,
    /// Such as "a 4000-byte global allocation".
    pub object: String,
    pub object_size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
    Free,
}

/// The guilty threads in launches of one shape. Indices are linear, with x varying fastest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Threads {
    pub grid_size: [u32; 3],
    pub block_size: [u32; 3],
    /// The blocks that have a guilty thread.
    pub blocks: Indices,
    /// The threads that are guilty in some block.
    pub threads: Indices,
    /// Otherwise the two sets are estimates from the lowest and highest guilty thread, or have been coarsened.
    pub exact: bool,
    /// The one that the finding's words are about.
    pub example: Thread,
    /// The example's rival in a race.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other: Option<Thread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub block: u64,
    pub thread: u32,
}

impl Evidence {
    /// Takes in what a repeat of the finding adds. The examples stay.
    pub fn absorb(&mut self, other: &Self) {
        other.accesses.iter().for_each(|access| self.add_access(access));
        match (&mut self.threads, &other.threads) {
            (Some(own), Some(new)) if (own.grid_size, own.block_size) == (new.grid_size, new.block_size) => {
                own.blocks.add(&new.blocks);
                own.threads.add(&new.threads);
                own.exact &= new.exact;
            }
            (None, new) => self.threads.clone_from(new),
            _ => {}
        }
    }

    fn add_access(&mut self, new: &Access) {
        let has_room = self.accesses.len() < MOST_ACCESSES;
        match self.accesses.iter_mut().find(|own| own.sort() == new.sort()) {
            Some(own) => (own.start, own.end) = (own.start.min(new.start), own.end.max(new.end)),
            None if has_room => self.accesses.push(new.clone()),
            None => {}
        }
    }
}

impl Access {
    /// Overruns on the two sides of an object are kept apart, since the bytes between them are innocent.
    fn sort(&self) -> (AccessKind, u64, &str, u64, bool) {
        (self.kind, self.size, &self.object, self.object_size, self.offset < 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(offset: i64, object_size: u64) -> Evidence {
        let (kind, object) = (AccessKind::Write, "an allocation".to_owned());
        let access = Access { kind, offset, size: 4, start: offset, end: offset + 4, object, object_size };
        Evidence { accesses: vec![access], threads: None }
    }

    #[test]
    fn accesses_to_one_object_widen_and_others_join_up_to_a_limit() {
        let mut all = write(100, 64);
        [200, 64, -8].into_iter().for_each(|offset| all.absorb(&write(offset, 64)));
        let spans: Vec<_> = all.accesses.iter().map(|access| (access.offset, access.start..access.end)).collect();
        assert_eq!(spans, [(100, 64..204), (-8, -8..-4)]);
        (0..100).for_each(|size| all.absorb(&write(100, size)));
        assert_eq!(all.accesses.len(), MOST_ACCESSES);
    }
}
