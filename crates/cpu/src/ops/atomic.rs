//! `atom` and `red` (PTX ISA, "Parallel Synchronization and Communication Instructions"). Lanes take turns, lowest first.

use std::cell::Cell;

use host::AccessKind;
use ptx::{Instruction, Opcode, Operand, Space, Type};

use super::float::{canonical, flush};
use super::half::Format;
use super::lanewise::{Lane, integer};
use super::memory::{joined, split};
use super::{type_of, wrong_type};
use crate::check::{Located, Site, locate};
use crate::code::{Handler, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::raw::Checked;
use crate::race;
use crate::run::simd::vectorized;
use crate::run::{Cx, LANES, warps};
use crate::undefined::{Atomic, Flow};

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    let Some(name) = mnemonic.which(&["add", "and", "or", "xor", "cas", "exch", "inc", "dec", "min", "max"]) else {
        return unsupported("its operation is missing");
    };
    let address = usize::from(mnemonic.opcode == Opcode::Atom);
    let (site, place) =
        lowering.access(instruction, address, mnemonic.space(), AccessKind::Atomic, ty.size() * mnemonic.vector)?;
    if site.size > 16 || ty == Type::Pred {
        return wrong_type();
    }
    let count = if name == "cas" { 2 } else { 1 };
    let Some(sources) = instruction.operands.get(address + 1..address + 1 + count) else {
        return unsupported("an operand is missing");
    };
    let (mut ins, mut outs) = (place.to_vec(), Vec::new());
    for source in sources {
        ins.extend(values(lowering, source, ty, mnemonic.vector, Lowering::input)?);
    }
    if address == 1 {
        outs = values(lowering, &instruction.operands[0], ty, mnemonic.vector, Lowering::output)?;
    }
    let operation = Operation::new(site, if ty == Type::B128 { Type::B64 } else { ty }, name);
    // Adding zero is a way to read, and so perhaps to poll.
    let run = match name {
        "add" if site.space == Space::Shared && site.size == 4 && ty.is_integer() && ins[2] != Value::constant(0) => {
            shared_add(operation)
        }
        _ => Handler::new(move |cx, op| {
            let located = locate(cx, &site, op.ins[0], op.ins[1], op.instruction);
            let turn = Atomic::begin(cx, &site, &located, op);
            operation.run(cx, op, &located, turn.is_some());
        }),
    };
    let order =
        race::Semantics::lost_by(lowering.kernel.module(), instruction).filter(|_| lowering.kernel.races.is_some());
    let fence = |lowering: &mut Lowering| {
        order.inspect(|&order| lowering.emit(Handler::new(move |cx, _| race::fence(cx, order)), &[], &[]));
    };
    fence(lowering);
    lowering.emit(run.with(Flow::Own), &ins, &outs);
    fence(lowering);
    Ok(())
}

fn values<'a>(
    lowering: &mut Lowering<'a>,
    operand: &Operand,
    ty: Type,
    vector: u32,
    of: fn(&mut Lowering<'a>, &Operand, Type) -> Result<Value>,
) -> Result<Vec<Value>> {
    match operand.elements() {
        _ if ty == Type::B128 => Ok(lowering.halves(operand)?.to_vec()),
        elements if elements.len() == vector as usize => {
            elements.iter().map(|element| of(lowering, element, ty)).collect()
        }
        _ => unsupported("its operands do not fit its vector size"),
    }
}

/// The workhorse of histograms and ranking. One core runs a block, so shared memory needs no atomic instruction.
fn shared_add(operation: Operation) -> Handler {
    vectorized!(|cx, op| {
        let located = locate(cx, &operation.site, op.ins[0], op.ins[1], op.instruction);
        if let Some(_turn) = Atomic::begin(cx, &operation.site, &located, op) {
            return operation.run(cx, op, &located, true);
        }
        race::strong(cx, &operation.site, &located, op, None);
        let addends = cx.registers.rows::<u32>(op.ins[2], 0);
        let rows = op.outs.first().map(|&out| cx.begin::<u32>(out, 0));
        let mut unwanted = [0; 32];
        for (warp, _) in warps(cx.mask) {
            let addends = *cx.registers.row::<u32>(addends, warp);
            let old = rows.map_or(&mut unwanted, |rows| cx.registers.row_mut::<u32>(rows, warp));
            located.for_each_lane_unrolled(
                &cx.worker.locator,
                warp,
                #[inline(always)]
                |lane, place| {
                    old[lane] = place.read();
                    place.write(old[lane].wrapping_add(addends[lane]));
                },
            );
        }
        if let Some(rows) = rows {
            cx.commit::<u32>(op.outs[0], rows);
        }
    })
}

struct Operation {
    site: Site,
    element: Type,
    /// In an element.
    bits: u32,
    /// `None` for compare-and-swap.
    combine: Option<Combine>,
    shadows: Atomic,
}

impl Operation {
    fn new(site: Site, element: Type, name: &'static str) -> Operation {
        let combine = (name != "cas").then(|| combination(name, element, site.space != Space::Shared));
        Operation { site, element, bits: element.bits(), combine, shadows: Atomic::new(name, element) }
    }

    #[inline(never)]
    fn run(&self, cx: &mut Cx, op: &Op, located: &Located, with_shadows: bool) {
        let (first, second) = op.ins[2..].split_at((op.ins.len() - 2) / if self.combine.is_none() { 2 } else { 1 });
        let (first, second, mut found) =
            (joined(cx, first, self.element), joined(cx, second, self.element), [0; LANES]);
        let mut perform = |lane: usize, place: Checked| {
            let new = Cell::new(0);
            found[lane] = place.update(self.site.size, |old| {
                new.set(self.change(old, first[lane], second[lane]));
                new.get()
            });
            found[lane] == new.get()
        };
        race::strong(cx, &self.site, located, op, Some(&mut perform));
        if with_shadows {
            self.shadows.finish(cx, &self.site, located, op, &found);
        }
        cx.polled |= !op.outs.is_empty();
        split(cx, &op.outs, self.element, &found);
    }

    fn change(&self, old: u128, b: u128, c: u128) -> u128 {
        let Some(combine) = &self.combine else { return if old == b { c } else { old } };
        let bits = self.bits;
        if bits == 8 * self.site.size {
            return (combine(old as u64, b as u64) & u64::MAX >> (64 - bits)).into();
        }
        (0..8 * self.site.size).step_by(bits as usize).fold(0, |all, at| {
            all | u128::from(combine((old >> at) as u64, (b >> at) as u64) & u64::MAX >> (64 - bits)) << at
        })
    }
}

pub type Combine = Box<dyn Fn(u64, u64) -> u64 + Send + Sync>;

/// The new value of one element, from its old value and the operand. Both have stray bits above the type.
pub fn combination(name: &'static str, ty: Type, is_global: bool) -> Combine {
    let value = move |bits| integer(bits, ty);
    if let Some((format, _)) = Format::of(ty) {
        let apply: fn(f64, f64) -> f64 = if name == "min" {
            f64::min
        } else if name == "max" {
            f64::max
        } else {
            |a, b| a + b
        };
        let half = move |a, b| format.bits(apply(format.value(a), format.value(b)));
        return Box::new(move |a, b| half(a, b) | half(a >> 16, b >> 16) << 16);
    }
    match (name, ty) {
        // In global memory, single-precision addition flushes subnormals.
        ("add", Type::F32) if is_global => {
            Box::new(|a, b| canonical(flush(flush(f32::from_lane(a)) + flush(f32::from_lane(b)))).put().into())
        }
        ("add", Type::F32) => Box::new(|a, b| canonical(f32::from_lane(a) + f32::from_lane(b)).put().into()),
        ("add", Type::F64) => Box::new(|a, b| (f64::from_bits(a) + f64::from_bits(b)).to_bits()),
        ("add", _) => Box::new(u64::wrapping_add),
        ("and", _) => Box::new(|a, b| a & b),
        ("or", _) => Box::new(|a, b| a | b),
        ("xor", _) => Box::new(|a, b| a ^ b),
        ("inc", _) => Box::new(move |a, b| if value(a) >= value(b) { 0 } else { a.wrapping_add(1) }),
        ("dec", _) => Box::new(move |a, b| if value(a) == 0 || value(a) > value(b) { b } else { a.wrapping_sub(1) }),
        ("min", _) => Box::new(move |a, b| value(a).min(value(b)) as u64),
        ("max", _) => Box::new(move |a, b| value(a).max(value(b)) as u64),
        _ => Box::new(|_, b| b),
    }
}
