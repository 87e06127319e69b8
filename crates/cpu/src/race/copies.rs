//! Asynchronous copies and matrix products. They are made at once, but their memory counts as in use until they are
//! waited for.

use std::ops::Range;
use std::sync::Arc;

use host::{AccessKind, Cause, OtherAccess};
use ptx::InstId;

use super::phases::BarrierRole;
use super::visit::Data;
use super::{access, traits, verdict};
use crate::check::{self, Charge, Located, Site, Sort};
use crate::run::{Cx, LANES, Mask, lanes};

/// Kernels often wait only until a bulk store has read its source. It is forgotten after so many more groups.
const OLDEST: u64 = 32;

/// A lane, and the number of one of the cluster's flights.
pub type CopyId = (usize, u64);

/// Each sort of work has its own groups and waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Copies,
    BulkCopies,
    /// Bulk copies that tell an `mbarrier` when they are done.
    TrackedCopies,
    Products,
}

/// The bytes that the lanes of a flight read, or those that they write.
#[derive(Clone, Default)]
pub struct Side {
    /// The lanes that still use theirs.
    lanes: Mask,
    size: usize,
    /// Addresses in the host.
    hull: Range<usize>,
    /// Each lane's start and number, in order of address.
    starts: Arc<[(usize, usize)]>,
}

/// What one operation of a gang has started.
#[derive(Clone)]
struct Flight {
    number: u64,
    /// The block, and the gang in it.
    starter: (u64, usize),
    queue: Queue,
    site: u32,
    /// The sources and the targets.
    sides: [Side; 2],
    /// How many groups its lanes have committed since.
    age: u64,
}

#[derive(Default)]
pub struct Copies {
    /// Oldest first.
    flights: Vec<Flight>,
    count: u64,
}

impl Side {
    pub fn of(cx: &Cx, site: &Site, located: &Located) -> Side {
        let mask = located.trusted(&cx.worker.locator);
        Side::of_runs(lanes(mask).map(|lane| (located.shadow(&cx.worker.locator, lane).1, lane)).collect(), site.size)
    }

    /// From runs of one size, each with its address in the host and its lane.
    pub fn of_runs(mut starts: Vec<(usize, usize)>, size: u32) -> Side {
        if starts.is_empty() {
            return Side::default();
        }
        starts.sort_unstable_by_key(|&(start, _)| start);
        let (size, mask) = (size as usize, starts.iter().fold(0, |all, (_, lane)| all | 1 << lane));
        let hull = starts.first().zip(starts.last()).map_or(0..0, |(first, last)| first.0..last.0 + size);
        Side { lanes: mask, size, hull, starts: starts.into() }
    }

    #[inline(always)]
    fn is_near(&self, bytes: &Range<usize>) -> bool {
        bytes.start < self.hull.end && self.hull.start < bytes.end
    }

    /// A lane that still uses some of the bytes.
    fn user(&self, bytes: &Range<usize>) -> Option<usize> {
        let first = self.starts.partition_point(|&(start, _)| start + self.size <= bytes.start);
        let overlapping = self.starts[first..].iter().take_while(|&&(start, _)| start < bytes.end);
        overlapping.map(|&(_, lane)| lane).find(|lane| self.lanes >> lane & 1 != 0)
    }
}

impl Flight {
    /// Whether the running gang has started it, in this queue.
    fn is_in(&self, cx: &Cx, queue: Queue) -> bool {
        (self.starter, self.queue) == ((cx.block.index, cx.gang.index), queue)
    }

    fn lanes(&self) -> Mask {
        self.sides[0].lanes | self.sides[1].lanes
    }

    fn keep(&mut self, mask: Mask) {
        self.sides.iter_mut().for_each(|side| side.lanes &= mask);
    }
}

impl Copies {
    #[inline(always)]
    pub fn any(&self) -> bool {
        !self.flights.is_empty()
    }

    pub fn clear(&mut self) {
        self.flights.clear();
    }

    pub fn remove(&mut self, (lane, number): CopyId) {
        let first = self.flights.partition_point(|flight| flight.number < number);
        let mut own = self.flights[first..].iter().take_while(|flight| flight.number == number);
        if let Some(index) = own.position(|flight| flight.lanes() >> lane & 1 != 0).map(|index| first + index) {
            self.flights[index].keep(!(1 << lane));
            if self.flights[index].lanes() == 0 {
                self.flights.remove(index);
            }
        }
    }

    /// The flights and their sides that an access to some of these bytes may disturb, targets first.
    fn near(&self, bytes: &Range<usize>, writes: bool) -> Vec<(usize, usize)> {
        let sides = (usize::from(!writes)..2).rev();
        let all = sides.flat_map(|side| (0..self.flights.len()).map(move |flight| (flight, side)));
        let is_used = |side: &Side| side.is_near(bytes) && side.user(bytes).is_some();
        all.filter(|&(flight, side)| is_used(&self.flights[flight].sides[side])).collect()
    }
}

/// The copies that an operation on an `mbarrier` makes it track.
pub(super) fn tracked(cx: &Cx, lane: usize, role: BarrierRole) -> Vec<CopyId> {
    let (queue, most) = match role {
        BarrierRole::TracksCopies => (Queue::Copies, usize::MAX),
        BarrierRole::TracksBulkCopy => (Queue::TrackedCopies, 1),
        _ => return Vec::new(),
    };
    let is_own = |flight: &&Flight| flight.is_in(cx, queue) && flight.lanes() >> lane & 1 != 0;
    cx.cluster.races.copies.flights.iter().rev().filter(is_own).take(most).map(|flight| (lane, flight.number)).collect()
}

/// Notes the sources and the targets of what the running operation has started.
pub fn start(cx: &mut Cx, queue: Queue, sides: [Side; 2], at: InstId) {
    if sides.iter().any(|side| side.lanes != 0) {
        let (site, copies) = (traits::site_number(cx, at), &mut cx.cluster.races.copies);
        copies.count += 1;
        copies.flights.push(Flight {
            number: copies.count,
            starter: (cx.block.index, cx.gang.index),
            queue,
            site,
            sides,
            age: 0,
        });
    }
}

pub fn commit(cx: &mut Cx, queue: Queue) {
    let mut flights = std::mem::take(&mut cx.cluster.races.copies.flights);
    for index in (0..flights.len()).rev() {
        let flight = &mut flights[index];
        if !flight.is_in(cx, queue) || flight.lanes() & cx.mask == 0 {
            continue;
        }
        let rest = (flight.lanes() & !cx.mask != 0).then(|| flight.clone());
        flight.keep(cx.mask);
        flight.age += 1;
        if let Some(mut rest) = rest {
            rest.keep(!cx.mask);
            flights.insert(index, rest);
        }
    }
    cx.cluster.races.copies.flights = flights;
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub queue: Queue,
    /// It only waits until the sources have been read.
    pub for_reads: bool,
    /// How many of the latest groups may go on. With `None`, not even uncommitted work does.
    pub spared: Option<u64>,
}

pub fn wait(cx: &mut Cx, wait: Wait) {
    // A product belongs to its whole warpgroup.
    let waiters = if wait.queue == Queue::Products { Mask::MAX } else { cx.mask };
    let mut flights = std::mem::take(&mut cx.cluster.races.copies.flights);
    for flight in &mut flights {
        if !flight.is_in(cx, wait.queue) || wait.spared.is_some_and(|spared| flight.age <= spared) {
            continue;
        }
        let [source, target] = &mut flight.sides;
        source.lanes &= !waiters;
        if !wait.for_reads && target.lanes & waiters != 0 {
            access::complete_stores(cx, target.lanes & waiters, flight.site, &target.starts, target.size);
            target.lanes &= !waiters;
        }
    }
    flights.retain(|flight| {
        flight.lanes() != 0 && (flight.sides[0].lanes != 0 || flight.queue != Queue::BulkCopies || flight.age < OLDEST)
    });
    cx.cluster.races.copies.flights = flights;
}

/// Reports the lanes whose access disturbs a flight, and returns them.
#[inline(never)]
pub(super) fn hazards(cx: &mut Cx, site: &Site, located: &Located, at: InstId, data: Option<&Data>) -> Mask {
    let (size, writes, mut guilty) = (site.size as usize, site.kind != AccessKind::Read, 0);
    let span = located.span(&cx.worker.locator, size).map_or(0..usize::MAX, |(_, span)| span);
    let near = cx.cluster.races.copies.near(&span, writes);
    for lane in lanes(if near.is_empty() { 0 } else { located.trusted(&cx.worker.locator) }) {
        let (object, start) = located.shadow(&cx.worker.locator, lane);
        let disturbed = near.iter().find_map(|&(flight, side)| {
            let (flight, bytes) = (&cx.cluster.races.copies.flights[flight], start..start + size);
            let user = Some(&flight.sides[side]).filter(|side| side.is_near(&bytes))?.user(&bytes)?;
            let (block, gang) = flight.starter;
            Some((host::ThreadId { block, thread: (gang * LANES + user) as u32 }, flight.site, flight.queue, side))
        });
        let Some((thread, other, queue, side)) = disturbed else { continue };
        let place = located.lane(&cx.worker.locator, lane);
        let stored = data.and_then(|data| data.bytes(lane, size));
        if side == 1 && stored.zip(place).is_some_and(|(bytes, place)| place.holds(bytes)) {
            continue;
        }
        guilty |= 1 << lane;
        check::charge(cx, &check::calls(cx, at), Sort::Hazard { other }, 1 << lane, |cx, stack| {
            let copy = OtherAccess {
                kind: if side == 0 { AccessKind::Read } else { AccessKind::Write },
                stack: cx.launch.kernel.frames_of_site(other),
                thread: Some(thread),
            };
            let cause = Cause::AsyncHazard { copy, is_product: queue == Queue::Products };
            verdict::with_access(cx, Charge::new(cause, stack), site, object, start)
        });
    }
    guilty
}
