//! Reports the uses of undefined bits.

use definedness::EffectKind;
use host::{Access, Cause, MaskMistake, Usage};
use ptx::InstId;

use super::OriginId;
use super::origins::Source;
use super::propagate::look_at;
use crate::check::{self, Calls, Charge, Site, Sort};
use crate::code::Value;
use crate::run::{Cx, Mask, lanes, lanes_where};

pub(super) enum Use<'a> {
    Address(Option<Access>),
    /// With the calls that lead to the effect.
    Branch(EffectKind, &'a Calls),
}

/// Reports the active lanes in which a value that is used as an address has undefined bits, and returns them.
pub fn report_address(cx: &mut Cx, address: Value, site: Option<&Site>, at: InstId) -> Mask {
    let guilty = undefined_lanes(cx, address, at);
    if guilty & !cx.gang.choosing != 0 {
        let access = site.map(|site| Access { kind: site.kind, space: site.space, address: 0, size: site.size });
        let origins = origins_of(cx, address, guilty & !cx.gang.choosing);
        report(cx, &check::calls(cx, at), &origins, &Use::Address(access));
    }
    guilty
}

/// The active lanes that have an undefined bit within the value's width.
pub(super) fn undefined_lanes(cx: &mut Cx, value: Value, at: InstId) -> Mask {
    look_at(cx, &[value], at);
    let taints = &cx.registers.taints;
    lanes_where(taints.lanes(value) & cx.mask, |lane| !taints.mark(value, lane).is_defined())
}

/// The lanes of each source, with the origin of the first of them.
pub(super) fn origins_of(cx: &Cx, value: Value, mask: Mask) -> Vec<(OriginId, Mask)> {
    let mut groups: Vec<(OriginId, Mask)> = Vec::new();
    for lane in lanes(mask) {
        let origin = cx.registers.taints.mark(value, lane).origin;
        match groups.iter_mut().find(|(first, _)| first.source() == origin.source()) {
            Some((_, members)) => *members |= 1 << lane,
            None => groups.push((origin, 1 << lane)),
        }
    }
    groups
}

pub(super) fn report(cx: &mut Cx, calls: &Calls, origins: &[(OriginId, Mask)], usage: &Use) {
    for &(origin, guilty) in origins {
        check::charge(cx, calls, Sort::Undefined(origin.source()), guilty, |cx, stack| {
            let (usage, access) = match *usage {
                Use::Address(access) => (Usage::Address, access),
                Use::Branch(kind, effect) => {
                    (Usage::Branch { effect: kind, stack: check::frames(cx, effect).to_vec() }, None)
                }
            };
            let origins = cx.launch.device.origins.lock();
            match origins.source(origin) {
                Some(Source::Shuffle { stack: shuffle, mask }) => {
                    let (mask, lane) = (Some(*mask), Some(origin.offset() as u32));
                    let mistake = MaskMistake::AbsentSource { mask, lane, used: stack.to_vec() };
                    Charge::new(Cause::WarpMask(mistake), shuffle.clone())
                }
                _ => Charge {
                    access,
                    ..Charge::new(Cause::Uninitialized { usage, origin: origins.describe(origin) }, stack)
                },
            }
        });
    }
    check::count_fault(cx);
}
