//! The order that a cluster's barrier gives. A relaxed arrival counts as a release, since working code takes it for one.

use super::ClusterRaces;
use super::order::Knowledge;
use super::signals::team;
use crate::run::{Cx, LANES, Launch, Mask, ThreadBlock};

/// What the arrivals have left, in the running phase and in the one before it.
#[derive(Default)]
pub struct Barrier {
    running: Knowledge,
    completed: Knowledge,
}

pub fn arrive_for_cluster(cx: &mut Cx) {
    if cx.launch.races.is_some() {
        cx.cluster.races.barrier.running.join(&cx.block.races.order.leave(&team(cx.gang.index, cx.mask)));
    }
}

/// Threads that have exited count as having arrived.
pub fn complete_cluster_barrier<'a>(
    races: &mut ClusterRaces,
    blocks: impl Iterator<Item = &'a mut ThreadBlock>,
    launch: &Launch,
) {
    for block in blocks {
        for gang in 0..launch.threads.div_ceil(LANES) {
            let all = Mask::MAX >> (LANES - (launch.threads - gang * LANES).min(LANES));
            let exited = all & !block.sync.live(gang);
            if exited != 0 {
                races.barrier.running.join(&block.races.order.leave(&team(gang, exited)));
            }
        }
    }
    races.barrier.completed = std::mem::take(&mut races.barrier.running);
}

pub fn pass_cluster_barrier(cx: &mut Cx) {
    if cx.launch.races.is_some() {
        cx.block.races.order.receive(&team(cx.gang.index, cx.mask), &cx.cluster.races.barrier.completed);
    }
}
