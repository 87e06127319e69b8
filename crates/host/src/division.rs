//! An allocation that the program's own pool has divided into regions.
//!
//! Its *parts* tile it without gaps. Each is a region, live or freed, or the room between regions: vacant in a declared
//! pool, and unmarked elsewhere. Every change returns the addresses whose parts are new, for the engine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::Stack;

/// A pointer this close to a region's end may be a biased pointer to its neighbour.
pub const AMBIGUOUS_TAIL: u64 = 1024;

/// What an engine knows of a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub start: u64,
    pub size: u64,
    pub state: PartState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartState {
    Live,
    Freed,
    /// Kernels must not touch it. An engine reports that like a use after free.
    Vacant,
    /// Kernels may touch it, and a pointer into it is checked against whichever part it hits.
    Unmarked,
}

/// A region or a pool, and the marks that made and ended it.
#[derive(Clone, Debug)]
pub(crate) struct Marked {
    pub range: Range<u64>,
    pub allocated: Stack,
    pub freed: Option<Stack>,
}

#[derive(Clone, Debug)]
pub(crate) enum Tenant {
    /// A freed region may have lost some of its bytes to later ones.
    Region(Arc<Marked>),
    Pool(Arc<Marked>),
    Nobody,
}

#[derive(Clone, Debug)]
struct Pool {
    range: Range<u64>,
    /// The live region of an outer pool that this one was made in.
    within: Option<Arc<Marked>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Division {
    /// By start, with the end.
    parts: BTreeMap<u64, (u64, Tenant)>,
    /// Outer ones come first.
    pools: Vec<Pool>,
}

impl Tenant {
    fn live(&self) -> Option<&Arc<Marked>> {
        match self {
            Self::Region(region) if region.freed.is_none() => Some(region),
            _ => None,
        }
    }

    fn state(&self) -> PartState {
        match self {
            Self::Region(region) if region.freed.is_none() => PartState::Live,
            Self::Region(_) => PartState::Freed,
            Self::Pool(_) => PartState::Vacant,
            Self::Nobody => PartState::Unmarked,
        }
    }
}

impl Division {
    pub fn new(whole: Range<u64>) -> Self {
        Self { parts: [(whole.start, (whole.end, Tenant::Nobody))].into(), pools: Vec::new() }
    }

    /// The part that holds an address.
    pub fn at(&self, address: u64) -> Option<(Range<u64>, &Tenant)> {
        let (&start, (end, tenant)) = self.parts.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, tenant))
    }

    /// The parts that a change has returned the addresses of.
    pub fn parts(&self, range: Range<u64>) -> Vec<Part> {
        let part =
            |(&start, (end, tenant)): (&u64, &(u64, Tenant))| Part { start, size: end - start, state: tenant.state() };
        self.parts.range(range).map(part).collect()
    }

    /// Whether any of the bytes are in a region, or were.
    pub fn has_been_used(&self, range: Range<u64>) -> bool {
        let below_end = self.parts.range(..range.end).rev().map(|(_, part)| part);
        below_end.take_while(|(end, _)| *end > range.start).any(|(_, tenant)| matches!(tenant, Tenant::Region(_)))
    }

    /// Whether the bytes are all of a pool, or more.
    pub fn covers_a_pool(&self, range: &Range<u64>) -> bool {
        self.pools.iter().any(|pool| range.start <= pool.range.start && pool.range.end <= range.end)
    }

    pub fn allocate(&mut self, range: Range<u64>, allocated: Stack) -> Range<u64> {
        self.put(range.clone(), Tenant::Region(Arc::new(Marked { range, allocated, freed: None })))
    }

    /// `None` if no live region starts there.
    pub fn free(&mut self, start: u64, stack: Stack) -> Option<Range<u64>> {
        let own = self.live_at(start).or_else(|| {
            // An inner pool ends with the region that it was made in.
            let is_within = |pool: &Pool| pool.within.as_ref().is_some_and(|outer| outer.range.start == start);
            self.pools.remove(self.pools.iter().rposition(is_within)?).within
        })?;
        Some(self.put(own.range.clone(), Tenant::Region(Arc::new(Marked { freed: Some(stack), ..(*own).clone() }))))
    }

    /// Gives the live region at `start` another end. What it gives up counts as freed. `None` if there is no such region.
    pub fn resize(&mut self, range: Range<u64>, stack: Stack) -> Option<Range<u64>> {
        let allocated = self.live_at(range.start)?.allocated.clone();
        let old = self.free(range.start, stack)?;
        Some(hull(old, self.allocate(range, allocated)))
    }

    pub fn live_at(&self, start: u64) -> Option<Arc<Marked>> {
        self.parts.get(&start)?.1.live().cloned()
    }

    /// Declares a pool, or frees all the regions of one that is known.
    pub fn declare(&mut self, range: Range<u64>, stack: Stack) -> Range<u64> {
        if let Some(index) = self.pools.iter().position(|pool| pool.range == range) {
            let later = self.pools.split_off(index + 1);
            self.pools.extend(later.into_iter().filter(|pool| !range.contains(&pool.range.start)));
            let live = self.parts.range(range.clone()).filter(|(_, (_, tenant))| tenant.live().is_some());
            let starts: Vec<u64> = live.map(|(&start, _)| start).collect();
            let changes = starts.into_iter().filter_map(|start| self.free(start, stack.clone()));
            return changes.fold(range.start..range.start, hull);
        }
        let outer = self.at(range.start).and_then(|(_, tenant)| tenant.live());
        let within = outer.filter(|outer| range.end <= outer.range.end).cloned();
        self.pools.push(Pool { range: range.clone(), within });
        self.put(range.clone(), Tenant::Pool(Arc::new(Marked { range, allocated: stack, freed: None })))
    }

    /// Ends the innermost pool at `start`, if there is one.
    pub fn end_pool(&mut self, start: u64) -> Option<Range<u64>> {
        let pool = self.pools.remove(self.pools.iter().rposition(|pool| pool.range.start == start)?);
        Some(match pool.within {
            Some(outer) => self.put(outer.range.clone(), Tenant::Region(outer)),
            None => self.put(pool.range, Tenant::Nobody),
        })
    }

    fn put(&mut self, range: Range<u64>, tenant: Tenant) -> Range<u64> {
        let changed = [range.start, range.end].into_iter().filter_map(|at| self.cut(at)).fold(range.clone(), hull);
        let displaced: Vec<u64> = self.parts.range(range.clone()).map(|(&start, _)| start).collect();
        displaced.iter().for_each(|start| _ = self.parts.remove(start));
        self.parts.insert(range.start, (range.end, tenant));
        changed
    }

    /// Splits the part that an address lies inside of, and returns its extent. A live region does not survive that.
    fn cut(&mut self, at: u64) -> Option<Range<u64>> {
        let (whole, tenant) = self.at(at).filter(|(whole, _)| whole.start != at)?;
        let tenant = if tenant.live().is_some() { Tenant::Nobody } else { tenant.clone() };
        self.parts.insert(whole.start, (at, tenant.clone()));
        self.parts.insert(at, (whole.end, tenant));
        Some(whole)
    }
}

fn hull(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::PartState::*;
    use super::*;

    const WHOLE: Range<u64> = 0..100;

    fn layout(division: &Division) -> Vec<(u64, PartState)> {
        division.parts(WHOLE).iter().map(|part| (part.start, part.state)).collect()
    }

    #[test]
    fn a_freed_region_keeps_the_bytes_that_are_not_reused() {
        let mut division = Division::new(WHOLE);
        division.declare(10..90, Stack::default());
        division.allocate(10..50, Stack::default());
        division.free(10, Stack::default());
        assert_eq!(division.allocate(10..20, Stack::default()), 10..50);
        assert_eq!(layout(&division), [(0, Unmarked), (10, Live), (20, Freed), (50, Vacant), (90, Unmarked)]);
        assert_eq!(division.free(20, Stack::default()), None);
    }

    #[test]
    fn a_pool_inside_a_region_gives_that_region_back() {
        let mut division = Division::new(WHOLE);
        division.allocate(0..50, Stack::default());
        division.declare(0..50, Stack::default());
        division.allocate(0..10, Stack::default());
        assert_eq!(division.free(0, Stack::default()), Some(0..10));
        let mut ended = division.clone();
        ended.end_pool(0);
        assert_eq!(layout(&ended), [(0, Live), (50, Unmarked)]);
        assert_eq!(division.free(0, Stack::default()), Some(0..50));
        assert_eq!(layout(&division), [(0, Freed), (50, Unmarked)]);
    }

    proptest! {
        #[test]
        fn the_changes_keep_an_engines_copy_a_tiling(
            marks in prop::collection::vec((0..5u8, 0..10u64, 1..6u64), 1..40),
        ) {
            let mut division = Division::new(WHOLE);
            let mut copy = division.parts(WHOLE);
            for (mark, start, size) in marks {
                let (range, stack) = (10 * start..(10 * (start + size)).min(WHOLE.end), Stack::default());
                let changed = match mark {
                    0 => Some(division.allocate(range, stack)),
                    1 => division.free(range.start, stack),
                    2 => division.resize(range, stack),
                    3 => Some(division.declare(range, stack)),
                    _ => division.end_pool(range.start),
                };
                for new in division.parts(changed.unwrap_or_default()) {
                    copy.retain(|old| old.start + old.size <= new.start || new.start + new.size <= old.start);
                    copy.push(new);
                }
                copy.sort_by_key(|part| part.start);
                prop_assert_eq!(&copy, &division.parts(WHOLE));
                prop_assert_eq!(copy.iter().map(|part| part.size).sum::<u64>(), WHOLE.end);
            }
        }
    }
}
