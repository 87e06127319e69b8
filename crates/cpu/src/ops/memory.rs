//! Loads and stores. Their first two inputs are the address and its tag.

use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;
use host::AccessKind;
use ptx::{Instruction, Opcode, Operand, Space, Type};

use super::lanewise::Lane;
use super::{type_of, wrong_type};
use crate::check::{Located, Site, locate, owner, tag};
use crate::code::{Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::raw::Checked;
use crate::race;
use crate::run::simd::vectorized;
use crate::run::{Affine, Cx, LANES, Mask, Row, Worker, lanes, warp_lanes, warps};
use crate::undefined::{self, Flow};

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    if ty == Type::Pred {
        return wrong_type();
    }
    if mnemonic.space() == Space::Param && lowering.fixed_parameter(instruction, ty)? {
        return Ok(());
    }
    let is_load = mnemonic.opcode != Opcode::St;
    let (kind, address, data) = if is_load { (AccessKind::Read, 1, 0) } else { (AccessKind::Write, 0, 1) };
    let (site, place) = lowering.access(instruction, address, mnemonic.space(), kind, ty.size() * mnemonic.vector)?;
    let operands = instruction.operands.get(data).map_or(&[][..], |operand| operand.elements());
    if operands.len() != mnemonic.vector as usize {
        return unsupported("its operands do not fit its vector size");
    }
    let needed = lowering.body.needed_elements(instruction) as usize;
    let is_address =
        |element: &Operand| matches!(&instruction.operands[address], Operand::Address(base, _) if **base == *element);
    if needed == operands.len() || operands.iter().any(is_address) {
        return emit(lowering, site, place, ty, operands);
    }
    // The first piece keeps the alignment of the whole.
    let (first, rest) = operands[..needed].split_at(1 << needed.ilog2());
    let size = |elements: &[Operand]| ty.size() * elements.len() as u32;
    emit(lowering, Site { size: size(first), ..site }, place, ty, first)?;
    let last = Site { offset: site.offset + i64::from(size(first)), size: size(rest), align: 1, ..site };
    if rest.is_empty() { Ok(()) } else { emit(lowering, last, place, ty, rest) }
}

fn emit(lowering: &mut Lowering, site: Site, place: [Value; 2], ty: Type, operands: &[Operand]) -> Result {
    let is_load = site.kind == AccessKind::Read;
    let (element, values): (Type, Vec<Value>) = match ty {
        Type::B128 => (Type::B64, lowering.halves(&operands[0])?.to_vec()),
        _ if is_load => (ty, operands.iter().map(|to| lowering.output(to, extended(ty))).collect::<Result<_>>()?),
        _ => (ty, operands.iter().map(|from| lowering.input(from, ty)).collect::<Result<_>>()?),
    };
    // Shared and local memory are used by one core only, so any access to them is indivisible.
    let is_contended = site.is_strong() && matches!(site.space, Space::Generic | Space::Global) && site.size <= 16;
    macro_rules! choose {
        ($plain:ident) => {
            match (element.size(), element.is_signed() && is_load, values.len()) {
                (1, false, count) => choose!($plain, u8, count),
                (1, true, count) => choose!($plain, i8, count),
                (2, false, count) => choose!($plain, u16, count),
                (2, true, count) => choose!($plain, i16, count),
                (4, _, count) => choose!($plain, u32, count),
                (_, _, count) => choose!($plain, u64, count),
            }
        };
        ($plain:ident, $T:ty, $count:expr) => {
            match $count {
                1 => $plain::<$T, 1>(site, element),
                2 => $plain::<$T, 2>(site, element),
                4 => $plain::<$T, 4>(site, element),
                _ => return unsupported("vectors of this length are not implemented"),
            }
        };
    }
    if is_load {
        let run = if is_contended { strong_load(site, element) } else { choose!(load) };
        lowering.emit(run.with(Flow::Own), &place, &values);
    } else {
        let run = if is_contended { strong_store(site, element) } else { choose!(store) };
        lowering.emit(run.with(Flow::Own), &[&place[..], &values].concat(), &[]);
    }
    Ok(())
}

/// The type that a load leaves in its lane.
pub fn extended(ty: Type) -> Type {
    match ty.size() {
        1 | 2 if ty.is_signed() => Type::S32,
        1 | 2 => Type::U32,
        _ => ty,
    }
}

fn load<T: Lane + Pod, const N: usize>(site: Site, element: Type) -> Handler {
    vectorized!(|cx, op| {
        cx.polled |= site.is_strong();
        let located = locate(cx, &site, op.ins[0], op.ins[1], op.instruction);
        if cx.is_thorough {
            undefined::load(cx, &site, &located, op, element);
            race::load(cx, &site, &located, op);
        }
        if let Some(place) = located.common() {
            let values: [T; N] = place.read();
            return (0..N).for_each(|index| {
                cx.write_affine::<T::Raw>(op.outs[index], Affine::uniform(values[index].put().into()))
            });
        }
        if site.space == Space::Global {
            located.prefetch(&mut cx.worker.locator, op.instruction, size_of::<[T; N]>());
        }
        let targets: [_; N] = std::array::from_fn(|index| cx.begin::<T::Raw>(op.outs[index], index as u32));
        for (warp, _) in warps(cx.mask) {
            if size_of::<[T; N]>() == size_of::<T::Raw>() && N == 1 {
                located.read(&cx.worker.locator, warp, cx.registers.row_mut::<T::Raw>(targets[0], warp));
                continue;
            }
            let mut values: Row<[T; N]> = [[T::zeroed(); N]; 32];
            located.read(&cx.worker.locator, warp, &mut values);
            for (index, &rows) in targets.iter().enumerate() {
                for (lane, values) in cx.registers.row_mut::<T::Raw>(rows, warp).iter_mut().zip(&values) {
                    *lane = values[index].put();
                }
            }
        }
        for (&out, rows) in op.outs.iter().zip(targets) {
            cx.commit::<T::Raw>(out, rows);
        }
    })
}

fn store<T: Lane + Pod, const N: usize>(site: Site, element: Type) -> Handler {
    vectorized!(|cx, op| {
        let located = locate(cx, &site, op.ins[0], op.ins[1], op.instruction);
        if cx.is_thorough {
            undefined::store(cx, &site, &located, op, element);
        }
        let mut sources = [crate::run::Registers::rows_of::<T::Raw>(0); N];
        for (index, rows) in sources.iter_mut().enumerate() {
            *rows = cx.registers.rows::<T::Raw>(op.ins[2 + index], index as u32);
        }
        let is_staged = cx.is_thorough && race::stages(cx, &site, &located);
        for (warp, _) in warps(located.allowed) {
            if size_of::<[T; N]>() == size_of::<T::Raw>() && N == 1 {
                put(cx.worker, &located, is_staged, warp, cx.registers.row::<T::Raw>(sources[0], warp));
                continue;
            }
            let mut values = [[T::zeroed(); N]; 32];
            for (index, &rows) in sources.iter().enumerate() {
                for (values, &lane) in values.iter_mut().zip(cx.registers.row::<T::Raw>(rows, warp)) {
                    values[index] = T::get(lane);
                }
            }
            put(cx.worker, &located, is_staged, warp, &values);
        }
        if is_staged {
            race::store(cx, &site, &located, op);
        }
    })
}

#[inline(always)]
fn put<T: Pod>(worker: &mut Worker, located: &Located, is_staged: bool, warp: usize, row: &Row<T>) {
    if is_staged {
        worker.races.staged[warp * size_of_val(row)..][..size_of_val(row)].copy_from_slice(bytemuck::bytes_of(row));
    } else {
        located.write(&worker.locator, warp, row);
    }
}

pub fn store_words(site: Site) -> Handler {
    store::<u64, 1>(site, Type::B64).with(Flow::Own)
}

/// The elements of a vector in each active lane, side by side as in memory.
#[inline(always)]
pub(super) fn joined(cx: &Cx, values: &[Value], ty: Type) -> [u128; LANES] {
    let (mut all, bits) = ([0; LANES], ty.bits());
    for (index, &value) in (0..).zip(values) {
        let uniform = cx.registers.uniform(value);
        for (warp, active) in warps(cx.mask) {
            for lane in warp_lanes(active).map(|lane| 32 * warp + lane) {
                let own = uniform.unwrap_or_else(|| cx.registers.lane(value, lane));
                all[lane] |= u128::from(own & u64::MAX >> (64 - bits)) << (index * bits);
            }
        }
    }
    all
}

/// Writes each lane's bytes to the elements of a vector.
pub(super) fn split(cx: &mut Cx, outs: &[Value], ty: Type, all: &[u128; LANES]) {
    let (bits, is_signed) = (ty.bits(), ty.is_signed());
    for (index, &out) in (0..).zip(outs) {
        let element = |lane: usize| {
            let top = ((all[lane] >> (index * bits)) as u64) << (64 - bits);
            if is_signed { (top as i64 >> (64 - bits)) as u64 } else { top >> (64 - bits) }
        };
        if cx.mask.is_power_of_two() {
            cx.write_uniform(out, element(cx.first_lane()));
        } else {
            let mut values = [0; LANES];
            for (warp, _) in warps(cx.mask) {
                (32 * warp..32 * warp + 32).for_each(|lane| values[lane] = element(lane));
            }
            cx.write_lanes(out, &values);
        }
    }
}

/// Another core may be writing, so each lane's bytes are read in one piece, and in order with other strong accesses.
fn strong_load(site: Site, element: Type) -> Handler {
    Handler::new(move |cx, op| {
        cx.polled = true;
        let (located, mut all) = (locate(cx, &site, op.ins[0], op.ins[1], op.instruction), [0; LANES]);
        let mut read = |lane: usize, place: Checked| {
            all[lane] = place.read_strong(site.size);
            true
        };
        if cx.launch.races.is_some() {
            race::strong(cx, &site, &located, op, Some(&mut read));
        } else {
            for (warp, _) in warps(located.allowed) {
                located.for_each_lane(&cx.worker.locator, warp, |lane, place| _ = read(32 * warp + lane, place));
            }
        }
        fence(Ordering::Acquire);
        undefined::load(cx, &site, &located, op, element);
        split(cx, &op.outs, element, &all);
    })
}

fn strong_store(site: Site, element: Type) -> Handler {
    Handler::new(move |cx, op| {
        let located = locate(cx, &site, op.ins[0], op.ins[1], op.instruction);
        undefined::store(cx, &site, &located, op, element);
        let values = joined(cx, &op.ins[2..], element);
        race::strong(
            cx,
            &site,
            &located,
            op,
            Some(&mut |lane, place| place.update(site.size, |_| values[lane]) == values[lane]),
        );
    })
}

/// Reads from a fixed place in the kernel's arguments.
pub fn argument(offset: usize, ty: Type) -> Handler {
    fn read<T: Lane + Pod>(offset: usize) -> Handler {
        Handler::new(move |cx, op| {
            let bytes: &[u8] = bytemuck::cast_slice(&cx.launch.arguments);
            let value: T = bytemuck::pod_read_unaligned(&bytes[offset..offset + size_of::<T>()]);
            cx.write_affine::<T::Raw>(op.outs[0], Affine::uniform(value.put().into()));
        })
    }
    match (ty.size(), ty.is_signed()) {
        (1, false) => read::<u8>(offset),
        (1, true) => read::<i8>(offset),
        (2, false) => read::<u16>(offset),
        (2, true) => read::<i16>(offset),
        (4, _) => read::<u32>(offset),
        _ => read::<u64>(offset),
    }
}

/// Of two tags, the one that names an object.
pub fn either_tag() -> Handler {
    fn choose(cx: &mut Cx, tags: [u64; 2], lanes: Mask) -> u64 {
        // Offsets are far more common than addresses here, and need no search.
        match tags.map(|tag| tag >> 32 != 0 && owner(cx, tag, lanes).is_some()) {
            [true, false] => tags[0],
            [false, true] => tags[1],
            _ => tag::UNKNOWN,
        }
    }
    Handler::new(|cx, op| {
        if let [Some(a), Some(b)] = [op.ins[0], op.ins[1]].map(|value| cx.registers.uniform(value)) {
            let chosen = choose(cx, [a, b], cx.mask);
            return cx.write_uniform(op.outs[0], chosen);
        }
        let mut chosen = [0; LANES];
        for lane in lanes(cx.mask) {
            let tags = [op.ins[0], op.ins[1]].map(|value| cx.registers.lane(value, lane));
            chosen[lane] = choose(cx, tags, 1 << lane);
        }
        cx.write_lanes(op.outs[0], &chosen);
    })
}
