// Calls virtual functions on objects that another kernel built, a table of functions, a pointer
// that went through the host, and a recursive function. Correct throughout.
struct Shape {
  __device__ virtual int area() const = 0;
  __device__ virtual ~Shape() {}
};
struct Square : Shape {
  int side;
  __device__ Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};
struct Strip : Shape {
  int length;
  __device__ Strip(int length) : length(length) {}
  __device__ int area() const override { return length; }
};

using Step = void (*)(int *);
__device__ void twice(int *value) { *value *= 2; }
__device__ void next(int *value) { *value += 1; }
__device__ Step steps[2] = {twice, next};

__device__ __noinline__ int total(const int *values, int count) {
  return count == 1 ? *values : total(values, count / 2) + total(values + count / 2, count - count / 2);
}

__global__ void build(Shape **shapes) {
  int t = threadIdx.x;
  shapes[t] = t % 2 ? static_cast<Shape *>(new Square(t)) : new Strip(t);
}

__global__ void measure(Shape **shapes, Step last, int *out) {
  __shared__ int areas[32];
  int t = threadIdx.x, area = shapes[t]->area();
  delete shapes[t];
  steps[t % 2](&area);
  areas[t] = area;
  last(&areas[t]);
  __syncthreads();
  if (t == 0) *out = total(areas, 32);
}

int main() {
  Shape **shapes;
  Step host[2];
  int *out, got = 0, want = 0;
  cudaMalloc(&shapes, 32 * sizeof(Shape *));
  cudaMalloc(&out, sizeof(int));
  cudaMemcpyFromSymbol(host, steps, sizeof host);
  build<<<1, 32>>>(shapes);
  measure<<<1, 32>>>(shapes, host[1], out);
  cudaMemcpy(&got, out, sizeof got, cudaMemcpyDeviceToHost);
  cudaFree(shapes);
  cudaFree(out);
  for (int t = 0; t < 32; t++) want += (t % 2 ? t * t + 1 : 2 * t) + 1;
  return got != want;
}
