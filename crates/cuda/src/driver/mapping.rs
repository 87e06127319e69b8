//! Virtual memory management, on the host's own: a reservation is a range of its addresses, and physical memory is an
//! anonymous file. Accessible mappings that touch are one object to the device, whose bytes always count as defined.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use cpu::DeviceSet;
use host::{Handle, MOST_DEVICES};
use rustc_hash::FxHashMap;

use super::memory::{self, Block, Kind};
use super::{DEVICE, State, device, invalid, ipc, state};
use crate::abi::{Entry, Grant, In, Location, Out, Placement, entries};
use crate::error::{OUT_OF_MEMORY, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemGetAllocationGranularity => |bytes: Out<u64>| device::started().and_then(|()| bytes.set(GRANULE)),
    cuMemAddressReserve => reserve,
    cuMemAddressFree => unreserve,
    cuMemCreate => create,
    cuMemRelease => release,
    cuMemRetainAllocationHandle => retain,
    cuMemGetAllocationPropertiesFromHandle =>
        |out: Out<Properties>, handle| out.set(state().mappings.physical(handle)?.properties),
    cuMemMap => map,
    cuMemUnmap => unmap,
    cuMemSetAccess => set_access,
    cuMemGetAccess => access,
    cuMemExportToShareableHandle => |descriptor, handle, kind| {
        let memory = state().mappings.physical(handle)?;
        ipc::hand_out(descriptor, &memory.file, memory.properties.placement, kind)
    },
    cuMemImportFromShareableHandle => |out, descriptor, kind| {
        let ipc::Taken { file, placement, size, .. } = ipc::take_in(descriptor, kind)?;
        granules(0, size)?;
        adopt(out, file, size, Properties { placement, rest: [0; 2] })
    },
];

const GRANULE: u64 = 2 << 20;
const ROOM_TO_GROW: u64 = 1 << 30;

/// `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    placement: Placement,
    rest: [u64; 2],
}

#[derive(Default)]
pub(super) struct Mappings {
    /// The ranges that have been taken from the host.
    arenas: Vec<Range<u64>>,
    /// The end of each, by its start.
    reserved: BTreeMap<u64, u64>,
    /// With the number of references that the program holds.
    physical: FxHashMap<Handle, (Arc<Physical>, u64)>,
    mapped: BTreeMap<u64, Mapping>,
}

struct Physical {
    handle: Handle,
    file: File,
    size: u64,
    properties: Properties,
}

struct Mapping {
    end: u64,
    memory: Arc<Physical>,
    /// Each device's `CUmemAccess_flags`.
    access: [u8; MOST_DEVICES],
}

impl Mapping {
    fn granted(&self) -> DeviceSet {
        self.access.iter().rev().fold(0, |all, &flags| all << 1 | DeviceSet::from(flags != 0))
    }
}

impl State {
    /// The sorts of handle as which the memory at an address of a block can be exported.
    pub(super) fn handle_types(&mut self, block: &Block, address: u64) -> u32 {
        let placement = match block.pool {
            Some(pool) => self.pool(pool).map(|pool| pool.placement),
            None => self.mappings.at(address).map(|mapping| mapping.memory.properties.placement),
        };
        placement.map_or(0, |placement| placement.handle_types)
    }
}

fn granules(start: u64, size: u64) -> Result<Range<u64>> {
    let end = start.checked_add(size).filter(|_| size != 0 && (start | size).is_multiple_of(GRANULE));
    end.map(|end| start..end).ok_or_else(|| invalid("addresses and sizes must be multiples of the granularity, 2 MiB"))
}

impl Mappings {
    fn physical(&self, handle: Handle) -> Result<Arc<Physical>> {
        let found = self.physical.get(&handle).map(|(memory, _)| memory.clone());
        found.ok_or_else(|| invalid("the handle was never created, or has been released"))
    }

    fn at(&self, address: u64) -> Result<&Mapping> {
        let below = self.mapped.range(..=address).next_back().map(|(_, mapping)| mapping);
        below.filter(|mapping| address < mapping.end).ok_or_else(|| invalid("nothing is mapped at this address"))
    }

    fn overlaps(&self, range: &Range<u64>) -> bool {
        self.mapped.range(..range.end).next_back().is_some_and(|(_, mapping)| mapping.end > range.start)
    }

    /// The starts of the mappings that make up exactly this range.
    fn covering(&self, range: &Range<u64>) -> Result<Vec<u64>> {
        let inside = self.mapped.range(range.clone());
        let end = inside.clone().try_fold(range.start, |next, (&start, own)| (start == next).then_some(own.end));
        if end == Some(range.end) {
            Ok(inside.map(|(&start, _)| start).collect())
        } else {
            Err(invalid("the range is not made of whole mappings"))
        }
    }

    fn accessible(&self) -> Vec<Range<u64>> {
        let mut runs: Vec<Range<u64>> = Vec::new();
        for (&start, mapping) in self.mapped.iter().filter(|(_, mapping)| mapping.granted() != 0) {
            match runs.last_mut().filter(|last| last.end == start) {
                Some(last) => last.end = mapping.end,
                None => runs.push(start..mapping.end),
            }
        }
        runs
    }
}

/// Changes the mappings of a range, and then tells the device which objects there are.
fn change(range: &Range<u64>, edit: impl Fn(&mut BTreeMap<u64, Mapping>, u64)) -> Result {
    device::started()?;
    let mut state = state();
    let before = state.mappings.accessible();
    state.mappings.covering(range)?.into_iter().for_each(|start| edit(&mut state.mappings.mapped, start));
    let after = state.mappings.accessible();
    for gone in before.iter().filter(|run| !after.contains(run)) {
        state.block(gone.start).into_iter().for_each(|block| state.remove(block));
    }
    for run in after {
        let granted = state.mappings.mapped.range(run.clone()).fold(0, |all, (_, mapping)| all | mapping.granted());
        let device = state.mappings.at(run.start)?.memory.properties.placement.location.device().unwrap_or(0) as usize;
        if !before.contains(&run) {
            // SAFETY: the range stays mapped until this function has taken it from the device again.
            unsafe { DEVICE.register(run.start, run.end - run.start) };
            let block = Block { device, ..state.new_block(run.clone(), Kind::Mapped, Handle(0)) };
            state.add(block);
        }
        memory::settle(run.start, device, Some(granted));
    }
    Ok(())
}

/// Puts a file, or else nothing accessible, at some addresses that a reservation holds; or at any, for an empty start.
///
/// # Safety
/// The device has no object in the range.
unsafe fn place(start: u64, size: u64, file: Option<(&File, u64)>) -> Result<u64> {
    let fixed = if start == 0 { 0 } else { libc::MAP_FIXED };
    let (rights, flags, descriptor, offset) = match file {
        Some((file, offset)) => (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd(), offset),
        None => (libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1, 0),
    };
    // SAFETY: the caller's promise, and nothing else uses a reservation's addresses.
    let placed =
        unsafe { libc::mmap(start as *mut _, size as usize, rights, flags | fixed, descriptor, offset as i64) };
    if placed == libc::MAP_FAILED { Err(OUT_OF_MEMORY) } else { Ok(placed as u64) }
}

/// A reservation has a gap on both sides. Programs grow one by asking for the addresses behind it, and get them.
fn reserve(out: Out<u64>, size: u64, alignment: u64, wanted: u64) -> Result {
    let (wanted, alignment, mappings) = (granules(wanted, size)?, alignment.max(GRANULE), &mut state().mappings);
    let is_ours = mappings.arenas.iter().any(|arena| arena.contains(&wanted.start) && arena.contains(&wanted.end));
    let is_free = mappings.reserved.range(..wanted.end).next_back().is_none_or(|(_, &end)| end <= wanted.start);
    let mut start = wanted.start;
    if !(is_ours && is_free && start.is_multiple_of(alignment)) {
        let padded = size.saturating_add(alignment.saturating_mul(2)).saturating_add(ROOM_TO_GROW);
        // SAFETY: the host chooses the addresses.
        let arena = unsafe { place(0, padded, None) }?;
        start = (arena + alignment).next_multiple_of(alignment);
        mappings.arenas.push(start..arena + padded);
    }
    mappings.reserved.insert(start, start + size);
    out.set(start)
}

/// The host keeps the addresses, so that a stale pointer never hits anything else.
fn unreserve(start: u64, size: u64) -> Result {
    let (range, mappings) = (granules(start, size)?, &mut state().mappings);
    if mappings.reserved.get(&start) != Some(&range.end) || mappings.overlaps(&range) {
        return Err(invalid("the range must be one whole reservation, with nothing mapped in it"));
    }
    mappings.reserved.remove(&start);
    Ok(())
}

fn create(out: Out<Handle>, size: u64, properties: In<Properties>) -> Result {
    let (_, properties) = (granules(0, size)?, properties.get()?);
    properties.placement.location.device().map_or_else(device::started, device::check)?;
    ipc::check_handle_types(properties.placement.handle_types)?;
    if size > memory::total() {
        return Err(OUT_OF_MEMORY);
    }
    adopt(out, ipc::labelled_file(size, properties.placement, None)?, size, properties)
}

fn adopt(out: Out<Handle>, file: File, size: u64, properties: Properties) -> Result {
    let mut state = state();
    let handle = state.new_handle();
    state.mappings.physical.insert(handle, (Arc::new(Physical { handle, file, size, properties }), 1));
    out.set(handle)
}

fn release(handle: Handle) -> Result {
    let mappings = &mut state().mappings;
    mappings.physical(handle)?;
    mappings.physical.entry(handle).and_modify(|(_, references)| *references -= 1);
    mappings.physical.retain(|_, (_, references)| *references > 0);
    Ok(())
}

fn retain(out: Out<Handle>, address: u64) -> Result {
    let mappings = &mut state().mappings;
    let memory = mappings.at(address)?.memory.clone();
    out.set(memory.handle)?;
    mappings.physical.entry(memory.handle).or_insert((memory, 0)).1 += 1;
    Ok(())
}

fn map(start: u64, size: u64, offset: u64, handle: Handle) -> Result {
    let (range, mappings) = (granules(start, size)?, &mut state().mappings);
    let memory = mappings.physical(handle)?;
    if granules(offset, size)?.end > memory.size {
        return Err(invalid("the mapping is larger than the memory that the handle names"));
    }
    if mappings.reserved.range(..=start).next_back().is_none_or(|(_, &end)| end < range.end)
        || mappings.overlaps(&range)
    {
        return Err(invalid("the range must lie in a reservation, and not be mapped yet"));
    }
    // SAFETY: nothing is mapped there, so the device has no object there.
    unsafe { place(start, size, Some((&memory.file, offset))) }?;
    mappings.mapped.insert(start, Mapping { end: range.end, memory, access: [0; MOST_DEVICES] });
    Ok(())
}

fn unmap(start: u64, size: u64) -> Result {
    change(&granules(start, size)?, |mapped, start| drop(mapped.remove(&start)))?;
    // SAFETY: the device has just lost its objects there.
    unsafe { place(start, size, None) }.map(drop)
}

fn set_access(start: u64, size: u64, grants: In<Grant>, count: usize) -> Result {
    (0..count).try_for_each(|index| {
        let Grant { location, flags } = grants.at(index).get()?;
        let Some(device) = location.device().map(device::index).transpose()? else { return Ok(()) };
        change(&granules(start, size)?, |mapped, start| {
            mapped.entry(start).and_modify(|own| own.access[device] = flags as u8);
        })
    })
}

fn access(flags: Out<u64>, location: In<Location>, address: u64) -> Result {
    let device = location.get()?.device().map(device::index).transpose()?;
    let all = state().mappings.at(address)?.access;
    flags.set(device.map_or(0, |device| all[device].into()))
}
