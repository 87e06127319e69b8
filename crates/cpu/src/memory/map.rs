//! The objects in global memory.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;

use host::Barrier;

use super::raw::Checked;
use super::{Backing, GLOBAL_BASE, GLOBAL_END, Settles, Shadow, Store, Tracking, What, Window};
use crate::{Home, Seat};

/// The least distance between two allocations. It grows with their size, since pointers are often biased by a
/// fraction of it, and stays small enough for the distance between small neighbours to fit an `int`.
const GAP: u64 = 4 << 20;

/// Host-visible memory lies among the program's own, so its gaps are real and kept modest.
const HOST_GAP: u64 = 1 << 20;

/// How many freed objects are remembered. Their bytes are released at once.
const REMEMBERED: usize = 1 << 14;

struct Entry {
    window: Window,
    store: Option<Store>,
    home: Option<Home>,
}

#[derive(Default)]
pub struct Map {
    objects: BTreeMap<u64, Entry>,
    freed: VecDeque<u64>,
    /// Above `GLOBAL_BASE`.
    next: u64,
    tracking: Tracking,
    /// The least gap that the user has asked for.
    pub padding: u64,
    /// What objects lay in before they were shared, by start. A copy on another thread may still be at work there.
    vacated: BTreeMap<u64, Store>,
}

impl Map {
    pub fn new(tracking: Tracking) -> Map {
        Map { tracking, ..Map::default() }
    }

    /// An unused range of device addresses, with gaps on both sides.
    pub fn reserve(&mut self, size: u64) -> Option<u64> {
        let gap = size
            .max(GAP)
            .max(self.padding)
            .checked_next_multiple_of(GAP)
            .filter(|&gap| gap < (GLOBAL_END - GLOBAL_BASE) / 8)?;
        let mut wraps = 0;
        while wraps < 2 {
            let (low, high) = (GLOBAL_BASE + self.next, GLOBAL_BASE + self.next + 3 * gap);
            match self.objects.range(..high).next_back().map(|(start, entry)| start + entry.window.size) {
                _ if high > GLOBAL_END => (self.next, wraps) = (0, wraps + 1),
                Some(end) if end > low => self.next = (end - GLOBAL_BASE).next_multiple_of(GAP),
                _ => {
                    self.next += 3 * gap;
                    return Some(low + gap);
                }
            }
        }
        None
    }

    /// Adds an object at addresses from [`Map::reserve`]. An allocation is undefined, and anything else holds zeros.
    pub fn place(&mut self, start: u64, size: u64, what: What) -> Option<Window> {
        let settles = self.tracking.follows_undefined.then_some(Settles::AfterLaunch);
        let store = if what == What::Allocation {
            Store::new(size, settles)
        } else {
            Store::over(Backing::new(size)?, size, settles)
        }?;
        store.shadow().filter(|_| what != What::Allocation).inspect(|shadow| shadow.define_from_host(shadow.bytes()));
        Some(self.insert(Window::new(start, size, store.address(), what), store))
    }

    pub fn allocate(&mut self, size: u64, what: What) -> Option<Window> {
        let start = self.reserve(size)?;
        self.place(start, size, what)
    }

    /// Memory that the host can reach at the same address.
    pub fn allocate_host(&mut self, size: u64, what: What) -> Option<Window> {
        let backing = Backing::mapped(size.checked_add(HOST_GAP + HOST_GAP.max(self.padding))?, false)?;
        let host = backing.address() + HOST_GAP as usize;
        Some(self.insert(Window::new(host as u64, size, host, what), Store::unwatched(backing)))
    }

    /// Adds some of the host's own memory.
    pub fn register(&mut self, address: u64, size: u64) {
        let window = Window::new(address, size, address as usize, What::Allocation);
        Backing::new(0).map(|nothing| self.insert(window, Store::unwatched(nothing)));
    }

    /// Adds an object whose bytes are a file's, and so always count as defined.
    pub fn import(&mut self, file: &File, size: u64) -> Option<Window> {
        let (start, backing) = (self.reserve(size)?, Backing::shared(file, size)?);
        Some(self.insert(Window::new(start, size, backing.address(), What::Allocation), Store::unwatched(backing)))
    }

    /// Moves the live object at `start` into an empty file. From then on it counts as defined.
    pub fn export(&mut self, start: u64, file: &File) -> Option<()> {
        let entry = self.objects.get_mut(&start).filter(|entry| entry.window.live)?;
        let (old, home) = (entry.window, entry.home);
        let backing = Backing::shared(file, old.size)?;
        // SAFETY: both hold the object's size, and no kernel runs while the map is being changed.
        let (target, source) = unsafe { (Checked::new(backing.address()), Checked::new(old.host)) };
        target.copy_from(source, old.size as usize);
        let mut vacated = entry.store.take()?;
        vacated.discard();
        self.vacated.insert(start, vacated);
        self.insert(Window { host: backing.address(), ..old }, Store::unwatched(backing));
        home.into_iter().for_each(|home| self.set_home(start, home));
        Some(())
    }

    pub fn set_home(&mut self, start: u64, home: Home) {
        self.objects.entry(start).and_modify(|entry| entry.home = Some(home));
    }

    /// What keeps a device from the live object at `start`.
    pub fn barrier(&self, start: u64, seat: Seat) -> Option<Barrier> {
        seat.barrier(self.objects.get(&start).filter(|entry| entry.window.live)?.home?)
    }

    /// Adds an object, and forgets the freed ones that it overlaps.
    fn insert(&mut self, window: Window, store: Store) -> Window {
        let store = store.watched(window.start, window.host, window.size, &self.tracking);
        let (window, store) = (Window { shadow: store.reference(), ..window }, Some(store));
        let below = self.objects.range(..window.start + window.size.max(1)).rev();
        let overlapped = below.take_while(|(start, entry)| *start + entry.window.size > window.start);
        let stale: Vec<u64> = overlapped.filter(|(_, entry)| !entry.window.live).map(|(&start, _)| start).collect();
        stale.iter().for_each(|start| drop(self.objects.remove(start)));
        self.objects.insert(window.start, Entry { window, store, home: None });
        window
    }

    pub fn free(&mut self, start: u64) {
        let Some(entry) = self.objects.get_mut(&start).filter(|entry| entry.window.live) else { return };
        entry.window.live = false;
        self.vacated.remove(&start);
        match &mut entry.store {
            // The mapping stays, so that the host's allocator cannot hand out these addresses again.
            Some(store) if entry.window.host as u64 == start => store.discard(),
            _ => entry.store = None,
        }
        self.freed.push_back(start);
        if self.freed.len() > REMEMBERED
            && let Some(oldest) = self.freed.pop_front()
            && self.objects.get(&oldest).is_some_and(|entry| !entry.window.live)
        {
            self.objects.remove(&oldest);
        }
    }

    /// The object, live or freed, that holds `address`.
    pub fn find(&self, address: u64) -> Option<Window> {
        let (_, entry) = self.objects.range(..=address).next_back()?;
        entry.window.contains(address).then_some(entry.window)
    }

    /// Like [`Map::find`], where an object that the device cannot reach is dead.
    pub fn find_from(&self, seat: Seat, address: u64) -> Option<Window> {
        let (_, Entry { window, home, .. }) = self.objects.range(..=address).next_back()?;
        let live = window.live && home.is_none_or(|home| seat.barrier(home).is_none());
        window.contains(address).then_some(Window { live, ..*window })
    }

    /// The live object that holds `address`, if it has a shadow.
    pub fn watched(&self, address: u64) -> Option<(Window, &Shadow)> {
        let (_, entry) =
            self.objects.range(..=address).next_back().filter(|(_, entry)| entry.window.contains(address))?;
        Some((entry.window, entry.store.as_ref()?.shadow()?))
    }

    pub fn shadows(&self) -> impl Iterator<Item = &Shadow> {
        self.objects.values().filter_map(|entry| entry.store.as_ref()?.shadow())
    }

    /// The objects on either side of `address`.
    pub fn neighbours(&self, address: u64) -> impl Iterator<Item = Window> {
        let (below, above) = (self.objects.range(..=address).next_back(), self.objects.range(address..).next());
        below.into_iter().chain(above).map(|(_, entry)| entry.window)
    }
}
