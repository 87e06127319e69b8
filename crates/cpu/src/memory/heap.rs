//! The heap behind device `malloc` and `free`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use host::heap::{self, Refusal, Shortage};
use host::{Cause, Fault, Geometry, ThreadId};
use ptx::SourceFrame;

use super::demand::Demand;
use super::heaps::SPAN;
use super::{Backing, Settles, Shadow, ShadowRef, Store, Tracking, What, Window};
use crate::run::MULTIPROCESSORS;

pub type Stack = Arc<[SourceFrame]>;

const ALIGNMENT: u64 = 16;
/// Left free after each block. It does not count against the heap's limit.
const GAP: u64 = 256;

#[derive(Clone, Debug)]
pub struct Block {
    pub size: u64,
    pub thread: ThreadId,
    /// The number of the launch that made it.
    launch: u64,
    pub is_globalized: bool,
    pub allocated: Stack,
    pub freed: Option<Stack>,
}

/// A call of `malloc`.
pub struct Request<'a> {
    pub size: u64,
    pub thread: ThreadId,
    pub stack: &'a Stack,
    pub is_globalized: bool,
}

/// Blocks are handed out in a ring many times the limit's size, so a freed one stays recognisable for long.
pub struct Heap {
    /// The address of the ring.
    base: u64,
    pub limit: u64,
    /// Those of the last launch that had any, each with the first thread that was refused, and that launch's number.
    refusals: (Vec<(Refusal, u32)>, u64),
    /// The globalized variables that the running launch has taken.
    traffic: Vec<Fault>,
    launch: u64,
    demand: Demand,
    tracking: Tracking,
    ring: Option<(Store, u64)>,
    /// By offset in the ring.
    blocks: BTreeMap<u64, Block>,
    next: u64,
    used: u64,
}

impl Heap {
    pub fn new(base: u64, limit: u64, tracking: Tracking) -> Heap {
        let (refusals, traffic, launch, demand) = Default::default();
        Heap {
            base,
            limit,
            refusals,
            traffic,
            launch,
            demand,
            tracking,
            ring: None,
            blocks: BTreeMap::new(),
            next: GAP,
            used: 0,
        }
    }

    /// Without `is_checked`, the kernel may be one of the GPU engine's.
    pub fn start_launch(&mut self, number: u64, geometry: Geometry, is_checked: bool) {
        self.launch = number;
        self.demand = Demand::new(heap::resident_blocks(geometry, MULTIPROCESSORS), !is_checked);
    }

    /// Completes the faults of a launch with all that it was refused, and adds its traffic.
    pub fn finish_launch(&mut self, faults: &mut Vec<Fault>) {
        for fault in faults.iter_mut().filter(|fault| matches!(fault.cause, Cause::HeapExhausted(_))) {
            self.shortage().into_iter().for_each(|complete| fault.cause = complete);
        }
        faults.append(&mut self.traffic);
    }

    /// The cause of a null pointer, if `malloc` has returned one. The largest request gets the blame.
    pub fn shortage(&self) -> Option<Cause> {
        let mut refusals: Vec<Refusal> = self.refusals.0.iter().map(|(refusal, _)| refusal.clone()).collect();
        refusals.sort_by_cached_key(|own| {
            (Reverse(own.size), own.stack.iter().map(|frame| frame.line).collect::<Vec<_>>())
        });
        let shortage = Shortage { heap_size: self.limit, multiprocessors: MULTIPROCESSORS, refusals };
        (!shortage.refusals.is_empty()).then(|| Cause::HeapExhausted(Box::new(shortage)))
    }

    fn refuse(&mut self, &Request { size, thread, stack, is_globalized }: &Request) {
        let (all, launch) = &mut self.refusals;
        if std::mem::replace(launch, self.launch) != self.launch {
            all.clear();
        }
        match all.iter_mut().find(|(own, _)| *own.stack == **stack) {
            Some((own, first)) => {
                (own.size, own.is_per_thread) = (own.size.max(size), own.is_per_thread || *first != thread.thread)
            }
            None => {
                all.push((Refusal { size, stack: stack.to_vec(), is_globalized, is_per_thread: false }, thread.thread))
            }
        }
    }

    fn count_traffic(&mut self, &Request { size, thread, stack, .. }: &Request) {
        let cause = Cause::Globalized { size };
        match self.traffic.iter_mut().find(|own| own.cause == cause && *own.stack == **stack) {
            Some(own) => own.count += 1,
            None => self.traffic.push(crate::check::fault(cause, stack, thread)),
        }
    }

    /// The block's address, or zero.
    pub fn malloc(&mut self, request: &Request) -> u64 {
        let &Request { size, thread, is_globalized, .. } = request;
        let fits = self.demand.take(thread, heap::footprint(size), self.limit.saturating_sub(self.used));
        let Some(offset) = fits.then(|| self.find_room(size)).flatten() else {
            self.refuse(request);
            return 0;
        };
        if is_globalized {
            self.count_traffic(request);
        }
        self.place(request, offset, self.launch)
    }

    /// Like `malloc`, for the driver's own brief needs, which the heap's limit does not apply to.
    pub fn lend(&mut self, request: &Request) -> u64 {
        self.find_room(request.size).map_or(0, |offset| self.place(request, offset, u64::MAX))
    }

    fn place(&mut self, &Request { size, thread, stack, is_globalized }: &Request, offset: u64, launch: u64) -> u64 {
        self.used += heap::footprint(size);
        self.blocks
            .insert(offset, Block { size, thread, launch, is_globalized, allocated: stack.clone(), freed: None });
        if let Some((ring, _)) = &self.ring {
            let (start, end) = (offset as usize, (offset + size) as usize);
            ring.renew(start..end);
            // A word that straddles the block's end reads as defined beyond it.
            ring.shadow()
                .inspect(|shadow| shadow.define(ring.address() + end..ring.address() + end.next_multiple_of(4)));
        }
        self.base + offset
    }

    fn find_room(&mut self, size: u64) -> Option<u64> {
        if self.ring.is_none() {
            // Even the smallest blocks, with their gaps, reach the limit before they fill the ring.
            let length = self.limit.saturating_mul(6).clamp(64 << 20, SPAN);
            let settles = self.tracking.follows_undefined.then_some(Settles::Never);
            let ring = Store::over(Backing::mapped(length, false)?, length, settles)?;
            let host = ring.address();
            self.ring = Some((ring.watched(self.base, host, length, &self.tracking), length));
        }
        let (length, span, mut wraps) = (self.ring.as_ref()?.1, size.next_multiple_of(ALIGNMENT) + GAP, 0);
        while wraps < 2 {
            let (start, end) = (self.next, self.next + span);
            match self.blocks.range(..end).next_back().filter(|(offset, block)| *offset + block.size.max(1) > start) {
                _ if end > length => (self.next, wraps) = (GAP, wraps + 1),
                Some((&offset, Block { freed: Some(_), .. })) => drop(self.blocks.remove(&offset)),
                Some((offset, block)) => self.next = offset + block.size.next_multiple_of(ALIGNMENT) + GAP,
                None => {
                    self.next = end;
                    return Some(start);
                }
            }
        }
        None
    }

    /// Whether `address` was the start of a live block.
    pub fn free(&mut self, address: u64, stack: &Stack) -> bool {
        let block = self.blocks.get_mut(&address.wrapping_sub(self.base));
        let Some(block) = block.filter(|block| block.freed.is_none()) else { return false };
        block.freed = Some(stack.clone());
        self.used -= heap::footprint(block.size);
        if block.launch == self.launch {
            self.demand.give_back(block.thread, heap::footprint(block.size));
        }
        true
    }

    pub fn block(&self, start: u64) -> Option<&Block> {
        self.blocks.get(&start.wrapping_sub(self.base))
    }

    pub fn live_blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values().filter(|block| block.freed.is_none())
    }

    pub fn live_ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        let live = self.blocks.iter().filter(|(_, block)| block.freed.is_none());
        live.map(|(offset, block)| self.base + offset..self.base + offset + block.size)
    }

    /// The live block that holds `address`, if its bits can be undefined.
    pub fn watched(&self, address: u64) -> Option<(Window, &Shadow)> {
        let window = self.neighbours(address).find(|block| block.live && block.contains(address))?;
        Some((window, self.ring.as_ref()?.0.shadow()?))
    }

    /// The blocks on either side of `address`; one that holds it comes first.
    pub fn neighbours(&self, address: u64) -> impl Iterator<Item = Window> {
        let offset = address.wrapping_sub(self.base);
        let ring = self.ring.as_ref();
        let (host, shadow) = ring.map_or((0, ShadowRef::unwatched()), |(ring, _)| (ring.address(), ring.reference()));
        let both = self.blocks.range(..=offset).next_back().into_iter().chain(self.blocks.range(offset..).next());
        both.map(move |(&offset, block)| Window {
            live: block.freed.is_none(),
            shadow,
            ..Window::new(self.base + offset, block.size, host + offset as usize, What::Heap)
        })
    }
}
