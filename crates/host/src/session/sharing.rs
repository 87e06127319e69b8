//! Memory that devices or processes share.
//!
//! The CPU engine reports an access to another device's memory itself. A GPU only kills the kernel, so the session
//! remembers the last launch that was handed such memory, and names it if a kernel then dies.

use report::Finding;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Caller, Failure, Session, reach};
use crate::memory::State;
use crate::{AllocationKind, Barrier, Handle, Launch, LaunchId, Progress, wording};

/// `CUDA_ERROR_ILLEGAL_ADDRESS`.
const ILLEGAL_ADDRESS: u32 = 700;

#[derive(Default)]
pub(super) struct Peers {
    /// By context.
    devices: FxHashMap<Handle, u32>,
    /// Each context, with one whose memory it may use.
    open: FxHashSet<(Handle, Handle)>,
    /// A launch, and the start of an allocation that it was handed.
    suspect: Option<(LaunchId, u64, Barrier)>,
}

impl Peers {
    fn barrier(&self, context: Handle, peer: Handle) -> Option<Barrier> {
        let (device, owner) = (*self.devices.get(&context)?, *self.devices.get(&peer)?);
        (device != owner && !self.open.contains(&(context, peer))).then_some(Barrier {
            device,
            owner,
            needs_grant: false,
        })
    }

    pub fn context_closing(&mut self, context: Handle) {
        self.open.retain(|&(own, peer)| own != context && peer != context);
    }
}

impl Session {
    pub fn context_created(&mut self, context: Handle, device: u32) {
        self.peers.devices.insert(context, device);
        self.reorder(|order| order.context_created(context));
    }

    /// The kernels of `context` may now use the memory of `peer`, or no longer.
    pub fn peer_access(&mut self, context: Handle, peer: Handle, is_enabled: bool) {
        if is_enabled {
            self.peers.open.insert((context, peer));
            self.tell_engine(|engine| engine.memory_shared(Some(peer)));
        } else {
            self.peers.open.remove(&(context, peer));
        }
    }

    /// A pool's memory may now be used by another device.
    pub fn pool_opened(&mut self) {
        self.tell_engine(|engine| engine.memory_shared(None));
    }

    /// The driver has let go of another process's allocation, if one starts at `start`.
    pub fn import_closed(&mut self, start: u64, progress: Progress, caller: &dyn Caller) {
        let Some(record) = self.memory.get_mut(start) else { return };
        if record.state == State::Live && record.allocation.kind == AllocationKind::Imported {
            record.freed = Some(caller.stack());
            self.memory.release(start);
            self.tell_engine(|engine| engine.region_freed(start, progress));
            self.tell_engine(|engine| engine.region_removed(start));
        }
    }

    pub(super) fn look_for_other_devices(&mut self, launch: &Launch) {
        if self.options.synchronous || self.peers.devices.len() < 2 {
            return;
        }
        let found = reach::addresses(launch.arguments).find_map(|address| {
            let allocation = self.live(address).filter(|allocation| allocation.kind == AllocationKind::Device)?;
            Some((launch.id, allocation.start, self.peers.barrier(launch.module.context, allocation.context)?))
        });
        self.peers.suspect = found.or(self.peers.suspect);
    }

    /// Adds the suspect, if any, to the finding about a kernel's death.
    pub(super) fn with_suspect(&self, failure: &Failure, finding: Finding) -> Finding {
        match self.peers.suspect.filter(|_| failure.error.0 == ILLEGAL_ADDRESS) {
            Some((launch, start, barrier)) => wording::with_suspect(finding, launch, start, barrier, self.known()),
            None => finding,
        }
    }
}
