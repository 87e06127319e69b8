// Builds, questions and changes a graph by hand.
// nvcc: -O2
// engines: cpu
#include <unistd.h>

#include <cassert>

#define CHECK(call) assert((call) == cudaSuccess)
constexpr int N = 32, BYTES = N * sizeof(int);

__device__ int table[N];
__global__ void add(int *data, int amount) { data[threadIdx.x] += amount + table[threadIdx.x]; }
void count(void *counter) { ++*static_cast<int *>(counter); }

int main() {
    int steps[N] = {1000}, out[N], amount = 1, calls = 0, destructions = 0;
    cudaGraph_t graph, child, clone;
    cudaGraphNode_t allocation, before[2], kernel, inner, nested, copy, call, record, found[8];
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphCreate(&child, 0));

    cudaMemAllocNodeParams memory = {};
    memory.poolProps.allocType = cudaMemAllocationTypePinned;
    memory.poolProps.location.type = cudaMemLocationTypeDevice;
    memory.bytesize = BYTES;
    CHECK(cudaGraphAddMemAllocNode(&allocation, graph, nullptr, 0, &memory));
    int *data = static_cast<int *>(memory.dptr);
    cudaMemsetParams fill = {data, 0, 7, sizeof(int), N, 1};
    CHECK(cudaGraphAddMemsetNode(&before[0], graph, &allocation, 1, &fill));
    CHECK(cudaGraphAddMemcpyNodeToSymbol(&before[1], graph, nullptr, 0, table, steps, BYTES, 0, cudaMemcpyHostToDevice));

    // The copy is made first, and gets its dependency last.
    CHECK(cudaGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, out, data, BYTES, cudaMemcpyDeviceToHost));
    void *arguments[] = {&data, &amount};
    cudaKernelNodeParams launch = {(void *)add, dim3(1), dim3(N), 0, arguments, nullptr};
    CHECK(cudaGraphAddKernelNode(&kernel, graph, before, 2, &launch));
    amount = 20;
    cudaGraphNodeParams generic = {cudaGraphNodeTypeKernel};
    generic.kernel = {(void *)add, dim3(1), dim3(N), 0, arguments, nullptr};
    CHECK(cudaGraphAddNode(&inner, child, nullptr, nullptr, 0, &generic));
    CHECK(cudaGraphAddChildGraphNode(&nested, graph, &kernel, 1, child));
    CHECK(cudaGraphAddDependencies(graph, &nested, &copy, nullptr, 1));
    cudaHostNodeParams function = {count, &calls};
    CHECK(cudaGraphAddHostNode(&call, graph, &copy, 1, &function));
    cudaEvent_t done;
    CHECK(cudaEventCreate(&done));
    CHECK(cudaGraphAddEventRecordNode(&record, graph, &call, 1, done));

    cudaUserObject_t object;
    CHECK(cudaUserObjectCreate(&object, &destructions, count, 1, cudaUserObjectNoDestructorSync));
    CHECK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));

    size_t size = 8;
    CHECK(cudaGraphGetRootNodes(graph, found, &size));
    assert(size == 2 && (found[0] == allocation || found[1] == allocation));
    CHECK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &size));
    assert(size == 7);
    CHECK(cudaGraphNodeGetDependentNodes(kernel, found, nullptr, &size));
    assert(size == 1 && found[0] == nested);
    cudaMemcpy3DParms described;
    CHECK(cudaGraphMemcpyNodeGetParams(copy, &described));
    assert(described.dstPtr.ptr == out && described.extent.width == BYTES && described.kind == cudaMemcpyDeviceToHost);
    CHECK(cudaGraphClone(&clone, child));
    CHECK(cudaGraphNodeFindInClone(found, inner, clone));
    CHECK(cudaGraphKernelNodeGetParams(found[0], &launch));
    assert(launch.func == (void *)add && *static_cast<int *>(launch.kernelParams[1]) == 20);

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    auto run = [&] {
        CHECK(cudaGraphLaunch(executable, 0));
        CHECK(cudaEventSynchronize(done));
        CHECK(cudaFree(data));
        return out[0];
    };
    assert(run() == 2028 && out[1] == 28);
    CHECK(cudaGraphExecKernelNodeSetParams(executable, kernel, &launch));
    assert(run() == 2047);
    CHECK(cudaGraphNodeSetEnabled(executable, kernel, 0));
    assert(run() == 1027 && calls == 3);

    CHECK(cudaGraphDestroy(graph));
    assert(destructions == 0);
    CHECK(cudaGraphExecDestroy(executable));
    // NVIDIA's driver runs the destructor a little later, on a thread of its own.
    for (int tries = 0; tries < 1000 && *(volatile int *)&destructions == 0; tries++) usleep(1000);
    assert(destructions == 1);
}
