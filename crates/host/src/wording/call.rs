//! Findings about the program's API calls.

use report::{ApiError, Finding, Kind, names};

use super::object::Subject;
use super::{Known, NULL_PAGE, bytes, counted, help};
use crate::memory::{Record, State};
use crate::openmp::Construct;
use crate::{AccessKind, AllocationKind, Barrier, Caller, Deallocator, Failure, LaunchId, Span};

pub(crate) const RELEASED_BY_RESET: &str = "only the final reset or destruction of the context released this memory";

pub(crate) fn failed_call(failure: &Failure, caller: &dyn Caller) -> Finding {
    let what = match &failure.kernel {
        Some(kernel) if !failure.error.is_sticky() => format!("the launch of {}", names::quoted(kernel)),
        _ => format!("`{}`", caller.name()),
    };
    let message = format!("{what} failed: {} ({})", failure.description, failure.name);
    let mut finding = Finding::error(Kind::ApiError, message, caller.stack().to_vec());
    finding.label = failure.reason.clone().unwrap_or_default();
    finding.kernel = failure.kernel.clone();
    let names = [failure.name.clone()].into_iter().chain(failure.runtime_name.clone()).collect();
    finding.error = Some(ApiError { code: failure.error.0, names });
    if failure.error.is_sticky() {
        finding.help = Some("an earlier kernel died; this call is only the first to hear of it".to_owned());
    } else if failure.kernel.is_some() {
        finding.help = Some("the kernel did not run; `cudaGetLastError()` after a launch tells the program".to_owned());
    }
    finding
}

pub(crate) fn unheard_failure(failure: &Failure) -> Finding {
    let message = format!("a kernel failed: {} ({})", failure.description, failure.name);
    let help = "the program never waited for it; check the result of `cudaDeviceSynchronize()` after each launch";
    Finding { help: Some(help.to_owned()), ..Finding::error(Kind::ApiError, message, Vec::new()) }
}

/// Adds to a kernel's death that `launch` was handed the allocation at `start`, which it cannot reach.
pub(crate) fn with_suspect(
    mut death: Finding,
    launch: LaunchId,
    start: u64,
    barrier: Barrier,
    known: Known,
) -> Finding {
    let Some(subject) = known.subject_at(start) else { return death };
    let how =
        |_| format!("on device {}, with a pointer to {} on device {}", barrier.device, subject.name, barrier.owner);
    death.related.extend(known.history.get(launch).and_then(|work| work.launched(how)));
    death.related.extend(subject.places);
    Finding { help: Some(help::for_barrier(barrier)), ..death }
}

/// `record` is the allocation that the span's pointer came from, if any.
pub(crate) fn bad_transfer(span: &Span, record: Option<&Record>, caller: &dyn Caller) -> Finding {
    let action = format!("`{}` {} {}", caller.name(), span.kind.verb(), bytes(span.size));
    let error = |kind, message| Finding::error(kind, message, caller.stack().to_vec());
    let Some(record) = record else {
        let (kind, place, help) = if span.pointer < NULL_PAGE {
            (Kind::NullPointer, "through a null pointer", "did an allocation fail, or has it not been made yet?")
        } else {
            (Kind::WildPointer, "at an address in no allocation", "is this a host pointer, or one that was never set?")
        };
        let label = format!("{} address {:#x}", span.kind.verb(), span.start());
        return Finding { label, help: Some(help.to_owned()), ..error(kind, format!("{action} {place}")) };
    };
    transfer_outside(span, Subject::of_record(record), record.state == State::Live, caller)
}

/// The span's pointer came from `subject`, which the span leaves or which is not live.
pub(super) fn transfer_outside(span: &Span, subject: Subject, is_live: bool, caller: &dyn Caller) -> Finding {
    let (name, verb) = (caller.name(), span.kind.verb());
    let error = |kind, message| Finding::error(kind, message, caller.stack().to_vec());
    let mut finding = if is_live {
        let mut finding = error(Kind::OutOfBounds, format!("`{name}` {verb} {}", subject.missed_by(span.start())));
        finding.help =
            (subject.start + subject.size).checked_sub(span.start()).filter(|&room| room <= subject.size).map(|room| {
                format!(
                    "the call spans {} but there is room for {room}; do both sizes count the same type?",
                    bytes(span.size)
                )
            });
        finding
    } else {
        error(
            Kind::UseAfterFree,
            format!("`{name}` {verb} {} in {} that has been freed", bytes(span.size), subject.name),
        )
    };
    finding.label = format!("{} {}", span.kind.verb(), subject.byte_range(span.start(), span.start(), span.size));
    finding.evidence.accesses.push(subject.access(span.kind, span.start(), span.size));
    finding.related = subject.places;
    finding
}

/// `record` is the allocation that the address came from, if any.
pub(crate) fn invalid_free(address: u64, by: Deallocator, record: Option<&Record>, caller: &dyn Caller) -> Finding {
    let subject = record.map(Subject::of_record);
    let (what, help) = match record.zip(subject.as_ref()) {
        None => (
            format!("address {address:#x}, which CUDA did not allocate"),
            "memory from `malloc` or `new` goes back through `free` or `delete`",
        ),
        Some((record, subject)) if record.state != State::Live => (
            format!("{} that has already been freed", subject.name),
            "do two pointers name the same allocation? Freeing a null pointer is harmless",
        ),
        Some((record, subject)) if by.frees(&record.allocation.kind) => (
            format!("a pointer to byte {} of {}", subject.offset(address), subject.name),
            "pass exactly the pointer that the allocation returned",
        ),
        Some((record, subject)) => (subject.name.clone(), proper_release(&record.allocation.kind)),
    };
    let mut finding =
        Finding::error(Kind::InvalidFree, format!("`{}` of {what}", caller.name()), caller.stack().to_vec());
    finding.help = Some(help.to_owned());
    finding.evidence.accesses.extend(subject.as_ref().map(|subject| subject.access(AccessKind::Free, address, 0)));
    finding.related = subject.map(|subject| subject.places).unwrap_or_default();
    finding
}

fn proper_release(kind: &AllocationKind) -> &'static str {
    match kind {
        AllocationKind::Device | AllocationKind::Managed => "this memory goes back through `cudaFree` or `cuMemFree`",
        AllocationKind::Pinned => "pinned memory goes back through `cudaFreeHost` or `cuMemFreeHost`",
        AllocationKind::Registered => "call `cudaHostUnregister`, then free it the way it was allocated",
        AllocationKind::Variable { .. } => "a variable lives as long as its module, and is never freed",
        AllocationKind::HostPool => "this memory goes back through `cudaFreeAsync` or `cuMemFreeAsync`",
        AllocationKind::Mapped | AllocationKind::Imported => {
            "this memory is released by the counterpart of the call that mapped it"
        }
    }
}

/// The `count` allocations, of `total` bytes, that were made at the same place as `example`.
pub(crate) fn leak(example: &Record, count: u64, total: u64) -> Finding {
    let memory = if example.allocation.kind == AllocationKind::Managed { "managed" } else { "device" };
    let message = format!("{} of {memory} memory, in {}, never freed", bytes(total), counted(count, "allocation"));
    let mut finding = Finding::error(Kind::Leak, message, example.allocated.to_vec());
    finding.count = count;
    finding.label = "allocated here".to_owned();
    let help = match Construct::of(&example.allocated) {
        Some(_) => "match each `target enter data` with a `target exit data`",
        None => "free it before the last pointer to it is overwritten or goes out of scope",
    };
    finding.help = Some(help.to_owned());
    finding
}
