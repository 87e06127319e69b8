// nvcc: -rdc=true -O2
// engines: cpu
// Kernels that launch kernels: the order of their work, and a bug in a grandchild.
#include <cassert>

__global__ void append(int* log, int digit) { *log = *log * 10 + digit; }

__global__ void overrun(int* block) { block[threadIdx.x] = 1; }  //~ out-of-bounds
__global__ void release(int* block) { cudaFree(block); }

__global__ void child(int* log) {
  append<<<1, 1>>>(log, 2);
  int* block;
  assert(cudaMalloc(&block, 32 * sizeof(int)) == cudaSuccess);
  overrun<<<1, 33>>>(block);
  release<<<1, 1, 0, cudaStreamTailLaunch>>>(block);
}

__global__ void parent(int* logs) {
  *logs = 1;
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  append<<<1, 1, 0, cudaStreamTailLaunch>>>(logs, 4);
  child<<<1, 1, 0, stream>>>(logs);
  append<<<1, 1, 0, stream>>>(logs, 3);
  cudaMemcpyAsync(logs + 1, logs, sizeof(int), cudaMemcpyDeviceToDevice, stream);
  cudaMemsetAsync(logs + 2, 0, sizeof(int), stream);
  assert(cudaGetLastError() == cudaSuccess);
  cudaStreamDestroy(stream);
}

__global__ void count_down(int* count, int left) {
  ++*count;
  if (left > 1) count_down<<<1, 1, 0, cudaStreamTailLaunch>>>(count, left - 1);
}

int main() {
  int *logs, seen[3];
  cudaMalloc(&logs, sizeof seen);
  parent<<<1, 1>>>(logs);
  count_down<<<1, 1>>>(logs + 2, 3000);
  cudaMemcpy(seen, logs, sizeof seen, cudaMemcpyDeviceToHost);
  // Without the free, a wrong order shows as a leak.
  if (seen[0] == 1234 && seen[1] == 123 && seen[2] == 3000) cudaFree(logs);
}
