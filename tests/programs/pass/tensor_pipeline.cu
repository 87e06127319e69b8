// nvcc: -O2 -gencode=arch=compute_90a,code=sm_90a
// A matrix product as Hopper's libraries write it: one warp brings tiles through a ring of stages, two blocks multicast
// half of the tile that they share, and a warpgroup multiplies and stores through a tensor map. Correct.
#include "hopper.cuh"

constexpr int M = 256, N = 32, K = 640, ROWS = 64, DEPTH = 128, STAGES = 2;

struct Maps {
  CUtensorMap a, b, c;
};

struct alignas(1024) Stage {
  signed char a[ROWS][DEPTH], b[N][DEPTH];
};

// For a tile whose rows are one span of the 128-byte swizzle.
__device__ unsigned long long describe(const void *tile) {
  return (offset_of(tile) & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

__global__ void __cluster_dims__(2) multiply(const __grid_constant__ Maps maps) {
  extern __shared__ Stage stages[];
  __shared__ Gate full[STAGES], empty[STAGES];
  int rank = blockIdx.x % 2, t = threadIdx.x;
  for (int s = 0; s < STAGES && t == 0; s++) init(&full[s], 1), init(&empty[s], 2 * 4);
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  if (t == 128) {
    for (int k = 0; k < K / DEPTH; k++) {
      int s = k % STAGES;
      wait(&empty[s], k / STAGES % 2 ^ 1);
      expect(&full[s], sizeof(Stage));
      load_box(stages[s].a, &maps.a, k * DEPTH, blockIdx.x * ROWS, &full[s]);
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                   " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(offset_of(stages[s].b[rank * N / 2])), "l"(&maps.b),
                   "r"(k * DEPTH), "r"(rank * N / 2), "r"(offset_of(&full[s])), "h"((short)3) : "memory");
    }
  } else if (t < 128) {
    int d[16] = {};
    for (int k = 0; k < K / DEPTH; k++) {
      int s = k % STAGES;
      wait(&full[s], k / STAGES % 2);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int part = 0; part < DEPTH; part += 32)
        asm volatile("wgmma.mma_async.sync.aligned.m64n32k32.s32.s8.s8"
                     " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, %16, %17, 1;"
                     : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]), "+r"(d[4]), "+r"(d[5]), "+r"(d[6]), "+r"(d[7]),
                       "+r"(d[8]), "+r"(d[9]), "+r"(d[10]), "+r"(d[11]), "+r"(d[12]), "+r"(d[13]), "+r"(d[14]), "+r"(d[15])
                     : "l"(describe(&stages[s].a[0][part])), "l"(describe(&stages[s].b[0][part])) : "memory");
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
      if (t % 32 < 2) arrive(&empty[s], t % 32);
    }
    // The sums take the place of the first stage's tile.
    auto sums = (int(*)[N])stages[0].a;
    asm volatile("bar.sync 1, 128;" ::: "memory");
    for (int i = 0; i < 16; i++) {
      asm volatile("" : "+r"(d[i])::"memory");
      sums[t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
    }
    asm volatile("fence.proxy.async; bar.sync 1, 128;" ::: "memory");
    if (t == 0) store_box(&maps.c, 0, blockIdx.x * ROWS, sums), finish_stores();
  }
  sync_cluster();
}

signed char a[M][K], b[N][K], *device_a, *device_b;
int c[M][N], *device_c;

int main() {
  for (int k = 0; k < K; k++)
    for (int i = 0; i < M; i++) a[i][k] = (i * 7 + k * k) % 23 - 11, b[i % N][k] = (i % N * k + k / 5) % 17 - 8;
  cudaMalloc(&device_a, sizeof a), cudaMalloc(&device_b, sizeof b), cudaMalloc(&device_c, sizeof c);
  cudaMemcpy(device_a, a, sizeof a, cudaMemcpyHostToDevice), cudaMemcpy(device_b, b, sizeof b, cudaMemcpyHostToDevice);
  Maps maps = {matrix_map(CU_TENSOR_MAP_DATA_TYPE_UINT8, device_a, K, M, DEPTH, ROWS, CU_TENSOR_MAP_SWIZZLE_128B),
               matrix_map(CU_TENSOR_MAP_DATA_TYPE_UINT8, device_b, K, N, DEPTH, N / 2, CU_TENSOR_MAP_SWIZZLE_128B),
               matrix_map(CU_TENSOR_MAP_DATA_TYPE_INT32, device_c, N, M, N, ROWS)};
  multiply<<<M / ROWS, 160, STAGES * sizeof(Stage)>>>(maps);
  EXPECT(!cudaMemcpy(c, device_c, sizeof c, cudaMemcpyDeviceToHost));
  for (int i = 0; i < M * N; i++) {
    int sum = 0;
    for (int k = 0; k < K; k++) sum += a[i / N][k] * b[i % N][k];
    EXPECT(c[i / N][i % N] == sum);
  }
  cudaFree(device_a), cudaFree(device_b), cudaFree(device_c);
}
