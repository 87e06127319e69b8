//! What nvcc's constructors register: fatbins, and the host symbols that stand for their kernels and variables.

use std::ffi::CString;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use host::Handle;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::DRIVER;
use crate::abi::{Entry, In, Out, Text, entries, fetch};
use crate::caller;
use crate::error::{INVALID_HANDLE, INVALID_SYMBOL, NOT_FOUND, Result};
use crate::source::{Lifetime, Problem, Source};

pub const ENTRIES: &[Entry] = entries![Plain:
    __cudaRegisterFatBinary => register_binary,
    __cudaUnregisterFatBinary => unregister_binary,
    __cudaRegisterFunction => register_function,
    __cudaRegisterVar => register_variable,
    __cudaRegisterManagedVar => register_managed,
    // Called before the host first touches a managed variable.
    __cudaInitModule => || usize::from(caller::quietly(super::start).is_ok()),
    __cudaRegisterFatBinaryEnd | __cudaRegisterHostVar | __cudaRegisterUnifiedTable => || 0,
];

/// A fatbin's wrapper. Its address also serves as the handle that its constructor keeps.
type Binary = usize;

struct Symbol {
    binary: Binary,
    name: CString,
}

#[derive(Default)]
struct Registry {
    /// Each one's library, once it is loaded.
    binaries: FxHashMap<Binary, Option<Handle>>,
    /// By the address of the host stub, with the driver's kernel once it has been asked for.
    functions: FxHashMap<usize, (Symbol, Option<Handle>)>,
    /// By the address of the host's shadow, or for a managed variable its own.
    variables: FxHashMap<usize, Symbol>,
    /// The host pointers through which the program reaches its managed variables.
    managed: Vec<(Symbol, ManagedPointer)>,
}

struct ManagedPointer(Out<u64>);

// SAFETY: it points to a static of the program's, which is only written with the registry locked.
unsafe impl Send for ManagedPointer {}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
/// Whether [`load_pending`] has anything to do.
static PENDING: AtomicBool = AtomicBool::new(false);

impl Registry {
    /// The fatbins that the program is likely to use. Python's packages bring hundreds, for devices of every kind.
    fn programs_own(&self) -> impl Iterator<Item = Binary> {
        let is_python = crate::python::is_present();
        self.binaries.keys().copied().filter(move |_| !is_python)
    }

    fn library(&mut self, binary: Binary) -> Result<Handle> {
        match self.binaries.get_mut(&binary).ok_or(INVALID_SYMBOL)? {
            Some(library) => Ok(*library),
            unloaded => {
                let load =
                    |library| DRIVER.cuLibraryLoadData(library, binary, In::NULL, In::NULL, 0, In::NULL, In::NULL, 0);
                Ok(*unloaded.insert(fetch(load)?))
            }
        }
    }

    fn locate(&mut self, binary: Binary, name: &CString) -> Result<(u64, u64)> {
        let (library, mut size) = (self.library(binary)?, 0);
        let start = fetch(|start| DRIVER.cuLibraryGetGlobal(start, Out::to(&mut size), library, Text::of(name)));
        Ok((start.map_err(|error| if error == NOT_FOUND { INVALID_SYMBOL } else { error })?, size))
    }

    fn bind_managed(&mut self, index: usize) -> Result {
        let (Symbol { binary, name }, pointer) = &self.managed[index];
        let (binary, name, pointer) = (*binary, name.clone(), pointer.0);
        let (start, _) = self.locate(binary, &name)?;
        self.variables.insert(start as usize, Symbol { binary, name });
        pointer.set(start)
    }
}

/// Loads what has been registered into the current context, so that no launch has to wait for that.
pub(super) fn load_pending() -> Result {
    if !PENDING.load(Ordering::Acquire) {
        return Ok(());
    }
    let mut registry = REGISTRY.lock();
    for binary in registry.programs_own().collect::<Vec<_>>() {
        let library = registry.library(binary)?;
        fetch(|module| DRIVER.cuLibraryGetModule(module, library))?;
    }
    (0..registry.managed.len()).try_for_each(|index| registry.bind_managed(index))?;
    PENDING.store(false, Ordering::Release);
    Ok(())
}

/// The modules are gone, and the managed variables with them.
pub(super) fn context_reset() {
    PENDING.store(true, Ordering::Release);
}

/// The lowest compute capability on which every registered fatbin has something to run.
pub(super) fn oldest_usable_arch() -> u32 {
    // SAFETY: a registered wrapper stays where it is until it is unregistered, which the lock holds off.
    let oldest = |binary| unsafe { Source::from_pointer(binary, Lifetime::UntilUnloaded) }.oldest_arch();
    REGISTRY.lock().programs_own().filter_map(oldest).max().unwrap_or_default()
}

/// The driver's kernel for a host stub. The runtime also takes a kernel that it has handed out.
pub(super) fn kernel(stub: Handle) -> Result<Handle> {
    let mut registry = REGISTRY.lock();
    let (binary, name) = match registry.functions.get(&stub.0) {
        Some((_, Some(kernel))) => return Ok(*kernel),
        Some((symbol, None)) => (symbol.binary, symbol.name.clone()),
        None => {
            let unknown = |_| caller::because(INVALID_HANDLE, "this is not the address of a `__global__` function");
            return fetch(|function| DRIVER.cuKernelGetFunction(function, stub)).map(|_| stub).map_err(unknown);
        }
    };
    let library = registry.library(binary)?;
    let kernel = match fetch(|kernel| DRIVER.cuLibraryGetKernel(kernel, library, Text::of(&name))) {
        // The kernel is in the binary, since it was registered. It comes from an object that was linked without PTX.
        Err(NOT_FOUND) => return Err(crate::driver::cannot_use(&name.to_string_lossy(), &Problem::NoPtx)),
        found => found?,
    };
    registry.functions.entry(stub.0).and_modify(|(_, known)| *known = Some(kernel));
    Ok(kernel)
}

/// The opposite of [`kernel`].
pub(super) fn stub(kernel: Handle) -> Handle {
    let registry = REGISTRY.lock();
    registry.functions.iter().find(|(_, (_, known))| *known == Some(kernel)).map_or(kernel, |(&stub, _)| Handle(stub))
}

/// The address and size of the variable that a host symbol stands for.
pub(super) fn variable(symbol: usize) -> Result<(u64, u64)> {
    let mut registry = REGISTRY.lock();
    let Some(Symbol { binary, name }) = registry.variables.get(&symbol) else {
        let reason =
            "pass the `__device__` or `__constant__` variable itself, and not its name or an address within it";
        return Err(caller::because(INVALID_SYMBOL, reason));
    };
    let (binary, name) = (*binary, name.clone());
    registry.locate(binary, &name)
}

fn register_binary(binary: Binary) -> usize {
    REGISTRY.lock().binaries.entry(binary).or_default();
    PENDING.store(true, Ordering::Release);
    binary
}

fn unregister_binary(binary: Binary) -> usize {
    if crate::fork::is_child() {
        return 0;
    }
    let mut registry = REGISTRY.lock();
    registry.functions.retain(|_, (symbol, _)| symbol.binary != binary);
    registry.variables.retain(|_, symbol| symbol.binary != binary);
    registry.managed.retain(|(symbol, _)| symbol.binary != binary);
    if let Some(Some(library)) = registry.binaries.remove(&binary) {
        caller::quietly(|| _ = DRIVER.cuLibraryUnload(library));
    }
    0
}

fn symbol(binary: Binary, name: Text) -> Symbol {
    Symbol { binary, name: name.c_str().unwrap_or_default().to_owned() }
}

/// A template's stub is shared by all the binaries that instantiate it, and any of their kernels will do.
fn register_function(binary: Binary, stub: usize, _: usize, name: Text) -> usize {
    REGISTRY.lock().functions.entry(stub).or_insert((symbol(binary, name), None));
    0
}

fn register_variable(binary: Binary, shadow: usize, _: usize, name: Text) -> usize {
    REGISTRY.lock().variables.entry(shadow).or_insert(symbol(binary, name));
    0
}

fn register_managed(binary: Binary, pointer: Out<u64>, _: usize, name: Text) -> usize {
    REGISTRY.lock().managed.push((symbol(binary, name), ManagedPointer(pointer)));
    PENDING.store(true, Ordering::Release);
    0
}
