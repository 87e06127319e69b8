//! Which lane holds which element of a matrix (PTX ISA, "Matrix Fragments for mma").
//!
//! All shapes but one follow one pattern. The matrix is cut into blocks of 8 lines. Four lanes in a row share a line of each
//! block, and each has a *run* of neighbours in it: one register's worth in a factor, and two elements in the sums.
//! The ISA leaves the fragments of `wmma` open, and on an H100 they follow the same pattern.

use ptx::{InstId, Operand};

use super::element::Element;
use crate::code::{Class, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::run::{Cx, LANES, Row, lanes, warps};
use crate::undefined::{self, Mark};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    A,
    B,
    Sums,
}

/// An element of one warp's matrix.
#[derive(Clone, Copy)]
pub struct Place {
    pub warp: usize,
    /// The row, or for B the column.
    pub line: usize,
    /// The place along `k`, or for the sums the column.
    pub along: usize,
}

pub struct Fragment {
    pub element: Element,
    /// For each of a lane's elements: its line and its place in that, by lane.
    places: Vec<Row<(u8, u8)>>,
    per_register: usize,
}

impl Fragment {
    pub fn new(role: Role, element: Element, lines: usize, length: usize) -> Result<Fragment> {
        let per_register = (32 / element.bits()).max(1) as usize;
        let run = if role == Role::Sums { 2 } else { per_register };
        if !lines.is_multiple_of(8) || !length.is_multiple_of(4 * run) || run < per_register || length == 0 {
            return unsupported("this shape is not implemented");
        }
        // A product with 8 rows and 32 columns is made as its transpose.
        if role == Role::Sums && (lines, length) == (8, 32) {
            let mut tall = Fragment::new(role, element, length, lines)?;
            tall.places.iter_mut().flatten().for_each(|(line, along)| std::mem::swap(line, along));
            return Ok(tall);
        }
        let (down, across) = (if role == Role::B && lines < 32 { 1 } else { (lines / 8).min(2) }, length / (4 * run));
        Ok(Fragment::from_fn(element, lines * length / 32, |lane, index| {
            let block = index / run;
            let (outer, inner) = (block / (down * across) * down + block % down, block / down % across);
            (8 * outer + lane / 4, (4 * inner + lane % 4) * run + index % run)
        }))
    }

    /// For `m8n8k4` in half precision, where a warp makes four products. Their lines follow one another. A factor
    /// `is_crosswise` if a lane's elements are in different lines.
    pub fn of_four_products(role: Role, element: Element, is_crosswise: bool) -> Fragment {
        Fragment::from_fn(element, if role == Role::Sums { 8 } else { 4 }, |lane, index| {
            let (line, along) = match role {
                Role::Sums if element == Element::Single => (lane & 1 | index & 2, lane & 2 | index & 5),
                _ if is_crosswise => (index, lane % 4),
                _ => (lane % 4, index),
            };
            (lane / 4 % 4 * 8 + lane / 16 * 4 + line, along)
        })
    }

    /// `place` is given a lane, and the number of one of its `count` elements.
    fn from_fn(element: Element, count: usize, place: impl Fn(usize, usize) -> (usize, usize)) -> Fragment {
        let row = |index| std::array::from_fn(|lane| place(lane, index)).map(|(line, along)| (line as u8, along as u8));
        Fragment { element, places: (0..count).map(row).collect(), per_register: (32 / element.bits()).max(1) as usize }
    }

    /// Some fragments of `wmma` have further registers, which repeat the first.
    fn registers(&self) -> usize {
        self.places.len() / self.per_register
    }

    pub fn inputs(&self, lowering: &mut Lowering, operand: &Operand) -> Result<Vec<Value>> {
        let own = &self.fitting(operand)?[..self.registers()];
        own.iter().map(|register| lowering.input(register, self.element.register())).collect()
    }

    pub fn outputs(&self, lowering: &mut Lowering, operand: &Operand) -> Result<Vec<Value>> {
        self.fitting(operand)?.iter().map(|register| lowering.output(register, self.element.register())).collect()
    }

    fn fitting<'a>(&self, operand: &'a Operand) -> Result<&'a [Operand]> {
        let all = operand.elements();
        if all.len() < self.registers() { unsupported("its operands do not fit its shape") } else { Ok(all) }
    }

    /// The elements in a register, each with its lowest bit.
    #[inline(always)]
    fn parts(&self, register: usize) -> impl Iterator<Item = (u32, &Row<(u8, u8)>)> {
        let own = &self.places[register % self.registers() * self.per_register..][..self.per_register];
        (0..).step_by(self.element.bits() as usize).zip(own)
    }

    /// Visits the bits of each element of the active warps.
    #[inline(always)]
    pub fn read(&self, cx: &mut Cx, registers: &[Value], mut visit: impl FnMut(Place, u64)) {
        let mask = u64::MAX >> (64 - self.element.bits());
        for (index, &register) in registers.iter().enumerate() {
            for (warp, _) in warps(cx.mask) {
                let row = row_of(cx, register, warp);
                for (shift, places) in self.parts(index) {
                    for (&place, bits) in places.iter().zip(row) {
                        visit(Place::new(warp, place), bits >> shift & mask);
                    }
                }
            }
        }
    }

    /// Visits each element that has an undefined bit.
    pub fn read_marks(&self, cx: &mut Cx, registers: &[Value], at: InstId, mut visit: impl FnMut(Place, Mark)) {
        for (index, &register) in registers.iter().enumerate() {
            for lane in lanes(cx.registers.taints.lanes(register) & cx.mask) {
                let whole = undefined::mark(cx, register, lane, at);
                for (shift, places) in self.parts(index) {
                    let shadow = whole.shadow.map(|bits| bits >> shift).cut(self.element.bits());
                    if !shadow.is_defined() {
                        visit(Place::new(lane / 32, places[lane % 32]), Mark { shadow, ..whole });
                    }
                }
            }
        }
    }

    /// Sets the registers of the active lanes, as defined.
    #[inline(always)]
    pub fn write(&self, cx: &mut Cx, registers: &[Value], bits: impl Fn(Place) -> u64) {
        for (index, &register) in registers.iter().enumerate() {
            let mut values = [0; LANES];
            for (warp, _) in warps(cx.mask) {
                for (shift, places) in self.parts(index) {
                    for (&place, value) in places.iter().zip(&mut values[32 * warp..]) {
                        *value |= bits(Place::new(warp, place)) << shift;
                    }
                }
            }
            cx.write_lanes(register, &values);
        }
        cx.registers.taints.define_all(registers, cx.mask);
    }

    pub fn write_marks(&self, cx: &mut Cx, registers: &[Value], mark: impl Fn(Place) -> Mark) {
        for (index, &register) in registers.iter().enumerate() {
            for lane in lanes(cx.mask) {
                let whole = self.parts(index).fold(Mark::DEFINED, |whole, (shift, places)| {
                    let own = mark(Place::new(lane / 32, places[lane % 32]));
                    let shadow = own.shadow.cut(self.element.bits()).map(|bits| bits << shift);
                    if own.is_defined() { whole } else { Mark { shadow: whole.shadow.join(shadow), ..own } }
                });
                cx.registers.taints.set(register, lane, whole);
            }
        }
    }
}

impl Place {
    #[inline(always)]
    fn new(warp: usize, (line, along): (u8, u8)) -> Place {
        Place { warp, line: line.into(), along: along.into() }
    }
}

fn row_of(cx: &mut Cx, register: Value, warp: usize) -> Row<u64> {
    if register.class == Class::Narrow {
        let rows = cx.registers.rows::<u32>(register, 0);
        cx.registers.row::<u32>(rows, warp).map(u64::from)
    } else {
        let rows = cx.registers.rows::<u64>(register, 0);
        *cx.registers.row(rows, warp)
    }
}
