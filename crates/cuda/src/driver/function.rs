//! Functions, their attributes and their occupancy. A kernel is a library's function, before a context is chosen;
//! every call that takes one takes the other too.

use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use host::{Geometry, Handle};
use smallvec::SmallVec;

use super::attributes::*;
use super::context::{Entered, enter, primary};
use super::module::{self, cannot_run, ptx_for};
use super::{arch, device, state};
use crate::abi::{Entry, Layer, Out, Text, entries};
use crate::caller;
use crate::error::{INVALID_HANDLE, INVALID_VALUE, NOT_FOUND, Result};
use crate::launch_rules::{ClusterLimits, KernelLimits, MAX_THREADS, attribute};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuModuleGetFunction => find_function,
    cuLibraryGetKernel => find_kernel,
    cuModuleGetFunctionCount | cuLibraryGetKernelCount =>
        |count: Out<u32>, parent| count.set(names(parent)?.len() as u32),
    cuModuleEnumerateFunctions => |out, count, module| enumerate(out, count, module, find_function),
    cuLibraryEnumerateKernels => |out, count, library| enumerate(out, count, library, find_kernel),
    cuKernelGetFunction => |function: Out<Handle>, kernel| function.set(get(kernel)?.handle),
    cuKernelGetLibrary =>
        |library: Out<Handle>, kernel| library.set(state().kernels.get(&kernel).ok_or(INVALID_HANDLE)?.library),
    cuFuncGetModule => |module: Out<Handle>, function| module.set(get(function)?.module),
    cuFuncGetName | cuKernelGetName => |name: Out<Text>, function| name.set(Text::of(&get(function)?.name)),
    cuFuncGetParamInfo | cuKernelGetParamInfo => parameter,
    cuFuncGetAttribute => |value: Out<i32>, which, function| value.set(get(function)?.attribute(which)?),
    cuKernelGetAttribute =>
        |value: Out<i32>, which, kernel, device| on_device(device, || value.set(get(kernel)?.attribute(which)?)),
    cuFuncSetAttribute => set_attribute,
    cuKernelSetAttribute => |which, value, kernel, device| on_device(device, || set_attribute(kernel, which, value)),
    cuFuncSetCacheConfig | cuKernelSetCacheConfig | cuFuncSetSharedMemConfig | cuFuncLoad =>
        |function| get(function).map(drop),
    cuFuncIsLoaded => |loaded: Out<u32>, function| get(function).and_then(|_| loaded.set(1)),
    cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags => occupancy,
    cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags => best_block_size,
    cuOccupancyAvailableDynamicSMemPerBlock => available_shared,
];

/// Few enough that registers never limit a launch. Only `ptxas` knows the real number.
const REGISTERS: i32 = 32;
const SHARED_GRANULE: u64 = 128;

pub(super) struct Kernel {
    pub library: Handle,
    name: String,
    /// Its function in each context that has used it.
    functions: SmallVec<[(Handle, Handle); 1]>,
}

pub(super) struct Function {
    handle: Handle,
    pub module: Handle,
    pub name: CString,
    pub program: Arc<cpu::Program>,
    ptx: Arc<ptx::Module>,
    pub id: ptx::FunctionId,
    pub parameters: Vec<Range<usize>>,
    pub uses_heap: bool,
    required_block: Option<[u32; 3]>,
    /// By `CUfunction_attribute`.
    attributes: [AtomicI32; attribute::COUNT],
}

impl Function {
    fn new(
        handle: Handle,
        module: Handle,
        program: Arc<cpu::Program>,
        ptx: &Arc<ptx::Module>,
        id: ptx::FunctionId,
    ) -> Result<Self> {
        let kernel = ptx.function(id);
        let resources = program.resources(id).map_err(|error| cannot_run(&kernel.name, &error))?;
        let cluster = kernel.extents("reqnctapercluster");
        let threads = kernel.most_threads().unwrap_or(MAX_THREADS);
        let attributes = std::array::from_fn(|which| {
            AtomicI32::new(match which as u32 {
                attribute::MAX_THREADS => threads as i32,
                attribute::STATIC_SHARED => resources.static_shared as i32,
                attribute::CONSTANT => resources.constant as i32,
                attribute::LOCAL => resources.local as i32,
                attribute::REGISTERS => REGISTERS,
                attribute::PTX_VERSION => ptx.arch_of(id) as i32,
                attribute::BINARY_VERSION => arch() as i32,
                attribute::MAX_DYNAMIC_SHARED => {
                    u64::from(SHARED_PER_BLOCK).saturating_sub(resources.static_shared) as i32
                }
                attribute::SHARED_CARVEOUT => -1,
                attribute::NEEDS_CLUSTER => kernel.directive("explicitcluster").is_some().into(),
                _ => which
                    .checked_sub(attribute::CLUSTER_WIDTH as usize)
                    .and_then(|axis| cluster?.get(axis).copied())
                    .unwrap_or(0) as i32,
            })
        });
        let reached = ptx.reachable([ptx::Symbol::Function(id)]).map(|reached| reached.functions).unwrap_or_default();
        let uses_heap = reached.into_iter().any(|callee| ptx.function(callee).name == "malloc");
        let (name, parameters) = (CString::new(&*kernel.name).unwrap_or_default(), kernel.parameter_layout());
        Ok(Self {
            handle,
            module,
            name,
            program,
            ptx: ptx.clone(),
            id,
            parameters,
            uses_heap,
            required_block: kernel.extents("reqntid"),
            attributes,
        })
    }

    fn attribute(&self, which: u32) -> Result<i32> {
        Ok(self.attributes.get(which as usize).ok_or(INVALID_VALUE)?.load(Relaxed))
    }

    fn size(&self, which: u32) -> u32 {
        self.attributes[which as usize].load(Relaxed) as u32
    }

    pub fn limits(&self) -> KernelLimits {
        let (threads, dynamic_shared) = (self.size(attribute::MAX_THREADS), self.size(attribute::MAX_DYNAMIC_SHARED));
        KernelLimits { threads, dynamic_shared, required_block: self.required_block }
    }

    pub fn cluster_limits(&self) -> ClusterLimits {
        ClusterLimits::new(self.ptx.function(self.id), |which| self.size(which))
    }

    /// The shape in which a launch runs.
    pub fn shape(&self, asked: Geometry) -> Geometry {
        Geometry { cluster: asked.cluster.or(self.cluster_limits().required), ..asked }
            .of_kernel(self.ptx.function(self.id))
    }

    /// How many blocks one multiprocessor would hold at a time.
    pub fn occupancy(&self, threads: u32, dynamic_shared: u64) -> u32 {
        let limits = self.limits();
        if !(1..=limits.threads).contains(&threads) || dynamic_shared > limits.dynamic_shared.into() {
            return 0;
        }
        let shared = u64::from(self.size(attribute::STATIC_SHARED) + SHARED_RESERVED_PER_BLOCK) + dynamic_shared;
        let by_shared = u64::from(SHARED_PER_MULTIPROCESSOR) / shared.next_multiple_of(SHARED_GRANULE);
        let by_threads = THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(WARP_SIZE);
        BLOCKS_PER_MULTIPROCESSOR.min(by_threads).min(by_shared as u32)
    }
}

impl Entered {
    /// The function that a function or kernel handle stands for in this context.
    pub(super) fn function(&mut self, handle: Handle) -> Result<Arc<Function>> {
        let state = &self.state;
        let Some(kernel) = state.kernels.get(&handle) else {
            return state.functions.get(&handle).cloned().ok_or(INVALID_HANDLE);
        };
        let mut here = kernel.functions.iter().filter(|(context, _)| *context == self.handle);
        if let Some(function) = here.find_map(|(_, function)| state.functions.get(function)) {
            return Ok(function.clone());
        }
        let (library, name) = (kernel.library, kernel.name.clone());
        let module = self.instance(library)?;
        let function = self.named_function(module, &name)?;
        let context = self.handle;
        self.state.kernels.entry(handle).and_modify(|kernel| {
            kernel.functions.retain(|(other, _)| *other != context);
            kernel.functions.push((context, function.handle));
        });
        Ok(function)
    }

    fn named_function(&mut self, parent: Handle, name: &str) -> Result<Arc<Function>> {
        let state = &mut *self.state;
        let fresh = state.new_handle();
        let module = state.modules.get_mut(&parent).ok_or(INVALID_HANDLE)?;
        let (program, ptx) = (module.program_for(name)?.clone(), ptx_for(&module.source, name)?);
        let id = ptx.kernel(name).ok_or_else(|| no_such_kernel(name))?;
        let handle = *module.functions.entry(id).or_insert(fresh);
        if let Some(known) = state.functions.get(&handle) {
            return Ok(known.clone());
        }
        let function = Arc::new(Function::new(handle, parent, program, &ptx, id)?);
        state.functions.insert(handle, function.clone());
        Ok(function)
    }
}

fn no_such_kernel(name: &str) -> host::DriverError {
    caller::because(NOT_FOUND, format!("there is no kernel `{name}`; the names of C++ kernels are mangled"))
}

pub(super) fn get(handle: Handle) -> Result<Arc<Function>> {
    enter()?.function(handle)
}

/// Does `work` in the current context if that is on `device`, and else in that device's primary one.
fn on_device(device: i32, work: impl FnOnce() -> Result) -> Result {
    let index = device::index(device)?;
    if enter().is_ok_and(|entered| entered.device() == index) {
        return work();
    }
    if !state().contexts.contains_key(&primary(index)) {
        Layer::Checked.cuDevicePrimaryCtxRetain(Out::to(&mut Handle(0)), device)?;
    }
    Layer::Backend.within(primary(index), work)
}

fn find_function(out: Out<Handle>, module: Handle, name: Text) -> Result {
    out.set(enter()?.named_function(module, &name.string()?)?.handle)
}

fn find_kernel(out: Out<Handle>, library: Handle, name: Text) -> Result {
    let (mut state, name) = (state(), name.string()?);
    ptx_for(state.libraries.get(&library).ok_or(INVALID_HANDLE)?, &name)?
        .kernel(&name)
        .ok_or_else(|| no_such_kernel(&name))?;
    let known = state.kernels.iter().find(|(_, kernel)| kernel.library == library && kernel.name == name);
    let handle = known.map_or_else(|| state.new_handle(), |(&handle, _)| handle);
    state.kernels.entry(handle).or_insert(Kernel { library, name, functions: SmallVec::new() });
    out.set(handle)
}

/// The names of a module's or library's kernels.
fn names(parent: Handle) -> Result<Vec<CString>> {
    let ptx = ptx_for(&*module::source(parent).ok_or(INVALID_HANDLE)?, "the module's kernels")?;
    Ok(ptx.kernels().filter_map(|id| CString::new(&*ptx.function(id).name).ok()).collect())
}

fn enumerate(out: Out<Handle>, count: u32, parent: Handle, find: fn(Out<Handle>, Handle, Text) -> Result) -> Result {
    (0..count as usize).zip(names(parent)?).try_for_each(|(index, name)| find(out.at(index), parent, Text::of(&name)))
}

fn parameter(function: Handle, index: usize, offset: Out<usize>, size: Out<usize>) -> Result {
    let place = get(function)?.parameters.get(index).ok_or(INVALID_VALUE)?.clone();
    size.offer(place.len());
    offset.set(place.start)
}

fn set_attribute(function: Handle, which: u32, value: i32) -> Result {
    let function = get(function)?;
    let room = SHARED_PER_BLOCK_OPT_IN.saturating_sub(function.size(attribute::STATIC_SHARED));
    if which == attribute::MAX_DYNAMIC_SHARED && value as u32 > room {
        return Err(caller::because(
            INVALID_VALUE,
            format!("this kernel can have {room} bytes of dynamic shared memory"),
        ));
    }
    let is_extent = (attribute::CLUSTER_WIDTH..attribute::NON_PORTABLE_CLUSTERS).contains(&which);
    if is_extent
        && function.ptx.function(function.id).extents("reqnctapercluster").is_some()
        && value as u32 != function.size(which)
    {
        return Err(caller::because(INVALID_VALUE, "the kernel's cluster size was set when it was compiled"));
    }
    let is_writable = which >= attribute::MAX_DYNAMIC_SHARED && which != attribute::NEEDS_CLUSTER;
    let writable = function.attributes.get(which as usize).filter(|_| is_writable);
    writable.map(|attribute| attribute.store(value, Relaxed)).ok_or(INVALID_VALUE)
}

fn occupancy(blocks: Out<u32>, function: Handle, threads: u32, dynamic_shared: u64) -> Result {
    if threads == 0 { Err(INVALID_VALUE) } else { blocks.set(get(function)?.occupancy(threads, dynamic_shared)) }
}

fn best_block_size(
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    shared_for: usize,
    shared: u64,
    limit: u32,
) -> Result {
    // SAFETY: the parameter is a `CUoccupancyB2DSize`, or null.
    let shared_for = unsafe { std::mem::transmute::<usize, Option<extern "C" fn(u32) -> u64>>(shared_for) };
    let function = get(function)?;
    let most = function.limits().threads.min(if limit == 0 { u32::MAX } else { limit });
    let blocks = |threads| function.occupancy(threads, shared_for.map_or(shared, |shared_for| shared_for(threads)));
    let sizes = (WARP_SIZE..most).step_by(WARP_SIZE as usize).chain([most]);
    let best = sizes.max_by_key(|&threads| threads * blocks(threads)).unwrap_or(most);
    grid.set(blocks(best) * MULTIPROCESSORS).and(block.set(best))
}

fn available_shared(bytes: Out<u64>, function: Handle, blocks: u32) -> Result {
    let function = get(function)?;
    let per_block = SHARED_PER_MULTIPROCESSOR.checked_div(blocks).ok_or(INVALID_VALUE)?;
    let taken = function.size(attribute::STATIC_SHARED) + SHARED_RESERVED_PER_BLOCK;
    bytes.set(per_block.saturating_sub(taken).min(function.limits().dynamic_shared).into())
}
