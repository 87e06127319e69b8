//! Control flow within a gang.
//!
//! Lanes that part ways wait in *groups*, one for each basic block. The deepest frame's lowest block runs first,
//! and blocks are ordered so that this brings lanes together wherever their paths join. A group that keeps
//! looping steps aside for the others, so lanes make independent progress and spin locks work.

use ptx::FunctionId;

use super::{Cx, Mask, lanes};
use crate::check::Calls;
use crate::code::{BasicBlock, BlockId, Callee, Code, End, Op, Value};
use crate::race::waits;
use crate::{Error, check, undefined};

/// How many loop iterations a group gets before it steps aside. One that polls counts as `POLL_COST`.
const FUEL: u32 = 1 << 16;
const POLL_COST: u32 = FUEL / 8;

impl Cx<'_> {
    /// Runs the gang until every lane has exited, waits or has stepped aside. Says whether anything ran.
    pub(super) fn run_gang(&mut self) -> Result<bool, Error> {
        let mut ran = false;
        let mut fuel;
        (fuel, self.polled) = self.gang.leash.progress.take().unwrap_or((FUEL, false));
        loop {
            let waiting = self.gang.yielded | self.block.sync.waiting(self.gang.index);
            let mut frames = self.gang.frames.iter().enumerate().rev();
            let Some((frame, group)) = frames.find_map(|(index, frame)| Some((index, frame.first_ready(waiting)?)))
            else {
                self.gang.leash.progress = (self.gang.leash.held != 0).then_some((fuel, self.polled));
                return Ok(ran);
            };
            ran = true;
            self.frame = frame;
            let own = &mut self.gang.frames[frame];
            let code = self.launch.code(own.function)?;
            let (block, all) = own.groups[group];
            let mask = all & !(waiting | own.calling);
            if mask == all {
                own.groups.remove(group);
            } else {
                own.groups[group].1 &= !mask;
            }
            self.protected.clear();
            own.groups.iter().for_each(|&(block, _)| self.protected.add(&code.blocks[block as usize].live));
            let next_waiting = own.first_ready(waiting).map_or(BlockId::MAX, |group| own.groups[group].0);

            std::mem::swap(&mut self.registers, &mut own.registers);
            if !code.setup.is_empty() && self.registers.set_up_for != self.launch.number {
                self.set_up(code, mask);
            }
            let stopped_in = self.run_group(code, block, mask, next_waiting, &mut fuel);
            std::mem::swap(&mut self.registers, &mut self.gang.frames[frame].registers);
            if let Some(block) = stopped_in {
                self.leave(code, block, mask)?;
            }
        }
    }

    /// A frame's first group has all its lanes, and so every register to itself.
    fn set_up(&mut self, code: &Code, mask: Mask) {
        (self.mask, self.guarded, self.registers.set_up_for) = (mask, false, self.launch.number);
        code.setup.iter().for_each(|op| op.run.call(self, op));
    }

    /// Follows a group from block to block while it stays together and first in line. Then it either parks the
    /// lanes, or returns the block whose end changes frames.
    #[inline(always)]
    fn run_group(
        &mut self,
        code: &Code,
        mut at: BlockId,
        mask: Mask,
        next_waiting: BlockId,
        fuel: &mut u32,
    ) -> Option<BlockId> {
        loop {
            let block = &code.blocks[at as usize];
            if self.gang.choosing & mask != 0 {
                self.rejoin(code, Some(at), mask);
            }
            let has_run = if self.is_thorough {
                self.run_ops::<true>(code, block, mask)
            } else {
                self.run_ops::<false>(code, block, mask)
            };
            if !has_run {
                self.gang.frames[self.frame].park(at, mask);
                return None;
            }
            if self.registers.taints.any() || self.gang.choosing & mask != 0 {
                self.check_end(code, &block.end);
            }
            let next = match block.end {
                End::Jump(next) => next,
                End::Branch { condition, taken, otherwise, .. } => match self.registers.predicate(condition) & mask {
                    0 => otherwise,
                    some if some == mask => taken,
                    some => {
                        self.go(at, taken, some, fuel);
                        self.go(at, otherwise, mask & !some, fuel);
                        return None;
                    }
                },
                End::Switch { index, ref targets, .. } => {
                    for lane in lanes(mask) {
                        let choice = (self.registers.lane(index, lane) as u32 as usize).min(targets.len() - 1);
                        self.go(at, targets[choice], 1 << lane, fuel);
                    }
                    return None;
                }
                _ => return Some(at),
            };
            if next >= next_waiting || next <= at && *fuel <= POLL_COST {
                self.go(at, next, mask, fuel);
                return None;
            }
            if next <= at {
                *fuel -= self.iteration_cost();
            }
            at = next;
        }
    }

    /// Says whether the block ran, and did not have to wait.
    #[inline(always)]
    fn run_ops<const THOROUGH: bool>(&mut self, code: &Code, block: &BasicBlock, mask: Mask) -> bool {
        (self.mask, self.guarded) = (mask, false);
        let mut may_stall = block.waits;
        for op in &block.ops {
            match op.guard {
                None => self.run_op::<THOROUGH>(op),
                Some(guard) if !THOROUGH || self.registers.taints.lanes(guard) & mask == 0 => {
                    self.run_guarded::<THOROUGH>(op, guard)
                }
                Some(guard) => self.guess(code, op, guard, |cx| cx.run_guarded::<true>(op, guard)),
            }
            if std::mem::take(&mut may_stall) && std::mem::take(&mut self.stalled) {
                return false;
            }
        }
        true
    }

    #[inline(always)]
    fn run_op<const THOROUGH: bool>(&mut self, op: &Op) {
        if THOROUGH && self.registers.taints.any() {
            self.propagate(op);
        }
        op.run.call(self, op);
    }

    #[inline(always)]
    fn run_guarded<const THOROUGH: bool>(&mut self, op: &Op, guard: Value) {
        let mask = self.mask;
        self.mask &= self.registers.predicate(guard);
        if self.mask != 0 {
            self.guarded = self.mask != mask;
            self.run_op::<THOROUGH>(op);
        }
        (self.mask, self.guarded) = (mask, false);
    }

    /// Looks for undefined bits in what decides where the active lanes go next.
    #[inline(always)]
    fn check_end(&mut self, code: &Code, end: &End) {
        let is_tainted = |value: Value| self.registers.taints.lanes(value) & self.mask != 0;
        match *end {
            End::Branch { condition, otherwise, instruction, .. } if is_tainted(condition) => {
                self.branch_on(code, condition, instruction, otherwise);
            }
            End::Switch { index, instruction, .. } if is_tainted(index) => self.branch_on(code, index, instruction, 0),
            End::Return(_) => self.rejoin(code, None, self.mask),
            End::Call(ref call) => {
                if let Callee::Indirect(pointer) = call.callee {
                    undefined::report_address(self, pointer, None, call.instruction);
                }
            }
            _ => {}
        }
    }

    fn iteration_cost(&mut self) -> u32 {
        let polled = std::mem::take(&mut self.polled);
        self.block.polled |= polled;
        if polled { POLL_COST } else { 1 }
    }

    /// Parks lanes at the block that they branch to.
    fn go(&mut self, from: BlockId, to: BlockId, mask: Mask, fuel: &mut u32) {
        if to <= from {
            *fuel = fuel.saturating_sub(self.iteration_cost());
            if *fuel == 0 {
                self.gang.yielded |= mask;
                *fuel = FUEL;
            }
        }
        self.gang.frames[self.frame].park(to, mask);
    }

    /// Carries out the end of a block that calls, returns or stops.
    fn leave(&mut self, code: &Code, block: BlockId, mask: Mask) -> Result<(), Error> {
        match &code.blocks[block as usize].end {
            End::Call(call) => return self.call(call, block, mask),
            End::Return(results) => return self.return_from(results, mask),
            End::Fail(at, reason) => return Err(self.launch.kernel.unsupported(code.function, *at, reason)),
            End::Trap(instruction) => {
                check::trap(self, *instruction, None);
                self.exit(mask);
            }
            End::Exit | End::Jump(_) | End::Branch { .. } | End::Switch { .. } => self.exit(mask),
        }
        Ok(())
    }

    pub(super) fn exit(&mut self, mask: Mask) {
        for frame in &mut self.gang.frames {
            frame.lanes &= !mask;
            frame.calling &= !mask;
            frame.groups.retain_mut(|(_, lanes)| {
                *lanes &= !mask;
                *lanes != 0
            });
        }
        self.gang.choosing &= !mask;
        self.gang.drop_empty_frames(0);
        self.block.sync.exit(self.gang.index, mask);
        waits::catch_up(self);
    }

    /// Where lanes that wait are, while the gang is not running.
    pub fn parked_at(&self, mask: Mask) -> Vec<(Calls, Mask)> {
        let groups = self.gang.frames.iter().enumerate().flat_map(|(index, frame)| {
            frame
                .groups
                .iter()
                .map(move |&(block, lanes)| (index, frame.function, block, lanes & mask & !frame.calling))
        });
        let place = |(frame, function, block, lanes): (usize, FunctionId, BlockId, Mask)| {
            let first = self.launch.kernel.code(function)?.blocks[block as usize].ops.first().filter(|_| lanes != 0)?;
            Some((check::calls_in(self, frame, first.instruction), lanes))
        };
        groups.filter_map(place).collect()
    }
}
