// nvcc: -O2
// engines: cpu
// Clusters and tensor copies with a barrier or a wait missing.
#include "../pass/hopper.cuh"

__device__ int *peer(int *own, int rank) { return (int *)__cluster_map_shared_rank(own, rank); }

__global__ void __cluster_dims__(2) block_barrier_only(int *out) {
  __shared__ int value;
  value = 0;
  sync_cluster();
  value = blockIdx.x + 1;
  __syncthreads();
  out[blockIdx.x] = *peer(&value, blockIdx.x ^ 1);  //~ data-race
  sync_cluster();
}

__global__ void __cluster_dims__(2) leaves_early(int *out) {
  __shared__ int value;
  value = 1;
  sync_cluster();
  out[blockIdx.x] = *peer(&value, blockIdx.x ^ 1);  //~ use-after-scope
}

__global__ void __cluster_dims__(2) scope_too_narrow(int *out) {
  asm volatile("red.relaxed.cluster.global.add.u32 [%0], 1;" ::"l"(out) : "memory");  //~ data-race
}

__global__ void __cluster_dims__(2) never_written_there(int *out) {
  __shared__ int values[2];
  values[blockIdx.x] = 0;
  sync_cluster();
  out[peer(values, blockIdx.x ^ 1)[blockIdx.x] & 1] = 0;  //~ uninitialized
  sync_cluster();
}

__global__ void init_not_awaited() {
  __shared__ Gate gate;
  if (threadIdx.x == 0) init(&gate, 64);
  expect(&gate, 0);  //~ data-race
  wait(&gate, 0);
}

__global__ void read_before_wait(const __grid_constant__ CUtensorMap map, int *out) {
  __shared__ alignas(128) int tile[16 * 16];
  __shared__ Gate gate;
  init(&gate, 1);
  expect(&gate, sizeof tile);
  load_box(tile, &map, 0, 0, &gate);
  *out = tile[100];  //~ async-hazard
  wait(&gate, 0);
  store_box(&map, 0, 0, tile);
  *(volatile int *)&tile[7] = 5;  //~ async-hazard
  finish_stores();
}

__global__ void __cluster_dims__(2) waits_twice() {
  sync_cluster();
  asm volatile("barrier.cluster.wait;");  //~ deadlock
}

int main() {
  int *data, *out;
  cudaMalloc(&data, 16 * 16 * sizeof(int)), cudaMalloc(&out, 2 * sizeof(int));
  cudaMemset(data, 0, 16 * 16 * sizeof(int));
  block_barrier_only<<<2, 1>>>(out);
  leaves_early<<<2, 1>>>(out);
  scope_too_narrow<<<2, 1>>>(data);
  scope_too_narrow<<<4, 1>>>(data);
  never_written_there<<<2, 1>>>(out);
  init_not_awaited<<<1, 64>>>();
  read_before_wait<<<1, 1>>>(matrix_map(CU_TENSOR_MAP_DATA_TYPE_INT32, data, 16, 16, 16, 16), out);
  waits_twice<<<2, 1>>>();
  cudaDeviceSynchronize();
}
