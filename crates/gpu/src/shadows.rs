//! Which allocations have a shadow, and which of them are known to be wholly defined.
//!
//! An allocation's shadow lies in its own padding, behind the gap. So it comes and goes with the allocation, in stream
//! order where that does, and only its own device looks after it.
//!
//! Most inputs are written whole by a copy or a memset and then only read. The host knows that without asking the
//! device, and kernels and transfers then leave the shadow of such a *clean* allocation alone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use host::{Action, Region, Rows, Transfer, UnseenWrite};
use rustc_hash::FxHashSet;

use crate::directory::{self, Directory, Mapping};
use crate::driver::{Device, Result, Stream};
use crate::layout::code::UNWRITTEN;
use crate::layout::{GRANULE_BITS, GRANULE_SHADOW};
use crate::upkeep::Upkeep;

/// Up to this many allocations are defined one by one, and more by a pass over the whole directory.
const FEW: usize = 64;

#[derive(Default)]
pub struct Shadows {
    /// By start.
    allocations: BTreeMap<u64, Shadowed>,
    /// Their starts. Work that has been queued counts as done.
    clean: FxHashSet<u64>,
    /// The starts of those that are not clean, unless anything may be undefined.
    spoiled: BTreeSet<u64>,
    /// Whether that is so, of the device heap and variables too.
    is_all_spoiled: bool,
}

#[derive(Clone)]
pub struct Shadowed {
    pub range: Range<u64>,
    /// That of the first granule.
    pub shadow: u64,
}

/// The padding that the shadow of an allocation of `size` takes, wherever the allocation starts.
pub fn room_for(size: u64) -> u64 {
    (size >> GRANULE_BITS).saturating_add(3).saturating_mul(GRANULE_SHADOW)
}

impl Shadowed {
    /// `None` if the padding has no room for the shadow and a gap that keeps the next object out of the last granule.
    pub fn of(region: &Region) -> Option<Shadowed> {
        let gap = region.padding.checked_sub(room_for(region.size)).filter(|gap| gap >> GRANULE_BITS != 0)?;
        let range = region.start..region.start + region.size;
        Some(Shadowed { shadow: (range.end + gap).next_multiple_of(GRANULE_SHADOW), range })
    }

    pub fn granules(&self) -> Range<u64> {
        directory::granules(&self.range)
    }

    fn shadow_of(&self, address: u64) -> u64 {
        self.shadow + address / 4 - self.granules().start * GRANULE_SHADOW
    }

    fn whole_shadow(&self) -> Range<u64> {
        self.shadow..self.shadow_of(self.granules().end << GRANULE_BITS)
    }

    /// Marks the allocation as never written, and the rest of its granules as defined.
    pub fn mark_unwritten(&self, device: &Device, stream: Stream) -> Result<()> {
        let (whole, own) = (self.whole_shadow(), self.shadow_of(self.range.start)..self.shadow_of(self.range.end));
        let codes = 0x55 * UNWRITTEN as u8;
        let last = codes & !(u8::MAX << (self.range.end % 4 * 2));
        let ragged = own.end..own.end + u64::from(last != 0);
        let parts = [(whole.start..own.start, 0), (ragged.end..whole.end, 0), (own, codes), (ragged, last)];
        parts.into_iter().try_for_each(|(part, codes)| device.fill(stream, part, codes))
    }

    pub fn define(&self, device: &Device, stream: Stream) -> Result<()> {
        device.fill(stream, self.whole_shadow(), 0)
    }
}

impl Shadows {
    pub fn iter(&self) -> impl Iterator<Item = &Shadowed> {
        self.allocations.values()
    }

    pub fn insert(&mut self, allocation: Shadowed) {
        let start = allocation.range.start;
        self.allocations.insert(start, allocation);
        self.spoil(start);
    }

    pub fn remove(&mut self, start: u64) -> Option<Shadowed> {
        self.clean.remove(&start);
        self.spoiled.remove(&start);
        self.allocations.remove(&start)
    }

    pub fn holding(&self, address: u64) -> Option<&Shadowed> {
        self.allocations.range(..=address).next_back().map(|(_, own)| own).filter(|own| own.range.contains(&address))
    }

    /// The object that holds `address` may get undefined bytes.
    pub fn spoil(&mut self, address: u64) {
        let Some(start) = self.holding(address).map(|own| own.range.start) else { return self.is_all_spoiled = true };
        self.clean.remove(&start);
        self.spoiled.insert(start);
    }

    pub fn spoil_all(&mut self) {
        self.is_all_spoiled = true;
        self.clean.clear();
    }

    /// Where an object's shadow is, unless it is known to say nothing. Nothing is known of work that is `captured`.
    pub fn mapping(&self, directory: &Directory, range: &Range<u64>, captured: bool) -> Mapping {
        let is_all_clean = !self.is_all_spoiled && self.spoiled.is_empty();
        let is_clean =
            is_all_clean || self.holding(range.start).is_some_and(|own| self.clean.contains(&own.range.start));
        if is_clean && !captured { Mapping::Nowhere } else { directory.mapping(range) }
    }

    /// The first of the granules outside which everything is clean, and their count.
    pub fn unclean_granules(&self, captured: bool) -> [u32; 2] {
        match self.spoiled.first().zip(self.spoiled.last()) {
            _ if self.is_all_spoiled || captured => [0, u32::MAX],
            Some((&first, last)) => {
                let granules = directory::granules(&(first..self.allocations[last].range.end));
                [granules.start as u32, u32::try_from(granules.end - granules.start).unwrap_or(u32::MAX)]
            }
            None => [0, 0],
        }
    }

    /// `device` is only asked for if there is something to do.
    pub fn transfer<'d>(
        &mut self,
        device: impl Fn() -> Result<Device<'d>>,
        upkeep: &Upkeep,
        transfer: &Transfer,
    ) -> Result<()> {
        let (stream, captured) = (Stream::from(transfer.stream), transfer.captured);
        let may_be_undefined =
            |rows: &Rows| self.mapping(&upkeep.directory, &rows.hull(), captured) != Mapping::Nowhere;
        let (from, to) = match transfer.action {
            Action::Copy { from, to_host: true, .. } if may_be_undefined(&from) => {
                return upkeep.survey(&device()?, stream, transfer.id, from);
            }
            Action::Copy { from, to, to_host: false } => (Some(from).filter(may_be_undefined), to),
            Action::Fill(rows) => (None, rows),
            Action::Copy { .. } | Action::Read(_) | Action::Free(_) => return Ok(()),
        };
        if from.is_some() || may_be_undefined(&to) {
            upkeep.copy(&device()?, stream, from, to)?;
        }
        match self.holding(to.start) {
            _ if from.is_some() => self.spoil(to.start),
            Some(own) if !captured && to.is_dense() && to.hull() == own.range => {
                self.spoiled.remove(&to.start);
                self.clean.insert(to.start);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn unseen_write(
        &mut self,
        device: &Device,
        upkeep: &Upkeep,
        write: &UnseenWrite,
        spared: &FxHashSet<u64>,
    ) -> Result<()> {
        let stream = Stream::from(write.stream);
        match &write.range {
            Some(range) if range.is_empty() => Ok(()),
            Some(range) => upkeep.copy(device, stream, None, Rows::linear(range.clone())),
            None if write.captured => upkeep.define_all(device, stream),
            None => {
                let reached: BTreeSet<u64>;
                (self.spoiled, reached) = self.spoiled.iter().partition(|start| spared.contains(start));
                if std::mem::take(&mut self.is_all_spoiled) || reached.len() > FEW {
                    self.spoiled.clear();
                    self.clean.extend(self.allocations.keys());
                    return upkeep.define_all(device, stream);
                }
                self.clean.extend(&reached);
                reached.iter().try_for_each(|start| self.allocations[start].define(device, stream))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use host::Contents;
    use proptest::prelude::*;

    use super::*;

    fn region(start: u64, size: u64, gap: u64) -> Region {
        Region { start, size, padding: gap + room_for(size), packed: false, contents: Contents::AlwaysDefined }
    }

    proptest! {
        #[test]
        fn a_shadow_lies_between_the_gap_and_the_next_object(start in 1..1u64 << 20, size in 1..1u64 << 20) {
            let region = region(256 * start, size, 1 << GRANULE_BITS);
            let shadow = Shadowed::of(&region).unwrap().whole_shadow();
            let end = region.start + size;
            prop_assert!(shadow.start >= end + (1 << GRANULE_BITS) && shadow.end <= end + region.padding);
        }
    }

    #[test]
    fn an_allocation_that_may_share_a_granule_with_the_next_has_no_shadow() {
        assert!(Shadowed::of(&region(1 << 32, 100, 4096)).is_none());
    }
}
