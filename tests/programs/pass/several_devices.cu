// What each device has of its own, and every way for data to cross from one to another.
// nvcc: -O2
// warpgrind: --devices 3
#include <cassert>
#include <cstring>
#include <thread>

#define OK(call) assert((call) == cudaSuccess)
constexpr int N = 256, BYTES = N * sizeof(int);

__device__ int own = 7;
__managed__ int common = 100;

__global__ void count_from(int *out, int first) { out[threadIdx.x] = first + threadIdx.x; }
__global__ void bump() { own += 1, common += 1; }
__global__ void twice_if_positive(int *out, const int *in) {
  if (in[threadIdx.x] >= 0) out[threadIdx.x] = 2 * in[threadIdx.x];
}
__global__ void try_heap(size_t size, bool *fits) {
  void *block = malloc(size);
  *fits = block;
  free(block);
}

int current() {
  int device;
  OK(cudaGetDevice(&device));
  return device;
}

int *allocate_on(int device) {
  int *data;
  cudaPointerAttributes attributes;
  OK(cudaSetDevice(device));
  OK(cudaMalloc(&data, BYTES));
  OK(cudaPointerGetAttributes(&attributes, data));
  assert(attributes.device == device);
  return data;
}

int last_of(const int *data) {
  int all[N];
  OK(cudaMemcpy(all, data, BYTES, cudaMemcpyDefault));
  return all[N - 1];
}

void identities() {
  int count, found, can;
  OK(cudaGetDeviceCount(&count));
  assert(count == 3);
  cudaDeviceProp first, last;
  OK(cudaGetDeviceProperties(&first, 0));
  OK(cudaGetDeviceProperties(&last, 2));
  assert(memcmp(&first.uuid, &last.uuid, sizeof last.uuid) && first.pciBusID != last.pciBusID);
  char bus[32];
  OK(cudaDeviceGetPCIBusId(bus, sizeof bus, 2));
  OK(cudaDeviceGetByPCIBusId(&found, bus));
  assert(found == 2);
  OK(cudaDeviceCanAccessPeer(&can, 0, 2));
  assert(can);
  OK(cudaDeviceCanAccessPeer(&can, 2, 2));
  assert(!can);
  OK(cudaSetDevice(2));
  std::thread([] { assert(current() == 0), cudaSetDevice(1); }).join();
  assert(current() == 2);
}

void state_of_each() {
  bool *fits;
  OK(cudaMallocHost(&fits, 2));
  OK(cudaSetDevice(1));
  OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
  for (int device : {0, 1}) {
    OK(cudaSetDevice(device));
    try_heap<<<1, 1>>>(16 << 20, fits + device);
    for (int turn = 0; turn <= device; turn++) bump<<<1, 1>>>();
    int value;
    OK(cudaMemcpyFromSymbol(&value, own, sizeof value));
    assert(value == 8 + device && fits[device] == device);
  }
  assert(common == 103);
  OK(cudaFreeHost(fits));
}

// No peer access is on, and the device that is current is often neither side of a copy.
void copies() {
  int *a = allocate_on(0), *b = allocate_on(1), *c = allocate_on(1), *d = allocate_on(2);
  cudaStream_t first, second;
  cudaEvent_t filled;
  OK(cudaSetDevice(0));
  OK(cudaStreamCreate(&first));
  OK(cudaEventCreate(&filled));
  count_from<<<1, N, 0, first>>>(a, 1);
  OK(cudaEventRecord(filled, first));
  OK(cudaSetDevice(1));
  OK(cudaStreamCreate(&second));
  OK(cudaStreamWaitEvent(second, filled));
  OK(cudaMemcpyPeerAsync(b, 1, a, 0, BYTES, second));
  twice_if_positive<<<1, N, 0, second>>>(b, b);
  OK(cudaSetDevice(0));
  OK(cudaMemcpyAsync(c, b, BYTES, cudaMemcpyDeviceToDevice, second));
  OK(cudaMemcpyPeer(d, 2, c, 1, BYTES));
  for (int device : {1, 2}) {
    OK(cudaSetDevice(device));
    twice_if_positive<<<1, N>>>(device == 1 ? c : d, device == 1 ? c : d);
    OK(cudaDeviceSynchronize());
  }
  OK(cudaSetDevice(0));
  assert(last_of(c) == 4 * N && last_of(d) == 4 * N);

  // One graph with a kernel on each of two devices.
  cudaEvent_t done;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeRelaxed));
  count_from<<<1, N, 0, first>>>(a, 11);
  OK(cudaEventRecord(filled, first));
  OK(cudaSetDevice(1));
  OK(cudaEventCreate(&done));
  OK(cudaStreamWaitEvent(second, filled));
  OK(cudaMemcpyAsync(b, a, BYTES, cudaMemcpyDefault, second));
  twice_if_positive<<<1, N, 0, second>>>(b, b);
  OK(cudaEventRecord(done, second));
  OK(cudaStreamWaitEvent(first, done));
  OK(cudaStreamEndCapture(first, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphLaunch(executable, first));
  OK(cudaStreamSynchronize(first));
  assert(last_of(b) == 2 * (N + 10));
  for (int *data : {a, b, c, d}) OK(cudaFree(data));
}

void peers_and_pools() {
  int *theirs = allocate_on(1), *pooled;
  cudaMemPool_t pool;
  cudaMemAccessFlags flags;
  cudaMemAccessDesc grant = {{cudaMemLocationTypeDevice, 2}, cudaMemAccessFlagsProtReadWrite};
  OK(cudaMallocAsync(&pooled, BYTES, 0));
  OK(cudaSetDevice(0));
  OK(cudaDeviceEnablePeerAccess(1, 0));
  assert(cudaDeviceEnablePeerAccess(1, 0) == cudaErrorPeerAccessAlreadyEnabled && cudaGetLastError());
  count_from<<<1, N>>>(theirs, 5);
  OK(cudaDeviceSynchronize());
  OK(cudaDeviceDisablePeerAccess(1));
  OK(cudaSetDevice(1));
  twice_if_positive<<<1, N>>>(pooled, theirs);
  OK(cudaDeviceSynchronize());

  OK(cudaDeviceGetDefaultMemPool(&pool, 1));
  OK(cudaMemPoolGetAccess(&flags, pool, &grant.location));
  assert(flags == cudaMemAccessFlagsProtNone);
  OK(cudaMemPoolSetAccess(pool, &grant, 1));
  OK(cudaSetDevice(2));
  twice_if_positive<<<1, N>>>(pooled, pooled);
  assert(last_of(pooled) == 4 * (N + 4));
  OK(cudaFreeAsync(pooled, 0));
  OK(cudaFree(theirs));
}

void reset_of_one() {
  int *kept = allocate_on(0), value;
  count_from<<<1, N>>>(kept, 1);
  allocate_on(1);
  OK(cudaDeviceReset());
  OK(cudaMemcpyFromSymbol(&value, own, sizeof value));
  assert(current() == 1 && value == 7);
  OK(cudaSetDevice(0));
  bump<<<1, 1>>>();
  OK(cudaMemcpyFromSymbol(&value, own, sizeof value));
  assert(value == 9 && last_of(kept) == N);
  OK(cudaFree(kept));
}

int main() {
  identities();
  state_of_each();
  copies();
  peers_and_pools();
  reset_of_one();
}
