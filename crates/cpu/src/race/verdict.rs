//! Turns conflicts into faults, and works out what would have ordered them.

use host::{Access, Cause, Missing, ThreadId};
use ptx::InstId;

use super::contests::Contest;
use super::history::Watch;
use super::line::Conflict;
use super::record::{Kind, Record, Scope};
use super::traits::{self, Reach};
use crate::check::{self, Charge, Located, Site, Sort};
use crate::memory::heap::Stack;
use crate::memory::{SHARED_BASE, Shadow};
use crate::run::{Cx, LANES, Mask};

/// A fault's access and object, from an address in the host.
pub fn with_access(cx: &mut Cx, charge: Charge, site: &Site, object: &Shadow, host: usize) -> Charge {
    let address = generic(cx, object, host);
    let access = Some(Access { kind: site.kind, space: site.space, address, size: site.size });
    Charge { access, object: check::variable_at(cx, address, cx.mask), ..charge }
}

fn generic(cx: &Cx, object: &Shadow, host: usize) -> u64 {
    match &object.watch {
        Watch::Global(history) => history.start + (host - history.base) as u64,
        Watch::Shared(index) => {
            let window = cx.block.shared.of_cluster[*index];
            window.start + (host - window.host) as u64
        }
        Watch::None => SHARED_BASE,
    }
}

/// When a thread first needs a state of its own, OpenMP's runtime makes a table on the heap and raises a flag in shared
/// memory, with nothing to order either. The other threads find no state there, whether or not they see the flag.
fn is_lazy_state(cx: &Cx, site: &Site, located: &Located, object: &Shadow, conflict: &Conflict) -> bool {
    let has_read = !(Kind::of(site) & conflict.earlier.kind()).contains(Kind::WRITES);
    let place = located.lane(&cx.worker.locator, conflict.thread % LANES);
    match object.watch {
        Watch::Shared(_) => has_read && site.size == 4 && place.is_some_and(|place| place.read::<u32>() == 1),
        _ => cx.launch.device.heap.lock().holds_plain_block(generic(cx, object, conflict.address)),
    }
}

/// Reports the core's conflicts, which are all from one operation and one object.
#[cold]
pub fn report(cx: &mut Cx, site: &Site, located: &Located, object: &Shadow, at: InstId) {
    let (mut conflicts, calls) = (std::mem::take(&mut cx.worker.races.conflicts), check::calls(cx, at));
    if cx.block.races.is_derailed || cx.block.races.order.is_exhausted() {
        return;
    }
    let (own, kernel) = (traits::site_number(cx, at), &cx.launch.kernel);
    let is_speculated = |site| kernel.races.as_ref().is_some_and(|traits| traits.is_speculated(kernel.module(), site));
    if is_speculated(own) {
        return;
    }
    let is_shuffled = |conflict: &Conflict| {
        let (earlier, traits) = (&conflict.earlier, kernel.races.as_ref());
        is_within_a_warp(cx, conflict)
            && traits.is_some_and(|traits| traits.is_shuffled_before(kernel.module(), [earlier.site(), own]))
    };
    conflicts.retain(|conflict @ Conflict { earlier, .. }| {
        earlier.kind().contains(Kind::WRITES)
            || !(is_read_before_signal(cx, earlier) || is_speculated(earlier.site()) || is_shuffled(conflict))
    });
    if kernel.module().is_openmp() {
        conflicts.retain(|conflict| !is_lazy_state(cx, site, located, object, conflict));
    }
    let mut groups: Vec<(Conflict, Missing, Mask)> = Vec::new();
    for conflict in conflicts.drain(..) {
        let (missing, lane) = (missing(cx, Kind::of(site), &conflict), 1 << (conflict.thread % LANES));
        if matches!(object.watch, Watch::Shared(_)) && Kind::of(site).is_store() && conflict.earlier.kind().is_store() {
            cx.cluster.races.contests.add(Contest {
                block: cx.block.index,
                calls: calls.clone(),
                site: *site,
                conflict,
                missing,
            });
            continue;
        }
        match groups.iter_mut().find(|group| sort(&group.0, group.1) == sort(&conflict, missing)) {
            // Of the first thread's conflicts, the one that takes the most to cure is the example.
            Some(group) if group.0.thread == conflict.thread && breadth(missing) > breadth(group.1) => {
                *group = (conflict, missing, group.2)
            }
            Some(group) => group.2 |= lane,
            None => groups.push((conflict, missing, lane)),
        }
    }
    cx.worker.races.conflicts = conflicts;
    for (example, missing, guilty) in groups {
        check::charge(cx, &calls, sort(&example, missing), guilty, |cx, stack| {
            data_race(cx, stack, site, object, &example, missing)
        });
    }
}

pub fn report_contest(cx: &mut Cx, Contest { block, calls, site, conflict, missing }: &Contest, object: &Shadow) {
    let thread = ThreadId { block: *block, thread: conflict.thread as u32 };
    check::charge_thread(cx, calls, sort(conflict, *missing), thread, |cx, stack| {
        data_race(cx, stack, site, object, conflict, *missing)
    });
}

fn sort(conflict: &Conflict, missing: Missing) -> Sort {
    Sort::Race { other: conflict.earlier.site(), is_warning: matches!(missing, Missing::Acquire | Missing::Lockstep) }
}

fn data_race(cx: &mut Cx, stack: Stack, site: &Site, object: &Shadow, conflict: &Conflict, missing: Missing) -> Charge {
    let cause = Cause::DataRace { other: conflict.earlier.describe(&cx.launch.kernel), missing };
    with_access(cx, Charge::new(cause, stack), site, object, conflict.address)
}

/// A block that has its data need not fence before it tells others that they may overwrite it, and look-back scans in
/// place do not. So where blocks signal without any fence, a write after a signal does not race with an earlier read.
fn is_read_before_signal(cx: &Cx, earlier: &Record) -> bool {
    let is_unfenced =
        cx.launch.kernel.races.as_ref().is_some_and(|traits| traits.polls_far && traits.reach != Reach::Device);
    let races = &cx.block.races;
    is_unfenced && races.signals.has_listened && earlier.block != races.order.block
}

fn is_within_a_warp(cx: &Cx, Conflict { earlier, thread, .. }: &Conflict) -> bool {
    earlier.block == cx.block.races.order.block && earlier.warp() as usize == thread / 32
}

fn breadth(missing: Missing) -> u8 {
    match missing {
        Missing::WarpBarrier => 0,
        Missing::BlockBarrier => 1,
        _ => 2,
    }
}

fn missing(cx: &Cx, kind: Kind, conflict: &Conflict) -> Missing {
    let (races, earlier) = (&cx.block.races, &conflict.earlier);
    let (is_same_block, both) = (earlier.block == races.order.block, kind & earlier.kind());
    let has_only_near_fences =
        cx.launch.kernel.races.as_ref().is_some_and(|traits| traits.has_near_fence && traits.reach != Reach::Device);
    match () {
        _ if is_same_block && both.contains(Kind::VOLATILE) => Missing::Lockstep,
        _ if earlier.lanes & !races.order.unacquired(conflict.thread, earlier) == 0 => Missing::Acquire,
        _ if is_within_a_warp(cx, conflict) => Missing::WarpBarrier,
        _ if is_same_block => Missing::BlockBarrier,
        _ if both.contains(Kind::STRONG) || races.signals.has_listened && has_only_near_fences => Missing::WiderScope,
        _ if races.signals.has_listened => Missing::Fence,
        _ if races.order.apart(earlier.block) == Scope::Cluster => Missing::ClusterBarrier,
        _ => Missing::KernelBoundary,
    }
}
