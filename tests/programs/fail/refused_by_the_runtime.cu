// Makes calls that the runtime turns down before any driver sees them. Wrong: none of them does anything.
int main() {
  int host[8] = {}, *device;
  cudaSetDevice(77); //~ api-error
  cudaMalloc(&device, sizeof host);
  cudaMemcpy(device, host, sizeof host, cudaMemcpyKind(9)); //~ api-error
  cudaMemcpy2D(device, 4, host, 16, 16, 2, cudaMemcpyHostToDevice); //~ api-error
  cudaMemcpyToSymbol(host, host, sizeof host); //~ api-error
  cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
  cudaFree(device);
}
