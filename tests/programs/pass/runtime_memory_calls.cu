// Moves data through every form of allocation, copy and memset, each up to the last byte of its object.
#include <cassert>
#include <cstring>
#include <numeric>
#include <vector>

#define OK(call) assert((call) == cudaSuccess)

__constant__ int offsets[4];
__device__ int total;
__managed__ int shared_with_host = 5;

__global__ void add(int *values, int n) {
  if (threadIdx.x < n) atomicAdd(&total, values[threadIdx.x] += offsets[threadIdx.x % 4] + shared_with_host);
}

void symbols_and_kinds_of_memory() {
  assert(shared_with_host == 5);
  shared_with_host = 1;
  const int tail[2] = {10, 20};
  OK(cudaMemcpyToSymbol(offsets, tail, sizeof tail, 2 * sizeof(int)));

  int *managed, *pinned, *pooled, *registered;
  std::vector<int> own(4);
  OK(cudaMallocManaged(&managed, 16));
  OK(cudaMallocHost(&pinned, 16));
  OK(cudaMallocAsync(&pooled, 16, 0));
  OK(cudaHostRegister(own.data(), 16, cudaHostRegisterMapped));
  OK(cudaHostGetDevicePointer(&registered, own.data(), 0));
  OK(cudaMemPrefetchAsync(managed, 16, {cudaMemLocationTypeDevice, 0}, 0));
  for (int *values : {managed, pinned, pooled, registered}) {
    OK(cudaMemset(values, 0, 16));
    add<<<1, 32>>>(values, 4);
  }
  int sum;
  OK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
  assert(sum == 4 * 34 && managed[3] == 21 && pinned[2] == 11 && own[0] == 1);

  auto type_of = [](void *pointer) {
    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
  };
  assert(type_of(managed) == cudaMemoryTypeManaged && type_of(pinned + 3) == cudaMemoryTypeHost);
  assert(type_of(pooled) == cudaMemoryTypeDevice && type_of(&sum) == cudaMemoryTypeUnregistered);
  OK(cudaHostUnregister(own.data()));
  OK(cudaFreeAsync(pooled, 0));
  OK(cudaFreeHost(pinned));
  OK(cudaFree(managed));
}

void rows_and_slices() {
  std::vector<char> in(3 * 4 * 5), out(in.size());
  std::iota(in.begin(), in.end(), 0);
  char *rows;
  size_t pitch;
  OK(cudaMallocPitch(&rows, &pitch, 12, 5));
  OK(cudaMemcpy2D(rows, pitch, in.data(), 12, 12, 5, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(rows + pitch - 2, pitch, 0, 2, 5));
  OK(cudaMemcpy2DAsync(out.data(), 12, rows, pitch, 12, 5, cudaMemcpyDefault));
  OK(cudaFree(rows));
  assert(in == out);

  cudaPitchedPtr box;
  const cudaExtent whole = make_cudaExtent(3, 4, 5);
  OK(cudaMalloc3D(&box, whole));
  OK(cudaMemset3D(box, 99, whole));
  cudaMemcpy3DParms corner = {};
  corner.srcPtr = make_cudaPitchedPtr(in.data(), 3, 3, 4);
  corner.dstPtr = box;
  corner.dstPos = make_cudaPos(1, 2, 3);
  corner.extent = make_cudaExtent(2, 2, 2);
  corner.kind = cudaMemcpyHostToDevice;
  OK(cudaMemcpy3D(&corner));
  OK(cudaMemcpy2D(out.data(), 3, box.ptr, box.pitch, 3, 20, cudaMemcpyDeviceToHost));
  assert(out[0] == 99 && out[3 * 12 + 2 * 3 + 1] == 0 && out.back() == 12 + 3 + 1);
  OK(cudaFree(box.ptr));
}

void nothing_at_all() {
  void *empty;
  OK(cudaMalloc(&empty, 0));
  OK(cudaMemcpy(empty, nullptr, 0, cudaMemcpyHostToDevice));
  OK(cudaMemset(empty, 0, 0));
  OK(cudaFree(empty));
  OK(cudaFreeHost(nullptr));
}

int main() {
  symbols_and_kinds_of_memory();
  rows_and_slices();
  nothing_at_all();
  OK(cudaGetLastError());
}
