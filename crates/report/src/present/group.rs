//! Folds findings that are one bug.
//!
//! Two findings are the same bug when they have one kind and their stacks pass through the same source lines.
//! Columns, addresses and threads play no part, so the copies in an unrolled loop, the read and the write of
//! `a[i] += 1` and all launches of a kernel fold into one. So do the depths of a recursion.
//!
//! A race has two places, and one missing barrier lets a write race with many reads. So races of one kind that share
//! either place are the same bug, and the other places join its related ones.

use std::collections::HashMap;

use crate::{Finding, Frame, Kind, Related, Role, Severity};

/// A group keeps at most this many related places of each role.
const MOST_RELATED: usize = 16;
const ALSO_RACES: &str = "this access is part of the same race";

#[derive(Debug, Default)]
pub struct Groups {
    groups: Vec<Group>,
    by_key: HashMap<Key, GroupId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(usize);

#[derive(Clone, Debug)]
pub struct Group {
    /// The first finding, with the counts, ranks, evidence and related places of all.
    pub finding: Finding,
    /// The count that the first finding's own words cover.
    pub first_count: u64,
}

impl Groups {
    /// Returns the finding's group, and whether the finding is its first.
    pub fn add(&mut self, finding: Finding) -> (GroupId, bool) {
        let next = GroupId(self.groups.len());
        let keys = Key::all_of(&finding);
        let id = keys.iter().find_map(|key| self.by_key.get(key)).copied().unwrap_or(next);
        let is_new_place = !self.by_key.contains_key(&keys[0]);
        for key in keys {
            self.by_key.entry(key).or_insert(id);
        }
        if id == next {
            self.groups.push(Group { first_count: finding.count, finding });
        } else {
            self.repeat(id, finding.count);
            let group = &mut self.groups[id.0].finding;
            group.ranks.extend(finding.ranks);
            group.evidence.absorb(&finding.evidence);
            let own_site = Site::of(&group.stack, &group.message);
            let is_news =
                |place: &Related| place.role != Role::OtherAccess || Site::of(&place.stack, &group.message) != own_site;
            let own = is_new_place.then(|| Related::new(Role::OtherAccess, ALSO_RACES, finding.stack));
            for related in own.into_iter().chain(finding.related).filter(is_news) {
                join(&mut group.related, related);
            }
        }
        (id, id == next)
    }

    pub fn repeat(&mut self, id: GroupId, count: u64) {
        let total = &mut self.groups[id.0].finding.count;
        *total = total.saturating_add(count);
    }

    pub fn get(&self, id: GroupId) -> &Group {
        &self.groups[id.0]
    }

    /// In the order in which they first arrived.
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter()
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.iter().map(|group| &group.finding)
    }
}

/// Adds a place that is new, after the others of its role.
fn join(all: &mut Vec<Related>, new: Related) {
    let site = Site::of(&new.stack, &new.message);
    let peers = || all.iter().filter(|known| known.role == new.role);
    if peers().count() < MOST_RELATED && peers().all(|known| Site::of(&known.stack, &known.message) != site) {
        let position = all.iter().rposition(|known| known.role == new.role).map_or(all.len(), |last| last + 1);
        all.insert(position, new);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Key(Kind, Severity, Site);

impl Key {
    /// The finding's own first.
    fn all_of(finding: &Finding) -> Vec<Self> {
        let is_race = matches!(finding.kind, Kind::DataRace | Kind::AsyncHazard | Kind::StreamRace);
        let others = finding.related.iter().filter(|related| is_race && related.role == Role::OtherAccess);
        let stacks = [&finding.stack].into_iter().chain(others.map(|other| &other.stack));
        stacks.map(|stack| Self(finding.kind, finding.severity, Site::of(stack, &finding.message))).collect()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Site {
    places: Vec<Place>,
    /// Without any source line, the message minus its numbers tells a function's bugs apart.
    shape: Option<String>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Place {
    Line(String, u32),
    /// A host frame also has its call's address.
    Function(String, Option<u64>),
}

impl Site {
    fn of(stack: &[Frame], message: &str) -> Self {
        let place = |frame: &Frame| match frame.place() {
            Some((file, line)) => Place::Line(file.to_owned(), line),
            None => Place::Function(frame.function.clone(), frame.offset),
        };
        let words =
            message.split(' ').filter(|word| !word.contains(|c: char| c.is_ascii_digit()) || word.contains('`'));
        let has_lines = stack.iter().any(|frame| frame.place().is_some());
        Self {
            places: before_recursion(stack).iter().map(place).collect(),
            shape: (!has_lines).then(|| words.collect()),
        }
    }
}

/// The innermost frames, up to where a function turns up for the second time.
fn before_recursion(stack: &[Frame]) -> &[Frame] {
    let is_repeat = |&index: &usize| {
        let Frame { function, file, .. } = &stack[index];
        !function.is_empty() && stack[..index].iter().any(|inner| inner.function == *function && inner.file == *file)
    };
    &stack[..(0..stack.len()).find(is_repeat).unwrap_or(stack.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overrun(message: &str, line: u32, column: u32) -> Finding {
        Finding::error(Kind::OutOfBounds, message, vec![Frame::device("k", "k.cu", line, column)])
    }

    fn related(role: Role, line: u32) -> Related {
        Related::new(role, "here", vec![Frame::device("main", "k.cu", line, 0)])
    }

    fn grouped(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let mut groups = Groups::default();
        findings.into_iter().for_each(|finding| _ = groups.add(finding));
        groups.findings().cloned().collect()
    }

    fn counts(findings: impl IntoIterator<Item = Finding>) -> Vec<u64> {
        grouped(findings).iter().map(|finding| finding.count).collect()
    }

    #[test]
    fn one_line_and_one_kind_make_one_finding() {
        let misaligned = Finding { kind: Kind::Misaligned, ..overrun("read", 5, 1) };
        assert_eq!(
            counts([overrun("read", 5, 1), overrun("write", 5, 9), overrun("read", 6, 1), misaligned]),
            [2, 1, 1]
        );
    }

    #[test]
    fn races_that_share_a_place_are_one_finding_that_names_all_places() {
        let race = |(own, other)| Finding {
            kind: Kind::DataRace,
            related: vec![related(Role::OtherAccess, other)],
            ..overrun("read", own, 1)
        };
        let lines =
            |finding: &Finding| finding.related.iter().map(|other| other.stack[0].line.unwrap()).collect::<Vec<_>>();
        let findings = grouped([(1, 2), (2, 1), (3, 2), (1, 4), (8, 9)].map(race));
        assert_eq!(findings.iter().map(lines).collect::<Vec<_>>(), [vec![2, 3, 4], vec![9]]);
    }

    #[test]
    fn the_path_through_a_recursion_does_not_matter() {
        let walk = |lines: &[u32]| {
            let stack = lines.iter().map(|&line| Frame::device("walk", "k.cu", line, 0)).collect();
            Finding::error(Kind::NullPointer, "read", stack)
        };
        assert_eq!(counts([walk(&[3, 5]), walk(&[3, 6, 5]), walk(&[4, 5])]), [2, 1]);
    }

    #[test]
    fn without_lines_the_words_decide() {
        let messages = ["read of 4 bytes", "read of 16 bytes", "read of `a1`", "read of `a2`"];
        assert_eq!(counts(messages.map(|message| overrun(message, 0, 0))), [2, 1, 1]);
    }

    #[test]
    fn new_places_join_their_role_up_to_a_limit() {
        let finding = |line| Finding {
            related: vec![related(Role::Allocated, line), related(Role::Launched, 1)],
            ..overrun("read", 5, 1)
        };
        let roles: Vec<_> = grouped((1..100).map(finding))[0].related.iter().map(|related| related.role).collect();
        assert_eq!(roles, [vec![Role::Allocated; MOST_RELATED], vec![Role::Launched]].concat());
    }
}
