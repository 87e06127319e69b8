//! One of the program's modules, and the checked modules that are built from it as its kernels are first launched.
//!
//! Each kernel gets a module of its own, so a library costs only what runs. But a function must have one address, so
//! all the kernels that use function pointers share a module.

use std::cell::OnceCell;

use host::{Handle, Launch, LoadedModule};
use ptx::{FunctionId, Module, ParseError, Symbol};
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::driver::{self, Device, FunctionAttribute};
use crate::kernel::{Kernel, SharedRoom};
use crate::objects::Objects;
use crate::race::{Needs, Variants};
use crate::rewrite::{
    self, ADDRESSES, Coverage, FUNCTIONS, Features, MODULE, Occupancy, REACHES, Request, Rewritten, Spoils,
};
use crate::upkeep::VariableShadows;
use crate::variables::{self, Variables};
use crate::{Error, Options, cache, layout};

/// One checked version of a kernel.
pub type Variant = (FunctionId, Coverage, Occupancy);

pub struct Program {
    pub module: LoadedModule,
    pub variables: Variables,
    /// Each kernel that has been built, or why it cannot be.
    pub kernels: FxHashMap<Variant, Result<Kernel, String>>,
    variants: Variants,
    options: Options,
    /// Of the module's text, once the cache has needed it.
    fingerprint: OnceCell<u128>,
    shadows: VariableShadows,
    loaded: Vec<Handle>,
    has_built_group: bool,
    standing_alone: FxHashMap<FunctionId, bool>,
}

fn features(module: &Module, kernel: FunctionId) -> Result<Features, ParseError> {
    Features::of(module, &module.reachable([Symbol::Function(kernel)])?)
}

fn uses_function_pointers(module: &Module, kernel: FunctionId) -> bool {
    features(module, kernel).is_ok_and(|features| features.function_pointers)
}

impl Program {
    pub fn new(
        device: &Device,
        context: &mut Context,
        module: &LoadedModule,
        options: Options,
    ) -> driver::Result<Program> {
        let variables = Variables::locate(device, context.stream, module)?;
        let shadows =
            context.upkeep.as_mut().map(|upkeep| upkeep.add_variables(device, &variables.writable(&module.ptx)));
        let shadows = shadows.transpose()?.unwrap_or_default();
        let (kernels, variants, loaded) = Default::default();
        Ok(Program {
            module: module.clone(),
            variables,
            kernels,
            variants,
            options,
            fingerprint: OnceCell::new(),
            shadows,
            loaded,
            has_built_group: false,
            standing_alone: FxHashMap::default(),
        })
    }

    /// `is_resident` says whether the device holds all of the launch's blocks at once, so that they may count on that.
    /// A version that exists is used wherever it can be, since compiling takes long.
    pub fn variant(&mut self, launch: &Launch, objects: &Objects, is_resident: impl Fn() -> bool) -> Variant {
        let is_grouped = || uses_function_pointers(&self.module.ptx, launch.kernel);
        let coverage = self.options.checks.race.then(|| self.variants.coverage(launch, objects, is_grouped));
        let kept = (launch.kernel, coverage.unwrap_or(Coverage::Everything), Occupancy::Kept);
        if !(self.options.checks.uninit || self.options.checks.race)
            || launch.geometry.cooperative
            || self.kernels.contains_key(&kept)
        {
            return kept;
        }
        let traded = (kept.0, kept.1.clone(), Occupancy::Traded);
        let is_usable = match self.kernels.get(&traded) {
            Some(built) => !built.as_ref().is_ok_and(|kernel| kernel.may_wait_for_blocks && is_resident()),
            None => !is_resident() && !is_grouped(),
        };
        if is_usable { traded } else { kept }
    }

    /// Whether the kernel can run as it is among checked ones. Those have their own heap, marks and functions.
    pub fn stands_alone(&mut self, kernel: FunctionId) -> bool {
        *self.standing_alone.entry(kernel).or_insert_with(|| {
            !features(&self.module.ptx, kernel).is_ok_and(|own| own.malloc || own.free || own.function_pointers)
        })
    }

    /// Afterwards `kernels` has an entry for it.
    pub fn build_kernel(
        &mut self,
        device: &Device,
        context: &mut Context,
        &(kernel, ref coverage, occupancy): &Variant,
    ) {
        if uses_function_pointers(&self.module.ptx, kernel) {
            self.build_group(device, context);
        } else {
            self.build(device, context, &[kernel], &[], (coverage, occupancy));
        }
    }

    /// The program may be about to read or replace a function pointer in one of the variables.
    pub fn expose(&mut self, device: &Device, context: &mut Context) {
        if !self.has_built_group && !variables::functions_in_initializers(&self.module.ptx).is_empty() {
            self.build_group(device, context);
        }
    }

    fn build_group(&mut self, device: &Device, context: &mut Context) {
        self.has_built_group = true;
        let ptx = &self.module.ptx;
        let kernels: Vec<FunctionId> = ptx.kernels().filter(|&kernel| uses_function_pointers(ptx, kernel)).collect();
        self.build(
            device,
            context,
            &kernels,
            &variables::functions_in_initializers(ptx),
            (&Coverage::Everything, Occupancy::Kept),
        );
    }

    fn build(
        &mut self,
        device: &Device,
        context: &mut Context,
        kernels: &[FunctionId],
        functions: &[FunctionId],
        (coverage, occupancy): (&Coverage, Occupancy),
    ) {
        let variants = kernels.iter().map(|&kernel| (kernel, coverage.clone(), occupancy));
        let mut built = self.try_build(device, context, kernels, functions, (coverage, occupancy));
        let is_independent =
            |&kernel: &FunctionId| features(&self.module.ptx, kernel).is_ok_and(|own| !own.blocks_communicate);
        if matches!(built, Err(Error::Compile(_))) && kernels.iter().all(is_independent) {
            built = self.try_build(device, context, kernels, functions, (coverage, Occupancy::GivenUp));
        }
        match built {
            Ok(built) => self.kernels.extend(variants.zip(built.into_iter().map(Ok))),
            Err(error) => {
                self.kernels.extend(variants.map(|variant| (variant, Err(error.to_string()))));
                if kernels
                    .iter()
                    .any(|&kernel| features(&self.module.ptx, kernel).is_ok_and(|features| features.malloc))
                {
                    // If this fails, the context is dead and runs no further kernel.
                    _ = context.distrust_heap(device);
                }
            }
        }
    }

    fn try_build(
        &mut self,
        device: &Device,
        context: &mut Context,
        kernels: &[FunctionId],
        functions: &[FunctionId],
        (coverage, occupancy): (&Coverage, Occupancy),
    ) -> Result<Vec<Kernel>, Error> {
        let ptx = &self.module.ptx;
        let attribute = |module: Handle, kernel: FunctionId, attribute| {
            let function = device.function(module, &ptx.function(kernel).name)?;
            device.function_attribute(function, attribute).map(i32::cast_unsigned)
        };
        // Machine code that was made from other PTX may have other launch bounds.
        let other_bounds = |kernel| {
            let version = attribute(self.module.handle, kernel, FunctionAttribute::PtxVersion);
            ptx.function(kernel).most_threads().filter(|_| version.is_ok_and(|version| version != ptx.arch_of(kernel)))
        };
        let most_threads = |kernel| {
            other_bounds(kernel)
                .map_or_else(|| attribute(self.module.handle, kernel, FunctionAttribute::MaxThreads), Ok)
        };
        let limit = |&kernel: &FunctionId| {
            let registers = attribute(self.module.handle, kernel, FunctionAttribute::Registers)?;
            // The driver's figure leaves out a block size that the kernel requires.
            let declared = ptx.function(kernel).most_threads();
            let threads = most_threads(kernel)?.min(declared.unwrap_or(u32::MAX));
            Ok((kernel, occupancy.registers(registers, threads, declared.is_some())))
        };
        let limits = kernels.iter().map(limit).collect::<driver::Result<Vec<_>>>()?;
        let request = Request {
            module: ptx,
            kernels: &limits,
            functions,
            target: context.target,
            checks: self.options.checks,
            can_halt: self.options.can_halt,
            coverage,
        };
        let mut rewritten = match &self.options.cache {
            Some(cache) => cache.rewrite(&request, *self.fingerprint.get_or_init(|| cache::fingerprint(ptx)))?,
            None => rewrite::rewrite(&request)?,
        };
        let checked = device.load(&rewritten.text).map_err(Error::Compile)?;
        self.loaded.push(checked);
        self.link(device, context, checked, &rewritten)?;
        rewritten.sites.reaches = device.variable(checked, REACHES).map_or(0, |(address, _)| address);

        let kernel = |(index, &id): (usize, &FunctionId)| {
            let spoils = rewritten.spoils[index].clone();
            Ok(Kernel {
                function: device.function(checked, &ptx.function(id).name)?,
                hidden_offset: rewrite::hidden_offset(ptx.function(id)),
                starts: rewritten.starts[index].clone(),
                tagged_arguments: rewritten.tagged_arguments[index].clone(),
                needs: Needs { module: context.names.modules.len() as u32, ..rewritten.needs.clone() },
                may_recurse: rewritten.may_recurse,
                max_threads: (most_threads(id)?, attribute(checked, id, FunctionAttribute::MaxThreads)?),
                max_dynamic_shared: None,
                cluster: None,
                maps: rewritten.maps[index].clone(),
                spoils: Spoils { anything: spoils.anything || rewritten.features.malloc, ..spoils },
                may_wait_for_blocks: rewritten.features.blocks_communicate,
                room: rewritten.annex.clone().map(SharedRoom::new),
            })
        };
        let built = kernels.iter().enumerate().map(kernel).collect::<driver::Result<_>>()?;
        if !functions.is_empty() {
            let addresses = device.read(context.stream, device.variable(checked, FUNCTIONS)?.0, functions.len())?;
            self.variables.redirect(
                device,
                context.stream,
                ptx,
                &functions.iter().copied().zip(addresses).collect(),
            )?;
        }
        context.names.modules.push(rewritten.sites);
        Ok(built)
    }

    /// Fills in the addresses that the text leaves open.
    fn link(
        &self,
        device: &Device,
        context: &mut Context,
        checked: Handle,
        rewritten: &Rewritten,
    ) -> Result<(), Error> {
        if rewritten.features.malloc {
            context.index_heap(device)?;
        }
        context.has_marks |= rewritten.features.marks;
        let flags = [
            (rewritten.features.free, layout::Module::CALLS_FREE),
            (rewritten.has_unlisted_shared, layout::Module::UNLISTED_SHARED),
            (context.pageable_access, layout::Module::PAGEABLE_ACCESS),
            (rewritten.features.cluster_memory, layout::Module::CLUSTER_MEMORY),
        ];
        let description = layout::Module {
            state: context.state,
            shortcuts: context.shortcuts,
            constant_base: self.variables.constant_base,
            directory: context.upkeep.as_ref().map_or(0, |upkeep| upkeep.directory.address),
            id: context.names.modules.len() as u32,
            shared_objects: rewritten.sites.shared.len() as u32,
            flags: flags.iter().filter_map(|&(holds, flag)| holds.then_some(flag)).sum(),
            unused: 0,
        };
        device.write(context.stream, device.variable(checked, MODULE)?.0, &[description])?;
        let addresses = rewritten.variables.iter().map(|&id| self.variables.address(&self.module.ptx, id));
        let addresses = addresses.collect::<Result<Vec<u64>, Error>>()?;
        Ok(device.write(context.stream, device.variable(checked, ADDRESSES)?.0, &addresses)?)
    }

    pub fn unload(&self, device: &Device, context: &mut Context) -> driver::Result<()> {
        context.upkeep.iter_mut().try_for_each(|upkeep| upkeep.remove_variables(device, &self.shadows))?;
        self.loaded.iter().try_for_each(|&module| device.unload(module))?;
        self.variables.release(device)
    }
}
