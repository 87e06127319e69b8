// Wrappers around the device's own `malloc` and `free`, which index its blocks and delay their reuse.
#pragma once
#include "definedness.h"

// Frees the block that a quarantine entry stands for, if any.
ROUTINE void __wg_release(u32 entry) {
  if (!entry) return;
  u64 start = atomicExch(&slots_of(state().heap.slots)[entry - 1].start, VACATED);
  fence();
  free((void*)start);
  fence();
  atomicSub(&state().held, 1);
}

// Fails only if the heap is full while the quarantine holds nothing.
INLINE u64 allocate(u64 bytes) {
  for (;;) {
    u32 held = live(state().held);
    u64 start = (u64)malloc(bytes);
    if (start || !(held | live(state().held))) return start;
#pragma unroll 1
    for (u32 index = 0; index < QUARANTINE; index++)
      if (live(state().quarantine[index])) __wg_release(atomicExch(&state().quarantine[index], 0));
  }
}

INLINE Object* claim_slot(u64 start, u64 bytes) {
  Index& heap = state().heap;
  u32 level = (65 - __clzll(bytes | 63)) & ~1;
  if (!(live(heap.levels) >> level & 1)) atomicOr(&heap.levels, 1ull << level);
  u32 first = hash(level, start >> level);
#pragma unroll 1
  for (u32 at = first; at != first + MAX_PROBES; at++) {
    Object* slot = slots_of(heap.slots) + (at & mask_of(heap.slots));
    u64 owner = live(slot->start);
    if (owner < CLAIMED && atomicCAS(&slot->start, owner, CLAIMED) == owner) return slot;
  }
  return nullptr;
}

INLINE void refuse(u64 bytes, u32 site, u32 launch, u64 path) {
  Refusal& own = state().refusals[hash(0, path << 24 ^ site) % REFUSALS];
  state().failed_malloc = own.place = {__wg_module.id, site, path};
  state().failed_bytes = own.bytes = bytes;
  u64 asker = u64(launch) << 32 | this_thread() % 1024, earlier = atomicExch(&own.asker, asker);
  if (earlier >> 32 == launch && earlier != asker) own.crowded_launch = launch;
  fence();
  live(state().failed_launch) = launch;
}

ROUTINE u64 __wg_malloc(u64 bytes, u32 site, u32 launch, u64 path) {
  u64 start = allocate(bytes);
  if (start && __wg_module.directory) __wg_mark_unwritten(start, bytes);
  if (!start) {
    refuse(bytes, site, launch, path);
  } else if (Object* slot = claim_slot(start, bytes)) {
    block_in(slot) = {{__wg_module.id, site, path}, NOWHERE, this_thread(), launch, 0};
    live(slot->word) = bytes | IS_PACKED | IS_HEAP;
    fence();
    live(slot->start) = start;
  } else {
    live(state().heap_incomplete) = 1;
  }
  fence();
  return start;
}

// For a variable that an OpenMP compiler has moved off the stack.
ROUTINE u64 __wg_globalize(u64 bytes, u32 site, u32 launch, u64 path) {
  __wg_record(GLOBALIZED, bytes, 0, 0, 0, site, launch, path);
  return __wg_malloc(bytes, site, launch, path);
}

ROUTINE void __wg_free(u64 pointer, u32 site, u32 launch, u64 path) {
  if (!pointer) return;
  Object* slot = __wg_search(&state().heap, pointer);
  if (slot && live(slot->start) == pointer && !(atomicOr(&slot->word, IS_FREED) & IS_FREED)) {
    block_in(slot).freed = {__wg_module.id, site, path};
    atomicAdd(&state().held, 1);
    fence();
    u32* oldest = &state().quarantine[atomicAdd(&state().next_held, 1) % QUARANTINE];
    return __wg_release(atomicExch(oldest, slot - slots_of(state().heap.slots) + 1));
  }
  Object object = __wg_find(pointer);
  if (!object.start && live(state().heap_incomplete)) return free((void*)pointer);
  __wg_record(INVALID_FREE, pointer, 0, object.start, object.word, site, launch, path);
}
