// Sums table entries chosen by a list of 64-bit indices. Wrong: one index equals the table's size.
__global__ void sum(const float *table, const long long *picks, float *out, int count) {
  float total = 0;
#pragma unroll 4
  for (int i = 0; i < count; i++) total += table[picks[i]]; //~ out-of-bounds
  *out = total;
}

int main() {
  long long host[8] = {3, 1, 4, 1, 5, 16, 2, 6}, *picks;
  float *table, *out;
  cudaMalloc(&table, 16 * sizeof(float));
  cudaMalloc(&picks, sizeof host);
  cudaMalloc(&out, sizeof(float));
  cudaMemset(table, 0, 16 * sizeof(float));
  cudaMemcpy(picks, host, sizeof host, cudaMemcpyHostToDevice);
  sum<<<1, 1>>>(table, picks, out, 8);
  cudaDeviceSynchronize();
  cudaFree(table);
  cudaFree(picks);
  cudaFree(out);
  return 0;
}
