//! Reads what kernels report (`device/faults.h`), and puts names to its numbers.

use std::ffi::CStr;
use std::sync::Arc;

use host::heap::Shortage;
use host::{Access, Cause, Fault, MaskMistake, Object, ObjectKind, Progress, ThreadId, Usage};
use ptx::{GlobalId, Module, SourceFrame, Space};
use rustc_hash::FxHashMap;

use crate::driver::{Device, Mapped, Result, Stream};
use crate::layout::{BREAKPOINT, Notice, Place, SPACES, Sample, TALLIES, Tally, cause, home};
use crate::rewrite::{Site, Sites};

/// A kernel that dies may leave notices unfinished. This many are looked past.
const MOST_UNFINISHED: usize = 32;
/// How often to read the tallies of a running kernel in the hope that they have stopped growing.
const MOST_READINGS: usize = 16;

pub struct Faults {
    tallies: u64,
    notices: Mapped<Notice>,
    /// The first notice that has not been seen.
    next: usize,
    /// How many accesses of each tally have been handed over.
    counted: FxHashMap<u32, u64>,
    told_of_overflow: bool,
}

impl Faults {
    pub fn new(device: &Device, stream: Stream) -> Result<Faults> {
        let tallies = device.allocate_zeroed(stream, TALLIES * size_of::<Tally>())?;
        let notices = device.allocate_mapped(TALLIES + 1)?;
        Ok(Faults { tallies, notices, next: 0, counted: FxHashMap::default(), told_of_overflow: false })
    }

    /// Those of the tallies and of the notices.
    pub fn addresses(&self) -> (u64, u64) {
        (self.tallies, self.notices.address)
    }

    fn notices(&self, from: usize, count: usize) -> impl Iterator<Item = Notice> {
        (from..TALLIES).take(count).filter_map(|index| self.notices.published(index))
    }

    /// Makes no call to the driver.
    pub fn may_have_news(&self, progress: Progress) -> bool {
        match progress {
            Progress::Running => self.notices(self.next, 1).next().is_some(),
            _ => !self.counted.is_empty() || self.notices(self.next, MOST_UNFINISHED).next().is_some(),
        }
    }

    /// True once, after a fault has found no room.
    pub fn take_overflow(&mut self) -> bool {
        let is_full = self.next > TALLIES / 2 && self.notices.published(TALLIES).is_some();
        is_full && !std::mem::replace(&mut self.told_of_overflow, true)
    }

    pub fn read_tallies(&self, device: &Device, stream: Stream, progress: Progress) -> Result<Vec<Tally>> {
        let total = |tallies: &[Tally]| tallies.iter().map(|tally| tally.count).sum::<u64>();
        let mut tallies = device.read(stream, self.tallies, TALLIES)?;
        for _ in (1..MOST_READINGS).take_while(|_| progress == Progress::Running) {
            let earlier = std::mem::replace(&mut tallies, device.read(stream, self.tallies, TALLIES)?);
            if total(&earlier) == total(&tallies) {
                break;
            }
        }
        Ok(tallies)
    }

    /// One access for each place that has never been handed over. Makes no call to the driver.
    pub fn peek(&self) -> impl Iterator<Item = Tally> {
        let published = (self.next..TALLIES).map_while(|index| self.notices.published(index));
        published.filter(|notice| !self.counted.contains_key(&notice.tally)).map(|notice| combine(notice.sample, None))
    }

    /// What has not been handed over. `tallies` is empty if the context is dead; each notice then counts once.
    pub fn take(&mut self, tallies: &[Tally]) -> Vec<Tally> {
        while self.notices(self.next, 1).next().is_some() {
            self.next += 1;
        }
        let notices: Vec<Notice> = self.notices(0, self.next + MOST_UNFINISHED).collect();
        let news = notices.iter().filter_map(|notice| {
            let whole = combine(notice.sample, tallies.get(notice.tally as usize));
            let counted = self.counted.entry(notice.tally).or_default();
            let count = whole.count.checked_sub(*counted).filter(|&count| count > 0)?;
            *counted = whole.count;
            Some(Tally { count, ..whole })
        });
        news.collect()
    }
}

/// Completes a tally that was read while threads were writing it, or not at all, from its first sample.
fn combine(first: Sample, tally: Option<&Tally>) -> Tally {
    let tally = tally.copied().unwrap_or_default();
    let is_settled = tally.announced != 0 && tally.lock == 0 && tally.sample.thread == !tally.not_min_thread;
    Tally {
        count: tally.count.max(1),
        not_min_thread: tally.not_min_thread.max(!first.thread),
        max_thread: tally.max_thread.max(first.thread),
        not_min_address: tally.not_min_address.max(!first.address),
        max_address: tally.max_address.max(first.address),
        sample: if is_settled { tally.sample } else { first },
        ..tally
    }
}

pub fn thread_id(packed: u64) -> ThreadId {
    ThreadId { block: packed >> 10, thread: packed as u32 % 1024 }
}

/// What the numbers and addresses in samples stand for.
#[derive(Default)]
pub struct Names {
    /// Of each rewritten module, by its number.
    pub modules: Vec<Sites>,
    /// By address.
    pub variables: FxHashMap<u64, (Arc<Module>, GlobalId)>,
}

impl Names {
    pub fn stack(&self, place: Place) -> Vec<SourceFrame> {
        self.modules.get(place.module as usize).map_or(Vec::new(), |sites| sites.stack(place.site, place.path))
    }

    /// Whether a call of `malloc` is for a variable that an OpenMP compiler has moved off the stack.
    pub fn is_globalized(&self, place: Place) -> bool {
        let sites = self.modules.get(place.module as usize);
        let found = sites.and_then(|sites| Some((&sites.module, sites.sites.get(place.site as usize)?)));
        found.is_some_and(|(module, site)| module.globalized(site.function).on_heap.contains(&site.instruction))
    }

    fn variable(&self, address: u64) -> Option<&ptx::Variable> {
        self.variables.get(&address).map(|(module, id)| module.global(*id))
    }

    /// `None` for a sample that a stray store has damaged.
    pub fn fault(&self, tally: &Tally, shortage: impl FnOnce(&Sample) -> Shortage) -> Option<Fault> {
        let sample = &tally.sample;
        let sites = self.modules.get(sample.place.module as usize)?;
        let site = sites.sites.get(sample.place.site as usize)?;
        let access = Access { kind: site.kind, space: site.space, address: sample.address, size: sample.size };
        let mut stack = self.stack(sample.place);
        let cause = match sample.cause {
            cause::UNDEFINED => Cause::Uninitialized { usage: usage(sites, site, sample.place.path), origin: None },
            cause::ABSENT_SOURCE => {
                let used = std::mem::replace(&mut stack, sites.shuffle_stack(sample.address));
                Cause::WarpMask(MaskMistake::AbsentSource { mask: None, lane: None, used })
            }
            cause::HEAP_EXHAUSTED => Cause::HeapExhausted(Box::new(shortage(sample))),
            _ => self.cause(sample)?,
        };
        let is_access = !matches!(sample.cause, cause::TRAP | cause::ABSENT_SOURCE) && site.effect.is_none();
        let object = self.object(sample, sites, site.object.as_ref());
        Some(tally.fault(cause, stack, is_access.then_some(access), object))
    }

    fn cause(&self, sample: &Sample) -> Option<Cause> {
        Some(match sample.cause {
            cause::OUT_OF_BOUNDS => Cause::OutOfBounds,
            cause::USE_AFTER_FREE => Cause::UseAfterFree,
            cause::MISALIGNED => Cause::Misaligned,
            cause::NULL_POINTER => Cause::NullPointer,
            cause::WILD_POINTER => Cause::WildPointer,
            cause::GLOBALIZED => Cause::Globalized { size: sample.address },
            cause::HALTED => Cause::Halted,
            cause::INVALID_FREE => Cause::InvalidFree,
            cause::TRAP if sample.address == BREAKPOINT => Cause::Breakpoint,
            cause::TRAP => Cause::Trap { assertion: self.variable(sample.address).map(string_in) },
            code => Cause::WrongAddressSpace { actual: *SPACES.get((code - cause::WRONG_SPACE) as usize)? },
        })
    }

    /// `origin` is what the site's pointers always come from, if that is known.
    pub fn object(&self, sample: &Sample, sites: &Sites, origin: Option<&ObjectKind>) -> Option<Object> {
        let kind = match (sample.home, origin) {
            (home::NO_OBJECT, _) => return None,
            (home::SHARED_OBJECT.., _) => sites.shared.get((sample.home - home::SHARED_OBJECT) as usize)?.clone(),
            (home::MARKED_OBJECT, _) => {
                ObjectKind::Region { allocated: self.stack(sample.allocated), freed: self.stack(sample.freed) }
            }
            (_, Some(origin)) => origin.clone(),
            (home::HOST_OBJECT, _) => self.variable(sample.start).map_or(ObjectKind::Allocation, |variable| {
                ObjectKind::Variable { name: variable.name.clone(), space: variable.space }
            }),
            (home::HEAP_OBJECT, _) => {
                ObjectKind::HeapBlock { allocated: self.stack(sample.allocated), freed: self.stack(sample.freed) }
            }
            (home::OTHER_SHARED_OBJECT, _) if sites.module.is_openmp() => {
                ObjectKind::Globalized { declared: Vec::new() }
            }
            (home::STACK_OBJECT, _) => {
                ObjectKind::Stack { function: String::new(), whole_frame: false, variable: None }
            }
            _ => ObjectKind::Variable { name: String::new(), space: Space::Shared },
        };
        Some(Object { kind, start: sample.start, size: sample.length })
    }
}

impl Tally {
    pub fn fault(
        &self,
        cause: Cause,
        stack: Vec<SourceFrame>,
        access: Option<Access>,
        object: Option<Object>,
    ) -> Fault {
        Fault {
            launch: self.sample.launch,
            cause,
            stack,
            access,
            object,
            thread: thread_id(self.sample.thread),
            threads: thread_id(!self.not_min_thread)..=thread_id(self.max_thread),
            crowd: None,
            addresses: !self.not_min_address..=self.max_address,
            count: self.count,
        }
    }
}

fn usage(sites: &Sites, site: &Site, path: u64) -> Usage {
    let Some(effect) = &site.effect else {
        // An operation on a barrier is an atomic, and only the look at its shadow is a read.
        let is_barrier = |body: &ptx::Body| body.instruction(site.instruction).opcode() == ptx::Opcode::Mbarrier;
        let reads_barrier =
            site.kind == host::AccessKind::Read && sites.module.body(site.function).is_ok_and(is_barrier);
        return if reads_barrier { Usage::Barrier } else { Usage::Address };
    };
    Usage::Branch { effect: effect.kind, stack: sites.effect_stack(effect, path) }
}

fn string_in(variable: &ptx::Variable) -> String {
    let bytes = &variable.initializer.bytes;
    String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(thread: u64) -> Sample {
        Sample { thread, address: 100 + thread, ..Sample::default() }
    }

    #[test]
    fn a_notice_alone_is_one_access() {
        let tally = combine(sample(7), None);
        assert_eq!((tally.count, !tally.not_min_thread, tally.max_thread, tally.max_address), (1, 7, 7, 107));
    }

    #[test]
    fn the_lowest_thread_is_the_example_once_it_has_written_its_sample() {
        let tally = Tally { count: 9, not_min_thread: !2, announced: 1, sample: sample(2), ..Tally::default() };
        assert_eq!(combine(sample(7), Some(&tally)).sample.thread, 2);
        assert_eq!(combine(sample(7), Some(&Tally { lock: 1, ..tally })).sample.thread, 7);
    }
}
