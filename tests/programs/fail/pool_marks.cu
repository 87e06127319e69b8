// nvcc: -Iinclude
// Bugs that a pool hides, unless it marks its regions: on the host, through NVTX, or in a kernel.
#include <nvtx3/nvToolsExtMem.h>
#include <warpgrind.h>

constexpr int N = 256, BYTES = N * sizeof(int);

__global__ void overrun(int* out) { out[threadIdx.x] = 1; }  //~ out-of-bounds
__global__ void overrun_loaded(int** out) { (*out)[threadIdx.x] = 1; }  //~ out-of-bounds
__global__ void stale(int* out) { out[threadIdx.x] = 1; }  //~ use-after-free
__global__ void vacant(int* out) { out[threadIdx.x] = 1; }  //~ out-of-bounds
__global__ void reused(int* out, const int* index) { out[*index & 1] = 1; }  //~ uninitialized

void on_the_host(char* pool, int** slot) {
  warpgrind_mark_pool(pool, 8 * BYTES);
  int* first = (int*)warpgrind_mark_allocated(pool, BYTES);
  int* second = (int*)warpgrind_mark_allocated(pool + BYTES, BYTES);
  overrun<<<1, N + 1>>>(first);
  cudaMemcpy(slot, &first, sizeof first, cudaMemcpyHostToDevice);
  overrun_loaded<<<1, N + 1>>>(slot);
  vacant<<<1, 1>>>(first + 5 * N);
  cudaMemset(second, 0, BYTES);
  warpgrind_mark_freed(second);
  stale<<<1, N>>>(second);
  cudaMemset(second, 0, BYTES);  //~ use-after-free
  warpgrind_mark_freed(second);  //~ invalid-free
  reused<<<1, 1>>>(first, (int*)warpgrind_mark_allocated(second, BYTES));
  cudaMemset(first, 0, BYTES + 1);  //~ out-of-bounds
  warpgrind_mark_allocated(pool + 7 * BYTES, 2 * BYTES);  //~ out-of-bounds
  warpgrind_mark_pool_end(pool);
}

__global__ void overrun_annotated(int* out) { out[threadIdx.x] = 1; }  //~ out-of-bounds
__global__ void overrun_shrunk(int* out) { out[threadIdx.x] = 1; }  //~ out-of-bounds
__global__ void stale_annotated(int* out) { *out = 1; }  //~ use-after-free
__global__ void stale_after_reset(int* out) { *out = 1; }  //~ use-after-free

template <class T> T described() { return T{NVTX_EXT_COMPATID_MEM, sizeof(T)}; }

void through_nvtx(char* pool) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("pool");
  nvtxMemVirtualRangeDesc_t whole = {8 * BYTES, pool}, both[] = {{BYTES, pool}, {BYTES, pool + BYTES}};
  auto heap = described<nvtxMemHeapDesc_t>();
  heap.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR, heap.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  heap.typeSpecificDescSize = sizeof whole, heap.typeSpecificDesc = &whole;
  nvtxMemRegionHandle_t handles[2];
  auto add = described<nvtxMemRegionsRegisterBatch_t>();
  add.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS, add.heap = nvtxMemHeapRegister(domain, &heap);
  add.regionCount = 2, add.regionDescElementSize = sizeof *both, add.regionDescElements = both;
  add.regionHandleElementsOut = handles;
  nvtxMemRegionsRegister(domain, &add);
  overrun_annotated<<<1, N + 1>>>((int*)pool);

  both[0].size /= 2;
  auto resize = described<nvtxMemRegionsResizeBatch_t>();
  resize.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  resize.regionDescCount = 1, resize.regionDescElementSize = sizeof *both, resize.regionDescElements = both;
  nvtxMemRegionsResize(domain, &resize);
  overrun_shrunk<<<1, N>>>((int*)pool);

  nvtxMemRegionRef_t second;
  second.handle = handles[1];
  auto remove = described<nvtxMemRegionsUnregisterBatch_t>();
  remove.refType = NVTX_MEM_REGION_REF_TYPE_HANDLE;
  remove.refCount = 1, remove.refElementSize = sizeof second, remove.refElements = &second;
  nvtxMemRegionsUnregister(domain, &remove);
  stale_annotated<<<1, 1>>>((int*)(pool + BYTES));
  nvtxMemHeapReset(domain, add.heap);
  stale_after_reset<<<1, 1>>>((int*)pool);
  nvtxMemHeapUnregister(domain, add.heap);
}

__global__ void in_a_kernel(char* arena, int count, int* out) {
  int* own = (int*)warpgrind_mark_allocated(arena + 16 * (1 + threadIdx.x), 16);
  __syncthreads();
  out[*own & 1] = 1;  //~ uninitialized
  own[count] = 1;  //~ out-of-bounds
  warpgrind_mark_freed(own);
  own[1] = 2;  //~ use-after-free
  warpgrind_mark_freed(own);  //~ invalid-free
}

int main() {
  char* pools[3];
  int** slot;
  for (char*& pool : pools) cudaMalloc(&pool, 8 * BYTES), cudaMemset(pool, 0, 8 * BYTES);
  cudaMalloc(&slot, sizeof *slot);
  on_the_host(pools[0], slot);
  through_nvtx(pools[1]);
  in_a_kernel<<<1, 8>>>(pools[2], 4, (int*)slot);
  for (char* pool : pools) cudaFree(pool);
  cudaFree(slot);
}
