//! From the numbers that the device reports back to instructions, call stacks and objects.

use std::sync::Arc;

use definedness::Effect;
use host::{AccessKind, ObjectKind};
use ptx::{Body, FunctionId, InstId, Module, SourceFrame, Space, Variable};
use rustc_hash::FxHashMap;

use super::Spots;

/// The calls of each function that is only called directly.
pub type Callers = FxHashMap<FunctionId, Vec<(FunctionId, InstId)>>;

/// An access, or a call of `malloc`, `free` or `trap`.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Site {
    pub function: FunctionId,
    pub instruction: InstId,
    pub kind: AccessKind,
    pub space: Space,
    /// The origin, if it is always the same one and only the device knows its address.
    pub object: Option<ObjectKind>,
    /// For a branch or a guard: what hangs on it.
    pub effect: Option<Effect>,
}

/// Numbers the shuffles, so that a value can say which one read it from an absent lane.
pub struct Stray;

impl Stray {
    /// A number has the low bits of the call path above the shuffle's own.
    pub const BITS: u32 = 24;
    pub const PATH_BITS: u32 = 14;
    const FIRST: usize = 2;
    const OWN: usize = 1 << (Self::BITS - Self::PATH_BITS);

    /// Shuffles at one source position share a number, and so do all that come after the numbers have run out.
    pub fn number(known: &mut Vec<(FunctionId, InstId)>, function: FunctionId, at: InstId, body: &Body) -> usize {
        let position = |at: InstId| body.instruction(at).loc.map(|loc| &body.locs[loc.index()]);
        let index = known.iter().position(|&(own, other)| own == function && position(other) == position(at));
        let index = index.unwrap_or_else(|| {
            known.push((function, at));
            known.len() - 1
        });
        (Self::FIRST + index).min(Self::OWN - 1)
    }
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Sites {
    #[serde(skip)]
    pub module: Arc<Module>,
    pub sites: Vec<Site>,
    pub callers: Callers,
    /// By their [`Stray`] numbers.
    pub shuffles: Vec<(FunctionId, InstId)>,
    /// In the order of `__wg_shared_object`.
    pub shared: Vec<ObjectKind>,
    pub spots: Spots,
    /// The address of the spots' reaches, once the module is loaded and if it has any.
    pub reaches: u64,
}

impl Sites {
    /// Each call shifts the path left and adds its own index among its callee's calls. Outer frames that were shifted
    /// out are left off, as are those beyond an indirect call.
    pub fn stack(&self, site: u32, path: u64) -> Vec<SourceFrame> {
        self.unwind(self.sites.get(site as usize).map(|site| (site.function, site.instruction)), path, u64::BITS)
    }

    /// The stack of the shuffle with a [`Stray`] number.
    pub fn shuffle_stack(&self, number: u64) -> Vec<SourceFrame> {
        let index = (number as usize % Stray::OWN).wrapping_sub(Stray::FIRST);
        self.unwind(self.shuffles.get(index).copied(), number / Stray::OWN as u64, Stray::PATH_BITS)
    }

    /// The stack of an effect that hangs on a branch with this call path.
    pub fn effect_stack(&self, effect: &Effect, path: u64) -> Vec<SourceFrame> {
        let Some((&outermost, inner)) = effect.calls.split_last() else { return Vec::new() };
        let inner = inner.iter().flat_map(|&(function, at)| self.module.source_frames(function, at));
        inner.chain(self.unwind(Some(outermost), path, u64::BITS)).collect()
    }

    pub fn unwind(&self, mut next: Option<(FunctionId, InstId)>, mut path: u64, known_bits: u32) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        let mut used = 0;
        while let Some((function, instruction)) = next {
            frames.extend(self.module.source_frames(function, instruction));
            next = self.callers.get(&function).and_then(|callers| {
                let bits = path_bits(callers);
                let index = path & ((1 << bits) - 1);
                (path, used) = (path >> bits, used + bits);
                callers.get(index as usize).copied().filter(|_| used <= known_bits)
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
