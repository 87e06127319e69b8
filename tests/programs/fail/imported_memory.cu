// Mistakes with another process's allocation.
// nvcc: -O2
#include <sys/wait.h>
#include <unistd.h>

__global__ void fill_too_far(int *out) { out[threadIdx.x + 1] = 1; } //~ out-of-bounds
__global__ void fill_too_late(int *out) { out[threadIdx.x] = 1; } //~ use-after-free

int main() {
  int ends[2], *data, all[33];
  cudaIpcMemHandle_t handle;
  if (pipe(ends)) return 0;
  if (fork()) {
    cudaMalloc(&data, 128);
    cudaIpcGetMemHandle(&handle, data);
    cudaIpcOpenMemHandle((void **)all, handle, cudaIpcMemLazyEnablePeerAccess); //~ api-error (cpu)
    if (write(ends[1], &handle, sizeof handle) > 0) wait(nullptr);
    cudaFree(data);
  } else if (read(ends[0], &handle, sizeof handle) > 0) {
    cudaIpcOpenMemHandle((void **)&data, handle, cudaIpcMemLazyEnablePeerAccess);
    fill_too_far<<<1, 32>>>(data);
    cudaMemcpy(all, data, sizeof all, cudaMemcpyDeviceToHost); //~ out-of-bounds
    cudaIpcCloseMemHandle(data);
    fill_too_late<<<1, 32>>>(data);
    cudaDeviceSynchronize();
  }
}
