// nvcc: -gencode=arch=compute_90a,code=sm_90a -O2
// One mistake with a matrix instruction in each kernel.
#include <mma.h>
using namespace nvcuda::wmma;

extern __shared__ __align__(1024) uint4 pieces[];
__device__ float sink[256];

#define OFFSET(piece) unsigned(__cvta_generic_to_shared(&pieces[piece]))
#define LOAD(address) asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=f"(sink[threadIdx.x]) : "r"(address) : "memory")
// A takes 128 pieces, and B 16.
#define DESCRIBE(piece) "l"(OFFSET(piece) >> 4 | 8 << 16 | 16ull << 32)
#define MULTIPLY(d, b)                                                                                            \
  asm volatile("wgmma.fence.sync.aligned;"                                                                        \
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, 0, 1, 1, 0, 0;"          \
               "wgmma.commit_group.sync.aligned;"                                                                 \
               : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w) : DESCRIBE(0), DESCRIBE(b) : "memory")
#define MULTIPLY_SPARSE(d, b)                                                                                     \
  asm volatile("wgmma.fence.sync.aligned;"                                                                        \
               "wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, %6, 0, 0, 1, 1, 0, 0;" \
               "wgmma.commit_group.sync.aligned;"                                                                 \
               : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w) : DESCRIBE(0), DESCRIBE(b), "r"(0x44444444) : "memory")
#define WAIT() asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory")

__device__ void fill(int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) pieces[i] = {};
  __syncthreads();
}

__global__ void row_past_the_end() {
  fill(144);
  LOAD(OFFSET(137 + threadIdx.x));  //~ out-of-bounds
}

__global__ void stride_too_long() {
  fragment<accumulator, 16, 16, 16, float> sums;
  fill_fragment(sums, 1);
  store_matrix_sync((float *)pieces, sums, 40, mem_row_major);  //~ out-of-bounds
}

__global__ void operand_past_the_end() {
  float4 d;
  fill(144);
  MULTIPLY(d, 136);  //~ out-of-bounds
  WAIT();
  sink[threadIdx.x] = d.x;
}

// B would fit if the product were dense, but it takes twice as many pieces.
__global__ void sparse_operand_past_the_end() {
  float4 d;
  fill(144);
  MULTIPLY_SPARSE(d, 128);  //~ out-of-bounds
  WAIT();
  sink[threadIdx.x] = d.x;
}

__global__ void column_never_written() {
  float4 d;
  fill(143);
  MULTIPLY(d, 128);
  WAIT();
  if (d.x == 0) sink[threadIdx.x] = 1;
  if (d.y == 0) sink[128 + threadIdx.x] = 2;  //~ uninitialized (cpu)
}

__global__ void barrier_missing() {
  float4 d;
  fill(128);
  if (threadIdx.x < 16) pieces[128 + threadIdx.x] = {};
  MULTIPLY(d, 128);  //~ data-race (cpu)
  WAIT();
  sink[threadIdx.x] = d.x;
}

__global__ void overwritten_before_the_wait() {
  float4 d;
  fill(144);
  MULTIPLY(d, 128);
  __syncthreads();
  pieces[threadIdx.x].x = 1;  //~ async-hazard (cpu)
  WAIT();
  sink[threadIdx.x] = d.x;
}

int main() {
  for (auto kernel : {row_past_the_end,  stride_too_long}) kernel<<<1, 32, 144 * 16>>>();
  for (auto kernel : {operand_past_the_end, sparse_operand_past_the_end, column_never_written, barrier_missing,
                      overwritten_before_the_wait})
    kernel<<<1, 128, 144 * 16>>>();
  cudaDeviceSynchronize();
}
