// Sums a row of 80 values, reached through a table, in one long stretch of code. Wrong: the row
// has only 79.
template <int N> __device__ __forceinline__ int sum(int *const *rows) {
  if constexpr (N == 0) return 0;
  else return rows[0][N - 1] + sum<N - 1>(rows); //~ out-of-bounds
}

__global__ void total(int *const *rows, int *out) { *out = sum<80>(rows); }

int main() {
  int *row, **rows, *out;
  cudaMalloc(&row, 79 * sizeof(int));
  cudaMalloc(&rows, sizeof row);
  cudaMalloc(&out, sizeof(int));
  cudaMemset(row, 0, 79 * sizeof(int));
  cudaMemcpy(rows, &row, sizeof row, cudaMemcpyHostToDevice);
  total<<<1, 1>>>(rows, out);
  cudaDeviceSynchronize();
  cudaFree(row);
  cudaFree(rows);
  cudaFree(out);
  return 0;
}
