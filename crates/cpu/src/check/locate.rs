//! Checks a whole gang's access at once where it can: the lowest and the highest address decide for all.

use ptx::{InstId, Space};

use super::located::{LATEST, Located, Pattern};
use super::{Site, cluster, judge, objects, tag};
use crate::code::{Class, Value};
use crate::memory::{ShadowRef, What, Window};
use crate::run::simd::shared;
use crate::run::{Affine, Cx, LANE_BITS, LANES, Mask, Raw, Row, WARPS, lanes, warps};
use crate::undefined;

const STAMPED: usize = 4;
const RULED: usize = 16;

/// A core's caches and scratch space for locating accesses.
pub struct Locator {
    /// Global objects that were hit lately, each with the number of the launch in which it was.
    pub(super) recent: [(u64, Option<Window>); 61],
    /// By the hash of a tag.
    owners: [Owner; 64],
    /// By instruction, what it last hit with no tag.
    hits: [Owner; 64],
    /// The first few are by stamp: unrolled code uses one address register many times, with different constant offsets.
    /// The rest are by the hash of a rule.
    pub(super) spreads: [Spread; STAMPED + RULED],
    stamps: u64,
    /// By instruction.
    pub(super) latest: [usize; LATEST],
    pub(super) addresses: [usize; LANES],
    /// The lanes of the latest access whose address is undefined. That has been reported, and has no consequences.
    pub(super) excused: Mask,
    /// For lanes that were judged one by one.
    pub(super) shadows: [ShadowRef; LANES],
}

/// What the check needs to know of a live object.
#[derive(Clone, Copy)]
struct Bounds {
    start: u64,
    size: u64,
    host: usize,
    shadow: ShadowRef,
    lane_stride: u32,
    space: Space,
}

/// The object of a tag, where that cannot change while a launch runs in one block's memory.
#[derive(Clone, Copy)]
struct Owner {
    tenancy: u64,
    tag: u64,
    bounds: Bounds,
}

/// The addresses of a register's active lanes, relative to the first of them. Inactive lanes have offset 0.
#[derive(Clone, Copy, Default)]
pub(super) struct Spread {
    pub offsets: [Row<i32>; WARPS],
    mask: Mask,
    pub stamp: u64,
    first: u64,
    pub lowest: i32,
    pub highest: i32,
    /// All offsets, joined by `or`.
    bits: i32,
    /// What the offsets follow, if they are those of all lanes of an affine register, and else zero.
    pub rule: Affine,
}

impl Default for Locator {
    fn default() -> Locator {
        let bounds =
            Bounds { start: 0, size: 0, host: 0, shadow: ShadowRef::unwatched(), lane_stride: 0, space: Space::Global };
        let owners = [Owner { tenancy: 0, tag: 0, bounds }; 64];
        Locator {
            recent: [(0, None); 61],
            owners,
            hits: owners,
            spreads: Default::default(),
            stamps: 0,
            latest: [0; LATEST],
            addresses: [0; LANES],
            excused: 0,
            shadows: [ShadowRef::unwatched(); LANES],
        }
    }
}

/// Checks the active lanes' accesses, and records the faults.
#[inline(always)]
pub fn locate(cx: &mut Cx, site: &Site, address: Value, tag: Value, instruction: InstId) -> Located {
    shared!({
        if cx.is_thorough {
            let is_tainted = cx.registers.taints.any() && cx.registers.taints.lanes(address) & cx.mask != 0;
            let is_doubtful = is_tainted || cx.gang.choosing != 0;
            cx.worker.locator.excused =
                if is_doubtful { undefined::check_access(cx, site, address, instruction) } else { 0 };
        }
        match all_at_once(cx, site, address, tag, instruction) {
            Some((pattern, shadow)) => Located::new(cx.mask, pattern, Some(shadow)),
            None => {
                let allowed = judge::each_lane(cx, site, [address, tag], instruction);
                Located::new(allowed, Pattern::Scattered, None)
            }
        }
    })
}

#[inline(always)]
fn all_at_once(cx: &mut Cx, site: &Site, address: Value, tag: Value, at: InstId) -> Option<(Pattern, ShadowRef)> {
    let locator = &cx.worker.locator;
    let known = cx.registers.uniform(tag).and_then(|tag| {
        let own = if tag == tag::UNKNOWN { &locator.hits[hit_index(at)] } else { &locator.owners[owner_index(tag)] };
        (own.tag == tag && own.tenancy == cx.block.shared.tenancy).then_some(own.bounds)
    });
    if let Some(bounds) = known
        && let Some(found) = within(cx, site, address, &bounds)
    {
        return Some(found);
    }
    shared!({
        let bounds = common_bounds(cx, site, address, tag, at)?;
        within(cx, site, address, &bounds)
    })
}

#[inline(always)]
fn within(cx: &mut Cx, site: &Site, address: Value, bounds: &Bounds) -> Option<(Pattern, ShadowRef)> {
    let is_constant = matches!(bounds.space, Space::Const | Space::Param);
    if site.space != bounds.space && site.space != Space::Generic || is_constant && site.kind != host::AccessKind::Read
    {
        return None;
    }
    // Adding `shift` to the register gives the offset in the object, which must be at most `last`.
    let shift = site.base.wrapping_add_signed(site.offset).wrapping_sub(bounds.start);
    let offset_of = |bits: u64| match address.class {
        Class::Narrow => u64::from(bits.wrapping_add(shift) as u32),
        _ => bits.wrapping_add(shift),
    };
    let last = bounds.size.checked_sub(site.size.into())?;
    let is_inside = |first: u64, distance: i64| first.checked_add_signed(distance).is_some_and(|offset| offset <= last);
    let is_aligned = |first: u64, bits: u64| (bounds.start.wrapping_add(first) | bits) & u64::from(site.align - 1) == 0;

    let affine = cx.registers.affine(address);
    if let Some(Affine { base, step, jump: 0, .. }) = affine {
        let (low, high) = (cx.first_lane(), LANES - 1 - cx.mask.leading_zeros() as usize);
        let step = if address.class == Class::Narrow { i64::from(step as i32) } else { step as i64 };
        let first = offset_of(base.wrapping_add_signed(step.wrapping_mul(low as i64)));
        let fits =
            first <= last && is_inside(first, step.checked_mul((high - low) as i64)?) && is_aligned(first, step as u64);
        let first = bounds.host.wrapping_add(first as usize).wrapping_sub(low.wrapping_mul(step as usize));
        let step = (step as usize).wrapping_add(bounds.lane_stride as usize);
        return fits.then_some((Pattern::Linear { first, step }, bounds.shadow));
    }
    let fits = |first: u64, spread: &Spread| {
        is_inside(first, spread.lowest.into())
            && is_inside(first, spread.highest.into())
            && is_aligned(first, spread.bits as u64)
    };
    let (first, index) = if let Some(affine) = affine
        && let Some(index) = cx.worker.locator.ruled(affine, address.class)
        && fits(offset_of(affine.base), &cx.worker.locator.spreads[index])
    {
        (offset_of(affine.base), index)
    } else {
        let index = match cx.worker.locator.stamped(*cx.registers.stamp(address.slot), cx.mask) {
            Some(index) if affine.is_none() => index,
            _ => spread(cx, address)?,
        };
        let spread = &cx.worker.locator.spreads[index];
        Some((offset_of(spread.first), index)).filter(|&(first, _)| fits(first, spread))?
    };
    let first = bounds.host + first as usize;
    if bounds.lane_stride == 0 {
        return Some((Pattern::Spread { first, index }, bounds.shadow));
    }
    let Locator { spreads, addresses, .. } = &mut cx.worker.locator;
    for (lane, &offset) in spreads[index].offsets.as_flattened().iter().enumerate() {
        addresses[lane] = first.wrapping_add_signed(offset as isize).wrapping_add(lane * bounds.lane_stride as usize);
    }
    Some((Pattern::Scattered, bounds.shadow))
}

#[inline(always)]
fn hit_index(instruction: InstId) -> usize {
    instruction.index() % 64
}

#[inline(always)]
fn owner_index(tag: u64) -> usize {
    (tag.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 58) as usize
}

/// The live object that all active lanes are held to, if there is one.
#[inline(never)]
fn common_bounds(cx: &mut Cx, site: &Site, address: Value, tag: Value, at: InstId) -> Option<Bounds> {
    let first = cx.first_lane();
    let value = cx.registers.lane(tag, first);
    let is_common =
        cx.registers.uniform(tag).is_some() || lanes(cx.mask).all(|lane| cx.registers.lane(tag, lane) == value);
    let owner = if value == tag::UNKNOWN { None } else { objects::owner(cx, value, cx.mask) };
    let window = match owner {
        Some(window) if is_common => window,
        // Pointers that differ but all lie in one object came from that object.
        Some(window)
            if window.lane_stride == 0 && lanes(cx.mask).all(|lane| window.contains(cx.registers.lane(tag, lane))) =>
        {
            window
        }
        None if is_common => {
            objects::hit(cx, judge::raw_address(cx, site, address, first).wrapping_add(site.base), cx.mask)?
        }
        _ => return None,
    };
    if cluster::other_rank(cx, window.start).is_some() {
        return None;
    }
    let space = judge::space_of_object(cx, &window);
    let bounds = window.live.then_some(Bounds {
        start: window.start,
        size: window.size,
        host: window.host,
        shadow: window.shadow,
        lane_stride: window.lane_stride,
        space,
    })?;
    if space != Space::Local && !matches!(window.what, What::Heap | What::Globalized | What::Region) {
        let known = Owner { tenancy: cx.block.shared.tenancy, tag: value, bounds };
        if owner.is_some() {
            cx.worker.locator.owners[owner_index(value)] = known;
        } else if value == tag::UNKNOWN && !cx.launch.device.parts.is_used() {
            cx.worker.locator.hits[hit_index(at)] = known;
        }
    }
    Some(bounds)
}

impl Locator {
    #[inline(always)]
    fn stamped(&self, stamp: u64, mask: Mask) -> Option<usize> {
        let index = stamp as usize % STAMPED;
        (stamp != 0 && self.spreads[index].stamp == stamp && self.spreads[index].mask == mask).then_some(index)
    }

    /// Indexes the spread of all lanes of an affine register, unless its addresses lie gigabytes apart.
    #[inline(always)]
    fn ruled(&mut self, affine: Affine, class: Class) -> Option<usize> {
        let signed = |bits: u64| if class == Class::Narrow { i64::from(bits as i32) as u64 } else { bits };
        let rule = Affine { base: 0, step: signed(affine.step), jump: signed(affine.jump), ..affine };
        let index = STAMPED + owner_index(rule.step << 24 ^ rule.jump) % RULED;
        if self.spreads[index].rule == rule { Some(index) } else { self.follow(rule, index) }
    }

    /// A new rule takes the place of the oldest, and its `own` if that is unused.
    #[inline(never)]
    fn follow(&mut self, rule: Affine, own: usize) -> Option<usize> {
        let places = STAMPED..STAMPED + RULED;
        if let Some(index) = places.clone().find(|&index| self.spreads[index].rule == rule) {
            return Some(index);
        }
        if [rule.step, rule.jump].iter().any(|&bits| (bits as i64).unsigned_abs() >= (1 << 30) / LANES as u64) {
            return None;
        }
        let index = places.min_by_key(|&index| (self.spreads[index].stamp, index != own))?;
        self.stamps += 1;
        let (spread, (lowest, highest)) = (&mut self.spreads[index], rule.range());
        spread.offsets.as_flattened_mut().iter_mut().zip(0..).for_each(|(offset, lane)| *offset = rule.at(lane) as i32);
        (spread.rule, spread.stamp, spread.bits) = (rule, self.stamps, (rule.step | rule.jump) as i32);
        (spread.lowest, spread.highest) = (lowest as i32, highest as i32);
        Some(index)
    }
}

/// Indexes the spread of a register's active lanes, unless their addresses lie gigabytes apart.
#[inline(always)]
fn spread(cx: &mut Cx, address: Value) -> Option<usize> {
    shared!(if address.class == Class::Narrow { measure::<u32>(cx, address) } else { measure::<u64>(cx, address) })
}

#[inline(always)]
fn measure<R: Raw>(cx: &mut Cx, address: Value) -> Option<usize> {
    let (first_lane, locator) = (cx.first_lane(), &mut cx.worker.locator);
    locator.stamps += 1;
    *cx.registers.stamp(address.slot) = locator.stamps;
    let index = locator.stamps as usize % STAMPED;
    let (spread, rows) = (&mut locator.spreads[index], cx.registers.rows::<R>(address, 0));
    let first: u64 = cx.registers.row::<R>(rows, first_lane / 32)[first_lane % 32].into();
    // With this bias, an offset fits in 32 bits when the bits above them are zero.
    let shift = R::truncate((1u64 << 31).wrapping_sub(first));
    let (mut lowest, mut highest, mut bits, mut biased) = (0, 0, 0, R::default());
    for (warp, active) in warps(cx.mask) {
        let row = cx.registers.row::<R>(rows, warp);
        for address in row {
            biased = biased | address.add(shift);
        }
        let mut offsets = [0; 32];
        for lane in 0..32 {
            let keep = i32::from(active & LANE_BITS[lane] != 0).wrapping_neg();
            offsets[lane] = (row[lane].into() as i32).wrapping_sub(first as i32) & keep;
        }
        for offset in offsets {
            (lowest, highest, bits) = (lowest.min(offset), highest.max(offset), bits | offset);
        }
        spread.offsets[warp] = offsets;
    }
    let is_near = |lane| cx.registers.lane(address, lane).wrapping_add(shift.into()) >> 32 == 0;
    // Only a stray value in an inactive lane may be far away.
    let fits = biased.into() >> 32 == 0 || lanes(cx.mask).all(is_near);
    (spread.mask, spread.stamp) = (cx.mask, if fits { locator.stamps } else { 0 });
    (spread.first, spread.lowest, spread.highest, spread.bits) = (first, lowest, highest, bits);
    fits.then_some(index)
}
