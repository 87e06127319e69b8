//! From an access's address to its shadow: one byte for each four, with two bits for each of those.
//!
//! | Memory | Shadow |
//! |---|---|
//! | That of a kernel's argument | At a base that the host appends, or none if the host knows it to be defined |
//! | Other global memory | One load from the directory, which `device/shadow.h` describes, unless it lies where all is defined |
//! | Shared | In the annex |
//! | The function's own frame | In an array beside it |
//! | A parameter of a call | In the call's record |
//!
//! What is only known at run time is left to the runtime's routines.

use std::mem::offset_of;

use origin::Origin;
use ptx::{InstId, Operand, Space, Symbol, Type};

use super::calls::Slot;
use super::{Path, Shadower};
use crate::layout::{self, DIRECTORY_BITS, GRANULE_BITS, KEY_MARK, KEY_SHIFT, Tag};
use crate::rewrite::arithmetic::under;
use crate::rewrite::code::{compute, emit};
use crate::rewrite::{HIDDEN, MODULE, access};

pub enum Place {
    /// The memory counts as defined.
    Nowhere,
    Slot(Slot),
    Inline(Inline),
    Routine(Routine),
    /// Inline for global memory, and else by the runtime.
    Either(Inline, Routine),
}

#[derive(Clone)]
pub struct Inline {
    pub space: Space,
    /// The shadow's address, as a register and a constant.
    pub address: (String, i64),
    /// A predicate, if the shadow may be missing or the access refused.
    pub exists: Option<String>,
    /// The access's own address, as a register or a constant of this type, and a constant.
    pub data: (Type, String, i64),
}

pub struct Routine {
    pub generic: String,
    /// A predicate, unless the routine is always called.
    pub applies: Option<String>,
}

impl Shadower<'_, '_> {
    pub fn locate(&mut self, at: InstId, operand: usize, path: Path) -> Place {
        let instruction = self.body.instruction(at);
        let Some(address @ Operand::Address(base, offset)) = instruction.operands.get(operand) else {
            return Place::Nowhere;
        };
        let space = super::flow::space_of(instruction, operand);
        if space == Space::Param {
            return self.slot(at, address).map_or(Place::Nowhere, Place::Slot);
        }
        let allowed = match path {
            Path::Asked { refused } => Some(compute!(self.writer.code, Type::Pred, "not.pred", "{refused}")),
            Path::Tested => None,
        };
        if let Some(place) = self.fixed_place(at) {
            return Place::Inline(Inline { exists: allowed, ..place });
        }
        // A bad access that other threads take part in runs anyway.
        let is_inside = allowed.is_none() && access::is_solitary(instruction);
        let origin = if is_inside { self.writer.plan.pointer(at, operand).origin } else { Origin::Unknown };
        let extent = self.writer.extent(origin);
        let home = match (space, origin, &extent) {
            (Space::Generic, Origin::Argument(_), _) => Space::Global,
            (Space::Generic | Space::Local, _, Some(extent)) => extent.space,
            (Space::Generic, ..) if !self.plans.has_private_memory => Space::Global,
            _ => space,
        };
        if matches!(home, Space::Param | Space::Const) || (home == Space::Shared && !self.plans.follows_shared) {
            return Place::Nowhere;
        }
        let data = (self.writer.width(base), self.writer.base(base, space), *offset);
        let inline = match (home, origin, extent.map(|extent| extent.symbol)) {
            _ if !access::is_solitary(instruction) || (self.writer.is_compact && !is_inside) => None,
            (Space::Global, Origin::Argument(argument), _) => Some(self.in_argument(argument, data.clone())),
            (Space::Global, ..) if data.0 == Type::B64 => Some(self.in_directory(data.clone())),
            (Space::Shared, ..) => Some(self.in_annex(space, data.clone())),
            (Space::Local, _, Some(Symbol::Own(variable))) => self.in_frame(at, variable, space, data.clone()),
            _ => None,
        };
        if let Some(inline) = inline {
            let exists = self.code().all([inline.exists.as_deref(), allowed.as_deref()]);
            return Place::Inline(Inline { exists, ..inline });
        }
        let generic = self.generic(at, operand);
        let generic = compute!(self.writer.code, Type::B64, "mov.b64", "{generic}");
        if home != Space::Generic || !is_inside || self.writer.is_compact {
            return Place::Routine(Routine { generic, applies: allowed });
        }
        let is_private = compute!(self.writer.code, Type::Pred, "isspacep.global", "{generic}");
        emit!(self.writer.code, "not.pred {is_private}, {is_private}");
        Place::Either(self.in_directory(data), Routine { generic, applies: Some(is_private) })
    }

    /// The shadow at `base` plus a quarter of the address.
    pub fn quartered(&mut self, space: Space, base: &str, (ty, data, offset): (Type, String, i64)) -> Inline {
        let code = self.code();
        let (data, offset) = if offset % 4 == 0 { (data, offset) } else { (code.offset(ty, &data, offset), 0) };
        let data = compute!(code, ty, "mov.{ty}", "{data}");
        // Without its offset, an address may be negative.
        let quarter = code.compute(ty, format_args!("shr.s{}", ty.bits()), format_args!("{data}, 2"));
        Inline { space, address: (code.add(ty, base, &quarter), offset / 4), exists: None, data: (ty, data, offset) }
    }

    fn in_argument(&mut self, argument: usize, data: (Type, String, i64)) -> Inline {
        let place = self.writer.hidden_place(argument) + size_of::<Tag>();
        let base = compute!(self.writer.code, Type::B64, "ld.param.u64", "[{HIDDEN}+{place}]");
        let exists = Some(self.code().compare("ne", Type::B64, &base, "0"));
        Inline { exists, ..self.quartered(Space::Global, &base, data) }
    }

    fn in_directory(&mut self, (ty, data, offset): (Type, String, i64)) -> Inline {
        // The device heap's entries are made while kernels run.
        let caching = if self.writer.program.features.malloc { "cg" } else { "nc" };
        let (is_kernel, code) = (self.writer.function.is_kernel, self.code());
        let address = code.offset(ty, &data, offset);
        let [low, high] = code.halves(&address);
        let granule = compute!(code, Type::B32, "shf.r.wrap.b32", "{low}, {high}, {GRANULE_BITS}");
        let slot = code.field(&granule, 0, DIRECTORY_BITS);
        let table = compute!(code, Type::B64, "ld.const.u64", "[{MODULE}+{}]", offset_of!(layout::Module, directory));
        let place = compute!(code, Type::B64, "mad.wide.u32", "{slot}, 8, {table}");
        let may_be_unclean = is_kernel.then(|| {
            let [first, count] = [8, 12].map(|at| compute!(code, Type::B32, "ld.param.b32", "[{HIDDEN}+{at}]"));
            let distance = code.subtract(Type::B32, &granule, &first);
            code.compare("lt", Type::B32, &distance, &count)
        });
        let entry = compute!(code, Type::B64, "mov.b64", "0");
        emit!(code, "{}ld.global.{caching}.u64 {entry}, [{place}]", under(may_be_unclean.as_deref()));
        let [entry_low, entry_high] = code.halves(&entry);
        let key = compute!(code, Type::B32, "shr.u32", "{high}, {}", GRANULE_BITS + DIRECTORY_BITS - 32);
        let key = compute!(code, Type::B32, "mad.lo.u32", "{key}, {}, {}", 1 << (KEY_SHIFT - 32), KEY_MARK >> 32);
        let shadow_high = code.xor(Type::B32, &entry_high, &key);
        let exists = Some(code.compare("lt", Type::B32, &shadow_high, &(1 << (KEY_SHIFT - 32)).to_string()));
        let within = code.field(&low, 2, GRANULE_BITS - 2);
        let shadow_low = code.or(Type::B32, &entry_low, &within);
        let shadow = compute!(code, Type::B64, "mov.b64", "{{{shadow_low}, {shadow_high}}}");
        Inline { space: Space::Global, address: (shadow, 0), exists, data: (Type::B32, low, 0) }
    }

    pub fn in_annex(&mut self, space: Space, (ty, mut data, offset): (Type, String, i64)) -> Inline {
        let (program, code) = (self.writer.program, &mut self.writer.code);
        let shadow = self.tracker.shared.get_or_insert_with(|| {
            let annex = program.annex.as_ref().expect("shared memory is only followed with an annex");
            code.in_prologue(|code| {
                let own_size = annex.recorded_size(code);
                annex.shadow(code, &own_size)
            })
        });
        let (base, exists) = (shadow.base.clone(), Some(shadow.exists.clone()));
        if space == Space::Generic {
            data = compute!(code, ty, "cvta.to.shared.u64", "{data}");
        }
        let data = code.resize(&data, ty.bits(), 32);
        Inline { exists, ..self.quartered(Space::Shared, &base, (Type::B32, data, offset)) }
    }
}
