// Feeds edge values to the exactly specified instructions, and compares a digest of each form's results with what
// an H100 gave. Run on hardware, it prints the digests that differ; with an argument, every result too.
#include <cstdint>
#include <cstdio>
#include <vector>

enum Kind { U16, U32, U64, F32, F64, F16, BF16, F16X2, BF16X2, PRED };
constexpr int VALUES = 24, CASES = VALUES * VALUES * VALUES;

__constant__ uint64_t integers[VALUES] = {
    0, 1, 2, 3, 7, 15, 16, 31, 32, 33, 63, 64, 200, 0x7FFF, 0x8000, 0x1000001, 0x7FFFFFFF, 0x80000000, 0x89ABCDEF,
    0x7FFFFFFFFFFFFFFF, 0x8000000000000000, 0x123456789ABCDEF1, ~4ull, ~0ull};
__constant__ uint32_t singles[VALUES] = {
    0, 0x80000000, 1, 0x807FFFFF, 0x00800000, 0x33000001, 0x3F000000, 0x3F800000, 0xBF800000, 0x3F800001, 0x3F801000,
    0x3FC00000, 0xC0200000, 0x40400000, 0x40490FDB, 0x477FF000, 0x4F000000, 0xCF000001, 0x5F800000, 0x7F7FFFFF,
    0xFF7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000};
__constant__ uint16_t halves[VALUES] = {
    0, 0x8000, 1, 0x807F, 0x0080, 0x03FF, 0x0400, 0x3555, 0x3800, 0x3C00, 0x3C01, 0x3F80, 0x3F81, 0xBC00, 0xBF80,
    0x4100, 0xC2FF, 0x5BFF, 0x7BFF, 0x7C00, 0xFC00, 0x7F7F, 0x7F80, 0x7FC0};

__device__ __noinline__ uint64_t value(Kind kind, int index) {
  uint32_t single = singles[index];
  uint64_t exponent = single >> 23 & 255;
  switch (kind) {
    case F32: return single;
    case F64:
      exponent = exponent == 0 ? 0 : exponent == 255 ? 2047 : exponent == 254 ? 2046 : exponent + 896;
      return uint64_t(single >> 31) << 63 | exponent << 52 | uint64_t(single & 0x7FFFFF) << 29 | (single & 1);
    case F16: case BF16: return halves[index];
    case F16X2: case BF16X2: return halves[index] | uint32_t(halves[(index * 7 + 3) % VALUES]) << 16;
    default: return integers[index];
  }
}

// Which NaN comes out is not specified, so all count as one.
uint64_t tidy(Kind kind, uint64_t bits) {
  auto nan = [](uint64_t bits, uint64_t magnitude, uint64_t infinity) { return (bits & magnitude) > infinity ? magnitude : bits; };
  switch (kind) {
    case F32: return nan(bits, 0x7FFFFFFF, 0x7F800000);
    case F64: return nan(bits, 0x7FFFFFFFFFFFFFFF, 0x7FF0000000000000);
    case F16: return nan(bits, 0x7FFF, 0x7C00);
    case BF16: return nan(bits, 0x7FFF, 0x7F80);
    default: return bits;
  }
}

#define WIDTH_U16 "16"
#define WIDTH_F16 "16"
#define WIDTH_BF16 "16"
#define WIDTH_U32 "32"
#define WIDTH_F32 "32"
#define WIDTH_F16X2 "32"
#define WIDTH_BF16X2 "32"
#define WIDTH_U64 "64"
#define WIDTH_F64 "64"
#define WIDTH_PRED "1"
#define FORM1(op, R, A, digest) CODE(op, op " r" WIDTH_##R ", a" WIDTH_##A ";", R, A, A, A, digest)
#define FORM2(op, R, A, B, digest) CODE(op, op " r" WIDTH_##R ", a" WIDTH_##A ", b" WIDTH_##B ";", R, A, B, B, digest)
#define FORM3(op, R, A, B, C, digest) \
  CODE(op, op " r" WIDTH_##R ", a" WIDTH_##A ", b" WIDTH_##B ", c" WIDTH_##C ";", R, A, B, C, digest)

// Each operand is there in every width, and the result is whichever register the code wrote.
#define OPERAND(x, n) ".reg .b16 " x "16; .reg .b32 " x "32; .reg .b64 " x "64; mov.b64 " x "64, " n \
                      "; cvt.u32.u64 " x "32, " n "; cvt.u16.u64 " x "16, " n ";"
#define CODE(name, code, R, A, B, C, digest)                                                               \
  case __LINE__:                                                                                           \
    asm volatile("{ .reg .pred p, r1; setp.ne.u32 r1, 0, 0;" OPERAND("a", "%1") OPERAND("b", "%2") OPERAND("c", "%3") \
        OPERAND("r", "%4") code "cvt.u64.u16 a64, r16; cvt.u64.u32 b64, r32; selp.b64 c64, 1, 0, r1;"      \
        "or.b64 a64, a64, b64; or.b64 a64, a64, c64; or.b64 %0, a64, r64; }"     \
        : "=l"(results[i]) : "l"(a), "l"(b), "l"(c), "l"(0ull));                                           \
    break;

__global__ void evaluate(int line, Kind first, Kind second, Kind third, uint64_t *results) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  uint64_t a = value(first, i % VALUES), b = value(second, i / VALUES % VALUES), c = value(third, i / VALUES / VALUES);
  switch (line) {
#include "instruction_forms.inc"
  }
}

#undef CODE
#define CODE(name, code, R, A, B, C, digest) {name, __LINE__, R, A, B, C, digest},
struct { const char *name; int line; Kind result, a, b, c; uint32_t digest; } forms[] = {
#include "instruction_forms.inc"
};

int main(int argc, char **) {
  std::vector<uint64_t> results(CASES);
  uint64_t *device;
  int wrong = 0;
  cudaMalloc(&device, CASES * sizeof(uint64_t));
  for (auto &form : forms) {
    evaluate<<<CASES / 192, 192>>>(form.line, form.a, form.b, form.c, device);
    cudaMemcpy(results.data(), device, CASES * sizeof(uint64_t), cudaMemcpyDeviceToHost);
    uint64_t digest = 0;
    for (uint64_t bits : results) {
      digest = (digest ^ digest >> 29 ^ tidy(form.result, bits)) * 0x9E3779B97F4A7C15 + 1;
      if (argc > 1) printf("%s %lx\n", form.name, tidy(form.result, bits));
    }
    if (digest >> 32 == form.digest) continue;
    fprintf(stderr, "%s %08lX\n", form.name, digest >> 32);
    wrong++;
  }
  cudaFree(device);
  return wrong != 0;
}
