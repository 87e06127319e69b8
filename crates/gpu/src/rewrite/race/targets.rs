//! The accesses that the race check can follow, and which memory each may touch.

use host::AccessKind;
use origin::{Origin, Plan};
use ptx::{Module, Opcode, Space, Symbol};

use super::graph::Node;
use crate::rewrite::access::{self, Size};

/// The most bytes that one thread's instruction moves.
const WIDEST: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// A static variable in shared memory. Each function numbers its own.
    Static(ptx::FunctionId, Symbol),
    /// Dynamic shared memory, through this symbol.
    Dynamic(Symbol),
    AnyShared,
    /// The object of the kernel's argument at this offset.
    Argument(usize),
    /// A variable in global memory.
    Variable(Symbol),
    AnyGlobal,
    Anything,
}

impl Target {
    pub fn may_be_shared(self) -> bool {
        matches!(self, Target::Static(..)) || self.may_be_dynamic()
    }

    pub fn may_be_dynamic(self) -> bool {
        matches!(self, Target::Dynamic(_) | Target::AnyShared | Target::Anything)
    }

    pub fn dynamic_symbol(self) -> Option<Symbol> {
        if let Target::Dynamic(symbol) = self { Some(symbol) } else { None }
    }

    pub fn argument(self) -> Option<usize> {
        if let Target::Argument(offset) = self { Some(offset) } else { None }
    }

    pub fn is_vague(self) -> bool {
        matches!(self, Target::AnyShared | Target::AnyGlobal | Target::Anything)
    }

    pub fn may_be_global(self) -> bool {
        self == Target::Anything || !self.may_be_shared()
    }
}

/// One side of an instruction that may touch shared or global memory.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub operand: usize,
    pub kind: AccessKind,
    pub space: Space,
    pub target: Target,
    /// `None` if the check cannot follow it: it has no fixed size, or is no one thread's, or goes to another block.
    pub size: Option<u32>,
}

pub fn touches(module: &Module, plan: &Plan, node: Node) -> Vec<Touch> {
    let Node { instruction, body, .. } = node;
    let mnemonic = &instruction.mnemonic;
    let is_followed = match mnemonic.opcode {
        // The loop around a compare-and-swap begins with a plain load, whose value is only a guess.
        Opcode::Atom if mnemonic.has("cas") => false,
        _ => access::is_solitary(instruction) && !mnemonic.has("shared::cluster"),
    };
    let touch = |access: access::Access| {
        let target = target(module, node, access.space, plan.pointer(node.at, access.operand).origin)?;
        let may_be_remote = plan.maps_addresses && access.space == Space::Generic && target.may_be_shared();
        let target = if may_be_remote { Target::Anything } else { target };
        let size = match access.size {
            Size::Fixed(size @ ..=WIDEST) if is_followed && size.is_power_of_two() => Some(size),
            _ => None,
        };
        Some(Touch { operand: access.operand, kind: access.kind, space: access.space, target, size })
    };
    access::accesses(body, instruction).into_iter().flatten().filter_map(touch).collect()
}

fn target(module: &Module, node: Node, space: Space, origin: Origin) -> Option<Target> {
    let unknown = match space {
        Space::Shared => Target::AnyShared,
        Space::Global => Target::AnyGlobal,
        Space::Generic => Target::Anything,
        Space::Local | Space::Const | Space::Param | Space::Reg => return None,
    };
    Some(match origin {
        Origin::Array(_) if space == Space::Generic => return None,
        Origin::Argument(offset) if space != Space::Shared => Target::Argument(offset),
        Origin::Variable(symbol) => {
            let variable = crate::rewrite::variable(module, node.body, symbol)?;
            match variable.space {
                own if own != space && space != Space::Generic => unknown,
                Space::Shared if variable.is_dynamic_shared() => Target::Dynamic(symbol),
                Space::Shared if matches!(symbol, Symbol::Own(_)) => Target::Static(node.function, symbol),
                Space::Shared => Target::Static(ptx::FunctionId(0), symbol),
                Space::Global => Target::Variable(symbol),
                _ => return None,
            }
        }
        _ => unknown,
    })
}
