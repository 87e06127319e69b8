//! What a kernel's text says about the races that it can have, and the numbers of its sites.

use origin::{Origin, Plan, TagValue};
use parking_lot::Mutex;
use ptx::cfg::Cfg;
use ptx::{Body, FunctionId, GlobalId, InstId, Instruction, Module, Opcode, Operand, ParseError, Space, Symbol};
use ptx::{derived, exchange};
use rustc_hash::{FxHashMap, FxHashSet};

use super::record::{SITES, Scope, Semantics};
use crate::check::{self, Calls};
use crate::run::Cx;

/// How far apart two threads can be that the kernel orders by other means than a barrier of the whole block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Warp,
    Block,
    Cluster,
    Device,
}

/// An object in global memory that a kernel writes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    /// What the pointer at this offset in the arguments points to.
    Argument(usize),
    Variable(GlobalId),
    Unknown,
}

pub struct Traits {
    pub reach: Reach,
    pub has_near_fence: bool,
    /// Some loop waits on a volatile load, so volatile accesses are a protocol and do not count on lockstep.
    pub polls_volatile: bool,
    /// It has a strong load that can see what another block has set.
    pub polls_far: bool,
    pub targets: FxHashSet<Target>,
    /// The symbols for dynamic shared memory.
    pub views: Vec<(Symbol, String)>,
    /// The shapes of block and the sizes of dynamic shared memory that have been searched for lost stores.
    pub surveyed: Mutex<FxHashSet<([u32; 3], u32)>>,
    /// For the sites that have been in a conflict.
    speculated: Mutex<FxHashMap<u32, bool>>,
    shuffled: Mutex<FxHashMap<[u32; 2], bool>>,
    /// By number, from 1, and the other way round.
    sites: Mutex<(Vec<Calls>, FxHashMap<Calls, u32>)>,
}

impl Traits {
    pub fn new(module: &Module, plans: &FxHashMap<FunctionId, Plan>) -> Result<Traits, ParseError> {
        let mut traits = Traits {
            reach: Reach::Warp,
            has_near_fence: false,
            polls_volatile: false,
            polls_far: false,
            targets: FxHashSet::default(),
            views: Vec::new(),
            surveyed: Mutex::default(),
            speculated: Mutex::default(),
            shuffled: Mutex::default(),
            sites: Mutex::default(),
        };
        for (&function, plan) in plans {
            let body = module.body(function)?;
            traits.polls_volatile |= polls_volatile(body);
            let mut written = Vec::new();
            for (at, instruction) in body.numbered() {
                traits.note_order(module, instruction);
                instruction.for_each_symbol(|symbol| traits.note_view(module, symbol));
                let address = match instruction.opcode() {
                    Opcode::St | Opcode::Red | Opcode::Cp | Opcode::Wmma | Opcode::Tensormap => 0,
                    Opcode::Atom => 1,
                    Opcode::Sust | Opcode::Sured => {
                        written.push(Origin::Unknown);
                        continue;
                    }
                    _ => continue,
                };
                let has_address =
                    matches!(instruction.operands.get(address), Some(Operand::Address(..) | Operand::Indexed(_)));
                if has_address && matches!(instruction.mnemonic.space(), Space::Generic | Space::Global) {
                    written.push(plan.pointer(at, address).origin);
                }
            }
            traits.note_targets(body, plan, written);
        }
        Ok(traits)
    }

    fn note_order(&mut self, module: &Module, instruction: &Instruction) {
        let mnemonic = &*instruction.mnemonic;
        let semantics = Semantics::lost_by(module, instruction).unwrap_or_else(|| Semantics::of(mnemonic));
        let counts_threads = instruction.sources().len() > 1 + usize::from(mnemonic.has("red"));
        let reach = match (mnemonic.opcode, semantics.scope.filter(|_| semantics.releases)) {
            (Opcode::Barrier | Opcode::Mbarrier, _) if mnemonic.which(&["cluster", "shared::cluster"]).is_some() => {
                Reach::Cluster
            }
            (Opcode::Mbarrier, _) => Reach::Block,
            (Opcode::Bar | Opcode::Barrier, _) if counts_threads => Reach::Block,
            (_, Some(Scope::Block)) => Reach::Block,
            (_, Some(Scope::Cluster)) => Reach::Cluster,
            (_, Some(Scope::Device)) => Reach::Device,
            _ => Reach::Warp,
        };
        self.has_near_fence |=
            semantics.releases && semantics.scope < Some(Scope::Device) && mnemonic.opcode != Opcode::Barrier;
        self.reach = self.reach.max(reach);
        self.polls_far |= mnemonic.opcode == Opcode::Ld
            && mnemonic.space() != Space::Shared
            && semantics.scope == Some(Scope::Device);
    }

    fn note_view(&mut self, module: &Module, symbol: Symbol) {
        if let Symbol::Global(id) = symbol
            && module.global(id).is_dynamic_shared()
            && self.view_of(symbol).is_none()
        {
            self.views.push((symbol, module.global(id).name.clone()));
        }
    }

    /// The number of a symbol for dynamic shared memory, from 1.
    pub fn view_of(&self, symbol: Symbol) -> Option<u8> {
        u8::try_from(self.views.iter().position(|(own, _)| *own == symbol)? + 1).ok()
    }

    /// Follows tags to everything that any step gives them.
    fn note_targets(&mut self, body: &Body, plan: &Plan, mut origins: Vec<Origin>) {
        let mut steps = FxHashMap::<_, Vec<TagValue>>::default();
        for step in body.numbered().flat_map(|(at, _)| plan.steps_after(at)) {
            steps.entry(step.tag).or_default().push(step.value);
        }
        let results = plan.calls.values().flat_map(|call| call.results.iter().flatten());
        for &tag in plan.received.iter().chain(results) {
            steps.entry(tag).or_default().push(TagValue::Copy(Origin::Unknown));
        }
        while let Some(origin) = origins.pop() {
            match origin {
                Origin::Argument(offset) => _ = self.targets.insert(Target::Argument(offset)),
                Origin::Variable(Symbol::Global(id)) => _ = self.targets.insert(Target::Variable(id)),
                Origin::Unknown => _ = self.targets.insert(Target::Unknown),
                Origin::Null | Origin::Variable(_) | Origin::Array(_) => {}
                Origin::Tag(tag) => {
                    origins.extend(steps.remove(&tag).into_iter().flatten().flat_map(|value| match value {
                        TagValue::Lookup(_) => [Origin::Unknown; 2],
                        TagValue::Copy(origin) => [origin; 2],
                        TagValue::Select(_, a, b) | TagValue::Either(a, b) => [a, b],
                    }))
                }
            }
        }
    }

    /// Whether a site is a load that threads may make without the source asking them to, or whose value they
    /// only take as a hint.
    pub fn is_speculated(&self, module: &Module, site: u32) -> bool {
        *self.speculated.lock().entry(site).or_insert_with(|| {
            let first = self.calls_of(site).first().and_then(|&(function, at)| Some((module.body(function).ok()?, at)));
            first.is_some_and(|(body, at)| {
                derived::may_be_speculated(body, body.instruction(at)) || module.is_idle_look(body, at)
            })
        })
    }

    /// Whether a shuffle orders the first site, a load, before the second, within a warp.
    pub fn is_shuffled_before(&self, module: &Module, sites: [u32; 2]) -> bool {
        *self.shuffled.lock().entry(sites).or_insert_with(|| {
            let [Some((function, load)), Some((same, store))] = sites.map(|site| self.calls_of(site).first().copied())
            else {
                return false;
            };
            function == same && module.body(function).is_ok_and(|body| exchange::is_shuffled_before(body, load, store))
        })
    }

    /// Empty for site 0, which stands for all those beyond the limit.
    pub fn calls_of(&self, site: u32) -> Calls {
        (site as usize).checked_sub(1).and_then(|index| self.sites.lock().0.get(index).cloned()).unwrap_or_default()
    }
}

/// Whether a volatile load's value decides a branch out of a loop that the load is in.
fn polls_volatile(body: &Body) -> bool {
    let is_volatile_load =
        |instruction: &Instruction| instruction.opcode() == Opcode::Ld && instruction.mnemonic.has("volatile");
    if !body.instructions.iter().any(is_volatile_load) {
        return false;
    }
    let cfg = Cfg::new(body);
    cfg.loops().any(|blocks| {
        let inside = || blocks.iter().flat_map(|&block| &body.instructions[cfg.blocks[block].instructions.clone()]);
        let loaded = inside().filter(|own| is_volatile_load(own)).flat_map(derived::results).collect();
        let polled = derived::spread_through(inside(), loaded, Instruction::sources);
        let exits = blocks
            .iter()
            .map(|&block| &cfg.blocks[block])
            .filter(|block| block.successors.iter().any(|next| !blocks.contains(next)));
        let mut guards = exits.filter_map(|block| body.instructions[block.instructions.clone()].last()?.guard);
        guards.any(|guard| polled.contains(&guard.predicate))
    })
}

/// The numbers of the sites that a core has met in the running kernel.
#[derive(Default)]
pub struct SiteCache {
    kernel: u64,
    /// By instruction, in the kernel's own function.
    direct: Vec<u32>,
    called: FxHashMap<Calls, u32>,
}

/// The number of an instruction together with the calls that have led to it.
#[inline(always)]
pub fn site_number(cx: &mut Cx, at: InstId) -> u32 {
    let cache = &cx.worker.races.sites;
    match cache.direct.get(at.index()) {
        Some(&number) if number != 0 && cx.frame == 0 && cache.kernel == cx.launch.kernel.number => number,
        _ => look_up(cx, at),
    }
}

#[inline(never)]
fn look_up(cx: &mut Cx, at: InstId) -> u32 {
    let (calls, kernel, cache) = (check::calls(cx, at), &cx.launch.kernel, &mut cx.worker.races.sites);
    let Some(traits) = &kernel.races else { return 0 };
    if std::mem::replace(&mut cache.kernel, kernel.number) != kernel.number {
        cache.direct.clear();
        cache.called.clear();
    }
    let number = *cache.called.entry(calls).or_insert_with_key(|calls| {
        let (all, numbers) = &mut *traits.sites.lock();
        if !numbers.contains_key(calls) && all.len() + 1 < SITES as usize {
            all.push(calls.clone());
            numbers.insert(calls.clone(), all.len() as u32);
        }
        numbers.get(calls).copied().unwrap_or(0)
    });
    if cx.frame == 0 {
        cache.direct.resize(cache.direct.len().max(at.index() + 1), 0);
        cache.direct[at.index()] = number;
    }
    number
}
