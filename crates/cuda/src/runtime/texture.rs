//! Arrays, textures and surfaces, which the runtime describes in its own way.

use cpu::{ChannelKind, TexelFormat};
use host::Handle;

use super::memory::Extent;
use super::transfer::{Direction, Rows, Stream};
use super::{DRIVER, renamed};
use crate::abi::{
    self, Argument, ArrayDescriptor, Call, Copy3d, CopyEnd, Entry, Format, Id, In, Out, Resource, Role,
    TextureDescriptor, Words, entries, fetch, id, resource,
};
use crate::caller;
use crate::error::{INVALID_CHANNELS, INVALID_FILTER, INVALID_VALUE, Result};

pub const ENTRIES: &[Entry] = entries![Runtime:
    cudaMallocArray => |array, channels, width, height, flags| allocate(array, channels, [width, height, 0], flags),
    cudaFreeArray => |call: Call, array: u64| if array == 0 { Ok(()) } else { call.delegate(id::cuArrayDestroy) },
    cudaFreeMipmappedArray =>
        |call: Call, mipmap: u64| if mipmap == 0 { Ok(()) } else { call.delegate(id::cuMipmappedArrayDestroy) },
    cudaGetTextureObjectResourceDesc => |call, out| read_resource(call, out, id::cuTexObjectGetResourceDesc),
    cudaGetSurfaceObjectResourceDesc => |call, out| read_resource(call, out, id::cuSurfObjectGetResourceDesc),
    cudaGetTextureObjectTextureDesc => read_description,
    cudaDeviceGetTexture1DLinearMaxWidth => |width: Out<u64>, channels: In<Channels>, device| {
        /// `CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH`.
        const WIDTH: u32 = 69;
        channels.get()?.format()?;
        width.set(fetch(|value| DRIVER.cuDeviceGetAttribute(value, WIDTH, device))? as u64)
    },
    cudaArrayGetInfo => info,
    cudaGetChannelDesc => |channels, array| info(channels, Out::NULL, Out::NULL, array),
    cudaCreateTextureObject => create_texture,
    cudaCreateSurfaceObject => |call: Call, _: usize, resource| {
        call.with(1, In::to(&for_driver(resource)?).address() as u64).delegate(id::cuSurfObjectCreate)
    },
    cudaMemcpy2DToArray | cudaMemcpy2DToArrayAsync =>
        |Texel(to), from: Rows, width, height, way: Direction, stream: Stream| {
        stream.copy(&Copy3d { from: from.end(way.from), to, extent: [width, height, 1] })
    },
    cudaMemcpy2DFromArray | cudaMemcpy2DFromArrayAsync =>
        |to: Rows, Texel(from), width, height, way: Direction, stream: Stream| {
        stream.copy(&Copy3d { from, to: to.end(way.to), extent: [width, height, 1] })
    },
    cudaMemcpy2DArrayToArray => |Texel(to), Texel(from), width, height, _: Direction, stream: Stream| {
        stream.copy(&Copy3d { from, to, extent: [width, height, 1] })
    },
    cudaMemcpyToArray | cudaMemcpyToArrayAsync => |to, from, size, way: Direction, stream: Stream| {
        in_rows(to, from, size, |to, from, extent| stream.copy(&Copy3d { from: from.end(way.from), to, extent }))
    },
    cudaMemcpyFromArray | cudaMemcpyFromArrayAsync => |to, from, size, way: Direction, stream: Stream| {
        in_rows(from, to, size, |from, to, extent| stream.copy(&Copy3d { from, to: to.end(way.to), extent }))
    },
];

pub const RENAMED: &[Entry] = renamed![
    cudaDestroyTextureObject => cuTexObjectDestroy,
    cudaDestroySurfaceObject => cuSurfObjectDestroy,
    cudaGetMipmappedArrayLevel => cuMipmappedArrayGetLevel,
    cudaGetTextureObjectResourceViewDesc => cuTexObjectGetResourceViewDesc,
];

/// Entries with a struct that does not travel as words.
pub const BY_VALUE: &[Entry] = &[
    Entry { id: id::cudaCreateChannelDesc, functions: [create_channels as *const (); 2] },
    Entry { id: id::cudaMalloc3DArray, functions: [allocate_3d as *const (); 2] },
    Entry { id: id::cudaMallocMipmappedArray, functions: [allocate_mipmapped as *const (); 2] },
];

const KINDS: [ChannelKind; 3] = [ChannelKind::Signed, ChannelKind::Unsigned, ChannelKind::Float];
/// `cudaChannelFormatKindNone`. The compressed and video formats follow it.
const NO_KIND: u32 = 3;

/// `cudaChannelFormatDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Channels {
    bits: [u32; 4],
    kind: u32,
}

/// `cudaTextureDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Description {
    addressing: [u32; 3],
    filter: u32,
    reads_fractions: u32,
    is_srgb: u32,
    border: [f32; 4],
    has_normalized_coordinates: u32,
    mipmapping: [u32; 5],
    lacks_trilinear_shortcut: u32,
    is_seamless: u32,
}

/// An array, and a byte and a row in it.
struct Texel(CopyEnd);

impl Argument for Texel {
    fn decode(words: &mut Words) -> Result<Self> {
        let (array, position) = (words.take()?, [words.take()?, words.take()?, 0]);
        Ok(Self(CopyEnd::in_array(array, position)))
    }
}

extern "C" fn create_channels(x: u32, y: u32, z: u32, w: u32, kind: u32) -> Channels {
    Channels { bits: [x, y, z, w], kind }
}

impl Channels {
    fn of(TexelFormat { kind, bytes, channels }: TexelFormat) -> Self {
        Self { bits: [0, 1, 2, 3].map(|channel| if channel < channels { 8 * bytes } else { 0 }), kind: kind as u32 }
    }

    fn format(self) -> Result<Format> {
        if self.kind > NO_KIND {
            // The driver names it as a gap.
            return Ok(Format::default());
        }
        let channels = self.bits.iter().filter(|&&bits| bits != 0).count() as u32;
        let texel = KINDS.get(self.kind as usize).map(|&kind| TexelFormat { kind, bytes: self.bits[0] / 8, channels });
        let format = texel.filter(|&texel| channels != 3 && Self::of(texel).bits == self.bits).and_then(Format::of);
        format.ok_or_else(|| {
            caller::because(INVALID_CHANNELS, "a texel has 1, 2 or 4 equal channels of 8, 16 or 32 bits")
        })
    }
}

extern "C" fn allocate_3d(array: Out<Handle>, channels: In<Channels>, Extent(extent): Extent, flags: u32) -> usize {
    abi::run(Role::Runtime, id::cudaMalloc3DArray, &|| allocate(array, channels, extent, flags))
}

extern "C" fn allocate_mipmapped(
    out: Out<Handle>,
    channels: In<Channels>,
    Extent(extent): Extent,
    levels: u32,
    flags: u32,
) -> usize {
    abi::run(Role::Runtime, id::cudaMallocMipmappedArray, &|| {
        DRIVER.cuMipmappedArrayCreate(
            out,
            In::to(&ArrayDescriptor { extent, format: channels.get()?.format()?, flags }),
            levels,
        )
    })
}

fn allocate(array: Out<Handle>, channels: In<Channels>, extent: [u64; 3], flags: u32) -> Result {
    DRIVER.cuArray3DCreate_v2(array, In::to(&ArrayDescriptor { extent, format: channels.get()?.format()?, flags }))
}

pub(super) fn describe(array: Handle) -> Result<(ArrayDescriptor, TexelFormat)> {
    let descriptor = fetch(|descriptor| DRIVER.cuArray3DGetDescriptor_v2(descriptor, array))?;
    Ok((descriptor, descriptor.format.texel().ok_or(INVALID_VALUE)?))
}

fn info(channels: Out<Channels>, extent: Out<Extent>, flags: Out<u32>, array: Handle) -> Result {
    let (descriptor, texel) = describe(array)?;
    channels.offer(Channels::of(texel));
    extent.offer(Extent(descriptor.extent));
    flags.offer(descriptor.flags);
    Ok(())
}

fn for_driver(given: In<Resource<Channels>>) -> Result<Resource> {
    let Resource { kind, place, format, sizes } = given.get()?;
    let format =
        if matches!(kind, resource::LINEAR | resource::PITCHED) { format.format()? } else { Format::default() };
    Ok(Resource { kind, place, format, sizes })
}

fn create_texture(call: Call, _: usize, resource: In<Resource<Channels>>, description: In<Description>) -> Result {
    let (resource, given @ Description { addressing, filter, mipmapping, border, .. }) =
        (for_driver(resource)?, description.get()?);
    let texel = match resource.kind {
        resource::ARRAY => Some(describe(Handle(resource.place as usize))?.1),
        resource::MIPMAPPED => Some(
            describe(fetch(|level| DRIVER.cuMipmappedArrayGetLevel(level, Handle(resource.place as usize), 0))?)?.1,
        ),
        resource::PITCHED => resource.format.texel(),
        _ => None,
    };
    let has_view = call.word(3) != 0;
    if filter != 0
        && !has_view
        && given.reads_fractions == 0
        && texel.is_some_and(|texel| texel.kind != ChannelKind::Float)
    {
        return Err(caller::because(INVALID_FILTER, "integers are only filtered with `cudaReadModeNormalizedFloat`"));
    }
    let flags = [
        (given.reads_fractions == 0, TextureDescriptor::READ_AS_INTEGER),
        (given.has_normalized_coordinates != 0, TextureDescriptor::NORMALIZED_COORDINATES),
        (given.is_srgb != 0, TextureDescriptor::SRGB),
        (given.lacks_trilinear_shortcut != 0, TextureDescriptor::NO_TRILINEAR_SHORTCUT),
        (given.is_seamless != 0, TextureDescriptor::SEAMLESS_CUBEMAP),
    ];
    let flags = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum();
    let descriptor = TextureDescriptor { addressing, filter, flags, mipmapping, border };
    let call = call.with(1, In::to(&resource).address() as u64).with(2, In::to(&descriptor).address() as u64);
    call.delegate(id::cuTexObjectCreate)
}

fn read_resource(call: Call, out: Out<Resource<Channels>>, entry: Id) -> Result {
    let Resource::<Format> { kind, place, format, sizes } =
        fetch(|own| call.with(0, own.address() as u64).delegate(entry))?;
    out.set(Resource { kind, place, format: Channels::of(format.texel().unwrap_or_default()), sizes })
}

fn read_description(call: Call, out: Out<Description>) -> Result {
    let TextureDescriptor { addressing, filter, flags, mipmapping, border } =
        fetch(|own| call.with(0, own.address() as u64).delegate(id::cuTexObjectGetTextureDesc))?;
    let has = |flag| u32::from(flags & flag != 0);
    out.set(Description {
        addressing,
        filter,
        reads_fractions: 1 - has(TextureDescriptor::READ_AS_INTEGER),
        is_srgb: has(TextureDescriptor::SRGB),
        border,
        has_normalized_coordinates: has(TextureDescriptor::NORMALIZED_COORDINATES),
        mipmapping,
        lacks_trilinear_shortcut: has(TextureDescriptor::NO_TRILINEAR_SHORTCUT),
        is_seamless: has(TextureDescriptor::SEAMLESS_CUBEMAP),
    })
}

/// Copies a run of bytes that goes on from row to row: the rest of its first row, whole rows, and what is left.
fn in_rows(
    Texel(mut at): Texel,
    mut pointer: u64,
    mut size: u64,
    copy: impl Fn(CopyEnd, Rows, [u64; 3]) -> Result,
) -> Result {
    let row = describe(at.array).map(|(descriptor, texel)| descriptor.extent[0] * texel.size())?;
    while size > 0 {
        let [x, y, _] = at.position;
        let (width, height) =
            if x == 0 && size >= row { (row, size / row) } else { (size.min(row.saturating_sub(x).max(1)), 1) };
        copy(at, Rows(pointer, width), [width, height, 1])?;
        (at.position, pointer, size) = ([0, y + height, 0], pointer + width * height, size - width * height);
    }
    Ok(())
}
