//! What happens before what, as the threads of one block see it.
//!
//! A fence and a strong write release, and a strong read and a fence acquire. The model wants each pair in one thread.
//! Hardware does not, and working code fences in some threads, passes a barrier and sets the flag in another. So a
//! barrier also passes on what was fenced, and what was read but not yet acquired.

use std::sync::Arc;

use super::clock::{Clock, Part};
use super::record::{Record, SCOPES, Scope};
use crate::run::{WARPS, warp_lanes};

/// Some threads, as lanes by the number of their warp in the block.
pub type Team = [(usize, u32)];

/// Each array is indexed by scope.
#[derive(Clone, Default)]
pub struct Knowledge {
    /// What happens before the thread's next access.
    sure: Clock,
    /// What strong reads have brought, and a fence would acquire.
    read: [Clock; SCOPES],
    /// What a strong write would release.
    fenced: [Clock; SCOPES],
}

impl Knowledge {
    pub fn join(&mut self, other: &Knowledge) {
        self.sure.join(&other.sure);
        for scope in 0..SCOPES {
            self.read[scope].join(&other.read[scope]);
            self.fenced[scope].join(&other.fenced[scope]);
        }
    }

    fn everything(&self) -> Clock {
        let mut all = self.sure.clone();
        self.read.iter().for_each(|read| all.join(read));
        all
    }
}

#[derive(Clone, Default)]
struct Thread {
    knowledge: Arc<Knowledge>,
    /// Its own accesses before these times belong to `fenced` too. Without them, neighbours can share their knowledge.
    fenced_at: [u32; SCOPES],
}

/// The times of the last barrier of a block, and of each warp of one gang.
#[derive(Clone, Copy)]
pub struct Floors {
    block: u32,
    pub warps: [u32; WARPS],
}

#[derive(Default)]
pub struct Order {
    pub block: u32,
    /// The blocks of its cluster, if there are others.
    pub peers: Vec<u32>,
    /// Accesses are stamped with it, and whatever passes on a thread's past advances it.
    pub now: u32,
    /// All that the block did before it is ordered, and likewise within each warp.
    floor: u32,
    warp_floors: [u32; 32],
    /// Empty while the floors say it all.
    threads: Vec<Thread>,
    count: usize,
}

impl Order {
    pub fn start(&mut self, block: u32, threads: usize) {
        (self.block, self.now, self.floor, self.warp_floors, self.count) = (block, 0, 0, [0; 32], threads);
        self.threads.clear();
    }

    #[inline(always)]
    pub fn floors(&self, gang: usize) -> Floors {
        Floors { block: self.floor, warps: self.warp_floors.as_chunks().0[gang] }
    }

    /// Makes it what a gang's barriers alone had made it at some earlier time.
    pub fn rewind(&mut self, block: u32, gang: usize, floors: Floors) {
        (self.block, self.floor) = (block, floors.block);
        self.warp_floors.as_chunks_mut().0[gang] = floors.warps;
    }

    /// The narrowest scope that holds this block and another.
    #[inline(always)]
    pub fn apart(&self, block: u32) -> Scope {
        match () {
            _ if block == self.block => Scope::Block,
            _ if self.peers.contains(&block) => Scope::Cluster,
            _ => Scope::Device,
        }
    }

    pub fn floor(&self) -> u32 {
        self.floor
    }

    /// The lanes of an earlier access that barriers of whole blocks and warps do not put before a warp's present.
    #[inline(always)]
    pub fn unordered_for_warp(&self, warp: usize, earlier: &Record) -> u32 {
        let floor =
            if earlier.warp() as usize == warp { self.warp_floors[warp % 32].max(self.floor) } else { self.floor };
        if earlier.block == self.block && earlier.time < floor { 0 } else { earlier.lanes }
    }

    /// The lanes of an earlier access that do not happen before a thread's present.
    #[inline(always)]
    pub fn unordered(&self, warp: usize, lane: usize, earlier: &Record) -> u32 {
        let is_own_warp = earlier.block == self.block && earlier.warp() as usize == warp;
        let open = self.unordered_for_warp(warp, earlier) & !(u32::from(is_own_warp) << lane);
        match self.threads.get(32 * warp + lane) {
            Some(thread) if open != 0 => open & !known(&thread.knowledge.sure, earlier),
            _ => open,
        }
    }

    /// The lanes of an earlier access that a fence would put before a thread's present.
    pub fn unacquired(&self, thread: usize, earlier: &Record) -> u32 {
        let read = self.threads.get(thread).into_iter().flat_map(|thread| &thread.knowledge.read);
        read.fold(0, |lanes, clock| lanes | known(clock, earlier))
    }

    /// After four billion steps, time stands still and the block counts as derailed.
    fn tick(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        self.now
    }

    pub fn is_exhausted(&self) -> bool {
        self.now == u32::MAX
    }

    fn members<'a>(&'a self, team: &'a Team) -> impl Iterator<Item = (usize, usize, &'a Thread)> {
        let lanes = team.iter().flat_map(|&(warp, lanes)| warp_lanes(lanes).map(move |lane| (warp, lane)));
        lanes.map_while(|(warp, lane)| Some((warp, lane, self.threads.get(32 * warp + lane)?)))
    }

    /// All that some threads know.
    fn pooled(&self, team: &Team) -> Knowledge {
        let (mut all, mut last, mut fenced) = (Knowledge::default(), std::ptr::null(), [const { Vec::new() }; SCOPES]);
        for (warp, lane, thread) in self.members(team) {
            if std::mem::replace(&mut last, Arc::as_ptr(&thread.knowledge)) != last {
                all.join(&thread.knowledge);
            }
            for (parts, before) in fenced.iter_mut().zip(thread.fenced_at).filter(|&(_, before)| before != 0) {
                parts.push(Part { warp: warp as u32, lanes: 1 << lane, before });
            }
        }
        for (clock, parts) in all.fenced.iter_mut().zip(fenced) {
            clock.join(&Clock::of_block(self.block, 0, parts.into_iter()));
        }
        all
    }

    /// What the floors order before some threads, and what they did themselves before a time.
    fn own_past(&self, team: &Team, before: u32) -> Clock {
        let parts = team.iter().flat_map(|&(warp, lanes)| {
            [(u32::MAX, self.warp_floors[warp]), (lanes, before)].map(|(lanes, before)| Part {
                warp: warp as u32,
                lanes,
                before,
            })
        });
        Clock::of_block(self.block, self.floor, parts)
    }

    /// Changes what each thread knows. Threads of a warp that knew the same go on sharing it.
    fn change(&mut self, team: &Team, change: impl Fn(&Order, usize, &mut Knowledge)) {
        self.threads.resize(self.count, Thread::default());
        for &(warp, lanes) in team {
            let mut last: Option<[Arc<Knowledge>; 2]> = None;
            for thread in warp_lanes(lanes).map(|lane| 32 * warp + lane) {
                let old = &self.threads[thread].knowledge;
                let [_, new] = last.take().filter(|[before, _]| Arc::ptr_eq(before, old)).unwrap_or_else(|| {
                    let mut knowledge = Knowledge::clone(old);
                    change(self, warp, &mut knowledge);
                    [old.clone(), Arc::new(knowledge)]
                });
                last = Some([std::mem::replace(&mut self.threads[thread].knowledge, new.clone()), new]);
            }
        }
    }

    /// Gives threads all the same knowledge, which includes what each had.
    fn share(&mut self, team: &Team, knowledge: Knowledge) {
        let shared = Thread { knowledge: Arc::new(knowledge), fenced_at: [0; SCOPES] };
        self.threads.resize(self.count, Thread::default());
        for &(warp, lanes) in team {
            warp_lanes(lanes).for_each(|lane| self.threads[32 * warp + lane] = shared.clone());
        }
    }

    fn pool(&mut self, team: &Team) {
        let mut members = self.members(team).map(|(.., thread)| thread);
        let Some(first) = members.next() else { return };
        let differs =
            |other: &Thread| other.fenced_at != [0; SCOPES] || !Arc::ptr_eq(&other.knowledge, &first.knowledge);
        if differs(first) || members.any(differs) {
            drop(members);
            self.share(team, self.pooled(team));
        }
    }

    /// A barrier of all the block's threads. Those that have exited count as having arrived.
    pub fn block_barrier(&mut self) {
        self.floor = self.tick();
        if !self.threads.is_empty() {
            let lanes = |warp: usize| u32::MAX >> (32 - (self.count - 32 * warp).min(32));
            self.pool(&(0..self.count.div_ceil(32)).map(|warp| (warp, lanes(warp))).collect::<Vec<_>>());
        }
    }

    /// A barrier of all a warp's live lanes.
    #[inline]
    pub fn warp_barrier(&mut self, warp: usize, live: u32) {
        self.warp_floors[warp] = self.tick();
        if !self.threads.is_empty() {
            self.pool(&[(warp, live)]);
        }
    }

    /// A barrier of any threads, at which others have left `left`.
    pub fn barrier(&mut self, team: &Team, left: &Knowledge) {
        let mut all = self.leave(team);
        all.join(left);
        self.share(team, all);
    }

    /// What threads pass on by arriving at a barrier.
    pub fn leave(&mut self, team: &Team) -> Knowledge {
        let (now, mut all) = (self.tick(), self.pooled(team));
        all.sure.join(&self.own_past(team, now));
        all
    }

    pub fn receive(&mut self, team: &Team, left: &Knowledge) {
        self.change(team, |_, _, knowledge| knowledge.join(left));
    }

    pub fn fence(&mut self, team: &Team, scope: Scope, acquires: bool, releases: bool) {
        let (now, scopes) = (self.tick(), scope as usize + 1);
        self.change(team, |order, warp, knowledge| {
            for read in knowledge.read.iter_mut().take(if acquires { scopes } else { 0 }) {
                knowledge.sure.join(&std::mem::take(read));
            }
            let mut past = knowledge.everything();
            past.join(&order.own_past(&[(warp, 0)], 0));
            knowledge.fenced.iter_mut().take(if releases { scopes } else { 0 }).for_each(|fenced| fenced.join(&past));
        });
        for &(warp, lanes) in team.iter().filter(|_| releases) {
            warp_lanes(lanes).for_each(|lane| self.threads[32 * warp + lane].fenced_at[..scopes].fill(now));
        }
    }

    /// Whether a strong write that is no release itself could release anything.
    #[inline(always)]
    pub fn has_fenced(&self) -> bool {
        !self.threads.is_empty()
    }

    /// What a strong write releases, by scope.
    pub fn release(&mut self, team: &Team, is_release: bool) -> [Clock; SCOPES] {
        let knowledge = if is_release { self.leave(team) } else { self.pooled(team) };
        let all = if is_release { knowledge.everything() } else { Clock::default() };
        let mut released = knowledge.fenced;
        released.iter_mut().for_each(|clock| clock.join(&all));
        released
    }

    /// Threads have read a location to which this was released.
    pub fn observe(&mut self, team: &Team, released: &[Clock; SCOPES], acquires: bool) {
        self.change(team, |_, _, knowledge| {
            for (read, released) in knowledge.read.iter_mut().zip(released) {
                if acquires { knowledge.sure.join(released) } else { read.join(released) }
            }
        });
    }
}

fn known(clock: &Clock, earlier: &Record) -> u32 {
    clock.known(earlier.block, earlier.warp(), earlier.time)
}
