// The data that the device runtime shares with the host. `src/layout.rs` mirrors this file.
#pragma once
#include "race_layout.h"

// The object that a pointer came from, as generic addresses lo..hi. A tag that is no plain range has a negative
// `hi`, which holds a TagState and a payload, so that every inline test fails and the handler decides.
struct Tag {
  u64 lo, hi;
};

enum TagState : u32 {
  PLAIN,
  UNRESOLVED,  // `lo` is the pointer's value, or NO_VALUE.
  FREED,       // The payload is the size.
  MORTAL,      // A heap block that this kernel may free. The payload is the size.
  SEAM,        // The pointer arrived where one object ends and this one starts. The payload is the size.
  EXHAUSTED,   // A null from `malloc`. The payload is the call's site.
  POISONED,    // The result of a load that was already reported.
};

constexpr u32 PAYLOAD_BITS = 48;
constexpr u64 PAYLOAD = (1ull << PAYLOAD_BITS) - 1;
constexpr u64 NO_VALUE = ~0ull;
constexpr Tag TRUSTED = {0, 1ull << 62};

// An entry of an Index. A `start` of 0 means no object.
struct alignas(16) Object {
  u64 start;
  u64 word;  // The size, and the flags below.
};

constexpr u64 IS_FREED = 1ull << 63, IS_PACKED = 1ull << 62, IS_HEAP = 1ull << 61;
// A part of a pool: a region or, with IS_GAP, the room between regions. A gap that must not be touched counts as freed.
// The regions that kernels mark are among the heap's blocks, and lie inside the host's objects.
constexpr u64 IS_PART = 1ull << 60, IS_GAP = 1ull << 59;
constexpr u64 NEVER_USED = 0, VACATED = 1, CLAIMED = 2;

// An open-addressed hash of objects. One of at most 2^level bytes is filed under (level, start >> level).
struct Index {
  u64 slots;   // An aligned address, with the logarithm of the capacity in its low byte.
  u64 levels;  // One bit for each level in use.
};

constexpr u32 MAX_PROBES = 64;
constexpr u32 SHORTCUT_SHIFT = 16, SHORTCUTS = 1 << 16;

// A pointer this close to a packed object's end may be a biased pointer to its neighbour.
constexpr u64 AMBIGUOUS_TAIL = 1024;

// An instruction, and the calls that led to it.
struct Place {
  u32 module, site;
  u64 path;
};

constexpr Place NOWHERE = {~0u, 0, 0};

struct HeapBlock {
  Place allocated, freed;
  u64 thread;
  u32 launch, unused;
};

enum Space : u32 { GENERIC, GLOBAL, SHARED, LOCAL, CONSTANT, PARAMETER };

// A wrong address space is WRONG_SPACE plus the space that the address belongs to.
enum Cause : u32 {
  OUT_OF_BOUNDS,
  USE_AFTER_FREE,
  MISALIGNED,
  NULL_POINTER,
  WILD_POINTER,
  HEAP_EXHAUSTED,
  INVALID_FREE,
  TRAP,
  WRONG_SPACE,
  UNDEFINED = 16,
  ABSENT_SOURCE,  // The address is the number of the shuffle.
  GLOBALIZED = 24,  // No fault. The address is the size of a variable that came from the heap.
  HALTED,           // No fault. The host has told the thread to stop.
  DATA_RACE = 32,  // From here on, a place is a spot and then the other side's.
  LOCKSTEP_EXCHANGE,
  STREAM_RACE,
  BARRIER_DIVERGENCE,
  OWN_LANE_MISSING,
  LANES_NEVER_ARRIVE,
  SHARED_ALIAS,
  DEAD_SHARED_STORE,
};

// Where the object of a Sample lives. The n-th shared object is SHARED_OBJECT + n.
enum Home : u32 { NO_OBJECT, HOST_OBJECT, HEAP_OBJECT, STACK_OBJECT, OTHER_SHARED_OBJECT, MARKED_OBJECT, SHARED_OBJECT };

// One guilty access.
struct Sample {
  Place place, allocated, freed;
  u64 thread, address, start, length;
  u64 other;  // For the race check: more about the other side.
  u32 launch, cause, size, home;
};

// Every guilty access of one cause at one place. Minima are kept inverted, so that zero means none.
struct Tally {
  u64 key, count;
  u64 not_min_thread, max_thread, not_min_address, max_address;
  u32 lock, announced;
  u64 toll;  // The latest launch, above what its guilty accesses have cost.
  Sample sample;  // That of the lowest thread.
};

// A new Tally's first sample, in host memory, where it survives the context.
struct Notice {
  u32 ready, tally;
  Sample sample;
};

// A place at which `malloc` has returned null. Others may take its slot.
struct Refusal {
  Place place;
  u64 bytes;
  u64 asker;           // The launch, above the index in its block of the latest thread.
  u64 crowded_launch;  // One in which that index has changed.
};

constexpr u32 TALLIES = 2048, QUARANTINE = 256, REFUSALS = 32;

// One for each context. The host writes the fields up to `heap_incomplete`.
struct State {
  Index objects;
  Tally* tallies;
  Notice* notices;  // TALLIES of them, and one that says that the tallies ran out.
  HeapBlock* blocks;
  Index heap;
  History history;
  u64 spare_shadows, spare_shadows_end;  // For the heap's granules.
  u32 heap_incomplete;
  u32 notice_count;
  Place failed_malloc;
  u64 failed_bytes;
  u32 failed_launch;
  u32 held, next_held;
  u32 quarantine[QUARANTINE];  // One more than a slot of `heap`, or 0.
  u32 is_halted;               // The host sets it when a launch is overdue.
  Refusal refusals[REFUSALS];
};

enum ModuleFlag : u32 {
  CALLS_FREE = 1,
  UNLISTED_SHARED = 2,  // Kernels may use shared memory that `__wg_shared_object` does not list.
  PAGEABLE_ACCESS = 4,  // The device can reach all of the host's memory.
  CLUSTER_MEMORY = 8,   // A generic address may be in another block's shared memory.
};

// One for each rewritten module, in constant memory.
struct Module {
  State* state;
  u64 shortcuts;  // For the inline look-up: a Tag for each 64 KiB of addresses.
  u64 constant_base;
  u64* directory;  // Null without the check of definedness.
  u32 id, shared_objects, flags, unused;
};

// What is known about an access before it runs.
struct Site {
  u32 bits;
  __device__ Space space() const { return Space(bits & 7); }
  __device__ u32 alignment() const { return 1u << (bits >> 3 & 7); }
  __device__ bool loose() const { return bits & 64; }
  __device__ bool may_straddle() const { return bits & 128; }
  __device__ u32 index() const { return bits >> 8; }
};

// Whether a byte is defined.
enum Code : u32 { DEFINED, UNWRITTEN = 1, COMPUTED = 3 };
constexpr u32 ALL_UNWRITTEN = 0x55555555 * UNWRITTEN;

constexpr u32 GRANULE_BITS = 16, DIRECTORY_BITS = 21, KEY_SHIFT = 48;
constexpr u64 GRANULE = 1 << GRANULE_BITS, KEY_MARK = 1ull << 63;

// Leads the codes of a local variable.
struct alignas(16) Frame {
  Frame* next;
  u64 start, size, unused;
};

// What an atomic does to the codes of its target.
enum Update : u32 {
  REPLACE,
  DEFINE,  // A byte becomes defined if the operand's is.
  COMPUTE,
};

// One side of a transfer.
struct Rows {
  u64 start, width, height, depth, pitch, slice_pitch;
};

// The first and last byte of a run, inverted, so that zero means none.
struct Run {
  u64 not_first, not_last;
};

constexpr u32 SURVEYS = 1024, SORTS = 3, PADDING_LIMIT = 16;

// What a copy takes to the host: the first run that is computed, the first never-written one that is too long for
// padding, and the never-written one that it starts with.
struct Survey {
  u32 turn;  // While it is under way, the blocks that have finished. In a result, its number from 1.
  u32 transfer;
  Run runs[SORTS];
};

// The parameter of the kernels in `upkeep.cu`.
struct Job {
  u64* directory;
  Rows to, from;
  Survey* survey;
  Survey* results;  // SURVEYS of them in host memory, used in turn.
  u32* results_told;
  u32 transfer;
  u32 codes;  // For a copy without a source.
};
