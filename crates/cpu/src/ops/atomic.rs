//! `atom` and `red` (PTX ISA, "Parallel Synchronization and Communication Instructions"). Lanes take turns, lowest first.

use host::AccessKind;
use ptx::{Instruction, Opcode, Operand, Space, Type};

use super::float::{canonical, flush};
use super::half::Format;
use super::lanewise::{Lane, integer};
use super::memory::{joined, split};
use super::{type_of, wrong_type};
use crate::check::{Site, locate};
use crate::code::{Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::run::simd::vectorized;
use crate::run::{LANES, lanes, warps};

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
    let run = match name {
        "add" if site.space == Space::Shared && site.size == 4 && ty.is_integer() => shared_add(site),
        _ => general(site, if ty == Type::B128 { Type::B64 } else { ty }, name, count),
    };
    lowering.emit(run, &ins, &outs);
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
fn shared_add(site: Site) -> Handler {
    vectorized!(|cx, op| {
        let located = locate(cx, &site, op.ins[0], op.ins[1], op.instruction);
        let addends = cx.registers.rows::<u32>(op.ins[2], 0);
        let rows = op.outs.first().map(|&out| cx.begin::<u32>(out, 0));
        for (warp, _) in warps(cx.mask) {
            let (addends, mut old) = (cx.registers.row::<u32>(addends, warp), [0u32; 32]);
            located.for_each_lane(
                &cx.worker.locator,
                warp,
                #[inline(always)]
                |lane, place| {
                    old[lane] = place.read();
                    place.write(old[lane].wrapping_add(addends[lane]));
                },
            );
            rows.inspect(|&rows| *cx.registers.row_mut(rows, warp) = old);
        }
        if let Some(rows) = rows {
            // Adding zero is a way to read.
            cx.polled |= op.ins[2] == Value::constant(0);
            cx.commit::<u32>(op.outs[0], rows);
        }
    })
}

fn general(site: Site, ty: Type, name: &'static str, count: usize) -> Handler {
    let combine = combination(name, ty, site.space != Space::Shared);
    let change = move |old: u128, b: u128, c: u128| match count {
        2 => {
            if old == b {
                c
            } else {
                old
            }
        }
        _ => (0..8 * site.size).step_by(ty.bits() as usize).fold(0, |all, at| {
            let element = combine((old >> at) as u64, (b >> at) as u64) & u64::MAX >> (64 - ty.bits());
            all | u128::from(element) << at
        }),
    };
    Box::new(move |cx, op| {
        let (located, mut all) = (locate(cx, &site, op.ins[0], op.ins[1], op.instruction), [0; LANES]);
        let (first, second) = op.ins[2..].split_at((op.ins.len() - 2) / count);
        for lane in lanes(located.allowed) {
            let (b, c) = (joined(cx, first, ty, lane), joined(cx, second, ty, lane));
            all[lane] = located
                .lane(&cx.worker.locator, lane)
                .map_or(0, |place| place.update(site.size, |old| change(old, b, c)));
        }
        cx.polled |= !op.outs.is_empty();
        split(cx, &op.outs, ty, &all);
    })
}

type Combine = Box<dyn Fn(u64, u64) -> u64 + Send + Sync>;

/// The new value of one element, from its old value and the operand. Both have stray bits above the type.
fn combination(name: &'static str, ty: Type, is_global: bool) -> Combine {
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
