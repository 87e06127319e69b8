// Counts with byte and short atomics in buffers whose sizes are no multiple of four. Correct.
#include <cuda/atomic>
#include <cuda_fp16.h>

__global__ void count(unsigned char *bytes, unsigned short *shorts, __half *halves) {
  __shared__ unsigned char seen[5];
  if (threadIdx.x < 5) seen[threadIdx.x] = 0;
  __syncthreads();
  cuda::atomic_ref<unsigned char, cuda::thread_scope_block>(seen[threadIdx.x % 5]).fetch_add(1);
  cuda::atomic_ref<unsigned char, cuda::thread_scope_device>(bytes[threadIdx.x % 7]).fetch_add(1);
  atomicCAS(&shorts[2], (unsigned short)0, (unsigned short)9);
  atomicAdd(&halves[2], __float2half(1.0f));
}

int main() {
  unsigned char got[7], *bytes;
  unsigned short *shorts;
  __half *halves;
  cudaMalloc(&bytes, 7);
  cudaMalloc(&shorts, 6);
  cudaMalloc(&halves, 6);
  cudaMemset(bytes, 0, 7);
  cudaMemset(shorts, 0, 6);
  cudaMemset(halves, 0, 6);
  count<<<1, 70>>>(bytes, shorts, halves);
  cudaMemcpy(got, bytes, 7, cudaMemcpyDeviceToHost);
  for (void *p : {(void *)bytes, (void *)shorts, (void *)halves}) cudaFree(p);
  return got[0] != 10 || got[6] != 10;
}
