// Counts guilty accesses, and tells the host about the first of each kind.
#pragma once
#include "objects.h"

// The block's linear index, then ten bits of the thread's.
INLINE u64 this_thread() {
  u64 block = (u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  return block << 10 | (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

template <class T> INLINE void copy(T* to, T* from) {
#pragma unroll 1
  for (u32 word = 0; word < sizeof(T) / 8; word++) live(((u64*)to)[word]) = live(((u64*)from)[word]);
}

INLINE HeapBlock& block_in(Object* slot) { return state().blocks[slot - slots_of(state().heap.slots)]; }

INLINE Tally* find_tally(u64 key) {
#pragma unroll 1
  for (u32 probe = 0; probe < TALLIES; probe++) {
    Tally* tally = &state().tallies[(u32(key >> 40) + probe) % TALLIES];
    u64 owner = live(tally->key);
    if (!owner) owner = atomicCAS(&tally->key, 0, key);
    if (!owner || owner == key) return tally;
  }
  live(state().notices[TALLIES].ready) = 1;
  return nullptr;
}

// The slot of a sample's heap block or marked region. The host's object may start where a region does.
INLINE Object* block_of(Sample* sample) {
  Object* slot = __wg_search(&state().heap, sample->start);
  Object block = slot ? read(slot) : Object{};
  return block.word & IS_PART && size_of(block) != sample->length ? nullptr : slot;
}

// Completes a sample that has its cause and its object's extent.
ROUTINE void __wg_describe(Sample* sample) {
  u64 start = sample->start;
  u32 home = NO_OBJECT;
  if (sample->cause == HEAP_EXHAUSTED) {
    copy(&sample->allocated, &state().failed_malloc);
    if (sample->length) sample->allocated.module = __wg_module.id, sample->allocated.site = sample->length - 1;
    sample->length = live(state().failed_bytes);
  } else if (__isLocal((void*)start)) {
    home = STACK_OBJECT;
  } else if (__isShared((void*)start)) {
    home = OTHER_SHARED_OBJECT;
#pragma unroll 1
    for (u32 index = 0; index < __wg_module.shared_objects; index++) {
      Object object = __wg_shared_object(index);
      if (object.start == start && object.word == sample->length) home = SHARED_OBJECT + index;
    }
  } else if (Object* slot = block_of(sample)) {
    home = live(slot->word) & IS_PART ? MARKED_OBJECT : HEAP_OBJECT;
    copy(&sample->allocated, &block_in(slot).allocated);
    copy(&sample->freed, &block_in(slot).freed);
  } else if (start) {
    home = sample->home;
    sample->allocated = sample->freed = NOWHERE;
  }
  sample->home = home;
}

INLINE void announce(Tally* tally) {
  Notice* notice = &state().notices[atomicAdd(&state().notice_count, 1)];
  copy(&notice->sample, &tally->sample);
  live(notice->tally) = tally - state().tallies;
  fence_for_host();
  live(notice->ready) = 1;
  fence_for_host();
  live(tally->announced) = 1;
}

// A bad load gives zero, so a loop that has run off its array in search of a value would never end. Threads that are
// guilty here end once the lowest has been so 2^16 times in this launch, or all together 2^32 times.
INLINE void end_if_endless(Tally* tally, u64 thread, u32 launch) {
  raise(tally->toll, u64(launch) << 34);
  u64 toll = atomicAdd(&tally->toll, live(tally->not_min_thread) == ~thread ? 1 << 16 : 1);
  if (toll >> 32 & 3) asm volatile("exit;");
}

// For HEAP_EXHAUSTED, `word` is one more than the site of the `malloc`, if that is known.
ROUTINE Tally* __wg_record(u32 cause, u64 address, u32 size, u64 start, u64 word, u32 site, u32 launch, u64 path,
                           u64 other = 0) {
  u64 key = (u64(__wg_module.id) << 32 | site << 8 | cause) * 0x9E3779B97F4A7C15ull;
  Tally* tally = find_tally(((key ^ key >> 29) + path) * 0xD6E8FEB86659FD93ull | 1);
  if (!tally) return nullptr;
  __builtin_assume(__isGlobal(tally));
  atomicAdd(&tally->count, 1);
  raise(tally->not_min_address, ~address);
  raise(tally->max_address, address);
  u64 thread = this_thread();
  raise(tally->max_thread, thread);
  if (!raise(tally->not_min_thread, ~thread)) {
    if (cause != TRAP && cause < GLOBALIZED) end_if_endless(tally, thread, launch);
    return tally;
  }
  // A thread that is no longer the lowest leaves the sample to the one that is.
  while (live(tally->not_min_thread) == ~thread) {
    if (atomicCAS(&tally->lock, 0, 1)) continue;
    fence();
    Sample* sample = &tally->sample;
    sample->place = {__wg_module.id, site, path};
    sample->thread = thread, sample->address = address, sample->start = start, sample->length = word & PAYLOAD;
    sample->launch = launch, sample->cause = cause, sample->size = size, sample->other = other;
    sample->home = word & IS_HEAP ? HEAP_OBJECT : HOST_OBJECT;
    __wg_describe(sample);
    if (!live(tally->announced)) announce(tally);
    fence();
    atomicExch(&tally->lock, 0);
    break;
  }
  return tally;
}

// Comes before a `trap` or a failed assertion, which ends every thread: none may go on until the host can know.
ROUTINE void __wg_trap(u64 message, u32 site, u32 launch, u64 path) {
  Tally* tally = __wg_record(TRAP, message, 0, 0, 0, site, launch, path);
  while (tally && !live(tally->announced)) {}
}
