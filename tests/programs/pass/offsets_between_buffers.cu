// Reaches a second buffer through 64-bit offsets from the first: an argument, a table and a stride. Correct.
#include <cstddef>
#include <initializer_list>

__global__ void fill(int *base, ptrdiff_t distance, const ptrdiff_t *table) {
  int t = threadIdx.x;
  base[distance + t] = 1;
  base[table[t % 2] + t] += 2;
  for (int batch = 0; batch < gridDim.x + 1; batch++) atomicAdd(base + batch * distance + t, 4);
}

int main() {
  int got[2], *first, *second;
  ptrdiff_t *table;
  cudaMalloc(&first, 128);
  cudaMalloc(&second, 128);
  cudaMalloc(&table, 16);
  ptrdiff_t offsets[] = {0, second - first};
  cudaMemset(first, 0, 128);
  cudaMemcpy(table, offsets, 16, cudaMemcpyHostToDevice);
  fill<<<1, 32>>>(first, offsets[1], table);
  cudaMemcpy(got, second, sizeof got, cudaMemcpyDeviceToHost);
  for (void *p : {(void *)first, (void *)second, (void *)table}) cudaFree(p);
  return got[0] != 5 || got[1] != 7;
}
