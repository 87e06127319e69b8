// nvcc: -Iinclude
// Correct uses of pools that mark their regions.
#include <warpgrind.h>

#include <cassert>

constexpr int N = 512, BYTES = N * sizeof(int);

__global__ void fill(int* out) { out[threadIdx.x] = threadIdx.x; }
__global__ void check_backwards(const int* end) { assert(end[-1 - int(threadIdx.x)] == N - 1 - threadIdx.x); }
__global__ void check_from_one(const int* biased) { assert(biased[1 + threadIdx.x] == threadIdx.x); }
__global__ void check_loaded(int** slot) { assert((*slot)[threadIdx.x] == threadIdx.x); }
__global__ void check_zero(const int* in) { assert(in[threadIdx.x] == 0); }

// A pointer at a region's end, or just before its start, lies in a neighbour.
void neighbours(char* pool) {
  warpgrind_mark_pool(pool, 4 * BYTES);
  int* regions[3];
  for (int i = 0; i < 3; i++) fill<<<1, N>>>(regions[i] = (int*)warpgrind_mark_allocated(pool + i * BYTES, BYTES));
  check_backwards<<<1, N>>>(regions[0] + N);
  check_backwards<<<1, N>>>(regions[2] + N);
  check_from_one<<<1, N>>>(regions[1] - 1);
  warpgrind_mark_freed(regions[1]);
  check_backwards<<<1, N>>>(regions[0] + N);
  check_from_one<<<1, N>>>(regions[2] - 1);
  cudaMemset(pool, 0, 4 * BYTES);
  warpgrind_mark_pool_end(pool);
  check_zero<<<1, N>>>(regions[1]);
}

// A region is handed back and out again while its last kernel may still be running.
void in_stream_order(char* pool, int** slot) {
  for (int round = 0; round < 4; round++) {
    int* own = (int*)warpgrind_mark_allocated(pool + 256 * round, BYTES);
    cudaMemcpyAsync(slot, &own, sizeof own, cudaMemcpyHostToDevice);
    fill<<<1, N>>>(own);
    check_loaded<<<1, N>>>(slot);
    warpgrind_mark_freed(own);
  }
  // No pool is declared, so what was never marked is plain memory.
  fill<<<1, N>>>((int*)(pool + 3 * BYTES));
}

void nested_and_zeroed(char* pool) {
  cudaMemset(pool, 0, 4 * BYTES);
  warpgrind_mark_allocated(pool, 2 * BYTES);
  warpgrind_mark_pool(pool, 2 * BYTES);
  warpgrind_mark_defined(warpgrind_mark_allocated(pool, BYTES), BYTES);
  check_zero<<<1, N>>>((int*)pool);
  warpgrind_mark_freed(pool);
  warpgrind_mark_freed(pool);
}

// A graph uses its regions whenever it runs, whatever was marked during its capture.
void captured(char* pool) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  cudaStreamCreate(&stream);
  warpgrind_mark_pool(pool, 4 * BYTES);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  fill<<<1, N, 0, stream>>>((int*)warpgrind_mark_allocated(pool, BYTES));
  warpgrind_mark_freed(pool);
  assert(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  cudaGraphInstantiate(&runnable, graph);
  cudaGraphLaunch(runnable, stream);
  cudaStreamSynchronize(stream);
}

struct Arena {
  char* base;
  unsigned used;
};

// The arena's own pointer is also that of its first region.
__global__ void bump(Arena* arena, int size, int** slots) {
  int* own = (int*)warpgrind_mark_allocated(arena->base + atomicAdd(&arena->used, size), size);
  for (int i = 0; i < size / 4; i++) own[i] = i;
  slots[threadIdx.x] = own;
}

__global__ void release(Arena* arena, int size, int** slots) {
  assert(((int*)arena->base)[threadIdx.x * size / 4 + 1] == 1);
  __syncthreads();
  assert(slots[threadIdx.x][size / 4 - 1] == size / 4 - 1);
  warpgrind_mark_freed(slots[threadIdx.x]);
}

__global__ void zeroed(int* arena) {
  int* own = (int*)warpgrind_mark_allocated(arena + 4 * threadIdx.x, 16);
  warpgrind_mark_defined(own, 16);
  assert(own[3] == 0);
}

void in_kernels(char* pool, int** slots) {
  Arena* arena;
  cudaMalloc(&arena, sizeof *arena);
  warpgrind_mark_pool(pool, 4 * BYTES);
  for (int size : {16, 72, 24}) {
    Arena empty = {pool};
    cudaMemcpy(arena, &empty, sizeof empty, cudaMemcpyHostToDevice);
    bump<<<1, 64>>>(arena, size, slots);
    release<<<1, 64>>>(arena, size, slots);
  }
  // The kernels' freed regions go with the pool.
  warpgrind_mark_pool_end(pool);
  fill<<<1, N>>>((int*)(pool + 24));
  cudaMemset(pool, 0, 4 * BYTES);
  zeroed<<<1, 64>>>((int*)pool);
  cudaFree(arena);
}

int main() {
  char* pools[5];
  int** slots;
  for (char*& pool : pools) cudaMalloc(&pool, 4 * BYTES);
  cudaMalloc(&slots, 64 * sizeof *slots);
  neighbours(pools[0]);
  in_stream_order(pools[1], slots);
  nested_and_zeroed(pools[2]);
  captured(pools[3]);
  in_kernels(pools[4], slots);
  for (char* pool : pools) cudaFree(pool);
  cudaFree(slots);
  return cudaDeviceSynchronize();
}
