//! Batches of copies, read as a list of ordinary ones.

use host::Handle;

use super::{Copy3d, CopyEnd, MemoryType};
use crate::abi::{Body, Call, In, Layer, fetch, id};
use crate::error::Result;

/// `CUDA_MEMCPY3D_BATCH_OP`, which counts in the texels of its array if it has one.
#[derive(Clone, Copy)]
#[repr(C)]
struct BoxCopy {
    /// The source, and then the target. Each is a type; and a pointer with its row length and layer height, or an array
    /// with a position.
    ends: [BoxEnd; 2],
    extent: [u64; 3],
    flags: [u32; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct BoxEnd {
    kind: u32,
    place: u64,
    numbers: [u64; 3],
}

/// `CU_MEMCPY_OPERAND_TYPE_ARRAY`.
const ARRAY: u32 = 2;

impl Copy3d {
    /// The copies and the stream of a call of `cuMemcpyBatchAsync` or `cuMemcpy3DBatchAsync`.
    pub fn batch(call: Call) -> Result<(Vec<Self>, Handle)> {
        let (copies, stream) = match call.id() {
            id::cuMemcpyBatchAsync => (runs.invoke(&call)?, 8),
            id::cuMemcpyBatchAsync_v2 => (runs.invoke(&call)?, 7),
            id::cuMemcpy3DBatchAsync => (boxes.invoke(&call)?, 4),
            _ => (boxes.invoke(&call)?, 3),
        };
        Ok((copies?, Handle(call.word(stream))))
    }
}

fn runs(targets: In<u64>, sources: In<u64>, sizes: In<u64>, count: usize) -> Result<Vec<Copy3d>> {
    let run = |index| {
        let end = |all: In<u64>| all.at(index).get().map(|device| CopyEnd::linear(MemoryType::UNIFIED, device));
        Ok(Copy3d { from: end(sources)?, to: end(targets)?, extent: [sizes.at(index).get()?, 1, 1] })
    };
    (0..count).map(run).collect()
}

fn boxes(count: usize, copies: In<BoxCopy>) -> Result<Vec<Copy3d>> {
    (0..count).map(|index| copies.at(index).get()?.in_bytes()).collect()
}

impl BoxCopy {
    fn in_bytes(self) -> Result<Copy3d> {
        let Self { ends, extent: [width, height, depth], .. } = self;
        let describe =
            |end: &BoxEnd| fetch(|own| Layer::Backend.cuArray3DGetDescriptor_v2(own, Handle(end.place as usize)));
        let array = ends.iter().find(|end| end.kind == ARRAY).map(describe).transpose()?;
        // The texels of a compressed or video format count as bytes, which is too few to be out of bounds.
        let unit = array.and_then(|array| array.format.texel()).map_or(1, |texel| texel.size());
        let [from, to] = ends.map(|BoxEnd { kind, place, numbers: [x, y, z] }| match kind {
            ARRAY => CopyEnd::in_array(Handle(place as usize), [x.saturating_mul(unit), y, z]),
            _ => CopyEnd {
                pitch: if x == 0 { width } else { x }.saturating_mul(unit),
                rows: if y == 0 { height } else { y },
                ..CopyEnd::linear(MemoryType::UNIFIED, place)
            },
        });
        Ok(Copy3d { from, to, extent: [width.saturating_mul(unit), height, depth] })
    }
}
