//! Calls and returns. Lanes that call together get one frame.

use host::Cause;

use super::gang::Caller;
use super::{Cx, Mask, lanes_where};
use crate::code::{BlockId, Call, Callee, Code, End, Value};
use crate::memory::function_at;
use crate::{Error, check};

/// What a recursive call takes from the stack beyond its locals, at the least: its return address.
const CALL_BYTES: u64 = 8;

impl<'a> Cx<'a> {
    pub(super) fn call(&mut self, call: &Call, block: BlockId, mut mask: Mask) -> Result<(), Error> {
        let mut stopped = 0;
        while mask != 0 {
            let (callee, address) = match call.callee {
                Callee::Direct(function) => {
                    self.mask = mask;
                    (Some(self.launch.code(function)?), 0)
                }
                Callee::Indirect(pointer) => {
                    let target = |lane| self.gang.frames[self.frame].registers.lane(pointer, lane);
                    let address = target(mask.trailing_zeros() as usize);
                    self.mask = lanes_where(mask, |lane| target(lane) == address);
                    (self.function_at(address), address)
                }
            };
            mask &= !self.mask;
            let entered = match callee {
                Some(callee) => self.enter(callee, call, block)?,
                None => {
                    // An undefined pointer has been reported as that.
                    if let Callee::Indirect(pointer) = call.callee
                        && self.gang.frames[self.frame].registers.taints.lanes(pointer) & self.mask == 0
                    {
                        check::bad_call(self, call.instruction, address);
                    }
                    false
                }
            };
            if !entered {
                stopped |= self.mask;
            }
        }
        if stopped != 0 {
            self.exit(stopped);
        }
        Ok(())
    }

    fn function_at(&self, address: u64) -> Option<&'a Code> {
        self.launch.kernel.code(function_at(address)?)
    }

    /// Starts a callee for the lanes of `self.mask`, unless their stack overflows.
    fn enter(&mut self, callee: &Code, call: &Call, block: BlockId) -> Result<bool, Error> {
        let (caller, mask, frames) = (self.frame, self.mask, &self.gang.frames);
        // Drivers size the stack to fit the call graph; only recursion is held to the limit.
        let mut chain = std::iter::successors(Some(caller), |&frame| frames[frame].caller.map(|caller| caller.frame));
        let is_recursive = chain.any(|frame| frames[frame].function == callee.function);
        let needed =
            frames[caller].recursion_bytes + if is_recursive { u64::from(callee.fixed_size) + CALL_BYTES } else { 0 };
        if needed > self.launch.stack_limit {
            check::stop(self, call.instruction, Cause::StackOverflow { needed, limit: self.launch.stack_limit });
            return Ok(false);
        }
        self.gang.push_frame(
            self.launch,
            callee,
            mask,
            Some(Caller { frame: caller, block, instruction: call.instruction }),
            needed,
        )?;
        if let [below @ .., new] = self.gang.frames.as_mut_slice() {
            for (parameter, &argument) in callee.parameters.iter().zip(&call.arguments) {
                new.registers.receive(parameter.slot, &below[caller].registers, argument, mask, false);
            }
            below[caller].calling |= mask;
            below[caller].park(call.resume, mask);
        }
        Ok(true)
    }

    pub(super) fn return_from(&mut self, results: &[Value], mask: Mask) -> Result<(), Error> {
        let (below, above) = self.gang.frames.split_at_mut(self.frame);
        let own = &mut above[0];
        let Some(site) = own.caller else {
            self.exit(mask);
            return Ok(());
        };
        let caller = &mut below[site.frame];
        let blocks = &self.launch.code(caller.function)?.blocks;
        if let End::Call(call) = &blocks[site.block as usize].end {
            for (target, &result) in call.results.iter().zip(results) {
                let mut others = caller.groups.iter().filter(|group| group.1 & !mask != 0);
                let keep = others.any(|group| blocks[group.0 as usize].live.contains(target.slot));
                caller.registers.receive(target.slot, &own.registers, result, mask, keep);
            }
        }
        caller.calling &= !mask;
        own.lanes &= !mask;
        self.gang.drop_empty_frames(self.frame);
        Ok(())
    }
}
