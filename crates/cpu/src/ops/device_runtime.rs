//! The calls of `cuda_device_runtime_api.h` that a kernel makes to launch others. They all succeed: the driver judges a
//! launch when it runs it.

use host::{AccessKind, Geometry};
use ptx::Space;

use super::builtin::{each_lane, free, malloc};
use super::runs::Runs;
use crate::Child;
use crate::check::{self, Site, tag};
use crate::code::{Handler, Op, Value};
use crate::memory::function_at;
use crate::memory::heap::Request;
use crate::memory::raw::Checked;
use crate::run::Cx;

const SUCCESS: u64 = 0;
const INVALID_VALUE: u64 = 1;
const OUT_OF_MEMORY: u64 = 2;
const TAIL_STREAM: u64 = 3;
/// Streams and events need not be told apart.
const HANDLE: u64 = 0x10;

/// A `dim3` takes two of the `words`.
pub fn handler(name: &str, words: usize) -> Option<Handler> {
    let name = name.strip_prefix("__cudaCDP2")?;
    Some(match (name.strip_suffix("_ptsz").unwrap_or(name), words) {
        ("GetParameterBufferV2", 6) => each_lane(parameter_buffer),
        ("LaunchDeviceV2", 2) => each_lane(launch),
        ("MemcpyAsync", 5) => each_lane(|cx, op, lane| {
            let [to, from, size, _kind, stream] = arguments(cx, op, lane);
            queue(cx, Child::Copy { to, from, size }, stream)
        }),
        ("MemsetAsync", 4) => each_lane(|cx, op, lane| {
            let [to, value, size, stream] = arguments(cx, op, lane);
            queue(cx, Child::Fill { to, value: value as u8, size }, stream)
        }),
        ("StreamCreateWithFlags" | "EventCreateWithFlags", 2) => each_lane(|cx, op, _| answer(cx, op, HANDLE)),
        ("Malloc", 2) => each_lane(|cx, op, lane| {
            let block = malloc(cx, op, lane, cx.registers.lane(op.ins[1], lane), false);
            let status = answer(cx, op, block);
            if block == 0 { OUT_OF_MEMORY } else { status }
        }),
        ("Free", 1) => each_lane(free),
        (
            "GetLastError"
            | "PeekAtLastError"
            | "StreamDestroy"
            | "StreamWaitEvent"
            | "EventRecord"
            | "EventRecordWithFlags"
            | "EventDestroy",
            _,
        ) => each_lane(|_, _, _| SUCCESS),
        _ => return None,
    })
}

fn arguments<const N: usize>(cx: &Cx, op: &Op, lane: usize) -> [u64; N] {
    std::array::from_fn(|index| cx.registers.lane(op.ins[index], lane))
}

/// Stores a result through the first argument, with the checks of a store.
fn answer(cx: &mut Cx, op: &Op, value: u64) -> u64 {
    let (site, mut result) = (Site::plain(AccessKind::Write, Space::Generic, 0, 8), Runs::for_one_lane(8));
    result.set(0, 8, value);
    let located = result.write(cx, &site, [op.ins[0], Value::constant(tag::UNKNOWN)], op.instruction);
    if located.allowed == 0 { INVALID_VALUE } else { SUCCESS }
}

fn parameter_buffer(cx: &mut Cx, op: &Op, lane: usize) -> u64 {
    let [address, grid_xy, grid_z, block_xy, block_z, shared] = arguments(cx, op, lane);
    let module = cx.launch.kernel.module();
    let is_kernel = |id: &ptx::FunctionId| module.kernels().any(|kernel| kernel == *id);
    let Some(kernel) = function_at(address).filter(is_kernel) else { return 0 };
    let extents = |xy: u64, z: u64| [xy as u32, (xy >> 32) as u32, z as u32];
    let (grid, block) = (extents(grid_xy, grid_z), extents(block_xy, block_z));
    let geometry = Geometry { grid, block, dynamic_shared: shared as u32, ..Geometry::default() };
    let size = module.function(kernel).parameter_layout().last().map_or(0, |last| last.end);
    let (thread, stack) = (cx.thread(lane), &check::source_stack(cx, op.instruction));
    let buffer = cx.launch.heap().lend(&Request { size: size.max(1) as u64, thread, stack, is_globalized: false });
    cx.launch.device.children.lock().buffers.insert(buffer, (kernel, geometry));
    buffer
}

fn launch(cx: &mut Cx, op: &Op, lane: usize) -> u64 {
    let [address, stream] = arguments(cx, op, lane);
    let purpose = cx.launch.device.children.lock().buffers.remove(&address);
    let buffer = cx.launch.heap().neighbours(address).find(|block| block.live && block.start == address);
    let Some(((kernel, geometry), buffer)) = purpose.zip(buffer) else { return INVALID_VALUE };
    let mut arguments = vec![0; buffer.size as usize];
    // SAFETY: the buffer is live, and no other thread knows of it.
    unsafe { Checked::new(buffer.host) }.read_slice(&mut arguments);
    free(cx, op, lane);
    let kernel = cx.launch.kernel.module().function(kernel).name.clone();
    queue(cx, Child::Launch { kernel, geometry, arguments }, stream)
}

fn queue(cx: &mut Cx, child: Child, stream: u64) -> u64 {
    let mut children = cx.launch.device.children.lock();
    if stream == TAIL_STREAM { &mut children.tails } else { &mut children.queued }.push(child);
    SUCCESS
}
