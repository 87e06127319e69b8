//! Writes a segment: its inline tests, the instructions as they were, and a slow copy that asks about each access.

use origin::Origin;
use ptx::derived;
use ptx::{InstId, Instruction, Operand, RegId, Space, Type};
use rustc_hash::FxHashMap;

use super::access::Size;
use super::code::{Argument, compute, emit};
use super::function::Writer;
use super::segment::{Check, Segment, Test};
use super::tags::{self, Extent};
use super::uninit::Path;
use crate::layout::{SiteBits, Tag, TagState};

/// Where the handler is told that a kernel's parameter starts. It takes a start of 0 for no object.
const PARAMETER_START: u64 = 4096;

/// The spare registers that hold each early instruction's results.
type EarlyResults = FxHashMap<InstId, Vec<(RegId, String)>>;

impl Writer<'_> {
    pub fn segment(&mut self, segment: &Segment, checks: &[Vec<Check>]) {
        let slow = self.code.label();
        let early = self.tests(segment, &slow);
        let instructions = segment.instructions.clone().map(InstId);
        if segment.is_collective {
            let main = self.code.suspend(&slow);
            self.report_all(segment, &early);
            self.code.resume(main);
            instructions.for_each(|at| self.fast(at, &early));
        } else {
            let mut rest = segment.instructions.clone();
            while !rest.is_empty() {
                let stretch = self.stretch(rest.clone().map(InstId));
                match &stretch {
                    Some(stretch) => self.in_two_copies(stretch, |writer, at, _| writer.fast(at, &early)),
                    None => self.fast(InstId(rest.start), &early),
                }
                rest.start += stretch.map_or(1, |stretch| stretch.instructions.len() as u32);
            }
            let main = self.code.suspend(&slow);
            self.in_slow_copy(|writer| instructions.for_each(|at| writer.slow(at, &checks[at.index()])));
            self.code.resume(main);
        }
    }

    /// Asks about each access of a collective segment, in a loop, because calls are what the assembler is slow at.
    fn report_all(&mut self, segment: &Segment, early: &EarlyResults) {
        let turn = compute!(self.code, Type::B32, "mov.b32", "0");
        let again = self.code.label();
        self.code.place(&again);
        emit!(self.code, ".pragma \"nounroll\"");
        let mut chosen: Vec<Argument> = Vec::new();
        for (index, (at, check, set_by)) in segment.restated.iter().enumerate() {
            let base = check.base.reg().map(|reg| self.name(early, reg, *set_by));
            let question = self.question(*at, check, base);
            if index == 0 {
                // A size of zero is always allowed.
                chosen = question.iter().map(|&(ty, _)| (ty, self.zero(ty))).collect();
            }
            let is_turn = compute!(self.code, Type::Pred, "setp.eq.b32", "{turn}, {index}");
            self.when_guarded(self.body.instruction(*at), |writer| {
                for ((ty, register), (_, value)) in chosen.iter().zip(&question) {
                    emit!(writer.code, "@{is_turn} mov.{ty} {register}, {value}");
                }
            });
        }
        self.call_handler(&chosen);
        emit!(self.code, "add.u32 {turn}, {turn}, 1");
        let has_more = compute!(self.code, Type::Pred, "setp.lt.u32", "{turn}, {}", segment.restated.len());
        emit!(self.code, "@{has_more} bra {again}");
    }

    /// One instruction with no inline test.
    pub fn compact(&mut self, at: InstId, checks: &[Check], is_collective: bool) {
        if !is_collective {
            return self.slow(at, checks);
        }
        self.when_guarded(self.body.instruction(at), |writer| checks.iter().for_each(|own| _ = writer.ask(at, own)));
        self.fast(at, &EarlyResults::default());
    }

    fn tests(&mut self, segment: &Segment, slow: &str) -> EarlyResults {
        let mut results = EarlyResults::default();
        for stage in 0..=segment.tests.iter().map(|test| test.stage).max().unwrap_or(0) {
            for (at, early) in segment.early.iter().filter(|(_, early)| early.stage == stage) {
                let instruction = self.body.instruction(*at);
                let sources: Vec<_> =
                    early.inputs.iter().map(|&(reg, at)| (reg, self.name(&results, reg, Some(at)))).collect();
                let own: Vec<_> = derived::results(instruction)
                    .into_iter()
                    .map(|reg| (reg, self.code.register(self.body.reg_type(reg))))
                    .collect();
                self.instruction(instruction, "", &own, &sources);
                results.insert(*at, own);
            }
            // Folding each test in at once spares predicate registers, of which a thread has few.
            let mut failed = None;
            for test in segment.tests.iter().filter(|test| test.stage == stage) {
                let own = self.test(test, &results);
                failed = self.any(failed.into_iter().chain([own]).collect());
            }
            if let Some(failed) = failed {
                emit!(self.code, "@{failed} bra {slow}");
            }
        }
        results
    }

    fn name(&self, results: &EarlyResults, reg: RegId, set_by: Option<InstId>) -> String {
        let spare = set_by.and_then(|at| results.get(&at)?.iter().find(|(own, _)| *own == reg));
        spare.map_or_else(|| self.printer.reg(reg).to_string(), |(_, name)| name.clone())
    }

    pub fn any(&mut self, predicates: Vec<String>) -> Option<String> {
        predicates.into_iter().reduce(|a, b| compute!(self.code, Type::Pred, "or.pred", "{a}, {b}"))
    }

    /// The base of an address in `space`, in a register.
    pub fn base(&mut self, base: &Operand, space: Space) -> String {
        let (address, offset) = match *base {
            Operand::Reg(reg) => return self.printer.reg(reg).to_string(),
            Operand::Symbol(symbol, offset) if space == Space::Generic => (self.generic_address(symbol), offset),
            Operand::Symbol(symbol, offset) => (self.address(symbol, Type::B64), offset),
            _ => (compute!(self.code, Type::B64, "mov.b64", "{}", self.printer.operand(base)), 0),
        };
        self.code.offset(Type::B64, &address, offset)
    }

    /// Gives a predicate that holds if the test fails.
    fn test(&mut self, test: &Test, results: &EarlyResults) -> String {
        let ty = self.width(&test.base.operand);
        let base = match test.base.operand {
            Operand::Reg(reg) => self.name(results, reg, test.base.set_by),
            ref other => self.base(other, test.space),
        };
        let base = if matches!(test.origin, None | Some(Origin::Argument(_))) {
            base
        } else {
            self.in_own_block(base, ty, test.space)
        };
        let mut failures = test.origin.map_or(Vec::new(), |origin| self.bounds(test, &base, ty, origin));
        if let (offset, alignment @ 2..) = test.alignment {
            let low = if ty == Type::B32 { base } else { compute!(self.code, Type::B32, "cvt.u32.u64", "{base}") };
            let bits = compute!(self.code, Type::B32, "and.b32", "{low}, {}", alignment - 1);
            let wanted = offset.wrapping_neg().rem_euclid(alignment.into());
            failures.push(compute!(self.code, Type::Pred, "setp.ne.b32", "{bits}, {wanted}"));
        }
        let mut failed = self.any(failures).unwrap_or_else(|| compute!(self.code, Type::Pred, "mov.pred", "0"));
        if !matches!(test.size, Size::Fixed(_)) {
            let size = self.size(test.size);
            failed = compute!(self.code, Type::Pred, "setp.ne.and.b32", "{size}, 0, {failed}");
        }
        let Some((guard, set_by)) = test.guard else { return failed };
        let mut runs = self.name(results, guard.predicate, set_by);
        if guard.negated {
            runs = compute!(self.code, Type::Pred, "not.pred", "{runs}");
        }
        compute!(self.code, Type::Pred, "and.pred", "{failed}, {runs}")
    }

    /// Predicates of which one holds if the test's bytes are not certainly inside the origin.
    fn bounds(&mut self, test: &Test, base: &str, ty: Type, origin: Origin) -> Vec<String> {
        let extent = self.extent(origin);
        if let (Some(extent), Size::Fixed(span)) =
            (extent.as_ref().filter(|extent| extent.space == test.space), test.size)
        {
            return vec![self.leaves_extent(base, ty, test.offset, span, extent)];
        }
        let is_private = extent.is_some_and(|extent| matches!(extent.space, Space::Shared | Space::Local));
        if origin == Origin::Unknown || (is_private && test.space == Space::Global) {
            return vec![compute!(self.code, Type::Pred, "mov.pred", "1")];
        }
        let [lo, hi] = self.tag(origin);
        let first = self.code.offset(ty, base, test.offset);
        let start = self.make_generic(&first, ty, test.space);
        let span = match test.size {
            Size::Fixed(span) => span.to_string(),
            varying => {
                let size = self.size(varying);
                compute!(self.code, Type::B64, "cvt.u64.u32", "{size}")
            }
        };
        let last_start = compute!(self.code, Type::B64, "sub.s64", "{hi}, {span}");
        let mut failures = vec![
            compute!(self.code, Type::Pred, "setp.lt.s64", "{start}, {lo}"),
            compute!(self.code, Type::Pred, "setp.gt.s64", "{start}, {last_start}"),
        ];
        match (test.space, origin) {
            (Space::Global, Origin::Tag(_)) => {
                let is_global = compute!(self.code, Type::Pred, "isspacep.global", "{lo}");
                failures.push(compute!(self.code, Type::Pred, "not.pred", "{is_global}"));
            }
            // The conversion to a generic address may have dropped the upper half.
            (Space::Shared, _) if ty == Type::B64 => {
                failures.push(compute!(self.code, Type::Pred, "setp.gt.u64", "{first}, {}", u32::MAX));
            }
            _ => {}
        }
        failures
    }

    /// One unsigned comparison, within the extent's own space.
    pub fn leaves_extent(&mut self, base: &str, ty: Type, offset: i64, span: u32, extent: &Extent) -> String {
        let bits = ty.bits();
        let variable = self.address(extent.symbol, ty);
        let distance = compute!(self.code, ty, "sub.s{bits}", "{base}, {variable}");
        let distance = self.code.offset(ty, &distance, offset.wrapping_sub(extent.start as i64));
        let starts = match extent.size {
            Some(size) => (size + 1).saturating_sub(span.into()).to_string(),
            None => {
                let size = self.dynamic_shared_size(ty);
                let starts = self.code.offset(ty, &size, 1 - i64::from(span));
                compute!(self.code, ty, "max.s{bits}", "{starts}, 0")
            }
        };
        compute!(self.code, Type::Pred, "setp.ge.u{bits}", "{distance}, {starts}")
    }

    /// A 32-bit operand.
    pub fn size(&mut self, size: Size) -> String {
        match size {
            Size::Fixed(size) => size.to_string(),
            Size::Linear { register, scale, extra } => {
                compute!(self.code, Type::B32, "mad.lo.u32", "{}, {scale}, {extra}", self.printer.reg(register))
            }
            Size::Unless(ignore, size) => {
                compute!(self.code, Type::B32, "selp.b32", "0, {size}, {}", self.printer.reg(ignore))
            }
            Size::FirstLanes(lanes, size) => {
                let lane = compute!(self.code, Type::B32, "mov.u32", "%laneid");
                let takes_part = compute!(self.code, Type::Pred, "setp.lt.u32", "{lane}, {lanes}");
                compute!(self.code, Type::B32, "selp.b32", "{size}, 0, {takes_part}")
            }
        }
    }

    fn fast(&mut self, at: InstId, early: &EarlyResults) {
        self.check_tensor_copy(at);
        self.followed(at, Path::Tested, |writer| match early.get(&at) {
            Some(results) => results.iter().for_each(|(reg, spare)| writer.set(*reg, spare)),
            None => writer.original(at),
        });
        self.steps(at);
    }

    fn set(&mut self, reg: RegId, value: &str) {
        let name = self.printer.reg(reg);
        match self.body.reg_type(reg) {
            Type::Pred => emit!(self.code, "mov.pred {name}, {value}"),
            ty if ty.size() == 1 => emit!(self.code, "cvt.u8.u16 {name}, {value}"),
            ty => emit!(self.code, "mov.b{} {name}, {value}", ty.bits()),
        }
    }

    /// A bad store is dropped, and a bad load gives zero.
    fn slow(&mut self, at: InstId, checks: &[Check]) {
        let instruction = self.body.instruction(at);
        if checks.is_empty() {
            return self.fast(at, &EarlyResults::default());
        }
        let write = |writer: &mut Self| {
            let refusals = checks.iter().map(|check| writer.ask(at, check)).collect();
            let Some(refused) = writer.any(refusals) else { return };
            writer.mute_if(&refused);
            // The results are set without a guard, or the assembler would keep their old values alive everywhere.
            let results: Vec<_> = derived::results(instruction)
                .into_iter()
                .map(|reg| (reg, writer.zero(writer.body.reg_type(reg))))
                .collect();
            writer.tracked(at, Path::Asked { refused: &refused }, |writer| {
                writer.instruction(instruction, &format!("@!{refused} "), &results, &[]);
            });
            results.iter().for_each(|(reg, result)| writer.set(*reg, result));
            writer.steps(at);
            writer.poison(at, &format!("@{refused} "));
        };
        self.chosen(at, |writer| writer.when_guarded(instruction, write));
    }

    /// For an instruction that is left out.
    pub fn zero_results(&mut self, at: InstId) {
        for reg in derived::results(self.body.instruction(at)) {
            let zero = match self.body.reg_type(reg) {
                Type::Pred => "0".to_owned(),
                ty => self.zero(ty),
            };
            self.set(reg, &zero);
        }
        self.define_results(at);
    }

    /// A register that can stand in for one of type `ty`, and holds zero.
    fn zero(&mut self, ty: Type) -> String {
        match ty.bits() {
            8 => compute!(self.code, Type::B16, "mov.b16", "0"),
            128 => {
                let half = self.zero(Type::B64);
                compute!(self.code, ty, "mov.b128", "{{{half}, {half}}}")
            }
            bits => compute!(self.code, ty, "mov.b{bits}", "0"),
        }
    }

    /// Writes code that runs only if the instruction would.
    pub fn when_guarded(&mut self, instruction: &Instruction, write: impl FnOnce(&mut Self)) {
        let skip = self.skip_unless_guard_holds(instruction);
        write(self);
        skip.inspect(|skip| self.code.place(skip));
    }

    /// Gives the label that the caller must place, if the instruction has a guard.
    pub fn skip_unless_guard_holds(&mut self, instruction: &Instruction) -> Option<String> {
        let guard = instruction.guard?;
        let (skip, sense) = (self.code.label(), if guard.negated { "" } else { "!" });
        emit!(self.code, "@{sense}{} bra {skip}", self.printer.reg(guard.predicate));
        Some(skip)
    }

    /// Gives a predicate that holds if the handler refuses the access.
    pub fn ask(&mut self, at: InstId, check: &Check) -> String {
        let mut question = self.question(at, check, None);
        if let Some(is_undefined) = self.is_undefined(&check.base) {
            // The access is then reported for that, and not also for where it happens to land.
            let [_, poisoned] = tags::constant(Tag::special(TagState::Poisoned, 0, 0));
            let (ty, hi) = &mut question[3];
            *hi = self.code.select(*ty, &is_undefined, &poisoned, hi);
        }
        self.call_handler(&question)
    }

    /// The handler's arguments. `base` is where the check's base is, if not in its own register.
    fn question(&mut self, at: InstId, check: &Check, base: Option<String>) -> Vec<Argument> {
        let Check { access, pointer, .. } = *check;
        let ty = self.width(&check.base);
        let base = base.unwrap_or_else(|| self.base(&check.base, access.space));
        let raw = self.code.offset(ty, &base, check.offset);
        let mut raw = self.in_own_block(raw, ty, access.space);
        if ty == Type::B32 {
            let sign = if access.space == Space::Shared { 's' } else { 'u' };
            raw = compute!(self.code, Type::B64, "cvt.{sign}64.{sign}32", "{raw}");
        }
        let [lo, hi] = match self.extent(pointer.origin) {
            Some(Extent { symbol, size: Some(size), .. }) if access.space == Space::Param => {
                let parameter = self.address(symbol, Type::B64);
                let distance = compute!(self.code, Type::B64, "sub.s64", "{raw}, {parameter}");
                raw = self.code.offset(Type::B64, &distance, PARAMETER_START as i64);
                tags::constant(Tag { lo: PARAMETER_START, hi: PARAMETER_START + size })
            }
            _ => self.tag(pointer.origin),
        };
        let bits = SiteBits {
            site: self.site(at, access.kind, access.space, pointer.origin),
            space: access.space,
            alignment: access.alignment,
            loose: pointer.loose,
            may_straddle: check.may_straddle(self.body.instruction(at)),
        };
        let mut arguments =
            vec![(Type::B64, raw), (Type::B32, self.size(access.size)), (Type::B64, lo), (Type::B64, hi)];
        arguments.extend(self.whereabouts(bits.encode()));
        arguments
    }

    pub fn call_handler(&mut self, arguments: &[Argument]) -> String {
        let allowed = self.code.register(Type::B32);
        let routine = if self.is_compact { "__wg_test" } else { "__wg_check" };
        self.code.call(routine, arguments, &[(Type::B32, allowed.clone())]);
        compute!(self.code, Type::Pred, "setp.eq.b32", "{allowed}, 0")
    }
}
