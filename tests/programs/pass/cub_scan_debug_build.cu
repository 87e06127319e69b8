// A scan over two tiles in a debug build, where CUB is hundreds of calls that pass pointers to locals. Correct.
// nvcc: -G
#include <cub/device/device_scan.cuh>

int main() {
  const int n = 4001;
  int *data;
  void *scratch = nullptr;
  size_t bytes = 0;
  cudaMallocManaged(&data, n * sizeof(int));
  for (int i = 0; i < n; i++) data[i] = i;
  cub::DeviceScan::InclusiveSum(scratch, bytes, data, data, n);
  cudaMalloc(&scratch, bytes);
  cub::DeviceScan::InclusiveSum(scratch, bytes, data, data, n);
  cudaFree(scratch);
  cudaDeviceSynchronize();
  int last = data[n - 1];
  cudaFree(data);
  return last != n * (n - 1) / 2;
}
