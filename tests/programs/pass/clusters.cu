// Clusters of blocks: their shapes, each other's shared memory, and every way in which they signal. Correct.
#include <cooperative_groups.h>

#include "hopper.cuh"

namespace cg = cooperative_groups;

constexpr int THREADS = 64, MOST_BLOCKS = 48;

// Each block gives its shape as one number.
__global__ void describe(int *out) {
  auto cluster = cg::this_cluster();
  auto grid = cg::this_grid();
  dim3 own = cluster.block_index(), size = cluster.dim_blocks(), outer = grid.cluster_index();
  bool fits = outer.x * size.x + own.x == blockIdx.x && outer.y * size.y + own.y == blockIdx.y &&
              outer.z * size.z + own.z == blockIdx.z && grid.num_clusters() * cluster.num_blocks() == grid.num_blocks();
  if (threadIdx.x == 0) out[grid.block_rank()] = fits * (cluster.num_blocks() * 100 + cluster.block_rank());
}

__global__ void __cluster_dims__(4) rotate(int *out) {
  __shared__ int values[THREADS];
  auto cluster = cg::this_cluster();
  unsigned next = (cluster.block_rank() + 1) % 4;
  int *theirs = cluster.map_shared_rank(values, next), value = blockIdx.x * THREADS + threadIdx.x;
  for (int turn = 0; turn < 3; turn++) {
    values[threadIdx.x] = value;
    cluster.sync();
    value = theirs[threadIdx.x];
    cluster.barrier_wait(cluster.barrier_arrive());
  }
  bool is_known = cluster.query_shared_rank(theirs) == next && __isClusterShared(theirs) && __isShared(values);
  out[blockIdx.x * THREADS + threadIdx.x] = is_known ? value : -1;
}

// The bins are spread over the cluster, and the pointers to them pass through memory.
__global__ void histogram(int *out) {
  extern __shared__ int bins[];
  __shared__ int *volatile parts[16];
  auto cluster = cg::this_cluster();
  unsigned blocks = cluster.num_blocks();
  bins[threadIdx.x] = 0;
  if (threadIdx.x < blocks) parts[threadIdx.x] = cluster.map_shared_rank(&bins[0], threadIdx.x);
  cluster.sync();
  for (unsigned rank = 0; rank < blocks; rank++) atomicAdd(&parts[rank][(threadIdx.x + rank) % THREADS], rank + 1);
  cluster.sync();
  out[blockIdx.x * THREADS + threadIdx.x] = bins[threadIdx.x];
}

// Each block sends its neighbour a store, a reduction, a copy and a bulk reduction, which one barrier counts.
__global__ void __cluster_dims__(2) send(int *out) {
  __shared__ alignas(16) int source[THREADS], stored[THREADS], copied[THREADS], sums[THREADS], total;
  __shared__ Gate gate;
  unsigned other = blockIdx.x % 2 ^ 1, t = threadIdx.x, their_gate = in_block(&gate, other);
  source[t] = blockIdx.x + t, sums[t] = 1000;
  if (t == 0) init(&gate, 1), total = 0;
  asm volatile("fence.proxy.async;");
  sync_cluster();
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
               ::"r"(in_block(&stored[THREADS - 1 - t], other)), "r"(t), "r"(their_gate) : "memory");
  asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], 2, [%1];"
               ::"r"(in_block(&total, other)), "r"(their_gate) : "memory");
  if (t == 0) {
    expect(&gate, 4 * sizeof source);
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
                 ::"r"(in_block(copied, other)), "r"(offset_of(source)), "r"(their_gate) : "memory");
    asm volatile("cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.s32 [%0], [%1], 256, [%2];"
                 ::"r"(in_block(sums, other)), "r"(offset_of(source)), "r"(their_gate) : "memory");
  }
  wait(&gate, 0);
  out[blockIdx.x * THREADS + t] = stored[t] + copied[t] + sums[t] + total;
  sync_cluster();
}

// A flag at the cluster's scope orders global memory, and an arrival from afar the shared memory of the one who waits.
__global__ void __cluster_dims__(2) signal(int *out) {
  __shared__ int flag, letter;
  __shared__ Gate gate;
  if (threadIdx.x == 0) flag = 0, init(&gate, 1);
  sync_cluster();
  if (threadIdx.x == 0 && blockIdx.x == 1) {
    out[0] = 20;
    asm volatile("st.release.cluster.shared::cluster.u32 [%0], 1;" ::"r"(in_block(&flag, 0)) : "memory");
    wait(&gate, 0);
    out[0] = letter;
  } else if (threadIdx.x == 0) {
    for (int seen = 0; !seen;) asm volatile("ld.acquire.cluster.u32 %0, [%1];" : "=r"(seen) : "l"(&flag) : "memory");
    *cg::this_cluster().map_shared_rank(&letter, 1) = out[0] + 1;
    arrive(&gate, 1);
  }
  sync_cluster();
}

// The forms of `mbarrier` that count arrivals and bytes by hand.
__global__ void count_down(int *out) {
  __shared__ Gate gate;
  asm volatile(R"({
    .reg .b64 state; .reg .pred early, late, again;
    mbarrier.init.shared.b64 [%2], 5;
    mbarrier.arrive.noComplete.shared.b64 state, [%2], 2;
    mbarrier.pending_count.b64 %0, state;
    mbarrier.arrive_drop.noComplete.shared.b64 state, [%2], 1;
    mbarrier.expect_tx.relaxed.cta.shared.b64 [%2], 32;
    mbarrier.arrive_drop.expect_tx.shared.b64 state, [%2], 16;
    mbarrier.arrive.shared.b64 state, [%2];
    mbarrier.test_wait.shared.b64 early, [%2], state;
    mbarrier.complete_tx.relaxed.cta.shared.b64 [%2], 48;
    mbarrier.try_wait.shared.b64 late, [%2], state, 1000;
    mbarrier.arrive.shared.b64 _, [%2], 3;
    mbarrier.test_wait.parity.shared.b64 again, [%2], 1;
    mbarrier.inval.shared.b64 [%2];
    selp.b32 %1, 0, 1, early;
    @late add.s32 %1, %1, 2;
    @again add.s32 %1, %1, 4;
  })" : "=r"(out[0]), "=r"(out[1]) : "r"(offset_of(&gate)) : "memory");
}

int *out, host[MOST_BLOCKS * THREADS];
cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};

cudaLaunchConfig_t in_clusters(dim3 grid, dim3 cluster, cudaStream_t stream = 0) {
  attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  return {grid, THREADS, THREADS * sizeof(int), stream, &attribute, 1};
}

template <class Expected> bool gives(int count, Expected expected) {
  EXPECT(!cudaMemcpy(host, out, count * sizeof(int), cudaMemcpyDeviceToHost));
  for (int i = 0; i < count; i++)
    if (host[i] != expected(i)) return !printf("element %d is %d\n", i, host[i]);
  return true;
}

int main() {
  cudaMalloc(&out, sizeof host);
  describe<<<3, THREADS>>>(out);
  EXPECT(gives(3, [](int) { return 100; }));
  auto config = in_clusters(dim3(4, 6, 2), dim3(2, 2, 2));
  cudaLaunchKernelEx(&config, describe, out);
  EXPECT(gives(48, [](int i) { return 800 + i % 2 + i / 4 % 2 * 2 + i / 24 * 4; }));

  rotate<<<8, THREADS>>>(out);
  EXPECT(gives(8 * THREADS, [](int i) { return i / 256 * 256 + (i + 3 * THREADS) % 256; }));
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, rotate);
  EXPECT(attributes.requiredClusterWidth == 4 && attributes.requiredClusterHeight == 1 && attributes.clusterDimMustBeSet);

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  config = in_clusters(6, 3, stream);
  cudaLaunchKernelEx(&config, histogram, out);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, stream);
  EXPECT(gives(6 * THREADS, [](int i) { return 3 * (i / THREADS % 3 + 1); }));

  int portable, largest, active;
  config = in_clusters(16, 8);
  cudaOccupancyMaxPotentialClusterSize(&portable, histogram, &config);
  cudaFuncSetAttribute(histogram, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  cudaOccupancyMaxPotentialClusterSize(&largest, histogram, &config);
  config = in_clusters(16, 16);
  cudaOccupancyMaxActiveClusters(&active, histogram, &config);
  EXPECT(portable == 8 && largest == 16 && active > 0);
  cudaLaunchKernelEx(&config, histogram, out);
  EXPECT(gives(16 * THREADS, [](int i) { return 16 * (i / THREADS + 1); }));

  send<<<4, THREADS>>>(out);
  EXPECT(gives(4 * THREADS, [](int i) { return THREADS - 1 + 2 * (i / THREADS ^ 1) + i % THREADS + 1000 + 2 * THREADS; }));
  signal<<<2, THREADS>>>(out);
  EXPECT(gives(1, [](int) { return 21; }));
  count_down<<<1, 1>>>(out);
  EXPECT(gives(2, [](int i) { return i ? 7 : 5; }));
  cudaFree(out);
}
