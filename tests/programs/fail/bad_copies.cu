// Copies and memsets that leave their objects, use freed or unset pointers, or go the wrong way.

int main() {
  int host[64] = {}, *values, *freed, *unset = nullptr;
  char *rows;
  size_t pitch;
  cudaMalloc(&values, 100);
  cudaMalloc(&freed, 100);
  cudaMallocPitch(&rows, &pitch, 16, 4);
  cudaFree(freed);
  cudaMemset(values, 0, 101); //~ out-of-bounds
  cudaMemcpy(host, values + 25, 4, cudaMemcpyDeviceToHost); //~ out-of-bounds
  cudaMemcpy(values - 1, host, 8, cudaMemcpyHostToDevice); //~ out-of-bounds
  cudaMemcpy2D(rows, pitch, host, 16, 16, 5, cudaMemcpyHostToDevice); //~ out-of-bounds
  cudaMemcpy(host, freed, 4, cudaMemcpyDefault); //~ use-after-free
  cudaMemcpy(unset, host, 4, cudaMemcpyHostToDevice); //~ null-pointer
  cudaMemset(host, 0, 4); //~ wild-pointer
  cudaMemcpy(host, values, 4, cudaMemcpyHostToDevice); //~ api-error
  cudaFree(values);
  cudaFree(rows);
}
