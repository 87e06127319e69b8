// Picks one of two shared arrays in a helper and fills it in another. Wrong: the index runs one
// past the first array, into the second.
__device__ __noinline__ int *pick(int *first, int *second, int which) { return which ? second : first; }

__device__ __noinline__ void put(int *array, int index) {
  array[index] = index; //~ out-of-bounds
}

__global__ void fill(int *out, int which) {
  __shared__ int first[32], second[32];
  first[threadIdx.x] = second[threadIdx.x] = 0;
  __syncthreads();
  put(pick(first, second, which), threadIdx.x + 1);
  __syncthreads();
  out[threadIdx.x] = first[threadIdx.x] + second[threadIdx.x];
}

int main() {
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  fill<<<1, 32>>>(out, 0);
  cudaDeviceSynchronize();
  cudaFree(out);
  return 0;
}
