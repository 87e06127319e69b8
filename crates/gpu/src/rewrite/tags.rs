//! Keeps, beside each pointer that needs one, a pair of registers with the bounds of its object.

use std::mem::offset_of;

use origin::{Origin, TagId, TagValue};
use ptx::{InstId, RegId, Space, Symbol, Type};

use super::code::{compute, emit};
use super::function::Writer;
use super::{HIDDEN, MODULE, hidden_size};
use crate::layout::{self, OFFSET_LIMIT, SHORTCUT_SHIFT, SHORTCUTS, Tag, TagState};

/// The two halves of a tag, as operands.
pub type Operands = [String; 2];

/// An object that is known before the kernel runs: part of a variable, or all of it.
pub struct Extent {
    pub symbol: Symbol,
    pub space: Space,
    pub start: u64,
    /// `None` for dynamic shared memory.
    pub size: Option<u64>,
}

pub fn registers(tag: TagId) -> Operands {
    [format!("%wg_lo{}", tag.0), format!("%wg_hi{}", tag.0)]
}

pub fn constant(tag: Tag) -> Operands {
    [tag.lo, tag.hi].map(|half| format!("{half:#x}"))
}

impl Writer<'_> {
    pub fn extent(&self, origin: Origin) -> Option<Extent> {
        match origin {
            Origin::Variable(symbol) => {
                let variable = self.variable(symbol)?;
                let size = (!variable.is_dynamic_shared()).then(|| variable.size());
                Some(Extent { symbol, space: variable.space, start: 0, size })
            }
            Origin::Array(index) => {
                let origin::FrameArray { depot, bytes } = &self.plan.arrays[index];
                let size = Some(bytes.end - bytes.start);
                Some(Extent { symbol: Symbol::Own(*depot), space: Space::Local, start: bytes.start, size })
            }
            _ => None,
        }
    }

    pub fn tag(&mut self, origin: Origin) -> Operands {
        match (origin, self.extent(origin)) {
            (Origin::Tag(tag), _) => registers(tag),
            (Origin::Argument(offset), _) => {
                let place = self.hidden_place(offset);
                [place, place + 8].map(|place| compute!(self.code, Type::B64, "ld.param.u64", "[{HIDDEN}+{place}]"))
            }
            (_, Some(Extent { space: Space::Param, .. })) => constant(Tag::TRUSTED),
            (_, Some(extent)) => {
                let variable = self.generic_address(extent.symbol);
                let lo = self.code.offset(Type::B64, &variable, extent.start as i64);
                let size = extent.size.map_or_else(|| self.dynamic_shared_size(Type::B64), |size| size.to_string());
                let hi = compute!(self.code, Type::B64, "add.s64", "{lo}, {size}");
                [lo, hi]
            }
            (Origin::Null, _) => constant(Tag::unresolved(0)),
            (_, None) => constant(Tag::UNKNOWN),
        }
    }

    /// Where in the hidden parameter the host describes the argument at `offset`.
    pub fn hidden_place(&mut self, offset: usize) -> usize {
        hidden_size(self.program.checks, super::intern(&mut self.arguments, offset))
    }

    /// What the program asked for, without the annex.
    pub fn dynamic_shared_size(&mut self, ty: Type) -> String {
        let size = match &self.program.annex {
            None => compute!(self.code, Type::B32, "mov.u32", "%dynamic_smem_size"),
            Some(_) if self.function.is_kernel => compute!(self.code, Type::B32, "ld.param.b32", "[{HIDDEN}+4]"),
            Some(annex) => annex.recorded_size(&mut self.code),
        };
        if ty == Type::B32 { size } else { compute!(self.code, ty, "cvt.u64.u32", "{size}") }
    }

    pub fn assign(&mut self, guard: &str, tag: TagId, value: &Operands) {
        for (half, value) in registers(tag).iter().zip(value) {
            emit!(self.code, "{guard}mov.b64 {half}, {value}");
        }
    }

    /// Updates the tags that the instruction affects.
    pub fn steps(&mut self, at: InstId) {
        let guard = self.printer.guard(self.body.instruction(at)).to_string();
        for step in self.plan.steps_after(at) {
            let value = match step.value {
                TagValue::Copy(origin) => self.tag(origin),
                TagValue::Select(predicate, a, b) => {
                    let (a, b) = (self.tag(a), self.tag(b));
                    self.select(&self.printer.reg(predicate).to_string(), &a, &b)
                }
                TagValue::Either(a, b) => self.either(a, b),
                TagValue::Lookup(pointer) => self.look_up(at, pointer),
            };
            self.assign(&guard, step.tag, &value);
        }
    }

    /// Marks the pointers that a dropped load gave, so that their uses are not reported as well.
    pub fn poison(&mut self, at: InstId, guard: &str) {
        for step in self.plan.steps_after(at).iter().filter(|step| matches!(step.value, TagValue::Lookup(_))) {
            self.assign(guard, step.tag, &constant(Tag::special(TagState::Poisoned, 0, 0)));
        }
    }

    fn select(&mut self, predicate: &str, a: &Operands, b: &Operands) -> Operands {
        [0, 1].map(|half| compute!(self.code, Type::B64, "selp.b64", "{}, {}, {predicate}", a[half], b[half]))
    }

    fn either(&mut self, a: Origin, b: Origin) -> Operands {
        let (a, b) = (self.tag(a), self.tag(b));
        let [_, unresolved] = constant(Tag::UNKNOWN);
        let code = &mut self.code;
        let [a_names, b_names] =
            [&a, &b].map(|[_, hi]| compute!(code, Type::Pred, "setp.ne.b64", "{hi}, {unresolved}"));
        let one_names = compute!(code, Type::Pred, "xor.pred", "{a_names}, {b_names}");
        // Of two values that name nothing, an address is the pointer, and otherwise the one nearer to null.
        let low = compute!(code, Type::B64, "min.u64", "{}, {}", a[0], b[0]);
        let high = compute!(code, Type::B64, "max.u64", "{}, {}", a[0], b[0]);
        let both_small = compute!(code, Type::Pred, "setp.lt.u64", "{high}, {OFFSET_LIMIT}");
        let value = compute!(code, Type::B64, "selp.b64", "{low}, {high}, {both_small}");
        let named = self.select(&a_names, &a, &b);
        self.select(&one_names, &named, &[value, unresolved])
    }

    /// Tries the shortcut for the pointer's address, and asks the runtime if that misses. Numbers cost no load.
    fn look_up(&mut self, at: InstId, pointer: RegId) -> Operands {
        let pointer = self.printer.reg(pointer).to_string();
        if let Some(size) = self.plan.globalized.on_stack.get(&at) {
            return [
                pointer.clone(),
                compute!(self.code, Type::B64, "add.s64", "{pointer}, {}", self.printer.operand(size)),
            ];
        }
        let pointer = self.in_own_block(pointer, Type::B64, Space::Generic);
        let instruction = self.body.instruction(at);
        let from_malloc =
            instruction.sources().first().and_then(|source| self.malloc_results.get(&source.own_variable()?.0));
        let state = from_malloc.map_or(Tag::UNKNOWN, |&site| Tag::special(TagState::Exhausted, 0, site.into()));
        let code = &mut self.code;
        let lo = compute!(code, Type::B64, "mov.b64", "{pointer}");
        let hi = compute!(code, Type::B64, "mov.b64", "{:#x}", state.hi);
        // Marks change the shortcuts while the kernel runs, and the inline load is not coherent.
        if (self.is_compact || self.program.features.marks) && from_malloc.is_none() {
            code.call("__wg_look_up", &[(Type::B64, pointer)], &[(Type::B64, lo.clone()), (Type::B64, hi.clone())]);
            return [lo, hi];
        }
        let is_address = compute!(code, Type::Pred, "setp.ge.s64", "{pointer}, {OFFSET_LIMIT}");
        let table = compute!(code, Type::B64, "ld.const.u64", "[{MODULE}+{}]", offset_of!(layout::Module, shortcuts));
        let low = compute!(code, Type::B32, "cvt.u32.u64", "{pointer}");
        let index = compute!(code, Type::B32, "bfe.u32", "{low}, {SHORTCUT_SHIFT}, {}", SHORTCUTS.ilog2());
        let entry = compute!(code, Type::B64, "mad.wide.u32", "{index}, {}, {table}", size_of::<Tag>());
        emit!(code, "@{is_address} ld.global.nc.v2.u64 {{{lo}, {hi}}}, [{entry}]");
        let missed = compute!(code, Type::Pred, "setp.lt.s64", "{pointer}, {lo}");
        emit!(code, "setp.ge.or.s64 {missed}, {pointer}, {hi}, {missed}");
        emit!(code, "and.pred {missed}, {missed}, {is_address}");
        let main = code.divert(&missed);
        code.call("__wg_resolve", &[(Type::B64, pointer)], &[(Type::B64, lo.clone()), (Type::B64, hi.clone())]);
        code.resume(main);
        [lo, hi]
    }
}
