//! Threads and blocks in three dimensions.

use super::counted;
use crate::{Fault, Geometry, ThreadId, coordinates};

/// Turns linear indices back into the program's coordinates.
#[derive(Clone, Copy)]
pub(super) struct Shape(Geometry);

impl Shape {
    /// A launch that has been forgotten is shown as one-dimensional.
    pub fn new(geometry: Option<Geometry>) -> Self {
        Self(geometry.unwrap_or(Geometry { grid: [u32::MAX, 1, 1], block: [u32::MAX, 1, 1], ..Geometry::default() }))
    }

    /// "4 blocks of 256 threads".
    pub fn describe(self) -> String {
        let extent = |dimensions: [u32; 3], noun: &str| match dimensions {
            [x, 1, 1] => counted(x.into(), noun),
            [x, y, 1] => format!("{x}x{y} {noun}s"),
            [x, y, z] => format!("{x}x{y}x{z} {noun}s"),
        };
        format!("{} of {}", extent(self.0.grid, "block"), extent(self.0.block, "thread"))
    }

    pub fn geometry(self) -> Geometry {
        self.0
    }

    pub fn block_size(self) -> u64 {
        self.0.threads_per_block()
    }

    pub fn threads(self) -> u64 {
        self.0.blocks().saturating_mul(self.block_size())
    }

    /// The thread's index among all threads of the launch.
    pub fn rank(self, id: ThreadId) -> u64 {
        id.block.saturating_mul(self.block_size()).saturating_add(id.thread.into())
    }

    /// "thread (232,0,0) of block (3,0,0)".
    pub fn thread(self, id: ThreadId) -> String {
        format!("thread {}", self.range(id, id))
    }

    /// Likewise, or "a thread".
    pub fn some_thread(self, id: Option<ThreadId>) -> String {
        id.map_or("a thread".to_owned(), |id| self.thread(id))
    }

    /// Whether each thread from the lowest guilty one to the highest was guilty once, as far as the count can tell.
    pub fn once_each(self, fault: &Fault) -> bool {
        self.rank(*fault.threads.end()).abs_diff(self.rank(*fault.threads.start())) == fault.count.wrapping_sub(1)
    }

    /// The note about the accesses other than the example. `which_bytes` is told whether to leave the example out.
    pub fn others(self, fault: &Fault, which_bytes: impl Fn(bool) -> Option<String>) -> Option<String> {
        let more = fault.count.checked_sub(1).filter(|&more| more > 0)?;
        let (first, last) = (*fault.threads.start(), *fault.threads.end());
        let without_example = self.once_each(fault) && fault.thread == first;
        let who = if without_example {
            format!("{} did the same: {}", counted(more, "more thread"), self.range(self.next(first), last))
        } else {
            let accesses = if more == 1 { "access" } else { "accesses" };
            let by = if first == last {
                "the same thread".to_owned()
            } else {
                format!("threads {}", self.range(first, last))
            };
            format!("{more} more {accesses} did the same, by {by}")
        };
        Some(match which_bytes(without_example) {
            Some(bytes) => format!("{who}, {bytes}"),
            None => who,
        })
    }

    fn next(self, id: ThreadId) -> ThreadId {
        if u64::from(id.thread) + 1 < self.block_size() {
            ThreadId { thread: id.thread + 1, ..id }
        } else {
            ThreadId { block: id.block + 1, thread: 0 }
        }
    }

    /// "(0..=31,0,0) of block (3,0,0)".
    pub fn range(self, first: ThreadId, last: ThreadId) -> String {
        let point = |[x, y, z]: [u64; 3]| format!("({x},{y},{z})");
        let thread = |id: ThreadId| coordinates(id.thread.into(), self.0.block);
        let block = |id: ThreadId| point(coordinates(id.block, self.0.grid));
        let (from, to) = (thread(first), thread(last));
        if first == last {
            format!("{} of block {}", point(from), block(first))
        } else if first.block != last.block {
            format!("{} of block {} to {} of block {}", point(from), block(first), point(to), block(last))
        } else if from[1..] == to[1..] {
            format!("({}..={},{},{}) of block {}", from[0], to[0], from[1], from[2], block(first))
        } else {
            format!("{} to {} of block {}", point(from), point(to), block(first))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_shown_in_the_launch_s_dimensions() {
        let shape = Shape::new(Some(Geometry { grid: [2, 3, 1], block: [8, 4, 2], ..Geometry::default() }));
        let id = |block, thread| ThreadId { block, thread };
        assert_eq!(shape.describe(), "2x3 blocks of 8x4x2 threads");
        assert_eq!(shape.thread(id(5, 43)), "thread (3,1,1) of block (1,2,0)");
        assert_eq!(shape.range(id(0, 9), id(0, 15)), "(1..=7,1,0) of block (0,0,0)");
        assert_eq!(shape.range(id(0, 9), id(0, 16)), "(1,1,0) to (0,2,0) of block (0,0,0)");
        assert_eq!(shape.next(id(0, 63)), id(1, 0));
    }
}
