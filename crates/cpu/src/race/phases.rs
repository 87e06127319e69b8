//! The order that `mbarrier`s give, and the order that their initialization needs.

use ptx::InstId;
use rustc_hash::FxHashMap;

use super::copies::{self, CopyId};
use super::line::Conflict;
use super::order::Knowledge;
use super::record::{Kind, Record};
use super::signals::team;
use super::{traits, verdict};
use crate::check::{Located, Site};
use crate::run::{Cx, LANES};

/// By address in the host.
pub type Mbarriers = FxHashMap<usize, Phases>;

#[derive(Default)]
pub struct Phases {
    init: Option<Record>,
    /// What the arrivals have left, in the running phase and in those before it.
    running: Knowledge,
    completed: Knowledge,
    /// Likewise the copies that it tracks.
    running_copies: Vec<CopyId>,
    completed_copies: Vec<CopyId>,
}

/// What an instruction does with an `mbarrier`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BarrierRole {
    Initializes,
    Arrives,
    /// It arrives once the thread's earlier `cp.async` copies are done.
    TracksCopies,
    /// It is told of the bytes of the thread's last bulk copy.
    TracksBulkCopy,
    Waits,
    /// It only changes the count of bytes.
    Counts,
    Invalidates,
}

/// For one lane's operation on a barrier. `is_over` says whether that has completed the phase or, for a wait, found it
/// complete.
pub fn mbarrier(
    cx: &mut Cx,
    role: BarrierRole,
    (site, located, lane): (&Site, &Located, usize),
    is_over: bool,
    at: InstId,
) {
    let (thread, team) = (cx.gang.index * LANES + lane, team(cx.gang.index, 1 << lane));
    let (object, address) = located.shadow(&cx.worker.locator, lane);
    cx.block.races.activity.has_changed |= role != BarrierRole::Waits;
    if role == BarrierRole::Initializes {
        let (number, order) = (traits::site_number(cx, at), &cx.block.races.order);
        let init = Some(Record::new(order.block, order.now, number, Kind::WRITES).by(thread / 32, 1 << (thread % 32)));
        cx.cluster.races.mbarriers.insert(address, Phases { init, ..Phases::default() });
        return;
    }
    let tracked = copies::tracked(cx, lane, role);
    let (order, races) = (&mut cx.block.races.order, &mut cx.cluster.races);
    let phases = races.mbarriers.entry(address).or_default();
    let unordered_init = phases.init.filter(|init| order.unordered(thread / 32, thread % 32, init) != 0);
    match role {
        BarrierRole::Waits if is_over => {
            order.receive(&team, &phases.completed);
            phases.completed_copies.drain(..).for_each(|id| races.copies.remove(id));
        }
        BarrierRole::Arrives | BarrierRole::TracksCopies | BarrierRole::TracksBulkCopy => {
            phases.running.join(&order.leave(&team));
            phases.running_copies.extend(tracked);
        }
        _ => {}
    }
    if is_over && role != BarrierRole::Waits {
        phases.completed.join(&std::mem::take(&mut phases.running));
        phases.completed_copies.append(&mut phases.running_copies);
    }
    if let Some(earlier) = unordered_init {
        // Its other uses are the same mistake.
        phases.init = None;
        cx.worker.races.conflicts.push(Conflict { thread, address, earlier });
        verdict::report(cx, site, located, object, at);
    }
}
