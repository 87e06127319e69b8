//! The lines of an object in global memory, which all cores share.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::line::{LINE, Line};

/// Lines are made this many at a time, when one of them is first touched.
const CHUNK: usize = 64;

/// The most memory that a device's split lines may take.
const BUDGET: usize = 6 << 30;

/// How the race check follows an object.
pub enum Watch {
    /// It is one thread's own or the system's, or kernels cannot write it.
    None,
    /// By its place among the cluster's shared objects.
    Shared(usize),
    Global(History),
}

impl Watch {
    /// For an object at a device address, whose bytes are at these addresses in the host.
    pub fn global(start: u64, bytes: Range<usize>, budget: &Arc<Budget>) -> Watch {
        let base = bytes.start / LINE * LINE;
        Watch::Global(History {
            start: start.wrapping_sub((bytes.start - base) as u64),
            base,
            lines: (bytes.end - base).div_ceil(LINE) + 1,
            chunks: OnceLock::new(),
            written_in: AtomicU64::new(0),
            skipped_in: AtomicU64::new(0),
            budget: budget.clone(),
        })
    }
}

#[derive(Debug, Default)]
pub struct Budget(AtomicUsize);

impl Budget {
    pub fn take(&self, bytes: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&used| used <= BUDGET)).is_ok()
    }
}

type Chunk = OnceLock<Box<[Mutex<Line>]>>;

pub struct History {
    /// The device's and the host's address of the first line.
    pub start: u64,
    pub base: usize,
    lines: usize,
    chunks: OnceLock<Box<[Chunk]>>,
    /// The last launch that could write the object.
    written_in: AtomicU64,
    /// The last launch in which a read of it was not recorded.
    skipped_in: AtomicU64,
    pub budget: Arc<Budget>,
}

impl History {
    #[inline(always)]
    pub fn may_be_written_in(&self, launch: u64) -> bool {
        self.written_in.load(Relaxed) == launch
    }

    /// Says whether that comes too late for some read.
    #[inline(always)]
    pub fn expect_writes(&self, launch: u64) -> bool {
        !self.may_be_written_in(launch) && {
            self.written_in.store(launch, Relaxed);
            self.skipped_in.load(Relaxed) == launch
        }
    }

    #[inline(always)]
    pub fn skip_read(&self, launch: u64) {
        if self.skipped_in.load(Relaxed) != launch {
            self.skipped_in.store(launch, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn line(&self, number: usize) -> MutexGuard<'_, Line> {
        let chunks = self.chunks.get_or_init(|| (0..self.lines.div_ceil(CHUNK)).map(|_| Chunk::new()).collect());
        let fresh = || (0..CHUNK.min(self.lines)).map(|_| Mutex::default()).collect();
        chunks[number / CHUNK].get_or_init(fresh)[number % CHUNK].lock()
    }

    /// Forgets the accesses to some bytes, by their addresses in the host, and to the rest of their lines.
    pub fn forget(&self, bytes: Range<usize>) {
        let Some(chunks) = self.chunks.get() else { return };
        for number in (bytes.start - self.base) / LINE..(bytes.end - self.base).div_ceil(LINE) {
            if let Some(lines) = chunks[number / CHUNK].get() {
                let line = std::mem::take(&mut *lines[number % CHUNK].lock());
                self.budget.0.fetch_sub(line.weight(), Relaxed);
            }
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        let chunks = self.chunks.get_mut().into_iter().flatten().filter_map(Chunk::get_mut);
        self.budget.0.fetch_sub(chunks.flatten().map(|line| line.get_mut().weight()).sum(), Relaxed);
    }
}
