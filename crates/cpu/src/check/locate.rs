//! Checks a whole gang's access at once where it can, and hands out the host addresses.

use bytemuck::Pod;
use ptx::{InstId, Space};

use super::{Site, judge, objects, tag};
use crate::code::{Class, Value};
use crate::memory::raw::Checked;
use crate::memory::{Window, space_of};
use crate::run::{Affine, Cx, LANE_BITS, LANES, Mask, Raw, Row, WARPS, lanes, warp_lanes, warp_mask, warps};

/// A core's scratch space for locating accesses.
pub struct Locator {
    /// Global objects that were used lately, each with the number of the launch in which it was.
    pub(super) recent: [(u64, Option<Window>); 61],
    offsets: [Row<u32>; WARPS],
    addresses: [usize; LANES],
}

impl Default for Locator {
    fn default() -> Locator {
        Locator { recent: [(0, None); 61], offsets: [[0; 32]; WARPS], addresses: [0; LANES] }
    }
}

/// Where each lane's access goes. It holds until the next call of [`locate`].
#[derive(Clone, Copy)]
pub struct Located {
    /// The active lanes whose access is allowed.
    pub allowed: Mask,
    pattern: Pattern,
}

#[derive(Clone, Copy)]
enum Pattern {
    /// `first + lane * step`
    Linear { first: usize, step: usize },
    /// `base + offsets[lane]`. In an active warp, the inactive lanes have offset 0, which can be read.
    Offsets { base: usize },
    /// `addresses[lane]`
    Scattered,
}

/// Checks the active lanes' accesses, and records the faults.
#[inline(always)]
pub fn locate(cx: &mut Cx, site: &Site, address: Value, tag: Value, instruction: InstId) -> Located {
    if let Some(window) = common_window(cx, site, address, tag) {
        // Adding this to the register gives the offset in the window.
        let shift = site.base.wrapping_add_signed(site.offset).wrapping_sub(window.start);
        let last = window.size - u64::from(site.size);
        let pattern = match (cx.registers.affine(address), address.class) {
            (Some(affine), class) => linear(cx.mask, site, &window, affine, class, shift, last),
            (None, Class::Narrow) => offsets::<u32>(cx, site, &window, address, shift, last),
            (None, _) => offsets::<u64>(cx, site, &window, address, shift, last),
        };
        if let Some(pattern) = pattern {
            return Located { allowed: cx.mask, pattern };
        }
    }
    let mut addresses = [0; LANES];
    let allowed = judge::each_lane(cx, site, address, tag, instruction, &mut addresses);
    cx.worker.locator.addresses = addresses;
    Located { allowed, pattern: Pattern::Scattered }
}

/// The live object that all active lanes are held to, if there is one and the access can fit.
#[inline]
fn common_window(cx: &mut Cx, site: &Site, address: Value, tag: Value) -> Option<Window> {
    let first = cx.first_lane();
    let value = cx.registers.lane(tag, first);
    let is_common =
        cx.registers.uniform(tag).is_some() || lanes(cx.mask).all(|lane| cx.registers.lane(tag, lane) == value);
    let owner = if value == tag::UNKNOWN { None } else { objects::owner(cx, value, cx.mask) };
    let window = match owner {
        Some(window) if is_common => window,
        // Pointers that differ but all lie in one object came from that object.
        Some(window)
            if window.lane_stride == 0 && lanes(cx.mask).all(|lane| window.contains(cx.registers.lane(tag, lane))) =>
        {
            window
        }
        None if is_common => {
            let target = judge::raw_address(cx, site, address, first).wrapping_add(site.base);
            objects::hit(cx, target, cx.mask)?
        }
        _ => return None,
    };
    let fits_space = match site.space {
        Space::Generic => true,
        Space::Const => cx.launch.kernel.layout.constants.contains(&window.start),
        space => space == space_of(window.start),
    };
    let is_usable = window.live && window.size >= site.size.into() && judge::is_writable(cx, site, &window);
    (fits_space && is_usable).then_some(window)
}

/// An affine address is in bounds if it is for the lowest and the highest active lane.
#[inline(always)]
fn linear(
    mask: Mask,
    site: &Site,
    window: &Window,
    affine: Affine,
    class: Class,
    shift: u64,
    last: u64,
) -> Option<Pattern> {
    let (low, high) = (mask.trailing_zeros() as usize, LANES - 1 - mask.leading_zeros() as usize);
    let (mut offset, mut step) = (affine.at(low).wrapping_add(shift), affine.step as i64);
    if class == Class::Narrow {
        (offset, step) = (u64::from(offset as u32), i64::from(step as i32));
    }
    let end = offset.checked_add_signed(step.checked_mul((high - low) as i64)?)?;
    let is_aligned = (window.start.wrapping_add(offset) | step as u64) & u64::from(site.align - 1) == 0;
    let first = window.host.wrapping_add(offset as usize).wrapping_sub(low.wrapping_mul(step as usize));
    let step = (step as usize).wrapping_add(window.lane_stride as usize);
    (offset <= last && end <= last && is_aligned).then_some(Pattern::Linear { first, step })
}

#[inline(always)]
fn offsets<R: Raw>(
    cx: &mut Cx,
    site: &Site,
    window: &Window,
    address: Value,
    shift: u64,
    last: u64,
) -> Option<Pattern> {
    let rows = cx.registers.rows::<R>(address, 0);
    let (shift, mut highest, mut bits) = (R::truncate(shift), 0u32, R::default());
    for (warp, active) in warps(cx.mask) {
        let (row, offsets) = (cx.registers.row::<R>(rows, warp), &mut cx.worker.locator.offsets[warp]);
        for lane in 0..32 {
            let offset =
                std::hint::select_unpredictable(active & LANE_BITS[lane] != 0, row[lane].add(shift), R::default());
            bits = bits | offset;
            offsets[lane] = offset.into() as u32;
            highest = highest.max(offsets[lane]);
        }
        if window.lane_stride != 0 {
            (0..32).for_each(|lane| {
                offsets[lane] = offsets[lane].wrapping_add((32 * warp + lane) as u32 * window.lane_stride)
            });
        }
    }
    let bits: u64 = bits.into();
    let is_inside = bits >> 32 == 0 && u64::from(highest) <= last;
    (is_inside && (bits | window.start) & u64::from(site.align - 1) == 0)
        .then_some(Pattern::Offsets { base: window.host })
}

impl Located {
    /// The place that all lanes share, if they do.
    #[inline(always)]
    pub fn common(&self) -> Option<Checked> {
        // SAFETY: `linear` found this address in a live object, aligned and with room for the access.
        if let Pattern::Linear { first, step: 0 } = self.pattern { Some(unsafe { Checked::new(first) }) } else { None }
    }

    #[inline(always)]
    pub fn lane(&self, locator: &Locator, lane: usize) -> Option<Checked> {
        let address = match self.pattern {
            Pattern::Linear { first, step } => first.wrapping_add(lane.wrapping_mul(step)),
            Pattern::Offsets { base } => base + locator.offsets[lane / 32][lane % 32] as usize,
            Pattern::Scattered => locator.addresses[lane],
        };
        // SAFETY: `locate` found an allowed lane's address in a live object, aligned and with room for the access.
        (self.allowed >> lane & 1 != 0).then(|| unsafe { Checked::new(address) })
    }

    /// A warp's values, where `T` has the size of the access. A lane that is not allowed gets zero or a stray value.
    #[inline(always)]
    pub fn read<T: Pod>(&self, locator: &Locator, warp: usize) -> Row<T> {
        let allowed = warp_mask(self.allowed, warp);
        let mut row = [T::zeroed(); 32];
        // SAFETY: as in `lane`. A whole row is read only where every lane is allowed, or by offsets that are all inside.
        unsafe {
            match self.pattern {
                Pattern::Linear { first, step } if allowed == u32::MAX => {
                    let first = first.wrapping_add((32 * warp).wrapping_mul(step));
                    if step == size_of::<T>() {
                        return Checked::new(first).read();
                    }
                    (0..32)
                        .for_each(|lane| row[lane] = Checked::new(first.wrapping_add(lane.wrapping_mul(step))).read());
                }
                Pattern::Offsets { base } if allowed.count_ones() > 8 => {
                    let offsets = &locator.offsets[warp];
                    if is_contiguous(offsets, size_of::<T>()) {
                        return Checked::new(base + offsets[0] as usize).read();
                    }
                    (0..32).for_each(|lane| row[lane] = Checked::new(base + offsets[lane] as usize).read());
                }
                _ => {
                    for lane in warp_lanes(allowed) {
                        row[lane] = self.lane(locator, 32 * warp + lane).map_or(T::zeroed(), Checked::read);
                    }
                }
            }
        }
        row
    }

    /// Stores a warp's values for its allowed lanes, where `T` has the size of the access.
    #[inline(always)]
    pub fn write<T: Pod>(&self, locator: &Locator, warp: usize, row: &Row<T>) {
        let (allowed, offsets) = (warp_mask(self.allowed, warp), &locator.offsets[warp]);
        // SAFETY: as in `lane`. A whole row is written only where every lane is allowed.
        unsafe {
            match self.pattern {
                Pattern::Linear { first, step } if allowed == u32::MAX && step == size_of::<T>() => {
                    Checked::new(first.wrapping_add(32 * warp * step)).write(*row);
                }
                Pattern::Linear { first, step } if allowed == u32::MAX => {
                    let at = |lane: usize| Checked::new(first.wrapping_add((32 * warp + lane).wrapping_mul(step)));
                    (0..32).for_each(|lane| at(lane).write(row[lane]));
                }
                Pattern::Offsets { base } if allowed == u32::MAX && is_contiguous(offsets, size_of::<T>()) => {
                    Checked::new(base + offsets[0] as usize).write(*row);
                }
                Pattern::Offsets { base } if allowed == u32::MAX => {
                    (0..32).for_each(|lane| Checked::new(base + offsets[lane] as usize).write(row[lane]));
                }
                _ => {
                    for lane in warp_lanes(allowed) {
                        self.lane(locator, 32 * warp + lane).inspect(|place| place.write(row[lane]));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn is_contiguous(offsets: &Row<u32>, size: usize) -> bool {
    let first = offsets[0];
    u64::from(offsets[31]) == u64::from(first) + 31 * size as u64
        && (0..32).fold(0, |wrong, lane| wrong | offsets[lane] ^ (first + (lane * size) as u32)) == 0
}
