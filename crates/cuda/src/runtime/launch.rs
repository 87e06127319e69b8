//! Launches, `<<<...>>>` among them, and questions about kernels.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use host::Handle;
use smallvec::SmallVec;

use super::{DRIVER, registry};
use crate::abi::{Call, Dim3, Entry, Id, In, LaunchAttribute, LaunchConfig, Out, entries, fetch, id};
use crate::error::{MISSING_CONFIGURATION, Result};
use crate::launch_rules::attribute;

pub const ENTRIES: &[Entry] = entries![Runtime:
    cudaLaunchKernel | __cudaLaunchKernel | cudaLaunchCooperativeKernel => launch,
    cudaLaunchKernelExC => launch_with_attributes,
    cudaGetKernel => |kernel: Out<Handle>, stub| kernel.set(registry::kernel(stub)?),
    cudaGetFuncBySymbol => |function, stub| DRIVER.cuKernelGetFunction(function, registry::kernel(stub)?),
    cudaFuncGetAttributes => attributes,
    cudaFuncSetAttribute => |call, stub| about_kernel(call, 0, stub, id::cuFuncSetAttribute),
    cudaFuncSetCacheConfig => |call, stub| about_kernel(call, 0, stub, id::cuFuncSetCacheConfig),
    cudaFuncSetSharedMemConfig => |call, stub| about_kernel(call, 0, stub, id::cuFuncSetSharedMemConfig),
    cudaFuncGetParamInfo => |call, stub| about_kernel(call, 0, stub, id::cuFuncGetParamInfo),
    cudaFuncGetName => |call, _name: usize, stub| about_kernel(call, 1, stub, id::cuFuncGetName),
    cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags =>
        |call, _blocks: usize, stub| about_kernel(call, 1, stub, id::cuOccupancyMaxActiveBlocksPerMultiprocessor),
    cudaOccupancyAvailableDynamicSMemPerBlock =>
        |call, _bytes: usize, stub| about_kernel(call, 1, stub, id::cuOccupancyAvailableDynamicSMemPerBlock),
    cudaOccupancyMaxActiveClusters => |call, _: usize, stub, config| about_clusters(call, stub, config, id::cuOccupancyMaxActiveClusters),
    cudaOccupancyMaxPotentialClusterSize => |call, _: usize, stub, config| about_clusters(call, stub, config, id::cuOccupancyMaxPotentialClusterSize),
];

/// What nvcc makes of `<<<...>>>`: the caller pushes the configuration, and the kernel's stub pops it and launches.
pub const CONFIGURATION: &[Entry] = entries![Plain:
    __cudaPushCallConfiguration => push,
    __cudaPopCallConfiguration => |grid, block, shared, stream| status(pop(grid, block, shared, stream)),
    // The stub only hands the result to `__cudaLaunchKernel`, so its own address will do.
    __cudaGetKernel => |kernel: Out<Handle>, stub| status(kernel.set(stub)),
];

/// `cudaLaunchConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    grid: Dim3,
    block: Dim3,
    dynamic_shared: u64,
    stream: Handle,
    attributes: In<LaunchAttribute>,
    attribute_count: u32,
}

impl Config {
    fn new(grid: Dim3, block: Dim3, dynamic_shared: u64, stream: Handle) -> Self {
        Self { grid, block, dynamic_shared, stream, attributes: In::NULL, attribute_count: 0 }
    }

    fn for_driver(self, call: Call) -> LaunchConfig {
        let Self { grid, block, attributes, attribute_count, .. } = self;
        let dynamic_shared = self.dynamic_shared.try_into().unwrap_or(u32::MAX);
        LaunchConfig { grid, block, dynamic_shared, stream: call.stream(self.stream), attributes, attribute_count }
    }
}

thread_local! {
    /// A launch's arguments are evaluated after its configuration is pushed, and may launch kernels themselves.
    static PUSHED: RefCell<ManuallyDrop<SmallVec<[Config; 2]>>> = RefCell::default();
}

fn status(result: Result) -> usize {
    result.err().map_or(0, |error| error.0 as usize)
}

fn push(grid: Dim3, block: Dim3, dynamic_shared: u64, stream: Handle) -> usize {
    PUSHED.with_borrow_mut(|pushed| pushed.push(Config::new(grid, block, dynamic_shared, stream)));
    0
}

fn pop(grid: Out<Dim3>, block: Out<Dim3>, dynamic_shared: Out<u64>, stream: Out<Handle>) -> Result {
    let config = PUSHED.with_borrow_mut(|pushed| pushed.pop()).ok_or(MISSING_CONFIGURATION)?;
    grid.set(config.grid)?;
    block.set(config.block)?;
    dynamic_shared.set(config.dynamic_shared)?;
    stream.set(config.stream)
}

fn launch(
    call: Call,
    stub: Handle,
    grid: Dim3,
    block: Dim3,
    arguments: In<In<u8>>,
    shared: u64,
    stream: Handle,
) -> Result {
    let config = Config::new(grid, block, shared, stream).for_driver(call);
    let config = if call.id() == id::cudaLaunchCooperativeKernel { config.cooperative() } else { config };
    DRIVER.cuLaunchKernelEx(In::to(&config), registry::kernel(stub)?, arguments, In::NULL)
}

fn launch_with_attributes(call: Call, config: In<Config>, stub: Handle, arguments: In<In<u8>>) -> Result {
    DRIVER.cuLaunchKernelEx(In::to(&config.get()?.for_driver(call)), registry::kernel(stub)?, arguments, In::NULL)
}

/// For a call that is the driver's entry `id`, but for the stub at `index`.
fn about_kernel(call: Call, index: usize, stub: Handle, id: Id) -> Result {
    call.with(index, registry::kernel(stub)?.0 as u64).delegate(id)
}

/// Likewise, for a call that takes a result, a stub and a launch's configuration.
fn about_clusters(call: Call, stub: Handle, config: In<Config>, id: Id) -> Result {
    let config = config.get()?.for_driver(call);
    about_kernel(call.with(2, In::to(&config).address() as u64), 1, stub, id)
}

/// `cudaFuncAttributes`, up to its reserved tail.
#[repr(C)]
struct Attributes {
    sizes: [u64; 3],
    others: [i32; 13],
}

fn attributes(out: Out<Attributes>, stub: Handle) -> Result {
    use attribute::*;
    const SIZES: [u32; 3] = [STATIC_SHARED, CONSTANT, LOCAL];
    // The rest follow the driver's numbering, but for the last two.
    const OTHERS: [u32; 13] = [MAX_THREADS, REGISTERS, PTX_VERSION, BINARY_VERSION, 7, 8, 9, 10, 11, 12, 13, 15, 14];
    let kernel = registry::kernel(stub)?;
    let mut values = [0; COUNT];
    for (which, value) in (0..).zip(&mut values) {
        *value = fetch(|value| DRIVER.cuFuncGetAttribute(value, which, kernel))?;
    }
    let value = |which: u32| values[which as usize];
    out.set(Attributes { sizes: SIZES.map(|which| value(which) as u64), others: OTHERS.map(value) })
}
