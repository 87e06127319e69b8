//! The race check.
//!
//! Two accesses *race* if different threads make them to the same byte, one writes, they are not both strong in a scope
//! that covers the other thread, and neither happens before the other (PTX ISA, "Memory Consistency Model"). That does
//! not depend on which came first in this schedule, so neither does the verdict.
//!
//! It is a vector-clock check with three economies:
//!
//! - A block counts time for all its threads, and a barrier of a whole block or warp only raises a floor. Clocks exist
//!   once threads synchronise in other ways, and then share their structure (`order`, `clock`).
//! - An access is forgotten when another stands for it, and a warp's access to 128 bytes in a row is one record (`line`).
//! - Reads of an object that the kernel cannot write are not recorded, and neither is a barrier interval in which a
//!   shared variable can be seen more cheaply to have no race (`access`, `shared`, `territories`, `claims`). Where
//!   the kernel's text does not say what it writes, reads of what it has not written yet are recorded only for a while,
//!   and a later write is a gap.
//!
//! It departs from the model where correct programs do, and always towards silence. Those rules are in `record`, `line`,
//! `order`, `verdict` and `contests`.

mod access;
mod alias;
mod claims;
mod clock;
mod cluster;
mod contests;
mod copies;
mod history;
mod line;
mod order;
mod phases;
mod record;
mod shared;
mod signals;
mod streams;
mod territories;
mod traits;
mod verdict;
mod visit;
pub mod waits;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use access::{load, read_bytes, stages, store, store_bytes, strong};
pub use alias::report_aliases;
pub use cluster::{arrive_for_cluster, complete_cluster_barrier, pass_cluster_barrier};
pub use copies::{Queue, Side, Wait, commit, start, wait};
pub use history::{Budget, Watch};
use host::Unordered;
pub use phases::{BarrierRole, mbarrier};
pub use record::Semantics;
pub use signals::fence;
pub use streams::{Footprint, Footprints};
use traits::Target;
pub use traits::Traits;
pub use visit::Places;

use crate::kernel::Kernel;
use crate::memory::map::Map;
use crate::run::Launch;

/// What the check knows of a launch.
#[derive(Default)]
pub struct LaunchRaces {
    /// Whether the kernel may write objects other than those that were marked when it was launched.
    pub writes_anywhere: bool,
    /// Whether the bytes that it touches must be remembered.
    pub keeps_footprint: bool,
    released: signals::Released,
    /// An access has been judged against a history with gaps.
    has_gaps: AtomicBool,
}

impl LaunchRaces {
    /// Marks the objects that launch `number` may write. `None` without the race check.
    pub fn new(
        kernel: &Kernel,
        map: &Map,
        arguments: &[u8],
        number: u64,
        unordered: &Unordered,
    ) -> Option<LaunchRaces> {
        let mark = |target: &Target| {
            let address = match *target {
                Target::Argument(offset) => u64::from_le_bytes(*arguments.get(offset..)?.first_chunk()?),
                Target::Variable(id) => kernel.layout.variables[id.index()].map_or(0, |window| window.start),
                Target::Unknown => return None,
            };
            match map.watched(address).map(|(_, object)| &object.watch) {
                Some(Watch::Global(history)) => _ = history.expect_writes(number),
                // A pointer to no object may still lead to one, but a small number is only an index.
                _ => (address >> 32 == 0).then_some(())?,
            }
            Some(())
        };
        Some(LaunchRaces {
            writes_anywhere: !kernel.races.as_ref()?.targets.iter().all(|target| mark(target).is_some()),
            keeps_footprint: *unordered != Unordered::default(),
            ..LaunchRaces::default()
        })
    }

    pub fn has_gaps(&self) -> bool {
        self.has_gaps.load(Relaxed)
    }
}

/// What the check knows of a thread block.
#[derive(Default)]
pub struct BlockRaces {
    order: order::Order,
    signals: signals::Signals,
    views: alias::Views,
    arrivals: waits::Arrivals,
    /// Its barriers have gone wrong, so any race is a consequence.
    is_derailed: bool,
    pub activity: waits::Activity,
}

/// What the check knows of a cluster, whose blocks can all reach each other's shared memory.
#[derive(Default)]
pub struct ClusterRaces {
    shared: shared::SharedHistory,
    copies: copies::Copies,
    contests: contests::Contests,
    mbarriers: phases::Mbarriers,
    barrier: cluster::Barrier,
    /// What its threads have released to each other.
    released: signals::Words,
}

/// A core's scratch space.
#[derive(Default)]
pub struct CoreRaces {
    /// The bytes that the running store is to write, lane after lane.
    pub staged: Vec<u8>,
    pub footprint: Footprint,
    sites: traits::SiteCache,
    conflicts: Vec<line::Conflict>,
    /// The last launch that could write anywhere, and how many reads of unwritten objects were recorded in it.
    precautions: (u64, u32),
}

impl BlockRaces {
    pub fn start(&mut self, launch: &Launch, index: u64, cluster: u64) {
        self.order.start(index as u32, launch.threads);
        let ranks = 0..if launch.cluster_size > 1 { launch.cluster_size as u32 } else { 0 };
        self.order.peers.clear();
        self.order.peers.extend(ranks.map(|rank| launch.geometry.block_in(cluster, rank) as u32));
        self.signals.clear();
        self.views.start(launch, index);
        self.arrivals.clear();
        (self.is_derailed, self.activity) = Default::default();
    }
}

impl ClusterRaces {
    pub fn start(&mut self, launch: &Launch) {
        self.shared.start(launch.cluster_size * (launch.kernel.shared.variables.len() + 1));
        self.copies.clear();
        self.contests.clear();
        self.mbarriers.clear();
        self.barrier = cluster::Barrier::default();
        self.released.clear();
    }
}
