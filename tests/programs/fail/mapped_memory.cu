// A buffer that grows by mapping more memory behind it, used by batched copies and stream memory operations; and
// questions about managed memory.
// nvcc: -O2
#include <cassert>
#include <cuda.h>
#include <cuda_runtime.h>

template <class Entry> Entry *find(const char *name) {
    void *entry;
    assert(!cudaGetDriverEntryPointByVersion(name, &entry, 13000, cudaEnableDefault));
    return reinterpret_cast<Entry *>(entry);
}
#define DRIVER(name, ...) assert(!find<decltype(name)>(#name)(__VA_ARGS__))

__global__ void move(int *data, size_t from, size_t to) { data[to] = data[from] + 1; }
__global__ void beyond(int *data, size_t index) { data[index] = 0; } //~ out-of-bounds

void advise() {
    char *managed;
    cudaMallocManaged(&managed, 8192);
    auto ask = [&](cudaMemRangeAttribute attribute, size_t size) {
        int value;
        assert(!cudaMemRangeGetAttribute(&value, sizeof value, attribute, managed, size));
        return value;
    };
    assert(!cudaMemAdvise(managed, 4096, cudaMemAdviseSetReadMostly, {cudaMemLocationTypeDevice, 0}));
    assert(!cudaMemPrefetchAsync(managed, 8192, {cudaMemLocationTypeHost}, 0));
    assert(ask(cudaMemRangeAttributeReadMostly, 4096) == 1 && ask(cudaMemRangeAttributeReadMostly, 8192) == 0);
    assert(ask(cudaMemRangeAttributeLastPrefetchLocation, 8192) == cudaCpuDeviceId);
    cudaFree(managed);
}

int main() {
    advise();
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t granule;
    CUdeviceptr start;
    DRIVER(cuMemGetAllocationGranularity, &granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    DRIVER(cuMemAddressReserve, &start, 4 * granule, 0, 0, 0);
    auto grow = [&](size_t offset) {
        CUmemGenericAllocationHandle memory;
        DRIVER(cuMemCreate, &memory, granule, &properties, 0);
        DRIVER(cuMemMap, start + offset, granule, 0, memory, 0);
        DRIVER(cuMemRelease, memory);
        DRIVER(cuMemSetAccess, start + offset, granule, &access, 1);
    };
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaStreamAttrValue policy = {};
    policy.syncPolicy = cudaSyncPolicyYield;
    assert(!cudaStreamSetAttribute(stream, cudaStreamAttributeSynchronizationPolicy, &policy));
    policy = {};
    assert(!cudaStreamGetAttribute(stream, cudaStreamAttributeSynchronizationPolicy, &policy));
    assert(policy.syncPolicy == cudaSyncPolicyYield);

    int *data = reinterpret_cast<int *>(start), out[2];
    size_t count = granule / sizeof(int);
    grow(0);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
    DRIVER(cuStreamWriteValue32, stream, start, 41, 0);
    assert(!cudaStreamEndCapture(stream, &graph) && !cudaGraphInstantiate(&executable, graph));
    assert(!cudaGraphLaunch(executable, stream));
    DRIVER(cuStreamWaitValue32, stream, start, 40, CU_STREAM_WAIT_VALUE_GEQ);
    grow(granule);
    move<<<1, 1, 0, stream>>>(data, 0, count);

    void *targets[] = {out, out + 1}, *sources[] = {data, data + count};
    size_t sizes[] = {sizeof(int), sizeof(int)}, first = 0;
    cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
    assert(!cudaMemcpyBatchAsync(targets, sources, sizes, 2, &attributes, &first, 1, stream));
    assert(!cudaStreamSynchronize(stream) && out[0] == 41 && out[1] == 42);

    cudaMalloc(&targets[1], 2);
    cudaMemcpyBatchAsync(targets, sources, sizes, 2, &attributes, &first, 1, stream); //~ out-of-bounds
    cudaFree(targets[1]);

    beyond<<<1, 1>>>(data, 2 * count);
    cudaDeviceSynchronize();
    DRIVER(cuMemUnmap, start, 2 * granule);
    DRIVER(cuMemAddressFree, start, 4 * granule);
}
