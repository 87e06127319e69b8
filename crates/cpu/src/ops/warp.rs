//! Shuffles, votes and the other operations across a warp.
//!
//! When all the lanes that take part are running together, the result comes at once. Otherwise each lane leaves a
//! request and waits (see [`crate::run::sync`]). Both ways use the same [`Exchange`].

use ptx::{Instruction, Opcode, Type};

use super::{type_of, wrong_type};
use crate::code::{Class, Handler, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::race::waits;
use crate::run::simd::{ballot, vectorized};
use crate::run::sync::{Answer, Request};
use crate::run::{Cx, LANES, Mask, Row, WARPS, lanes, warp_lanes, warp_mask, warps};
use crate::undefined::warp::Mixing;
use crate::undefined::{self, Flow, Mark};

/// What the lanes of a warp bring: three numbers and a predicate each.
struct Operands<'a> {
    rows: [&'a Row<u32>; 3],
    predicates: u32,
}

trait Exchange: 'static {
    /// Every lane's value and predicate, when `members` take part.
    fn exchange(operands: &Operands, members: u32) -> (Row<u32>, u32);
}

/// Declares exchanges from their bodies.
macro_rules! exchanges {
    ($($name:ident($operands:pat, $members:pat) $body:block)*) => {$(
        struct $name;

        impl Exchange for $name {
            #[inline(always)]
            fn exchange($operands: &Operands, $members: u32) -> (Row<u32>, u32) $body
        }
    )*};
}

exchanges! {
    Meet(_, _) { ([0; 32], 0) }
    Up(operands, _) { shuffle(operands, |lane, by, _, limit| (lane.wrapping_sub(by), lane >= by + limit)) }
    Down(operands, _) { shuffle(operands, |lane, by, _, limit| (lane + by, lane + by <= limit)) }
    Butterfly(operands, _) { shuffle(operands, |lane, by, _, limit| (lane ^ by, lane ^ by <= limit)) }
    Index(operands, _) {
        shuffle(operands, |lane, index, segment, limit| {
            let source = lane & segment | index & !segment;
            (source, source <= limit)
        })
    }
    Ballot(operands, members) { ([operands.predicates & members; 32], 0) }
    All(operands, members) { truth(operands.predicates & members == members) }
    Any(operands, members) { truth(operands.predicates & members != 0) }
    Alike(operands, members) { truth([0, members].contains(&(operands.predicates & members))) }
    MatchAny(operands, members) { (std::array::from_fn(|lane| peers(operands, members, lane)), 0) }
    MatchAll(operands, members) {
        let alike = peers(operands, members, members.trailing_zeros() as usize % 32) == members;
        if alike { ([members; 32], u32::MAX) } else { ([0; 32], 0) }
    }
    Elect(_, members) { ([members.trailing_zeros(); 32], members & members.wrapping_neg()) }
    Sum(operands, members) { reduce(operands, members, u32::wrapping_add) }
    Least(operands, members) { reduce(operands, members, u32::min) }
    Greatest(operands, members) { reduce(operands, members, u32::max) }
    LeastSigned(operands, members) { reduce(operands, members, |a, b| (a as i32).min(b as i32) as u32) }
    GreatestSigned(operands, members) { reduce(operands, members, |a, b| (a as i32).max(b as i32) as u32) }
    BitAnd(operands, members) { reduce(operands, members, |a, b| a & b) }
    BitOr(operands, members) { reduce(operands, members, |a, b| a | b) }
    BitXor(operands, members) { reduce(operands, members, |a, b| a ^ b) }
}

/// `source` maps a lane, its second operand, its segment mask and its limit to a source lane and its validity.
#[inline(always)]
fn shuffle(operands: &Operands, source: impl Fn(u32, u32, u32, u32) -> (u32, bool)) -> (Row<u32>, u32) {
    let [values, selectors, controls] = operands.rows;
    let (mut sources, mut valid) = ([0u32; 32], [false; 32]);
    for lane in 0..32 {
        let (own, segment) = (lane as u32, controls[lane] >> 8 & 31);
        let (from, is_valid) =
            source(own, selectors[lane] & 31, segment, own & segment | controls[lane] & 31 & !segment);
        sources[lane] = std::hint::select_unpredictable(is_valid, from, own);
        valid[lane] = is_valid;
    }
    for source in &mut sources {
        *source = values[*source as usize % 32];
    }
    (sources, ballot(|lane| valid[lane]))
}

#[inline(always)]
fn truth(holds: bool) -> (Row<u32>, u32) {
    ([0; 32], if holds { u32::MAX } else { 0 })
}

/// The members with the same value as `lane`. The first two rows are the value's halves.
#[inline(always)]
fn peers(operands: &Operands, members: u32, lane: usize) -> u32 {
    let [low, high, _] = operands.rows;
    members & ballot(|other| (low[other] == low[lane]) & (high[other] == high[lane]))
}

#[inline(always)]
fn reduce(operands: &Operands, members: u32, combine: impl Fn(u32, u32) -> u32) -> (Row<u32>, u32) {
    ([warp_lanes(members).map(|lane| operands.rows[0][lane]).reduce(combine).unwrap_or(0); 32], 0)
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let active = |lowering: &mut Lowering| lowering.compute(active_mask(), &[], Class::Narrow);
    let (members, sources) = match instruction.sources().split_last() {
        Some((members, sources)) if mnemonic.has("sync") => (lowering.input(members, Type::B32)?, sources),
        _ => (active(lowering), instruction.sources()),
    };
    let (mut value, mut predicate) = (None, None);
    match (instruction.destination(), mnemonic.ty()) {
        (Some(destination), Some(Type::Pred)) => predicate = Some(lowering.output(destination, Type::Pred)?),
        (Some(destination), _) => {
            (value, predicate) = lowering.output_pair(destination, Type::B32).map(|(v, p)| (Some(v), p))?
        }
        (None, _) => {}
    }
    // The inputs are the members, three numbers and a predicate.
    let mut ins = [members, Value::constant(0), Value::constant(0), Value::constant(0), Value::constant(0)];
    match (mnemonic.opcode, sources, value) {
        (Opcode::Activemask, [], Some(value)) => {
            lowering.emit(active_mask(), &[], &[value]);
            return Ok(());
        }
        (Opcode::Shfl, ..) => ins[1..4].copy_from_slice(&lowering.inputs(sources, &[Type::B32; 3])?),
        (Opcode::Vote, [source], _) => ins[4] = lowering.input(source, Type::Pred)?,
        (Opcode::Match, [source], _) if type_of(instruction)?.size() == 8 => {
            let whole = lowering.input(source, Type::B64)?;
            let high = lowering.compute(super::shift_right(Type::U64)?, &[whole, Value::constant(32)], Class::Wide);
            (ins[1], ins[2]) = (lowering.convert(whole, Class::Narrow)?, lowering.convert(high, Class::Narrow)?);
        }
        (Opcode::Match | Opcode::Redux, [source], _) => ins[1] = lowering.input(source, Type::B32)?,
        (Opcode::Bar | Opcode::Barrier | Opcode::Elect, [], _) => {}
        _ => return unsupported("its operands do not fit"),
    }
    let mode = mnemonic.modifiers.iter().find(|name| !matches!(&***name, "sync" | "warp")).map_or("", |name| name);
    let mixing = match (mnemonic.opcode, mode) {
        (Opcode::Shfl, _) => Mixing::Shuffle,
        (Opcode::Vote, "ballot") => Mixing::Ballot,
        (Opcode::Vote, "all" | "any") => Mixing::DecidedBy(mode == "any"),
        (Opcode::Bar | Opcode::Barrier, _) => Mixing::None,
        _ => Mixing::Whole,
    };
    let run: fn(Mixing) -> Handler = match (mnemonic.opcode, mode, mnemonic.ty()) {
        (Opcode::Shfl, "up", _) => handler::<Up, 3>,
        (Opcode::Shfl, "down", _) => handler::<Down, 3>,
        (Opcode::Shfl, "bfly", _) => handler::<Butterfly, 3>,
        (Opcode::Shfl, "idx", _) => handler::<Index, 3>,
        (Opcode::Vote, "ballot", _) => handler::<Ballot, 0>,
        (Opcode::Vote, "all", _) => handler::<All, 0>,
        (Opcode::Vote, "any", _) => handler::<Any, 0>,
        (Opcode::Vote, "uni", _) => handler::<Alike, 0>,
        (Opcode::Match, "any", _) => handler::<MatchAny, 2>,
        (Opcode::Match, "all", _) => handler::<MatchAll, 2>,
        (Opcode::Elect, ..) => handler::<Elect, 0>,
        (Opcode::Bar | Opcode::Barrier, ..) => handler::<Meet, 0>,
        (_, _, Some(Type::F32)) => return wrong_type(),
        (_, "add", _) => handler::<Sum, 1>,
        (_, "min", Some(Type::S32)) => handler::<LeastSigned, 1>,
        (_, "max", Some(Type::S32)) => handler::<GreatestSigned, 1>,
        (_, "min", _) => handler::<Least, 1>,
        (_, "max", _) => handler::<Greatest, 1>,
        (_, "and", _) => handler::<BitAnd, 1>,
        (_, "or", _) => handler::<BitOr, 1>,
        (_, "xor", _) => handler::<BitXor, 1>,
        _ => return unsupported("its mode is missing"),
    };
    lowering.emit_waiting(run(mixing).with(Flow::Own), &ins, &value.into_iter().chain(predicate).collect::<Vec<_>>());
    Ok(())
}

fn active_mask() -> Handler {
    Handler::new(|cx, op| cx.write_lanes(op.outs[0], &std::array::from_fn(|lane| warp_mask(cx.mask, lane / 32).into())))
}

/// For each active warp, its members, if they are the same for all its active lanes and are just those lanes.
#[inline(always)]
fn together(cx: &Cx, members: Value) -> Option<[u32; WARPS]> {
    let (sync, gang) = (&cx.block.sync, cx.gang.index);
    if cx.registers.uniform(members) == Some(u32::MAX.into()) && cx.mask == sync.live(gang) {
        return (sync.done(gang) == 0).then(|| bytemuck::cast(cx.mask));
    }
    let mut all = [0; WARPS];
    for (warp, active) in warps(cx.mask) {
        let of = |lane: usize| cx.registers.lane(members, 32 * warp + lane) as u32;
        let own = of(active.trailing_zeros() as usize);
        all[warp] = own & warp_mask(sync.live(gang), warp);
        let is_common = cx.registers.uniform(members).is_some() || warp_lanes(active).all(|lane| of(lane) == own);
        if !is_common || all[warp] != active {
            return None;
        }
    }
    (sync.done(gang) & cx.mask == 0).then_some(all)
}

/// Whether the result is sure to be defined.
#[inline(always)]
fn is_defined(cx: &Cx, op: &Op, mixing: Mixing, members: &[u32; WARPS]) -> bool {
    let taints = &cx.registers.taints;
    let may_miss = mixing == Mixing::Shuffle && warps(cx.mask).any(|(warp, _)| members[warp] != u32::MAX);
    !(may_miss && cx.is_thorough || taints.any() && taints.lanes_of_any(&op.ins) & cx.mask != 0)
}

/// `INPUTS` is how many of the three numbers the exchange reads.
fn handler<E: Exchange, const INPUTS: usize>(mixing: Mixing) -> Handler {
    vectorized!(|cx, op| {
        let Some(members) = together(cx, op.ins[0]).filter(|members| is_defined(cx, op, mixing, members)) else {
            return apart(cx, op, answer::<E>, mixing);
        };
        if cx.registers.taints.any() {
            cx.registers.taints.define_all(&op.outs, cx.mask);
        }
        if mixing == Mixing::None && cx.launch.races.is_some() {
            for (warp, lanes) in warps(cx.mask) {
                let mask = cx.registers.lane(op.ins[0], 32 * warp + lanes.trailing_zeros() as usize) as u32;
                waits::warp_barrier(cx, cx.gang.index * WARPS + warp, mask, lanes);
            }
        }
        let mut inputs = [crate::run::Registers::rows_of::<u32>(0); 3];
        for (index, rows) in inputs.iter_mut().enumerate().take(INPUTS) {
            *rows = cx.registers.rows::<u32>(op.ins[1 + index], index as u32);
        }
        let votes = cx.registers.predicate(op.ins[4]);
        let value = op.outs.first().filter(|out| out.class == Class::Narrow).map(|&out| (out, cx.begin::<u32>(out, 0)));
        let mut predicates = [0; WARPS];
        for (warp, _) in warps(cx.mask) {
            let row = |index: usize| cx.registers.row(inputs[index], warp);
            let operands = Operands { rows: [row(0), row(1), row(2)], predicates: warp_mask(votes, warp) };
            let (row, bits) = E::exchange(&operands, members[warp]);
            predicates[warp] = bits;
            value.inspect(|&(_, rows)| *cx.registers.row_mut(rows, warp) = row);
        }
        if let Some((out, rows)) = value {
            cx.commit::<u32>(out, rows);
        }
        if let Some(&out) = op.outs.last().filter(|out| out.class == Class::Predicate) {
            cx.write_predicate(out, bytemuck::cast::<_, Mask>(predicates));
        }
    })
}

fn answer<E: Exchange>(requests: &[Request], members: u32) -> (Row<u32>, u32) {
    let rows: [Row<u32>; 3] = std::array::from_fn(|index| std::array::from_fn(|lane| requests[lane].numbers[index]));
    let predicates = (0..32).fold(0, |all, lane| all | u32::from(requests[lane].predicate) << lane);
    E::exchange(&Operands { rows: rows.each_ref(), predicates }, members)
}

/// For lanes with different masks, with partners that are elsewhere, or with undefined bits.
#[cold]
fn apart(cx: &mut Cx, op: &Op, answer: Answer, mixing: Mixing) {
    let gang = cx.gang.index;
    for lane in lanes(cx.mask & !cx.block.sync.done(gang)) {
        let [members, a, b, c, predicate] = std::array::from_fn(|index| cx.registers.lane(op.ins[index], lane) as u32);
        let mut first_undefined = |inputs: &[usize]| {
            let mut marks = inputs.iter().map(|&input| undefined::mark(cx, op.ins[input], lane, op.instruction));
            marks.find(|mark| !mark.is_defined()).unwrap_or(Mark::DEFINED)
        };
        let (data, steering) = match mixing {
            Mixing::Shuffle => (first_undefined(&[1]), first_undefined(&[0, 2, 3])),
            _ => (first_undefined(&[1, 2, 4]), first_undefined(&[0])),
        };
        let request =
            Request { members, numbers: [a, b, c], predicate: predicate & 1 != 0, answer, mixing, data, steering };
        if members >> (lane % 32) & 1 == 0 && cx.launch.races.is_some() {
            waits::report_own_lane_missing(cx, 1 << lane, members, op.instruction);
        }
        cx.block.sync.request(gang, lane, request);
    }
    cx.block.sync.try_warp_operations(gang, false);
    waits::catch_up(cx);
    if !cx.block.sync.take(gang, cx.mask) {
        cx.stalled = true;
        return;
    }
    for lane in lanes(if cx.is_thorough { cx.mask } else { 0 }) {
        let members = cx.registers.lane(op.ins[0], lane) as u32;
        let mark = undefined::warp::claim(cx, cx.block.sync.answer(gang, lane).mark, members, op.instruction);
        for &out in &op.outs {
            // A shuffle's predicate only says whether its source was in range.
            let is_range = mixing == Mixing::Shuffle && out.class == Class::Predicate;
            cx.registers.taints.set(out, lane, if is_range { Mark::DEFINED } else { mark });
        }
    }
    for &out in &op.outs {
        let results: [u64; LANES] = std::array::from_fn(|lane| {
            let reply = cx.block.sync.answer(gang, lane);
            if out.class == Class::Predicate { reply.predicate.into() } else { reply.value.into() }
        });
        cx.write_lanes(out, &results);
    }
}
