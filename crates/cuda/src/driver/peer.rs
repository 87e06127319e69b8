//! Peer access. Every two devices can have it, as over NVLink.

use cpu::Seat;
use host::Handle;

use super::context::enter;
use super::{State, device};
use crate::abi::{Entry, In, Out, entries};
use crate::caller;
use crate::error::{
    INVALID_CONTEXT, INVALID_DEVICE, INVALID_VALUE, PEER_ACCESS_ALREADY_ENABLED, PEER_ACCESS_NOT_ENABLED,
    PEER_ACCESS_UNSUPPORTED, Result,
};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuDeviceCanAccessPeer =>
        |can: Out<i32>, device, peer| can.set((device::index(device)? != device::index(peer)?).into()),
    cuDeviceGetP2PAttribute => attribute,
    cuDeviceGetP2PAtomicCapabilities => |all: Out<u32>, _operations: In<u32>, count: u32, device, peer| {
        check_pair(device, peer)?;
        (0..count as usize).try_for_each(|index| all.at(index).set(EVERY_ATOMIC))
    },
    cuCtxEnablePeerAccess => enable,
    cuCtxDisablePeerAccess => disable,
];

/// All of `CUatomicOperationCapability`.
const EVERY_ATOMIC: u32 = 0x7f;

impl State {
    /// Where a context's kernels run.
    pub(super) fn seat(&self, context: Handle) -> Seat {
        let peers = self.contexts.get(&context).into_iter().flat_map(|own| &own.peers);
        Seat { device: self.device_of(context), peers: peers.fold(0, |all, &peer| all | 1 << self.device_of(peer)) }
    }
}

fn check_pair(device: i32, peer: i32) -> Result {
    let is_same = device::index(device)? == device::index(peer)?;
    if is_same { Err(caller::because(INVALID_DEVICE, "a device is not its own peer")) } else { Ok(()) }
}

/// By `CUdevice_P2PAttribute`: the link's rank; access, atomics and arrays; and whether only some atomics work.
fn attribute(value: Out<i32>, attribute: u32, device: i32, peer: i32) -> Result {
    check_pair(device, peer)?;
    value.set(match attribute {
        1 | 5 => 0,
        2..=4 => 1,
        _ => return Err(INVALID_VALUE),
    })
}

fn enable(peer: Handle, flags: u32) -> Result {
    let mut entered = enter()?;
    let theirs = entered.state.contexts.get(&peer).ok_or(INVALID_CONTEXT)?.device;
    let own = entered.context();
    if flags != 0 {
        Err(caller::because(INVALID_VALUE, "the flags must be zero"))
    } else if theirs == own.device {
        Err(caller::because(PEER_ACCESS_UNSUPPORTED, "both contexts are on one device"))
    } else if own.peers.contains(&peer) {
        Err(PEER_ACCESS_ALREADY_ENABLED)
    } else {
        own.peers.push(peer);
        Ok(())
    }
}

fn disable(peer: Handle) -> Result {
    let removed = enter()?.context().peers.extract_if(.., |own| *own == peer).count();
    if removed == 0 { Err(PEER_ACCESS_NOT_ENABLED) } else { Ok(()) }
}
