//! Modules and libraries. A library is an image that becomes a module in each context that uses it.

use std::sync::Arc;

use host::{DriverError, Handle};
use report::names;
use rustc_hash::FxHashMap;

use super::context::{Entered, enter};
use super::{DEVICE, State, arch, device, memory, state};
use crate::abi::{Entry, Out, Text, entries};
use crate::error::{FILE_NOT_FOUND, INVALID_HANDLE, INVALID_VALUE, NOT_FOUND, Result};
use crate::source::{Lifetime, Problem, Source};
use crate::{caller, process};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary =>
        |module, image| load_module(module, from_memory(image)?),
    cuModuleLoad => |module, path| load_module(module, from_file(path)?),
    cuModuleUnload => unload_module,
    cuModuleGetGlobal_v2 => variable,
    cuModuleGetLoadingMode => |mode: Out<u32>| mode.set(LAZY_LOADING),
    cuLibraryLoadData => |library, image| load_library(library, from_memory(image)?),
    cuLibraryLoadFromFile => |library, path| load_library(library, from_file(path)?),
    cuLibraryUnload => unload_library,
    cuLibraryGetModule => |module: Out<Handle>, library| module.set(enter()?.instance(library)?),
    cuLibraryGetGlobal | cuLibraryGetManaged => library_variable,
];

const LAZY_LOADING: u32 = 2;

pub(super) struct Module {
    pub context: Handle,
    library: Option<Handle>,
    pub source: Arc<Source>,
    /// A module that cannot run does no harm until the program asks for something in it.
    program: std::result::Result<Arc<cpu::Program>, Obstacle>,
    pub functions: FxHashMap<ptx::FunctionId, Handle>,
}

enum Obstacle {
    Image(Problem),
    Device(cpu::Error),
}

/// The image behind a module or library.
pub fn source(handle: Handle) -> Option<Arc<Source>> {
    let state = state();
    state.libraries.get(&handle).or_else(|| state.modules.get(&handle).map(|module| &module.source)).cloned()
}

/// The image's PTX, from which the program needs `symbol`.
pub(super) fn ptx_for(source: &Source, symbol: &str) -> Result<Arc<ptx::Module>> {
    source.module(arch()).map_err(|problem| cannot_use(symbol, &problem))
}

/// The program needs `symbol` from an image that has this problem.
pub fn cannot_use(symbol: &str, problem: &Problem) -> DriverError {
    process::gap(format!("cannot use `{}`: {}", names::shorten(symbol), problem.cause()), problem.cure())
}

pub(super) fn cannot_run(symbol: &str, error: &cpu::Error) -> DriverError {
    process::gap(format!("cannot run `{}`: {error}", names::shorten(symbol)), error.cure())
}

impl Module {
    /// The program needs `symbol` from it.
    pub fn program_for(&self, symbol: &str) -> Result<&Arc<cpu::Program>> {
        self.program.as_ref().map_err(|obstacle| match obstacle {
            Obstacle::Image(problem) => cannot_use(symbol, problem),
            Obstacle::Device(error) => cannot_run(symbol, error),
        })
    }
}

impl Entered {
    /// The library's module in this context.
    pub(super) fn instance(&mut self, library: Handle) -> Result<Handle> {
        let is_it = |module: &Module| module.context == self.handle && module.library == Some(library);
        if let Some((&handle, _)) = self.state.modules.iter().find(|(_, module)| is_it(module)) {
            return Ok(handle);
        }
        let source = self.state.libraries.get(&library).ok_or(INVALID_HANDLE)?.clone();
        Ok(self.add_module(source, Some(library)))
    }

    fn add_module(&mut self, source: Arc<Source>, library: Option<Handle>) -> Handle {
        let ptx = source.module(arch()).map_err(Obstacle::Image);
        let mut twins = self.state.modules.values().filter(|other| library.is_some() && other.library == library);
        let twin = twins.find_map(|twin| twin.program.as_deref().ok());
        let program = ptx.and_then(|ptx| DEVICE.load_beside(ptx, twin).map_err(Obstacle::Device));
        for start in program.iter().flat_map(|program| program.device_variables()) {
            memory::settle(start, self.device(), None);
        }
        let handle = self.state.new_handle();
        let module = Module { context: self.handle, library, source, program, functions: FxHashMap::default() };
        self.state.modules.insert(handle, module);
        handle
    }
}

impl State {
    /// The context of the module that has a variable at `start`.
    pub(super) fn owner_of_variable(&self, start: u64) -> Option<Handle> {
        let has_it = |module: &&Module| module.program.iter().any(|own| own.device_variables().any(|own| own == start));
        self.modules.values().find(has_it).map(|module| module.context)
    }

    pub(super) fn unload_modules(&mut self, doomed: impl Fn(&Module) -> bool) {
        let handles: Vec<Handle> =
            self.modules.iter().filter(|(_, module)| doomed(module)).map(|(&handle, _)| handle).collect();
        handles.into_iter().for_each(|handle| _ = self.unload(handle));
    }

    fn unload(&mut self, handle: Handle) -> Result {
        let module = self.modules.remove(&handle).ok_or(INVALID_HANDLE)?;
        for function in module.functions.values() {
            self.functions.remove(function);
        }
        if let Ok(program) = &module.program {
            DEVICE.unload(program);
        }
        Ok(())
    }
}

fn from_memory(image: usize) -> Result<Source> {
    if image == 0 {
        return Err(INVALID_VALUE);
    }
    // SAFETY: the API's contract makes this an image, and it is copied at once.
    Ok(unsafe { Source::from_pointer(image, Lifetime::Call) })
}

fn from_file(path: Text) -> Result<Source> {
    read_with(path, Source::from_file)
}

pub(super) fn read_file(path: Text) -> Result<Vec<u8>> {
    read_with(path, |path| std::fs::read(path))
}

fn read_with<T>(path: Text, read: impl FnOnce(&std::path::Path) -> std::io::Result<T>) -> Result<T> {
    let path = path.path()?;
    read(path).map_err(|error| caller::because(FILE_NOT_FOUND, format!("{}: {error}", path.display())))
}

fn load_module(out: Out<Handle>, source: Source) -> Result {
    let mut entered = enter()?;
    match source.module(arch()) {
        Ok(_) | Err(Problem::NoPtx) => out.set(entered.add_module(Arc::new(source), None)),
        Err(problem) => Err(process::gap(format!("cannot load a module: {}", problem.cause()), problem.cure())),
    }
}

fn unload_module(module: Handle) -> Result {
    state().unload(module)
}

fn load_library(out: Out<Handle>, source: Source) -> Result {
    device::started()?;
    let mut state = state();
    let library = state.new_handle();
    state.libraries.insert(library, Arc::new(source));
    out.set(library)
}

fn unload_library(library: Handle) -> Result {
    let mut state = state();
    state.libraries.remove(&library).ok_or(INVALID_HANDLE)?;
    state.kernels.retain(|_, kernel| kernel.library != library);
    state.unload_modules(|module| module.library == Some(library));
    Ok(())
}

fn variable(address: Out<u64>, size: Out<u64>, module: Handle, name: Text) -> Result {
    let (entered, name) = (enter()?, name.string()?);
    let module = entered.state.modules.get(&module).ok_or(INVALID_HANDLE)?;
    let found = module.program_for(&name)?.variable(&name).ok_or(NOT_FOUND)?;
    address.offer(found.0);
    size.offer(found.1);
    Ok(())
}

fn library_variable(address: Out<u64>, size: Out<u64>, library: Handle, name: Text) -> Result {
    let module = enter()?.instance(library)?;
    variable(address, size, module, name)
}
