//! Order that travels through memory: fences, strong accesses and `mbarrier`s.
//!
//! A word keeps all that was ever released to it in the launch. That may be more than a read synchronises with, and is
//! never less, since a write releases before it happens and a read acquires after.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use host::AccessKind;
use parking_lot::Mutex;
use ptx::InstId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::Clock;
use super::copies::{self, CopyId};
use super::history::Watch;
use super::order::Knowledge;
use super::record::{Scope, Semantics};
use crate::check::{Located, Site};
use crate::run::{Cx, Mask, WARPS, lanes, warps};

const SHARDS: usize = 16;

/// What has been released at the device's scope, by the word's number in the host.
#[derive(Default)]
pub struct Released {
    any: AtomicBool,
    shards: [Mutex<FxHashMap<usize, Clock>>; SHARDS],
}

#[derive(Default)]
struct Phases {
    /// What the arrivals have left, in the running phase and in those before it.
    running: Knowledge,
    completed: Knowledge,
    /// Likewise the copies that it tracks.
    running_copies: Vec<CopyId>,
    completed_copies: Vec<CopyId>,
}

/// A block's own part.
#[derive(Default)]
pub struct Signals {
    /// What its threads have released to each other.
    released: FxHashMap<usize, Clock>,
    /// By address in the host.
    barriers: FxHashMap<usize, Phases>,
    /// It has made a strong read of global memory.
    pub has_listened: bool,
}

impl Signals {
    pub fn clear(&mut self) {
        self.released.clear();
        self.barriers.clear();
        self.has_listened = false;
    }
}

/// Some lanes of a gang, by warp of the block.
pub fn team(gang: usize, mask: Mask) -> SmallVec<[(usize, u32); WARPS]> {
    warps(mask).map(|(warp, lanes)| (gang * WARPS + warp, lanes)).collect()
}

pub fn fence(cx: &mut Cx, semantics: Semantics) {
    if let (Some(scope), Some(_)) = (semantics.scope, &cx.launch.races) {
        cx.block.races.order.fence(&team(cx.gang.index, cx.mask), scope, semantics.acquires, semantics.releases);
    }
}

/// Lanes in a row that access the same place.
struct Run {
    lanes: Mask,
    words: std::ops::Range<usize>,
    /// Other blocks can take part.
    is_far: bool,
}

fn runs(cx: &Cx, site: &Site, located: &Located) -> SmallVec<[Run; 4]> {
    let mut runs: SmallVec<[Run; 4]> = SmallVec::new();
    for lane in lanes(located.allowed) {
        let (object, address) = located.shadow(&cx.worker.locator, lane);
        let words = address / 4..(address + site.size as usize).div_ceil(4);
        let is_far = site.semantics.scope == Some(Scope::Device) && matches!(object.watch, Watch::Global(_));
        match runs.last_mut().filter(|run| run.words == words) {
            Some(run) => run.lanes |= 1 << lane,
            None => runs.push(Run { lanes: 1 << lane, words, is_far }),
        }
    }
    runs
}

/// Comes before an access that may be a strong write.
#[inline(always)]
pub fn release(cx: &mut Cx, site: &Site, located: &Located) {
    let is_strong_write = site.is_strong() && site.kind != AccessKind::Read;
    if is_strong_write && (site.semantics.releases || cx.block.races.order.has_fenced()) {
        publish(cx, site, located);
    }
}

#[inline(never)]
fn publish(cx: &mut Cx, site: &Site, located: &Located) {
    let Some(released) = cx.launch.races.as_ref().map(|races| &races.released) else { return };
    for run in runs(cx, site, located) {
        let [near, far] = cx.block.races.order.release(&team(cx.gang.index, run.lanes), site.semantics.releases);
        for word in run.words.filter(|_| !near.is_empty()) {
            cx.block.races.signals.released.entry(word).or_default().join(&near);
            if run.is_far && !far.is_empty() {
                released.shards[word % SHARDS].lock().entry(word).or_default().join(&far);
                released.any.store(true, SeqCst);
            }
        }
    }
}

/// Comes after an access that may be a strong read.
#[inline(always)]
pub fn acquire(cx: &mut Cx, site: &Site, located: &Located, at: InstId) {
    if site.is_strong() {
        listen(cx, site, located, at);
    }
}

#[inline(never)]
fn listen(cx: &mut Cx, site: &Site, located: &Located, at: InstId) {
    let Some(released) = cx.launch.races.as_ref().map(|races| &races.released) else { return };
    super::waits::note_poll(cx, located, at, false);
    cx.block.races.signals.has_listened |=
        located.object().is_none_or(|object| matches!(object.watch, Watch::Global(_)));
    if cx.block.races.signals.released.is_empty() && !released.any.load(SeqCst) {
        return;
    }
    for run in runs(cx, site, located) {
        let [mut near, mut far] = [Clock::default(), Clock::default()];
        for word in run.words {
            cx.block.races.signals.released.get(&word).inspect(|clock| near.join(clock));
            let found = run.is_far.then(|| released.shards[word % SHARDS].lock().get(&word).cloned());
            far.join(&found.flatten().unwrap_or_default());
        }
        if !near.is_empty() || !far.is_empty() {
            cx.block.races.order.observe(&team(cx.gang.index, run.lanes), &[near, far], site.semantics.acquires);
        }
    }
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
}

/// For one lane's operation on the barrier at an address in the host. `is_over` says whether that has completed the
/// phase or, for a wait, found it complete.
pub fn mbarrier(cx: &mut Cx, role: BarrierRole, lane: usize, address: usize, is_over: bool) {
    let (races, team) = (&mut cx.block.races, team(cx.gang.index, 1 << lane));
    let thread = cx.gang.index * crate::run::LANES + lane;
    let phases = races.signals.barriers.entry(address).or_default();
    races.activity.has_changed |= role != BarrierRole::Waits;
    match role {
        BarrierRole::Initializes => return *phases = Phases::default(),
        BarrierRole::Waits if is_over => {
            races.order.receive(&team, &phases.completed);
            return phases.completed_copies.drain(..).for_each(|id| races.copies.remove(id));
        }
        BarrierRole::Waits => return,
        BarrierRole::Counts => {}
        BarrierRole::Arrives | BarrierRole::TracksCopies | BarrierRole::TracksBulkCopy => {
            phases.running.join(&races.order.leave(&team));
            phases.running_copies.extend(copies::tracked(&races.copies, thread, role));
        }
    }
    if is_over {
        phases.completed.join(&std::mem::take(&mut phases.running));
        phases.completed_copies.append(&mut phases.running_copies);
    }
}
