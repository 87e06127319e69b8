// Sums over tiles of 128 threads. Cooperative groups keep such tiles' barriers and partial sums in shared memory that
// the system reserves, outside every variable of the program. Correct.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

__global__ void tile_sums(int *sums) {
  auto tile = cg::tiled_partition<128>(cg::this_thread_block());
  int sum = cg::reduce(tile, int(threadIdx.x), cg::plus<int>());
  if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = sum;
}

int main() {
  int *sums, got[2];
  cudaMalloc(&sums, sizeof got);
  tile_sums<<<1, 256>>>(sums);
  cudaMemcpy(got, sums, sizeof got, cudaMemcpyDeviceToHost);
  cudaFree(sums);
  return got[0] == 8128 && got[1] == 8128 + 128 * 128 ? 0 : 1;
}
