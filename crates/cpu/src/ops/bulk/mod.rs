//! Bulk copies and reductions, plain and of tensors (PTX ISA, "cp.async.bulk" and the sections after it).
//!
//! Each lane's copy is made at once, through a buffer that is laid out as shared memory is. Each of its sides is a
//! list of runs (`transfer`), which for a tensor come from its map (`map`, `boxes`).

mod boxes;
mod map;
mod transfer;

use host::AccessKind;
use host::tensor::{PIECE, TensorMap};
use ptx::{Instruction, Operand, Space, Type};

pub use self::map::edit_map;
use self::transfer::{Place, Reduction, Stretch};
use super::runs::{Runs, with_lanes};
use super::{copy, mbarrier};
use crate::check::{self, Site};
use crate::code::{Handler, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::race::{self, BarrierRole, Queue, Side};
use crate::run::{Cx, lanes, warp_lanes};
use crate::shared_layout::MOST_SHARED;
use crate::undefined;

/// What is known of a copy before it runs. The operation's inputs are the target, the source and the barrier, each an
/// address and its tag; then the blocks to multicast to; then the size, or the coordinates and the offsets.
struct Bulk {
    /// The target's and the source's. That of a tensor is for its map.
    sites: [Site; 2],
    barrier: Option<Site>,
    multicasts: bool,
    /// Which side is a tensor, and how the instruction walks it.
    tensor: Option<(usize, boxes::Walk)>,
    /// The operation, and the type unless the map has it.
    reduction: Option<(&'static str, Option<Type>)>,
}

const RANKS: usize = 6;
const SHAPE: usize = 7;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    if mnemonic.has("prefetch") || copy::lower_group(lowering, instruction, Queue::BulkCopies) {
        return Ok(());
    }
    let (&[to, from], [_, _, rest @ ..]) = (&mnemonic.spaces[..], instruction.operands.as_slice()) else {
        return unsupported("it needs two spaces and two addresses");
    };
    let align = if mnemonic.has("tensor") { TensorMap::BOX_ALIGNMENT } else { PIECE };
    let (mut ins, mut shape, mut tensor, mut rest) = (Vec::new(), Vec::new(), None, rest.iter());
    let mut side = |index: usize, space: Space, kind: AccessKind| {
        let Operand::Indexed(parts) = &instruction.operands[index] else {
            let (site, pointer) = lowering.access(instruction, index, space, kind, align)?;
            ins.extend(pointer);
            return Ok(site);
        };
        let [address, coordinates] = parts.as_slice() else { return unsupported("a tensor needs coordinates") };
        let rank = coordinates.elements().len();
        ins.extend(map::pointer(lowering, address)?);
        shape.extend(lowering.inputs(coordinates.elements(), &vec![Type::S32; rank])?);
        let is_im2col = mnemonic.which(&["im2col", "im2col_no_offs"]).is_some();
        tensor = Some((index, boxes::Walk { rank, is_im2col }));
        Ok(map::site())
    };
    let sites = [side(0, to, AccessKind::Write)?, side(1, from, AccessKind::Read)?];
    let mut next = || rest.next().map_or_else(|| unsupported("an operand is missing"), Ok);
    if tensor.is_none() {
        shape.push(lowering.input(next()?, Type::U32)?);
    }
    let barrier = match mnemonic.has("mbarrier::complete_tx::bytes") {
        true => {
            Some(next().and_then(|_| mbarrier::prepare(lowering, instruction, if tensor.is_some() { 2 } else { 3 }))?)
        }
        false => None,
    };
    ins.extend(barrier.map_or([Value::constant(0); 2], |(_, pointer)| pointer));
    if mnemonic.has("im2col") {
        let offsets = next()?.elements();
        shape.extend(lowering.inputs(offsets, &vec![Type::U16; offsets.len()])?);
    }
    let multicasts = mnemonic.has("multicast::cluster");
    ins.push(if multicasts { lowering.input(next()?, Type::U16)? } else { Value::constant(0) });
    ins.extend(shape);
    let operation = mnemonic.which(&["and", "or", "xor", "add", "inc", "dec", "min", "max"]);
    let reduction = operation.map(|name| (name, mnemonic.ty()));
    let bulk = Bulk { sites, barrier: barrier.map(|(site, _)| site), multicasts, tensor, reduction };
    let run =
        Handler::new(move |cx, op| lanes(cx.mask).for_each(|lane| with_lanes(cx, 1 << lane, |cx| bulk.run(cx, op))));
    lowering.emit(run, &ins, &[]);
    Ok(())
}

/// One lane's copy, ready to be made.
struct Plan {
    /// The target and the source.
    sides: [Stretch; 2],
    buffer: Runs,
    /// What the barrier is told.
    bytes: u64,
    /// Of a tensor.
    map: Option<TensorMap>,
}

impl Bulk {
    /// For one active lane.
    fn run(&self, cx: &mut Cx, op: &Op) {
        let plan = if self.is_undefined(cx, op) { None } else { self.plan(cx, op) };
        let Some(Plan { sides: [target, source], mut buffer, bytes, map }) = plan else {
            // Nobody can know how many bytes the barrier expects of it.
            return self.barrier.iter().for_each(|_| cx.launch.cut_short());
        };
        let read = source.read(cx, &mut buffer, op.instruction);
        if let Some((map, (side, _))) = map.zip(self.tensor) {
            boxes::rearrange(&map, &mut buffer, [&target, &source], side == 1);
        }
        let element = map.map(|map| map.element());
        let reduction = self
            .reduction
            .and_then(|(name, ty)| Some(Reduction::new(name, ty.map(|ty| (ty, ty == Type::F32)).or(element)?)));
        let ranks = if self.multicasts { cx.registers.lane(op.ins[RANKS], cx.first_lane()) as u16 } else { 1 };
        for rank in warp_lanes(ranks.into()).map(|rank| self.multicasts.then_some(rank as u32)) {
            let written = match &reduction {
                Some(reduction) => {
                    target.reduce(cx, &mut buffer, reduction, op);
                    Side::default()
                }
                None => target.write(cx, &mut buffer, rank, op.instruction),
            };
            let queue = if self.barrier.is_some() { Queue::TrackedCopies } else { Queue::BulkCopies };
            race::start(cx, queue, [read.clone(), written], op.instruction);
            if let Some(site) = &self.barrier {
                let barrier = Place::of(cx, site, [op.ins[4], op.ins[5]]).in_block(rank);
                let [address, tag] = barrier.pointer(0);
                let (ins, role) = ([address, tag, Value::constant(bytes)], BarrierRole::TracksBulkCopy);
                mbarrier::operate(cx, &barrier.site, ins, role, &mbarrier::complete, op.instruction);
            }
        }
    }

    /// Reports an operand that says where the copy goes, if it is undefined.
    fn is_undefined(&self, cx: &mut Cx, op: &Op) -> bool {
        let mut operands = [0, 2, 4].into_iter().chain(RANKS..op.ins.len());
        cx.is_thorough && operands.any(|index| undefined::report_address(cx, op.ins[index], None, op.instruction) != 0)
    }

    fn plan(&self, cx: &mut Cx, op: &Op) -> Option<Plan> {
        let places = [0, 1].map(|side| Place::of(cx, &self.sites[side], [op.ins[2 * side], op.ins[2 * side + 1]]));
        let shape: Vec<u64> = op.ins[SHAPE..].iter().map(|&value| cx.registers.lane(value, cx.first_lane())).collect();
        let Some((side, walk)) = self.tensor else {
            // One piece more than shared memory has is reported like any larger size.
            let size = (shape[0] as u32).min(MOST_SHARED as u32 + PIECE);
            let (sides, buffer) = (places.map(|place| Stretch::whole(place, size)), Runs::for_one_lane(size as usize));
            return Some(Plan { sides, buffer, bytes: shape[0] as u32 as u64, map: None });
        };
        let map = map::load(cx, &places[side], walk, op.instruction)?;
        let kind = if side == 0 { AccessKind::Write } else { AccessKind::Read };
        if let Some(flaw) = boxes::flaw(&map, &shape, kind) {
            check::bad_tensor_map(cx, op.instruction, flaw);
            return None;
        }
        let mut sides = [boxes::in_tensor(&map, &shape, kind), boxes::in_shared(&map, places[1 - side])];
        sides.rotate_left(side);
        Some(Plan {
            sides,
            buffer: boxes::buffer(&map),
            bytes: map.rows() * u64::from(map.row_bytes()),
            map: Some(map),
        })
    }
}
