//! Decides which registers of a function get a shadow, and in what form.
//!
//! Three fixed points, each over all of a register's definitions or uses at once: which registers can be undefined,
//! how much their readers need to know, and the cheapest form that tells them. A register that is always defined, or
//! whose definedness nobody asks about, gets no shadow.

use std::collections::BTreeMap;

use definedness::{Choice, Rule};
use ptx::{Body, InstId, Instruction, Opcode, Operand, RegId, Space, Type};

use super::flow::{self, Demand, Flow, Form, Method};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Register {
    pub form: Form,
    pub demand: Demand,
    /// Whether it may hold what a shuffle read from a lane that took no part.
    pub may_stray: bool,
}

pub struct Forms {
    registers: Vec<Register>,
    pub flows: Vec<Flow>,
    /// For each instruction whose condition may be undefined.
    pub choices: BTreeMap<InstId, Choice>,
    /// Lanes at different shuffles or polls may pair up, so all of those in a function exchange the same shadows.
    pub shuffled: Form,
    pub polls_are_followed: bool,
}

/// What the analysis needs to know beyond the function's body.
pub struct Setting<'a> {
    pub body: &'a Body,
    pub plan: &'a definedness::Plan,
    pub is_kernel: bool,
    /// Whether any function of the module shuffles.
    pub has_shuffles: bool,
}

impl Forms {
    pub fn new(setting: &Setting) -> Forms {
        let body = setting.body;
        let flow =
            |instruction| if is_given(setting, instruction) { Flow::Opaque } else { Flow::of(body, instruction) };
        let mut forms = Forms {
            registers: vec![Register::default(); body.registers.len() + 1],
            flows: body.instructions.iter().map(flow).collect(),
            choices: BTreeMap::new(),
            shuffled: Form::Bytes,
            polls_are_followed: false,
        };
        retry_comparisons(body).for_each(|at| forms.flows[at.index()] = Flow::Opaque);
        // With no demand known yet, this only finds out which registers can be undefined.
        while forms.spread(setting) {}
        while forms.gather_demands(body) {}
        forms.registers.iter_mut().for_each(|register| register.form = Form::Defined);
        forms.shuffled = Form::Bytes;
        while forms.spread(setting) {}
        for register in forms.registers.iter_mut().filter(|register| register.demand == Demand::Nothing) {
            *register = Register::default();
        }
        forms
    }

    pub fn of(&self, reg: RegId) -> Register {
        self.registers[reg.index()]
    }

    pub fn is_followed(&self, reg: RegId) -> bool {
        self.of(reg).form != Form::Defined
    }

    pub fn followed(&self) -> impl Iterator<Item = RegId> {
        (0..self.registers.len() as u32).map(RegId).filter(|&reg| self.is_followed(reg))
    }

    pub fn method(&self, body: &Body, instruction: &Instruction, rule: Rule) -> Method {
        let is_steered = instruction.sources().get(2).and_then(Operand::reg).is_some_and(|reg| self.is_followed(reg));
        Method::of(instruction, rule, self.demand(body, instruction), self.sources(body, instruction).form, is_steered)
    }

    fn demand(&self, body: &Body, instruction: &Instruction) -> Demand {
        flow::outputs(body, instruction).into_iter().map(|reg| self.of(reg).demand).max().unwrap_or_default()
    }

    /// The widest form among the sources, and whether any may stray.
    fn sources(&self, body: &Body, instruction: &Instruction) -> Register {
        let sources = flow::inputs(body, instruction).into_iter().map(|(_, reg)| self.of(reg));
        sources.fold(Register::default(), |all, own| Register {
            form: all.form.max(own.form),
            may_stray: all.may_stray || own.may_stray,
            ..all
        })
    }

    /// One pass from sources to results. Says whether anything changed.
    fn spread(&mut self, setting: &Setting) -> bool {
        let body = setting.body;
        let before = (self.registers.clone(), self.shuffled, self.polls_are_followed);
        setting.plan.unwritten.iter().for_each(|&reg| self.widen(body, reg, Form::Bytes, false));
        for (at, instruction) in body.numbered() {
            let (form, may_stray) = self.result(setting, at, instruction);
            for reg in flow::outputs(body, instruction) {
                // Codes stand for an unsigned byte in a short register too, which is how bytes are copied.
                let fits = |ty: Type| {
                    ty.size() == body.reg_type(reg).size() || (body.reg_type(reg).size() == 2 && !ty.is_signed())
                };
                let is_extended = matches!(self.flows[at.index()], Flow::Load | Flow::Atomic)
                    && !instruction.mnemonic.ty().is_none_or(fits);
                self.widen(body, reg, if is_extended { Form::Exact } else { form }, may_stray);
            }
            if let Some(condition) = flow::condition(instruction).filter(|&reg| self.is_followed(reg)) {
                let choice = self.choices.entry(at).or_insert_with(|| setting.plan.choice(body, at));
                let may_stray = self.registers[condition.index()].may_stray;
                choice.registers.clone().into_iter().for_each(|reg| self.widen(body, reg, Form::Whole, may_stray));
            }
        }
        before != (self.registers.clone(), self.shuffled, self.polls_are_followed)
    }

    fn result(&mut self, setting: &Setting, at: InstId, instruction: &Instruction) -> (Form, bool) {
        let sources = self.sources(setting.body, instruction);
        let form = match self.flows[at.index()] {
            Flow::Load if instruction.mnemonic.space() == Space::Param => return (Form::Exact, setting.has_shuffles),
            Flow::Load | Flow::Atomic => return (Form::Bytes, false),
            Flow::Shuffle => {
                let data = instruction.sources().first().and_then(Operand::reg);
                self.shuffled = self.shuffled.max(data.map_or(Form::Defined, |reg| self.of(reg).form));
                return (self.shuffled, true);
            }
            Flow::Opaque | Flow::Store | Flow::Transfer | Flow::Barrier => return (Form::Defined, false),
            Flow::Poll => {
                self.polls_are_followed |= sources.form != Form::Defined;
                if self.polls_are_followed { Form::Exact } else { Form::Defined }
            }
            _ if sources.form == Form::Defined => Form::Defined,
            Flow::Copy => sources.form,
            Flow::Compute(rule) => self.method(setting.body, instruction, rule).result(rule, sources.form),
        };
        (form, sources.may_stray)
    }

    fn widen(&mut self, body: &Body, reg: RegId, form: Form, may_stray: bool) {
        let register = &mut self.registers[reg.index()];
        let most = match body.registers.get(reg.index()) {
            Some(Type::B128) => Form::Defined,
            Some(Type::Pred) | None => Form::Whole,
            _ if register.demand == Demand::Any => Form::Whole,
            _ => Form::Exact,
        };
        register.form = register.form.max(form.min(most));
        register.may_stray |= may_stray && register.form != Form::Defined;
    }

    /// One pass from uses to sources. Says whether anything changed.
    fn gather_demands(&mut self, body: &Body) -> bool {
        let before = self.registers.clone();
        for (index, instruction) in body.instructions.iter().enumerate().rev() {
            let on_result = self.demand(body, instruction);
            let is_narrowed = flow::narrow_source(body, instruction).is_some();
            let mut demands: Vec<_> = flow::condition(instruction).map(|reg| (reg, Demand::Any)).into_iter().collect();
            demands.extend(super::uses::addresses(instruction).map(|(_, reg)| (reg, Demand::Any)));
            for (number, reg) in flow::inputs(body, instruction) {
                let is_address = matches!(instruction.sources().get(number), Some(Operand::Address(..)));
                let demand = match self.flows[index] {
                    Flow::Store | Flow::Atomic if !is_address => Demand::Cause,
                    Flow::Shuffle if number == 0 => Demand::Cause,
                    Flow::Shuffle | Flow::Poll => Demand::Any,
                    Flow::Copy => on_result,
                    Flow::Compute(Rule::Whole) if on_result != Demand::Nothing && is_narrowed => Demand::Bits,
                    Flow::Compute(rule) => flow::demand_on_source(instruction, rule, number, on_result),
                    _ => Demand::Nothing,
                };
                demands.push((reg, demand));
            }
            for (reg, demand) in demands {
                let is_predicate = body.registers.get(reg.index()).is_none_or(|&ty| ty == Type::Pred);
                let register = &mut self.registers[reg.index()];
                if register.form != Form::Defined {
                    register.demand = register.demand.max(if is_predicate { demand.min(Demand::Any) } else { demand });
                }
            }
        }
        before != self.registers
    }
}

/// Whether an instruction loads a parameter that has no shadow: a kernel's, or one at a computed place.
fn is_given(setting: &Setting, instruction: &Instruction) -> bool {
    let is_passed = |(variable, _): (ptx::VarId, i64)| !setting.is_kernel || variable.0 >= setting.body.parameters.end;
    instruction.opcode() == Opcode::Ld
        && instruction.mnemonic.space() == Space::Param
        && !instruction.operands.iter().find_map(Operand::own_variable).is_some_and(is_passed)
}

/// The comparisons of a compare-and-swap's result with the register that it expected. Atomics on bytes are loops of
/// those on the whole word, whose other bytes may be undefined.
fn retry_comparisons(body: &Body) -> impl Iterator<Item = InstId> {
    let swaps = body.instructions.iter().filter(|instruction| instruction.mnemonic.has("cas"));
    let pairs: Vec<_> =
        swaps.filter_map(|swap| swap.operands.first()?.reg().zip(swap.operands.get(2)?.reg())).collect();
    body.numbered().filter_map(move |(at, instruction)| {
        let [Operand::Reg(a), Operand::Reg(b)] = *instruction.sources() else { return None };
        let is_retry = pairs.contains(&(a, b)) || pairs.contains(&(b, a));
        (is_retry && Rule::of(instruction) == Rule::Equal).then_some(at)
    })
}
