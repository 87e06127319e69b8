// Fills 1000 floats from 1024 threads. The last 24 threads write past the end, and the program still seems to work.
#include <cstdio>

__global__ void fill(float *out, float value) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = value;
}

int main() {
    float *out, last;
    cudaMalloc(&out, 1000 * sizeof(float));
    fill<<<4, 256>>>(out, 1.0f);
    cudaMemcpy(&last, out + 999, sizeof(float), cudaMemcpyDeviceToHost);
    printf("the last element is %g\n", last);
    cudaFree(out);
}
