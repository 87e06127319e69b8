//! The virtual driver: the driver API over a [`cpu::Device`], as one or more devices that look like an H100.
//!
//! Work is done within the call that asks for it, so streams and events have nothing to order. Handles are numbers
//! that are never reused, so a stale one is always caught.

mod advice;
mod array;
mod attributes;
mod batch;
mod census;
mod children;
mod cluster;
mod context;
mod device;
mod engine;
mod function;
mod graph;
mod ipc;
mod launch;
mod link;
mod mapping;
mod memory;
mod module;
mod peer;
mod pointer;
mod pool;
mod stream;
mod tensor;
mod texture;
mod transfer;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

use host::{Checks, DriverError, Handle, MOST_DEVICES};
use parking_lot::{Mutex, MutexGuard};
use report::wire;
use rustc_hash::FxHashMap;

pub use array::without_arrays;
pub use attributes::{ARCH_MAJOR, ARCH_MINOR};
pub use engine::CpuEngine;
pub use graph::{Operation, defer};
pub use launch::print_at_once;
pub use module::{cannot_use, source};

use crate::abi::Entry;
use crate::error::INVALID_VALUE;
use crate::source::Source;
use crate::{caller, process};

pub const ENTRIES: &[&[Entry]] = &[
    advice::ENTRIES,
    array::ENTRIES,
    batch::ENTRIES,
    cluster::ENTRIES,
    context::ENTRIES,
    device::ENTRIES,
    function::ENTRIES,
    graph::BUILDING,
    graph::CAPTURING,
    graph::LAUNCHING,
    graph::QUERYING,
    graph::RESOURCES,
    ipc::ENTRIES,
    launch::ENTRIES,
    link::ENTRIES,
    mapping::ENTRIES,
    memory::ENTRIES,
    module::ENTRIES,
    peer::ENTRIES,
    pointer::ENTRIES,
    pool::ENTRIES,
    stream::ENTRIES,
    tensor::ENTRIES,
    texture::ENTRIES,
    transfer::ENTRIES,
];

/// The CUDA version that `api.txt` describes, and that the virtual driver claims.
pub const VERSION: u32 = 13000;
const DEFAULT_ARCH: u32 = 90;

static ARCH: OnceLock<u32> = OnceLock::new();

pub static DEVICE: LazyLock<cpu::Device> = LazyLock::new(|| {
    let options = cpu::Options { checks: checks(), arch: arch(), seed: process::settings().seed };
    let device = process::without_signals(|| cpu::Device::observed(options, crate::debugger::observer()));
    crate::stack::map_own_code();
    device.set_padding(process::settings().scope.padding);
    device
});

static HAS_LAUNCHED: AtomicBool = AtomicBool::new(false);

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// Everything that has a handle or an address.
#[derive(Default)]
struct State {
    handles: Cell<usize>,
    initialized: bool,
    contexts: FxHashMap<Handle, context::Context>,
    primaries: [context::Primary; MOST_DEVICES],
    /// By start.
    blocks: BTreeMap<u64, memory::Block>,
    /// The bytes of each device's memory among them.
    used: [u64; MOST_DEVICES],
    /// By the start of each managed allocation.
    advice: FxHashMap<u64, Vec<advice::Note>>,
    arrays: FxHashMap<Handle, array::Array>,
    mappings: mapping::Mappings,
    shares: ipc::Shares,
    pools: pool::Pools,
    streams: FxHashMap<Handle, stream::Stream>,
    /// By stream and attribute. They are only remembered.
    stream_attributes: FxHashMap<(Handle, u32), [u32; 16]>,
    events: FxHashMap<Handle, stream::Event>,
    links: FxHashMap<Handle, link::Link>,
    libraries: FxHashMap<Handle, Arc<Source>>,
    modules: FxHashMap<Handle, module::Module>,
    kernels: FxHashMap<Handle, function::Kernel>,
    functions: FxHashMap<Handle, Arc<function::Function>>,
}

impl State {
    /// Starts above the handles that have a fixed meaning, and looks aligned to programs that tag pointers.
    fn new_handle(&self) -> Handle {
        self.handles.set(self.handles.get() + 1);
        Handle(0x1000 + 16 * self.handles.get())
    }
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock()
}

/// Does not start the device, since that would settle its architecture.
pub fn running_launch() -> Option<cpu::Sight> {
    HAS_LAUNCHED.load(Relaxed).then(|| DEVICE.look()).flatten()
}

/// Under the GPU engine the device is only hardware, and the rewritten kernels do the checking.
fn checks() -> Checks {
    if process::settings().engine == wire::Engine::Cpu { process::checks() } else { Checks::NONE }
}

/// The device's compute capability, such as 90.
fn arch() -> u32 {
    suit_arch(DEFAULT_ARCH)
}

/// Like [`suit_arch`], for images that each run on their own generation alone.
pub fn pick_arch(images: &[u32]) {
    let best = images.iter().copied().min_by_key(|arch| arch.abs_diff(DEFAULT_ARCH));
    ARCH.get_or_init(|| process::settings().arch.or(best).unwrap_or(DEFAULT_ARCH));
}

/// Makes the device at least as new as `oldest`, unless the user has chosen or someone has already asked what it is.
pub fn suit_arch(oldest: u32) -> u32 {
    *ARCH.get_or_init(|| process::settings().arch.unwrap_or(oldest.max(DEFAULT_ARCH)))
}

fn invalid(reason: impl Into<String>) -> DriverError {
    caller::because(INVALID_VALUE, reason)
}
