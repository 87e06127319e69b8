//! What is remembered of an access, and which sorts of access conflict.

use host::{AccessKind, OtherAccess, ThreadId};
use ptx::{Instruction, Mnemonic, Module, Opcode, Space};

use crate::check::Site;
use crate::kernel::Kernel;

/// The threads that a strong access or a fence deals with. The system is one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Cluster,
    Device,
}

pub const SCOPES: usize = 3;

/// What an instruction's modifiers say about order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Semantics {
    /// `None` for a weak access.
    pub scope: Option<Scope>,
    pub acquires: bool,
    pub releases: bool,
    is_volatile: bool,
    is_swap: bool,
    /// See [`Semantics::unrecorded`].
    pub(super) is_unrecorded: bool,
}

impl Semantics {
    pub fn of(mnemonic: &Mnemonic) -> Semantics {
        let is_fence = matches!(mnemonic.opcode, Opcode::Fence | Opcode::Membar);
        let scope = match mnemonic.which(&["cta", "cluster"]) {
            Some("cta") => Scope::Block,
            Some(_) => Scope::Cluster,
            None => Scope::Device,
        };
        let (acquires, releases) = (mnemonic.has("acquire"), mnemonic.has("release"));
        let both = mnemonic.has("acq_rel") || is_fence && !acquires && !releases;
        Semantics {
            scope: (is_fence || mnemonic.is_strong()).then_some(scope),
            acquires: acquires || both,
            releases: releases || both,
            is_volatile: mnemonic.has("volatile"),
            is_swap: mnemonic.has("cas"),
            is_unrecorded: false,
        }
    }

    /// Like [`Semantics::of`]. An atomic that only loads is spared by plain loads, as a swap is.
    pub fn of_access(instruction: &Instruction) -> Semantics {
        let own = Semantics::of(&instruction.mnemonic);
        Semantics { is_swap: own.is_swap || ptx::idioms::only_loads(instruction), ..own }
    }

    /// The fence that belongs on both sides of an atomic whose order the compiler has dropped.
    pub fn lost_by(module: &Module, instruction: &Instruction) -> Option<Semantics> {
        let scope = if instruction.mnemonic.space() == Space::Shared { Scope::Block } else { Scope::Device };
        let fence = Semantics { scope: Some(scope), acquires: true, releases: true, ..Semantics::default() };
        (ptx::openmp::may_have_lost_order(instruction) && module.is_openmp()).then_some(fence)
    }

    /// For the updates of a bulk reduction.
    pub fn relaxed() -> Semantics {
        Semantics { scope: Some(Scope::Device), ..Semantics::default() }
    }

    /// For a read of shared memory that no one thread makes, and that any of a warpgroup may wait for. It races with
    /// earlier writes, and a later one can only be a hazard.
    pub fn unrecorded() -> Semantics {
        Semantics { is_unrecorded: true, ..Semantics::default() }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Kind: u16 {
        const READS = 1;
        const WRITES = 1 << 1;
        const STRONG = 1 << 2;
        /// Strong, and at the device's scope.
        const FAR = 1 << 3;
        const VOLATILE = 1 << 4;
        const SWAP = 1 << 5;
        /// Of less than a word.
        const NARROW = 1 << 6;
        /// A strong read or atomic of a word, which may stand for one of a part of it.
        const WIDENED = 1 << 7;
        /// A store of the same value as an unordered other.
        const ECHO = 1 << 8;
        /// A store that leaves what was there before the launch, in a kernel whose blocks signal to each other.
        const SILENT = 1 << 9;
        /// Strong, and at the cluster's scope or the device's.
        const CLUSTER = 1 << 10;
    }
}

impl Kind {
    #[inline(always)]
    pub fn of(site: &Site) -> Kind {
        let semantics = site.semantics;
        let mut kind = Kind::empty();
        kind.set(Kind::READS, site.kind != AccessKind::Write);
        kind.set(Kind::WRITES, site.kind != AccessKind::Read);
        kind.set(Kind::STRONG, semantics.scope.is_some());
        kind.set(Kind::CLUSTER, semantics.scope >= Some(Scope::Cluster));
        kind.set(Kind::FAR, semantics.scope == Some(Scope::Device));
        kind.set(Kind::VOLATILE, semantics.is_volatile);
        kind.set(Kind::SWAP, semantics.is_swap);
        kind.set(Kind::NARROW, site.size < 4);
        kind.set(Kind::WIDENED, site.may_straddle() && (semantics.is_swap || site.kind == AccessKind::Read));
        kind
    }

    pub fn access(self) -> AccessKind {
        match (self.contains(Kind::READS), self.contains(Kind::WRITES)) {
            (true, true) => AccessKind::Atomic,
            (true, false) => AccessKind::Read,
            (false, _) => AccessKind::Write,
        }
    }

    #[inline(always)]
    pub fn is_store(self) -> bool {
        !self.contains(Kind::READS)
    }

    /// Whether both are strong, in scopes that cover each other. `apart` is the narrowest that holds both threads.
    #[inline(always)]
    pub fn is_strong_with(self, other: Kind, apart: Scope) -> bool {
        (self & other).contains([Kind::STRONG, Kind::CLUSTER, Kind::FAR][apart as usize])
    }

    /// Whether two such accesses race unless something orders them.
    ///
    /// A plain load that meets a compare-and-swap is taken for the guess that starts a retry loop, and a word-sized one
    /// for an atomic on some other part of the word. Algorithms that work in place let one block read an element while
    /// another writes it back unchanged.
    #[inline(always)]
    pub fn conflicts(self, other: Kind, apart: Scope) -> bool {
        let is_guess =
            |load: Kind, swap: Kind| !load.intersects(Kind::WRITES | Kind::STRONG) && swap.contains(Kind::SWAP);
        let both = self | other;
        both.contains(Kind::WRITES)
            && !self.is_strong_with(other, apart)
            && !both.contains(Kind::NARROW | Kind::WIDENED)
            && (!both.contains(Kind::SILENT) || (self & other).contains(Kind::WRITES))
            && !(both.contains(Kind::SWAP) && (is_guess(self, other) || is_guess(other, self)))
    }

    /// Whether this conflicts with all that `earlier` does, so that it can stand for it.
    #[inline(always)]
    pub fn covers(self, earlier: Kind) -> bool {
        let excuses = Kind::STRONG | Kind::CLUSTER | Kind::FAR | Kind::SWAP | Kind::SILENT;
        earlier.contains(self & excuses) && self.contains(earlier & Kind::WRITES)
    }
}

/// An access by some lanes of a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub block: u32,
    /// The block's time.
    pub time: u32,
    pub lanes: u32,
    /// The site, the kind and the warp.
    packed: u32,
}

const WARP_BITS: u32 = 5;
const KIND_BITS: u32 = 11;

/// Sites are numbered below this.
pub const SITES: u32 = 1 << (32 - WARP_BITS - KIND_BITS);

impl Record {
    /// By no lane of warp 0.
    #[inline(always)]
    pub fn new(block: u32, time: u32, site: u32, kind: Kind) -> Record {
        Record { block, time, lanes: 0, packed: (site << KIND_BITS | u32::from(kind.bits())) << WARP_BITS }
    }

    #[inline(always)]
    pub fn by(self, warp: usize, lanes: u32) -> Record {
        Record { lanes, packed: self.packed >> WARP_BITS << WARP_BITS | warp as u32, ..self }
    }

    #[inline(always)]
    pub fn only(self, lanes: u32) -> Record {
        Record { lanes, ..self }
    }

    /// That of the lowest of its lanes.
    pub fn thread(&self) -> ThreadId {
        ThreadId { block: self.block.into(), thread: 32 * self.warp() + self.lanes.trailing_zeros() }
    }

    #[inline(always)]
    pub fn warp(&self) -> u32 {
        self.packed % (1 << WARP_BITS)
    }

    #[inline(always)]
    pub fn kind(&self) -> Kind {
        Kind::from_bits_retain((self.packed >> WARP_BITS) as u16 % (1 << KIND_BITS))
    }

    pub fn site(&self) -> u32 {
        self.packed >> (WARP_BITS + KIND_BITS)
    }

    pub fn describe(&self, kernel: &Kernel) -> OtherAccess {
        OtherAccess {
            kind: self.kind().access(),
            stack: kernel.frames_of_site(self.site()),
            thread: Some(self.thread()),
        }
    }

    #[inline(always)]
    pub fn with(self, flag: Kind) -> Record {
        Record { packed: self.packed | u32::from(flag.bits()) << WARP_BITS, ..self }
    }

    #[inline(always)]
    pub fn has_threads_of(&self, other: &Record) -> bool {
        (self.block, self.warp(), self.lanes) == (other.block, other.warp(), other.lanes)
    }

    /// Whether they differ in their lanes alone.
    #[inline(always)]
    pub fn is_like(&self, other: &Record) -> bool {
        (self.block, self.time, self.packed) == (other.block, other.time, other.packed)
    }
}
