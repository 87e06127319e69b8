//! Stores to shared memory that have raced with each other.
//!
//! Scatters often send what they do not want to one spare slot. Which store wins only matters if somebody reads it, so
//! such a race is kept until its bytes are read, and forgotten if they are overwritten or the block ends.

use std::collections::BTreeMap;
use std::ops::Range;

use host::{AccessKind, Missing};

use super::line::Conflict;
use super::verdict;
use crate::check::{Calls, Located, Site};
use crate::run::{Cx, Mask, WARPS, lanes};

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

    fn overlapping(&self, bytes: Range<usize>) -> impl Iterator<Item = (usize, &Contest)> {
        let near = self.0.range(bytes.start.saturating_sub(LONGEST)..bytes.end);
        near.map(|(&start, own)| (start, own)).filter(move |(start, own)| start + own.site.size as usize > bytes.start)
    }
}

/// Settles the contests for the bytes that some lanes are about to access.
#[inline(never)]
pub fn settle(cx: &mut Cx, site: &Site, located: &Located, mask: Mask) {
    let size = site.size as usize;
    if located
        .span(&cx.worker.locator, size)
        .is_some_and(|(_, span)| cx.cluster.races.contests.overlapping(span).next().is_none())
    {
        return;
    }
    for lane in lanes(mask) {
        let (object, start) = located.shadow(&cx.worker.locator, lane);
        // A store that races with the loser too decides nothing.
        let (races, warp) = (&cx.block.races, cx.gang.index * WARPS + lane / 32);
        let is_settled = |contest: &Contest| {
            site.kind != AccessKind::Write || races.order.unordered(warp, lane % 32, &contest.conflict.earlier) == 0
        };
        let settled = cx.cluster.races.contests.overlapping(start..start + size).filter(|(_, own)| is_settled(own));
        for key in settled.map(|(key, _)| key).collect::<Vec<_>>() {
            let contest = cx.cluster.races.contests.0.remove(&key).filter(|_| site.kind != AccessKind::Write);
            contest.into_iter().for_each(|contest| verdict::report_contest(cx, &contest, object));
        }
    }
}
