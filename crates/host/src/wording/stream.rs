//! Findings about work on different streams, or a copy and the host, that touch the same bytes.

use std::ops::Range;

use report::{Finding, Kind, Related, Role, names};

use super::kernel::Scene;
use super::object::Subject;
use super::threads::Shape;
use super::{Known, place};
use crate::history::{What, Work};
use crate::memory::Record;
use crate::openmp::Construct;
use crate::order::StreamName;
use crate::{Access, AccessKind, Caller, Footprint, OtherAccess, WorkId};

const FORGOTTEN: &str = "earlier work";

pub(super) fn kernel_race(scene: &Scene, other_id: WorkId, access: Option<&OtherAccess>) -> Finding {
    let Scene { fault, known, .. } = *scene;
    let (own, other) = (known.history.get(fault.launch), known.history.get(other_id));
    let subject = scene.subject.clone().or_else(|| known.subject_at(fault.access?.address));
    let object = subject.as_ref().map_or("memory", |subject| &subject.name);
    let rival = other.map_or(FORGOTTEN.to_owned(), Work::name);
    // An engine may know only where the conflict begins, and not how wide the instruction's access was.
    let noun = fault.access.map_or("access", |access| access.kind.noun());
    let mut finding = scene.error(Kind::StreamRace, format!("{noun} in {object} races with {rival} on another stream"));
    finding.label = match fault.access.zip(subject.as_ref()) {
        Some((own, subject)) => format!("{} {} byte {}", scene.thread(), own.kind.verb(), subject.offset(own.address)),
        None => scene.deed(),
    };
    finding.related.extend(other.and_then(|other| rival_place(other, access, fault.access)));
    finding.related.extend(subject.into_iter().flat_map(|subject| subject.places).take(1));
    let (first, second) = if known.history.is_earlier(other_id, fault.launch) { (other, own) } else { (own, other) };
    let launched = |work: &Work| work.launched(|_| format!("on {}", work.stream.describe()));
    finding.related.extend([first, second].into_iter().flatten().filter_map(launched));
    Finding { help: Some(cure(first, second)), ..finding }
}

/// Where `rival` touches what the kernel's access `own` does.
fn rival_place(rival: &Work, access: Option<&OtherAccess>, own: Option<Access>) -> Option<Related> {
    match &rival.what {
        What::Transfer(action, _) => {
            let touched =
                own.map_or(0..u64::MAX, |own| own.address..own.address.saturating_add(own.size.max(1).into()));
            let side = action.sides().find(|(_, rows)| rows.meets(touched.clone()).is_some());
            side.or(action.sides().next()).map(|(kind, _)| transfer_place(rival, kind))
        }
        What::Allocation(_) => Some(transfer_place(rival, AccessKind::Write)),
        What::Launch(launch) => {
            let OtherAccess { kind, stack, thread } = access?;
            let who = Shape::new(Some(launch.geometry)).some_thread(*thread);
            place(Role::OtherAccess, format!("{who} of {} {} it here", rival.name(), kind.verb()), stack)
        }
    }
}

/// `own` is the later transfer, and `bytes` the first that both touch.
pub(crate) fn transfer_race(own: &Footprint, other: &Footprint, bytes: Range<u64>, known: Known) -> Finding {
    let (second, first) = (known.history.get(own.transfer), known.history.get(other.transfer));
    let [name, rival] = [second, first].map(|work| work.map_or(FORGOTTEN.to_owned(), Work::name));
    let subject = known.subject_at(bytes.start);
    let object = subject.as_ref().map_or("memory", |subject| &subject.name);
    let verb = own.kind.verb();
    let message = format!("{name} {verb} {object}, and races with {rival} on another stream");
    let mut finding = Finding::error(Kind::StreamRace, message, second.map(Work::frames).unwrap_or_default());
    let which = subject.as_ref().map_or("them".to_owned(), |subject| subject.byte_range(bytes.start, bytes.end, 0));
    finding.label = format!("{verb} {which}, on {}", second.map_or(StreamName::Unknown, |work| work.stream).describe());
    let access = |subject: &Subject| subject.access(own.kind, bytes.start, bytes.end.saturating_sub(bytes.start));
    finding.evidence.accesses.extend(subject.as_ref().map(access));
    finding.related.extend(first.map(|first| transfer_place(first, other.kind)));
    finding.related.extend(subject.into_iter().flat_map(|subject| subject.places).take(1));
    Finding { help: Some(cure(first, second)), ..finding }
}

/// `address` has changed since `copy` was issued, and `caller` is the first to wait for the copy.
pub(crate) fn host_write(copy: &Work, address: u64, record: Option<&Record>, caller: &dyn Caller) -> Finding {
    let subject = record.map(Subject::of_record);
    let object = subject.as_ref().map_or("pinned memory", |subject| &subject.name);
    let message = format!("{} may still be reading {object} when the host writes to it", copy.name());
    let mut finding = Finding::error(Kind::StreamRace, message, copy.frames());
    finding.label = format!("returns at once, and copies later on {}", copy.stream.describe());
    let byte = subject.as_ref().map_or("its source".to_owned(), |subject| format!("byte {}", subject.offset(address)));
    let awaited = format!("the copy is first awaited here, and by then {byte} has changed");
    finding.evidence.accesses.extend(subject.as_ref().map(|subject| subject.access(AccessKind::Write, address, 1)));
    finding.related.push(Related::new(Role::Waiting, awaited, caller.stack().to_vec()));
    finding.related.extend(subject.into_iter().flat_map(|subject| subject.places).take(1));
    let help = "wait for the copy before reusing its source, with `cudaStreamSynchronize` or an event, or alternate \
                between two buffers";
    Finding { help: Some(help.to_owned()), ..finding }
}

fn transfer_place(transfer: &Work, kind: AccessKind) -> Related {
    let verb = if let What::Allocation(_) = transfer.what { "allocates" } else { kind.verb() };
    let message = format!("{} {verb} that memory here, on {}", transfer.name(), transfer.stream.describe());
    Related::new(Role::OtherAccess, message, transfer.frames())
}

fn cure(first: Option<&Work>, second: Option<&Work>) -> String {
    let streams = [first, second].map(|work| work.map_or(StreamName::Unknown, |work| work.stream));
    let why = match streams {
        _ if streams.contains(&StreamName::Legacy) => {
            "a non-blocking stream and the default stream do not wait for each other; "
        }
        [StreamName::PerThread, StreamName::PerThread] => "each host thread has a default stream of its own; ",
        _ => "",
    };
    let [first, second] =
        [(first, "the first"), (second, "the second")].map(|(work, or)| work.map_or(or.to_owned(), Work::name));
    if streams == [StreamName::Branch; 2] {
        return format!(
            "no path in the graph leads from {first} to {second}; add a dependency, or in a capture an event"
        );
    }
    format!(
        "{why}to order them, call `cudaEventRecord` after {first} and `cudaStreamWaitEvent` before {second}, \
         or use one stream"
    )
}

impl Work {
    /// The kernel or the call, in backticks.
    pub(super) fn name(&self) -> String {
        match &self.what {
            What::Launch(launch) if launch.is_openmp => names::quoted(&launch.kernel),
            What::Launch(launch) => format!("`{}`", names::qualified(&launch.kernel)),
            What::Transfer(_, call) | What::Allocation(call) => match self.stack.as_deref().and_then(Construct::of) {
                Some(Construct::Update) => "`target update`".to_owned(),
                Some(_) => "a `map` clause".to_owned(),
                None => format!("`{call}`"),
            },
        }
    }
}

impl StreamName {
    fn describe(self) -> String {
        match self {
            Self::Legacy => "the default stream".to_owned(),
            Self::PerThread => "its thread's default stream".to_owned(),
            Self::Created { number, non_blocking: false } => format!("stream {number}"),
            Self::Created { number, non_blocking: true } => format!("non-blocking stream {number}"),
            Self::Branch => "a branch of a graph".to_owned(),
            Self::Unknown => "a stream".to_owned(),
        }
    }
}
