// Correct kernels of several shapes. timing.h has the command line.
#include <mma.h>

#include "timing.h"

constexpr int TILE = 16, SPAN = 5, PADDED = TILE + SPAN - 1, WIDTH = 512;
__constant__ float weights[SPAN * SPAN];

// The input has a border, so that it is SPAN - 1 wider and higher than the output.
__global__ void convolve(const float* in, float* out) {
  __shared__ float tile[PADDED][PADDED];
  int left = blockIdx.y * TILE, top = blockIdx.x * TILE;
  for (int y = threadIdx.y; y < PADDED; y += TILE)
    for (int x = threadIdx.x; x < PADDED; x += TILE) tile[y][x] = in[(top + y) * (WIDTH + SPAN - 1) + left + x];
  __syncthreads();
  float sum = 0;
  for (int y = 0; y < SPAN; y++)
    for (int x = 0; x < SPAN; x++) sum += weights[y * SPAN + x] * tile[threadIdx.y + y][threadIdx.x + x];
  out[(top + threadIdx.y) * WIDTH + left + threadIdx.x] = sum;
}

void convolution() {
  int height = 256 * scale, pitch = WIDTH + SPAN - 1;
  auto filter = numbers<float>(SPAN * SPAN, 4), image = numbers<float>((height + SPAN - 1) * pitch, 256);
  std::vector<float> expected(height * WIDTH);
  OnDevice<float> in(image), out(expected.size());
  cudaMemcpyToSymbol(weights, filter.data(), sizeof weights);
  compare([&] { convolve<<<dim3(height / TILE, WIDTH / TILE), dim3(TILE, TILE)>>>(in, out); },
          [&] {
            for (int at = 0; at < height * WIDTH; at++)
              for (int tap = 0; tap < SPAN * SPAN; tap++)
                expected[at] += filter[tap] * image[(at / WIDTH + tap / SPAN) * pitch + at % WIDTH + tap % SPAN];
          });
  must(out.read() == expected, "the convolution is wrong");
}

constexpr int DEGREE = 8;

// Each vertex is queued once, by the thread that gives it its depth.
__global__ void expand(const int* edges, int* depths, int* queue, int* queued, int first, int end, int depth) {
  int index = first + blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= end) return;
  for (int edge = 0; edge < DEGREE; edge++) {
    int next = edges[queue[index] * DEGREE + edge];
    if (atomicCAS(&depths[next], -1, depth) == -1) queue[atomicAdd(queued, 1)] = next;
  }
}

void search() {
  int vertices = 32768 * scale;
  auto graph = numbers<int>(vertices * DEGREE, vertices);
  std::vector<int> expected(vertices, -1), order = {0};
  OnDevice<int> edges(graph), depths(vertices), queue(vertices), queued(1);
  compare(
      [&] {
        int first = 0, end = 1;
        depths.fill(-1), cudaMemset(depths, 0, sizeof(int)), cudaMemset(queue, 0, sizeof(int));
        cudaMemcpy(queued, &end, sizeof end, cudaMemcpyHostToDevice);
        for (int depth = 1; first < end; depth++) {
          expand<<<(end - first + 255) / 256, 256>>>(edges, depths, queue, queued, first, end, depth);
          first = end, end = queued.read()[0];
        }
      },
      [&] {
        expected[0] = 0;
        for (size_t index = 0; index < order.size(); index++)
          for (int edge = 0; edge < DEGREE; edge++) {
            int next = graph[order[index] * DEGREE + edge];
            if (expected[next] == -1) expected[next] = expected[order[index]] + 1, order.push_back(next);
          }
      });
  must(depths.read() == expected, "the depths are wrong");
}

constexpr unsigned EMPTY = ~0u;
__host__ __device__ unsigned home(unsigned key, unsigned slots) { return key * 2654435761u % slots; }

__global__ void insert(unsigned* table, unsigned slots, const unsigned* keys) {
  unsigned key = keys[blockIdx.x * blockDim.x + threadIdx.x];
  for (unsigned slot = home(key, slots);; slot = (slot + 1) % slots) {
    unsigned found = atomicCAS(&table[slot], EMPTY, key);
    if (found == EMPTY || found == key) return;
  }
}

// The slot that holds a key, or else the empty one where it would go.
__host__ __device__ unsigned probe(const unsigned* table, unsigned slots, unsigned key) {
  unsigned slot = home(key, slots);
  while (table[slot] != EMPTY && table[slot] != key) slot = (slot + 1) % slots;
  return slot;
}

__global__ void contains(const unsigned* table, unsigned slots, const unsigned* keys, char* answers) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  answers[index] = table[probe(table, slots, keys[index])] != EMPTY;
}

void hashing() {
  unsigned count = 65536 * scale, slots = 2 * count + 1;
  auto stored = numbers<unsigned>(count, 4 * count), asked = numbers<unsigned>(count, 4 * count);
  std::vector<unsigned> own(slots, EMPTY);
  std::vector<char> expected(count);
  OnDevice<unsigned> table(slots), keys(stored), questions(asked);
  OnDevice<char> answers(count);
  compare(
      [&] {
        table.fill(-1);
        insert<<<count / 256, 256>>>(table, slots, keys);
        contains<<<count / 256, 256>>>(table, slots, questions, answers);
      },
      [&] {
        for (unsigned key : stored) own[probe(own.data(), slots, key)] = key;
        for (unsigned index = 0; index < count; index++) expected[index] = own[probe(own.data(), slots, asked[index])] != EMPTY;
      });
  must(answers.read() == expected, "the table is wrong");
}

constexpr int SIDE = 256;

// A warp for each tile of the result. `b` is square.
__global__ void multiply(const half* a, const half* b, float* c) {
  namespace wmma = nvcuda::wmma;
  int row = blockIdx.x * TILE, column = (blockIdx.y * blockDim.y + threadIdx.y) * TILE;
  wmma::fragment<wmma::matrix_a, TILE, TILE, TILE, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, TILE, TILE, TILE, half, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, TILE, TILE, TILE, float> sum;
  wmma::fill_fragment(sum, 0);
  for (int k = 0; k < SIDE; k += TILE) {
    wmma::load_matrix_sync(left, a + row * SIDE + k, SIDE);
    wmma::load_matrix_sync(right, b + k * SIDE + column, SIDE);
    wmma::mma_sync(sum, left, right, sum);
  }
  wmma::store_matrix_sync(c + row * SIDE + column, sum, SIDE, wmma::mem_row_major);
}

void tensor() {
  int rows = 64 * scale;
  auto left = numbers<float>(rows * SIDE, 8), right = numbers<float>(SIDE * SIDE, 8);
  std::vector<float> expected(rows * SIDE);
  OnDevice<half> a(std::vector<half>(left.begin(), left.end())), b(std::vector<half>(right.begin(), right.end()));
  OnDevice<float> c(expected.size());
  compare([&] { multiply<<<dim3(rows / TILE, SIDE / TILE / 4), dim3(32, 4)>>>(a, b, c); },
          [&] {
            for (int at = 0; at < rows * SIDE; at++)
              for (int x = 0; x < SIDE; x++) expected[at / SIDE * SIDE + x] += left[at] * right[at % SIDE * SIDE + x];
          });
  must(c.read() == expected, "the product is wrong");
}

__global__ void touch(int* value) { *value = 1; }

// For the time that a program takes to start: the least use of CUDA, and none.
void trivial() {
  OnDevice<int> value(1);
  touch<<<1, 1>>>(value);
  must(value.read()[0] == 1, "the kernel did not run");
}

int main(int count, char** words) {
  return run(count, words, {{"convolution", convolution}, {"search", search}, {"hashing", hashing}, {"tensor", tensor},
                            {"trivial", trivial}, {"nothing", [] {}}});
}
