//! Where loads, stores and atomics enter the race check.

use std::sync::atomic::Ordering::Relaxed;

use host::AccessKind;
use ptx::{InstId, Space};

use super::history::Watch;
use super::line::{Judge, LINE};
use super::record::{Kind, Record};
use super::visit::{Data, Lanes, Places, Visit};
use super::{alias, contests, copies, signals, traits, verdict};
use crate::check::{Located, Site};
use crate::code::{Op, Value};
use crate::memory::Shadow;
use crate::memory::raw::Checked;
use crate::run::simd::shared;
use crate::run::{Cx, LANES, Mask, Row, warps};

#[inline(always)]
fn is_watched(cx: &Cx, site: &Site) -> bool {
    cx.launch.races.is_some() && matches!(site.space, Space::Generic | Space::Global | Space::Shared)
}

/// For a load that no other core can disturb: a weak one, or one from shared memory.
#[inline(always)]
pub fn load(cx: &mut Cx, site: &Site, located: &Located, op: &Op) {
    if is_watched(cx, site) {
        if !skips_read(cx, located) {
            check(cx, site, located, op.ins[1], op.instruction, None);
        }
        signals::acquire(cx, site, located, op.instruction);
    }
}

/// What [`check`] comes to for most reads: they are of one object in global memory, which nothing may be writing.
#[inline(always)]
fn skips_read(cx: &Cx, located: &Located) -> bool {
    let (Some(races), Some(Watch::Global(history))) = (&cx.launch.races, located.object().map(|own| &own.watch)) else {
        return false;
    };
    let may_matter = races.writes_anywhere || races.keeps_footprint || cx.cluster.races.copies.any();
    let skips = !may_matter && !history.may_be_written_in(cx.launch.number);
    if skips {
        history.skip_read(cx.launch.number);
    }
    skips
}

/// For a weak read that fills no register by itself.
pub fn read_bytes(cx: &mut Cx, site: &Site, located: &Located, tag: Value, at: InstId) {
    if is_watched(cx, site) {
        check(cx, site, located, tag, at, None);
    }
}

/// Whether a store is to put its bytes in [`super::CoreRaces::staged`] and call [`store`], and not write them itself.
#[inline(always)]
pub fn stages(cx: &mut Cx, site: &Site, located: &Located) -> bool {
    let is_followed = || located.object().is_none_or(|object| !matches!(object.watch, Watch::None));
    let stages = is_watched(cx, site) && (site.is_strong() || is_followed());
    if stages && cx.worker.races.staged.len() < LANES * site.size as usize {
        cx.worker.races.staged.resize(LANES * site.size as usize, 0);
    }
    cx.block.races.activity.is_restless |= !stages;
    stages
}

#[inline(never)]
pub fn store(cx: &mut Cx, site: &Site, located: &Located, op: &Op) {
    signals::release(cx, site, located);
    let staged = std::mem::take(&mut cx.worker.races.staged);
    store_bytes(cx, site, located, op.ins[1], op.instruction, &staged, site.size as usize);
    cx.worker.races.staged = staged;
}

/// Checks and makes a weak store of each lane's bytes, which lie `stride` apart.
pub fn store_bytes(cx: &mut Cx, site: &Site, located: &Located, tag: Value, at: InstId, bytes: &[u8], stride: usize) {
    let (activity, own) = (&mut cx.block.races.activity, |lane: usize| &bytes[lane * stride..][..site.size as usize]);
    activity.has_changed |= !activity.has_waited;
    for (warp, _) in warps(located.allowed) {
        if activity.has_changed {
            break;
        }
        located.for_each_lane(&cx.worker.locator, warp, |lane, place| {
            activity.has_changed |= !place.holds(own(32 * warp + lane));
        });
    }
    check(cx, site, located, tag, at, Some(&mut Data::Bytes(bytes, stride)));
}

/// For any strong access. `perform` carries out each allowed lane's, and says whether it left the bytes as they were.
/// Without it, the caller does so afterwards.
#[inline(never)]
pub fn strong(
    cx: &mut Cx,
    site: &Site,
    located: &Located,
    op: &Op,
    perform: Option<&mut dyn FnMut(usize, Checked) -> bool>,
) {
    let (mut has_changed, is_watched) = (perform.is_none(), is_watched(cx, site));
    let mut noting = perform.map(|perform| {
        |lane, place| {
            let is_silent = perform(lane, place);
            has_changed |= !is_silent;
            is_silent
        }
    });
    let mut data = noting.as_mut().map(|noting| Data::Strong(noting));
    if !is_watched {
        return data.into_iter().for_each(|mut data| carry_out(cx, located, located.allowed, 0, &mut data));
    }
    signals::release(cx, site, located);
    check(cx, site, located, op.ins[1], op.instruction, data.as_mut());
    cx.block.races.activity.has_changed |= has_changed;
    if !op.outs.is_empty() {
        signals::acquire(cx, site, located, op.instruction);
    }
}

/// Moves the data of lanes that no line is told about.
fn carry_out(cx: &Cx, located: &Located, mask: Mask, size: usize, data: &mut Data) {
    fn rows<T: bytemuck::Pod>(cx: &Cx, located: Located, bytes: &[u8]) {
        shared!(for (warp, _) in warps(located.allowed) {
            let row = &bytes[warp * size_of::<Row<T>>()..][..size_of::<Row<T>>()];
            located.write::<T>(&cx.worker.locator, warp, bytemuck::from_bytes(row));
        })
    }
    if let Data::Bytes(bytes, stride) = data
        && *stride == size
        && bytes.len() >= LANES * size
    {
        match size {
            4 => return rows::<[u8; 4]>(cx, located.only(mask), bytes),
            8 => return rows::<[u8; 8]>(cx, located.only(mask), bytes),
            16 => return rows::<[u8; 16]>(cx, located.only(mask), bytes),
            _ => {}
        }
    }
    for (warp, _) in warps(mask) {
        located.only(mask).for_each_lane(&cx.worker.locator, warp, |lane, place| match data {
            Data::Bytes(bytes, stride) => place.write_slice(&bytes[(32 * warp + lane) * *stride..][..size]),
            Data::Strong(perform) => _ = perform(32 * warp + lane, place),
        });
    }
}

#[inline(never)]
fn check(cx: &mut Cx, site: &Site, located: &Located, tag: Value, at: InstId, data: Option<&mut Data>) {
    shared!(check_objects(cx, site, located, tag, at, data))
}

#[inline(always)]
fn check_objects(cx: &mut Cx, site: &Site, located: &Located, tag: Value, at: InstId, mut data: Option<&mut Data>) {
    let (mut pending, mut checked) = (located.trusted(&cx.worker.locator), 0);
    if cx.cluster.races.copies.any() {
        pending &= !copies::hazards(cx, site, located, at, data.as_deref());
    }
    while pending != 0 {
        let (object, mask) = located.same_object(&cx.worker.locator, pending);
        pending &= !mask;
        if matches!(object.watch, Watch::Shared(_)) && cx.cluster.races.contests.any() {
            contests::settle(cx, site, located, mask);
        }
        if matches!(object.watch, Watch::Shared(_)) && cx.block.races.views.is_on() {
            alias::track(cx, site, located, mask, tag, at, data.as_deref());
        }
        if in_object(cx, site, located, object, mask, at, data.as_deref_mut()) {
            checked |= mask;
        }
    }
    if let Some(data) = data.filter(|_| checked != located.allowed) {
        carry_out(cx, located, located.allowed & !checked, site.size as usize, data);
    }
}

/// Whether to record one more read of an object that the launch has not written, but yet may.
#[inline(always)]
fn takes_precaution(cx: &mut Cx) -> bool {
    const MOST: u32 = 1 << 12;
    let (launch, count) = &mut cx.worker.races.precautions;
    *count = if std::mem::replace(launch, cx.launch.number) == cx.launch.number { count.saturating_add(1) } else { 0 };
    *count < MOST
}

/// Says whether it has moved the data.
#[inline(always)]
fn in_object(
    cx: &mut Cx,
    site: &Site,
    located: &Located,
    object: &Shadow,
    mask: Mask,
    at: InstId,
    data: Option<&mut Data>,
) -> bool {
    let (launch, kind) = (cx.launch, Kind::of(site));
    let Some(races) = &launch.races else { return false };
    let (base, is_recorded) = match &object.watch {
        Watch::None => return false,
        Watch::Shared(_) => (object.bytes().start, true),
        Watch::Global(history) => {
            if site.kind != AccessKind::Read && history.expect_writes(launch.number) {
                races.has_gaps.store(true, Relaxed);
            }
            let is_recorded = history.may_be_written_in(launch.number) || races.writes_anywhere && takes_precaution(cx);
            if !is_recorded {
                history.skip_read(launch.number);
            }
            (history.base, is_recorded)
        }
    };
    if !is_recorded && !races.keeps_footprint {
        return false;
    }
    let (number, lanes) = (traits::site_number(cx, at), Lanes { gang: cx.gang.index, mask, size: site.size as usize });
    let record = Record::new(cx.block.races.order.block, cx.block.races.order.now, number, kind);
    let mut scattered = None;
    let places = located.places(&cx.worker.locator, mask, base, &mut scattered);
    let (block, shared, core) = (&cx.block.races, &mut cx.cluster.races.shared, &mut cx.worker.races);
    let Some(traits) = &launch.kernel.races else { return false };
    let mut judge = Judge::new(&block.order, traits.reach, launch.number, &mut core.conflicts);
    match object.watch {
        Watch::Global(ref history) => {
            if races.keeps_footprint {
                core.footprint.add(history.start, record, lanes, &places);
            }
            if !is_recorded {
                return false;
            }
            (judge.budget, judge.spares_silent) = (Some(&*history.budget), traits.polls_far);
            Visit { judge: &mut judge, record, lanes, places: &places, base, data }.run(history.cursor());
        }
        Watch::Shared(index) if site.semantics.is_unrecorded => {
            if shared.is_written(index) {
                judge.epoch = shared.epoch;
                let lines = shared.lines(index, object.bytes().len(), &judge);
                for lane in crate::run::lanes(mask) {
                    let (thread, offset) = (lanes.gang * LANES + lane, places.at(lane));
                    let size = lanes.size.min(LINE - offset % LINE);
                    lines[offset / LINE].look(&mut judge, thread, base + offset, offset % LINE, size);
                }
            }
        }
        Watch::Shared(index) if !shared.defer((index, object.bytes().len()), &block.order, record, lanes, &places) => {
            (judge.epoch, judge.minds_lockstep) = (shared.epoch, !traits.polls_volatile);
            let lines = shared.lines(index, object.bytes().len(), &judge);
            Visit { judge: &mut judge, record, lanes, places: &places, base, data }.run(lines);
        }
        _ => return false,
    }
    if judge.met_gaps {
        races.has_gaps.store(true, Relaxed);
    }
    if !core.conflicts.is_empty() {
        verdict::report(cx, site, located, object, at);
    }
    true
}

/// Records stores to shared memory that lanes of the running gang started earlier, and that have now taken effect.
/// `starts` has their addresses in the host, each with its lane.
pub(super) fn complete_stores(cx: &mut Cx, mask: Mask, site: u32, starts: &[(usize, usize)], size: usize) {
    for index in 0..cx.block.shared.windows().len() {
        let window = cx.block.shared.windows()[index];
        let (mut offsets, mut own) = ([0; LANES], 0);
        for &(start, lane) in starts.iter().filter(|(start, _)| start.wrapping_sub(window.host) < window.size as usize)
        {
            (offsets[lane], own) = ((start - window.host) as i32, own | 1 << lane);
        }
        let lanes = Lanes { gang: cx.gang.index, mask: own & mask, size };
        if lanes.mask != 0 {
            complete_in(
                cx,
                cx.block.shared.first_index + index,
                lanes,
                site,
                &Places { first: 0, step: 0, offsets: Some((0, &offsets)) },
            );
        }
    }
}

fn complete_in(cx: &mut Cx, index: usize, lanes: Lanes, site: u32, places: &Places) {
    let (Some(traits), shared) = (&cx.launch.kernel.races, &mut cx.cluster.races.shared) else { return };
    let (window, order) = (cx.block.shared.of_cluster[index], &cx.block.races.order);
    let record = Record::new(order.block, order.now, site, Kind::WRITES);
    // Whatever they conflict with was reported when they started, or as a hazard since.
    let conflicts = &mut Vec::new();
    let mut judge = Judge::new(order, traits.reach, shared.epoch, conflicts);
    if shared.defer((index, window.size as usize), order, record, lanes, places) {
        return;
    }
    let lines = shared.lines(index, window.size as usize, &judge);
    Visit { judge: &mut judge, record, lanes, places, base: window.host, data: None }.run(lines);
}
