# The runtime API through cuda.bindings, and kernels that cuda.core compiles, with and without link-time optimisation.
import numpy as np
from cuda.bindings import runtime
from cuda.core import Device, LaunchConfig, Linker, LinkerOptions, Program, ProgramOptions, launch

FILL = (
    "template <typename T> __global__ void fill(T *out) {\n"
    "    out[threadIdx.x] = 7;\n"  #~ out-of-bounds
    "}\n"
)
CALLER = """
extern __device__ int before(const int *);
extern "C" __global__ void shift(int *out) { out[1] = before(out); }
"""
CALLEE = """
__device__ int before(const int *values) {
    return values[-1]; //~ out-of-bounds
}
"""

device = Device()
device.set_current()
stream = device.create_stream()
arch = f"sm_{device.arch}"

status, address = runtime.cudaMalloc(40)
assert status == runtime.cudaError_t.cudaSuccess
fill = Program(FILL, "c++", ProgramOptions(arch=arch)).compile("cubin", name_expressions=["fill<int>"])
launch(stream, LaunchConfig(grid=1, block=11), fill.get_kernel("fill<int>"), np.uint64(address))
stream.sync()
host = np.zeros(10, np.int32)
runtime.cudaMemcpy(host.ctypes.data, address, 40, runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost)
assert host.tolist() == [7] * 10
runtime.cudaFree(address)
runtime.cudaFree(address)  #~ invalid-free

options = ProgramOptions(arch=arch, relocatable_device_code=True, link_time_optimization=True)
parts = [Program(source, "c++", options).compile("ltoir") for source in (CALLER, CALLEE)]
linked = Linker(*parts, options=LinkerOptions(arch=arch, link_time_optimization=True)).link("cubin")
buffer = device.allocate(40, stream=stream)
launch(stream, LaunchConfig(grid=1, block=1), linked.get_kernel("shift"), buffer)
stream.sync()
buffer.close(stream)
