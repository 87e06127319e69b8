//! The driver's two ways to describe a tensor map, read into one form.

use host::tensor::{RANKS, TensorMap};

use super::{Argument, In, Out, Words, id};
use crate::error::Result;

/// `CUtensorMap`.
pub type MapBytes = [u8; TensorMap::SIZE];

/// By `CUtensorMapDataType`, the number that PTX has for the type.
const ELEMENTS: [u8; 13] = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12];

/// All the parameters of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`.
pub struct MapRequest {
    pub out: Out<MapBytes>,
    /// A number that is too large for its field becomes the largest, which breaks a rule.
    pub map: TensorMap,
    /// The rules that the map itself does not show: those for the L2 promotion, and for corners beyond 16 bits.
    is_in_range: bool,
}

impl Argument for MapRequest {
    fn decode(words: &mut Words) -> Result<Self> {
        let narrow = |value: u32| u8::try_from(value).unwrap_or(u8::MAX);
        let extent = |value: u32| u16::try_from(value).unwrap_or(u16::MAX);
        let (out, element, rank): (_, u32, u32) = (words.take()?, words.take()?, words.take()?);
        let mut map = TensorMap {
            element: ELEMENTS.get(element as usize).copied().unwrap_or(u8::MAX),
            last_dimension: narrow(rank.wrapping_sub(1)),
            address: words.take()?,
            ..TensorMap::default()
        };
        let (rank, mut is_in_range) = (if rank as usize > RANKS { 0 } else { rank as usize }, true);
        map.sizes = list(words.take()?, rank)?;
        map.strides = list(words.take()?, rank.saturating_sub(1))?;
        if words.id() == id::cuTensorMapEncodeIm2col {
            for corner in [&mut map.lower, &mut map.upper] {
                let offsets: [i32; RANKS - 2] = list(words.take()?, rank.saturating_sub(2))?;
                is_in_range &= offsets.iter().all(|&offset| i16::try_from(offset).is_ok());
                *corner = offsets.map(|offset| offset as i16);
            }
            (map.box_sizes[0], map.box_sizes[1], map.is_im2col) = (extent(words.take()?), extent(words.take()?), 1);
        } else {
            map.box_sizes = list(words.take()?, rank)?.map(extent);
        }
        map.steps = list(words.take()?, rank)?.map(narrow);
        (map.interleave, map.swizzle) = (narrow(words.take()?), narrow(words.take()?));
        is_in_range &= words.take::<u32>()? <= 3;
        map.fills_with_nan = narrow(words.take()?);
        Ok(MapRequest { out, map, is_in_range })
    }
}

impl MapRequest {
    /// The first rule that the call breaks, in words.
    pub fn violation(&self) -> Option<String> {
        let empty = self.map.sizes[..self.map.rank()].iter().position(|&size| size == 0);
        if !self.out.address().is_multiple_of(TensorMap::ALIGNMENT as usize) {
            Some(format!("the map's own address must be a multiple of {}", TensorMap::ALIGNMENT))
        } else if !self.is_in_range {
            Some("its L2 promotion, or an offset of a corner, is out of range".to_owned())
        } else {
            self.map.flaw().or(empty.map(|dimension| format!("dimension {dimension} has no elements")))
        }
    }
}

fn list<T: Copy + Default, const N: usize>(first: In<T>, count: usize) -> Result<[T; N]> {
    let mut all = [T::default(); N];
    for (index, item) in all.iter_mut().enumerate().take(count) {
        *item = first.at(index).get()?;
    }
    Ok(all)
}
