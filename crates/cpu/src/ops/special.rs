//! Special registers (PTX ISA, "Special Registers").

use std::sync::LazyLock;
use std::time::Instant;

use crate::code::{Class, Handler, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::FRAME_BITS;
use crate::run::simd::vectorized;
use crate::run::{Affine, Cx, LANES, MULTIPROCESSORS, Row, WARPS, warps};
use crate::shared_layout::{RESERVED_REGISTER, VariableId};

pub fn read(lowering: &mut Lowering, name: &str) -> Result<Value> {
    let (name, axis) = match name.split_once('.') {
        Some((name, "x")) => (name, 0),
        Some((name, "y")) => (name, 1),
        Some((name, "z")) => (name, 2),
        _ => (name, 0),
    };
    let kernel = lowering.kernel;
    let run = match name {
        "%tid" => thread_index(axis),
        "%ntid" => uniform(move |cx| cx.launch.geometry.block[axis].into()),
        "%ctaid" => uniform(move |cx| coordinates(cx.block.index, cx.launch.geometry.grid)[axis].into()),
        "%nctaid" => uniform(move |cx| cx.launch.geometry.grid[axis].into()),
        "%clusterid" => uniform(move |cx| {
            let geometry = &cx.launch.geometry;
            (coordinates(cx.block.index, geometry.grid)[axis] / geometry.cluster_extents()[axis]).into()
        }),
        "%nclusterid" => uniform(move |cx| cx.launch.geometry.grid_of_clusters()[axis].into()),
        "%cluster_ctaid" => {
            uniform(move |cx| coordinates(cx.block.rank.into(), cx.launch.geometry.cluster_extents())[axis].into())
        }
        "%cluster_nctaid" => uniform(move |cx| cx.launch.geometry.cluster_extents()[axis].into()),
        "%cluster_ctarank" => uniform(|cx| cx.block.rank.into()),
        "%cluster_nctarank" => uniform(|cx| cx.launch.cluster_size as u64),
        "%is_explicit_cluster" => {
            let run = uniform(|cx| cx.launch.geometry.cluster.is_some().into());
            return Ok(lowering.with_purity(false, |lowering| lowering.compute(run, &[], Class::Predicate)));
        }
        "%current_graph_exec" => return Ok(Value::constant(0)),
        "%laneid" => Handler::new(|cx, op| cx.write_affine::<u32>(op.outs[0], Affine::column(5))),
        "%lanemask_eq" => by_lane(|lane| 1 << lane),
        "%lanemask_lt" => by_lane(|lane| !(u32::MAX << lane)),
        "%lanemask_le" => by_lane(|lane| u32::MAX >> (31 - lane)),
        "%lanemask_ge" => by_lane(|lane| u32::MAX << lane),
        "%lanemask_gt" => by_lane(|lane| !(u32::MAX >> (31 - lane))),
        "%warpid" => Handler::new(|cx, op| {
            cx.write_affine::<u32>(op.outs[0], Affine::row((cx.gang.index * WARPS) as u64, 5));
        }),
        "%nwarpid" => return Ok(Value::constant(64)),
        "%smid" => uniform(|cx| cx.block.index % u64::from(MULTIPROCESSORS)),
        "%nsmid" => return Ok(Value::constant(u64::from(MULTIPROCESSORS))),
        "%gridid" => uniform(|cx| cx.launch.number),
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => uniform(nanoseconds),
        "%clock_hi" | "%globaltimer_hi" => uniform(|cx| nanoseconds(cx) >> 32),
        "%dynamic_smem_size" => uniform(|cx| cx.launch.geometry.dynamic_shared.into()),
        "%total_smem_size" | "%aggr_smem_size" => {
            let fixed = kernel.resources.static_shared;
            uniform(move |cx| fixed + u64::from(cx.launch.geometry.dynamic_shared))
        }
        RESERVED_REGISTER => {
            let Some(offset) = kernel.shared.offset_of(VariableId::Reserved) else {
                return unsupported(format!("`{name}` can only be read as an operand of its own"));
            };
            return Ok(super::cluster::own_address(lowering, offset));
        }
        "%envreg1" => uniform(|cx| cx.launch.workspace >> 32),
        "%envreg2" => uniform(|cx| cx.launch.workspace),
        _ if name.starts_with("%envreg") || name.starts_with("%pm") => return Ok(Value::constant(0)),
        _ => return unsupported(format!("`{name}` is not implemented")),
    };
    let is_wide = matches!(name, "%clock64" | "%globaltimer" | "%gridid");
    let class = if is_wide { Class::Wide } else { Class::Narrow };
    let value = lowering.with_purity(matches!(name, "%ntid" | "%nctaid"), |lowering| lowering.compute(run, &[], class));
    lowering.fresh = Some(value.slot);
    Ok(value)
}

/// The address of the running frame's local memory, plus the input.
pub fn frame_address() -> Handler {
    Handler::new(|cx, op| {
        let frame = u64::from(cx.gang.frames[cx.frame].serial) << FRAME_BITS;
        cx.write_affine::<u64>(op.outs[0], Affine::uniform(frame.wrapping_add(op.ins[0].bits)));
    })
}

/// The x, y and z of a linear index.
#[inline]
pub fn coordinates(index: u64, [width, height, depth]: [u32; 3]) -> [u32; 3] {
    if height == 1 && depth == 1 {
        return [index as u32, 0, 0];
    }
    let row = index / u64::from(width);
    [(index % u64::from(width)) as u32, (row % u64::from(height)) as u32, (row / u64::from(height)) as u32]
}

/// The device's clock ticks once a nanosecond. With a seed, each reading takes a microsecond, so that a run
/// replays. A loop that reads it is waiting.
fn nanoseconds(cx: &mut Cx) -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    (cx.polled, cx.block.races.activity.has_read_clock) = (true, true);
    if cx.worker.dice.is_some() {
        cx.worker.ticks += 1;
        return 1000 * cx.worker.ticks;
    }
    START.elapsed().as_nanos() as u64
}

fn uniform(value: impl Fn(&mut Cx) -> u64 + Send + Sync + 'static) -> Handler {
    Handler::new(move |cx, op| {
        let bits = value(cx);
        cx.write_uniform(op.outs[0], bits);
    })
}

fn by_lane(value: fn(u32) -> u32) -> Handler {
    let row: Row<u32> = std::array::from_fn(|lane| value(lane as u32));
    vectorized!(|cx, op| write_rows(cx, op.outs[0], |_, _| row))
}

#[inline(always)]
fn write_rows(cx: &mut Cx, out: Value, row: impl Fn(&Cx, usize) -> Row<u32>) {
    let rows = cx.begin::<u32>(out, 0);
    for (warp, _) in warps(cx.mask) {
        *cx.registers.row_mut(rows, warp) = row(cx, warp);
    }
    cx.commit::<u32>(out, rows);
}

fn thread_index(axis: usize) -> Handler {
    vectorized!(|cx, op| {
        let (extents, first) = (cx.launch.geometry.block, cx.gang.index * LANES);
        if extents[0] as usize == cx.launch.threads || (extents[0] as usize).is_multiple_of(LANES) {
            let base = coordinates(first as u64, extents)[axis].into();
            return cx.write_affine::<u32>(op.outs[0], Affine::line(base, (axis == 0).into()));
        }
        if extents[0].is_power_of_two() && extents[2] == 1 {
            let shift = extents[0].ilog2();
            let index = [Affine::column(shift), Affine::row(first as u64 >> shift, shift), Affine::uniform(0)][axis];
            return cx.write_affine::<u32>(op.outs[0], index);
        }
        if cx.worker.thread_indices.0 != extents {
            let row = |warp: u64, axis: usize| {
                std::array::from_fn(|lane| coordinates(32 * warp + lane as u64, extents)[axis])
            };
            cx.worker.thread_indices = (extents, (0..32).map(|warp| [0, 1, 2].map(|axis| row(warp, axis))).collect());
        }
        write_rows(cx, op.outs[0], |cx, warp| cx.worker.thread_indices.1[first / 32 + warp][axis]);
    })
}
