// What the programs about clusters and tensor copies share: barriers, and tensor maps without a link to the driver.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s does not hold\n", __LINE__, #condition), exit(1)

#define DRIVER(name) driver_entry<decltype(&name)>(#name)

template <class Entry> Entry driver_entry(const char *name) {
  void *entry = nullptr;
  cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault);
  return (Entry)entry;
}

typedef unsigned long long Gate;

__device__ __forceinline__ unsigned offset_of(const void *shared) { return __cvta_generic_to_shared(shared); }

__device__ __forceinline__ unsigned in_block(const void *shared, unsigned rank) {
  unsigned mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(offset_of(shared)), "r"(rank));
  return mapped;
}

__device__ __forceinline__ void init(Gate *gate, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster; fence.proxy.async;"
               ::"r"(offset_of(gate)), "r"(count) : "memory");
}

__device__ __forceinline__ void expect(Gate *gate, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(offset_of(gate)), "r"(bytes) : "memory");
}

__device__ __forceinline__ void arrive(Gate *gate, unsigned rank) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(in_block(gate, rank)) : "memory");
}

__device__ __forceinline__ void wait(Gate *gate, int parity) {
  for (unsigned is_over = 0; !is_over;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_over) : "r"(offset_of(gate)), "r"(parity) : "memory");
}

__device__ __forceinline__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

__device__ __forceinline__ void sync_for_copies() {
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
}

__device__ __forceinline__ void finish_stores() { asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory"); }

__device__ __forceinline__ void load_box(void *tile, const CUtensorMap *map, int x, int y, Gate *gate) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(offset_of(tile)), "l"(map), "r"(x), "r"(y), "r"(offset_of(gate)) : "memory");
}

__device__ __forceinline__ void store_box(const CUtensorMap *map, int x, int y, const void *tile) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               ::"l"(map), "r"(x), "r"(y), "r"(offset_of(tile)) : "memory");
}

template <class T>
CUtensorMap matrix_map(CUtensorMapDataType type, T *data, int width, int height, int box_width, int box_height,
                       CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE) {
  CUtensorMap map;
  cuuint64_t sizes[] = {cuuint64_t(width), cuuint64_t(height)}, stride = width * sizeof(T);
  cuuint32_t box[] = {cuuint32_t(box_width), cuuint32_t(box_height)}, steps[] = {1, 1};
  EXPECT(!DRIVER(cuTensorMapEncodeTiled)(&map, type, 2, data, sizes, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                         swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}
