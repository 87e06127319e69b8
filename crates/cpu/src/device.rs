//! The virtual GPU as a driver sees it. It stands for all of the driver's devices; see [`crate::peers`].

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use host::{Cause, Checks, DriverError, Fault, Geometry, LaunchId, MOST_DEVICES, Unordered};
use parking_lot::{Mutex, RwLock};

use crate::children::{Child, Children};
use crate::memory::heaps::Heaps;
use crate::memory::map::Map;
use crate::memory::parts::Parts;
use crate::memory::{Tracking, What, Window};
use crate::probe::Observer;
use crate::race::Footprints;
use crate::run::{Runner, Sight, Vigil};
use crate::undefined::Origins;
use crate::{Error, Home, Program, Seat, Texture};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Without checks, only an access that hardware would refuse is noticed, and it fails the launch.
    pub checks: Checks,
    /// 90 for compute capability 9.0.
    pub arch: u32,
    /// Picks a schedule that replays exactly.
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// The host cannot dereference it.
    Device,
    /// Pinned or managed: the host reaches it at the same address.
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Heap,
    Stack,
}

/// A launch's place among the host's other work.
#[derive(Clone, Debug, Default)]
pub struct Work {
    pub id: LaunchId,
    pub unordered: Unordered,
    pub seat: Seat,
    /// It runs without checks, and the objects that it touches count as defined afterwards.
    pub is_left_out: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub faults: Vec<Fault>,
    /// From `printf`.
    pub output: Vec<u8>,
    /// From `assert`.
    pub errors: Vec<u8>,
    /// The error that hardware would have left in the context.
    pub failure: Option<DriverError>,
    /// What kept the kernel from running to its end. The rest of the outcome is from before that.
    pub error: Option<Error>,
    /// A limit has made the race check forget accesses that could have been part of a race.
    pub has_dropped_history: bool,
    /// [`Device::halt`] has ended it. Faults say where its threads were.
    pub is_halted: bool,
    /// What the kernel has queued, in the order in which it is to run.
    pub children: Vec<Child>,
}

const DEFAULT_STACK: u64 = 1024;

/// The race check needs it too, for values that a shuffle takes from an absent lane.
pub(crate) fn follows_undefined(checks: Checks) -> bool {
    checks.uninit || checks.race
}

/// What launches share with each other.
pub(crate) struct State {
    pub options: Options,
    pub is_observed: bool,
    pub map: RwLock<Map>,
    pub parts: Parts,
    pub children: Mutex<Children>,
    pub heap: Mutex<Heaps>,
    pub stack_limits: [AtomicU64; MOST_DEVICES],
    /// The loaded programs by number, for the names of their variables.
    pub modules: RwLock<rustc_hash::FxHashMap<u32, Arc<ptx::Module>>>,
    /// Surfaces too, by handle.
    pub textures: RwLock<rustc_hash::FxHashMap<u64, Texture>>,
    /// The values that graphs' conditional nodes test, by handle.
    pub conditions: Mutex<rustc_hash::FxHashMap<u64, u32>>,
    pub footprints: Mutex<Footprints>,
    pub origins: Mutex<Origins>,
    /// Held while a strong access and its shadow must seem one.
    pub shadow_turn: Mutex<()>,
    pub vigil: Vigil,
}

pub struct Device {
    pub(crate) state: Arc<State>,
    pub(crate) runner: Mutex<Runner>,
    programs: AtomicU32,
}

impl Device {
    pub fn new(options: Options) -> Device {
        Device::observed(options, None)
    }

    /// With an observer, kernels run on one core and several times slower.
    pub fn observed(options: Options, observer: Option<Box<dyn Observer>>) -> Device {
        let tracking = Tracking {
            follows_undefined: follows_undefined(options.checks),
            races: options.checks.race.then(Arc::default),
        };
        let state = Arc::new(State {
            options,
            is_observed: observer.is_some(),
            map: RwLock::new(Map::new(tracking.clone())),
            heap: Mutex::new(Heaps::new(tracking)),
            conditions: Mutex::default(),
            parts: Parts::default(),
            children: Mutex::default(),
            footprints: Mutex::default(),
            stack_limits: [const { AtomicU64::new(DEFAULT_STACK) }; MOST_DEVICES],
            modules: RwLock::default(),
            textures: RwLock::default(),
            origins: Mutex::default(),
            shadow_turn: Mutex::default(),
            vigil: Vigil::default(),
        });
        Device { state, runner: Mutex::new(Runner::new(options.seed, observer)), programs: AtomicU32::new(0) }
    }

    /// Leaves at least this many unused bytes behind each allocation from now on.
    pub fn set_padding(&self, bytes: u64) {
        self.state.map.write().padding = bytes;
    }

    pub fn allocate(&self, size: u64, kind: MemoryKind) -> Option<u64> {
        let mut map = self.state.map.write();
        let window = match kind {
            MemoryKind::Device => map.allocate(size, What::Allocation),
            MemoryKind::Host => map.allocate_host(size, What::Allocation),
        };
        window.map(|window| window.start)
    }

    /// Lets kernels reach the host's own memory.
    ///
    /// # Safety
    /// The range must stay readable and writable until it is passed to [`Device::free`].
    pub unsafe fn register(&self, address: u64, size: u64) {
        self.state.map.write().register(address, size);
    }

    /// Gives an address to the first `size` bytes of a file that another process has passed to [`Device::export`].
    pub fn import(&self, file: &File, size: u64) -> Option<u64> {
        self.state.map.write().import(file, size).map(|window| window.start)
    }

    /// Moves the allocation at `start` into an empty file, and says whether it could. It keeps its address.
    pub fn export(&self, start: u64, file: &File) -> bool {
        let _idle = self.runner.lock();
        self.state.map.write().export(start, file).is_some()
    }

    /// Puts the object that starts at `address` on one device.
    pub fn set_home(&self, address: u64, home: Home) {
        self.state.map.write().set_home(address, home);
    }

    /// Lets kernels set a condition by this handle, or with `None` no longer.
    pub fn set_condition(&self, handle: u64, value: Option<u32>) {
        let mut all = self.state.conditions.lock();
        _ = match value {
            Some(value) => all.insert(handle, value),
            None => all.remove(&handle),
        };
    }

    pub fn condition(&self, handle: u64) -> Option<u32> {
        self.state.conditions.lock().get(&handle).copied()
    }

    /// Frees or unregisters the object that starts at `address`.
    pub fn free(&self, address: u64) {
        if self.state.parts.is_used() {
            self.extent(address).inspect(|extent| self.state.parts.clear(extent));
        }
        self.state.map.write().free(address);
    }

    /// See [`host::Engine::region_divided`].
    pub fn divide(&self, parts: &[host::Part]) {
        let _idle = self.runner.lock();
        self.state.parts.replace(parts);
    }

    /// Lets kernels use a texture or a surface by this handle.
    pub fn add_texture(&self, handle: u64, texture: Texture) {
        self.state.textures.write().insert(handle, texture);
    }

    /// Returns whether there was one.
    pub fn remove_texture(&self, handle: u64) -> bool {
        self.state.textures.write().remove(&handle).is_some()
    }

    /// The live object that holds `address`.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.window(address).map(|window| window.start..window.start + window.size)
    }

    /// Where the bytes are in the host, if one live object holds them all. Valid until that object is freed.
    pub fn host_pointer(&self, address: u64, size: u64) -> Option<*mut u8> {
        let window = self.window(address).filter(|window| size <= window.start + window.size - address)?;
        Some(std::ptr::with_exposed_provenance_mut(window.host + (address - window.start) as usize))
    }

    fn window(&self, address: u64) -> Option<Window> {
        let in_heap = || self.state.heap.lock().neighbours(address).find(|block| block.contains(address));
        self.state.map.read().find(address).or_else(in_heap).filter(|window| window.live)
    }

    /// Places and initialises the module's variables. Kernels are lowered when they are first launched.
    pub fn load(&self, module: Arc<ptx::Module>) -> Result<Arc<Program>, Error> {
        self.load_beside(module, None)
    }

    /// Like [`Device::load`]. The managed variables are those of `twin`, which is the same module on another device.
    pub fn load_beside(&self, module: Arc<ptx::Module>, twin: Option<&Program>) -> Result<Arc<Program>, Error> {
        let number = self.programs.fetch_add(1, Relaxed);
        let program = Program::new(number, module.clone(), twin, &self.state)?;
        self.state.modules.write().insert(number, module);
        Ok(Arc::new(program))
    }

    pub fn unload(&self, program: &Program) {
        program.release(&mut self.state.map.write());
        self.state.modules.write().remove(&program.layout.number);
    }

    /// Runs a kernel to its end. The geometry must be one that a driver would accept.
    pub fn launch(
        &self,
        program: &Arc<Program>,
        kernel: ptx::FunctionId,
        geometry: Geometry,
        arguments: &[u8],
        work: &Work,
    ) -> Outcome {
        let run = |kernel| {
            let mut runner = self.runner.lock();
            let outcome = runner.launch(&self.state, kernel, geometry, arguments, work);
            let children = std::mem::take(&mut *self.state.children.lock()).into_work();
            outcome.map(|outcome| Outcome { children, ..outcome })
        };
        let program = if work.is_left_out { program.without_checks() } else { program };
        program
            .kernel(kernel)
            .and_then(run)
            .unwrap_or_else(|error| Outcome { error: Some(error), ..Outcome::default() })
    }

    /// The launch that another thread is running, if any. It brings itself up to date for the next look.
    pub fn look(&self) -> Option<Sight> {
        self.state.vigil.look()
    }

    /// Ends the launch with this [`Sight::number`], if it is still running.
    pub fn halt(&self, number: u64) {
        self.state.vigil.halt(number);
    }

    pub fn limit(&self, device: usize, limit: Limit) -> u64 {
        match limit {
            Limit::Heap => self.state.heap.lock().of(device).limit,
            Limit::Stack => self.state.stack_limits[device].load(Relaxed),
        }
    }

    pub fn set_limit(&self, device: usize, limit: Limit, bytes: u64) {
        match limit {
            Limit::Heap => self.state.heap.lock().of(device).limit = bytes.max(host::heap::SMALLEST_HEAP),
            Limit::Stack => self.state.stack_limits[device].store(bytes, Relaxed),
        }
    }

    /// One fault for each place whose blocks on a device's heap are still live.
    pub fn heap_leaks(&self, device: usize) -> Vec<Fault> {
        let mut leaks: Vec<Fault> = Vec::new();
        for block in self.state.heap.lock().of(device).live_blocks().filter(|_| self.state.options.checks.any()) {
            let index = leaks.iter().position(|leak| *leak.stack == *block.allocated).unwrap_or_else(|| {
                leaks.push(Fault {
                    count: 0,
                    ..crate::check::fault(Cause::Leak { bytes: 0 }, &block.allocated, block.thread)
                });
                leaks.len() - 1
            });
            let leak = &mut leaks[index];
            leak.count += 1;
            leak.thread = leak.thread.min(block.thread);
            leak.threads = leak.thread..=block.thread.max(*leak.threads.end());
            if let Cause::Leak { bytes } = &mut leak.cause {
                *bytes += block.size;
            }
        }
        leaks
    }

    /// Empties a device's heap and restores its limits. The driver frees allocations and unloads programs itself.
    pub fn reset(&self, device: usize) {
        let _idle = self.runner.lock();
        self.state.heap.lock().reset(device);
        self.set_limit(device, Limit::Stack, DEFAULT_STACK);
    }
}
