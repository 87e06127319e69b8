//! Launches that the user's filters leave out, and the races between streams that the user has not asked about.

use std::sync::Arc;

use report::wire::FILTERED;

use super::{Caller, Session};
use crate::history::{What, Work};
use crate::{Action, Cause, Fault, Launch, Prepared, Queue, WorkId};

impl Session {
    /// Like [`Session::prepare`], for a launch that is to go unchecked. Follow the launch with
    /// [`Session::left_out`].
    ///
    /// If only the checked kernel will do, by the engine's judgement or with `needs_ptx`, that runs and its faults
    /// are dropped.
    pub fn leave_out(
        &mut self,
        launch: Launch,
        queue: Queue,
        kernel: &Arc<str>,
        needs_ptx: bool,
        caller: &dyn Caller,
    ) -> Prepared {
        self.program_goes_on();
        if let Some(prepared) = self.engine.as_mut().filter(|_| !needs_ptx).and_then(|engine| engine.skip(&launch)) {
            self.reorder(|order| order.meddle(queue));
            self.make_known(launch.arguments);
            return prepared;
        }
        let prepared = self.prepare(launch, queue, kernel, caller);
        if let Some(Work { what: What::Launch(record), .. }) = self.history.latest_mut() {
            record.is_left_out = true;
        }
        prepared
    }

    /// The driver has accepted such a launch. One that went into a graph has no queue.
    pub fn left_out(&mut self, prepared: &Prepared, queue: Option<Queue>, kernel: Arc<str>) {
        if let (Prepared::Replaced { .. }, Some(queue)) = (prepared, queue) {
            self.tell_of_write(queue, None, false);
        }
        self.count_unchecked_launch(kernel, FILTERED.to_owned());
    }

    pub(super) fn is_in_scope(&self, fault: &Fault) -> bool {
        let is_left_out = |id| self.history.get(id).and_then(Work::launch).is_some_and(|launch| launch.is_left_out);
        !is_left_out(fault.launch)
            && match fault.cause {
                Cause::StreamRace { other, .. } => !is_left_out(other) && self.wants_race([fault.launch, other]),
                _ => true,
            }
    }

    /// Allocations and frees take part in races only if those are wanted.
    pub(super) fn wants_race(&self, rivals: [WorkId; 2]) -> bool {
        let bounds_a_life = |work: &Work| matches!(work.what, What::Allocation(_) | What::Transfer(Action::Free(_), _));
        self.options.stream_races.others || rivals.iter().filter_map(|&id| self.history.get(id)).any(bounds_a_life)
    }
}
