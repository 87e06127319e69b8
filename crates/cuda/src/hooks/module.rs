//! Which PTX lies behind each module, library, function and kernel handle.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use host::{Allocation, AllocationKind, Handle, LoadedModule};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{BACKEND, drain};
use crate::abi::{Argument, Call, Entry, In, Layer, Out, Text, Words, entries, fetch, id};
use crate::error::Result;
use crate::process::{self, session};
use crate::source::{Lifetime, Problem, Source};
use crate::{caller, driver};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary | cuLibraryLoadData => load,
    cuModuleLoad | cuLibraryLoadFromFile => load_file,
    cuModuleUnload | cuLibraryUnload => unload,
    cuLibraryGetModule => library_module,
    cuModuleGetFunction | cuLibraryGetKernel => find,
    cuModuleEnumerateFunctions | cuLibraryEnumerateKernels => enumerate,
    cuKernelGetFunction => kernel_function,
    cuModuleGetGlobal_v2 | cuLibraryGetGlobal | cuLibraryGetManaged => variable,
];

/// `CU_LIBRARY_BINARY_IS_PRESERVED`.
const BINARY_IS_PRESERVED: u32 = 1;

/// A function or kernel handle, in one context.
pub(super) struct Kernel {
    /// Mangled.
    pub name: Arc<str>,
    /// The `CUfunction`.
    pub function: Handle,
    /// Or why the kernel cannot be checked.
    pub code: std::result::Result<Code, String>,
}

pub(super) struct Code {
    pub module: LoadedModule,
    pub id: ptx::FunctionId,
    pub parameters: Vec<Range<usize>>,
}

/// Where a function or kernel handle came from.
#[derive(Clone)]
struct Origin {
    /// The library, or a module that belongs to none.
    owner: Handle,
    name: Arc<str>,
    is_kernel: bool,
}

/// A library, or a module that belongs to none.
struct Owner {
    source: Arc<Source>,
    /// What the engine may have heard of.
    instances: Vec<LoadedModule>,
}

#[derive(Default)]
struct Registry {
    owners: FxHashMap<Handle, Owner>,
    /// The library that each of its modules belongs to.
    libraries: FxHashMap<Handle, Handle>,
    origins: FxHashMap<Handle, Origin>,
    /// By context and handle.
    kernels: FxHashMap<(Handle, Handle), Arc<Kernel>>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

impl Registry {
    fn owner_of(&self, handle: Handle) -> Handle {
        self.libraries.get(&handle).copied().unwrap_or(handle)
    }

    /// The owner's PTX, as the module `handle` of the current context.
    fn instance(&mut self, owner: Handle, handle: Handle) -> std::result::Result<LoadedModule, Problem> {
        let owner = self.owners.get_mut(&owner).ok_or(Problem::NoPtx)?;
        let module = LoadedModule { context: BACKEND.context(), handle, ptx: owner.source.module(device_arch())? };
        if owner.instances.iter().all(|known| known.handle != handle) {
            owner.instances.push(module.clone());
        }
        Ok(module)
    }

    fn resolve(&mut self, handle: Handle) -> Option<Kernel> {
        let Origin { owner, name, is_kernel } = self.origins.get(&handle)?.clone();
        let function =
            if is_kernel { fetch(|function| BACKEND.cuKernelGetFunction(function, handle)).ok()? } else { handle };
        let module = fetch(|module| BACKEND.cuFuncGetModule(module, function)).ok()?;
        // A graph node may give the program this function, and a kernel may launch another of its module.
        self.origins.insert(function, Origin { owner, name: name.clone(), is_kernel: false });
        self.libraries.extend((module != owner).then_some((module, owner)));
        let code = self.instance(owner, module).and_then(|module| {
            let id = module.ptx.kernel(&name).ok_or(Problem::NoPtx)?;
            crate::openmp::kernel_found(&module.ptx, id);
            Ok(Code { parameters: module.ptx.function(id).parameter_layout(), module, id })
        });
        Some(Kernel { name, function, code: code.map_err(|problem| problem.cause()) })
    }
}

/// `None` for a handle that we have not seen, or that the driver cannot make a function of.
pub(super) fn kernel(handle: Handle) -> Option<Arc<Kernel>> {
    let key = (BACKEND.context(), handle);
    let mut registry = REGISTRY.lock();
    if let Some(kernel) = registry.kernels.get(&key) {
        return Some(kernel.clone());
    }
    let kernel = Arc::new(caller::quietly(|| registry.resolve(handle))?);
    registry.kernels.insert(key, kernel.clone());
    Some(kernel)
}

/// The mangled name behind a handle, without reading its PTX.
pub(super) fn kernel_name(handle: Handle) -> Arc<str> {
    REGISTRY.lock().origins.get(&handle).map_or_else(|| "(unknown)".into(), |origin| origin.name.clone())
}

/// Whether the handle is a `CUkernel`.
pub(super) fn is_kernel(handle: Handle) -> bool {
    REGISTRY.lock().origins.get(&handle).is_some_and(|origin| origin.is_kernel)
}

/// The `CUkernel` that a handle is, or is the function of. A function of a plain module has none.
pub(super) fn library_kernel(handle: Handle) -> Option<Handle> {
    let registry = REGISTRY.lock();
    let own = registry.origins.get(&handle)?;
    let is_its_kernel = |other: &Origin| other.is_kernel && other.owner == own.owner && other.name == own.name;
    if own.is_kernel {
        return Some(handle);
    }
    registry.origins.iter().find(|(_, other)| is_its_kernel(other)).map(|(&kernel, _)| kernel)
}

pub(super) fn context_closed(context: Handle) {
    let mut registry = REGISTRY.lock();
    registry.kernels.retain(|key, _| key.0 != context);
    for owner in registry.owners.values_mut() {
        owner.instances.retain(|module| module.context != context);
    }
}

pub(super) fn device_arch() -> u32 {
    arch_of(fetch(|device| BACKEND.cuCtxGetDevice(device)).unwrap_or_default())
}

pub(super) fn arch_of(device: i32) -> u32 {
    let ask = |attribute| fetch(|value| BACKEND.cuDeviceGetAttribute(value, attribute, device)).unwrap_or_default();
    (10 * ask(driver::ARCH_MAJOR) + ask(driver::ARCH_MINOR)) as u32
}

fn load(call: Call, handle: Out<Handle>, image: usize, options: LibraryOptions) -> Result {
    call.forward()?;
    // SAFETY: the driver has just accepted the image, and the source is dropped when it is unloaded.
    loaded(handle.get()?, || unsafe { Source::from_pointer(image, options.lifetime) });
    Ok(())
}

fn load_file(call: Call, handle: Out<Handle>, path: Text) -> Result {
    call.forward()?;
    let path = path.path()?;
    loaded(handle.get()?, || Source::from_file(path).unwrap_or_else(|_| Source::from_bytes(Vec::new())));
    Ok(())
}

/// The virtual driver has read the image already.
fn loaded(handle: Handle, read: impl FnOnce() -> Source) {
    let shared = if process::real_driver().is_none() { driver::source(handle) } else { None };
    let own = || Arc::new(if crate::closed::is_calling() { Source::closed() } else { read() });
    let owner = Owner { source: shared.unwrap_or_else(own), instances: Vec::new() };
    let mut registry = REGISTRY.lock();
    registry.libraries.remove(&handle);
    registry.owners.insert(handle, owner);
}

/// The parameters of a load that follow its image.
struct LibraryOptions {
    lifetime: Lifetime,
}

impl Argument for LibraryOptions {
    fn decode(words: &mut Words) -> Result<Self> {
        let mut lifetime = Lifetime::Call;
        if words.id() == id::cuLibraryLoadData {
            let _jit_options: (usize, usize, u32) = (words.take()?, words.take()?, words.take()?);
            let (options, values, count): (In<u32>, In<usize>, u32) = (words.take()?, words.take()?, words.take()?);
            let is_set = |index| options.at(index).get() == Ok(BINARY_IS_PRESERVED) && values.at(index).get() != Ok(0);
            if (0..count as usize).any(is_set) {
                lifetime = Lifetime::UntilUnloaded;
            }
        }
        Ok(Self { lifetime })
    }
}

fn unload(call: Call, handle: Handle) -> Result {
    let instances = {
        let mut registry = REGISTRY.lock();
        let Registry { owners, libraries, origins, kernels } = &mut *registry;
        libraries.retain(|_, library| *library != handle);
        origins.retain(|_, origin| origin.owner != handle);
        kernels.retain(|(_, function), _| origins.contains_key(function));
        owners.remove(&handle).map(|owner| owner.instances).unwrap_or_default()
    };
    caller::quietly(|| {
        for module in &instances {
            _ = BACKEND.within(module.context, || {
                _ = drain();
                session().module_unloading(module);
                Ok(())
            });
        }
        session().forget_variables(handle);
    });
    call.forward()
}

fn library_module(call: Call, module: Out<Handle>, library: Handle) -> Result {
    call.forward()?;
    REGISTRY.lock().libraries.insert(module.get()?, library);
    Ok(())
}

fn find(call: Call, found: Out<Handle>, parent: Handle, name: Text) -> Result {
    call.forward()?;
    named(found.get()?, parent, name.string()?, call.id() == id::cuLibraryGetKernel);
    Ok(())
}

fn enumerate(call: Call, found: Out<Handle>, count: u32, parent: Handle) -> Result {
    let is_kernel = call.id() == id::cuLibraryEnumerateKernels;
    let (counter, namer): (fn(_, _, _) -> _, fn(_, _, _) -> _) = match is_kernel {
        true => (Layer::cuLibraryGetKernelCount, Layer::cuKernelGetName),
        false => (Layer::cuModuleGetFunctionCount, Layer::cuFuncGetName),
    };
    call.forward()?;
    for index in 0..count.min(fetch(|all| counter(BACKEND, all, parent))?) {
        let (handle, mut name) = (found.at(index as usize).get()?, Text::NULL);
        namer(BACKEND, Out::to(&mut name), handle)?;
        named(handle, parent, name.string()?, is_kernel);
    }
    Ok(())
}

fn named(handle: Handle, parent: Handle, name: String, is_kernel: bool) {
    let mut registry = REGISTRY.lock();
    let owner = registry.owner_of(parent);
    registry.origins.insert(handle, Origin { owner, name: name.into(), is_kernel });
}

fn kernel_function(call: Call, function: Out<Handle>, kernel: Handle) -> Result {
    call.forward()?;
    let mut registry = REGISTRY.lock();
    if let Some(origin) = registry.origins.get(&kernel).cloned() {
        registry.origins.insert(function.get()?, Origin { is_kernel: false, ..origin });
    }
    Ok(())
}

fn variable(call: Call, address: Out<u64>, _size: Out<u64>, parent: Handle, name: Text) -> Result {
    call.forward()?;
    if address.is_null() || !process::is_checking() {
        return Ok(());
    }
    // Ask again, since the program may have declined the size.
    let (mut start, mut bytes) = (0, 0);
    call.with(0, Out::to(&mut start).address() as u64).with(1, Out::to(&mut bytes).address() as u64).forward()?;
    let is_module = call.id() == id::cuModuleGetGlobal_v2;
    let handle = if is_module { Ok(parent) } else { fetch(|module| BACKEND.cuLibraryGetModule(module, parent)) };
    let (owner, module) = {
        let mut registry = REGISTRY.lock();
        let owner = registry.owner_of(parent);
        (owner, handle.ok().and_then(|handle| registry.instance(owner, handle).ok()))
    };
    let kind = AllocationKind::Variable { name: name.string()?, owner };
    let variable = Allocation { start, size: bytes, padding: 0, kind, context: BACKEND.context() };
    session().variable_exposed(module.as_ref(), variable);
    Ok(())
}
