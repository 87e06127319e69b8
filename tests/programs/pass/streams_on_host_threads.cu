// Four host threads launch, time and free at once, through the shared runtime and their own default streams.
// nvcc: -cudart shared --default-stream per-thread
#include <cassert>
#include <thread>
#include <vector>

#define OK(call) assert((call) == cudaSuccess)

__global__ void __launch_bounds__(64) step(int *values, int by) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = by;
  values[threadIdx.x] += staged[threadIdx.x];
}

void work(int by) {
  cudaEvent_t start, end;
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&end));
  OK(cudaEventRecord(start));
  for (int round = 0; round < 20; round++) {
    int *values, last = 0;
    OK(cudaMalloc(&values, 64 * sizeof(int)));
    OK(cudaMemsetAsync(values, 0, 64 * sizeof(int)));
    step<<<1, 64, 256>>>(values, by);
    cudaLaunchConfig_t config = {1, 64, 256};
    OK(cudaLaunchKernelEx(&config, step, values, by));
    OK(cudaMemcpy(&last, values + 63, sizeof last, cudaMemcpyDeviceToHost));
    assert(last == 2 * by);
    OK(cudaFree(values));
  }
  bool called = false;
  OK(cudaLaunchHostFunc(0, [](void *flag) { *static_cast<bool *>(flag) = true; }, &called));
  OK(cudaEventRecord(end));
  while (cudaEventQuery(end) == cudaErrorNotReady) {}
  float milliseconds;
  OK(cudaEventElapsedTime(&milliseconds, start, end));
  assert(called && milliseconds > 0);
}

int main() {
  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
  assert(device.warpSize == 32 && device.maxThreadsDim[2] == 64 && device.sharedMemPerBlock == 48 << 10);
  assert(device.managedMemory && device.reservedSharedMemPerBlock == 1024 && device.memoryPoolsSupported);
  cudaFuncAttributes kernel;
  OK(cudaFuncGetAttributes(&kernel, step));
  assert(kernel.maxThreadsPerBlock == 64 && kernel.maxDynamicSharedSizeBytes == 48 << 10);
  int grid, block;
  OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, step));
  assert(block == 64 && grid >= device.multiProcessorCount);

  std::vector<std::thread> threads;
  for (int by = 1; by <= 4; by++) threads.emplace_back(work, by);
  for (std::thread &thread : threads) thread.join();
}
