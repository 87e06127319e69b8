//! A frame's registers, for all lanes of a gang.
//!
//! Most values are the same in every lane, or follow a simple rule from lane to lane. Such a register is only its
//! [`Affine`] form, and its lanes are written out when an operation first needs them.

use bytemuck::{Pod, Zeroable};

use super::simd::shared;
use super::{Affine, LANES, Mask, WARPS, warps};
use crate::code::{Class, Code, Value};
use crate::memory::PATTERN;
use crate::undefined::Taints;

/// One warp's part of a register.
pub type Row<R> = [R; 32];

/// The bits of one lane: `u32` in a narrow slot, `u64` in a wide one.
pub trait Raw: Pod + Default + std::ops::BitOr<Output = Self> + Into<u64> + Send + Sync {
    /// The rows in one slot's worth of storage. A wide register takes two slots.
    const ROWS_PER_SLOT: usize;
    const CLASS: Class;
    fn truncate(bits: u64) -> Self;
    fn add(self, other: Self) -> Self;
}

macro_rules! raw {
    ($($ty:ty: $rows:expr, $class:ident;)*) => {$(
        impl Raw for $ty {
            const ROWS_PER_SLOT: usize = $rows;
            const CLASS: Class = Class::$class;

            #[inline(always)]
            fn truncate(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
        }
    )*};
}
raw!(u32: WARPS, Narrow; u64: WARPS / 2, Wide;);

#[derive(Clone, Copy, Default)]
struct Shape {
    affine: Affine,
    is_affine: bool,
    has_lanes: bool,
    stamp: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Storage([u32; LANES]);

/// Where an operand's rows are: warp `w` reads row `first + (w & warps)`.
#[derive(Clone, Copy)]
pub struct Rows {
    first: usize,
    warps: usize,
}

/// Wide slots that hold uniform inputs and results that await blending. A function's own slots come after them.
pub const SCRATCH_INPUTS: u32 = 4;
pub const SCRATCH_OUTPUTS: u32 = 4;
/// Wide slots for running an operation on other values than its own.
const SPARES: u32 = 3;

#[derive(Default)]
pub struct Registers {
    storage: Vec<Storage>,
    shapes: Vec<Shape>,
    predicates: Vec<Mask>,
    pub taints: Taints,
    /// The launch whose kernel has run its setup here, or zero.
    pub set_up_for: u64,
}

impl Registers {
    pub const FIRST_SLOT: u32 = 2 * (SCRATCH_INPUTS + SCRATCH_OUTPUTS + SPARES);

    pub fn spare_slot(number: usize) -> u32 {
        2 * (SCRATCH_INPUTS + SCRATCH_OUTPUTS + number as u32)
    }

    /// Whether these only stand in for a frame's.
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// Makes room for a function. A register that is never written reads as zero, or as undefined memory does.
    pub fn prepare(&mut self, code: &Code, lanes: Mask) {
        if self.shapes.len() < code.slots as usize {
            self.storage.resize(code.slots as usize, Storage::zeroed());
            self.shapes.resize(code.slots as usize, Shape::default());
        }
        if code.setup.is_empty() {
            self.set_up_for = 0;
        }
        self.predicates.clear();
        self.predicates.resize(code.predicates as usize, 0);
        code.blocks[0].live.iter().for_each(|slot| self.set_affine(slot, Affine::default()));
        self.taints.clear();
        for &value in &code.unwritten {
            self.taints.set_unwritten(value, lanes);
            if value.class != Class::Predicate {
                self.set_affine(value.slot, Affine::uniform(u64::from_ne_bytes([PATTERN; 8]) >> (64 - value.width)));
            }
        }
    }

    #[inline(always)]
    pub fn affine(&self, value: Value) -> Option<Affine> {
        if value.class == Class::Constant {
            return Some(Affine::uniform(value.bits));
        }
        let shape = &self.shapes[value.slot as usize];
        let Affine { base, step, jump, shift } = shape.affine;
        shape.is_affine.then_some(Affine { base, step, jump, shift })
    }

    #[inline(always)]
    pub fn uniform(&self, value: Value) -> Option<u64> {
        self.affine(value).filter(|affine| affine.is_uniform()).map(|affine| affine.base)
    }

    #[inline(always)]
    pub fn predicate(&self, value: Value) -> Mask {
        let bits = if value.class == Class::Constant { 0 } else { self.predicates[value.slot as usize] };
        if value.bits & 1 == 0 { bits } else { !bits }
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, out: Value, bits: Mask, mask: Mask) {
        let old = &mut self.predicates[out.slot as usize];
        *old = *old & !mask | bits & mask;
    }

    /// One lane of a value of any class.
    #[inline]
    pub fn lane(&self, value: Value, lane: usize) -> u64 {
        match value.class {
            Class::Constant => value.bits,
            Class::Predicate => (self.predicate(value) >> lane) as u64 & 1,
            Class::Narrow => self.lane_of::<u32>(value, lane),
            Class::Wide => self.lane_of::<u64>(value, lane),
        }
    }

    #[inline(always)]
    fn lane_of<R: Raw>(&self, value: Value, lane: usize) -> u64 {
        match self.affine(value) {
            Some(affine) => R::truncate(affine.at(lane)).into(),
            None => self.row::<R>(Registers::rows_of::<R>(value.slot), lane / 32)[lane % 32].into(),
        }
    }

    #[inline(always)]
    pub fn rows_of<R: Raw>(slot: u32) -> Rows {
        Rows { first: slot as usize * R::ROWS_PER_SLOT, warps: WARPS - 1 }
    }

    /// Makes an input's rows readable. Inputs that are in use together need different `positions`.
    #[inline(always)]
    pub fn rows<R: Raw>(&mut self, value: Value, position: u32) -> Rows {
        if value.class != Class::Constant && self.shapes[value.slot as usize].has_lanes {
            return Registers::rows_of::<R>(value.slot);
        }
        shared!(match self.uniform(value) {
            Some(bits) => {
                let rows = Rows { warps: 0, ..Registers::rows_of::<R>(2 * position) };
                *self.row_mut(rows, 0) = [R::truncate(bits); 32];
                rows
            }
            None => {
                self.fill::<R>(value.slot);
                Registers::rows_of::<R>(value.slot)
            }
        })
    }

    #[inline(always)]
    pub fn row<R: Raw>(&self, rows: Rows, warp: usize) -> &Row<R> {
        &bytemuck::cast_slice(&self.storage)[rows.first + (warp & rows.warps)]
    }

    #[inline(always)]
    pub fn row_mut<R: Raw>(&mut self, rows: Rows, warp: usize) -> &mut Row<R> {
        &mut bytemuck::cast_slice_mut(&mut self.storage)[rows.first + (warp & rows.warps)]
    }

    /// Writes out the lanes of an affine register.
    #[inline(always)]
    fn fill<R: Raw>(&mut self, slot: u32) {
        let shape = &mut self.shapes[slot as usize];
        if std::mem::replace(&mut shape.has_lanes, true) {
            return;
        }
        let (affine, first) = (shape.affine, slot as usize * R::ROWS_PER_SLOT * 32);
        let (mut value, step) = (R::truncate(affine.base), R::truncate(affine.step));
        let lanes = &mut bytemuck::cast_slice_mut::<_, R>(&mut self.storage)[first..first + LANES];
        for lane in &mut *lanes {
            *lane = value;
            value = value.add(step);
        }
        if affine.jump != 0 {
            for (index, lane) in (0u32..).zip(lanes) {
                *lane = lane.add(R::truncate(affine.jump.wrapping_mul((index >> (affine.shift % 32)).into())));
            }
        }
    }

    #[inline(always)]
    pub fn set_affine(&mut self, slot: u32, affine: Affine) {
        let shape = &mut self.shapes[slot as usize];
        // Field by field: a copy of the whole would go through the stack, and stall on the stores that put it there.
        (shape.affine.base, shape.affine.step) = (affine.base, affine.step);
        (shape.affine.jump, shape.affine.shift) = (affine.jump, affine.shift);
        (shape.is_affine, shape.has_lanes) = (true, false);
    }

    /// Declares that the slot's rows hold its value.
    #[inline(always)]
    pub fn set_lanes(&mut self, slot: u32) {
        let shape = &mut self.shapes[slot as usize];
        (shape.is_affine, shape.has_lanes, shape.stamp) = (false, true, 0);
    }

    /// A number with which to recognise a value that is not affine. Writing the slot's lanes makes it zero.
    #[inline(always)]
    pub fn stamp(&mut self, slot: u32) -> &mut u64 {
        &mut self.shapes[slot as usize].stamp
    }

    /// Copies the lanes of `mask` from `source` into a slot, and keeps the slot's other lanes.
    #[inline(always)]
    pub fn blend<R: Raw>(&mut self, slot: u32, source: Rows, mask: Mask) {
        shared!({
            self.fill::<R>(slot);
            self.set_lanes(slot);
            for (warp, lanes) in warps(mask) {
                let new = *self.row::<R>(source, warp);
                let old = self.row_mut::<R>(Registers::rows_of::<R>(slot), warp);
                *old = select(lanes, &new, old);
            }
        });
    }

    /// Like `blend`, for an affine source.
    #[inline(always)]
    pub fn blend_affine<R: Raw>(&mut self, slot: u32, affine: Affine, mask: Mask) {
        self.set_affine(2 * SCRATCH_INPUTS, affine);
        self.blend_scratch::<R>(slot, mask);
    }

    #[inline(never)]
    fn blend_scratch<R: Raw>(&mut self, slot: u32, mask: Mask) {
        let (shape, scratch) = (&self.shapes[slot as usize], 2 * SCRATCH_INPUTS);
        if !shape.is_affine || shape.affine != self.shapes[scratch as usize].affine {
            let source = self.rows::<R>(Value::whole(R::CLASS, scratch), SCRATCH_INPUTS);
            self.blend::<R>(slot, source, mask);
        }
    }

    pub fn digest(&self, hasher: &mut impl std::hash::Hasher) {
        hasher.write(bytemuck::cast_slice(&self.storage));
        hasher.write(bytemuck::cast_slice(&self.predicates));
        for Shape { affine, .. } in &self.shapes {
            hasher.write(bytemuck::bytes_of(&[affine.base, affine.step, affine.jump, affine.shift.into()]));
        }
    }

    /// Copies a wide value from another frame. Without `keep`, the slot's other lanes may be lost.
    pub fn receive(&mut self, slot: u32, from: &Registers, value: Value, mask: Mask, keep: bool) {
        if self.taints.any() || from.taints.any() {
            self.taints.copy(Value::whole(Class::Wide, slot), Some(&from.taints), value, mask);
        }
        match (from.affine(value), keep) {
            (Some(affine), false) => self.set_affine(slot, affine),
            (Some(affine), true) => self.blend_affine::<u64>(slot, affine, mask),
            (None, _) => {
                let target = Registers::rows_of::<u64>(if keep { 0 } else { slot });
                for (warp, _) in warps(mask) {
                    *self.row_mut::<u64>(target, warp) = *from.row(Registers::rows_of::<u64>(value.slot), warp);
                }
                if keep { self.blend::<u64>(slot, target, mask) } else { self.set_lanes(slot) }
            }
        }
    }
}

/// Each lane's own bit. Testing against this table vectorises where a shift by the lane does not.
pub const LANE_BITS: Row<u32> = {
    let (mut bits, mut lane) = ([0; 32], 0);
    while lane < 32 {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// `chosen` in the lanes of `mask`, and `other` in the rest.
#[inline(always)]
pub fn select<R: Raw>(mask: u32, chosen: &Row<R>, other: &Row<R>) -> Row<R> {
    let mut row = *other;
    for lane in 0..32 {
        let (a, b) = (chosen[lane], other[lane]);
        row[lane] = std::hint::select_unpredictable(mask & LANE_BITS[lane] != 0, a, b);
    }
    row
}
