//! A launch: its clusters of blocks are handed out in order to the cores.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

pub use host::heap::{BLOCKS_PER_MULTIPROCESSOR, THREADS_PER_MULTIPROCESSOR};
use host::{Cause, DriverError, Fault, Geometry, LaunchId, Waiting};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use ptx::FunctionId;
use rustc_hash::FxHashSet;

use super::core::{Core, Worker};
use super::pool::Pool;
use super::stalemate::Stalemate;
use crate::check::{self, Faults};
use crate::code::Code;
use crate::device::State;
use crate::kernel::Kernel;
use crate::memory::heap::Heap;
use crate::memory::{Touched, What, Window};
use crate::probe::{Observer, Probe};
use crate::race::{Footprint, LaunchRaces, waits};
use crate::transfer::Objects;
use crate::{Error, Outcome, Seat, Work};

/// An H100's.
pub const MULTIPROCESSORS: u32 = 132;
pub const MOST_IN_CLUSTER: u32 = 16;

/// The driver's scratch memory for grid synchronisation, whose address is in `%envreg1` and `%envreg2`.
const WORKSPACE_SIZE: u64 = 256;

pub struct Launch {
    pub(crate) device: Arc<State>,
    pub kernel: Arc<Kernel>,
    pub geometry: Geometry,
    /// Whole 16-byte pieces, so that loads from it are aligned.
    pub arguments: Vec<u128>,
    /// In a block.
    pub threads: usize,
    /// The blocks in a cluster.
    pub cluster_size: usize,
    /// Counts the device's launches from 1.
    pub number: u64,
    /// The host's name for it.
    pub id: LaunchId,
    pub seat: Seat,
    pub stack_limit: u64,
    pub workspace: u64,
    /// `None` without the race check.
    pub races: Option<LaunchRaces>,
    pub stalemate: Stalemate,
    clusters: u64,
    next_cluster: AtomicU64,
    /// The blocks that have started and not finished, if one may wait for another.
    running: AtomicUsize,
    stopped: AtomicBool,
    has_faults: AtomicBool,
    results: Mutex<Results>,
}

/// What the cores bring back.
#[derive(Default)]
struct Results {
    faults: Faults,
    touched: Touched,
    /// The objects that a launch which is left out has touched.
    reached: FxHashSet<Range<u64>>,
    footprint: Footprint,
    /// The threads of a deadlock.
    waiting: Vec<Waiting>,
    has_gaps: bool,
    is_halted: bool,
    output: Vec<(u64, Vec<u8>)>,
    errors: Vec<u8>,
    failure: Option<DriverError>,
    error: Option<Error>,
}

pub struct Runner {
    /// `None` with a seed or an observer, since one core then does all.
    pool: Option<Pool>,
    core: Core,
    launches: u64,
}

impl Runner {
    pub fn new(seed: Option<u64>, observer: Option<Box<dyn Observer>>) -> Runner {
        let mut core = Core::default();
        core.worker.dice = seed.map(fastrand::Rng::with_seed);
        core.worker.probe = observer.map(Probe::new);
        Runner { pool: (seed.is_none() && core.worker.probe.is_none()).then(Pool::new), core, launches: 0 }
    }

    pub(crate) fn launch(
        &mut self,
        device: &Arc<State>,
        kernel: &Arc<Kernel>,
        geometry: Geometry,
        arguments: &[u8],
        work: &Work,
    ) -> Result<Outcome, Error> {
        let threads = geometry.threads_per_block() as usize;
        if !(1..=1024).contains(&threads) || arguments.len() < kernel.argument_size {
            return Err(Error::Resources("its block size or its arguments do not fit the kernel".into()));
        }
        let cluster_size = geometry.blocks_per_cluster();
        if !(1..=MOST_IN_CLUSTER.into()).contains(&cluster_size) {
            return Err(Error::Resources("its clusters are larger than any GPU's".into()));
        }
        let mut pieces = vec![0u128; kernel.argument_size.div_ceil(16)];
        bytemuck::cast_slice_mut(&mut pieces)[..kernel.argument_size]
            .copy_from_slice(&arguments[..kernel.argument_size]);
        let workspace =
            geometry.cooperative.then(|| device.map.write().allocate(WORKSPACE_SIZE, What::Workspace)).flatten();
        self.launches += 1;
        device.heap.lock().of(work.seat.device).start_launch(self.launches, geometry, device.options.checks.any());
        // While this is held, no object is freed under the kernel.
        let objects = device.map.read();
        let launch = Launch {
            device: device.clone(),
            kernel: kernel.clone(),
            geometry,
            arguments: pieces,
            threads,
            number: self.launches,
            id: work.id,
            seat: work.seat,
            stack_limit: device.stack_limits[work.seat.device].load(Relaxed),
            workspace: workspace.map_or(0, |window| window.start),
            cluster_size: cluster_size as usize,
            clusters: geometry.blocks() / cluster_size,
            races: LaunchRaces::new(kernel, &objects, arguments, self.launches, &work.unordered),
            stalemate: Stalemate::default(),
            running: AtomicUsize::new(0),
            next_cluster: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            has_faults: AtomicBool::new(false),
            results: Mutex::default(),
        };
        device.vigil.begin(&launch);
        let mut results = match self.pool.as_ref().filter(|_| launch.clusters > 1) {
            Some(pool) => {
                let launch = Arc::new(launch);
                pool.run(&launch, &mut self.core);
                launch.take_results()
            }
            None => {
                self.core.work(&launch);
                launch.take_results()
            }
        };
        device.vigil.end();
        // SAFETY: `objects` has kept them all live.
        unsafe { std::mem::take(&mut results.touched).settle() };
        if !results.reached.is_empty() {
            let objects = Objects { map: &objects, heap: &device.heap.lock() };
            results.reached.drain().for_each(|bytes| objects.define(bytes));
        }
        drop(objects);
        workspace.inspect(|window| device.map.write().free(window.start));

        let footprint = std::mem::take(&mut results.footprint);
        let mut outcome = results.finish(device, work);
        if work.unordered != Default::default() {
            device.footprints.lock().add(work.id, kernel, footprint, &work.unordered, &mut outcome);
        }
        Ok(outcome)
    }
}

impl Results {
    fn finish(mut self, device: &State, work: &Work) -> Outcome {
        self.output.sort_by_key(|(block, _)| *block);
        let output = self.output.into_iter().flat_map(|(_, text)| text).collect();
        let mut faults = self.faults.finish(&device.origins);
        if let Some(fault) = deadlock_of(self.waiting) {
            faults.push(fault);
            self.failure.get_or_insert(check::LAUNCH_FAILED);
        }
        device.heap.lock().of(work.seat.device).finish_launch(&mut faults);
        faults.iter_mut().for_each(|fault| fault.launch = work.id);
        Outcome {
            children: Vec::new(),
            faults,
            output,
            errors: self.errors,
            failure: self.failure,
            error: self.error,
            has_dropped_history: self.has_gaps,
            is_halted: self.is_halted,
        }
    }
}

fn deadlock_of(mut groups: Vec<Waiting>) -> Option<Fault> {
    // Threads that poll come first, since those at a barrier mostly wait for them.
    groups.sort_by_key(|group| {
        (matches!(group.awaits, host::Awaited::Barrier { .. } | host::Awaited::Cluster), *group.threads.start())
    });
    let first = groups.first()?.clone();
    let fault = check::fault(Cause::Deadlock { groups }, &first.stack, *first.threads.start());
    Some(Fault { threads: first.threads, count: first.count, ..fault })
}

impl Launch {
    #[inline]
    pub fn code(&self, function: FunctionId) -> Result<&Code, Error> {
        self.kernel.code(function).ok_or_else(|| Error::Undefined(self.kernel.module().function(function).name.clone()))
    }

    /// That of its own device.
    pub(crate) fn heap(&self) -> MappedMutexGuard<'_, Heap> {
        MutexGuard::map(self.device.heap.lock(), |all| all.of(self.seat.device))
    }

    /// Comes at least once for each object in global memory that the kernel touches.
    #[inline]
    pub(crate) fn reaches(&self, object: &Window) {
        if self.kernel.layout.is_left_out && object.live {
            self.results.lock().reached.insert(object.start..object.start + object.size);
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    fn take_results(&self) -> Results {
        Results {
            has_gaps: self.races.as_ref().is_some_and(LaunchRaces::has_gaps),
            ..std::mem::take(&mut *self.results.lock())
        }
    }

    /// Takes what a core has to bring back.
    pub(super) fn collect(&self, worker: &mut Worker) {
        if !(worker.faults.is_empty()
            && worker.output.is_empty()
            && worker.touched.is_empty()
            && worker.races.footprint.is_empty())
        {
            let mut results = self.results.lock();
            results.faults.merge(std::mem::take(&mut worker.faults));
            results.touched.append(&mut worker.touched);
            results.footprint.merge(std::mem::take(&mut worker.races.footprint));
            results.output.append(&mut worker.output);
        }
    }

    /// How many blocks have been handed out, and the faults of this core and of those that have answered before.
    pub(super) fn so_far(&self, worker: &mut Worker) -> (u64, Vec<Fault>) {
        let faults = &mut self.results.lock().faults;
        faults.merge(worker.faults.take());
        let begun = self.next_cluster.load(Relaxed).min(self.clusters) * self.cluster_size as u64;
        (begun, faults.so_far(&self.device.origins))
    }

    pub(super) fn note_halt(&self) {
        self.results.lock().is_halted = true;
    }

    /// Adds threads to those of a deadlock, unless that is the consequence of a fault.
    pub(super) fn deadlock(&self, groups: Vec<Waiting>) {
        let waiting = &mut self.results.lock().waiting;
        groups.into_iter().filter(|_| !self.has_faults()).for_each(|group| waits::add_waiting(waiting, group));
    }

    pub(super) fn deadlock_so_far(&self) -> Option<Fault> {
        deadlock_of(self.results.lock().waiting.clone())
    }

    pub fn has_faults(&self) -> bool {
        self.has_faults.load(Relaxed)
    }

    pub fn note_fault(&self) {
        if !self.has_faults.load(Relaxed) {
            self.has_faults.store(true, Relaxed);
        }
    }

    /// Ends a launch that a fault keeps from ending, so that the fault gets reported.
    pub fn cut_short(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// Ends the launch as hardware would, with this error and this text on standard error.
    pub fn fail(&self, failure: DriverError, text: &[u8]) {
        let mut results = self.results.lock();
        results.failure.get_or_insert(failure);
        results.errors.extend(text);
        self.stopped.store(true, Relaxed);
    }

    /// Ends the launch because the engine cannot go on.
    pub fn give_up(&self, error: Error) {
        self.results.lock().error.get_or_insert(error);
        self.stopped.store(true, Relaxed);
    }

    /// The next few clusters. One that may wait for an earlier one is handed out alone, or the cores would
    /// spend their time waiting for each other.
    pub(super) fn take_clusters(&self) -> Range<u64> {
        let count = if self.kernel.may_wait { 1 } else { (self.clusters / 256).clamp(1, 32) };
        let first = self.next_cluster.fetch_add(count, Relaxed);
        first..(first + count).min(self.clusters)
    }

    pub(super) fn cluster_started(&self) {
        if self.kernel.may_wait {
            self.running.fetch_add(self.cluster_size, Relaxed);
        }
    }

    pub(super) fn cluster_finished(&self) {
        if self.kernel.may_wait {
            self.running.fetch_sub(self.cluster_size, Relaxed);
        }
    }

    /// Whether an H100 would hold one more block.
    pub(super) fn has_room(&self) -> bool {
        let by_threads = THREADS_PER_MULTIPROCESSOR / (self.threads as u32).next_multiple_of(32);
        self.running.load(Relaxed) < (MULTIPROCESSORS * by_threads.min(BLOCKS_PER_MULTIPROCESSOR)) as usize
    }
}
