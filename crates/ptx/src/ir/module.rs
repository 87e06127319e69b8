//! Modules, functions and variables.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Body, FunctionId, GlobalId, Space, Symbol, Type};
use crate::ParseError;

/// In a block, on any device.
const MOST_THREADS: u64 = 1024;

/// One PTX text, or several linked together.
#[derive(Debug, Default)]
pub struct Module {
    pub units: Vec<Unit>,
    pub functions: Vec<Function>,
    pub globals: Vec<Variable>,
    /// The symbols that are visible between units.
    pub(crate) exported: FxHashMap<String, Symbol>,
}

/// One PTX text.
#[derive(Debug, Default)]
pub struct Unit {
    pub text: String,
    /// `.version 8.5` is `(8, 5)`.
    pub version: (u32, u32),
    /// The words of `.target`, such as `sm_90a` and `debug`.
    pub target: Vec<String>,
    pub files: FxHashMap<u32, String>,
    /// Each `.section`, with the place of its contents in the text.
    pub sections: Vec<(String, Range<usize>)>,
    /// What each name means in this unit.
    pub(crate) symbols: FxHashMap<String, Symbol>,
    pub(crate) frame_variables: OnceLock<FxHashMap<String, Vec<crate::FrameVariable>>>,
    pub(crate) debug_strings: OnceLock<FxHashMap<String, String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Private,
    Extern,
    Weak,
    Visible,
}

#[derive(Debug)]
pub struct Function {
    /// Unique in its module.
    pub name: String,
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub results: Vec<Variable>,
    pub parameters: Vec<Variable>,
    /// `.maxntid 128, 1, 1` and the like, without the dot.
    pub directives: Vec<(String, Vec<u64>)>,
    pub unit: usize,
    /// The place of the body in the unit's text; `None` for a function that is only declared.
    pub(crate) text: Option<Range<usize>>,
    pub(crate) body: OnceLock<Result<Body, ParseError>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub linkage: Linkage,
    pub space: Space,
    pub ty: Type,
    pub align: u32,
    /// The number of elements, if it is an array. An array of unknown size has none.
    pub length: Option<u64>,
    pub managed: bool,
    /// `.ptr .global .align 16` on a kernel's parameter, as written.
    pub pointer: Option<String>,
    pub initializer: Initializer,
}

/// A variable's first bytes; the rest are zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Initializer {
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

/// An address inside an initializer.
#[derive(Clone, Debug, PartialEq)]
pub struct Relocation {
    pub offset: u64,
    pub symbol: Symbol,
    pub addend: i64,
    /// `generic(symbol)`, and not the address within the symbol's space.
    pub generic: bool,
    /// For `0xFF00(symbol)`: which byte of the address is stored.
    pub byte: Option<u32>,
}

impl Variable {
    pub fn size(&self) -> u64 {
        self.length.unwrap_or(1) * u64::from(self.ty.size())
    }

    /// An `.extern .shared` array: the memory that a launch asks for.
    pub fn is_dynamic_shared(&self) -> bool {
        self.space == Space::Shared && self.linkage == Linkage::Extern
    }
}

impl Unit {
    fn arch(&self) -> u32 {
        let number = |word: &String| word.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok();
        self.target.iter().find_map(number).unwrap_or(0)
    }
}

impl Function {
    pub fn is_defined(&self) -> bool {
        self.text.is_some()
    }

    /// The x, y and z that a directive such as `.reqntid` gives.
    pub fn extents(&self, name: &str) -> Option<[u32; 3]> {
        self.directive(name).map(|sizes| [0, 1, 2].map(|axis| sizes.get(axis).map_or(1, |&size| size as u32)))
    }

    pub fn directive(&self, name: &str) -> Option<&[u64]> {
        self.directives.iter().find(|(own, _)| own == name).map(|(_, values)| values.as_slice())
    }

    /// The most threads in a block, if the kernel has launch bounds.
    pub fn most_threads(&self) -> Option<u32> {
        let sizes = self.directive("reqntid").or(self.directive("maxntid"))?;
        Some(sizes.iter().copied().fold(1, u64::saturating_mul).min(MOST_THREADS) as u32)
    }

    /// The bytes that each parameter takes in a kernel's argument buffer.
    pub fn parameter_layout(&self) -> Vec<Range<usize>> {
        let mut end = 0usize;
        let place = |parameter: &Variable| {
            let start = end.next_multiple_of(parameter.align as usize);
            end = start + parameter.size() as usize;
            start..end
        };
        self.parameters.iter().map(place).collect()
    }
}

/// Everything that a kernel can use.
#[derive(Debug, Default)]
pub struct Reachable {
    /// The kernel comes first. Functions that are only declared are included.
    pub functions: Vec<FunctionId>,
    pub globals: Vec<GlobalId>,
    /// The functions that an indirect call can reach.
    pub address_taken: FxHashSet<FunctionId>,
}

impl Module {
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    pub fn global(&self, id: GlobalId) -> &Variable {
        &self.globals[id.index()]
    }

    /// The symbol that the host knows as `name`.
    pub fn lookup(&self, name: &str) -> Option<Symbol> {
        self.exported.get(name).or_else(|| self.units.iter().find_map(|unit| unit.symbols.get(name))).copied()
    }

    pub fn kernel(&self, name: &str) -> Option<FunctionId> {
        match self.lookup(name)? {
            Symbol::Function(id) if self.function(id).is_kernel && self.function(id).is_defined() => Some(id),
            _ => None,
        }
    }

    pub fn kernels(&self) -> impl Iterator<Item = FunctionId> {
        (0..).map(FunctionId).zip(&self.functions).filter(|(_, f)| f.is_kernel && f.is_defined()).map(|(id, _)| id)
    }

    /// The architecture that the PTX was written for: 90 for `sm_90a`.
    pub fn arch(&self) -> u32 {
        self.units.iter().map(Unit::arch).max().unwrap_or(0)
    }

    /// That of a function's own unit. A library that is linked in may be written for another.
    pub fn arch_of(&self, function: FunctionId) -> u32 {
        self.units[self.function(function).unit].arch()
    }

    /// Parses the function's body on first use. A function that is only declared has an empty one.
    pub fn body(&self, id: FunctionId) -> Result<&Body, ParseError> {
        let function = self.function(id);
        let parse = || crate::parse::body(self, function).map(crate::idioms::strengthen_widened_loads);
        function.body.get_or_init(parse).as_ref().map_err(Clone::clone)
    }

    /// Follows calls, addresses and initializers from `roots`, which are distinct.
    pub fn reachable(&self, roots: impl IntoIterator<Item = Symbol>) -> Result<Reachable, ParseError> {
        let mut found = Reachable::default();
        let mut queue: std::collections::VecDeque<Symbol> = roots.into_iter().collect();
        let mut seen: FxHashSet<Symbol> = queue.iter().copied().collect();
        while let Some(symbol) = queue.pop_front() {
            let mut visit = |symbol: Symbol, called: bool| {
                if let (Symbol::Function(function), false) = (symbol, called) {
                    found.address_taken.insert(function);
                }
                if !matches!(symbol, Symbol::Own(_)) && seen.insert(symbol) {
                    queue.push_back(symbol);
                }
            };
            match symbol {
                Symbol::Function(id) => {
                    for instruction in &self.body(id)?.instructions {
                        instruction.for_each_symbol(|symbol| visit(symbol, instruction.as_call().is_some()));
                    }
                    found.functions.push(id);
                }
                Symbol::Global(id) => {
                    self.global(id).initializer.relocations.iter().for_each(|address| visit(address.symbol, false));
                    found.globals.push(id);
                }
                Symbol::Own(_) => {}
            }
        }
        Ok(found)
    }

    /// The functions that a pointer made by any kernel or initializer of the module can name.
    pub fn all_address_taken(&self) -> Result<FxHashSet<FunctionId>, ParseError> {
        let globals = (0..self.globals.len() as u32).map(|index| Symbol::Global(GlobalId(index)));
        Ok(self.reachable(self.kernels().map(Symbol::Function).chain(globals))?.address_taken)
    }
}
