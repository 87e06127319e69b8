// nvcc: -O2
// Nodes that are added, read back and changed by hand.
#include <cassert>

__global__ void added(int* out, int value) { out[threadIdx.x] = value; }  //~ out-of-bounds
__global__ void generic(int* out, int value) { out[threadIdx.x] = value; }  //~ out-of-bounds
__global__ void captured(int* out, int value) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = value;
  out[threadIdx.x] = staged[threadIdx.x];  //~ out-of-bounds
}
__global__ void expect(const int* out, int value) { assert(*out == value); }

int main() {
  int *out, value = 1;
  cudaMalloc(&out, 32 * sizeof(int));
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphNode_t first, second, third;
  cudaGraphExec_t runnable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  captured<<<1, 32, 256, stream>>>(out, 7);
  cudaStreamEndCapture(stream, &graph);
  size_t count = 1;
  cudaGraphGetNodes(graph, &first, &count);

  void* arguments[] = {&out, &value};
  cudaKernelNodeParams launch = {(void*)added, dim3(1), dim3(33), 0, arguments, nullptr}, read;
  cudaGraphAddKernelNode(&second, graph, &first, 1, &launch);
  cudaGraphNodeParams any = {cudaGraphNodeTypeKernel};
  any.kernel.func = (void*)generic, any.kernel.kernelParams = arguments;
  any.kernel.gridDim = dim3(1), any.kernel.blockDim = dim3(33);
  cudaGraphAddNode(&third, graph, &second, nullptr, 1, &any);
  cudaGraphInstantiate(&runnable, graph);

  cudaGraphKernelNodeGetParams(first, &read);
  assert(read.func == (void*)captured && read.sharedMemBytes == 256 && *(int*)read.kernelParams[1] == 7);
  read.blockDim.x = 33;
  cudaGraphExecKernelNodeSetParams(runnable, first, &read);
  value = 2, launch.func = (void*)generic;
  cudaGraphExecKernelNodeSetParams(runnable, third, &launch);
  cudaGraphLaunch(runnable, stream);
  expect<<<1, 1, 0, stream>>>(out, 2);

  int seen[33];
  cudaGraphCreate(&graph, 0);
  cudaGraphAddMemcpyNode1D(&first, graph, nullptr, 0, seen, out, sizeof seen, cudaMemcpyDefault);  //~ out-of-bounds
  if (cudaGetLastError() == cudaSuccess && cudaGraphInstantiate(&runnable, graph) == cudaSuccess)
    cudaGraphLaunch(runnable, stream);
  cudaFree(out);
}
