//! Advice on where managed memory should live, and prefetches. They change nothing here, and are only remembered.

use std::ops::Range;

use super::context::enter;
use super::memory::Kind;
use super::{census, device, pointer, state, stream};
use crate::abi::{self, Argument, Call, Entry, In, Out, Words, entries, id};
use crate::caller;
use crate::error::{INVALID_VALUE, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemAdvise | cuMemAdvise_v2 => advise,
    cuMemPrefetchAsync | cuMemPrefetchAsync_v2 => prefetch,
    cuMemPrefetchBatchAsync | cuMemDiscardAndPrefetchBatchAsync => prefetch_all,
    cuMemDiscardBatchAsync => |starts: In<u64>, sizes: In<u64>, count: usize, _flags: u64, stream| {
        stream::check(stream)?;
        (0..count).try_for_each(|index| managed(starts.at(index).get()?, sizes.at(index).get()?).map(drop))
    },
    cuMemRangeGetAttribute => attribute,
    cuMemRangeGetAttributes => |outs: In<Out<i32>>, sizes: In<u64>, which: In<u32>, count: usize, address, size| {
        let answer = |at| attribute(outs.at(at).get()?, sizes.at(at).get()?, which.at(at).get()?, address, size);
        (0..count).try_for_each(answer)
    },
];

/// `CU_DEVICE_CPU` and `CU_DEVICE_INVALID`. The latter also stands for advice that is not set.
const HOST: i32 = -1;
const NONE: i32 = -2;
/// `CUmemLocationType`.
const NOWHERE: i32 = 0;
const ON_DEVICE: i32 = 1;
const ON_HOST: i32 = 2;
/// Advice holds for whole pages.
const PAGE: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Topic {
    ReadMostly,
    Preferred,
    AccessedBy(i32),
    Prefetched,
}

/// What was last said of some pages. Later notes override earlier ones.
pub(super) struct Note {
    pages: Range<u64>,
    topic: Topic,
    value: i32,
}

/// A device's number or [`HOST`]. Newer calls give it as a `CUmemLocation`.
struct Location(i32);

impl Argument for Location {
    fn decode(words: &mut Words) -> Result<Self> {
        match words.id() {
            id::cuMemAdvise | id::cuMemPrefetchAsync => words.take().map(Self),
            _ => words.take::<abi::Location>().map(Self::from),
        }
    }
}

impl From<abi::Location> for Location {
    fn from(location: abi::Location) -> Self {
        Self(location.device().unwrap_or(HOST))
    }
}

/// The start of the managed allocation that holds the range, and the range's pages.
pub(super) fn managed(address: u64, size: u64) -> Result<(u64, Range<u64>)> {
    enter()?;
    let refuse = |reason| Err(caller::because(INVALID_VALUE, reason));
    match pointer::find(address).ok().filter(|block| block.kind == Kind::Managed) {
        None => refuse("this is not managed memory"),
        Some(block) if size > block.start + block.size - address => {
            refuse("the range goes past the end of the allocation")
        }
        Some(_) if size == 0 => refuse("the range is empty"),
        Some(block) => Ok((block.start, address / PAGE..(address + size).div_ceil(PAGE))),
    }
}

fn note(address: u64, size: u64, topic: Topic, value: i32) -> Result {
    let ((start, pages), mut state) = (managed(address, size)?, state());
    let notes = state.advice.entry(start).or_default();
    notes.retain(|old| old.topic != topic || old.pages.start < pages.start || old.pages.end > pages.end);
    notes.push(Note { pages, topic, value });
    Ok(())
}

fn prefetch(address: u64, size: u64, Location(to): Location) -> Result {
    if to != HOST {
        device::check(to)?;
    }
    note(address, size, Topic::Prefetched, to)
}

/// Each location holds from the range whose number is beside it in `firsts`, up to the next one's.
fn prefetch_all(
    call: Call,
    starts: In<u64>,
    sizes: In<u64>,
    count: usize,
    locations: In<abi::Location>,
    firsts: In<usize>,
    location_count: usize,
) -> Result {
    stream::check(host::Handle(call.word(7)))?;
    let firsts: Vec<usize> = (0..location_count).map(|index| firsts.at(index).get()).collect::<Result<_>>()?;
    (0..count).try_for_each(|index| {
        let location = locations.at(firsts.iter().rposition(|&first| first <= index).ok_or(INVALID_VALUE)?).get()?;
        prefetch(starts.at(index).get()?, sizes.at(index).get()?, location.into())
    })
}

/// Each odd `CUmem_advise` sets something, and the next one unsets it.
fn advise(address: u64, size: u64, advice: u32, Location(location): Location) -> Result {
    let (topic, value) = match advice {
        1 | 2 => (Topic::ReadMostly, 1),
        3 | 4 => (Topic::Preferred, location),
        5 | 6 => (Topic::AccessedBy(location), location),
        _ => return Err(caller::because(INVALID_VALUE, "there is no such advice")),
    };
    note(address, size, topic, if advice % 2 == 1 { value } else { NONE })
}

fn attribute(out: Out<i32>, room: u64, attribute: u32, address: u64, size: u64) -> Result {
    let ((start, pages), state) = (managed(address, size)?, state());
    let notes = state.advice.get(&start).map_or(&[][..], Vec::as_slice);
    // The value on which all the pages agree. It can only change where a note begins or ends.
    let common = |topic| {
        let at = |page| {
            notes.iter().rfind(|note| note.topic == topic && note.pages.contains(&page)).map_or(NONE, |note| note.value)
        };
        let mut edges =
            notes.iter().flat_map(|note| [note.pages.start, note.pages.end]).filter(|page| pages.contains(page));
        if edges.all(|page| at(page) == at(pages.start)) { at(pages.start) } else { NONE }
    };
    let sort = |location| match location {
        NONE => NOWHERE,
        HOST => ON_HOST,
        _ => ON_DEVICE,
    };
    let values = match attribute {
        _ if room == 0 || !room.is_multiple_of(4) => return Err(INVALID_VALUE),
        1 => vec![common(Topic::ReadMostly).max(0)],
        2 | 6 => vec![common(Topic::Preferred)],
        3 => {
            let everyone = (0..census::count() as i32).chain([HOST]);
            everyone.filter(|&location| common(Topic::AccessedBy(location)) != NONE).collect()
        }
        4 | 8 => vec![common(Topic::Prefetched)],
        5 => vec![sort(common(Topic::Preferred))],
        7 => vec![sort(common(Topic::Prefetched))],
        _ => return Err(INVALID_VALUE),
    };
    (0..room as usize / 4).try_for_each(|index| out.at(index).set(values.get(index).copied().unwrap_or(NONE)))
}
