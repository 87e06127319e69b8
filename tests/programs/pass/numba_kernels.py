# Correct kernels that look suspicious, or that need more than their own PTX.
import numpy as np
from numba import cuda, float32, int32, vectorize

TILE = 16


@cuda.jit
def two_slices(out):
    pool = cuda.shared.array(0, int32)
    first, second = pool[0:1], pool[1:2]
    first[0] = 1
    second[0] = 2
    out[0], out[1] = first[0], second[0]


@cuda.jit(lto=False)
def transpose(source, target):
    tile = cuda.shared.array((TILE, 17), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    top, left = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE
    rows, columns = source.shape
    if top + y < rows and left + x < columns:
        tile[y, x] = source[top + y, left + x]
    cuda.syncthreads()
    if top + x < rows and left + y < columns:
        target[left + y, top + x] = tile[x, y]


# The compiler widens the last three loads to 16 bytes, past the end of dynamic shared memory.
@cuda.jit
def seven(out):
    pool = cuda.shared.array(0, int32)
    pool[cuda.threadIdx.x] = cuda.threadIdx.x
    cuda.syncthreads()
    out[cuda.threadIdx.x] = pool[4] + pool[5] + pool[6]


# numba cannot give this kernel line information.
@cuda.jit
def count_empty(out, tuples):
    out[0] = len(tuples) + len(tuples[0])


@vectorize(["float32(float32, float32)"], target="cuda")
def add(a, b):
    return a + b


# The grid's barrier is in NVIDIA's device runtime.
@cuda.jit
def reverse(scratch, out):
    i = cuda.grid(1)
    scratch[i] = i
    cuda.cg.this_grid().sync()
    out[i] = scratch[scratch.size - 1 - i]


out = cuda.device_array(2, np.int32)
two_slices[1, 1, 0, 8](out)
assert out.copy_to_host().tolist() == [1, 2]

matrix = np.arange(37 * 21, dtype=np.float32).reshape(37, 21)
target = cuda.device_array((21, 37), np.float32)
# The source is dropped while its kernel may still be queued.
stream = cuda.stream()
transpose[(2, 3), (TILE, TILE), stream](cuda.to_device(matrix, stream), target)
stream.synchronize()
assert np.array_equal(target.copy_to_host(), matrix.T)

out = cuda.device_array(192, np.int32)
reverse[3, 64](cuda.device_array(192, np.int32), out)
assert out.copy_to_host().tolist() == list(range(191, -1, -1))

out = cuda.device_array(7, np.int32)
seven[1, 7, 0, 28](out)
assert out.copy_to_host().tolist() == [15] * 7
count_empty[1, 1](out, ((), (), ()))
assert out[0] == 3

assert add(np.float32(1), np.ones(3, np.float32)).tolist() == [2, 2, 2]
