//! The line between the host's bookkeeping and the two engines.

use std::sync::Arc;

use crate::{Fault, LaunchId};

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
    /// Whether other objects may lie right beside it, with no gap: true for memory that warpgrind did not pad.
    pub packed: bool,
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub cooperative: bool,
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
}

/// What to hand to the driver for a launch. The caller makes the call, with the program's own attributes.
#[derive(Debug, PartialEq, Eq)]
pub enum Prepared {
    /// The program's own function and arguments: the driver below checks them, or no check was asked for.
    Unchanged,
    /// Another `CUfunction`, and its whole argument buffer.
    Replaced { function: Handle, arguments: Vec<u8> },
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
    /// How many unused bytes to allocate after `size` bytes, as a gap before the next object.
    fn padding(&self, size: u64) -> u64;

    /// Whether the host must keep freed memory from the driver for a while, so that its address is not reused.
    fn needs_quarantine(&self) -> bool;

    fn region_added(&mut self, region: Region);

    /// The program freed the region. Launches from now on must not use it; with `Progress::Running` the free is
    /// stream-ordered and earlier launches may still do so.
    fn region_freed(&mut self, start: u64, progress: Progress);

    /// The region's addresses go back to the driver.
    fn region_removed(&mut self, start: u64);

    /// The program is about to learn the address of one of the module's variables.
    fn module_exposed(&mut self, module: &LoadedModule);

    fn module_unloaded(&mut self, module: &LoadedModule);

    /// The context is about to be destroyed or reset, with everything in it.
    fn context_closing(&mut self, context: Handle);

    fn prepare(&mut self, launch: &Launch) -> Prepared;

    /// Launches that were prepared earlier, into a graph, are about to run.
    fn replaying(&mut self);

    /// The faults that have not been handed over yet.
    fn collect(&mut self, progress: Progress) -> Vec<Fault>;

    /// Something to tell the user, once, about what `collect` has had to leave out.
    fn take_note(&mut self) -> Option<String> {
        None
    }

    /// The blocks on the current context's device heap that are still live. The device is idle.
    fn heap_leaks(&mut self) -> Vec<Fault>;
}
