//! CUDA arrays. Each is an ordinary allocation that holds its texels row by row, and so is checked like one.
//! A mipmapped array is one array for each level of detail.

use cpu::{TexelFormat, Texture};
use host::Handle;

use super::{invalid, state};
use crate::abi::{
    ArrayDescriptor, Call, Copy3d, CopyEnd, CopyRequest, Entry, Format, In, MemoryType, Out, Side, Stream, entries,
    fetch,
};
use crate::error::{INVALID_HANDLE, INVALID_VALUE, NOT_SUPPORTED, Result};
use crate::{caller, hooks, process};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuArray3DCreate_v2 => |array, descriptor: In<ArrayDescriptor>| create(array, descriptor.get()?),
    cuArrayCreate_v2 => |array, descriptor: In<Flat>| {
        let Flat { extent: [width, height], format } = descriptor.get()?;
        create(array, ArrayDescriptor { extent: [width, height, 0], format, flags: 0 })
    },
    cuArray3DGetDescriptor_v2 => |out: Out<ArrayDescriptor>, array| out.set(find(array)?.descriptor),
    cuArrayGetDescriptor_v2 => |out: Out<Flat>, array| {
        let ArrayDescriptor { extent: [width, height, _], format, .. } = find(array)?.descriptor;
        out.set(Flat { extent: [width, height], format })
    },
    cuArrayDestroy => |array| match find(array)?.level_of {
        None => destroy(array),
        Some(_) => Err(invalid("a level is freed with its mipmapped array")),
    },
    cuMipmappedArrayCreate => create_mipmapped,
    cuMipmappedArrayGetLevel => |array: Out<Handle>, mipmap, level: u32| {
        array.set(*levels(mipmap)?.get(level as usize).ok_or_else(|| invalid("the array has no such level"))?)
    },
    cuMipmappedArrayDestroy => |mipmap| levels(mipmap)?.into_iter().try_for_each(destroy),
    cuMemcpyHtoA_v2 | cuMemcpyDtoA_v2 =>
        |call, to, at, from, size| copy(call, within(to, at), linear(from), size, None),
    cuMemcpyAtoH_v2 | cuMemcpyAtoD_v2 =>
        |call, to, from, at, size| copy(call, linear(to), within(from, at), size, None),
    cuMemcpyAtoA_v2 => |call, to, there, from, at, size| copy(call, within(to, there), within(from, at), size, None),
    cuMemcpyHtoAAsync_v2 =>
        |call, to, at, from, size, Stream(stream)| copy(call, within(to, at), linear(from), size, Some(stream)),
    cuMemcpyAtoHAsync_v2 =>
        |call, to, from, at, size, Stream(stream)| copy(call, linear(to), within(from, at), size, Some(stream)),
];

/// `CUDA_ARRAY3D_LAYERED` and `_CUBEMAP`; and `_SPARSE` with `_DEFERRED_MAPPING`, which the device does not offer.
const LAYERED: u32 = 1;
const UNBACKED: u32 = 0xc0;
const CUBEMAP: u32 = 4;
/// The longest axis of a mipmapped array.
const LONGEST_MIPMAPPED: u64 = 32768;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Flat {
    extent: [u64; 2],
    format: Format,
}

#[derive(Clone, Copy)]
pub(super) struct Array {
    descriptor: ArrayDescriptor,
    pub texels: Texture,
    pub context: Handle,
    /// The mipmapped array that it is a level of.
    level_of: Option<Handle>,
}

pub(super) fn find(array: Handle) -> Result<Array> {
    let found = state().arrays.get(&array).copied();
    found.ok_or_else(|| caller::because(INVALID_HANDLE, "the array was never created, or has been freed"))
}

pub(super) fn texel_format(format: Format) -> Result<TexelFormat> {
    match format.texel() {
        None => Err(process::gap("the program uses a texel format that is not implemented", process::USE_A_GPU)),
        Some(texel) if matches!(texel.channels, 1 | 2 | 4) => Ok(texel),
        Some(_) => Err(caller::because(INVALID_VALUE, "a texel has 1, 2 or 4 channels")),
    }
}

fn create(out: Out<Handle>, descriptor: ArrayDescriptor) -> Result {
    let (format, [width, height, depth]) = (texel_format(descriptor.format)?, descriptor.extent);
    if descriptor.flags & UNBACKED != 0 {
        return Err(caller::because(NOT_SUPPORTED, "the device has no sparse arrays, and none that are mapped later"));
    }
    if descriptor.flags & CUBEMAP != 0 && (width != height || depth == 0 || depth % 6 != 0) {
        return Err(caller::because(INVALID_VALUE, "a cube map has square faces, and six for each layer"));
    }
    let (extent, pitch) = ([width, height.max(1), depth.max(1)], width.saturating_mul(format.size()));
    let (layer, size) = (hooks::inner_layer(), pitch.saturating_mul(extent[1]).saturating_mul(extent[2]));
    let start = fetch(|start| layer.cuMemAlloc_v2(start, size))?;
    let has_layers = descriptor.flags & (LAYERED | CUBEMAP) != 0;
    let texels = Texture { start, pitch, extent, format, has_layers, ..Texture::default() };
    let (array, mut state) = (Array { descriptor, texels, context: layer.context(), level_of: None }, state());
    let handle = state.new_handle();
    state.arrays.insert(handle, array);
    out.set(handle)
}

/// The number of levels is kept to what the extent allows.
fn create_mipmapped(out: Out<Handle>, descriptor: In<ArrayDescriptor>, count: u32) -> Result {
    let mut descriptor = descriptor.get()?;
    let axes = if descriptor.flags & (LAYERED | CUBEMAP) == 0 { 3 } else { 2 };
    let longest = descriptor.extent[..axes].iter().copied().fold(1, u64::max);
    if out.is_null() || longest > LONGEST_MIPMAPPED {
        return Err(invalid(format!("a mipmapped array has up to {LONGEST_MIPMAPPED} texels on each axis")));
    }
    let mipmap = state().new_handle();
    for _ in 0..count.clamp(1, longest.ilog2() + 1) {
        let level = fetch(|level| create(level, descriptor));
        let level = level.inspect_err(|_| {
            caller::quietly(|| levels(mipmap).into_iter().flatten().for_each(|made| _ = destroy(made)))
        })?;
        state().arrays.entry(level).and_modify(|array| array.level_of = Some(mipmap));
        descriptor.extent[..axes].iter_mut().for_each(|length| *length = (*length / 2).max((*length).min(1)));
    }
    out.set(mipmap)
}

/// Finest first, as they were made.
fn levels(mipmap: Handle) -> Result<Vec<Handle>> {
    let state = state();
    let mut found: Vec<Handle> =
        state.arrays.iter().filter(|(_, own)| own.level_of == Some(mipmap)).map(|(&level, _)| level).collect();
    found.sort_by_key(|level| level.0);
    let stale = || caller::because(INVALID_HANDLE, "the mipmapped array was never created, or has been freed");
    if found.is_empty() { Err(stale()) } else { Ok(found) }
}

/// The texels of each level.
pub(super) fn find_mipmapped(mipmap: Handle) -> Result<Vec<Texture>> {
    levels(mipmap)?.into_iter().map(|level| Ok(find(level)?.texels)).collect()
}

fn destroy(array: Handle) -> Result {
    let start = find(array)?.texels.start;
    state().arrays.remove(&array);
    hooks::inner_layer().cuMemFree_v2(start)
}

/// The same copy, with the memory of each array in the array's place.
pub fn without_arrays(copy: CopyRequest) -> Result<CopyRequest> {
    let resolve = |side: Side| {
        if side.memory != MemoryType::ARRAY {
            return Ok(side);
        }
        let texels = find(Handle(side.pointer as usize))?.texels;
        let room = texels.extent_in_bytes();
        let end = [0, 1, 2].map(|axis| side.position[axis].saturating_add(copy.extent[axis]));
        if end.iter().zip(room).any(|(&end, room)| end > room) {
            let reason = format!("in bytes, rows and slices, the copy reaches {end:?} and the array has {room:?}");
            return Err(caller::because(INVALID_VALUE, reason));
        }
        let (memory, slice_pitch) = (MemoryType::DEVICE, texels.pitch * room[1]);
        Ok(Side { memory, pointer: texels.start, pitch: texels.pitch, slice_pitch, ..side })
    };
    Ok(CopyRequest { from: resolve(copy.from)?, to: resolve(copy.to)?, ..copy })
}

fn within(array: Handle, offset: u64) -> CopyEnd {
    CopyEnd::in_array(array, [offset, 0, 0])
}

fn linear(device: u64) -> CopyEnd {
    CopyEnd::linear(MemoryType::UNIFIED, device)
}

fn copy(call: Call, to: CopyEnd, from: CopyEnd, size: u64, stream: Option<Handle>) -> Result {
    call.copy(hooks::inner_layer(), &Copy3d { from, to, extent: [size, 1, 1] }, stream)
}
