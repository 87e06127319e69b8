// Judges each watched access against the accesses that its word's cell holds, and leaves it there.
//
// The routines of TOUCH are on the fast path. Most kernels get them inline, where constants fold much of them away.
// Their conditions are joined with `&` and `|`, which spares branches.
#pragma once
#include "history.h"

INLINE bool may_signal(Record from, Record to) { return from.what & MAY_RELEASE && to.what & MAY_HAVE_ACQUIRED; }

// Whether two accesses that no barrier orders are a finding.
INLINE bool conflict(Record a, Record b, Distance apart, bool is_shared) {
  u32 both = a.what & b.what, either = a.what | b.what;
  if (!(either & WRITES) || !(a.bytes() & b.bytes())) return false;
  if (may_signal(a, b) || may_signal(b, a)) return false;
  if (both & STRONG) return is_shared && apart == IN_WARP && both & LOCKSTEP && !(both & WRITES);
  // Atomics on bytes are widened to their word.
  if (a.bytes() != b.bytes() && either & STRONG) return false;
  if (!(both & WRITES) || apart == IN_STREAMS || a.is_atomic() || b.is_atomic()) return true;
  return a.bytes() == b.bytes() && a.digest() && b.digest() && a.digest() != b.digest();
}

// Gets a pair of which one writes and that no barrier orders. Records come as halves, which stay in registers.
ROUTINE void __wg_judge(u64 address, u32 launch, u64 own_low, u64 own_high, u64 other_low, u64 other_high) {
  Record own = joined(own_low, own_high), other = joined(other_low, other_high);
  Distance apart = distance(own, other);
  if (!conflict(own, other, apart, __isShared((void*)address))) return;
  if (apart < IN_GRID && state().history.shared && has_diverged(own.thread, own.work())) return;
  u32 cause = apart == IN_STREAMS ? STREAM_RACE : own.what & other.what & STRONG ? LOCKSTEP_EXCHANGE : DATA_RACE;
  Object object = __wg_find(address);
  u64 who = u64(other.work() >> 1) << 32 | other.thread;
  __wg_record(cause, address, 0, object.start, object.word, own.spot(), launch, other.spot(), who);
}

// An access to one word, as it is being judged.
struct Visit {
  Record own;
  bool is_shared, is_past_named_barrier;
  u64 unordered;  // Bit n stands for the work that came n + 1 before this launch.

  __device__ bool is_of_this_word(Record other) const { return !((other.key ^ own.key) & 0xffff); }

  // Later work that got here first is a rival too. The host knows whether it really is unordered.
  __device__ bool may_overlap(Record other) const {
    int age = short(own.work() - other.work()) >> 1;
    bool is_listed = (u32(age - 1) < 64) & unordered >> (age - 1 & 63) & 1;
    return !((own.work() | other.work()) & 1) & ((age < 0) | is_listed);
  }

  __device__ bool is_rival(Record other) const {
    bool in_block = (other.key == own.key) & (other.block() == own.block());
    if (in_block) return !is_past_named_barrier & are_unordered_in_block(own, other);
    return !is_shared && is_of_this_word(other) & (other.bytes() != 0) & ((other.key == own.key) | may_overlap(other));
  }

  __device__ bool is_suspect(Record other) const {
    u32 both = own.what & other.what;
    return is_rival(other) & ((own.what | other.what) & WRITES) & ((both & (STRONG | LOCKSTEP)) != STRONG) &
           ((own.bytes() & other.bytes()) != 0);
  }

  // A block with a higher number started later, so it is likely to be running still. A clock that has stopped
  // makes history useless too.
  __device__ void displace(Record other) const {
    bool is_own_work = other.work() == own.work();
    bool is_loss = is_shared ? is_own_work & (other.block() > own.block())
                             : !is_of_this_word(other) & (other.bytes() != 0) & (is_own_work | may_overlap(other));
    if (is_loss | is_unknown(own.when, BLOCK_SYNCS)) tell_of_loss(is_shared ? &Losses::shared : &Losses::global);
  }
};

// Each side leaves its own record before it looks for the other's, so that of two simultaneous accesses one sees both.
// Both functions give the record that may be a suspect.
INLINE Record write_word(const Visit& visit, Cell cell, Shape shape) {
  Record writer = swap(cell.in(WRITER), visit.own);
  visit.displace(writer);
  if (shape.is(NO_READERS)) return writer;
  Record reader = load(cell.in(READER));
  // A word has a second reader only once it has had a first. Warps that read together may have torn that one.
  bool was_read = visit.is_shared ? reader.block() == visit.own.block() : visit.is_of_this_word(reader);
  if (was_read & (reader.bytes() != 0) & !visit.is_suspect(reader)) reader = load(cell.in(SECOND_READER));
  return visit.is_suspect(reader) ? reader : writer;
}

// The cell keeps the two readers that are farthest apart, so whoever writes next is a stranger to one of them.
INLINE Record read_word(const Visit& visit, Cell cell) {
  // All threads of a grid may read one word, and their exchanges would queue.
  Record other = visit.is_shared ? Record{} : load(cell.in(READER));
  bool is_first = visit.is_shared || !visit.is_rival(other);
  if (is_first) other = swap(cell.in(READER), visit.own);
  if (!visit.is_shared) visit.displace(other);
  // Readers that tear each other's records would leave none.
  if (visit.is_shared & (other.block() == visit.own.block()) & (other.bytes() != 0) & (other.key != visit.own.key))
    store(cell.in(SECOND_READER), visit.own);
  bool is_rival = visit.is_rival(other);
  if (is_rival | (other.what & WRITES)) {
    Record second = load(cell.in(SECOND_READER));
    bool is_as_far =
        visit.is_rival(second) & (distance(is_first ? visit.own : other, second) >= distance(visit.own, other));
    if (!is_rival) other = second;
    else if (!is_as_far) store(cell.in(SECOND_READER), is_first ? other : visit.own);
  }
  return visit.is_suspect(other) ? other : load(cell.in(WRITER));
}

// `digests` has a byte for each word stored, from the top down.
template <bool IS_STORE, Space SPACE>
INLINE void touch(u64 address, Shape shape, u32 digests, u32 spot, u32 clock, u32 launch, u64 unordered) {
  bool is_shared = SPACE == SHARED || (SPACE == GENERIC && __isShared((void*)address));
  bool is_global = SPACE == GLOBAL || (__isGlobal((void*)address) && !(__wg_module.flags & CLUSTER_MEMORY));
  if (is_muted(clock) || !(is_shared || is_global)) return;
  u32 thread = this_thread(), when = (clock & ~15u) | (shape.bytes() == 15 ? 15 : shape.bytes() << (address & 3));
  u64 word = is_shared ? u32(__cvta_generic_to_shared((void*)address)) >> 2 : address >> 2;
  u32 words = shape.words(), work = work_of(launch, clock);
#pragma unroll 1
  do {
    if (!(words & 1)) continue;
    Cell cell = is_shared ? shared_cell(word, thread, work) : global_cell(word);
    bool value_matters = IS_STORE && shape.is(HAS_VALUE) && !(is_shared && shape.is(MAY_DISCARD));
    u32 digest = value_matters ? max(digests >> 25, 1u) : 0;
    Record own = {thread, when, work << 16 | cell.window, spot << 12 | digest << 5 | shape.kept_traits()};
    Visit visit = {own, is_shared, (clock & PAST_NAMED_BARRIER) != 0, unordered};
    Record other = IS_STORE ? write_word(visit, cell, shape) : read_word(visit, cell);
    if (visit.is_suspect(other))
      out_of_line(__wg_judge)(address, launch, own.low(), own.high(), other.low(), other.high());
  } while (word++, digests <<= 8, shape.words() > 1 && (words >>= 1));
}

// Atomics count as loads here, since many may share a word, as readers do. `address` is generic.
#define TOUCH(name, IS_STORE, SPACE)                                                                         \
  ROUTINE void name(u64 address, u32 shape, u32 digests, u32 spot, u32 clock, u32 launch, u64 unordered) {   \
    touch<IS_STORE, SPACE>(address, {shape}, digests, spot, clock, launch, unordered);                       \
  }

TOUCH(__wg_stored_shared, true, SHARED)
TOUCH(__wg_stored_global, true, GLOBAL)
TOUCH(__wg_stored_generic, true, GENERIC)
TOUCH(__wg_loaded_shared, false, SHARED)
TOUCH(__wg_loaded_global, false, GLOBAL)
TOUCH(__wg_loaded_generic, false, GENERIC)

struct Mark {
  Rows rows;
  u64 unordered;
  u32 transfer, writes;
};

// Plays a transfer's part: touches each word of its rows once, in the transfer's name.
extern "C" __global__ void __wg_mark(Mark mark) {
  auto [rows, unordered, transfer, writes] = mark;
  u64 words_in_row = (rows.width + 6) / 4, words = words_in_row * rows.height * rows.depth;
  u64 step = u64(gridDim.x) * blockDim.x;
#pragma unroll 1
  for (u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x; index < words; index += step) {
    u64 row = index / words_in_row;
    u64 start = rows.start + row % rows.height * rows.pitch + row / rows.height * rows.slice_pitch;
    u64 word = (start & ~3ull) + index % words_in_row * 4;
    u64 first = max(word, start), end = min(word + 4, start + rows.width);
    if (first >= end) continue;
    u32 shape = 1 << 16 | ((1 << (end - first)) - 1) << 12;
    if (writes) __wg_stored_global(first, shape | WRITES, 0, 0, 0, transfer, unordered);
    else __wg_loaded_global(first, shape, 0, 0, 0, transfer, unordered);
  }
}
