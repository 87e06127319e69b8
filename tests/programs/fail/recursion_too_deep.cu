// Sums a list by recursion, with a scratch array in every frame. Wrong: 500 frames do not fit a thread's stack.
// engines: cpu
__device__ __noinline__ int sum(const int *values, int count) {
  volatile int scratch[16];
  if (count == 0) return 0;
  scratch[count % 16] = values[0];
  return sum(values + 1, count - 1) + scratch[count % 16]; //~ stack-overflow
}

__global__ void total(int *values, int count) { values[0] = sum(values, count); }

int main() {
  int *values;
  cudaMalloc(&values, 500 * sizeof(int));
  cudaMemset(values, 0, 500 * sizeof(int));
  total<<<1, 1>>>(values, 500);
  cudaDeviceSynchronize();
  cudaFree(values);
}
