//! Texture and surface objects.

use cpu::{Addressing, Sampler, Texture};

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
        array @ Resource { kind: resource::ARRAY, .. } => add(out, texels(array)?),
        _ => Err(invalid("a surface must lie in an array")),
    },
    cuTexObjectDestroy | cuSurfObjectDestroy => |object| {
        let is_known = object == 0 || DEVICE.remove_texture(object);
        if is_known { Ok(()) } else { Err(invalid("the object was never created, or has been destroyed")) }
    },
];

/// The virtual device's `texturePitchAlignment`.
const ROW_ALIGNMENT: u64 = 32;

fn missing(what: &str) -> host::DriverError {
    process::gap(format!("the program makes a texture with {what}, which is not implemented"), process::USE_A_GPU)
}

fn add(out: Out<u64>, texture: Texture) -> Result {
    let handle = enter()?.state.new_handle().0 as u64;
    out.set(handle).map(|()| DEVICE.add_texture(handle, texture))
}

fn texels(Resource { kind, place: start, format, sizes }: Resource) -> Result<Texture> {
    match kind {
        resource::ARRAY => return Ok(array::find(host::Handle(start as usize))?.texels),
        resource::LINEAR | resource::PITCHED => {}
        _ => return Err(missing("mipmaps")),
    }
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
    Ok(Texture { start, pitch, extent: [width, height, 1], format, sampler: Sampler::default() })
}

fn create_texture(out: Out<u64>, resource: In<Resource>, descriptor: In<TextureDescriptor>, view: usize) -> Result {
    let (resource, TextureDescriptor { addressing, filter, flags, border, .. }) = (resource.get()?, descriptor.get()?);
    let (has, texels) = (|flag| flags & flag != 0, texels(resource)?);
    if view != 0 || has(TextureDescriptor::SRGB) || has(TextureDescriptor::SEAMLESS_CUBEMAP) {
        return Err(missing("a resource view, sRGB conversion or a seamless cube map"));
    }
    let modes = [Addressing::Wrap, Addressing::Clamp, Addressing::Mirror, Addressing::Border];
    let reads_fractions = !has(TextureDescriptor::READ_AS_INTEGER);
    let sampler = match resource.kind {
        // Linear memory is never filtered, and reads as zero beyond its ends.
        resource::LINEAR => Sampler { reads_fractions, ..Sampler::default() },
        _ => Sampler {
            addressing: addressing.map(|mode| modes[mode as usize % modes.len()]),
            border,
            is_filtered: filter != 0,
            has_normalized_coordinates: has(TextureDescriptor::NORMALIZED_COORDINATES),
            reads_fractions,
        },
    };
    add(out, Texture { sampler, ..texels })
}
