//! Moves shadows between registers and memory.

use std::ops::{Not, Range};

use bytemuck::Pod;
use definedness::EffectKind;
use host::AccessKind;
use ptx::{InstId, Space, Type};

use super::blame::{self, Use};
use super::propagate::look_at;
use super::{Mark, OriginId, origins};
use crate::check::{self, Located, Locator, Site};
use crate::code::{Op, Value};
use crate::memory::{Settles, Shadow, Window, space_of};
use crate::run::simd::{ballot, shared};
use crate::run::{Cx, Mask, lanes, lanes_where, warps};

/// Searching this many bytes of shadow costs less than looking at each lane's own.
const SHORT_SPAN: usize = 2048;

/// Reports an access whose address is undefined, or that is an effect of an undefined choice. Returns the lanes of
/// the first sort.
#[inline(never)]
pub fn check_access(cx: &mut Cx, site: &Site, address: Value, at: InstId) -> Mask {
    if site.kind != AccessKind::Read {
        let choosing = cx.mask & cx.gang.choosing;
        let guilty = choosing & !in_space(cx, site, address, choosing, Space::Local);
        if guilty != 0 {
            let kind = if site.kind == AccessKind::Write { EffectKind::Store } else { EffectKind::Atomic };
            cx.effect_while_choosing(kind, at, guilty);
        }
    }
    if cx.registers.taints.lanes(address) & cx.mask == 0 {
        0
    } else {
        blame::report_address(cx, address, Some(site), at)
    }
}

/// The lanes of `mask` whose access goes to a space.
fn in_space(cx: &Cx, site: &Site, address: Value, mask: Mask, space: Space) -> Mask {
    let actual =
        |lane| if site.space == Space::Generic { space_of(cx.registers.lane(address, lane)) } else { site.space };
    lanes_where(mask, |lane| actual(lane) == space)
}

/// The allowed lanes whose bytes have an undefined bit.
#[inline(always)]
pub(super) fn undefined_lanes(cx: &Cx, site: &Site, located: &Located) -> Mask {
    let (locator, size) = (&cx.worker.locator, site.size as usize);
    if let Some((shadow, span)) = located.span(locator, size) {
        if shadow.settles == Settles::OnLoad {
            shadow.settle();
        }
        if shadow.is_defined() || span.len() <= SHORT_SPAN && shadow.first_undefined(span).is_none() {
            return 0;
        }
    }
    match (located.in_shadow(), size) {
        (Some(known), 4) => return with_unknown_bits::<u32>(locator, &known),
        (Some(known), 8) => return with_unknown_bits::<u64>(locator, &known),
        (Some(known), 16) => return with_unknown_bits::<u128>(locator, &known),
        _ => {}
    }
    let mut undefined = 0;
    for lane in lanes(located.trusted(&cx.worker.locator)) {
        let (shadow, address) = located.shadow(locator, lane);
        undefined |= Mask::from(shadow.first_undefined(address..address + size).is_some()) << lane;
    }
    undefined
}

#[inline(always)]
fn with_unknown_bits<T: Pod + Not<Output = T> + PartialEq>(locator: &Locator, known: &Located) -> Mask {
    let mut undefined = 0;
    for (warp, _) in warps(known.allowed) {
        let mut row = [T::zeroed(); 32];
        known.read(locator, warp, &mut row);
        undefined |= Mask::from(ballot(|lane| row[lane] != !T::zeroed())) << (32 * warp);
    }
    undefined & known.trusted(locator)
}

/// Gives the outputs of a load their shadows. It comes before they are written, and after a strong load has read.
#[inline(always)]
pub fn load(cx: &mut Cx, site: &Site, located: &Located, op: &Op, element: Type) {
    if located.is_defined() && !cx.registers.taints.any() {
        return;
    }
    shared!({
        let undefined = if located.is_defined() { 0 } else { undefined_lanes(cx, site, located) };
        cx.registers.taints.define_all(&op.outs, cx.mask);
        if undefined != 0 {
            load_lanes(cx, site, located, op, element, undefined);
        }
    })
}

#[inline(never)]
fn load_lanes(cx: &mut Cx, site: &Site, located: &Located, op: &Op, element: Type, undefined: Mask) {
    let _turn = site.is_strong().then(|| cx.launch.device.shadow_turn.lock());
    let mut picker = Picker::new(site, located, [op.ins[0], op.ins[1]], op.instruction);
    let unused = 64 - element.bits();
    for lane in lanes(undefined) {
        for (index, &out) in op.outs.iter().enumerate() {
            let mut mark = picker.read(cx, lane, index * element.size() as usize, element.size() as usize);
            if element.is_signed() {
                mark.shadow = mark.shadow.map(|bits| ((bits << unused) as i64 >> unused) as u64);
            }
            cx.registers.taints.set(out, lane, mark);
        }
    }
}

/// Reads shadows from memory, and names the origin of bits that no load has picked up before.
pub(super) struct Picker<'a> {
    site: &'a Site,
    located: &'a Located,
    /// The address and its tag.
    pointer: [Value; 2],
    at: InstId,
    latest: Option<(Window, OriginId)>,
}

impl<'a> Picker<'a> {
    pub fn new(site: &'a Site, located: &'a Located, pointer: [Value; 2], at: InstId) -> Self {
        Picker { site, located, pointer, at, latest: None }
    }

    /// Up to 8 bytes, at an offset in the lane's access.
    pub fn read(&mut self, cx: &mut Cx, lane: usize, offset: usize, size: usize) -> Mark {
        let (shadow, first) = self.located.shadow(&cx.worker.locator, lane);
        let mark = shadow.read(first + offset, size);
        let origin = match mark.origin {
            _ if mark.is_defined() => return mark,
            OriginId::NONE => self.fresh(cx, lane, offset + mark.telling_byte()),
            origin if origin.is_copied() => origins::of_copied(cx, self.at, origin),
            origin => origin,
        };
        Mark { origin, ..mark }
    }

    fn fresh(&mut self, cx: &mut Cx, lane: usize, offset: usize) -> OriginId {
        let address = check::generic_address(cx, self.site, self.pointer[0], lane) + offset as u64;
        if !self.latest.is_some_and(|(window, _)| window.contains(address)) {
            let window = check::variable_at(cx, address, 1 << lane);
            self.latest = window.map(|window| (window, origins::of_object(cx, self.at, &window)));
        }
        self.latest.map_or(OriginId::NONE, |(window, origin)| origin.at(address - window.start))
    }
}

/// Gives memory the shadows of a store's values. It comes before they are written.
#[inline(always)]
pub fn store(cx: &mut Cx, site: &Site, located: &Located, op: &Op, element: Type) {
    if located.is_defined() && !cx.registers.taints.any() && cx.gang.choosing == 0 {
        return;
    }
    shared!({
        let tainted = (cx.registers.taints.lanes_of_any(&op.ins[2..]) | cx.gang.choosing) & located.allowed;
        if !located.is_defined() {
            define(cx, site, located, located.allowed & !tainted);
        }
        if tainted != 0 {
            store_lanes(cx, site, located, op, element, tainted);
        }
    })
}

#[inline(always)]
pub(super) fn define(cx: &mut Cx, site: &Site, located: &Located, mask: Mask) {
    let (worker, size) = (&mut *cx.worker, site.size as usize);
    let mut write = |shadow: &Shadow, bytes: Range<usize>| {
        worker.touched.add(shadow);
        shadow.define(bytes);
    };
    match located.span(&worker.locator, size) {
        Some((shadow, span)) if mask == located.allowed && located.is_dense(size) => write(shadow, span),
        Some((shadow, span)) if span.len() <= SHORT_SPAN && shadow.first_undefined(span.clone()).is_none() => {}
        Some((shadow, _)) if mask == located.allowed && matches!(size, 4 | 8 | 16) => {
            worker.touched.add(shadow);
            let Some(known) = located.in_shadow() else { return };
            for (warp, _) in warps(mask) {
                match size {
                    4 => known.write(&worker.locator, warp, &[u32::MAX; 32]),
                    8 => known.write(&worker.locator, warp, &[u64::MAX; 32]),
                    _ => known.write(&worker.locator, warp, &[u128::MAX; 32]),
                }
            }
        }
        _ => {
            // Neighbouring lanes mostly write neighbouring bytes, in one object.
            let mut run: Option<(&Shadow, Range<usize>)> = None;
            for lane in lanes(mask) {
                match (located.shadow(&worker.locator, lane), &mut run) {
                    ((shadow, address), Some((own, bytes))) if address == bytes.end && std::ptr::eq(shadow, *own) => {
                        bytes.end += size;
                    }
                    ((shadow, address), _) => {
                        run.replace((shadow, address..address + size))
                            .into_iter()
                            .for_each(|(own, bytes)| write(own, bytes));
                    }
                }
            }
            run.into_iter().for_each(|(own, bytes)| write(own, bytes));
        }
    }
}

#[inline(never)]
fn store_lanes(cx: &mut Cx, site: &Site, located: &Located, op: &Op, element: Type, tainted: Mask) {
    let (values, size) = (&op.ins[2..], element.size() as usize);
    look_at(cx, values, op.instruction);
    let shuffled = check_shuffled(cx, site, op, tainted);
    let chosen = in_space(cx, site, op.ins[0], tainted & cx.gang.choosing, Space::Local);
    for lane in lanes(tainted) {
        let (shadow, first) = located.shadow(&cx.worker.locator, lane);
        for (index, &value) in values.iter().enumerate() {
            let mark = match () {
                _ if chosen >> lane & 1 != 0 => Mark::computed(cx.chosen_by(lane)),
                _ if shuffled >> lane & 1 != 0 => Mark::DEFINED,
                _ => cx.registers.taints.mark(value, lane),
            };
            shadow.write(first + index * size, size, mark);
        }
        cx.worker.touched.add(shadow);
    }
}

/// Reports the lanes that put a value from an absent lane into global memory, and returns them.
pub(super) fn check_shuffled(cx: &mut Cx, site: &Site, op: &Op, tainted: Mask) -> Mask {
    let (global, mut all) = (in_space(cx, site, op.ins[0], tainted & !cx.gang.choosing, Space::Global), 0);
    for &value in &op.ins[2..] {
        let is_shuffled = |mark: Mark| !mark.is_defined() && mark.origin.is_shuffled();
        let guilty = lanes_where(global, |lane| is_shuffled(cx.registers.taints.mark(value, lane)));
        if guilty != 0 {
            let origins = blame::origins_of(cx, value, guilty);
            blame::report(cx, &check::calls(cx, op.instruction), &origins, &Use::Address(None));
        }
        all |= guilty;
    }
    all
}
