// Outside the debugger, a breakpoint is noted and the kernel goes on.
__global__ void count(int* out) {
    if (threadIdx.x % 2) __brkpt();
    out[threadIdx.x] = threadIdx.x;
}

int main() {
    int *out, last = 0;
    cudaMalloc(&out, 64 * sizeof(int));
    for (int launch = 0; launch < 2; launch++) count<<<1, 64>>>(out);
    cudaMemcpy(&last, out + 63, sizeof last, cudaMemcpyDeviceToHost);
    cudaFree(out);
    return last != 63;
}
