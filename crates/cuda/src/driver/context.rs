//! Contexts. All share one address space, and those of a device its heap and stack limit. Each owns what was made in it.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Range;

use host::{DriverError, Handle, MOST_DEVICES};
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::{DEVICE, State, device, graph, state};
use crate::abi::{Entry, Out, entries};
use crate::caller;
use crate::error::{CONTEXT_IS_DESTROYED, INVALID_CONTEXT, INVALID_VALUE, Result, UNSUPPORTED_LIMIT};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuCtxCreate_v2 => create,
    cuCtxCreate_v3 => |context, _affinity: usize, _count: u32, flags, device| create(context, flags, device),
    cuCtxCreate_v4 => |context, _parameters: usize, flags, device| create(context, flags, device),
    cuCtxDestroy | cuCtxDestroy_v2 => destroy,
    cuCtxGetCurrent => |context: Out<Handle>| device::started().and_then(|()| context.set(top())),
    cuCtxSetCurrent => set_current,
    cuCtxPushCurrent | cuCtxPushCurrent_v2 => push,
    cuCtxPopCurrent | cuCtxPopCurrent_v2 => pop,
    cuCtxGetDevice => |device| device_of(device, Handle(0)),
    cuCtxGetDevice_v2 => device_of,
    cuCtxGetApiVersion => |_context: Handle, version: Out<u32>| version.set(API_VERSION),
    cuCtxGetId => |context, id: Out<Handle>| id.set(or_current(context)?),
    cuCtxGetFlags => |flags: Out<u32>| flags.set(enter()?.context().flags | MAP_HOST),
    cuCtxSetFlags => |flags| enter().map(|mut entered| entered.context().flags = flags),
    cuCtxGetCacheConfig => |config: Out<u32>| config.set(enter()?.context().cache_config),
    cuCtxSetCacheConfig => |config| enter().map(|mut entered| entered.context().cache_config = config),
    cuCtxGetSharedMemConfig => |config: Out<u32>| config.set(FOUR_BYTE_BANKS),
    cuCtxSynchronize => || synchronize(Handle(0)),
    cuCtxSetSharedMemConfig | cuCtxResetPersistingL2Cache => || enter().map(drop),
    cuCtxSynchronize_v2 => synchronize,
    cuCtxGetLimit => limit,
    cuCtxSetLimit => set_limit,
    cuDevicePrimaryCtxRetain => retain_primary,
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 => release_primary,
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2 => reset_primary,
    cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2 => set_primary_flags,
    cuDevicePrimaryCtxGetState => primary_state,
];

/// The primary context of each device, in steps of 16.
const PRIMARIES: Range<usize> = 0x100..0x100 + 16 * MOST_DEVICES;
const API_VERSION: u32 = 3020;
/// `CU_CTX_MAP_HOST`, which unified addressing implies.
const MAP_HOST: u32 = 8;
const FOUR_BYTE_BANKS: u32 = 1;

/// `CUlimit`. The device enforces the stack and the heap; the others are only remembered.
const STACK_LIMIT: usize = 0;
const HEAP_LIMIT: usize = 2;
const SYNC_DEPTH_LIMIT: usize = 3;
const DEFAULT_LIMITS: [u64; 7] = [0, 8_650_752, 0, 0, 2048, 64, 9_830_400];
const MIN_HEAP: u64 = 4 << 20;
const HEAP_GRANULE: u64 = 64 << 10;
const MAX_STACK: u64 = 512 << 10;

pub(super) struct Context {
    pub device: usize,
    /// The contexts whose memory its kernels may use.
    pub peers: Vec<Handle>,
    flags: u32,
    cache_config: u32,
    limits: [u64; 7],
    pub heap_in_use: bool,
    /// How one of its kernels died.
    pub failure: Option<DriverError>,
}

impl Context {
    fn new(device: usize, flags: u32) -> Self {
        Self {
            device,
            peers: Vec::new(),
            flags,
            cache_config: 0,
            limits: DEFAULT_LIMITS,
            heap_in_use: false,
            failure: None,
        }
    }
}

/// What a device remembers of its primary context.
#[derive(Default)]
pub(super) struct Primary {
    references: u32,
    flags: u32,
}

pub(super) fn primary(device: usize) -> Handle {
    Handle(PRIMARIES.start + 16 * device)
}

thread_local! {
    static STACK: RefCell<ManuallyDrop<SmallVec<[Handle; 4]>>> = RefCell::default();
}

fn top() -> Handle {
    STACK.with_borrow(|stack| stack.last().copied().unwrap_or_default())
}

/// The driver's state, locked on behalf of a thread whose context is in working order.
pub(super) struct Entered {
    pub state: MutexGuard<'static, State>,
    pub handle: Handle,
}

pub(super) fn enter() -> Result<Entered> {
    enter_or(|_| None)
}

/// `instead` may give a context for a thread that has none.
pub(super) fn enter_or(instead: impl FnOnce(&State) -> Option<Handle>) -> Result<Entered> {
    let state = state();
    let handle = (top() == Handle(0)).then(|| instead(&state)).flatten().map_or_else(|| state.current(), Ok)?;
    state.usable(handle)?;
    Ok(Entered { state, handle })
}

impl Entered {
    pub fn device(&self) -> usize {
        self.state.device_of(self.handle)
    }

    pub fn context(&mut self) -> &mut Context {
        self.state.contexts.get_mut(&self.handle).expect("the state has been locked since the context was found")
    }
}

impl State {
    pub(super) fn current(&self) -> Result<Handle> {
        self.check_started()?;
        match top() {
            Handle(0) => Err(caller::because(INVALID_CONTEXT, "this thread has no current context")),
            context if self.contexts.contains_key(&context) => Ok(context),
            _ => Err(CONTEXT_IS_DESTROYED),
        }
    }

    pub(super) fn device_of(&self, context: Handle) -> usize {
        self.contexts.get(&context).map_or(0, |own| own.device)
    }

    pub(super) fn usable(&self, context: Handle) -> Result {
        self.contexts.get(&context).ok_or(INVALID_CONTEXT)?.failure.map_or(Ok(()), Err)
    }

    /// Destroys a context and everything in it.
    fn close(&mut self, context: Handle) {
        self.free_all(context);
        self.unload_modules(|module| module.context == context);
        self.arrays.retain(|_, array| array.context != context);
        self.streams.retain(|_, stream| stream.context != context);
        self.events.retain(|_, event| event.context != context);
        self.contexts.values_mut().for_each(|other| other.peers.retain(|&peer| peer != context));
        if let Some(Context { device, .. }) = self.contexts.remove(&context)
            && self.contexts.values().all(|other| other.device != device)
        {
            DEVICE.reset(device);
        }
    }
}

fn or_current(context: Handle) -> Result<Handle> {
    if context == Handle(0) { state().current() } else { Ok(context) }
}

/// The device of the calling thread's context, or the first.
pub(super) fn current_device() -> usize {
    state().device_of(top())
}

fn device_of(device: Out<i32>, context: Handle) -> Result {
    let context = or_current(context)?;
    device.set(state().contexts.get(&context).ok_or(INVALID_CONTEXT)?.device as i32)
}

fn synchronize(context: Handle) -> Result {
    or_current(context).and_then(|context| state().usable(context))?;
    graph::forbid_waiting(None)
}

fn create(out: Out<Handle>, flags: u32, device: i32) -> Result {
    let device = device::index(device)?;
    let context = state().new_handle();
    out.set(context)?;
    state().contexts.insert(context, Context::new(device, flags));
    push(context)
}

fn destroy(context: Handle) -> Result {
    let mut state = state();
    if PRIMARIES.contains(&context.0) || !state.contexts.contains_key(&context) {
        return Err(INVALID_CONTEXT);
    }
    state.close(context);
    if top() == context { pop(Out::NULL) } else { Ok(()) }
}

fn push(context: Handle) -> Result {
    if !PRIMARIES.contains(&context.0) && !state().contexts.contains_key(&context) {
        return Err(INVALID_CONTEXT);
    }
    STACK.with_borrow_mut(|stack| stack.push(context));
    Ok(())
}

fn pop(popped: Out<Handle>) -> Result {
    popped.offer(STACK.with_borrow_mut(|stack| stack.pop()).ok_or(INVALID_CONTEXT)?);
    Ok(())
}

fn set_current(context: Handle) -> Result {
    STACK.with_borrow_mut(|stack| stack.pop());
    if context == Handle(0) { Ok(()) } else { push(context) }
}

fn limit(value: Out<u64>, which: u32) -> Result {
    let mut entered = enter()?;
    value.set(match which as usize {
        STACK_LIMIT => DEVICE.limit(entered.device(), cpu::Limit::Stack),
        HEAP_LIMIT => DEVICE.limit(entered.device(), cpu::Limit::Heap),
        SYNC_DEPTH_LIMIT => return Err(UNSUPPORTED_LIMIT),
        other => *entered.context().limits.get(other).ok_or(INVALID_VALUE)?,
    })
}

fn set_limit(which: u32, value: u64) -> Result {
    let mut entered = enter()?;
    match which as usize {
        STACK_LIMIT if value > MAX_STACK => {
            return Err(caller::because(INVALID_VALUE, format!("a thread's stack holds at most {MAX_STACK} bytes")));
        }
        STACK_LIMIT => DEVICE.set_limit(entered.device(), cpu::Limit::Stack, value),
        HEAP_LIMIT if entered.context().heap_in_use => {
            return Err(caller::because(INVALID_VALUE, "the heap's size is fixed once a kernel that uses it has run"));
        }
        HEAP_LIMIT => {
            let size = value.max(MIN_HEAP).checked_next_multiple_of(HEAP_GRANULE).ok_or(INVALID_VALUE)?;
            DEVICE.set_limit(entered.device(), cpu::Limit::Heap, size);
        }
        SYNC_DEPTH_LIMIT => return Err(UNSUPPORTED_LIMIT),
        other => *entered.context().limits.get_mut(other).ok_or(INVALID_VALUE)? = value,
    }
    Ok(())
}

fn retain_primary(context: Out<Handle>, device: i32) -> Result {
    let device = device::index(device)?;
    context.set(primary(device))?;
    let mut state = state();
    let fresh = Context::new(device, state.primaries[device].flags);
    state.contexts.entry(primary(device)).or_insert(fresh);
    state.primaries[device].references += 1;
    Ok(())
}

fn release_primary(device: i32) -> Result {
    let (device, mut state) = (device::index(device)?, state());
    let references = &mut state.primaries[device].references;
    *references = references.checked_sub(1).ok_or(INVALID_CONTEXT)?;
    if *references == 0 {
        state.close(primary(device));
    }
    Ok(())
}

/// Those who hold the primary context go on with a fresh one.
fn reset_primary(device: i32) -> Result {
    let (device, mut state) = (device::index(device)?, state());
    state.close(primary(device));
    state.primaries[device].flags = 0;
    if state.primaries[device].references > 0 {
        state.contexts.insert(primary(device), Context::new(device, 0));
    }
    Ok(())
}

fn set_primary_flags(device: i32, flags: u32) -> Result {
    let (device, mut state) = (device::index(device)?, state());
    state.primaries[device].flags = flags;
    state.contexts.entry(primary(device)).and_modify(|context| context.flags = flags);
    Ok(())
}

fn primary_state(device: i32, flags: Out<u32>, active: Out<i32>) -> Result {
    let (device, state) = (device::index(device)?, state());
    flags.set(state.primaries[device].flags).and(active.set(state.contexts.contains_key(&primary(device)).into()))
}
