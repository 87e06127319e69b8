//! The host's marks on the regions of a pool. Its parts take the place of its allocation among the objects.

use std::ops::Range;

use host::{Handle, Part, PartState, Rows};

use crate::driver::{Driver, Result};
use crate::layout::Object;
use crate::memory::Memory;

impl Memory {
    pub fn divide(&mut self, driver: &Driver, start: u64, parts: &[Part]) {
        if let Some(whole) = self.objects.get(start) {
            self.divided.entry(start).or_insert(whole);
        }
        for part in parts {
            let flags = match part.state {
                PartState::Live => 0,
                PartState::Freed => Object::FREED,
                PartState::Vacant => Object::GAP | Object::FREED,
                PartState::Unmarked => Object::GAP,
            };
            self.add(Object { start: part.start, word: part.size | Object::PACKED | Object::PART | flags });
        }
        if let Some((first, last)) = parts.first().zip(parts.last()) {
            self.remove_kernels_regions(driver, first.start..last.start + last.size);
        }
    }

    /// Makes the object at `start` whole again, before it is freed.
    pub fn rejoin(&mut self, driver: &Driver, start: u64) {
        self.divided.remove(&start).inspect(|&whole| self.add(whole));
        if let Some(object) = self.objects.get(start).filter(|object| !object.is_freed()) {
            self.remove_kernels_regions(driver, start..object.end());
        }
    }

    fn remove_kernels_regions(&self, driver: &Driver, range: Range<u64>) {
        for (&handle, context) in self.contexts.iter().filter(|(_, context)| context.has_marks) {
            let Some(heap) = &context.heap else { continue };
            // A context that takes no copy runs no kernel either.
            _ = driver.enter(handle).and_then(|device| heap.remove_regions(&device, context.stream, &range));
        }
    }

    pub fn set_contents(&mut self, driver: &Driver, owner: Handle, range: Range<u64>, is_defined: bool) -> Result<()> {
        let Some(context) = self.contexts.get(&owner) else { return Ok(()) };
        let (Some(shadows), Some(upkeep)) = (self.shadows.get_mut(&context.ordinal), &context.upkeep) else {
            return Ok(());
        };
        let device = driver.enter(owner)?;
        if is_defined {
            upkeep.copy(&device, context.stream, None, Rows::linear(range))?;
        } else if shadows.holding(range.start).is_some() {
            shadows.spoil(range.start);
            upkeep.mark_unwritten(&device, context.stream, Rows::linear(range))?;
        }
        device.synchronize(context.stream)
    }
}
