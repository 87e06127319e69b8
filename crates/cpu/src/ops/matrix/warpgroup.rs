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
use super::sparse::Sparsity;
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
    /// The pieces in a line.
    depth: usize,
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
        k * element.bits() as usize == own.depths[1] as usize * 8 * PIECE && (!is_transposed || element.bits() == 16)
    };
    if m != WARPS * ROWS || ![left, right].into_iter().zip(own.is_transposed).all(fits) {
        return unsupported("this shape is not implemented");
    }
    let product = Product::new(instruction, Shape { m: ROWS, n, k }, sum, sum)?;
    let sparsity = own.sparsity.map(|[_, selector]| Sparsity::new(left, [ROWS, k], selector)).transpose()?;
    let kept = if sparsity.is_some() { k / 2 } else { k };
    let in_registers = Fragment::new(Role::A, left, ROWS, kept)?;
    let [a_depth, b_depth] = own.depths.map(|depth| depth as usize);
    let is_in_registers = matches!(own.a, Operand::Vector(_));
    let a_tile =
        Tile { element: left, lines: m, depth: a_depth, is_transposed: own.is_transposed[0], is_reversed: false };
    let b_tile =
        Tile { element: right, lines: n, depth: b_depth, is_transposed: own.is_transposed[1], is_reversed: true };
    let mut ins = vec![lowering.input(own.accumulates, Type::Pred)?, lowering.input(own.b, Type::B64)?];
    ins.push(lowering.input(own.sparsity.map_or(&Operand::Int(0), |[metadata, _]| metadata), Type::B32)?);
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
            true => Factor::from_registers(cx, &in_registers, &op.ins[3..a_end], [ROWS, kept], at),
            false => a_tile.read(cx, op.ins[3], at),
        };
        if is_negated {
            a.negate();
        }
        sparsity.as_ref().inspect(|sparsity| sparsity.spread(cx, op.ins[2], &mut a, at));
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
        let mut factor = Factor::new(self.lines, self.depth * self.per_piece());
        if undefined::report_address(cx, described, Some(&site), at) != 0 {
            return factor;
        }
        let bits = cx.registers.lane(described, cx.first_lane());
        let (origin, depth) = (cx.block.shared.origin, self.depth as u32);
        let address =
            |piece: usize| origin + u64::from(descriptor::address(bits, piece as u32, depth, self.is_transposed));
        let start =
            Value::constant(if cx.launch.kernel.layout.checks.any() { SHARED_BASE + address(0) } else { tag::UNKNOWN });
        // A warp reads only its own rows of A, and all of B.
        let readers: Vec<usize> = if self.is_reversed { lanes(cx.mask).collect() } else { (0..LANES).collect() };
        let mut pieces = 0..self.depth * self.lines;
        while !pieces.is_empty() {
            let (mut taken, mut places, mut mask) = ([0; LANES], [0; LANES], 0 as Mask);
            for (turn, piece) in (0..readers.len()).zip(&mut pieces) {
                let lane = readers[if self.is_reversed { readers.len() - 1 - turn } else { turn }];
                (taken[lane], places[lane], mask) = (piece, address(piece), mask | 1 << lane);
            }
            with_lanes(cx, mask, |cx| {
                let (pointer, mut runs) = ([addresses(cx, Class::Narrow, &places), start], Runs::for_each_lane(PIECE));
                let located = runs.read(cx, &site, pointer, at);
                if cx.launch.races.is_some() {
                    let source = race::Side::of(cx, &site, &located);
                    race::start(cx, Queue::Products, [source, race::Side::default()], at);
                }
                lanes(cx.mask).for_each(|lane| self.unpack(&runs, lane * PIECE, taken[lane], &mut factor));
            });
        }
        factor
    }

    /// The elements in a piece.
    fn per_piece(&self) -> usize {
        8 * PIECE / self.element.bits() as usize
    }

    /// Takes the elements of the piece at an offset in the runs.
    fn unpack(&self, runs: &Runs, offset: usize, piece: usize, factor: &mut Factor) {
        let (first_line, within) = (piece / (8 * self.depth) * 8, piece % (8 * self.depth));
        let (bits, count) = (self.element.bits() as usize, self.per_piece());
        for index in 0..count {
            let (line, along) = match self.is_transposed {
                true => (first_line + index, within),
                false => (first_line + within % 8, within / 8 * count + index),
            };
            let (start, size) = (offset + index * bits / 8, bits.div_ceil(8));
            let own = if bits == 1 { runs.get(start, 1) >> (index % 8) & 1 } else { runs.get(start, size) };
            factor.set(line, along, self.element.value(own));
            let mark = runs.marks.any().then(|| runs.marks.get(start, size));
            mark.filter(|mark| !mark.is_defined()).inspect(|&mark| factor.spoil(line, mark));
        }
    }
}
