//! What clang's OpenMP runtime leaves in a module, into which it is mostly inlined.
//!
//! A variable whose address may reach another thread is *globalized*: `__kmpc_alloc_shared` takes its bytes from a
//! small stack in shared memory if they fit, and else from `malloc`. `__kmpc_free_shared` tells the two apart with
//! `isspacep.shared`. So such a variable is a value that comes from `malloc`, and is then put to that test.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Body, FunctionId, InstId, Instruction, Module, Opcode, Operand, RegId, Space, Symbol, Type};

/// The host's half of the runtime writes this variable in every module.
const ENVIRONMENT: &str = "__omp_rtl_device_environment";
const ALLOCATE: &str = "__kmpc_alloc_shared";

/// How many instructions apart the parts of a test are, and the steps of what depends on it, in an unoptimised build.
const NEAR: usize = 8;
const FAR: usize = 160;

/// The globalized variables of one function.
#[derive(Debug, Default)]
pub struct Globalized {
    /// The calls of `malloc` that make one.
    pub on_heap: FxHashSet<InstId>,
    /// The instructions whose result is one on the shared stack, each with its size.
    pub on_stack: FxHashMap<InstId, Operand>,
}

impl Module {
    pub fn is_openmp(&self) -> bool {
        self.lookup(ENVIRONMENT).is_some()
    }

    pub fn globalized(&self, function: FunctionId) -> Globalized {
        let mut found = Globalized::default();
        let Some(body) = self.body(function).ok().filter(|_| self.is_openmp()) else { return found };
        let mut definitions = FxHashMap::<RegId, Vec<InstId>>::default();
        for (at, instruction) in body.numbered() {
            instruction
                .destination()
                .and_then(Operand::reg)
                .inspect(|&reg| definitions.entry(reg).or_default().push(at));
        }
        let is_allocator = self.function(function).name.starts_with(ALLOCATE);
        for pointer in body.instructions.iter().filter_map(|own| variable_in(body, own, is_allocator)) {
            let (mut sizes, mut others) = (Vec::new(), Vec::new());
            for at in sources(body, &definitions, pointer) {
                match self.allocation(body, at) {
                    Some((call, size)) => {
                        found.on_heap.insert(call);
                        sizes.push(size);
                    }
                    None => others.push(at),
                }
            }
            // Only the allocator itself is sure to have a size that varies at hand on both paths.
            let is_known = |size: &&&Operand| {
                (is_allocator || matches!(size, Operand::Int(_))) && sizes.iter().all(|own| own == *size)
            };
            let is_on_stack = |at: &InstId| matches!(body.instruction(*at).opcode(), Opcode::Cvta | Opcode::Add);
            if let Some(&size) = sizes.first().filter(is_known) {
                found.on_stack.extend(others.into_iter().filter(is_on_stack).map(|at| (at, size.clone())));
            }
        }
        found
    }

    /// Whether a load is one of the runtime's looks at a block's table of schedules. All threads ask whether it is there
    /// yet, and whether it is empty, while the first may be making or freeing it. That race is not the program's.
    pub fn is_idle_look(&self, body: &Body, at: InstId) -> bool {
        let instructions = &body.instructions;
        let is_pointer_load = |own: &Instruction| own.opcode() == Opcode::Ld && own.mnemonic.ty() == Some(Type::U64);
        let is_table = |own: &Instruction| {
            let is_fixed =
                matches!(own.sources(), [Operand::Address(base, 0)] if matches!(**base, Operand::Symbol(..)));
            is_pointer_load(own) && is_fixed && own.mnemonic.space() == Space::Shared
        };
        if !is_pointer_load(body.instruction(at)) || !self.is_openmp() {
            return false;
        }
        let mut before =
            (0..=at.index()).rev().take(NEAR).take_while(|&index| instructions[index].opcode() != Opcode::Bra);
        let Some(first) = before.find(|&index| is_table(&instructions[index])) else { return false };
        let calls_heap = |own: &Instruction| {
            let callee = own.as_call().and_then(|call| call.direct());
            callee.is_some_and(|callee| matches!(&*self.function(callee).name, "malloc" | "free"))
        };
        let replaces = |own: &Instruction| {
            own.opcode() == Opcode::St && own.operands.first() == instructions[first].sources().first()
        };
        let mut after = instructions[at.index()..].iter();
        after.by_ref().take(NEAR).any(|own| own.opcode() == Opcode::Bra && own.guard.is_some())
            && after.by_ref().take(FAR).any(calls_heap)
            && after.take(FAR).any(replaces)
    }

    /// If the instruction takes the result of `malloc`: the call, and its argument.
    fn allocation<'a>(&self, body: &'a Body, at: InstId) -> Option<(InstId, &'a Operand)> {
        let (result, _) = body.instruction(at).sources().first()?.own_variable()?;
        let [store, call] = body.instructions.get(at.index().checked_sub(2)?..at.index())? else { return None };
        let call = call.as_call().filter(|call| call.results == [Operand::Symbol(Symbol::Own(result), 0)])?;
        let is_malloc = self.function(call.direct()?).name == "malloc" && store.opcode() == Opcode::St;
        Some((InstId(at.0 - 1), store.operands.get(1).filter(|_| is_malloc)?))
    }
}

/// Whether the instruction ends the life of the globalized variable that its source may point to.
pub fn may_release(instruction: &Instruction) -> bool {
    instruction.opcode() == Opcode::Isspacep && instruction.mnemonic.space() == Space::Shared
}

/// Whether an atomic that names no order may have been sequentially consistent in the source. LLVM 19 drops the order,
/// and these are the ones that the runtime's locks and its reductions across teams are made of.
pub fn may_have_lost_order(instruction: &Instruction) -> bool {
    let mnemonic = &instruction.mnemonic;
    mnemonic.opcode == Opcode::Atom
        && mnemonic.which(&["relaxed", "acquire", "release", "acq_rel"]).is_none()
        && (mnemonic.which(&["cas", "exch", "inc"]).is_some() || crate::idioms::only_loads(instruction))
}

/// The register that the instruction treats as a globalized variable's address.
fn variable_in(body: &Body, instruction: &Instruction, is_allocator: bool) -> Option<RegId> {
    let [first, second] = instruction.operands.as_slice() else { return None };
    let is_result = first.own_variable().is_some_and(|(variable, _)| body.results.contains(&variable.0));
    second.reg().filter(|_| may_release(instruction) || is_allocator && is_result)
}

/// The instructions whose results reach a register through nothing but moves.
fn sources(body: &Body, definitions: &FxHashMap<RegId, Vec<InstId>>, reg: RegId) -> Vec<InstId> {
    let (mut seen, mut pending, mut found) = (FxHashSet::default(), vec![reg], Vec::new());
    while let Some(reg) = pending.pop() {
        for &at in definitions.get(&reg).filter(|_| seen.insert(reg)).into_iter().flatten() {
            match (body.instruction(at).opcode(), body.instruction(at).sources()) {
                (Opcode::Mov, &[Operand::Reg(from)]) => pending.push(from),
                _ => found.push(at),
            }
        }
    }
    found
}
