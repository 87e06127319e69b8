//! The values that operands take.
//!
//! A form runs once for each *case*. With 2048 cases, the first half pairs every edge value of the first operand with
//! every one of the second; with 1024, it has half of those pairs. The rest is random.

use crate::format::Format;

/// What one operand holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Predicate,
    /// Of this many bits.
    Integer(u32),
    /// One or two in a register.
    Floats(Format, u32),
    /// A multiple of the second number that is below the first.
    Below(u32, u32),
    /// The lanes of a warp form up to three groups, and each has the mask of its own.
    Members,
    /// Of this many bits. The lanes of a warp mostly agree.
    Votes(u32),
    /// This many bits full of a matrix's elements.
    Elements(Elements, u32),
    /// Eight choices from these nibbles.
    Nibbles(&'static [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elements {
    Bits,
    /// 32-bit sums, many of which are about to overflow.
    Sums,
    /// So small that no sum of products is rounded, with an infinity or a NaN now and then.
    Whole(Format),
    /// Between -1 and 1.
    Fractions(Format),
}

/// A generator of our own, since the recording holds only for exactly these numbers.
pub struct Dice(pub u64);

const EDGES: usize = 32;

impl Dice {
    pub fn bits(&mut self, count: u32) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        scramble(self.0).unbounded_shr(64 - count)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.bits(32) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// `count` bits that are at most one unit from a tie, when rounded to the first `kept`.
    pub fn near_tie(&mut self, count: u32, kept: u32) -> u64 {
        let dropped = count.saturating_sub(kept).max(2);
        (self.bits(count - dropped) << dropped | 1 << (dropped - 1)) + self.pick(&[0, 1, 1, 2]) - 1
    }
}

/// The finalizer of SplitMix64.
pub fn scramble(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

/// The bytes of each operand in all cases.
pub fn columns(kinds: &[Kind], cases: usize) -> Vec<Vec<u8>> {
    let mut dice = Dice(0);
    let mut all: Vec<Vec<u64>> = Vec::new();
    for (index, &kind) in kinds.iter().enumerate() {
        let mut column = Vec::with_capacity(cases);
        for case in 0..cases {
            let edge = match index {
                _ if case >= cases / 2 || kinds.len() == 1 && case >= EDGES => None,
                0 => Some(case % EDGES),
                1 if cases / 2 >= EDGES * EDGES => Some(case / EDGES),
                // Half of the pairs, equal ones among them.
                1 => {
                    Some((case + [0, 1, 2, 3, 5, 7, 9, 11, 13, 16, 19, 21, 24, 27, 30, 31][case / EDGES % 16]) % EDGES)
                }
                _ => Some(dice.below(EDGES)),
            };
            let earlier: Vec<u64> = (0..index.min(2)).filter(|&at| kinds[at] == kind).map(|at| all[at][case]).collect();
            column.push(kind.value(&mut dice, edge, &earlier));
        }
        column.chunks_mut(32).for_each(|warp| kind.fit_to_warp(&mut dice, warp));
        all.push(column);
    }
    let bytes = |(column, kind): (Vec<u64>, &Kind)| {
        column.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(kind.size())).collect()
    };
    all.into_iter().zip(kinds).map(bytes).collect()
}

impl Kind {
    /// That of an operand of a PTX type. A byte has a wider register.
    pub fn named(name: &str) -> Option<Kind> {
        let (element, count) = name.strip_suffix("x2").map_or((name, 1), |element| (element, 2));
        if let Some(format) = Format::named(element) {
            return Some(Kind::Floats(format, count));
        }
        match element.split_at_checked(1)? {
            _ if name == "pred" => Some(Kind::Predicate),
            ("b" | "u" | "s", "8") => Some(Kind::Integer(32)),
            ("b" | "u" | "s", bits @ ("16" | "32" | "64")) => Some(Kind::Integer(bits.parse::<u32>().ok()? * count)),
            _ => None,
        }
    }

    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Kind::Predicate => 1,
            Kind::Integer(bits) | Kind::Votes(bits) | Kind::Elements(_, bits) => bits as usize / 8,
            Kind::Floats(format, count) => (format.bits() * count) as usize / 8,
            Kind::Below(..) | Kind::Members | Kind::Nibbles(_) => 4,
        }
    }

    pub fn format(self) -> Option<Format> {
        match self {
            Kind::Floats(format, _) | Kind::Elements(Elements::Whole(format) | Elements::Fractions(format), _) => {
                Some(format)
            }
            _ => None,
        }
    }

    /// `earlier` has the case's first operands that are of the same kind.
    fn value(self, dice: &mut Dice, edge: Option<usize>, earlier: &[u64]) -> u64 {
        let is_related = edge.is_none() && dice.below(4) == 0;
        let edge = edge.or_else(|| (dice.below(8) == 0).then(|| dice.below(EDGES)));
        match (self, earlier) {
            (Kind::Integer(_), [other, ..]) if is_related => other.wrapping_add(dice.pick(&[0, 1, u64::MAX, 256])),
            (Kind::Floats(format, _), [other]) if is_related => other ^ (dice.bits(1) * format.sign()) ^ dice.bits(2),
            // The addend all but cancels the product.
            (Kind::Floats(format, 1), &[a, b]) if is_related => {
                let product = format.decode(a) * format.decode(b);
                format.encode(if product.is_finite() { -product } else { 1.0 })
            }
            (Kind::Integer(bits), _) => edge.map_or_else(|| integer(dice, bits), |edge| integer_edges(bits)[edge]),
            (Kind::Floats(format, count), _) => {
                let low = edge.map_or_else(|| format.draw(dice), |edge| format.edges()[edge]);
                let high = edge.map_or_else(|| format.draw(dice), |edge| format.edges()[(7 * edge + 3) % EDGES]);
                if count == 2 { high << format.bits() | low } else { low }
            }
            (Kind::Predicate, _) => dice.bits(1),
            (Kind::Below(limit, step), _) => dice.below((limit / step) as usize) as u64 * u64::from(step),
            (Kind::Elements(elements, bits), _) => {
                let width = self.format().map_or(32, Format::bits);
                (0..bits).step_by(width as usize).fold(0, |all, at| all | elements.draw(dice) << at)
            }
            (Kind::Nibbles(choices), _) => (0..8).fold(0, |all, _| all << 4 | u64::from(dice.pick(choices))),
            (Kind::Members | Kind::Votes(_), _) => 0,
        }
    }

    fn fit_to_warp(self, dice: &mut Dice, lanes: &mut [u64]) {
        match self {
            Kind::Members => {
                let count = 1 + dice.below(3);
                let groups: [usize; 32] = std::array::from_fn(|_| dice.below(count));
                for (mask, own) in lanes.iter_mut().zip(groups) {
                    *mask = (0..32).filter(|&lane| groups[lane] == own).fold(0, |all, lane| all | 1 << lane);
                }
            }
            Kind::Votes(bits) => {
                let (common, odds) = (dice.bits(bits), dice.pick(&[2, 16, 1 << 20]));
                lanes.fill_with(
                    || if dice.below(odds) == 0 { common ^ dice.pick(&[1, 1 << (bits - 1)]) } else { common },
                );
            }
            _ => {}
        }
    }
}

impl Elements {
    fn draw(self, dice: &mut Dice) -> u64 {
        match self {
            Elements::Bits => dice.bits(32),
            Elements::Sums => {
                let spread = dice.pick(&[8, 16, 32]);
                (dice.bits(spread) ^ dice.pick(&[0, 0x7FFF_FFFF, 0x8000_0000])) & 0xFFFF_FFFF
            }
            Elements::Whole(format) if dice.below(512) == 0 => {
                let (infinity, nan) = (format.infinity(), format.sign() - 1);
                (dice.bits(1) * format.sign()) | if format == Format::E4M3 { nan } else { dice.pick(&[infinity, nan]) }
            }
            Elements::Whole(format) => format.encode(dice.below(9) as f64 - 4.0),
            Elements::Fractions(format) => format.encode(dice.bits(53) as f64 / (1u64 << 52) as f64 - 1.0),
        }
    }
}

fn integer_edges(bits: u32) -> [u64; EDGES] {
    let (top, ones) = (1u64 << (bits - 1), u64::MAX);
    #[rustfmt::skip]
    let all = [
        0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 127, 128, 255, 256, 0x7FFF, 0x8000, 0xFFFF, 0x80_0000, 0x100_0001,
        0x8000_0000, 0xFFFF_FFFF, 0x1234_5678_89AB_CDEF, top - 1, top, top + 1, ones - 128, ones - 31, ones - 1, ones,
    ];
    all
}

fn integer(dice: &mut Dice, bits: u32) -> u64 {
    let length = 2 + dice.below(bits as usize - 1) as u32;
    let magnitude = match dice.below(6) {
        0 => return dice.bits(bits),
        1 => return (0..8).fold(0, |all, _| all << 8 | dice.pick(&[0, 0, 1, 0x7F, 0x80, 0xFE, 0xFF, 0xFF])),
        2 => return dice.bits(6),
        3 => {
            let kept = dice.pick(&[8, 11, 24, 53]);
            dice.near_tie(length, kept) | 1 << (length - 1)
        }
        _ => dice.bits(length),
    };
    if dice.below(3) == 0 { magnitude.wrapping_neg() } else { magnitude }
}
