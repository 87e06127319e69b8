//! Writes one function with its checks. The other files of this directory add to [`Writer`], one job each.

use host::{AccessKind, ObjectKind};
use origin::{Origin, Plan};
use ptx::print::{self, Printer};
use ptx::{
    Body, Function, FunctionId, InstId, LabelId, LabelMeaning, Opcode, Operand, RegId, Space, Statement, Symbol, VarId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::access::{self, Size};
use super::code::Code;
use super::segment::{self, Check};
use super::sites::Site;
use super::tags::Extent;
use super::uninit::{Path, Tracker, with_record};
use super::values::Values;
use super::{Error, Program, Tables};

/// The assembler's time grows faster than a function's size. Debug code has many accesses and its speed matters less,
/// so such a function with more checks than this is written compactly.
const MOST_INLINE: usize = 64;

pub struct Writer<'a> {
    pub program: &'a Program<'a>,
    pub tables: &'a mut Tables,
    pub id: FunctionId,
    pub function: &'a Function,
    pub body: &'a Body,
    pub plan: &'a Plan,
    pub printer: Printer<'a>,
    pub code: Code,
    /// Whether every check and look-up is just a call. That runs slower, and compiles much faster.
    pub is_compact: bool,
    /// For a kernel: the offsets of the arguments whose tags the host appends.
    pub arguments: Vec<usize>,
    /// The stores of a call's arguments, which must come right before it, each with copies of the registers it reads.
    pub pending_arguments: Vec<(InstId, Vec<(RegId, String)>)>,
    /// The site of the `malloc` whose result each variable receives.
    pub malloc_results: FxHashMap<VarId, u32>,
    pub uninit: Option<Box<Tracker>>,
    /// The register that keeps the race check from the present segment, once an access of it has been dropped.
    pub muting: Option<String>,
    /// The shared variables that it names, once a `wgmma` has needed them.
    pub shared_extents: Option<Vec<Extent>>,
}

impl<'a> Writer<'a> {
    pub fn new(program: &'a Program<'a>, tables: &'a mut Tables, id: FunctionId) -> Result<Self, Error> {
        let body = program.module.body(id)?;
        Ok(Writer {
            program,
            tables,
            id,
            function: program.module.function(id),
            body,
            plan: &program.plans[&id],
            printer: Printer { module: program.module, body },
            code: Code::default(),
            is_compact: false,
            arguments: Vec::new(),
            pending_arguments: Vec::new(),
            malloc_results: FxHashMap::default(),
            uninit: None,
            muting: None,
            shared_extents: None,
        })
    }

    /// What stands between the function's braces, and the arguments that need tags.
    pub fn write(mut self) -> Result<(String, Vec<usize>), Error> {
        let values = Values::new(self.program.module, self.function, self.body);
        let checks = self.checks(&values)?;
        let is_debug = super::target::is_debug(self.program.module, self.id);
        self.is_compact = is_debug && checks.iter().flatten().count() > MOST_INLINE;
        let widened = self.widened_results();
        self.enter();
        self.start_counting_turns();
        self.start_clock();
        self.start_tracking(&values);
        let statements = significant_statements(self.body);
        let mut rest = statements.as_slice();
        while let Some(&statement) = rest.first() {
            let mut taken = 1;
            self.track_before(statement);
            match statement {
                Statement::Instruction(at) => taken = self.run(*at, rest, &checks),
                Statement::Open => self.code.open_scope(),
                Statement::Close => self.code.close_scope(),
                Statement::Declare(id) if self.body.variable(*id).space == Space::Shared => {}
                Statement::Declare(id) if widened.contains_key(id) => {
                    self.code.line(format_args!("{}", print::declaration(&widened[id])));
                }
                Statement::Label(_) => {
                    let label = self.printer.statement(statement).to_string();
                    self.code.verbatim(self.program.extra_parameters().fold(label, |label, _| with_record(label)));
                }
                other => self.code.verbatim(self.printer.statement(other)),
            }
            self.track_after(statement);
            rest = &rest[taken..];
        }
        self.finish_tracking();
        Ok((format!("{}{}", self.printer.registers(), self.code.finish()), self.arguments))
    }

    /// Writes one or more instructions from the start of `statements`, which is `first`, and says how many.
    fn run(&mut self, first: InstId, statements: &[&Statement], checks: &[Vec<Check>]) -> usize {
        let survey = self.program.survey.as_ref();
        let (id, is_checked) = (self.id, |at: InstId| !checks[at.index()].is_empty());
        let is_plain =
            |&at: &InstId| !is_checked(at) && survey.is_none_or(|survey| !survey.watches.contains_key(&(id, at)));
        let Some(stretch) = self.stretch(instructions(statements).take_while(is_plain)) else {
            return self.watched(statements, is_checked(first), |writer, run| writer.instructions(run, checks));
        };
        self.in_two_copies(&stretch, |writer, at, is_quiet| {
            let alone = [&Statement::Instruction(at)];
            // A whole warp enters a quiet copy that has warp operations, so no lane can be absent from them.
            match is_quiet {
                true => writer.instructions(&alone, checks),
                false => writer.watched(&alone, false, |writer, run| writer.instructions(run, checks)),
            };
        });
        stretch.instructions.len()
    }

    /// Like [`Self::run`], without the race check's part.
    fn instructions(&mut self, statements: &[&Statement], checks: &[Vec<Check>]) -> usize {
        let (body, run) = (self.body, instructions(statements));
        let Some(first) = run.clone().next() else { return 1 };
        let joins = |at: &InstId| access::is_solitary(body.instruction(*at)) && !self.is_part_of_call(*at);
        if !checks[first.index()].is_empty() {
            if self.is_compact {
                self.compact(first, &checks[first.index()], !joins(&first));
                return 1;
            }
            let is_collective = !joins(&first);
            let belongs = |at: &InstId| match (is_collective, checks[at.index()].is_empty()) {
                (false, _) => joins(at),
                (true, _) if matches!(body.instruction(*at).opcode(), Opcode::Wgmma | Opcode::Brkpt) => false,
                (true, true) => !access::transfers_control(body.instruction(*at)) && !self.is_part_of_call(*at),
                (true, false) => !access::is_solitary(body.instruction(*at)),
            };
            let segment = segment::plan(body, self.plan, checks, run.take_while(belongs), is_collective);
            self.segment(&segment, checks);
            return segment.instructions.len();
        }
        match body.instruction(first).opcode() {
            Opcode::Call => self.chosen(first, |writer| writer.call(first)),
            Opcode::Ret => self.leave(first),
            Opcode::Brkpt => self.breakpoint(first),
            Opcode::Trap => self.trap(first),
            Opcode::St if self.is_part_of_call(first) => {
                self.tracked(first, Path::Tested, |_| ());
                self.postpone_argument(first);
            }
            Opcode::Ld if self.is_part_of_call(first) => {
                // No other call may come between the loads of a call's results, and a step can be one.
                let is_result = |at: &InstId| body.instruction(*at).opcode() == Opcode::Ld && self.is_part_of_call(*at);
                let loads: Vec<InstId> = run.take_while(is_result).collect();
                if self.has_result_before(first) {
                    loads.iter().for_each(|&at| self.original(at));
                }
                loads.iter().for_each(|&at| self.tracked(at, Path::Tested, |_| ()));
                loads.iter().for_each(|&at| self.steps(at));
                return loads.len();
            }
            Opcode::Bra | Opcode::Brx | Opcode::Exit => {
                self.halt_if_told(first);
                self.original(first);
            }
            Opcode::Wgmma => {
                self.check_descriptors(first);
                self.followed(first, Path::Tested, |writer| writer.original(first));
            }
            _ => {
                self.check_tensor_copy(first);
                self.followed(first, Path::Tested, |writer| writer.original(first));
            }
        }
        self.steps(first);
        1
    }

    /// For each instruction, the accesses that are not proved good.
    fn checks(&self, values: &Values) -> Result<Vec<Vec<Check>>, Error> {
        let of_instruction = |(at, instruction): (InstId, &ptx::Instruction)| {
            let accesses = access::accesses(self.body, instruction);
            let accesses = accesses.ok_or_else(|| Error::Instruction(instruction.mnemonic.text.to_string()))?;
            Ok(accesses.into_iter().filter_map(|access| self.check(values, at, access)).collect())
        };
        self.body.numbered().map(of_instruction).collect()
    }

    fn check(&self, values: &Values, at: InstId, mut access: access::Access) -> Option<Check> {
        if let Size::Linear { register, scale, extra } = access.size
            && let Some(size) = values.constant(register).and_then(|value| value.checked_mul(scale)?.checked_add(extra))
        {
            access.size = Size::Fixed(size);
        }
        let instruction = self.body.instruction(at);
        if let Size::Fixed(size) = &mut access.size {
            *size = *size / instruction.mnemonic.vector * self.body.needed_elements(instruction);
        }
        let Operand::Address(base, offset) = &instruction.operands[access.operand] else { return None };
        if self.program.module.is_idle_look(self.body, at) {
            return None;
        }
        let pointer = self.plan.pointer(at, access.operand);
        let extent = self.extent(pointer.origin);
        // Only a computed place in a kernel's parameter can be wrong; the assembler checks the others.
        let is_parameter = extent.as_ref().is_some_and(|extent| extent.space == Space::Param);
        if access.space == Space::Param && !(is_parameter && self.function.is_kernel) {
            return None;
        }
        let is_inside = match (access.size, extent) {
            (Size::Fixed(0), _) => return None,
            (Size::Fixed(size), Some(extent)) => {
                values.reach(base, *offset, size, access.space).is_some_and(|(symbol, bytes)| {
                    let fits = |size| bytes.start >= extent.start as i64 && bytes.end <= (extent.start + size) as i64;
                    symbol == extent.symbol && extent.size.is_some_and(fits)
                })
            }
            _ => false,
        };
        let needs_alignment = !values.is_aligned(base, *offset, access.alignment);
        let check = Check {
            access,
            pointer,
            base: (**base).clone(),
            offset: *offset,
            needs_bounds: !is_inside,
            needs_alignment,
        };
        (check.needs_bounds || check.needs_alignment).then_some(check)
    }

    /// Numbers a place at which something can go wrong.
    pub fn site(&mut self, instruction: InstId, kind: AccessKind, space: Space, origin: Origin) -> u32 {
        let object = self.extent(origin).and_then(|extent| match extent.space {
            Space::Local => {
                let whole_frame = matches!(origin, Origin::Variable(_));
                Some(ObjectKind::Stack { function: self.function.name.clone(), whole_frame, variable: None })
            }
            Space::Param => Some(ObjectKind::Parameters),
            Space::Shared => self.variable(extent.symbol).map(super::sites::shared_kind),
            _ => None,
        });
        self.tables.sites.push(Site { function: self.id, instruction, kind, space, object, effect: None });
        self.tables.sites.len() as u32 - 1
    }

    pub fn variable(&self, symbol: Symbol) -> Option<&'a ptx::Variable> {
        super::variable(self.program.module, self.body, symbol)
    }
}

/// Those at the start of `statements`.
pub fn instructions<'s>(statements: &'s [&Statement]) -> impl Iterator<Item = InstId> + Clone + 's {
    statements.iter().map_while(|statement| match statement {
        Statement::Instruction(at) => Some(*at),
        _ => None,
    })
}

/// The statements without scopes that declare nothing and labels that nothing names, which would split segments.
fn significant_statements(body: &Body) -> Vec<&Statement> {
    let mut named: FxHashSet<LabelId> = FxHashSet::default();
    for operand in body.instructions.iter().flat_map(|instruction| &instruction.operands) {
        if let Operand::Label(label) = operand {
            named.insert(*label);
        }
    }
    for label in &body.labels {
        if let LabelMeaning::BranchTargets(targets) = &label.meaning {
            named.extend(targets);
        }
    }
    let mut keep = vec![true; body.statements.len()];
    let mut open = Vec::new();
    for (index, statement) in body.statements.iter().enumerate() {
        match statement {
            Statement::Open => {
                keep[index] = false;
                open.push(index);
            }
            Statement::Declare(_) => open.last().into_iter().for_each(|&start| keep[start] = true),
            Statement::Close => keep[index] = open.pop().is_some_and(|start| keep[start]),
            Statement::Label(label) => keep[index] = named.contains(label),
            Statement::Instruction(_) | Statement::Hint(_) => {}
        }
    }
    body.statements.iter().zip(keep).filter_map(|(statement, keep)| keep.then_some(statement)).collect()
}
