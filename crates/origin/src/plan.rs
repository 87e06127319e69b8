//! Keeps only the tags that some access needs, in its own function or across calls.

use ptx::cfg::Cfg;
use ptx::{FunctionId, InstId, Space, Symbol};
use rustc_hash::FxHashMap;

use crate::flow::{Node, Slot};
use crate::solve::{Doubt, Solved, Source, Transfer};
use crate::{CallTags, Origin, Plan, Pointer, Step, TagId, TagValue};

/// Keeps forwarding linear in very long blocks.
const MOST_COPIES: usize = 64;

pub fn plan_all(solved: &FxHashMap<FunctionId, Solved>) -> FxHashMap<FunctionId, Plan> {
    let mut planners: FxHashMap<_, _> = solved.iter().map(|(&id, solved)| (id, Planner::new(solved))).collect();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (caller, call) in solved.iter().flat_map(|(id, own)| own.flow.calls.iter().map(move |call| (id, call))) {
            let Some(callee) = solved.get(&call.callee) else { continue };
            let arguments =
                matching(&callee.flow.parameters, &call.arguments).map(|(a, b)| (&call.callee, a, caller, b));
            let results = matching(&call.results, &callee.flow.results).map(|(a, b)| (caller, a, &call.callee, b));
            for (reader, read, writer, written) in arguments.chain(results) {
                if let (true, Some(writer)) = (planners[reader].is_needed(read), planners.get_mut(writer)) {
                    changed |= writer.need(written);
                }
            }
        }
    }
    planners.iter().map(|(&id, planner)| (id, planner.finish(&planners))).collect()
}

fn find(slots: &[(Slot, Node)], slot: Slot) -> Option<Node> {
    slots.iter().find(|(own, _)| *own == slot).map(|&(_, node)| node)
}

/// The nodes that stand for the same word on the two sides of a call.
fn matching<'a>(ours: &'a [(Slot, Node)], theirs: &'a [(Slot, Node)]) -> impl Iterator<Item = (Node, Node)> + 'a {
    ours.iter().filter_map(|&(slot, node)| Some((node, find(theirs, slot)?)))
}

struct Planner<'a> {
    solved: &'a Solved<'a>,
    /// How each node that varies is set, in textual order.
    transfers: FxHashMap<Node, Vec<(InstId, Transfer)>>,
    /// For each access, the node whose tag it reads.
    bases: Vec<Node>,
    /// The nodes that are needed, and the tags of those that vary.
    needed: FxHashMap<Node, Option<TagId>>,
    tags: u32,
}

impl<'a> Planner<'a> {
    fn new(solved: &'a Solved<'a>) -> Self {
        let mut planner = Planner {
            solved,
            transfers: FxHashMap::default(),
            bases: Vec::new(),
            needed: FxHashMap::default(),
            tags: 0,
        };
        planner.forward_copies();
        for base in planner.bases.clone() {
            planner.need(base);
        }
        planner
    }

    /// Collects the transfers. Within a basic block, readers of a copied tag read the original, so that most links
    /// in a chain of address arithmetic need no tag at all.
    fn forward_copies(&mut self) {
        let Solved { flow, sources, .. } = self.solved;
        let varying = flow.definitions.iter().filter(|definition| sources[definition.target] == Source::Varies);
        let mut definitions = varying.filter_map(|definition| Some((definition.instruction?, definition))).peekable();
        let mut accesses = flow.accesses.iter().peekable();
        for block in Cfg::new(flow.body).blocks {
            let mut copies: FxHashMap<Node, Node> = FxHashMap::default();
            for at in block.instructions.map(|index| InstId(index as u32)) {
                while let Some((_, _, base)) = accesses.next_if(|access| access.0 == at) {
                    self.bases.push(*copies.get(base).unwrap_or(base));
                }
                if flow.body.instruction(at).as_call().is_some() {
                    // The call overwrites the words of its results.
                    copies.retain(|_, &mut original| original < flow.body.registers.len());
                }
                while let Some((_, definition)) = definitions.next_if(|definition| definition.0 == at) {
                    let target = definition.target;
                    let original = |node: Node| *copies.get(&node).unwrap_or(&node);
                    let transfer = match self.solved.transfer(definition).0 {
                        Transfer::Copy(node) if node == target || original(node) == target => continue,
                        Transfer::Copy(node) => Transfer::Copy(original(node)),
                        other => other,
                    };
                    copies.retain(|&copy, &mut original| copy != target && original != target);
                    if let (Transfer::Copy(node), None) = (transfer, flow.body.instruction(at).guard) {
                        copies.extend((copies.len() < MOST_COPIES).then_some((target, node)));
                    }
                    self.transfers.entry(target).or_default().push((at, transfer));
                }
            }
        }
    }

    fn is_needed(&self, node: Node) -> bool {
        self.needed.contains_key(&node)
    }

    /// Makes sure that the node's origin is known at run time, and says whether that is news.
    fn need(&mut self, node: Node) -> bool {
        let known = self.needed.len();
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            if self.is_needed(node) {
                continue;
            }
            if self.solved.sources[node] != Source::Varies {
                self.needed.insert(node, None);
                continue;
            }
            self.needed.insert(node, Some(TagId(self.tags)));
            self.tags += 1;
            for (_, transfer) in self.transfers.get(&node).into_iter().flatten() {
                match *transfer {
                    Transfer::Copy(a) => pending.push(a),
                    Transfer::Select(_, a, b) | Transfer::Either(a, b) => pending.extend([a, b]),
                    Transfer::Fixed(_) | Transfer::Lookup(_) | Transfer::Handed => {}
                }
            }
        }
        self.needed.len() > known
    }

    fn tag(&self, node: Node) -> Option<TagId> {
        self.needed.get(&node).copied().flatten()
    }

    fn origin(&self, node: Node) -> Origin {
        match (self.solved.sources[node], self.tag(node)) {
            (Source::Fixed(origin), _) => origin,
            (_, tag) => tag.map_or(Origin::Unknown, Origin::Tag),
        }
    }

    fn received(&self) -> impl Iterator<Item = (Slot, TagId)> {
        self.solved.flow.parameters.iter().filter_map(|&(slot, node)| Some((slot, self.tag(node)?)))
    }

    fn returned(&self) -> impl Iterator<Item = (Slot, Node)> {
        self.solved.flow.results.iter().copied().filter(|&(_, node)| self.is_needed(node))
    }

    fn pointer(&self, base: Node, tagged: Node) -> Pointer {
        let origin = self.origin(tagged);
        let is_private = match origin {
            Origin::Array(_) | Origin::Variable(Symbol::Own(_)) => true,
            Origin::Variable(Symbol::Global(id)) => self.solved.flow.module.global(id).space == Space::Shared,
            _ => false,
        };
        let harmless = if is_private { Doubt::Argument } else { Doubt::None };
        Pointer {
            origin,
            loose: matches!(origin, Origin::Unknown | Origin::Null) || self.solved.looseness[base] > harmless,
        }
    }

    fn finish(&self, all: &FxHashMap<FunctionId, Planner>) -> Plan {
        let flow = &self.solved.flow;
        let mut plan = Plan {
            tags: self.tags,
            arrays: flow.arrays.clone(),
            received: self.received().map(|(_, tag)| tag).collect(),
            returned: self.returned().map(|(_, node)| self.origin(node)).collect(),
            arguments: flow.arguments.clone(),
            globalized: flow.globalized.clone(),
            maps_addresses: flow.body.instructions.iter().any(|own| own.opcode() == ptx::Opcode::Mapa),
            ..Plan::default()
        };
        for (&(at, operand, base), &tagged) in flow.accesses.iter().zip(&self.bases) {
            plan.pointers.insert((at, operand), self.pointer(base, tagged));
        }
        for (tag, transfers) in self.transfers.iter().filter_map(|(&node, all)| Some((self.tag(node)?, all))) {
            for &(at, transfer) in transfers {
                let value = match transfer {
                    Transfer::Fixed(origin) => TagValue::Copy(origin),
                    Transfer::Lookup(reg) => TagValue::Lookup(reg),
                    Transfer::Copy(node) => TagValue::Copy(self.origin(node)),
                    Transfer::Select(predicate, a, b) => TagValue::Select(predicate, self.origin(a), self.origin(b)),
                    Transfer::Either(a, b) => TagValue::Either(self.origin(a), self.origin(b)),
                    Transfer::Handed => continue,
                };
                plan.steps.entry(at).or_default().push(Step { tag, value });
            }
        }
        for (call, callee) in flow.calls.iter().filter_map(|call| Some((call, all.get(&call.callee)?))) {
            let argument = |(slot, _)| find(&call.arguments, slot).map_or(Origin::Unknown, |node| self.origin(node));
            let results: Vec<_> = callee.returned().map(|(slot, _)| self.tag(find(&call.results, slot)?)).collect();
            // A word that the callee does not write in one piece comes with no tag.
            for tag in call.results.iter().filter_map(|&(_, node)| self.tag(node)) {
                let step = Step { tag, value: TagValue::Copy(Origin::Unknown) };
                if !results.contains(&Some(tag)) {
                    plan.steps.entry(call.instruction).or_default().push(step);
                }
            }
            plan.calls
                .insert(call.instruction, CallTags { arguments: callee.received().map(argument).collect(), results });
        }
        plan
    }
}
