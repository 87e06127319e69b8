//! The objects, which all contexts share, and each context's view of them.
//!
//! Shadows are kept by device, since one device's kernels may not be able to reach another's memory. An allocation
//! that another device may write loses its shadow, and counts as defined from then on.

use std::collections::hash_map::Entry;

use host::{AccessKind, Checks, Handle, Launch, Region, Transfer, UnseenWrite};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::context::Context;
use crate::directory::Mapping;
use crate::driver::{Device, Driver, Result, Stream};
use crate::kernel::Kernel;
use crate::layout::{OFFSET_LIMIT, Object, Tag};
use crate::objects::Objects;
use crate::shadows::{Shadowed, Shadows};
use crate::tensors::{self, Tensors};
use crate::upkeep::Upkeep;

#[derive(Default)]
pub struct Memory {
    pub objects: Objects,
    /// The starts of the objects that only the driver told of. Nobody says when they go away.
    foreign: FxHashSet<u64>,
    /// The objects whose place the parts of a pool have taken, by start.
    pub divided: FxHashMap<u64, Object>,
    pub contexts: FxHashMap<Handle, Context>,
    pub tensors: Tensors,
    /// By device. Empty without the check of definedness.
    pub shadows: FxHashMap<u32, Shadows>,
    /// The devices whose memory others may write. `None` stands for all.
    shared: FxHashSet<Option<u32>>,
    checks: Checks,
}

/// Those of a device's contexts.
fn upkeeps(contexts: &mut FxHashMap<Handle, Context>, ordinal: u32) -> impl Iterator<Item = (Handle, &mut Upkeep)> {
    let own = contexts.iter_mut().filter(move |(_, context)| context.ordinal == ordinal);
    own.filter_map(|(&handle, context)| Some((handle, context.upkeep.as_mut()?)))
}

impl Memory {
    pub fn new(checks: Checks) -> Memory {
        Memory { checks, ..Memory::default() }
    }

    /// Sets the context up, unless that has been done.
    pub fn context(&mut self, device: &Device, handle: Handle) -> Result<&mut Context> {
        Ok(match self.contexts.entry(handle) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let ordinal = device.ordinal()?;
                let shadows = self.checks.uninit.then(|| &*self.shadows.entry(ordinal).or_default());
                new.insert(Context::new(device, &self.objects, shadows, self.checks.race)?)
            }
        })
    }

    pub fn add(&mut self, object: Object) {
        for displaced in self.objects.insert(object) {
            self.foreign.remove(&displaced.start);
        }
        self.contexts.values_mut().for_each(|context| context.add(object));
    }

    pub fn remove(&mut self, start: u64) {
        self.objects.remove(start);
        self.foreign.remove(&start);
        self.contexts.values_mut().for_each(|context| context.remove(start));
    }

    /// Asks the driver about an argument that points into nothing that the host saw allocated.
    pub fn discover(&mut self, driver: &Driver, pointer: u64) {
        let known = self.objects.holding(pointer);
        if pointer < OFFSET_LIMIT || known.is_some_and(|object| !self.foreign.contains(&object.start)) {
            return;
        }
        let found = driver.range_of(pointer).map(|(start, size)| Object { start, word: size | Object::PACKED });
        if found == known {
            return;
        }
        known.into_iter().for_each(|stale| self.remove(stale.start));
        // A range that holds one of the host's objects is that object with its padding.
        let is_new =
            |found: &Object| self.objects.overlapping(*found).all(|object| self.foreign.contains(&object.start));
        if let Some(object) = found.filter(is_new) {
            self.add(object);
            self.foreign.insert(object.start);
        }
    }

    /// Gives a new allocation a shadow that says it was never written, and says whether there was room for one.
    /// `stream` is that of a stream-ordered allocation.
    pub fn add_shadow(
        &mut self,
        driver: &Driver,
        region: &Region,
        owner: Handle,
        stream: Option<Handle>,
    ) -> Result<bool> {
        let Some(allocation) = Shadowed::of(region) else { return Ok(false) };
        let device = driver.enter(owner)?;
        let &mut Context { stream: own_stream, ordinal, .. } = self.context(&device, owner)?;
        let is_shared = self.shared.contains(&None) || self.shared.contains(&Some(ordinal));
        if is_shared || (stream.is_some() && driver.is_elsewhere(region.start, ordinal)) {
            return Ok(true);
        }
        allocation.mark_unwritten(&device, stream.map_or(own_stream, Stream::from))?;
        self.shadows.entry(ordinal).or_default().insert(allocation.clone());
        // Writing to the owner's directory waits for its own stream.
        let mut has_room = true;
        for (handle, upkeep) in upkeeps(&mut self.contexts, ordinal) {
            has_room &= upkeep.directory.insert(&driver.enter(handle)?, allocation.granules(), allocation.shadow)?;
        }
        if !has_room {
            self.remove_shadow(driver, region.start);
        }
        Ok(has_room)
    }

    pub fn remove_shadow(&mut self, driver: &Driver, start: u64) {
        let removed = self.shadows.iter_mut().find_map(|(&ordinal, shadows)| Some((ordinal, shadows.remove(start)?)));
        let Some((ordinal, allocation)) = removed else { return };
        for (handle, upkeep) in upkeeps(&mut self.contexts, ordinal) {
            // A context that takes no copy runs no kernel either.
            let first = allocation.granules().start;
            _ = driver.enter(handle).and_then(|device| upkeep.directory.remove(&device, first, allocation.shadow));
        }
    }

    /// The allocation that holds `address` counts as defined for good, unless it lies on the device `spared`.
    fn give_up_shadow(&mut self, driver: &Driver, address: u64, spared: Option<u32>) -> Result<()> {
        let mut others = self.shadows.iter().filter(|(ordinal, _)| Some(**ordinal) != spared);
        let Some((&ordinal, allocation)) = others.find_map(|(own, all)| Some((own, all.holding(address)?))) else {
            return Ok(());
        };
        // Launches that are queued still read the shadow, while transfers no longer keep it up.
        if let Some((&handle, context)) = self.contexts.iter().find(|(_, context)| context.ordinal == ordinal) {
            allocation.define(&driver.enter(handle)?, context.stream)?;
        }
        let start = allocation.range.start;
        self.remove_shadow(driver, start);
        Ok(())
    }

    /// Other devices may write the memory of this context's device, or with `None` of any.
    pub fn share(&mut self, driver: &Driver, context: Option<Handle>) -> Result<()> {
        let shared = context.map(|context| driver.enter(context)?.ordinal()).transpose()?;
        self.shared.insert(shared);
        let affected = self.shadows.iter().filter(|(ordinal, _)| shared.is_none_or(|shared| shared == **ordinal));
        let starts: Vec<u64> = affected.flat_map(|(_, all)| all.iter()).map(|own| own.range.start).collect();
        starts.into_iter().try_for_each(|start| self.give_up_shadow(driver, start, None))
    }

    pub fn transfer(&mut self, driver: &Driver, transfer: &Transfer) -> Result<()> {
        // A copy between devices may be the first thing that a context does.
        let ordinal = match self.contexts.get(&transfer.context) {
            Some(context) => context.ordinal,
            None => self.context(&driver.enter(transfer.context)?, transfer.context)?.ordinal,
        };
        for (_, rows) in transfer.action.sides().filter(|(kind, _)| *kind == AccessKind::Write) {
            self.give_up_shadow(driver, rows.start, Some(ordinal))?;
        }
        let Some(upkeep) = &self.contexts[&transfer.context].upkeep else { return Ok(()) };
        self.shadows.entry(ordinal).or_default().transfer(|| driver.enter(transfer.context), upkeep, transfer)
    }

    pub fn unseen_write(&mut self, driver: &Driver, write: &UnseenWrite, spared: &FxHashSet<u64>) -> Result<()> {
        let ordinal = self.contexts.get(&write.context).map(|context| context.ordinal);
        if let Some(range) = &write.range {
            self.give_up_shadow(driver, range.start, ordinal.filter(|_| !write.lasting))?;
        }
        let Some(Context { ordinal, upkeep: Some(upkeep), .. }) = self.contexts.get(&write.context) else {
            return Ok(());
        };
        self.shadows.entry(*ordinal).or_default().unseen_write(&driver.enter(write.context)?, upkeep, write, spared)
    }

    /// The tensors that a launch may store to count as defined, and all memory does if one of them is not known.
    pub fn define_tensors(&mut self, driver: &Driver, kernel: &Kernel, launch: &Launch) -> Result<()> {
        let known = |&offset: &usize| tensors::extent(&self.tensors.argument(launch, offset)?, &self.objects);
        let ranges: Vec<_> =
            kernel.maps.written.iter().map(known).chain(kernel.maps.writes_others.then_some(None)).collect();
        let (context, stream, captured) = (launch.module.context, launch.stream, launch.captured);
        ranges.into_iter().try_for_each(|range| {
            let write = UnseenWrite { context, stream, captured, range, lasting: false };
            self.unseen_write(driver, &write, &FxHashSet::default())
        })
    }

    /// Notes which objects a launch may leave undefined bytes in.
    pub fn spoil(&mut self, kernel: &Kernel, launch: &Launch) {
        let context = self.contexts.get(&launch.module.context);
        let Some(shadows) = context.and_then(|context| self.shadows.get_mut(&context.ordinal)) else { return };
        if kernel.spoils.anything {
            return shadows.spoil_all();
        }
        for pointer in Kernel::pointers(&kernel.spoils.arguments, launch) {
            let tag = self.objects.resolve(pointer).unwrap_or_else(|| self.objects.guess(pointer));
            shadows.spoil(tag.lo);
        }
    }

    /// `None` without shadows.
    pub fn unclean_granules(&self, launch: &Launch) -> Option<[u32; 2]> {
        let shadows =
            self.shadows.get(&self.contexts.get(&launch.module.context).filter(|_| self.checks.uninit)?.ordinal)?;
        Some(shadows.unclean_granules(launch.captured))
    }

    /// Appends what a kernel is told about an argument: its tag and, with shadows, the base of its object's or zero.
    pub fn describe(&self, launch: &Launch, pointer: u64, to: &mut Vec<u8>) {
        let tag = self.objects.resolve(pointer).unwrap_or_else(|| self.objects.guess(pointer));
        let context = self.checks.uninit.then(|| self.contexts.get(&launch.module.context)).flatten();
        let Some((shadows, upkeep)) = context.and_then(|own| self.shadows.get(&own.ordinal).zip(own.upkeep.as_ref()))
        else {
            return to.extend(bytemuck::bytes_of(&tag));
        };
        let mapping = tag.range().map(|range| shadows.mapping(&upkeep.directory, &range, launch.captured));
        let (tag, base) = match mapping {
            Some(Mapping::Linear(base)) => (tag, base),
            // Every inline test fails, and the slow path asks the directory.
            Some(Mapping::Scattered) => (Tag::unresolved(pointer), 0),
            Some(Mapping::Nowhere) | None => (tag, 0),
        };
        to.extend(bytemuck::bytes_of(&tag).iter().chain(&base.to_le_bytes()));
    }
}
