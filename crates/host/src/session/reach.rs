//! Which allocations an unchecked kernel cannot reach.
//!
//! What such a kernel may have written counts as defined. A client like PyTorch runs them all the time, so if each
//! reached everything, no array would stay undefined until a checked kernel reads it. But a kernel can only reach an
//! array whose address the device has been told. A pool's array is *unknown* to the device from its allocation until:
//! - a launch has an argument that points into it or near it;
//! - a launch has an argument that points into memory of any other sort, through which the host may pass addresses;
//! - the host copies anything to the device, or queues work that cannot be looked into.

use super::Session;
use crate::memory::State;

/// Smaller arguments are numbers.
const LOWEST_ADDRESS: u64 = 1 << 32;

impl Session {
    /// The allocation that has just been made at `start` is one of a pool's arrays.
    pub fn pooled(&mut self, start: u64) {
        if let Some(record) = self.memory.get_mut(start) {
            record.is_pooled = true;
            self.unknown_to_device.extend(self.options.checks.uninit.then_some(start));
        }
    }

    /// Whether the address is in or near one of a pool's arrays, live or freed.
    pub fn is_in_pool(&self, address: u64) -> bool {
        self.memory.nearest(address).is_some_and(|record| record.is_pooled)
    }

    /// Whether it is worth finding the arguments of an unchecked kernel.
    pub fn may_spare_arrays(&self) -> bool {
        !self.unknown_to_device.is_empty()
    }

    /// The device is given these arguments of a kernel.
    pub(super) fn make_known(&mut self, arguments: &[u8]) {
        for address in addresses(arguments) {
            if self.unknown_to_device.is_empty() {
                return;
            }
            match self.memory.nearest(address).filter(|record| record.state == State::Live) {
                Some(record) if record.is_pooled => _ = self.unknown_to_device.remove(&record.allocation.start),
                Some(_) => self.unknown_to_device.clear(),
                None => {}
            }
        }
    }
}

/// The words of a kernel's arguments that may be pointers.
pub(super) fn addresses(arguments: &[u8]) -> impl Iterator<Item = u64> {
    arguments.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).filter(|&word| word >= LOWEST_ADDRESS)
}
