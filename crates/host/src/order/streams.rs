//! What each stream and event is known to come after.

use rustc_hash::FxHashMap;

use super::clock::{Clock, Lane, Point};
use crate::Handle;

/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
/// Nobody says when a host thread ends, so beyond this many streams the idle per-thread ones are forgotten.
const MANY_STREAMS: usize = 256;

/// Where a call puts its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    /// The calling thread's.
    pub context: Handle,
    /// As in [`crate::Launch::stream`].
    pub stream: Handle,
    /// Tells the host's threads apart, and is never reused.
    pub thread: u64,
    /// Whether the work goes into a graph, and does not run now.
    pub captured: bool,
}

/// A stream as a report speaks of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamName {
    Legacy,
    PerThread,
    /// Counted from 1, in the order of their creation.
    Created {
        number: u64,
        non_blocking: bool,
    },
    /// One on which a part of a graph runs, apart from the rest.
    Branch,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Key {
    Legacy { context: Handle },
    PerThread { context: Handle, thread: u64 },
    Created(Handle),
}

#[derive(Debug)]
pub(super) struct Stream {
    pub lane: Lane,
    pub context: Handle,
    pub name: StreamName,
    /// The work that whatever comes next must wait for.
    pub clock: Clock,
}

/// How a context's legacy stream and its blocking streams wait for each other, and what it has been given in all.
#[derive(Debug, Default)]
struct Context {
    legacy: Clock,
    blocking: Clock,
    all: Clock,
}

#[derive(Debug, Default)]
pub(super) struct Streams {
    streams: FxHashMap<Key, Stream>,
    contexts: FxHashMap<Handle, Context>,
    pub events: FxHashMap<Handle, Clock>,
    lanes: Lane,
    created: u64,
    /// How many live streams are non-blocking.
    non_blocking: usize,
}

impl Streams {
    pub fn create(&mut self, context: Handle, stream: Handle, non_blocking: bool) {
        self.created += 1;
        self.non_blocking += usize::from(non_blocking);
        self.insert(Key::Created(stream), context, StreamName::Created { number: self.created, non_blocking });
    }

    pub fn create_branch(&mut self, queue: Queue) {
        self.non_blocking += 1;
        self.insert(Key::Created(queue.stream), queue.context, StreamName::Branch);
    }

    pub fn destroy(&mut self, stream: Handle) {
        if let Some(stream) = self.streams.remove(&Key::Created(stream)) {
            self.non_blocking -= usize::from(stream.is_non_blocking());
        }
    }

    pub fn open(&mut self, context: Handle) {
        self.contexts.entry(context).or_default();
    }

    pub fn close(&mut self, context: Handle) {
        self.streams.retain(|_, stream| stream.context != context);
        self.non_blocking = self.streams.values().filter(|stream| stream.is_non_blocking()).count();
        self.contexts.remove(&context);
    }

    /// Takes work that the host has waited for out of the clocks, which would otherwise grow with every new stream.
    pub fn finished(&mut self, done: &Clock) {
        let of_contexts = self.contexts.values_mut().flat_map(|own| [&mut own.legacy, &mut own.blocking, &mut own.all]);
        for clock in self.streams.values_mut().map(|stream| &mut stream.clock).chain(of_contexts) {
            clock.remove(done);
        }
        if self.streams.len() > MANY_STREAMS {
            self.streams.retain(|_, stream| stream.name != StreamName::PerThread || !stream.clock.is_empty());
        }
    }

    pub fn work_of(&self, context: Handle) -> Clock {
        self.contexts.get(&context).map(|context| context.all.clone()).unwrap_or_default()
    }

    pub fn name(&self, queue: Queue) -> StreamName {
        match key(queue) {
            Key::Legacy { .. } => StreamName::Legacy,
            Key::PerThread { .. } => StreamName::PerThread,
            created => self.streams.get(&created).map_or(StreamName::Unknown, |stream| stream.name),
        }
    }

    /// Whether all later work will wait for the queue's, as far as the streams that exist now go.
    pub fn holds_up_all(&self, queue: Queue) -> bool {
        let has_legacy = || self.streams.contains_key(&Key::Legacy { context: queue.context });
        let is_alone = || self.streams.len() == 1 + usize::from(has_legacy()) && self.streams.contains_key(&key(queue));
        self.non_blocking == 0 && self.contexts.len() <= 1 && (self.name(queue) == StreamName::Legacy || is_alone())
    }

    /// Puts an operation into a stream: it comes after `awaited`, and is itself the work at `tick`, if any.
    ///
    /// Work before `horizon` no longer matters. Returns `None` for a stream whose creation was not seen.
    pub fn enqueue(&mut self, queue: Queue, awaited: &Clock, tick: Option<u64>, horizon: u64) -> Option<&Stream> {
        let key = key(queue);
        if !matches!(key, Key::Created(_)) && !self.streams.contains_key(&key) {
            self.insert(key, queue.context, self.name(queue));
        }
        let stream = self.streams.get_mut(&key)?;
        let Context { legacy, blocking, all } = self.contexts.entry(stream.context).or_default();
        let default_rule = match stream.name {
            StreamName::Legacy => Some((blocking, legacy)),
            _ if stream.is_non_blocking() => None,
            _ => Some((legacy, blocking)),
        };
        let clock = &mut stream.clock;
        clock.join(awaited);
        default_rule.iter().for_each(|(before, _)| clock.join(before));
        tick.into_iter().for_each(|tick| clock.add(Point { lane: stream.lane, tick }));
        clock.retain(|point| point.tick >= horizon);
        for after in default_rule.map(|(_, after)| after).into_iter().chain([all]) {
            after.retain(|point| point.tick >= horizon);
            after.join(clock);
        }
        Some(stream)
    }

    fn insert(&mut self, key: Key, context: Handle, name: StreamName) {
        self.lanes += 1;
        self.contexts.entry(context).or_default();
        self.streams.insert(key, Stream { lane: self.lanes, context, name, clock: Clock::default() });
    }
}

impl Stream {
    fn is_non_blocking(&self) -> bool {
        matches!(self.name, StreamName::Created { non_blocking: true, .. } | StreamName::Branch)
    }
}

fn key(Queue { context, stream, thread, .. }: Queue) -> Key {
    match stream.0 {
        0 | LEGACY => Key::Legacy { context },
        PER_THREAD => Key::PerThread { context, thread },
        _ => Key::Created(stream),
    }
}
