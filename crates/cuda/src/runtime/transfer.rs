//! Copies and memsets.

use host::{AccessKind, Handle, Span};

use super::memory::{Extent, Pitched};
use super::version::by_version;
use super::{DRIVER, device, registry, texture};
use crate::abi::{
    self, Argument, Call, Copy3d, CopyEnd, Entry, Id, In, MemoryType, Role, Side, Variant, Words, entries, id,
};
use crate::error::{INVALID_DIRECTION, INVALID_PITCH, INVALID_VALUE, Result};
use crate::{caller, hooks};

pub const ENTRIES: &[Entry] = entries![Runtime:
    cudaMemcpy | cudaMemcpyAsync => copy,
    cudaMemcpyPeer | cudaMemcpyPeerAsync => copy_between_devices,
    cudaMemcpyToSymbol | cudaMemcpyToSymbolAsync => copy_to_symbol,
    cudaMemcpyFromSymbol | cudaMemcpyFromSymbolAsync => copy_from_symbol,
    cudaMemcpy2D | cudaMemcpy2DAsync => copy_2d,
    cudaMemcpy3D | cudaMemcpy3DAsync => copy_3d,
    cudaMemcpy3DPeer | cudaMemcpy3DPeerAsync => copy_3d_between_devices,
    cudaMemcpyBatchAsync => |call| by_version(call, id::cuMemcpyBatchAsync, id::cuMemcpyBatchAsync_v2),
    cudaMemcpy3DBatchAsync => |call| by_version(call, id::cuMemcpy3DBatchAsync, id::cuMemcpy3DBatchAsync_v2),
    cudaMemset | cudaMemsetAsync => fill,
    cudaMemset2D | cudaMemset2DAsync => fill_2d,
];

/// Entries with struct parameters that do not travel as words.
pub const BY_VALUE: &[Entry] = &[
    Entry { id: id::cudaMemset3D, functions: [fill_3d::<false> as *const (), fill_3d::<true> as *const ()] },
    Entry {
        id: id::cudaMemset3DAsync,
        functions: [fill_3d_async::<false> as *const (), fill_3d_async::<true> as *const ()],
    },
];

/// The last parameter of an asynchronous call, or else the default stream.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    per_thread: bool,
    /// `None` for a synchronous call.
    handle: Option<Handle>,
}

impl Argument for Stream {
    fn decode(words: &mut Words) -> Result<Self> {
        let call: Call = words.take()?;
        let handle = call.id().name().ends_with("Async").then(|| words.take()).transpose()?;
        Ok(Self { per_thread: call.stream(Handle(0)) != Handle(0), handle })
    }
}

impl Stream {
    pub fn copy(self, copy: &Copy3d) -> Result {
        self.send([id::cuMemcpy3D_v2, id::cuMemcpy3DAsync_v2], &[In::to(copy).address() as u64])
    }

    /// Calls the driver's synchronous or asynchronous entry. The two differ in the order that they give to streams.
    fn send(self, [synchronous, asynchronous]: [Id; 2], parameters: &[u64]) -> Result {
        let id = if self.handle.is_some() { asynchronous } else { synchronous };
        let words = parameters.iter().map(|&word| word as usize).chain(self.handle.map(|handle| handle.0));
        Call::of(Variant { id, per_thread: self.per_thread }, words).delegate(id)
    }
}

/// `cudaMemcpyKind`.
#[derive(Clone, Copy)]
pub(super) struct Direction {
    pub from: MemoryType,
    pub to: MemoryType,
}

impl Direction {
    /// By their numbers.
    const ALL: [(MemoryType, MemoryType); 5] = [
        (MemoryType::HOST, MemoryType::HOST),
        (MemoryType::HOST, MemoryType::DEVICE),
        (MemoryType::DEVICE, MemoryType::HOST),
        (MemoryType::DEVICE, MemoryType::DEVICE),
        (MemoryType::UNIFIED, MemoryType::UNIFIED),
    ];

    fn new(kind: u32) -> Result<Self> {
        Self::ALL.get(kind as usize).map(|&(from, to)| Self { from, to }).ok_or(INVALID_DIRECTION)
    }

    pub fn linear(self, to: u64, from: u64, size: u64) -> Copy3d {
        Copy3d { from: CopyEnd::linear(self.from, from), to: CopyEnd::linear(self.to, to), extent: [size, 1, 1] }
    }
}

impl Argument for Direction {
    fn decode(words: &mut Words) -> Result<Self> {
        Self::new(words.take()?)
    }
}

/// A pointer and a pitch.
pub(super) struct Rows(pub u64, pub u64);

impl Rows {
    pub fn end(self, memory: MemoryType) -> CopyEnd {
        CopyEnd { pitch: self.1, ..CopyEnd::linear(memory, self.0) }
    }
}

impl Argument for Rows {
    fn decode(words: &mut Words) -> Result<Self> {
        Ok(Self(words.take()?, words.take()?))
    }
}

/// One side of `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
struct End {
    array: Handle,
    position: Extent,
    pitched: Pitched,
}

/// `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Parameters3d {
    from: End,
    to: End,
    extent: Extent,
    kind: u32,
}

impl Parameters3d {
    pub fn for_driver(self) -> Result<Copy3d> {
        describe(self.to, self.from, self.extent.0, Direction::new(self.kind)?)
    }
}

impl From<Copy3d> for Parameters3d {
    fn from(Copy3d { from, to, mut extent }: Copy3d) -> Self {
        let unit = unit([from.array, to.array]).unwrap_or(1);
        extent[0] /= unit;
        let end = |end @ CopyEnd { array, position: [x, y, z], pitch, rows, .. }| {
            let (pointer, x) = if array == Handle(0) { (Side::from(end).pointer, x) } else { (0, x / unit) };
            End { array, position: Extent([x, y, z]), pitched: Pitched { pointer, pitch, width: extent[0], rows } }
        };
        let kind = Direction::ALL.iter().position(|&known| known == (from.memory, to.memory));
        Self {
            from: end(from),
            to: end(to),
            extent: Extent(extent),
            kind: kind.unwrap_or(Direction::ALL.len() - 1) as u32,
        }
    }
}

/// `cudaMemcpy3DPeerParms`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PeerParameters3d {
    from: End,
    from_device: i32,
    to: End,
    to_device: i32,
    extent: Extent,
}

fn copy(to: u64, from: u64, size: u64, direction: Direction, stream: Stream) -> Result {
    let entries = match (direction.from, direction.to) {
        (MemoryType::HOST, MemoryType::DEVICE) => [id::cuMemcpyHtoD_v2, id::cuMemcpyHtoDAsync_v2],
        (MemoryType::DEVICE, MemoryType::HOST) => [id::cuMemcpyDtoH_v2, id::cuMemcpyDtoHAsync_v2],
        (MemoryType::DEVICE, MemoryType::DEVICE) => [id::cuMemcpyDtoD_v2, id::cuMemcpyDtoDAsync_v2],
        _ => [id::cuMemcpy, id::cuMemcpyAsync],
    };
    stream.send(entries, &[to, from, size])
}

fn copy_between_devices(to: u64, to_device: i32, from: u64, from_device: i32, size: u64, stream: Stream) -> Result {
    device::check(to_device).and(device::check(from_device))?;
    let context = DRIVER.context().0 as u64;
    stream.send([id::cuMemcpyPeer, id::cuMemcpyPeerAsync], &[to, context, from, context, size])
}

fn copy_to_symbol(symbol: usize, from: u64, size: u64, offset: u64, direction: Direction, stream: Stream) -> Result {
    copy(within_symbol(symbol, offset, size, AccessKind::Write, direction.to)?, from, size, direction, stream)
}

fn copy_from_symbol(to: u64, symbol: usize, size: u64, offset: u64, direction: Direction, stream: Stream) -> Result {
    copy(to, within_symbol(symbol, offset, size, AccessKind::Read, direction.from)?, size, direction, stream)
}

/// The address of `size` bytes at `offset` in a variable. Only here is it known which variable the program meant.
pub(super) fn within_symbol(
    symbol: usize,
    offset: u64,
    size: u64,
    kind: AccessKind,
    memory: MemoryType,
) -> Result<u64> {
    let (start, room) = registry::variable(symbol)?;
    if memory == MemoryType::HOST {
        return Err(caller::because(INVALID_DIRECTION, "the direction has the variable on the host's side"));
    }
    let span = Span { kind, pointer: start, offset, size, on_device: true };
    hooks::check_transfer(&[span])?;
    if span.end() <= start + room { Ok(span.start()) } else { Err(INVALID_VALUE) }
}

fn copy_2d(to: Rows, from: Rows, width: u64, height: u64, direction: Direction, stream: Stream) -> Result {
    let end = |Rows(pointer, pitch)| End {
        array: Handle(0),
        position: Extent([0; 3]),
        pitched: Pitched { pointer, pitch, width, rows: height },
    };
    copy_rows(end(to), end(from), [width, height, 1], direction, stream)
}

fn copy_3d(parameters: In<Parameters3d>, stream: Stream) -> Result {
    stream.copy(&parameters.get()?.for_driver()?)
}

fn copy_3d_between_devices(parameters: In<PeerParameters3d>, stream: Stream) -> Result {
    let PeerParameters3d { from, from_device, to, to_device, extent } = parameters.get()?;
    device::check(to_device).and(device::check(from_device))?;
    copy_rows(to, from, extent.0, Direction { from: MemoryType::DEVICE, to: MemoryType::DEVICE }, stream)
}

fn copy_rows(to: End, from: End, extent: [u64; 3], direction: Direction, stream: Stream) -> Result {
    stream.copy(&describe(to, from, extent, direction)?)
}

/// The bytes of what a copy's width counts: the texels of its array, if it has one.
fn unit(arrays: [Handle; 2]) -> Result<u64> {
    let array = arrays.into_iter().find(|&array| array != Handle(0));
    array.map_or(Ok(1), |array| Ok(texture::describe(array)?.1.size()))
}

fn describe(to: End, from: End, mut extent: [u64; 3], direction: Direction) -> Result<Copy3d> {
    let unit = unit([from.array, to.array])?;
    extent[0] = extent[0].saturating_mul(unit);
    let end = |End { array, position: Extent([x, y, z]), pitched: Pitched { pointer, pitch, rows, .. } }, memory| {
        if array != Handle(0) {
            Ok(CopyEnd::in_array(array, [x.saturating_mul(unit), y, z]))
        } else if pitch < extent[0] && extent[1] > 1 {
            Err(caller::because(INVALID_PITCH, format!("rows of {} bytes do not fit a pitch of {pitch}", extent[0])))
        } else {
            Ok(CopyEnd { position: [x, y, z], rows, ..Rows(pointer, pitch).end(memory) })
        }
    };
    Ok(Copy3d { from: end(from, direction.from)?, to: end(to, direction.to)?, extent })
}

extern "C" fn fill_3d<const PER_THREAD: bool>(to: Pitched, value: u32, extent: Extent) -> usize {
    let stream = Stream { per_thread: PER_THREAD, handle: None };
    abi::run(Role::Runtime, id::cudaMemset3D, &|| fill_slices(to, value, extent, stream))
}

extern "C" fn fill_3d_async<const PER_THREAD: bool>(to: Pitched, value: u32, extent: Extent, stream: Handle) -> usize {
    let stream = Stream { per_thread: PER_THREAD, handle: Some(stream) };
    abi::run(Role::Runtime, id::cudaMemset3DAsync, &|| fill_slices(to, value, extent, stream))
}

fn fill_slices(to: Pitched, value: u32, Extent([width, rows, slices]): Extent, stream: Stream) -> Result {
    (0..slices).try_for_each(|slice| {
        let start = to.pointer.wrapping_add(slice.wrapping_mul(to.pitch).wrapping_mul(to.rows));
        fill_2d(Rows(start, to.pitch), value.into(), width, rows, stream)
    })
}

fn fill_2d(Rows(to, pitch): Rows, value: u64, width: u64, height: u64, stream: Stream) -> Result {
    stream.send([id::cuMemsetD2D8_v2, id::cuMemsetD2D8Async], &[to, pitch, value, width, height])
}

fn fill(to: u64, value: u64, size: u64, stream: Stream) -> Result {
    stream.send([id::cuMemsetD8_v2, id::cuMemsetD8Async], &[to, value, size])
}
