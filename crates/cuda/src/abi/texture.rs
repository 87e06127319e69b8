//! The driver's descriptions of arrays and textures.

use cpu::{ChannelKind, TexelFormat};

/// `CUarray_format`, and the number of channels that follows it in every struct.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Format {
    code: u32,
    channels: u32,
}

/// Each code, with its channels' kind and bytes.
const FORMATS: [(u32, ChannelKind, u32); 8] = [
    (0x01, ChannelKind::Unsigned, 1),
    (0x02, ChannelKind::Unsigned, 2),
    (0x03, ChannelKind::Unsigned, 4),
    (0x08, ChannelKind::Signed, 1),
    (0x09, ChannelKind::Signed, 2),
    (0x0a, ChannelKind::Signed, 4),
    (0x10, ChannelKind::Float, 2),
    (0x20, ChannelKind::Float, 4),
];

impl Format {
    pub fn of(TexelFormat { kind, bytes, channels }: TexelFormat) -> Option<Self> {
        FORMATS.iter().find(|known| (known.1, known.2) == (kind, bytes)).map(|&(code, ..)| Self { code, channels })
    }

    /// `None` for a compressed or video format.
    pub fn texel(self) -> Option<TexelFormat> {
        let &(_, kind, bytes) = FORMATS.iter().find(|known| known.0 == self.code)?;
        Some(TexelFormat { kind, bytes, channels: self.channels })
    }
}

/// `CUDA_ARRAY3D_DESCRIPTOR`. An axis that the array lacks has no length.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ArrayDescriptor {
    pub extent: [u64; 3],
    pub format: Format,
    pub flags: u32,
}

/// The start of `CUDA_RESOURCE_DESC`, or with the runtime's format of `cudaResourceDesc`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Resource<F = Format> {
    pub kind: u32,
    /// An array's handle, or an address. The rest is only for the latter.
    pub place: u64,
    pub format: F,
    /// The bytes of linear memory; or the width in texels, the height and the pitch.
    pub sizes: [u64; 3],
}

/// `CUresourcetype`.
pub mod resource {
    pub const ARRAY: u32 = 0;
    pub const MIPMAPPED: u32 = 1;
    pub const LINEAR: u32 = 2;
    pub const PITCHED: u32 = 3;
}

/// The start of `CUDA_TEXTURE_DESC`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TextureDescriptor {
    pub addressing: [u32; 3],
    pub filter: u32,
    pub flags: u32,
    /// The anisotropy and the filter between levels; then, as floats, their bias, the finest and the coarsest.
    pub mipmapping: [u32; 5],
    pub border: [f32; 4],
}

impl TextureDescriptor {
    pub const READ_AS_INTEGER: u32 = 1;
    pub const NORMALIZED_COORDINATES: u32 = 2;
    pub const SRGB: u32 = 0x10;
    pub const NO_TRILINEAR_SHORTCUT: u32 = 0x20;
    pub const SEAMLESS_CUBEMAP: u32 = 0x40;
}
