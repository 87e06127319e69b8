//! Barriers that live in shared memory (PTX ISA, "mbarrier"). Their 64 bits are opaque, so the layout is ours.

use host::AccessKind;
use ptx::{InstId, Instruction, Space, Type};

use crate::check::{Site, locate};
use crate::code::{Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::raw::Checked;
use crate::race::{self, BarrierRole, waits};
use crate::run::{Cx, LANES, lanes};
use crate::undefined;

const FIELD: u64 = (1 << 20) - 1;

/// The bits of a barrier that was reported for being used before it was initialized. Every wait for it succeeds.
const BROKEN: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
pub struct Barrier {
    /// The low bits of the number of phases completed.
    phase: u64,
    expected: u64,
    pending: u64,
    /// The bytes still expected, which may for a while be negative.
    bytes: u64,
}

impl Barrier {
    fn from_bits(bits: u64) -> Barrier {
        Barrier { phase: bits >> 62, expected: bits & FIELD, pending: bits >> 20 & FIELD, bytes: bits >> 40 }
    }

    fn bits(self) -> u64 {
        self.phase << 62 | self.expected & FIELD | (self.pending & FIELD) << 20 | (self.bytes & (FIELD << 2 | 3)) << 40
    }

    /// Applies a change and starts the next phase if that completes this one. Returns the bits from before.
    pub fn update(place: Checked, arrivals: u64, bytes: u64, drops: bool) -> u64 {
        let before = place.read();
        let mut barrier = Barrier::from_bits(before);
        barrier.pending = barrier.pending.wrapping_sub(arrivals) & FIELD;
        barrier.bytes = barrier.bytes.wrapping_add(bytes) & (FIELD << 2 | 3);
        barrier.expected = barrier.expected.wrapping_sub(if drops { arrivals } else { 0 });
        if barrier.pending == 0 && barrier.bytes == 0 {
            (barrier.phase, barrier.pending) = (barrier.phase + 1, barrier.expected);
        }
        place.write(barrier.bits());
        before
    }
}

type Action = Box<dyn Fn(Checked, u64) -> u64 + Send + Sync>;

/// Tells a barrier that so many of the bytes which it expects have arrived.
pub fn complete(place: Checked, bytes: u64) -> u64 {
    Barrier::update(place, 0, bytes.wrapping_neg(), false)
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    if mnemonic.has("pending_count") {
        let run = super::lanewise::scalar(|[state, ..]| Barrier::from_bits(state).pending);
        return super::simple(lowering, instruction, run, Type::U32, &[Type::B64]);
    }
    let (drops, with_bytes, by_parity) =
        (mnemonic.has("arrive_drop"), mnemonic.has("expect_tx"), mnemonic.has("parity"));
    let names = ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "expect_tx", "complete_tx"];
    let (action, result, operand): (Action, Type, Type) = match mnemonic.which(&names) {
        Some("init") => {
            let init = |place: Checked, count| {
                place.write(Barrier { expected: count, pending: count, ..Barrier::default() }.bits());
                0
            };
            (Box::new(init), Type::B64, Type::U32)
        }
        Some("inval") => (Box::new(|_, _| 0), Type::B64, Type::U32),
        Some("arrive" | "arrive_drop") if with_bytes => {
            (Box::new(move |place, bytes| Barrier::update(place, 1, bytes, drops)), Type::B64, Type::U32)
        }
        Some("arrive" | "arrive_drop") => {
            (Box::new(move |place, count| Barrier::update(place, count, 0, drops)), Type::B64, Type::U32)
        }
        Some("expect_tx") => (Box::new(|place, bytes| Barrier::update(place, 0, bytes, false)), Type::B64, Type::U32),
        Some("complete_tx") => (Box::new(complete), Type::B64, Type::U32),
        Some(_) => {
            let is_over = move |place: Checked, token: u64| {
                let awaited = if by_parity { token } else { Barrier::from_bits(token).phase };
                (Barrier::from_bits(place.read()).phase ^ awaited) & 1
            };
            (Box::new(is_over), Type::Pred, if by_parity { Type::U32 } else { Type::B64 })
        }
        None => return unsupported("its operation is missing"),
    };
    let out = instruction.destination().map(|destination| lowering.output(destination, result)).transpose()?;
    let address = usize::from(out.is_some());
    let operand =
        instruction.operands.get(address + 1).map_or(Ok(Value::constant(1)), |value| lowering.input(value, operand))?;
    let role = match mnemonic.which(&names) {
        Some("init") => BarrierRole::Initializes,
        Some("inval") => BarrierRole::Invalidates,
        Some("arrive" | "arrive_drop") => BarrierRole::Arrives,
        Some("test_wait" | "try_wait") => BarrierRole::Waits,
        _ => BarrierRole::Counts,
    };
    each_barrier(lowering, instruction, address, operand, out, role, action)
}

/// Has each active lane in turn act on the barrier at an address operand.
pub fn each_barrier(
    lowering: &mut Lowering,
    instruction: &Instruction,
    address: usize,
    operand: Value,
    out: Option<Value>,
    role: BarrierRole,
    action: impl Fn(Checked, u64) -> u64 + Send + Sync + 'static,
) -> Result {
    let (site, [address, tag]) = prepare(lowering, instruction, address)?;
    let run = Handler::new(move |cx, op| {
        let results = operate(cx, &site, [op.ins[0], op.ins[1], op.ins[2]], role, &action, op.instruction);
        op.outs.iter().for_each(|&out| cx.write_lanes(out, &results));
    });
    lowering.emit(run, &[address, tag, operand], out.as_slice());
    Ok(())
}

/// The access to the barrier at an address operand.
pub fn prepare(lowering: &mut Lowering, instruction: &Instruction, address: usize) -> Result<(Site, [Value; 2])> {
    let space = if instruction.mnemonic.spaces.contains(&Space::Shared) { Space::Shared } else { Space::Generic };
    lowering.access(instruction, address, space, AccessKind::Atomic, 8)
}

/// Has each active lane in turn act on a barrier, and returns their results.
pub fn operate(
    cx: &mut Cx,
    site: &Site,
    [address, tag, operand]: [Value; 3],
    role: BarrierRole,
    action: &dyn Fn(Checked, u64) -> u64,
    at: InstId,
) -> [u64; LANES] {
    let located = locate(cx, site, address, tag, at);
    let unready = match role {
        _ if !cx.is_thorough || role == BarrierRole::Invalidates => 0,
        _ => undefined::use_barrier(cx, site, &located, role == BarrierRole::Initializes, at),
    };
    // A wait at a bad address succeeds, so that the fault is reported and the kernel does not hang.
    let mut results = [1; LANES];
    for lane in lanes(located.allowed) {
        let Some(place) = located.lane(&cx.worker.locator, lane) else { continue };
        if unready >> lane & 1 != 0 {
            place.write(BROKEN);
        }
        let phase = || Barrier::from_bits(place.read()).phase;
        let (before, is_broken) = (phase(), role != BarrierRole::Initializes && place.read::<u64>() == BROKEN);
        if !is_broken {
            results[lane] = action(place, cx.registers.lane(operand, lane));
        }
        if cx.launch.races.is_some() {
            let is_over = if role == BarrierRole::Waits { results[lane] != 0 } else { is_broken || phase() != before };
            race::mbarrier(cx, role, (site, &located, lane), is_over, at);
        }
    }
    if role == BarrierRole::Waits {
        cx.polled = true;
        waits::note_poll(cx, &located, at, true);
    }
    results
}
