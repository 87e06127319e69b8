// The kernels that do to the shadow of global memory what copies and memsets do to the memory. Each runs in the
// program's stream, just before that transfer. `upkeep.ptx` is compiled from this file, like `runtime.ptx`.
#include "shadow.h"

#define KERNEL extern "C" __global__ void

// One row of a transfer's side, and an aligned chunk that overlaps it.
struct Piece {
  u64 row, start, end, chunk;
};

INLINE u64 start_of(const Rows& rows, u64 row) {
  return row ? rows.start + row % rows.height * rows.pitch + row / rows.height * rows.slice_pitch : rows.start;
}

template <class Visit> INLINE void for_each_piece(const Rows& rows, Visit visit) {
  u64 chunks = rows.width / CHUNK + 2, all = chunks * rows.height * rows.depth;
#pragma unroll 1
  for (u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x; index < all; index += gridDim.x * blockDim.x) {
    u64 row = index < chunks ? 0 : index / chunks, start = start_of(rows, row);
    u64 chunk = start - start % CHUNK + (index - row * chunks) * CHUNK;
    if (chunk < start + rows.width) visit(Piece{row, start, start + rows.width, chunk});
  }
}

// The codes of the 16 bytes at `address`, which need not be aligned. Bytes outside `start..end` are defined.
INLINE u32 codes_at(u64* directory, u64 address, u64 start, u64 end) {
  u64 both = 0, chunk = address - address % CHUNK;
  for (u32 half = 0; half < 2; half++, chunk += CHUNK) {
    u32 wanted = bits_within(chunk, start, min(end, address + CHUNK));
    if (u32* word = wanted ? global_shadow(directory, chunk) : nullptr) both |= u64(*word & wanted) << 32 * half;
  }
  return both >> 2 * (address % CHUNK);
}

// A source that starts at null has `job.codes` throughout.
KERNEL copy(Job job) {
  for_each_piece(job.to, [&](Piece to) {
    u32* word = global_shadow(job.directory, to.chunk);
    if (!word) return;
    u64 from = start_of(job.from, to.row);
    u32 codes =
        job.from.start ? codes_at(job.directory, from + (to.chunk - to.start), from, from + job.from.width) : job.codes;
    set_codes(word, bits_within(to.chunk, to.start, to.end), codes);
  });
}

// A warp looks at 32 slots at a time, and clears the shadows that they name together.
KERNEL define_all(Job job) {
#pragma unroll 1
  for (u32 slot = blockIdx.x * blockDim.x + threadIdx.x; slot < 1 << DIRECTORY_BITS; slot += gridDim.x * blockDim.x) {
    u64 entry = job.directory[slot];
#pragma unroll 1
    for (u32 lanes = __ballot_sync(~0u, entry >= KEY_MARK); lanes; lanes &= lanes - 1) {
      uint4* shadow = (uint4*)(__shfl_sync(~0u, entry, __ffs(lanes) - 1) % (1ull << KEY_SHIFT));
      for (u32 index = threadIdx.x % 32; index < GRANULE / 4 / sizeof(uint4); index += 32) shadow[index] = {};
    }
  }
}

// One bit for each byte, from the lower bit of each code.
INLINE u64 squeezed(u32 codes) {
  codes &= ALL_UNWRITTEN;
  codes = (codes | codes >> 1) & 0x33333333;
  codes = (codes | codes >> 2) & 0x0f0f0f0f;
  codes = (codes | codes >> 4) & 0x00ff00ff;
  return (codes | codes >> 8) & 0xffff;
}

// `bytes` has a bit for each byte from the chunk before `chunk` on.
INLINE void note_lowest(u64& inverted, u64 chunk, u64 bytes) {
  if (u32 own = bytes >> CHUNK & 0xffff) raise(inverted, ~(chunk + __ffs(own) - 1));
}

// Finds the first run of each sort in the source of a copy to the host. The lowest last byte of any run is that of
// the first run.
KERNEL survey(Job job) {
  for_each_piece(job.from, [&](Piece from) {
    if (!codes_at(job.directory, from.chunk, from.start, from.end)) return;
    u64 computed = 0, unwritten = 0;
    for (u32 index = 0; index < 3; index++) {
      u32 codes = codes_at(job.directory, from.chunk + index * CHUNK - CHUNK, from.start, from.end);
      computed |= squeezed(codes >> 1) << index * CHUNK;
      unwritten |= squeezed(codes & ~(codes >> 1)) << index * CHUNK;
    }
    u64 long_starts = unwritten;
    for (u32 length = 1; length < PADDING_LIMIT; length *= 2) long_starts &= long_starts >> length;
    u64 unwritten_lasts = unwritten & ~(unwritten >> 1);
    u64 first_byte = from.row == 0 && from.chunk <= from.start ? 1ull << (CHUNK + from.start - from.chunk) : 0;
    u64 firsts[SORTS] = {computed, long_starts, unwritten & first_byte};
    u64 lasts[SORTS] = {computed & ~(computed >> 1), unwritten_lasts & long_starts << (PADDING_LIMIT - 1),
                        unwritten_lasts};
    for (u32 sort = 0; sort < SORTS; sort++) {
      note_lowest(job.survey->runs[sort].not_first, from.chunk, firsts[sort]);
      note_lowest(job.survey->runs[sort].not_last, from.chunk, lasts[sort]);
    }
  });
}

// Defines the computed bytes that a survey has found. The last block tells the host, and resets the survey.
KERNEL conclude(Job job) {
  Survey& survey = *job.survey;
  if (survey.runs[0].not_first)
    for_each_piece(job.from, [&](Piece from) {
      u32 computed = codes_at(job.directory, from.chunk, from.start, from.end) >> 1 & ALL_UNWRITTEN;
      if (computed) atomicAnd(global_shadow(job.directory, from.chunk), ~(3 * computed));
    });
  __syncthreads();
  if (threadIdx.x || atomicInc(&survey.turn, gridDim.x - 1) != gridDim.x - 1) return;
  if (survey.runs[0].not_first | survey.runs[1].not_first | survey.runs[2].not_first) {
    u32 turn = atomicAdd(job.results_told, 1);
    Survey& result = job.results[turn % SURVEYS];
    result = {0, job.transfer, {survey.runs[0], survey.runs[1], survey.runs[2]}};
    fence_for_host();
    live(result.turn) = turn + 1;
  }
  survey = {};
}
