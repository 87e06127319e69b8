//! Where a step ends, in terms of source frames. The stub only knows instructions and real calls, so it is told which
//! instructions cannot be the end, and is sent on whenever it halts too early.

use std::ops::Range;

use ptx::FunctionId;

use crate::inspect::Kernel;
use crate::symbols::{Frame, Site};
use crate::wire::{Position, Step, Thread};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stride {
    Instruction {
        enters: bool,
    },
    Line {
        enters: bool,
    },
    /// To a later line, and so out of a loop.
    Forward,
    /// Until the frame returns.
    Out,
    /// To one of these instructions, or until the frame returns.
    To(Vec<Position>),
}

/// Stacks have their outermost frame first.
pub struct Stepper {
    pub thread: Thread,
    pub stride: Stride,
    /// The frame that steps, after its callers. Never empty.
    pub start: Vec<Frame>,
    /// What the stub was last told.
    pub latest: Option<Step>,
}

impl Stepper {
    /// If the step ends with this stack, how many of its frames to show. The rest are inlined calls that begin here.
    pub fn end(&self, now: &[Frame]) -> Option<usize> {
        let (top, shared) = (now.last()?, self.shared_frames(now));
        let in_users_code = now.iter().rposition(|frame| frame.site.is_users).map_or(now.len(), |level| level + 1);
        let has_returned = shared < self.start.len();
        let shown = match &self.stride {
            Stride::Instruction { .. } => {
                let own = self.start.last()?;
                (top.at != own.at || top.depth != own.depth).then_some(in_users_code)
            }
            Stride::To(targets) if targets.contains(&top.at) => Some(now.len()),
            Stride::Out | Stride::To(_) => has_returned.then_some(shared),
            _ if !top.routine.is_statement[top.at.instruction as usize] => None,
            Stride::Line { .. } | Stride::Forward => {
                let (old, new) = (&self.start[shared - 1].site, &now[shared - 1].site);
                let is_other = if self.stride == Stride::Forward && !has_returned {
                    new.line > old.line
                } else {
                    new.line != old.line
                };
                let is_new_line = (is_other || new.file != old.file) && self.may_stop_in(new);
                let callee = (shared..now.len()).find(|&level| self.enters() && self.may_stop_in(&now[level].site));
                is_new_line.then_some(shared).or(callee.map(|level| level + 1))
            }
        };
        Some(shown?.max(now.partition_point(|frame| frame.depth < top.depth) + 1))
    }

    /// What the stub is to do next, from a stack that is not the end.
    pub fn step(&self, kernel: &Kernel, now: &[Frame]) -> Option<Step> {
        let deepest = if self.enters() { usize::MAX } else { self.start[self.shared_frames(now) - 1].depth };
        let Frame { depth, at, routine, .. } = now.iter().rfind(|frame| frame.depth <= deepest)?;
        let mut stack = now[..now.partition_point(|frame| frame.depth < *depth)].to_vec();
        let (callers, mut quiet) = (stack.len(), Vec::<Range<u32>>::new());
        for instruction in 0..routine.sites.len() as u32 {
            stack.splice(callers.., kernel.symbols.frames_at(*depth, Position { instruction, ..*at }));
            match quiet.last_mut() {
                _ if instruction != at.instruction && self.end(&stack).is_some() => {}
                Some(run) if run.end == instruction => run.end += 1,
                _ => quiet.push(instruction..instruction + 1),
            }
        }
        let may_end_in = |&function: &u32| {
            let has_stop = || {
                kernel
                    .symbols
                    .routine(FunctionId(function))
                    .sites
                    .iter()
                    .flat_map(|all| all.iter())
                    .any(|site| self.may_stop_in(site))
            };
            self.enters() && (matches!(self.stride, Stride::Instruction { .. }) || has_stop())
        };
        let enters = kernel.launch.functions.iter().copied().filter(may_end_in).collect();
        Some(Step { thread: self.thread, depth: *depth, quiet, enters })
    }

    pub fn enters(&self) -> bool {
        matches!(self.stride, Stride::Instruction { enters: true } | Stride::Line { enters: true })
    }

    /// Libraries are stepped over, unless the step began in one.
    fn may_stop_in(&self, site: &Site) -> bool {
        site.is_users || site.line != 0 && self.start.last().is_some_and(|own| !own.site.is_users)
    }

    /// How many frames of the start are still there. The kernel's always is.
    pub fn shared_frames(&self, now: &[Frame]) -> usize {
        let is_same = |level: &usize| {
            let (old, new) = (&self.start[*level], &now[*level]);
            let has_same_caller =
                || self.start[level - 1].depth == old.depth || self.start[level - 1].at == now[level - 1].at;
            old.is_same_call(new) && has_same_caller()
        };
        1 + (1..self.start.len().min(now.len())).take_while(is_same).count()
    }
}
