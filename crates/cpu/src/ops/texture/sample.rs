//! Which texels a fetch needs, and with what weights (CUDA Programming Guide, "Texture Fetching").

use std::num::NonZeroU64;

use smallvec::SmallVec;

use crate::texture::{Addressing, Texture};

/// Hardware keeps eight bits of a weight's fraction.
pub const WEIGHT_STEPS: u32 = 256;

/// A texel's address, or `None` for the border; and its weight.
pub type Tap = (Option<NonZeroU64>, f32);
pub type Taps = SmallVec<[Tap; 4]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    Nearest,
    /// Texels of no weight are left out, so they need not be defined.
    Linear,
    /// The four texels of `Linear`, in the order of `tld4`'s results.
    Gather,
}

/// Fills `taps` for a point on up to three axes, in texels. With fewer, it lies in `slice`.
pub fn find(taps: &mut Taps, texture: &Texture, point: &[f64], slice: u64, filter: Filter, modes: [Addressing; 3]) {
    taps.push((NonZeroU64::new(texture.address([0, 0, slice])), 1.0));
    let strides = [texture.format.size(), texture.pitch, texture.pitch.wrapping_mul(texture.extent[1])];
    for (axis, &at) in point.iter().enumerate() {
        let step = |(texel, weight): Tap, index: i64, share: f32| {
            let moved = texel.zip(address(index, texture.extent[axis], modes[axis]));
            (moved.and_then(|(texel, index)| texel.checked_add(index.wrapping_mul(strides[axis]))), weight * share)
        };
        let at = if filter == Filter::Nearest { at } else { at - 0.5 };
        let mut first = at as i64;
        first = first.saturating_sub((first as f64 > at).into());
        let steps =
            if filter == Filter::Nearest { 0 } else { ((at - first as f64) * f64::from(WEIGHT_STEPS) + 0.5) as u32 };
        let (steps, next, count) = (steps.min(WEIGHT_STEPS), first.saturating_add(1), taps.len());
        let fraction = steps as f32 / WEIGHT_STEPS as f32;
        for index in 0..count {
            let tap = taps[index];
            match steps {
                0 if filter != Filter::Gather => taps[index] = step(tap, first, 1.0),
                WEIGHT_STEPS if filter != Filter::Gather => taps[index] = step(tap, next, 1.0),
                _ => {
                    taps[index] = step(tap, first, 1.0 - fraction);
                    taps.push(step(tap, next, fraction));
                }
            }
        }
    }
    if filter == Filter::Gather {
        *taps = [2, 3, 1, 0].map(|corner| taps[corner]).into();
    }
}

/// The texel that an index means on an axis of `length` texels.
fn address(index: i64, length: u64, mode: Addressing) -> Option<u64> {
    let length = length as i64;
    let index = match mode {
        _ if (0..length).contains(&index) => index,
        _ if length == 0 => return None,
        Addressing::Wrap => index.rem_euclid(length),
        Addressing::Clamp => index.clamp(0, length - 1),
        Addressing::Mirror => index.rem_euclid(2 * length).min(2 * length - 1 - index.rem_euclid(2 * length)),
        Addressing::Border => index,
    };
    (0..length).contains(&index).then_some(index as u64)
}

/// The face of a cube that a direction points to, and the normalized place on it.
pub fn cube_face([x, y, z]: [f32; 3]) -> (u64, [f32; 2]) {
    let (face, major, s, t) = if x.abs() > y.abs() && x.abs() > z.abs() {
        if x >= 0.0 { (0, x, -z, -y) } else { (1, -x, z, -y) }
    } else if y.abs() > z.abs() {
        if y >= 0.0 { (2, y, x, z) } else { (3, -y, x, -z) }
    } else if z >= 0.0 {
        (4, z, x, -y)
    } else {
        (5, -z, -x, -y)
    };
    (face, [s, t].map(|along| (along / major + 1.0) / 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_continues_the_axis_in_its_own_way() {
        let around = |mode| [-4, -1, 0, 2, 3, 7].map(|index| address(index, 3, mode));
        assert_eq!(around(Addressing::Wrap), [2, 2, 0, 2, 0, 1].map(Some));
        assert_eq!(around(Addressing::Clamp), [0, 0, 0, 2, 2, 2].map(Some));
        assert_eq!(around(Addressing::Mirror), [2, 0, 0, 2, 2, 1].map(Some));
        assert_eq!(around(Addressing::Border), [None, None, Some(0), Some(2), None, None]);
    }
}
