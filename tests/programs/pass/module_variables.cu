// Shares constant, device and managed variables between kernels and the host, some of them through
// pointers in initializers. Correct throughout.
#include <cassert>
#include <cstdio>

__constant__ int weights[4] = {1, 2, 3, 4};
__constant__ int offset;
__device__ int counts[4], more[4];
__device__ int *ends[2] = {counts + 4, more + 4};
__device__ const char *names[2] = {"even", "odd"};
__device__ const int *chosen;
__device__ unsigned char flags[3];
__managed__ int result;

__global__ void first() {
  int t = threadIdx.x;
  ends[0][-1 - t] = weights[t] + offset;
  ends[1][-1 - t] = names[t % 2][t / 2];
  if (t == 0) chosen = weights + 1;
  // A byte is set through an atomic on its word, which reaches past the array.
  size_t address = reinterpret_cast<size_t>(&flags[t % 3]);
  atomicOr(reinterpret_cast<unsigned *>(address & ~size_t(3)), 1u << 8 * (address & 3));
}

__global__ void second() {
  assert(flags[2] == 1);
  result = counts[0] + more[0] + chosen[-1] + chosen[2];
  printf("%s %d\n", names[1], result);
}

int main() {
  int ten = 10;
  cudaMemcpyToSymbol(offset, &ten, sizeof ten);
  first<<<1, 4>>>();
  second<<<1, 1>>>();
  return cudaDeviceSynchronize() != cudaSuccess || result != 14 + 'd' + 1 + 4;
}
