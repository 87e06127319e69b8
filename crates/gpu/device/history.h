// The tables of recent accesses, and how far apart two accesses are. `src/race/mod.rs` has the argument.
#pragma once
#include "faults.h"

// Where the accesses to one word are kept.
struct Cell {
  Record* first;
  u32 bits, window;

  __device__ Record* in(Plane plane) const { return first + (u64(plane) << bits); }
};

// A window is as many words as the table has cells. Each begins a little further on, which parts aligned objects.
INLINE Cell cell_in(u64 table, u64 word, u32 owner) {
  u32 bits = table & 255, window = word >> bits;
  u32 shift = window * 0x4020 + (owner * 0x9E3779B9u >> (32 - bits) & ~31u);
  Record* first = (Record*)(table & ~255ull) + ((u32(word) + shift) & ((1u << bits) - 1));
  __builtin_assume(__isGlobal(first));
  return {first, bits, window & 0xffff};
}

INLINE Cell global_cell(u64 word) { return cell_in(state().history.global, word, 0); }

INLINE bool is_muted(u32 clock) { return clock & MUTED || (clock & REPLAYED && state().history.replays == NO_REPLAYS); }

// The number that a launch has in records. Each run of a graph gives its launches new ones, which are odd.
INLINE u32 work_of(u32 launch, u32 clock) {
  return clock & REPLAYED ? (launch + state().history.replays) << 1 | 1 : launch << 1;
}

// Each block of each launch has its shared memory elsewhere in the table.
INLINE Cell shared_cell(u32 word, u32 thread, u32 work) {
  return cell_in(state().history.shared, word, (thread >> 10) + (work << 12));
}

// Words beyond any block's shared memory, for what the other checks keep per block.
constexpr u32 VIEW_WORDS = 1 << 27, BARRIER_WORD = 1 << 28, DIVERGED_WORD = BARRIER_WORD + 1;

INLINE Record joined(u64 low, u64 high) { return {u32(low), u32(low >> 32), u32(high), u32(high >> 32)}; }

// A record may travel in two halves. Mixing it all into the key makes a torn one look like that of another address.
INLINE Record sealed(Record record) {
  u32 mix = record.thread * 0x9E3779B1u + record.when * 0x85EBCA6Bu + record.what * 0xC2B2AE35u;
  record.key ^= mix ^ mix >> 16;
  return record;
}

INLINE Record load(const Record* slot) {
  Record record;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(record.thread), "=r"(record.when), "=r"(record.key), "=r"(record.what)
               : "l"(slot)
               : "memory");
  return sealed(record);
}

INLINE void store(Record* slot, Record record) {
  record = sealed(record);
  asm volatile("st.volatile.global.v4.u32 [%4], {%0, %1, %2, %3};"
               :
               : "r"(record.thread), "r"(record.when), "r"(record.key), "r"(record.what), "l"(slot)
               : "memory");
}

// One exchange cannot tear, but takes sm_90. `src/rewrite/runtime.rs` picks a form by the comments.
INLINE Record swap(Record* slot, Record record) {
  record = sealed(record);
  u64 low, high;
  asm volatile(
      "/*if wide { .reg .b128 whole; mov.b128 whole, {%2, %3}; atom.global.exch.b128 whole, [%4], whole;"
      " mov.b128 {%0, %1}, whole; } else*/"
      " atom.global.exch.b64 %0, [%4], %2; atom.global.exch.b64 %1, [%4+8], %3; /*end*/"
      : "=l"(low), "=l"(high)
      : "l"(record.low()), "l"(record.high()), "l"(slot)
      : "memory");
  return sealed(joined(low, high));
}

// For a cell of shared memory: whether both records are of one word of one block.
INLINE bool is_same_word(Record a, Record b) { return a.key == b.key && a.block() == b.block() && a.bytes() && b.bytes(); }

// Once a block's threads have met at different barriers they are out of step, and what follows is no news.
INLINE bool has_diverged(u32 thread, u32 work) {
  Cell cell = shared_cell(DIVERGED_WORD, thread, work);
  return is_same_word({thread, 15, work << 16 | cell.window}, load(cell.in(WRITER)));
}

// The smallest group that holds two accesses to one word.
enum Distance : u32 { IN_WARP, IN_BLOCK, IN_GRID, IN_STREAMS };

INLINE Distance distance(Record a, Record b) {
  u32 threads = a.thread ^ b.thread;
  return a.key != b.key ? IN_STREAMS : threads >> 10 ? IN_GRID : threads >> 5 ? IN_BLOCK : IN_WARP;
}

INLINE bool is_unknown(u32 clock, Clock count) { return (clock & count) == count; }

// For an access and an earlier one of its block. They have passed the same barriers, of those that hold both threads.
INLINE bool are_unordered_in_block(Record own, Record earlier) {
  u32 threads = own.thread ^ earlier.thread, clocks = own.when ^ earlier.when;
  u32 lanes = max((own.when & TILE_LANES) >> 4, 1u);
  bool is_outside_tile = threads >> (32 - __clz(lanes - 1)) != 0;
  bool is_counted = !is_unknown(own.when, WARP_SYNCS) & !is_unknown(own.when, TILE_SYNCS);
  bool in_warp = is_counted & (threads != 0) & !(clocks & (is_outside_tile ? BLOCK_SYNCS | WARP_SYNCS : ~15u));
  return !is_unknown(own.when, BLOCK_SYNCS) & (threads >> 5 ? !(clocks & BLOCK_SYNCS) : in_warp);
}

// Hides which routine is called, so that it saves the registers it needs and its caller makes no room for them.
template <class Routine> INLINE Routine* out_of_line(Routine* routine) {
  asm("" : "+l"(routine));
  return routine;
}

INLINE void tell_of_loss(u32 Losses::*which) {
  History& history = state().history;
  if (!(history.told.*which)) history.told.*which = 1, live(history.losses->*which) = 1;
}
