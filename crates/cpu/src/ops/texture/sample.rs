//! Which texels a fetch needs, and with what weights (CUDA Programming Guide, "Texture Fetching").

use smallvec::{SmallVec, smallvec};

use crate::texture::{Addressing, Texture};

/// Hardware keeps eight bits of a weight's fraction.
const WEIGHT_STEPS: f32 = 256.0;

/// A texel's column, row and slice, or `None` for the border; and its weight.
pub type Tap = (Option<[u64; 3]>, f32);
pub type Taps = SmallVec<[Tap; 8]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    Nearest,
    /// Texels of no weight are left out, so they need not be defined.
    Linear,
    /// The four texels of `Linear`, in the order of `tld4`'s results.
    Gather,
}

/// For a point on up to three axes, in texels. With fewer, it lies in `slice`.
pub fn taps(texture: &Texture, point: &[f64], slice: u64, filter: Filter, modes: [Addressing; 3]) -> Taps {
    let mut taps: Taps = smallvec![(Some([0, 0, slice]), 1.0)];
    for (axis, &at) in point.iter().enumerate() {
        let at = if filter == Filter::Nearest { at } else { at - 0.5 };
        let first = at.floor() as i64;
        let fraction = ((at - at.floor()) as f32 * WEIGHT_STEPS).round() / WEIGHT_STEPS;
        let fraction = if filter == Filter::Nearest || fraction.is_nan() { 0.0 } else { fraction };
        let steps = [(first, 1.0 - fraction), (first.saturating_add(1), fraction)];
        let mut next = Taps::new();
        for (index, share) in steps.into_iter().filter(|&(_, share)| share != 0.0 || filter == Filter::Gather) {
            let index = address(index, texture.extent[axis], modes[axis]);
            next.extend(taps.iter().map(|&(texel, weight)| {
                let moved = texel.zip(index).map(|(mut texel, index)| {
                    texel[axis] = index;
                    texel
                });
                (moved, weight * share)
            }));
        }
        taps = next;
    }
    if filter == Filter::Gather { [2, 3, 1, 0].into_iter().map(|corner| taps[corner]).collect() } else { taps }
}

/// The texel that an index means on an axis of `length` texels.
fn address(index: i64, length: u64, mode: Addressing) -> Option<u64> {
    let length = length as i64;
    let index = match mode {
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
