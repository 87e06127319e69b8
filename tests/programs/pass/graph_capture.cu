// Captures over two streams, replays, and updates the executable from a second capture.
// nvcc: -O2
#include <cassert>
#include <initializer_list>

#define CHECK(call) assert((call) == cudaSuccess)
constexpr int N = 64;

__global__ void add(int *to, const int *from, int amount) { to[threadIdx.x] = from[threadIdx.x] + amount; }
__global__ void sum(int *to, const int *a, const int *b) { to[threadIdx.x] += a[threadIdx.x] + b[threadIdx.x]; }

int *input, *left, *right, *total, *host, calls;
cudaStream_t first, second;
cudaEvent_t forked, joined;

cudaGraph_t capture(int amount) {
    int *scratch;
    CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    CHECK(cudaMemcpyAsync(input, host, N * sizeof(int), cudaMemcpyHostToDevice, first));
    CHECK(cudaEventRecord(forked, first));
    CHECK(cudaStreamWaitEvent(second, forked));
    add<<<1, N, 0, second>>>(right, input, amount);
    CHECK(cudaEventRecord(joined, second));
    CHECK(cudaMallocAsync(&scratch, N * sizeof(int), first));
    add<<<1, N, 0, first>>>(scratch, input, 0);
    add<<<1, N, 0, first>>>(left, scratch, 1);
    CHECK(cudaFreeAsync(scratch, first));
    CHECK(cudaMemsetAsync(total, 0, N * sizeof(int), first));
    CHECK(cudaStreamWaitEvent(first, joined));
    sum<<<1, N, 0, first>>>(total, left, right);
    CHECK(cudaMemcpyAsync(host, total, N * sizeof(int), cudaMemcpyDeviceToHost, first));
    CHECK(cudaLaunchHostFunc(first, [](void *count) { ++*static_cast<int *>(count); }, &calls));

    cudaStreamCaptureStatus status;
    CHECK(cudaStreamIsCapturing(second, &status));
    assert(status == cudaStreamCaptureStatusActive);
    cudaGraph_t graph;
    CHECK(cudaStreamEndCapture(first, &graph));
    return graph;
}

int main() {
    for (int **array : {&input, &left, &right, &total}) CHECK(cudaMalloc(array, N * sizeof(int)));
    CHECK(cudaMallocHost(&host, N * sizeof(int)));
    for (cudaStream_t *stream : {&first, &second}) CHECK(cudaStreamCreate(stream));
    for (cudaEvent_t *event : {&forked, &joined}) CHECK(cudaEventCreate(event));

    cudaGraph_t graph = capture(10), other = capture(100);
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));
    for (int i = 0; i < N; i++) host[i] = i;
    assert(calls == 0);

    // Launches of one executable are in order, even on two streams.
    CHECK(cudaGraphLaunch(executable, first));
    CHECK(cudaGraphLaunch(executable, second));
    CHECK(cudaDeviceSynchronize());
    assert(calls == 2 && host[5] == 2 * (2 * 5 + 11) + 11);

    cudaGraphExecUpdateResultInfo result;
    CHECK(cudaGraphExecUpdate(executable, other, &result));
    host[5] = 0;
    CHECK(cudaGraphLaunch(executable, 0));
    CHECK(cudaStreamSynchronize(0));
    assert(host[5] == 101);

    // A graph of another shape is refused, and that is no mistake.
    CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal));
    add<<<1, N, 0, cudaStreamPerThread>>>(left, left, 1);
    CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    assert(cudaGraphExecUpdate(executable, graph, &result) == cudaErrorGraphExecUpdateFailure);
    assert(result.result == cudaGraphExecUpdateErrorTopologyChanged);
    for (int *array : {input, left, right, total}) CHECK(cudaFree(array));
}
