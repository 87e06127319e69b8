//! Multiplies and adds matrices, for `mma` and `wmma.mma`, and on behalf of `wgmma`.
//!
//! Each sum is worked out in double precision and rounded once. It is undefined just if its old value, its row of A or
//! its column of B has an undefined bit, so padding that only feeds unused sums is harmless.

use ptx::matrix::{self, Shape};
use ptx::{InstId, Instruction, Opcode, Type};
use rustc_apfloat::Round;

use super::element::Element;
use super::fragment::{Fragment, Place, Role};
use super::sparse::Sparsity;
use super::{Team, emit};
use crate::code::Value;
use crate::lower::{Lowering, Result, unsupported};
use crate::ops::float::rounding;
use crate::ops::half::Format;
use crate::ops::{double, wrong_type};
use crate::run::simd::shared;
use crate::run::{Cx, WARPS, warps};
use crate::undefined::Mark;

/// The rows of A or the columns of B, those of one warp after those of the last.
pub struct Factor {
    lines: usize,
    /// All the lines at one place along `k`, then all at the next.
    values: Vec<f64>,
    /// If the factor is sparse, where along `k` each value belongs.
    pub places: Vec<u8>,
    /// For each line, if any has an undefined bit.
    marks: Vec<Mark>,
}

impl Factor {
    pub fn new(lines: usize, length: usize) -> Factor {
        Factor { lines, values: vec![0.0; lines * length], places: Vec::new(), marks: Vec::new() }
    }

    /// Each warp has `lines` of them.
    pub fn from_registers(
        cx: &mut Cx,
        fragment: &Fragment,
        registers: &[Value],
        [lines, length]: [usize; 2],
        at: InstId,
    ) -> Factor {
        let (mut factor, element) = (Factor::new(WARPS * lines, length), fragment.element);
        fragment.read(cx, registers, |place, bits| {
            factor.set(place.warp * lines + place.line, place.along, element.value(bits))
        });
        fragment.read_marks(cx, registers, at, |place, mark| factor.spoil(place.warp * lines + place.line, mark));
        factor
    }

    #[inline(always)]
    pub fn set(&mut self, line: usize, along: usize, value: f64) {
        self.values[along * self.lines + line] = value;
    }

    pub fn spoil(&mut self, line: usize, mark: Mark) {
        self.marks.resize(self.lines, Mark::DEFINED);
        self.marks[line] = mark;
    }

    pub fn negate(&mut self) {
        self.values.iter_mut().for_each(|value| *value = -*value);
    }

    /// Appends the complement of each bit to its line, or puts it first. The product of one of each counts the bits
    /// that differ.
    fn add_complements(&mut self, come_first: bool) {
        let complements: Vec<f64> = self.values.iter().map(|bit| 1.0 - bit).collect();
        let at = if come_first { 0 } else { self.values.len() };
        self.values.splice(at..at, complements);
    }
}

/// What one warp does with its factors.
pub struct Product {
    shape: Shape,
    /// How many products of that shape.
    count: usize,
    /// The sums before and after.
    pub old: Fragment,
    pub new: Fragment,
    saturates: bool,
    /// Of each step in double precision.
    round: Round,
}

impl Product {
    pub fn new(instruction: &Instruction, shape: Shape, old: Element, new: Element) -> Result<Product> {
        let saturates = instruction.mnemonic.has("satfinite");
        let is_sum =
            |element| matches!(element, Element::Short(_) | Element::Single | Element::Double | Element::Signed(32));
        if !is_sum(old) || !is_sum(new) || saturates && new != Element::Signed(32) {
            return wrong_type();
        }
        let count = if shape == (Shape { m: 8, n: 8, k: 4 }) && new != Element::Double { 4 } else { 1 };
        let sums = |element| match count {
            1 => Fragment::new(Role::Sums, element, shape.m, shape.n),
            _ => Ok(Fragment::of_four_products(Role::Sums, element, false)),
        };
        Ok(Product {
            shape,
            count,
            old: sums(old)?,
            new: sums(new)?,
            saturates,
            round: rounding(&instruction.mnemonic),
        })
    }

    /// Without `old` registers, the sums start at zero. All warps share a `b` that has just one warp's columns.
    pub fn run(&self, cx: &mut Cx, a: &Factor, b: &Factor, old: &[Value], new: &[Value], at: InstId) {
        let (Shape { m, n, .. }, rows) = (self.shape, self.count * self.shape.m);
        let index = |place: Place| (place.warp * rows + place.line) * n + place.along;
        let first_column = |row: usize| row / m * n % b.lines;
        let (mut sums, mut marks) = (vec![0.0; WARPS * rows * n], Vec::new());
        self.old.read(cx, old, |place, bits| sums[index(place)] = self.old.element.value(bits));
        self.old.read_marks(cx, old, at, |place, mark| {
            marks.resize(sums.len(), Mark::DEFINED);
            marks[index(place)] = mark;
        });
        for row in warps(cx.mask).flat_map(|(warp, _)| (warp * rows..).step_by(m).take(self.count)) {
            let (own, a, b) = (&mut sums[row * n..][..m * n], (a, row), (b, first_column(row)));
            match (self.new.element, self.round) {
                (Element::Double, Round::NearestTiesToEven) => {
                    shared!(accumulate::<false>(own, n, a, b, double::multiply_add))
                }
                (Element::Double, round) => accumulate::<false>(own, n, a, b, |a, b, c| {
                    f64::from_bits(double::directed(Opcode::Fma, round, [a, b, c].map(f64::to_bits)))
                }),
                _ if a.0.places.is_empty() => shared!(accumulate::<false>(own, n, a, b, f64::mul_add)),
                _ => shared!(accumulate::<true>(own, n, a, b, f64::mul_add)),
            }
        }
        self.new.write(cx, new, |place| self.new.element.sum(sums[index(place)], self.saturates));
        if [&marks, &a.marks, &b.marks].iter().any(|marks| !marks.is_empty()) {
            self.new.write_marks(cx, new, |place| {
                let row = place.warp * rows + place.line;
                let column = first_column(row) + place.along;
                let mut sources =
                    [marks.get(index(place)), a.marks.get(row), b.marks.get(column)].into_iter().flatten();
                sources.find(|mark| !mark.is_defined()).map_or(Mark::DEFINED, |mark| Mark::computed(mark.origin))
            });
        }
    }
}

/// Adds to rows of `n` sums. Each factor comes with its first line.
#[inline(always)]
fn accumulate<const IS_SPARSE: bool>(
    sums: &mut [f64],
    n: usize,
    (a, first_row): (&Factor, usize),
    (b, first_column): (&Factor, usize),
    multiply_add: impl Fn(f64, f64, f64) -> f64,
) {
    const BLOCK: usize = 8;
    for (row, sums) in (first_row..).zip(sums.chunks_exact_mut(n)) {
        for (column, block) in (first_column / BLOCK..).zip(sums.as_chunks_mut::<BLOCK>().0) {
            let mut own = *block;
            let (mut left, mut right) = (row, column);
            while let Some(scale) = a.values.get(left) {
                if IS_SPARSE {
                    right = usize::from(a.places[left]) * (b.lines / BLOCK) + column;
                }
                let others = &b.values.as_chunks::<BLOCK>().0[right];
                for lane in 0..BLOCK {
                    own[lane] = multiply_add(*scale, others[lane], own[lane]);
                }
                (left, right) = (left + a.lines, right + b.lines / BLOCK);
            }
            *block = own;
        }
    }
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let (Some(shape), [d, a, b, c, rest @ ..]) = (Shape::of(mnemonic), instruction.operands.as_slice()) else {
        return unsupported("it needs a shape and four operands");
    };
    let [new, left, right, old] = match Element::all_in(mnemonic)[..] {
        [new, old] => [new, Element::Short(Format::Half), Element::Short(Format::Half), old],
        [new, left, right, old] => [new, left, right, old],
        _ => return wrong_type(),
    };
    let (Shape { m, n, k }, product) = (shape, Product::new(instruction, shape, old, new)?);
    let (sparsity, metadata) = match (matrix::is_sparse(mnemonic), rest) {
        (false, []) => (None, Value::constant(0)),
        (true, [metadata, selector]) if new != Element::Double => {
            (Some(Sparsity::new(left, [m, k], selector)?), lowering.input(metadata, Type::B32)?)
        }
        _ => return unsupported("its operands do not fit"),
    };
    let (kept, count, counts_differences) =
        (if sparsity.is_some() { k / 2 } else { k }, product.count, mnemonic.has("xor"));
    let mut layouts = mnemonic.modifiers.iter().filter(|word| matches!(&***word, "row" | "col"));
    let mut fragment = |role, element, lines, length, crosswise: &str| match count {
        1 => Fragment::new(role, element, lines, length),
        _ if element != Element::Short(Format::Half) => wrong_type(),
        _ => Ok(Fragment::of_four_products(role, element, layouts.next().is_some_and(|word| &**word == crosswise))),
    };
    let (left, right) = (fragment(Role::A, left, m, kept, "col")?, fragment(Role::B, right, n, k, "row")?);
    let ins = [vec![metadata], left.inputs(lowering, a)?, right.inputs(lowering, b)?, product.old.inputs(lowering, c)?];
    let (outs, a_end) = (product.new.outputs(lowering, d)?, 1 + ins[1].len());
    let b_end = a_end + ins[2].len();
    emit(lowering, Team::Warp, &ins.concat(), &outs, move |cx, op| {
        let mut a = Factor::from_registers(cx, &left, &op.ins[1..a_end], [count * m, kept], op.instruction);
        let mut b = Factor::from_registers(cx, &right, &op.ins[a_end..b_end], [count * n, k], op.instruction);
        if let Some(sparsity) = &sparsity {
            sparsity.spread(cx, op.ins[0], &mut a, op.instruction);
        } else if counts_differences {
            a.add_complements(false);
            b.add_complements(true);
        }
        product.run(cx, &a, &b, &op.ins[b_end..], &op.outs, op.instruction);
    });
    Ok(())
}
