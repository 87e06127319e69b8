// Measures a list that ends in -1. Wrong: the terminator was not uploaded, so the search never ends.
__global__ void length(const int *list, long *out) {
  long i = threadIdx.x;
  while (list[i] != -1) i++; //~ out-of-bounds
  out[threadIdx.x] = i;
}

int main() {
  int *list;
  long *out;
  cudaMalloc(&list, 8 * sizeof(int));
  cudaMalloc(&out, 2 * sizeof(long));
  cudaMemset(list, 0, 8 * sizeof(int));
  length<<<1, 2>>>(list, out);
  cudaDeviceSynchronize();
  cudaFree(list);
  cudaFree(out);
}
