//! Texture and surface objects (PTX ISA, "Texture Instructions" and "Surface Instructions").
//!
//! Their texels lie in ordinary global memory, and each one that an instruction needs is read or written with the
//! checks of a load or a store.

mod detail;
mod fetch;
mod reduce;
mod sample;
mod surface;

use host::AccessKind;
use ptx::{Instruction, Mnemonic, Opcode, Operand, Space, Type};

use super::Family;
use super::runs::with_lanes;
use crate::check::{Site, locate, tag};
use crate::code::{Handler, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::run::{Cx, LANES, Mask, lanes, lanes_where};
use crate::texture::Texture;
use crate::undefined::{self, Flow, Mark};

pub const MODIFIERS: &str = "1d 2d 3d a1d a2d cube acube base level grad r g b a trap clamp zero ca cg cs cv wb wt \
                             width height depth array_size num_mipmap_levels num_samples normalized_coords filter_mode \
                             p add min max and or";

/// The most bytes that a texel or a surface access has.
const LARGEST: usize = 16;

pub fn family(mnemonic: &Mnemonic) -> Option<Family> {
    Some(match mnemonic.opcode {
        Opcode::Tex | Opcode::Tld4 => fetch::lower,
        Opcode::Suld | Opcode::Sust => surface::lower,
        Opcode::Sured => reduce::lower,
        Opcode::Txq | Opcode::Suq => query,
        _ => return None,
    })
}

#[derive(Clone, Copy)]
struct Geometry {
    /// How many coordinates follow the layer's number, if there is one.
    axes: usize,
    is_layered: bool,
    is_cube: bool,
}

impl Geometry {
    /// Also gives the inputs in `[object, {coordinates}]`: the object, the layer or zero, and each coordinate.
    fn lower(lowering: &mut Lowering, mnemonic: &Mnemonic, place: &Operand, ty: Type) -> Result<(Self, Vec<Value>)> {
        let name = mnemonic.which(&["1d", "2d", "3d", "a1d", "a2d", "cube", "acube"]).unwrap_or_default();
        let axes = if name.ends_with("1d") { 1 } else { 3 - usize::from(name.ends_with("2d")) };
        let geometry = Self { axes, is_layered: name.starts_with('a'), is_cube: name.ends_with("cube") };
        let first = usize::from(geometry.is_layered);
        let (object, all) = match place {
            Operand::Indexed(parts) if parts.len() == 2 && parts[1].elements().len() >= first + axes => {
                (&parts[0], parts[1].elements())
            }
            _ => return unsupported("only an object with its coordinates is implemented"),
        };
        let layer = if geometry.is_layered { lowering.input(&all[0], Type::U32)? } else { Value::constant(0) };
        let mut ins = vec![lowering.input(object, Type::U64)?, layer];
        for coordinate in &all[first..first + axes] {
            ins.push(lowering.input(coordinate, ty)?);
        }
        Ok((geometry, ins))
    }
}

/// An instruction's outputs in each lane, which are zero and defined unless it says otherwise.
struct Results {
    values: [[u64; LANES]; 4],
    /// With their output and lane.
    marks: Vec<(usize, usize, Mark)>,
}

/// Emits an operation whose first input is the object, and whose first `steering` inputs say where in it to go.
///
/// `work` runs once for each object, with only the lanes that name it active.
fn emit(
    lowering: &mut Lowering,
    (ins, steering): (&[Value], usize),
    outs: &[Value],
    work: impl Fn(&mut Cx, &Op, &Texture, &mut Results) + Send + Sync + 'static,
) {
    let run = Handler::new(move |cx, op| {
        let mut results = Results { values: [[0; LANES]; 4], marks: Vec::new() };
        let lost = lost_lanes(cx, op, &op.ins[..steering], &mut results);
        let mut pending = cx.mask & !lost;
        while pending != 0 {
            let handle = cx.registers.lane(op.ins[0], pending.trailing_zeros() as usize);
            let group = lanes_where(pending, |lane| cx.registers.lane(op.ins[0], lane) == handle);
            let texture = cx.launch.device.textures.read().get(&handle).copied();
            pending &= !group;
            with_lanes(cx, group, |cx| match texture {
                Some(texture) => work(cx, op, &texture, &mut results),
                // A handle that names no object is reported as the pointer that it is on hardware.
                None => {
                    let site = Site::plain(AccessKind::Read, Space::Global, 0, 1);
                    locate(cx, &site, Value::constant(handle), Value::constant(tag::UNKNOWN), op.instruction);
                }
            });
        }
        op.outs.iter().zip(&results.values).for_each(|(&out, values)| cx.write_lanes(out, values));
        if cx.registers.taints.any() {
            cx.registers.taints.define_all(&op.outs, cx.mask);
        }
        results.marks.into_iter().for_each(|(out, lane, mark)| cx.registers.taints.set(op.outs[out], lane, mark));
    });
    lowering.emit(run.with(Flow::Own), ins, outs);
}

/// The lanes whose place is undefined. A read there gives undefined results, and a write is reported.
fn lost_lanes(cx: &mut Cx, op: &Op, place: &[Value], results: &mut Results) -> Mask {
    let mut lost = 0;
    for &value in if cx.registers.taints.any() { place } else { &[] } {
        if op.outs.is_empty() {
            lost |= undefined::report_address(cx, value, None, op.instruction);
            continue;
        }
        for lane in lanes(cx.registers.taints.lanes(value) & cx.mask) {
            let mark = undefined::mark(cx, value, lane, op.instruction);
            if !mark.is_defined() {
                lost |= 1 << lane;
                results.marks.extend((0..op.outs.len()).map(|out| (out, lane, Mark::computed(mark.origin))));
            }
        }
    }
    lost
}

/// An access to a texture's memory, which must stay in the object that holds its first texel.
fn site(kind: AccessKind, size: u32, align: u32) -> Site {
    Site { align, loose: false, from_host: true, ..Site::plain(kind, Space::Global, 0, size) }
}

fn query(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    /// Is given the level of detail.
    type Answer = fn(&Texture, usize) -> u64;
    const QUESTIONS: [(&str, Answer); 8] = [
        ("width", |texture, level| texture.extent_at(level)[0]),
        ("height", |texture, level| texture.extent_at(level)[1]),
        ("depth", |texture, level| texture.extent_at(level)[2]),
        ("array_size", |texture, _| if texture.has_layers { texture.extent[2] } else { 0 }),
        ("num_mipmap_levels", |texture, _| texture.level_count() as u64),
        ("num_samples", |_, _| 0),
        ("normalized_coords", |texture, _| texture.sampler.has_normalized_coordinates.into()),
        ("filter_mode", |texture, _| texture.sampler.is_filtered.into()),
    ];
    let question = QUESTIONS.into_iter().find(|(name, _)| instruction.mnemonic.has(name));
    let (Some((_, answer)), [to, Operand::Address(object, 0), level @ ..]) =
        (question, instruction.operands.as_slice())
    else {
        return unsupported("this question about an object is not implemented");
    };
    let level = level.first().map_or(Ok(Value::constant(0)), |level| lowering.input(level, Type::U32))?;
    let (object, to) = (lowering.input(object, Type::U64)?, lowering.output(to, Type::U32)?);
    emit(lowering, (&[object, level], 2), &[to], move |cx, op, texture, results| {
        for lane in lanes(cx.mask) {
            results.values[0][lane] = answer(texture, cx.registers.lane(op.ins[1], lane) as u32 as usize);
        }
    });
    Ok(())
}
