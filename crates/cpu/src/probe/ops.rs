//! The operations that only an observed device has. Their first input is the instruction's guard.

use host::AccessKind;
use ptx::{RegId, Space};

use super::{Arrival, Hold, memory};
use crate::check::{self, Site};
use crate::code::{Handler, Op};
use crate::memory::space_of;
use crate::run::{Cx, Mask, lanes};
use crate::undefined::Flow;

fn guarded_lanes(cx: &Cx, op: &Op) -> Mask {
    cx.mask & cx.registers.predicate(op.ins[0])
}

/// Comes before every instruction.
pub fn probe(is_breakpoint: bool, is_exit: bool) -> Handler {
    let run = Handler::new(move |cx, op| {
        let leash = &mut cx.gang.leash;
        let fresh = cx.mask & !leash.passing;
        (leash.passing, leash.latest, leash.time) = (leash.passing & !cx.mask, op.instruction.0, leash.time + 1);
        let frame = &mut cx.gang.frames[cx.frame];
        frame.trail.get_or_insert_default().arrivals.set(op.instruction.index(), cx.mask, leash.time);
        let at = (frame.function, op.instruction);

        let Some(mut probe) = cx.worker.probe.take() else { return };
        probe.replaced.clear();
        let acting = fresh & guarded_lanes(cx, op);
        let (is_breakpoint, is_exit) = (is_breakpoint && acting != 0, is_exit && acting == fresh);
        let lanes = if is_breakpoint { acting } else { fresh };
        let arrival = Arrival { cx, lanes, at, is_breakpoint, is_exit };
        let hold = if fresh == 0 { Hold::No } else { probe.observer.arriving(&arrival) };
        cx.worker.probe = Some(probe);
        if hold != Hold::No {
            cx.gang.leash.passing |= if hold == Hold::Inside { cx.mask } else { cx.mask & !fresh };
            (cx.gang.leash.held, cx.gang.yielded, cx.stalled) = (Mask::MAX, Mask::MAX, true);
        }
    });
    run.with(Flow::Own)
}

/// Follows an instruction that writes these registers.
pub fn written(registers: Vec<RegId>) -> Handler {
    let run = Handler::new(move |cx, op| {
        let (lanes, time) = (guarded_lanes(cx, op), cx.gang.leash.time);
        let trail = cx.gang.frames[cx.frame].trail.get_or_insert_default();
        registers.iter().filter(|_| lanes != 0).for_each(|reg| trail.writes.set(reg.index(), lanes, time));
    });
    run.with(Flow::Own)
}

/// Comes before an access of at most `reach` bytes. The second input is the address.
pub fn access(site: Site, reach: u64) -> Handler {
    let run = Handler::new(move |cx, op| {
        let Some(mut probe) = cx.worker.probe.take() else { return };
        for lane in lanes(guarded_lanes(cx, op)) {
            let address = check::generic_address(cx, &site, op.ins[1], lane);
            probe.observer.accessing(cx.thread(lane), site.kind, address, reach);
            // The race check judges a store while it carries it out.
            if site.kind != AccessKind::Read && cx.launch.races.is_some() && space_of(address) != Space::Local {
                probe.replaced.push((address, memory::read(cx, lane, address, site.size.into())));
            }
        }
        cx.worker.probe = Some(probe);
    });
    run.with(Flow::Own)
}
