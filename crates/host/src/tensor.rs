//! Tensor maps (PTX ISA, "Tensors"): what one describes, and the rules of `cuTensorMapEncodeTiled` and its kin.

use bytemuck::{Pod, Zeroable};
use ptx::Type;

/// The most dimensions that a tensor has.
pub const RANKS: usize = 5;

/// Rows, strides and addresses are multiples of this many bytes.
pub const PIECE: u32 = 16;

const LARGEST_BOX: u64 = 228 << 10;

/// The types of element, in the order in which `tensormap.replace` numbers them, and whether they flush subnormals.
const ELEMENTS: [(Type, bool); 13] = {
    use Type::*;
    let (keeps, flushes) = (false, true);
    [
        (U8, keeps),
        (U16, keeps),
        (U32, keeps),
        (S32, keeps),
        (U64, keeps),
        (S64, keeps),
        (F16, keeps),
        (F32, keeps),
        (F32, flushes),
        (F64, keeps),
        (Bf16, keeps),
        (Tf32, keeps),
        (Tf32, flushes),
    ]
};

/// A map is opaque to the program, and these are its 128 bytes on the virtual device. Kernels build maps field by field
/// in zeroed memory, so no field marks one as valid. Dimensions go innermost first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct TensorMap {
    pub address: u64,
    /// Libraries clear a bit here, to work around a fault in NVIDIA's driver.
    pub spare: u32,
    pub last_dimension: u8,
    /// These four are numbered as for `tensormap.replace`.
    pub element: u8,
    pub interleave: u8,
    pub swizzle: u8,
    /// In bytes, from the second dimension on.
    pub strides: [u64; RANKS - 1],
    pub sizes: [u64; RANKS],
    /// In im2col mode: the channels of a pixel, and the pixels of a column.
    pub box_sizes: [u16; RANKS],
    /// In im2col mode: how far the box's corners lie from the tensor's.
    pub lower: [i16; RANKS - 2],
    pub upper: [i16; RANKS - 2],
    pub steps: [u8; RANKS],
    pub fills_with_nan: u8,
    pub is_im2col: u8,
    pub unused: [u8; 11],
}

impl TensorMap {
    pub const SIZE: usize = 128;
    pub const ALIGNMENT: u32 = 64;
    /// That of a box in shared memory.
    pub const BOX_ALIGNMENT: u32 = 128;

    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> TensorMap {
        bytemuck::cast(bytes)
    }

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        bytemuck::cast(self)
    }

    pub fn rank(&self) -> usize {
        (usize::from(self.last_dimension) + 1).min(RANKS)
    }

    /// With whether it flushes subnormals.
    pub fn element(&self) -> (Type, bool) {
        ELEMENTS.get(usize::from(self.element)).copied().unwrap_or(ELEMENTS[0])
    }

    /// The bytes from one coordinate of a dimension to the next. Interleaved tensors count groups of channels.
    pub fn stride(&self, dimension: usize) -> u64 {
        match (dimension, self.interleave) {
            (0, 0) => self.element().0.size().into(),
            (0, interleave) => u64::from(PIECE) * u64::from(interleave),
            _ => self.strides[dimension - 1],
        }
    }

    /// The distance between the coordinates that a copy takes.
    pub fn step(&self, dimension: usize) -> u32 {
        if dimension == 0 && self.interleave == 0 { 1 } else { self.steps[dimension].max(1).into() }
    }

    /// How many coordinates of a dimension a tiled copy takes, or of the first a row. An interleaved tensor has its
    /// groups of channels in the last dimension but one, and a copy takes one of them.
    pub fn count(&self, dimension: usize) -> u32 {
        let is_single = self.interleave != 0 && (dimension + 2 == self.rank() || self.is_im2col != 0);
        if is_single { 1 } else { u32::from(self.box_sizes[dimension]).div_ceil(self.step(dimension)) }
    }

    /// The dimensions that lie within an image, each with the offsets of the box's two corners.
    pub fn axes(&self) -> impl Iterator<Item = (usize, i64, i64)> {
        let first = usize::from(self.interleave == 0);
        (0..self.rank().saturating_sub(2))
            .map(move |axis| (first + axis, self.lower[axis].into(), self.upper[axis].into()))
    }

    /// The bytes within which pieces change places in shared memory.
    pub fn swizzle_span(&self) -> u32 {
        PIECE << self.swizzle.min(3)
    }

    pub fn row_bytes(&self) -> u32 {
        self.count(0) * self.stride(0) as u32
    }

    pub fn rows(&self) -> u64 {
        match self.is_im2col {
            0 => (1..self.rank()).map(|dimension| u64::from(self.count(dimension))).product(),
            _ => self.box_sizes[1].into(),
        }
    }

    /// The distance between rows in shared memory.
    pub fn pitch(&self) -> u32 {
        if self.interleave == 0 { self.row_bytes().max(self.swizzle_span()) } else { self.row_bytes() }
    }

    /// The first rule that it breaks, in words.
    pub fn flaw(&self) -> Option<String> {
        self.flaw_in_kinds().or_else(|| self.flaw_in_tensor()).or_else(|| self.flaw_in_box())
    }

    fn flaw_in_kinds(&self) -> Option<String> {
        let is_float = self.element().0.is_float();
        let rules = [
            (usize::from(self.element) < ELEMENTS.len(), "its type of element is none that this device has"),
            (usize::from(self.last_dimension) < RANKS, "its rank must be from 1 to 5"),
            (self.interleave <= 2, "its interleave is none that this device has"),
            (self.swizzle <= 3, "its swizzle is none that this device has"),
            (self.fills_with_nan <= 1, "its fill is none that this device has"),
            (self.fills_with_nan == 0 || is_float, "only floating-point elements can be filled with NaN"),
            (self.interleave == 0 || self.rank() >= 3, "an interleaved tensor needs 3 dimensions or more"),
            (self.is_im2col == 0 || self.rank() >= 3, "im2col mode needs 3 dimensions or more"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned())
    }

    fn flaw_in_tensor(&self) -> Option<String> {
        let alignment = u64::from(PIECE) * u64::from(self.interleave.max(1));
        if !self.address.is_multiple_of(alignment) {
            return Some(format!("the tensor's address must be a multiple of {alignment}"));
        }
        (0..self.rank()).find_map(|dimension| {
            let (size, stride) = (self.sizes[dimension], self.stride(dimension));
            if size > 1 << 32 {
                Some(format!("dimension {dimension} has {size} elements, and the limit is 2^32"))
            } else if dimension > 0 && (!stride.is_multiple_of(alignment) || stride >> 40 != 0) {
                Some(format!(
                    "the stride of dimension {dimension} is {stride} bytes, and must be a multiple of {alignment} \
                     below 2^40"
                ))
            } else if !(1..=8).contains(&self.steps[dimension]) {
                Some(format!("the element stride of dimension {dimension} must be from 1 to 8"))
            } else {
                None
            }
        })
    }

    fn flaw_in_box(&self) -> Option<String> {
        let (row, span) = (u32::from(self.box_sizes[0]) * self.element().0.size(), self.swizzle_span());
        let is_within = |dimension: usize, most| (1..=most).contains(&self.box_sizes[dimension]);
        if self.is_im2col == 0 {
            if let Some(dimension) = (0..self.rank()).find(|&dimension| !is_within(dimension, 256)) {
                return Some(format!("the box's size in dimension {dimension} must be from 1 to 256"));
            }
        } else if !is_within(0, 256) || !is_within(1, 1024) {
            return Some("a pixel must have from 1 to 256 channels, and a column from 1 to 1024 pixels".to_owned());
        } else if let Some(flaw) = self.flaw_in_corners() {
            return Some(flaw);
        }
        if !row.is_multiple_of(PIECE) {
            Some(format!("a row of the box has {row} bytes, which is no multiple of {PIECE}"))
        } else if self.interleave == 0 && self.swizzle != 0 && row > span {
            Some(format!("a row of the box has {row} bytes, and the swizzle spans {span}"))
        } else {
            let size = self.rows() * u64::from(self.row_bytes());
            (size > LARGEST_BOX).then(|| format!("the box has {size} bytes, which is more than shared memory has"))
        }
    }

    fn flaw_in_corners(&self) -> Option<String> {
        let limit = 1 << (16 / (self.rank() - 2) - 1);
        self.axes().find_map(|(dimension, lower, upper)| {
            if ![lower, upper].iter().all(|offset| (-limit..limit).contains(offset)) {
                Some(format!("the offsets of the box's corners must be from -{limit} to {}", limit - 1))
            } else {
                let is_empty = self.sizes[dimension] as i64 + upper <= lower;
                is_empty.then(|| format!("the box's corners leave nothing of dimension {dimension}"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_is_named() {
        let good = TensorMap {
            address: 256,
            last_dimension: 1,
            element: 7,
            sizes: [100, 100, 0, 0, 0],
            strides: [400, 0, 0, 0],
            box_sizes: [16, 9, 0, 0, 0],
            steps: [1, 2, 0, 0, 0],
            ..TensorMap::default()
        };
        assert_eq!((size_of::<TensorMap>(), good.flaw(), good.row_bytes(), good.rows()), (128, None, 64, 5));
        for (map, rule) in [
            (TensorMap { address: 8, ..good }, "address must be a multiple of 16"),
            (TensorMap { strides: [404, 0, 0, 0], ..good }, "dimension 1 is 404 bytes"),
            (TensorMap { box_sizes: [16, 257, 0, 0, 0], ..good }, "size in dimension 1"),
            (TensorMap { box_sizes: [6, 1, 0, 0, 0], ..good }, "24 bytes, which is no multiple"),
            (TensorMap { swizzle: 1, ..good }, "the swizzle spans 32"),
            (TensorMap { interleave: 1, ..good }, "3 dimensions or more"),
            (TensorMap { element: 2, fills_with_nan: 1, ..good }, "filled with NaN"),
            (TensorMap::default(), "element stride of dimension 0"),
        ] {
            assert!(map.flaw().is_some_and(|flaw| flaw.contains(rule)), "{rule}: {:?}", map.flaw());
        }
    }
}
