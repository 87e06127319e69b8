//! Streams, events and waits, as far as they order work.

use report::wire::Event;

use super::{Caller, Session};
use crate::order::{MOST_PENDING, Order};
use crate::{Handle, Queue, Wait, wording};

impl Session {
    pub fn stream_created(&mut self, context: Handle, stream: Handle, non_blocking: bool) {
        self.reorder(|order| order.stream_created(context, stream, non_blocking));
    }

    /// The queue's stream is a new non-blocking one, on which the driver runs a part of a graph.
    pub fn branch_created(&mut self, queue: Queue) {
        self.reorder(|order| order.branch_created(queue));
    }

    pub fn stream_destroyed(&mut self, stream: Handle) {
        self.reorder(|order| order.stream_destroyed(stream));
    }

    pub fn event_recorded(&mut self, event: Handle, queue: Queue) {
        self.reorder(|order| order.record(event, queue));
    }

    pub fn event_awaited(&mut self, queue: Queue, event: Handle) {
        self.reorder(|order| order.wait_for_event(queue, event));
    }

    pub fn event_destroyed(&mut self, event: Handle) {
        self.reorder(|order| order.event_destroyed(event));
    }

    /// The queue has been given something that races with nothing, such as a prefetch. In the legacy stream even that
    /// holds the blocking streams up.
    pub fn passed_through(&mut self, queue: Queue) {
        self.reorder(|order| order.pass_through(queue));
    }

    /// A function of the program's is about to be put into the queue.
    pub fn host_function(&mut self, queue: Queue) {
        self.reorder(|order| order.host_function(queue));
    }

    /// The queue is about to be given work that may wait for any stream or signal to any: a graph, a stream memory
    /// operation or a semaphore.
    pub fn opaque_work(&mut self, queue: Queue) {
        self.reorder(|order| order.opaque_work(queue));
    }

    /// The program's call lets it order streams in ways that cannot be followed, now or later.
    pub fn order_unknown(&mut self, caller: &dyn Caller) {
        if self.reorder(Order::abandon) {
            let message = format!("stream races are not checked after the program's call of `{}`", caller.name());
            self.sender.send(&Event::Note { message });
        }
    }

    /// The program has learnt that some work is complete.
    pub fn waited(&mut self, wait: Wait, caller: &dyn Caller) {
        for (id, source) in self.reorder(|order| order.waited(wait)) {
            if self.options.stream_races.others
                && let Some(address) = source.first_change(self.options.peek)
                && let Some(copy) = self.history.get(id)
            {
                self.report(wording::host_write(copy, address, self.memory.holding(address), caller));
            }
        }
    }

    /// Changes the order, if races are being checked, and passes on what that has ended or lost.
    pub(super) fn reorder<T: Default>(&mut self, change: impl FnOnce(&mut Order) -> T) -> T {
        if !self.options.checks.race {
            return T::default();
        }
        let had_lost_history = self.order.has_lost_history;
        let result = change(&mut self.order);
        if self.order.has_lost_history && !had_lost_history {
            let message = format!(
                "more than {MOST_PENDING} launches and copies were in flight, so stream races with the oldest of \
                 them were not checked"
            );
            self.sender.send(&Event::Note { message });
        }
        result
    }

    /// Comes after the engine has been given the work that may have listed them last.
    pub(super) fn retire_launches(&mut self) {
        if let Some(engine) = self.engine.as_mut().filter(|_| !self.order.retired.is_empty()) {
            engine.retire(&self.order.retired);
        }
        self.order.retired.clear();
    }
}
