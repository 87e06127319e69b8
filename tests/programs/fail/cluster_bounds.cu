// nvcc: -O2
// Mistakes with clusters and tensor copies that both engines find.
#include "../pass/hopper.cuh"

__device__ int *peer(int *own, int rank) { return (int *)__cluster_map_shared_rank(own, rank); }

__global__ void __cluster_dims__(2) past_their_array(int shift) {
  __shared__ int values[32];
  sync_cluster();
  peer(values, blockIdx.x ^ 1)[threadIdx.x + shift] = 1;  //~ out-of-bounds
  sync_cluster();
}

__global__ void __cluster_dims__(2) past_the_last_rank(int *out) {
  __shared__ int value;
  value = 1;
  sync_cluster();
  out[blockIdx.x] = *peer(&value, blockIdx.x + 1);  //~ out-of-bounds
  sync_cluster();
}

__global__ void never_initialized() {
  __shared__ Gate gate;
  expect(&gate, 0);  //~ uninitialized
  wait(&gate, 0);
}

__global__ void small_tile(const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) int tile[15 * 16];
  for (int &value : tile) value = 0;
  store_box(&map, 0, 0, tile);  //~ out-of-bounds
  finish_stores();
}

__global__ void load(const __grid_constant__ CUtensorMap map, int y) {
  __shared__ alignas(128) int tile[16 * 16];
  __shared__ Gate gate;
  init(&gate, 1);
  expect(&gate, sizeof tile);
  load_box(tile, &map, 0, y, &gate);  //~ out-of-bounds
  wait(&gate, 0);
}

__global__ void store(const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) int tile[16 * 16];
  for (int &value : tile) value = 0;
  store_box(&map, 0, 0, tile);  //~ use-after-free
  finish_stores();
}

int main() {
  int *data;
  cudaMalloc(&data, 40 * 16 * sizeof(int));
  past_their_array<<<2, 32>>>(1);
  past_the_last_rank<<<2, 1>>>(data);
  never_initialized<<<1, 1>>>();
  past_their_array<<<3, 32>>>(0);  //~ api-error

  // The map claims more rows than there are, which matters once a box has one of them.
  CUtensorMap map = matrix_map(CU_TENSOR_MAP_DATA_TYPE_INT32, data, 16, 48, 16, 16);
  small_tile<<<1, 1>>>(map);
  load<<<1, 1>>>(map, 32);
  cuuint64_t size = 100;
  cuuint32_t box = 6, step = 1;
  CUtensorMap refused;
  DRIVER(cuTensorMapEncodeTiled)(&refused, CU_TENSOR_MAP_DATA_TYPE_INT32, 1, data, &size, &size, &box, &step, {}, {}, {}, {});  //~ api-error
  cudaFree(data);
  store<<<1, 1>>>(map);
  cudaDeviceSynchronize();
}
