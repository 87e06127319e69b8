// Reaches arrays in every space through a view that is passed by value. Wrong: each index is one too high.
// engines: cpu
struct Span {
  int *data;
  __device__ int &operator[](int i) const { return data[i]; }
};

__device__ int totals[8], spare[8];

__device__ __noinline__ void in_shared(Span view, int i) { view[i] = 1; } //~ out-of-bounds
__device__ __noinline__ void in_local(Span view, int i) { view[i] = 2; } //~ out-of-bounds
__device__ __noinline__ void in_variable(Span view, int i) { view[i] = 3; } //~ out-of-bounds

__global__ void touch(int *out, int n) {
  __shared__ int first[8], second[8];
  int mine[8], other[8];
  for (int i = 0; i < n; i++) first[i] = second[i] = mine[i] = other[i] = spare[i];
  in_shared({first}, n);
  in_local({mine}, n);
  in_variable({totals}, n);
  *out = first[n - 1] + second[n - 2] + mine[n - 3] + other[n - 4];
}

int main() {
  int *out;
  cudaMalloc(&out, sizeof(int));
  touch<<<1, 1>>>(out, 8);
  cudaFree(out);
}
