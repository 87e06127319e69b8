//! Status codes. The driver and the runtime number theirs alike, and differ in what they call them.

use std::ffi::CStr;

use host::DriverError;

pub type Result<T = ()> = std::result::Result<T, DriverError>;

pub fn from_status(status: u32) -> Result {
    if status == 0 { Ok(()) } else { Err(DriverError(status)) }
}

pub struct Names {
    code: u32,
    /// `None` for a code that only the runtime has.
    pub driver: Option<&'static CStr>,
    pub runtime: &'static CStr,
    pub description: &'static CStr,
}

/// Knows the codes that the virtual driver can return, and others that programs commonly ask about.
pub fn names(error: DriverError) -> Option<&'static Names> {
    NAMES.iter().find(|names| names.code == error.0)
}

/// `code [CONSTANT] driver's name, runtime's name, description`, where the constant and the driver's name are optional.
macro_rules! codes {
    ($($code:literal $([$constant:ident])? $($driver:literal)?, $runtime:literal, $description:literal;)*) => {
        $($(pub const $constant: DriverError = DriverError($code);)?)*
        const NAMES: &[Names] = &[$(Names {
            code: $code,
            driver: codes!(@some $($driver)?),
            runtime: $runtime,
            description: $description,
        }),*];
    };
    (@some) => { None };
    (@some $name:literal) => { Some($name) };
}

codes! {
    0 c"CUDA_SUCCESS", c"cudaSuccess", c"no error";
    1 [INVALID_VALUE] c"CUDA_ERROR_INVALID_VALUE", c"cudaErrorInvalidValue", c"invalid argument";
    2 [OUT_OF_MEMORY] c"CUDA_ERROR_OUT_OF_MEMORY", c"cudaErrorMemoryAllocation", c"out of memory";
    3 [NOT_INITIALIZED] c"CUDA_ERROR_NOT_INITIALIZED", c"cudaErrorInitializationError", c"initialization error";
    4 [DEINITIALIZED] c"CUDA_ERROR_DEINITIALIZED", c"cudaErrorCudartUnloading", c"driver shutting down";
    9, c"cudaErrorInvalidConfiguration", c"invalid configuration argument";
    12 [INVALID_PITCH], c"cudaErrorInvalidPitchValue", c"invalid pitch argument";
    13 [INVALID_SYMBOL], c"cudaErrorInvalidSymbol", c"invalid device symbol";
    17, c"cudaErrorInvalidDevicePointer", c"invalid device pointer";
    20 [INVALID_CHANNELS], c"cudaErrorInvalidChannelDescriptor", c"invalid channel descriptor";
    21 [INVALID_DIRECTION], c"cudaErrorInvalidMemcpyDirection", c"invalid copy direction for memcpy";
    26 [INVALID_FILTER], c"cudaErrorInvalidFilterSetting", c"linear filtering not supported for non-float type";
    35, c"cudaErrorInsufficientDriver", c"CUDA driver version is insufficient for CUDA runtime version";
    52 [MISSING_CONFIGURATION], c"cudaErrorMissingConfiguration", c"__global__ function call is not configured";
    98, c"cudaErrorInvalidDeviceFunction", c"invalid device function";
    100 [NO_DEVICE] c"CUDA_ERROR_NO_DEVICE", c"cudaErrorNoDevice", c"no CUDA-capable device is detected";
    101 [INVALID_DEVICE] c"CUDA_ERROR_INVALID_DEVICE", c"cudaErrorInvalidDevice", c"invalid device ordinal";
    200 c"CUDA_ERROR_INVALID_IMAGE", c"cudaErrorInvalidKernelImage", c"device kernel image is invalid";
    201 [INVALID_CONTEXT] c"CUDA_ERROR_INVALID_CONTEXT", c"cudaErrorDeviceUninitialized", c"invalid device context";
    209 c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"cudaErrorNoKernelImageForDevice",
        c"no kernel image is available for execution on the device";
    215 [UNSUPPORTED_LIMIT] c"CUDA_ERROR_UNSUPPORTED_LIMIT", c"cudaErrorUnsupportedLimit",
        c"limit is not supported on this architecture";
    217 [PEER_ACCESS_UNSUPPORTED] c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"cudaErrorPeerAccessUnsupported",
        c"peer access is not supported between these two devices";
    218 c"CUDA_ERROR_INVALID_PTX", c"cudaErrorInvalidPtx", c"a PTX JIT compilation failed";
    301 [FILE_NOT_FOUND] c"CUDA_ERROR_FILE_NOT_FOUND", c"cudaErrorFileNotFound", c"file not found";
    304 [OPERATING_SYSTEM] c"CUDA_ERROR_OPERATING_SYSTEM", c"cudaErrorOperatingSystem",
        c"OS call failed or operation not supported on this OS";
    400 [INVALID_HANDLE] c"CUDA_ERROR_INVALID_HANDLE", c"cudaErrorInvalidResourceHandle", c"invalid resource handle";
    401 [ILLEGAL_STATE] c"CUDA_ERROR_ILLEGAL_STATE", c"cudaErrorIllegalState",
        c"the operation cannot be performed in the present state";
    500 [NOT_FOUND] c"CUDA_ERROR_NOT_FOUND", c"cudaErrorSymbolNotFound", c"named symbol not found";
    600 [NOT_READY] c"CUDA_ERROR_NOT_READY", c"cudaErrorNotReady", c"device not ready";
    700 c"CUDA_ERROR_ILLEGAL_ADDRESS", c"cudaErrorIllegalAddress", c"an illegal memory access was encountered";
    701 c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", c"cudaErrorLaunchOutOfResources",
        c"too many resources requested for launch";
    702 c"CUDA_ERROR_LAUNCH_TIMEOUT", c"cudaErrorLaunchTimeout", c"the launch timed out and was terminated";
    704 [PEER_ACCESS_ALREADY_ENABLED] c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"cudaErrorPeerAccessAlreadyEnabled",
        c"peer access is already enabled";
    705 [PEER_ACCESS_NOT_ENABLED] c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", c"cudaErrorPeerAccessNotEnabled", c"peer access has not been enabled";
    709 [CONTEXT_IS_DESTROYED] c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"cudaErrorContextIsDestroyed",
        c"context is destroyed";
    710 c"CUDA_ERROR_ASSERT", c"cudaErrorAssert", c"device-side assert triggered";
    712 [ALREADY_REGISTERED] c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"cudaErrorHostMemoryAlreadyRegistered",
        c"part or all of the requested memory range is already mapped";
    713 [NOT_REGISTERED] c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"cudaErrorHostMemoryNotRegistered",
        c"pointer does not correspond to a registered memory region";
    714 c"CUDA_ERROR_HARDWARE_STACK_ERROR", c"cudaErrorHardwareStackError", c"hardware stack error";
    715 c"CUDA_ERROR_ILLEGAL_INSTRUCTION", c"cudaErrorIllegalInstruction", c"an illegal instruction was encountered";
    716 c"CUDA_ERROR_MISALIGNED_ADDRESS", c"cudaErrorMisalignedAddress", c"misaligned address";
    717 c"CUDA_ERROR_INVALID_ADDRESS_SPACE", c"cudaErrorInvalidAddressSpace",
        c"operation not supported on global/shared address space";
    718 c"CUDA_ERROR_INVALID_PC", c"cudaErrorInvalidPc", c"invalid program counter";
    719 c"CUDA_ERROR_LAUNCH_FAILED", c"cudaErrorLaunchFailure", c"unspecified launch failure";
    720 [COOPERATIVE_TOO_LARGE] c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", c"cudaErrorCooperativeLaunchTooLarge",
        c"too many blocks in cooperative launch";
    800 [NOT_PERMITTED] c"CUDA_ERROR_NOT_PERMITTED", c"cudaErrorNotPermitted", c"operation not permitted";
    801 [NOT_SUPPORTED] c"CUDA_ERROR_NOT_SUPPORTED", c"cudaErrorNotSupported", c"operation not supported";
    900 [CAPTURE_UNSUPPORTED] c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"cudaErrorStreamCaptureUnsupported",
        c"operation not permitted when stream is capturing";
    901 [CAPTURE_INVALIDATED] c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"cudaErrorStreamCaptureInvalidated",
        c"operation failed due to a previous error during capture";
    902 [CAPTURE_MERGE] c"CUDA_ERROR_STREAM_CAPTURE_MERGE", c"cudaErrorStreamCaptureMerge",
        c"operation would result in a merge of separate capture sequences";
    903 [CAPTURE_UNMATCHED] c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"cudaErrorStreamCaptureUnmatched",
        c"capture was not ended in the same stream as it began";
    904 [CAPTURE_UNJOINED] c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", c"cudaErrorStreamCaptureUnjoined",
        c"capturing stream has unjoined work";
    905 [CAPTURE_ISOLATION] c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION", c"cudaErrorStreamCaptureIsolation",
        c"dependency created on uncaptured work in another stream";
    906 [CAPTURE_IMPLICIT] c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", c"cudaErrorStreamCaptureImplicit",
        c"operation would make the legacy stream depend on a capturing blocking stream";
    907 [CAPTURED_EVENT] c"CUDA_ERROR_CAPTURED_EVENT", c"cudaErrorCapturedEvent",
        c"operation not permitted on an event last recorded in a capturing stream";
    908 [CAPTURE_WRONG_THREAD] c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"cudaErrorStreamCaptureWrongThread",
        c"attempt to terminate a thread-local capture sequence from another thread";
    910 [UPDATE_FAILURE] c"CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE", c"cudaErrorGraphExecUpdateFailure",
        c"the graph update was not performed because of the changes that it included";
    912 [INVALID_CLUSTER_SIZE] c"CUDA_ERROR_INVALID_CLUSTER_SIZE", c"cudaErrorInvalidClusterSize",
        c"the launch has a cluster size that is not allowed";
    999 c"CUDA_ERROR_UNKNOWN", c"cudaErrorUnknown", c"unknown error";
}
