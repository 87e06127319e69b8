// A kernel's marks on the regions of a pool (`include/warpgrind.h`). Regions are filed among the heap's blocks.
#pragma once
#include "heap.h"

// Whether the bytes lie in one of the host's objects, and may be handed out.
INLINE bool may_mark(u64 start, u64 bytes) {
  Object object = find_in(state().objects, start);
  bool usable = object.start && (object.word & (IS_FREED | IS_GAP)) != IS_FREED;
  return usable && bytes - 1 < object.start + size_of(object) - start;
}

INLINE void set_all_codes(u64 start, u64 bytes, u32 codes) {
  if (!__wg_module.directory) return;
#pragma unroll 1
  for (u64 chunk = start - start % CHUNK; chunk < start + bytes; chunk += CHUNK)
    if (u32* word = global_shadow(__wg_module.directory, chunk))
      set_codes(word, bits_within(chunk, start, start + bytes), codes);
}

INLINE void remove_regions(u64 start, u64 end) {
  u64 slots = live(state().heap.slots);
#pragma unroll 1
  for (u64 levels = live(state().heap.levels); levels; levels &= levels - 1) {
    u32 level = __ffsll(levels) - 1;
#pragma unroll 1
    for (u64 granule = (start >> level) - 1; granule <= (end - 1) >> level; granule++) {
      u32 first = hash(level, granule);
#pragma unroll 1
      for (u32 at = first; at != first + MAX_PROBES; at++) {
        Object* slot = slots_of(slots) + (at & mask_of(slots));
        Object old = read(slot);
        if (old.start == NEVER_USED) break;
        if (old.start > CLAIMED && old.start < end && start < old.start + size_of(old))
          atomicCAS(&slot->start, old.start, VACATED);
      }
    }
  }
}

ROUTINE u64 __wg_mark_allocated(u64 start, u64 bytes, u32 site, u32 launch, u64 path) {
  if (!may_mark(start, bytes)) return start;
  remove_regions(start, start + bytes);
  set_all_codes(start, bytes, ALL_UNWRITTEN);
  if (Object* slot = claim_slot(start, bytes)) {
    block_in(slot) = {{__wg_module.id, site, path}, NOWHERE, this_thread(), launch, 0};
    live(slot->word) = bytes | IS_PACKED | IS_HEAP | IS_PART;
    fence();
    live(slot->start) = start;
  } else {
    live(state().heap_incomplete) = 1;
  }
  // A shortcut would lead to the whole allocation.
#pragma unroll 1
  for (u64 granule = start >> SHORTCUT_SHIFT; granule <= (start + bytes - 1) >> SHORTCUT_SHIFT; granule++)
    live(((Tag*)__wg_module.shortcuts)[granule % SHORTCUTS].hi) = 0;
  fence();
  return start;
}

ROUTINE void __wg_mark_freed(u64 start, u32 site, u32 launch, u64 path) {
  Object* slot = __wg_search(&state().heap, start);
  Object region = slot ? read(slot) : Object{};
  if (!(region.word & IS_PART)) return;
  if (region.start == start && !(atomicOr(&slot->word, IS_FREED) & IS_FREED)) {
    block_in(slot).freed = {__wg_module.id, site, path};
    return fence();
  }
  __wg_record(INVALID_FREE, start, 0, region.start, region.word, site, launch, path);
}

ROUTINE void __wg_mark_defined(u64 start, u64 bytes, u32, u32, u64) {
  if (may_mark(start, bytes)) set_all_codes(start, bytes, DEFINED);
  fence();
}
