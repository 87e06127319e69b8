//! Checks tensor copies. A map is opaque, so the host describes those that are among the kernel's parameters.

use std::mem::offset_of;

use host::AccessKind;
use host::tensor::PIECE;
use origin::Origin;
use ptx::{Body, Function, InstId, Instruction, Opcode, Operand, Space, Symbol, Type};

use super::access::{Access, Size};
use super::code::{compute, emit};
use super::function::Writer;
use super::segment::Check;
use crate::layout::SiteBits;
use crate::tensors::Description;

/// A kernel's last added parameter: a [`Description`] for each of [`Maps::described`].
pub const MAPS: &str = "__wg_maps";

/// How many instructions may lie between a parameter and its use as a map.
const LONGEST_CHAIN: usize = 8;

/// A kernel's tensor maps, by their offsets in its arguments.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Maps {
    pub described: Vec<usize>,
    /// Those that it stores through, and whether there are others.
    pub written: Vec<usize>,
    pub writes_others: bool,
}

/// The operands of `cp.async.bulk.tensor` or `cp.reduce.async.bulk.tensor`.
pub struct TensorCopy<'a> {
    pub is_load: bool,
    map: &'a Operand,
    coordinates: &'a [Operand],
    /// The base and the offset of the box in shared memory.
    pub tile: (&'a Operand, i64),
}

impl<'a> TensorCopy<'a> {
    pub fn of(instruction: &'a Instruction) -> Option<Self> {
        let (tensor, base, offset, is_load) = match instruction.operands.as_slice() {
            _ if instruction.opcode() != Opcode::Cp => return None,
            [Operand::Address(base, offset), Operand::Indexed(tensor), ..] => (tensor, base, offset, true),
            [Operand::Indexed(tensor), Operand::Address(base, offset), ..] => (tensor, base, offset, false),
            _ => return None,
        };
        let [map, coordinates] = tensor.as_slice() else { return None };
        Some(TensorCopy { is_load, map, coordinates: coordinates.elements(), tile: (base, *offset) })
    }

    /// Which operand the box is.
    pub fn tile_operand(&self) -> usize {
        usize::from(!self.is_load)
    }

    /// Where the map is in a kernel's arguments, if it is always at one place there.
    pub fn map_offset(&self, function: &Function, body: &Body) -> Option<usize> {
        let (mut operand, mut offset) = (self.map, 0i64);
        for _ in (0..LONGEST_CHAIN).filter(|_| function.is_kernel) {
            let reg = match *operand {
                Operand::Symbol(Symbol::Own(variable), extra) => {
                    let start = function.parameter_layout()[body.parameter_index(variable)?].start;
                    return start.checked_add_signed(offset.wrapping_add(extra) as isize);
                }
                _ => operand.reg()?,
            };
            let mut writers = body.instructions.iter().filter(|own| ptx::derived::results(own).contains(&reg));
            let (Some(writer), None) = (writers.next(), writers.next()) else { return None };
            (operand, offset) = match (writer.opcode(), writer.sources()) {
                (Opcode::Mov | Opcode::Cvta, [source]) => (source, offset),
                (Opcode::Add, [source, Operand::Int(extra)]) => (source, offset.wrapping_add(*extra)),
                _ => return None,
            };
        }
        None
    }
}

impl Writer<'_> {
    /// Where the host describes the copy's map, if it does.
    fn description(&mut self, copy: &TensorCopy) -> Option<usize> {
        let offset = copy.map_offset(self.function, self.body)?;
        Some(super::intern(&mut self.tables.maps.described, offset) * size_of::<Description>())
    }

    /// The bytes of shared memory that the box takes, or zero if that is not known.
    pub fn box_size(&mut self, copy: &TensorCopy) -> String {
        let place = self.description(copy).map(|place| place + offset_of!(Description, box_size));
        place.map_or("0".to_owned(), |place| compute!(self.code, Type::B32, "ld.param.u32", "[{MAPS}+{place}]"))
    }

    /// Comes before the instruction, which runs anyway. The start of the box has been checked like any access.
    pub fn check_tensor_copy(&mut self, at: InstId) {
        let instruction = self.body.instruction(at);
        let Some(copy) = TensorCopy::of(instruction) else { return };
        match copy.map_offset(self.function, self.body) {
            _ if copy.is_load => {}
            Some(offset) => _ = super::intern(&mut self.tables.maps.written, offset),
            None => self.tables.maps.writes_others = true,
        }
        if let Some(description) = self.description(&copy) {
            self.when_guarded(instruction, |writer| {
                writer.check_end_of_box(at, &copy);
                writer.check_last_element(at, &copy, description);
            });
        }
    }

    fn check_end_of_box(&mut self, at: InstId, copy: &TensorCopy) {
        let (ty, size) = (self.width(copy.tile.0), self.box_size(copy));
        let start = self.base(copy.tile.0, Space::Shared);
        let start = self.code.resize(&start, ty.bits(), 32);
        let size = self.code.max(&size, &PIECE.to_string());
        let end = self.code.add(Type::B32, &start, &size);
        let last = self.code.offset(Type::B32, &end, copy.tile.1 - i64::from(PIECE));
        let (pointer, generic) =
            (self.plan.pointer(at, copy.tile_operand()), self.make_generic(&last, Type::B32, Space::Shared));
        let [_, hi] = self.tag(pointer.origin);
        let end = self.code.offset(Type::B64, &generic, PIECE.into());
        let failed = compute!(self.code, Type::Pred, "setp.gt.s64", "{end}, {hi}");
        let main = self.code.divert(&failed);
        let kind = if copy.is_load { AccessKind::Write } else { AccessKind::Read };
        let access = Access { operand: 0, kind, space: Space::Shared, size: Size::Fixed(PIECE), alignment: 1 };
        let base = Operand::Special(self.code.resize(&last, 32, 64).into());
        self.ask(at, &Check { access, pointer, base, offset: 0, needs_bounds: true, needs_alignment: false });
        self.code.resume(main);
    }

    /// Of the box's elements that are inside the tensor, the last must be inside the tensor's object.
    fn check_last_element(&mut self, at: InstId, copy: &TensorCopy, description: usize) {
        let field = |writer: &mut Self, ty: Type, offset: usize| {
            compute!(writer.code, ty, "ld.param.{ty}", "[{MAPS}+{}]", description + offset)
        };
        let mut address = field(self, Type::B64, offset_of!(Description, address));
        let size = field(self, Type::B32, offset_of!(Description, element_size));
        let [lo, hi] = [0, 8].map(|half| field(self, Type::B64, offset_of!(Description, tag) + half));
        let is_touched = self.code.compare("ne", Type::B32, &size, "0");
        for (axis, coordinate) in copy.coordinates.iter().enumerate().take(host::tensor::RANKS) {
            let fields =
                [offset_of!(Description, reaches), offset_of!(Description, lasts), offset_of!(Description, strides)];
            let [reach, limit, stride] = fields.map(|offset| field(self, Type::B64, offset + 8 * axis));
            let code = &mut self.code;
            let first = compute!(code, Type::B32, "mov.b32", "{}", self.printer.operand(coordinate));
            let first = compute!(code, Type::B64, "cvt.s64.s32", "{first}");
            let last = code.add(Type::B64, &first, &reach);
            emit!(code, "min.s64 {last}, {last}, {limit}");
            emit!(code, "max.s64 {first}, {first}, 0");
            emit!(code, "setp.ge.and.s64 {is_touched}, {last}, {first}, {is_touched}");
            address = compute!(code, Type::B64, "mad.lo.s64", "{last}, {stride}, {address}");
        }
        let failed = compute!(self.code, Type::Pred, "setp.ge.s64", "{address}, {hi}");
        emit!(self.code, "and.pred {failed}, {failed}, {is_touched}");
        let main = self.code.divert(&failed);
        let kind = if copy.is_load { AccessKind::Read } else { AccessKind::Write };
        let site = self.site(at, kind, Space::Global, Origin::Unknown);
        let bits = SiteBits { site, space: Space::Global, alignment: 1, loose: true, may_straddle: false };
        let mut arguments = vec![(Type::B64, address), (Type::B32, size), (Type::B64, lo), (Type::B64, hi)];
        arguments.extend(self.whereabouts(bits.encode()));
        self.call_handler(&arguments);
        self.code.resume(main);
    }
}
