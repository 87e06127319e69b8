//! What a launch asks of the device heap, if its blocks ran side by side as on hardware.
//!
//! The engine runs a few blocks at a time, and each frees its memory before the next starts. So the most that a gang
//! has held stays *reserved* until so many later blocks have started that the device could not still hold its own.

use std::collections::BTreeMap;

use host::ThreadId;

use crate::run::{LANES, Mask};

#[derive(Clone, Copy, Default)]
struct Claim {
    held: u64,
    peak: u64,
    /// The lanes that have asked, and the most that one has asked for at a time.
    lanes: Mask,
    largest: u64,
}

#[derive(Default)]
pub struct Demand {
    /// How many blocks the device holds at once.
    resident: u64,
    /// The kernel holds freed blocks back, as the GPU engine's do, so a peak says nothing beyond one for each lane.
    delays_frees: bool,
    /// By block and gang.
    claims: BTreeMap<(u64, usize), Claim>,
    /// The blocks below it have made way.
    oldest: u64,
    /// Beyond what is held.
    reserved: u64,
}

impl Demand {
    pub fn new(resident: u64, delays_frees: bool) -> Demand {
        Demand { resident, delays_frees, ..Demand::default() }
    }

    /// Grants `bytes` if they and all that is reserved fit in `room`.
    pub fn take(&mut self, thread: ThreadId, bytes: u64, room: u64) -> bool {
        self.oldest = self.oldest.max((thread.block + 1).saturating_sub(self.resident));
        while let Some(old) =
            self.claims.first_entry().filter(|entry| entry.key().0 < self.oldest).map(|entry| entry.remove())
        {
            self.reserved -= self.spare(old);
        }
        let old = self.claims.get(&key(thread)).copied().unwrap_or_default();
        let (held, lanes) = (old.held.saturating_add(bytes), old.lanes | 1 << (thread.thread as usize % LANES));
        let new = Claim { held, peak: old.peak.max(held), lanes, largest: old.largest.max(bytes) };
        let reserved = self.reserved - self.spare(old) + self.spare(new);
        let fits = bytes.saturating_add(reserved) <= room;
        if fits {
            self.claims.insert(key(thread), new);
            self.reserved = reserved;
        }
        fits
    }

    /// For a block that this thread took in this launch.
    pub fn give_back(&mut self, thread: ThreadId, bytes: u64) {
        if let Some(&old) = self.claims.get(&key(thread)) {
            let new = Claim { held: old.held.saturating_sub(bytes), ..old };
            self.reserved = self.reserved - self.spare(old) + self.spare(new);
            self.claims.insert(key(thread), new);
        }
    }

    fn spare(&self, claim: Claim) -> u64 {
        let most =
            if self.delays_frees { claim.largest.saturating_mul(claim.lanes.count_ones().into()) } else { u64::MAX };
        claim.peak.min(most).saturating_sub(claim.held)
    }
}

fn key(thread: ThreadId) -> (u64, usize) {
    (thread.block, thread.thread as usize / LANES)
}
