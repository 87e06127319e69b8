// Launches that the driver refuses, in a program that never asks.
__global__ void __launch_bounds__(128) touch() {}

int main() {
  const int n = 100;
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  touch<<<1, 128, 0, stream>>>();
  touch<<<n / 128, 128>>>(); //~ api-error
  touch<<<1, 256>>>(); //~ api-error
  touch<<<1, 128, 64 << 10>>>(); //~ api-error
  cudaStreamDestroy(stream);
}
