//! Graphs. A launch does each node's work in turn, by the call that would do it in a stream.
//!
//! Under the CPU engine those calls pass through the hooks, so a node is checked when it runs and not when it is made.
//! The GPU engine treats this driver as it does NVIDIA's: it checks a call as it is captured, and sees no replay.

mod build;
mod capture;
mod condition;
mod executable;
mod operation;
mod query;
mod replay;
mod resources;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use host::{Caller, DriverError, Handle};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub use self::capture::{
    defer, forbid, forbid_allocation, forbid_waiting, forbid_waiting_for_event, record, wait_for_event,
};
pub use self::operation::{Kernel, Operation};
pub use self::resources::{Lease, free, freeing};
use super::{invalid, state};
use crate::abi::Entry;
use crate::caller::{self, Program, Site};
use crate::error::{NOT_SUPPORTED, Result};

pub const BUILDING: &[Entry] = build::ENTRIES;
pub const CAPTURING: &[Entry] = capture::ENTRIES;
pub const LAUNCHING: &[Entry] = executable::ENTRIES;
pub const QUERYING: &[Entry] = query::ENTRIES;
pub const RESOURCES: &[Entry] = resources::ENTRIES;

/// Is locked before the driver's state, if both are.
static GRAPHS: LazyLock<Mutex<Graphs>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Graphs {
    graphs: FxHashMap<Handle, Graph>,
    /// The graph of each node.
    owners: FxHashMap<Handle, Handle>,
    executables: FxHashMap<Handle, executable::Executable>,
    captures: capture::Captures,
    resources: resources::Resources,
}

#[derive(Clone, Default)]
struct Graph {
    /// By handle, and so oldest first.
    nodes: BTreeMap<usize, Node>,
    references: resources::References,
    conditions: Vec<Arc<condition::Condition>>,
}

#[derive(Clone)]
struct Node {
    operation: Operation,
    after: Vec<Handle>,
    /// The call that gave it its operation.
    site: Site,
    /// The node that it is a clone of.
    original: Option<Handle>,
}

fn with_graphs<T>(work: impl FnOnce(&mut Graphs) -> T) -> T {
    let result = work(&mut GRAPHS.lock());
    resources::release_unused();
    result
}

fn here() -> Site {
    Site { name: Program.name(), stack: Program.stack() }
}

fn stale() -> DriverError {
    invalid("the graph or node was never created, or has been destroyed")
}

impl Graph {
    fn nodes(&self) -> impl Iterator<Item = (Handle, &Node)> {
        self.nodes.iter().map(|(&handle, node)| (Handle(handle), node))
    }

    fn edges(&self) -> impl Iterator<Item = (Handle, Handle)> {
        self.nodes().flat_map(|(to, node)| node.after.iter().map(move |&from| (from, to)))
    }
}

impl Graphs {
    fn graph(&mut self, graph: Handle) -> Result<&mut Graph> {
        self.graphs.get_mut(&graph).ok_or_else(stale)
    }

    fn graph_of(&mut self, node: Handle) -> Result<&mut Graph> {
        self.graph(*self.owners.get(&node).ok_or_else(stale)?)
    }

    fn node(&mut self, node: Handle) -> Result<&mut Node> {
        self.graph_of(node)?.nodes.get_mut(&node.0).ok_or_else(stale)
    }

    fn insert(&mut self, graph: Graph) -> Handle {
        let handle = state().new_handle();
        self.owners.extend(graph.nodes().map(|(node, _)| (node, handle)));
        self.graphs.insert(handle, graph);
        handle
    }

    fn check_members(&self, graph: Handle, nodes: &[Handle]) -> Result {
        let are_members = nodes.iter().all(|node| self.owners.get(node) == Some(&graph));
        if are_members { Ok(()) } else { Err(invalid("a dependency is not a node of this graph")) }
    }

    fn add(&mut self, graph: Handle, after: Vec<Handle>, operation: Operation, site: Site) -> Result<Handle> {
        self.check_members(graph, &after)?;
        let handle = state().new_handle();
        self.graph(graph)?.nodes.insert(handle.0, Node { operation, after, site, original: None });
        self.owners.insert(handle, graph);
        Ok(handle)
    }

    fn duplicate(&mut self, graph: Handle) -> Result<Handle> {
        let Graph { nodes, references, conditions } = self.graph(graph)?.clone();
        if nodes.values().any(|node| matches!(node.operation, Operation::Conditional(_))) {
            return Err(caller::because(
                NOT_SUPPORTED,
                "a graph with conditional nodes cannot be cloned or be a child",
            ));
        }
        let renamed: FxHashMap<usize, Handle> = nodes.keys().map(|&old| (old, state().new_handle())).collect();
        let mut copy = Graph { nodes: BTreeMap::new(), references, conditions };
        for (old, mut node) in nodes {
            node.after.iter_mut().for_each(|before| *before = renamed[&before.0]);
            if let Operation::Child(child) = &mut node.operation {
                *child = self.duplicate(*child)?;
            }
            copy.nodes.insert(renamed[&old].0, Node { original: Some(Handle(old)), ..node });
        }
        Ok(self.insert(copy))
    }

    fn destroy(&mut self, graph: Handle) -> Result {
        for (handle, node) in self.graphs.remove(&graph).ok_or_else(stale)?.nodes {
            self.owners.remove(&Handle(handle));
            self.discard(node.operation);
        }
        Ok(())
    }

    /// A node owns its child graph or its bodies.
    fn discard(&mut self, operation: Operation) {
        for &child in operation.graphs() {
            _ = caller::quietly(|| self.destroy(child));
        }
    }
}
