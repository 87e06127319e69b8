//! The line between the host's bookkeeping and the two engines.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::tensor::TensorMap;
use crate::{AccessKind, Fault, LaunchId, Part, Rows, UndefinedCopy, WorkId};

/// A driver's handle: a context, module, function or stream. Only the driver looks inside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverError(pub u32);

/// A range that kernels may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub size: u64,
    /// The bytes behind it that are the engine's to use.
    pub padding: u64,
    /// Whether other objects may lie right beside it, with no gap: true for memory that warpgrind did not pad.
    pub packed: bool,
    pub contents: Contents,
}

/// What a new region holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Others write it unseen, so it always counts as defined: pinned, managed, registered, mapped or imported memory.
    AlwaysDefined,
    /// A module's variable. It starts defined.
    Initialized,
    /// `stream` is that of a stream-ordered allocation.
    Undefined { context: Handle, stream: Option<Handle> },
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub cooperative: bool,
    /// The blocks in each cluster, if the launch or the kernel names them.
    pub cluster: Option<[u32; 3]>,
}

impl Geometry {
    /// Saturates, since a program may ask for any shape.
    pub fn threads_per_block(&self) -> u64 {
        volume(self.block)
    }

    pub fn blocks(&self) -> u64 {
        volume(self.grid)
    }
}

/// The product of three extents, saturating.
pub fn volume(dimensions: [u32; 3]) -> u64 {
    dimensions.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

/// The x, y and z of a linear index.
pub fn coordinates(index: u64, dimensions: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = dimensions.map(|size| u64::from(size.max(1)));
    [index % x, index / x % y, index / x / y]
}

/// A module as the program loaded it, in one context.
#[derive(Clone, Debug)]
pub struct LoadedModule {
    pub context: Handle,
    /// The driver's `CUmodule` for the program's own image. It holds the module's variables.
    pub handle: Handle,
    pub ptx: Arc<ptx::Module>,
}

/// A launch of a kernel that has PTX.
#[derive(Debug)]
pub struct Launch<'a> {
    pub id: LaunchId,
    pub module: &'a LoadedModule,
    pub kernel: ptx::FunctionId,
    /// The driver's `CUfunction` for the program's own kernel, with the attributes that the program set.
    pub function: Handle,
    pub geometry: Geometry,
    /// The per-thread default stream is given as `CU_STREAM_PER_THREAD`, never as null.
    pub stream: Handle,
    /// Laid out by [`ptx::Function::parameter_layout`].
    pub arguments: &'a [u8],
    /// Whether the stream is being captured, so that the kernel runs each time its graph does, and not now.
    pub captured: bool,
    /// The session fills this in, like `id`.
    pub unordered: Unordered,
}

/// The work that may run at the same time as a launch. Always empty without the race check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unordered {
    /// The earlier launches that nothing orders before it, oldest first.
    pub launches: Vec<LaunchId>,
    /// Likewise the transfers. A copy has one entry for each side that kernels can reach.
    pub transfers: Vec<Footprint>,
    /// Whether later work may list this launch. If not, the engine need not remember what it touches.
    pub may_be_listed: bool,
}

/// One side of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub transfer: WorkId,
    /// `Read`, `Write` or `Free`.
    pub kind: AccessKind,
    pub rows: Rows,
}

/// A copy, memset or stream-ordered free that is about to go to the driver.
///
/// Its rows are well formed and not empty, and a side that begins in an allocation fits it. The driver may
/// yet refuse it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub id: WorkId,
    pub context: Handle,
    /// As in [`Launch::stream`]. A call that names no stream has its default stream here.
    pub stream: Handle,
    /// Whether the stream is being captured, so that the transfer happens each time its graph runs, and not now.
    pub captured: bool,
    pub action: Action,
    /// The earlier launches that nothing orders before it, oldest first.
    pub unordered: Vec<LaunchId>,
}

/// Either side of a copy may be pageable memory, which is in no region. Both sides have the same extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Copy {
        from: Rows,
        to: Rows,
        /// Whether it goes from a region that can hold undefined bits to the host's memory. The engine answers with
        /// an [`UndefinedCopy`] if it takes any, and then counts the source's computed bytes as defined.
        to_host: bool,
    },
    /// A memset, or a copy from a CUDA array.
    Fill(Rows),
    /// A copy to a CUDA array.
    Read(Rows),
    /// `region_freed` follows.
    Free(Rows),
}

impl Action {
    /// What it does to each of its sides.
    pub fn sides(self) -> impl Iterator<Item = (AccessKind, Rows)> {
        let (first, second) = match self {
            Self::Copy { from, to, .. } => ((AccessKind::Write, to), Some((AccessKind::Read, from))),
            Self::Fill(rows) => ((AccessKind::Write, rows), None),
            Self::Read(rows) => ((AccessKind::Read, rows), None),
            Self::Free(rows) => ((AccessKind::Free, rows), None),
        };
        [first].into_iter().chain(second)
    }
}

/// Device memory is about to be written in a way that no engine follows, and counts as defined from then on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnseenWrite {
    pub context: Handle,
    /// As in [`Transfer`], and so is `captured`.
    pub stream: Handle,
    pub captured: bool,
    /// `None` for all that is live, as for an unchecked kernel.
    pub range: Option<Range<u64>>,
    /// Whether it may happen again at any time, as to memory that another process shares.
    pub lasting: bool,
}

/// What to hand to the driver for a launch. The caller makes the call, with the program's own attributes.
#[derive(Debug, PartialEq, Eq)]
pub enum Prepared {
    /// The program's own function and arguments: the driver below checks them, or no check was asked for.
    Unchanged,
    /// Another `CUfunction`, with its whole argument buffer and its dynamic shared memory.
    Replaced {
        function: Handle,
        arguments: Vec<u8>,
        /// Where each argument is in the buffer. The driver's own layout differs for those aligned beyond 16 bytes.
        starts: Arc<[usize]>,
        dynamic_shared: u32,
    },
    /// The program's own function runs, and is listed as unchecked for this reason.
    Unchecked(String),
}

/// How far the device is known to have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Kernels may be running. Costs next to nothing while there is no fault.
    Running,
    /// The program has just waited for some work.
    Waited,
    /// Every stream of the current context has finished.
    Idle,
}

/// Runs or rewrites kernels. Methods are called with the program's context current, and one at a time.
pub trait Engine: Send {
    /// How many unused bytes to allocate after `size` bytes, as a gap before the next object and for shadows.
    fn padding(&self, size: u64, starts_undefined: bool) -> u64;

    /// Whether the host must keep freed memory from the driver for a while, so that its address is not reused.
    fn needs_quarantine(&self) -> bool;

    fn region_added(&mut self, region: Region);

    /// The program freed the region. Launches from now on must not use it; with `Progress::Running` the free is
    /// stream-ordered and earlier launches may still do so.
    fn region_freed(&mut self, start: u64, progress: Progress);

    /// The region's addresses go back to the driver.
    fn region_removed(&mut self, start: u64);

    /// The program's own pool has marked the region at `start`. Its parts tile it, and these take the place of all
    /// that they overlap, the marks of kernels included. The device is idle, unless they all are unmarked.
    fn region_divided(&mut self, _start: u64, _parts: &[Part]) {}

    /// The program says that bytes of a region count as written, or as never written.
    fn set_contents(&mut self, _context: Handle, _range: Range<u64>, _is_defined: bool) {}

    /// The program is about to learn the address of one of the module's variables.
    fn module_exposed(&mut self, module: &LoadedModule);

    fn module_unloaded(&mut self, module: &LoadedModule);

    /// The context is about to be destroyed or reset, with everything in it.
    fn context_closing(&mut self, context: Handle);

    /// From now on other devices may write the memory of this context's device, or with `None` of any.
    fn memory_shared(&mut self, _context: Option<Handle>) {}

    fn prepare(&mut self, launch: &Launch) -> Prepared;

    /// Takes the place of `prepare` for a launch that is to go unchecked. With `Unchanged`, the engine itself sees to
    /// it that what the kernel writes counts as defined. `None` if later kernels need this one's checked version.
    fn skip(&mut self, _launch: &Launch) -> Option<Prepared> {
        None
    }

    /// The driver has made these bytes of a tensor map.
    fn tensor_map_encoded(&mut self, _bytes: &[u8; TensorMap::SIZE], _map: &TensorMap) {}

    /// The driver has changed the bytes of a tensor map, to give it another address.
    fn tensor_map_moved(&mut self, _old: &[u8; TensorMap::SIZE], _new: &[u8; TensorMap::SIZE], _address: u64) {}

    /// Comes before the driver's call, so whatever waits for the transfer also waits for what the engine queues here.
    fn transfer(&mut self, _transfer: &Transfer) {}

    /// Also follows each `Prepared::Unchecked`, before the driver's call. A write without a range is sure to miss the
    /// allocations that start at `spared`.
    fn unseen_write(&mut self, _write: &UnseenWrite, _spared: &FxHashSet<u64>) {}

    /// No later work will list these launches as unordered.
    fn retire(&mut self, _launches: &[LaunchId]) {}

    /// The undefined bytes that copies have taken to the host, as far as is known by now. Follows each `collect`.
    fn undefined_copies(&mut self, _progress: Progress) -> Vec<UndefinedCopy> {
        Vec::new()
    }

    /// Launches that were prepared earlier, into a graph, are about to run on this stream. With `may_repeat`, one of
    /// them may run more than once, as in a loop node or a child graph.
    fn replaying(&mut self, context: Handle, stream: Handle, may_repeat: bool);

    /// The faults that have not been handed over yet.
    fn collect(&mut self, progress: Progress) -> Vec<Fault>;

    /// Some of those, as far as a running kernel has made them known. They are still handed over later. Any thread may
    /// ask, with no context current.
    fn peek(&mut self) -> Vec<Fault> {
        Vec::new()
    }

    /// Tells the context's running threads to stop for good. Those that hear it give a [`crate::Cause::Halted`].
    fn halt(&mut self, _context: Handle) {}

    /// Something to tell the user, once, about what `collect` has had to leave out.
    fn take_note(&mut self) -> Option<String> {
        None
    }

    /// The blocks on the current context's device heap that are still live. The device is idle.
    fn heap_leaks(&mut self) -> Vec<Fault>;
}
