//! Tensor maps in the device's memory: how copies read them, and `tensormap`, which changes them.

use std::mem::offset_of;

use host::AccessKind;
use host::tensor::{RANKS, TensorMap};
use ptx::{InstId, Instruction, Operand, Space, Type};

use super::boxes::Walk;
use super::transfer::Place;
use crate::check::{self, Site, locate, tag};
use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::space_of;
use crate::ops::runs::{Runs, with_lanes};
use crate::race::waits;
use crate::run::{Cx, Mask, WARPS, lanes, warps};

const SIZE: u32 = TensorMap::SIZE as u32;

/// The generic address of a copy's map, and its tag.
pub fn pointer(lowering: &mut Lowering, operand: &Operand) -> Result<[Value; 2]> {
    let address = match *operand {
        Operand::Symbol(symbol, offset) => {
            let (space, address) = lowering.address_of(symbol, offset)?;
            lowering.add_constant(address, lowering.kernel.base_of(space) as i64)
        }
        _ => lowering.input(operand, Type::U64)?,
    };
    Ok([lowering.convert(address, Class::Wide)?, Value::constant(tag::UNKNOWN)])
}

pub fn site() -> Site {
    Site { size: SIZE, ..Site::plain(AccessKind::Read, Space::Generic, 0, TensorMap::ALIGNMENT) }
}

/// `None` if the active lane's copy cannot use it, which is then reported.
pub fn load(cx: &mut Cx, place: &Place, walk: Walk, at: InstId) -> Option<TensorMap> {
    if let actual @ (Space::Local | Space::Shared) = space_of(place.address) {
        let name = if actual == Space::Local { "local" } else { "shared" };
        let flaw =
            format!("its map is in {name} memory, and must be a `__grid_constant__` parameter, or constant or global");
        check::bad_tensor_map(cx, at, flaw);
        return None;
    }
    let [address, tag] = place.pointer(0);
    let located = locate(cx, &place.site, address, tag, at);
    let map: TensorMap = located.lane(&cx.worker.locator, cx.first_lane())?.read();
    let (shadow, start) = located.shadow(&cx.worker.locator, cx.first_lane());
    let flaw = match () {
        _ if shadow.first_undefined(start..start + size_of_val(&map.address)).is_some() => {
            Some("nothing has written its map".to_owned())
        }
        _ if map.rank() != walk.rank => {
            Some(format!("its map has {} dimensions, and it has {}", map.rank(), walk.rank))
        }
        _ if (map.is_im2col != 0) != walk.is_im2col => Some("only one of it and its map is in im2col mode".to_owned()),
        _ => map.flaw().map(|flaw| format!("its map breaks a rule: {flaw}")),
    };
    let Some(flaw) = flaw else { return Some(map) };
    check::bad_tensor_map(cx, at, flaw);
    None
}

pub fn edit_map(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    if instruction.mnemonic.has("cp_fenceproxy") {
        publish(lowering, instruction)
    } else {
        replace(lowering, instruction)
    }
}

/// Each field's name, offset and size, and how many of it there are.
const FIELDS: [(&str, usize, u32, usize); 10] = [
    ("global_address", offset_of!(TensorMap, address), 8, 1),
    ("rank", offset_of!(TensorMap, last_dimension), 1, 1),
    ("box_dim", offset_of!(TensorMap, box_sizes), 2, RANKS),
    ("global_dim", offset_of!(TensorMap, sizes), 8, RANKS),
    ("global_stride", offset_of!(TensorMap, strides), 8, RANKS - 1),
    ("element_stride", offset_of!(TensorMap, steps), 1, RANKS),
    ("elemtype", offset_of!(TensorMap, element), 1, 1),
    ("interleave_layout", offset_of!(TensorMap, interleave), 1, 1),
    ("swizzle_mode", offset_of!(TensorMap, swizzle), 1, 1),
    ("fill_mode", offset_of!(TensorMap, fills_with_nan), 1, 1),
];

/// A value that is too large for its field becomes the largest, which no copy accepts.
fn replace(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let (Some(&(_, first, size, count)), [_, ordinal @ .., value]) =
        (FIELDS.iter().find(|field| mnemonic.has(field.0)), instruction.operands.as_slice())
    else {
        return unsupported("it needs a field, an address and a value");
    };
    let ordinal = ordinal.first().map_or(Some(0), |ordinal| ordinal.constant_bits(Type::U32));
    let Some(ordinal) = ordinal.map(|ordinal| ordinal as usize).filter(|&ordinal| ordinal < RANKS) else {
        return unsupported("its dimension must be a number below 5");
    };
    if ordinal >= count {
        // The last dimension has no stride.
        return Ok(());
    }
    let (whole, [address, tag]) = lowering.access(instruction, 0, mnemonic.space(), AccessKind::Write, SIZE)?;
    let whole = Site { align: TensorMap::ALIGNMENT, ..whole };
    let field = Site { offset: whole.offset + (first + ordinal * size as usize) as i64, size, align: size, ..whole };
    let ty = crate::ops::type_of(instruction)?;
    let value = lowering.input(value, ty)?;
    let run = Handler::new(move |cx, op| {
        let allowed = locate(cx, &whole, op.ins[0], op.ins[1], op.instruction).allowed;
        let mut runs = Runs::for_each_lane(size as usize);
        for lane in lanes(allowed) {
            let bits = cx.registers.lane(op.ins[2], lane) & u64::MAX >> (64 - ty.bits());
            runs.set(lane * size as usize, size as usize, bits.min(u64::MAX >> (64 - 8 * size)));
        }
        with_lanes(cx, allowed, |cx| _ = runs.write(cx, &field, [op.ins[0], op.ins[1]], op.instruction));
    });
    lowering.emit(run, &[address, tag, value], &[]);
    Ok(())
}

/// `tensormap.cp_fenceproxy`: a warp copies a map from shared to global memory, as one.
fn publish(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let (target, to) = lowering.access(instruction, 0, Space::Global, AccessKind::Write, SIZE)?;
    let (source, from) = lowering.access(instruction, 1, Space::Shared, AccessKind::Read, SIZE)?;
    let [target, source] = [target, source].map(|site| Site { align: TensorMap::ALIGNMENT, ..site });
    let run = Handler::new(move |cx, op| {
        for (warp, members) in warps(cx.mask) {
            let order = |cx: &mut Cx| {
                if cx.launch.races.is_some() {
                    waits::warp_barrier(cx, cx.gang.index * WARPS + warp, u32::MAX, members);
                }
            };
            order(cx);
            with_lanes(cx, Mask::from(members & members.wrapping_neg()) << (32 * warp), |cx| {
                let mut buffer = Runs::for_one_lane(TensorMap::SIZE);
                buffer.read(cx, &source, [op.ins[2], op.ins[3]], op.instruction);
                buffer.write(cx, &target, [op.ins[0], op.ins[1]], op.instruction);
            });
            order(cx);
        }
    });
    lowering.emit(run, &[to, from].concat(), &[]);
    Ok(())
}
