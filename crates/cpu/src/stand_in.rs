//! Definedness for work that the host does in a kernel's place, straight in the device's memory.

use std::ops::Range;

use definedness::Shadow;

use crate::transfer::Objects;
use crate::undefined::{Mark, OriginId, Side, Source};
use crate::{Device, check};

/// What a byte holds, as the host's side tells and is told. A byte that is partly written counts as written.
pub const DEFINED: u8 = 0;
const NEVER_WRITTEN: u8 = 1;
pub const COMPUTED: u8 = 2;

impl Device {
    pub fn has_undefined(&self, bytes: Range<u64>) -> bool {
        self.with_side(bytes, |side, _| side.shadow.first_undefined(side.in_host()).is_some()).unwrap_or(false)
    }

    /// Tells what each byte from `start` on holds. Bytes whose source has been reported count as defined.
    pub fn read_states(&self, start: u64, states: &mut [u8]) {
        states.fill(DEFINED);
        self.with_side(start..start + states.len() as u64, |side, _| {
            let (origins, Range { start, end }) = (self.state.origins.lock(), side.in_host());
            let mut next = start;
            while let Some(at) = side.shadow.first_undefined(next..end) {
                next = side.shadow.end_of_untouched(at..end).max(at + 1);
                let Mark { shadow, origin } = side.shadow.read(at, 1);
                states[at - start..next - start].fill(match shadow {
                    _ if origins.is_reported(origin.source()) => DEFINED,
                    Shadow { computed: 1.., .. } => COMPUTED,
                    Shadow { undefined: 0xFF, .. } => NEVER_WRITTEN,
                    _ => DEFINED,
                });
            }
        });
    }

    /// Where the undefined byte at `address` came from, for [`Device::write_states`].
    pub fn origin_of(&self, address: u64) -> u64 {
        let origin = self.with_side(address..address + 1, |side, objects| {
            let known = side.shadow.read(side.in_host().start, 1).origin;
            if known != OriginId::NONE {
                return known;
            }
            let (kind, start) = (check::kind_of_global(&self.state, objects.heap, &side.window), side.window.start);
            let source =
                Source::Memory { object: host::Object { kind, start, size: side.window.size }, load: [].into() };
            self.state.origins.lock().add(source, None, 0).at(address - start)
        });
        bytemuck::cast(origin.unwrap_or(OriginId::NONE))
    }

    /// Makes those of the bytes from `start` on undefined that `states` says are.
    pub fn write_states(&self, start: u64, states: &[u8], origin: u64) {
        self.with_side(start..start + states.len() as u64, |side, _| {
            for (at, &state) in side.in_host().zip(states).filter(|&(_, &state)| state != DEFINED) {
                let shadow = if state == COMPUTED { Shadow::COMPUTED } else { Shadow::UNWRITTEN };
                side.shadow.write(at, 1, Mark { shadow, origin: bytemuck::cast(origin) });
            }
            side.shadow.settle_now();
        });
    }

    /// `None` if the bytes always count as defined.
    pub(crate) fn with_side<T>(&self, bytes: Range<u64>, work: impl FnOnce(&Side, &Objects) -> T) -> Option<T> {
        let _idle = self.runner.lock();
        let (map, heap) = (self.state.map.read(), self.state.heap.lock());
        let objects = Objects { map: &map, heap: &heap };
        objects.side(bytes).map(|side| work(&side, &objects))
    }
}
