//! Decides, before any text is written, which accesses and waits of a module are watched.

use std::collections::BTreeSet;

use host::AccessKind;
use origin::Plan;
use ptx::{FunctionId, InstId, Module, Opcode, Operand, Reachable, SourceFrame, derived};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Node};
use super::rivals::{Rivals, Uses};
use super::signals::Signals;
use super::targets::{self, Target, Touch};
use super::views::Views;
use super::waits::{Meetings, NamedBarriers, Wait, Waits, constant_mask};
use super::{ArgumentPair, Coverage, Spot, Spots, groups, purposes};
use crate::race::Group;
use crate::race::layout::{SPOT_BITS, Shape, traits};
use crate::rewrite::Error;
use crate::rewrite::target::is_debug;

pub type Position = (FunctionId, InstId);

/// An access that the runtime is told about.
pub struct Watch {
    pub touch: Touch,
    pub shape: Shape,
    pub spot: u32,
    pub may_race: bool,
    pub view: Option<View>,
    /// The bit of [`Survey::groups`] that tells whether a launch can do without it.
    pub group: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct View {
    /// The symbol's number from 1, or 0 if it is not known.
    pub number: u32,
    /// The spot of the store that this one makes useless.
    pub overwrites: Option<u32>,
}

/// A wait that is checked before it begins.
#[derive(Clone, Copy)]
pub struct Guarded {
    pub spot: u32,
    pub may_diverge: bool,
}

#[derive(Default)]
pub struct Survey {
    pub watches: FxHashMap<Position, Vec<Watch>>,
    pub guarded: FxHashMap<Position, Guarded>,
    pub spots: Spots,
    pub meetings: Meetings,
    pub named_barriers: NamedBarriers,
    /// The name of a symbol at the start of dynamic shared memory, if its views are followed.
    pub dynamic_shared: Option<String>,
    pub risky_pairs: Vec<ArgumentPair>,
    pub watches_global: bool,
    pub watches_shared: bool,
    has_callees: bool,
    pub groups: Vec<Group>,
    /// The offsets of the arguments whose objects hold all the global memory that is written, if that is known and
    /// reads elsewhere do not matter.
    pub written_arguments: Option<Vec<usize>>,
}

impl Survey {
    pub fn new(
        module: &Module,
        reachable: &Reachable,
        plans: &FxHashMap<FunctionId, Plan>,
        coverage: &Coverage,
    ) -> Result<Survey, Error> {
        let graph = Graph::new(module, reachable)?;
        let touches = graph.map(|node| targets::touches(module, &plans[&node.function], node));
        let is_in_kernel = graph.map(|node| module.function(node.function).is_kernel);
        let writes = |index: usize| touches[index].iter().any(|touch| touch.kind != AccessKind::Read);
        let waits = Waits::new(&graph, &is_in_kernel, writes);
        let signals = Signals::new(module, &graph, &waits);
        let (survey, known, spare_slots) = Default::default();
        let mut surveyor = Surveyor { module, signals, survey, known, spare_slots };
        surveyor.accesses(&graph, &waits, &touches, coverage);
        surveyor.waits(&graph, &waits);
        groups::form(module, plans, coverage, &mut surveyor.survey)?;
        surveyor.survey.has_callees = graph.nodes().any(|(index, _)| !is_in_kernel[index]);
        if surveyor.survey.spots.bits() > SPOT_BITS {
            return Err(Error::TooLarge);
        }
        Ok(surveyor.survey)
    }

    /// Whether threads must count their barriers.
    pub fn needs_clock(&self) -> bool {
        self.watches_global || self.watches_shared
    }

    pub fn hands_on_clock(&self) -> bool {
        self.needs_clock() && self.has_callees
    }
}

struct Surveyor<'a> {
    module: &'a Module,
    signals: Signals,
    survey: Survey,
    /// The copies that unrolling makes of an access are one spot.
    known: FxHashMap<(Vec<SourceFrame>, AccessKind, Option<u32>, Target), u32>,
    spare_slots: FxHashMap<FunctionId, derived::Registers>,
}

impl Surveyor<'_> {
    fn accesses(&mut self, graph: &Graph, waits: &Waits, touches: &[Vec<Touch>], coverage: &Coverage) {
        let all = || graph.nodes().flat_map(|(index, node)| touches[index].iter().map(move |&own| (index, node, own)));
        let followed = || all().filter(|(.., touch)| touch.size.is_some());
        let uses = followed().map(|(index, node, touch)| (index, touch.target, self.uses(node, touch)));
        let rivals = Rivals::new(graph, waits, uses);
        self.survey.risky_pairs = rivals.risky_pairs();

        let written = all().filter(|(.., touch)| touch.kind != AccessKind::Read && touch.target.may_be_global());
        let arguments: Option<BTreeSet<usize>> = written.map(|(.., touch)| touch.target.argument()).collect();
        self.survey.written_arguments = arguments.filter(|_| *coverage != Coverage::Everything).map(Vec::from_iter);

        let views = Views::new(self.module, graph, touches);
        let mut spots = FxHashMap::default();
        for (index, node, touch) in followed() {
            let rivals = match coverage {
                Coverage::Rivalled(joined) => rivals.of(index, touch.target, joined),
                Coverage::Everything if touch.target.may_be_global() => Uses::ALL,
                Coverage::Everything => rivals.of(index, touch.target, &[]),
            };
            let may_race = self.uses(node, touch).conflicts_with(rivals);
            let views = views.as_ref().filter(|_| touch.target.may_be_dynamic());
            let is_speculated =
                || !is_debug(self.module, node.function) && derived::may_be_speculated(node.body, node.instruction);
            if (!may_race && views.is_none()) || is_speculated() || self.module.is_idle_look(node.body, node.at) {
                continue;
            }
            let spot = self.spot(node, touch);
            spots.insert(index, spot);
            let view = views.map(|views| View {
                number: views.number(touch.target),
                overwrites: views.dead_stores.get(&index).and_then(|earlier| spots.get(earlier)).copied(),
            });
            if view.is_some() && self.survey.dynamic_shared.is_none() {
                self.survey.dynamic_shared = self.survey.spots.all[spot as usize].symbol.clone();
            }
            self.survey.watches_global |= touch.target.may_be_global();
            self.survey.watches_shared |= touch.target.may_be_shared();
            let shape = self.shape(index, node, touch, rivals);
            let watch = Watch { touch, shape, spot, may_race, view, group: None };
            self.survey.watches.entry((node.function, node.at)).or_default().push(watch);
        }
    }

    fn is_lockstep(&self, node: Node, touch: Touch) -> bool {
        node.instruction.mnemonic.has("volatile") && touch.target.may_be_shared() && !self.signals.polls
    }

    fn uses(&self, node: Node, touch: Touch) -> Uses {
        let is_strong = self.signals.is_strong(node.instruction) && !self.is_lockstep(node, touch);
        Uses::new(touch.kind != AccessKind::Read, is_strong)
    }

    fn may_discard(&mut self, node: Node, touch: Touch) -> bool {
        let is_callee = !self.module.function(node.function).is_kernel;
        let find = || purposes::from_spare_slot(node.body, is_callee && is_debug(self.module, node.function));
        !self.signals.is_strong(node.instruction)
            && derived::mentions(
                &node.instruction.operands[touch.operand..][..1],
                self.spare_slots.entry(node.function).or_insert_with(find),
            )
    }

    fn shape(&mut self, index: usize, node: Node, touch: Touch, rivals: Uses) -> Shape {
        let size = touch.size.unwrap_or_default();
        let mnemonic = &node.instruction.mnemonic;
        let has_value = mnemonic.opcode == Opcode::St && size <= 16 && mnemonic.ty().is_some_and(|ty| ty.size() <= 8);
        let all_traits = [
            (touch.kind != AccessKind::Read, traits::WRITES),
            (self.signals.is_strong(node.instruction), traits::STRONG),
            (self.is_lockstep(node, touch), traits::LOCKSTEP),
            (self.signals.may_release[index], traits::MAY_RELEASE),
            (self.signals.may_have_acquired[index], traits::MAY_HAVE_ACQUIRED),
            (!rivals.has_readers(), traits::NO_READERS),
            (has_value, traits::HAS_VALUE),
            (has_value && self.may_discard(node, touch), traits::MAY_DISCARD),
        ];
        Shape {
            traits: all_traits.iter().filter_map(|&(holds, own)| holds.then_some(own)).sum(),
            bytes: (1 << size.min(4)) - 1,
            words: self.words(node, size),
        }
    }

    /// Compilers widen loads to whole vectors, so a word counts only if something uses it.
    fn words(&self, node: Node, size: u32) -> u32 {
        let Some(elements) = node.instruction.destination().map(Operand::elements).filter(|all| all.len() > 1) else {
            return (1 << size.div_ceil(4)) - 1;
        };
        let element = size / elements.len() as u32;
        let is_used = |own: &Operand| own.reg().is_some_and(|reg| self.signals.is_used(node.function, reg));
        let unused = (0..).zip(elements).filter(|(_, own)| !is_used(own));
        let unused = unused.fold(0, |all, (index, _)| all | ((1 << element.div_ceil(4)) - 1) << (index * element / 4));
        ((1 << size.div_ceil(4)) - 1) & !unused
    }

    fn spot(&mut self, node: Node, touch: Touch) -> u32 {
        let frames = self.module.source_frames(node.function, node.at);
        let has_line = frames.first().is_some_and(|frame| frame.line != 0);
        let key = (frames, touch.kind, touch.size, touch.target);
        if let Some(&known) = self.known.get(&key).filter(|_| has_line) {
            return known;
        }
        let symbol =
            touch.target.dynamic_symbol().and_then(|own| crate::rewrite::variable(self.module, node.body, own));
        let spot = self.survey.spots.add(Spot {
            kind: touch.kind,
            space: touch.space,
            size: touch.size.unwrap_or_default(),
            is_volatile: touch.kind != AccessKind::Atomic && node.instruction.mnemonic.is_strong(),
            symbol: symbol.map(|variable| variable.name.clone()),
            ..Spot::wait(node.function, node.at)
        });
        self.known.insert(key, spot);
        spot
    }

    fn waits(&mut self, graph: &Graph, waits: &Waits) {
        // Older devices run a warp in lockstep, and its lanes cannot meet from different places.
        if self.module.arch() >= 70 {
            self.survey.meetings = waits.meetings(graph, self.signals.polls);
        }
        self.survey.named_barriers = waits.named_barriers(graph, self.signals.polls);
        for (index, node) in graph.nodes() {
            // Threads that a parallel region of OpenMP leaves idle wait at its end, while the others pass barriers inside.
            let may_diverge = waits.may_diverge[index] && !self.module.is_openmp();
            let may_lack_own_lane =
                |wait| matches!(wait, Wait::Warp(mask) | Wait::Exchange(mask) if constant_mask(mask) != Some(u32::MAX));
            if waits.all[index]
                .is_some_and(|wait| may_diverge || may_lack_own_lane(wait) || self.survey.meetings.include(wait))
            {
                let spot = self.survey.spots.add(Spot::wait(node.function, node.at));
                self.survey.guarded.insert((node.function, node.at), Guarded { spot, may_diverge });
                self.survey.watches_shared |= may_diverge;
            }
        }
    }
}
