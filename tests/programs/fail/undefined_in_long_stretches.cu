// The GPU engine skips its rules over a long stretch of code when all that goes in is defined. Here one value is not.

__device__ __forceinline__ unsigned mixed(unsigned x) {
#pragma unroll
  for (int round = 0; round < 8; round++) x = (x << 5 | x >> 27) ^ (x >> 3) ^ (x & 0x5a5a5a5au << round);
  return x;
}

__global__ void look_up(const unsigned *keys, const int *table, int *out) {
  out[threadIdx.x] = table[mixed(keys[threadIdx.x]) % 32];  //~ uninitialized
}

// Only the first turn's value is undefined, and it is not used.
__global__ void look_up_later(const unsigned *keys, const int *table, int *out, int turns) {
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) {
    unsigned hash = mixed(keys[turn ? 0 : threadIdx.x] + turn);
    if (turn) out[threadIdx.x] = table[hash % 32];
  }
}

__global__ void place(const unsigned *counts, int *out) {
  unsigned sum = counts[threadIdx.x];
#pragma unroll
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x == 0) out[sum % 32] = 1;  //~ uninitialized
}

// The last `missing` elements of the tile are never written, and only `rows` of its rows are read.
__global__ void row_sums(int missing, int rows, float *out) {
  __shared__ float tile[16][16];
  for (int i = threadIdx.x; i < 256 - missing; i += 32) tile[i / 16][i % 16] = i;
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (int k = 0; k < 16; k++) sum += tile[threadIdx.x % rows][k] * tile[0][k];
  out[threadIdx.x] = sum;
}

int main() {
  unsigned *keys;
  int *table, *out;
  float *sums, host[32];
  cudaMalloc(&keys, 128), cudaMalloc(&table, 128), cudaMalloc(&out, 128), cudaMalloc(&sums, 128);
  cudaMemset(keys, 0, 124), cudaMemset(table, 0, 128);
  look_up_later<<<1, 32>>>(keys, table, out, 3);
  look_up<<<1, 32>>>(keys, table, out);
  place<<<1, 32>>>(keys, out);

  row_sums<<<1, 32>>>(0, 16, sums);
  cudaMemcpy(host, sums, 128, cudaMemcpyDeviceToHost);
  row_sums<<<1, 32>>>(1, 15, sums);
  cudaMemcpy(host, sums, 128, cudaMemcpyDeviceToHost);
  row_sums<<<1, 32>>>(1, 16, sums);
  cudaMemcpy(host, sums, 128, cudaMemcpyDeviceToHost);  //~ uninitialized
  cudaFree(keys), cudaFree(table), cudaFree(out), cudaFree(sums);
}
