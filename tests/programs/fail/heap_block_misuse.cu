// Uses blocks from the device heap. Wrong: one is overrun, one is read after it was freed, and
// one is freed twice.
__global__ void misuse(int *out, int count) {
  volatile int *block = static_cast<int *>(malloc(count * sizeof(int)));
  block[count] = 1; //~ out-of-bounds
  block[0] = 2;
  free(const_cast<int *>(block));
  out[threadIdx.x] = block[0]; //~ use-after-free
  free(const_cast<int *>(block)); //~ invalid-free
}

int main() {
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  misuse<<<1, 32>>>(out, 10);
  cudaDeviceSynchronize();
  cudaFree(out);
  return 0;
}
