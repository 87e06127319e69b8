//! What a kernel and its callees use that the rewriter or the host must allow for.

use ptx::{FunctionId, Module, Opcode, Operand, ParseError, Reachable, Space};

/// The functions that the driver supplies (PTX Writer's Guide to Interoperability, "System Calls").
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemCall {
    Malloc,
    Free,
    Printf,
    AssertFail,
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
            _ => None,
        }
    }

    /// The runtime's routine that is called in its place.
    pub fn wrapper(self) -> Option<&'static str> {
        match self {
            SystemCall::Malloc => Some("__wg_malloc"),
            SystemCall::Free => Some("__wg_free"),
            SystemCall::Printf | SystemCall::AssertFail => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub malloc: bool,
    pub free: bool,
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
            found.malloc |= SystemCall::of(module, function) == Some(SystemCall::Malloc);
            found.free |= SystemCall::of(module, function) == Some(SystemCall::Free);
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
