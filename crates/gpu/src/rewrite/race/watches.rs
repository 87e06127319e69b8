//! Tells the runtime about watched accesses. The calls follow a whole segment, which thus stays as it was.

use std::mem::offset_of;

use host::AccessKind;
use ptx::derived::{mentions, results};
use ptx::{InstId, Instruction, Operand, Space, Statement, Type};
use rustc_hash::FxHashSet;

use super::survey::{View, Watch};
use super::targets::{Target, Touch};
use super::waits::Wait;
use super::{REACHES, START};
use crate::race::layout::{Reach, SPOT_BITS, Start, clock, traits};
use crate::rewrite::arithmetic::bit_type;
use crate::rewrite::code::{Argument, compute, emit};
use crate::rewrite::function::{Writer, instructions};
use crate::rewrite::runtime;
use crate::rewrite::segment::MAX_LENGTH;

/// The assembler takes a tenth of a second for each inline watch. A module with more than this calls the routines.
const MOST_INLINE: usize = 24;
/// Spreads every bit of a word into the top ones, and is linear, so a word's parts can be added up.
const DIGEST_FACTOR: u32 = 0x9E37_79B1;

impl<'a> Writer<'a> {
    /// Has `write` write one or more instructions from the start of `statements`, and says how many it did.
    pub fn watched(
        &mut self,
        statements: &[&Statement],
        may_form_segment: bool,
        write: impl FnOnce(&mut Self, &[&Statement]) -> usize,
    ) -> usize {
        let Some(first) = instructions(statements).next().filter(|_| self.program.survey.is_some()) else {
            return write(self, statements);
        };
        if let Some(wait) = Wait::of(self.body.instruction(first)) {
            self.wait(first, wait, |writer| _ = write(writer, &statements[..1]));
            return 1;
        }
        let length = if may_form_segment { self.lasting_length(statements) } else { statements.len() };
        let reach = if may_form_segment { length } else { 1 };
        let is_watched = instructions(&statements[..reach]).any(|at| !self.watches(at).is_empty());
        self.muting = (is_watched && may_form_segment).then(|| compute!(self.code, Type::B32, "mov.b32", "0"));
        let taken = write(self, &statements[..length]);
        for at in instructions(&statements[..taken]).filter(|_| is_watched) {
            let instruction = self.body.instruction(at);
            for watch in self.watches(at).iter().filter(|_| !overwrites_own_operand(instruction)) {
                self.when_guarded(instruction, |writer| writer.watch(instruction, watch));
            }
        }
        self.muting = None;
        taken
    }

    /// An access that is dropped cannot race.
    pub fn mute_if(&mut self, refused: &str) {
        if let Some(muting) = &self.muting {
            emit!(self.code, "@{refused} mov.b32 {muting}, {}", clock::MUTED);
        }
    }

    fn watches(&self, at: InstId) -> &'a [Watch] {
        let found = self.survey().and_then(|survey| survey.watches.get(&(self.id, at)));
        found.map_or(&[], Vec::as_slice)
    }

    /// How many instructions can run before the thread waits, or loses an operand of a watched access.
    fn lasting_length(&self, statements: &[&Statement]) -> usize {
        let mut needed = FxHashSet::default();
        let lasts = |&at: &InstId| {
            let instruction = self.body.instruction(at);
            let mut lasts = Wait::of(instruction).is_none();
            instruction.destination().inspect(|own| own.for_each_reg(&mut |reg| lasts &= !needed.contains(&reg)));
            if !self.watches(at).is_empty() {
                needed.extend(instruction.guard.map(|guard| guard.predicate));
                instruction.sources().iter().for_each(|own| own.for_each_reg(&mut |reg| _ = needed.insert(reg)));
            }
            lasts
        };
        instructions(statements).take(MAX_LENGTH).take_while(lasts).count()
    }

    fn watch(&mut self, instruction: &Instruction, watch: &Watch) {
        let Touch { operand, space, kind, target, .. } = watch.touch;
        let Operand::Address(base, offset) = &instruction.operands[operand] else { return };
        let ty = self.width(base);
        let raw = self.base(base, space);
        let raw = self.code.offset(ty, &raw, *offset);
        let address = (Type::B64, self.make_generic(&raw, ty, space));
        let end = self.code.label();
        if let Some(is_needless) = self.is_needless(watch, &address.1) {
            emit!(self.code, "@{is_needless} bra {end}");
        }
        let shape = (Type::B32, watch.shape.encode().to_string());
        let occasion = self.occasion(watch.spot);
        if watch.may_race {
            let has_value = watch.shape.traits & traits::HAS_VALUE != 0;
            let digests = (Type::B32, if has_value { self.digests(instruction) } else { "0".to_owned() });
            let mut arguments = vec![address.clone(), shape.clone(), digests];
            arguments.extend(occasion.iter().cloned().chain([self.starting(Type::B64, offset_of!(Start, unordered))]));
            self.touch(&routine(kind, target), &arguments);
        }
        if let Some(view) = watch.view {
            let arguments: Vec<_> =
                [address].into_iter().chain(self.view(watch, view, shape)).chain(occasion).collect();
            self.code.call("__wg_viewed", &arguments, &[]);
        }
        self.code.place(&end);
    }

    /// A predicate that holds if the host has found that the access cannot race in this launch.
    fn is_needless(&mut self, watch: &Watch, address: &str) -> Option<String> {
        let survey = self.survey().filter(|_| self.function.is_kernel && watch.view.is_none())?;
        let code = &mut self.code;
        if let Some(group) = watch.group {
            let private = compute!(code, Type::B32, "ld.param.b32", "[{START}+{}]", offset_of!(Start, private));
            let own = compute!(code, Type::B32, "and.b32", "{private}, {:#x}", 1u32 << group);
            return Some(compute!(code, Type::Pred, "setp.ne.b32", "{own}, 0"));
        }
        survey.written_arguments.as_ref().filter(|_| watch.touch.target == Target::AnyGlobal)?;
        let [start, length] = [0, 8]
            .map(|half| compute!(code, Type::B64, "ld.param.b64", "[{START}+{}]", offset_of!(Start, written) + half));
        let distance = compute!(code, Type::B64, "sub.s64", "{address}, {start}");
        Some(compute!(code, Type::Pred, "setp.ge.u64", "{distance}, {length}"))
    }

    fn touch(&mut self, routine: &str, arguments: &[Argument]) {
        match self.survey().map_or(0, |survey| survey.watches.len()) {
            _ if self.is_compact => self.code.call(routine, arguments, &[]),
            ..=MOST_INLINE => runtime::inline(self.program.runtime, &mut self.code, routine, arguments),
            _ => self.code.call_directly(routine, arguments),
        }
    }

    fn view(&mut self, watch: &Watch, view: View, shape: Argument) -> [Argument; 6] {
        let symbol = self.survey().and_then(|survey| survey.dynamic_shared.as_deref());
        let start = compute!(self.code, Type::B64, "mov.b64", "{}", symbol.unwrap_or("0"));
        let reaches = compute!(self.code, Type::B64, "cvta.global.u64", "{REACHES}");
        let dead = view.overwrites.map_or("0".to_owned(), |spot| {
            let (ty, spot) = self.spot(spot);
            self.code.offset(ty, &spot, 1)
        });
        [
            (Type::B64, self.make_generic(&start, Type::B64, Space::Shared)),
            (Type::B32, self.dynamic_shared_size(Type::B32)),
            shape,
            (Type::B32, view.number.to_string()),
            (Type::B32, dead),
            (Type::B64, self.code.offset(Type::B64, &reaches, i64::from(watch.spot) * size_of::<Reach>() as i64)),
        ]
    }

    /// The spot with this index, on the present call path.
    pub(super) fn spot(&mut self, index: u32) -> Argument {
        if self.function.is_kernel {
            return (Type::B32, index.to_string());
        }
        let bits = self.survey().map_or(0, |survey| survey.spots.bits());
        let path = self.path();
        let path = compute!(self.code, Type::B32, "cvt.u32.u64", "{path}");
        (Type::B32, compute!(self.code, Type::B32, "bfi.b32", "{path}, {index}, {bits}, {}", SPOT_BITS - bits))
    }

    /// A byte for each word that the store writes, from the top down.
    fn digests(&mut self, store: &Instruction) -> String {
        let ty = store.mnemonic.ty().unwrap_or(Type::B32);
        let parts: Vec<String> = store.operands[1].elements().iter().flat_map(|own| self.parts(own, ty)).collect();
        let part_bits = ty.bits().min(32);
        let mut digests = "0".to_owned();
        for (index, word) in parts.chunks(32 / part_bits as usize).enumerate() {
            let digest = (0..).zip(word).fold("0".to_owned(), |sum, (position, part): (u32, _)| {
                compute!(
                    self.code,
                    Type::B32,
                    "mad.lo.u32",
                    "{part}, {:#x}, {sum}",
                    DIGEST_FACTOR << (position * part_bits)
                )
            });
            digests = match index {
                0 => digest,
                // Puts the new digest's top byte below those that are there.
                _ => compute!(
                    self.code,
                    Type::B32,
                    "prmt.b32",
                    "{digests}, {digest}, {:#x}",
                    0x3210 | 7 << (12 - 4 * index)
                ),
            };
        }
        digests
    }

    /// The bits of a value that is stored as `ty`, in pieces of at most a word.
    fn parts(&mut self, value: &Operand, ty: Type) -> Vec<String> {
        let bits = match *value {
            Operand::Int(bits) if !ty.is_float() => bits as u64,
            Operand::F32(bits) => bits.into(),
            Operand::F64(bits) if ty == Type::F32 => (f64::from_bits(bits) as f32).to_bits().into(),
            Operand::F64(bits) => bits,
            Operand::Reg(reg) => {
                let (name, width) = (self.printer.reg(reg).to_string(), self.body.reg_type(reg).bits());
                // There is no `mov` for bytes, and only a `mov` takes a register of floating-point type for its bits.
                let whole =
                    if width == 8 { name } else { compute!(self.code, bit_type(width), "mov.b{width}", "{name}") };
                if ty.size() == 8 {
                    return self.code.halves(&whole).into();
                }
                let low = self.code.resize(&whole, width, 32);
                return vec![self.code.field(&low, 0, ty.bits())];
            }
            _ => 0,
        };
        let bits = bits & u64::MAX >> (64 - ty.bits());
        (0..ty.size().div_ceil(4)).map(|half| format!("{:#x}", (bits >> (32 * half)) as u32)).collect()
    }
}

fn routine(kind: AccessKind, target: Target) -> String {
    let space = match (target.may_be_shared(), target.may_be_global()) {
        (true, true) => Space::Generic,
        (true, false) => Space::Shared,
        (false, _) => Space::Global,
    };
    format!("__wg_{}_{space}", if kind == AccessKind::Write { "stored" } else { "loaded" })
}

/// As `ld a, [a]` does. Its address is gone by the time of the call.
fn overwrites_own_operand(instruction: &Instruction) -> bool {
    mentions(&instruction.sources()[..1], &results(instruction).into_iter().collect())
}
