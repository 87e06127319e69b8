//! Writes the code that follows definedness through a function, around the program's own instructions.
//!
//! A register that may be undefined, and whose definedness matters, has *shadow* registers beside it. [`forms`]
//! decides which, and picks for each the cheapest of three forms: floating-point chains need one `or` for each
//! operation, copies and sums keep memory's two bits for each byte, and only bit manipulation pays for exact masks.
//! Memory's shadow is found by [`route`]. Lanes only part ways over a shadow to report; [`quiet`] branches for all of
//! them at once. [`hooks`] is the way in.

mod asynchronous;
mod calls;
mod cancel;
mod choices;
mod codes;
mod exact;
mod flow;
mod forms;
mod frames;
mod hooks;
mod memory;
mod quiet;
mod route;
mod rules;
mod shade;
mod shared;
mod uses;
mod warp;

use std::rc::Rc;

use ptx::{Body, FunctionId, InstId, Module, Opcode, ParseError, Space, Symbol};
use rustc_hash::FxHashMap;

pub use calls::{RECORD, with_record};
use flow::Flow;
use forms::Forms;
use shade::Shade;

use super::annex::SharedShadow;
use super::code::Code;
use super::features::Features;
use super::function::Writer;
use super::tensors::TensorCopy;

/// What is known about the whole module.
pub struct Plans {
    functions: FxHashMap<FunctionId, definedness::Plan>,
    /// Not if blocks of a cluster write each other's shared memory, since they cannot reach its shadow, or if
    /// nothing says how much a tensor copy writes.
    follows_shared: bool,
    /// Whether a generic address can have a shadow outside global memory.
    has_private_memory: bool,
    /// Whether loops of atomic loads and swaps may be spread over functions, where their comparisons cannot be found.
    may_hide_retries: bool,
}

/// The global memory in which a kernel may leave undefined bytes.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Spoils {
    /// The objects of the arguments at these offsets.
    pub arguments: Vec<usize>,
    pub anything: bool,
}

/// How an instruction's accesses are known to be good.
#[derive(Clone, Copy)]
pub enum Path<'p> {
    /// They lie within the objects that their pointers came from.
    Tested,
    /// The runtime has allowed them, unless this predicate holds. They may lie in other objects.
    Asked { refused: &'p str },
}

/// The state of one function.
pub struct Tracker {
    forms: Rc<Forms>,
    uses: uses::Uses,
    choices: choices::Choices,
    frames: frames::Frames,
    shared: Option<SharedShadow>,
    /// `None` in debug code, where the time to compile matters more.
    stretches: Option<quiet::Stretches>,
    mode: Mode,
}

/// How much of the shadow code a copy of some instructions gets.
#[derive(PartialEq)]
enum Mode {
    Full,
    /// Its sources are known to be defined, and so are these shared variables.
    Quiet {
        swept: Vec<Symbol>,
    },
    /// It only makes what it writes defined.
    Defining,
}

/// A writer together with its tracker.
struct Shadower<'w, 'a> {
    writer: &'w mut Writer<'a>,
    tracker: &'w mut Tracker,
    body: &'a Body,
    forms: &'w Forms,
    plans: &'a Plans,
    plan: &'a definedness::Plan,
}

impl Plans {
    pub fn new(
        module: &Module,
        origins: &FxHashMap<FunctionId, origin::Plan>,
        features: Features,
        has_annex: bool,
    ) -> Result<Plans, ParseError> {
        let bodies = || origins.keys().flat_map(|&id| module.body(id));
        let multicasts = bodies().flat_map(|body| &body.instructions).any(|own| own.mnemonic.has("multicast::cluster"));
        let has_unknown_box = |&id: &FunctionId| {
            let Ok(body) = module.body(id) else { return false };
            let mut copies = body.instructions.iter().filter_map(TensorCopy::of);
            copies.any(|copy| copy.is_load && copy.map_offset(module.function(id), body).is_none())
        };
        let follows_shared =
            has_annex && !features.cluster_memory && !multicasts && !origins.keys().any(has_unknown_box);
        let mut variables = bodies().flat_map(|body| &body.variables);
        let has_private_memory = follows_shared || variables.any(|variable| variable.space == Space::Local);
        let callees = || origins.keys().filter(|&&id| !module.function(id).is_kernel).flat_map(|&id| module.body(id));
        let has = |opcode| {
            let mut instructions = callees().flat_map(|body| &body.instructions);
            instructions
                .any(|own| own.opcode() == opcode && memory::may_widen_bytes(own) && !own.mnemonic.has("volatile"))
        };
        let may_hide_retries = has(Opcode::Ld) && has(Opcode::Atom);
        Ok(Plans {
            functions: definedness::analyze(module, origins)?,
            follows_shared,
            has_private_memory,
            may_hide_retries,
        })
    }
}

impl Shadower<'_, '_> {
    fn code(&mut self) -> &mut Code {
        &mut self.writer.code
    }

    fn follows_sources(&self) -> bool {
        self.tracker.mode == Mode::Full
    }

    fn follows_load(&self, at: InstId) -> bool {
        match &self.tracker.mode {
            Mode::Full => true,
            Mode::Quiet { swept } => self.swept_variable(at).is_none_or(|(symbol, _)| !swept.contains(&symbol)),
            Mode::Defining => false,
        }
    }

    fn only_computes(&self, at: InstId) -> bool {
        matches!(self.forms.flows[at.index()], Flow::Opaque | Flow::Copy | Flow::Compute(_))
            && !uses::addresses(self.body.instruction(at)).any(|(_, reg)| self.forms.is_followed(reg))
    }

    /// Needs no branch for the instruction's guard.
    fn follow_computation(&mut self, at: InstId) {
        let instruction = self.body.instruction(at);
        let (guard, outputs) =
            (self.writer.printer.guard(instruction).to_string(), flow::outputs(self.body, instruction));
        let is_wanted = self.follows_sources() && outputs.iter().any(|&reg| self.forms.is_followed(reg));
        self.add_to_remainders(&guard, at);
        let results = match (self.forms.flows[at.index()], instruction.sources()) {
            (Flow::Compute(rule), _) if is_wanted => self.compute(instruction, rule),
            (Flow::Copy, [source]) if is_wanted => vec![self.shade_of(source, 32)],
            _ => vec![Shade::defined(32)],
        };
        outputs.into_iter().zip(results.iter().cycle()).for_each(|(reg, shade)| self.assign(&guard, reg, shade));
        self.cancel(at);
    }

    /// Does all that needs the sources as they are. For a load, whose shadow is read after its data, gives the place.
    fn before(&mut self, at: InstId, path: Path) -> Option<route::Place> {
        let instruction = self.body.instruction(at);
        let is_wanted = flow::outputs(self.body, instruction).iter().any(|&reg| self.forms.is_followed(reg));
        self.use_addresses(at);
        match self.forms.flows[at.index()] {
            Flow::Load if is_wanted && self.follows_load(at) => return Some(self.locate(at, 1, path)),
            Flow::Store => self.store(at, path),
            Flow::Atomic => self.atomic(at, path),
            Flow::Transfer => self.transfer(at, path),
            Flow::Barrier => {
                self.use_barrier(at);
                self.follow_computation(at);
            }
            Flow::Shuffle | Flow::Poll if matches!(self.tracker.mode, Mode::Quiet { .. }) => {
                self.follow_computation(at)
            }
            Flow::Shuffle => self.shuffle(at, instruction),
            Flow::Poll => self.poll(instruction),
            Flow::Load | Flow::Copy | Flow::Compute(_) | Flow::Opaque => self.follow_computation(at),
        }
        None
    }
}
