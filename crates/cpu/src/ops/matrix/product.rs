//! Multiplies and adds matrices, for `mma` and `wmma.mma`, and on behalf of `wgmma`.
//!
//! Each sum is worked out in double precision and rounded once. It is undefined just if its old value, its row of A or
//! its column of B has an undefined bit, so padding that only feeds unused sums is harmless.

use ptx::matrix::Shape;
use ptx::{InstId, Instruction};

use super::element::Element;
use super::fragment::{Fragment, Place, Role};
use super::{Team, emit};
use crate::code::Value;
use crate::lower::{Lowering, Result, unsupported};
use crate::ops::half::Format;
use crate::ops::wrong_type;
use crate::run::simd::shared;
use crate::run::{Cx, WARPS, warps};
use crate::undefined::Mark;

/// The rows of A or the columns of B, those of one warp after those of the last.
pub struct Factor {
    lines: usize,
    /// All the lines at one place along `k`, then all at the next.
    values: Vec<f64>,
    /// For each line, if any has an undefined bit.
    marks: Vec<Mark>,
}

impl Factor {
    pub fn new(lines: usize, length: usize) -> Factor {
        Factor { lines, values: vec![0.0; lines * length], marks: Vec::new() }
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
}

/// What one warp does with its factors.
pub struct Product {
    pub shape: Shape,
    /// The sums before and after.
    pub old: Fragment,
    pub new: Fragment,
    saturates: bool,
}

impl Product {
    pub fn new(instruction: &Instruction, shape: Shape, old: Element, new: Element) -> Result<Product> {
        let saturates = instruction.mnemonic.has("satfinite");
        let is_sum =
            |element| matches!(element, Element::Short(_) | Element::Single | Element::Double | Element::Signed(32));
        if !is_sum(old) || !is_sum(new) || saturates && new != Element::Signed(32) {
            return wrong_type();
        }
        let sums = |element| Fragment::new(Role::Sums, element, shape.m, shape.n);
        Ok(Product { shape, old: sums(old)?, new: sums(new)?, saturates })
    }

    /// Without `old` registers, the sums start at zero. All warps share a `b` that has just one warp's columns.
    pub fn run(&self, cx: &mut Cx, a: &Factor, b: &Factor, old: &[Value], new: &[Value], at: InstId) {
        let Shape { m, n, .. } = self.shape;
        let index = |place: Place| (place.warp * m + place.line) * n + place.along;
        let first_column = |warp: usize| warp * n % b.lines;
        let (mut sums, mut marks) = (vec![0.0; WARPS * m * n], Vec::new());
        self.old.read(cx, old, |place, bits| sums[index(place)] = self.old.element.value(bits));
        self.old.read_marks(cx, old, at, |place, mark| {
            marks.resize(sums.len(), Mark::DEFINED);
            marks[index(place)] = mark;
        });
        for (warp, _) in warps(cx.mask) {
            let own = &mut sums[warp * m * n..][..m * n];
            shared!(accumulate(own, n, (a, warp * m), (b, first_column(warp))));
        }
        self.new.write(cx, new, |place| self.new.element.sum(sums[index(place)], self.saturates));
        if [&marks, &a.marks, &b.marks].iter().any(|marks| !marks.is_empty()) {
            self.new.write_marks(cx, new, |place| {
                let (row, column) = (place.warp * m + place.line, first_column(place.warp) + place.along);
                let mut sources =
                    [marks.get(index(place)), a.marks.get(row), b.marks.get(column)].into_iter().flatten();
                sources.find(|mark| !mark.is_defined()).map_or(Mark::DEFINED, |mark| Mark::computed(mark.origin))
            });
        }
    }
}

/// Adds to rows of `n` sums. Each factor comes with its first line.
#[inline(always)]
fn accumulate(sums: &mut [f64], n: usize, (a, first_row): (&Factor, usize), (b, first_column): (&Factor, usize)) {
    const BLOCK: usize = 8;
    for (row, sums) in (first_row..).zip(sums.chunks_exact_mut(n)) {
        for (column, block) in (first_column / BLOCK..).zip(sums.as_chunks_mut::<BLOCK>().0) {
            let mut own = *block;
            let (mut left, mut right) = (row, column);
            while let Some(scale) = a.values.get(left) {
                let others = &b.values.as_chunks::<BLOCK>().0[right];
                for lane in 0..BLOCK {
                    own[lane] = scale.mul_add(others[lane], own[lane]);
                }
                (left, right) = (left + a.lines, right + b.lines / BLOCK);
            }
            *block = own;
        }
    }
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let (Some(shape), [d, a, b, c]) = (Shape::of(mnemonic), instruction.operands.as_slice()) else {
        return unsupported("it needs a shape and four operands");
    };
    let [new, left, right, old] = match Element::all_in(mnemonic)[..] {
        [new, old] => [new, Element::Short(Format::Half), Element::Short(Format::Half), old],
        [new, left, right, old] => [new, left, right, old],
        _ => return wrong_type(),
    };
    let (Shape { m, n, k }, product) = (shape, Product::new(instruction, shape, old, new)?);
    let (left, right) = (Fragment::new(Role::A, left, m, k)?, Fragment::new(Role::B, right, n, k)?);
    let ins = [left.inputs(lowering, a)?, right.inputs(lowering, b)?, product.old.inputs(lowering, c)?];
    let (outs, [a_end, b_end]) = (product.new.outputs(lowering, d)?, [ins[0].len(), ins[0].len() + ins[1].len()]);
    emit(lowering, Team::Warp, &ins.concat(), &outs, move |cx, op| {
        let a = Factor::from_registers(cx, &left, &op.ins[..a_end], [m, k], op.instruction);
        let b = Factor::from_registers(cx, &right, &op.ins[a_end..b_end], [n, k], op.instruction);
        product.run(cx, &a, &b, &op.ins[b_end..], &op.outs, op.instruction);
    });
    Ok(())
}
