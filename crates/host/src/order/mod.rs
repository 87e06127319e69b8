//! Which launches and transfers may run at the same time.
//!
//! Work is *pending* from its call until some host thread is known to have waited for it. Whatever is issued after
//! that comes after it, on any stream. Among pending work, each stream's vector clock says what its next piece waits
//! for: its own earlier work, the events that it was told to wait for, and what the legacy default stream's rule adds.
//! A new piece is *unordered* with the pending work that its clock does not cover.
//!
//! Every doubt is settled in favour of order, so a race can be missed but not invented:
//! - One thread's wait counts for all, since the threads may have told each other.
//! - A host function may tell the host that its stream has come that far, so it counts as a wait.
//! - A graph, a stream memory operation or a semaphore may order anything with anything. Nothing is judged from its
//!   call until the host has waited for it.

mod clock;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

pub use streams::Queue;
pub(crate) use streams::StreamName;

use self::clock::{Clock, Point};
use self::streams::Streams;
use crate::pinned::Snapshot;
use crate::{AccessKind, Footprint, Handle, Rows, Unordered, WorkId};

/// The most work that is remembered as pending.
pub(crate) const MOST_PENDING: usize = 512;

/// A program that has issued this much work is taken to have made the streams that it wants.
const SETTLED: u64 = 64;

/// What a host thread has waited for, or has been told is complete.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Stream(Queue),
    Event(Handle),
    Context(Handle),
    Everything,
}

#[derive(Debug)]
pub(crate) enum Task {
    Launch,
    Transfer {
        /// The sides that other work can reach.
        sides: [Option<Footprint>; 2],
        /// What a source in host memory held when the copy was issued.
        source: Option<Box<Snapshot>>,
    },
}

#[derive(Debug)]
struct Pending {
    id: WorkId,
    point: Point,
    task: Task,
}

#[derive(Debug, Default)]
pub(crate) struct Order {
    streams: Streams,
    ticks: u64,
    /// Oldest first.
    pending: VecDeque<Pending>,
    /// The unfinished work that may order anything.
    opaque: Clock,
    /// The unfinished work that may write any host memory, or tell the host how far the device has come.
    meddlers: Clock,
    /// Set once the program has used a means of ordering that has no stream.
    abandoned: bool,
    /// Whether work has been dropped since nothing was pending, and whether that may have hidden a race.
    has_dropped: bool,
    pub has_lost_history: bool,
    /// The launches that are no longer pending, for the engine to hear of.
    pub retired: Vec<WorkId>,
}

impl Order {
    pub fn stream_created(&mut self, context: Handle, stream: Handle, non_blocking: bool) {
        self.streams.create(context, stream, non_blocking);
    }

    pub fn branch_created(&mut self, queue: Queue) {
        self.streams.create_branch(queue);
    }

    pub fn stream_destroyed(&mut self, stream: Handle) {
        self.streams.destroy(stream);
    }

    pub fn event_destroyed(&mut self, event: Handle) {
        self.streams.events.remove(&event);
    }

    pub fn name(&self, queue: Queue) -> StreamName {
        self.streams.name(queue)
    }

    pub fn record(&mut self, event: Handle, queue: Queue) {
        if let Some(clock) = self.enqueue(queue, &Clock::default()) {
            self.streams.events.insert(event, clock);
        }
    }

    pub fn wait_for_event(&mut self, queue: Queue, event: Handle) {
        self.enqueue(queue, &self.streams.events.get(&event).cloned().unwrap_or_default());
    }

    pub fn pass_through(&mut self, queue: Queue) {
        self.enqueue(queue, &Clock::default());
    }

    /// Adds a launch or a transfer, and returns the pending work that it does not wait for.
    pub fn submit(&mut self, queue: Queue, id: WorkId, task: Task) -> Unordered {
        // Engines pay dearly to remember what a launch touches, so they do not for the sake of streams yet to come.
        let expects_streams = self.ticks < SETTLED && self.name(queue) != StreamName::Legacy;
        let may_be_listed = expects_streams || !self.streams.holds_up_all(queue);
        let Some((point, clock)) = self.tick(queue) else { return Unordered::default() };
        if !self.opaque.is_empty() {
            self.meddlers.add(point);
            return Unordered::default();
        }
        let mut unordered = Unordered { may_be_listed, ..Unordered::default() };
        for other in self.pending.iter().filter(|other| other.point.lane != point.lane && !clock.covers(other.point)) {
            match &other.task {
                Task::Launch => unordered.launches.push(other.id),
                Task::Transfer { sides, .. } => unordered.transfers.extend(sides.iter().flatten()),
            }
        }
        self.has_lost_history |= self.has_dropped && self.pending.front().is_some_and(|old| !clock.covers(old.point));
        if may_be_listed || !matches!(task, Task::Launch) {
            self.pending.push_back(Pending { id, point, task });
        }
        if self.pending.len() > MOST_PENDING
            && let Some(oldest) = self.pending.pop_front()
        {
            self.has_dropped = true;
            self.has_lost_history |= !clock.covers(oldest.point);
            self.forget(oldest);
        }
        unordered
    }

    /// Takes back a transfer that the driver refused.
    pub fn withdraw(&mut self, id: WorkId) {
        self.pending.retain(|pending| pending.id != id);
    }

    /// Whether pending work may write these rows of host memory, so that a change would not be the host's doing.
    pub fn may_write(&self, rows: &Rows) -> bool {
        let writes = |side: &Footprint| side.kind != AccessKind::Read && side.rows.meets(rows.hull()).is_some();
        !self.meddlers.is_empty() || self.pending.iter().any(|pending| pending.sides().any(writes))
    }

    /// Stops watching the sources of copies: those that meet `written`, or all.
    pub fn spoil_snapshots(&mut self, written: Option<&Rows>) {
        for pending in &mut self.pending {
            if let Task::Transfer { source, .. } = &mut pending.task {
                source.take_if(|source| written.is_none_or(|rows| rows.meets(source.rows.hull()).is_some()));
            }
        }
    }

    /// The queue has been given work that may write host memory, or signal through it.
    pub fn meddle(&mut self, queue: Queue) {
        if let Some((point, _)) = self.tick(queue) {
            self.spoil_snapshots(None);
            self.meddlers.add(point);
        }
    }

    pub fn host_function(&mut self, queue: Queue) {
        self.meddle(queue);
        if let Some(clock) = self.enqueue(queue, &Clock::default()) {
            self.finish(&clock);
        }
    }

    /// The queue has been given work that may order anything with anything.
    pub fn opaque_work(&mut self, queue: Queue) {
        if let Some((point, _)) = self.tick(queue) {
            self.opaque.add(point);
            self.meddlers.add(point);
            self.forget_all();
        }
    }

    /// Judges nothing from now on. Returns whether that is news.
    pub fn abandon(&mut self) -> bool {
        self.forget_all();
        !std::mem::replace(&mut self.abandoned, true)
    }

    /// New memory has taken the place of what transfers knew at these addresses.
    pub fn memory_replaced(&mut self, rows: &Rows) {
        self.pending.retain(|pending| pending.sides().all(|side| side.rows.meets(rows.hull()).is_none()));
    }

    /// Returns the watched copies that the wait has ended.
    pub fn waited(&mut self, wait: Wait) -> Vec<(WorkId, Box<Snapshot>)> {
        let clock = match wait {
            Wait::Stream(queue) => self.enqueue(queue, &Clock::default()).unwrap_or_default(),
            Wait::Event(event) => self.streams.events.get(&event).cloned().unwrap_or_default(),
            Wait::Context(context) => self.streams.work_of(context),
            Wait::Everything => {
                self.forget_all();
                Clock::default()
            }
        };
        self.opaque.remove(&clock);
        self.meddlers.remove(&clock);
        self.streams.finished(&clock);
        self.finish(&clock)
    }

    pub fn context_created(&mut self, context: Handle) {
        self.streams.open(context);
    }

    pub fn context_closing(&mut self, context: Handle) {
        self.waited(Wait::Context(context));
        self.streams.close(context);
    }

    fn finish(&mut self, clock: &Clock) -> Vec<(WorkId, Box<Snapshot>)> {
        let mut watched = Vec::new();
        self.pending.retain_mut(|pending| {
            let is_done = clock.covers(pending.point);
            match &mut pending.task {
                Task::Launch if is_done => self.retired.push(pending.id),
                Task::Transfer { source, .. } if is_done => watched.extend(source.take().map(|own| (pending.id, own))),
                _ => {}
            }
            !is_done
        });
        self.has_dropped &= !self.pending.is_empty();
        watched
    }

    /// Drops work that may still be running.
    fn forget(&mut self, pending: Pending) {
        match pending.task {
            Task::Launch => self.retired.push(pending.id),
            Task::Transfer { .. } => self.meddlers.add(pending.point),
        }
    }

    fn forget_all(&mut self) {
        std::mem::take(&mut self.pending).into_iter().for_each(|pending| self.forget(pending));
    }

    /// Adds a piece of work to a stream, and returns it with what it waits for.
    fn tick(&mut self, queue: Queue) -> Option<(Point, Clock)> {
        self.ticks += 1;
        let tick = self.ticks;
        self.advance(queue, &Clock::default(), Some(tick)).map(|(lane, clock)| (Point { lane, tick }, clock))
    }

    /// Adds an operation that is no work, and returns what it waits for.
    fn enqueue(&mut self, queue: Queue, awaited: &Clock) -> Option<Clock> {
        self.advance(queue, awaited, None).map(|(_, clock)| clock)
    }

    fn advance(&mut self, queue: Queue, awaited: &Clock, tick: Option<u64>) -> Option<(clock::Lane, Clock)> {
        if queue.captured || self.abandoned {
            return None;
        }
        let oldest =
            [self.pending.front().map(|pending| pending.point.tick), self.opaque.oldest(), self.meddlers.oldest()];
        let horizon = oldest.into_iter().flatten().fold(self.ticks, u64::min);
        let found =
            self.streams.enqueue(queue, awaited, tick, horizon).map(|stream| (stream.lane, stream.clock.clone()));
        if found.is_none() {
            // Nothing is known about this stream, so it may relay any order.
            self.forget_all();
        }
        found
    }
}

impl Pending {
    fn sides(&self) -> impl Iterator<Item = &Footprint> {
        let sides = if let Task::Transfer { sides, .. } = &self.task { &sides[..] } else { &[] };
        sides.iter().flatten()
    }
}
