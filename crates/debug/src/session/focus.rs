//! The thread and the frame that commands are about.

use super::{Goal, Session, Stop};
use crate::error::{Result, bail, error};
use crate::inspect::Kernel;
use crate::symbols::Frame;
use crate::wire::{Request, Stage, Thread};

#[derive(Clone, Default)]
pub struct Focus {
    pub thread: Thread,
    /// Outermost first. Empty if the thread has exited.
    pub(super) stack: Vec<Frame>,
    /// How many frames the user sees. The rest are inlined calls that have not begun.
    pub(super) shown: usize,
    /// Counts from the innermost that is shown.
    pub level: usize,
}

impl Focus {
    /// Selects the innermost frame in the user's own code.
    pub fn new(kernel: &Kernel, thread: Thread) -> Result<Focus> {
        let stack = kernel.stack(thread)?;
        let level = stack.iter().rev().position(|frame| frame.site.is_users).unwrap_or(0);
        Ok(Focus { thread, shown: stack.len(), stack, level })
    }

    /// Selects the innermost of so many frames.
    pub(super) fn showing(self, shown: usize) -> Focus {
        Focus { shown: shown.min(self.stack.len()), level: 0, ..self }
    }

    pub fn at_level(self, level: usize) -> Focus {
        Focus { level, ..self }
    }

    /// Outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.stack[..self.shown]
    }

    /// The selected frame, after its callers.
    pub fn selected(&self) -> &[Frame] {
        &self.stack[..self.shown.saturating_sub(self.level)]
    }
}

impl Session<'_> {
    pub fn focus(&self) -> Result<&Focus> {
        self.kernel()?;
        self.halted.as_ref().map(|halted| &halted.focus).ok_or_else(|| error!("No thread has the focus."))
    }

    pub fn set_focus(&mut self, focus: Focus) {
        self.last_focus = Some(focus.thread);
        self.halted.iter_mut().for_each(|halted| halted.focus = focus.clone());
    }

    pub fn select_frame(&mut self, level: usize) -> Result {
        let focus = self.focus()?.clone();
        if level >= focus.shown {
            bail!("No frame at level {level}.");
        }
        self.set_focus(focus.at_level(level));
        Ok(())
    }

    /// A thread at the same instruction as the focus is shown in the same way.
    pub fn view_of(&self, thread: Thread) -> Result<Focus> {
        let (old, new) = (self.focus()?, Focus::new(&*self.kernel()?, thread)?);
        let is_beside = old.stack.iter().map(|frame| frame.at).eq(new.stack.iter().map(|frame| frame.at));
        Ok(if is_beside { Focus { thread, ..old.clone() } } else { new })
    }

    /// Moves the focus. A block that has not started is first run to where the focus is, and then this returns `None`.
    pub fn switch_to(&mut self, thread: Thread) -> Result<Option<Stop>> {
        let (kernel, focus) = (self.kernel()?, self.focus()?);
        let block = kernel.block_name(thread.block);
        match (kernel.ask(&Request::Stage(thread.block))?, focus.stack.last()) {
            (Stage::Resident, _) => {
                let focus = self.view_of(thread)?;
                if focus.stack.is_empty() {
                    bail!("Thread {} of block {block} has exited.", kernel.thread_name(thread.index));
                }
                self.set_focus(focus);
                Ok(Some(Stop::Visited))
            }
            (Stage::NotStarted, Some(frame)) => self.pursue(Goal::Visit(thread, frame.at)).map(|()| None),
            (Stage::NotStarted, None) => bail!("Block {block} has not started."),
            (Stage::Finished, _) => {
                bail!("Block {block} has finished. To stop in it, give a breakpoint a condition on `blockIdx`.")
            }
            (Stage::Hidden, _) => {
                bail!("Other blocks cannot be shown in the middle of an instruction; `stepi` completes it.")
            }
        }
    }
}
