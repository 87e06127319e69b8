//! The lines of an object in global memory, which all cores share.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::line::{Judge, LINE, Line};
use super::record::{Kind, Record};
use super::visit::Lines;

/// The lines that share a lock.
const PAGE: usize = 32;
/// Pages are made this many at a time, when one of them is first touched.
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

type Chunk = OnceLock<Box<[Mutex<Page>]>>;

/// Most lines are only ever touched by one warp, lane after lane. Such a line is a single record here.
struct Page {
    /// The launch that the two sets are for.
    epoch: u64,
    /// A bit for each line that is in `records`, and for each that is in `lines`.
    simple: u32,
    detailed: u32,
    records: [Record; PAGE],
    lines: Vec<Line>,
}

/// Goes through a history's lines, and holds one page at a time.
pub struct Cursor<'a> {
    history: &'a History,
    held: Option<(usize, MutexGuard<'a, Page>)>,
}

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
    pub(super) fn cursor(&self) -> Cursor<'_> {
        Cursor { history: self, held: None }
    }

    #[inline(always)]
    fn page(&self, number: usize) -> &Mutex<Page> {
        let pages = self.lines.div_ceil(PAGE);
        let chunks = self.chunks.get_or_init(|| (0..pages.div_ceil(CHUNK)).map(|_| Chunk::new()).collect());
        let fresh = || (0..CHUNK.min(pages)).map(|_| Mutex::new(Page::new())).collect();
        &chunks[number / CHUNK].get_or_init(fresh)[number % CHUNK]
    }

    /// Forgets the accesses to some bytes, by their addresses in the host, and to the rest of their lines.
    pub fn forget(&self, bytes: Range<usize>) {
        let Some(chunks) = self.chunks.get() else { return };
        for number in (bytes.start - self.base) / LINE..(bytes.end - self.base).div_ceil(LINE) {
            if let Some(pages) = chunks[number / PAGE / CHUNK].get() {
                let (page, index) = (&mut *pages[number / PAGE % CHUNK].lock(), number % PAGE);
                (page.simple, page.detailed) = (page.simple & !(1 << index), page.detailed & !(1 << index));
                let line = page.lines.get_mut(index).map(std::mem::take);
                self.budget.0.fetch_sub(line.map_or(0, |line| line.weight()), Relaxed);
            }
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        let chunks = self.chunks.get_mut().into_iter().flatten().filter_map(Chunk::get_mut);
        let lines = chunks.flatten().flat_map(|page| &page.get_mut().lines);
        self.budget.0.fetch_sub(lines.map(Line::weight).sum(), Relaxed);
    }
}

impl Page {
    fn new() -> Page {
        let records = [Record::new(0, 0, 0, Kind::empty()); PAGE];
        Page { epoch: 0, simple: 0, detailed: 0, records, lines: Vec::new() }
    }

    /// Whether an access to a whole line can stand for all that the line holds.
    #[inline(always)]
    fn gives_way(&self, index: usize, new: &Record) -> bool {
        let replaces = |old: &Record| old.has_threads_of(new) && new.kind().covers(old.kind());
        self.detailed >> index & 1 == 0 && (self.simple >> index & 1 == 0 || replaces(&self.records[index]))
    }

    #[inline(always)]
    fn line(&mut self, index: usize) -> &mut Line {
        if self.detailed >> index & 1 == 0 {
            self.detail(index);
        }
        &mut self.lines[index]
    }

    #[inline(never)]
    fn detail(&mut self, index: usize) {
        if self.lines.len() <= index {
            self.lines.resize_with((index + 1).next_multiple_of(PAGE / 4), Line::default);
        }
        self.lines[index].restart(self.epoch, (self.simple >> index & 1 != 0).then(|| self.records[index]));
        self.detailed |= 1 << index;
    }
}

impl Cursor<'_> {
    #[inline(always)]
    fn page(&mut self, number: usize, epoch: u64) -> &mut Page {
        // Cores that each waited for a second page while they held one could wait for each other.
        drop(self.held.take_if(|(held, _)| *held != number));
        let (_, page) = self.held.get_or_insert_with(|| (number, self.history.page(number).lock()));
        if page.epoch != epoch {
            (page.epoch, page.simple, page.detailed) = (epoch, 0, 0);
        }
        page
    }
}

impl Lines for Cursor<'_> {
    #[inline(always)]
    fn line(&mut self, number: usize, epoch: u64) -> &mut Line {
        self.page(number / PAGE, epoch).line(number % PAGE)
    }

    #[inline(always)]
    fn touch_whole(&mut self, number: usize, judge: &Judge, record: impl FnOnce(bool) -> Option<Record>) -> bool {
        let (page, index) = (self.page(number / PAGE, judge.epoch), number % PAGE);
        let Some(new) = record((page.simple | page.detailed) >> index & 1 == 0) else { return false };
        if !page.gives_way(index, &new) {
            return page.line(index).touch_whole(judge, new);
        }
        page.simple |= 1 << index;
        page.records[index] = new;
        true
    }

    #[inline(always)]
    fn replace<const N: usize>(&mut self, first: usize, epoch: u64, records: [Record; N]) -> bool {
        let (page, start) = (self.page(first / PAGE, epoch), first % PAGE);
        let all = !(u32::MAX << N) << start;
        let is_untouched = (page.simple | page.detailed) & all == 0;
        let fits = start + N <= PAGE && (is_untouched || (0..N).all(|at| page.gives_way(start + at, &records[at])));
        if fits {
            page.simple |= all;
            page.records[start..start + N].copy_from_slice(&records);
        }
        fits
    }
}
