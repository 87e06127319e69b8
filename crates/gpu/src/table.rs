//! The host's copy of the tables in which kernels look up pointers that come out of memory.
//!
//! The *index* holds every object. The *shortcuts* are a cache for the inline look-up: a live, padded object for each
//! 64 KiB of addresses. Entries never move and each is one 16-byte word, so kernels can read while the host writes.

use std::collections::BTreeSet;

use bytemuck::Pod;

use crate::layout::{MAX_PROBES, Object, SHORTCUT_SHIFT, SHORTCUTS, Tag};
use crate::objects::Objects;

const FIRST_CAPACITY: usize = 1 << 12;
/// Few levels make a search short, and padding keeps the objects of this level apart.
const LEAST_PADDED_LEVEL: u32 = 14;
/// An object's further shortcuts would push out those of many others.
const MOST_SHORTCUTS: u64 = SHORTCUTS as u64 / 8;

/// An array, and which parts of it the device has not seen.
pub struct Mirror<T> {
    items: Vec<T>,
    dirty: BTreeSet<usize>,
}

impl<T: Pod> Mirror<T> {
    const PAGE: usize = 1024;

    fn zeroed(count: usize) -> Self {
        Mirror { items: vec![T::zeroed(); count], dirty: BTreeSet::new() }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    fn set(&mut self, index: usize, item: T) {
        self.items[index] = item;
        self.dirty.insert(index / Self::PAGE);
    }

    /// What to copy to an array at `address`, and where.
    pub fn changes(&self, address: u64) -> Vec<(u64, &[T])> {
        let pages: Vec<usize> = self.dirty.iter().copied().collect();
        let piece = |run: &[usize]| {
            let start = run[0] * Self::PAGE;
            (address + (start * size_of::<T>()) as u64, &self.items[start..][..run.len() * Self::PAGE])
        };
        pages.chunk_by(|a, b| a + 1 == *b).map(piece).collect()
    }
}

pub struct Table {
    objects: Objects,
    pub slots: Mirror<Object>,
    pub levels: u64,
    pub shortcuts: Mirror<Tag>,
}

impl Table {
    pub fn new() -> Table {
        let (slots, shortcuts) = (Mirror::zeroed(FIRST_CAPACITY), Mirror::zeroed(SHORTCUTS));
        Table { objects: Objects::default(), slots, levels: 0, shortcuts }
    }

    pub fn is_dirty(&self) -> bool {
        !self.slots.dirty.is_empty()
    }

    pub fn mark_clean(&mut self) {
        self.slots.dirty.clear();
        self.shortcuts.dirty.clear();
    }

    /// Gives the objects that had to make way.
    pub fn insert(&mut self, object: Object) -> Vec<Object> {
        let displaced = self.objects.insert(object);
        displaced.iter().for_each(|&old| self.unfile(old));
        if 4 * self.objects.len() > self.slots.len() || !self.file(object) {
            self.grow();
        }
        if !object.is_packed() && !object.is_freed() {
            shortcuts(object).for_each(|index| self.shortcuts.set(index, Tag { lo: object.start, hi: object.end() }));
        }
        displaced
    }

    pub fn mark_freed(&mut self, start: u64) {
        if let Some(object) = self.objects.get(start) {
            self.insert(Object { word: object.word | Object::FREED, ..object });
        }
    }

    pub fn remove(&mut self, start: u64) {
        if let Some(object) = self.objects.remove(start) {
            self.unfile(object);
        }
    }

    fn grow(&mut self) {
        let objects: Vec<Object> = self.objects.iter().collect();
        loop {
            self.slots = Mirror::zeroed(2 * self.slots.len());
            if objects.iter().all(|&object| self.file(object)) {
                return;
            }
        }
    }

    /// The slots in which to look for what is filed under `level` and `granule`.
    fn probes(&self, level: u32, granule: u64) -> impl Iterator<Item = usize> + use<> {
        let first =
            (granule.wrapping_mul(64).wrapping_add(level.into()).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize;
        let capacity = self.slots.len();
        (first..first + MAX_PROBES).map(move |slot| slot % capacity)
    }

    /// Fails if the object's part of the index is full.
    fn file(&mut self, object: Object) -> bool {
        let level = level(object);
        let Some(slot) = self.probes(level, object.start >> level).find(|&slot| !self.slots.items[slot].exists())
        else {
            return false;
        };
        self.slots.set(slot, object);
        self.levels |= 1 << level;
        true
    }

    fn unfile(&mut self, object: Object) {
        for index in shortcuts(object) {
            if self.shortcuts.items[index].lo == object.start {
                self.shortcuts.set(index, Tag::default());
            }
        }
        let level = level(object);
        let Some(mut slot) = self.probes(level, object.start >> level).find(|&slot| self.slots.items[slot] == object)
        else {
            return;
        };
        self.slots.set(slot, Object::VACATED);
        // A search would end at the next slot anyway, so it may as well end here.
        let capacity = self.slots.len();
        while self.slots.items[slot] == Object::VACATED && self.slots.items[(slot + 1) % capacity] == Object::NEVER_USED
        {
            self.slots.set(slot, Object::NEVER_USED);
            slot = (slot + capacity - 1) % capacity;
        }
    }
}

fn level(object: Object) -> u32 {
    let least = if object.is_packed() { 2 } else { LEAST_PADDED_LEVEL };
    object.size().next_power_of_two().ilog2().next_multiple_of(2).max(least)
}

fn shortcuts(object: Object) -> impl Iterator<Item = usize> {
    let granules = object.start >> SHORTCUT_SHIFT..=(object.end() - 1) >> SHORTCUT_SHIFT;
    granules.take(MOST_SHORTCUTS as usize).map(|granule| granule as usize % SHORTCUTS)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What `__wg_search` does.
    fn search(table: &Table, address: u64) -> Option<Object> {
        let levels = (0..64).filter(|level| table.levels >> level & 1 == 1);
        let keys = levels.flat_map(|level| [0, 1].map(|back| (level, (address >> level) - back)));
        let mut candidates = keys.flat_map(|(level, granule)| {
            table
                .probes(level, granule)
                .map(|slot| table.slots.items[slot])
                .take_while(|&own| own != Object::NEVER_USED)
        });
        candidates.find(|object| object.exists() && (object.start..object.end()).contains(&address))
    }

    const BASE: u64 = 0x7f00_0000_0000;

    proptest! {
        #[test]
        fn the_tables_agree_with_the_objects(
            changes in prop::collection::vec((0..3u8, 0..1u64 << 22, 0..20u32, any::<bool>()), 1..100),
        ) {
            let mut table = Table::new();
            for &(change, offset, bits, packed) in &changes {
                let existing = table.objects.iter().nth(bits as usize).map_or(0, |object| object.start);
                let word = ((1 << bits) + offset % 7) | if packed { Object::PACKED } else { 0 };
                table.insert(Object { start: BASE + offset, word });
                match change {
                    0 => table.remove(existing),
                    1 => table.mark_freed(existing),
                    _ => {}
                }
            }
            for address in changes.iter().flat_map(|&(_, offset, bits, _)| [0, (1 << bits) - 1].map(|i| BASE + offset + i)) {
                let object = table.objects.holding(address);
                prop_assert_eq!(search(&table, address), object);
                let shortcut = table.shortcuts.items[(address >> SHORTCUT_SHIFT) as usize % SHORTCUTS];
                if (shortcut.lo..shortcut.hi).contains(&address) {
                    prop_assert_eq!(Some(shortcut), table.objects.resolve(address));
                }
            }
        }
    }

    #[test]
    fn the_index_grows_and_sends_only_what_changed() {
        let mut table = Table::new();
        let objects = (0..5000).map(|index| Object { start: BASE + 4 * index, word: 4 | Object::PACKED });
        objects.clone().for_each(|object| _ = table.insert(object));
        assert!(objects.into_iter().all(|object| search(&table, object.start + 3) == Some(object)));
        table.mark_clean();
        table.insert(Object { start: 2 * BASE, word: 4 });
        assert_eq!(table.slots.changes(0).iter().map(|(_, items)| items.len()).sum::<usize>(), Mirror::<Object>::PAGE);
    }
}
