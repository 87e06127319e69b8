//! Copies and memsets, row by row.

use host::Span;

use super::graph::{self, Operation};
use super::{DEVICE, without_arrays};
use crate::abi::{Call, Copy3d, CopyRequest, Entry, FillNode, FillRequest, Side, is_readable, transfer_entries};
use crate::caller;
use crate::error::{INVALID_VALUE, Result};

pub const ENTRIES: &[Entry] = transfer_entries!(copy, fill);

fn copy(call: Call, request: CopyRequest) -> Result {
    let request @ CopyRequest { from, to, extent, .. } = without_arrays(request)?;
    let node = || Ok(Operation::Copy(Box::new(Copy3d { from: from.into(), to: to.into(), extent })));
    if graph::defer(call.stream(request.stream.unwrap_or_default()), node)? || extent.contains(&0) {
        return Ok(());
    }
    let [written, read] = request.spans();
    let (target, source) = (locate(&to, &written, extent)?, locate(&from, &read, extent)?);
    for row in rows(extent) {
        // SAFETY: `locate` has found every row of both sides in memory that the program may use.
        unsafe {
            source.add(from.distance(row) as usize).copy_to(target.add(to.distance(row) as usize), extent[0] as usize)
        };
    }
    Ok(())
}

fn fill(call: Call, request: FillRequest) -> Result {
    let FillRequest { to, value, element, extent, .. } = request;
    let node = || {
        let (value, width, element) = (u32::from_le_bytes(value), extent[0] / element as u64, element as u32);
        Ok(Operation::Fill(FillNode { to: to.pointer, pitch: to.pitch, value, element, width, height: extent[1] }))
    };
    if graph::defer(call.stream(request.stream.unwrap_or_default()), node)? || extent.contains(&0) {
        return Ok(());
    }
    if !(to.pointer | to.pitch).is_multiple_of(element as u64) {
        return Err(caller::because(
            INVALID_VALUE,
            format!("the address and the pitch must be multiples of {element}"),
        ));
    }
    let target = locate(&to, &request.span(), extent)?;
    for row in rows(extent) {
        // SAFETY: `locate` has found every row within one live object.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(target.add(to.distance(row) as usize), extent[0] as usize) };
        match element {
            1 => bytes.fill(value[0]),
            2 => bytes.as_chunks_mut().0.fill([value[0], value[1]]),
            _ => bytes.as_chunks_mut().0.fill(value),
        }
    }
    Ok(())
}

fn rows([_, height, depth]: [u64; 3]) -> impl Iterator<Item = [u64; 3]> {
    (0..depth).flat_map(move |z| (0..height).map(move |y| [0, y, z]))
}

/// Where the host has the span's first byte.
fn locate(side: &Side, span: &Span, [width, height, depth]: [u64; 3]) -> Result<*mut u8> {
    let refuse = |reason| Err(caller::because(INVALID_VALUE, reason));
    if (height > 1 && side.pitch < width) || (depth > 1 && side.slice_pitch < side.distance([width, height - 1, 0])) {
        refuse("the rows or slices are wider than their pitch")
    } else if let Some(pointer) = DEVICE.host_pointer(span.start(), span.size) {
        Ok(pointer)
    } else if DEVICE.extent(span.start()).is_some() {
        refuse("the range goes past the end of its allocation")
    } else if span.on_device {
        refuse("a pointer that should be device memory is not; is the direction right?")
    } else if is_readable(span.start()) && is_readable(span.end() - 1) {
        Ok(span.start() as *mut u8)
    } else {
        refuse("the host's side of the copy is not the process's own memory")
    }
}
