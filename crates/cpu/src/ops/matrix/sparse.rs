//! Where the kept half of a sparse A belongs (PTX ISA, "Sparse matrix storage").
//!
//! A row is cut into *units* of one or two bytes, of which two in every four are kept. Each kept unit has two bits of
//! metadata for its place among its four. So a `tf32` is two units, and two 4-bit integers are one.

use ptx::{InstId, Operand};

use super::element::Element;
use super::product::Factor;
use crate::code::Value;
use crate::lower::{Result, unsupported};
use crate::run::{Cx, WARPS, warps};
use crate::undefined::{self, Mark};

/// Those of one warp.
const ROWS: usize = 16;

pub struct Sparsity {
    /// For each kept element, in the order of a [`Factor`] of one warp.
    entries: Vec<Entry>,
}

struct Entry {
    /// Where its two bits are.
    lane: usize,
    shift: usize,
    /// Its place along `k` for each value of those.
    places: [u8; 4],
}

impl Sparsity {
    /// The `selector` says which lanes hold the metadata, if not all do.
    pub fn new(element: Element, [rows, k]: [usize; 2], selector: &Operand) -> Result<Sparsity> {
        let (bits, unit) = (element.bits() as usize, element.bits().clamp(8, 16) as usize);
        // A lane has 16 units of one row, or 8 of each of two.
        let holders = k * bits / unit / 16;
        let first = match *selector {
            Operand::Int(selector @ 0..4) => selector as usize * holders,
            _ => return unsupported("its sparsity selector is not a constant from 0 to 3"),
        };
        let is_shape = matches!((bits, k * bits), (4..=32, 256 | 512)) && rows == ROWS;
        if !is_shape || first + holders > 4 {
            return unsupported("this shape or selector is not implemented");
        }
        let entry = |kept: usize, row: usize| {
            let own = kept * bits / unit;
            let (holder, shift) = match unit {
                16 => (own / 8, row / 8 * 16 + own % 8 * 2),
                _ => (own / 16 * 2 + row / 8, own % 16 * 2),
            };
            let places = [0, 1, 2, 3].map(|place| (((own / 2 * 4 + place) * unit + kept * bits % unit) / bits) as u8);
            Entry { lane: row % 8 * 4 + first + holder, shift, places }
        };
        Ok(Sparsity { entries: (0..k / 2 * ROWS).map(|index| entry(index / ROWS, index % ROWS)).collect() })
    }

    /// Tells a factor of kept elements where they belong. Undefined metadata spoils its row.
    pub fn spread(&self, cx: &mut Cx, metadata: Value, a: &mut Factor, at: InstId) {
        a.places = vec![0; WARPS * self.entries.len()];
        let tainted = cx.registers.taints.lanes(metadata);
        for (warp, _) in warps(cx.mask) {
            for (index, entry) in self.entries.iter().enumerate() {
                let (lane, row) = (32 * warp + entry.lane, warp * ROWS + index % ROWS);
                let choice = cx.registers.lane(metadata, lane) as usize >> entry.shift & 3;
                a.places[index / ROWS * WARPS * ROWS + row] = entry.places[choice];
                let mark =
                    if tainted >> lane & 1 == 0 { Mark::DEFINED } else { undefined::mark(cx, metadata, lane, at) };
                if mark.shadow.undefined >> entry.shift & 3 != 0 {
                    a.spoil(row, mark);
                }
            }
        }
    }
}
