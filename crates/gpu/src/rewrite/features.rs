//! What a kernel and its callees use that the rewriter or the host must allow for.

use ptx::{FunctionId, Mark, Module, Opcode, Operand, ParseError, Reachable, Space};

/// The functions that the driver supplies (PTX Writer's Guide to Interoperability, "System Calls"), and marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemCall {
    Malloc,
    Free,
    Printf,
    AssertFail,
    SetCondition,
    Mark(Mark),
}

impl SystemCall {
    pub fn of(module: &Module, id: FunctionId) -> Option<SystemCall> {
        let function = module.function(id);
        match function.name.as_str() {
            _ if function.is_defined() => None,
            "malloc" => Some(SystemCall::Malloc),
            "free" => Some(SystemCall::Free),
            "vprintf" => Some(SystemCall::Printf),
            "__assertfail" => Some(SystemCall::AssertFail),
            "cudaGraphSetConditional" => Some(SystemCall::SetCondition),
            _ => Mark::of(function).map(SystemCall::Mark),
        }
    }

    /// The runtime's routine that is called in its place.
    pub fn wrapper(self) -> Option<&'static str> {
        match self {
            SystemCall::Malloc => Some("__wg_malloc"),
            SystemCall::Free => Some("__wg_free"),
            SystemCall::Mark(Mark::Allocated) => Some("__wg_mark_allocated"),
            SystemCall::Mark(Mark::Freed) => Some("__wg_mark_freed"),
            SystemCall::Mark(Mark::Defined) => Some("__wg_mark_defined"),
            SystemCall::Printf | SystemCall::AssertFail | SystemCall::SetCondition => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Features {
    /// Blocks or marked regions may be added to the index of the heap.
    pub malloc: bool,
    pub free: bool,
    pub marks: bool,
    /// Functions' addresses are taken or called.
    pub function_pointers: bool,
    pub generic_parameters: bool,
    pub cluster_memory: bool,
    pub reserved_shared: bool,
    /// `%envreg` holds the address of memory for grid-wide barriers.
    pub driver_workspace: bool,
    pub shuffles: bool,
    /// Whether a block may read what another wrote in the same launch, or wait for it.
    pub blocks_communicate: bool,
}

impl Features {
    pub fn of(module: &Module, reachable: &Reachable) -> Result<Features, ParseError> {
        let mut found = Features { function_pointers: !reachable.address_taken.is_empty(), ..Features::default() };
        for &function in &reachable.functions {
            let system_call = SystemCall::of(module, function);
            found.malloc |= matches!(system_call, Some(SystemCall::Malloc | SystemCall::Mark(_)));
            found.free |= matches!(system_call, Some(SystemCall::Free | SystemCall::Mark(Mark::Freed)));
            found.marks |= matches!(system_call, Some(SystemCall::Mark(_)));
            for instruction in &module.body(function)?.instructions {
                let mnemonic = &instruction.mnemonic;
                found.function_pointers |= instruction.as_call().is_some_and(|call| call.direct().is_none());
                found.generic_parameters |= mnemonic.opcode == Opcode::Cvta && mnemonic.space() == Space::Param;
                found.cluster_memory |= mnemonic.opcode == Opcode::Mapa;
                found.shuffles |= mnemonic.opcode == Opcode::Shfl;
                found.blocks_communicate |= (matches!(mnemonic.opcode, Opcode::Fence | Opcode::Membar)
                    && !mnemonic.has("proxy"))
                    || (super::access::is_coherent(mnemonic) && mnemonic.space() != Space::Shared);
                if let [_, Operand::Special(name)] = instruction.operands.as_slice() {
                    found.reserved_shared |= name.starts_with("%reserved_smem_offset");
                    found.driver_workspace |= name.starts_with("%envreg");
                }
            }
        }
        Ok(found)
    }
}
