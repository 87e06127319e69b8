// Frees memory in four wrong ways. None of them makes a leak as well.
#include <cstdlib>

int main() {
  int *advanced, *on_device, *pinned;
  cudaMalloc(&advanced, 64);
  cudaMalloc(&on_device, 64);
  cudaMallocHost(&pinned, 64);
  void *pageable = malloc(64);
  cudaFree(advanced + 4); //~ invalid-free
  cudaFreeHost(on_device); //~ invalid-free
  cudaFree(pinned); //~ invalid-free
  cudaFree(pageable); //~ invalid-free
  free(pageable);
}
