// From an address to the object that holds it.
#pragma once
#include "basics.h"

// The rewriter defines these for each module.
extern "C" {
extern __constant__ Module __wg_module;
__device__ Object __wg_shared_object(u32 index);
__device__ u32 __wg_is_unchecked_window(u64 address);
}

INLINE State& state() {
  State* state = __wg_module.state;
  __builtin_assume(__isGlobal(state));
  return *state;
}

INLINE u64 size_of(Object object) { return object.word & PAYLOAD; }
INLINE Space space_of(u64 address) { return __isShared((void*)address) ? SHARED : __isLocal((void*)address) ? LOCAL : GLOBAL; }
INLINE Object* slots_of(u64 slots) { return (Object*)(slots & ~255ull); }
INLINE u32 mask_of(u64 slots) { return (1u << (slots & 255)) - 1; }
INLINE u32 hash(u32 level, u64 granule) { return (granule * 64 + level) * 0x9E3779B97F4A7C15ull >> 32; }

// Both words at once, since another thread or the host may be reusing the slot.
INLINE Object read(const Object* slot) {
  Object object;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(object.start), "=l"(object.word) : "l"(slot));
  return object;
}

// The slot of the object that holds `address` or starts at it.
ROUTINE Object* __wg_search(Index* index, u64 address) {
  u64 slots = live(index->slots);
#pragma unroll 1
  for (u64 levels = live(index->levels); levels; levels &= levels - 1) {
    u32 level = __ffsll(levels) - 1;
#pragma unroll 1
    for (u32 back = 0; back < 2; back++) {
      u32 first = hash(level, (address >> level) - back);
#pragma unroll 1
      for (u32 at = first; at != first + MAX_PROBES; at++) {
        Object* slot = slots_of(slots) + (at & mask_of(slots));
        Object object = read(slot);
        if (object.start == NEVER_USED) break;
        if (object.start > CLAIMED && (address - object.start < size_of(object) || address == object.start)) return slot;
      }
    }
  }
  return nullptr;
}

INLINE Object find_in(Index& index, u64 address) {
  Object* slot = __wg_search(&index, address);
  Object object = slot ? read(slot) : Object{};
  return object.start > CLAIMED ? object : Object{};
}

// The innermost object at a generic address, live or freed.
ROUTINE Object __wg_find(u64 address) {
  if (__isShared((void*)address)) {
#pragma unroll 1
    for (u32 index = 0; index < __wg_module.shared_objects; index++) {
      Object object = __wg_shared_object(index);
      if (address - object.start < object.word) return {object.start, object.word | IS_PACKED};
    }
    return {};
  }
  Object object = find_in(state().heap, address);
  return object.start ? object : find_in(state().objects, address);
}

INLINE Tag special(TagState state, u64 lo, u64 payload) { return {lo, 1ull << 63 | u64(state) << PAYLOAD_BITS | payload}; }
INLINE TagState state_of(u64 hi) { return i64(hi) < 0 ? TagState(hi >> PAYLOAD_BITS & 255) : PLAIN; }

// The tag of a pointer that arrives without one. `Objects::resolve` does the same for kernel parameters.
ROUTINE Tag __wg_resolve(u64 pointer) {
  if (__isLocal((void*)pointer)) return TRUSTED;
  Object object = __wg_find(pointer);
  if (object.word & IS_HEAP && object.word & IS_PART) {
    // A pool's own pointer to its memory is also that of its first region.
    Object outer = find_in(state().objects, pointer);
    if (outer.start == pointer) object = outer;
  }
  if (!object.start || object.word & IS_GAP) return special(UNRESOLVED, pointer, 0);
  u64 size = size_of(object);
  bool packed = object.word & IS_PACKED, at_start = pointer == object.start;
  if (packed && !at_start && object.start + size - pointer < AMBIGUOUS_TAIL) return special(UNRESOLVED, pointer, 0);
  // The slow path makes up for a region's seam.
  bool plain_region = (object.word & (IS_PART | IS_FREED | IS_HEAP)) == IS_PART;
  if (packed && at_start && !plain_region && __wg_find(pointer - 1).start) return special(SEAM, object.start, size);
  if (object.word & IS_FREED) return special(FREED, object.start, size);
  if (object.word & IS_HEAP && __wg_module.flags & CALLS_FREE) return special(MORTAL, object.start, size);
  return {object.start, object.start + size};
}

// What the inline look-up does, for functions that are too large to have it.
ROUTINE Tag __wg_look_up(u64 pointer) {
  if (__isLocal((void*)pointer)) return TRUSTED;
  Object shortcut = read((Object*)__wg_module.shortcuts + (pointer >> SHORTCUT_SHIFT) % SHORTCUTS);
  Tag tag = {shortcut.start, shortcut.word};
  return tag.lo <= pointer && pointer < tag.hi ? tag : __wg_resolve(pointer);
}
