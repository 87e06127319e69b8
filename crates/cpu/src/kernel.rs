//! A kernel with everything that it can call, and the layout of its shared memory.

use std::sync::{Arc, OnceLock};

use origin::Plan;
use ptx::{FunctionId, GlobalId, InstId, Module, Opcode, Operand, Space, Symbol, VarId, Variable};
use rustc_hash::FxHashMap;

use crate::code::Code;
use crate::memory::{FIRST_SHARED_OFFSET, SHARED_BASE, SHARED_OFFSET_LIMIT, What, Window};
use crate::program::Layout;
use crate::{Error, Resources};

/// The most that any supported device gives a block.
const MOST_SHARED: u64 = 228 << 10;
const MOST_LOCAL: u64 = 512 << 10;

/// The gap after a shared variable, where the shared window has room for it.
const SHARED_GAP: u64 = 2048;

/// Holds the offset of the shared memory that the system sets aside for cooperative groups, whose headers count on
/// [`RESERVED_SIZE`] bytes there.
pub const RESERVED_REGISTER: &str = "%reserved_smem_offset_1";
const RESERVED_SIZE: u64 = 288;

/// A variable in shared memory, whichever scope declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedVariable {
    Global(GlobalId),
    Own(FunctionId, VarId),
    Reserved,
}

pub struct Kernel {
    pub layout: Arc<Layout>,
    pub entry: FunctionId,
    pub resources: Resources,
    /// The static shared variables, in order of address.
    pub shared: Vec<(SharedVariable, String, Window)>,
    pub dynamic_shared_offset: u64,
    pub argument_size: usize,
    /// Whether one block may wait for another.
    pub may_wait: bool,
    functions: FxHashMap<FunctionId, (Plan, OnceLock<Code>)>,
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
        let mut shared: Vec<(SharedVariable, &Variable)> =
            reachable.globals.iter().map(|&id| (SharedVariable::Global(id), module.global(id))).collect();
        for &function in &reachable.functions {
            let own = (0..).map(VarId).zip(&module.body(function)?.variables);
            shared.extend(own.map(|(id, variable)| (SharedVariable::Own(function, id), variable)));
        }
        let size_of = |space| shared.iter().filter(move |(_, v)| v.space == space).map(|(_, variable)| variable.size());
        if size_of(Space::Shared).sum::<u64>() > MOST_SHARED || size_of(Space::Local).any(|size| size > MOST_LOCAL) {
            return Err(Error::Resources("it declares more shared or local memory than any GPU has".into()));
        }
        let mut resources =
            Resources { local: size_of(Space::Local).sum(), constant: size_of(Space::Const).sum(), static_shared: 0 };
        let has_dynamic = shared.iter().any(|(_, variable)| variable.is_dynamic_shared());
        shared.retain(|(_, variable)| variable.space == Space::Shared && !variable.is_dynamic_shared());
        resources.static_shared = shared.iter().fold(0, |end, (_, v)| end.next_multiple_of(v.align.into()) + v.size());

        // Gaps must leave room for the largest dynamic size below the limit.
        let spare = SHARED_OFFSET_LIMIT
            - 2 * FIRST_SHARED_OFFSET
            - RESERVED_SIZE
            - if has_dynamic { MOST_SHARED } else { resources.static_shared.min(MOST_SHARED) };
        let gap = (spare / shared.len().max(1) as u64).min(SHARED_GAP) / 2;
        let mut next = FIRST_SHARED_OFFSET;
        let place = |(index, (id, variable)): (u32, &(SharedVariable, &Variable))| {
            let offset = next.next_multiple_of(u64::from(variable.align).max(16));
            next = offset + variable.size() + 2 * gap;
            let window = Window::new(SHARED_BASE + offset, variable.size(), offset as usize, What::Shared(index));
            (*id, variable.name.clone(), window)
        };
        let mut shared: Vec<_> = (0..).zip(&shared).map(place).collect();
        let mut operands = reachable.functions.iter().flat_map(instructions).flat_map(|i| &i.operands);
        if operands.any(|operand| matches!(operand, Operand::Special(name) if &**name == RESERVED_REGISTER)) {
            let offset = next.next_multiple_of(16);
            next = offset + RESERVED_SIZE;
            let what = What::Shared(shared.len() as u32);
            let window = Window::new(SHARED_BASE + offset, RESERVED_SIZE, offset as usize, what);
            shared.push((SharedVariable::Reserved, RESERVED_REGISTER.into(), window));
        }

        let may_wait = reachable.functions.iter().flat_map(instructions).any(|instruction| {
            let is_global = matches!(instruction.mnemonic.space(), Space::Global | Space::Generic);
            is_global && matches!(instruction.opcode(), Opcode::Ld | Opcode::Atom) && instruction.mnemonic.is_strong()
        });
        let plans = origin::analyze(module, &reachable.functions, &reachable.address_taken)?;
        Ok(Kernel {
            functions: plans.into_iter().map(|(id, plan)| (id, (plan, OnceLock::new()))).collect(),
            argument_size: module.function(entry).parameter_layout().last().map_or(0, |last| last.end),
            dynamic_shared_offset: next.next_multiple_of(1024),
            layout: layout.clone(),
            entry,
            resources,
            shared,
            may_wait,
        })
    }

    pub fn module(&self) -> &Module {
        &self.layout.module
    }

    /// A function's code, lowered on first use. `None` if the kernel cannot call it.
    pub fn code(&self, function: FunctionId) -> Option<&Code> {
        let (plan, code) = self.functions.get(&function)?;
        let body = self.module().body(function).ok()?;
        Some(code.get_or_init(|| crate::lower::lower(self, function, body, plan)))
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
