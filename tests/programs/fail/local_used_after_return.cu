// A helper builds a small table and hands back its address. Wrong: the table lives in the
// helper's stack frame, which is gone by the time the kernel reads it.
// engines: cpu
struct Table { const volatile int *entries; };

__device__ __noinline__ void build(Table *table, int seed) {
  volatile int squares[8];
  for (int i = 0; i < 8; i++) squares[i] = (seed + i) * (seed + i);
  table->entries = squares;
}

__global__ void look_up(int *out, int which) {
  Table table;
  build(&table, threadIdx.x);
  out[threadIdx.x] = table.entries[which]; //~ use-after-scope
}

int main() {
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  look_up<<<1, 32>>>(out, 3);
  cudaDeviceSynchronize();
  cudaFree(out);
  return 0;
}
