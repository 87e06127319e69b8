//! Stream capture: while it lasts, work that is put into its streams becomes nodes, and events become edges.
//!
//! A call that the programming guide forbids during a capture fails and invalidates it, as on hardware.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use host::{DriverError, Handle};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, Graphs, Operation, here, invalid, with_graphs};
use crate::abi::{Dependencies, EdgeData, Entry, In, Out, Stream, entries};
use crate::caller;
use crate::driver::{state, stream};
use crate::error::{self, ILLEGAL_STATE, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuStreamBeginCapture => |stream| begin(stream, None, GLOBAL),
    cuStreamBeginCapture_v2 => |stream, mode| begin(stream, None, mode),
    cuStreamBeginCaptureToGraph =>
        |stream, graph, after: Dependencies, mode| begin(stream, Some((graph, after.read()?)), mode),
    cuStreamEndCapture => end,
    cuStreamIsCapturing =>
        |stream, status| info(stream, status, Out::NULL, Out::NULL, Out::NULL, EdgeData(Out::NULL), Out::NULL),
    cuStreamGetCaptureInfo =>
        |stream, status, id| info(stream, status, id, Out::NULL, Out::NULL, EdgeData(Out::NULL), Out::NULL),
    cuStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v3 => info,
    cuStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies_v2 => update_dependencies,
    cuThreadExchangeStreamCaptureMode => |mode: Out<u32>| mode.set(MODE.replace(mode.get()?)),
];

/// `CUstreamCaptureMode`.
const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;
/// `CUstreamCaptureStatus`.
const NOT_CAPTURING: u32 = 0;
const ACTIVE: u32 = 1;
const INVALIDATED: u32 = 2;
/// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`, `CU_EVENT_RECORD_EXTERNAL` and `CU_EVENT_WAIT_EXTERNAL`.
const SET: u32 = 1;
const EXTERNAL: u32 = 1;
/// `CU_STREAM_PER_THREAD`. Below it are the two names of the legacy stream.
const PER_THREAD: usize = 2;

/// How many captures there are, so that ordinary work need not lock anything.
static COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local!(static MODE: Cell<u32> = const { Cell::new(GLOBAL) });

/// A stream, with its thread if it is that thread's own.
type Key = (Handle, libc::pthread_t);

#[derive(Default)]
pub(super) struct Captures {
    /// By an id that is never reused.
    open: FxHashMap<Handle, Capture>,
    streams: FxHashMap<Key, Member>,
    /// Those that were last recorded in a capture that is open: its id, and the nodes that they stand for.
    events: FxHashMap<Handle, (Handle, Vec<Handle>)>,
}

struct Capture {
    graph: Handle,
    owns_graph: bool,
    origin: Key,
    thread: libc::pthread_t,
    mode: u32,
    is_valid: bool,
}

struct Member {
    capture: Handle,
    is_blocking: bool,
    /// What the stream's next node depends on, and default edge data for the program to read.
    frontier: Vec<Handle>,
    edge_data: Vec<u64>,
}

fn thread() -> libc::pthread_t {
    // SAFETY: a query with no precondition.
    unsafe { libc::pthread_self() }
}

fn key(stream: Handle) -> Key {
    (stream, if stream.0 == PER_THREAD { thread() } else { 0 })
}

/// Does `work` only if there is a capture.
fn if_any<T: Default>(work: impl FnOnce(&mut Graphs) -> Result<T>) -> Result<T> {
    if COUNT.load(Relaxed) == 0 { Ok(T::default()) } else { with_graphs(work) }
}

impl Captures {
    /// Fails with `error` if it `spoils` any capture, by its id.
    fn spoil(&mut self, spoils: impl Fn(Handle, &Capture) -> bool, error: DriverError, reason: &str) -> Result {
        let spoilt = self.open.iter_mut().filter(|(id, capture)| spoils(**id, capture));
        let count = spoilt.map(|(_, capture)| capture.is_valid = false).count();
        if count == 0 { Ok(()) } else { Err(caller::because(error, reason)) }
    }

    /// The id of the capture that work in this stream goes into.
    fn receiving(&mut self, stream: Handle) -> Result<Option<Handle>> {
        if stream.0 < PER_THREAD {
            let blocked: Vec<_> = self.streams.values().filter(|own| own.is_blocking).map(|own| own.capture).collect();
            let reason = "the default stream would wait for a blocking stream that is being captured";
            self.spoil(|id, _| blocked.contains(&id), error::CAPTURE_IMPLICIT, reason)?;
        }
        match self.streams.get(&key(stream)).map(|member| member.capture) {
            // The call that invalidated it is the finding.
            Some(id) if !self.open[&id].is_valid => Err(caller::reported(error::CAPTURE_INVALIDATED)),
            capture => Ok(capture),
        }
    }

    /// Makes the stream part of the capture, and its next node depend on these too.
    fn join(&mut self, stream: Handle, capture: Handle, nodes: Vec<Handle>) -> Result {
        let is_blocking = stream::is_blocking(stream)?;
        let fresh = Member { capture, is_blocking, frontier: Vec::new(), edge_data: Vec::new() };
        let frontier = &mut self.streams.entry(key(stream)).or_insert(fresh).frontier;
        for node in nodes {
            frontier.extend((!frontier.contains(&node)).then_some(node));
        }
        Ok(())
    }

    fn take_frontier(&mut self, stream: Handle) -> Vec<Handle> {
        self.streams.get_mut(&key(stream)).map(|member| std::mem::take(&mut member.frontier)).unwrap_or_default()
    }
}

/// If the stream is being captured, adds the operation as a node and returns true. If not, the caller does the work.
pub fn defer(stream: Handle, operation: impl FnOnce() -> Result<Operation>) -> Result<bool> {
    stream::check(stream)?;
    if if_any(|all| all.captures.receiving(stream))?.is_none() {
        return Ok(false);
    }
    let (operation, site) = (operation()?, here());
    with_graphs(|all| {
        let id = all.captures.receiving(stream)?.ok_or(ILLEGAL_STATE)?;
        let after = all.captures.take_frontier(stream);
        let node = all.add(all.captures.open[&id].graph, after, operation, site)?;
        all.captures.join(stream, id, vec![node]).map(|()| true)
    })
}

/// Returns whether the record has been captured, and so does not happen now.
pub fn record(event: Handle, stream: Handle, flags: u32) -> Result<bool> {
    if flags & EXTERNAL != 0 && defer(stream, || Ok(Operation::Record(event)))? {
        return Ok(true);
    }
    if_any(|Graphs { captures, .. }| {
        match captures.receiving(stream)? {
            Some(id) => captures.events.insert(event, (id, captures.streams[&key(stream)].frontier.clone())),
            None => captures.events.remove(&event),
        };
        Ok(captures.events.contains_key(&event))
    })
}

pub fn wait_for_event(stream: Handle, event: Handle, flags: u32, was_recorded: bool) -> Result {
    if flags & EXTERNAL != 0 && defer(stream, || Ok(Operation::Wait(event)))? {
        return Ok(());
    }
    if_any(|Graphs { captures, .. }| match (captures.receiving(stream)?, captures.events.get(&event).cloned()) {
        (Some(own), Some((theirs, _))) if own != theirs => {
            captures.spoil(|id, _| id == own || id == theirs, error::CAPTURE_MERGE, "the event is of another capture")
        }
        (_, Some((theirs, _))) if stream.0 < PER_THREAD => {
            captures.spoil(|id, _| id == theirs, error::CAPTURE_IMPLICIT, "the default stream cannot join a capture")
        }
        (_, Some((theirs, nodes))) => captures.join(stream, theirs, nodes),
        (Some(own), None) if was_recorded => {
            let reason = "the event was recorded outside the capture; pass `cudaEventWaitExternal`";
            captures.spoil(|id, _| id == own, error::CAPTURE_ISOLATION, reason)
        }
        (_, None) => Ok(()),
    })
}

/// For a call that cannot be captured.
pub fn forbid(stream: Handle, reason: &str) -> Result {
    if_any(|Graphs { captures, .. }| {
        let own = captures.receiving(stream)?;
        captures.spoil(|id, _| Some(id) == own, error::CAPTURE_UNSUPPORTED, reason)
    })
}

/// For a call that waits for a stream, or for all.
pub fn forbid_waiting(stream: Option<Handle>) -> Result {
    let reason = "captured work does not run until its graph is launched, so it cannot be waited for";
    let all = || if_any(|all| all.captures.spoil(|_, _| true, error::CAPTURE_UNSUPPORTED, reason));
    stream.map_or_else(all, |stream| forbid(stream, reason))
}

pub fn forbid_waiting_for_event(event: Handle) -> Result {
    if_any(|Graphs { captures, .. }| {
        let own = captures.events.get(&event).map(|(id, _)| *id);
        captures.spoil(|id, _| Some(id) == own, error::CAPTURED_EVENT, "the event was recorded in a capture")
    })
}

/// Whether an allocation is allowed depends on the modes of the thread and of each capture.
pub fn forbid_allocation() -> Result {
    let forbids = |_, capture: &Capture| match MODE.get() {
        RELAXED => false,
        _ if capture.thread == thread() => capture.mode != RELAXED,
        mode => mode == GLOBAL && capture.mode == GLOBAL,
    };
    let reason = "a stream is being captured; allocate before the capture, or use `cudaMallocAsync`";
    if_any(|all| all.captures.spoil(forbids, error::CAPTURE_UNSUPPORTED, reason))
}

fn begin(Stream(stream): Stream, into: Option<(Handle, Vec<Handle>)>, mode: u32) -> Result {
    stream::check(stream)?;
    with_graphs(|all| {
        if stream.0 < PER_THREAD {
            return Err(caller::because(error::CAPTURE_UNSUPPORTED, "the legacy default stream cannot be captured"));
        } else if all.captures.streams.contains_key(&key(stream)) {
            return Err(caller::because(ILLEGAL_STATE, "the stream is being captured already"));
        } else if mode > RELAXED {
            return Err(invalid("there is no such capture mode"));
        }
        let (owns_graph, id) = (into.is_none(), state().new_handle());
        let (graph, after) = into.unwrap_or_else(|| (all.insert(Graph::default()), Vec::new()));
        all.graph(graph)?;
        all.check_members(graph, &after)?;
        all.captures.join(stream, id, after)?;
        let capture = Capture { graph, owns_graph, origin: key(stream), thread: thread(), mode, is_valid: true };
        all.captures.open.insert(id, capture);
        COUNT.fetch_add(1, Relaxed);
        Ok(())
    })
}

fn end(Stream(stream): Stream, out: Out<Handle>) -> Result {
    out.offer(Handle(0));
    with_graphs(|all| {
        let captures = &mut all.captures;
        let not_capturing = || caller::because(ILLEGAL_STATE, "the stream is not being captured");
        let id = captures.streams.get(&key(stream)).ok_or_else(not_capturing)?.capture;
        let is_elsewhere = |own: &Capture| own.mode != RELAXED && own.thread != thread();
        let (other_stream, other_thread) = ("the capture began in another stream", "another thread began the capture");
        captures.spoil(|at, own| at == id && own.origin != key(stream), error::CAPTURE_UNMATCHED, other_stream)?;
        captures.spoil(|at, own| at == id && is_elsewhere(own), error::CAPTURE_WRONG_THREAD, other_thread)?;

        let (capture, last) = (captures.open.remove(&id).ok_or(ILLEGAL_STATE)?, captures.take_frontier(stream));
        let members = captures.streams.extract_if(|_, member| member.capture == id);
        let others: Vec<Handle> = members.flat_map(|(_, member)| member.frontier).collect();
        captures.events.retain(|_, (own, _)| *own != id);
        COUNT.fetch_sub(1, Relaxed);
        let error = if !capture.is_valid {
            caller::reported(error::CAPTURE_INVALIDATED)
        } else if !all.graph(capture.graph)?.ancestors(last).is_superset(&others.into_iter().collect()) {
            caller::because(
                error::CAPTURE_UNJOINED,
                "this stream must first wait for each stream that joined the capture",
            )
        } else {
            out.offer(capture.graph);
            return Ok(());
        };
        if capture.owns_graph { all.destroy(capture.graph).and(Err(error)) } else { Err(error) }
    })
}

impl Graph {
    /// With the nodes themselves.
    fn ancestors(&self, mut nodes: Vec<Handle>) -> FxHashSet<Handle> {
        let mut found = FxHashSet::default();
        while let Some(next) = nodes.pop() {
            nodes.extend(
                self.nodes.get(&next.0).filter(|_| found.insert(next)).into_iter().flat_map(|node| &node.after),
            );
        }
        found
    }
}

fn info(
    Stream(stream): Stream,
    status: Out<u32>,
    id: Out<Handle>,
    graph: Out<Handle>,
    nodes: Out<In<Handle>>,
    EdgeData(edge_data): EdgeData,
    count: Out<usize>,
) -> Result {
    stream::check(stream)?;
    status.set(NOT_CAPTURING)?;
    count.offer(0);
    if_any(|Graphs { captures, .. }| {
        let Some(member) = captures.streams.get_mut(&key(stream)) else { return Ok(()) };
        let capture = &captures.open[&member.capture];
        member.edge_data.resize(member.frontier.len(), 0);
        id.offer(member.capture);
        graph.offer(capture.graph);
        nodes.offer(member.frontier.first().map_or(In::NULL, In::to));
        edge_data.cast().offer(member.edge_data.first().map_or(In::NULL, In::to));
        count.offer(member.frontier.len());
        status.set(if capture.is_valid { ACTIVE } else { INVALIDATED })
    })
}

fn update_dependencies(Stream(stream): Stream, nodes: Dependencies, flags: u32) -> Result {
    let nodes = nodes.read()?;
    with_graphs(|all| {
        let id = all.captures.receiving(stream)?.ok_or(ILLEGAL_STATE)?;
        all.check_members(all.captures.open[&id].graph, &nodes)?;
        if flags & SET != 0 {
            all.captures.take_frontier(stream);
        }
        all.captures.join(stream, id, nodes)
    })
}
