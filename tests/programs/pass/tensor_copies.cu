// nvcc: -gencode=arch=compute_90a,code=sm_90a
// Tensor copies of every rank, mode and swizzle, each compared with a model, through maps from every place. Correct.
#include <string.h>

#include "hopper.cuh"

typedef unsigned short Element;
constexpr int ELEMENTS = 1 << 14, ROOM = 2048, UNTOUCHED = 0xEEEE;

struct Case {
  int rank;
  cuuint64_t sizes[5];
  // In im2col mode, the channels and the pixels.
  cuuint32_t box[5], steps[5];
  int corner[5], swizzle, interleave, fills;
  bool is_im2col;
  int lower[3], upper[3];
  unsigned short offsets[3];
};

#define AT1 "{%3}"
#define AT2 "{%3, %4}"
#define AT3 "{%3, %4, %5}"
#define AT4 "{%3, %4, %5, %6}"
#define AT5 "{%3, %4, %5, %6, %7}"
#define RUN(text)                                                                                                    \
  asm volatile(text ::"r"(offset_of(tile)), "l"(&map), "r"(offset_of(&gate)), "r"(c.corner[0]), "r"(c.corner[1]),     \
               "r"(c.corner[2]), "r"(c.corner[3]), "r"(c.corner[4]), "h"(c.offsets[0]), "h"(c.offsets[1]), "h"(c.offsets[2]) \
               : "memory")
#define LOAD(n, mode, more)                                                                                          \
  if (c.rank == n) RUN("cp.async.bulk.prefetch.tensor." #n "d.L2.global." mode " [%1, " AT##n "]" more ";"            \
                       "cp.async.bulk.tensor." #n "d.shared::cluster.global." mode ".mbarrier::complete_tx::bytes"    \
                       " [%0], [%1, " AT##n "], [%2]" more ";")
#define STORE(n, mode) \
  if (c.rank == n) RUN("cp.async.bulk.tensor." #n "d.global.shared::cta." mode ".bulk_group [%1, " AT##n "], [%0];")

// Shared memory starts as `contents`, and ends up there.
__global__ void copy(const __grid_constant__ CUtensorMap map, Case c, int bytes, Element *contents) {
  __shared__ alignas(1024) Element tile[ROOM];
  __shared__ Gate gate;
  for (int i = threadIdx.x; i < ROOM; i += blockDim.x) tile[i] = contents[i];
  if (threadIdx.x == 0) init(&gate, 1);
  sync_for_copies();
  if (threadIdx.x == 0) {
    expect(&gate, bytes);
    if (bytes && c.is_im2col) {
      LOAD(3, "im2col", ", {%8}"); LOAD(4, "im2col", ", {%8, %9}"); LOAD(5, "im2col", ", {%8, %9, %10}");
    } else if (bytes) {
      LOAD(1, "tile", ""); LOAD(2, "tile", ""); LOAD(3, "tile", ""); LOAD(4, "tile", ""); LOAD(5, "tile", "");
    } else if (c.is_im2col) {
      STORE(3, "im2col_no_offs"); STORE(4, "im2col_no_offs"); STORE(5, "im2col_no_offs");
    } else {
      STORE(1, "tile"); STORE(2, "tile"); STORE(3, "tile"); STORE(4, "tile"); STORE(5, "tile");
    }
    finish_stores();
  }
  wait(&gate, 0);
  __syncthreads();
  for (int i = threadIdx.x; i < ROOM; i += blockDim.x) contents[i] = tile[i];
}

// Gives `visit` each element's index in shared memory, and that in the tensor or -1.
template <class Visit> void walk(const Case &c, const cuuint64_t *strides, Visit visit) {
  int group = c.interleave ? 8 * c.interleave : 1, span = 16 << c.swizzle, at[5], rows = 1;
  int first_step = c.interleave ? c.steps[0] : 1, width = (c.box[0] + first_step - 1) / first_step * group;
  // With an interleave, a copy takes one group of channels, and an image begins with the first dimension.
  int single = c.interleave ? c.rank - 2 : -1, first_axis = !c.interleave;
  if (c.interleave && c.is_im2col) width = group;
  int pitch = c.interleave || 2 * width > span ? 2 * width : span;
  for (int d = 1; d < c.rank; d++) rows *= d == single ? 1 : (c.box[d] + c.steps[d] - 1) / c.steps[d];
  memcpy(at, c.corner, sizeof at);
  for (int row = 0; row < (c.is_im2col ? c.box[1] : rows); row++) {
    for (int i = 0; i < width; i++) {
      auto offset = [&](int d) { return d >= first_axis && d < first_axis + c.rank - 2 ? c.offsets[d - first_axis] : 0; };
      int x = at[0] + offset(0) + i / group * first_step, index = x * group + i % group, plain = row * pitch + 2 * i;
      bool is_inside = x >= 0 && x < c.sizes[0];
      for (int d = 1; d < c.rank; d++) {
        int y = at[d] + offset(d);
        is_inside &= y >= 0 && y < c.sizes[d], index += y * int(strides[d - 1] / 2);
      }
      visit((plain ^ plain / 128 % (span / 16) * 16) / 2, is_inside ? index : -1);
    }
    for (int d = c.is_im2col ? first_axis : 1; d < c.rank; d++) {
      if (d == single) continue;
      at[d] += c.steps[d];
      if (d == c.rank - 1 || at[d] < (c.is_im2col ? int(c.sizes[d]) + c.upper[d - first_axis] : c.corner[d] + int(c.box[d]))) break;
      at[d] = c.is_im2col ? c.lower[d - first_axis] : c.corner[d];
    }
  }
}

Element *tensor, *contents, before[ELEMENTS], after[ELEMENTS], wanted[ELEMENTS];

bool agrees(const Case &c, bool is_load) {
  CUtensorMap map;
  cuuint64_t strides[4] = {(c.sizes[0] * (c.interleave ? 16 * c.interleave : 2) + 31) / 32 * 32};
  for (int d = 1; d < 4; d++) strides[d] = strides[d - 1] * c.sizes[d];
  auto type = CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
#define LAYOUT c.steps, CUtensorMapInterleave(c.interleave), CUtensorMapSwizzle(c.swizzle), \
               CU_TENSOR_MAP_L2_PROMOTION_NONE, CUtensorMapFloatOOBfill(c.fills)
  if (c.is_im2col ? DRIVER(cuTensorMapEncodeIm2col)(&map, type, c.rank, tensor, c.sizes, strides, c.lower, c.upper,
                                                    c.box[0], c.box[1], LAYOUT)
                  : DRIVER(cuTensorMapEncodeTiled)(&map, type, c.rank, tensor, c.sizes, strides, c.box, LAYOUT))
    return false;
  int bytes = 0, count = is_load ? ROOM : ELEMENTS;
  for (int i = 0; i < ELEMENTS; i++) before[i] = i + 1, wanted[i] = UNTOUCHED;
  cudaMemcpy(tensor, is_load ? before : wanted, sizeof before, cudaMemcpyHostToDevice);
  cudaMemcpy(contents, is_load ? wanted : before, ROOM * sizeof(Element), cudaMemcpyHostToDevice);
  walk(c, strides, [&](int shared, int global) {
    if (is_load) wanted[shared] = global >= 0 ? before[global] : c.fills ? 0x7FF7 : 0, bytes += 2;
    else if (global >= 0) wanted[global] = before[shared];
  });
  copy<<<1, 64>>>(map, c, bytes, contents);
  EXPECT(!cudaMemcpy(after, is_load ? contents : tensor, count * sizeof(Element), cudaMemcpyDeviceToHost));
  return !memcmp(after, wanted, count * sizeof(Element));
}

const Case CASES[] = {
    {1, {104}, {64}, {1}, {48}},
    {2, {32, 20}, {24, 7}, {1, 1}, {16, 15}},
    {2, {37, 20}, {24, 7}, {1, 1}, {-8, -2}, 0, 0, 1},
    {2, {64, 30}, {16, 21}, {1, 1}, {8, 3}, 1},
    {2, {64, 30}, {32, 21}, {1, 1}, {8, 3}, 2},
    {2, {56, 30}, {64, 21}, {1, 1}, {8, 12}, 3},
    {3, {32, 11, 9}, {16, 7, 6}, {1, 3, 2}, {8, 5, 1}, 1},
    {4, {16, 5, 6, 4}, {8, 3, 2, 3}, {1, 1, 1, 1}, {8, 3, 1, 2}},
    {5, {32, 4, 3, 4, 3}, {32, 2, 3, 2, 2}, {1, 1, 2, 1, 1}, {0, 1, 0, -1, 1}, 2},
    {3, {16, 9, 4}, {16, 20}, {1, 1, 1}, {0, 3, 1}, 0, 0, 0, true},
    {3, {24, 9, 4}, {16, 20}, {1, 2, 1}, {16, -1, 1}, 1, 0, 1, true, {-1}, {-1}, {2}},
    {4, {64, 6, 5, 3}, {64, 30}, {1, 1, 2, 1}, {0, 2, 0, 1}, 3, 0, 0, true, {-1, -2}, {-1, 0}, {1, 2}},
    {5, {8, 4, 3, 4, 2}, {8, 70}, {1, 1, 1, 1, 1}, {0, 0, -1, 2, 0}, 0, 0, 0, true, {0, -1, 1}, {-1, 1, 0}, {1, 0, 2}},
    {2, {64, 30}, {16, 9}, {1, 1}, {8, 3}, 3},
    {3, {12, 5, 4}, {8, 3, 2}, {1, 1, 1}, {6, 1, 1}, 0, 1},
    {4, {9, 4, 3, 2}, {8, 2, 2, 2}, {2, 1, 1, 1}, {3, 1, 0, 0}, 1, 2},
    {4, {8, 4, 3, 2}, {8, 20}, {1, 1, 1, 1}, {1, 1, 1, 0}, 0, 1, 0, true, {-1, 0}, {0, -1}, {1, 0}},
};

constexpr int SIDE = 16;
__constant__ CUtensorMap constant_map;

// Adds a matrix that a constant map describes to one whose map it builds itself, as Triton does.
__global__ void accumulate(float *sums, CUtensorMap *maps) {
  __shared__ alignas(128) float tile[SIDE * SIDE];
  __shared__ CUtensorMap draft;
  __shared__ Gate gate;
  CUtensorMap *own = maps + blockIdx.x;
  ((int *)&draft)[threadIdx.x] = 0;
  __syncwarp();
#define SET(field, rest) "tensormap.replace.tile." field ".shared::cta.b1024." rest ";"
  if (threadIdx.x == 0) {
    asm volatile(SET("global_address", "b64 [%0], %1") SET("rank", "b32 [%0], 1") SET("elemtype", "b32 [%0], 7")
                 SET("box_dim", "b32 [%0], 0, 16") SET("box_dim", "b32 [%0], 1, 16") SET("global_stride", "b64 [%0], 0, 64")
                 SET("global_dim", "b32 [%0], 0, 16") SET("global_dim", "b32 [%0], 1, %2") SET("swizzle_mode", "b32 [%0], 0")
                 SET("element_stride", "b32 [%0], 0, 1") SET("element_stride", "b32 [%0], 1, 1")
                 SET("interleave_layout", "b32 [%0], 0") SET("fill_mode", "b32 [%0], 0")
                 ::"r"(offset_of(&draft)), "l"(sums), "r"(SIDE - 1) : "memory");
    init(&gate, 1);
  }
  __syncwarp();
  asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
               "fence.proxy.tensormap::generic.acquire.gpu [%0], 128; prefetch.tensormap [%0];"
               ::"l"(own), "r"(offset_of(&draft)) : "memory");
  if (threadIdx.x != 0) return;
  expect(&gate, sizeof tile);
  load_box(tile, &constant_map, 0, 0, &gate);
  wait(&gate, 0);
  asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, 0}], [%1];"
               "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%2], [%1], 64;"
               ::"l"(own), "r"(offset_of(tile)), "l"(sums + SIDE * (SIDE - 1)) : "memory");
  finish_stores();
}

// Nothing but tensor copies writes the tile and the target.
__global__ void forward(const __grid_constant__ CUtensorMap from, const __grid_constant__ CUtensorMap to, int *count) {
  __shared__ alignas(128) float tile[SIDE * SIDE];
  __shared__ Gate gate;
  init(&gate, 1);
  expect(&gate, sizeof tile);
  load_box(tile, &from, 0, 0, &gate);
  wait(&gate, 0);
  if (tile[SIDE * SIDE - 1] > 0) *count = 1;
  store_box(&to, 0, 0, tile);
  finish_stores();
}

int main() {
  cudaMalloc(&tensor, sizeof before), cudaMalloc(&contents, ROOM * sizeof(Element));
  int failures = 0;
  for (const Case &c : CASES) {
    // A store starts inside the tensor, and hardware fills the last 16 bytes of each row.
    bool can_store = c.offsets[0] == 0 && (c.interleave || c.sizes[0] % 8 == 0);
    for (int coordinate : c.corner) can_store &= coordinate >= 0;
    for (int is_load = 0; is_load < 2; is_load++)
      if ((is_load || can_store) && !agrees(c, is_load)) failures += !!printf("case %d, load %d\n", int(&c - CASES), is_load);
  }

  float host[SIDE * SIDE], *matrix, *sums, *result;
  CUtensorMap *maps;
  cudaMalloc(&matrix, sizeof host), cudaMalloc(&sums, sizeof host), cudaMalloc(&result, sizeof host), cudaMalloc(&maps, 3 * 128);
  for (int i = 0; i < SIDE * SIDE; i++) host[i] = i;
  cudaMemcpy(matrix, host, sizeof host, cudaMemcpyHostToDevice), cudaMemset(sums, 0, sizeof host);
  CUtensorMap from = matrix_map(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, matrix, SIDE, SIDE, SIDE, SIDE), to = from;
  cudaMemcpyToSymbol(constant_map, &from, sizeof from);
  accumulate<<<3, 32>>>(sums, maps);
  EXPECT(!DRIVER(cuTensorMapReplaceAddress)(&from, sums) && !DRIVER(cuTensorMapReplaceAddress)(&to, result));
  forward<<<1, 1>>>(from, to, (int *)tensor);
  EXPECT(!cudaMemcpy(host, result, sizeof host, cudaMemcpyDeviceToHost));
  for (int i = 0; i < SIDE * SIDE; i++) EXPECT(host[i] == 3 * (i % (SIDE * (SIDE - 1))));
  cudaFree(tensor), cudaFree(contents), cudaFree(matrix), cudaFree(sums), cudaFree(result), cudaFree(maps);
  return failures;
}
