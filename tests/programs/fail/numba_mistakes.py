# One mistake in each way that numba-cuda compiles a kernel. None of them asks for line information.
import numpy as np
from numba import cuda, float32, int32

N = 100


@cuda.jit
def plain(out):
    out[cuda.grid(1)] = 1  #~ out-of-bounds


@cuda.jit(device=True)
def neighbour(values, i):
    return values[i + 1]  #~ out-of-bounds


@cuda.jit(cache=True)
def cached(values, out):
    i = cuda.grid(1)
    out[i] = neighbour(values, i)


@cuda.jit(debug=True, opt=False)
def debug(out):
    tile = cuda.shared.array(32, int32)
    tile[cuda.threadIdx.x] = cuda.threadIdx.x  #~ data-race
    out[cuda.threadIdx.x] = tile[31 - cuda.threadIdx.x]


SOURCE = cuda.CUSource("""
extern "C" __device__ int last(float *result, float *values, int n) {
    *result = values[n]; //~ out-of-bounds
    return 0;
}
""")
last = cuda.declare_device("last", "float32(uint64, int32)", link=SOURCE)


@cuda.jit
def linked(address, out):
    out[0] = last(address, N)


@cuda.jit
def aliased(out):
    weights = cuda.shared.array(0, float32)
    labels = cuda.shared.array(0, int32)
    weights[0] = out[0]
    labels[0] = 2  #~ shared-alias
    cuda.syncthreads()
    out[1] = weights[0]


@cuda.jit
def count(bins):
    cuda.atomic.add(bins, cuda.grid(1) % 4, 1)


def zeros(size=N):
    return cuda.to_device(np.zeros(size, np.float32))


def address_of(array):
    return np.uint64(array.__cuda_array_interface__["data"][0])


values = zeros()
plain[1, 128](zeros())
cached[1, N](values, zeros())
debug[1, 32](zeros())
linked[1, 1](address_of(values), zeros())
aliased[1, 1, 0, 8](zeros())

bins = cuda.device_array(4, np.int32)
count[1, 32](bins)
bins.copy_to_host()  #~ uninitialized

stale = address_of(zeros(N + 1))  #~ use-after-free
linked[1, 1](stale, values)
