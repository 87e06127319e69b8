//! Asynchronous copies (PTX ISA, "cp.async" and "cp.async.bulk"). They are made at once, so only the race check
//! cares about waiting.

use host::AccessKind;
use ptx::{Instruction, Operand, Space, Type};

use super::mbarrier::{Barrier, each_barrier};
use super::runs::Runs;
use crate::check::Site;
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::race::{self, BarrierRole, Queue, Side, Wait};
use crate::run::lanes_where;
use crate::shared_layout::MOST_SHARED;

const BULK_ALIGNMENT: u32 = 16;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let is_bulk = mnemonic.has("bulk");
    let queue = if is_bulk { Queue::BulkCopies } else { Queue::Copies };
    if mnemonic.has("prefetch") || lower_group(lowering, instruction, queue) {
        return Ok(());
    }
    if mnemonic.has("arrive") {
        // Without `noinc`, the arrival is added to those expected just before it happens.
        let arrivals = Value::constant(mnemonic.has("noinc").into());
        return each_barrier(
            lowering,
            instruction,
            0,
            arrivals,
            None,
            BarrierRole::TracksCopies,
            Box::new(|place, count| Barrier::update(place, count, 0, false)),
        );
    }
    let ([to, from], [_, _, size, rest @ ..]) = (&mnemonic.spaces[..], instruction.operands.as_slice()) else {
        return unsupported("it needs two spaces, two addresses and a size");
    };
    let (to, from): (Space, Space) = (*to, *from);
    let align = match size {
        _ if is_bulk => BULK_ALIGNMENT,
        &Operand::Int(size @ (4 | 8 | 16)) => size as u32,
        _ => return unsupported("its size must be 4, 8 or 16"),
    };
    let (target, target_place) = lowering.access(instruction, 0, to, AccessKind::Write, align)?;
    let (source, source_place) = lowering.access(instruction, 1, from, AccessKind::Read, align)?;
    let total = lowering.input(size, Type::U32)?;
    let rest = if mnemonic.has("L2::cache_hint") { rest.split_last().map_or(rest, |(_, rest)| rest) } else { rest };
    let read = match rest.first() {
        Some(Operand::Address(..)) | None => total,
        Some(&(Operand::Reg(reg) | Operand::Not(reg))) if lowering.register(reg).class == Class::Predicate => {
            let ignores = lowering.input(&rest[0], Type::Pred)?;
            lowering.compute(super::select(Class::Narrow), &[Value::constant(0), total, ignores], Class::Narrow)
        }
        Some(size) => lowering.input(size, Type::U32)?,
    };
    lowering.emit(copy(target, source, queue), &[&target_place[..], &source_place, &[total, read]].concat(), &[]);
    if mnemonic.has("mbarrier::complete_tx::bytes") {
        let complete = |place, bytes: u64| Barrier::update(place, 0, bytes.wrapping_neg(), false);
        return each_barrier(lowering, instruction, 3, total, None, BarrierRole::TracksBulkCopy, Box::new(complete));
    }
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

/// The inputs are two addresses with their tags, the bytes to write, and how many of those come from the source.
fn copy(target: Site, source: Site, queue: Queue) -> Handler {
    Handler::new(move |cx, op| {
        let (active, mut pending) = (cx.mask, cx.mask);
        while pending != 0 {
            let size = |input: usize, lane| cx.registers.lane(op.ins[input], lane) as u32;
            let first = pending.trailing_zeros() as usize;
            // One byte more than shared memory has is reported like any larger size.
            let total = size(4, first).min(MOST_SHARED as u32 + 1);
            let read = total.min(size(5, first));
            let (mask, mut runs) = match queue {
                Queue::BulkCopies => (1 << first, Runs::for_one_lane(total as usize)),
                _ => {
                    (lanes_where(pending, |lane| total.min(size(5, lane)) == read), Runs::for_each_lane(total as usize))
                }
            };
            (cx.mask, pending) = (mask, pending & !mask);
            let (source, target) = (Site { size: read, ..source }, Site { size: total, ..target });
            let mut sides = [Side::default(), Side::default()];
            if read > 0 {
                let located = runs.read(cx, &source, [op.ins[2], op.ins[3]], op.instruction);
                sides[0] = Side::of(cx, &source, &located);
            }
            if total > 0 {
                let located = runs.write(cx, &target, [op.ins[0], op.ins[1]], op.instruction);
                sides[1] = Side::of(cx, &target, &located);
            }
            race::start(cx, queue, sides, op.instruction);
        }
        cx.mask = active;
    })
}
