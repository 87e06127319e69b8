// The fuzzers damage what nvcc makes of this. It has one of each kind of type, scope and call.
enum Shade { LIGHT, DARK = -3 };
struct Base { short id; };
struct Node : Base {
    Node *next;
    unsigned mark : 3;
    union { float weight; char letters[2][2]; };
    Shade shade;
};
typedef const volatile int Count;

__constant__ int steps[3] = {1, 2, 3};
__device__ int total;

__device__ __forceinline__ int twice(int value) { return 2 * value; }
__device__ int depth(const Node &node) { return node.next ? 1 + depth(*node.next) : 0; }
__device__ int (*measure)(const Node &) = depth;

extern "C" __global__ void seed(int *out, Count count) {
    __shared__ int tile[32];
    Node nodes[2] = {};
    nodes[0].next = nodes + 1;
    for (int step = 0; step < 3; step++) tile[threadIdx.x % 32] = twice(steps[step]);
    __syncthreads();
    out[threadIdx.x] = measure(nodes[0]) + tile[count & 31] + total;
}
