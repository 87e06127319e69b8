//! The accesses to 128 bytes that a later access could still race with.
//!
//! While whole warps touch the line lane after lane, it has one list, in which a record's lanes share out the bytes.
//! A few rows of lanes that do not overlap are kept as *pieces*. Any other access splits it into *cells* of that access's size, each with a list of its own.

use std::ops::Range;

use smallvec::SmallVec;

use super::history::Budget;
use super::order::Order;
use super::record::{Kind, Record, Scope};
use super::traits::Reach;

pub const LINE: usize = 128;
pub const LARGEST_CELL: usize = 16;

/// A longer list drops its oldest records. It has room for every warp of a block.
const MOST_RECORDS: usize = 48;

const MOST_PIECES: usize = 8;
/// Up to this length, a list takes harmless reads without being tidied.
const MOST_UNTIDY: usize = 32;

/// In the order in which they happened.
type Records = SmallVec<[Record; 2]>;

#[derive(Default)]
pub struct Line {
    /// The launch or the barrier interval that the records are from.
    epoch: u64,
    whole: Records,
    /// Empty unless `whole` is, and the line is not split.
    pieces: SmallVec<[Piece; 2]>,
    /// The bytes in each cell, as a power of two, if the line is split.
    shift: Option<u8>,
    /// The words whose cells have dropped a record.
    gaps: u32,
    cells: Vec<Records>,
}

/// A weak access by neighbouring lanes to neighbouring bytes.
#[derive(Clone, Copy)]
struct Piece {
    record: Record,
    start: u8,
    end: u8,
}

impl Piece {
    /// The bytes of each lane.
    fn size(&self) -> usize {
        usize::from(self.end - self.start) / self.record.lanes.count_ones() as usize
    }
}

/// An unordered earlier access.
#[derive(Clone, Copy)]
pub struct Conflict {
    /// The present thread, in its block.
    pub thread: usize,
    /// In the host.
    pub address: usize,
    /// With only the unordered lanes.
    pub earlier: Record,
}

/// Judges one operation's accesses.
pub struct Judge<'a> {
    pub order: &'a Order,
    pub reach: Reach,
    /// Whether exchanges between lanes through volatile memory are conflicts.
    pub minds_lockstep: bool,
    /// Whether stores that change nothing are told apart.
    pub spares_silent: bool,
    pub epoch: u64,
    /// `None` for shared memory, which is small.
    pub budget: Option<&'a Budget>,
    pub conflicts: &'a mut Vec<Conflict>,
    /// Some verdict may have missed a dropped record.
    pub met_gaps: bool,
}

impl<'a> Judge<'a> {
    /// One with no special rule and no budget.
    #[inline(always)]
    pub fn new(order: &'a Order, reach: Reach, epoch: u64, conflicts: &'a mut Vec<Conflict>) -> Self {
        Judge {
            order,
            reach,
            minds_lockstep: false,
            spares_silent: false,
            epoch,
            budget: None,
            conflicts,
            met_gaps: false,
        }
    }
}

impl Line {
    #[inline(always)]
    fn renew(&mut self, epoch: u64) {
        if self.epoch != epoch {
            self.restart(epoch, None);
        }
    }

    /// Starts afresh, perhaps with an access that covers it lane after lane.
    pub fn restart(&mut self, epoch: u64, first: Option<Record>) {
        (self.epoch, self.shift, self.gaps) = (epoch, None, 0);
        self.whole.clear();
        self.pieces.clear();
        first.inspect(|&first| self.whole.push(first));
    }

    /// Records a weak access that covers the line lane after lane, unless it has to be judged lane by lane.
    #[inline(always)]
    pub fn touch_whole(&mut self, judge: &Judge, new: Record) -> bool {
        self.renew(judge.epoch);
        let warp = new.warp() as usize;
        let is_ordered = |old: &Record| old.has_threads_of(&new) || judge.order.unordered_for_warp(warp, old) == 0;
        let is_harmless = |old: &Record| is_ordered(old) || !(old.kind() | new.kind()).contains(Kind::WRITES);
        let is_other_form = self.shift.is_some() || !self.pieces.is_empty();
        if is_other_form || self.whole.len() == MOST_RECORDS || !self.whole.iter().all(is_harmless) {
            return false;
        }
        self.whole.retain(|old| !(is_ordered(old) && new.kind().covers(old.kind())));
        if !is_implied(&self.whole, &new, judge) {
            self.whole.push(new);
        }
        true
    }

    /// Whether [`Line::touch_piece`] may be tried.
    #[inline(always)]
    pub fn takes_pieces(&mut self, epoch: u64) -> bool {
        self.renew(epoch);
        self.shift.is_none() && self.whole.is_empty() && self.pieces.len() < MOST_PIECES
    }

    /// Records a weak access by a row of lanes to a row of bytes, unless it has to be judged lane by lane.
    #[inline(always)]
    pub fn touch_piece(&mut self, record: Record, bytes: Range<usize>) -> bool {
        let new = Piece { record, start: bytes.start as u8, end: bytes.end as u8 };
        let Some(old) = self.pieces.iter_mut().find(|old| old.start < new.end && new.start < old.end) else {
            self.pieces.push(new);
            return true;
        };
        let is_same = (old.start, old.end) == (new.start, new.end) && old.record.has_threads_of(&record);
        let replaces = is_same && record.kind().covers(old.record.kind());
        if replaces {
            *old = new;
        }
        replaces
    }

    /// The cells of `size` bytes at an offset. There are none if memory for them is refused.
    #[inline(always)]
    fn cells(&mut self, judge: &mut Judge, offset: usize, size: usize) -> &mut [Records] {
        self.renew(judge.epoch);
        let needed = (offset | size | LARGEST_CELL).trailing_zeros() as u8;
        if self.shift.is_none_or(|shift| shift > needed) && !self.split(needed, judge.budget) {
            judge.met_gaps = true;
            return &mut [];
        }
        let shift = self.shift.unwrap_or(needed);
        &mut self.cells[offset >> shift..(offset + size) >> shift]
    }

    #[inline(never)]
    fn split(&mut self, needed: u8, budget: Option<&Budget>) -> bool {
        let share = |record: &Record| (LINE as u32 / record.lanes.count_ones()).ilog2() as u8;
        let shift = self.whole.iter().map(share).fold(needed, u8::min);
        let finest = |piece: &Piece| (usize::from(piece.start) | piece.size()).trailing_zeros() as u8;
        let shift = self.pieces.iter().map(finest).fold(shift, u8::min);
        let count = LINE >> shift;
        if count > self.cells.len() {
            if budget.is_some_and(|budget| !budget.take((count - self.cells.len()) * size_of::<Records>())) {
                return false;
            }
            self.cells.resize_with(count, Records::new);
        }
        if let Some(old) = self.shift.replace(shift) {
            (1..count).rev().for_each(|index| self.cells[index] = self.cells[index >> (old - shift)].clone());
            return true;
        }
        self.cells[..count].iter_mut().for_each(Records::clear);
        for record in self.whole.drain(..) {
            let (first, spread) = (record.lanes.trailing_zeros() as usize, share(&record) - shift);
            for (index, cell) in self.cells[..count].iter_mut().enumerate() {
                cell.push(record.only(1 << (first + (index >> spread))));
            }
        }
        for piece in self.pieces.drain(..) {
            let (first, start) = (piece.record.lanes.trailing_zeros() as usize, usize::from(piece.start) >> shift);
            let cells = self.cells[start..usize::from(piece.end) >> shift].chunks_mut(piece.size() >> shift);
            for (lane, own) in (first..).zip(cells) {
                own.iter_mut().for_each(|cell| cell.push(piece.record.only(1 << lane)));
            }
        }
        true
    }

    /// The bytes that its cells take from the budget.
    pub fn weight(&self) -> usize {
        self.cells.len() * size_of::<Records>()
    }

    /// Judges and records one lane's access. `is_silent` says whether a store leaves the bytes as they are.
    #[inline(always)]
    pub fn touch(
        &mut self,
        judge: &mut Judge,
        new: Record,
        address: usize,
        offset: usize,
        size: usize,
        is_silent: impl Fn() -> bool,
    ) {
        let (had_gaps, mut has_gaps) = (self.gaps & words(offset, size) != 0 && self.epoch == judge.epoch, false);
        for cell in self.cells(judge, offset, size) {
            let is_spared = judge.spares_silent && new.kind().is_store() && is_unchanged(cell) && is_silent();
            let new = if is_spared { new.with(Kind::SILENT) } else { new };
            if cell.is_empty() {
                cell.push(new);
            } else if is_harmless_poll(cell, judge, new) {
                insert(cell, judge, new);
            } else if !continue_alone(cell, judge, new) {
                has_gaps |= judge_cell(cell, judge, new, address, &is_silent);
            }
        }
        self.gaps |= if has_gaps { words(offset, size) } else { 0 };
        judge.met_gaps |= had_gaps && new.kind().contains(Kind::WRITES) && !new.kind().contains(Kind::STRONG);
    }

    /// Judges a thread's weak read, and leaves no record of it.
    pub fn look(&mut self, judge: &mut Judge, thread: usize, address: usize, offset: usize, size: usize) {
        if self.epoch != judge.epoch {
            return;
        }
        for old in self.cells(judge, offset, size).iter().flatten() {
            let open = judge.order.unordered(thread / 32, thread % 32, old);
            if open != 0 && old.kind().contains(Kind::WRITES) && !old.kind().contains(Kind::ECHO) {
                judge.conflicts.push(Conflict { thread, address, earlier: old.only(open) });
            }
        }
    }

    /// Records that several lanes read the same bytes, unless they have to be judged one by one.
    #[inline(always)]
    pub fn touch_together(&mut self, judge: &mut Judge, new: Record, offset: usize, size: usize) -> bool {
        let (order, warp) = (judge.order, new.warp() as usize);
        let cells = self.cells(judge, offset, size);
        let is_open = |old: &Record| order.unordered_for_warp(warp, old) != 0;
        if cells.iter().flatten().any(|old| old.kind().contains(Kind::WRITES) && is_open(old)) {
            return false;
        }
        let mut has_gaps = false;
        for cell in cells {
            let is_own =
                |old: &Record| (old.block, old.warp()) == (new.block, new.warp()) && old.lanes & !new.lanes == 0;
            cell.retain(|old| !(new.kind().covers(old.kind()) && (is_own(old) || !is_open(old))));
            has_gaps |= insert(cell, judge, new);
        }
        self.gaps |= if has_gaps { words(offset, size) } else { 0 };
        true
    }
}

/// A bit for each word of a line that some bytes touch.
#[inline(always)]
fn words(offset: usize, size: usize) -> u32 {
    u32::MAX.unbounded_shl(offset as u32 / 4) & !u32::MAX.unbounded_shl((offset + size).div_ceil(4) as u32)
}

/// Whether the bytes are still as they were before the launch.
#[inline(always)]
fn is_unchanged(records: &[Record]) -> bool {
    records.iter().all(|old| !old.kind().contains(Kind::WRITES) || old.kind().contains(Kind::SILENT))
}

/// Whether it is a strong read that conflicts with nothing, in whatever order. Flags get many of those.
#[inline(always)]
fn is_harmless_poll(cell: &[Record], judge: &Judge, new: Record) -> bool {
    let is_harmless = |old: &Record| !old.kind().conflicts(new.kind(), Scope::Device);
    new.kind() & (Kind::FAR | Kind::WRITES) == Kind::FAR
        && !judge.minds_lockstep
        && cell.len() < MOST_UNTIDY
        && cell.iter().all(is_harmless)
}

/// The common case: all that the cell holds is ordered, and the new access is weak.
#[inline(always)]
fn continue_alone(cell: &mut Records, judge: &Judge, new: Record) -> bool {
    let (warp, lane) = (new.warp() as usize, new.lanes.trailing_zeros() as usize);
    let is_ordered = |old: &Record| judge.order.unordered(warp, lane, old) == 0;
    match (cell.as_mut_slice(), new.kind().contains(Kind::WRITES)) {
        _ if new.kind().intersects(Kind::STRONG | Kind::SILENT) => return false,
        ([only], writes) if is_ordered(only) => {
            if writes || !only.kind().contains(Kind::WRITES) {
                *only = new
            } else {
                cell.push(new)
            }
        }
        ([first, second], true) if is_ordered(first) && is_ordered(second) => {
            *first = new;
            cell.pop();
        }
        ([first, second], false)
            if is_ordered(first) && is_ordered(second) && !second.kind().contains(Kind::WRITES) =>
        {
            *second = new
        }
        _ => return false,
    }
    true
}

/// Returns whether a record was dropped.
#[inline(never)]
fn judge_cell(
    cell: &mut Records,
    judge: &mut Judge,
    mut new: Record,
    address: usize,
    is_silent: &dyn Fn() -> bool,
) -> bool {
    let (warp, lane, kind) = (new.warp() as usize, new.lanes.trailing_zeros() as usize, new.kind());
    let first_conflict = judge.conflicts.len();
    // What this thread has seen: a store that others echo, or through a strong read the strong writes before that.
    let (mut sees_echo, mut sees_strong, mut is_echo) = (false, Kind::empty(), false);
    for old in cell.iter_mut().rev() {
        let (open, earlier, apart) = (judge.order.unordered(warp, lane, old), old.kind(), judge.order.apart(old.block));
        let is_strong_write = earlier.contains(Kind::WRITES | Kind::STRONG);
        let is_seen = is_strong_write && earlier.is_strong_with(sees_strong, apart);
        let is_lockstep = judge.minds_lockstep
            && (earlier & kind).contains(Kind::VOLATILE)
            && (earlier.is_store(), kind.is_store(), old.block, old.warp()) == (true, false, new.block, new.warp());
        let count = judge.conflicts.len();
        if open != 0 && earlier.is_store() && kind.is_store() && is_silent() {
            is_echo = true;
            *old = old.with(Kind::ECHO);
        } else if open != 0 && (earlier.conflicts(kind, apart) && !is_seen || is_lockstep) {
            judge.conflicts.push(Conflict { thread: 32 * warp + lane, address, earlier: old.only(open) });
        }
        if open != old.lanes {
            sees_echo |= earlier.contains(Kind::ECHO);
            sees_strong |= if earlier.contains(Kind::READS) { earlier } else { Kind::empty() };
        }
        // An atomic follows the strong writes before it, whatever else orders them.
        let is_followed =
            is_strong_write && kind.contains(Kind::READS | Kind::WRITES) && earlier.is_strong_with(kind, apart);
        if kind.covers(earlier) {
            // It also stands for what it has raced with, or a racy kernel would spend its time on long lists.
            old.lanes = if is_followed || judge.conflicts.len() > count { 0 } else { open };
        }
    }
    if is_echo || sees_echo && !kind.contains(Kind::WRITES) {
        // Whichever of the equal stores comes first, every read gets the same.
        let is_excused = |old: Kind| if is_echo { !old.contains(Kind::WRITES) } else { old.contains(Kind::ECHO) };
        let own = judge.conflicts.split_off(first_conflict);
        judge.conflicts.extend(own.into_iter().filter(|conflict| !is_excused(conflict.earlier.kind())));
    }
    if is_echo {
        new = new.with(Kind::ECHO);
    }
    cell.retain(|old| old.lanes != 0);
    insert(cell, judge, new)
}

/// Returns whether a record was dropped to make room.
#[inline(always)]
fn insert(cell: &mut Records, judge: &Judge, new: Record) -> bool {
    if let Some(last) = cell.last_mut().filter(|last| last.is_like(&new)) {
        last.lanes |= new.lanes;
        return false;
    }
    if is_implied(cell, &new, judge) {
        return false;
    }
    let is_full = cell.len() == MOST_RECORDS;
    let is_lost = is_full && {
        let rank = |old: &Record| {
            (old.block == new.block, old.kind().contains(Kind::WRITES) && !old.kind().contains(Kind::ECHO))
        };
        let victim = (0..cell.len()).min_by_key(|&index| rank(&cell[index])).unwrap_or(0);
        // Of equal stores, any one stands for the rest well enough.
        !cell.remove(victim).kind().contains(Kind::ECHO)
    };
    cell.push(new);
    is_lost
}

/// Whether a weak read says nothing new: there are two others such that whatever follows both follows it too.
#[inline(always)]
fn is_implied(records: &[Record], new: &Record, judge: &Judge) -> bool {
    let is_weak_read = |record: &Record| !record.kind().intersects(Kind::WRITES | Kind::STRONG);
    if records.len() < 2 || judge.reach >= Reach::Cluster || !is_weak_read(new) {
        return false;
    }
    let has_two = |part_of: &dyn Fn(&Record) -> Option<u32>| {
        let mut parts = records.iter().filter(|old| is_weak_read(old)).filter_map(part_of);
        parts.next().is_some_and(|first| parts.any(|part| part != first))
    };
    // Nothing follows two blocks, and only a barrier of the block follows two warps.
    let is_current = |old: &Record| old.block == new.block && old.time >= judge.order.floor();
    has_two(&|old| Some(old.block)) || judge.reach == Reach::Warp && has_two(&|old| is_current(old).then(|| old.warp()))
}
