//! A kernel with everything that it can call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use origin::Plan;
use ptx::{FunctionId, InstId, Module, Opcode, Operand, Space, Symbol, VarId, Variable};
use rustc_hash::FxHashMap;

use crate::code::{Code, Place};
use crate::memory::SHARED_BASE;
use crate::memory::heap::Stack;
use crate::program::Layout;
use crate::race::Traits;
use crate::shared_layout::{MOST_SHARED, RESERVED_REGISTER, SharedLayout, VariableId};
use crate::{Error, Resources};

const MOST_LOCAL: u64 = 512 << 10;

pub struct Kernel {
    pub layout: Arc<Layout>,
    /// Unique in the process, and not zero.
    pub number: u64,
    pub entry: FunctionId,
    /// `None` without the race check.
    pub races: Option<Traits>,
    pub resources: Resources,
    pub shared: SharedLayout,
    pub argument_size: usize,
    /// Whether one block may wait for another.
    pub may_wait: bool,
    /// Whether its blocks may use each other's shared memory. If not, they all have the same addresses there.
    pub spans_cluster: bool,
    functions: FxHashMap<FunctionId, (Plan, OnceLock<Code>)>,
    /// Empty unless undefined bits are followed.
    definedness: FxHashMap<FunctionId, definedness::Plan>,
}

impl Kernel {
    pub fn new(layout: Arc<Layout>, entry: FunctionId) -> Result<Kernel, Error> {
        let module = &*layout.module;
        let mut reachable = module.reachable([Symbol::Function(entry)])?;
        let instructions = |id: &FunctionId| module.body(*id).into_iter().flat_map(|body| &body.instructions);
        if reachable.functions.iter().flat_map(instructions).any(|i| i.as_call().is_some_and(|c| c.direct().is_none()))
        {
            // The pointer may have been made by any kernel of the module.
            let address_taken = module.all_address_taken()?;
            let mut callees: Vec<_> =
                address_taken.iter().copied().filter(|&id| !module.function(id).is_kernel).collect();
            callees.sort();
            reachable = module.reachable(std::iter::once(entry).chain(callees).map(Symbol::Function))?;
            reachable.address_taken = address_taken;
        }
        let mut variables: Vec<(VariableId, &Variable)> =
            reachable.globals.iter().map(|&id| (VariableId::Global(id), module.global(id))).collect();
        for &function in &reachable.functions {
            let own = (0..).map(VarId).zip(&module.body(function)?.variables);
            variables.extend(own.map(|(id, variable)| (VariableId::Own(function, id), variable)));
        }
        let size_of =
            |space| variables.iter().filter(move |(_, v)| v.space == space).map(|(_, variable)| variable.size());
        if size_of(Space::Shared).sum::<u64>() > MOST_SHARED || size_of(Space::Local).any(|size| size > MOST_LOCAL) {
            return Err(Error::Resources("it declares more shared or local memory than any GPU has".into()));
        }
        let (local, constant) = (size_of(Space::Local).sum(), size_of(Space::Const).sum());
        let mut operands = reachable.functions.iter().flat_map(instructions).flat_map(|i| &i.operands);
        let uses_reserved =
            operands.any(|operand| matches!(operand, Operand::Special(name) if &**name == RESERVED_REGISTER));
        variables.retain(|(_, variable)| variable.space == Space::Shared);
        let mnemonics = || reachable.functions.iter().flat_map(instructions).map(|instruction| &instruction.mnemonic);
        let shared = SharedLayout::new(variables, uses_reserved, mnemonics().any(|mnemonic| mnemonic.has("tensor")));
        let spans_cluster =
            mnemonics().any(|own| own.reaches_other_blocks() || own.opcode == Opcode::Barrier && own.has("cluster"));

        let may_wait = reachable.functions.iter().flat_map(instructions).any(|instruction| {
            let is_global = matches!(instruction.mnemonic.space(), Space::Global | Space::Generic);
            is_global && matches!(instruction.opcode(), Opcode::Ld | Opcode::Atom) && instruction.mnemonic.is_strong()
        });
        let plans = origin::analyze(module, &reachable.functions, &reachable.address_taken)?;
        static KERNELS: AtomicU64 = AtomicU64::new(1);
        Ok(Kernel {
            number: KERNELS.fetch_add(1, Relaxed),
            races: layout.checks.race.then(|| Traits::new(module, &plans)).transpose()?,
            definedness: if layout.follows_undefined() {
                definedness::analyze(module, &plans)?
            } else {
                FxHashMap::default()
            },
            functions: plans.into_iter().map(|(id, plan)| (id, (plan, OnceLock::new()))).collect(),
            argument_size: module.function(entry).parameter_layout().last().map_or(0, |last| last.end),
            layout: layout.clone(),
            entry,
            resources: Resources { static_shared: shared.static_size, local, constant },
            shared,
            may_wait,
            spans_cluster,
        })
    }

    pub fn module(&self) -> &Module {
        &self.layout.module
    }

    /// Those that it can call, and itself.
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> {
        self.functions.keys().copied()
    }

    /// A function's code, lowered on first use. `None` if the kernel cannot call it.
    #[inline]
    pub fn code(&self, function: FunctionId) -> Option<&Code> {
        self.functions.get(&function)?.1.get().or_else(|| self.lower(function))
    }

    #[cold]
    fn lower(&self, function: FunctionId) -> Option<&Code> {
        let (plan, code) = self.functions.get(&function)?;
        let body = self.module().body(function).ok()?;
        Some(code.get_or_init(|| crate::lower::lower(self, function, body, plan)))
    }

    pub fn definedness(&self, function: FunctionId) -> Option<&definedness::Plan> {
        self.definedness.get(&function)
    }

    /// The source frames of an instruction and the calls that led to it.
    pub fn frames(&self, calls: &[(FunctionId, InstId)]) -> Stack {
        calls.iter().flat_map(|&(function, instruction)| self.module().source_frames(function, instruction)).collect()
    }

    /// For a site's number in the race check.
    pub fn frames_of_site(&self, site: u32) -> Vec<ptx::SourceFrame> {
        self.races.as_ref().map_or(Vec::new(), |traits| self.frames(&traits.calls_of(site)).to_vec())
    }

    /// The source's name for the variable that starts at an offset in a function's frame.
    pub fn name_in_frame(&self, function: FunctionId, offset: u32) -> Option<String> {
        self.code(function)?.map.variables.iter().find_map(|(&depot, place)| {
            let Place::Frame(start) = place else { return None };
            let within = u64::from(offset.checked_sub(*start)?);
            self.module().frame_variables(function, depot).iter().find(|own| own.offset == within)?.name.clone()
        })
    }

    /// Finding the instruction's line takes a pass over the PTX, so this waits until a thread gets there.
    pub fn unsupported(&self, function: FunctionId, at: InstId, reason: &str) -> Error {
        let (line, instruction) = self.module().ptx_line(function, at);
        let source = self.module().source_frames(function, at).into_iter().rfind(|frame| frame.file.is_some());
        let source = source.map(|frame| format!("{}:{}, ", frame.file.unwrap_or_default(), frame.line));
        let place = format!("{}line {line} of the PTX", source.unwrap_or_default());
        Error::Unsupported { instruction, place, reason: reason.to_owned() }
    }

    /// The generic address of a space's offset 0.
    pub fn base_of(&self, space: Space) -> u64 {
        match space {
            Space::Shared => SHARED_BASE,
            Space::Local => crate::memory::LOCAL_BASE,
            Space::Param => crate::memory::PARAMETER_BASE,
            Space::Const => self.layout.constants.start,
            Space::Generic | Space::Global | Space::Reg => 0,
        }
    }
}
