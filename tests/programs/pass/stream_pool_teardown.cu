// nvcc: -O2
// Memory that has been freed in stream order goes back to its pool before that is measured, trimmed or destroyed.
#include <cassert>
#include <cstdint>

__global__ void touch(int* out) { *out = 1; }

int main() {
  for (bool trims : {true, false}) {
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 0}};
    cudaMemPool_t pool;
    int* block;
    cudaMemPoolCreate(&pool, &properties);
    cudaMallocFromPoolAsync(&block, 100, pool, 0);
    touch<<<1, 1>>>(block);
    cudaFreeAsync(block, 0);
    cudaDeviceSynchronize();
    if (trims) cudaMemPoolTrimTo(pool, 0);
    uint64_t used = 1;
    cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
    assert(used == 0);
    cudaMemPoolDestroy(pool);
    size_t free, total;
    assert(cudaMemGetInfo(&free, &total) == cudaSuccess);
  }
}
