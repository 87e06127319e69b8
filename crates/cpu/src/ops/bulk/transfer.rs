//! Moves the runs of one lane's bulk copy between memory and its buffer, and checks each like an access.

use host::AccessKind;
use host::tensor::PIECE;
use ptx::{InstId, Type};

use crate::check::{self, Located, Site, locate};
use crate::code::{Op, Value};
use crate::memory::raw::Checked;
use crate::memory::with_rank;
use crate::ops::atomic::{Combine, combination};
use crate::ops::runs::Runs;
use crate::race::{self, Semantics, Side};
use crate::run::Cx;

/// The active lane's address and tag.
#[derive(Clone, Copy)]
pub struct Place {
    pub site: Site,
    pub address: u64,
    pub tag: u64,
}

impl Place {
    pub fn of(cx: &Cx, site: &Site, [address, tag]: [Value; 2]) -> Place {
        let lane = cx.first_lane();
        let (address, tag) = (check::raw_address(cx, site, address, lane), cx.registers.lane(tag, lane));
        Place { site: Site { offset: 0, ..*site }, address, tag }
    }

    /// The same in the shared memory of the block with this rank, if there is one.
    pub fn in_block(self, rank: Option<u32>) -> Place {
        Place { address: rank.map_or(self.address, |rank| with_rank(self.address, rank)), ..self }
    }

    pub fn pointer(&self, distance: u64) -> [Value; 2] {
        [self.address.wrapping_add(distance), self.tag].map(Value::constant)
    }
}

/// Runs that all have the size of the place's site.
pub struct Stretch {
    pub place: Place,
    /// Each one's distance from the place, and its offset in the buffer.
    pub runs: Vec<(u64, usize)>,
}

pub struct Reduction {
    size: usize,
    combine: Combine,
}

impl Reduction {
    /// The type comes with whether it flushes subnormals.
    pub fn new(name: &'static str, (ty, flushes): (Type, bool)) -> Reduction {
        let ty = if ty == Type::Tf32 { Type::F32 } else { ty };
        Reduction { size: ty.size() as usize, combine: combination(name, ty, flushes) }
    }
}

impl Stretch {
    pub fn whole(place: Place, size: u32) -> Stretch {
        let runs = if size == 0 { Vec::new() } else { vec![(0, 0)] };
        Stretch { place: Place { site: Site { size, ..place.site }, ..place }, runs }
    }

    pub fn read(&self, cx: &mut Cx, buffer: &mut Runs, at: InstId) -> Side {
        self.each_run(cx, buffer, |cx, buffer, distance| {
            buffer.read(cx, &self.place.site, self.place.pointer(distance), at)
        })
    }

    pub fn write(&self, cx: &mut Cx, buffer: &mut Runs, rank: Option<u32>, at: InstId) -> Side {
        let place = self.place.in_block(rank);
        self.each_run(cx, buffer, |cx, buffer, distance| buffer.write(cx, &place.site, place.pointer(distance), at))
    }

    /// Returns what the race check is to hold in use.
    fn each_run(&self, cx: &mut Cx, buffer: &mut Runs, access: impl Fn(&mut Cx, &mut Runs, u64) -> Located) -> Side {
        let (lane, mut starts) = (cx.first_lane(), Vec::new());
        for &(distance, offset) in &self.runs {
            buffer.first = offset;
            let located = access(cx, buffer, distance);
            if cx.launch.races.is_some() && located.allowed != 0 {
                starts.push((located.shadow(&cx.worker.locator, lane).1, lane));
            }
        }
        Side::of_runs(starts, self.place.site.size)
    }

    /// Each element is a relaxed atomic of its own.
    pub fn reduce(&self, cx: &mut Cx, buffer: &mut Runs, reduction: &Reduction, op: &Op) {
        let site = Site { kind: AccessKind::Atomic, semantics: Semantics::relaxed(), ..self.place.site };
        let mut marks = std::mem::take(&mut buffer.marks);
        marks.compute();
        for &(distance, offset) in &self.runs {
            let pointer = self.place.pointer(distance);
            let located = locate(cx, &site, pointer[0], pointer[1], op.instruction);
            if located.allowed == 0 {
                continue;
            }
            if cx.is_thorough && (marks.any() || !located.is_defined()) {
                let mut own = marks.part(offset, site.size as usize);
                own.pick_up(cx, &site, &located, pointer, op.instruction, |_| 0);
                own.compute();
                own.put_down(cx, &site, &located, |_| 0);
            }
            let mut done = 0;
            while done < site.size {
                let piece = Site { size: 1 << (site.size - done).min(PIECE).ilog2(), align: 1, ..site };
                let [address, tag] = self.place.pointer(distance.wrapping_add(done.into()));
                let located = locate(cx, &piece, address, tag, op.instruction);
                let mut perform =
                    |_, place| reduction.apply(place, buffer, offset + done as usize, piece.size as usize);
                race::strong(cx, &piece, &located, op, Some(&mut perform));
                done += piece.size;
            }
        }
    }
}

impl Reduction {
    /// Says whether it has left the bytes as they were.
    fn apply(&self, place: Checked, buffer: &Runs, offset: usize, size: usize) -> bool {
        (0..size / self.size).map(|index| index * self.size).fold(true, |is_silent, within| {
            let operand = buffer.get(offset + within, self.size);
            let change = |old: u128| u128::from((self.combine)(old as u64, operand) & u64::MAX >> (64 - 8 * self.size));
            let old = place.skip(within).update(self.size as u32, change);
            is_silent && change(old) == old
        })
    }
}
