//! The lines of a cluster's shared memory. With one block, a barrier of all its threads makes them out of date.
//!
//! While a variable has only been read since the last barrier, or only been updated atomically, there can be no race
//! on it. Nor is there one while its [`Territories`] or its [`Claims`] hold. Such accesses are just listed, and reach
//! the lines only if that changes before the next barrier.

use super::claims::{Claims, coarsest};
use super::line::{Judge, LARGEST_CELL, LINE, Line};
use super::order::{Floors, Order};
use super::record::{Kind, Record};
use super::territories::Territories;
use super::visit::{Lanes, Places, Visit};
use crate::run::LANES;
use crate::run::simd::shared;

/// More accesses than this are recorded after all.
const MOST_LISTED: usize = 1024;

/// How many of the latest sets of offsets are kept at hand for reuse.
const RECENT: usize = 4;

#[derive(Clone, Copy, Default, PartialEq)]
enum Use {
    #[default]
    Untouched,
    Read,
    Atomic,
    Apart,
    Claimed,
    /// Its accesses go to the lines.
    Recorded,
}

struct Listed {
    record: Record,
    lanes: Lanes,
    floors: Floors,
    first: usize,
    step: usize,
    /// Indexes the variable's sets of offsets.
    offsets: Option<usize>,
}

#[derive(Default)]
struct Variable {
    /// The interval that `usage` and the lists are for.
    epoch: u64,
    usage: Use,
    listed: Vec<Listed>,
    /// Each with its stamp.
    offsets: Vec<(u64, [i32; LANES])>,
    territories: Territories,
    claims: Claims,
    lines: Vec<Line>,
}

#[derive(Default)]
pub struct SharedHistory {
    variables: Vec<Variable>,
    /// Counts barrier intervals, over all the blocks that have had this memory.
    pub epoch: u64,
}

impl SharedHistory {
    pub fn start(&mut self, variables: usize) {
        self.variables.resize_with(variables.max(self.variables.len()), Variable::default);
        self.epoch += 1;
    }

    /// Whether a variable may have been written since the last barrier.
    pub fn is_written(&self, index: usize) -> bool {
        self.variables[index].epoch == self.epoch && self.variables[index].usage != Use::Read
    }

    #[inline(always)]
    fn current(&mut self, index: usize) -> &mut Variable {
        let variable = &mut self.variables[index];
        if std::mem::replace(&mut variable.epoch, self.epoch) != self.epoch {
            variable.usage = Use::Untouched;
            variable.listed.clear();
            variable.offsets.clear();
        }
        variable
    }

    /// Lists an access to a variable of `size` bytes if it cannot be part of a race yet, and says whether it has.
    #[inline(always)]
    pub fn defer(
        &mut self,
        (index, size): (usize, usize),
        order: &Order,
        record: Record,
        lanes: Lanes,
        places: &Places,
    ) -> bool {
        let (variable, floors) = (self.current(index), order.floors(lanes.gang));
        let usage = match record.kind() {
            kind if kind.is_store() => Use::Claimed,
            kind if kind.contains(Kind::WRITES) => Use::Atomic,
            _ => Use::Read,
        };
        if variable.usage == Use::Recorded || variable.listed.len() == MOST_LISTED {
            return false;
        }
        if usage != Use::Claimed && (variable.usage == Use::Untouched || variable.usage == usage) {
            variable.usage = usage;
        } else if !order.peers.is_empty()
            || !(variable.usage != Use::Claimed && variable.keep_apart(record.kind(), lanes, places, floors)
                || variable.claim(size, record.kind(), lanes, places, floors))
        {
            return false;
        }
        let offsets = places.offsets.map(|(stamp, offsets)| {
            let recent = variable.offsets.iter().rev().take(RECENT).position(|(own, _)| *own == stamp && stamp != 0);
            if recent.is_none() {
                variable.offsets.push((stamp, *offsets));
            }
            variable.offsets.len() - 1 - recent.unwrap_or(0)
        });
        variable.listed.push(Listed { record, lanes, floors, first: places.first, step: places.step, offsets });
        true
    }

    /// The lines of a variable of `size` bytes, with what was listed recorded in them. They get all its further accesses.
    #[inline(always)]
    pub fn lines(&mut self, index: usize, size: usize, template: &Judge) -> &mut [Line] {
        let (variable, count) = (self.current(index), size / LINE + 1);
        variable.usage = Use::Recorded;
        if variable.lines.len() < count {
            variable.lines.resize_with(count, Line::default);
        }
        if !variable.listed.is_empty() {
            variable.record_listed(template);
        }
        &mut variable.lines
    }
}

impl Listed {
    #[inline(always)]
    fn places<'a>(&self, offsets: &'a [(u64, [i32; LANES])]) -> Places<'a> {
        Places { first: self.first, step: self.step, offsets: self.offsets.map(|index| (0, &offsets[index].1)) }
    }
}

impl Variable {
    /// Says whether the territories hold with one more access. They start from the list if they are new.
    #[inline(always)]
    fn keep_apart(&mut self, kind: Kind, lanes: Lanes, places: &Places, floors: Floors) -> bool {
        let Variable { usage, listed, offsets, territories, .. } = self;
        let is_new = std::mem::replace(usage, Use::Apart) != Use::Apart;
        if is_new {
            territories.clear();
        }
        let mut add = |kind: Kind, lanes, places: &Places, floors: Floors| {
            let territories = &mut *territories;
            shared!(territories.add(kind.contains(Kind::WRITES), lanes, places, floors.warps))
        };
        let mut earlier = listed.iter().take(if is_new { usize::MAX } else { 0 });
        earlier.all(|own| add(own.record.kind(), own.lanes, &own.places(offsets), own.floors))
            && add(kind, lanes, places, floors)
    }

    /// Says whether the claims hold with one more access. They start from the list if they are new, or too coarse.
    #[inline(always)]
    fn claim(&mut self, size: usize, kind: Kind, lanes: Lanes, places: &Places, floors: Floors) -> bool {
        shared!({
            let Variable { usage, listed, offsets, claims, .. } = self;
            let (mut shift, mut earlier) = (coarsest(lanes, places), &listed[..0]);
            if std::mem::replace(usage, Use::Claimed) != Use::Claimed || shift < claims.shift {
                earlier = listed;
                shift = earlier.iter().map(|own| coarsest(own.lanes, &own.places(offsets))).fold(shift, u32::min);
                // A strong word may straddle the end.
                claims.clear(size + LARGEST_CELL, shift);
            }
            for index in 0..=earlier.len() {
                let (kind, lanes, places, floors) = match earlier.get(index) {
                    Some(own) => (own.record.kind(), own.lanes, own.places(offsets), own.floors),
                    None => (kind, lanes, *places, floors),
                };
                if !claims.add(kind, lanes, &places, floors.warps) {
                    return false;
                }
            }
            true
        })
    }

    /// What orders them now need not have ordered them then, and they have no conflicts among themselves.
    #[inline(never)]
    fn record_listed(&mut self, template: &Judge) {
        let (mut order, conflicts) = (Order::default(), &mut Vec::new());
        for listed in self.listed.drain(..) {
            let (Listed { record, lanes, floors, .. }, places) = (&listed, &listed.places(&self.offsets));
            order.rewind(record.block, lanes.gang, *floors);
            let judge = &mut Judge { order: &order, conflicts, minds_lockstep: false, ..*template };
            Visit { judge, record: *record, lanes: *lanes, places, base: 0, data: None }.run(&mut self.lines[..]);
        }
    }
}
