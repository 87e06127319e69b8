//! Cuts a resolved host stack down to the program's own calls.
//!
//! Above them lie the CUDA runtime, the C++ wrappers in its headers and, for a launch, the stubs that nvcc writes for
//! `<<<…>>>`. Below them lies the C library's start-up code, or GoogleTest. This shapes reports only, and never a verdict.

use std::path::Path;

use report::present::is_library;
use report::{Finding, Frame, names};

const RUNTIME_LIBRARIES: [&str; 2] = ["libcudart", "libcuda.so"];
const RUNTIME_HEADERS: [&str; 3] = ["/cuda_runtime.h", "/crt/device_functions.h", "/crt/host_runtime.h"];
const RUNTIME_INTERNALS: [&str; 2] = ["libcudart_static_", "__cuda"];
/// The functions of `warpgrind.h`, on the host and the device.
const MARKS: [&str; 3] = ["warpgrind_tell", "warpgrind_mark_", "warpgrind_device_"];
const LAUNCH_STUBS: [&str; 2] = ["__device_stub_", "__wrapper__device_stub_"];
const PYTHON_CLIENTS: [&str; 7] = ["cuda/", "cupy/", "cupyx/", "numba/", "numba_cuda/", "torch/", "triton/"];
/// The overloads in `cuda_runtime.h` that can cause a finding. Without `-g`, only their names give them away.
const HEADER_WRAPPERS: [&str; 18] = [
    "cudaEventCreate",
    "cudaFuncGetAttributes",
    "cudaFuncSetAttribute",
    "cudaGetSymbolAddress",
    "cudaHostAlloc",
    "cudaLaunchCooperativeKernel",
    "cudaLaunchKernel",
    "cudaLaunchKernelEx",
    "cudaMalloc",
    "cudaMallocAsync",
    "cudaMallocFromPoolAsync",
    "cudaMallocHost",
    "cudaMallocManaged",
    "cudaMallocPitch",
    "cudaMemcpyFromSymbol",
    "cudaMemcpyFromSymbolAsync",
    "cudaMemcpyToSymbol",
    "cudaMemcpyToSymbolAsync",
];

/// Trims a resolved finding's stacks.
pub fn tidy(finding: &mut Finding) {
    name_runtime_call(finding);
    trim(&mut finding.stack, finding.kernel.as_deref());
    for related in &mut finding.related {
        trim(&mut related.stack, related.kernel.as_deref());
    }
}

/// Over NVIDIA's runtime only driver calls are seen. A message that opens with one gets the name that the user wrote.
fn name_runtime_call(finding: &mut Finding) {
    let runtime = &finding.stack[..after_runtime(&finding.stack)];
    if let Some((driver_call, rest)) = finding.message.strip_prefix("`cu").and_then(|text| text.split_once('`'))
        && driver_call.starts_with(char::is_uppercase)
        && let Some(call) = runtime.last().map(|frame| names::qualified(&frame.function))
        && call.starts_with("cuda")
    {
        finding.message = format!("`{call}`{rest}");
    }
}

/// `kernel` is the mangled name of the kernel that the stack may have launched. Device stacks lose only marks.
pub fn trim(stack: &mut Vec<Frame>, kernel: Option<&str>) {
    let is_mark = |frame: &Frame| MARKS.iter().any(|prefix| frame.function.starts_with(prefix));
    if let Some(last) = stack.iter().rposition(is_mark).filter(|last| last + 1 < stack.len()) {
        stack.drain(..=last);
    }
    if !stack.iter().all(Frame::is_host) {
        return;
    }
    let start = after_launch_stubs(stack, kernel).unwrap_or_else(|| after_runtime(stack));
    if let Some(python) = stack.iter().position(Frame::is_python) {
        stack.drain(..start.min(python));
        return trim_python(stack);
    }
    let named = |name| stack.iter().rposition(|frame| frame.function == name);
    let above_start = &stack[..named("__libc_start_main").unwrap_or(stack.len())];
    let test = stack.iter().position(|frame| frame.function.ends_with("::TestBody()"));
    let end = test
        .or_else(|| named("main"))
        .or_else(|| above_start.iter().rposition(|frame| !is_start_up(frame)))
        .map_or(0, |last| last + 1);
    if start < end {
        stack.truncate(end);
        stack.drain(..start);
    }
}

/// Keeps the native frames of the user's extensions, and drops the test runner or other library that calls the user.
/// A client is to Python what the runtime is to C++, so the stack begins where it is called.
fn trim_python(stack: &mut Vec<Frame>) {
    let is_users =
        |frame: &Frame| frame.file.as_ref().is_some_and(|file| Path::new(file).exists() && !is_library(file));
    stack.retain(|frame| frame.is_python() || is_users(frame));
    // A command that a package installs, such as `pytest`, lies outside it but is no `.py` file.
    let is_script = |frame: &Frame| frame.file.as_ref().is_some_and(|file| file.ends_with(".py"));
    if let Some(last) = stack.iter().rposition(|frame| is_users(frame) && is_script(frame)) {
        stack.truncate(last + 1);
    } else if let Some(runner) = stack.iter().position(is_test_runner).filter(|&runner| runner > 0) {
        stack.truncate(runner);
    }
    let inside = stack.iter().position(|frame| !is_client(frame)).unwrap_or(0);
    stack.drain(..inside);
}

/// The standard library counts too, since clients call through it.
fn is_client(frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    match file.rsplit_once("-packages/") {
        Some((_, path)) => PYTHON_CLIENTS.iter().any(|name| path.starts_with(name)) && !path.contains("/tests/"),
        None => frame.is_python() && file.contains("/lib/python3"),
    }
}

fn is_test_runner(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.contains("/_pytest/") || file.contains("/unittest/"))
}

fn after_launch_stubs(stack: &[Frame], kernel: Option<&str>) -> Option<usize> {
    let last_stub = stack.iter().rposition(|frame| LAUNCH_STUBS.iter().any(|stub| frame.function.contains(stub)));
    let next = last_stub.map_or_else(|| after_runtime(stack), |last| last + 1);
    // The optimiser may have left out either stub.
    if is_host_side_of(stack.get(next)?, kernel) { Some(next + 1) } else { last_stub.and(Some(next)) }
}

/// nvcc defines a host function with the kernel's own name and parameters, which `<<<…>>>` calls.
fn is_host_side_of(frame: &Frame, kernel: Option<&str>) -> bool {
    let Some(kernel) = kernel.filter(|_| !frame.is_python()) else { return false };
    let (name, kernel_name) = (names::qualified(&frame.function), names::qualified(kernel));
    if !frame.function.ends_with(')') {
        // An inlined static function is known by its bare name, with no namespace or parameters.
        return kernel_name.rsplit("::").next() == Some(&name);
    }
    // Template arguments can differ between the two sides, as lambdas do.
    if frame.function.contains(">(") {
        name == kernel_name
    } else {
        names::shorten(&frame.function) == names::shorten(kernel)
    }
}

fn after_runtime(stack: &[Frame]) -> usize {
    let is_internal = |frame: &Frame| RUNTIME_INTERNALS.iter().any(|prefix| frame.function.starts_with(prefix));
    let is_runtime = |(index, frame): &(usize, &Frame)| {
        let is_static_entry = || frame.function.starts_with("cuda") && *index > 0 && is_internal(&stack[index - 1]);
        RUNTIME_LIBRARIES.iter().any(|library| binary_name(frame).starts_with(library))
            || is_internal(frame)
            || match &frame.file {
                Some(file) => RUNTIME_HEADERS.iter().any(|header| file.ends_with(header)),
                None => HEADER_WRAPPERS.contains(&&*names::qualified(&frame.function)) || is_static_entry(),
            }
    };
    stack.iter().enumerate().take_while(is_runtime).count()
}

fn is_start_up(frame: &Frame) -> bool {
    frame.function == "_start"
        || ["libc.so", "libpthread", "libstdc++", "ld-linux"].iter().any(|name| binary_name(frame).starts_with(name))
}

fn binary_name(frame: &Frame) -> &str {
    frame.binary.as_ref().and_then(|path| Path::new(path).file_name()?.to_str()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames are written as `function` or `function@binary`.
    fn trimmed(frames: &[&str], kernel: Option<&str>) -> Vec<String> {
        let frame = |text: &&str| {
            let (function, binary) = text.split_once('@').unwrap_or((text, "app"));
            Frame { function: function.into(), ..Frame::host(binary, 1) }
        };
        let mut stack = frames.iter().map(frame).collect();
        trim(&mut stack, kernel);
        stack.into_iter().map(|frame| frame.function).collect()
    }

    #[test]
    fn the_static_runtime_goes_and_the_users_cuda_function_stays() {
        let frames = [
            "libcudart_static_4d8b",
            "cudaMalloc",
            "cudaMalloc<int>(int**, unsigned long)",
            "cudaSetup",
            "main",
            "_start",
        ];
        assert_eq!(trimmed(&frames, None), ["cudaSetup", "main"]);
        assert_eq!(trimmed(&["cudaTeardown", "main"], None), ["cudaTeardown", "main"]);
    }

    #[test]
    fn a_mark_is_placed_where_the_pool_makes_it() {
        let frames =
            ["warpgrind_tell(int, void const*, unsigned long)", "warpgrind_mark_freed", "Pool::free()", "main"];
        assert_eq!(trimmed(&frames, None), ["Pool::free()", "main"]);
    }

    #[test]
    fn a_thread_ends_at_its_own_first_function() {
        let frames =
            ["@/lib/libcudart.so.13", "cudaFree@/lib/libcudart.so.13", "work()", "start_thread@/lib/libc.so.6"];
        assert_eq!(trimmed(&frames, None), ["work()"]);
    }

    #[test]
    fn a_stripped_program_loses_its_start_up_frames() {
        assert_eq!(trimmed(&["", "", "@/lib/libc.so.6", "__libc_start_main@/lib/libc.so.6", ""], None), ["", ""]);
    }

    #[test]
    fn launch_stubs_go_and_an_overload_that_launches_stays() {
        let kernel = Some("_Z4fillPf");
        let stubs = ["__cudaLaunchKernel_helper(CUkern_st*)", "__device_stub__Z4fillPf(float*)"];
        assert_eq!(
            trimmed(&[&stubs[..], &["fill(float*)", "fill(int)", "main"]].concat(), kernel),
            ["fill(int)", "main"]
        );
        assert_eq!(trimmed(&[&stubs[..], &["fill(int)", "main"]].concat(), kernel), ["fill(int)", "main"]);
        assert_eq!(trimmed(&["fill(float*)", "main"], kernel), ["main"]);
    }

    #[test]
    fn a_driver_call_is_named_after_the_runtime_call_that_made_it() {
        let message = |functions: &[&str]| {
            let stack =
                functions.iter().map(|&name| Frame { function: name.into(), ..Frame::host("app", 1) }).collect();
            let mut finding = Finding::error(report::Kind::InvalidFree, "`cuMemFree` of `x`", stack);
            tidy(&mut finding);
            finding.message
        };
        assert_eq!(message(&["libcudart_static_4d8b", "cudaFree", "main"]), "`cudaFree` of `x`");
        assert_eq!(message(&["cudaTeardown", "main"]), "`cuMemFree` of `x`");
    }

    #[test]
    fn a_python_stack_lies_between_the_client_and_the_test_runner() {
        let folder = tempfile::tempdir().unwrap();
        let own = folder.path().join("test_model.py");
        std::fs::write(&own, "").unwrap();
        let [client, library, runner] =
            ["triton", "layers", "pluggy"].map(|name| format!("/site-packages/{name}/a.py"));
        let files = [&client, &library, own.to_str().unwrap(), &runner];
        let python = files.map(|file| Frame::python("python", "f", file, 1));
        let mut stack = [&[Frame::host("libclient.so", 1)], &python[..]].concat();
        trim(&mut stack, None);
        assert_eq!(stack, python[1..3]);
    }

    #[test]
    fn a_stack_is_never_trimmed_to_nothing() {
        assert_eq!(trimmed(&["__cudaRegisterFatBinary"], None), ["__cudaRegisterFatBinary"]);
    }
}
