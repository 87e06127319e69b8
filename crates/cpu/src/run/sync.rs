//! Threads that wait for each other: at a block's or a cluster's barriers, and at warp operations that they reach apart.
//!
//! A lane that arrives is *waiting*. When its partners are there too, its answer is worked out and it is *done*:
//! it runs the same operation again, and takes the answer.

use std::collections::VecDeque;

use super::{LANES, Mask, Row, WARPS, warp_lanes, warp_mask, warps};
use crate::undefined::warp::Mixing;
use crate::undefined::{self, Mark, OriginId};

pub const GANGS: usize = 1024 / LANES;
pub const BARRIERS: usize = 16;

/// What one lane brings to a warp operation.
#[derive(Clone, Copy)]
pub struct Request {
    pub members: u32,
    pub numbers: [u32; 3],
    pub predicate: bool,
    pub answer: Answer,
    pub mixing: Mixing,
    /// The shadow of what it offers the others, and of what only selects.
    pub data: Mark,
    pub steering: Mark,
}

/// What a lane takes away from a warp operation.
#[derive(Clone, Copy, Default)]
pub struct Reply {
    pub value: u32,
    pub predicate: bool,
    pub mark: Mark,
}

/// What a thread brings to a barrier's reduction.
#[derive(Clone, Copy, Default)]
pub struct Votes {
    pub given: Mask,
    /// The lanes whose predicate is undefined, and the origin of one.
    pub doubtful: Mask,
    pub origin: OriginId,
}

/// The outcome of a barrier.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub threads: u32,
    /// How many predicates held, and the least and the most that this could have been.
    pub votes: u32,
    pub least: u32,
    pub most: u32,
    pub origin: OriginId,
}

/// Each lane's value and predicate, given the requests of a warp and the lanes that take part.
pub type Answer = fn(&[Request], u32) -> (Row<u32>, u32);

#[derive(Clone, Copy, Default)]
struct Barrier {
    arrived: [Mask; GANGS],
    /// Those of them that wait here; the rest have gone on.
    waiting: [Mask; GANGS],
    /// For a reduction: the threads whose predicate held, and those whose predicate is undefined.
    votes: [Mask; GANGS],
    doubtful: [Mask; GANGS],
    origin: OriginId,
    /// Zero for all threads.
    expected: u32,
}

#[derive(Clone, Copy, Default)]
struct Lanes {
    live: Mask,
    at_barrier: Mask,
    at_warp_operation: Mask,
    done: Mask,
    /// Those that have arrived at the cluster's barrier, those for which it has completed, and those that wait there.
    arrived_for_cluster: Mask,
    past_cluster: Mask,
    at_cluster: Mask,
    /// Of each warp's last barrier.
    tally: [Tally; WARPS],
}

/// Threads whose wait for each other is over.
pub enum Meeting {
    Barrier {
        id: usize,
        members: [Mask; GANGS],
    },
    /// At a warp barrier, in this warp of the block.
    Lanes {
        warp: usize,
        mask: u32,
        members: u32,
    },
}

#[derive(Default)]
pub struct Rendezvous {
    /// Those that have not been taken, if they are wanted.
    meetings: Option<VecDeque<Meeting>>,
    gangs: Vec<Lanes>,
    barriers: Vec<(usize, Barrier)>,
    /// By thread. Empty until some warp operation has to wait.
    requests: Vec<Request>,
    answers: Vec<Reply>,
}

impl Rendezvous {
    pub fn start(&mut self, live: impl Iterator<Item = Mask>, keeps_meetings: bool) {
        self.meetings = keeps_meetings.then(|| self.meetings.take().filter(VecDeque::is_empty).unwrap_or_default());
        self.gangs.clear();
        self.gangs.extend(live.map(|live| Lanes { live, ..Lanes::default() }));
        self.barriers.clear();
    }

    #[inline]
    pub fn waiting(&self, gang: usize) -> Mask {
        self.gangs[gang].at_barrier | self.gangs[gang].at_warp_operation | self.gangs[gang].at_cluster
    }

    #[inline]
    pub fn live(&self, gang: usize) -> Mask {
        self.gangs[gang].live
    }

    #[inline]
    pub fn done(&self, gang: usize) -> Mask {
        self.gangs[gang].done
    }

    #[inline]
    pub fn at_warp_operation(&self, gang: usize) -> Mask {
        self.gangs[gang].at_warp_operation
    }

    /// The mask that a lane at a warp operation has given.
    pub fn members(&self, gang: usize, lane: usize) -> u32 {
        self.requests[gang * LANES + lane].members
    }

    #[inline(always)]
    pub fn take_meeting(&mut self) -> Option<Meeting> {
        self.meetings.as_mut()?.pop_front()
    }

    /// If all of `mask` is done, lets it go on.
    pub fn take(&mut self, gang: usize, mask: Mask) -> bool {
        let done = &mut self.gangs[gang].done;
        if mask & !*done != 0 {
            return false;
        }
        *done &= !mask;
        true
    }

    pub fn tally(&self, gang: usize, warp: usize) -> Tally {
        self.gangs[gang].tally[warp]
    }

    pub fn answer(&self, gang: usize, lane: usize) -> Reply {
        self.answers[gang * LANES + lane]
    }

    /// Nobody waits for a thread that has exited.
    pub fn exit(&mut self, gang: usize, mask: Mask) {
        self.gangs[gang].live &= !mask;
        (0..self.barriers.len()).rev().for_each(|index| self.try_barrier(index));
        self.try_warp_operations(gang, false);
    }

    pub fn arrive(&mut self, gang: usize, mask: Mask, id: usize, expected: u32, votes: Votes, waits: bool) {
        let index = self.barriers.iter().position(|(own, _)| *own == id).unwrap_or_else(|| {
            self.barriers.push((id, Barrier::default()));
            self.barriers.len() - 1
        });
        let barrier = &mut self.barriers[index].1;
        barrier.arrived[gang] |= mask;
        barrier.votes[gang] |= votes.given & mask;
        if votes.doubtful & mask != 0 {
            barrier.doubtful[gang] |= votes.doubtful & mask;
            barrier.origin = votes.origin;
        }
        barrier.expected = expected;
        if waits {
            barrier.waiting[gang] |= mask;
            self.gangs[gang].at_barrier |= mask;
        }
        self.try_barrier(index);
    }

    /// Barriers count whole warps: one has arrived when all its live threads have.
    fn try_barrier(&mut self, index: usize) {
        let barrier = &self.barriers[index].1;
        let all_there = self.gangs.iter().zip(barrier.arrived).all(|(gang, arrived)| gang.live & !arrived == 0);
        if !all_there && barrier.expected == 0 {
            return;
        }
        let (mut whole, mut threads) = ([0; GANGS], 0);
        for (index, gang) in self.gangs.iter().enumerate() {
            for (warp, arrived) in warps(barrier.arrived[index]) {
                if warp_mask(gang.live, warp) & !arrived == 0 {
                    whole[index] |= Mask::from(arrived) << (32 * warp);
                    threads += 32;
                }
            }
        }
        if !all_there && threads < barrier.expected {
            return;
        }
        let count =
            |of: &dyn Fn(usize) -> Mask| (0..self.gangs.len()).map(|at| (of(at) & whole[at]).count_ones()).sum();
        let mut tally =
            Tally { threads: count(&|gang| barrier.arrived[gang]), origin: barrier.origin, ..Tally::default() };
        if barrier.votes.iter().chain(&barrier.doubtful).any(|&lanes| lanes != 0) {
            tally.votes = count(&|gang| barrier.votes[gang]);
            tally.least = count(&|gang| barrier.votes[gang] & !barrier.doubtful[gang]);
            tally.most = count(&|gang| barrier.votes[gang] | barrier.doubtful[gang]);
        }
        if let Some(meetings) = &mut self.meetings {
            meetings.push_back(Meeting::Barrier { id: self.barriers[index].0, members: whole });
        }
        let mut rest = *barrier;
        for (index, gang) in self.gangs.iter_mut().enumerate() {
            let released = whole[index] & barrier.waiting[index];
            warps(released).for_each(|(warp, _)| gang.tally[warp] = tally);
            gang.at_barrier &= !released;
            gang.done |= released;
            rest.arrived[index] &= !whole[index];
            rest.waiting[index] &= !whole[index];
            rest.votes[index] &= !whole[index];
            rest.doubtful[index] &= !whole[index];
        }
        self.barriers[index].1 = rest;
        if rest.arrived == [0; GANGS] {
            self.barriers.swap_remove(index);
        }
    }

    pub fn arrive_for_cluster(&mut self, gang: usize, mask: Mask) {
        self.gangs[gang].arrived_for_cluster |= mask;
    }

    /// Says whether the lanes may go on. If not, those that are early wait.
    pub fn wait_for_cluster(&mut self, gang: usize, mask: Mask) -> bool {
        let gang = &mut self.gangs[gang];
        let early = mask & !gang.past_cluster;
        gang.at_cluster |= early;
        gang.past_cluster &= if early == 0 { !mask } else { Mask::MAX };
        early == 0
    }

    pub fn at_cluster(&self, gang: usize) -> Mask {
        self.gangs[gang].at_cluster
    }

    pub fn awaits_cluster(&self) -> bool {
        self.gangs.iter().any(|gang| gang.at_cluster != 0)
    }

    pub fn has_arrived_for_cluster(&self) -> bool {
        self.gangs.iter().all(|gang| gang.live & !gang.arrived_for_cluster == 0)
    }

    pub fn pass_cluster_barrier(&mut self) {
        for gang in &mut self.gangs {
            (gang.past_cluster, gang.at_cluster) = (std::mem::take(&mut gang.arrived_for_cluster), 0);
        }
    }

    pub fn request(&mut self, gang: usize, lane: usize, request: Request) {
        self.requests.resize(GANGS * LANES, request);
        self.answers.resize(GANGS * LANES, Reply::default());
        self.requests[gang * LANES + lane] = request;
        self.gangs[gang].at_warp_operation |= 1 << lane;
    }

    /// Answers the lanes whose partners have all arrived or, with `anyway`, every waiting lane.
    pub fn try_warp_operations(&mut self, index: usize, anyway: bool) {
        let gang = &mut self.gangs[index];
        for (warp, arrived) in warps(gang.at_warp_operation) {
            let (first, live, mut pending) = (index * LANES + 32 * warp, warp_mask(gang.live, warp), arrived);
            let requests = &self.requests[first..first + 32];
            while let Some(lane) = warp_lanes(pending).next() {
                // A partner that waits with another mask is busy with another operation.
                let members = requests[lane].members & live;
                let alike = warp_lanes(pending).filter(|&other| requests[other].members & live == members);
                let there = alike.fold(0, |there, other| there | 1 << other);
                pending &= !there;
                if members & !there == 0 || anyway {
                    let (values, predicates) = (requests[lane].answer)(requests, members & there);
                    let sources = sources(requests, lane, members & there);
                    for lane in warp_lanes(there) {
                        let mark =
                            undefined::warp::result(requests[lane].mixing, requests, members & there, &sources, lane);
                        self.answers[first + lane] =
                            Reply { value: values[lane], predicate: predicates >> lane & 1 != 0, mark };
                    }
                    if let Some(meetings) = self.meetings.as_mut().filter(|_| requests[lane].mixing == Mixing::None) {
                        meetings.push_back(Meeting::Lanes {
                            warp: index * WARPS + warp,
                            mask: requests[lane].members,
                            members: there,
                        });
                    }
                    gang.at_warp_operation &= !(Mask::from(there) << (32 * warp));
                    gang.done |= Mask::from(there) << (32 * warp);
                }
            }
        }
    }

    /// When nothing else can run, lanes that wait for a partner that will never come go on without it, as they
    /// mostly do on hardware. Says whether there were any.
    pub fn give_up_on_absent_lanes(&mut self) -> bool {
        let any = self.gangs.iter().any(|gang| gang.at_warp_operation != 0);
        (0..self.gangs.len()).for_each(|gang| self.try_warp_operations(gang, true));
        any
    }
}

/// The lane that each one reads, if `lane` shuffles: what they would get if every lane offered its own number.
fn sources(requests: &[Request], lane: usize, members: u32) -> Row<u32> {
    if requests[lane].mixing != Mixing::Shuffle {
        return [0; 32];
    }
    let mut numbered: [Request; 32] = std::array::from_fn(|lane| requests[lane]);
    (0..).zip(&mut numbered).for_each(|(lane, request)| request.numbers[0] = lane);
    (requests[lane].answer)(&numbered, members).0
}
