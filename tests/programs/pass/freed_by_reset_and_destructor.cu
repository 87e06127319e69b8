// Memory that a reset sweeps away in mid-run, or that a static object frees at exit, has not leaked.
// nvcc: -rdc=true
#include <cassert>

struct Buffer {
  int *data = nullptr;
  ~Buffer() { cudaFree(data); }
} buffer;

__device__ int calls = 7;

__device__ __noinline__ int next() { return atomicAdd(&calls, 1); }

__global__ void count(int *out) { *out = next(); }

int run() {
  int seen;
  cudaMalloc(&buffer.data, sizeof(int));
  count<<<1, 1>>>(buffer.data);
  cudaMemcpy(&seen, buffer.data, sizeof seen, cudaMemcpyDeviceToHost);
  return seen;
}

int main() {
  assert(run() == 7);
  cudaDeviceReset();
  assert(run() == 7);
}
