//! The race check: what the host keeps for it in one context. [`crate::rewrite`] adds the calls, and `device/races.h`
//! judges.
//!
//! Two accesses race if they touch a byte, one writes, they are not both strong, and nothing orders them (PTX ISA,
//! "Memory Consistency Model"). The device keeps, for each recently touched word, the last store and two readers. Each
//! such *record* names its work, its thread, and how many barriers that thread had passed. That is enough to judge a
//! pair with no further state:
//!
//! - Threads of a block are unordered if they have passed equally many block barriers and, within a warp, equally many
//!   of the warp barriers that hold both. Threads of different blocks always are, and launches are if the host says so.
//! - Fences and atomics are not followed. A pair is let off if the code has a release after one access and a strong
//!   read before the other.
//!
//! A finding thus rests on two accesses that really happened, and on nothing that could be stale. So records may be
//! lost at will: to a collision in the table, to a simultaneous update, or to an analysis that judges an access not
//! worth watching. Each of these can only hide a race.

mod alias;
mod faults;
mod gaps;
pub mod layout;
mod marker;
mod privacy;
mod table;
mod variants;
mod works;

use std::mem::offset_of;

use host::{Footprint, Launch, Transfer, WorkId};

use self::gaps::{Gap, Gaps};
use self::layout::{History, NO_REPLAYS, Start, WORK_BITS, clock};
use self::marker::Marker;
pub use self::privacy::{Atom, Formula, Group};
use self::table::Table;
pub use self::variants::Variants;
use self::works::{HORIZON, Work, Works};
use crate::Error;
use crate::driver::{self, Device, Stream};
use crate::layout::{State, Tally};
use crate::objects::Objects;

/// 64 MiB of global memory, and as much shared memory as the largest devices have.
const MOST_GLOBAL_BITS: u32 = 24;
const MOST_SHARED_BITS: u32 = 23;
/// The tables are cleared this often, long before the low bits of a work's number come round.
const ERA_BITS: u32 = WORK_BITS - 2;

/// What the launches of a module's kernels need.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Needs {
    pub module: u32,
    pub global: bool,
    /// The size of the shared variables, if any shared memory is watched.
    pub shared: Option<u64>,
    pub groups: Vec<Group>,
    /// The offsets of the arguments that it writes through.
    pub written_arguments: Vec<usize>,
}

pub struct Races {
    stream: Stream,
    /// The address of the [`State`].
    state: u64,
    global: Table,
    shared: Table,
    era: u32,
    /// The first and last launch that went into a graph, and what the latest run of a graph added to their numbers.
    captured: Option<(WorkId, WorkId)>,
    replays: u32,
    pub works: Works,
    marker: Option<Marker>,
    pub gaps: Gaps,
    /// Those that wait for their launch to end, so that its layout is complete.
    aliases: Vec<Tally>,
}

impl Races {
    pub fn new(device: &Device, stream: Stream, state: u64) -> driver::Result<Races> {
        let (gaps, history) = (Gaps::new(device)?, state + offset_of!(State, history) as u64);
        device.write(stream, history + offset_of!(History, losses) as u64, &[gaps.losses.address])?;
        let global = Table::new(history + offset_of!(History, global) as u64, MOST_GLOBAL_BITS);
        let shared = Table::new(history + offset_of!(History, shared) as u64, MOST_SHARED_BITS);
        let (era, captured, replays, works, marker, aliases) = Default::default();
        Ok(Races { stream, state, global, shared, era, captured, replays, works, marker, gaps, aliases })
    }

    /// What the launch's threads start with. `device` is only asked for if something must be set up first.
    pub fn start<'d>(
        &mut self,
        device: impl Fn() -> driver::Result<Device<'d>>,
        launch: &Launch,
        needs: &Needs,
        objects: &Objects,
    ) -> Start {
        let private = needs.groups.iter().rev().fold(0, |bits, group| bits << 1 | u32::from(group.is_private(launch)));
        let written = needs.written_arguments.iter().map(|&offset| objects.of_argument(launch, offset));
        let spans = written.map(|object| object.map_or((0, u64::MAX), |object| (object.start, object.end())));
        let (first, end) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let mut start = Start { launch: launch.id, private, written: [first, end - first], ..Start::default() };
        if !self.make_ready(device, launch, needs, objects).unwrap_or(false) {
            self.gaps.add(Gap::NoMemory);
            start.clock = clock::MUTED;
        } else if launch.captured {
            self.captured.get_or_insert((launch.id, launch.id)).1 = launch.id;
            start.clock = clock::REPLAYED;
        } else {
            let transfers = launch.unordered.transfers.iter().map(|footprint| footprint.transfer);
            start.unordered = self.rivals(launch.id, launch.unordered.launches.iter().copied().chain(transfers));
            if start.unordered != 0 || launch.unordered.may_be_listed {
                self.works.add(launch.id, Work { module: Some(needs.module), unordered: start.unordered });
            }
        }
        start
    }

    /// Says whether the launch has its tables, and queues what must come before it.
    fn make_ready<'d>(
        &mut self,
        device: impl Fn() -> driver::Result<Device<'d>>,
        launch: &Launch,
        needs: &Needs,
        objects: &Objects,
    ) -> Result<bool, Error> {
        // Neither objects nor blocks are spread quite evenly over a table, so each has room to spare. But a new table
        // lacks the records of unordered launches, so with those it waits until the old one is far too small.
        let is_alone = launch.unordered.launches.is_empty();
        let global = needs.global.then(|| if is_alone { 4 * objects.span() } else { objects.span() / 4 });
        if !is_alone && self.global.exists() && global.is_some_and(|bytes| self.global.is_too_small_for(bytes)) {
            self.gaps.add(Gap::GlobalHistory);
        }
        let in_block = needs.shared.map(|own| own + u64::from(launch.geometry.dynamic_shared));
        let shared = in_block.map(|bytes| launch.geometry.blocks().saturating_mul(2 * bytes.max(128)));
        for (table, bytes) in [(&mut self.global, global), (&mut self.shared, shared)] {
            let Some(bytes) = bytes.filter(|&bytes| table.is_too_small_for(bytes)) else { continue };
            table.grow(&device()?, self.stream, bytes)?;
            if !table.exists() {
                return Ok(false);
            }
        }
        if launch.captured {
            return Ok(true);
        }
        if self.is_new_era(launch.id) {
            self.clear(&device()?, launch.stream.into())?;
        }
        let is_unmarked = |id: WorkId| launch.id.wrapping_sub(id) <= HORIZON && self.works.get(id).is_none();
        let unmarked = launch.unordered.transfers.iter().filter(|own| needs.global && is_unmarked(own.transfer));
        for footprint in unmarked.copied().collect::<Vec<_>>() {
            self.mark(&device()?, launch.stream.into(), footprint, 0)?;
        }
        Ok(true)
    }

    /// For a transfer with unordered launches. One without is marked if a later launch lists it.
    pub fn transfer(&mut self, device: &Device, transfer: &Transfer) {
        let (stream, unordered) =
            (transfer.stream.into(), self.rivals(transfer.id, transfer.unordered.iter().copied()));
        let mut sides = transfer.action.sides().map(|(kind, rows)| Footprint { transfer: transfer.id, kind, rows });
        let is_fresh = !self.is_new_era(transfer.id) || self.clear(device, stream).is_ok();
        if !is_fresh || sides.try_for_each(|footprint| self.mark(device, stream, footprint, unordered)).is_err() {
            self.gaps.add(Gap::NoMemory);
        }
    }

    /// Gives the launches of a graph that is about to run numbers that none has had. If one of them `may_repeat`
    /// within that run, its records would look like those of a single launch.
    pub fn replay(&mut self, device: &Device, stream: Stream, may_repeat: bool) -> driver::Result<()> {
        let Some((first, last)) = self.captured else { return Ok(()) };
        let field = self.state + (offset_of!(State, history) + offset_of!(History, replays)) as u64;
        if may_repeat {
            self.gaps.add(Gap::RepeatingGraph);
            return device.set_word(stream, field, NO_REPLAYS);
        }
        let next = self.replays.wrapping_add(last.wrapping_sub(first)).wrapping_add(1) & NO_REPLAYS >> 1;
        if std::mem::replace(&mut self.replays, next) >> ERA_BITS != next >> ERA_BITS {
            self.clear(device, stream)?;
        }
        device.set_word(stream, field, next)
    }

    /// True once for each era.
    fn is_new_era(&mut self, id: WorkId) -> bool {
        std::mem::replace(&mut self.era, id >> ERA_BITS) != self.era
    }

    fn clear(&self, device: &Device, stream: Stream) -> driver::Result<()> {
        [&self.global, &self.shared].into_iter().try_for_each(|table| table.clear(device, stream))
    }

    fn rivals(&mut self, id: WorkId, earlier: impl Iterator<Item = WorkId>) -> u64 {
        let (set, is_whole) = works::within_horizon(id, earlier);
        if !is_whole {
            self.gaps.add(Gap::Horizon);
        }
        set
    }

    fn mark(&mut self, device: &Device, stream: Stream, footprint: Footprint, unordered: u64) -> Result<(), Error> {
        if !self.global.exists() {
            return Ok(());
        }
        let marker = self.marker.map_or_else(|| Marker::load(device, self.stream, self.state), Ok)?;
        self.works.add(footprint.transfer, Work { module: None, unordered });
        self.marker.insert(marker).mark(device, stream, footprint, unordered)
    }
}
