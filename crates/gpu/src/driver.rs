//! The calls that the engine makes to the driver, behind safe signatures. All of this crate's raw pointers are here.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;
use host::{Geometry, Handle};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{call} failed with error {code}")]
pub struct Error {
    call: &'static str,
    code: c_uint,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Declares the entries, each with a private method of its name that turns the status into a `Result`.
macro_rules! entries {
    ($($name:ident($($parameter:ident: $ty:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            $($name: unsafe extern "C" fn($($ty),*) -> c_uint,)*
            /// The start of each allocation that the engine has made for itself, with its context.
            own: RefCell<FxHashMap<u64, Handle>>,
        }

        #[allow(non_snake_case)]
        impl Driver {
            /// Fails with the name of an entry that is missing.
            ///
            /// # Safety
            /// `lookup` must give the driver's entry of that name, or null.
            pub unsafe fn new(lookup: fn(&str) -> *const c_void) -> std::result::Result<Driver, &'static str> {
                Ok(Driver {$(
                    // SAFETY: the entry has the signature that `cuda.h` gives it, and null becomes `None`.
                    $name: unsafe {
                        std::mem::transmute::<*const c_void, Option<unsafe extern "C" fn($($ty),*) -> c_uint>>(
                            lookup(stringify!($name)),
                        )
                    }
                    .ok_or(stringify!($name))?,
                )* own: RefCell::default()})
            }

            $(#[allow(clippy::too_many_arguments)]
            fn $name(&self, $($parameter: $ty),*) -> Result<()> {
                // SAFETY: the driver validates handles and device addresses. Every caller is in this file, and passes
                // host pointers that are valid for the whole operation and for the lengths that go with them.
                match unsafe { (self.$name)($($parameter),*) } {
                    0 => Ok(()),
                    code => Err(Error { call: stringify!($name), code }),
                }
            })*
        }
    };
}

entries! {
    cuDriverGetVersion(version: &mut c_int);
    cuDeviceGetCount(count: &mut c_int);
    cuDeviceGetAttribute(value: &mut c_int, attribute: c_uint, device: c_int);
    cuCtxGetCurrent(context: &mut usize);
    cuCtxGetDevice(device: &mut c_int);
    cuCtxPushCurrent_v2(context: usize);
    cuCtxPopCurrent_v2(context: &mut usize);
    cuCtxGetLimit(value: &mut usize, limit: c_uint);
    cuCtxSetLimit(limit: c_uint, value: usize);
    cuThreadExchangeStreamCaptureMode(mode: &mut c_uint);
    cuStreamCreate(stream: &mut usize, flags: c_uint);
    cuStreamSynchronize(stream: usize);
    cuMemAlloc_v2(address: &mut u64, bytes: usize);
    cuMemGetInfo_v2(free: &mut usize, total: &mut usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(pointer: &mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(address: &mut u64, pointer: *mut c_void, flags: c_uint);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: usize);
    cuMemsetD32Async(address: u64, value: c_uint, count: usize, stream: usize);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: usize);
    cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: usize);
    cuPointerGetAttributes(count: c_uint, attributes: *const c_uint, values: *const *mut u64, address: u64);
    cuModuleLoadDataEx(module: &mut usize, image: *const c_char, count: c_uint, options: *const c_uint, values: *mut usize);
    cuModuleUnload(module: usize);
    cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char);
    cuModuleGetGlobal_v2(address: &mut u64, bytes: &mut usize, module: usize, name: *const c_char);
    cuFuncGetAttribute(value: &mut c_int, attribute: c_uint, function: usize);
    cuFuncSetAttribute(function: usize, attribute: c_uint, value: c_int);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: &mut c_int, function: usize, threads: c_uint, shared: usize);
    cuLaunchKernel(
        function: usize, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: usize, parameters: *const *const u8, extra: *const c_void
    );
}

/// `CUdevice_attribute`
#[derive(Clone, Copy)]
pub enum DeviceAttribute {
    Multiprocessors = 16,
    Major = 75,
    Minor = 76,
    PageableAccess = 88,
    MostSharedPerBlock = 97,
}

/// `CUfunction_attribute`
#[derive(Clone, Copy)]
pub enum FunctionAttribute {
    MaxThreads = 0,
    StaticShared = 1,
    Registers = 4,
    PtxVersion = 5,
    MaxDynamicShared = 8,
    Carveout = 9,
    ClusterWidth = 11,
    ClusterHeight = 12,
    ClusterDepth = 13,
    NonPortableCluster = 14,
    ClusterScheduling = 15,
}

/// `CUlimit`
#[derive(Clone, Copy)]
pub enum Limit {
    Stack = 0,
    Heap = 2,
}

const CAPTURE_RELAXED: c_uint = 2;
const STREAM_NON_BLOCKING: c_uint = 1;
const HOST_DEVICE_MAP: c_uint = 2;
const POINTER_RANGE: [c_uint; 2] = [11, 12];
const POINTER_DEVICE: c_uint = 9;
const JIT_ERROR_LOG: [c_uint; 2] = [5, 6];

/// Calls an entry that has one result.
fn get<T: Default>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// PTX has no NUL. Text with one becomes empty, which the driver refuses.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Driver {
    /// Makes `context` current, and lets this thread's calls pass by any stream capture that is under way.
    pub fn enter(&self, context: Handle) -> Result<Device<'_>> {
        self.cuCtxPushCurrent_v2(context.0)?;
        let mut mode = CAPTURE_RELAXED;
        let capture_mode = self.cuThreadExchangeStreamCaptureMode(&mut mode).ok().map(|()| mode);
        Ok(Device { driver: self, context, capture_mode })
    }

    pub fn current_context(&self) -> Option<Handle> {
        get(|context| self.cuCtxGetCurrent(context)).ok().map(Handle)
    }

    /// The start and size of the allocation that holds `address`, if the driver knows one that is not the engine's.
    pub fn range_of(&self, address: u64) -> Option<(u64, u64)> {
        let (mut start, mut size) = (0, 0);
        let values = [&raw mut start, &raw mut size];
        self.cuPointerGetAttributes(2, POINTER_RANGE.as_ptr(), values.as_ptr(), address).ok()?;
        (address.wrapping_sub(start) < size && !self.own.borrow().contains_key(&start)).then_some((start, size))
    }

    /// Whether `address` is memory of another device than this one.
    pub fn is_elsewhere(&self, address: u64, device: u32) -> bool {
        let mut home = 0u64;
        get(|count| self.cuDeviceGetCount(count)).is_ok_and(|count| count > 1)
            && self.cuPointerGetAttributes(1, &POINTER_DEVICE, &(&raw mut home), address).is_ok()
            && home != u64::from(device)
    }

    /// The engine's allocations go away with their context.
    pub fn context_closing(&self, context: Handle) {
        self.own.borrow_mut().retain(|_, own| *own != context);
    }
}

/// The driver, with a context current.
pub struct Device<'a> {
    driver: &'a Driver,
    context: Handle,
    capture_mode: Option<c_uint>,
}

impl Drop for Device<'_> {
    fn drop(&mut self) {
        // Both undo calls that succeeded, and nothing could be done if they failed.
        _ = self.capture_mode.as_mut().map(|mode| self.driver.cuThreadExchangeStreamCaptureMode(mode));
        _ = self.driver.cuCtxPopCurrent_v2(&mut 0);
    }
}

/// One from [`Device::stream`] is ordered with none of the program's, so waiting for it never waits for a kernel.
#[derive(Clone, Copy)]
pub struct Stream(usize);

/// One of the program's streams, which the engine never waits for.
impl From<Handle> for Stream {
    fn from(handle: Handle) -> Stream {
        Stream(handle.0)
    }
}

impl Device<'_> {
    pub fn driver_version(&self) -> Result<u32> {
        get(|version| self.driver.cuDriverGetVersion(version)).map(c_int::cast_unsigned)
    }

    pub fn ordinal(&self) -> Result<u32> {
        get(|device| self.driver.cuCtxGetDevice(device)).map(c_int::cast_unsigned)
    }

    pub fn attribute(&self, attribute: DeviceAttribute) -> Result<u32> {
        let device = self.ordinal()?.cast_signed();
        get(|value| self.driver.cuDeviceGetAttribute(value, attribute as c_uint, device)).map(c_int::cast_unsigned)
    }

    pub fn limit(&self, limit: Limit) -> Result<usize> {
        get(|value| self.driver.cuCtxGetLimit(value, limit as c_uint))
    }

    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        self.driver.cuCtxSetLimit(limit as c_uint, value)
    }

    pub fn stream(&self) -> Result<Stream> {
        get(|stream| self.driver.cuStreamCreate(stream, STREAM_NON_BLOCKING)).map(Stream)
    }

    pub fn allocate_zeroed(&self, stream: Stream, bytes: usize) -> Result<u64> {
        let address = get(|address| self.driver.cuMemAlloc_v2(address, bytes))?;
        self.driver.own.borrow_mut().insert(address, self.context);
        self.driver.cuMemsetD8Async(address, 0, bytes, stream.0)?;
        self.driver.cuStreamSynchronize(stream.0).map(|()| address)
    }

    /// Does not wait.
    pub fn fill(&self, stream: Stream, range: Range<u64>, value: u8) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.driver.cuMemsetD8Async(range.start, value, (range.end - range.start) as usize, stream.0)
    }

    /// Does not wait.
    pub fn set_word(&self, stream: Stream, address: u64, value: u32) -> Result<()> {
        self.driver.cuMemsetD32Async(address, value, 1, stream.0)
    }

    /// Does not wait. The kernel has one parameter.
    pub fn launch<T: Pod>(
        &self,
        stream: Stream,
        kernel: Handle,
        blocks: u32,
        threads: u32,
        argument: &T,
    ) -> Result<()> {
        let parameters = [bytemuck::bytes_of(argument).as_ptr()];
        self.driver.cuLaunchKernel(kernel.0, blocks, 1, 1, threads, 1, 1, 0, stream.0, parameters.as_ptr(), ptr::null())
    }

    /// How many blocks of a kernel the device holds at once.
    pub fn resident_blocks(&self, kernel: Handle, geometry: Geometry) -> Result<u64> {
        let (threads, shared) = (geometry.threads_per_block() as u32, geometry.dynamic_shared as usize);
        let each =
            get(|blocks| self.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel.0, threads, shared))?;
        Ok(u64::from(each.cast_unsigned()) * u64::from(self.attribute(DeviceAttribute::Multiprocessors)?))
    }

    pub fn free_memory(&self) -> Result<usize> {
        get(|free| self.driver.cuMemGetInfo_v2(free, &mut 0))
    }

    pub fn free(&self, address: u64) -> Result<()> {
        self.driver.own.borrow_mut().remove(&address);
        self.driver.cuMemFree_v2(address)
    }

    pub fn write<T: Pod>(&self, stream: Stream, address: u64, items: &[T]) -> Result<()> {
        self.write_all(stream, [(address, items)])
    }

    pub fn write_all<'a, T: Pod>(
        &self,
        stream: Stream,
        pieces: impl IntoIterator<Item = (u64, &'a [T])>,
    ) -> Result<()> {
        let sent = pieces.into_iter().filter(|(_, items)| !items.is_empty()).try_for_each(|(address, items)| {
            self.driver.cuMemcpyHtoDAsync_v2(address, items.as_ptr().cast(), size_of_val(items), stream.0)
        });
        self.driver.cuStreamSynchronize(stream.0).and(sent)
    }

    pub fn synchronize(&self, stream: Stream) -> Result<()> {
        self.write_all::<u8>(stream, [])
    }

    pub fn read<T: Pod>(&self, stream: Stream, address: u64, count: usize) -> Result<Vec<T>> {
        let mut items = vec![T::zeroed(); count];
        self.driver.cuMemcpyDtoHAsync_v2(items.as_mut_ptr().cast(), address, size_of_val(&*items), stream.0)?;
        self.driver.cuStreamSynchronize(stream.0).map(|()| items)
    }

    pub fn allocate_mapped<T: Pod>(&self, count: usize) -> Result<Mapped<T>> {
        let mut pointer = ptr::null_mut();
        self.driver.cuMemHostAlloc(&mut pointer, count * size_of::<T>(), HOST_DEVICE_MAP)?;
        let items = NonNull::new(pointer.cast::<T>()).ok_or(Error { call: "cuMemHostAlloc", code: 0 })?;
        // SAFETY: the driver has just given us this much, aligned for any type.
        unsafe { items.write_bytes(0, count) };
        let address = get(|address| self.driver.cuMemHostGetDevicePointer_v2(address, pointer, 0))?;
        self.driver.own.borrow_mut().insert(address, self.context);
        Ok(Mapped { items, count, address })
    }

    /// Fails with the compiler's first complaint.
    pub fn load(&self, text: &str) -> std::result::Result<Handle, String> {
        let (image, mut log) = (c_string(text), [0u8; 1024]);
        let mut values = [log.as_mut_ptr().expose_provenance(), log.len() - 1];
        let load = |module: &mut usize| {
            self.driver.cuModuleLoadDataEx(module, image.as_ptr(), 2, JIT_ERROR_LOG.as_ptr(), values.as_mut_ptr())
        };
        get(load).map(Handle).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            log.lines().next().map_or_else(|| error.to_string(), str::to_owned)
        })
    }

    /// Loads one of the engine's own modules.
    pub fn load_own(&self, text: &str) -> Result<Handle> {
        let image = c_string(text);
        get(|module| self.driver.cuModuleLoadDataEx(module, image.as_ptr(), 0, ptr::null(), ptr::null_mut()))
            .map(Handle)
    }

    pub fn unload(&self, module: Handle) -> Result<()> {
        self.driver.cuModuleUnload(module.0)
    }

    pub fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        let name = c_string(name);
        get(|function| self.driver.cuModuleGetFunction(function, module.0, name.as_ptr())).map(Handle)
    }

    /// A variable's address and size.
    pub fn variable(&self, module: Handle, name: &str) -> Result<(u64, u64)> {
        let (name, mut bytes) = (c_string(name), 0);
        let address = get(|address| self.driver.cuModuleGetGlobal_v2(address, &mut bytes, module.0, name.as_ptr()))?;
        Ok((address, bytes as u64))
    }

    pub fn function_attribute(&self, function: Handle, attribute: FunctionAttribute) -> Result<i32> {
        get(|value| self.driver.cuFuncGetAttribute(value, attribute as c_uint, function.0))
    }

    pub fn set_function_attribute(&self, function: Handle, attribute: FunctionAttribute, value: i32) -> Result<()> {
        self.driver.cuFuncSetAttribute(function.0, attribute as c_uint, value)
    }
}

/// Host memory that kernels write. It goes away with its context, and so must this value.
pub struct Mapped<T> {
    items: NonNull<T>,
    count: usize,
    /// As the device sees it.
    pub address: u64,
}

// SAFETY: the memory belongs to no thread, and is only read.
unsafe impl<T: Pod> Send for Mapped<T> {}

impl<T: Pod> Mapped<T> {
    /// An item whose first word the device sets last, once it has done so.
    pub fn published(&self, index: usize) -> Option<T> {
        const { assert!(align_of::<T>() >= align_of::<u32>() && size_of::<T>() >= size_of::<u32>()) };
        // SAFETY: the index is within the allocation.
        let item = (index < self.count).then(|| unsafe { self.items.add(index) })?;
        // SAFETY: an item starts with an aligned word, and any bits are a `T`.
        unsafe {
            (item.cast::<u32>().read_volatile() != 0).then(|| {
                fence(Ordering::Acquire);
                item.read_volatile()
            })
        }
    }
}
