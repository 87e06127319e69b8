//! Texture and surface objects.

use std::collections::BTreeMap;

use cpu::{Addressing, ChannelKind, Sampler, TexelFormat, Texture};
use host::Handle;
use parking_lot::Mutex;

use super::array::{self, texel_format};
use super::attributes::PITCH_ALIGNMENT;
use super::context::enter;
use super::{DEVICE, invalid};
use crate::abi::{Entry, In, Out, Resource, TextureDescriptor, entries, resource};
use crate::error::Result;
use crate::process;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuTexObjectCreate => create_texture,
    cuSurfObjectCreate => |out, resource: In<Resource>| match resource.get()? {
        resource @ Resource { kind: resource::ARRAY, .. } => {
            add(out, levels(resource)?[0], Given { resource, ..Given::default() })
        }
        _ => Err(invalid("a surface must lie in an array")),
    },
    cuTexObjectDestroy | cuSurfObjectDestroy => |object| {
        GIVEN.lock().remove(&object);
        if object == 0 || DEVICE.remove_texture(object) { Ok(()) } else { Err(stale()) }
    },
    cuTexObjectGetResourceDesc | cuSurfObjectGetResourceDesc => |out: Out<Resource>, object| out.set(given(object)?.resource),
    cuTexObjectGetTextureDesc => |out: Out<TextureDescriptor>, object| out.set(given(object)?.descriptor),
    cuTexObjectGetResourceViewDesc =>
        |out: Out<View>, object| out.set(given(object)?.view.ok_or_else(|| invalid("the texture has no view"))?),
];

/// By object.
static GIVEN: Mutex<BTreeMap<u64, Given>> = Mutex::new(BTreeMap::new());

/// What an object was made from.
#[derive(Clone, Copy, Default)]
struct Given {
    resource: Resource,
    descriptor: TextureDescriptor,
    view: Option<View>,
}

/// The start of `CUDA_RESOURCE_VIEW_DESC` and `cudaResourceViewDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct View {
    format: u32,
    extent: [u64; 3],
    /// The first and the last.
    levels: [u32; 2],
    layers: [u32; 2],
}

impl View {
    /// `CUresourceViewFormat` counts from 1 through these, each with 1, 2 and 4 channels. Compressed ones follow.
    const CHANNELS: [(ChannelKind, u32); 8] = {
        use ChannelKind::*;
        [(Unsigned, 1), (Signed, 1), (Unsigned, 2), (Signed, 2), (Unsigned, 4), (Signed, 4), (Float, 2), (Float, 4)]
    };

    fn format(&self, own: TexelFormat) -> Result<TexelFormat> {
        let Some(index) = self.format.checked_sub(1) else { return Ok(own) };
        let &(kind, bytes) = Self::CHANNELS.get(index as usize / 3).ok_or_else(|| missing("a compressed view"))?;
        let format = TexelFormat { kind, bytes, channels: 1 << (index % 3) };
        if format.size() == own.size() {
            Ok(format)
        } else {
            Err(invalid("a view's texels must be as large as the array's"))
        }
    }

    fn apply(&self, levels: &[Texture]) -> Result<Vec<Texture>> {
        let ([finest, coarsest], [first, last]) = (self.levels.map(|level| level as usize), self.layers.map(u64::from));
        let outside = || invalid("the view's levels or layers are not the array's");
        let view = |level: &Texture| {
            let seen = Texture { format: self.format(level.format)?, ..*level };
            // A cube map that has no layers names none.
            match level.has_layers && (last != 0 || self.extent[2] != 6) {
                false => Ok(seen),
                true if first > last || last >= level.extent[2] => Err(outside()),
                true => Ok(Texture {
                    start: level.address([0, 0, first]),
                    extent: [level.extent[0], level.extent[1], last - first + 1],
                    ..seen
                }),
            }
        };
        levels.get(finest..=coarsest).filter(|seen| !seen.is_empty()).ok_or_else(outside)?.iter().map(view).collect()
    }
}

/// The virtual device's `texturePitchAlignment`.
const ROW_ALIGNMENT: u64 = 32;

fn missing(what: &str) -> host::DriverError {
    process::gap(format!("the program makes a texture with {what}, which is not implemented"), process::USE_A_GPU)
}

fn stale() -> host::DriverError {
    invalid("the object was never created, or has been destroyed")
}

fn given(object: u64) -> Result<Given> {
    GIVEN.lock().get(&object).copied().ok_or_else(stale)
}

fn add(out: Out<u64>, texture: Texture, given: Given) -> Result {
    let handle = enter()?.state.new_handle().0 as u64;
    out.set(handle)?;
    GIVEN.lock().insert(handle, given);
    DEVICE.add_texture(handle, texture);
    Ok(())
}

/// The texels of each level of detail, of which there is at least one.
fn levels(resource: Resource) -> Result<Vec<Texture>> {
    match resource.kind {
        resource::ARRAY => Ok(vec![array::find(Handle(resource.place as usize))?.texels]),
        resource::MIPMAPPED => array::find_mipmapped(Handle(resource.place as usize)),
        resource::LINEAR | resource::PITCHED => Ok(vec![in_memory(resource)?]),
        _ => Err(invalid("there is no such type of resource")),
    }
}

fn in_memory(Resource { kind, place: start, format, sizes }: Resource) -> Result<Texture> {
    let format = texel_format(format)?;
    let [width, height, pitch] = if kind == resource::LINEAR { [sizes[0] / format.size(), 1, 0] } else { sizes };
    let Some(object) = DEVICE.extent(start) else { return Err(invalid("the texture's pointer is not device memory")) };
    // Pinned memory and variables are aligned as on hardware only within themselves.
    if !(start - object.start).is_multiple_of(PITCH_ALIGNMENT.into()) {
        return Err(invalid(format!("the texture's pointer must be a multiple of {PITCH_ALIGNMENT}")));
    }
    if kind == resource::PITCHED && (!pitch.is_multiple_of(ROW_ALIGNMENT) || pitch / format.size() < width) {
        return Err(invalid(format!("the pitch must hold a row, and be a multiple of {ROW_ALIGNMENT}")));
    }
    if width.max(height) > i32::MAX as u64 {
        return Err(invalid("the texture is too large"));
    }
    Ok(Texture { start, pitch, extent: [width, height, 1], format, ..Texture::default() })
}

fn create_texture(out: Out<u64>, resource: In<Resource>, descriptor: In<TextureDescriptor>, view: In<View>) -> Result {
    let given @ Given { resource, descriptor, view } =
        Given { resource: resource.get()?, descriptor: descriptor.get()?, view: view.get().ok() };
    let TextureDescriptor { addressing, filter, flags, border, mipmapping: [_, level_filter, bias, finest, coarsest] } =
        descriptor;
    let (has, all) = (|flag| flags & flag != 0, levels(resource)?);
    let levels = view.map(|view| view.apply(&all)).transpose()?.unwrap_or(all);
    if has(TextureDescriptor::SEAMLESS_CUBEMAP) && filter != 0 {
        return Err(missing("filtering across a cube map's seams"));
    }
    let modes = [Addressing::Wrap, Addressing::Clamp, Addressing::Mirror, Addressing::Border];
    let (reads_fractions, is_srgb) = (!has(TextureDescriptor::READ_AS_INTEGER), has(TextureDescriptor::SRGB));
    let sampler = match resource.kind {
        // Linear memory is never filtered, and reads as zero beyond its ends.
        resource::LINEAR => Sampler { reads_fractions, is_srgb, ..Sampler::default() },
        _ => Sampler {
            addressing: addressing.map(|mode| modes[mode as usize % modes.len()]),
            border,
            is_filtered: filter != 0,
            has_normalized_coordinates: has(TextureDescriptor::NORMALIZED_COORDINATES)
                || resource.kind == resource::MIPMAPPED,
            reads_fractions,
            is_srgb,
            blends_levels: level_filter != 0,
            level_bias: f32::from_bits(bias),
            level_range: [finest, coarsest].map(f32::from_bits),
        },
    };
    let coarser = std::array::from_fn(|level| levels.get(level + 1).map_or(0, |level| level.start));
    add(out, Texture { sampler, coarser, ..levels[0] }, given)
}
