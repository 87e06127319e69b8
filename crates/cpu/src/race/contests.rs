//! Stores to shared memory that have raced with each other.
//!
//! Scatters often send what they do not want to one spare slot. Which store wins only matters if somebody reads it, so
//! such a race is kept until its bytes are read, and forgotten if they are overwritten or the block ends.

use std::collections::BTreeMap;

use host::{AccessKind, Missing};

use super::line::Conflict;
use super::verdict;
use crate::check::{Calls, Located, Site};
use crate::run::{Cx, Mask, lanes};

/// No store that is judged in one piece is longer.
const LONGEST: usize = super::line::LINE;

pub struct Contest {
    /// Of the later store.
    pub block: u64,
    pub calls: Calls,
    pub site: Site,
    pub conflict: Conflict,
    pub missing: Missing,
}

/// By address in the host.
#[derive(Default)]
pub struct Contests(BTreeMap<usize, Contest>);

impl Contests {
    #[inline(always)]
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add(&mut self, contest: Contest) {
        self.0.entry(contest.conflict.address).or_insert(contest);
    }

    fn overlapping(&self, bytes: std::ops::Range<usize>) -> Option<usize> {
        let mut near = self.0.range(bytes.start.saturating_sub(LONGEST)..bytes.end);
        near.find(|(start, contest)| *start + contest.site.size as usize > bytes.start).map(|(start, _)| *start)
    }
}

/// Settles the contests for the bytes that some lanes are about to access.
#[inline(never)]
pub fn settle(cx: &mut Cx, site: &Site, located: &Located, mask: Mask) {
    let size = site.size as usize;
    if located
        .span(&cx.worker.locator, size)
        .is_some_and(|(_, span)| cx.cluster.races.contests.overlapping(span).is_none())
    {
        return;
    }
    for lane in lanes(mask) {
        let (object, start) = located.shadow(&cx.worker.locator, lane);
        while let Some(key) = cx.cluster.races.contests.overlapping(start..start + size) {
            let contest = cx.cluster.races.contests.0.remove(&key).filter(|_| site.kind != AccessKind::Write);
            contest.into_iter().for_each(|contest| verdict::report_contest(cx, &contest, object));
        }
    }
}
