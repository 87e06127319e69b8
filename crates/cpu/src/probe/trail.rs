//! When each lane of a frame last passed an instruction or wrote a register.

use smallvec::SmallVec;

use crate::run::Mask;

/// Times are positive. Lanes mostly move together, so each item keeps a few sets of them.
#[derive(Default)]
pub struct Times(Vec<SmallVec<[(Mask, u64); 1]>>);

#[derive(Default)]
pub struct Trail {
    pub arrivals: Times,
    pub writes: Times,
}

impl Times {
    pub fn set(&mut self, item: usize, lanes: Mask, time: u64) {
        if self.0.len() <= item {
            self.0.resize_with(item + 1, SmallVec::new);
        }
        self.0[item].retain(|(earlier, _)| {
            *earlier &= !lanes;
            *earlier != 0
        });
        self.0[item].push((lanes, time));
    }

    /// Zero for never.
    pub fn get(&self, item: usize, lane: usize) -> u64 {
        let sets = self.0.get(item).map_or(&[][..], |sets| sets);
        sets.iter().find(|(lanes, _)| lanes >> lane & 1 != 0).map_or(0, |&(_, time)| time)
    }
}
