//! The shadows of the host's copies. No kernel runs meanwhile.

use std::ops::Range;

use host::{Object, ObjectKind, PADDING_LIMIT, UndefinedRun};

use super::origins::Source;
use super::{Mark, OriginId, Origins};
use crate::memory::{Shadow, Window};

/// How many runs of each sort a copy to the host is searched for.
const MOST_RUNS: usize = 8;

/// A copy this long moves runs of never-written bytes without origins, which would take twice their size. A report then
/// names the copy's target.
const LONG_RUN: usize = 1 << 20;

/// Some bytes of a live object.
pub struct Side<'a> {
    pub window: Window,
    pub shadow: &'a Shadow,
    pub bytes: Range<u64>,
}

impl Side<'_> {
    pub fn in_host(&self) -> Range<usize> {
        let host = |address: u64| self.window.host + (address - self.window.start) as usize;
        host(self.bytes.start)..host(self.bytes.end)
    }

    fn address_of(&self, host: usize) -> u64 {
        self.window.start + (host - self.window.host) as u64
    }
}

/// `object` is the source's.
pub fn copy_between(origins: &mut Origins, from: &Side, object: impl FnOnce() -> ObjectKind, to: &Side) {
    let (source, target) = (from.in_host(), to.in_host());
    if from.shadow.first_undefined(source.clone()).is_none() {
        return to.shadow.define_from_host(target);
    }
    let object = Object { kind: object(), start: from.window.start, size: from.window.size };
    let fresh = origins.add(Source::Memory { object, load: [].into() }, None, 0);
    let mut copy_piece = |bytes: Range<usize>| {
        let origin = source.start + (bytes.start - target.start)..source.start + (bytes.end - target.start);
        if from.shadow.first_undefined(origin.clone()).is_none() {
            return to.shadow.define(bytes);
        }
        if target.len() >= LONG_RUN && from.shadow.end_of_untouched(origin.clone()) == origin.end {
            return to.shadow.forget(bytes);
        }
        pieces(bytes, 4, source.start < target.start).for_each(|word| {
            let first = source.start + (word.start - target.start);
            let mut mark = from.shadow.read(first, word.len());
            if !mark.is_defined() && mark.origin == OriginId::NONE {
                mark.origin = fresh.at((first + mark.telling_byte() - from.window.host) as u64);
            }
            to.shadow.write(word.start, word.len(), mark);
        });
    };
    pieces(target.clone(), LONG_RUN, source.start < target.start).for_each(&mut copy_piece);
    to.shadow.settle_now();
}

/// Cuts a range at multiples of `size`. Where a copy overlaps itself, the order matters.
fn pieces(range: Range<usize>, size: usize, backwards: bool) -> impl Iterator<Item = Range<usize>> {
    let (first, end) = (range.start / size, range.end.div_ceil(size));
    let numbers = (first..end).map(move |number| if backwards { first + end - 1 - number } else { number });
    numbers.map(move |number| (number * size).max(range.start)..(number * size + size).min(range.end))
}

/// Adds the runs of one row of a copy to the host, but for padding and for what has been reported.
pub fn undefined_runs(origins: &Origins, row: &Side, is_first: bool, runs: &mut Vec<(UndefinedRun, OriginId)>) {
    // Whether a byte is computed, if it counts as undefined.
    let sort = |mark: Mark| {
        let counts = mark.shadow.computed != 0 || mark.shadow.undefined == 0xFF;
        (counts && !origins.is_reported(mark.origin.source())).then_some(mark.shadow.computed != 0)
    };
    let Range { start, end } = row.in_host();
    let mut next = start;
    while let Some(first) = row.shadow.first_undefined(next..end) {
        let mark = row.shadow.read(first, 1);
        next = (row.shadow.end_of_untouched(first..end).max(first + 1)..end)
            .find(|&at| sort(row.shadow.read(at, 1)) != sort(mark))
            .unwrap_or(end);
        let Some(computed) = sort(mark) else { continue };
        let may_be_padding = !computed && ((next - first) as u64) < PADDING_LIMIT && !(is_first && first == start);
        if !may_be_padding && runs.iter().filter(|(run, _)| run.computed == computed).count() < MOST_RUNS {
            let range = row.address_of(first)..row.address_of(next);
            runs.push((UndefinedRun { range, computed, origin: origins.describe(mark.origin) }, mark.origin));
        }
    }
}
