// Uses the packed byte and halfword intrinsics. Correct.
__global__ void combine(unsigned *out, unsigned a, unsigned b) {
  out[0] = __vabsdiffu4(a, b);
  out[1] = __vsadu4(a, b);
  out[2] = __vaddus4(a, b);
  out[3] = __vmaxs2(a, b);
  out[4] = __vcmpgtu4(a, b);
  out[5] = __vavgu4(a, b);
  out[6] = __vsubss2(a, b);
  out[7] = __vabsdiffs2(a, b);
}

int main() {
  unsigned got[8], *out;
  const unsigned want[8] = {0xE0010170, 0x152, 0xFF030390, 0x10020280, 0xFF00FFFF, 0x80020248, 0xDFFF0170, 0x20010170};
  cudaMalloc(&out, sizeof got);
  combine<<<1, 1>>>(out, 0xF0010280, 0x10020110);
  cudaMemcpy(got, out, sizeof got, cudaMemcpyDeviceToHost);
  cudaFree(out);
  for (int i = 0; i < 8; i++)
    if (got[i] != want[i]) return 1 + i;
}
