// Streams, events and memory of one device, used on another.
// nvcc: -O2
// warpgrind: --devices 2
__global__ void fill(int *out) { out[threadIdx.x] = 1; }
__global__ void fill_too_far(int *out) { out[threadIdx.x + 1] = 1; } //~ out-of-bounds
__global__ void fill_unordered(int *out) { out[threadIdx.x] = 2; } //~ stream-race (cpu)
__global__ void fill_pooled(int *out) { out[threadIdx.x] = 1; } //~ wild-pointer (cpu)

int main() {
  int *first, *second, *pooled;
  cudaStream_t stream;
  cudaEvent_t event;
  cudaMalloc(&first, 128);
  cudaMallocAsync(&pooled, 128, 0);
  cudaStreamCreate(&stream);
  cudaSetDevice(1);
  cudaMalloc(&second, 128);
  cudaEventCreate(&event);
  fill<<<1, 32, 0, stream>>>(second); //~ api-error
  cudaEventRecord(event, stream); //~ api-error
  cudaSetDevice(2); //~ api-error

  cudaDeviceEnablePeerAccess(0, 0);
  fill_too_far<<<1, 32>>>(first);
  // One device's default stream does not wait for another's.
  cudaSetDevice(0);
  fill_unordered<<<1, 32>>>(first);
  cudaDeviceSynchronize();

  // Peer access goes one way, and does not open pools.
  fill<<<1, 32>>>(second); //~ wild-pointer|api-error
  if (cudaDeviceSynchronize() != cudaSuccess) return 0;
  cudaSetDevice(1);
  fill_pooled<<<1, 32>>>(pooled);
  cudaDeviceSynchronize();
  for (int *data : {first, second, pooled}) cudaFree(data);
}
