// Walks ranges whose end pointers and base-1 pointers pass through memory, over arrays that lie side by side.
// Correct: every access lands inside its own array.
struct Range { const int *one_based, *end; int size; };

__device__ int low[16], high[16];

__device__ __noinline__ int sum(const Range *range) {
  int total = 0;
  for (int i = 1; i <= range->size; i++) total += range->one_based[i] + range->end[-i];
  return total;
}

__device__ __noinline__ int fill_and_sum(int *array, int size) {
  for (int i = 0; i < size; i++) array[i] = i;
  Range range = {array - 1, array + size, size};
  return sum(&range);
}

__global__ void sum_everywhere(int *global, int *out, int size) {
  extern __shared__ int dynamic[];
  __shared__ int left[16], right[16];
  int first[16], second[16];
  int *heap[] = {(int *)malloc(64), (int *)malloc(64)};
  int *arrays[] = {low, high, left, right, dynamic, first, second, global, heap[0], heap[1]};
  *out = 0;
  for (int *array : arrays) *out += fill_and_sum(array, size);
  for (int *block : heap) free(block);
}

int main() {
  int got = 0, *global, *out;
  cudaMalloc(&global, 64);
  cudaMalloc(&out, sizeof got);
  sum_everywhere<<<1, 1, 64>>>(global, out, 16);
  cudaMemcpy(&got, out, sizeof got, cudaMemcpyDeviceToHost);
  cudaFree(global);
  cudaFree(out);
  return got != 10 * 240;
}
