// Mistakes in captured work, and calls that break a capture.
// nvcc: -O2
#include <cassert>
#include <initializer_list>

__global__ void overrun(int *data) { data[threadIdx.x] = 1; } //~ out-of-bounds
__global__ void decide(int *to, const int *from) { if (*from) *to = 1; } //~ uninitialized
__global__ void store(int *data, int value) { *data = value; } //~ stream-race (cpu)
__global__ void late(int *data) { *data = 1; } //~ use-after-free (cpu)

cudaStream_t first, second;
cudaEvent_t event;

void follow(cudaStream_t stream, cudaStream_t leader) {
    cudaEventRecord(event, leader);
    cudaStreamWaitEvent(stream, event);
}

template <class Work> cudaGraphExec_t capture(Work work) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    work();
    assert(!cudaStreamEndCapture(first, &graph) && !cudaGraphInstantiate(&executable, graph));
    return executable;
}

void run(cudaGraphExec_t executable) { assert(!cudaGraphLaunch(executable, first) && !cudaStreamSynchronize(first)); }

int main() {
    int *data, *unset, *gone, *more;
    for (int **array : {&data, &unset, &gone}) cudaMalloc(array, 8 * sizeof(int));
    for (cudaStream_t *stream : {&first, &second}) cudaStreamCreate(stream);
    cudaEventCreate(&event);

    run(capture([&] { decide<<<1, 1, 0, first>>>(data, unset); }));
    run(capture([&] { overrun<<<1, 9, 0, first>>>(data); }));
    run(capture([&] {
        follow(second, first);
        store<<<1, 1, 0, first>>>(data, 1);
        store<<<1, 1, 0, second>>>(data, 2);
        follow(first, second);
    }));
    cudaGraphExec_t stale = capture([&] { late<<<1, 1, 0, first>>>(gone); });
    cudaFree(gone);
    run(stale);

    // What fails because the capture is broken is not reported again.
    cudaGraph_t graph;
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    assert(cudaMalloc(&more, 4) == cudaErrorStreamCaptureUnsupported); //~ api-error
    assert(cudaMemsetAsync(data, 0, 4, first) == cudaErrorStreamCaptureInvalidated);
    assert(cudaStreamEndCapture(first, &graph) == cudaErrorStreamCaptureInvalidated && !graph);

    cudaStreamBeginCapture(first, cudaStreamCaptureModeRelaxed);
    assert(!cudaMalloc(&more, 4));
    assert(cudaStreamSynchronize(first) == cudaErrorStreamCaptureUnsupported); //~ api-error
    cudaStreamEndCapture(first, &graph);

    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    assert(cudaMemset(data, 0, 4) == cudaErrorStreamCaptureImplicit); //~ api-error
    cudaStreamEndCapture(first, &graph);

    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    follow(second, first);
    cudaMemsetAsync(data, 0, 4, second);
    assert(cudaStreamEndCapture(first, &graph) == cudaErrorStreamCaptureUnjoined); //~ api-error
    for (int *array : {data, unset, more}) cudaFree(array);
}
