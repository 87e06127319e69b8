//! What an operation can see and change.

use host::ThreadId;

use super::block::ThreadBlock;
use super::gang::Gang;
use super::registers::{Registers, Rows, SCRATCH_INPUTS};
use super::{Affine, Cluster, LANES, Launch, Mask, Raw, Worker, lanes};
use crate::code::{Class, SlotSet, Value};

pub struct Cx<'a> {
    /// The running frame's, on loan.
    pub registers: Registers,
    /// The lanes that the operation acts on. Never empty.
    pub mask: Mask,
    /// A guard has switched off some of the running lanes, so they keep every register.
    pub guarded: bool,
    /// The slots that waiting lanes of this frame will read. Writing any other slot need not spare them.
    pub protected: SlotSet,
    /// Set by an operation that has to wait; see [`crate::code::BasicBlock::waits`].
    pub stalled: bool,
    /// Set by an operation that may be part of a loop that waits for another thread.
    pub polled: bool,
    /// Whether any check but that of memory is on. If not, one test skips all their work.
    pub is_thorough: bool,
    /// Indexes the gang's frames.
    pub frame: usize,
    pub gang: &'a mut Gang,
    /// The block's gangs before and after it.
    pub siblings: [&'a mut [Gang]; 2],
    pub block: &'a mut ThreadBlock,
    pub cluster: &'a mut Cluster,
    pub worker: &'a mut Worker,
    pub launch: &'a Launch,
}

impl<'a> Cx<'a> {
    #[inline(always)]
    pub fn new(
        gang: &'a mut Gang,
        block: &'a mut ThreadBlock,
        cluster: &'a mut Cluster,
        worker: &'a mut Worker,
        launch: &'a Launch,
    ) -> Self {
        Cx {
            registers: Registers::default(),
            mask: 0,
            guarded: false,
            protected: SlotSet::default(),
            stalled: false,
            polled: false,
            is_thorough: launch.kernel.layout.follows_undefined(),
            frame: 0,
            gang,
            siblings: [&mut [], &mut []],
            block,
            cluster,
            worker,
            launch,
        }
    }

    #[inline(always)]
    fn must_blend(&self, out: Value) -> bool {
        self.guarded || self.protected.contains(out.slot)
    }

    #[inline(always)]
    pub fn write_affine<R: Raw>(&mut self, out: Value, affine: Affine) {
        let cut = |bits| -> u64 { R::truncate(bits).into() };
        let shift = if cut(affine.jump) == 0 { 0 } else { affine.shift };
        let affine = Affine { base: cut(affine.base), step: cut(affine.step), jump: cut(affine.jump), shift };
        if self.must_blend(out) {
            self.registers.blend_affine::<R>(out.slot, affine, self.mask);
        } else {
            self.registers.set_affine(out.slot, affine);
        }
    }

    /// Writes one value to every lane of an output of any class.
    #[inline]
    pub fn write_uniform(&mut self, out: Value, bits: u64) {
        match out.class {
            Class::Predicate => self.write_predicate(out, if bits & 1 == 0 { 0 } else { Mask::MAX }),
            Class::Narrow => self.write_affine::<u32>(out, Affine::uniform(bits)),
            Class::Wide | Class::Constant => self.write_affine::<u64>(out, Affine::uniform(bits)),
        }
    }

    #[inline(always)]
    pub fn write_predicate(&mut self, out: Value, bits: Mask) {
        self.registers.set_predicate(out, bits, self.mask);
    }

    /// Where to put the rows of an output. Outputs that are in use together need different `positions`.
    #[inline(always)]
    pub fn begin<R: Raw>(&self, out: Value, position: u32) -> Rows {
        Registers::rows_of::<R>(if self.must_blend(out) { 2 * (SCRATCH_INPUTS + position) } else { out.slot })
    }

    /// Completes [`Cx::begin`] once the active warps' rows are written.
    #[inline(always)]
    pub fn commit<R: Raw>(&mut self, out: Value, rows: Rows) {
        if self.must_blend(out) {
            self.registers.blend::<R>(out.slot, rows, self.mask);
        } else {
            self.registers.set_lanes(out.slot);
        }
    }

    /// Writes an output of any class, lane by lane.
    pub fn write_lanes(&mut self, out: Value, values: &[u64; LANES]) {
        match out.class {
            Class::Predicate => {
                self.write_predicate(
                    out,
                    lanes(self.mask).fold(0, |bits, lane| bits | Mask::from(values[lane] & 1) << lane),
                );
            }
            Class::Narrow => self.write_rows::<u32>(out, values),
            Class::Wide | Class::Constant => self.write_rows::<u64>(out, values),
        }
    }

    fn write_rows<R: Raw>(&mut self, out: Value, values: &[u64; LANES]) {
        let rows = self.begin::<R>(out, 0);
        for (warp, _) in super::warps(self.mask) {
            *self.registers.row_mut(rows, warp) = std::array::from_fn(|lane| R::truncate(values[32 * warp + lane]));
        }
        self.commit::<R>(out, rows);
    }

    #[inline(always)]
    pub fn first_lane(&self) -> usize {
        self.mask.trailing_zeros() as usize % LANES
    }

    pub fn thread(&self, lane: usize) -> ThreadId {
        ThreadId { block: self.block.index, thread: (self.gang.index * LANES + lane) as u32 }
    }
}
