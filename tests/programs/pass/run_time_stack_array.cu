// Takes a scratch array from the stack with alloca. Correct.
#include <alloca.h>

__device__ __noinline__ int triangle(int n) {
  int *scratch = (int *)alloca(n * sizeof(int)), total = 0;
  for (int i = 0; i < n; i++) scratch[i] = i + 1;
  for (int i = 0; i < n; i++) total += scratch[i * 7 % n];
  return total;
}

__global__ void sum(int *out) { out[threadIdx.x] = triangle(threadIdx.x % 6 + 1); }

int main() {
  int got[8], *out;
  cudaMalloc(&out, sizeof got);
  sum<<<1, 8>>>(out);
  cudaMemcpy(got, out, sizeof got, cudaMemcpyDeviceToHost);
  cudaFree(out);
  return got[5] != 21 || got[7] != 3;
}
