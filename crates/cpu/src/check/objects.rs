//! From an address or a tag to an object.

use std::ops::Range;

use ptx::{FunctionId, Space};

use super::{cluster, tag};
use crate::memory::{
    FRAME_BITS, GLOBAL_BASE, HEAP_BASE, LOCAL_BASE, PARAMETER_BASE, ShadowRef, What, Window, space_of,
};
use crate::run::{Cx, Mask};

/// A frame's arrays lie side by side, so a pointer that arrives inside one may really belong to the next: an end
/// pointer, or one biased to start at 1. It is held to the array only this far from the array's end, or at the
/// start of an array that is more than one element.
const SURE_DISTANCE: u64 = 1024;
const LARGEST_ELEMENT: u64 = 16;

/// How far outside every object an access may land and still be blamed on the nearest one.
const NEAR: u64 = 64 << 10;

/// The object that a tag names, as the threads in `lanes` see it.
#[inline]
pub fn owner(cx: &mut Cx, tag: u64, lanes: Mask) -> Option<Window> {
    let flags = tag & tag::FLAGS;
    let address = if matches!(flags, tag::EXACT | tag::FRAME) { tag % (1 << tag::VIEW_SHIFT) } else { tag };
    let found = whole(cx, address, lanes)?;
    if is_divisible(cx, &found) {
        return cx.launch.device.parts.owner(found, address);
    }
    if let Some(&(size, _)) = cx.block.shared.pieces.get(&tag) {
        return Some(Window {
            start: tag,
            size,
            host: found.host + (tag - found.start) as usize,
            what: What::Globalized,
            ..found
        });
    }
    let (What::Frame(function), true, false) = (found.what, found.live, flags == tag::FRAME) else {
        return Some(found);
    };
    let offset = (address - found.start) as u32;
    let arrays = &cx.launch.kernel.code(function)?.arrays;
    let Some(array) = arrays.get(arrays.partition_point(|array| array.end <= offset)) else { return Some(found) };
    let left = u64::from(array.end - offset);
    if offset == array.start && (flags == tag::EXACT || left > LARGEST_ELEMENT)
        || offset > array.start && left >= SURE_DISTANCE
    {
        return Some(array_in(found, function, array));
    }
    Some(found)
}

fn array_in(frame: Window, function: FunctionId, array: &Range<u32>) -> Window {
    let (start, host) = (frame.start + u64::from(array.start), frame.host + array.start as usize);
    Window { start, size: array.len() as u64, host, what: What::Array(function), ..frame }
}

/// Like [`hit`], but in local memory it is the array if one is known.
pub fn variable_at(cx: &mut Cx, address: u64, lanes: Mask) -> Option<Window> {
    let found = hit(cx, address, lanes)?;
    let What::Frame(function) = found.what else { return Some(found) };
    let arrays = &cx.launch.kernel.code(function)?.arrays;
    let array = arrays.iter().find(|array| array.contains(&((address - found.start) as u32)));
    Some(array.map_or(found, |array| array_in(found, function, array)))
}

/// The object, live or not, that holds a generic address. In local memory that is a whole frame.
#[inline]
pub fn hit(cx: &mut Cx, address: u64, lanes: Mask) -> Option<Window> {
    let found = whole(cx, address, lanes)?;
    Some(if is_divisible(cx, &found) { cx.launch.device.parts.hit(found, address) } else { found })
}

/// Whether the program may have marked regions in the object.
#[inline]
fn is_divisible(cx: &Cx, object: &Window) -> bool {
    cx.launch.device.parts.is_used() && object.live && matches!(object.what, What::Allocation | What::Variable(..))
}

/// Like [`hit`], but blind to the regions of pools.
#[inline]
fn whole(cx: &mut Cx, address: u64, lanes: Mask) -> Option<Window> {
    match space_of(address) {
        Space::Shared => shared(cx, address).find(|window| window.contains(address) || window.start == address),
        Space::Local => frame(cx, address, lanes),
        Space::Param => Some(parameters(cx)).filter(|window| window.contains(address)),
        _ if is_on_heap(address) => {
            let holds = |block: &Window| block.contains(address) || block.start == address;
            let found = cx.launch.device.heap.lock().neighbours(address).find(holds);
            found.inspect(|block| cx.launch.reaches(block))
        }
        _ => {
            let recent = &mut cx.worker.locator.recent;
            let (launch, window) = &mut recent[(address >> 22) as usize % recent.len()];
            if *launch != cx.launch.number || !window.is_some_and(|window| window.contains(address)) {
                let found = cx.launch.device.map.read_recursive().find_from(cx.launch.seat, address)?;
                cx.launch.reaches(&found);
                (*launch, *window) = (cx.launch.number, Some(found));
            }
            *window
        }
    }
}

/// The object that an access which hits none was most likely meant for.
pub fn nearest(cx: &mut Cx, address: u64, space: Space, lanes: Mask) -> Option<Window> {
    let closest = |windows: &mut dyn Iterator<Item = Window>| windows.min_by_key(|window| window.distance(address));
    let found = match if space == Space::Generic { space_of(address) } else { space } {
        Space::Shared => {
            return closest(&mut shared(cx, address).filter(|window| window.size > 0 || window.start <= address));
        }
        Space::Param => return Some(parameters(cx)),
        Space::Local => {
            let below = frame(cx, address >> FRAME_BITS << FRAME_BITS, lanes);
            let above = frame(cx, address.checked_next_multiple_of(1 << FRAME_BITS)?, lanes);
            closest(&mut below.into_iter().chain(above).filter(|window| window.live))
        }
        _ if is_on_heap(address) => closest(&mut cx.launch.device.heap.lock().neighbours(address)),
        _ => closest(&mut cx.launch.device.map.read_recursive().neighbours(address)),
    };
    found.filter(|window| window.distance(address) <= NEAR)
}

fn is_on_heap(address: u64) -> bool {
    (HEAP_BASE..GLOBAL_BASE).contains(&address)
}

#[inline]
fn shared<'a>(cx: &'a Cx, address: u64) -> impl Iterator<Item = Window> + use<'a> {
    cluster::windows(cx, address).iter().copied()
}

fn parameters(cx: &Cx) -> Window {
    let host = cx.launch.arguments.as_ptr().expose_provenance();
    Window::new(PARAMETER_BASE, cx.launch.kernel.argument_size as u64, host, What::Parameters)
}

fn frame(cx: &Cx, address: u64, lanes: Mask) -> Option<Window> {
    let serial = u32::try_from(address.checked_sub(LOCAL_BASE)? >> FRAME_BITS).ok().filter(|&serial| serial != 0)?;
    let start = address >> FRAME_BITS << FRAME_BITS;
    let function = *cx.gang.serials.get(serial as usize)?;
    let own = cx.gang.frames.iter().rev().find(|frame| frame.serial == serial && lanes & !frame.lanes == 0);
    let locals = own.and_then(|frame| frame.locals.as_ref());
    let size = cx.launch.kernel.code(function)?.frame_size;
    let (host, shadow) = locals.map_or((0, ShadowRef::unwatched()), |(store, _)| (store.address(), store.reference()));
    let window = Window {
        start,
        size: size.into(),
        host,
        lane_stride: size,
        live: locals.is_some(),
        what: What::Frame(function),
        shadow,
    };
    window.contains(address).then_some(window)
}
