//! The driver calls that this library makes itself, with their signatures from `cuda.h`.

use host::Handle;

use super::{ArrayDescriptor, Copy3d, In, LaunchConfig, Layer, Out, Text, fetch, id};
use crate::error::{self, NOT_SUPPORTED, Result};

macro_rules! signatures {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Layer {$(
            pub fn $name(self, $($parameter: $type),*) -> Result {
                let address = self.find(id::$name.plain()).ok_or(NOT_SUPPORTED)?;
                // SAFETY: this is the signature of the entry of this name.
                let function = unsafe { std::mem::transmute::<usize, extern "C" fn($($type),*) -> u32>(address.get()) };
                error::from_status(function($($parameter),*))
            }
        )*}
    };
}

signatures! {
    cuInit(flags: u32);
    cuGetErrorName(error: u32, name: Out<Text>);
    cuGetErrorString(error: u32, text: Out<Text>);
    cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32);
    cuDeviceGetCount(count: Out<i32>);
    cuDeviceGetName(name: Out<u8>, capacity: i32, device: i32);
    cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32);
    cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32);
    cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32);
    cuDevicePrimaryCtxReset_v2(device: i32);
    cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32);
    cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>);
    cuCtxGetCurrent(context: Out<Handle>);
    cuCtxSetCurrent(context: Handle);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: Out<Handle>);
    cuCtxGetDevice(device: Out<i32>);
    cuCtxSynchronize();
    cuCtxEnablePeerAccess(peer: Handle, flags: u32);
    cuCtxDisablePeerAccess(peer: Handle);
    cuStreamGetCtx(stream: Handle, context: Out<Handle>);
    cuStreamCreate(stream: Out<Handle>, flags: u32);
    cuStreamSynchronize(stream: Handle);
    cuStreamQuery(stream: Handle);
    cuStreamWriteValue32_v2(stream: Handle, address: u64, value: u32, flags: u32);
    cuMemHostAlloc(pointer: Out<usize>, size: usize, flags: u32);
    cuMemHostGetDevicePointer_v2(address: Out<u64>, pointer: usize, flags: u32);
    cuMemcpyDtoHAsync_v2(to: u64, from: u64, size: u64, stream: Handle);
    cuMemcpy3D_v2(copy: In<Copy3d>);
    cuMemcpy3DAsync_v2(copy: In<Copy3d>, stream: Handle);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    cuEventRecord(event: Handle, stream: Handle);
    cuLaunchHostFunc(stream: Handle, function: usize, data: usize);
    cuStreamIsCapturing(stream: Handle, status: Out<u32>);
    cuThreadExchangeStreamCaptureMode(mode: Out<u32>);
    cuEventCreate(event: Out<Handle>, flags: u32);
    cuMemAlloc_v2(address: Out<u64>, size: u64);
    cuMemAllocManaged(address: Out<u64>, size: u64, flags: u32);
    cuMemAllocPitch_v2(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element: u32);
    cuMemcpyAsync(to: u64, from: u64, size: u64, stream: Handle);
    cuArray3DCreate_v2(array: Out<Handle>, descriptor: In<ArrayDescriptor>);
    cuArray3DGetDescriptor_v2(descriptor: Out<ArrayDescriptor>, array: Handle);
    cuMipmappedArrayCreate(mipmap: Out<Handle>, descriptor: In<ArrayDescriptor>, levels: u32);
    cuMipmappedArrayGetLevel(array: Out<Handle>, mipmap: Handle, level: u32);
    cuMemFree_v2(address: u64);
    cuMemFreeAsync(address: u64, stream: Handle);
    cuMemFreeHost(address: u64);
    cuMemGetAddressRange_v2(start: Out<u64>, size: Out<u64>, address: u64);
    cuPointerGetAttribute(value: Out<u64>, attribute: u32, address: u64);
    cuLibraryLoadData(
        library: Out<Handle>, image: usize, jit_options: In<u32>, jit_values: In<usize>, jit_count: u32,
        options: In<u32>, values: In<usize>, count: u32
    );
    cuLibraryUnload(library: Handle);
    cuLibraryGetModule(module: Out<Handle>, library: Handle);
    cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: Text);
    cuLibraryGetGlobal(address: Out<u64>, size: Out<u64>, library: Handle, name: Text);
    cuLibraryGetKernelCount(count: Out<u32>, library: Handle);
    cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text);
    cuModuleGetFunctionCount(count: Out<u32>, module: Handle);
    cuKernelGetFunction(function: Out<Handle>, kernel: Handle);
    cuKernelGetName(name: Out<Text>, kernel: Handle);
    cuFuncGetName(name: Out<Text>, function: Handle);
    cuFuncGetParamInfo(function: Handle, index: usize, offset: Out<usize>, size: Out<usize>);
    cuFuncGetModule(module: Out<Handle>, function: Handle);
    cuFuncGetAttribute(value: Out<i32>, attribute: u32, function: Handle);
    cuLaunchKernelEx(config: In<LaunchConfig>, function: Handle, parameters: In<In<u8>>, extra: In<usize>);
}

impl Layer {
    /// The calling thread's context, or the null handle.
    pub fn context(self) -> Handle {
        fetch(|context| self.cuCtxGetCurrent(context)).unwrap_or_default()
    }

    /// Does `work` with `context` current.
    pub fn within<T>(self, context: Handle, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.context() == context {
            return work();
        }
        self.cuCtxPushCurrent_v2(context)?;
        let result = work();
        fetch(|popped| self.cuCtxPopCurrent_v2(popped)).and(result)
    }
}
