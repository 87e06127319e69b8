//! Copies, memsets and stream-ordered frees as work: what the engine is told, and their place in stream order.

use super::{Caller, Session};
use crate::history::{What, Work};
use crate::order::Task;
use crate::pinned::Snapshot;
use crate::{AccessKind, Action, AllocationKind, Footprint, Queue, Rows, Transfer, Wait, WorkId, wording};

/// A copy or a memset, as the program asks for it.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// `None` for a memset, and for a CUDA array.
    pub from: Option<Side>,
    pub to: Option<Side>,
    pub queue: Queue,
    /// Whether the call is of the `Async` family.
    pub is_async: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub rows: Rows,
    /// As in [`crate::Span`].
    pub on_device: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Residence {
    Device,
    Managed,
    /// Registered memory too.
    Pinned,
    Pageable,
}

impl Session {
    /// Tells the engine of a transfer that has passed [`Session::check_transfer`], and judges it against the others.
    ///
    /// Returns `None` if it moves nothing, or if the driver is sure to refuse it.
    pub fn begin_transfer(&mut self, request: &Request, caller: &dyn Caller) -> Option<WorkId> {
        let Request { from, to, queue, .. } = *request;
        let checks = self.options.checks;
        if !(checks.uninit || checks.race) || [from, to].iter().flatten().any(|side| !side.rows.is_well_formed()) {
            return None;
        }
        if let Some(wait @ Wait::Everything) = self.completion(request) {
            self.waited(wait, caller);
        }
        let [source, target] = [from, to].map(|side| side.map(|side| self.residence(side)));
        let to_host = source == Some(Residence::Device) && target.is_some_and(Residence::is_host);
        let action = match (from, to) {
            (Some(from), Some(to)) => Action::Copy { from: from.rows, to: to.rows, to_host },
            (Some(from), None) => Action::Read(from.rows),
            (None, to) => Action::Fill(to?.rows),
        };
        if source.is_some_and(|source| source != Residence::Device) {
            self.unknown_to_device.clear();
        }
        if target == Some(Residence::Pinned) {
            self.order.spoil_snapshots(to.as_ref().map(|to| &to.rows));
        }
        let is_watched = checks.race && source == Some(Residence::Pinned) && self.completion(request).is_none();
        let watched = from.filter(|from| is_watched && !queue.captured && !self.order.may_write(&from.rows));
        let snapshot = watched.and_then(|from| Snapshot::take(from.rows, self.options.peek));
        // The call is done with pageable memory when it returns.
        let pageable = [(AccessKind::Read, source), (AccessKind::Write, target)];
        let is_shared = |kind| !pageable.contains(&(kind, Some(Residence::Pageable)));
        Some(self.submit(action, queue, is_shared, snapshot, caller))
    }

    /// The driver has accepted the transfer.
    pub fn end_transfer(&mut self, request: &Request, caller: &dyn Caller) {
        if let Some(wait) = self.completion(request) {
            self.waited(wait, caller);
        }
    }

    /// The transfer has failed, and that is reported. What it should have written counts as written.
    pub fn abandon_transfer(&mut self, request: &Request, id: Option<WorkId>) {
        id.into_iter().for_each(|id| self.order.withdraw(id));
        let target = request.to.and_then(|to| self.live(to.rows.start));
        if let Some(range) = target.map(|allocation| allocation.start..allocation.end()) {
            self.unseen_write(request.queue, Some(range));
        }
    }

    /// The allocation at `start` has been made in stream order. Other streams must wait for it, as for a write.
    pub fn allocated_in_stream(&mut self, start: u64, queue: Queue, caller: &dyn Caller) {
        let is_wanted = self.options.checks.race && self.options.stream_races.allocations;
        let Some(rows) = self.live(start).filter(|_| is_wanted).map(|own| Rows::linear(start..own.end())) else {
            return self.passed_through(queue);
        };
        let (what, stream) = (What::Allocation(caller.name()), self.order.name(queue));
        let id = self.history.add(Work { what, stream, stack: Some(caller.stack()) }, false);
        let sides = [Some(Footprint { transfer: id, kind: AccessKind::Write, rows }), None];
        self.reorder(|order| order.submit(queue, id, Task::Transfer { sides, source: None }));
    }

    /// The live allocation at `start` is about to be freed in stream order.
    pub fn freeing_in_stream(&mut self, start: u64, queue: Queue, caller: &dyn Caller) {
        let Some(allocation) = self.live(start).filter(|_| self.options.checks.race) else { return };
        if self.options.stream_races.frees {
            self.submit(Action::Free(Rows::linear(start..allocation.end())), queue, |_| true, None, caller);
        } else {
            self.passed_through(queue);
        }
    }

    fn submit(
        &mut self,
        action: Action,
        queue: Queue,
        is_shared: impl Fn(AccessKind) -> bool,
        source: Option<Snapshot>,
        caller: &dyn Caller,
    ) -> WorkId {
        let work = Work {
            what: What::Transfer(action, caller.name()),
            stream: self.order.name(queue),
            stack: Some(caller.stack()),
        };
        let id = self.history.add(work, queue.captured);
        let mut shared = action.sides().filter(|&(kind, _)| is_shared(kind));
        let sides = [(); 2].map(|()| shared.next().map(|(kind, rows)| Footprint { transfer: id, kind, rows }));
        let task = Task::Transfer { sides, source: source.map(Box::new) };
        let unordered = self.reorder(|order| order.submit(queue, id, task));
        for (own, other) in
            sides.iter().flatten().flat_map(|own| unordered.transfers.iter().map(move |other| (own, other)))
        {
            if (own.kind, other.kind) != (AccessKind::Read, AccessKind::Read)
                && self.wants_race([id, other.transfer])
                && let Some(bytes) = own.rows.overlap(&other.rows)
            {
                self.report(wording::transfer_race(own, other, bytes, self.known()));
            }
        }
        let Queue { context, stream, captured, .. } = queue;
        let transfer = Transfer { id, context, stream, captured, action, unordered: unordered.launches };
        self.tell_engine(|engine| engine.transfer(&transfer));
        self.retire_launches();
        id
    }

    /// What the host has waited for when the call returns, by "API synchronization behavior" in the driver's manual.
    ///
    /// Where the manual allows a synchronous call to return a little early, or does not promise that an asynchronous
    /// copy to pageable memory waits, the wait counts: working programs rely on both.
    fn completion(&self, &Request { from, to, queue, is_async }: &Request) -> Option<Wait> {
        let owners = [from, to].into_iter().flatten().filter_map(|side| self.live(side.rows.start));
        if !is_async && owners.filter(|owner| !owner.is_on_host()).any(|owner| owner.context != queue.context) {
            return Some(Wait::Everything);
        }
        let sides = [from, to].map(|side| side.map_or(Residence::Device, |side| self.residence(side)));
        let waits = match sides {
            [_, Residence::Pageable] => true,
            _ if is_async => sides.into_iter().all(Residence::is_host),
            _ => sides != [Residence::Device; 2],
        };
        waits.then_some(Wait::Stream(queue))
    }

    fn residence(&self, side: Side) -> Residence {
        match self.live(side.rows.start) {
            Some(allocation) if allocation.is_on_host() => Residence::Pinned,
            Some(allocation) if matches!(allocation.kind, AllocationKind::Managed | AllocationKind::HostPool) => {
                Residence::Managed
            }
            None if !side.on_device => Residence::Pageable,
            _ => Residence::Device,
        }
    }
}

impl Residence {
    fn is_host(self) -> bool {
        matches!(self, Self::Pinned | Self::Pageable)
    }
}
