//! The regions of a program's own pools, and findings about the marks on them.

use std::ops::Range;

use report::{Finding, Kind, Related, Role};

use super::kernel::Scene;
use super::object::{Subject, freed_at};
use super::{a_sized, bytes};
use crate::division::{Marked, Tenant};
use crate::memory::Record;
use crate::{AccessKind, Caller, Cause, Fault, Object, ObjectKind, Span};

const FREE_ONCE: &str = "mark a region as freed once, by the pointer that it was marked as allocated with";
const VACANT: &str = "is a bounds check missing, or did the pool hand this memory out without marking it?";

impl Subject {
    /// `None` for memory that nobody has marked.
    pub fn of_tenant(tenant: &Tenant) -> Option<Self> {
        match tenant {
            Tenant::Region(region) => Some(Self::of_region(region)),
            Tenant::Pool(pool) => {
                let subject = Self::of_marked(pool, "pool", "declared");
                Some(Self { name: format!("a vacant part of {}", subject.name), is_vacant: true, ..subject })
            }
            Tenant::Nobody => None,
        }
    }

    fn of_region(region: &Marked) -> Self {
        let subject = Self::of_marked(region, "region", "allocated");
        Self { name: format!("{} of a pool", subject.name), ..subject }
    }

    fn of_marked(marked: &Marked, noun: &str, made: &str) -> Self {
        let (start, size) = (marked.range.start, marked.range.end - marked.range.start);
        let message = format!("the {noun} covers bytes 0..{size} and was {made} here");
        let allocated = Related::new(Role::Allocated, message, marked.allocated.to_vec());
        let places = [allocated].into_iter().chain(marked.freed.as_ref().map(|stack| freed_at(stack.to_vec())));
        Self { name: format!("{} {noun}", a_sized(size)), start, size, places: places.collect(), ..Self::default() }
    }
}

pub(super) fn is_marked_by_kernel(fault: &Fault) -> bool {
    matches!(fault.object, Some(Object { kind: ObjectKind::Region { .. }, .. }))
}

/// Where the cure in a pool is another than elsewhere.
pub(super) fn help(scene: &Scene) -> Option<String> {
    match scene.fault.cause {
        Cause::InvalidFree if is_marked_by_kernel(scene.fault) => Some(FREE_ONCE.to_owned()),
        Cause::OutOfBounds if scene.subject.as_ref()?.is_vacant => Some(VACANT.to_owned()),
        _ => None,
    }
}

pub(crate) fn bad_region_transfer(span: &Span, region: &Marked, caller: &dyn Caller) -> Finding {
    super::call::transfer_outside(span, Subject::of_region(region), region.freed.is_none(), caller)
}

/// The region holds the address, and is freed or starts elsewhere.
pub(crate) fn invalid_region_free(address: u64, region: &Marked, caller: &dyn Caller) -> Finding {
    let subject = Subject::of_region(region);
    let what = match region.freed {
        Some(_) => format!("{} that has already been freed", subject.name),
        None => format!("a pointer to byte {} of {}", subject.offset(address), subject.name),
    };
    let mut finding =
        Finding::error(Kind::InvalidFree, format!("`{}` of {what}", caller.name()), caller.stack().to_vec());
    finding.evidence.accesses.push(subject.access(AccessKind::Free, address, 0));
    Finding { help: Some(FREE_ONCE.to_owned()), related: subject.places, ..finding }
}

/// The marked bytes begin in the allocation, or just behind it, and go past its end.
pub(crate) fn bad_mark(range: &Range<u64>, record: &Record, caller: &dyn Caller) -> Finding {
    let (subject, size) = (Subject::of_record(record), range.end - range.start);
    let message = format!("`{}` of {} goes {}", caller.name(), bytes(size), subject.missed_by(range.start));
    Finding {
        label: format!("marks {}", subject.byte_range(range.start, range.start, size)),
        help: Some("does the pool notice when it is full?".to_owned()),
        related: subject.places,
        ..Finding::error(Kind::OutOfBounds, message, caller.stack().to_vec())
    }
}
