//! `sured`: an atomic update of a surface, with no result.

use host::AccessKind;
use ptx::{Instruction, Mnemonic, Type};

use super::surface::Access;
use super::{Geometry, emit, site};
use crate::check::{Site, locate};
use crate::code::{Class, Handler, Op, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::memory::raw::Checked;
use crate::ops::lanewise::integer;
use crate::ops::runs::{addresses, with_lanes};
use crate::ops::type_of;
use crate::race::{self, Semantics};
use crate::run::{Cx, LANES, lanes, lanes_where};
use crate::texture::{ChannelKind, Texture};
use crate::undefined::Atomic;

pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let (mnemonic, ty) = (&*instruction.mnemonic, type_of(instruction)?);
    let (Some(name), [place, value], 4 | 8) =
        (mnemonic.which(&["add", "min", "max", "and", "or"]), instruction.operands.as_slice(), ty.size())
    else {
        return unsupported("its operands do not fit");
    };
    let (geometry, mut ins) = Geometry::lower(lowering, mnemonic, place, Type::S32)?;
    let (access, steering) = (Access::new(geometry, mnemonic, ty), ins.len());
    ins.push(lowering.input(value, ty)?);
    let semantics = Semantics::of(&Mnemonic::new("red.relaxed.gpu"));
    let site = Site { semantics, ..site(AccessKind::Atomic, ty.size(), ty.size()) };
    emit(lowering, (&ins, steering), &[], move |cx, op, surface, _| {
        let mut places = [0; LANES];
        lanes(cx.mask).for_each(|lane| places[lane] = access.address(cx, op, surface, lane).unwrap_or(0));
        with_lanes(cx, lanes_where(cx.mask, |lane| places[lane] != 0), |cx| {
            // The checks of atomics take the operands of `red`.
            let ins = [addresses(cx, Class::Wide, &places), Value::constant(surface.start), op.ins[steering]].into();
            let run = Handler::new(|_, _| {});
            let red = Op { run, guard: None, ins, outs: [].into(), is_pure: false, instruction: op.instruction };
            update(cx, &site, &red, name, if access.is_formatted { sample_type(ty, surface) } else { ty });
        });
    });
    Ok(())
}

/// With `sured.p`, the surface says whether the bits have a sign.
fn sample_type(bits: Type, surface: &Texture) -> Type {
    match (bits.size(), surface.format.kind) {
        (4, ChannelKind::Signed) => Type::S32,
        (_, ChannelKind::Signed) => Type::S64,
        _ => bits,
    }
}

fn update(cx: &mut Cx, site: &Site, red: &Op, name: &str, ty: Type) {
    let located = locate(cx, site, red.ins[0], red.ins[1], red.instruction);
    let (turn, mut found, mut operands) = (Atomic::begin(cx, site, &located, red), [0; LANES], [0; LANES]);
    lanes(cx.mask).for_each(|lane| operands[lane] = integer(cx.registers.lane(red.ins[2], lane), ty));
    let mut perform = |lane: usize, place: Checked| {
        let combined = |old: u128| {
            let (old, operand) = (integer(old as u64, ty), operands[lane]);
            let new = match name {
                "add" => old + operand,
                "min" => old.min(operand),
                "max" => old.max(operand),
                "and" => old & operand,
                _ => old | operand,
            };
            new as u128 & u128::MAX >> (128 - ty.bits())
        };
        found[lane] = place.update(site.size, combined);
        found[lane] == combined(found[lane])
    };
    race::strong(cx, site, &located, red, Some(&mut perform));
    if turn.is_some() {
        Atomic::new(name, ty).finish(cx, site, &located, red, &found);
    }
}
