//! Order that travels through memory: fences and strong accesses.
//!
//! A word keeps all that was ever released to it in the launch. That may be more than a read synchronises with, and is
//! never less, since a write releases before it happens and a read acquires after.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use host::AccessKind;
use parking_lot::{Mutex, MutexGuard};
use ptx::InstId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::Clock;
use super::history::Watch;
use super::record::{SCOPES, Scope, Semantics};
use crate::check::{Located, Site};
use crate::run::{Cx, Mask, WARPS, lanes, warps};

const SHARDS: usize = 16;

/// What has been released, by the word's number in the host.
pub type Words = FxHashMap<usize, Clock>;

/// At the device's scope.
#[derive(Default)]
pub struct Released {
    any: AtomicBool,
    shards: OnceLock<Box<[Mutex<Words>; SHARDS]>>,
}

impl Released {
    fn shard(&self, word: usize) -> MutexGuard<'_, Words> {
        self.shards.get_or_init(Box::default)[word % SHARDS].lock()
    }
}

/// A block's own part.
#[derive(Default)]
pub struct Signals {
    /// What its threads have released to each other.
    released: Words,
    /// It has made a strong read of global memory.
    pub has_listened: bool,
}

impl Signals {
    pub fn clear(&mut self) {
        self.released.clear();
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

/// Whether the cluster has other blocks, and they can take part.
fn is_for_cluster(cx: &Cx, site: &Site) -> bool {
    cx.launch.cluster_size > 1 && site.semantics.scope >= Some(Scope::Cluster)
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
        let [near, wider, far] = cx.block.races.order.release(&team(cx.gang.index, run.lanes), site.semantics.releases);
        for word in run.words.filter(|_| !near.is_empty()) {
            cx.block.races.signals.released.entry(word).or_default().join(&near);
            if is_for_cluster(cx, site) && !wider.is_empty() {
                cx.cluster.races.released.entry(word).or_default().join(&wider);
            }
            if run.is_far && !far.is_empty() {
                released.shard(word).entry(word).or_default().join(&far);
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
    if cx.block.races.signals.released.is_empty() && cx.cluster.races.released.is_empty() && !released.any.load(SeqCst)
    {
        return;
    }
    for run in runs(cx, site, located) {
        let [mut near, mut wider, mut far] = <[Clock; SCOPES]>::default();
        for word in run.words {
            cx.block.races.signals.released.get(&word).inspect(|clock| near.join(clock));
            cx.cluster
                .races
                .released
                .get(&word)
                .filter(|_| is_for_cluster(cx, site))
                .inspect(|clock| wider.join(clock));
            let found = run.is_far.then(|| released.shard(word).get(&word).cloned());
            far.join(&found.flatten().unwrap_or_default());
        }
        if !near.is_empty() || !wider.is_empty() || !far.is_empty() {
            cx.block.races.order.observe(&team(cx.gang.index, run.lanes), &[near, wider, far], site.semantics.acquires);
        }
    }
}
