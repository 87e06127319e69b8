// Launches a full block with a little dynamic shared memory, and then with more than 48 KiB.
// Correct: the kernel was allowed that much in between.
__global__ void reverse(int *values, int count) {
  extern __shared__ int staged[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) staged[i] = i;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] = staged[count - 1 - i];
}

int main() {
  const int count = 16 << 10;
  int *values, got = 0;
  cudaMalloc(&values, count * sizeof(int));
  reverse<<<1, 1024, 64 * sizeof(int)>>>(values, 64);
  cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, count * sizeof(int));
  reverse<<<1, 1024, count * sizeof(int)>>>(values, count);
  cudaMemcpy(&got, values, sizeof got, cudaMemcpyDeviceToHost);
  cudaFree(values);
  return got != count - 1;
}
