// Compares the device's maths library with the host's, and prints with many conversions. Correct.
#include <cmath>
#include <cstdio>

__host__ __device__ double mix(double x) {
  float f = x;
  return sin(x * 1e9) + cos(x) + exp(x / 9) + log(x) + pow(x, 1.3) + tgamma(x / 4) + erf(x) + cbrt(x) + fmod(x, 0.7) +
         sinf(f * 1e6f) + expf(f / 9) + atan2f(f, 2) + powf(f, 0.3f) + hypotf(f, 3) + roundf(f) + 1 / sqrtf(f);
}

__global__ void evaluate(double *out) {
  out[threadIdx.x] = mix(threadIdx.x + 0.25);
  if (threadIdx.x == 3) printf("%s|%5d|%-6.2f|%lld|%c|%#x|%%|%*d|%.2s|%hd\n", "text", -7, 2.5f, 1LL << 40, 'x', 255, 4, 1, "abc", 70000);
}

int main() {
  double *out;
  cudaMallocManaged(&out, 32 * sizeof(double));
  evaluate<<<1, 32>>>(out);
  cudaDeviceSynchronize();
  int wrong = 0;
  for (int i = 0; i < 32; i++) wrong += !(fabs(out[i] / mix(i + 0.25) - 1) < 1e-5);
  cudaFree(out);
  return wrong;
}
