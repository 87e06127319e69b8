// One kernel makes a node for each thread and another frees them. Wrong: the second runs with
// fewer threads.
__global__ void make(int **nodes) {
  nodes[threadIdx.x] = static_cast<int *>(malloc(24)); //~ leak
}

__global__ void release(int **nodes) { free(nodes[threadIdx.x]); }

int main() {
  int **nodes;
  cudaMalloc(&nodes, 64 * sizeof(int *));
  make<<<1, 64>>>(nodes);
  release<<<1, 60>>>(nodes);
  cudaDeviceSynchronize();
  cudaFree(nodes);
  return 0;
}
