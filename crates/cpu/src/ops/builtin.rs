//! The functions that the driver supplies (PTX Writer's Guide to Interoperability, "System Calls").

use host::AccessKind;
use ptx::{InstId, Mark, Space};

use super::special::coordinates;
use super::{device_runtime, marks, printf};
use crate::check::{self, Site, locate, tag};
use crate::code::{Handler, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::heap::Request;
use crate::run::{Cx, LANES, lanes};

/// Longer strings are cut, so that one without its terminator ends.
const LONGEST_STRING: usize = 1 << 20;

pub fn call(lowering: &mut Lowering, name: &str, arguments: &[Value], results: &[Value]) -> Result {
    let run = match (name, arguments.len()) {
        ("vprintf", 2) => each_lane(print),
        ("malloc", 1) => {
            let is_globalized = lowering.plan.globalized.on_heap.contains(&lowering.at);
            each_lane(move |cx, op, lane| malloc(cx, op, lane, cx.registers.lane(op.ins[0], lane), is_globalized))
        }
        ("free", 1) => each_lane(free),
        ("cudaGraphSetConditional", 2) => each_lane(set_condition),
        ("__assertfail", 5) => Handler::new(assertion_failed),
        (_, words) => match (Mark::named(name, words), device_runtime::handler(name, words)) {
            (Some(mark), _) => each_lane(move |cx, op, lane| marks::apply(cx, op, lane, mark)),
            (_, Some(handler)) => handler,
            _ if name.starts_with("cuda") || name.starts_with("__cudaCDP") => {
                return unsupported(format!("`{name}` of the device runtime is not implemented"));
            }
            _ => return unsupported(format!("`{name}` is defined in none of the program's PTX")),
        },
    };
    // Without checks, the kernel may be one of OpenMP's that the GPU engine has rewritten.
    if matches!(name, "malloc" | "free")
        && (lowering.kernel.module().is_openmp() || !lowering.kernel.layout.checks.any())
    {
        lowering.emit_waiting(Handler::new(take_time), &[], &[]);
    }
    lowering.emit(run, arguments, results);
    if name == "__assertfail" {
        lowering.exit();
    }
    Ok(())
}

pub(super) fn each_lane(call: impl Fn(&mut Cx, &Op, usize) -> u64 + Send + Sync + 'static) -> Handler {
    Handler::new(move |cx, op| {
        let (active, mut results) = (cx.mask, [0; LANES]);
        for lane in lanes(active) {
            cx.mask = 1 << lane;
            results[lane] = call(cx, op, lane);
        }
        cx.mask = active;
        op.outs.iter().for_each(|&out| cx.write_lanes(out, &results));
    })
}

/// Reads device memory for the first active lane, with the checks of a load.
struct Reader<'a, 'b> {
    cx: &'a mut Cx<'b>,
    instruction: InstId,
}

impl printf::Memory for Reader<'_, '_> {
    fn read(&mut self, address: u64, size: u32) -> Option<u64> {
        let site = Site::plain(AccessKind::Read, Space::Generic, 0, size);
        let located = locate(self.cx, &site, Value::constant(address), Value::constant(tag::UNKNOWN), self.instruction);
        Some(located.lane(&self.cx.worker.locator, self.cx.first_lane())?.read_strong(size) as u64)
    }

    fn string(&mut self, address: u64, most: usize) -> Vec<u8> {
        let bytes = (0..most.min(LONGEST_STRING) as u64).map_while(|at| self.read(address.wrapping_add(at), 1));
        bytes.map(|byte| byte as u8).take_while(|&byte| byte != 0).collect()
    }
}

fn print(cx: &mut Cx, op: &Op, lane: usize) -> u64 {
    let [format, arguments] = [op.ins[0], op.ins[1]].map(|value| cx.registers.lane(value, lane));
    if format == 0 {
        return u64::MAX;
    }
    let (text, count) = printf::format(&mut Reader { cx, instruction: op.instruction }, format, arguments);
    match cx.worker.output.last_mut() {
        Some((block, earlier)) if *block == cx.block.index => earlier.extend(text),
        _ => cx.worker.output.push((cx.block.index, text)),
    }
    count
}

/// Lets the block's other gangs go first. OpenMP's runtime counts on the heap being slow: all threads have looked at a
/// table before the one that makes or frees it is back.
fn take_time(cx: &mut Cx, _: &Op) {
    // A seed makes warps sit out rounds at random.
    let rounds = if cx.worker.dice.is_some() { 32 } else { 1 };
    let (waiting, turns) = &mut cx.gang.at_heap;
    *turns = if cx.mask & !*waiting == 0 { *turns + 1 } else { 0 };
    if *turns < rounds && cx.launch.threads > 32 {
        *waiting |= cx.mask;
        cx.gang.yielded |= cx.mask;
        cx.stalled = true;
    } else {
        *waiting &= !cx.mask;
    }
}

pub(super) fn malloc(cx: &mut Cx, op: &Op, lane: usize, size: u64, is_globalized: bool) -> u64 {
    let stack = &check::source_stack(cx, op.instruction);
    cx.launch.heap().malloc(&Request { size, thread: cx.thread(lane), stack, is_globalized })
}

pub(super) fn free(cx: &mut Cx, op: &Op, lane: usize) -> u64 {
    let (address, stack) = (cx.registers.lane(op.ins[0], lane), check::source_stack(cx, op.instruction));
    if address != 0 && !cx.launch.heap().free(address, &stack) {
        check::bad_free(cx, op.instruction, lane, address);
    }
    0
}

/// A handle that names no condition is reported as the pointer that it is on hardware.
fn set_condition(cx: &mut Cx, op: &Op, lane: usize) -> u64 {
    let [handle, value] = [op.ins[0], op.ins[1]].map(|value| cx.registers.lane(value, lane));
    let is_known = cx.launch.device.conditions.lock().get_mut(&handle).map(|own| *own = value as u32).is_some();
    if !is_known {
        let site = Site::plain(AccessKind::Write, Space::Global, 0, 4);
        locate(cx, &site, Value::constant(handle), Value::constant(tag::UNKNOWN), op.instruction);
    }
    0
}

fn assertion_failed(cx: &mut Cx, op: &Op) {
    use printf::Memory;
    let [condition, file, line, function] =
        std::array::from_fn(|index| cx.registers.lane(op.ins[index], cx.first_lane()));
    let mut reader = Reader { cx, instruction: op.instruction };
    let [condition, file, function] = [condition, file, function]
        .map(|address| String::from_utf8_lossy(&reader.string(address, usize::MAX)).into_owned());
    let place = |index: u64, extents| coordinates(index, extents).map(|at| at.to_string()).join(",");
    let block = place(cx.block.index, cx.launch.geometry.grid);
    let text = lanes(cx.mask).fold(String::new(), |text, lane| {
        let (line, thread) = (line as u32, place(cx.thread(lane).thread.into(), cx.launch.geometry.block));
        text + &format!(
            "{file}:{line}: {function}: block: [{block}], thread: [{thread}] Assertion `{condition}` failed.\n"
        )
    });
    check::trap(cx, op.instruction, Some((condition, text)));
}
