//! The objects, which all contexts share, and each context's view of them.

use std::collections::hash_map::Entry;

use host::{Checks, Handle, Launch, Region, UnseenWrite};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::context::Context;
use crate::directory::Mapping;
use crate::driver::{Device, Driver, Result, Stream};
use crate::kernel::Kernel;
use crate::layout::{OFFSET_LIMIT, Object, Tag};
use crate::objects::Objects;
use crate::shadows::{Shadowed, Shadows};

#[derive(Default)]
pub struct Memory {
    pub objects: Objects,
    /// The starts of the objects that only the driver told of. Nobody says when they go away.
    foreign: FxHashSet<u64>,
    pub contexts: FxHashMap<Handle, Context>,
    /// Present with the check of definedness.
    pub shadows: Option<Shadows>,
    checks_races: bool,
}

impl Memory {
    pub fn new(checks: Checks) -> Memory {
        Memory { shadows: checks.uninit.then(Shadows::default), checks_races: checks.race, ..Memory::default() }
    }

    /// Sets the context up, unless that has been done.
    pub fn context(&mut self, device: &Device, handle: Handle) -> Result<&mut Context> {
        Ok(match self.contexts.entry(handle) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Context::new(device, &self.objects, self.shadows.as_ref(), self.checks_races)?)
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
        let own_stream = self.context(&device, owner)?.stream;
        allocation.mark_unwritten(&device, stream.map_or(own_stream, Stream::from))?;
        self.shadows.iter_mut().for_each(|shadows| shadows.insert(allocation.clone()));
        // Writing to the owner's directory waits for its own stream.
        let mut has_room = true;
        for (&handle, upkeep) in self.contexts.iter_mut().flat_map(|(handle, own)| Some((handle, own.upkeep.as_mut()?)))
        {
            has_room &= upkeep.directory.insert(&driver.enter(handle)?, allocation.granules(), allocation.shadow)?;
        }
        if !has_room {
            self.remove_shadow(driver, region.start);
        }
        Ok(has_room)
    }

    pub fn remove_shadow(&mut self, driver: &Driver, start: u64) {
        let Some(allocation) = self.shadows.as_mut().and_then(|shadows| shadows.remove(start)) else { return };
        for (&handle, upkeep) in self.contexts.iter_mut().flat_map(|(handle, own)| Some((handle, own.upkeep.as_mut()?)))
        {
            // A context that takes no copy runs no kernel either.
            let first = allocation.granules().start;
            _ = driver.enter(handle).and_then(|device| upkeep.directory.remove(&device, first, allocation.shadow));
        }
    }

    pub fn unseen_write(&mut self, driver: &Driver, write: &UnseenWrite, spared: &FxHashSet<u64>) -> Result<()> {
        let (Some(shadows), Some(context)) = (&mut self.shadows, self.contexts.get(&write.context)) else {
            return Ok(());
        };
        let (device, Some(upkeep)) = (driver.enter(write.context)?, &context.upkeep) else { return Ok(()) };
        let shared = write.range.as_ref().filter(|_| write.lasting).and_then(|range| shadows.holding(range.start));
        let Some(allocation) = shared else { return shadows.unseen_write(&device, upkeep, write, spared) };
        // Launches that are queued still read the shadow, while transfers no longer keep it up.
        allocation.define(&device, context.stream)?;
        let start = allocation.range.start;
        self.remove_shadow(driver, start);
        Ok(())
    }

    /// Notes which objects a launch may leave undefined bytes in.
    pub fn spoil(&mut self, kernel: &Kernel, launch: &Launch) {
        let Some(shadows) = &mut self.shadows else { return };
        if kernel.spoils.anything {
            return shadows.spoil_all();
        }
        for pointer in Kernel::pointers(&kernel.spoils.arguments, launch) {
            let tag = self.objects.resolve(pointer).unwrap_or_else(|| self.objects.guess(pointer));
            shadows.spoil(tag.lo);
        }
    }

    /// Appends what a kernel is told about an argument: its tag and, with shadows, the base of its object's or zero.
    pub fn describe(&self, launch: &Launch, pointer: u64, to: &mut Vec<u8>) {
        let tag = self.objects.resolve(pointer).unwrap_or_else(|| self.objects.guess(pointer));
        let upkeep = || self.contexts.get(&launch.module.context)?.upkeep.as_ref();
        let Some((shadows, upkeep)) = self.shadows.as_ref().and_then(|shadows| Some((shadows, upkeep()?))) else {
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
