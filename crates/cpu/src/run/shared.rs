//! A block's shared memory. It serves one block after another.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Launch;
use crate::memory::heap::Stack;
use crate::memory::{Backing, RANK_SHIFT, SHARED_BASE, Settles, Shadow, What, Window};
use crate::race::Watch;
use crate::shared_layout::VariableId;

#[derive(Default)]
pub struct SharedMemory {
    /// From offset 0, and how many bytes there are.
    bytes: Option<(Backing, u64)>,
    /// The static variables in order, then the dynamic part.
    windows: Vec<Window>,
    /// Those of every block in the cluster, rank after rank. The race check numbers objects in this order.
    pub of_cluster: Vec<Window>,
    /// Where the block's own are among them.
    pub first_index: usize,
    /// What the block's rank adds to its shared addresses.
    pub origin: u64,
    #[expect(clippy::vec_box, reason = "windows point to them")]
    shadows: Vec<Box<Shadow>>,
    launch: u64,
    /// Unique to this memory in this launch.
    pub tenancy: u64,
    /// The live variables on the shared stack of OpenMP's runtime, by start, each with its size and declaration.
    pub pieces: BTreeMap<u64, (u64, Stack)>,
}

impl SharedMemory {
    pub fn windows(&self) -> &[Window] {
        &self.windows
    }

    /// Makes part of a variable an object of its own, which nothing has written yet.
    pub fn add_piece(&mut self, start: u64, size: u64, declared: &Stack) {
        let Some(window) =
            self.windows.iter().find(|window| u32::try_from(size).is_ok_and(|size| window.holds(start, size)))
        else {
            return;
        };
        let host = window.host + (start - window.start) as usize;
        self.shadows
            .iter()
            .find(|shadow| shadow.reference() == window.shadow)
            .inspect(|shadow| shadow.forget(host..host + size as usize));
        self.pieces.insert(start, (size, declared.clone()));
    }

    /// Gets ready for a block. `None` if there is no room.
    pub fn start(&mut self, launch: &Launch, rank: u32) -> Option<()> {
        static TENANCIES: AtomicU64 = AtomicU64::new(1);
        if std::mem::replace(&mut self.launch, launch.number) != launch.number {
            self.tenancy = TENANCIES.fetch_add(1, Relaxed);
            self.first_index = rank as usize * (launch.kernel.shared.variables.len() + 1);
            self.origin = if launch.kernel.spans_cluster { u64::from(rank) << RANK_SHIFT } else { 0 };
            self.lay_out(launch)?;
        }
        self.pieces.clear();
        let (backing, _) = self.bytes.as_ref()?;
        for shadow in &self.shadows {
            let bytes = shadow.bytes();
            backing.spoil(bytes.start - backing.address()..bytes.end - backing.address());
            shadow.forget(bytes);
        }
        Some(())
    }

    fn lay_out(&mut self, launch: &Launch) -> Option<()> {
        let (layout, dynamic) = (&launch.kernel.shared, u64::from(launch.geometry.dynamic_shared));
        let size = layout.dynamic_offset + dynamic;
        if self.bytes.as_ref().is_none_or(|(_, room)| *room < size) {
            self.bytes = Some((Backing::new(size)?, size));
        }
        let buffer = self.bytes.as_ref()?.0.address();
        let fixed = (0..).zip(&layout.variables).map(|(index, own)| (own.offset, own.size, What::Shared(index)));
        let mut old = std::mem::take(&mut self.shadows).into_iter();
        self.windows.clear();
        for (offset, size, what) in fixed.chain([(layout.dynamic_offset, dynamic, What::DynamicShared)]) {
            let mut window = Window::new(SHARED_BASE + self.origin + offset, size, buffer + offset as usize, what);
            if size > 0 && launch.kernel.layout.follows_undefined() {
                let fitting = old.next().filter(|old| old.bytes() == (window.host..window.host + size as usize));
                let mut shadow = fitting.or_else(|| Shadow::new(window.host, size, Settles::OnLoad))?;
                // Cooperative groups keep the reserved part in order with shuffles.
                let index = self.windows.len();
                let is_reserved = layout.variables.get(index).is_some_and(|own| own.id == VariableId::Reserved);
                shadow.watch = if is_reserved { Watch::None } else { Watch::Shared(self.first_index + index) };
                window.shadow = shadow.reference();
                self.shadows.push(shadow);
            }
            self.windows.push(window);
        }
        Some(())
    }
}
