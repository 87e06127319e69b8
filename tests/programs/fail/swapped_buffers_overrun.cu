// Smooths between two shared buffers that swap roles. Wrong: the last thread reads past the current one.
__global__ void smooth(float *data, int rounds) {
  __shared__ float ping[64], pong[64];
  float *from = ping, *to = pong;
  from[threadIdx.x] = data[threadIdx.x];
  for (int round = 0; round < rounds; round++) {
    __syncthreads();
    to[threadIdx.x] = from[threadIdx.x] + from[threadIdx.x + 1]; //~ out-of-bounds
    float *old = from;
    from = to;
    to = old;
  }
  data[threadIdx.x] = from[threadIdx.x];
}

int main() {
  float *data;
  cudaMalloc(&data, 64 * sizeof(float));
  cudaMemset(data, 0, 64 * sizeof(float));
  smooth<<<1, 64>>>(data, 5);
  cudaFree(data);
}
