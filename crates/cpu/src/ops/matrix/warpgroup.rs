//! `wgmma`: four warps multiply 16 rows each by one matrix in shared memory.
//!
//! The product is made at once, and the race check holds its operands to be in use until it has been waited for. The
//! lanes share out the operands' pieces of 16 bytes, and each piece is checked like a load.

use host::AccessKind;
use ptx::matrix::{Shape, WarpgroupProduct, descriptor};
use ptx::{InstId, Instruction, Operand, Space, Type};

use super::element::Element;
use super::fragment::{Fragment, Role};
use super::product::{Factor, Product};
use super::{Team, addresses, emit, order_lanes, with_lanes};
use crate::check::{Site, tag};
use crate::code::{Class, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::SHARED_BASE;
use crate::ops::runs::Runs;
use crate::ops::{copy, wrong_type};
use crate::race::{self, Queue, Semantics};
use crate::run::{Cx, LANES, Mask, WARPS, lanes};
use crate::undefined;

const PIECE: usize = descriptor::PIECE as usize;
/// The rows of A that one warp has.
const ROWS: usize = 16;

/// An operand in shared memory.
struct Tile {
    element: Element,
    lines: usize,
    is_transposed: bool,
    /// The lanes take the pieces from the last one down. A thread mostly writes the piece with its own number, and
    /// would not race with itself.
    is_reversed: bool,
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    if mnemonic.has("fence") || copy::lower_group(lowering, instruction, Queue::Products) {
        return Ok(());
    }
    let Some(own) = WarpgroupProduct::of(instruction) else { return unsupported("its operands do not fit") };
    let ([sum, left, right], Shape { m, n, k }) =
        (Element::all_in(mnemonic).try_into().or_else(|_| wrong_type())?, own.shape);
    let fits = |(element, is_transposed): (Element, bool)| {
        k * element.bits() as usize == 2 * 8 * PIECE && element.bits() >= 8 && (!is_transposed || element.bits() == 16)
    };
    if m != WARPS * ROWS || ![left, right].into_iter().zip(own.is_transposed).all(fits) {
        return unsupported("this shape is not implemented");
    }
    let product = Product::new(instruction, Shape { m: ROWS, n, k }, sum, sum)?;
    let in_registers = Fragment::new(Role::A, left, ROWS, k)?;
    let is_in_registers = matches!(own.a, Operand::Vector(_));
    let a_tile = Tile { element: left, lines: m, is_transposed: own.is_transposed[0], is_reversed: false };
    let b_tile = Tile { element: right, lines: n, is_transposed: own.is_transposed[1], is_reversed: true };
    let mut ins = vec![lowering.input(own.accumulates, Type::Pred)?, lowering.input(own.b, Type::B64)?];
    ins.extend(if is_in_registers {
        in_registers.inputs(lowering, own.a)?
    } else {
        vec![lowering.input(own.a, Type::B64)?]
    });
    let (a_end, is_negated) = (ins.len(), own.is_negated);
    ins.extend(product.old.inputs(lowering, own.sums)?);
    let outs = product.new.outputs(lowering, own.sums)?;
    emit(lowering, Team::Warpgroup, &ins, &outs, move |cx, op| {
        let at = op.instruction;
        order_lanes(cx);
        let mut a = match is_in_registers {
            true => Factor::from_registers(cx, &in_registers, &op.ins[2..a_end], [ROWS, k], at),
            false => a_tile.read(cx, op.ins[2], at),
        };
        if is_negated {
            a.negate();
        }
        let b = b_tile.read(cx, op.ins[1], at);
        let old = if cx.registers.predicate(op.ins[0]) & cx.mask == 0 { &[] } else { &op.ins[a_end..] };
        product.run(cx, &a, &b, old, &op.outs, at);
    });
    Ok(())
}

impl Tile {
    /// It is held to the object in which it starts.
    fn read(&self, cx: &mut Cx, described: Value, at: InstId) -> Factor {
        let plain = Site::plain(AccessKind::Read, Space::Shared, SHARED_BASE, descriptor::PIECE);
        let site = Site { loose: false, semantics: Semantics::unrecorded(), ..plain };
        let mut factor = Factor::new(self.lines, 2 * PIECE / self.size());
        if undefined::report_address(cx, described, Some(&site), at) != 0 {
            return factor;
        }
        let bits = cx.registers.lane(described, cx.first_lane());
        let address = |piece: usize| u64::from(descriptor::address(bits, piece as u32, self.is_transposed));
        let start =
            Value::constant(if cx.launch.kernel.layout.checks.any() { SHARED_BASE + address(0) } else { tag::UNKNOWN });
        // A warp reads only its own rows of A, and all of B.
        let readers: Vec<usize> = if self.is_reversed { lanes(cx.mask).collect() } else { (0..LANES).collect() };
        let mut pieces = 0..2 * self.lines;
        while !pieces.is_empty() {
            let (mut taken, mut places, mut mask) = ([0; LANES], [0; LANES], 0 as Mask);
            for (turn, piece) in (0..readers.len()).zip(&mut pieces) {
                let lane = readers[if self.is_reversed { readers.len() - 1 - turn } else { turn }];
                (taken[lane], places[lane], mask) = (piece, address(piece), mask | 1 << lane);
            }
            with_lanes(cx, mask, |cx| {
                let (pointer, mut runs) = ([addresses(cx, Class::Narrow, &places), start], Runs::for_each_lane(PIECE));
                let located = runs.read(cx, &site, pointer, at);
                let source = race::Side::of(cx, &site, &located);
                race::start(cx, Queue::Products, [source, race::Side::default()], at);
                lanes(cx.mask).for_each(|lane| self.unpack(&runs, lane * PIECE, taken[lane], &mut factor));
            });
        }
        factor
    }

    /// Of an element.
    fn size(&self) -> usize {
        self.element.bits() as usize / 8
    }

    /// Takes the elements of the piece at an offset in the runs.
    fn unpack(&self, runs: &Runs, offset: usize, piece: usize, factor: &mut Factor) {
        let (size, first_line, within) = (self.size(), piece / 16 * 8, piece % 16);
        let count = PIECE / size;
        for index in 0..count {
            let (line, along) = match self.is_transposed {
                true => (first_line + index, within),
                false => (first_line + within % 8, within / 8 * count + index),
            };
            factor.set(line, along, self.element.value(runs.get(offset + index * size, size)));
            let mark = runs.marks.any().then(|| runs.marks.get(offset + index * size, size));
            mark.filter(|mark| !mark.is_defined()).inspect(|&mark| factor.spoil(line, mark));
        }
    }
}
