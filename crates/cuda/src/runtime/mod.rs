//! The runtime API, built on the checked driver API. It stands in for NVIDIA's over the virtual driver.
//!
//! The runtime's streams, events, pools, libraries and kernels are the driver's, so many entries are only another
//! name for one of the driver's.

mod device;
mod graph;
mod launch;
mod memory;
mod properties;
mod registry;
mod texture;
mod transfer;
mod version;

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;

use host::{DriverError, Handle};

pub use self::version::caller_has_cuda_12;
use crate::abi::{Call, Entry, Layer, Out, entries, id};
use crate::error::{self, NOT_READY, Result};

pub const ENTRIES: &[&[Entry]] = &[
    device::ENTRIES,
    graph::ENTRIES,
    graph::RENAMED,
    launch::ENTRIES,
    launch::CONFIGURATION,
    memory::ENTRIES,
    memory::BY_VALUE,
    registry::ENTRIES,
    texture::ENTRIES,
    texture::BY_VALUE,
    texture::RENAMED,
    transfer::ENTRIES,
    transfer::BY_VALUE,
    ERRORS,
    RENAMED,
    WITH_DEFAULTS,
];

const DRIVER: Layer = Layer::Checked;

const ERRORS: &[Entry] = entries![Plain:
    cudaGetLastError => || LAST_ERROR.take() as usize,
    cudaPeekAtLastError => || LAST_ERROR.get() as usize,
    cudaGetErrorName => |error| describe(error, |names| names.runtime),
    cudaGetErrorString => |error| describe(error, |names| names.description),
];

/// Entries that are one of the driver's with a parameter filled in.
const WITH_DEFAULTS: &[Entry] = entries![Runtime:
    cudaStreamCreate => |stream: Out<Handle>| DRIVER.cuStreamCreate(stream, 0),
    cudaGetDriverEntryPoint => |call: Call, _name: usize, _function: usize, flags: u64, status: u64| {
        call.with(2, version::of_caller().into()).with(3, flags).with(4, status).delegate(id::cuGetProcAddress_v2)
    },
    cudaRuntimeGetVersion => |out: Out<u32>| out.set(version::of_caller()),
    cudaEventCreate => |event: Out<Handle>| DRIVER.cuEventCreate(event, 0),
];

/// Lists entries that take the same parameters as one of the driver's, as far as the virtual driver reads them.
macro_rules! renamed {
    ($($($name:ident)|+ => $driver:ident),+ $(,)?) => {
        entries![Runtime: $($($name)|+ => |call: Call| call.delegate(id::$driver)),+]
    };
}
use renamed;

const RENAMED: &[Entry] = renamed![
    cudaDriverGetVersion => cuDriverGetVersion,
    cudaGetDeviceCount => cuDeviceGetCount,
    cudaGetDevice => cuCtxGetDevice,
    cudaGetDeviceFlags => cuCtxGetFlags,
    cudaDeviceGetAttribute => cuDeviceGetAttribute,
    cudaDeviceGetPCIBusId => cuDeviceGetPCIBusId,
    cudaDeviceGetByPCIBusId => cuDeviceGetByPCIBusId,
    cudaDeviceCanAccessPeer => cuDeviceCanAccessPeer,
    cudaDeviceGetP2PAttribute => cuDeviceGetP2PAttribute,
    cudaDeviceGetP2PAtomicCapabilities => cuDeviceGetP2PAtomicCapabilities,
    cudaDeviceSynchronize | cudaThreadSynchronize => cuCtxSynchronize,
    cudaDeviceGetLimit | cudaThreadGetLimit => cuCtxGetLimit,
    cudaDeviceSetLimit | cudaThreadSetLimit => cuCtxSetLimit,
    cudaDeviceGetCacheConfig | cudaThreadGetCacheConfig => cuCtxGetCacheConfig,
    cudaDeviceSetCacheConfig | cudaThreadSetCacheConfig => cuCtxSetCacheConfig,
    cudaDeviceGetSharedMemConfig => cuCtxGetSharedMemConfig,
    cudaDeviceSetSharedMemConfig => cuCtxSetSharedMemConfig,
    cudaDeviceGetStreamPriorityRange => cuCtxGetStreamPriorityRange,
    cudaCtxResetPersistingL2Cache => cuCtxResetPersistingL2Cache,
    cudaDeviceGetHostAtomicCapabilities => cuDeviceGetHostAtomicCapabilities,
    cudaDeviceRegisterAsyncNotification => cuDeviceRegisterAsyncNotification,
    cudaDeviceUnregisterAsyncNotification => cuDeviceUnregisterAsyncNotification,
    cudaLogsRegisterCallback => cuLogsRegisterCallback,
    cudaLogsUnregisterCallback => cuLogsUnregisterCallback,
    cudaLogsCurrent => cuLogsCurrent,
    cudaLogsDumpToMemory => cuLogsDumpToMemory,
    cudaProfilerStart => cuProfilerStart,
    cudaProfilerStop => cuProfilerStop,

    cudaStreamCreateWithFlags => cuStreamCreate,
    cudaStreamCreateWithPriority => cuStreamCreateWithPriority,
    cudaStreamDestroy => cuStreamDestroy_v2,
    cudaStreamSynchronize => cuStreamSynchronize,
    cudaStreamQuery => cuStreamQuery,
    cudaStreamWaitEvent => cuStreamWaitEvent,
    cudaStreamGetFlags => cuStreamGetFlags,
    cudaStreamGetPriority => cuStreamGetPriority,
    cudaStreamGetDevice => cuStreamGetDevice,
    cudaStreamGetId => cuStreamGetId,
    cudaStreamGetAttribute => cuStreamGetAttribute,
    cudaStreamSetAttribute => cuStreamSetAttribute,
    cudaStreamCopyAttributes => cuStreamCopyAttributes,
    cudaStreamAddCallback => cuStreamAddCallback,
    cudaStreamAttachMemAsync => cuStreamAttachMemAsync,
    cudaLaunchHostFunc => cuLaunchHostFunc,
    cudaEventCreateWithFlags => cuEventCreate,
    cudaEventDestroy => cuEventDestroy_v2,
    cudaEventRecord => cuEventRecord,
    cudaEventRecordWithFlags => cuEventRecordWithFlags,
    cudaEventSynchronize => cuEventSynchronize,
    cudaEventQuery => cuEventQuery,
    cudaEventElapsedTime | cudaEventElapsedTime_v2 => cuEventElapsedTime_v2,

    cudaMallocHost => cuMemAllocHost_v2,
    cudaHostAlloc => cuMemHostAlloc,
    cudaMallocAsync => cuMemAllocAsync,
    cudaMallocFromPoolAsync => cuMemAllocFromPoolAsync,
    cudaFree => cuMemFree_v2,
    cudaFreeHost => cuMemFreeHost,
    cudaFreeAsync => cuMemFreeAsync,
    cudaHostRegister => cuMemHostRegister_v2,
    cudaHostUnregister => cuMemHostUnregister,
    cudaHostGetDevicePointer => cuMemHostGetDevicePointer_v2,
    cudaHostGetFlags => cuMemHostGetFlags,
    cudaMemGetInfo => cuMemGetInfo_v2,
    cudaMemPrefetchAsync_v2 => cuMemPrefetchAsync_v2,
    cudaMemPrefetchBatchAsync => cuMemPrefetchBatchAsync,
    cudaMemDiscardBatchAsync => cuMemDiscardBatchAsync,
    cudaMemDiscardAndPrefetchBatchAsync => cuMemDiscardAndPrefetchBatchAsync,
    cudaMemAdvise_v2 => cuMemAdvise_v2,
    cudaMemRangeGetAttribute => cuMemRangeGetAttribute,
    cudaMemRangeGetAttributes => cuMemRangeGetAttributes,
    cudaDeviceGetDefaultMemPool => cuDeviceGetDefaultMemPool,
    cudaDeviceGetMemPool => cuDeviceGetMemPool,
    cudaDeviceSetMemPool => cuDeviceSetMemPool,
    cudaMemPoolCreate => cuMemPoolCreate,
    cudaMemPoolDestroy => cuMemPoolDestroy,
    cudaMemPoolGetAttribute => cuMemPoolGetAttribute,
    cudaMemPoolSetAttribute => cuMemPoolSetAttribute,
    cudaMemPoolSetAccess => cuMemPoolSetAccess,
    cudaMemPoolGetAccess => cuMemPoolGetAccess,
    cudaMemPoolTrimTo => cuMemPoolTrimTo,
    cudaMemGetDefaultMemPool => cuMemGetDefaultMemPool,
    cudaMemGetMemPool => cuMemGetMemPool,
    cudaMemSetMemPool => cuMemSetMemPool,

    cudaIpcGetMemHandle => cuIpcGetMemHandle,
    cudaIpcOpenMemHandle => cuIpcOpenMemHandle_v2,
    cudaIpcCloseMemHandle => cuIpcCloseMemHandle,
    cudaIpcGetEventHandle => cuIpcGetEventHandle,
    cudaIpcOpenEventHandle => cuIpcOpenEventHandle,
    cudaMemPoolExportToShareableHandle => cuMemPoolExportToShareableHandle,
    cudaMemPoolImportFromShareableHandle => cuMemPoolImportFromShareableHandle,
    cudaMemPoolExportPointer => cuMemPoolExportPointer,
    cudaMemPoolImportPointer => cuMemPoolImportPointer,

    cudaLibraryLoadData => cuLibraryLoadData,
    cudaLibraryLoadFromFile => cuLibraryLoadFromFile,
    cudaLibraryUnload => cuLibraryUnload,
    cudaLibraryGetKernel => cuLibraryGetKernel,
    cudaLibraryGetKernelCount => cuLibraryGetKernelCount,
    cudaLibraryEnumerateKernels => cuLibraryEnumerateKernels,
    cudaLibraryGetGlobal => cuLibraryGetGlobal,
    cudaLibraryGetManaged => cuLibraryGetManaged,
    cudaGetDriverEntryPointByVersion => cuGetProcAddress_v2,
];

thread_local! {
    static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

/// Runs the body of a runtime call.
pub fn serve(body: &dyn Fn() -> Result) -> Result {
    start().and_then(|()| body()).inspect_err(|&error| {
        if error != NOT_READY {
            LAST_ERROR.set(error.0);
        }
    })
}

/// Gives the calling thread a context, with the program's kernels in it.
fn start() -> Result {
    static STARTED: OnceLock<Result> = OnceLock::new();
    if crate::fork::is_child() {
        return Err(crate::caller::because(error::NOT_INITIALIZED, crate::fork::REASON));
    }
    (*STARTED.get_or_init(|| {
        crate::driver::suit_arch(registry::oldest_usable_arch());
        DRIVER.cuInit(0)
    }))?;
    if DRIVER.context() == Handle(0) {
        DRIVER.cuCtxSetCurrent(device::default_context()?)?;
    }
    registry::load_pending()
}

fn describe(error: DriverError, pick: fn(&error::Names) -> &'static CStr) -> usize {
    error::names(error).map_or(c"unrecognized error code", pick).as_ptr() as usize
}
