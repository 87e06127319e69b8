//! The tensor maps that the driver has made. Their bytes are opaque, so they are only compared.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use host::Launch;
use host::tensor::{RANKS, TensorMap};
use rustc_hash::FxHashMap;

use crate::layout::{Object, Tag};
use crate::objects::Objects;

/// With more maps than this, all are forgotten. Most are made anew for each launch.
const MOST_MAPS: usize = 1 << 16;

/// The byte and the bit that libraries clear in a map, to work around a fault in the driver.
const PATCHED: (usize, u8) = (10, 1 << 5);

type Bytes = [u8; TensorMap::SIZE];

/// What a kernel is told about a map. It is all zero for one that the host does not know.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Description {
    pub tag: Tag,
    pub address: u64,
    /// For each dimension: from the box's first coordinate to its last, the tensor's last coordinate, and the stride.
    pub reaches: [u64; RANKS],
    pub lasts: [u64; RANKS],
    pub strides: [u64; RANKS],
    /// Zero if the tensor's side needs no check.
    pub element_size: u32,
    pub box_size: u32,
}

#[derive(Default)]
pub struct Tensors(FxHashMap<Bytes, TensorMap>);

fn key(mut bytes: Bytes) -> Bytes {
    bytes[PATCHED.0] &= !PATCHED.1;
    bytes
}

impl Tensors {
    pub fn insert(&mut self, bytes: &Bytes, map: TensorMap) {
        if self.0.len() >= MOST_MAPS {
            self.0.clear();
        }
        self.0.insert(key(*bytes), map);
    }

    pub fn get(&self, bytes: &Bytes) -> Option<TensorMap> {
        self.0.get(&key(*bytes)).copied()
    }

    /// The map at an offset in a launch's arguments.
    pub fn argument(&self, launch: &Launch, offset: usize) -> Option<TensorMap> {
        self.get(launch.arguments.get(offset..)?.first_chunk()?)
    }
}

/// From the tensor's first byte to its last, as far as the object that it starts in goes.
pub fn extent(map: &TensorMap, objects: &Objects) -> Option<Range<u64>> {
    let spans = (0..map.rank()).map(|axis| map.sizes[axis].saturating_sub(1).saturating_mul(map.stride(axis)));
    let end = spans.fold(map.address.saturating_add(map.stride(0)), u64::saturating_add);
    Some(map.address..end.min(objects.resolve(map.address)?.range()?.end))
}

impl Description {
    pub fn of(map: &TensorMap, objects: &Objects) -> Description {
        let tag = objects.resolve(map.address).unwrap_or_else(|| objects.guess(map.address));
        let box_size = (map.rows().saturating_sub(1) * u64::from(map.pitch())) as u32 + map.row_bytes();
        let mut own = Description { tag, address: map.address, box_size, ..Description::default() };
        if map.is_im2col == 0 {
            own.element_size = map.stride(0) as u32;
            for axis in 0..map.rank() {
                // With gaps between the coordinates, only the first is sure to be taken.
                own.reaches[axis] = if map.step(axis) == 1 { map.count(axis).saturating_sub(1).into() } else { 0 };
                (own.lasts[axis], own.strides[axis]) = (map.sizes[axis].wrapping_sub(1), map.stride(axis));
            }
        } else if objects.holding(map.address).is_some_and(|object| object.word & Object::FREED != 0) {
            // Any column is taken to touch the tensor's first element.
            (own.element_size, own.reaches, own.lasts) = (map.stride(0) as u32, [1 << 32; RANKS], [1 << 32; RANKS]);
        }
        own
    }
}
