//! Executable graphs: instantiating, changing and launching them.

use std::collections::BTreeSet;
use std::sync::Arc;

use host::Handle;
use rustc_hash::FxHashMap;

use super::condition::Condition;
use super::resources::References;
use super::{Graphs, Operation, capture, invalid, replay, stale, with_graphs};
use crate::abi::{Entry, Out, Stream, entries};
use crate::caller::Site;
use crate::driver::{state, stream};
use crate::error::{Result, UPDATE_FAILURE};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuGraphInstantiate | cuGraphInstantiate_v2 => |out, graph| instantiate(out, graph, 0),
    cuGraphInstantiateWithFlags => instantiate,
    cuGraphInstantiateWithParams => instantiate_with,
    cuGraphExecDestroy =>
        |executable| with_graphs(|all| all.executables.remove(&executable).map(drop).ok_or_else(stale)),
    cuGraphExecGetFlags =>
        |executable, flags: Out<u64>| with_graphs(|all| flags.set(all.executable(executable)?.flags)),
    cuGraphExecUpdate => |executable, graph, node, result| update(executable, graph, result, node),
    cuGraphExecUpdate_v2 => |executable, graph, info: Out<[Handle; 3]>| {
        info.offer(Default::default());
        update(executable, graph, info.cast(), info.cast().at(1))
    },
    cuGraphNodeSetEnabled => |executable, node, is_enabled: u32| {
        with_graphs(|all| all.step(executable, node).map(|step| step.is_enabled = is_enabled != 0))
    },
    cuGraphNodeGetEnabled =>
        |executable, node, out: Out<u32>| with_graphs(|all| out.set(all.step(executable, node)?.is_enabled.into())),
    cuGraphUpload => |executable, stream| stream::check(stream).and_then(|()| plan(executable).map(drop)),
    cuGraphLaunch => launch,
];

pub(super) struct Executable {
    plan: Arc<Plan>,
    flags: u64,
}

/// A graph as it was when it was instantiated, in an order in which it can run.
#[derive(Clone)]
pub(super) struct Plan {
    pub steps: Vec<Step>,
    references: References,
    conditions: Vec<Arc<Condition>>,
}

#[derive(Clone)]
pub(super) struct Step {
    node: Handle,
    pub operation: Operation,
    /// For each graph that its operation holds.
    pub children: Vec<Plan>,
    /// Earlier steps, in ascending order.
    pub after: Vec<usize>,
    pub site: Site,
    pub is_enabled: bool,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Parameters {
    flags: u64,
    upload_stream: Handle,
    faulty_node: Handle,
    result: u32,
}

/// A `CUgraphExecUpdateResult`, and the node that it is about.
type Mismatch = (u32, Handle);
const TOPOLOGY_CHANGED: u32 = 2;
const TYPE_CHANGED: u32 = 3;

impl Graphs {
    fn executable(&mut self, executable: Handle) -> Result<&mut Executable> {
        self.executables.get_mut(&executable).ok_or_else(stale)
    }

    fn step(&mut self, executable: Handle, node: Handle) -> Result<&mut Step> {
        let found = Arc::make_mut(&mut self.executable(executable)?.plan).find(node);
        found.ok_or_else(|| invalid("the node was not in the graph that was instantiated"))
    }

    pub(super) fn change_step(&mut self, executable: Handle, node: Handle, new: Operation, site: Site) -> Result {
        let children = self.plans_within(&new)?;
        self.discard(new.clone());
        let step = self.step(executable, node)?;
        step.operation.change(new)?;
        step.site = site;
        let updated = step.children.iter_mut().zip(children).try_for_each(|(old, new)| old.update(new));
        updated.map_err(|_| invalid("the child graph has another shape than the one that it replaces"))
    }

    fn plans_within(&self, operation: &Operation) -> Result<Vec<Plan>> {
        if let Operation::Conditional(_) = operation {
            operation.graphs().iter().try_for_each(|&body| self.check_body(body))?;
        }
        operation.graphs().iter().map(|&graph| self.plan(graph)).collect()
    }

    /// Of the nodes that are ready, the oldest goes first. So a captured graph runs in the order of its calls.
    fn plan(&self, graph: Handle) -> Result<Plan> {
        let graph = self.graphs.get(&graph).ok_or_else(stale)?;
        let mut dependents: FxHashMap<Handle, Vec<Handle>> = FxHashMap::default();
        graph.edges().for_each(|(from, to)| dependents.entry(from).or_default().push(to));
        let mut waiting: FxHashMap<Handle, usize> = graph.nodes().map(|(own, node)| (own, node.after.len())).collect();
        let mut ready: BTreeSet<usize> =
            waiting.iter().filter(|(_, count)| **count == 0).map(|(own, _)| own.0).collect();
        let (mut steps, mut places) = (Vec::new(), FxHashMap::default());
        while let Some(next) = ready.pop_first() {
            let (handle, node) = (Handle(next), graph.nodes[&next].clone());
            for dependent in dependents.remove(&handle).unwrap_or_default() {
                let count = waiting.entry(dependent).or_default();
                *count -= 1;
                ready.extend((*count == 0).then_some(dependent.0));
            }
            let children = self.plans_within(&node.operation)?;
            let mut after: Vec<usize> = node.after.iter().map(|before| places[before]).collect();
            after.sort_unstable();
            places.insert(handle, steps.len());
            steps.push(Step {
                node: handle,
                operation: node.operation,
                children,
                after,
                site: node.site,
                is_enabled: true,
            });
        }
        if steps.len() < graph.nodes.len() {
            return Err(invalid("the graph's dependencies form a cycle"));
        }
        Ok(Plan { steps, references: graph.references.clone(), conditions: graph.conditions.clone() })
    }
}

impl Plan {
    fn find(&mut self, node: Handle) -> Option<&mut Step> {
        self.steps.iter_mut().find_map(|step| {
            if step.node == node { Some(step) } else { step.children.iter_mut().find_map(|child| child.find(node)) }
        })
    }

    /// Gives its conditions, and those of the graphs within it, their defaults.
    pub fn begin_launch(&self) {
        self.conditions.iter().for_each(|condition| condition.begin_launch());
        self.steps.iter().flat_map(|step| &step.children).for_each(Plan::begin_launch);
    }

    /// Takes the parameters of a plan of the same shape. After a mismatch it is only fit to be dropped.
    fn update(&mut self, new: Self) -> std::result::Result<(), Mismatch> {
        if self.steps.len() != new.steps.len() {
            return Err((TOPOLOGY_CHANGED, Handle(0)));
        }
        (self.references, self.conditions) = (new.references, new.conditions);
        for (old, new) in self.steps.iter_mut().zip(new.steps) {
            if old.after != new.after || old.children.len() != new.children.len() {
                return Err((TOPOLOGY_CHANGED, new.node));
            }
            if old.operation.kind() != new.operation.kind() {
                return Err((TYPE_CHANGED, new.node));
            }
            (old.operation, old.site) = (new.operation, new.site);
            old.children.iter_mut().zip(new.children).try_for_each(|(old, new)| old.update(new))?;
        }
        Ok(())
    }
}

fn instantiate(out: Out<Handle>, graph: Handle, flags: u64) -> Result {
    with_graphs(|all| {
        let plan = Arc::new(all.plan(graph)?);
        let handle = state().new_handle();
        out.set(handle)?;
        all.executables.insert(handle, Executable { plan, flags });
        Ok(())
    })
}

fn instantiate_with(out: Out<Handle>, graph: Handle, parameters: Out<Parameters>) -> Result {
    let given = parameters.get()?;
    let done = instantiate(out, graph, given.flags);
    parameters.set(Parameters { faulty_node: Handle(0), result: done.is_err().into(), ..given }).and(done)
}

fn update(executable: Handle, graph: Handle, result: Out<u32>, node: Out<Handle>) -> Result {
    with_graphs(|all| {
        let (new, executable) = (all.plan(graph)?, all.executable(executable)?);
        let mut plan = Plan::clone(&executable.plan);
        let mismatch = plan.update(new).map(|()| executable.plan = Arc::new(plan)).err();
        let (code, faulty) = mismatch.unwrap_or_default();
        result.offer(code);
        node.offer(faulty);
        mismatch.map_or(Ok(()), |_| Err(UPDATE_FAILURE))
    })
}

fn plan(executable: Handle) -> Result<Arc<Plan>> {
    with_graphs(|all| Ok(all.executable(executable)?.plan.clone()))
}

fn launch(executable: Handle, Stream(stream): Stream) -> Result {
    stream::check(stream)?;
    capture::forbid(stream, "a graph cannot be launched into a capture; add it as a child node")?;
    replay::launch(executable, &*plan(executable)?, stream)
}
