//! `tex` and `tld4`.

use std::num::NonZeroU64;

use host::AccessKind;
use ptx::{Instruction, Operand, Type};

use super::sample::{self, Filter, Taps, cube_face};
use super::{Geometry, LARGEST, Results, detail, emit, site};
use crate::code::{Class, Handler, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::ops::half::from_half;
use crate::ops::runs::{Runs, addresses, with_lanes};
use crate::ops::wrong_type;
use crate::run::{Cx, LANES, lanes, lanes_where};
use crate::texture::{Addressing, ChannelKind, Texture};
use crate::undefined::Mark;

const FACES: u64 = 6;

#[derive(Clone, Copy)]
struct Fetch {
    geometry: Geometry,
    has_integer_coordinates: bool,
    /// The channel that `tld4` takes from each of its texels.
    gathered: Option<usize>,
    /// The inputs that hold the level of detail, both gradients and the offset, where it has them.
    level: Option<usize>,
    gradients: Option<[usize; 2]>,
    offset: Option<usize>,
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let [result @ (Type::U32 | Type::S32 | Type::F32), coordinate @ (Type::S32 | Type::F32)] = mnemonic.types[..]
    else {
        return wrong_type();
    };
    let details = usize::from(mnemonic.has("level")) + 2 * usize::from(mnemonic.has("grad"));
    let (to, place, rest) = match instruction.operands.as_slice() {
        [to, place, rest @ ..] if (details..=details + 1).contains(&rest.len()) => (to, place, rest),
        _ => return unsupported("depth comparisons are not implemented"),
    };
    // No array is sparse, so every texel is resident.
    let (to, is_resident) = if let Operand::Pair(both) = to { (&both[0], Some(&both[1])) } else { (to, None) };
    if to.elements().len() != 4 {
        return unsupported("its operands do not fit its vector size");
    }
    let (geometry, mut ins) = Geometry::lower(lowering, mnemonic, place, coordinate)?;
    let mut starts = Vec::new();
    for (index, operand) in rest.iter().enumerate() {
        let is_offset = index == details;
        let (ty, count) = match (is_offset, details) {
            (true, _) => (Type::S32, geometry.axes),
            (false, 1) => (coordinate, 1),
            (false, _) => (Type::F32, geometry.axes),
        };
        if operand.elements().len() < count || (is_offset && !matches!(operand, Operand::Vector(_))) {
            return unsupported("depth comparisons are not implemented");
        }
        starts.push(ins.len());
        for element in &operand.elements()[..count] {
            ins.push(lowering.input(element, ty)?);
        }
    }
    let (level, gradients) = ((details == 1).then(|| starts[0]), (details == 2).then(|| [starts[0], starts[1]]));
    let gathered = ["r", "g", "b", "a"].iter().position(|name| mnemonic.has(name));
    if gathered.is_some() && geometry.axes - usize::from(geometry.is_cube) != 2 {
        return unsupported("it gathers only from two dimensions");
    }
    let outs: Vec<Value> = to.elements().iter().map(|to| lowering.output(to, result)).collect::<Result<_>>()?;
    let fetch = Fetch {
        geometry,
        has_integer_coordinates: coordinate == Type::S32,
        gathered,
        level,
        gradients,
        offset: starts.get(details).copied(),
    };
    emit(lowering, (&ins, ins.len()), &outs, move |cx, op, texture, results| fetch.run(cx, op, texture, results));
    if let Some(predicate) = is_resident {
        let out = lowering.output(predicate, Type::Pred)?;
        lowering.emit(Handler::new(|cx, op| cx.write_uniform(op.outs[0], 1)), &[], &[out]);
    }
    Ok(())
}

impl Fetch {
    fn filter(&self, texture: &Texture) -> Filter {
        match self.gathered {
            Some(_) => Filter::Gather,
            None if texture.sampler.is_filtered && gives_floats(texture) && !self.has_integer_coordinates => {
                Filter::Linear
            }
            None => Filter::Nearest,
        }
    }

    fn find(&self, taps: &mut Taps, cx: &Cx, op: &Op, texture: &Texture, lane: usize) {
        let word = |input: usize| op.ins.get(input).map_or(0, |&value| cx.registers.lane(value, lane) as u32);
        let (Texture { extent, sampler, .. }, layer, given) = (texture, u64::from(word(1)), [2, 3, 4].map(word));
        let scaled = |at: f32, axis: usize| f64::from(at * extent[axis] as f32);
        if self.geometry.is_cube {
            let (face, [s, t]) = cube_face(given.map(f32::from_bits));
            let slice = (layer.min((extent[2] / FACES).saturating_sub(1)) * FACES + face).min(extent[2] - 1);
            return sample::find(
                taps,
                texture,
                &[scaled(s, 0), scaled(t, 1)],
                slice,
                self.filter(texture),
                [Addressing::Clamp; 3],
            );
        }
        let point = [0, 1, 2].map(|axis| match f32::from_bits(given[axis]) {
            _ if self.has_integer_coordinates => f64::from(given[axis] as i32),
            at if sampler.has_normalized_coordinates => scaled(at, axis),
            at => at.into(),
        });
        let offset =
            |axis| self.offset.filter(|_| axis < self.geometry.axes).map_or(0, |first| word(first + axis) as i32);
        let point = [0, 1, 2].map(|axis| point[axis] + f64::from(offset(axis)));
        // Only normalized coordinates can wrap or mirror.
        let is_kept = |mode| sampler.has_normalized_coordinates || mode == Addressing::Border;
        let modes = sampler.addressing.map(|mode| if is_kept(mode) { mode } else { Addressing::Clamp });
        sample::find(taps, texture, &point[..self.geometry.axes], layer.min(extent[2] - 1), self.filter(texture), modes)
    }

    fn wanted_level(&self, cx: &Cx, op: &Op, texture: &Texture, lane: usize) -> f32 {
        let word = |input: usize| cx.registers.lane(op.ins[input], lane) as u32;
        let along = |first, axis| if axis < self.geometry.axes { f32::from_bits(word(first + axis)) } else { 0.0 };
        match (self.level, self.gradients) {
            (Some(input), _) if self.has_integer_coordinates => word(input) as i32 as f32,
            (Some(input), _) => f32::from_bits(word(input)),
            (_, Some(both)) => {
                detail::of_gradients(texture, both.map(|first| [0, 1, 2].map(|axis| along(first, axis))))
            }
            _ => 0.0,
        }
    }

    /// Reads each level of detail for the lanes that need it.
    fn run(&self, cx: &mut Cx, op: &Op, texture: &Texture, results: &mut Results) {
        if texture.level_count() == 1 || self.gathered.is_some() {
            return self.read_level(cx, op, texture, None, results);
        }
        let blends = texture.sampler.blends_levels && gives_floats(texture);
        let mut chosen = [(0, 0.0); LANES];
        lanes(cx.mask)
            .for_each(|lane| chosen[lane] = detail::choose(texture, self.wanted_level(cx, op, texture, lane), blends));
        for level in 0..texture.level_count() {
            let shares = chosen.map(|(finer, share)| match level.checked_sub(finer) {
                Some(0) => 1.0 - share,
                Some(1) => share,
                _ => 0.0,
            });
            with_lanes(cx, lanes_where(cx.mask, |lane| shares[lane] > 0.0), |cx| {
                self.read_level(cx, op, &texture.level(level), blends.then_some(&shares), results)
            });
        }
    }

    /// Reads the first texel of every lane together, then the second, and so on. With `shares`, it is one of two levels.
    fn read_level(
        &self,
        cx: &mut Cx,
        op: &Op,
        texture: &Texture,
        shares: Option<&[f32; LANES]>,
        results: &mut Results,
    ) {
        let mut all: [Taps; LANES] = std::array::from_fn(|_| Taps::new());
        lanes(cx.mask).for_each(|lane| self.find(&mut all[lane], cx, op, texture, lane));
        let (size, is_blended) = (texture.format.size(), self.filter(texture) == Filter::Linear || shares.is_some());
        for turn in 0..all.iter().map(Taps::len).max().unwrap_or(0) {
            let (mut runs, mut places) = (Runs::for_each_lane(LARGEST), [0; LANES]);
            let texel = |lane: usize| all[lane].get(turn).and_then(|(texel, _)| *texel);
            for lane in lanes(cx.mask) {
                places[lane] = texel(lane).map_or(0, NonZeroU64::get);
            }
            with_lanes(cx, lanes_where(cx.mask, |lane| texel(lane).is_some()), |cx| {
                let pointer = [addresses(cx, Class::Wide, &places), Value::constant(texture.start)];
                runs.read(cx, &site(AccessKind::Read, size as u32, 1), pointer, op.instruction);
            });
            for lane in lanes(lanes_where(cx.mask, |lane| turn < all[lane].len())) {
                let (texel, weight) = all[lane][turn];
                let weight = weight * shares.map_or(1.0, |shares| shares[lane]);
                let wanted = self.gathered.map_or(0..4, |channel| channel..channel + 1);
                for channel in wanted.filter(|&channel| channel < texture.format.channels as usize) {
                    let (bits, mark) = read(texture, texel.map(|_| (&runs, lane * LARGEST)), channel, is_blended);
                    let out = if self.gathered.is_some() { turn } else { channel };
                    let sum = &mut results.values[out][lane];
                    let blended = || (f32::from_bits(*sum as u32) + weight * f32::from_bits(bits)).to_bits();
                    *sum = if is_blended { blended() } else { bits }.into();
                    results.marks.extend((!mark.is_defined()).then_some((out, lane, mark)));
                }
            }
        }
    }
}

/// IEC 61966-2-1.
fn linear_light(encoded: f32) -> f32 {
    if encoded <= 0.04045 { encoded / 12.92 } else { ((encoded + 0.055) / 1.055).powf(2.4) }
}

fn gives_floats(texture: &Texture) -> bool {
    texture.format.kind == ChannelKind::Float || (texture.sampler.reads_fractions && texture.format.bytes < 4)
}

/// One channel of the texel at an offset in the runs, or of the border, as a result has it.
fn read(texture: &Texture, texel: Option<(&Runs, usize)>, channel: usize, is_blended: bool) -> (u32, Mark) {
    let Some((runs, start)) = texel else { return (texture.sampler.border[channel].to_bits(), Mark::DEFINED) };
    let (size, kind) = (texture.format.bytes as usize, texture.format.kind);
    let (raw, mark) = (runs.get(start + channel * size, size) as u32, runs.marks.get(start + channel * size, size));
    let unused = 32 - 8 * size;
    let signed = (raw << unused) as i32 >> unused;
    let (bits, is_converted) = match (kind, gives_floats(texture)) {
        (ChannelKind::Float, _) if size == 2 => (from_half(raw).to_bits(), true),
        (ChannelKind::Signed, true) => ((signed as f32 / (i32::MAX >> unused) as f32).max(-1.0).to_bits(), true),
        (ChannelKind::Unsigned, true) if texture.sampler.is_srgb && size == 1 && channel < 3 => {
            (linear_light(raw as f32 / 255.0).to_bits(), true)
        }
        (ChannelKind::Unsigned, true) => ((raw as f32 / (u32::MAX >> unused) as f32).to_bits(), true),
        (ChannelKind::Signed, false) => (signed as u32, false),
        _ => (raw, false),
    };
    (bits, if (is_converted || is_blended) && !mark.is_defined() { Mark::computed(mark.origin) } else { mark })
}
