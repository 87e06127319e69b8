//! Conditional nodes. The device holds the value that each tests, where kernels can set it.

use std::sync::Arc;

use host::Handle;

use super::{Graph, Graphs, Operation, invalid, with_graphs};
use crate::abi::Out;
use crate::driver::{DEVICE, state};
use crate::error::Result;

/// `CUgraphConditionalNodeType`.
const IF: u32 = 0;
const WHILE: u32 = 1;
const SWITCH: u32 = 2;
/// `CU_GRAPH_COND_ASSIGN_DEFAULT`.
const ASSIGN_DEFAULT: u32 = 1;
/// Far more than a program writes, and few enough to make.
const MOST_BODIES: u32 = 1 << 16;

/// `cudaConditionalNodeParams`, and the start of `CUDA_CONDITIONAL_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Parameters {
    condition: u64,
    kind: u32,
    body_count: u32,
    bodies: usize,
}

pub(super) struct Condition {
    handle: u64,
    /// What it is when a launch begins, unless it keeps its last value.
    default: Option<u32>,
}

#[derive(Clone)]
pub struct Conditional {
    condition: u64,
    kind: u32,
    /// The program has this array's address.
    pub(super) bodies: Arc<[Handle]>,
}

impl Condition {
    pub fn begin_launch(&self) {
        if self.default.is_some() {
            DEVICE.set_condition(self.handle, self.default);
        }
    }
}

impl Drop for Condition {
    fn drop(&mut self) {
        DEVICE.set_condition(self.handle, None);
    }
}

pub(super) fn create(out: Out<u64>, graph: Handle, _context: Handle, default: u32, flags: u32) -> Result {
    if flags & !ASSIGN_DEFAULT != 0 {
        return Err(invalid("there is no such flag"));
    }
    with_graphs(|all| {
        let (graph, handle) = (all.graph(graph)?, state().new_handle().0 as u64);
        out.set(handle)?;
        DEVICE.set_condition(handle, Some(0));
        graph.conditions.push(Arc::new(Condition { handle, default: (flags != 0).then_some(default) }));
        Ok(())
    })
}

impl Conditional {
    /// Makes its empty bodies, and tells the program where they are listed.
    pub(super) fn new(parameters: Out<Parameters>) -> Result<Self> {
        let given @ Parameters { condition, kind, body_count, .. } = parameters.get()?;
        if !matches!((kind, body_count), (IF, 1 | 2) | (WHILE, 1) | (SWITCH, 1..=MOST_BODIES)) {
            return Err(invalid("a loop has one body, an `if` one or two, and a switch at least one"));
        } else if DEVICE.condition(condition).is_none() {
            return Err(invalid("the handle does not come from `cudaGraphConditionalHandleCreate`"));
        }
        let bodies: Arc<[Handle]> = with_graphs(|all| (0..body_count).map(|_| all.insert(Graph::default())).collect());
        parameters.set(Parameters { bodies: bodies.as_ptr() as usize, ..given })?;
        Ok(Self { condition, kind, bodies })
    }

    /// Calls `body` with the number of each body that is to run, in turn.
    pub(super) fn run(&self, body: impl Fn(usize) -> Result) -> Result {
        loop {
            let value = DEVICE.condition(self.condition).unwrap_or(0);
            let chosen = if self.kind == SWITCH { value as usize } else { usize::from(value == 0) };
            if chosen >= self.bodies.len() {
                return Ok(());
            }
            body(chosen)?;
            if self.kind != WHILE {
                return Ok(());
            }
        }
    }
}

impl Graphs {
    /// Fails if a body holds a node that the device cannot run on its own.
    pub(super) fn check_body(&self, body: Handle) -> Result {
        self.graphs.get(&body).into_iter().flat_map(Graph::nodes).try_for_each(|(_, node)| match &node.operation {
            Operation::Host(_)
            | Operation::Wait(_)
            | Operation::Record(_)
            | Operation::Allocate(_)
            | Operation::Free(_) => {
                Err(invalid("the body of a conditional node cannot hold host, event, allocation or free nodes"))
            }
            other => other.graphs().iter().try_for_each(|&inner| self.check_body(inner)),
        })
    }
}
