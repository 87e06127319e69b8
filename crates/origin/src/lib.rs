//! Traces each memory access to the object that its pointer came from.
//!
//! A pointer *starts* at the address of a variable or of an array in a stack frame, or it *arrives*: as a kernel's
//! argument, from memory, or from a call. Arithmetic keeps its origin, so an access is checked against the object
//! that the pointer came from even when it lands in another. This is the base-pointer analysis of cuCatch.
//!
//! Where the origin is the same on every path, the [`Plan`] names it and nothing is tracked at run time. Elsewhere
//! a *tag* variable follows the pointer, through direct calls too. What a tag holds is the engine's choice.
//!
//! PTX does not tell pointers from integers. Wherever an addend may be the difference of two pointers, the access is
//! marked *loose*, and landing wholly inside another live object is then no error. Doubt never makes a check stricter.

#![forbid(unsafe_code)]

mod flow;
mod plan;
mod solve;

use std::ops::Range;
use std::sync::Arc;

use ptx::openmp::Globalized;
use ptx::{FunctionId, InstId, Module, ParseError, RegId, Symbol, VarId};
use rustc_hash::{FxHashMap, FxHashSet};

/// A tag variable of one function, below [`Plan::tags`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TagId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The access is checked against whichever object it hits.
    Unknown,
    /// The constant 0. It names no object either.
    Null,
    /// A whole variable, in any space. For a frame's `__local_depot` this is the whole frame.
    Variable(Symbol),
    /// One of [`Plan::arrays`].
    Array(usize),
    /// The pointer at this offset in the kernel's argument buffer. Only kernels have these.
    Argument(usize),
    Tag(TagId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub origin: Origin,
    /// An access wholly inside another live object is fine.
    pub loose: bool,
}

/// Sets a tag, right after its instruction and under that instruction's guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub tag: TagId,
    pub value: TagValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagValue {
    /// The object that this 64-bit register points into, as a generic address. It may well be no pointer at all.
    Lookup(RegId),
    Copy(Origin),
    /// The first if the predicate holds, or else the second.
    Select(RegId, Origin, Origin),
    /// The one that names an object. Unknown if both do, or neither.
    Either(Origin, Origin),
}

/// An array in a stack frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameArray {
    pub depot: VarId,
    pub bytes: Range<u64>,
}

/// The tags that go with a direct call, in the order of the callee's plan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallTags {
    /// One for each of the callee's [`Plan::received`].
    pub arguments: Vec<Origin>,
    /// One for each of the callee's [`Plan::returned`]; `None` where this caller has no use for it.
    pub results: Vec<Option<TagId>>,
}

/// What an engine must do in one function to know each access's origin.
#[derive(Debug, Default)]
pub struct Plan {
    pub tags: u32,
    pub arrays: Vec<FrameArray>,
    /// The tags that callers set. A kernel or an address-taken function has none.
    pub received: Vec<TagId>,
    /// The origins that go back to the caller, as they are at `ret`. An address-taken function has none.
    pub returned: Vec<Origin>,
    /// Every direct call of a defined function.
    pub calls: FxHashMap<InstId, CallTags>,
    /// A pointer that one of these instructions makes arrives there, as if from memory.
    pub globalized: Arc<Globalized>,
    /// Whether it has a `mapa`, so that a pointer from a shared variable may lead to another block's.
    pub maps_addresses: bool,
    steps: FxHashMap<InstId, Vec<Step>>,
    pointers: FxHashMap<(InstId, usize), Pointer>,
    arguments: FxHashMap<InstId, usize>,
}

impl Plan {
    /// The pointer in an `[address]` operand, as it is just before the instruction.
    pub fn pointer(&self, instruction: InstId, operand: usize) -> Pointer {
        self.pointers.get(&(instruction, operand)).copied().unwrap_or(Pointer { origin: Origin::Unknown, loose: true })
    }

    pub fn steps_after(&self, instruction: InstId) -> &[Step] {
        self.steps.get(&instruction).map_or(&[], Vec::as_slice)
    }

    /// For a kernel's `ld.param` from a fixed place: its offset in the argument buffer.
    pub fn argument_offset(&self, instruction: InstId) -> Option<usize> {
        self.arguments.get(&instruction).copied()
    }
}

/// Plans each defined function of `functions`, which holds every function that any of them calls directly.
pub fn analyze(
    module: &Module,
    functions: &[FunctionId],
    address_taken: &FxHashSet<FunctionId>,
) -> Result<FxHashMap<FunctionId, Plan>, ParseError> {
    let passes_tags = |id: FunctionId| {
        let function = module.function(id);
        function.is_defined() && !function.is_kernel && !address_taken.contains(&id)
    };
    let mut solved = FxHashMap::default();
    for &id in functions.iter().filter(|&&id| module.function(id).is_defined()) {
        let flow = flow::Flow::new(module, id, module.body(id)?, &passes_tags);
        solved.insert(id, solve::solve(flow));
    }
    Ok(plan::plan_all(&solved))
}
