//! The bounds of copies and memsets.
//!
//! A span that begins in memory of ours is checked before the driver sees it. Any other span may be pageable memory
//! or something that only the driver knows, so it is judged only once the driver has refused it.

use super::{Caller, Session};
use crate::memory::{Record, State};
use crate::{AccessKind, AllocationKind, wording};

/// One side of a copy, or the target of a memset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub kind: AccessKind,
    /// The pointer that the program gave, which names the object.
    pub pointer: u64,
    /// From the pointer to the first byte touched.
    pub offset: u64,
    /// From the first byte touched to just after the last.
    pub size: u64,
    /// Whether the call says that this is device memory.
    pub on_device: bool,
}

impl Span {
    pub fn start(&self) -> u64 {
        self.pointer.saturating_add(self.offset)
    }

    pub fn end(&self) -> u64 {
        self.start().saturating_add(self.size)
    }

    fn fits(&self, record: &Record) -> bool {
        record.state == State::Live && self.start() >= record.allocation.start && self.end() <= record.allocation.end()
    }
}

impl Session {
    pub fn count_copy(&self) {
        self.sender.count_copy();
    }

    /// Whether the transfer may go ahead. If not, it has been reported.
    pub fn check_transfer(&mut self, spans: &[Span], caller: &dyn Caller) -> bool {
        let is_ours = |record: &Record| {
            record.state != State::Released
                && !matches!(record.allocation.kind, AllocationKind::Registered | AllocationKind::Mapped)
        };
        let finding = spans.iter().filter(|span| span.size != 0).find_map(|span| {
            self.memory.holding(span.pointer).filter(|record| is_ours(record) && !span.fits(record))?;
            Some(wording::bad_transfer(span, self.memory.nearest(span.pointer), caller))
        });
        let finding = finding.or_else(|| spans.iter().find_map(|span| self.leaves_region(span, caller)));
        finding.map(|finding| self.report(finding)).is_none()
    }

    /// Looks for the reason why the driver refused a transfer, and returns whether it found and reported one.
    ///
    /// `is_host_memory` says whether the process itself can read an address.
    pub fn transfer_refused(
        &mut self,
        spans: &[Span],
        is_host_memory: impl Fn(u64) -> bool,
        caller: &dyn Caller,
    ) -> bool {
        // A copy between host and device whose direction is wrong is a misuse of the call, with no bad pointer.
        let host_memory_is_wild = spans.len() == 1;
        let finding = spans.iter().filter(|span| span.size != 0).find_map(|span| {
            let is_held = |record: &Record| record.state != State::Released;
            let is_pageable = !self.memory.holding(span.pointer).is_some_and(is_held) && is_host_memory(span.pointer);
            let record = self.memory.nearest(span.pointer).filter(|_| !is_pageable);
            let is_bad = match record {
                Some(record) => !span.fits(record),
                None => !is_pageable || (span.on_device && host_memory_is_wild),
            };
            is_bad.then(|| wording::bad_transfer(span, record, caller))
        });
        finding.map(|finding| self.report(finding)).is_some()
    }
}
