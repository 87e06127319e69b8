//! `suld.b` and `sust.b`, whose first coordinate counts bytes, and `sust.p`, which stores whole texels.

use host::AccessKind;
use ptx::{Instruction, Mnemonic, Opcode, Type};

use super::{Geometry, LARGEST, Results, emit, site};
use crate::code::{Class, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::ops::half::to_half;
use crate::ops::memory::extended;
use crate::ops::runs::{Runs, addresses, with_lanes};
use crate::ops::type_of;
use crate::run::{Cx, LANES, lanes, lanes_where};
use crate::texture::{ChannelKind, TexelFormat, Texture};
use crate::undefined;

#[derive(Clone, Copy)]
pub struct Access {
    geometry: Geometry,
    /// What happens beyond the surface's edge: `trap`, `clamp` or `zero`.
    boundary: &'static str,
    /// The bytes of one element, and of all.
    element: usize,
    size: u32,
    /// Each element is a channel's value, so the surface's format gives the sizes.
    pub is_formatted: bool,
}

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    let (is_store, size) = (mnemonic.opcode == Opcode::Sust, ty.size() * mnemonic.vector);
    let (place, data) = match instruction.operands.as_slice() {
        [place, data] if is_store => (place, data.elements()),
        [data, place] => (place, data.elements()),
        _ => return unsupported("its operands do not fit"),
    };
    if data.len() != mnemonic.vector as usize || size as usize > LARGEST || data.len() > 4 {
        return unsupported("its operands do not fit its vector size");
    }
    let (geometry, mut ins) = Geometry::lower(lowering, mnemonic, place, Type::S32)?;
    let (steering, mut outs) = (ins.len(), Vec::new());
    for element in data {
        match is_store {
            true => ins.push(lowering.input(element, ty)?),
            false => outs.push(lowering.output(element, extended(ty))?),
        }
    }
    let access = Access::new(geometry, mnemonic, ty);
    emit(lowering, (&ins, steering), &outs, move |cx, op, surface, results| {
        access.on(surface).run(cx, op, surface, results)
    });
    Ok(())
}

/// A channel's bits for a 32-bit value. An integer that does not fit saturates.
fn formatted(value: u64, TexelFormat { kind, bytes, .. }: TexelFormat) -> u64 {
    let unused = 32 - 8 * bytes;
    match kind {
        ChannelKind::Float if bytes == 2 => to_half(f32::from_bits(value as u32)).into(),
        ChannelKind::Float => value,
        ChannelKind::Signed => (value as i32).clamp(i32::MIN >> unused, i32::MAX >> unused) as u64,
        ChannelKind::Unsigned => (value as u32).min(u32::MAX >> unused).into(),
    }
}

impl Access {
    pub fn new(geometry: Geometry, mnemonic: &Mnemonic, ty: Type) -> Access {
        let (boundary, size) = (mnemonic.which(&["clamp", "zero"]).unwrap_or("trap"), ty.size() * mnemonic.vector);
        Access { geometry, boundary, element: ty.size() as usize, size, is_formatted: mnemonic.has("p") }
    }

    fn on(self, Texture { format, .. }: &Texture) -> Access {
        if self.is_formatted {
            Access { element: format.bytes as usize, size: format.size() as u32, ..self }
        } else {
            self
        }
    }

    /// `None` where nothing is accessed. A place that would trap is moved past the array's end, where it is reported.
    pub fn address(&self, cx: &Cx, op: &Op, surface: &Texture, lane: usize) -> Option<u64> {
        let word = |input: usize| i64::from(cx.registers.lane(op.ins[input], lane) as i32);
        let mut place = [0, 0, word(1)];
        (0..self.geometry.axes).for_each(|axis| place[axis] = word(2 + axis));
        place[0] *= if self.is_formatted { self.size.into() } else { 1 };
        let [width, height, depth] = surface.extent_in_bytes().map(|length| length as i64);
        let last = [width - i64::from(self.size), height - 1, depth - 1];
        let clamped = [0, 1, 2].map(|axis| place[axis].min(last[axis]).max(0));
        match self.boundary {
            "zero" if clamped != place => None,
            "trap" if clamped != place => Some(surface.address([0, 0, depth as u64])),
            _ => Some(surface.address(clamped.map(|at| at as u64))),
        }
    }

    fn run(&self, cx: &mut Cx, op: &Op, surface: &Texture, results: &mut Results) {
        let (mut runs, mut places) = (Runs::for_each_lane(LARGEST), [0; LANES]);
        lanes(cx.mask).for_each(|lane| places[lane] = self.address(cx, op, surface, lane).unwrap_or(0));
        let offset = |lane: usize, index: usize| lane * LARGEST + index * self.element;
        let align = self.size.min(surface.format.size() as u32);
        with_lanes(cx, lanes_where(cx.mask, |lane| places[lane] != 0), |cx| {
            let pointer = [addresses(cx, Class::Wide, &places), Value::constant(surface.start)];
            if op.outs.is_empty() {
                for (index, &value) in
                    op.ins[2 + self.geometry.axes..].iter().take(self.size as usize / self.element).enumerate()
                {
                    for lane in lanes(cx.mask) {
                        let bits = cx.registers.lane(value, lane);
                        let bits = if self.is_formatted { formatted(bits, surface.format) } else { bits };
                        runs.set(offset(lane, index), self.element, bits);
                        if cx.registers.taints.any() {
                            runs.marks.add(offset(lane, index), undefined::mark(cx, value, lane, op.instruction));
                        }
                    }
                }
                runs.write(cx, &site(AccessKind::Write, self.size, align), pointer, op.instruction);
                return;
            }
            runs.read(cx, &site(AccessKind::Read, self.size, align), pointer, op.instruction);
            for (index, lane) in (0..op.outs.len()).flat_map(|index| lanes(cx.mask).map(move |lane| (index, lane))) {
                results.values[index][lane] = runs.get(offset(lane, index), self.element);
                let mark = runs.marks.get(offset(lane, index), self.element);
                results.marks.extend((!mark.is_defined()).then_some((index, lane, mark)));
            }
        });
    }
}
