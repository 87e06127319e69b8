//! Undefined bytes that reach the host, and writes that make bytes defined behind the engine's back.

use std::ops::Range;

use super::Session;
use crate::history::What;
use crate::{Action, Origin, PADDING_LIMIT, Queue, UndefinedCopy, UndefinedRun, UnseenWrite, wording};

impl Session {
    /// The queue's next work writes `range`, or anything, in a way that no engine follows.
    pub fn unseen_write(&mut self, queue: Queue, range: Option<Range<u64>>) {
        if range.is_none() {
            self.unknown_to_device.clear();
        }
        self.tell_of_write(queue, range, false);
    }

    /// Another process or device may write the allocation at `address` from now on.
    pub fn exported(&mut self, queue: Queue, address: u64) {
        if let Some(range) = self.live(address).map(|allocation| allocation.start..allocation.end()) {
            self.tell_of_write(queue, Some(range), true);
        }
    }

    pub(super) fn tell_of_write(
        &mut self,
        Queue { context, stream, captured, .. }: Queue,
        range: Option<Range<u64>>,
        lasting: bool,
    ) {
        if let Some(engine) = self.engine.as_mut().filter(|_| self.options.checks.uninit) {
            engine.unseen_write(&UnseenWrite { context, stream, captured, range, lasting }, &self.unknown_to_device);
        }
    }

    pub(super) fn report_undefined_copy(&mut self, copy: &UndefinedCopy) {
        let Some(work) = self.history.get(copy.transfer) else { return };
        let What::Transfer(Action::Copy { from, .. }, _) = work.what else { return };
        let record = self.memory.holding(from.start);
        let is_padding = |run: &UndefinedRun| {
            let is_short = run.range.end - run.range.start < PADDING_LIMIT && run.range.start != from.start;
            is_short
                || record.and_then(|record| record.rows).is_some_and(|rows| rows.meets(run.range.clone()).is_none())
        };
        let news = copy.runs.iter().filter(|run| !self.follows_from_a_race(run.origin.as_ref()));
        let (computed, unwritten): (Vec<_>, Vec<_>) = news.partition(|run| run.computed);
        let runs = if !computed.is_empty() || self.may_have_lost_stores {
            computed
        } else {
            let may_follow_from_a_race = |run: &UndefinedRun| run.origin.is_none() && !self.racing_reads.is_empty();
            unwritten.into_iter().filter(|run| !is_padding(run) && !may_follow_from_a_race(run)).collect()
        };
        if !runs.is_empty() {
            self.report(wording::undefined_copy(work, &runs, record, self.known()));
        }
    }

    /// Whether the bits were undefined only because their load came too early, which has been reported.
    pub(super) fn follows_from_a_race(&self, origin: Option<&Origin>) -> bool {
        matches!(origin, Some(Origin::Memory { load, .. }) if self.racing_reads.contains(load))
    }
}
