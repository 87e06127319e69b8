//! The shadows of bytes that are on their way from one place to another: in a copy, or to and from a matrix.

use definedness::Shadow;
use ptx::InstId;

use super::Mark;
use super::access::{Picker, define, undefined_lanes};
use crate::check::{Located, Site};
use crate::code::Value;
use crate::run::{Cx, lanes};

const WORD: usize = 4;

/// One for each word of a buffer, as far as the last that has an undefined bit. A part never straddles words, unless
/// it is two whole ones.
#[derive(Default)]
pub struct Marks(Vec<Mark>);

impl Marks {
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn get(&self, offset: usize, size: usize) -> Mark {
        let [low, high] = [0, 1].map(|next| self.0.get(offset / WORD + next).copied().unwrap_or_default());
        let both = low.shadow.join(high.shadow.map(|bits| bits << 32));
        let shadow = both.map(|bits| bits >> (offset % WORD * 8)).cut(8 * size as u32);
        Mark { shadow, origin: if low.is_defined() { high.origin } else { low.origin } }
    }

    pub fn add(&mut self, offset: usize, mark: Mark) {
        let placed = mark.shadow.map(|bits| bits << (offset % WORD * 8));
        let words: [Shadow; 2] = [placed.cut(32), placed.map(|bits| bits >> 32)];
        for (index, shadow) in (offset / WORD..).zip(words).filter(|(_, shadow)| !shadow.is_defined()) {
            self.0.resize(self.0.len().max(index + 1), Mark::DEFINED);
            self.0[index] = Mark { shadow: self.0[index].shadow.join(shadow), ..mark };
        }
    }

    /// Those of some bytes, which begin at a word.
    pub fn part(&self, offset: usize, size: usize) -> Marks {
        Marks(self.0.iter().skip(offset / WORD).take(size.div_ceil(WORD)).copied().collect())
    }

    /// Exchanges two ranges of whole words.
    pub fn swap(&mut self, low: usize, high: usize, size: usize) {
        if self.any() {
            self.0.resize(self.0.len().max((high + size) / WORD), Mark::DEFINED);
            (0..size / WORD).for_each(|word| self.0.swap(low / WORD + word, high / WORD + word));
        }
    }

    /// Says that arithmetic has been done on every undefined bit.
    pub fn compute(&mut self) {
        self.0.iter_mut().for_each(|mark| mark.shadow.computed = mark.shadow.undefined);
    }

    /// Adds the shadows of what each lane is about to read into the buffer. `start` says where its run is.
    pub fn pick_up(
        &mut self,
        cx: &mut Cx,
        site: &Site,
        located: &Located,
        pointer: [Value; 2],
        at: InstId,
        start: impl Fn(usize) -> usize,
    ) {
        let undefined = if located.is_defined() { 0 } else { undefined_lanes(cx, site, located) };
        let (mut picker, size) = (Picker::new(site, located, pointer, at), site.size as usize);
        for lane in lanes(undefined) {
            for offset in (0..size).step_by(WORD) {
                self.add(start(lane) + offset, picker.read(cx, lane, offset, (size - offset).min(WORD)));
            }
        }
    }

    /// Gives memory the shadows of what each lane is about to write from the buffer.
    pub fn put_down(&self, cx: &mut Cx, site: &Site, located: &Located, start: impl Fn(usize) -> usize) {
        if !located.is_defined() {
            define(cx, site, located, located.allowed);
        }
        for lane in lanes(if self.any() { located.allowed } else { 0 }) {
            let (shadow, first) = located.shadow(&cx.worker.locator, lane);
            for offset in (0..site.size as usize).step_by(WORD) {
                let size = WORD.min(site.size as usize - offset);
                shadow.write(first + offset, size, self.get(start(lane) + offset, size));
            }
            cx.worker.touched.add(shadow);
        }
    }
}
