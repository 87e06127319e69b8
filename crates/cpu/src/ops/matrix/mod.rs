//! Matrix instructions: `ldmatrix`, `stmatrix`, `movmatrix`, `mma`, `wmma` and `wgmma`.
//!
//! A warp holds a matrix as a *fragment* in each lane (`fragment`). One family moves fragments to and from memory, each
//! lane one line of it (`transfer`); the other multiplies (`product`, `warpgroup`, `sparse`). Both first wait until all their
//! lanes run together.

mod element;
mod fragment;
mod product;
mod sparse;
mod transfer;
mod warpgroup;

use host::{Cause, MaskMistake};
use ptx::{InstId, Instruction, Opcode};

use super::runs::{addresses, with_lanes};
use crate::check::{self, Charge, Sort};
use crate::code::{Handler, Op, Value};
use crate::lower::{Lowering, Result};
use crate::race::waits;
use crate::run::{Cx, Mask, WARPS, warp_mask, warps};
use crate::undefined::Flow;

/// How often lanes step aside for the rest of their warp or warpgroup before they stop expecting them.
const PATIENCE: u32 = 1 << 12;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    match instruction.opcode() {
        Opcode::Wgmma => warpgroup::lower(lowering, instruction),
        Opcode::Mma => product::lower(lowering, instruction),
        Opcode::Wmma if instruction.mnemonic.has("mma") => product::lower(lowering, instruction),
        Opcode::Wmma => transfer::lower_tile(lowering, instruction),
        _ => transfer::lower_rows(lowering, instruction),
    }
}

/// The threads that run an instruction together.
#[derive(Clone, Copy, PartialEq)]
enum Team {
    Warp,
    /// Four warps, which is a gang.
    Warpgroup,
}

/// Adds an operation that sees only whole warps.
fn emit(
    lowering: &mut Lowering,
    team: Team,
    ins: &[Value],
    outs: &[Value],
    run: impl Fn(&mut Cx, &Op) + Send + Sync + 'static,
) {
    let when_together = move |cx: &mut Cx, op: &Op| {
        if gather(cx, team, op.instruction) {
            run(cx, op);
        }
    };
    lowering.emit_waiting(Handler::new(when_together).with(Flow::Own), ins, outs);
}

/// Says whether the active lanes can go ahead. Those that are early step aside, and the others join them here.
fn gather(cx: &mut Cx, team: Team, at: InstId) -> bool {
    let (sync, gang) = (&cx.block.sync, cx.gang.index);
    let partial = warps(cx.mask).filter(|&(_, own)| own != u32::MAX);
    let split = partial.fold(0, |all, (warp, _)| all | Mask::from(u32::MAX) << (32 * warp));
    // A lane that waits at a barrier will not come. Another warp may, once that barrier completes.
    let late_lanes = split & sync.live(gang) & !sync.waiting(gang) & !cx.mask;
    let awaits_warps = team == Team::Warpgroup && sync.live(gang) & !split & !cx.mask != 0;
    if (late_lanes != 0 || awaits_warps) && cx.gang.deferrals < PATIENCE {
        cx.gang.deferrals += 1;
        cx.gang.yielded |= if team == Team::Warpgroup { cx.mask } else { cx.mask & split };
        cx.stalled = true;
        return false;
    }
    cx.gang.deferrals = 0;
    if late_lanes != 0 {
        let reason = "the lanes of a warp reach it by different paths, and never meet";
        cx.launch.give_up(cx.launch.kernel.unsupported(cx.gang.frames[cx.frame].function, at, reason));
    } else if split != 0 && cx.launch.races.is_some() {
        let absent = !warp_mask(cx.mask, split.trailing_zeros() as usize / 32);
        let cause = Cause::WarpMask(MaskMistake::NeverArrive { mask: u32::MAX, absent });
        check::charge(cx, &check::calls(cx, at), Sort::Mask, cx.mask & split, |_, stack| Charge::new(cause, stack));
    }
    true
}

/// A warp accesses a matrix as one, so that is ordered with what any of its lanes does before and after.
fn order_lanes(cx: &mut Cx) {
    if cx.launch.races.is_some() {
        warps(cx.mask).for_each(|(warp, own)| waits::warp_barrier(cx, cx.gang.index * WARPS + warp, u32::MAX, own));
    }
}
