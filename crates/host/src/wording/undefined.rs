//! Findings about undefined bits: where they take effect, and where they came from.

use ptx::Space;
use report::{Finding, Kind, Related, Role, Severity};

use super::kernel::Scene;
use super::object::Subject;
use super::{Known, lines, place};
use crate::history::Work;
use crate::memory::Record;
use crate::{AccessKind, Effect, LaunchId, Object, ObjectKind, Origin, UndefinedRun, Usage};

/// A report lists this many runs of bytes.
const MOST_RUNS: usize = 3;
const UNFILLED_SECTION: &str =
    "`map(alloc)` and `map(from)` copy nothing to the device; is `to`, or a `target update to`, missing?";

pub(super) fn used(scene: &Scene, usage: &Usage, origin: Option<&Origin>) -> Finding {
    let (decides, deed, hanging) = match usage {
        Usage::Barrier => return unready_barrier(scene),
        Usage::Address => {
            let access = scene.fault.access.map_or("an access".to_owned(), |access| access.kind.with_article());
            (format!("the address of {access}"), "uses it in an address", None)
        }
        Usage::Branch { effect, stack } => {
            let (happens, noun) = match effect {
                Effect::Store => ("a store happens", "store"),
                Effect::Atomic => ("an atomic update happens", "atomic update"),
                Effect::Barrier => ("a barrier is reached", "barrier"),
                Effect::Trap => ("the kernel stops", "trap or assertion"),
            };
            let is_elsewhere = !lines(stack).ends_with(&lines(&scene.fault.stack));
            let hanging =
                place(Role::Used, format!("this {noun} depends on the outcome"), stack).filter(|_| is_elsewhere);
            (format!("whether {happens}"), "branches on it", hanging)
        }
    };
    let mut finding = scene.error(Kind::Uninitialized, format!("an uninitialized value decides {decides}"));
    finding.label = format!("{} {deed}", scene.thread());
    finding.related.extend(hanging);
    explain(&mut finding, origin, scene.fault.launch, scene.known);
    finding.notes.extend(scene.others());
    finding
}

fn unready_barrier(scene: &Scene) -> Finding {
    let help = "one thread must run `mbarrier.init`, or `init` for a `cuda::barrier`, and the others wait for that at a barrier";
    Finding {
        label: format!("{} uses it here", scene.thread()),
        notes: scene.others(),
        help: Some(help.to_owned()),
        ..scene.error(Kind::Uninitialized, "an `mbarrier` is used before it is initialized")
    }
}

/// `runs` are of one sort, and `record` is the allocation that they lie in.
pub(crate) fn undefined_copy(copy: &Work, runs: &[&UndefinedRun], record: Option<&Record>, known: Known) -> Finding {
    let subject = record.map(Subject::of_record);
    let is_computed = runs[0].computed;
    let what = if is_computed { "values computed from uninitialized data" } else { "bytes that were never written" };
    let mut finding =
        Finding::error(Kind::Uninitialized, format!("{} copies {what} to the host", copy.name()), copy.frames());
    finding.label = match &subject {
        Some(subject) => format!("reads them from bytes {} of {}", list(runs, subject), subject.name),
        None => format!("reads them from address {:#x}", runs[0].range.start),
    };
    if let Some(subject) = &subject {
        let read =
            |run: &&UndefinedRun| subject.access(AccessKind::Read, run.range.start, run.range.end - run.range.start);
        finding.evidence.accesses.extend(runs.iter().take(MOST_RUNS).map(read));
    }
    let has_moved = |origin: &&Origin| match origin {
        Origin::Memory { load, address, .. } => !load.is_empty() || *address != runs[0].range.start,
        Origin::Register { .. } => true,
    };
    let origin = runs[0].origin.as_ref().filter(|origin| is_computed || has_moved(origin));
    if is_computed || origin.is_some() {
        explain(&mut finding, origin, 0, known);
    } else {
        finding.help = Some("does the launch cover every element, and the copy no more than was computed?".to_owned());
    }
    if finding.related.iter().all(|related| related.role != Role::Allocated) {
        finding.related.extend(subject.into_iter().flat_map(|subject| subject.places).take(1));
    }
    Finding { severity: if is_computed { Severity::Error } else { Severity::Warning }, ..finding }
}

/// "0..4, 16..20, 32..36 and more".
fn list(runs: &[&UndefinedRun], subject: &Subject) -> String {
    let offsets =
        |run: &&UndefinedRun| format!("{}..{}", subject.offset(run.range.start), subject.offset(run.range.end));
    let listed = runs.iter().take(MOST_RUNS).map(offsets).collect::<Vec<_>>().join(", ");
    if runs.len() > MOST_RUNS { format!("{listed} and more") } else { listed }
}

/// Adds where the bits came from, and the cure. `current` is the launch that the finding names anyway.
fn explain(finding: &mut Finding, origin: Option<&Origin>, current: LaunchId, known: Known) {
    let help = match origin {
        None => "`--engine cpu` traces most such values to the memory or variable that nothing wrote",
        Some(Origin::Register { stack }) => {
            let message = "the value comes from a variable that was never set, which is first read here";
            finding.related.extend(place(Role::Origin, message, stack));
            "give the variable a value on every path"
        }
        Some(Origin::Memory { object, address, load, launch }) => {
            let subject = object.as_ref().map(|object| known.subject(object)).or_else(|| known.subject_at(*address));
            let source = match &subject {
                Some(subject) => format!("byte {} of {}", subject.offset(*address), subject.name),
                None => format!("address {address:#x}"),
            };
            match place(
                Role::Origin,
                format!("the value was loaded here, from {source}, which nothing had written"),
                load,
            ) {
                Some(load) => finding.related.push(load),
                None => finding.notes.push(format!("the value comes from {source}, which nothing had written")),
            }
            finding
                .evidence
                .accesses
                .extend(subject.as_ref().map(|subject| subject.access(AccessKind::Read, *address, 1)));
            let is_mapped = subject.as_ref().is_some_and(|subject| subject.is_mapped);
            finding.related.extend(subject.into_iter().flat_map(|subject| subject.places).filter(is_allocation));
            let earlier = known.history.get(*launch).filter(|_| *launch != current);
            finding.related.extend(earlier.and_then(|work| work.launched(|_| "and made that load".to_owned())));
            let is_array = finding
                .related
                .iter()
                .any(|place| is_allocation(place) && place.stack.iter().any(report::Frame::is_python));
            if is_mapped { UNFILLED_SECTION } else { cure(object.as_ref(), is_array) }
        }
    };
    finding.help = Some(help.to_owned());
}

fn is_allocation(place: &Related) -> bool {
    place.role == Role::Allocated
}

/// With `is_array`, Python code made the allocation.
fn cure(object: Option<&Object>, is_array: bool) -> &'static str {
    match object.map(|object| &object.kind) {
        Some(ObjectKind::DynamicShared | ObjectKind::Variable { space: Space::Shared, .. }) => {
            "shared memory starts undefined in every block; write each element that is read, then `__syncthreads()`"
        }
        Some(ObjectKind::Stack { .. } | ObjectKind::Globalized { .. }) => {
            "give the variable an initializer, such as `= {}`"
        }
        Some(ObjectKind::HeapBlock { .. }) => {
            "device `malloc` and `new` do not clear memory; write it before it is read"
        }
        _ if is_array => {
            "an array from `empty` or `device_array` is not cleared; use `zeros`, or write all of it first"
        }
        _ => "new device memory is not cleared; is a `cudaMemset` or a copy missing, or too short?",
    }
}
