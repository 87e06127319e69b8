//! Views of dynamic shared memory that land on the same bytes.
//!
//! With several symbols, each byte remembers the view that wrote it and the one that this overwrote. A store that
//! nobody could have read is a mistake in the layout, which all blocks share, so one block is searched for that.

use std::ops::Range;

use host::{AccessKind, Alias, Cause, OtherAccess, ThreadId, View};
use ptx::InstId;
use ptx::cfg::Cfg;

use super::traits::{self, Traits};
use super::visit::Data;
use crate::check::{self, Charge, Located, Site, Sort, tag};
use crate::code::Value;
use crate::run::{Cx, LANES, Launch, Mask, lanes};

/// An access through a view, which is 0 if it is unknown.
#[derive(Clone, Copy, Default, PartialEq)]
struct Touch {
    view: u8,
    thread: u16,
    site: u32,
}

#[derive(Clone, Copy, Default)]
struct Byte {
    last: Touch,
    /// The store through another view that `last` has overwritten.
    lost: Touch,
    is_unread: bool,
    /// A bit for each of the first views that has touched it, and bit 0 for any other.
    views: u32,
}

struct Overwrite {
    first: Touch,
    second: Touch,
    /// Through the first's view. Without it, nobody read the first store.
    read: Option<Touch>,
    /// The offsets, in no order.
    bytes: Vec<usize>,
}

#[derive(Default)]
pub struct Views {
    /// Empty unless the block is followed.
    bytes: Vec<Byte>,
    seeks_unread: bool,
    overwrites: Vec<Overwrite>,
}

impl Views {
    pub fn start(&mut self, launch: &Launch, block: u64) {
        self.bytes.clear();
        self.overwrites.clear();
        if launch.kernel.spans_cluster && launch.cluster_size > 1 {
            // Other blocks' accesses would go unseen.
            return;
        }
        let (Some(traits), size @ 1..) = (&launch.kernel.races, launch.geometry.dynamic_shared) else { return };
        self.seeks_unread = block == 0 && traits.surveyed.lock().insert((launch.geometry.block, size));
        if self.seeks_unread || traits.views.len() > 1 {
            self.bytes.resize(size as usize, Byte::default());
        }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        !self.bytes.is_empty()
    }

    fn add(&mut self, first: Touch, second: Touch, read: Option<Touch>, bytes: impl Iterator<Item = usize>) {
        // All that is lost between two views is one mistake.
        let is_same = |own: &&mut Overwrite| {
            (own.first.view, own.second.view, own.read.is_some()) == (first.view, second.view, read.is_some())
        };
        match self.overwrites.iter_mut().find(is_same) {
            Some(own) if own.bytes.len() > 4 * self.bytes.len() => {}
            Some(own) => own.bytes.extend(bytes),
            None => self.overwrites.push(Overwrite { first, second, read, bytes: bytes.collect() }),
        }
    }
}

/// Follows the lanes of `mask`, which all access one object in shared memory.
#[inline(never)]
pub fn track(cx: &mut Cx, site: &Site, located: &Located, mask: Mask, tag: Value, at: InstId, data: Option<&Data>) {
    let (number, size) = (traits::site_number(cx, at), site.size as usize);
    let Some(dynamic) = cx.block.shared.windows().last().map(|window| window.host) else { return };
    let views = &mut cx.block.races.views;
    // The stores of their own that lanes overwrite unread, and whether that changes anything.
    let (mut unread, mut changes) = (Vec::new(), false);
    for lane in lanes(mask) {
        let Some(start) = located.shadow(&cx.worker.locator, lane).1.checked_sub(dynamic) else { return };
        let own = Touch {
            view: tag::view(cx.registers.lane(tag, lane)),
            thread: (cx.gang.index * LANES + lane) as u16,
            site: number,
        };
        for offset in start..(start + size).min(views.bytes.len()) {
            let byte = views.bytes[offset];
            views.bytes[offset].views |= 1u32.checked_shl(own.view.into()).unwrap_or(1);
            if site.kind != AccessKind::Write && own.view != 0 && own.view == byte.lost.view {
                views.add(byte.lost, byte.last, Some(own), std::iter::once(offset));
            }
            if site.kind == AccessKind::Write && byte.is_unread && byte.last.thread == own.thread {
                unread.push((byte.last, own, offset));
            }
            let lost = match (byte.last.view, own.view) {
                (0, _) | (_, 0) => Touch::default(),
                (before, now) => {
                    if before == now {
                        byte.lost
                    } else {
                        byte.last
                    }
                }
            };
            let byte = &mut views.bytes[offset];
            byte.is_unread = site.kind == AccessKind::Write;
            if site.kind != AccessKind::Read {
                (byte.last, byte.lost) = (own, lost);
            }
        }
        let place = located.lane(&cx.worker.locator, lane);
        changes |=
            data.and_then(|data| data.bytes(lane, size)).zip(place).is_some_and(|(bytes, place)| !place.holds(bytes));
    }
    let Some(&(first, second, _)) = unread.first().filter(|_| views.seeks_unread && changes) else { return };
    let is_total =
        unread.len() == size * mask.count_ones() as usize && unread.iter().all(|(own, ..)| own.site == first.site);
    if is_total && always_follows(cx.launch, first.site, second.site) {
        cx.block.races.views.add(first, second, None, unread.into_iter().map(|(.., offset)| offset));
    }
}

/// Whether a thread that passes one site is sure to come to another.
fn always_follows(launch: &Launch, first: u32, second: u32) -> bool {
    let Some(traits) = &launch.kernel.races else { return false };
    let (first, second) = (traits.calls_of(first), traits.calls_of(second));
    let (Some((&(function, from), outer)), Some((&(own, to), other))) = (first.split_first(), second.split_first())
    else {
        return false;
    };
    let Ok(body) = launch.kernel.module().body(function) else { return false };
    if own != function || outer != other || from == to || body.instruction(to).guard.is_some() {
        return false;
    }
    let cfg = Cfg::new(body);
    let [start, goal] = [from, to].map(|at| cfg.block_of(at));
    let after = cfg.post_dominators(body);
    start == goal && from < to || std::iter::successors(after[start], |&block| after[block]).any(|block| block == goal)
}

/// Reports the overwrites of a block whose last thread has exited, now that the layout is known.
pub fn report_aliases(cx: &mut Cx) {
    let (views, launch) = (&mut cx.block.races.views, cx.launch);
    let (Some(traits), false) = (&launch.kernel.races, views.overwrites.is_empty()) else { return };
    let (bytes, mut overwrites) = (std::mem::take(&mut views.bytes), std::mem::take(&mut views.overwrites));
    let unused = ranges((0..bytes.len()).filter(|&offset| bytes[offset].views == 0));
    let has_error = overwrites.iter().any(|overwrite| overwrite.read.is_some());
    overwrites.retain(|overwrite| overwrite.read.is_some() || !has_error && !unused.is_empty());
    let block = cx.block.index;
    for Overwrite { first, second, read, bytes: mut offsets } in overwrites {
        offsets.sort_unstable();
        let access = |touch: Touch, kind| OtherAccess {
            kind,
            stack: launch.kernel.frames_of_site(touch.site),
            thread: Some(ThreadId { block, thread: touch.thread.into() }),
        };
        let overlap = ranges(offsets.into_iter());
        let alias = Alias {
            size: bytes.len() as u64,
            views: layout(traits, &bytes, [first.view, second.view], &overlap),
            overlap,
            unused: unused.clone(),
            overwritten: access(first, AccessKind::Write),
            read: read.map(|read| access(read, AccessKind::Read)),
        };
        let sort = Sort::Alias { is_warning: read.is_none() };
        let thread = ThreadId { block, thread: second.thread.into() };
        check::charge_thread(cx, &traits.calls_of(second.site), sort, thread, |_, stack| {
            Charge::new(Cause::SharedAlias(Box::new(alias)), stack)
        });
    }
}

/// The two views, and then the others that were used.
fn layout(traits: &Traits, bytes: &[Byte], pair: [u8; 2], overlap: &[Range<u64>]) -> Vec<View> {
    let others = (1..=traits.views.len().min(31) as u8).filter(|view| !pair.contains(view));
    let view = |number: u8| View {
        name: traits.views.get(usize::from(number).saturating_sub(1)).map(|(_, name)| name.clone()).unwrap_or_default(),
        ranges: match 1u32.checked_shl(number.into()) {
            Some(bit) if pair[0] != pair[1] || number != pair[0] => {
                ranges((0..bytes.len()).filter(|&offset| bytes[offset].views & bit != 0))
            }
            _ => overlap.to_vec(),
        },
    };
    pair.into_iter().map(view).chain(others.map(view).filter(|view| !view.ranges.is_empty())).collect()
}

/// From ascending offsets.
fn ranges(offsets: impl Iterator<Item = usize>) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for offset in offsets.map(|offset| offset as u64) {
        match ranges.last_mut().filter(|last| offset <= last.end) {
            Some(last) => last.end = offset + 1,
            None => ranges.push(offset..offset + 1),
        }
    }
    ranges
}
