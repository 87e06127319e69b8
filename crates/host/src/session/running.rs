//! Kernels that are still running: what they have found so far, and their end by `--timeout`.

use std::sync::Arc;
use std::time::Duration;

use report::Finding;
use report::wire::Bulletin;

use super::{Caller, Session, Stack};
use crate::history::{What, Work};
use crate::{Cause, Fault, Handle, Progress, wording};

/// A launch that has run for too long.
#[derive(Clone, Debug)]
pub struct Overdue {
    pub limit: Duration,
    /// Mangled, or `None` for a graph.
    pub kernel: Option<Arc<str>>,
    pub stack: Stack,
}

impl Overdue {
    /// For when the session cannot be had.
    pub fn finding(&self) -> Finding {
        wording::unplaced_timeout(self, "its threads could not be asked, since another call was waiting for it")
    }
}

impl Session {
    /// Posts the findings that nobody has collected, in case the process dies first. Makes no call to the driver.
    pub fn post_unfinished(&mut self, bulletin: &'static Bulletin) {
        let faults = self.engine.as_mut().map(|engine| engine.peek()).unwrap_or_default();
        let is_finding = |fault: &Fault| {
            !matches!(fault.cause, Cause::Breakpoint | Cause::Globalized { .. } | Cause::Halted)
                && self.is_in_scope(fault)
                && !self.is_consequence(fault)
        };
        let word = |fault: Fault| {
            let mut finding = wording::fault(&fault, self.known());
            self.offloading.tidy(&mut finding);
            finding
        };
        let faults = faults.into_iter().map(|fault| self.attribute(fault));
        let findings: Vec<Finding> = faults.filter(is_finding).map(word).collect();
        if findings.is_empty() {
            self.withdraw_unfinished();
        } else if self.posted.as_ref().is_none_or(|(_, posted)| *posted != findings) {
            bulletin.post_findings(&findings);
            self.posted = Some((bulletin, findings));
        }
    }

    pub(super) fn withdraw_unfinished(&mut self) {
        self.posted.take().inspect(|(bulletin, _)| bulletin.post_findings(&[]));
    }

    /// The mangled name of the kernel that was launched last.
    pub fn latest_kernel(&self) -> Option<Arc<str>> {
        self.history.latest_launch().map(|launch| launch.kernel.clone())
    }

    /// Has the context's running threads stop for good, and say where they are. They need a moment for that.
    pub fn halt(&mut self, context: Handle) {
        self.tell_engine(|engine| engine.halt(context));
    }

    /// Reports what the halted launch has found, and then where its threads are.
    pub fn time_out(&mut self, overdue: &Overdue, caller: &dyn Caller) {
        self.collect(Progress::Waited, caller);
        let is_its_own = |fault: &Fault| match self.history.get(fault.launch) {
            Some(Work { what: What::Launch(launch), .. }) => {
                launch.is_openmp || overdue.kernel.as_ref().is_none_or(|kernel| *kernel == launch.kernel)
            }
            _ => true,
        };
        let places: Vec<Fault> = self.halted.iter().filter(|fault| is_its_own(fault)).cloned().collect();
        let mut finding = wording::timeout(overdue, places, self.options.synchronous, self.known());
        self.offloading.tidy(&mut finding);
        self.send_unchecked();
        self.sender.finding(finding);
    }
}
