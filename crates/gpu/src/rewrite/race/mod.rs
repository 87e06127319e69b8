//! Adds the race check to a module: [`survey`] decides what to watch, and [`watches`] and [`clock`] write the calls.
//! [`crate::race`] has the argument.

mod clock;
mod formulas;
mod graph;
mod groups;
mod purposes;
mod rivals;
mod signals;
mod survey;
mod targets;
#[cfg(test)]
mod tests;
mod views;
mod waits;
mod watches;

use host::AccessKind;
use ptx::{FunctionId, InstId, Module, Space, Symbol};

use super::shared::Shared;
use super::{Error, Features, runtime};
use crate::race::Needs;
use crate::race::layout::Reach;
pub use survey::Survey;

/// A kernel's parameter after the hidden one: a [`crate::race::layout::Start`].
pub const START: &str = "__wg_start";
/// The table of a [`Reach`] for each spot.
pub const REACHES: &str = "__wg_reaches";

/// The kernel of [`marker`].
pub const MARK: &str = "__wg_mark";

/// Two offsets in a kernel's arguments, in ascending order.
pub type ArgumentPair = (usize, usize);

/// Which accesses to global memory are watched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Coverage {
    /// Those that can race within a launch in which just these pairs of arguments share an object.
    Rivalled(Vec<ArgumentPair>),
    Everything,
}

/// The arguments that can race with each other if they point into one object.
pub fn risky_pairs(module: &Module, kernel: FunctionId) -> Result<Vec<ArgumentPair>, Error> {
    let reachable = module.reachable([Symbol::Function(kernel)])?;
    let plans = origin::analyze(module, &reachable.functions, &reachable.address_taken)?;
    Ok(Survey::new(module, &reachable, &plans, &Coverage::Rivalled(Vec::new()))?.risky_pairs)
}

/// The module of the kernel that plays a transfer's part.
pub fn marker() -> Result<String, Error> {
    let routines = runtime::needed_by(runtime::parsed(false)?, MARK, &[], &Features::default(), None)?;
    Ok(format!(".version 6.4\n.target sm_70\n.address_size 64\n{}{routines}", super::module_declaration()))
}

/// A place in the source that is watched.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Spot {
    pub function: FunctionId,
    pub instruction: InstId,
    pub kind: AccessKind,
    pub space: Space,
    pub size: u32,
    /// Strong, and no atomic.
    pub is_volatile: bool,
    /// The dynamic shared array that it goes through.
    pub symbol: Option<String>,
}

impl Spot {
    fn wait(function: FunctionId, instruction: InstId) -> Spot {
        Spot {
            function,
            instruction,
            kind: AccessKind::Read,
            space: Space::Generic,
            size: 0,
            is_volatile: false,
            symbol: None,
        }
    }
}

/// The device names a spot by its index, with as much of the call path above that as there is room for.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Spots {
    pub all: Vec<Spot>,
}

impl Spots {
    fn add(&mut self, spot: Spot) -> u32 {
        self.all.push(spot);
        self.all.len() as u32 - 1
    }

    /// How many bits an index takes.
    pub fn bits(&self) -> u32 {
        self.all.len().next_power_of_two().ilog2()
    }
}

impl Survey {
    /// What is left to know once the text is written.
    pub fn conclude(self, shared: &[Shared]) -> (Needs, Spots) {
        let needs = Needs {
            module: 0,
            global: self.watches_global,
            shared: self.watches_shared.then(|| shared.iter().map(|own| own.variable.size()).sum()),
            groups: self.groups,
            written_arguments: self.written_arguments.unwrap_or_default(),
        };
        (needs, self.spots)
    }

    /// What the module must declare for the check.
    pub fn declarations(&self) -> String {
        let bytes = self.spots.all.len() * size_of::<Reach>();
        self.dynamic_shared
            .as_ref()
            .map_or(String::new(), |_| format!(".visible .global .align 8 .b8 {REACHES}[{bytes}];\n"))
    }
}
