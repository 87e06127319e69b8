//! Memory that devices or processes share.
//!
//! An importer's driver only knows the padded size of an allocation. So the exporter leaves the size that the program
//! asked for in the run's directory, under the name of the ticket.

use std::hash::BuildHasher;
use std::path::PathBuf;

use host::{Allocation, AllocationKind, Handle, Progress};
use rustc_hash::FxBuildHasher;

use super::stream::queue;
use super::{BACKEND, drain, mapping};
use crate::abi::{Call, Entry, In, Out, Ticket, entries, fetch};
use crate::caller::{self, Program};
use crate::error::Result;
use crate::process::{self, session};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuCtxEnablePeerAccess => |call, peer| peer_access(call, peer, true),
    cuCtxDisablePeerAccess => |call, peer| peer_access(call, peer, false),
    cuMemPoolSetAccess => open_pool,
    cuIpcGetMemHandle | cuMemPoolExportPointer => export,
    cuMemGetHandleForAddressRange => |call, _handle: usize, address| expose(call, address),
    cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2 => import,
    cuMemPoolImportPointer => |call, address, _pool: Handle, ticket| import(call, address, ticket),
    cuIpcCloseMemHandle => close,
];

fn peer_access(call: Call, peer: Handle, is_enabled: bool) -> Result {
    call.forward()?;
    let context = BACKEND.context();
    caller::quietly(|| session().peer_access(context, peer, is_enabled));
    Ok(())
}

fn open_pool(call: Call) -> Result {
    call.forward()?;
    if fetch(|count| BACKEND.cuDeviceGetCount(count))? > 1 {
        caller::quietly(|| session().pool_opened());
    }
    Ok(())
}

fn size_file(ticket: Ticket) -> Option<PathBuf> {
    Some(process::settings().run.as_ref()?.join(format!("shared-{:016x}", FxBuildHasher.hash_one(ticket))))
}

fn expose(call: Call, address: u64) -> Result {
    call.forward()?;
    let queue = queue(call, Handle(0));
    caller::quietly(|| session().exported(queue, address));
    Ok(())
}

fn export(call: Call, ticket: In<Ticket>, address: u64) -> Result {
    expose(call, address)?;
    let size = session().live(address).filter(|allocation| allocation.start == address).map(|own| own.size);
    // Without it, the importer's bounds take in the padding.
    _ = size.zip(size_file(ticket.get()?)).map(|(size, file)| std::fs::write(file, size.to_string()));
    Ok(())
}

fn import(call: Call, address: Out<u64>, ticket: Ticket) -> Result {
    call.forward()?;
    let (start, context) = (address.get()?, BACKEND.context());
    match size_file(ticket).and_then(|file| std::fs::read_to_string(file).ok()?.parse().ok()) {
        Some(size) => {
            let allocation = Allocation { start, size, padding: 0, kind: AllocationKind::Imported, context };
            let mut session = session();
            if session.live(start) != Some(&allocation) {
                session.allocated(allocation, None, &Program);
            }
            Ok(())
        }
        None => mapping::range(start).and_then(|(start, size)| mapping::mapped(start, size)),
    }
}

/// Memory that has been opened several times stays until it has been closed as often.
fn close(call: Call, address: u64) -> Result {
    let (start, size) = mapping::range(address).unwrap_or_default();
    let progress = caller::quietly(drain).unwrap_or(Progress::Running);
    call.forward()?;
    if caller::quietly(|| mapping::range(address)).is_err() {
        let mut session = session();
        session.import_closed(address, progress, &Program);
        session.unmapped(start..start.saturating_add(size));
    }
    Ok(())
}
