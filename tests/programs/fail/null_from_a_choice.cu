// Picks an optional table. Wrong: with no table the null is indexed by every thread, far past the first page.
// nvcc: -G
__global__ void look_up(const double *table, double *out, int rows) {
  __shared__ double staged[256];
  const double *chosen = rows > 0 ? table : nullptr;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  staged[threadIdx.x] = chosen[i]; //~ null-pointer
  __syncthreads();
  out[i] = staged[255 - threadIdx.x];
}

int main() {
  double *data;
  cudaMalloc(&data, 4096 * sizeof(double));
  look_up<<<16, 256>>>(data, data, 0);
  cudaFree(data);
}
