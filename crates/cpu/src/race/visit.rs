//! Takes one operation's accesses to one object through that object's lines.

use super::line::{Judge, LARGEST_CELL, LINE, Line};
use super::record::{Kind, Record};
use crate::memory::raw::Checked;
use crate::run::simd::ballot;
use crate::run::{LANES, Mask, WARPS, warp_lanes, warps};

/// Who accesses, and how many bytes each.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub gang: usize,
    pub mask: Mask,
    pub size: usize,
}

/// Each lane's place is `first + lane * step`, plus its offset.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub first: usize,
    pub step: usize,
    /// With a stamp that is the same for the same offsets, or zero.
    pub offsets: Option<(u64, &'a [i32; LANES])>,
}

impl Places<'_> {
    #[inline(always)]
    pub fn at(&self, lane: usize) -> usize {
        let offset = self.offsets.map_or(0, |(_, offsets)| offsets[lane % LANES]);
        self.first.wrapping_add(lane.wrapping_mul(self.step)).wrapping_add_signed(offset as isize)
    }

    /// Whether the places of all a warp's lanes are `step` apart.
    #[inline(always)]
    pub fn has_step(&self, warp: usize, step: usize) -> bool {
        let Some((_, offsets)) = self.offsets else { return self.step == step };
        let (row, mut differing) = (&offsets.as_chunks::<32>().0[warp], 0);
        for lane in 0..32 {
            differing |= row[lane] ^ row[0].wrapping_add(lane.wrapping_mul(step) as i32);
        }
        differing == 0
    }
}

/// How the bytes get moved. Where cores compete, that happens under the line's lock, so that the records are in the
/// order of the accesses and a store sees the value of the one before it.
pub enum Data<'a> {
    /// The bytes of a weak store, or of any store to shared memory, and how far apart the lanes' own are.
    Bytes(&'a [u8], usize),
    /// Carries out one lane's strong access, and says whether that left the bytes as they were.
    Strong(&'a mut dyn FnMut(usize, Checked) -> bool),
}

impl Data<'_> {
    pub fn bytes(&self, lane: usize, size: usize) -> Option<&[u8]> {
        if let Data::Bytes(bytes, stride) = self { Some(&bytes[lane * stride..][..size]) } else { None }
    }
}

pub trait Lines {
    /// No other core touches the line or its bytes until the next call.
    fn line(&mut self, number: usize, epoch: u64) -> &mut Line;

    /// See [`Line::touch_whole`]. `record` says what to record, once the line is held. It is told if that is known to
    /// be untouched.
    #[inline(always)]
    fn touch_whole(&mut self, number: usize, judge: &Judge, record: impl FnOnce(bool) -> Option<Record>) -> bool {
        record(false).is_some_and(|record| self.line(number, judge.epoch).touch_whole(judge, record))
    }

    /// Gives `N` lines from `first` on a record each, if none holds one that must stay or be judged. They are then held.
    #[inline(always)]
    fn replace<const N: usize>(&mut self, _first: usize, _epoch: u64, _records: [Record; N]) -> bool {
        false
    }
}

impl Lines for &mut [Line] {
    #[inline(always)]
    fn line(&mut self, number: usize, _: u64) -> &mut Line {
        &mut self[number]
    }
}

pub struct Visit<'a, 'b, 'c> {
    pub judge: &'a mut Judge<'b>,
    pub record: Record,
    pub lanes: Lanes,
    /// As offsets from `base`, which is the host's address of the first line. Each has been checked.
    pub places: &'a Places<'a>,
    pub base: usize,
    pub data: Option<&'a mut Data<'c>>,
}

impl Visit<'_, '_, '_> {
    #[inline(always)]
    pub fn run(mut self, mut lines: impl Lines) {
        let (size, kind) = (self.lanes.size, self.record.kind());
        if size == 4 && self.lanes.mask == Mask::MAX && !kind.contains(Kind::STRONG) && self.whole_gang(&mut lines) {
            return;
        }
        for (warp, mut active) in warps(self.lanes.mask) {
            let record = self.record.by(self.lanes.gang * WARPS + warp, active);
            let first = self.places.at(32 * warp + active.trailing_zeros() as usize);
            if active == u32::MAX && matches!(size, 4 | 8 | 16) && !kind.contains(Kind::STRONG) {
                if first.is_multiple_of(LINE) && self.places.has_step(warp, size) {
                    active = match size {
                        4 => self.whole_lines::<4>(&mut lines, record, warp, first),
                        8 => self.whole_lines::<8>(&mut lines, record, warp, first),
                        _ => self.whole_lines::<16>(&mut lines, record, warp, first),
                    };
                } else if !kind.contains(Kind::WRITES) && self.places.has_step(warp, 0) && first.is_multiple_of(size) {
                    let line = lines.line(first / LINE, self.judge.epoch);
                    active = if line.touch_together(self.judge, record, first % LINE, size) { 0 } else { active };
                }
            }
            if active == 0 {
                continue;
            }
            if size <= LARGEST_CELL && size.is_power_of_two() {
                self.each_lane(&mut lines, record, warp, active)
            } else {
                self.long(&mut lines, record, warp, active)
            }
        }
    }

    /// The commonest access of all: a word for each lane, in a row. Says whether it has dealt with it.
    #[inline(always)]
    fn whole_gang(&mut self, lines: &mut impl Lines) -> bool {
        let Places { first, step: 4, offsets: None } = *self.places else { return false };
        let bytes = match &self.data {
            None => None,
            Some(Data::Bytes(bytes, 4)) if !self.judge.spares_silent => Some(&bytes[..WARPS * LINE]),
            Some(_) => return false,
        };
        let records: [_; WARPS] = std::array::from_fn(|warp| self.record.by(self.lanes.gang * WARPS + warp, u32::MAX));
        let is_done = first.is_multiple_of(LINE) && lines.replace(first / LINE, self.judge.epoch, records);
        if let Some(bytes) = bytes.filter(|_| is_done) {
            self.place(first).write_slice(bytes);
        }
        is_done
    }

    /// Returns the lanes that are left.
    #[inline(always)]
    fn whole_lines<const SIZE: usize>(
        &mut self,
        lines: &mut impl Lines,
        record: Record,
        warp: usize,
        first: usize,
    ) -> u32 {
        let (count, mut left) = (LINE / SIZE, 0);
        for lane in (0..32 / count).map(|line| line * count) {
            let (lanes, offset) = (u32::MAX >> (32 - count) << lane, first + lane * SIZE);
            let (place, judge) = (self.place(offset), &*self.judge);
            let bytes = self.data.as_ref().and_then(|data| data.bytes(32 * warp + lane, LINE));
            let is_done = lines.touch_whole(
                offset / LINE,
                judge,
                #[inline(always)]
                |is_untouched| match bytes.filter(|_| judge.spares_silent).map(|bytes| kept(place, bytes, SIZE)) {
                    None | Some(0) => Some(record.only(lanes)),
                    Some(kept) => (is_untouched && kept == count).then(|| record.only(lanes).with(Kind::SILENT)),
                },
            );
            if !is_done {
                left |= lanes;
            } else if let Some(bytes) = bytes {
                place.write_slice(bytes);
            }
        }
        left
    }

    #[inline(always)]
    fn each_lane(&mut self, lines: &mut impl Lines, record: Record, warp: usize, mut active: u32) {
        let may_be_pieces = !record.kind().contains(Kind::STRONG);
        while active != 0 {
            let number = self.places.at(32 * warp + active.trailing_zeros() as usize) / LINE;
            let line = lines.line(number, self.judge.epoch);
            while active != 0 {
                let lane = active.trailing_zeros() as usize;
                let offset = self.places.at(32 * warp + lane);
                if offset / LINE != number {
                    break;
                }
                if may_be_pieces && line.takes_pieces(self.judge.epoch) {
                    let lanes = self.row_of_lanes(line, record, 32 * warp, active);
                    active &= !lanes;
                    if lanes != 0 {
                        continue;
                    }
                }
                active &= active - 1;
                let size = self.lanes.size.min(LINE - offset % LINE);
                self.piece(line, record.only(1 << lane), 32 * warp + lane, offset, 0, size);
            }
        }
    }

    /// Records as one piece the lowest active lane and those that carry on from it in its line. Returns them, or none.
    #[inline(always)]
    fn row_of_lanes(&mut self, line: &mut Line, record: Record, first_of_warp: usize, active: u32) -> u32 {
        let (size, lowest) = (self.lanes.size, active.trailing_zeros() as usize);
        let (first, start) = (first_of_warp + lowest, self.places.at(first_of_warp + lowest));
        let most = ((active >> lowest).trailing_ones() as usize).min((LINE - start % LINE) >> size.trailing_zeros());
        let count = (0..most).take_while(|&index| self.places.at(first + index) == start + index * size).count();
        let bytes = match &self.data {
            Some(Data::Bytes(bytes, stride)) if *stride == size => &bytes[first * size..][..count * size],
            Some(_) => return 0,
            None => &[],
        };
        let (lanes, place) = (!u32::MAX.unbounded_shl(count as u32) << lowest, self.place(start));
        let is_kept = |(index, own): (usize, &[u8])| place.skip(index * size).holds(own);
        if count == 0
            || self.judge.spares_silent && bytes.chunks(size).enumerate().any(is_kept)
            || !line.touch_piece(record.only(lanes), start % LINE..start % LINE + count * size)
        {
            return 0;
        }
        if !bytes.is_empty() {
            place.write_slice(bytes);
        }
        lanes
    }

    /// For accesses that may span lines.
    #[inline(never)]
    fn long(&mut self, lines: &mut impl Lines, record: Record, warp: usize, active: u32) {
        for lane in warp_lanes(active) {
            let (start, mut done) = (self.places.at(32 * warp + lane), 0);
            while done < self.lanes.size {
                let size = (self.lanes.size - done).min(LINE - (start + done) % LINE);
                let line = lines.line((start + done) / LINE, self.judge.epoch);
                self.piece(line, record.only(1 << lane), 32 * warp + lane, start + done, done, size);
                done += size;
            }
        }
    }

    /// The part of a lane's access that is in one line, and begins `skipped` bytes into the access.
    #[inline(always)]
    fn piece(&mut self, line: &mut Line, record: Record, lane: usize, offset: usize, skipped: usize, size: usize) {
        let (place, address) = (self.place(offset), self.base + offset);
        let (bytes, was_silent) = match &mut self.data {
            Some(Data::Bytes(bytes, stride)) => (&bytes[lane * *stride + skipped..][..size], false),
            Some(Data::Strong(perform)) => (&[][..], perform(lane, place)),
            None => (&[][..], true),
        };
        line.touch(self.judge, record, address, offset % LINE, size, || {
            if bytes.is_empty() { was_silent } else { place.holds(bytes) }
        });
        if !bytes.is_empty() {
            place.write_slice(bytes);
        }
    }

    #[inline(always)]
    fn place(&self, offset: usize) -> Checked {
        // SAFETY: it is only used with `data`, for bytes of an allowed lane's access.
        unsafe { Checked::new(self.base + offset) }
    }
}

/// How many of a line's elements a store of these bytes leaves as they are.
#[inline(always)]
fn kept(place: Checked, bytes: &[u8], size: usize) -> usize {
    let (old, new) = (place.read::<[u32; 32]>(), bytemuck::pod_read_unaligned::<[u32; 32]>(bytes));
    let same = ballot(|word| old[word] == new[word]);
    let elements = match size {
        4 => same,
        8 => same & same >> 1 & 0x5555_5555,
        _ => same & same >> 1 & same >> 2 & same >> 3 & 0x1111_1111,
    };
    elements.count_ones() as usize
}
