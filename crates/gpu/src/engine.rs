//! The engine as the host sees it. A launch of a known kernel, with no object changed, makes no call to the driver.

use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use host::tensor::TensorMap;
use host::{
    Checks, Contents, Engine, FILTERED, Fault, Handle, Launch, LoadedModule, Part, Prepared, Progress, Region,
    Transfer, UndefinedCopy, UnseenWrite,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;
use crate::cache::Cache;
use crate::driver::{self, Device, Driver};
use crate::kernel::Kernel;
use crate::layout::{Object, TALLIES};
use crate::memory::Memory;
use crate::program::Program;
use crate::race::Races;
use crate::shadows::{self, Shadows};
use crate::tensors::Description;

/// An allocation is followed by a gap of its own size, within these bounds.
const PADDING: (u64, u64) = (64 << 10, 2 << 20);
/// Beyond each of these numbers of objects the gaps shrink, so that they take no more than a few GiB.
const MANY_OBJECTS: usize = 1 << 10;
const VERY_MANY_OBJECTS: usize = 1 << 14;
const LEAST_PADDING: u64 = 4 << 10;

const NO_GLOBAL_SHADOW: &str = "some allocations had no room for a shadow, so all their bytes count as defined";
const SHARED_WITH_PEERS: &str = "device memory that peer access opens to other devices counts as defined";
const NO_SHARED_SHADOW: &str = "some launches had no room for a shadow of their shared memory, so it counts as defined";

#[derive(Clone)]
pub struct Options {
    pub checks: Checks,
    /// Makes loops a little slower, so that [`Engine::halt`] can stop them.
    pub can_halt: bool,
    /// Added to each gap.
    pub padding: u64,
    pub cache: Option<Arc<Cache>>,
}

pub struct GpuEngine {
    options: Options,
    driver: Driver,
    memory: Memory,
    /// By context and module.
    programs: FxHashMap<(Handle, Handle), Program>,
    /// The notes that have been given or are due, and those that are due.
    noted: FxHashSet<&'static str>,
    notes: Vec<&'static str>,
}

impl GpuEngine {
    /// # Safety
    /// `lookup` must give the driver's entry that is exported under that name, such as `cuMemAlloc_v2`, or null.
    pub unsafe fn new(lookup: fn(&str) -> *const c_void, options: Options) -> Result<GpuEngine, String> {
        // SAFETY: the caller's promise is the one that the driver needs.
        let driver = unsafe { Driver::new(lookup) }.map_err(|name| format!("the CUDA driver has no `{name}`"))?;
        let (programs, noted, notes) = Default::default();
        Ok(GpuEngine { memory: Memory::new(options.checks), options, driver, programs, noted, notes })
    }

    fn note_once(&mut self, note: &'static str) {
        self.notes.extend(self.noted.insert(note).then_some(note));
    }

    /// Sets up the module's context and finds its variables, unless that has been done.
    fn admit(&mut self, module: &LoadedModule) -> driver::Result<()> {
        let Entry::Vacant(entry) = self.programs.entry((module.context, module.handle)) else { return Ok(()) };
        let device = self.driver.enter(module.context)?;
        let context = self.memory.context(&device, module.context)?;
        let program = entry.insert(Program::new(&device, context, module, self.options.clone())?);
        let variables: Vec<_> = program.variables.objects(&module.ptx).collect();
        context
            .names
            .variables
            .extend(variables.iter().map(|&(id, object)| (object.start, (Arc::clone(&module.ptx), id))));
        variables.into_iter().for_each(|(_, object)| self.memory.add(object));
        Ok(())
    }

    fn try_prepare(&mut self, launch: &Launch) -> Result<Prepared, Error> {
        const ADMITTED: &str = "`admit` has set up the module and its context";
        let LoadedModule { context: handle, handle: module, .. } = *launch.module;
        self.admit(launch.module)?;
        let program = self.programs.get_mut(&(handle, module)).expect(ADMITTED);
        let resident = || self.driver.enter(handle)?.resident_blocks(launch.function, launch.geometry);
        let is_resident = || !resident().is_ok_and(|resident| launch.geometry.blocks() > resident);
        let variant = program.variant(launch, &self.memory.objects, is_resident);
        if !program.kernels.contains_key(&variant) {
            let context = self.memory.contexts.get_mut(&handle).expect(ADMITTED);
            program.build_kernel(&self.driver.enter(handle)?, context, &variant);
        }
        let kernel = match program.kernels.get_mut(&variant).expect("a build records its outcome") {
            Ok(kernel) => kernel,
            Err(reason) => return Ok(Prepared::Unchecked(reason.clone())),
        };
        Kernel::pointers(&kernel.tagged_arguments, launch)
            .for_each(|pointer| self.memory.discover(&self.driver, pointer));
        let maps: Vec<_> =
            kernel.maps.described.iter().map(|&offset| self.memory.tensors.argument(launch, offset)).collect();
        maps.iter().flatten().for_each(|map| self.memory.discover(&self.driver, map.address));
        let context = self.memory.contexts.get_mut(&handle).expect(ADMITTED);
        if context.needs_upload() {
            context.upload(&self.driver.enter(handle)?)?;
        }
        if kernel.lacks_settings_for(launch) {
            kernel.copy_settings(&self.driver.enter(handle)?, launch)?;
        }
        if kernel.refuses(launch) {
            return Ok(Prepared::Unchanged);
        }
        if kernel.may_recurse {
            context.make_room_for_recursion(&self.driver.enter(handle)?)?;
        }
        let lacks_room = kernel.make_room(|| self.driver.enter(handle), launch.geometry)?;
        let races = context.races.as_mut();
        let start =
            races.map(|own| own.start(|| self.driver.enter(handle), launch, &kernel.needs, &self.memory.objects));
        self.memory.define_tensors(&self.driver, kernel, launch)?;
        self.memory.spoil(kernel, launch);
        let mut prepared = kernel.replace(launch, start, &self.memory);
        if let Prepared::Replaced { arguments, .. } = &mut prepared {
            for map in maps {
                let description = map.map(|map| Description::of(&map, &self.memory.objects));
                arguments.extend(bytemuck::bytes_of(&description.unwrap_or_default()));
            }
        }
        if lacks_room {
            self.note_once(NO_SHARED_SHADOW);
        }
        Ok(prepared)
    }

    fn races(&mut self, context: Handle) -> Option<(&mut Races, Device<'_>)> {
        Some((self.memory.contexts.get_mut(&context)?.races.as_mut()?, self.driver.enter(context).ok()?))
    }

    fn forget(&mut self, program: &Program) {
        for (_, object) in program.variables.objects(&program.module.ptx) {
            self.memory.remove(object.start);
        }
    }
}

impl Engine for GpuEngine {
    fn padding(&self, size: u64, starts_undefined: bool) -> u64 {
        let gap = match self.memory.objects.len() {
            ..MANY_OBJECTS => size.clamp(PADDING.0, PADDING.1),
            MANY_OBJECTS..VERY_MANY_OBJECTS => PADDING.0,
            // A shadow needs a full gap, which a small object is not worth.
            _ if size < PADDING.0 || !self.options.checks.uninit => return LEAST_PADDING + self.options.padding,
            _ => PADDING.0,
        };
        (gap + self.options.padding).saturating_add(if starts_undefined && self.options.checks.uninit {
            shadows::room_for(size)
        } else {
            0
        })
    }

    fn needs_quarantine(&self) -> bool {
        true
    }

    fn region_added(&mut self, region: Region) {
        if !region.packed {
            self.memory.contexts.values_mut().for_each(|context| _ = context.names.variables.remove(&region.start));
        }
        self.memory
            .add(Object { start: region.start, word: region.size | if region.packed { Object::PACKED } else { 0 } });
        if let (Contents::Undefined { context, stream }, true) = (region.contents, self.options.checks.uninit)
            && !self.memory.add_shadow(&self.driver, &region, context, stream).unwrap_or(false)
        {
            self.note_once(NO_GLOBAL_SHADOW);
        }
    }

    fn region_freed(&mut self, start: u64, progress: Progress) {
        self.memory.rejoin(&self.driver, start);
        if let Some(object) = self.memory.objects.get(start) {
            self.memory.objects.insert(Object { word: object.word | Object::FREED, ..object });
            self.memory.contexts.values_mut().for_each(|context| context.free(start, progress == Progress::Running));
        }
    }

    fn region_removed(&mut self, start: u64) {
        self.memory.rejoin(&self.driver, start);
        self.memory.remove_shadow(&self.driver, start);
        self.memory.remove(start);
    }

    fn region_divided(&mut self, start: u64, parts: &[Part]) {
        self.memory.divide(&self.driver, start, parts);
    }

    fn set_contents(&mut self, context: Handle, range: Range<u64>, is_defined: bool) {
        // A context that takes no kernel of ours runs none of the program's either.
        _ = self.memory.set_contents(&self.driver, context, range, is_defined);
    }

    fn module_exposed(&mut self, module: &LoadedModule) {
        // A failure here comes again at the module's first launch, where it can be told.
        if self.admit(module).is_ok()
            && let Some(program) = self.programs.get_mut(&(module.context, module.handle))
            && let Some(context) = self.memory.contexts.get_mut(&module.context)
            && let Ok(device) = self.driver.enter(module.context)
        {
            program.expose(&device, context);
        }
    }

    fn module_unloaded(&mut self, module: &LoadedModule) {
        if let Some(program) = self.programs.remove(&(module.context, module.handle)) {
            // What cannot be unloaded now goes with the context.
            if let Some(context) = self.memory.contexts.get_mut(&module.context) {
                _ = self.driver.enter(module.context).and_then(|device| program.unload(&device, context));
            }
            self.forget(&program);
        }
    }

    fn context_closing(&mut self, context: Handle) {
        self.driver.context_closing(context);
        self.memory.contexts.remove(&context);
        let closed: Vec<_> = self.programs.extract_if(|&(own, _), _| own == context).collect();
        closed.iter().for_each(|(_, program)| self.forget(program));
    }

    fn memory_shared(&mut self, context: Option<Handle>) {
        if self.options.checks.uninit {
            // A context that takes no call runs no kernel either.
            _ = self.memory.share(&self.driver, context);
            self.note_once(SHARED_WITH_PEERS);
        }
    }

    fn prepare(&mut self, launch: &Launch) -> Prepared {
        self.try_prepare(launch).unwrap_or_else(|error| Prepared::Unchecked(error.to_string()))
    }

    fn skip(&mut self, launch: &Launch) -> Option<Prepared> {
        self.admit(launch.module).ok()?;
        let program = self.programs.get_mut(&(launch.module.context, launch.module.handle))?;
        program.stands_alone(launch.kernel).then(|| Prepared::Unchecked(FILTERED.to_owned()))
    }

    fn tensor_map_encoded(&mut self, bytes: &[u8; TensorMap::SIZE], map: &TensorMap) {
        self.memory.tensors.insert(bytes, *map);
    }

    fn tensor_map_moved(&mut self, old: &[u8; TensorMap::SIZE], new: &[u8; TensorMap::SIZE], address: u64) {
        if let Some(map) = self.memory.tensors.get(old) {
            self.memory.tensors.insert(new, TensorMap { address, ..map });
        }
    }

    fn transfer(&mut self, transfer: &Transfer) {
        if !transfer.unordered.is_empty()
            && !transfer.captured
            && let Some((races, device)) = self.races(transfer.context)
        {
            races.transfer(&device, transfer);
        }
        if self.options.checks.uninit {
            // A stream that refuses our kernel refuses the transfer too.
            _ = self.memory.transfer(&self.driver, transfer);
        }
    }

    fn unseen_write(&mut self, write: &UnseenWrite, spared: &FxHashSet<u64>) {
        // As for a transfer.
        _ = self.memory.unseen_write(&self.driver, write, spared);
    }

    fn undefined_copies(&mut self, _progress: Progress) -> Vec<UndefinedCopy> {
        let upkeeps = self.memory.contexts.values_mut().filter_map(|context| context.upkeep.as_mut());
        upkeeps.flat_map(|upkeep| std::iter::from_fn(|| upkeep.next_result())).collect()
    }

    fn replaying(&mut self, context: Handle, stream: Handle, may_repeat: bool) {
        // A stream that refuses this refuses the graph too.
        _ = self.races(context).map(|(races, device)| races.replay(&device, stream.into(), may_repeat));
        self.memory.shadows.values_mut().for_each(Shadows::spoil_all);
        for (&handle, context) in self.memory.contexts.iter_mut().filter(|(_, context)| context.needs_upload()) {
            // A context that takes no copy runs no graph either.
            _ = self.driver.enter(handle).and_then(|device| context.upload(&device));
        }
    }

    fn collect(&mut self, progress: Progress) -> Vec<Fault> {
        if progress == Progress::Idle
            && let Some(context) =
                self.driver.current_context().and_then(|current| self.memory.contexts.get_mut(&current))
        {
            context.catch_up();
        }
        let contexts = self.memory.contexts.iter_mut();
        contexts.flat_map(|(&handle, context)| context.collect(|| self.driver.enter(handle), progress)).collect()
    }

    fn peek(&mut self) -> Vec<Fault> {
        self.memory.contexts.values().flat_map(|context| context.peek()).collect()
    }

    fn halt(&mut self, context: Handle) {
        if let Some(own) = self.memory.contexts.get(&context) {
            // Without the word, no thread says where it is, and the report says so.
            _ = self.driver.enter(context).and_then(|device| own.halt(&device));
        }
    }

    fn take_note(&mut self) -> Option<String> {
        let is_full = self.memory.contexts.values_mut().any(|context| context.faults.take_overflow());
        is_full
            .then(|| format!("kernels went wrong at more than {TALLIES} places, and further places are not reported"))
            .or_else(|| self.notes.pop().map(str::to_owned))
            .or_else(|| self.memory.contexts.values_mut().find_map(|context| context.races.as_mut()?.gaps.take_note()))
    }

    fn heap_leaks(&mut self) -> Vec<Fault> {
        let leaks = |handle| {
            let context = self.memory.contexts.get(&handle)?;
            context.heap.as_ref()?.leaks(&self.driver.enter(handle).ok()?, context.stream, &context.names).ok()
        };
        self.driver.current_context().and_then(leaks).unwrap_or_default()
    }
}
