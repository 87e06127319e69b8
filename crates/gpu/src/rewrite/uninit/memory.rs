//! The shadows of loads, stores, atomics and copies.

use origin::Origin;
use ptx::{InstId, Instruction, Opcode, Operand, Space, Symbol, Type};

use super::codes::{self, CHUNK, Piece};
use super::flow::{self, Form};
use super::route::{Place, Routine};
use super::shade::{Shade, mask_type, repeated};
use super::{Path, Shadower};
use crate::layout::Update;
use crate::layout::code::UNWRITTEN;
use crate::rewrite::access::{self, Size};
use crate::rewrite::arithmetic::{ZERO, ones};
use crate::rewrite::code::{compute, emit};
use crate::rewrite::tensors::TensorCopy;

/// The size of one element of a load, store or atomic, and of all of them.
fn sizes(instruction: &Instruction) -> (u32, u32) {
    let element = instruction.mnemonic.ty().map_or(4, Type::size);
    (element, element * instruction.mnemonic.vector)
}

/// Whether a load or an atomic may be part of an atomic on bytes, which is a loop of swaps of the whole word.
pub fn may_widen_bytes(instruction: &Instruction) -> bool {
    let mnemonic = &instruction.mnemonic;
    sizes(instruction) == (4, 4) && mnemonic.is_strong() && (mnemonic.opcode == Opcode::Ld || mnemonic.has("cas"))
}

impl Shadower<'_, '_> {
    pub fn load(&mut self, at: InstId, place: &Place) {
        let instruction = self.body.instruction(at);
        let (mnemonic, (element, size)) = (&instruction.mnemonic, sizes(instruction));
        let pieces = codes::pieces(size, access::is_coherent(mnemonic));
        let mut codes: Vec<String> = pieces.map(|piece| self.peek(place, piece, mnemonic.has("nc"))).collect();
        if may_widen_bytes(instruction) {
            codes[0] = self.unless_partly_written(&codes[0]);
        }
        self.assign_loaded(instruction, |shadower, offset| match place {
            Place::Slot(slot) => shadower.read_slot(slot, offset, element),
            _ => {
                let all = &codes[(offset / CHUNK) as usize];
                let own = if element == size {
                    all.clone()
                } else {
                    shadower.code().field(all, offset % CHUNK * 2, element * 2)
                };
                Shade::new(Form::Bytes, 8 * element, own)
            }
        });
    }

    /// Atomics on bytes work on the whole word, whatever its other bytes hold.
    fn unless_partly_written(&mut self, codes: &str) -> String {
        if self.plans.may_hide_retries && !self.writer.function.is_kernel {
            return ZERO.to_owned();
        }
        let (code, unwritten) = (self.code(), repeated(UNWRITTEN, 32));
        let undefined = code.and(Type::B32, codes, &unwritten);
        let is_whole = code.compare("eq", Type::B32, &undefined, &unwritten);
        code.select(Type::B32, &is_whole, codes, ZERO)
    }

    /// `element` gives the shade of what is at an offset into the access.
    fn assign_loaded(&mut self, instruction: &Instruction, mut element: impl FnMut(&mut Self, u32) -> Shade) {
        let is_signed = instruction.mnemonic.ty().is_some_and(Type::is_signed);
        let targets = instruction.destination().map_or(&[][..], Operand::elements);
        for (offset, target) in (0..).step_by(sizes(instruction).0 as usize).zip(targets) {
            let Some(reg) = target.reg().filter(|&reg| self.forms.is_followed(reg)) else { continue };
            let (mut shade, to) = (element(self, offset), self.bits_of(reg));
            if shade.bits < to && !shade.is_defined() && self.forms.of(reg).form == Form::Exact {
                let (code, from, sign) = (self.code(), shade.bits, if is_signed { 's' } else { 'u' });
                shade = shade.converted(code, Form::Exact, true);
                let wide = mask_type(to);
                let (to_bits, word) = (wide.bits(), &shade.word);
                let extended = compute!(code, wide, "cvt.{sign}{to_bits}.{sign}{from}", "{word}");
                shade = Shade { word: code.cut(&extended, to), bits: to, ..shade };
            }
            self.assign("", reg, &shade);
        }
    }

    /// The shades of the elements that an instruction stores, each cut to its size in memory.
    fn stored(&mut self, at: InstId, data: &Operand) -> Vec<Shade> {
        let bits = 8 * sizes(self.body.instruction(at)).0;
        let stored = |element| match self.follows_sources() {
            true => self.shade_of(element, bits).narrowed(self.code(), bits),
            false => Shade::defined(bits),
        };
        let shades: Vec<Shade> = data.elements().iter().map(stored).collect();
        shades.into_iter().map(|shade| self.use_stored(at, shade)).collect()
    }

    /// The codes of the elements within a piece.
    fn packed(&mut self, shades: &[Shade], element: u32, piece: Piece) -> String {
        let own = shades.iter().skip((piece.offset / element) as usize).take((piece.size / element) as usize);
        let code = self.code();
        (0..).step_by(2 * element as usize).zip(own).fold(ZERO.to_owned(), |all, (position, shade)| {
            let codes = shade.codes(code);
            let placed = code.shift_left(Type::B32, &codes, position);
            code.or(Type::B32, &all, &placed)
        })
    }

    pub fn store(&mut self, at: InstId, path: Path) {
        let instruction = self.body.instruction(at);
        let Some(data) = instruction.operands.get(1) else { return };
        let (place, (element, size)) = (self.locate(at, 0, path), sizes(instruction));
        let shades = self.stored(at, data);
        self.mark_effect(at);
        match &place {
            Place::Nowhere => return,
            Place::Slot(slot) => {
                let offsets = (0..).step_by(element as usize);
                return offsets
                    .zip(&shades)
                    .for_each(|(offset, shade)| self.write_slot("", slot, offset, element, shade));
            }
            _ if shades.iter().all(Shade::is_defined) => {}
            _ => self.note_spoilt(at, 0),
        }
        for piece in codes::pieces(size, access::is_coherent(&instruction.mnemonic)) {
            let codes = self.packed(&shades, element, piece);
            self.poke(&place, piece, &codes);
        }
    }

    /// Tells the host that an access may leave undefined bytes.
    fn note_spoilt(&mut self, at: InstId, operand: usize) {
        let space = self.body.instruction(at).mnemonic.space();
        let spoils = &mut self.writer.tables.spoils;
        match self.writer.plan.pointer(at, operand).origin {
            _ if !matches!(space, Space::Global | Space::Generic) => {}
            Origin::Argument(offset) => _ = crate::rewrite::intern(&mut spoils.arguments, offset),
            Origin::Array(_) | Origin::Variable(Symbol::Own(_)) => {}
            Origin::Variable(Symbol::Global(id)) if self.writer.program.module.global(id).space == Space::Shared => {}
            _ => spoils.anything = true,
        }
    }

    /// The shadow is updated first. Arithmetic only ever makes it less defined, so threads may do that in any order.
    pub fn atomic(&mut self, at: InstId, path: Path) {
        let instruction = self.body.instruction(at);
        let (mnemonic, (element, size)) = (&instruction.mnemonic, sizes(instruction));
        let operand = usize::from(instruction.opcode() == Opcode::Atom);
        let Some(data) = instruction.operands.get(operand + 1 + usize::from(mnemonic.has("cas"))) else { return };
        let piece = Piece { offset: 0, size: size.min(CHUNK), is_coherent: true };
        let (place, shades) = (self.locate(at, operand, path), self.stored(at, data));
        let new = self.packed(&shades, element, piece);
        if new != ZERO {
            self.note_spoilt(at, operand);
        }
        let mut old = match (&place, mnemonic.which(&["exch", "cas", "and", "or"])) {
            (Place::Nowhere, _) => ZERO.to_owned(),
            (Place::Inline(inline), how @ (None | Some("exch"))) => {
                let old = self.peek(&place, piece, false);
                let code = self.code();
                let codes = if how.is_some() { new } else { code.ripple(&[old.clone(), new], 8 * piece.size) };
                inline.overwrite(code, piece, &old, &codes);
                old
            }
            _ => self.update_by_routine(at, operand, &place, piece, (data, new)),
        };
        if element > 8 {
            old = ZERO.to_owned();
        }
        self.assign_loaded(instruction, |shadower, offset| {
            Shade::new(Form::Bytes, 8 * element, shadower.code().field(&old, offset * 2, element * 2))
        });
    }

    /// Gives the old codes. When they and the operand's are defined, there is nothing to do.
    fn update_by_routine(
        &mut self,
        at: InstId,
        operand: usize,
        place: &Place,
        piece: Piece,
        (data, new): (&Operand, String),
    ) -> String {
        let (instruction, (inline, routine)) = (self.body.instruction(at), place.parts());
        let mut applies = routine.and_then(|routine| routine.applies.clone());
        let old = inline.map_or(ZERO.to_owned(), |inline| inline.glance(self.code(), piece));
        let code = self.code();
        let old = compute!(code, Type::B32, "mov.b32", "{old}");
        let main = inline.map(|inline| {
            let either = code.or(Type::B32, &old, &new);
            let is_any = code.compare("ne", Type::B32, &either, ZERO);
            let has_work = code.all([inline.exists.as_deref(), Some(&is_any)]).into_iter().chain(applies.take());
            let has_work = has_work.reduce(|a, b| compute!(code, Type::Pred, "or.pred", "{a}, {b}"));
            code.divert(&has_work.unwrap_or(is_any))
        });
        let (update, codes) = self.update(instruction, data, new);
        let routine = Routine { generic: self.generic(at, operand), applies };
        let arguments = [(Type::B32, codes), (Type::B32, (update as u32).to_string())];
        self.call_routine("__wg_update", &routine, false, piece, &arguments, Some(&old));
        if may_widen_bytes(instruction) {
            let whole = self.unless_partly_written(&old);
            emit!(self.writer.code, "mov.b32 {old}, {whole}");
        }
        main.into_iter().for_each(|main| self.code().resume(main));
        old
    }

    /// How an atomic changes its target's codes.
    fn update(&mut self, instruction: &Instruction, data: &Operand, new: String) -> (Update, String) {
        let bits = 8 * sizes(instruction).0;
        match instruction.mnemonic.which(&["exch", "cas", "and", "or"]) {
            Some("exch") => (Update::Replace, new),
            Some("cas") => (Update::Define, new),
            Some(how) => {
                // A byte stays as it was only if the operand decides none of its bits.
                let value = self.value(data, bits);
                let (code, ty) = (self.code(), mask_type(bits));
                let open = code.xor(ty, &value, &if how == "or" { ones(bits) } else { ZERO.to_owned() });
                let open = compute!(code, ty, "mov.{ty}", "{open}");
                let kept = Shade { computed: "1".to_owned(), ..Shade::new(Form::Exact, bits, open) }.codes(code);
                (Update::Define, code.or(Type::B32, &kept, &new))
            }
            None => (Update::Compute, new),
        }
    }

    /// An address operand as a generic address.
    pub fn generic(&mut self, at: InstId, operand: usize) -> String {
        let instruction = self.body.instruction(at);
        let Some(Operand::Address(base, offset)) = instruction.operands.get(operand) else { return ZERO.to_owned() };
        let (ty, space) = (self.writer.width(base), flow::space_of(instruction, operand));
        let base = self.writer.base(base, space);
        let address = self.code().offset(ty, &base, *offset);
        self.writer.make_generic(&address, ty, space)
    }

    /// A copy takes its source's shadow along. Matrices, barriers and reductions leave defined bytes.
    pub fn transfer(&mut self, at: InstId, path: Path) {
        let instruction = self.body.instruction(at);
        if let Some(copy) = TensorCopy::of(instruction) {
            return self.define_box(&copy);
        }
        let mut accesses = access::accesses(self.body, instruction).unwrap_or_default();
        // A barrier comes after the target and the source.
        accesses.truncate(2);
        let (mut to, mut from) = (self.generic(at, 0), ZERO.to_owned());
        let size = match (accesses.as_slice(), ptx::matrix::lines(&instruction.mnemonic)) {
            ([written, read], _) if access::is_solitary(instruction) => {
                return self.copy(at, path, written.size, read.size);
            }
            ([written, _], _) if !instruction.mnemonic.has("reduce") => {
                from = self.generic(at, 1);
                self.note_spoilt(at, 0);
                written.size
            }
            ([written], Some((lines, length))) if instruction.opcode() == Opcode::Wmma => {
                // Each lane takes one line.
                let stride = instruction.operands.get(2).map_or(length.to_string(), |stride| self.value(stride, 32));
                let code = self.code();
                let lane = compute!(code, Type::B32, "mov.u32", "%laneid");
                let pitch = compute!(code, Type::B32, "mul.lo.u32", "{stride}, {}", written.alignment);
                to = compute!(code, Type::B64, "mad.wide.u32", "{lane}, {pitch}, {to}");
                Size::FirstLanes(lines, length * written.alignment)
            }
            ([written, ..], _) => written.size,
            ([], _) => return,
        };
        let (size, frames) = (self.writer.size(size), self.frame_list());
        self.code().call(
            "__wg_move",
            &[(Type::B64, to), (Type::B32, size), (Type::B64, frames), (Type::B64, from)],
            &[],
        );
    }

    /// `cp.async`, which fills what it does not read with zeros.
    fn copy(&mut self, at: InstId, path: Path, written: Size, read: Size) {
        let Size::Fixed(size) = written else { return };
        let piece = Piece { offset: 0, size, is_coherent: false };
        let to = self.locate(at, 0, path);
        let codes = if read == written {
            let from = self.locate(at, 1, path);
            self.peek(&from, piece, false)
        } else {
            // A source of no bytes may be anywhere.
            let (length, ty) = (self.writer.size(read), Type::B32);
            let mut from = self.locate(at, 1, path);
            if let Place::Inline(inline) = &mut from {
                let is_read = self.code().compare("ne", ty, &length, ZERO);
                inline.exists = self.code().all([inline.exists.as_deref(), Some(&is_read)]);
            }
            let codes = self.peek(&from, piece, false);
            let code = self.code();
            let bits = code.shift_left(ty, &length, 1);
            compute!(code, ty, "bfe.u32", "{codes}, 0, {bits}")
        };
        self.poke(&to, piece, &codes);
    }
}
