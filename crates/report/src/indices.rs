//! A set of thread or block numbers, in bounded memory.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Numbers below this have a bit each.
const CELLS: u64 = 1 << 14;

/// Once it holds a number from [`CELLS`] on, neighbours share a bit, and the set may hold more than was put in. Its
/// lowest and highest number stay exact, and the order of insertion never matters.
///
/// Its text is a list of numbers and inclusive runs: `0-23,40`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Indices {
    bounds: Option<(u64, u64)>,
    /// A bit stands for `1 << shift` numbers.
    shift: u32,
    words: Vec<u64>,
}

impl Indices {
    pub fn of(run: RangeInclusive<u64>) -> Self {
        let mut indices = Self::default();
        indices.insert(run);
        indices
    }

    pub fn insert(&mut self, run: RangeInclusive<u64>) {
        if run.is_empty() {
            return;
        }
        let (first, last) = run.into_inner();
        if last >> self.shift >= CELLS {
            let coarser = Self { shift: last.ilog2() + 1 - CELLS.ilog2(), ..Self::default() };
            let finer = std::mem::replace(self, coarser);
            self.add(&finer);
        }
        self.bounds = Some(self.bounds.map_or((first, last), |(low, high)| (low.min(first), high.max(last))));
        let (first, last) = ((first >> self.shift) as usize, (last >> self.shift) as usize);
        self.words.resize(self.words.len().max(last / 64 + 1), 0);
        (first..=last).for_each(|cell| self.words[cell / 64] |= 1 << (cell % 64));
    }

    pub fn add(&mut self, other: &Self) {
        other.runs().into_iter().for_each(|run| self.insert(run));
    }

    /// In ascending order.
    pub fn runs(&self) -> Vec<RangeInclusive<u64>> {
        let Some((low, high)) = self.bounds else { return Vec::new() };
        let cells: Vec<u64> = (low >> self.shift..=high >> self.shift).filter(|&cell| self.has_cell(cell)).collect();
        let numbers = |cells: &[u64]| {
            (cells[0] << self.shift).max(low)..=(cells[cells.len() - 1] << self.shift | !(!0 << self.shift)).min(high)
        };
        cells.chunk_by(|a, b| a + 1 == *b).map(numbers).collect()
    }

    pub fn meets(&self, run: RangeInclusive<u64>) -> bool {
        let Some((low, high)) = self.bounds else { return false };
        let (first, last) = (low.max(*run.start()), high.min(*run.end()));
        first <= last && (first >> self.shift..=last >> self.shift).any(|cell| self.has_cell(cell))
    }

    pub fn count(&self) -> u64 {
        self.runs().iter().map(|run| (run.end() - run.start()).saturating_add(1)).sum()
    }

    /// Whether it is sure to hold only what was put in.
    pub fn is_exact(&self) -> bool {
        self.shift == 0 || self.bounds.is_some_and(|(low, high)| high - low < 2)
    }

    fn has_cell(&self, cell: u64) -> bool {
        self.words[cell as usize / 64] >> (cell % 64) & 1 != 0
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |run: RangeInclusive<u64>| match run.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&self.runs().into_iter().map(text).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Indices {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut indices = Self::default();
        for run in text.split_terminator(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            indices.insert(first.parse()?..=last.parse()?);
        }
        Ok(indices)
    }
}

impl From<Indices> for String {
    fn from(indices: Indices) -> Self {
        indices.to_string()
    }
}

impl TryFrom<String> for Indices {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(numbers: impl Iterator<Item = u64>) -> Indices {
        let mut indices = Indices::default();
        numbers.for_each(|number| indices.insert(number..=number));
        indices
    }

    #[test]
    fn small_numbers_are_kept_exactly() {
        let indices = set([64, 3, 63, 1, 2, CELLS - 1].into_iter());
        assert_eq!((indices.to_string(), indices.count(), indices.is_exact()), ("1-3,63-64,16383".into(), 6, true));
        assert_eq!([0..=0, 4..=62, 4..=63].map(|run| indices.meets(run)), [false, false, true]);
        assert_eq!(indices.to_string().parse(), Ok(indices));
    }

    #[test]
    fn large_sets_lose_nothing_and_stay_small_in_any_order() {
        let numbers = || (5..300_000).map(|number| number * 1001);
        let indices = set(numbers());
        assert!(numbers().all(|number| indices.meets(number..=number)) && !indices.is_exact());
        assert!(indices.words.len() as u64 <= CELLS / 64);
        assert_eq!(indices, set(numbers().rev()));
        assert_eq!(Indices::of(7..=u64::MAX).runs(), [7..=u64::MAX]);
    }
}
