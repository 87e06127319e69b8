// Copies a name into a five-byte array beside others. Wrong: its terminator goes into the padding after it.
// nvcc: -G
__global__ void shorten(const char *name, int *out, int length) {
  char code[5];
  int counts[4] = {};
  for (int i = 0; i <= length; i++)
    code[i] = name[i]; //~ out-of-bounds
  counts[code[0] & 3]++;
  *out = counts[0];
}

int main() {
  char *name;
  cudaMalloc(&name, 16);
  cudaMemset(name, 0, 16);
  shorten<<<1, 1>>>(name, (int *)name, 5);
  cudaFree(name);
}
