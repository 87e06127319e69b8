//! What a texture or surface object stands for.

#[derive(Clone, Copy, Debug, Default)]
pub struct Texture {
    /// The first texel, and the bytes from one row to the next. Slices follow each other without a gap.
    pub start: u64,
    pub pitch: u64,
    /// In texels, rows and slices. Layers and a cube's faces are slices.
    pub extent: [u64; 3],
    pub format: TexelFormat,
    pub sampler: Sampler,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TexelFormat {
    pub kind: ChannelKind,
    /// The bytes of each channel, and the number of channels.
    pub bytes: u32,
    pub channels: u32,
}

/// In the order of `cudaChannelFormatKind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChannelKind {
    #[default]
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sampler {
    pub addressing: [Addressing; 3],
    pub border: [f32; 4],
    pub is_filtered: bool,
    pub has_normalized_coordinates: bool,
    /// Whether integers of 8 or 16 bits are read as fractions of their range.
    pub reads_fractions: bool,
}

/// What a coordinate beyond the texture's edge means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Addressing {
    Wrap,
    Clamp,
    Mirror,
    #[default]
    Border,
}

impl TexelFormat {
    pub fn size(&self) -> u64 {
        u64::from(self.bytes * self.channels)
    }
}

impl Texture {
    /// The address of a byte in a row of a slice.
    pub fn address(&self, [byte, row, slice]: [u64; 3]) -> u64 {
        self.start
            .wrapping_add(self.pitch.wrapping_mul(slice.wrapping_mul(self.extent[1]).wrapping_add(row)))
            .wrapping_add(byte)
    }

    /// In bytes, rows and slices.
    pub fn extent_in_bytes(&self) -> [u64; 3] {
        [self.extent[0].saturating_mul(self.format.size()), self.extent[1], self.extent[2]]
    }
}
