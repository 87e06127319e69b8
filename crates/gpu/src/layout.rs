//! The data that the host shares with the device runtime. `device/layout.h` defines it and explains each field.

use bytemuck::{Pod, Zeroable};
use ptx::Space;

use crate::race::layout::History;

/// The object that a pointer came from: a range of generic addresses, or a state that fails every inline test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Tag {
    pub lo: u64,
    pub hi: u64,
}

#[derive(Clone, Copy)]
pub enum TagState {
    Unresolved = 1,
    Freed = 2,
    Seam = 4,
    Exhausted = 5,
    Poisoned = 6,
}

const PAYLOAD_BITS: u32 = 48;

impl Tag {
    pub const TRUSTED: Tag = Tag { lo: 0, hi: 1 << 62 };
    /// For a pointer whose value on arrival is not known either.
    pub const UNKNOWN: Tag = Tag::unresolved(u64::MAX);

    pub const fn special(state: TagState, lo: u64, payload: u64) -> Tag {
        Tag { lo, hi: 1 << 63 | (state as u64) << PAYLOAD_BITS | payload }
    }

    /// `None` unless it is a plain range.
    pub fn range(self) -> Option<std::ops::Range<u64>> {
        (self.hi.cast_signed() >= 0).then_some(self.lo..self.hi)
    }

    pub const fn unresolved(pointer: u64) -> Tag {
        Tag::special(TagState::Unresolved, pointer, 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Object {
    pub start: u64,
    pub word: u64,
}

impl Object {
    pub const FREED: u64 = 1 << 63;
    pub const PACKED: u64 = 1 << 62;
    pub const PART: u64 = 1 << 60;
    pub const GAP: u64 = 1 << 59;
    pub const NEVER_USED: Object = Object { start: 0, word: 0 };
    pub const VACATED: Object = Object { start: 1, word: 0 };

    /// Whether a slot holds an object, and no marker.
    pub fn exists(self) -> bool {
        self.start > 2
    }

    pub fn size(self) -> u64 {
        self.word & ((1 << PAYLOAD_BITS) - 1)
    }

    pub fn end(self) -> u64 {
        self.start + self.size()
    }

    pub fn is_freed(self) -> bool {
        self.word & Object::FREED != 0
    }

    pub fn is_packed(self) -> bool {
        self.word & Object::PACKED != 0
    }

    pub fn is_part(self) -> bool {
        self.word & Object::PART != 0
    }

    pub fn is_gap(self) -> bool {
        self.word & Object::GAP != 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Index {
    pub slots: u64,
    pub levels: u64,
}

impl Index {
    pub fn new(address: u64, capacity: usize, levels: u64) -> Index {
        Index { slots: address | u64::from(capacity.ilog2()), levels }
    }
}

pub const MAX_PROBES: usize = 64;
pub use host::AMBIGUOUS_TAIL;
/// Offsets within the shared, local and constant spaces are below this, and the addresses of objects are not.
pub const OFFSET_LIMIT: u64 = 1 << 32;
pub const SHORTCUT_SHIFT: u32 = 16;
pub const SHORTCUTS: usize = 1 << 16;
pub const TALLIES: usize = 2048;
const QUARANTINE: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub module: u32,
    pub site: u32,
    pub path: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HeapBlock {
    pub allocated: Place,
    pub freed: Place,
    pub thread: u64,
    pub launch: u32,
    unused: u32,
}

/// The spaces, in the order of their codes.
pub const SPACES: [Space; 6] = [Space::Generic, Space::Global, Space::Shared, Space::Local, Space::Const, Space::Param];

/// Stands for `brkpt`, in place of the address of a trap's message.
pub const BREAKPOINT: u64 = 1;

pub mod cause {
    pub const OUT_OF_BOUNDS: u32 = 0;
    pub const USE_AFTER_FREE: u32 = 1;
    pub const MISALIGNED: u32 = 2;
    pub const NULL_POINTER: u32 = 3;
    pub const WILD_POINTER: u32 = 4;
    pub const HEAP_EXHAUSTED: u32 = 5;
    pub const INVALID_FREE: u32 = 6;
    pub const TRAP: u32 = 7;
    pub const WRONG_SPACE: u32 = 8;
    pub const UNDEFINED: u32 = 16;
    pub const ABSENT_SOURCE: u32 = 17;
    pub const GLOBALIZED: u32 = 24;
    pub const HALTED: u32 = 25;
}

pub mod home {
    pub const NO_OBJECT: u32 = 0;
    pub const HOST_OBJECT: u32 = 1;
    pub const HEAP_OBJECT: u32 = 2;
    pub const STACK_OBJECT: u32 = 3;
    pub const OTHER_SHARED_OBJECT: u32 = 4;
    pub const MARKED_OBJECT: u32 = 5;
    pub const SHARED_OBJECT: u32 = 6;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub place: Place,
    pub allocated: Place,
    pub freed: Place,
    pub thread: u64,
    pub address: u64,
    pub start: u64,
    pub length: u64,
    pub other: u64,
    pub launch: u32,
    pub cause: u32,
    pub size: u32,
    pub home: u32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub key: u64,
    pub count: u64,
    pub not_min_thread: u64,
    pub max_thread: u64,
    pub not_min_address: u64,
    pub max_address: u64,
    pub lock: u32,
    pub announced: u32,
    /// The latest launch, above what its guilty accesses have cost.
    pub toll: u64,
    pub sample: Sample,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    pub ready: u32,
    pub tally: u32,
    pub sample: Sample,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    pub objects: Index,
    pub tallies: u64,
    pub notices: u64,
    pub blocks: u64,
    pub heap: Index,
    pub history: History,
    pub spare_shadows: [u64; 2],
    pub heap_incomplete: u32,
    notice_count: u32,
    failed_malloc: Place,
    failed_bytes: u64,
    failed_launch: u32,
    held: u32,
    next_held: u32,
    quarantine: [u32; QUARANTINE],
    pub is_halted: u32,
    pub refusals: [Refusal; REFUSALS],
}

pub const REFUSALS: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Refusal {
    pub place: Place,
    pub bytes: u64,
    pub asker: u64,
    pub crowded_launch: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Module {
    pub state: u64,
    pub shortcuts: u64,
    pub constant_base: u64,
    pub directory: u64,
    pub id: u32,
    pub shared_objects: u32,
    pub flags: u32,
    pub unused: u32,
}

impl Module {
    pub const CALLS_FREE: u32 = 1;
    pub const UNLISTED_SHARED: u32 = 2;
    pub const PAGEABLE_ACCESS: u32 = 4;
    pub const CLUSTER_MEMORY: u32 = 8;
}

/// What the handler is told about an access.
pub struct SiteBits {
    pub site: u32,
    pub space: Space,
    pub alignment: u32,
    pub loose: bool,
    pub may_straddle: bool,
}

impl SiteBits {
    pub const MAX_SITES: usize = 1 << 24;

    pub fn encode(&self) -> u32 {
        let space = SPACES.iter().position(|&space| space == self.space).unwrap_or(0) as u32;
        let flags = u32::from(self.loose) << 6 | u32::from(self.may_straddle) << 7;
        self.site << 8 | flags | self.alignment.ilog2() << 3 | space
    }
}

pub mod code {
    pub const UNWRITTEN: u32 = 1;
    pub const COMPUTED: u32 = 3;
}

pub const GRANULE_BITS: u32 = 16;
/// The size and the alignment of a granule's shadow.
pub const GRANULE_SHADOW: u64 = (1 << GRANULE_BITS) / 4;
pub const DIRECTORY_BITS: u32 = 21;
pub const KEY_SHIFT: u32 = 48;
pub const KEY_MARK: u64 = 1 << 63;

#[repr(C, align(16))]
pub struct Frame {
    pub next: u64,
    pub start: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub enum Update {
    Replace,
    Define,
    Compute,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rows {
    start: u64,
    extent: [u64; 3],
    pitch: u64,
    slice_pitch: u64,
}

impl From<host::Rows> for Rows {
    fn from(host::Rows { start, extent, pitch, slice_pitch }: host::Rows) -> Rows {
        Rows { start, extent, pitch, slice_pitch }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub not_first: u64,
    pub not_last: u64,
}

pub const SURVEYS: usize = 1024;
const _: () = assert!(host::PADDING_LIMIT == 16, "`device/layout.h` has it too");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Survey {
    pub turn: u32,
    pub transfer: u32,
    pub runs: [Run; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    pub directory: u64,
    pub to: Rows,
    pub from: Rows,
    pub survey: u64,
    pub results: u64,
    pub results_told: u64,
    pub transfer: u32,
    /// For a copy without a source.
    pub codes: u32,
}
