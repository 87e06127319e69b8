//! From the numbers that the device reports back to instructions, call stacks and objects.

use std::sync::Arc;

use host::{AccessKind, ObjectKind};
use ptx::{FunctionId, InstId, Module, SourceFrame, Space, Variable};
use rustc_hash::FxHashMap;

/// The calls of each function that is only called directly.
pub type Callers = FxHashMap<FunctionId, Vec<(FunctionId, InstId)>>;

/// An access, or a call of `malloc`, `free` or `trap`.
#[derive(Debug)]
pub struct Site {
    pub function: FunctionId,
    pub instruction: InstId,
    pub kind: AccessKind,
    pub space: Space,
    /// The origin, if it is always the same one and only the device knows its address.
    pub object: Option<ObjectKind>,
}

#[derive(Debug)]
pub struct Sites {
    pub module: Arc<Module>,
    pub sites: Vec<Site>,
    pub callers: Callers,
    /// In the order of `__wg_shared_object`.
    pub shared: Vec<ObjectKind>,
}

impl Sites {
    /// Each call shifts the path left and adds its own index among its callee's calls. Outer frames that were shifted
    /// out are left off, as are those beyond an indirect call.
    pub fn stack(&self, site: u32, mut path: u64) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        let mut next = self.sites.get(site as usize).map(|site| (site.function, site.instruction));
        let mut used = 0;
        while let Some((function, instruction)) = next {
            frames.extend(self.module.source_frames(function, instruction));
            next = self.callers.get(&function).and_then(|callers| {
                let bits = path_bits(callers);
                let index = path & ((1 << bits) - 1);
                (path, used) = (path >> bits, used + bits);
                callers.get(index as usize).copied().filter(|_| used <= u64::BITS)
            });
        }
        frames
    }
}

pub fn path_bits(callers: &[(FunctionId, InstId)]) -> u32 {
    callers.len().next_power_of_two().ilog2()
}

pub fn shared_kind(variable: &Variable) -> ObjectKind {
    if variable.is_dynamic_shared() {
        return ObjectKind::DynamicShared;
    }
    ObjectKind::Variable { name: variable.name.clone(), space: Space::Shared }
}
