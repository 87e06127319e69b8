//! What the program's own pools say about the regions that they hand out, and the hint that a pool says nothing.

use std::ops::Range;

use report::wire::Event;

use super::{Caller, Session, Span};
use crate::division::{Division, Tenant};
use crate::memory::{Record, State};
use crate::{Allocation, Cause, Fault, wording};

/// An allocation of this size looks like a pool once kernels have been handed so many places inside it. Places are
/// told apart no finer than CUDA aligns allocations. CUB divides its scratch memory into fewer.
const POOL_SIZE: u64 = 1 << 20;
const POOL_PLACES: usize = 12;
const PLACE: u64 = 256;

const CAPTURED: &str = "a pool marked a region during a stream capture, so that pool's regions are no longer checked";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// With `is_fresh`, the region holds no value. Without, only memory that an earlier region had loses its values.
    Allocated {
        size: u64,
        is_fresh: bool,
    },
    Resized {
        size: u64,
    },
    Freed,
    Defined {
        size: u64,
    },
    /// Declares a pool, or frees all its regions.
    Pool {
        size: u64,
    },
    PoolEnd,
}

/// How an allocation is used as a pool.
#[derive(Clone, Debug)]
pub(crate) enum Pooling {
    /// The places inside it that kernels have been handed.
    Unmarked(Vec<u64>),
    Divided(Box<Division>),
    /// Its marks came during a capture, so they say nothing about when the graph uses the regions.
    GivenUp,
}

impl Default for Pooling {
    fn default() -> Self {
        Self::Unmarked(Vec::new())
    }
}

impl Record {
    pub(crate) fn division(&self) -> Option<&Division> {
        match &self.pooling {
            Pooling::Divided(division) if self.state == State::Live => Some(division),
            _ => None,
        }
    }
}

impl Session {
    /// Unless a capture is under way, the device is idle. A mark on memory that is not CUDA's is ignored.
    pub fn mark(&mut self, start: u64, mark: Mark, caller: &dyn Caller) {
        let Some(allocation) = self.live(start).cloned() else { return };
        let size = match mark {
            Mark::Allocated { size, .. } | Mark::Resized { size } | Mark::Defined { size } | Mark::Pool { size } => {
                size
            }
            Mark::Freed | Mark::PoolEnd => 1,
        };
        let range = start..start.saturating_add(size);
        if range.end > allocation.end() {
            let finding = self.memory.get(allocation.start).map(|record| wording::bad_mark(&range, record, caller));
            return finding.into_iter().for_each(|finding| self.report(finding));
        }
        match mark {
            _ if range.is_empty() => {}
            Mark::Defined { .. } => self.set_contents(&allocation, range, true),
            _ if self.is_capturing() => self.give_up_on(&allocation),
            _ => self.divide(&allocation, range, mark, caller),
        }
    }

    fn divide(&mut self, allocation: &Allocation, range: Range<u64>, mark: Mark, caller: &dyn Caller) {
        let whole = allocation.start..allocation.end();
        let Some(record) = self.memory.get_mut(whole.start) else { return };
        let is_first = matches!(record.pooling, Pooling::Unmarked(_));
        if is_first && matches!(mark, Mark::Allocated { .. } | Mark::Pool { .. }) {
            record.pooling = Pooling::Divided(Box::new(Division::new(whole.clone())));
        }
        let Pooling::Divided(division) = &mut record.pooling else { return };
        let (start, stack) = (range.start, caller.stack());
        let emptied = match mark {
            Mark::Allocated { is_fresh, .. } if is_fresh || division.has_been_used(range.clone()) => {
                Some(range.clone())
            }
            _ => None,
        };
        let changed = match mark {
            Mark::Allocated { .. } => Some(division.allocate(range, stack)),
            Mark::Resized { .. } => division.resize(range, stack),
            Mark::Pool { .. } => Some(division.declare(range, stack)),
            Mark::PoolEnd => division.end_pool(start),
            Mark::Freed => division.free(start, stack),
            Mark::Defined { .. } => None,
        };
        let Some(changed) = changed else {
            if let (Mark::Freed, Some((_, Tenant::Region(region)))) = (mark, division.at(start)) {
                let finding = wording::invalid_region_free(start, region, caller);
                self.report(finding);
            }
            return;
        };
        let parts = division.parts(if is_first { whole } else { changed });
        self.tell_engine(|engine| engine.region_divided(allocation.start, &parts));
        emptied.into_iter().for_each(|range| self.set_contents(allocation, range, false));
    }

    fn give_up_on(&mut self, allocation: &Allocation) {
        let Some(record) = self.memory.get_mut(allocation.start) else { return };
        let old = std::mem::replace(&mut record.pooling, Pooling::GivenUp);
        if matches!(old, Pooling::Divided(_)) {
            let whole = allocation.start..allocation.end();
            let parts = Division::new(whole.clone()).parts(whole);
            self.tell_engine(|engine| engine.region_divided(allocation.start, &parts));
        }
        if !matches!(old, Pooling::GivenUp) {
            self.sender.send(&Event::Note { message: CAPTURED.to_owned() });
        }
    }

    fn set_contents(&mut self, allocation: &Allocation, range: Range<u64>, is_defined: bool) {
        if self.options.checks.uninit {
            self.tell_engine(|engine| engine.set_contents(allocation.context, range, is_defined));
        }
    }

    /// Engines take an access to the vacant part of a pool for a use after free.
    pub(super) fn blame_vacancy(&self, mut fault: Fault) -> Fault {
        let tenant = fault.object.as_ref().and_then(|object| self.known().tenant(object));
        if let (Cause::UseAfterFree, Some(Tenant::Pool(_))) = (&fault.cause, tenant) {
            fault.cause = Cause::OutOfBounds;
        }
        fault
    }

    /// The finding for a span of a copy that fits its allocation but not the region that it begins in.
    pub(super) fn leaves_region(&self, span: &Span, caller: &dyn Caller) -> Option<report::Finding> {
        let division = self.memory.holding(span.pointer).filter(|_| span.size != 0)?.division()?;
        let (_, Tenant::Region(region)) = division.at(span.pointer)? else { return None };
        let fits = region.freed.is_none() && span.end() <= region.range.end;
        (!fits && !division.covers_a_pool(&(span.start()..span.end())))
            .then(|| wording::bad_region_transfer(span, region, caller))
    }

    /// Tells of each large allocation that a kernel's arguments make look like a pool.
    pub(super) fn look_for_pools(&mut self, arguments: &[u8]) {
        for address in super::reach::addresses(arguments) {
            let is_large = |own: &&Allocation| own.size >= POOL_SIZE && (own.start + 1..own.end()).contains(&address);
            let Some(start) = self.live(address).filter(is_large).map(|own| own.start) else { continue };
            let Some(record) = self.memory.get_mut(start).filter(|record| !record.is_pooled) else { continue };
            if let Pooling::Unmarked(places) = &mut record.pooling
                && places.len() < POOL_PLACES
                && !places.contains(&(address / PLACE))
            {
                places.push(address / PLACE);
                if places.len() == POOL_PLACES {
                    let (size, stack) = (record.allocation.size, record.allocated.to_vec());
                    self.sender.send(&Event::LikelyPool { size, stack });
                }
            }
        }
    }
}
