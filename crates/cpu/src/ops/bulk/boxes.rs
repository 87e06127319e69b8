//! Where the rows of a tensor's box are: in the tensor, and in shared memory (PTX ISA, "Tensors").

use host::AccessKind;
use host::tensor::{PIECE, RANKS, TensorMap};
use ptx::{Space, Type};

use super::transfer::{Place, Stretch};
use crate::check::Site;
use crate::ops::runs::Runs;

/// What stands in each two bytes of an element outside the tensor, if the map asks for NaN.
const NAN: u16 = 0x7FF7;

/// The bits of a single-precision number that `tf32` lacks.
const DROPPED_BITS: u32 = 13;

/// What an instruction says about the tensor.
#[derive(Clone, Copy)]
pub struct Walk {
    pub rank: usize,
    pub is_im2col: bool,
}

type Point = [i64; RANKS];

/// A box that lies wholly outside the tensor.
pub fn buffer(map: &TensorMap) -> Runs {
    let mut buffer = Runs::for_one_lane(map.rows() as usize * map.row_bytes() as usize);
    if map.fills_with_nan != 0 {
        buffer.bytes.as_chunks_mut().0.fill(NAN.to_le_bytes());
    }
    buffer
}

fn corner(map: &TensorMap, shape: &[u64]) -> Point {
    std::array::from_fn(|axis| shape[..map.rank()].get(axis).map_or(0, |&bits| (bits as i32).into()))
}

/// Why hardware would refuse a box with these coordinates.
pub fn flaw(map: &TensorMap, shape: &[u64], kind: AccessKind) -> Option<String> {
    let corner = corner(map, shape);
    let start = corner[0] * map.stride(0) as i64;
    let is_outside =
        |(axis, lower, upper): (usize, i64, i64)| !(lower..map.sizes[axis] as i64 + upper).contains(&corner[axis]);
    if start % i64::from(PIECE) != 0 {
        Some(format!("the box starts at byte {start} of its rows, which is no multiple of {PIECE}"))
    } else if map.is_im2col != 0 {
        map.axes().any(is_outside).then(|| "the column starts outside the bounding box".to_owned())
    } else {
        let is_refused = kind != AccessKind::Read && corner.iter().any(|&coordinate| coordinate < 0);
        is_refused.then(|| "a store cannot start at a negative coordinate".to_owned())
    }
}

/// The parts of the box's rows that are inside the tensor. `shape` has the coordinates, and then any offsets.
pub fn in_tensor(map: &TensorMap, shape: &[u64], kind: AccessKind) -> Stretch {
    let (corner, offsets) = (corner(map, shape), &shape[map.rank()..]);
    let (unit, step, count) = (map.stride(0) as i64, i64::from(map.step(0)), i64::from(map.count(0)));
    let (mut runs, mut units) = (Vec::new(), 1);
    let rows = if map.is_im2col == 0 { tile(map, corner) } else { pixels(map, corner, offsets) };
    for (row, point) in rows.into_iter().enumerate() {
        if !(1..map.rank()).all(|axis| is_inside(map, axis, point[axis])) {
            continue;
        }
        // Some libraries choose strides that wrap around.
        let terms = (1..map.rank()).map(|axis| (point[axis] as u64).wrapping_mul(map.stride(axis)));
        let start = terms.fold(0, u64::wrapping_add);
        let run = |index: i64| {
            let distance = start.wrapping_add_signed((point[0] + index * step) * unit);
            (distance, row * map.row_bytes() as usize + (index * unit) as usize)
        };
        let (first, end) = ((-point[0]).max(0), count.min(map.sizes[0] as i64 - point[0]));
        if step > 1 {
            runs.extend((0..count).filter(|index| is_inside(map, 0, point[0] + index * step)).map(run));
        } else if first < end {
            units = end - first;
            runs.push(run(first));
        }
    }
    let plain = Site::plain(kind, Space::Global, 0, PIECE);
    let site = Site { size: (units * unit) as u32, loose: false, from_host: true, ..plain };
    Stretch { place: Place { site, address: map.address, tag: map.address }, runs }
}

fn is_inside(map: &TensorMap, axis: usize, coordinate: i64) -> bool {
    (0..map.sizes[axis] as i64).contains(&coordinate)
}

/// Where each row of a tiled box begins.
fn tile(map: &TensorMap, corner: Point) -> Vec<Point> {
    let row = |mut index: u64| {
        let mut point = corner;
        for (axis, coordinate) in point.iter_mut().enumerate().take(map.rank()).skip(1) {
            let count = u64::from(map.count(axis));
            *coordinate += (index % count) as i64 * i64::from(map.step(axis));
            index /= count;
        }
        point
    };
    (0..map.rows()).map(row).collect()
}

/// A column's pixels follow each other through the bounding box, and on into that of the next image.
fn pixels(map: &TensorMap, corner: Point, offsets: &[u64]) -> Vec<Point> {
    let images = map.rank() - 1;
    let next = |point: &Point| {
        let mut point = *point;
        for (axis, lower, upper) in map.axes() {
            point[axis] += i64::from(map.step(axis));
            if point[axis] < map.sizes[axis] as i64 + upper {
                return Some(point);
            }
            point[axis] = lower;
        }
        point[images] += i64::from(map.step(images));
        Some(point)
    };
    let shifted = |mut point: Point| {
        map.axes().zip(offsets).for_each(|((axis, ..), &offset)| point[axis] += i64::from(offset as u16));
        point
    };
    std::iter::successors(Some(corner), next).take(map.rows() as usize).map(shifted).collect()
}

/// A swizzle moves each piece within its line of 128 bytes, by the low bits of that line's number.
fn swizzled(map: &TensorMap, address: u64) -> u64 {
    address ^ address >> 3 & u64::from(map.swizzle_span() - PIECE)
}

/// Whether the box fills a range of shared memory.
fn is_dense(map: &TensorMap) -> bool {
    let size = map.rows() * u64::from(map.row_bytes());
    map.pitch() == map.row_bytes() && size.is_multiple_of(map.swizzle_span().into())
}

/// One run if the box is dense, so that its buffer has to be swizzled, and else each piece by itself.
pub fn in_shared(map: &TensorMap, place: Place) -> Stretch {
    let (row, size) = (map.row_bytes() as usize, map.rows() as usize * map.row_bytes() as usize);
    if is_dense(map) || !place.address.is_multiple_of(place.site.align.into()) {
        return Stretch::whole(place, size as u32);
    }
    let run = |offset: usize| {
        let plain = place.address.wrapping_add((offset / row * map.pitch() as usize + offset % row) as u64);
        (swizzled(map, plain).wrapping_sub(place.address), offset)
    };
    let site = Site { size: PIECE, align: PIECE, ..place.site };
    Stretch { place: Place { site, ..place }, runs: (0..size).step_by(PIECE as usize).map(run).collect() }
}

/// Takes the buffer from the form that the source has to that of the target.
pub fn rearrange(map: &TensorMap, buffer: &mut Runs, [target, source]: [&Stretch; 2], is_load: bool) {
    if is_load && map.element().0 == Type::Tf32 {
        let size = source.place.site.size as usize;
        for &(_, offset) in &source.runs {
            let elements = buffer.bytes[offset..][..size].as_chunks_mut().0;
            elements.iter_mut().for_each(|bytes| *bytes = to_tf32(u32::from_le_bytes(*bytes)).to_le_bytes());
        }
    }
    let start = if is_load { target } else { source }.place.address / u64::from(TensorMap::BOX_ALIGNMENT)
        * u64::from(TensorMap::BOX_ALIGNMENT);
    for low in (0..if is_dense(map) { buffer.bytes.len() } else { 0 }).step_by(PIECE as usize) {
        let high = swizzled(map, start.wrapping_add(low as u64)).wrapping_sub(start) as usize;
        if low < high {
            let (before, after) = buffer.bytes.split_at_mut(high);
            before[low..][..PIECE as usize].swap_with_slice(&mut after[..PIECE as usize]);
            buffer.marks.swap(low, high, PIECE as usize);
        }
    }
}

/// Rounds to nearest, and ties to even.
fn to_tf32(bits: u32) -> u32 {
    let half = (1 << (DROPPED_BITS - 1)) - 1 + (bits >> DROPPED_BITS & 1);
    let rounded = if f32::from_bits(bits).is_nan() { u32::MAX >> 1 } else { bits + half };
    rounded >> DROPPED_BITS << DROPPED_BITS
}
