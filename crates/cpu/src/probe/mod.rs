//! Lets a debugger follow kernels, hold their threads and look at them.
//!
//! An observed device lowers functions in another way: each instruction begins a basic block with a *probe*, and no
//! two registers share a slot. Other devices thus pay nothing. A probe that is told to hold parks its lanes as a
//! barrier does, and keeps their whole gang from running, so that no warp is torn apart. One core runs all blocks, and
//! shows them to the [`Observer`] between their turns.
//!
//! A fault cannot wait that long, since the operation that finds it goes on to access memory. So it is announced from
//! inside the operation, with the running block alone.

mod memory;
pub(crate) mod ops;
mod scene;
mod trail;

use host::{AccessKind, Fault, ThreadId};
pub use memory::{Bytes, Variable};
use ptx::{FunctionId, InstId};
use rustc_hash::FxHashSet;
pub use scene::{Register, Scene, Stage};
pub(crate) use trail::Trail;

use crate::run::{Cx, LANES, Mask, lanes};

/// An instruction of a module.
pub type Position = (FunctionId, InstId);

/// Every method is called on the thread that launched the kernel, and may block for as long as it likes.
pub trait Observer: Send {
    /// No block has started yet.
    fn launching(&mut self, scene: &mut Scene);

    /// Threads are about to run an instruction.
    fn arriving(&mut self, arrival: &Arrival) -> Hold;

    /// A thread is about to access memory at a generic address.
    fn accessing(&mut self, thread: ThreadId, kind: AccessKind, address: u64, size: u64);

    /// A fault is the first of its sort at its place in this launch. Memory looks as it did before the access.
    fn faulting(&mut self, scene: &mut Scene, fault: Fault);

    /// A block has had its turn.
    fn resting(&mut self, scene: &mut Scene, block: u64);

    fn finished(&mut self);
}

/// What becomes of threads that arrive at an instruction. Held ones wait for [`Scene::release`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    No,
    /// Once released, they arrive at this instruction again.
    Outside,
    /// Once released, they run it.
    Inside,
}

/// The threads that have come to an instruction together.
pub struct Arrival<'a, 'b> {
    cx: &'a Cx<'b>,
    lanes: Mask,
    pub at: Position,
    /// It is `brkpt`, and their guard holds.
    pub is_breakpoint: bool,
    /// It ends them all.
    pub is_exit: bool,
}

impl Arrival<'_, '_> {
    pub fn block(&self) -> u64 {
        self.cx.block.index
    }

    pub fn threads(&self) -> impl Iterator<Item = u32> {
        lanes(self.lanes).map(|lane| self.cx.thread(lane).thread)
    }

    pub fn includes(&self, id: ThreadId) -> bool {
        self.is_in_step_with(id) && self.lanes >> (id.thread as usize % LANES) & 1 != 0
    }

    /// Whether holding these threads holds that one too.
    pub fn is_in_step_with(&self, id: ThreadId) -> bool {
        id.block == self.block() && id.thread as usize / LANES == self.cx.gang.index
    }

    /// Whether a thread of the same block waits at a barrier or for its warp.
    pub fn is_waiting(&self, id: ThreadId) -> bool {
        id.block == self.block() && scene::is_waiting(self.cx.block, id.thread)
    }

    /// How many calls they are inside.
    pub fn depth(&self) -> usize {
        self.cx.gang.calls(self.cx.frame, self.at.1).count() - 1
    }
}

/// The observer, and what the core keeps for it.
pub(crate) struct Probe {
    observer: Box<dyn Observer>,
    starts: Starts,
    /// What the running instruction's stores are about to replace, by address.
    replaced: Vec<(u64, Bytes)>,
}

/// Which clusters of the launch have started.
#[derive(Default)]
struct Starts {
    /// All below it have.
    next: u64,
    early: FxHashSet<u64>,
    /// The one that the observer wants next.
    wanted: Option<u64>,
}

/// A gang's part.
#[derive(Default)]
pub(crate) struct Leash {
    /// All lanes or none.
    pub held: Mask,
    /// The fuel that was left at the hold, and whether the loop had polled. A loop that is held in every turn must
    /// still step aside for the thread that it waits for.
    pub progress: Option<(u32, bool)>,
    /// The lanes that go through their next probe unseen.
    passing: Mask,
    /// Where the running lanes are, and how many probes the gang has come to.
    latest: u32,
    time: u64,
}

impl Probe {
    pub fn new(observer: Box<dyn Observer>) -> Box<Probe> {
        Box::new(Probe { observer, starts: Starts::default(), replaced: Vec::new() })
    }

    /// Says whether the cluster that is next in order has yet to start.
    pub fn start_in_order(&mut self, cluster: u64) -> bool {
        self.starts.next = cluster + 1;
        !self.starts.early.remove(&cluster)
    }

    pub fn take_wanted(&mut self) -> Option<u64> {
        self.starts.wanted.take()
    }

    pub fn finish(&mut self) {
        self.starts = Starts::default();
        self.observer.finished();
    }
}

/// Shows faults to the observer, if there is one, from inside an operation.
#[cold]
pub(crate) fn announce(cx: &mut Cx, faults: Vec<Fault>) {
    let Some(mut probe) = cx.worker.probe.take() else { return };
    let Probe { observer, starts, replaced } = &mut *probe;
    let is_on_loan = !cx.registers.is_empty();
    let swap = |cx: &mut Cx| {
        if is_on_loan {
            std::mem::swap(&mut cx.registers, &mut cx.gang.frames[cx.frame].registers);
        }
    };
    swap(cx);
    for fault in faults {
        let [before, after] = &mut cx.siblings;
        let gangs = before.iter_mut().chain([&mut *cx.gang]).chain(after.iter_mut()).collect();
        let mut scene = Scene::new(cx.launch, vec![(&mut *cx.block, gangs)], starts, &mut cx.worker.output);
        scene.replaced = Some(replaced);
        observer.faulting(&mut scene, Fault { launch: cx.launch.id, ..fault });
    }
    swap(cx);
    cx.worker.probe = Some(probe);
}
