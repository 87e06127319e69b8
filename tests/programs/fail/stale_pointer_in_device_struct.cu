// Reaches a buffer through a descriptor in device memory. Wrong: the buffer has been freed, and
// the descriptor still points at it.
struct Descriptor { float *values; size_t count; };

__global__ void clear(const Descriptor *descriptor) {
  if (threadIdx.x < descriptor->count) descriptor->values[threadIdx.x] = 0; //~ use-after-free
}

int main() {
  Descriptor host = {nullptr, 32}, *descriptor;
  cudaMalloc(&host.values, 32 * sizeof(float));
  cudaMalloc(&descriptor, sizeof host);
  cudaMemcpy(descriptor, &host, sizeof host, cudaMemcpyHostToDevice);
  clear<<<1, 32>>>(descriptor);
  cudaFree(host.values);
  clear<<<1, 32>>>(descriptor);
  cudaDeviceSynchronize();
  cudaFree(descriptor);
  return 0;
}
