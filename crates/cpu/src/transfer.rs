//! What the device makes of the host's copies and memsets. The driver moves the bytes themselves.

use std::ops::Range;

use host::{Action, Fault, LaunchId, Rows, Transfer, UndefinedRun, UnseenWrite};

use crate::device::follows_undefined;
use crate::memory::heaps::Heaps;
use crate::memory::map::Map;
use crate::undefined::{self, Side};
use crate::{Device, check};

#[derive(Debug, Default)]
pub struct Transferred {
    /// What a copy took to the host.
    pub undefined: Vec<UndefinedRun>,
    /// Its conflicts with launches.
    pub faults: Vec<Fault>,
}

/// The objects that outlive launches.
pub(crate) struct Objects<'a> {
    pub map: &'a Map,
    pub heap: &'a Heaps,
}

impl Objects<'_> {
    /// `None` if the bytes always count as defined.
    pub fn side(&self, bytes: Range<u64>) -> Option<Side<'_>> {
        let (window, shadow) = self.map.watched(bytes.start).or_else(|| self.heap.watched(bytes.start))?;
        (bytes.end <= window.start + window.size).then_some(Side { window, shadow, bytes })
    }

    pub fn define(&self, bytes: Range<u64>) {
        self.side(bytes).inspect(|side| side.shadow.define_from_host(side.in_host()));
    }
}

/// The rows, or all of them as one if `whole`.
fn rows(rows: Rows, whole: bool) -> impl Iterator<Item = Range<u64>> {
    if whole { Rows::linear(rows.hull()) } else { rows }.iter()
}

impl Device {
    /// Comes just before the bytes are moved.
    pub fn transfer(&self, transfer: &Transfer) -> Transferred {
        let mut outcome = Transferred::default();
        if !follows_undefined(self.state.options.checks) {
            return outcome;
        }
        let _idle = self.runner.lock();
        let (map, heap) = (self.state.map.read(), self.state.heap.lock());
        let objects = Objects { map: &map, heap: &heap };
        outcome.faults = self.state.footprints.lock().conflicts(transfer);
        match transfer.action {
            Action::Copy { from, to, to_host } => outcome.undefined = self.copy(&objects, from, to, to_host),
            Action::Fill(to) => rows(to, to.is_dense()).for_each(|row| objects.define(row)),
            Action::Read(_) | Action::Free(_) => {}
        }
        outcome
    }

    fn copy(&self, objects: &Objects, from: Rows, to: Rows, to_host: bool) -> Vec<UndefinedRun> {
        let (mut origins, mut runs) = (self.state.origins.lock(), Vec::new());
        let whole = from.is_dense() && to.is_dense();
        for (source, target) in rows(from, whole).zip(rows(to, whole)) {
            let is_first = source.start == from.start;
            match (objects.side(source), objects.side(target.clone())) {
                (Some(source), _) if to_host => undefined::undefined_runs(&origins, &source, is_first, &mut runs),
                (Some(source), Some(target)) => {
                    let kind = || check::kind_of_global(&self.state, objects.heap, &source.window);
                    undefined::copy_between(&mut origins, &source, kind, &target);
                }
                _ => objects.define(target),
            }
        }
        runs.iter().filter(|(run, _)| run.computed).for_each(|(_, origin)| _ = origins.report(origin.source()));
        runs.into_iter().map(|(run, _)| run).collect()
    }

    /// No later work will list these launches as unordered.
    pub fn retire(&self, launches: &[LaunchId]) {
        self.state.footprints.lock().retire(launches);
    }

    /// A mask of the undefined bits for each byte of a range in one object.
    pub fn undefined_bits(&self, bytes: Range<u64>) -> Vec<u8> {
        let (map, heap) = (self.state.map.read(), self.state.heap.lock());
        match (Objects { map: &map, heap: &heap }).side(bytes.clone()) {
            Some(side) => side.in_host().map(|at| side.shadow.read(at, 1).shadow.undefined as u8).collect(),
            None => bytes.map(|_| 0).collect(),
        }
    }

    /// See [`host::Engine::set_contents`].
    pub fn set_contents(&self, bytes: Range<u64>, is_defined: bool) {
        self.with_side(bytes, |side, _| match is_defined {
            true => side.shadow.define_from_host(side.in_host()),
            false => side.shadow.forget(side.in_host()),
        });
    }

    pub fn unseen_write(&self, write: &UnseenWrite) {
        let _idle = self.runner.lock();
        let (map, heap) = (self.state.map.read(), self.state.heap.lock());
        let objects = Objects { map: &map, heap: &heap };
        match write.range.clone() {
            Some(range) if write.lasting => {
                objects.side(range).into_iter().for_each(|side| side.shadow.stop_watching())
            }
            Some(range) => objects.define(range),
            None => {
                map.shadows().for_each(|shadow| shadow.define_from_host(shadow.bytes()));
                heap.live_ranges().for_each(|block| objects.define(block));
            }
        }
    }
}
