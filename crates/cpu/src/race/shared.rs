//! The lines of a cluster's shared memory. With one block, a barrier of all its threads makes them out of date.
//!
//! While a variable has only been read since the last barrier, or only been updated atomically, there can be no race
//! on it. Such accesses are just listed, and reach the lines only if another sort of access follows.

use super::line::{Judge, Line};
use super::order::Order;
use super::record::{Kind, Record};
use super::visit::{Lanes, Places, Visit};
use crate::run::LANES;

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
    Mixed,
}

struct Listed {
    record: Record,
    lanes: Lanes,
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

    /// Lists an access if it cannot be part of a race yet, and says whether it has.
    #[inline(always)]
    pub fn defer(&mut self, index: usize, record: Record, lanes: Lanes, places: &Places) -> bool {
        let variable = &mut self.variables[index];
        if std::mem::replace(&mut variable.epoch, self.epoch) != self.epoch {
            variable.usage = Use::Untouched;
            variable.listed.clear();
            variable.offsets.clear();
        }
        let usage = match record.kind() {
            kind if kind.is_store() => Use::Mixed,
            kind if kind.contains(Kind::WRITES) => Use::Atomic,
            _ => Use::Read,
        };
        let is_alike = variable.usage == Use::Untouched || variable.usage == usage;
        if usage == Use::Mixed || !is_alike || variable.listed.len() == MOST_LISTED {
            variable.usage = Use::Mixed;
            return false;
        }
        variable.usage = usage;
        let offsets = places.offsets.map(|(stamp, offsets)| {
            let recent = variable.offsets.iter().rev().take(RECENT).position(|(own, _)| *own == stamp && stamp != 0);
            if recent.is_none() {
                variable.offsets.push((stamp, *offsets));
            }
            variable.offsets.len() - 1 - recent.unwrap_or(0)
        });
        variable.listed.push(Listed { record, lanes, first: places.first, step: places.step, offsets });
        true
    }

    /// A variable's lines, with what was listed recorded in them.
    #[inline(always)]
    pub fn lines(&mut self, index: usize, count: usize, template: &Judge) -> &mut [Line] {
        let variable = &mut self.variables[index];
        if variable.lines.len() < count {
            variable.lines.resize_with(count, Line::default);
        }
        if !variable.listed.is_empty() {
            variable.record_listed(template);
        }
        &mut variable.lines
    }
}

impl Variable {
    /// What orders them now need not have ordered them then, and they have no conflicts among themselves.
    #[inline(never)]
    fn record_listed(&mut self, template: &Judge) {
        let (order, conflicts) = (&Order::blank(template.order.block), &mut Vec::new());
        let mut judge = Judge { order, conflicts, minds_lockstep: false, ..*template };
        for Listed { record, lanes, first, step, offsets } in self.listed.drain(..) {
            let places = Places { first, step, offsets: offsets.map(|index| (0, &self.offsets[index].1)) };
            Visit { judge: &mut judge, record, lanes, places: &places, base: 0, data: None }.run(&mut self.lines[..]);
        }
    }
}
