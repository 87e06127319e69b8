//! Memory and events that processes share.
//!
//! Shared memory is an anonymous file. The program passes its descriptor on itself, or else a ticket, with which the
//! importer opens the exporter's descriptor under `/proc`. Work is done inside its call, so an event has nothing to
//! tell another process, and the importer gets one of its own.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use host::{DriverError, Handle};
use rustc_hash::FxHashMap;

use super::context::enter;
use super::memory::{self, Block, Kind};
use super::pool::Pool;
use super::stream::{self, DISABLE_TIMING, INTERPROCESS};
use super::{DEVICE, census, device, invalid, state};
use crate::abi::{Entry, Location, Out, Placement, Ticket, entries};
use crate::caller;
use crate::error::{INVALID_CONTEXT, INVALID_HANDLE, NOT_SUPPORTED, OPERATING_SYSTEM, OUT_OF_MEMORY, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuIpcGetMemHandle => |ticket, address| export(ticket, address, false),
    cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2 => |address, ticket| import(address, ticket, None),
    cuIpcCloseMemHandle => close,
    cuIpcGetEventHandle => export_event,
    cuIpcOpenEventHandle => import_event,
    cuMemPoolExportToShareableHandle => |descriptor, pool, kind| {
        let placement = state().pool(pool)?.placement;
        hand_out(descriptor, &labelled_file(0, placement, Some(pool))?, placement, kind)
    },
    cuMemPoolImportFromShareableHandle => |pool: Out<Handle>, descriptor, kind| {
        let Taken { placement, pool: identity, .. } = take_in(descriptor, kind)?;
        let identity = identity.ok_or_else(|| invalid("the descriptor is not a pool's"))?;
        pool.set(state().add_pool(Pool::new(placement, Some(identity))))
    },
    cuMemPoolExportPointer => |ticket, address| export(ticket, address, true),
    cuMemPoolImportPointer => |address, pool, ticket| {
        let identity = state().pool(pool)?.imported.ok_or_else(|| invalid("the pool was not imported"))?;
        import(address, ticket, Some((pool, identity)))
    },
];

/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`.
const DESCRIPTOR: u32 = 1;
/// The first word of a ticket or a label.
const MEMORY: u64 = u64::from_le_bytes(*b"wg-alloc");
const EVENT: u64 = u64::from_le_bytes(*b"wg-event");
const LABEL: u64 = u64::from_le_bytes(*b"wg-label");
const LABEL_SIZE: usize = 24;
/// In a label, for memory that is on no device.
const NO_SLOT: u64 = u64::MAX;

/// Both by the start of a block.
#[derive(Default)]
pub(super) struct Shares {
    exported: FxHashMap<u64, (File, Ticket)>,
    /// With how often each has been opened.
    imported: FxHashMap<u64, (Ticket, u32)>,
}

impl Shares {
    pub fn forget(&mut self, start: u64) {
        self.exported.remove(&start);
        self.imported.remove(&start);
    }
}

/// What [`take_in`] finds.
pub(super) struct Taken {
    pub file: File,
    pub placement: Placement,
    pub size: u64,
    /// The identity of a pool, whose file holds nothing.
    pool: Option<u64>,
}

/// Names one of this process's pools to all processes. It is zero for none.
fn identity(pool: Option<Handle>) -> u64 {
    pool.map_or(0, |pool| u64::from(std::process::id()) << 40 | pool.0 as u64)
}

fn refused(error: std::io::Error) -> DriverError {
    caller::because(OPERATING_SYSTEM, error.to_string())
}

fn new_file() -> Result<File> {
    // SAFETY: the name is a C string.
    own(unsafe { libc::memfd_create(c"warpgrind".as_ptr(), libc::MFD_CLOEXEC) })
}

/// Takes the result of a call that makes a descriptor.
fn own(descriptor: i32) -> Result<File> {
    if descriptor < 0 {
        return Err(refused(std::io::Error::last_os_error()));
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

pub(super) fn check_handle_types(types: u32) -> Result {
    let reason = "the device shares memory only through POSIX file descriptors";
    if types & !DESCRIPTOR == 0 { Ok(()) } else { Err(caller::because(NOT_SUPPORTED, reason)) }
}

/// A file of `size` zeros, followed by a label that tells an importer where they lie.
pub(super) fn labelled_file(size: u64, placement: Placement, pool: Option<Handle>) -> Result<File> {
    let slot = placement.location.device().map_or(NO_SLOT, |device| census::slot(device as usize) as u64);
    let file = new_file()?;
    file.write_all_at([LABEL, slot, identity(pool)].map(u64::to_le_bytes).as_flattened(), size)
        .or(Err(OUT_OF_MEMORY))?;
    Ok(file)
}

/// Gives the program a descriptor of a labelled file.
pub(super) fn hand_out(descriptor: Out<i32>, file: &File, placement: Placement, kind: u32) -> Result {
    if kind != DESCRIPTOR || placement.handle_types & kind == 0 {
        return Err(invalid("the memory's properties do not ask for handles of this type"));
    }
    descriptor.get()?;
    descriptor.set(file.try_clone().map_err(refused)?.into_raw_fd())
}

/// Reads a descriptor from [`hand_out`], which stays the program's.
pub(super) fn take_in(descriptor: i32, kind: u32) -> Result<Taken> {
    device::started().and(check_handle_types(kind))?;
    let read = || {
        // SAFETY: the kernel checks the descriptor.
        let file = own(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) }).ok()?;
        let (size, mut label) = (file.metadata().ok()?.len().checked_sub(LABEL_SIZE as u64)?, [[0; 8]; 3]);
        file.read_exact_at(label.as_flattened_mut(), size).ok()?;
        let [mark, slot, pool] = label.map(u64::from_le_bytes);
        (mark == LABEL).then_some((file, slot, size, pool))
    };
    let (file, slot, size, pool) = read().ok_or_else(|| invalid("the descriptor is not one that CUDA has exported"))?;
    let location = if slot == NO_SLOT { Location::ON_HOST } else { Location::of_device(local_device(slot)) };
    let placement = Placement { kind: Placement::PINNED, handle_types: DESCRIPTOR, location };
    Ok(Taken { file, placement, size, pool: (pool != 0).then_some(pool) })
}

/// Memory of a device that this process does not see counts as the first one's.
fn local_device(slot: u64) -> usize {
    census::device_in(slot as usize).unwrap_or(0)
}

fn export(out: Out<Ticket>, address: u64, is_of_pool: bool) -> Result {
    let mut state = enter()?.state;
    let block = state.block(address).filter(|block| block.kind == Kind::Device && block.pool.is_some() == is_of_pool);
    let block = block.filter(|block| !is_of_pool || state.handle_types(block, address) != 0).ok_or_else(|| {
        invalid(if is_of_pool {
            "this is not memory of a pool for export"
        } else {
            "this is not memory from `cudaMalloc`"
        })
    })?;
    if let Some((_, ticket)) = state.shares.exported.get(&block.start) {
        return out.set(*ticket);
    }
    let file = new_file()?;
    let (process, descriptor) = (std::process::id().into(), file.as_raw_fd() as u64);
    let (inode, slot) = (file.metadata().map_err(refused)?.ino(), census::slot(block.device) as u64);
    let ticket =
        Ticket([MEMORY, process, descriptor, inode, block.size, slot, identity(block.pool), block.id.0 as u64]);
    DEVICE.export(block.start, &file).then_some(()).ok_or(OUT_OF_MEMORY)?;
    state.shares.exported.insert(block.start, (file, ticket));
    out.set(ticket)
}

fn check_foreign(process: u64) -> Result {
    let reason = "a handle cannot be opened in the process that made it";
    if process == u64::from(std::process::id()) { Err(caller::because(INVALID_CONTEXT, reason)) } else { Ok(()) }
}

/// Any device reaches the result, as it would once peer access has been enabled lazily.
fn import(address: Out<u64>, ticket: Ticket, pool: Option<(Handle, u64)>) -> Result {
    let (mut entered, Ticket([mark, process, descriptor, inode, size, slot, identity, _])) = (enter()?, ticket);
    if mark != MEMORY || identity != pool.map_or(0, |(_, identity)| identity) {
        return Err(invalid("the bytes are not those of a handle for this call, or for this pool"));
    }
    let pool = pool.map(|(pool, _)| pool);
    pool.map_or_else(|| check_foreign(process), |_| Ok(()))?;
    let mut opened = entered.state.shares.imported.iter_mut().filter(|_| pool.is_none());
    if let Some((&start, (_, count))) = opened.find(|(_, (known, _))| *known == ticket) {
        *count += 1;
        return address.set(start);
    }
    let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}")).ok();
    let file = file.filter(|file| file.metadata().is_ok_and(|found| found.ino() == inode && found.len() >= size));
    let file = file.ok_or_else(|| {
        caller::because(
            INVALID_HANDLE,
            format!("process {process} has freed the memory or ended, or is another user's"),
        )
    })?;
    let start = DEVICE.import(&file, size).ok_or(OUT_OF_MEMORY)?;
    let block = entered.state.new_block(start..start + size, Kind::Imported, entered.handle);
    entered.state.add(Block { pool, device: local_device(slot), ..block });
    entered.state.shares.imported.insert(start, (ticket, 1));
    address.set(start)
}

fn close(address: u64) -> Result {
    let mut state = enter()?.state;
    let is_opened = state.blocks.get(&address).is_some_and(|block| block.pool.is_none());
    let Some((_, count)) = state.shares.imported.get_mut(&address).filter(|_| is_opened) else {
        return Err(invalid("the pointer is not one that `cudaIpcOpenMemHandle` gave, or has been closed"));
    };
    *count -= 1;
    let is_last = *count == 0;
    drop(state);
    if is_last { memory::free(address, |_| true) } else { Ok(()) }
}

fn export_event(out: Out<Ticket>, event: Handle) -> Result {
    if enter()?.event(event)?.flags & INTERPROCESS == 0 {
        return Err(caller::because(INVALID_HANDLE, "the event was created without `cudaEventInterprocess`"));
    }
    out.set(Ticket([EVENT, std::process::id().into(), event.0 as u64, 0, 0, 0, 0, 0]))
}

fn import_event(event: Out<Handle>, Ticket([mark, process, ..]): Ticket) -> Result {
    if mark != EVENT {
        return Err(invalid("the bytes are not those of an event's handle"));
    }
    check_foreign(process)?;
    stream::create_event(event, INTERPROCESS | DISABLE_TIMING)
}
