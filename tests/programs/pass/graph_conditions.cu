// Branches, switches and nested loops whose conditions kernels set. Their bodies are captured.
// nvcc: -O2
#include <cassert>

#define OK(call) assert((call) == cudaSuccess)
using Condition = cudaGraphConditionalHandle;

__global__ void append(long *log, int digit) { *log = 10 * *log + digit; }
__global__ void decide(Condition condition, const int *value) { cudaGraphSetConditional(condition, *value); }
__global__ void count_down(Condition condition, int *left) { cudaGraphSetConditional(condition, --*left > 0); }

cudaStream_t stream;

Condition condition_in(cudaGraph_t graph, unsigned first = 0, unsigned flags = 0) {
  Condition condition;
  OK(cudaGraphConditionalHandleCreate(&condition, graph, first, flags));
  return condition;
}

template <class Work> void capture(cudaGraph_t graph, Work work) {
  OK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  work();
  OK(cudaStreamEndCapture(stream, &graph));
}

// Adds a node to the capture that is under way, and gives its bodies.
cudaGraph_t *add(Condition condition, cudaGraphConditionalNodeType type, unsigned bodies) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  const cudaGraphNode_t *before;
  size_t count;
  OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &before, nullptr, &count));
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  parameters.conditional = {condition, type, bodies};
  OK(cudaGraphAddNode(&node, graph, before, nullptr, count, &parameters));
  OK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
  return parameters.conditional.phGraph_out;
}

int main() {
  long *log;
  int *numbers;
  cudaGraph_t graph, *sides, *cases, *loop, *inner;
  OK(cudaMalloc(&log, sizeof *log));
  OK(cudaMalloc(&numbers, 2 * sizeof(int)));
  OK(cudaStreamCreate(&stream));
  OK(cudaGraphCreate(&graph, 0));
  capture(graph, [&] {
    Condition side = condition_in(graph), which = condition_in(graph);
    OK(cudaMemsetAsync(log, 0, sizeof *log, stream));
    decide<<<1, 1, 0, stream>>>(side, numbers);
    decide<<<1, 1, 0, stream>>>(which, numbers);
    sides = add(side, cudaGraphCondTypeIf, 2);
    cases = add(which, cudaGraphCondTypeSwitch, 2);
  });
  for (int body : {0, 1}) {
    capture(sides[body], [&] { append<<<1, 1, 0, stream>>>(log, 1 + body); });
    capture(cases[body], [&] { append<<<1, 1, 0, stream>>>(log, 3 + body); });
  }
  cudaGraph_t repeated;
  OK(cudaGraphCreate(&repeated, 0));
  Condition again = condition_in(repeated, 1, cudaGraphCondAssignDefault);
  capture(repeated, [&] { loop = add(again, cudaGraphCondTypeWhile, 1); });
  capture(*loop, [&] {
    Condition has_more = condition_in(*loop);
    append<<<1, 1, 0, stream>>>(log, 5);
    count_down<<<1, 1, 0, stream>>>(again, numbers + 1);
    decide<<<1, 1, 0, stream>>>(has_more, numbers + 1);
    inner = add(has_more, cudaGraphCondTypeIf, 1);
  });
  capture(*inner, [&] { append<<<1, 1, 0, stream>>>(log, 6); });

  cudaGraphExec_t choices, turns;
  OK(cudaGraphInstantiate(&choices, graph));
  OK(cudaGraphInstantiate(&turns, repeated));
  const long expected[] = {235, 14565, 156565};
  for (int value : {0, 1, 2}) {
    int given[] = {value, value + 1};
    long found;
    OK(cudaMemcpy(numbers, given, sizeof given, cudaMemcpyHostToDevice));
    OK(cudaGraphLaunch(choices, stream));
    OK(cudaGraphLaunch(turns, stream));
    OK(cudaMemcpy(&found, log, sizeof found, cudaMemcpyDeviceToHost));
    assert(found == expected[value]);
  }
  OK(cudaFree(log));
  OK(cudaFree(numbers));
}
