// A child works on its parent's memory, which it gets through an IPC handle, a pool and a file descriptor.
// nvcc: -O2
#include <cassert>
#include <cstring>
#include <cuda.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

template <class Entry> Entry *find(const char *name) {
  void *entry;
  assert(!cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault));
  return reinterpret_cast<Entry *>(entry);
}
#define DRIVER(name, ...) assert(!find<decltype(name)>(#name)(__VA_ARGS__))
#define OK(call) assert((call) == cudaSuccess)
constexpr int N = 100, BYTES = N * sizeof(int);
constexpr size_t GRANULE = 2 << 20;

__global__ void count_from(int *out, int first) { out[threadIdx.x] = first + threadIdx.x; }
__global__ void twice_if_positive(int *out, const int *in) {
  if (in[threadIdx.x] >= 0) out[threadIdx.x] = 2 * in[threadIdx.x];
}

struct Offer {
  cudaIpcMemHandle_t input, output;
  cudaIpcEventHandle_t ready;
  cudaMemPoolPtrExportData pooled, of_other_pool;
};

// An offer with two descriptors, as it goes through a socket.
struct Letter {
  Offer offer;
  alignas(cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
  iovec content = {&offer, sizeof offer};
  msghdr header = {nullptr, 0, &content, 1, control, sizeof control, 0};
  int *descriptors() { return reinterpret_cast<int *>(CMSG_DATA(CMSG_FIRSTHDR(&header))); }
};

int *map(CUmemGenericAllocationHandle memory) {
  CUdeviceptr start;
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  DRIVER(cuMemAddressReserve, &start, GRANULE, 0, 0, 0);
  DRIVER(cuMemMap, start, GRANULE, 0, memory, 0);
  DRIVER(cuMemSetAccess, start, GRANULE, &access, 1);
  return reinterpret_cast<int *>(start);
}

int last_of(const int *data) {
  int all[N];
  OK(cudaMemcpy(all, data, BYTES, cudaMemcpyDeviceToHost));
  return all[N - 1];
}

void child(int socket) {
  Letter letter = {};
  assert(recvmsg(socket, &letter.header, 0) == sizeof(Offer));
  int *input, *again, *output, *pooled;
  cudaEvent_t ready;
  OK(cudaIpcOpenMemHandle((void **)&input, letter.offer.input, cudaIpcMemLazyEnablePeerAccess));
  OK(cudaIpcOpenMemHandle((void **)&again, letter.offer.input, cudaIpcMemLazyEnablePeerAccess));
  assert(again == input);
  OK(cudaIpcCloseMemHandle(again));
  OK(cudaIpcOpenMemHandle((void **)&output, letter.offer.output, cudaIpcMemLazyEnablePeerAccess));
  OK(cudaIpcOpenEventHandle(&ready, letter.offer.ready));

  cudaMemPool_t pool;
  CUmemGenericAllocationHandle memory;
  auto descriptor = [&](int index) { return reinterpret_cast<void *>(long(letter.descriptors()[index])); };
  OK(cudaMemPoolImportFromShareableHandle(&pool, descriptor(0), cudaMemHandleTypePosixFileDescriptor, 0));
  assert(cudaMemPoolImportPointer((void **)&pooled, pool, &letter.offer.of_other_pool) == cudaErrorInvalidValue);
  OK(cudaMemPoolImportPointer((void **)&pooled, pool, &letter.offer.pooled));
  DRIVER(cuMemImportFromShareableHandle, &memory, descriptor(1), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  close(letter.descriptors()[1]);
  int *mapped = map(memory), *alias = map(memory);

  OK(cudaStreamWaitEvent(0, ready));
  twice_if_positive<<<1, N>>>(pooled, input);
  twice_if_positive<<<1, N>>>(mapped, pooled);
  twice_if_positive<<<1, N>>>(output, alias);
  OK(cudaFreeAsync(pooled, 0));
  OK(cudaDeviceSynchronize());
  for (int *opened : {input, output}) OK(cudaIpcCloseMemHandle(opened));
  OK(cudaMemPoolDestroy(pool));
}

void parent(int socket) {
  Letter letter = {};
  *CMSG_FIRSTHDR(&letter.header) = {CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  int *input, *output, *pooled, *unrelated, status;
  cudaEvent_t ready;
  OK(cudaMalloc(&input, BYTES));
  OK(cudaMalloc(&output, 1 << 20));
  count_from<<<1, N>>>(input, 1);
  OK(cudaIpcGetMemHandle(&letter.offer.input, input));
  OK(cudaIpcGetMemHandle(&letter.offer.output, output));

  cudaMemPool_t pool;
  cudaMemPoolProps wanted = {cudaMemAllocationTypePinned, cudaMemHandleTypePosixFileDescriptor, {cudaMemLocationTypeDevice}};
  OK(cudaMemPoolCreate(&pool, &wanted));
  OK(cudaMallocFromPoolAsync(&unrelated, BYTES, pool, 0));
  OK(cudaMemPoolExportToShareableHandle(letter.descriptors(), pool, wanted.handleTypes, 0));
  OK(cudaMemPoolExportPointer(&letter.offer.of_other_pool, unrelated));
  OK(cudaMemPoolCreate(&pool, &wanted));
  OK(cudaMallocFromPoolAsync(&pooled, BYTES, pool, 0));
  OK(cudaMemPoolExportToShareableHandle(letter.descriptors(), pool, wanted.handleTypes, 0));
  OK(cudaMemPoolExportPointer(&letter.offer.pooled, pooled));

  CUmemGenericAllocationHandle memory;
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, {CU_MEM_LOCATION_TYPE_DEVICE}};
  DRIVER(cuMemCreate, &memory, GRANULE, &properties, 0);
  DRIVER(cuMemExportToShareableHandle, letter.descriptors() + 1, memory, properties.requestedHandleTypes, 0);

  OK(cudaEventCreateWithFlags(&ready, cudaEventInterprocess | cudaEventDisableTiming));
  OK(cudaIpcGetEventHandle(&letter.offer.ready, ready));
  OK(cudaEventRecord(ready));
  assert(sendmsg(socket, &letter.header, 0) == sizeof(Offer) && wait(&status) > 0 && status == 0);

  twice_if_positive<<<1, N>>>(output, output);
  assert(last_of(pooled) == 2 * N && last_of(map(memory)) == 4 * N && last_of(output) == 16 * N);
  for (int *data : {input, output, pooled, unrelated}) OK(cudaFree(data));
}

int main() {
  int sockets[2];
  assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
  bool is_parent = fork();
  close(sockets[is_parent]);
  (is_parent ? parent : child)(sockets[!is_parent]);
}
