// The routines that rewritten kernels call off their fast path. `runtime.ptx` is compiled from this file:
// `UPDATE_RUNTIME=1 cargo test -p warpgrind-gpu --test runtime` writes it anew.
//
// This file judges an access whose inline test failed. The test is only a filter, so the access may be fine.
#include "marks.h"
#include "races.h"
#include "rendezvous.h"
#include "views.h"

constexpr u64 NULL_PAGE = 4096;
// Offsets within the shared, local and constant spaces are below this, and the addresses of objects are not.
constexpr u64 OFFSET_LIMIT = 1ull << 32;
constexpr u32 ALLOWED = ~0u;

struct Verdict {
  u32 cause;
  Object object;
};

// What must be added to an address of `space` to make it generic.
INLINE u64 window(Space space) {
  u64 shared, local;
  asm volatile("cvta.shared.u64 %0, %1;" : "=l"(shared) : "l"(NULL_PAGE));
  asm volatile("cvta.local.u64 %0, %1;" : "=l"(local) : "l"(NULL_PAGE));
  return space == SHARED ? shared - NULL_PAGE : space == LOCAL ? local - NULL_PAGE : space == CONSTANT ? __wg_module.constant_base : 0;
}

INLINE bool holds(Object object, u64 address, u32 size, Site site) {
  u64 offset = address - object.start, length = size_of(object);
  if (offset <= length && size <= length - offset) return true;
  // Atomics on bytes are widened to their word.
  return site.may_straddle() && length && offset + 3 < length + 3;
}

INLINE Object nearest_shared(u64 address) {
  Object nearest = {};
  u64 least = ~0ull;
#pragma unroll 1
  for (u32 index = 0; index < __wg_module.shared_objects; index++) {
    Object object = __wg_shared_object(index);
    u64 distance = address < object.start ? object.start - address : max(address - object.start, object.word) - object.word;
    if (distance < least) least = distance, nearest = object;
  }
  return nearest;
}

INLINE Object object_of(Tag tag) {
  TagState state = state_of(tag.hi);
  if (state == PLAIN) return {tag.lo, tag.hi - tag.lo};
  if (state == UNRESOLVED || state == EXHAUSTED) return {};
  Object now = __wg_find(tag.lo);
  // A kernel's region may start where the host's object does.
  if (now.word & IS_PART && state == SEAM && size_of(now) != (tag.hi & PAYLOAD)) {
    Object outer = find_in(::state().objects, tag.lo);
    if (outer.start == tag.lo) now = outer;
  }
  if (state != FREED && now.start == tag.lo) return now;
  return {tag.lo, (tag.hi & PAYLOAD) | IS_FREED | (state == MORTAL ? IS_HEAP : 0)};
}

// The space that `raw` belongs to, if the instruction takes it for one of another; otherwise GENERIC.
INLINE Space mistaken_space(u64 raw, Space space, Tag tag, Object own) {
  Space home = space_of(own.start);
  if (space == PARAMETER) return GENERIC;
  if (space != GENERIC && space != GLOBAL) {
    if (space_of(raw) != GLOBAL) return space_of(raw);
    if (own.start) return home != (space == CONSTANT ? GLOBAL : space) || raw - own.start < size_of(own) ? home : GENERIC;
    return raw + OFFSET_LIMIT >= 2 * OFFSET_LIMIT ? GLOBAL : GENERIC;
  }
  if (space == GLOBAL && space_of(raw) != GLOBAL) return space_of(raw);
  if (raw >= OFFSET_LIMIT) return GENERIC;
  if (own.start) return home != GLOBAL ? home : raw + window(CONSTANT) - own.start < size_of(own) ? CONSTANT : GENERIC;
  return tag.lo && tag.lo < OFFSET_LIMIT && __wg_find(tag.lo + window(SHARED)).start ? SHARED : GENERIC;
}

// The pointer came from no object, and the access lies wholly in none. `hit` is where it begins.
INLINE Verdict judge_stray(u64 address, Tag tag, Object hit, u32 launch) {
  if (state_of(tag.hi) == EXHAUSTED) return {HEAP_EXHAUSTED, {0, (tag.hi & PAYLOAD) + 1}};
  if (hit.word & IS_GAP && live(state().heap_incomplete)) return {ALLOWED};
  if (hit.word & IS_FREED) return {USE_AFTER_FREE, hit};
  if (__isShared((void*)address) && __wg_module.flags & UNLISTED_SHARED) return {ALLOWED};
  if (!hit.start) hit = __wg_find(tag.lo);
  if (!hit.start && __isShared((void*)address)) hit = nearest_shared(address);
  if (hit.start) return {OUT_OF_BOUNDS, hit};
  if (address < NULL_PAGE || (tag.lo < NULL_PAGE && address < OFFSET_LIMIT))
    return {live(state().failed_launch) == launch ? HEAP_EXHAUSTED : NULL_POINTER};
  bool unknown_memory = __wg_module.flags & PAGEABLE_ACCESS || live(state().heap_incomplete);
  if (unknown_memory && address >> 56 == 0) return {ALLOWED};
  // A pointer one past the end.
  hit = __wg_find(tag.lo - 1);
  return {hit.start ? OUT_OF_BOUNDS : WILD_POINTER, hit};
}

INLINE Verdict judge(u64 raw, u32 size, Tag tag, Site site, u32 launch) {
  Space space = site.space();
  u64 address = raw + window(space);
  bool usable = space != GLOBAL || space_of(raw) == GLOBAL;
  Object own = object_of(tag);
  if (usable && tag.hi == TRUSTED.hi) return {ALLOWED};
  if (usable && own.start && holds(own, address, size, site)) return {own.word & IS_FREED ? USE_AFTER_FREE : ALLOWED, own};
  if (space == PARAMETER) return {OUT_OF_BOUNDS, own};

  // A tag of another space says nothing about an offset that was merely computed from its pointer.
  bool unsure = !own.start || site.loose() || (space == SHARED && space_of(own.start) != SHARED);
  bool below_seam = state_of(tag.hi) == SEAM && address < own.start;
  Object hit = {};
  if (usable && (unsure || below_seam)) {
    if (unsure && (__isLocal((void*)address) || __wg_is_unchecked_window(address))) return {ALLOWED};
    hit = __wg_find(address);
    if (!hit.start && site.may_straddle()) hit = __wg_find(address + 3);
    bool inside = hit.start && !(hit.word & IS_FREED) && holds(hit, address, size, site);
    if (inside && (unsure || hit.start + size_of(hit) >= own.start)) return {ALLOWED, hit};
  }
  if (Space actual = mistaken_space(raw, space, tag, own)) return {WRONG_SPACE + actual};
  if (own.start) return {own.word & IS_FREED ? USE_AFTER_FREE : OUT_OF_BOUNDS, own};
  return judge_stray(address, tag, hit, launch);
}

// What a plain range stands for if it was only given to pass the inline test: a part of a pool, or all of a padded
// object but its first byte, as `Objects::guess` makes it.
INLINE u64 true_bound(u64 lo, u64 hi) {
  Object object = state_of(hi) == PLAIN ? find_in(state().objects, lo) : Object{};
  bool is_guess = object.start == lo - 1 && !(object.word & IS_PACKED);
  bool is_part = object.word & IS_PART && object.start == lo && hi - lo == size_of(object);
  if (object.start && (is_guess || is_part && object.word & IS_GAP)) return special(UNRESOLVED, lo, 0).hi;
  return is_part ? special(SEAM, lo, hi - lo).hi : hi;
}

// Whether the access may go ahead. `raw` is the address as the instruction has it, sign-extended.
ROUTINE u32 __wg_check(u64 raw, u32 size, u64 lo, u64 hi, u32 site_bits, u32 launch, u64 path) {
  if (!size) return 1;
  if (state_of(hi) == POISONED) return 0;
  if (lo == NO_VALUE) lo = raw;
  if (lo >= OFFSET_LIMIT && space_of(lo) == GLOBAL) hi = true_bound(lo, hi);
  Site site = {site_bits};
  Verdict verdict = judge(raw, size, {lo, hi}, site, launch);
  if (verdict.cause == ALLOWED) {
    if (!(raw & (site.alignment() - 1))) return 1;
    verdict.cause = MISALIGNED;
  }
  u64 address = verdict.object.start ? raw + window(site.space()) : raw;
  __wg_record(verdict.cause, address, size, verdict.object.start, verdict.object.word, site.index(), launch, path);
  return 0;
}

// What the inline test does, for functions that are too large to have it.
ROUTINE u32 __wg_test(u64 raw, u32 size, u64 lo, u64 hi, u32 site_bits, u32 launch, u64 path) {
  Site site = {site_bits};
  i64 address = raw + window(site.space());
  bool inside = address >= i64(lo) && address <= i64(hi - size) && !(raw & (site.alignment() - 1));
  if (inside && (site.space() != GLOBAL || __isGlobal((void*)raw))) return 1;
  return __wg_check(raw, size, lo, hi, site_bits, launch, path);
}
