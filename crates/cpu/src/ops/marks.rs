//! A kernel's marks on the regions of a pool (`include/warpgrind.h`). They apply to allocations and module variables.

use std::ops::Range;

use ptx::Mark;

use crate::check;
use crate::code::Op;
use crate::memory::{What, Window};
use crate::race::Watch;
use crate::run::Cx;

/// Carries out one lane's mark, and returns its pointer.
pub fn apply(cx: &mut Cx, op: &Op, lane: usize, mark: Mark) -> u64 {
    let start = cx.registers.lane(op.ins[0], lane);
    let size = op.ins.get(1).map_or(1, |&size| cx.registers.lane(size, lane));
    let device = &cx.launch.device;
    let object = device.map.read_recursive().find(start);
    let fits = |object: &Window| object.live && (1..=object.start + object.size - start).contains(&size);
    let Some(object) = object.filter(|object| fits(object) && device.options.checks.any()) else { return start };
    let (range, stack) = (start..start + size, check::source_stack(cx, op.instruction));
    let parts = &cx.launch.device.parts;
    match mark {
        Mark::Allocated if parts.allocate(object, range.clone(), stack.clone()) => {
            set_contents(cx, object, range, false)
        }
        Mark::Defined => set_contents(cx, object, range, true),
        Mark::Freed if !parts.free(start, stack) && parts.hit(object, start).what == What::Region => {
            check::bad_free(cx, op.instruction, lane, start)
        }
        Mark::Allocated | Mark::Freed => {}
    }
    start
}

fn set_contents(cx: &mut Cx, object: Window, range: Range<u64>, is_defined: bool) {
    let map = cx.launch.device.map.read_recursive();
    let Some((_, shadow)) = map.watched(range.start) else { return };
    let first = object.host + (range.start - object.start) as usize;
    let bytes = first..first + (range.end - range.start) as usize;
    if is_defined {
        return shadow.define(bytes);
    }
    // As with `malloc`, the allocator is trusted to order the region's last user before its next.
    if let Watch::Global(history) = &shadow.watch {
        history.forget(bytes.clone());
    }
    shadow.forget(bytes);
}
