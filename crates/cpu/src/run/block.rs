//! A thread block: its gangs take turns, and meet at barriers.

use std::hash::Hasher;

use super::gang::Gang;
use super::shared::SharedMemory;
use super::sync::Rendezvous;
use super::{Cluster, Cx, LANES, Launch, Mask, WARPS, Worker};
use crate::code::SlotSet;
use crate::race::waits;
use crate::race::{self, BlockRaces};
use crate::{Error, probe};

/// What the gangs of a block share.
#[derive(Default)]
pub struct ThreadBlock {
    pub index: u64,
    /// In its cluster.
    pub rank: u32,
    pub shared: SharedMemory,
    pub sync: Rendezvous,
    pub races: BlockRaces,
    /// Some loop has polled in this round.
    pub polled: bool,
}

/// That of a cluster is the greatest of its blocks'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Finished,
    /// None of its threads can run until the cluster's barrier completes.
    Stalled,
    /// It may be waiting for another block.
    Polling,
    /// It has run for a while and has more to do.
    Busy,
}

/// A block of a cluster that is running.
#[derive(Default)]
pub struct Member {
    pub block: ThreadBlock,
    gangs: Vec<Gang>,
    /// How many of `gangs` are in use.
    count: usize,
    protected: SlotSet,
}

impl Member {
    pub fn start(&mut self, launch: &Launch, cluster: u64, rank: u32) -> Result<(), Error> {
        let code = launch.code(launch.kernel.entry)?;
        self.block
            .shared
            .start(launch, rank)
            .ok_or_else(|| Error::Resources("there is no room for its shared memory".into()))?;
        (self.block.index, self.block.rank) = (launch.geometry.block_in(cluster, rank), rank);
        self.count = launch.threads.div_ceil(LANES);
        if self.gangs.len() < self.count {
            self.gangs.resize_with(self.count, Gang::default);
        }
        let lanes = |gang: usize| Mask::MAX >> (LANES - (launch.threads - gang * LANES).min(LANES));
        self.block.sync.start((0..self.count).map(lanes), launch.races.is_some());
        self.block.polled = false;
        if launch.races.is_some() {
            self.block.races.start(launch, self.block.index, cluster);
        }
        self.gangs[..self.count]
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, gang)| gang.start(launch, index, code, lanes(index)))
    }

    pub fn parts(&mut self) -> (&mut ThreadBlock, &mut [Gang]) {
        (&mut self.block, &mut self.gangs[..self.count])
    }

    /// Whether a debugger holds some of its threads.
    pub fn is_held(&self) -> bool {
        self.gangs[..self.count].iter().any(|gang| gang.leash.held != 0)
    }

    pub fn digest(&self, hasher: &mut impl Hasher) {
        self.gangs[..self.count].iter().for_each(|gang| gang.digest(hasher));
    }

    #[inline(always)]
    fn in_gang<T>(
        &mut self,
        index: usize,
        (launch, worker, cluster): (&Launch, &mut Worker, &mut Cluster),
        act: impl FnOnce(&mut Cx) -> T,
    ) -> T {
        let (before, rest) = self.gangs[..self.count].split_at_mut(index);
        let (own, after) = rest.split_at_mut(1);
        let mut cx = Cx::new(&mut own[0], &mut self.block, cluster, worker, launch);
        (cx.protected, cx.siblings) = (std::mem::take(&mut self.protected), [before, after]);
        let result = act(&mut cx);
        self.protected = cx.protected;
        result
    }

    /// Runs until every thread has exited, or some have stepped aside and the rest wait for them.
    pub fn run(&mut self, launch: &Launch, worker: &mut Worker, cluster: &mut Cluster) -> Result<Status, Error> {
        // With a seed, some warps may sit a round out, and it may end early. Blocks that poll are left in peace.
        let dice = worker.dice.as_mut().filter(|_| !self.block.polled);
        let mut dice = dice.and_then(|dice| dice.bool().then(|| dice.fork()));
        let first = dice.as_mut().map_or(0, |dice| dice.usize(..self.count));
        for gang in &mut self.gangs[..self.count] {
            gang.yielded = dice
                .as_mut()
                .map_or(0, |dice| bytemuck::cast([(); WARPS].map(|()| u32::from(dice.bool()).wrapping_neg())));
            gang.yielded |= gang.leash.held;
        }
        self.block.polled = false;
        loop {
            let mut ran = false;
            for index in (first..self.count).chain(0..first) {
                if !self.gangs[index].frames.is_empty() {
                    if launch.device.vigil.attend(launch, worker) {
                        return Ok(Status::Busy);
                    }
                    ran |= self.in_gang(index, (launch, worker, cluster), |cx| cx.run_gang())?;
                }
            }
            let gangs = &self.gangs[..self.count];
            if gangs.iter().all(|gang| gang.frames.is_empty()) || launch.is_stopped() {
                if launch.races.is_some() {
                    self.in_gang(0, (launch, worker, cluster), race::report_aliases);
                }
                return Ok(Status::Finished);
            }
            if dice.as_mut().is_some_and(|dice| dice.bool()) {
                return Ok(Status::Busy);
            }
            if ran {
                continue;
            }
            if gangs.iter().any(|gang| gang.yielded != 0) {
                return Ok(if self.block.polled && dice.is_none() { Status::Polling } else { Status::Busy });
            }
            if self.block.sync.awaits_cluster() {
                return Ok(Status::Stalled);
            }
            self.break_stall(launch, worker, cluster)?;
        }
    }

    /// Every live thread waits for another of the block.
    #[cold]
    fn break_stall(&mut self, launch: &Launch, worker: &mut Worker, cluster: &mut Cluster) -> Result<(), Error> {
        if self.give_up_on_absent_lanes(launch, worker, cluster) {
            return Ok(());
        }
        if launch.races.is_none() {
            return Err(Error::Deadlock { block: self.block.index });
        }
        self.report_deadlock(launch, worker, cluster);
        launch.cut_short();
        Ok(())
    }

    /// Says whether any lanes were waiting for others of their warp.
    pub fn give_up_on_absent_lanes(&mut self, launch: &Launch, worker: &mut Worker, cluster: &mut Cluster) -> bool {
        if launch.races.is_some() {
            (0..self.count).for_each(|index| self.in_gang(index, (launch, worker, cluster), waits::report_absent));
        }
        let any = self.block.sync.give_up_on_absent_lanes();
        if any {
            self.in_gang(0, (launch, worker, cluster), waits::derail);
        }
        any
    }

    pub fn report_places(&mut self, launch: &Launch, worker: &mut Worker, cluster: &mut Cluster) {
        (0..self.count).for_each(|index| self.in_gang(index, (launch, worker, cluster), super::vigil::report_places));
    }

    pub fn report_deadlock(&mut self, launch: &Launch, worker: &mut Worker, cluster: &mut Cluster) {
        if self.block.races.activity.awaits_others {
            return launch.give_up(Error::Waits);
        }
        for index in 0..self.count {
            launch.deadlock(self.in_gang(index, (launch, worker, cluster), |cx| waits::waiters(cx)));
        }
        let so_far = launch.deadlock_so_far().into_iter().collect();
        self.in_gang(0, (launch, worker, cluster), |cx| probe::announce(cx, so_far));
    }
}
