//! The bytes that launches touch, for as long as later work may be unordered with them.
//!
//! Atomics of different launches do not conflict with each other, nor with strong reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use host::{Access, AccessKind, Cause, Fault, LaunchId, OtherAccess, Rows, Transfer, Unordered, WorkId};
use ptx::Space;
use rustc_hash::FxHashMap;

use super::line::LINE;
use super::record::{Kind, Record, Scope};
use super::visit::{Lanes, Places};
use crate::kernel::Kernel;
use crate::run::{WARPS, warp_lanes, warps};
use crate::{Outcome, check};

/// The lines in a page.
const LINES: usize = 32;
const PAGE: u64 = (LINES * LINE) as u64;

/// The oldest launches are forgotten when all together have more pages, which take a gibibyte.
const MOST_PAGES: usize = 1 << 20;

/// The kinds of access that are told apart.
const KINDS: [Kind; 4] = [Kind::WRITES, Kind::READS, Kind::WRITES.union(Kind::FAR), Kind::READS.union(Kind::FAR)];

/// For each line, a bit for each byte that was touched, and one of the accesses.
type Page = [(u128, Option<Record>); LINES];

/// By the page's number, and by index in `KINDS`.
#[derive(Default)]
pub struct Footprint(FxHashMap<(u64, usize), Box<Page>>);

impl Footprint {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `places` are offsets from `start`.
    #[inline(never)]
    pub(super) fn add(&mut self, start: u64, record: Record, lanes: Lanes, places: &Places) {
        let kind =
            usize::from(!record.kind().contains(Kind::WRITES)) + 2 * usize::from(record.kind().contains(Kind::FAR));
        for (warp, active) in warps(lanes.mask) {
            let by = |lane: usize| record.by(lanes.gang * WARPS + warp, 1 << lane);
            let address = |lane: usize| start + places.at(32 * warp + lane) as u64;
            if active == u32::MAX && places.has_step(warp, lanes.size) {
                self.mark(kind, address(0), 32 * lanes.size as u64, |offset| by(offset as usize / lanes.size));
            } else {
                warp_lanes(active).for_each(|lane| self.mark(kind, address(lane), lanes.size as u64, |_| by(lane)));
            }
        }
    }

    fn mark(&mut self, kind: usize, start: u64, size: u64, by: impl Fn(u64) -> Record) {
        let mut at = start;
        while at < start + size {
            let (skipped, count) = (at % LINE as u64, (start + size - at).min(LINE as u64 - at % LINE as u64));
            let page = self.0.entry((at / PAGE, kind)).or_insert_with(|| Box::new([(0, None); LINES]));
            let (bytes, example) = &mut page[(at % PAGE) as usize / LINE];
            *bytes |= u128::MAX >> (LINE as u64 - count) << skipped;
            example.get_or_insert_with(|| by(at - start));
            at += count;
        }
    }

    pub fn merge(&mut self, other: Footprint) {
        for (key, theirs) in other.0 {
            match self.0.get_mut(&key) {
                Some(page) => {
                    page.iter_mut().zip(*theirs).for_each(|(own, (bytes, by))| *own = (own.0 | bytes, own.1.or(by)))
                }
                None => drop(self.0.insert(key, theirs)),
            }
        }
    }

    /// The lowest conflict with another launch: its address, and the two accesses.
    fn meets(&self, other: &Footprint) -> Option<(u64, Record, Record)> {
        let pairs = self.0.iter().flat_map(|(&(number, kind), ours)| {
            let rivals = (0..KINDS.len()).filter(move |&rival| KINDS[kind].conflicts(KINDS[rival], Scope::Device));
            rivals.filter_map(move |rival| Some((number, &**ours, &**other.0.get(&(number, rival))?)))
        });
        let first = |(number, ours, theirs): (u64, &Page, &Page)| {
            let line = (0..LINES).find(|&line| ours[line].0 & theirs[line].0 != 0)?;
            let byte = line as u64 * LINE as u64 + u64::from((ours[line].0 & theirs[line].0).trailing_zeros());
            Some((number * PAGE + byte, ours[line].1?, theirs[line].1?))
        };
        pairs.filter_map(first).min_by_key(|(address, ours, _)| (*address, !ours.kind().contains(Kind::WRITES)))
    }

    /// The lowest conflict with one side of a transfer.
    fn meets_rows(&self, kind: AccessKind, rows: &Rows) -> Option<(u64, Record)> {
        let hull = rows.hull();
        let pages = self.0.iter().filter(|&(&(number, own), _)| {
            (hull.start / PAGE..hull.end.div_ceil(PAGE)).contains(&number)
                && (kind != AccessKind::Read || KINDS[own].contains(Kind::WRITES))
        });
        let in_line = |start: u64, (mut bytes, by): (u128, Option<Record>)| {
            while bytes != 0 {
                let (skipped, count) = (bytes.trailing_zeros(), (bytes >> bytes.trailing_zeros()).trailing_ones());
                if let Some(common) = rows.meets(start + u64::from(skipped)..start + u64::from(skipped + count)) {
                    return Some((common.start, by?));
                }
                bytes &= u128::MAX.unbounded_shl(skipped + count);
            }
            None
        };
        let first = |number: u64, page: &Page| {
            (0..LINES).find_map(|line| in_line(number * PAGE + (line * LINE) as u64, page[line]))
        };
        pages
            .filter_map(|(&(number, _), page)| first(number, page))
            .min_by_key(|(address, by)| (*address, !by.kind().contains(Kind::WRITES)))
    }
}

/// A device's remembered launches.
#[derive(Default)]
pub struct Footprints {
    launches: BTreeMap<LaunchId, (Arc<Kernel>, Footprint)>,
    pages: usize,
}

fn fault(
    launch: LaunchId,
    kernel: &Kernel,
    (address, by): (u64, Record),
    other: WorkId,
    access: Option<OtherAccess>,
) -> Fault {
    let fault = check::fault(Cause::StreamRace { other, access }, &kernel.frames_of_site(by.site()), by.thread());
    let calls = kernel.races.as_ref().map(|traits| traits.calls_of(by.site())).unwrap_or_default();
    let mnemonic =
        calls.first().and_then(|&(function, at)| Some(&kernel.module().body(function).ok()?.instruction(at).mnemonic));
    let size = mnemonic.and_then(|mnemonic| Some(mnemonic.ty()?.size() * mnemonic.vector)).unwrap_or(1);
    let address = address - address % u64::from(size);
    let access = Some(Access { kind: by.kind().access(), space: Space::Global, address, size });
    Fault { launch, access, addresses: address..=address, ..fault }
}

impl Footprints {
    /// Adds the conflicts of a launch that has just ended to its outcome, and remembers it if need be.
    pub fn add(
        &mut self,
        id: LaunchId,
        kernel: &Arc<Kernel>,
        footprint: Footprint,
        unordered: &Unordered,
        outcome: &mut Outcome,
    ) {
        for (&other, (theirs, earlier)) in unordered.launches.iter().filter_map(|id| self.launches.get_key_value(id)) {
            outcome.faults.extend(
                footprint
                    .meets(earlier)
                    .map(|(address, ours, by)| fault(id, kernel, (address, ours), other, Some(by.describe(theirs)))),
            );
        }
        for side in &unordered.transfers {
            outcome.faults.extend(
                footprint.meets_rows(side.kind, &side.rows).map(|found| fault(id, kernel, found, side.transfer, None)),
            );
        }
        if unordered.may_be_listed {
            self.pages += footprint.0.len();
            self.launches.insert(id, (kernel.clone(), footprint));
        }
        while let Some(&oldest) = self.launches.keys().next().filter(|_| self.pages > MOST_PAGES) {
            self.retire(&[oldest]);
            outcome.has_dropped_history = true;
        }
    }

    pub fn conflicts(&self, transfer: &Transfer) -> Vec<Fault> {
        let launches = transfer.unordered.iter().filter_map(|id| self.launches.get_key_value(id));
        let conflict = |(&id, (kernel, footprint)): (&LaunchId, &(Arc<Kernel>, Footprint))| {
            let found = transfer.action.sides().find_map(|(kind, rows)| footprint.meets_rows(kind, &rows))?;
            Some(fault(id, kernel, found, transfer.id, None))
        };
        launches.filter_map(conflict).collect()
    }

    pub fn retire(&mut self, launches: &[LaunchId]) {
        self.pages -= launches
            .iter()
            .filter_map(|id| self.launches.remove(id))
            .map(|(_, footprint)| footprint.0.len())
            .sum::<usize>();
    }
}
