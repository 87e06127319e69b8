//! `cp.async`. Copies are made at once, so only the race check cares about waiting.

use host::AccessKind;
use ptx::{Instruction, Operand, Space, Type};

use super::mbarrier::{Barrier, each_barrier};
use super::runs::Runs;
use crate::check::Site;
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::race::{self, BarrierRole, Queue, Side, Wait};
use crate::run::lanes_where;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    if lower_group(lowering, instruction, Queue::Copies) {
        return Ok(());
    }
    if mnemonic.has("arrive") {
        // Without `noinc`, the arrival is added to those expected just before it happens.
        let arrivals = Value::constant(mnemonic.has("noinc").into());
        return each_barrier(lowering, instruction, 0, arrivals, None, BarrierRole::TracksCopies, |place, count| {
            Barrier::update(place, count, 0, false)
        });
    }
    let ([to, from], [_, _, size, rest @ ..]) = (&mnemonic.spaces[..], instruction.operands.as_slice()) else {
        return unsupported("it needs two spaces, two addresses and a size");
    };
    let (to, from): (Space, Space) = (*to, *from);
    let align = match size {
        &Operand::Int(size @ (4 | 8 | 16)) => size as u32,
        _ => return unsupported("its size must be 4, 8 or 16"),
    };
    let (target, target_place) = lowering.access(instruction, 0, to, AccessKind::Write, align)?;
    let (source, source_place) = lowering.access(instruction, 1, from, AccessKind::Read, align)?;
    let total = lowering.input(size, Type::U32)?;
    let rest = if mnemonic.has("L2::cache_hint") { rest.split_last().map_or(rest, |(_, rest)| rest) } else { rest };
    let read = match rest.first() {
        None => total,
        Some(&(Operand::Reg(reg) | Operand::Not(reg))) if lowering.register(reg).class == Class::Predicate => {
            let ignores = lowering.input(&rest[0], Type::Pred)?;
            lowering.compute(super::select(Class::Narrow), &[Value::constant(0), total, ignores], Class::Narrow)
        }
        Some(size) => lowering.input(size, Type::U32)?,
    };
    lowering.emit(copy(target, source), &[&target_place[..], &source_place, &[read]].concat(), &[]);
    Ok(())
}

/// Lowers an instruction that commits a group or waits for groups, and says whether it is one.
pub fn lower_group(lowering: &mut Lowering, instruction: &Instruction, queue: Queue) -> bool {
    let Some(name) = instruction.mnemonic.which(&["commit_group", "wait_group", "wait_all"]) else { return false };
    let spared = instruction.operands.first().and_then(|count| count.constant_bits(Type::U32));
    let wait = Wait { queue, for_reads: instruction.mnemonic.has("read"), spared };
    match name {
        _ if lowering.kernel.races.is_none() => {}
        "commit_group" => lowering.emit(Handler::new(move |cx, _| race::commit(cx, queue)), &[], &[]),
        _ => lowering.emit(Handler::new(move |cx, _| race::wait(cx, wait)), &[], &[]),
    }
    true
}

/// The inputs are two addresses with their tags, and how many of the target's bytes come from the source.
fn copy(target: Site, source: Site) -> Handler {
    Handler::new(move |cx, op| {
        let (active, mut pending) = (cx.mask, cx.mask);
        while pending != 0 {
            let size = |lane| target.size.min(cx.registers.lane(op.ins[4], lane) as u32);
            let source = Site { size: size(pending.trailing_zeros() as usize), ..source };
            cx.mask = lanes_where(pending, |lane| size(lane) == source.size);
            pending &= !cx.mask;
            let (mut runs, is_watched) = (Runs::for_each_lane(target.size as usize), cx.launch.races.is_some());
            let located = (source.size > 0).then(|| runs.read(cx, &source, [op.ins[2], op.ins[3]], op.instruction));
            let read = located.filter(|_| is_watched).map(|located| Side::of(cx, &source, &located));
            let located = runs.write(cx, &target, [op.ins[0], op.ins[1]], op.instruction);
            if is_watched {
                let sides = [read.unwrap_or_default(), Side::of(cx, &target, &located)];
                race::start(cx, Queue::Copies, sides, op.instruction);
            }
        }
        cx.mask = active;
    })
}
