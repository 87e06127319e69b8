//! What is certain about registers before a kernel runs: their trailing zero bits and, for some, their range.
//! An access that these facts prove good needs no check.

use std::ops::Range;

use ptx::{Body, Function, Instruction, Module, Opcode, Operand, RegId, Space, Symbol, Type, Variable};

/// `base + min ..= base + max`, where no step of the computation has wrapped.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Interval {
    /// A variable's address, and whether it has been made generic.
    base: Option<(Symbol, bool)>,
    min: i64,
    max: i64,
}

impl Interval {
    fn new(base: Option<(Symbol, bool)>, min: i64, max: i64) -> Option<Interval> {
        (i32::try_from(min).is_ok() && i32::try_from(max).is_ok()).then_some(Interval { base, min, max })
    }

    fn up_to(max: i64) -> Option<Interval> {
        Interval::new(None, 0, max)
    }
}

pub struct Values<'a> {
    module: &'a Module,
    body: &'a Body,
    /// The most threads that a block can have.
    threads: i64,
    zeros: Vec<u32>,
    intervals: Vec<Option<Interval>>,
}

impl<'a> Values<'a> {
    pub fn new(module: &'a Module, function: &Function, body: &'a Body) -> Self {
        let bound = function.directive("reqntid").or(function.directive("maxntid"));
        let threads = bound.map_or(u64::MAX, |sizes| sizes.iter().fold(1, |all, &size| size.saturating_mul(all)));
        let count = body.registers.len();
        let threads = threads.clamp(1, 1024) as i64;
        let mut values = Values { module, body, threads, zeros: vec![0; count], intervals: vec![None; count] };
        let mut writes = vec![0usize; count];
        for destination in body.instructions.iter().filter_map(Instruction::destination) {
            destination.for_each_reg(&mut |reg| {
                writes[reg.index()] += 1;
                values.zeros[reg.index()] = u64::BITS;
            });
        }
        for &(_, reg) in &body.in_register {
            writes[reg.index()] += 1;
            values.zeros[reg.index()] = 0;
        }
        while values.lower_zeros() {}
        for instruction in body.instructions.iter().filter(|instruction| instruction.guard.is_none()) {
            if let Some(reg) = instruction.destination().and_then(Operand::reg).filter(|reg| writes[reg.index()] == 1) {
                values.intervals[reg.index()] = values.result_interval(instruction);
            }
        }
        values
    }

    pub fn constant(&self, reg: RegId) -> Option<u32> {
        self.natural(&Operand::Reg(reg)).filter(|interval| interval.min == interval.max).map(|only| only.min as u32)
    }

    pub fn is_all_ones(&self, mask: &Operand) -> bool {
        matches!(mask, Operand::Int(0xffff_ffff))
            || self.interval(mask).is_some_and(|own| own.base.is_none() && (own.min, own.max) == (-1, -1))
    }

    pub fn is_aligned(&self, base: &Operand, offset: i64, alignment: u32) -> bool {
        self.zeros(base).min(offset.trailing_zeros()) >= alignment.ilog2()
    }

    /// The variable, and the bytes of it, that an access in `space` stays within.
    pub fn reach(&self, base: &Operand, offset: i64, size: u32, space: Space) -> Option<(Symbol, Range<i64>)> {
        let Interval { base: Some((symbol, generic)), min, max } = self.interval(base)? else { return None };
        let by_name = matches!(base, Operand::Symbol(..));
        let fits = if space == Space::Generic {
            generic || by_name
        } else {
            !generic && self.variable(symbol)?.space == space
        };
        fits.then_some((symbol, min.checked_add(offset)?..max.checked_add(offset)?.checked_add(size.into())?))
    }

    fn variable(&self, symbol: Symbol) -> Option<&Variable> {
        super::variable(self.module, self.body, symbol)
    }

    /// One pass towards the greatest fixed point. Says whether anything changed.
    fn lower_zeros(&mut self) -> bool {
        let mut changed = false;
        for instruction in &self.body.instructions {
            let Some(destination) = instruction.destination() else { continue };
            let zeros = if destination.reg().is_some() { self.result_zeros(instruction) } else { 0 };
            destination.for_each_reg(&mut |reg| {
                if zeros < self.zeros[reg.index()] {
                    self.zeros[reg.index()] = zeros;
                    changed = true;
                }
            });
        }
        changed
    }

    fn zeros(&self, operand: &Operand) -> u32 {
        match *operand {
            Operand::Reg(reg) => self.zeros[reg.index()],
            Operand::Int(value) => value.trailing_zeros(),
            Operand::Symbol(symbol, offset) => {
                self.variable(symbol).map_or(0, |variable| variable.align.trailing_zeros().min(offset.trailing_zeros()))
            }
            _ => 0,
        }
    }

    fn result_zeros(&self, instruction: &Instruction) -> u32 {
        use Opcode::*;
        let zeros = |operand| self.zeros(operand);
        match (instruction.opcode(), instruction.sources()) {
            _ if !is_wrapping_integer(instruction) => 0,
            (Mov | Cvt | Cvta | Neg, [a]) => zeros(a),
            (Add | Sub | Or | Xor | Min | Max | Selp, [a, b, ..]) => zeros(a).min(zeros(b)),
            (And, [a, b]) => zeros(a).max(zeros(b)),
            (Mul, [a, b]) => zeros(a) + zeros(b),
            (Mad, [a, b, c]) => (zeros(a) + zeros(b)).min(zeros(c)),
            (Shl, [a, Operand::Int(count @ 0..64)]) => zeros(a) + *count as u32,
            (Shl, [a, _]) => zeros(a),
            _ => 0,
        }
    }

    fn interval(&self, operand: &Operand) -> Option<Interval> {
        match operand {
            Operand::Reg(reg) => self.intervals[reg.index()],
            Operand::Int(value) => Interval::new(None, *value, *value),
            Operand::Symbol(symbol, offset) => Interval::new(Some((*symbol, false)), *offset, *offset),
            Operand::Special(name) if name.starts_with("%tid.") => Interval::up_to(self.threads - 1),
            Operand::Special(name) if &**name == "%laneid" => Interval::up_to(31),
            _ => None,
        }
    }

    /// The interval of a number that is the same whether it is taken as signed or not.
    fn natural(&self, operand: &Operand) -> Option<Interval> {
        self.interval(operand).filter(|interval| interval.base.is_none() && interval.min >= 0)
    }

    fn result_interval(&self, instruction: &Instruction) -> Option<Interval> {
        use Opcode::*;
        let mnemonic = &instruction.mnemonic;
        let sum = |a: Interval, b: Interval| {
            let one_base = a.base.is_none() || b.base.is_none();
            Interval::new(a.base.or(b.base), a.min + b.min, a.max + b.max).filter(|_| one_base)
        };
        let product = |a: Interval, b: Interval| Interval::new(None, a.min * b.min, a.max * b.max);
        match (instruction.opcode(), instruction.sources()) {
            (Ld | Cvt, _) if mnemonic.types.last() == Some(&Type::U8) && is_wrapping_integer(instruction) => {
                Interval::up_to(255).filter(|_| mnemonic.ty() != Some(Type::S8))
            }
            _ if !is_wrapping_integer(instruction) || mnemonic.types.iter().any(|ty| ty.size() < 4) => None,
            (Mov, [a]) => self.interval(a),
            (Cvt, [a]) => self.natural(a),
            (Cvta, [a]) => {
                let interval = self.interval(a)?;
                let (symbol, generic) = interval.base?;
                let fits = generic == mnemonic.has("to") && self.variable(symbol)?.space == mnemonic.space();
                fits.then_some(Interval { base: Some((symbol, !generic)), ..interval })
            }
            (Add, [a, b]) => sum(self.interval(a)?, self.interval(b)?),
            (Mul, [a, b]) => product(self.natural(a)?, self.natural(b)?),
            (Mad, [a, b, c]) => sum(product(self.natural(a)?, self.natural(b)?)?, self.interval(c)?),
            (Shl, [a, Operand::Int(count @ 0..31)]) => {
                product(self.natural(a)?, Interval::new(None, 1 << count, 1 << count)?)
            }
            (Shr, [a, Operand::Int(count @ 0..32)]) => Interval::up_to(self.natural(a)?.max >> count),
            (And, [a, b]) => {
                Interval::up_to([a, b].into_iter().filter_map(|side| Some(self.natural(side)?.max)).min()?)
            }
            _ => None,
        }
    }
}

fn is_wrapping_integer(instruction: &Instruction) -> bool {
    let mnemonic = &instruction.mnemonic;
    let is_integer = !mnemonic.types.is_empty() && mnemonic.types.iter().all(|ty| ty.is_integer());
    is_integer && mnemonic.which(&["hi", "sat", "relu", "pack"]).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reach of a 4-byte shared access at `r3`, and whether it is aligned.
    fn judge(code: &str) -> (Option<Range<i64>>, bool) {
        let text = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() .maxntid 64 {{
             .reg .b32 r<4>; .shared .align 4 .b8 tile[256]; mov.u32 r0, tile; {code} }}"
        );
        let module = Module::parse(text).unwrap();
        let values = Values::new(&module, &module.functions[0], module.body(ptx::FunctionId(0)).unwrap());
        let base = Operand::Reg(ptx::RegId(3));
        (values.reach(&base, 0, 4, Space::Shared).map(|(_, bytes)| bytes), values.is_aligned(&base, 0, 4))
    }

    #[test]
    fn launch_bounds_limit_a_thread_index() {
        assert_eq!(judge("mov.u32 r1, %tid.x; shl.b32 r2, r1, 2; add.s32 r3, r0, r2;"), (Some(0..256), true));
    }

    #[test]
    fn a_mask_limits_anything() {
        assert_eq!(judge("mov.u32 r1, %clock; and.b32 r2, r1, 30; add.s32 r3, r0, r2;"), (Some(0..34), false));
    }

    #[test]
    fn a_loop_variable_keeps_its_alignment_and_has_no_range() {
        assert_eq!(judge("mov.u32 r3, r0; again: add.s32 r3, r3, 8; bra again;"), (None, true));
    }

    #[test]
    fn a_product_that_may_wrap_has_no_range() {
        assert_eq!(judge("mov.u32 r1, %tid.x; mad.lo.s32 r3, r1, 0x10000000, r0;").0, None);
    }
}
