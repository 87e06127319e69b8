//! Shows, for one launch, that no two threads of a group of accesses touch the same byte.
//!
//! With the launch's numbers put in, each address is a constant plus a stride for each axis of the thread's index, plus
//! any multiple of its loops' steps. If each stride clears all that the smaller ones span, the index can be read off the
//! address like the digits of a number. Constants and steps must then leave those digits alone.

use host::Launch;

/// `tid.x` to `tid.z`, then `ctaid.x` to `ctaid.z`.
const AXES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Atom {
    Index(usize),
    Extent(usize),
    /// The signed number of `bytes` at `offset` in the kernel's arguments.
    Argument {
        offset: usize,
        bytes: usize,
    },
    /// How often a loop has turned, which may be anything.
    Turns(u32),
    /// A register that is set in several places. None is left in a group.
    Changing(u32),
}

/// A sum of products.
pub type Formula = std::collections::BTreeMap<Vec<Atom>, i64>;

/// All the watched accesses to one object, each with its address and size.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Group {
    /// Other blocks have shared memory of their own.
    pub is_shared: bool,
    pub accesses: Vec<(Formula, u32)>,
}

#[derive(Default)]
struct Line {
    constant: i64,
    strides: [i64; AXES],
    steps: Vec<(u32, i64)>,
}

impl Group {
    pub fn is_private(&self, launch: &Launch) -> bool {
        let extents =
            std::array::from_fn(|axis| [launch.geometry.block, launch.geometry.grid][axis / 3][axis % 3].into());
        self.separates(extents, launch.arguments).unwrap_or(false)
    }

    fn separates(&self, extents: [i64; AXES], arguments: &[u8]) -> Option<bool> {
        let lines = self.accesses.iter().map(|(address, _)| line(address, extents, arguments));
        let lines = lines.collect::<Option<Vec<Line>>>()?;
        let strides = lines.first()?.strides;
        // Each is a stride and what it spans, in descending order.
        let mut digits = Vec::new();
        for axis in (0..if self.is_shared { 3 } else { AXES }).filter(|&axis| extents[axis] > 1) {
            let stride = strides[axis].checked_abs().filter(|&stride| stride > 0)?;
            digits.push((stride, stride.checked_mul(extents[axis])?));
        }
        digits.sort_by(|a, b| b.cmp(a));
        let Some(&(_, period)) = digits.first() else { return Some(true) };
        let lowest = lines.iter().map(|line| line.constant).min()?;
        let keeps_digits = |(line, &(_, size)): (&Line, &(Formula, u32))| {
            let (mut rest, mut room) = (line.constant.abs_diff(lowest) as i64 % period, period);
            let fits = digits.iter().all(|&(stride, span)| {
                let fits = rest - rest % span <= room - span;
                (rest, room) = (rest % span, stride);
                fits
            });
            let is_alike = line.strides == strides && line.steps.iter().all(|(_, step)| step % period == 0);
            fits && is_alike && rest <= room - i64::from(size)
        };
        Some(lines.iter().zip(&self.accesses).all(keeps_digits))
    }
}

fn line(formula: &Formula, extents: [i64; AXES], arguments: &[u8]) -> Option<Line> {
    let mut line = Line::default();
    for (atoms, &factor) in formula {
        let (mut product, mut variable) = (factor, None);
        for &atom in atoms {
            match atom {
                Atom::Extent(axis) => product = product.checked_mul(extents[axis])?,
                Atom::Argument { offset, bytes } => {
                    let (top, rest) = arguments.get(offset..offset + bytes)?.split_last()?;
                    let value =
                        rest.iter().rev().fold(i64::from(top.cast_signed()), |all, &byte| all << 8 | i64::from(byte));
                    product = product.checked_mul(value)?;
                }
                _ if variable.replace(atom).is_some() => return None,
                _ => {}
            }
        }
        let sum = match variable {
            None => &mut line.constant,
            Some(Atom::Index(axis)) => &mut line.strides[axis],
            Some(Atom::Turns(turns)) => {
                line.steps.extend(line.steps.iter().all(|(own, _)| *own != turns).then_some((turns, 0)));
                &mut line.steps.iter_mut().find(|(own, _)| *own == turns)?.1
            }
            Some(_) => return None,
        };
        *sum = sum.checked_add(product)?;
    }
    Some(line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustc_hash::FxHashMap;

    use super::*;

    fn group(strides: [i64; 2], step: i64, accesses: &[(i64, u32)]) -> Group {
        let terms =
            [(vec![Atom::Index(0)], strides[0]), (vec![Atom::Index(3)], strides[1]), (vec![Atom::Turns(0)], step)];
        let access =
            |&(constant, size): &(i64, u32)| (terms.iter().cloned().chain([(vec![], constant)]).collect(), size);
        Group { is_shared: false, accesses: accesses.iter().map(access).collect() }
    }

    const EXTENTS: [i64; AXES] = [3, 1, 1, 2, 1, 1];

    #[test]
    fn fields_stripes_and_grid_strides_are_private() {
        assert_eq!(group([8, 24], 48, &[(0, 4), (4, 4), (48, 8)]).separates(EXTENTS, &[]), Some(true));
        assert_eq!(group([4, 24], 0, &[(0, 4), (12, 4)]).separates(EXTENTS, &[]), Some(true));
        assert_eq!(group([4, 12], 0, &[(0, 4), (4, 4)]).separates(EXTENTS, &[]), Some(false));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]
        #[test]
        fn no_byte_of_a_private_group_has_two_threads(
            strides in [-4..5i64, -13..14i64],
            step in prop::sample::select(vec![0, 6, 12, 24]),
            accesses in prop::collection::vec((0..14i64, 1..3u32), 1..3),
        ) {
            let mut owners = FxHashMap::default();
            if group(strides, step, &accesses).separates(EXTENTS, &[]) == Some(true) {
                for (thread, turn) in (0..6).flat_map(|thread| (0..3).map(move |turn| (thread, turn))) {
                    let base = thread % 3 * strides[0] + thread / 3 * strides[1] + turn * step;
                    for byte in accesses.iter().flat_map(|&(constant, size)| constant..constant + i64::from(size)) {
                        prop_assert_eq!(*owners.entry(base + byte).or_insert(thread), thread);
                    }
                }
            }
        }
    }
}
