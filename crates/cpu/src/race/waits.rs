//! Barriers and warp operations: the order that they give, and the ways in which waiting goes wrong.

use host::{Awaited, Cause, MaskMistake, ThreadId, Waiting};
use ptx::cfg::Cfg;
use ptx::{FunctionId, InstId, Opcode, Space};
use smallvec::SmallVec;

use super::history::Watch;
use super::order::Knowledge;
use super::signals::team;
use crate::check::{self, Calls, Charge, Located, Sort};
use crate::kernel::Kernel;
use crate::memory::Shadow;
use crate::run::sync::Meeting;
use crate::run::{Cx, LANES, Mask, lanes, lanes_where, warp_mask, warps};

/// How some lanes of a gang have come to a barrier.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub id: usize,
    /// Zero for the whole block.
    pub expected: u32,
    pub waits: bool,
    pub is_aligned: bool,
}

struct Arrived {
    how: Arrival,
    calls: Calls,
    gang: usize,
    lanes: Mask,
    /// What they passed on, if they did not wait.
    left: Option<Knowledge>,
}

/// Those at barriers that have not completed.
#[derive(Default)]
pub struct Arrivals(Vec<Arrived>);

impl Arrivals {
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// What a block has done since the scheduler last looked.
#[derive(Default)]
pub struct Activity {
    /// It has changed memory that others can see.
    pub has_changed: bool,
    /// Some turn of it has ended in a poll. Until then, any store counts as a change.
    pub has_waited: bool,
    pub has_read_clock: bool,
    has_polled: bool,
    /// Its future depends on more than its registers: on local memory, or on the time.
    pub is_restless: bool,
    /// It seems stuck, so its polls are noted.
    pub is_suspect: bool,
    /// It has polled memory that the host or another stream may yet write.
    pub awaits_others: bool,
    polls: Vec<(Calls, usize, Mask, Awaited)>,
}

impl Activity {
    /// Whether it may be getting somewhere. A loop that only watches the clock is; one that also polls memory mostly
    /// reads the clock to decide how long to sleep.
    pub fn take_progress(&mut self) -> bool {
        let [has_changed, has_read_clock, has_polled] =
            [&mut self.has_changed, &mut self.has_read_clock, &mut self.has_polled].map(std::mem::take);
        self.is_restless |= has_read_clock;
        has_changed || has_read_clock && !has_polled
    }
}

/// For a strong read, or a wait for an `mbarrier`'s phase.
#[inline(always)]
pub fn note_poll(cx: &mut Cx, located: &Located, at: InstId, is_phase: bool) {
    cx.block.races.activity.has_polled = true;
    if !cx.block.races.activity.is_suspect {
        return;
    }
    let (calls, activity) = (check::calls(cx, at), &mut cx.block.races.activity);
    let is_open = |object: &Shadow| {
        let has_company = cx.launch.races.as_ref().is_some_and(|races| races.keeps_footprint);
        matches!(object.watch, Watch::Global(_)) && (has_company || !object.is_watched())
    };
    activity.awaits_others |= lanes(located.allowed).any(|lane| is_open(located.shadow(&cx.worker.locator, lane).0));
    // Each lane counts at the last place that it has polled.
    activity.polls.retain_mut(|(_, gang, lanes, _)| {
        *lanes &= if *gang == cx.gang.index { !cx.mask } else { Mask::MAX };
        *lanes != 0
    });
    activity.polls.push((calls, cx.gang.index, cx.mask, if is_phase { Awaited::Phase } else { Awaited::Memory }));
}

/// Comes before the lanes are counted at the barrier.
pub fn arrive(cx: &mut Cx, how: Arrival, lanes: Mask, at: InstId) {
    if cx.launch.races.is_some() && lanes != 0 {
        let (calls, gang, races) = (check::calls(cx, at), cx.gang.index, &mut cx.block.races);
        let left = (!how.waits).then(|| races.order.leave(&team(gang, lanes)));
        races.arrivals.0.push(Arrived { how, calls, gang, lanes, left });
    }
}

/// For the live lanes of a mask, which are all at a warp barrier.
#[inline(always)]
pub fn warp_barrier(cx: &mut Cx, warp: usize, mask: u32, members: u32) {
    if mask == u32::MAX {
        cx.block.races.order.warp_barrier(warp, members);
    } else {
        cx.block.races.order.barrier(&[(warp, members)], &Knowledge::default());
    }
}

/// Takes note of the meetings that have completed.
#[inline(always)]
pub fn catch_up(cx: &mut Cx) {
    while let Some(meeting) = cx.block.sync.take_meeting() {
        match meeting {
            Meeting::Lanes { warp, mask, members } => warp_barrier(cx, warp, mask, members),
            Meeting::Barrier { id, members } => complete(cx, id, &members),
        }
    }
}

#[inline(never)]
fn complete(cx: &mut Cx, id: usize, members: &[Mask]) {
    let mut met: SmallVec<[Arrived; 8]> = SmallVec::new();
    cx.block.races.arrivals.0.retain_mut(|own| {
        let lanes = if own.how.id == id { own.lanes & members[own.gang] } else { 0 };
        if lanes != 0 {
            met.push(Arrived { calls: own.calls.clone(), left: own.left.clone(), lanes, ..*own });
        }
        own.lanes &= !lanes;
        own.lanes != 0
    });
    if met.iter().any(|own| own.calls.first() != met[0].calls.first()) && !cx.block.races.is_derailed {
        check_places(cx, &met);
    }
    let races = &mut cx.block.races;
    let is_for_all = |own: &Arrived| own.how.expected == 0 || own.how.expected as usize >= cx.launch.threads;
    if met.iter().all(|own| own.how.waits && is_for_all(own)) {
        races.order.block_barrier();
        // It orders no access that another block has made to this one's memory.
        cx.cluster.races.shared.epoch += u64::from(cx.launch.cluster_size == 1);
        return;
    }
    let mut left = Knowledge::default();
    met.iter().filter_map(|own| own.left.as_ref()).for_each(|knowledge| left.join(knowledge));
    let waiters: Vec<_> = met.iter().filter(|own| own.how.waits).flat_map(|own| team(own.gang, own.lanes)).collect();
    races.order.barrier(&waiters, &left);
}

/// For threads that have met from different instructions.
#[cold]
fn check_places(cx: &mut Cx, met: &[Arrived]) {
    let counted: Vec<&Arrived> =
        met.iter().filter(|own| own.how.is_aligned && !can_only_exit(&cx.launch.kernel, &own.calls)).collect();
    let diverge = |a: &Arrived, b: &Arrived| {
        let is_unnamed = |own: &Arrived| own.how.id == 0 && own.how.expected == 0;
        let splits_warp = a.gang == b.gang && warps(a.lanes).any(|(warp, _)| warp_mask(b.lanes, warp) != 0);
        a.calls.first() != b.calls.first() && (splits_warp || is_unnamed(a) && is_unnamed(b))
    };
    if !counted.iter().any(|a| counted.iter().any(|b| diverge(a, b)))
        || cx.launch.kernel.module().is_openmp() && has_idle_tail(met)
    {
        return;
    }
    cx.block.races.is_derailed = true;
    let mut groups = Vec::new();
    counted
        .iter()
        .for_each(|own| add_waiting(&mut groups, waiting(cx, &own.calls, own.gang, own.lanes, awaited(own.how))));
    let Some(first) = counted.iter().min_by_key(|own| own.calls.iter().rev().copied().collect::<Calls>()) else {
        return;
    };
    let stack = cx.launch.kernel.frames(&first.calls);
    groups.sort_by_key(|group| *group.stack != *stack);
    let thread = *groups[0].threads.start();
    check::charge_thread(cx, &first.calls, Sort::Divergence, thread, |_, stack| {
        Charge::new(Cause::BarrierDivergence { groups }, stack)
    });
}

/// Whether the threads are at two places, the block's first ones at one and the rest at the other. Threads that a
/// parallel region leaves idle go ahead to the barrier at its end, and so stand in at those inside it.
fn has_idle_tail(met: &[Arrived]) -> bool {
    let mut threads: Vec<_> =
        met.iter().flat_map(|own| lanes(own.lanes).map(|lane| (own.gang, lane, own.calls.first()))).collect();
    threads.sort_unstable();
    threads.chunk_by(|a, b| a.2 == b.2).count() <= 2
}

/// Whether nothing that others could notice follows an instruction, in its function or in the callers.
fn can_only_exit(kernel: &Kernel, calls: &[(FunctionId, InstId)]) -> bool {
    calls.iter().all(|&(function, at)| {
        let Ok(body) = kernel.module().body(function) else { return false };
        let cfg = Cfg::new(body);
        let (own, mut seen) = (&cfg.blocks[cfg.block_of(at)], vec![false; cfg.blocks.len()]);
        let (mut pending, mut after) = (own.successors.clone(), Vec::new());
        after.push(at.index() + 1..own.instructions.end);
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut seen[block], true) {
                after.push(cfg.blocks[block].instructions.clone());
                pending.extend(&cfg.blocks[block].successors);
            }
        }
        after.into_iter().flat_map(|range| &body.instructions[range]).all(|instruction| match instruction.opcode() {
            Opcode::St => matches!(instruction.mnemonic.space(), Space::Param | Space::Local),
            opcode => !matches!(
                opcode,
                Opcode::Atom
                    | Opcode::Red
                    | Opcode::Cp
                    | Opcode::Stmatrix
                    | Opcode::Wmma
                    | Opcode::Call
                    | Opcode::Bar
                    | Opcode::Barrier
                    | Opcode::Mbarrier
            ),
        })
    })
}

fn awaited(how: Arrival) -> Awaited {
    Awaited::Barrier { id: how.id as u32, threads: Some(how.expected).filter(|&count| count != 0) }
}

fn waiting(cx: &Cx, calls: &Calls, gang: usize, mask: Mask, awaits: Awaited) -> Waiting {
    let thread = |lane: u32| ThreadId { block: cx.block.index, thread: (gang * LANES) as u32 + lane };
    let threads = thread(mask.trailing_zeros())..=thread(mask.ilog2());
    Waiting { stack: cx.launch.kernel.frames(calls).to_vec(), threads, count: mask.count_ones().into(), awaits }
}

/// Folds threads into the group that waits at the same place for the same thing.
pub fn add_waiting(groups: &mut Vec<Waiting>, new: Waiting) {
    match groups.iter_mut().find(|group| group.stack == new.stack && group.awaits == new.awaits) {
        Some(group) => {
            group.threads =
                *group.threads.start().min(new.threads.start())..=*group.threads.end().max(new.threads.end());
            group.count += new.count;
        }
        None => groups.push(new),
    }
}

/// The gang's threads that wait at a barrier, or poll.
pub fn waiters(cx: &Cx) -> Vec<Waiting> {
    let (gang, races) = (cx.gang.index, &cx.block.races);
    if races.is_derailed {
        return Vec::new();
    }
    let at_barriers = races.arrivals.0.iter().filter(|own| own.gang == gang && own.how.waits);
    let at_barriers = at_barriers.map(|own| (&own.calls, own.lanes, awaited(own.how)));
    let running = cx.block.sync.live(gang) & !cx.block.sync.waiting(gang);
    let polling = races
        .activity
        .polls
        .iter()
        .filter(|poll| poll.1 == gang)
        .map(|(calls, _, lanes, awaits)| (calls, lanes & running, *awaits));
    let in_warps = unanswered(cx);
    let in_warps = in_warps.iter().map(|(calls, lanes, mask)| (calls, *lanes, Awaited::Lanes { mask: *mask }));
    let in_cluster = cx.parked_at(cx.block.sync.at_cluster(gang));
    let in_cluster = in_cluster.iter().map(|(calls, lanes)| (calls, *lanes, Awaited::Cluster));
    let all = polling.chain(at_barriers).chain(in_cluster).chain(in_warps).filter(|(_, lanes, _)| *lanes != 0);
    all.map(|(calls, lanes, awaits)| waiting(cx, calls, gang, lanes, awaits)).collect()
}

/// The lanes that wait at each warp operation, by warp, with the mask of the first.
fn unanswered(cx: &Cx) -> Vec<(Calls, Mask, u32)> {
    let (gang, sync) = (cx.gang.index, &cx.block.sync);
    let places = cx.parked_at(sync.at_warp_operation(gang));
    let by_warp = places
        .into_iter()
        .flat_map(|(calls, mask)| warps(mask).map(move |(warp, own)| (calls.clone(), Mask::from(own) << (32 * warp))));
    by_warp.map(|(calls, lanes)| (calls, lanes, sync.members(gang, lanes.trailing_zeros() as usize))).collect()
}

/// For a block in which nothing can run: reports the gang's lanes that wait for others of their warp.
pub fn report_absent(cx: &mut Cx) {
    let all = if cx.block.races.is_derailed { Vec::new() } else { unanswered(cx) };
    for (calls, lanes, mask) in all {
        let (gang, warp) = (cx.gang.index, lanes.trailing_zeros() as usize / 32);
        let there =
            lanes_where(cx.block.sync.at_warp_operation(gang), |lane| cx.block.sync.members(gang, lane) == mask);
        let absent = mask & warp_mask(cx.block.sync.live(gang) & !there, warp);
        if absent != 0 {
            let cause = Cause::WarpMask(MaskMistake::NeverArrive { mask, absent });
            check::charge(cx, &calls, Sort::Mask, lanes, |_, stack| Charge::new(cause, stack));
        }
    }
}

/// Whatever follows in the block is a consequence.
pub fn derail(cx: &mut Cx) {
    cx.block.races.is_derailed = true;
    catch_up(cx);
}

pub fn report_own_lane_missing(cx: &mut Cx, guilty: Mask, mask: u32, at: InstId) {
    let cause = Cause::WarpMask(MaskMistake::OwnLaneMissing { mask });
    check::charge(cx, &check::calls(cx, at), Sort::Mask, guilty, |_, stack| Charge::new(cause, stack));
}
