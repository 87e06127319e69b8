//! The driver's many copies and memsets, each read into one form.

mod batch;

use host::{AccessKind, Handle, Rows, Span};

use super::{Argument, In, Words, id};
use crate::error::{INVALID_VALUE, Result};

/// Lists the entries whose parameters are a [`CopyRequest`] or a [`FillRequest`], with a body for each sort.
macro_rules! transfer_entries {
    ($copy:expr, $fill:expr) => {
        $crate::abi::entries![Driver:
            cuMemcpy | cuMemcpyAsync | cuMemcpyPeer | cuMemcpyPeerAsync
                | cuMemcpyHtoD_v2 | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoHAsync_v2
                | cuMemcpyDtoD_v2 | cuMemcpyDtoDAsync_v2 | cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2 | cuMemcpy2DAsync_v2
                | cuMemcpy3D_v2 | cuMemcpy3DAsync_v2 | cuMemcpy3DPeer | cuMemcpy3DPeerAsync => $copy,
            cuMemsetD8_v2 | cuMemsetD16_v2 | cuMemsetD32_v2 | cuMemsetD8Async | cuMemsetD16Async | cuMemsetD32Async
                | cuMemsetD2D8_v2 | cuMemsetD2D16_v2 | cuMemsetD2D32_v2
                | cuMemsetD2D8Async | cuMemsetD2D16Async | cuMemsetD2D32Async => $fill,
        ]
    };
}
pub(crate) use transfer_entries;

/// `CUmemorytype`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct MemoryType(pub u32);

impl MemoryType {
    pub const HOST: Self = Self(1);
    pub const DEVICE: Self = Self(2);
    pub const ARRAY: Self = Self(3);
    /// The address tells.
    pub const UNIFIED: Self = Self(4);
}

/// The source's or the destination's half of `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CopyEnd {
    /// In bytes, rows and slices.
    pub position: [u64; 3],
    pub level: u64,
    pub memory: MemoryType,
    pub host: u64,
    pub device: u64,
    pub array: Handle,
    pub context: Handle,
    pub pitch: u64,
    /// The rows from one slice to the next.
    pub rows: u64,
}

impl CopyEnd {
    pub fn linear(memory: MemoryType, pointer: u64) -> Self {
        Side::linear(memory, pointer).into()
    }

    pub fn in_array(array: Handle, position: [u64; 3]) -> Self {
        Self { memory: MemoryType::ARRAY, array, position, ..Self::default() }
    }
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Copy3d {
    pub from: CopyEnd,
    pub to: CopyEnd,
    pub extent: [u64; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CopyEnd2d {
    position: [u64; 2],
    memory: MemoryType,
    host: u64,
    device: u64,
    array: Handle,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Copy2d {
    from: CopyEnd2d,
    to: CopyEnd2d,
    extent: [u64; 2],
}

/// Where the rows of a transfer lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    pub memory: MemoryType,
    /// Or an array's handle.
    pub pointer: u64,
    /// Of the first byte: in bytes, rows and slices from the pointer.
    pub position: [u64; 3],
    pub pitch: u64,
    pub slice_pitch: u64,
}

impl Side {
    fn linear(memory: MemoryType, pointer: u64) -> Self {
        Self { memory, pointer, position: [0; 3], pitch: 0, slice_pitch: 0 }
    }

    /// The distance from the first row's start to a byte, row and slice.
    pub fn distance(&self, [x, y, z]: [u64; 3]) -> u64 {
        x.saturating_add(y.saturating_mul(self.pitch)).saturating_add(z.saturating_mul(self.slice_pitch))
    }

    /// `None` for an array.
    pub fn rows(&self, extent: [u64; 3]) -> Option<host::Side> {
        let Self { pitch, slice_pitch, memory, .. } = *self;
        let rows =
            Rows { start: self.pointer.saturating_add(self.distance(self.position)), extent, pitch, slice_pitch };
        (memory != MemoryType::ARRAY).then_some(host::Side { rows, on_device: memory == MemoryType::DEVICE })
    }

    /// The bytes from the first that is touched to the last. An array has none that we can name.
    pub fn span(&self, kind: AccessKind, extent: [u64; 3]) -> Span {
        let [width, height, depth] = extent;
        let is_empty = extent.contains(&0) || self.memory == MemoryType::ARRAY;
        let size = if is_empty { 0 } else { self.distance([width, height - 1, depth - 1]) };
        Span {
            kind,
            pointer: self.pointer,
            offset: self.distance(self.position),
            size,
            on_device: self.memory == MemoryType::DEVICE,
        }
    }
}

impl From<CopyEnd> for Side {
    fn from(end: CopyEnd) -> Self {
        let CopyEnd { memory, position, pitch, rows, .. } = end;
        let pointer = match memory {
            MemoryType::HOST => end.host,
            MemoryType::ARRAY => end.array.0 as u64,
            _ => end.device,
        };
        Self { memory, pointer, position, pitch, slice_pitch: pitch.saturating_mul(rows) }
    }
}

impl From<Side> for CopyEnd {
    fn from(Side { memory, pointer, position, pitch, slice_pitch }: Side) -> Self {
        let rows = slice_pitch.checked_div(pitch).unwrap_or_default();
        Self { position, memory, host: pointer, device: pointer, pitch, rows, ..Self::default() }
    }
}

impl From<CopyEnd2d> for Side {
    fn from(CopyEnd2d { position: [x, y], memory, host, device, array, pitch }: CopyEnd2d) -> Self {
        CopyEnd { position: [x, y, 0], memory, host, device, array, pitch, ..CopyEnd::default() }.into()
    }
}

/// All the parameters of any `cuMemcpy` call that can name linear memory on both sides.
#[derive(Clone, Copy, Debug)]
pub struct CopyRequest {
    pub from: Side,
    pub to: Side,
    /// In bytes, rows and slices.
    pub extent: [u64; 3],
    /// `None` for a call that waits.
    pub stream: Option<Handle>,
}

impl Argument for CopyRequest {
    fn decode(words: &mut Words) -> Result<Self> {
        let linear = |words: &mut Words, from, to| {
            let to = Side::linear(to, words.take()?);
            Ok((Side::linear(from, words.take()?), to, [words.take()?, 1, 1]))
        };
        let (from, to, extent) = match words.id() {
            id::cuMemcpy | id::cuMemcpyAsync => linear(words, MemoryType::UNIFIED, MemoryType::UNIFIED)?,
            id::cuMemcpyHtoD_v2 | id::cuMemcpyHtoDAsync_v2 => linear(words, MemoryType::HOST, MemoryType::DEVICE)?,
            id::cuMemcpyDtoH_v2 | id::cuMemcpyDtoHAsync_v2 => linear(words, MemoryType::DEVICE, MemoryType::HOST)?,
            id::cuMemcpyDtoD_v2 | id::cuMemcpyDtoDAsync_v2 => linear(words, MemoryType::DEVICE, MemoryType::DEVICE)?,
            id::cuMemcpyPeer | id::cuMemcpyPeerAsync => {
                let mut in_context = || {
                    let (pointer, _context): (u64, Handle) = (words.take()?, words.take()?);
                    Ok(Side::linear(MemoryType::DEVICE, pointer))
                };
                let (to, from) = (in_context()?, in_context()?);
                (from, to, [words.take()?, 1, 1])
            }
            id::cuMemcpy2D_v2 | id::cuMemcpy2DUnaligned_v2 | id::cuMemcpy2DAsync_v2 => {
                let Copy2d { from, to, extent: [width, height] } = words.take::<In<_>>()?.get()?;
                (from.into(), to.into(), [width, height, 1])
            }
            id::cuMemcpy3D_v2 | id::cuMemcpy3DAsync_v2 | id::cuMemcpy3DPeer | id::cuMemcpy3DPeerAsync => {
                let Copy3d { from, to, extent } = words.take::<In<_>>()?.get()?;
                (from.into(), to.into(), extent)
            }
            _ => return Err(INVALID_VALUE),
        };
        Ok(Self { from, to, extent, stream: stream(words)? })
    }
}

impl Copy3d {
    pub fn spans(&self) -> [Span; 2] {
        CopyRequest { from: self.from.into(), to: self.to.into(), extent: self.extent, stream: None }.spans()
    }
}

impl CopyRequest {
    pub fn spans(&self) -> [Span; 2] {
        [self.to.span(AccessKind::Write, self.extent), self.from.span(AccessKind::Read, self.extent)]
    }
}

/// All the parameters of any `cuMemset` call.
#[derive(Debug)]
pub struct FillRequest {
    pub to: Side,
    /// Its first `element` bytes repeat along each row.
    pub value: [u8; 4],
    pub element: usize,
    /// In bytes, rows and slices.
    pub extent: [u64; 3],
    /// `None` for the forms without one.
    pub stream: Option<Handle>,
}

impl Argument for FillRequest {
    fn decode(words: &mut Words) -> Result<Self> {
        let (element, has_rows) = match words.id() {
            id::cuMemsetD8_v2 | id::cuMemsetD8Async => (1, false),
            id::cuMemsetD16_v2 | id::cuMemsetD16Async => (2, false),
            id::cuMemsetD32_v2 | id::cuMemsetD32Async => (4, false),
            id::cuMemsetD2D8_v2 | id::cuMemsetD2D8Async => (1, true),
            id::cuMemsetD2D16_v2 | id::cuMemsetD2D16Async => (2, true),
            id::cuMemsetD2D32_v2 | id::cuMemsetD2D32Async => (4, true),
            _ => return Err(INVALID_VALUE),
        };
        let start = Side::linear(MemoryType::DEVICE, words.take()?);
        let to = Side { pitch: if has_rows { words.take()? } else { 0 }, ..start };
        let value = words.take::<u32>()?.to_le_bytes();
        let width = words.take::<u64>()?.saturating_mul(element as u64);
        let extent = [width, if has_rows { words.take()? } else { 1 }, 1];
        Ok(Self { to, value, element, extent, stream: stream(words)? })
    }
}

impl FillRequest {
    pub fn span(&self) -> Span {
        self.to.span(AccessKind::Write, self.extent)
    }
}

/// The asynchronous form of each call ends with a stream.
fn stream(words: &mut Words) -> Result<Option<Handle>> {
    words.id().name().ends_with("Async").then(|| words.take()).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::Call;

    #[test]
    fn the_structs_have_their_sizes_from_the_header() {
        assert_eq!((size_of::<Copy2d>(), size_of::<Copy3d>()), (128, 200));
    }

    #[test]
    fn the_last_row_ends_at_its_width_and_not_at_the_pitch() {
        let fill: FillRequest = Call::decoded(id::cuMemsetD2D32Async, &[0x1000, 512, 0, 10, 3, 7]).unwrap();
        assert_eq!((fill.span().size, fill.stream), (2 * 512 + 40, Some(Handle(7))));
    }

    #[test]
    fn a_position_moves_the_span_but_not_its_pointer() {
        let end = CopyEnd {
            position: [4, 1, 2],
            memory: MemoryType::DEVICE,
            device: 0x1000,
            pitch: 16,
            rows: 8,
            ..CopyEnd::default()
        };
        let copy = Copy3d { from: end, to: end, extent: [8, 2, 2] };
        let request: CopyRequest = Call::decoded(id::cuMemcpy3D_v2, &[In::to(&copy).address()]).unwrap();
        let [span, _] = request.spans();
        assert_eq!((span.pointer, span.offset, span.size, request.stream), (0x1000, 276, 152, None));
    }
}
