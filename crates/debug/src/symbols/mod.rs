//! What a module's PTX says about its source: frames and lines, variables and types, and where breakpoints go.

mod declared;
mod dwarf;
mod place;
mod routine;
#[cfg(test)]
mod tests;
mod types;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

pub use dwarf::{Attribute, Dwarf, EntryId, Operation};
pub use place::{Location, Place, is_same_file};
use ptx::{Body, FunctionId, InstId, Module, RegId};
pub use routine::{Routine, Site};
use rustc_hash::FxHashMap;
pub use types::{Kind, Member, Type};

use crate::wire::Position;

pub struct Symbols {
    pub module: Module,
    /// For each unit.
    dwarves: Vec<OnceCell<Rc<Dwarf>>>,
    routines: RefCell<FxHashMap<FunctionId, Rc<Routine>>>,
    empty: Body,
}

/// A call in a thread's stack, which may have been inlined.
#[derive(Clone)]
pub struct Frame {
    /// How many real calls it is inside.
    pub depth: usize,
    pub at: Position,
    pub site: Site,
    pub routine: Rc<Routine>,
}

/// A variable or parameter of the source.
#[derive(Clone)]
pub struct Declaration {
    pub name: String,
    pub is_parameter: bool,
    pub dwarf: Rc<Dwarf>,
    pub entry: EntryId,
}

impl Position {
    pub fn of(function: FunctionId, instruction: InstId) -> Position {
        Position { function: function.0, instruction: instruction.0 }
    }
}

impl Symbols {
    pub fn new(module: Module) -> Symbols {
        let dwarves = module.units.iter().map(|_| OnceCell::new()).collect();
        Symbols { module, dwarves, routines: RefCell::default(), empty: Body::default() }
    }

    /// Empty if it does not parse, in which case no thread is ever in it.
    pub fn body(&self, function: u32) -> &Body {
        self.module.body(FunctionId(function)).unwrap_or(&self.empty)
    }

    pub fn routine(&self, function: FunctionId) -> Rc<Routine> {
        let build = || {
            let dwarf = self.dwarf(self.module.function(function).unit).clone();
            Rc::new(Routine::new(&self.module, function, self.body(function.0), dwarf))
        };
        self.routines.borrow_mut().entry(function).or_insert_with(build).clone()
    }

    fn dwarf(&self, unit: usize) -> &Rc<Dwarf> {
        self.dwarves[unit].get_or_init(|| Rc::new(Dwarf::read(&self.module.units[unit])))
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.module.units.iter().flat_map(|unit| unit.files.values()).map(String::as_str)
    }

    /// The frames of an instruction in a call at some depth, outermost first.
    pub fn frames_at(&self, depth: usize, at: Position) -> Vec<Frame> {
        let routine = self.routine(FunctionId(at.function));
        let sites = routine.sites.get(at.instruction as usize).map_or(&[][..], |sites| sites);
        sites.iter().map(|site| Frame { depth, at, site: site.clone(), routine: routine.clone() }).collect()
    }

    /// Its line number in the PTX, and its text.
    pub fn instruction(&self, at: Position) -> (usize, String) {
        self.module.ptx_line(FunctionId(at.function), InstId(at.instruction))
    }

    /// In order of declaration, with their `%`.
    pub fn registers(&self, function: u32) -> impl Iterator<Item = (String, RegId)> {
        self.body(function).declarations.iter().flat_map(|declaration| {
            let name = routine::written_name(&declaration.name);
            (0..declaration.count.unwrap_or(1)).map(move |index| {
                let name = if declaration.count.is_some() { format!("{name}{index}") } else { name.to_owned() };
                (name, RegId(declaration.first.0 + index))
            })
        })
    }

    /// With or without its `%`.
    pub fn register(&self, function: u32, name: &str) -> Option<RegId> {
        self.body(function).declarations.iter().find_map(|declaration| {
            let own = routine::written_name(&declaration.name).trim_start_matches('%');
            match (name.trim_start_matches('%').strip_prefix(own)?, declaration.count) {
                ("", None) => Some(declaration.first),
                (index, count) => index
                    .parse()
                    .ok()
                    .filter(|&index| Some(index) < count)
                    .map(|index| RegId(declaration.first.0 + index)),
            }
        })
    }

    /// The entries outside all functions, those of the frame's own unit first.
    pub fn outermost(&self, frame: &Frame) -> impl Iterator<Item = (&Rc<Dwarf>, EntryId)> {
        let own = self.module.function(FunctionId(frame.at.function)).unit;
        let units = std::iter::once(own).chain((0..self.dwarves.len()).filter(move |&unit| unit != own));
        units.map(|unit| self.dwarf(unit)).flat_map(|dwarf| dwarf.outermost.iter().map(move |&entry| (dwarf, entry)))
    }

    pub fn globals(&self, frame: &Frame) -> impl Iterator<Item = Declaration> {
        self.outermost(frame).filter_map(|(dwarf, entry)| Declaration::new(dwarf, entry))
    }
}

impl Frame {
    /// Whether they are calls of one function, inlined at the same place and equally deep.
    pub fn is_same_call(&self, other: &Frame) -> bool {
        (self.depth, self.at.function, self.site.instance) == (other.depth, other.at.function, other.site.instance)
    }

    /// The variables in scope, those of inner scopes first.
    pub fn variables(&self) -> impl Iterator<Item = &Declaration> {
        self.routine.enclosing(&self.site).flat_map(|scope| scope.variables(&self.routine.dwarf))
    }
}

impl Declaration {
    fn new(dwarf: &Rc<Dwarf>, entry: EntryId) -> Option<Declaration> {
        let is_parameter = dwarf.tag(entry) == gimli::DW_TAG_formal_parameter;
        let name = (is_parameter || dwarf.tag(entry) == gimli::DW_TAG_variable).then(|| dwarf.name(entry));
        Some(Declaration { name: name.filter(|name| !name.is_empty())?, is_parameter, dwarf: dwarf.clone(), entry })
    }

    pub fn ty(&self) -> Type {
        self.dwarf.type_of(self.entry)
    }
}

/// Whether `name` is `full`, perhaps without its namespaces.
pub fn is_short_for(name: &str, full: &str) -> bool {
    full.strip_suffix(name.trim_start_matches("::")).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"))
}
