// nvcc: -gencode=arch=compute_90a,code=sm_90a -O2
// Runs ldmatrix, stmatrix, movmatrix, mma, wgmma and the 8-bit conversions on small integers, and compares with what
// the PTX ISA says. It passes on an H100.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cstdio>
#include <type_traits>
using u32 = unsigned;
using u64 = unsigned long long;

__managed__ int failures;
#define EXPECT(holds, ...) \
  if (!(holds) && atomicAdd(&failures, 1) < 20) printf(__VA_ARGS__)

__device__ int a_at(int row, int k) { return (row * 3 + k * 5 + row * k) % 7 - 3; }
__device__ int b_at(int column, int k) { return (column + k * 2 + column / 8 + k / 8) % 5 - 2; }
__device__ __noinline__ int product(int row, int column, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; k++) sum += a_at(row, k) * b_at(column, k);
  return sum;
}
__device__ u32 offset_of(const void *shared) { return __cvta_generic_to_shared(shared); }

__global__ void moves() {
  __shared__ __align__(16) short from[32][8], to[32][8];
  int lane = threadIdx.x, group = lane / 4, pair = lane % 4 * 2;
  for (int i = 0; i < 8; i++) from[lane][i] = lane * 8 + i;
  __syncwarp();
  u32 plain[4], turned[2], moved;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(plain[0]), "=r"(plain[1]), "=r"(plain[2]), "=r"(plain[3]) : "r"(offset_of(from[lane])) : "memory");
  // The upper lanes' addresses are not used.
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0,%1}, [%2];"
               : "=r"(turned[0]), "=r"(turned[1]) : "l"(from[lane < 16 ? lane : 1000]) : "memory");
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(moved) : "r"(plain[1]));
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0,%1,%2,%3};"
               :: "r"(plain[0]), "r"(plain[1]), "r"(plain[2]), "r"(plain[3]), "r"(offset_of(to[lane])) : "memory");
  __syncwarp();
  EXPECT(plain[3] == (from[24 + group][pair] | from[24 + group][pair + 1] << 16), "ldmatrix\n");
  EXPECT(turned[1] == (from[8 + pair][group] | from[9 + pair][group] << 16), "ldmatrix.trans\n");
  EXPECT(moved == turned[1], "movmatrix\n");
  for (int i = 0; i < 8; i++) EXPECT(to[lane][i] == from[lane / 8 * 8 + i][lane % 8], "stmatrix.trans\n");
}

// A register of a factor: neighbours along k, from the lane's own place on.
template <class T> __device__ auto factor(int (*at)(int, int), int line, int part) {
  constexpr int count = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  T elements[count];
  for (int i = 0; i < count; i++) elements[i] = T(float(at(line + threadIdx.x % 32 / 4, (part * 4 + threadIdx.x % 4) * count + i)));
  std::conditional_t<sizeof(T) == 8, double, u32> bits;
  memcpy(&bits, elements, sizeof bits);
  return bits;
}

template <class Sum> __device__ void expect_sums(const char *name, const Sum *sums, int count, int depth, int sign, int old) {
  for (int i = 0; i < count; i++) {
    int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    EXPECT(float(sums[i]) == sign * product(row, column, depth) + old, "%s: row %d, column %d\n", name, row, column);
  }
}

#define A4(T, C, row) C(factor<T>(a_at, row, 0)), C(factor<T>(a_at, row + 8, 0)), C(factor<T>(a_at, row, 1)), C(factor<T>(a_at, row + 8, 1))
#define MMA(form, Sum, S, A, B, C, depth)                                                                      \
  {                                                                                                            \
    Sum d[4] = {1, 1, 1, 1};                                                                                   \
    asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                      \
        : S(d[0]), S(d[1]), S(d[2]), S(d[3]) : A4(A, C, row), C(factor<B>(b_at, 0, 0)), C(factor<B>(b_at, 0, 1))); \
    expect_sums(form, d, 4, depth, 1, 1);                                                                      \
  }

__global__ void warp_products() {
  int row = threadIdx.x / 32 * 16;
  MMA("m16n8k16.row.col.f32.f16.f16.f32", float, "+f", __half, __half, "r", 16)
  MMA("m16n8k16.row.col.f32.bf16.bf16.f32", float, "+f", __nv_bfloat16, __nv_bfloat16, "r", 16)
  MMA("m16n8k8.row.col.f32.tf32.tf32.f32", float, "+f", float, float, "r", 8)
  MMA("m16n8k8.row.col.f64.f64.f64.f64", double, "+d", double, double, "d", 8)
  MMA("m16n8k32.row.col.satfinite.s32.s8.s8.s32", int, "+r", signed char, signed char, "r", 32)
  MMA("m16n8k32.row.col.f32.e4m3.e5m2.f32", float, "+f", __nv_fp8_e4m3, __nv_fp8_e5m2, "r", 32)
  u32 pairs[2] = {};
  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3}, {%4}, {%0,%1};" : "+r"(pairs[0]), "+r"(pairs[1])
      : "r"(factor<__half>(a_at, row, 0)), "r"(factor<__half>(a_at, row + 8, 0)), "r"(factor<__half>(b_at, 0, 0)));
  __half halves[4];
  memcpy(halves, pairs, sizeof halves);
  expect_sums("f16 sums", halves, 4, 8, 1, 0);
}

// Lays out 64 lines from `start` on, and gives their descriptor. A row of the pattern has `width` bytes.
template <class T> __device__ __noinline__ u64 lay_out(char *start, int (*at)(int, int), int width, bool transposed) {
  int leading = width == 16 ? 128 : transposed ? 16 * width : 16, stride = width == 16 ? 256 : 8 * width;
  u32 first = offset_of(start), phase = width == 128 ? first >> 7 & 7 : 0;
  for (int i = threadIdx.x; i < 64 * 32 / sizeof(T); i += 128) {
    int line = i % 64, k = i / 64, along = k * sizeof(T), offset;
    if (width == 16 && transposed) offset = line / 8 * stride + line % 8 * 2 + k % 8 * 16 + k / 8 * leading;
    else if (transposed) offset = line * 2 % width + line * 2 / width * leading + k % 8 * width + k / 8 * stride;
    else offset = line / 8 * stride + line % 8 * width + along / 16 * leading + along % 16;
    u32 address = first + offset;
    address ^= ((address >> 7) - phase & width / 16 - 1) << 4;
    *(T *)(start + int(address - first)) = T(float(at(line, k)));
  }
  u64 swizzle = width == 128 ? 1 : width == 64 ? 2 : width == 32 ? 3 : 0;
  return first >> 4 | leading >> 4 << 16 | u64(stride >> 4) << 32 | u64(phase) << 49 | swizzle << 62;
}

#define EIGHT(S, i) S(d[i]), S(d[i + 1]), S(d[i + 2]), S(d[i + 3]), S(d[i + 4]), S(d[i + 5]), S(d[i + 6]), S(d[i + 7])
#define WGMMA(form, Sum, S, A, B, a_turned, b_turned, operands, sign, old, ...)                                 \
  {                                                                                                             \
    u64 a = lay_out<A>(tiles + shift, a_at, width, a_turned), b = lay_out<B>(tiles + 9216 + shift, b_at, width, b_turned); \
    asm volatile("fence.proxy.async;" ::: "memory");                                                            \
    __syncthreads();                                                                                            \
    Sum d[32];                                                                                                  \
    if (old) for (Sum &sum : d) sum = old;                                                                      \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %32, 0; wgmma.fence.sync.aligned;"                             \
                 "wgmma.mma_async.sync.aligned." form " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
                 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " operands ";"              \
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }"                          \
                 : EIGHT(S, 0), EIGHT(S, 8), EIGHT(S, 16), EIGHT(S, 24) : "r"(old), "l"(b), __VA_ARGS__ : "memory"); \
    expect_sums(form " " operands, d, 32, 32 / sizeof(A), sign, old);                                           \
    __syncthreads();                                                                                            \
  }

// With a `shift`, the pattern does not begin at a multiple of 1024 bytes.
__global__ void warpgroup_products(int width, int shift) {
  __shared__ __align__(1024) char tiles[2 * 9216];
  int row = threadIdx.x / 32 * 16;
  WGMMA("m64n64k16.f32.f16.f16", float, "+f", __half, __half, false, false, "%34, %33, p, 1, 1, 0, 0", 1, 0, "l"(a))
  WGMMA("m64n64k16.f32.f16.f16", float, "+f", __half, __half, true, true, "%34, %33, p, -1, 1, 1, 1", -1, 2, "l"(a))
  WGMMA("m64n64k16.f32.bf16.bf16", float, "+f", __nv_bfloat16, __nv_bfloat16, false, true, "{%34,%35,%36,%37}, %33, p, -1, -1, 1",
        1, 2, A4(__nv_bfloat16, "r", row))
  WGMMA("m64n64k8.f32.tf32.tf32", float, "+f", float, float, false, false, "{%34,%35,%36,%37}, %33, p, 1, 1", 1, 2, A4(float, "r", row))
  WGMMA("m64n64k32.s32.s8.s8", int, "+r", signed char, signed char, false, false, "%34, %33, p", 1, 2, "l"(a))
  WGMMA("m64n64k32.f32.e5m2.e4m3", float, "+f", __nv_fp8_e5m2, __nv_fp8_e4m3, false, false, "%34, %33, p, 1, 1", 1, 2, "l"(a))
}

// For each 16-bit value: to both 8-bit formats, and from them.
__host__ __device__ u64 converted(unsigned short bits) {
  __half_raw half = {bits};
  float2 pair = {__half2float(half), 3 * __half2float(half)};
  u64 narrowed = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3) |
                 u32(__nv_cvt_halfraw_to_fp8(half, __NV_SATFINITE, __NV_E5M2)) << 16;
  return narrowed | u64(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3).x) << 32 | u64(__nv_cvt_fp8_to_halfraw(bits, __NV_E5M2).x) << 48;
}

__managed__ u64 conversions[1 << 16];
__global__ void convert() { conversions[blockIdx.x * 256 + threadIdx.x] = converted(blockIdx.x * 256 + threadIdx.x); }

int main() {
  moves<<<1, 32>>>();
  warp_products<<<1, 64>>>();
  for (int width = 16; width <= 128; width *= 2) warpgroup_products<<<1, 128>>>(width, 0);
  warpgroup_products<<<1, 128>>>(128, 384);
  convert<<<256, 256>>>();
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;
  for (int bits = 0; bits < 1 << 16; bits++) {
    if (conversions[bits] != converted(bits) && failures++ < 20) printf("%#x gives %#llx, not %#llx\n", bits, conversions[bits], converted(bits));
  }
  return failures != 0;
}
