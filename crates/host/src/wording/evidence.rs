//! The bytes and threads of a finding as numbers, for pictures and for other programs.

use std::ops::RangeInclusive;

use report::{Indices, Thread, Threads};

use super::kernel::Scene;
use super::object::Subject;
use super::threads::Shape;
use crate::{AccessKind, Cause, Crowd, ThreadId};

impl Subject {
    pub fn access(&self, kind: AccessKind, address: u64, size: u64) -> report::Access {
        let kind = match kind {
            AccessKind::Read => report::AccessKind::Read,
            AccessKind::Write => report::AccessKind::Write,
            AccessKind::Atomic => report::AccessKind::Atomic,
            AccessKind::Free => report::AccessKind::Free,
        };
        let offset = self.offset(address) as i64;
        let (start, end) = (offset, offset.saturating_add_unsigned(size));
        report::Access { kind, offset, size, start, end, object: self.name.clone(), object_size: self.size }
    }
}

/// The fault's own access, if it has a place in the fault's object.
pub(super) fn access(scene: &Scene) -> Option<report::Access> {
    let (fault, subject, own) = (scene.fault, scene.subject.as_ref()?, scene.fault.access?);
    let example = subject.access(own.kind, own.address, own.size.into());
    match fault.cause {
        Cause::OutOfBounds | Cause::UseAfterFree | Cause::UseAfterScope | Cause::Misaligned | Cause::OtherDevice(_) => {
            let [first, last] = [fault.addresses.start(), fault.addresses.end()]
                .map(|&address| subject.access(own.kind, address, example.size));
            Some(report::Access { start: first.start.min(example.start), end: last.end.max(example.end), ..example })
        }
        Cause::InvalidFree
        | Cause::Cluster(_)
        | Cause::DataRace { .. }
        | Cause::AsyncHazard { .. }
        | Cause::StreamRace { .. } => Some(example),
        _ => None,
    }
}

pub(super) fn threads(scene: &Scene) -> Threads {
    let Scene { fault, shape, .. } = *scene;
    let (crowd, exact) = match (&fault.cause, &fault.crowd) {
        (Cause::BarrierDivergence { groups } | Cause::Deadlock { groups }, known) if !groups.is_empty() => {
            let (mut crowd, exact) = between(shape, &groups[0].threads, groups[0].count);
            known.iter().for_each(|known| crowd.blocks.add(&known.blocks));
            (crowd, exact)
        }
        // Engines name one example of these.
        (Cause::SharedAlias(_) | Cause::StreamRace { .. }, _) => (between(shape, &fault.threads, 0).0, false),
        (_, Some(crowd)) => (crowd.clone(), crowd.blocks.is_exact() || shape.once_each(fault)),
        (_, None) => between(shape, &fault.threads, fault.count),
    };
    let other = match &fault.cause {
        Cause::DataRace { other, .. } | Cause::AsyncHazard { copy: other, .. } => other.thread,
        _ => None,
    };
    let thread = |ThreadId { block, thread }| Thread { block, thread };
    Threads {
        grid_size: shape.geometry().grid,
        block_size: shape.geometry().block,
        blocks: crowd.blocks,
        threads: crowd.threads,
        exact,
        example: thread(fault.thread),
        other: other.filter(|&other| other != fault.thread).map(thread),
    }
}

/// Every thread in the range, and whether `count` suggests that each of them is guilty.
fn between(shape: Shape, range: &RangeInclusive<ThreadId>, count: u64) -> (Crowd, bool) {
    let (first, last) = (*range.start(), *range.end());
    let (from, to, highest) = (first.thread.into(), last.thread.into(), shape.block_size().saturating_sub(1));
    let mut threads = Indices::of(from..=if first.block == last.block { to } else { highest });
    if first.block != last.block {
        threads.insert(0..=if first.block + 1 == last.block { to } else { highest });
    }
    let is_full = shape.rank(last).abs_diff(shape.rank(first)) == count.wrapping_sub(1);
    (Crowd { blocks: Indices::of(first.block..=last.block), threads }, is_full)
}
