//! Puts names to what the race check reports. A sample's place holds two spots: its own, and the other side's.

use host::{Access, AccessKind, Awaited, Cause, Fault, MaskMistake, Missing, OtherAccess, ThreadId, Waiting};
use ptx::SourceFrame;

use super::layout::{BLOCK_BITS, SPOT_BITS, cause};
use super::{Races, works};
use crate::faults::{Names, thread_id};
use crate::layout::{Sample, Tally, home};
use crate::rewrite::{Sites, Spot};

/// A spot, with its call path followed.
pub struct Located<'a> {
    pub spot: &'a Spot,
    pub stack: Vec<SourceFrame>,
}

impl<'a> Located<'a> {
    pub fn new(sites: &'a Sites, code: u32) -> Option<Self> {
        let bits = sites.spots.bits();
        let spot = sites.spots.all.get((code & ((1 << bits) - 1)) as usize)?;
        Some(Located {
            spot,
            stack: sites.unwind(Some((spot.function, spot.instruction)), (code >> bits).into(), SPOT_BITS - bits),
        })
    }

    pub fn by(self, thread: ThreadId) -> OtherAccess {
        OtherAccess { kind: self.spot.kind, stack: self.stack, thread: Some(thread) }
    }

    /// The tally as a fault at this spot.
    pub fn fault(self, names: &Names, sites: &Sites, tally: &Tally, cause: Cause) -> Fault {
        let Spot { kind, space, size, .. } = *self.spot;
        let access = (size > 0).then_some(Access { kind, space, address: tally.sample.address, size });
        tally.fault(cause, self.stack, access, names.object(&tally.sample, sites, None))
    }
}

/// A record's thread. The upper bits of its block are taken to be those of the sample's.
pub fn recorded_thread(sample: &Sample, recorded: u32) -> ThreadId {
    thread_id(sample.thread & !0 << (BLOCK_BITS + 10) | u64::from(recorded))
}

/// For a fault that another thread than its own has come upon.
pub fn by(thread: ThreadId, fault: Fault) -> Fault {
    Fault { thread, threads: thread..=thread, ..fault }
}

impl Races {
    pub fn reports(tally: &Tally) -> bool {
        tally.sample.cause >= cause::DATA_RACE
    }

    /// `None` for a sample that is kept for later, that is no race after all, or that a stray store has damaged.
    pub fn fault(&mut self, names: &Names, tally: &Tally) -> Option<Fault> {
        if matches!(tally.sample.cause, cause::SHARED_ALIAS | cause::DEAD_SHARED_STORE) {
            self.aliases.push(*tally);
        }
        self.peek(names, tally)
    }

    /// Likewise, and keeps nothing.
    pub fn peek(&self, names: &Names, tally: &Tally) -> Option<Fault> {
        let sample = &tally.sample;
        if sample.cause == cause::STREAM_RACE {
            return self.stream_race(names, tally);
        }
        let sites = names.modules.get(sample.place.module as usize)?;
        let (own, other) = (Located::new(sites, sample.place.site)?, Located::new(sites, sample.place.path as u32)?);
        let (thread, other_thread) = (thread_id(sample.thread), recorded_thread(sample, sample.other as u32));
        let cause = match sample.cause {
            cause::DATA_RACE | cause::LOCKSTEP_EXCHANGE
                if missing(thread, other_thread) == Missing::WarpBarrier
                    && is_shuffled_before(sites, other.spot, own.spot) =>
            {
                return None;
            }
            cause::DATA_RACE => {
                Cause::DataRace { other: other.by(other_thread), missing: missing(thread, other_thread) }
            }
            cause::LOCKSTEP_EXCHANGE => Cause::DataRace { other: other.by(other_thread), missing: Missing::Lockstep },
            cause::BARRIER_DIVERGENCE => {
                let [first, second] = [0, 32].map(|shift| recorded_thread(sample, (sample.other >> shift) as u32));
                let groups = vec![waiting(own.stack.clone(), first), waiting(other.stack, second)];
                return Some(by(first, own.fault(names, sites, tally, Cause::BarrierDivergence { groups })));
            }
            cause::OWN_LANE_MISSING => Cause::WarpMask(MaskMistake::OwnLaneMissing { mask: sample.other as u32 }),
            cause::LANES_NEVER_ARRIVE => Cause::WarpMask(MaskMistake::NeverArrive {
                mask: sample.other as u32,
                absent: (sample.other >> 32) as u32,
            }),
            _ => return None,
        };
        Some(own.fault(names, sites, tally, cause))
    }

    fn stream_race(&self, names: &Names, tally: &Tally) -> Option<Fault> {
        let sample = &tally.sample;
        let other = works::nearest(sample.launch, (sample.other >> 32) as u32);
        if sample.home != home::HOST_OBJECT || !self.works.race_on(sample.launch, other, sample.start) {
            return None;
        }
        let kernel_side = |work, code| {
            let sites = names.modules.get(self.works.get(work)?.module? as usize)?;
            Some((sites, Located::new(sites, code)?))
        };
        let other_thread = recorded_thread(sample, sample.other as u32);
        let with = |other, access| Cause::StreamRace { other, access };
        match (kernel_side(sample.launch, sample.place.site), kernel_side(other, sample.place.path as u32)) {
            (Some((sites, own)), Some((_, theirs))) => {
                Some(own.fault(names, sites, tally, with(other, Some(theirs.by(other_thread)))))
            }
            // A kernel may poll a flag that a copy sets.
            (Some((_, kernel)), None) | (None, Some((_, kernel))) if kernel.spot.is_volatile => None,
            (Some((sites, own)), None) => Some(own.fault(names, sites, tally, with(other, None))),
            (None, Some((sites, theirs))) => {
                let fault = theirs.fault(names, sites, tally, with(sample.launch, None));
                Some(by(other_thread, Fault { launch: other, ..fault }))
            }
            (None, None) => None,
        }
    }
}

fn is_shuffled_before(sites: &Sites, load: &Spot, store: &Spot) -> bool {
    let is_ordered = |body| ptx::exchange::is_shuffled_before(body, load.instruction, store.instruction);
    load.kind == AccessKind::Read
        && load.function == store.function
        && sites.module.body(load.function).is_ok_and(is_ordered)
}

fn missing(a: ThreadId, b: ThreadId) -> Missing {
    match (a.block == b.block, a.thread / 32 == b.thread / 32) {
        (true, true) => Missing::WarpBarrier,
        (true, false) => Missing::BlockBarrier,
        (false, _) => Missing::KernelBoundary,
    }
}

/// One thread stands for all that are at its barrier.
fn waiting(stack: Vec<SourceFrame>, thread: ThreadId) -> Waiting {
    Waiting { stack, threads: thread..=thread, count: 1, awaits: Awaited::Barrier { id: 0, threads: None } }
}
