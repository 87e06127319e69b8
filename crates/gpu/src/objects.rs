//! The objects whose addresses the host knows, in order.

use std::collections::BTreeMap;

use host::Launch;

use crate::layout::{AMBIGUOUS_TAIL, Object, Tag, TagState};

/// Half of the usual gap between allocations.
const NEARBY: u64 = 32 << 10;

#[derive(Default)]
pub struct Objects {
    by_start: BTreeMap<u64, Object>,
    bytes: u64,
}

impl Objects {
    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    /// About how many addresses they take, with their gaps.
    pub fn span(&self) -> u64 {
        self.bytes + self.len() as u64 * 2 * NEARBY
    }

    pub fn iter(&self) -> impl Iterator<Item = Object> {
        self.by_start.values().copied()
    }

    pub fn get(&self, start: u64) -> Option<Object> {
        self.by_start.get(&start).copied()
    }

    pub fn holding(&self, address: u64) -> Option<Object> {
        let (_, &object) = self.by_start.range(..=address).next_back()?;
        (address < object.end() || address == object.start).then_some(object)
    }

    /// The object that the argument at `offset` points into.
    pub fn of_argument(&self, launch: &Launch, offset: usize) -> Option<Object> {
        self.holding(u64::from_le_bytes(*launch.arguments.get(offset..)?.first_chunk()?))
    }

    pub fn overlapping(&self, other: Object) -> impl Iterator<Item = Object> {
        let below_end = self.by_start.range(..other.end().max(other.start + 1)).rev().map(|(_, &object)| object);
        below_end.take_while(move |object| object.end() > other.start || object.start == other.start)
    }

    /// Gives the objects that had to make way.
    pub fn insert(&mut self, object: Object) -> Vec<Object> {
        let displaced: Vec<Object> = self.overlapping(object).collect();
        displaced.iter().for_each(|old| _ = self.remove(old.start));
        self.bytes += object.size();
        self.by_start.insert(object.start, object);
        displaced
    }

    pub fn remove(&mut self, start: u64) -> Option<Object> {
        self.by_start.remove(&start).inspect(|object| self.bytes -= object.size())
    }

    /// The tag of a kernel's argument, if it points into an object. `__wg_resolve` does the same on the device.
    pub fn resolve(&self, pointer: u64) -> Option<Tag> {
        let object = self.holding(pointer)?;
        let at_start = pointer == object.start;
        let is_ambiguous = object.is_packed() && !at_start && object.end() - pointer < AMBIGUOUS_TAIL;
        Some(if is_ambiguous || object.is_gap() && object.is_freed() {
            Tag::unresolved(pointer)
        } else if object.is_part() && !object.is_freed() {
            // The slow path knows a part by its range, and allows what lies beyond it.
            Tag { lo: object.start, hi: object.end() }
        } else if object.is_packed() && at_start && self.holding(pointer - 1).is_some() {
            Tag::special(TagState::Seam, object.start, object.size())
        } else if object.is_freed() {
            Tag::special(TagState::Freed, object.start, object.size())
        } else {
            Tag { lo: object.start, hi: object.end() }
        })
    }

    /// The tag of an argument that points into no object. One that is close to a padded object, as one past the end
    /// is, will mostly reach that object, so those accesses should pass the inline test. Such a guess leaves out the
    /// object's first byte, by which the handler knows to treat it as unresolved.
    pub fn guess(&self, pointer: u64) -> Tag {
        let distance = |object: &Object| pointer.abs_diff(pointer.clamp(object.start, object.end()));
        let neighbours =
            self.by_start.range(..pointer).next_back().into_iter().chain(self.by_start.range(pointer..).next());
        let nearest = neighbours.map(|(_, &object)| object).min_by_key(distance).filter(|object| {
            distance(object) <= NEARBY && object.size() > 1 && !object.is_packed() && !object.is_freed()
        });
        nearest.map_or(Tag::unresolved(pointer), |object| Tag { lo: object.start + 1, hi: object.end() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(all: &[(u64, u64)]) -> Objects {
        let mut objects = Objects::default();
        all.iter().for_each(|&(start, word)| _ = objects.insert(Object { start, word }));
        objects
    }

    #[test]
    fn a_pointer_in_a_gap_is_guessed_to_reach_the_nearer_side() {
        let objects = objects(&[(0x1000, 100), (0x20000, 100)]);
        assert_eq!(objects.guess(0x1000 + 100), Tag { lo: 0x1001, hi: 0x1000 + 100 });
        assert_eq!(objects.guess(0x20000 - 4), Tag { lo: 0x20001, hi: 0x20000 + 100 });
        assert_eq!(objects.guess(0x10000), Tag::unresolved(0x10000));
    }

    #[test]
    fn a_pointer_belongs_to_the_padded_object_that_holds_it() {
        let objects = objects(&[(0x1000, 100), (0x9000, 100 | Object::FREED)]);
        assert_eq!(objects.resolve(0x1000 + 99), Some(Tag { lo: 0x1000, hi: 0x1000 + 100 }));
        assert_eq!(objects.resolve(0x1000 + 100), None);
        assert_eq!(objects.resolve(0x9004), Some(Tag::special(TagState::Freed, 0x9000, 100)));
    }

    #[test]
    fn a_pointer_near_a_packed_boundary_may_belong_to_either_side() {
        let objects = objects(&[(0x1000, 0x1000 | Object::PACKED), (0x2000, 16 | Object::PACKED)]);
        assert_eq!(objects.resolve(0x1004), Some(Tag { lo: 0x1000, hi: 0x2000 }));
        assert_eq!(objects.resolve(0x1ffc), Some(Tag::unresolved(0x1ffc)));
        assert_eq!(objects.resolve(0x2000), Some(Tag::special(TagState::Seam, 0x2000, 16)));
    }

    #[test]
    fn a_new_object_displaces_exactly_those_that_it_overlaps() {
        let mut objects = objects(&[(10, 10), (20, 10), (30, 10), (40, 10)]);
        let displaced = objects.insert(Object { start: 25, word: 15 });
        assert_eq!(displaced.iter().map(|old| old.start).collect::<Vec<_>>(), [30, 20]);
        assert_eq!(objects.len(), 3);
    }
}
