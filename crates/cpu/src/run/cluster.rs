//! A cluster: its blocks run on one core, take turns, and meet at the cluster's barrier.

use std::hash::Hasher;

use super::block::{Member, Status};
use super::{Gang, Launch, ThreadBlock, Worker};
use crate::Error;
use crate::race::waits::Activity;
use crate::race::{self, ClusterRaces};

/// What the blocks of a cluster share.
#[derive(Default)]
pub struct Cluster {
    /// A bit for the rank of each block whose threads have all exited.
    pub exited: u32,
    pub races: ClusterRaces,
}

/// A cluster that is running. Its memory is reused for the next one.
#[derive(Default)]
pub struct Resident {
    cluster: Cluster,
    /// By rank.
    members: Vec<Member>,
    /// The launch for which they know each other's shared memory.
    launch: u64,
}

impl Resident {
    pub fn start(&mut self, launch: &Launch, index: u64) -> Result<(), Error> {
        self.members.resize_with(launch.cluster_size, Member::default);
        for (rank, member) in (0..).zip(&mut self.members) {
            member.start(launch, index, rank)?;
        }
        if std::mem::replace(&mut self.launch, launch.number) != launch.number {
            let all: Vec<_> = self.members.iter().flat_map(|member| member.block.shared.windows()).copied().collect();
            self.members.iter_mut().for_each(|member| member.block.shared.of_cluster.clone_from(&all));
        }
        self.cluster.exited = 0;
        if launch.races.is_some() {
            self.cluster.races.start(launch);
        }
        Ok(())
    }

    fn live(&mut self) -> impl Iterator<Item = &mut Member> {
        let exited = self.cluster.exited;
        self.members.iter_mut().filter(move |member| exited >> member.block.rank & 1 == 0)
    }

    /// Of the blocks that have not exited.
    pub fn parts(&mut self) -> impl Iterator<Item = (&mut ThreadBlock, &mut [Gang])> {
        self.live().map(Member::parts)
    }

    pub fn activities(&mut self) -> impl Iterator<Item = &mut Activity> {
        self.members.iter_mut().map(|member| &mut member.block.races.activity)
    }

    /// Whether a debugger holds some of its threads.
    pub fn is_held(&self) -> bool {
        self.members.iter().any(Member::is_held)
    }

    pub fn digest(&self, hasher: &mut impl Hasher) {
        self.members.iter().for_each(|member| member.digest(hasher));
    }

    /// Gives each block a turn.
    pub fn run(&mut self, launch: &Launch, worker: &mut Worker) -> Result<Status, Error> {
        let (size, mut status) = (self.members.len(), Status::Finished);
        let first = worker.dice.as_mut().filter(|_| size > 1).map_or(0, |dice| dice.usize(..size));
        for rank in (first..size).chain(0..first) {
            if self.cluster.exited >> rank & 1 == 0 {
                let own = self.members[rank].run(launch, worker, &mut self.cluster)?;
                self.cluster.exited |= u32::from(own == Status::Finished) << rank;
                status = status.max(own);
            }
        }
        if status != Status::Finished && self.complete_barrier(launch) {
            return Ok(Status::Busy);
        }
        if status == Status::Stalled {
            self.break_stall(launch, worker)?;
            return Ok(Status::Busy);
        }
        Ok(status)
    }

    /// Says whether every live thread had arrived.
    fn complete_barrier(&mut self, launch: &Launch) -> bool {
        let is_complete = self.members.iter().all(|member| member.block.sync.has_arrived_for_cluster());
        if is_complete {
            if launch.races.is_some() {
                let blocks = self.members.iter_mut().map(|member| &mut member.block);
                race::complete_cluster_barrier(&mut self.cluster.races, blocks, launch);
            }
            self.members.iter_mut().for_each(|member| member.block.sync.pass_cluster_barrier());
        }
        is_complete
    }

    /// Every live thread waits for another.
    #[cold]
    fn break_stall(&mut self, launch: &Launch, worker: &mut Worker) -> Result<(), Error> {
        let Resident { cluster, members, .. } = self;
        if members.iter_mut().any(|member| member.give_up_on_absent_lanes(launch, worker, cluster)) {
            return Ok(());
        }
        if launch.races.is_none() {
            return Err(Error::Deadlock { block: self.live().next().map_or(0, |member| member.block.index) });
        }
        self.report_deadlock(launch, worker);
        launch.cut_short();
        Ok(())
    }

    pub fn report_places(&mut self, launch: &Launch, worker: &mut Worker) {
        self.members.iter_mut().for_each(|member| member.report_places(launch, worker, &mut self.cluster));
    }

    pub fn report_deadlock(&mut self, launch: &Launch, worker: &mut Worker) {
        let exited = self.cluster.exited;
        for member in self.members.iter_mut().filter(|member| exited >> member.block.rank & 1 == 0) {
            member.report_deadlock(launch, worker, &mut self.cluster);
        }
    }
}
