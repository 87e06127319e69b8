//! Hands tags, the launch's number and the call path from function to function, and redirects the system calls.
//!
//! A function that is only called directly takes them as further parameters. The ABI allows a single result, so
//! returned tags are appended to it. A function whose address is taken keeps its signature.

use host::AccessKind;
use origin::{Origin, Plan};
use ptx::print::{self, commas};
use ptx::{Call, FunctionId, InstId, Instruction, Opcode, Operand, Space, Symbol, Type, VarId, Variable};
use rustc_hash::FxHashMap;

use super::code::{Argument, compute, emit};
use super::function::Writer;
use super::race::{START, Survey};
use super::uninit::RECORD;
use super::{HIDDEN, LAUNCH, Program, SystemCall, tags};
use crate::layout::{BREAKPOINT, Tag};

/// The result that carries a function's returned tags: which it is, and where in it they start.
fn carrier(results: &[Variable], plan: &Plan) -> Option<(usize, u64)> {
    let index = results.iter().position(|result| result.space == Space::Param).filter(|_| !plan.returned.is_empty())?;
    Some((index, results[index].size().next_multiple_of(8)))
}

fn widened(result: &Variable, start: u64, plan: &Plan) -> Variable {
    let length = Some(start + (size_of::<Tag>() * plan.returned.len()) as u64);
    Variable { ty: Type::B8, align: result.align.max(8), length, ..result.clone() }
}

pub fn own_variable(operand: &Operand) -> Option<VarId> {
    match operand {
        Operand::Symbol(Symbol::Own(variable), _) => Some(*variable),
        _ => None,
    }
}

impl Program<'_> {
    fn takes_hidden_parameters(&self, id: FunctionId) -> bool {
        self.callers.contains_key(&id)
    }

    /// The 64-bit parameters that every function with a body takes, even through a pointer.
    pub fn extra_parameters(&self) -> impl Iterator<Item = &'static str> {
        let hands_on_clock = self.survey.as_ref().is_some_and(Survey::hands_on_clock);
        self.checks.uninit.then_some(RECORD).into_iter().chain(hands_on_clock.then_some(START))
    }

    /// The signature of a function that is no kernel.
    pub fn signature(&self, id: FunctionId) -> String {
        let function = self.module.function(id);
        let declare = |variable| print::declaration(variable).to_string();
        let mut results: Vec<String> = function.results.iter().map(declare).collect();
        let mut parameters: Vec<String> = function.parameters.iter().map(declare).collect();
        if let Some(plan) = self.plans.get(&id).filter(|_| self.takes_hidden_parameters(id)) {
            if let Some((index, start)) = carrier(&function.results, plan) {
                results[index] = print::declaration(&widened(&function.results[index], start, plan)).to_string();
            }
            parameters.push(format!(".param .b32 {HIDDEN}0"));
            parameters.extend((1..2 + 2 * plan.received.len()).map(|index| format!(".param .b64 {HIDDEN}{index}")));
        }
        parameters.extend(
            self.extra_parameters().filter(|_| function.is_defined()).map(|name| format!(".param .b64 {name}")),
        );
        let linkage = if function.is_defined() { "" } else { ".extern " };
        let results = if results.is_empty() { String::new() } else { format!("({}) ", commas(&results)) };
        let directives: String = function.directives.iter().map(|own| format!(" {}", print::directive(own))).collect();
        format!("{linkage}.func {results}{}({}){directives}", function.name, commas(&parameters))
    }
}

impl Writer<'_> {
    /// Whether the instruction stores an argument of a call or loads a result of one.
    pub fn is_part_of_call(&self, at: InstId) -> bool {
        let instruction = self.body.instruction(at);
        let variable = instruction.operands.iter().find_map(Operand::own_variable);
        let is_transfer =
            matches!(instruction.opcode(), Opcode::Ld | Opcode::St) && instruction.mnemonic.space() == Space::Param;
        is_transfer && variable.is_some_and(|(variable, _)| variable.0 >= self.body.parameters.end)
    }

    /// Another unit may declare a result that the function does not have, as numba does for C's `void`.
    fn results<'c>(&self, call: &Call<'c>) -> &'c [Operand] {
        let is_void = call.direct().is_some_and(|callee| self.program.module.function(callee).results.is_empty());
        if is_void { &[] } else { call.results }
    }

    /// Whether the latest call gives a result. The assembler crashes on a load of one that no call has set.
    pub fn has_result_before(&self, load: InstId) -> bool {
        let latest = self.body.instructions[..load.index()].iter().rev().find_map(Instruction::as_call);
        latest.is_none_or(|call| self.results(&call).len() == call.results.len())
    }

    /// The caller's variable that receives the callee's returned tags, and where in it they start.
    fn receiver(&self, call: &Call) -> Option<(VarId, u64, &Plan)> {
        let callee = call.direct()?;
        let plan = self.program.plans.get(&callee)?;
        let (index, start) = carrier(&self.program.module.function(callee).results, plan)?;
        Some((own_variable(call.results.get(index)?)?, start, plan))
    }

    /// New declarations for the variables that receive tags.
    pub fn widened_results(&self) -> FxHashMap<VarId, Variable> {
        let receivers = self.body.instructions.iter().filter_map(|instruction| self.receiver(&instruction.as_call()?));
        receivers.map(|(id, start, plan)| (id, widened(self.body.variable(id), start, plan))).collect()
    }

    pub fn enter(&mut self) {
        if self.plan.tags > 0 {
            emit!(self.code, ".reg .b64 %wg_lo<{0}>, %wg_hi<{0}>", self.plan.tags);
        }
        for tag in (0..self.plan.tags).map(origin::TagId) {
            let load = |index| compute!(self.code, Type::B64, "ld.param.b64", "[{HIDDEN}{index}]");
            let received = self.plan.received.iter().position(|&own| own == tag);
            let value = received.map(|index| [2 + 2 * index, 3 + 2 * index].map(load));
            self.assign("", tag, &value.unwrap_or_else(|| tags::constant(Tag::UNKNOWN)));
        }
        if self.function.is_kernel && !self.program.address_taken.is_empty() {
            let launch = self.launch();
            emit!(self.code, "st.global.u32 [{LAUNCH}], {launch}");
        }
    }

    pub fn leave(&mut self, at: InstId) {
        if let Some((index, start)) = carrier(&self.function.results, self.plan) {
            self.when_guarded(self.body.instruction(at), |writer| {
                let halves: Vec<String> = writer.plan.returned.iter().flat_map(|&origin| writer.tag(origin)).collect();
                for (half, place) in halves.iter().zip((start..).step_by(8)) {
                    emit!(writer.code, "st.param.b64 [{}+{place}], {half}", writer.function.results[index].name);
                }
            });
        }
        self.original(at);
    }

    pub fn launch(&mut self) -> String {
        match (self.function.is_kernel, self.program.takes_hidden_parameters(self.id)) {
            (true, _) => compute!(self.code, Type::B32, "ld.param.b32", "[{HIDDEN}]"),
            (_, true) => compute!(self.code, Type::B32, "ld.param.b32", "[{HIDDEN}0]"),
            _ => compute!(self.code, Type::B32, "ld.global.u32", "[{LAUNCH}]"),
        }
    }

    pub fn path(&mut self) -> String {
        if !self.program.takes_hidden_parameters(self.id) {
            return "0".to_owned();
        }
        compute!(self.code, Type::B64, "ld.param.b64", "[{HIDDEN}1]")
    }

    /// The last three arguments of each routine that can report: the site, the launch and the call path.
    pub fn whereabouts(&mut self, site: u32) -> [Argument; 3] {
        [(Type::B32, site.to_string()), (Type::B32, self.launch()), (Type::B64, self.path())]
    }

    fn call_site(&mut self, at: InstId) -> u32 {
        self.site(at, AccessKind::Free, Space::Generic, Origin::Unknown)
    }

    pub fn trap(&mut self, at: InstId) {
        self.when_guarded(self.body.instruction(at), |writer| writer.report_trap(at, "0".to_owned()));
        self.original(at);
    }

    /// The instruction would suspend the kernel, so it is reported and left out.
    pub fn breakpoint(&mut self, at: InstId) {
        self.when_guarded(self.body.instruction(at), |writer| writer.report_trap(at, BREAKPOINT.to_string()));
    }

    fn report_trap(&mut self, at: InstId, message: String) {
        let site = self.call_site(at);
        let arguments: Vec<Argument> = [(Type::B64, message)].into_iter().chain(self.whereabouts(site)).collect();
        self.code.call("__wg_trap", &arguments, &[]);
    }

    /// A check or a step may call the runtime, and no other call may come between an argument's store and its own.
    pub fn postpone_argument(&mut self, store: InstId) {
        let values = self.body.instruction(store).operands.iter().flat_map(Operand::elements).filter_map(Operand::reg);
        // There is no `mov` for bytes, and compilers do not keep arguments in them.
        let copies = values.filter(|&reg| self.body.reg_type(reg).size() > 1).map(|reg| {
            let ty = self.body.reg_type(reg);
            (reg, self.code.compute(ty, format_args!("mov.b{}", ty.bits()), format_args!("{}", self.printer.reg(reg))))
        });
        let copies = copies.collect();
        self.pending_arguments.push((store, copies));
    }

    pub fn call(&mut self, at: InstId) {
        let instruction = self.body.instruction(at);
        let Some(call) = instruction.as_call() else { return self.original(at) };
        let stores = std::mem::take(&mut self.pending_arguments);
        if call.direct().and_then(|callee| SystemCall::of(self.program.module, callee)) == Some(SystemCall::AssertFail)
        {
            let message = self
                .stored_value(stores.iter().map(|(store, _)| *store), call.arguments.first())
                .unwrap_or_else(|| "0".to_owned());
            self.when_guarded(instruction, |writer| writer.report_trap(at, message));
        }
        let mut redirected = self.hidden_arguments(at, &call);
        for extra in self.call_record(at).into_iter().chain(self.handed_clock(&call)) {
            let unchanged = || (self.printer.operand(call.callee).to_string(), Vec::new());
            redirected.get_or_insert_with(unchanged).1.push((Type::B64, extra));
        }
        for (store, copies) in stores {
            self.instruction(self.body.instruction(store), "", &[], &copies);
        }
        let Some((callee, hidden)) = redirected else { return self.original(at) };

        self.code.verbatim("\t{");
        let printed =
            |operands: &[Operand]| operands.iter().map(|own| self.printer.operand(own).to_string()).collect::<Vec<_>>();
        let (results, mut arguments) = (printed(self.results(&call)), printed(call.arguments));
        arguments.extend(self.code.pass(&hidden));
        let results = if results.is_empty() { String::new() } else { format!("({}), ", commas(&results)) };
        let guard = self.printer.guard(instruction);
        let prototype = instruction.operands.last().filter(|_| call.direct().is_none());
        let prototype = prototype.map_or(String::new(), |label| format!(", {}", self.printer.operand(label)));
        emit!(self.code, "{guard}{} {results}{callee}, ({}){prototype}", instruction.mnemonic.text, commas(&arguments));
        self.code.verbatim("\t}");
        self.after_call(at);
        if let (Some((receiver, start, _)), Some(tags)) = (self.receiver(&call), self.plan.calls.get(&at)) {
            let name = &self.body.variable(receiver).name;
            for (tag, place) in tags.results.iter().zip((start..).step_by(size_of::<Tag>())) {
                for (half, place) in tag.iter().flat_map(|&tag| tags::registers(tag)).zip([place, place + 8]) {
                    emit!(self.code, "ld.param.b64 {half}, [{name}+{place}]");
                }
            }
        }
    }

    /// What one of `stores` puts into `argument`.
    fn stored_value(&self, mut stores: impl Iterator<Item = InstId>, argument: Option<&Operand>) -> Option<String> {
        let place = (own_variable(argument?)?, 0);
        stores.find_map(|store| match self.body.instruction(store).operands.as_slice() {
            [address, value] if address.own_variable() == Some(place) => Some(self.printer.operand(value).to_string()),
            _ => None,
        })
    }

    /// The function to call and the arguments to add, unless the call stays as it is.
    fn hidden_arguments(&mut self, at: InstId, call: &Call) -> Option<(String, Vec<Argument>)> {
        let callee = call.direct()?;
        let system_call = SystemCall::of(self.program.module, callee);
        if let Some(routine) = system_call.and_then(SystemCall::wrapper) {
            let site = self.call_site(at);
            let result =
                call.results.first().and_then(own_variable).filter(|_| system_call == Some(SystemCall::Malloc));
            self.malloc_results.extend(result.map(|result| (result, site)));
            let routine = if self.plan.globalized.on_heap.contains(&at) { "__wg_globalize" } else { routine };
            return Some((routine.to_owned(), self.whereabouts(site).into()));
        }
        let callers = self.program.callers.get(&callee)?;
        let index = callers.iter().position(|&caller| caller == (self.id, at))?;
        let (launch, path) = (self.launch(), self.path());
        let path = compute!(self.code, Type::B64, "shl.b64", "{path}, {}", super::sites::path_bits(callers));
        let mut hidden = vec![(Type::B32, launch), (Type::B64, self.code.offset(Type::B64, &path, index as i64))];
        for &origin in &self.plan.calls.get(&at)?.arguments {
            hidden.extend(self.tag(origin).map(|half| (Type::B64, half)));
        }
        Some((self.program.module.function(callee).name.clone(), hidden))
    }
}
