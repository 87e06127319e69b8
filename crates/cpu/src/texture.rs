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
    /// Whether its slices are layers or faces, of which every level of detail has as many.
    pub has_layers: bool,
    /// The first texel of each coarser level of detail, and then zeros. Their rows have no gaps.
    pub coarser: [u64; MOST_COARSER_LEVELS],
}

/// Enough to halve the longest axis of a mipmapped array down to one texel.
const MOST_COARSER_LEVELS: usize = 15;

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
    /// Whether such fractions of 8-bit colours are taken from sRGB to linear light.
    pub is_srgb: bool,
    pub blends_levels: bool,
    /// What is added to a level of detail, and the range that the sum is kept in.
    pub level_bias: f32,
    pub level_range: [f32; 2],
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

    pub fn level_count(&self) -> usize {
        1 + self.coarser.iter().take_while(|&&start| start != 0).count()
    }

    /// The extent of a level of detail.
    pub fn extent_at(&self, level: usize) -> [u64; 3] {
        let [width, height, depth] = self.extent.map(|length| (length >> level.min(63)).max(1));
        [width, height, if self.has_layers { self.extent[2] } else { depth }]
    }

    /// One of its levels of detail, together with those that are coarser still.
    pub fn level(&self, level: usize) -> Texture {
        let Some(skipped) = level.checked_sub(1) else { return *self };
        let (extent, coarser) =
            (self.extent_at(level), std::array::from_fn(|at| *self.coarser.get(level + at).unwrap_or(&0)));
        Texture { start: self.coarser[skipped], pitch: extent[0] * self.format.size(), extent, coarser, ..*self }
    }

    /// In bytes, rows and slices.
    pub fn extent_in_bytes(&self) -> [u64; 3] {
        [self.extent[0].saturating_mul(self.format.size()), self.extent[1], self.extent[2]]
    }
}
