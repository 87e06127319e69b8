//! Checked reads and writes of a run of bytes for each lane, for instructions that do not simply fill registers.

use ptx::InstId;

use crate::check::{Located, Site, locate};
use crate::code::{Class, Value};
use crate::race;
use crate::run::{Cx, LANES, Mask, Registers, lanes};
use crate::undefined::Marks;

/// A buffer in which the lanes' runs lie side by side. What has not been read into it is zero.
pub struct Runs {
    pub bytes: Vec<u8>,
    pub marks: Marks,
    stride: usize,
    /// Where the first lane's run begins.
    pub first: usize,
}

impl Runs {
    pub fn for_each_lane(size: usize) -> Runs {
        Runs { bytes: vec![0; size * LANES], marks: Marks::default(), stride: size, first: 0 }
    }

    /// For whichever one lane is active.
    pub fn for_one_lane(size: usize) -> Runs {
        Runs { bytes: vec![0; size], marks: Marks::default(), stride: 0, first: 0 }
    }

    /// Fills the start of each active lane's run. The pointer is an address and its tag.
    pub fn read(&mut self, cx: &mut Cx, site: &Site, pointer: [Value; 2], at: InstId) -> Located {
        let located = locate(cx, site, pointer[0], pointer[1], at);
        if cx.is_thorough {
            self.marks.pick_up(cx, site, &located, pointer, at, |lane| self.first + lane * self.stride);
            race::read_bytes(cx, site, &located, pointer[1], at);
        }
        for lane in lanes(located.allowed) {
            let run = &mut self.bytes[self.first + lane * self.stride..][..site.size as usize];
            located.lane(&cx.worker.locator, lane).inspect(|place| place.read_slice(run));
        }
        located
    }

    pub fn write(&self, cx: &mut Cx, site: &Site, pointer: [Value; 2], at: InstId) -> Located {
        let located = locate(cx, site, pointer[0], pointer[1], at);
        if cx.is_thorough {
            self.marks.put_down(cx, site, &located, |lane| self.first + lane * self.stride);
        }
        if cx.launch.races.is_some() {
            race::store_bytes(cx, site, &located, pointer[1], at, &self.bytes[self.first..], self.stride);
            return located;
        }
        for lane in lanes(located.allowed) {
            let run = &self.bytes[self.first + lane * self.stride..][..site.size as usize];
            located.lane(&cx.worker.locator, lane).inspect(|place| place.write_slice(run));
        }
        located
    }

    /// The number in up to 8 bytes.
    #[inline(always)]
    pub fn get(&self, offset: usize, size: usize) -> u64 {
        match self.bytes[offset..].first_chunk() {
            Some(&word) => u64::from_le_bytes(word) & u64::MAX >> (64 - 8 * size),
            None => self.bytes[offset..][..size].iter().rfold(0, |all, &byte| all << 8 | u64::from(byte)),
        }
    }

    pub fn set(&mut self, offset: usize, size: usize, bits: u64) {
        self.bytes[offset..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }
}

/// A register with an address for each active lane. It holds until the next call.
pub fn addresses(cx: &mut Cx, class: Class, of_lane: &[u64; LANES]) -> Value {
    let register = Value::whole(class, Registers::spare_slot(0));
    cx.write_lanes(register, of_lane);
    register
}

/// Runs `act` with only some of the active lanes, if any is among them.
pub fn with_lanes(cx: &mut Cx, mask: Mask, act: impl FnOnce(&mut Cx)) {
    let active = cx.mask;
    cx.mask &= mask;
    if cx.mask != 0 {
        act(cx);
    }
    cx.mask = active;
}
