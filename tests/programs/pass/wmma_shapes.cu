// nvcc: -O2
// Multiplies in each shape and type of wmma. The last row of A and the last column of B are never written, and the sums
// that they feed are not kept. It passes on an H100.
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;

__managed__ int failures;

template <int M, int N, int K, class Factor, class Stored, class Sum, class OrderA, class OrderB>
__global__ void multiply(layout_t order) {
  __shared__ __align__(32) Stored a[32][48], b[32][48];
  __shared__ __align__(32) Sum c[32][48];
  constexpr bool a_by_row = std::is_same_v<OrderA, row_major>, b_by_row = std::is_same_v<OrderB, row_major>;
  int own = threadIdx.x;
  for (int k = 0; k < K; k++) {
    if (own < M - 1) (a_by_row ? a[own][k] : a[k][own]) = float((own + 2 * k) % 5);
    if (own < N - 1) (b_by_row ? b[k][own] : b[own][k]) = float((3 * k + own) % 4);
  }
  for (int row = 0; row < 32; row++) c[row][own] = float(row - own);
  __syncwarp();
  fragment<matrix_a, M, N, K, Factor, OrderA> left;
  fragment<matrix_b, M, N, K, Factor, OrderB> right;
  fragment<accumulator, M, N, K, Sum> sums;
  load_matrix_sync(left, a[0], 48);
  load_matrix_sync(right, b[0], 48);
  load_matrix_sync(sums, c[0], 48, mem_row_major);
  mma_sync(sums, left, right, sums);
  for (int i = 0; i < sums.num_elements; i++) sums.x[i] += sums.x[i];
  store_matrix_sync(c[0], sums, 48, order);
  __syncwarp();
  for (int row = 0; row < M - 1 && own < N - 1; row++) {
    int expected = row - own;
    for (int k = 0; k < K; k++) expected += (row + 2 * k) % 5 * ((3 * k + own) % 4);
    if (float(order == mem_row_major ? c[row][own] : c[own][row]) != 2 * expected) atomicAdd(&failures, 1);
  }
}

int main() {
  multiply<16, 16, 16, __half, __half, float, row_major, col_major><<<1, 32>>>(mem_row_major);
  multiply<32, 8, 16, __half, __half, __half, col_major, row_major><<<1, 32>>>(mem_col_major);
  multiply<8, 32, 16, __half, __half, float, row_major, row_major><<<1, 32>>>(mem_col_major);
  multiply<8, 32, 16, __nv_bfloat16, __nv_bfloat16, float, col_major, col_major><<<1, 32>>>(mem_row_major);
  multiply<16, 16, 8, precision::tf32, float, float, row_major, row_major><<<1, 32>>>(mem_row_major);
  multiply<32, 8, 16, unsigned char, unsigned char, int, col_major, row_major><<<1, 32>>>(mem_row_major);
  multiply<8, 8, 4, double, double, double, row_major, col_major><<<1, 32>>>(mem_col_major);
  return cudaDeviceSynchronize() != cudaSuccess || failures != 0;
}
