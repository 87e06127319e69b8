//! Folds guilty threads into one fault for each place and cause.

use std::collections::hash_map::Entry;
use std::mem::{Discriminant, discriminant};

use host::{Access, AccessKind, Cause, Crowd, DriverError, Fault, ThreadId};
use parking_lot::Mutex;
use ptx::{InstId, SourceFrame, Space};
use rustc_hash::FxHashMap;

use super::{Calls, calls, describe, frames, objects};
use crate::memory::Window;
use crate::memory::heap::Stack;
use crate::run::{Cx, Mask, lanes};
use crate::undefined::Origins;

const ILLEGAL_ADDRESS: DriverError = DriverError(700);
const ASSERT: DriverError = DriverError(710);
const ILLEGAL_INSTRUCTION: DriverError = DriverError(715);
const MISALIGNED_ADDRESS: DriverError = DriverError(716);
pub const LAUNCH_FAILED: DriverError = DriverError(719);

/// A bad load gives zero, so a loop that has run off its array in search of a value would never end. The launch is
/// cut short when one gang has been guilty this often.
const MOST_FAULTS: u32 = 1 << 16;

/// One lane's part in a fault.
pub struct Guilt {
    pub lane: usize,
    pub cause: Cause,
    pub access: Option<Access>,
    pub object: Option<Window>,
}

/// What a fault says, beside its threads.
pub struct Charge {
    pub cause: Cause,
    pub stack: Stack,
    pub access: Option<Access>,
    pub object: Option<Window>,
}

impl Charge {
    pub fn new(cause: Cause, stack: Stack) -> Charge {
        Charge { cause, stack, access: None, object: None }
    }
}

/// What tells apart the faults at one place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sort {
    Cause(Discriminant<Cause>),
    /// A use of the bits from this source of undefined bits.
    Undefined(u32),
    /// With the number of the other access's site.
    Race {
        other: u32,
        is_warning: bool,
    },
    Hazard {
        other: u32,
    },
    Alias {
        is_warning: bool,
    },
    Divergence,
    Mask,
}

type Key = (Calls, Sort);

struct Tally {
    fault: Fault,
    crowd: Crowd,
    /// The lowest and highest offset, each into its own access's object.
    offsets: (i64, i64),
    /// The lowest guilty block, and when in that block the fault first happened.
    first: (u64, u64),
}

#[derive(Default)]
pub struct Faults {
    tallies: FxHashMap<Key, Tally>,
    added: u64,
    /// The tallies that an observer has yet to hear of.
    news: Vec<Key>,
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.tallies.is_empty()
    }

    pub fn merge(&mut self, other: Faults) {
        other.tallies.into_iter().for_each(|(key, tally)| self.insert(key, tally));
    }

    /// Later faults still count as later.
    pub fn take(&mut self) -> Faults {
        Faults { tallies: std::mem::take(&mut self.tallies), ..Faults::default() }
    }

    /// What [`Self::finish`] would give now, in the order in which it happened. Leaves no trace.
    pub fn so_far(&self, origins: &Mutex<Origins>) -> Vec<Fault> {
        let (mut all, mut sources): (Vec<_>, _) = (self.tallies.iter().collect(), rustc_hash::FxHashSet::default());
        all.sort_by_key(|(_, tally)| tally.first);
        all.retain(|((_, sort), _)| match *sort {
            Sort::Undefined(source) => !origins.lock().is_reported(source) && sources.insert(source),
            _ => true,
        });
        all.iter().map(|(_, tally)| tally.so_far()).collect()
    }

    fn insert(&mut self, key: Key, tally: Tally) {
        match self.tallies.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(tally)),
            Entry::Occupied(mut entry) => entry.get_mut().absorb(tally),
        }
    }

    /// Keeps the first use of each source of undefined bits. The others are its consequences.
    fn without_consequences(self, origins: &Mutex<Origins>) -> Faults {
        let (mut all, mut kept): (Vec<_>, _) = (self.tallies.into_iter().collect(), Faults::default());
        all.sort_by_key(|(_, tally)| tally.first);
        for ((calls, sort), tally) in all {
            match sort {
                Sort::Undefined(source) if !origins.lock().report(source) => {}
                Sort::Undefined(_) => kept.insert((calls, Sort::Cause(discriminant(&tally.fault.cause))), tally),
                _ => kept.insert((calls, sort), tally),
            }
        }
        kept
    }

    /// In an order that does not depend on the schedule: that of the program's text.
    pub fn finish(self, origins: &Mutex<Origins>) -> Vec<Fault> {
        if self.tallies.is_empty() {
            return Vec::new();
        }
        let mut all: Vec<_> = self.without_consequences(origins).tallies.into_iter().collect();
        all.sort_by_cached_key(|((calls, _), tally)| {
            (calls.iter().rev().copied().collect::<Vec<_>>(), tally.fault.thread, tally.first)
        });
        all.iter().map(|(_, tally)| tally.so_far()).collect()
    }

    /// The new faults that are no consequences.
    fn take_news(&mut self, origins: &Mutex<Origins>) -> Vec<Fault> {
        let news = std::mem::take(&mut self.news);
        let is_first = |sort: Sort| match sort {
            Sort::Undefined(source) => {
                !origins.lock().is_reported(source) && self.tallies.keys().filter(|key| key.1 == sort).count() == 1
            }
            _ => true,
        };
        news.iter().filter(|key| is_first(key.1)).filter_map(|key| self.tallies.get(key)).map(Tally::so_far).collect()
    }
}

fn is_relative(cause: &Cause) -> bool {
    !matches!(cause, Cause::WrongAddressSpace { .. })
}

impl Tally {
    fn so_far(&self) -> Fault {
        let Tally { fault, offsets: (low, high), .. } = self;
        let start = fault.object.as_ref().filter(|_| is_relative(&fault.cause)).map_or(0, |object| object.start);
        let addresses = start.wrapping_add_signed(*low)..=start.wrapping_add_signed(*high);
        Fault { addresses, crowd: Some(self.crowd.clone()), ..fault.clone() }
    }

    fn absorb(&mut self, mut other: Tally) {
        self.crowd.add(&other.crowd);
        if other.fault.thread < self.fault.thread {
            std::mem::swap(self, &mut other);
            self.crowd = other.crowd;
        }
        self.first = self.first.min(other.first);
        self.add(*other.fault.threads.end(), other.offsets, other.fault.count);
    }

    /// Adds threads that come after the example.
    fn add(&mut self, highest: ThreadId, offsets: (i64, i64), count: u64) {
        self.fault.threads = self.fault.thread..=highest.max(*self.fault.threads.end());
        self.offsets = (self.offsets.0.min(offsets.0), self.offsets.1.max(offsets.1));
        self.fault.count += count;
    }
}

/// A fault of one thread, with no access.
pub fn fault(cause: Cause, stack: &[SourceFrame], thread: ThreadId) -> Fault {
    let (stack, threads) = (stack.to_vec(), thread..=thread);
    Fault {
        launch: 0,
        cause,
        stack,
        access: None,
        object: None,
        thread,
        threads,
        crowd: None,
        addresses: 0..=0,
        count: 1,
    }
}

pub(super) fn record(cx: &mut Cx, instruction: InstId, guilty: Vec<Guilt>) {
    if !cx.launch.kernel.layout.checks.any() {
        // Under the GPU engine, freed memory stays in place for a while.
        let is_left_out = cx.launch.kernel.layout.is_left_out;
        return guilty
            .iter()
            .filter(|guilt| !(is_left_out && guilt.cause == Cause::UseAfterFree))
            .filter_map(|guilt| hardware_failure(&guilt.cause))
            .for_each(|error| cx.launch.fail(error, b""));
    }
    count_fault(cx);
    let calls = calls(cx, instruction);
    for Guilt { lane, cause, access, object } in guilty {
        let start = object.filter(|_| is_relative(&cause)).map_or(0, |window| window.start);
        let offset = access.map_or(0, |access| access.address.wrapping_sub(start) as i64);
        let key = (calls.clone(), Sort::Cause(discriminant(&cause)));
        add(cx, key, cx.thread(lane), 1, Some(offset), |_, stack| Charge { cause, stack, access, object });
    }
    announce(cx);
}

fn announce(cx: &mut Cx) {
    if !cx.worker.faults.news.is_empty() {
        let news = cx.worker.faults.take_news(&cx.launch.device.origins);
        crate::probe::announce(cx, news);
    }
}

/// Notes that an operation has had guilty lanes, and has done other than the program meant.
pub fn count_fault(cx: &mut Cx) {
    cx.launch.note_fault();
    cx.gang.faults += 1;
    if cx.gang.faults > MOST_FAULTS {
        cx.launch.cut_short();
    }
}

/// Records one fault for some lanes. `make` is only called if the first of them is to be the example.
pub fn charge(cx: &mut Cx, calls: &Calls, sort: Sort, guilty: Mask, make: impl FnOnce(&mut Cx, Stack) -> Charge) {
    let first = guilty.trailing_zeros();
    add(cx, (calls.clone(), sort), cx.thread(first as usize), guilty >> first, None, make);
    announce(cx);
}

/// Like [`charge`], for a thread of any gang.
pub fn charge_thread(
    cx: &mut Cx,
    calls: &Calls,
    sort: Sort,
    thread: ThreadId,
    make: impl FnOnce(&mut Cx, Stack) -> Charge,
) {
    add(cx, (calls.clone(), sort), thread, 1, None, make);
    announce(cx);
}

/// The lowest bit of `guilty` is `thread`.
fn add(
    cx: &mut Cx,
    key: Key,
    thread: ThreadId,
    guilty: Mask,
    offset: Option<i64>,
    make: impl FnOnce(&mut Cx, Stack) -> Charge,
) {
    let after = |steps: u32| ThreadId { thread: thread.thread + steps, ..thread };
    let (highest, count) = (after(guilty.ilog2()), guilty.count_ones().into());
    let enlist = |crowd: &mut Crowd| lanes(guilty).for_each(|lane| crowd.insert(after(lane as u32)));
    if let Some(tally) = cx.worker.faults.tallies.get_mut(&key).filter(|tally| tally.fault.thread <= thread) {
        enlist(&mut tally.crowd);
        return tally.add(highest, offset.map_or(tally.offsets, |offset| (offset, offset)), count);
    }
    let stack = frames(cx, &key.0);
    let Charge { cause, stack, access, object } = make(cx, stack);
    let start = object.map_or(0, |window| window.start);
    let offset = offset.or(access.map(|access| access.address.wrapping_sub(start) as i64)).unwrap_or(0);
    let object = object.map(|window| describe(cx, &window));
    let fault = Fault { access, object, count, threads: thread..=highest, ..fault(cause, &stack, thread) };
    let faults = &mut cx.worker.faults;
    faults.added += 1;
    if cx.worker.probe.is_some() && !faults.tallies.contains_key(&key) {
        faults.news.push(key.clone());
    }
    let mut crowd = Crowd::default();
    enlist(&mut crowd);
    faults.insert(key, Tally { fault, crowd, offsets: (offset, offset), first: (thread.block, faults.added) });
}

/// What a GPU makes of a fault. It does not notice an access that stays close to an object.
fn hardware_failure(cause: &Cause) -> Option<DriverError> {
    match cause {
        Cause::OutOfBounds | Cause::UseAfterScope | Cause::InvalidFree | Cause::Trap { .. } => None,
        Cause::Cluster(_) => Some(LAUNCH_FAILED),
        Cause::Misaligned => Some(MISALIGNED_ADDRESS),
        _ => Some(ILLEGAL_ADDRESS),
    }
}

/// Records the same cause for every active lane.
pub fn stop(cx: &mut Cx, instruction: InstId, cause: Cause) {
    let guilty = lanes(cx.mask).map(|lane| Guilt { lane, cause: cause.clone(), access: None, object: None }).collect();
    record(cx, instruction, guilty);
}

/// Ends the launch. A failed assertion comes with its condition and the text that the driver would print.
pub fn trap(cx: &mut Cx, instruction: InstId, assertion: Option<(String, String)>) {
    let (condition, text) = assertion.unzip();
    cx.launch.fail(if condition.is_some() { ASSERT } else { LAUNCH_FAILED }, text.unwrap_or_default().as_bytes());
    stop(cx, instruction, Cause::Trap { assertion: condition });
}

/// Ends the launch, because hardware would refuse the active lanes' tensor copy.
pub fn bad_tensor_map(cx: &mut Cx, instruction: InstId, flaw: String) {
    cx.launch.fail(ILLEGAL_INSTRUCTION, b"");
    stop(cx, instruction, Cause::BadTensorMap(flaw));
}

/// The active lanes call through a pointer that names no function.
pub fn bad_call(cx: &mut Cx, instruction: InstId, address: u64) {
    stop(cx, instruction, if address == 0 { Cause::NullPointer } else { Cause::WildPointer });
}

pub fn bad_free(cx: &mut Cx, instruction: InstId, lane: usize, address: u64) {
    let access = Some(Access { kind: AccessKind::Free, space: Space::Generic, address, size: 0 });
    let object = objects::hit(cx, address, 1 << lane);
    record(cx, instruction, vec![Guilt { lane, cause: Cause::InvalidFree, access, object }]);
}
