//! The instructions of clusters: their barrier, addresses in other blocks, and stores that tell an `mbarrier` there.

use ptx::{Instruction, Opcode, Space, Type};

use super::lanewise::scalar;
use super::{atomic, mbarrier, memory, simple, type_of};
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::{rank_of, space_of, with_rank};
use crate::race::{self, BarrierRole};
use crate::run::{LANES, lanes};

/// `barrier.cluster`. The cluster completes it between its blocks' turns.
pub fn barrier(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let arrive = Handler::new(|cx, _| {
        race::arrive_for_cluster(cx);
        cx.block.sync.arrive_for_cluster(cx.gang.index, cx.mask);
    });
    let wait = Handler::new(|cx, _| match cx.block.sync.wait_for_cluster(cx.gang.index, cx.mask) {
        true => race::pass_cluster_barrier(cx),
        false => cx.stalled = true,
    });
    match instruction.mnemonic.which(&["arrive", "wait"]) {
        Some("arrive") => lowering.emit(arrive, &[], &[]),
        Some(_) => lowering.emit_waiting(wait, &[], &[]),
        None => return unsupported("it must arrive or wait"),
    }
    Ok(())
}

/// `mapa` and `getctarank`.
pub fn address(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let ty = type_of(instruction)?;
    if instruction.opcode() == Opcode::Getctarank {
        return simple(lowering, instruction, scalar(|[address, ..]| rank_of(address).into()), Type::U32, &[ty]);
    }
    simple(lowering, instruction, scalar(|[address, rank, ..]| with_rank(address, rank as u32)), ty, &[ty, Type::U32])
}

/// An offset in shared memory as an address of the running block.
pub fn own_address(lowering: &mut Lowering, offset: u64) -> Value {
    if !lowering.kernel.spans_cluster {
        return Value::constant(offset);
    }
    let run = Handler::new(move |cx, op| cx.write_uniform(op.outs[0], offset.wrapping_add(cx.block.shared.origin)));
    lowering.with_purity(false, |lowering| lowering.compute(run, &[], Class::Wide))
}

/// `isspacep.shared`, which does not hold for another block's.
pub fn is_own() -> Handler {
    Handler::new(|cx, op| {
        let mut results = [0; LANES];
        for lane in lanes(cx.mask) {
            let address = cx.registers.lane(op.ins[0], lane);
            results[lane] = u64::from(space_of(address) == Space::Shared && rank_of(address) == cx.block.rank);
        }
        cx.write_lanes(op.outs[0], &results);
    })
}

/// `st.async` and `red.async`. They take effect at once.
pub fn asynchronous(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let size = type_of(instruction)?.size() * instruction.mnemonic.vector;
    if instruction.opcode() == Opcode::St {
        memory::lower(lowering, instruction)
    } else {
        atomic::lower(lowering, instruction)
    }?;
    mbarrier::each_barrier(
        lowering,
        instruction,
        2,
        Value::constant(size.into()),
        None,
        BarrierRole::Arrives,
        mbarrier::complete,
    )
}
