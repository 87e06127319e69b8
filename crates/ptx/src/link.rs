//! Joins the symbols of one or more PTX texts into a module.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Function, FunctionId, GlobalId, Linkage, Module, ParseError, Symbol, Unit, Variable};

impl Module {
    pub fn parse(text: String) -> Result<Module, ParseError> {
        Module::link([text])
    }

    /// Links separately compiled texts. A symbol that none defines stays a declaration.
    pub fn link(texts: impl IntoIterator<Item = String>) -> Result<Module, ParseError> {
        let module = Module { units: vec![], functions: vec![], globals: vec![], exported: FxHashMap::default() };
        let mut linker = Linker { module, names: FxHashSet::default(), symbols: FxHashMap::default(), initialized: 0 };
        for text in texts {
            let unit = crate::parse::outline(&text, &mut linker)?;
            let symbols = std::mem::take(&mut linker.symbols);
            linker.module.units.push(Unit { text, symbols, ..unit });
        }
        let mut module = linker.module;
        module.separate_private_names();
        Ok(module)
    }

    /// A private symbol gives way to an exported one of the same name from a later unit.
    fn separate_private_names(&mut self) {
        let functions = self.functions.iter_mut().map(|function| (&mut function.name, function.linkage));
        let globals = self.globals.iter_mut().map(|global| (&mut global.name, global.linkage));
        for (name, linkage) in functions.chain(globals) {
            if linkage == Linkage::Private && self.exported.contains_key(name) {
                name.push_str("$private");
            }
        }
    }
}

pub(crate) struct Linker {
    module: Module,
    /// The names of the private symbols so far.
    names: FxHashSet<String>,
    /// The symbols of the unit that is being read.
    pub symbols: FxHashMap<String, Symbol>,
    /// The bytes of all initializers so far.
    pub initialized: u64,
}

impl Linker {
    pub fn unit_index(&self) -> usize {
        self.module.units.len()
    }

    pub fn add_function(&mut self, mut function: Function) -> Result<(), String> {
        let fresh = Symbol::Function(FunctionId(self.module.functions.len() as u32));
        let Symbol::Function(id) = self.declare(&mut function.name, function.linkage, fresh) else {
            return Err(format!("`{}` is both a variable and a function", function.name));
        };
        match self.module.functions.get_mut(id.index()) {
            None => self.module.functions.push(function),
            Some(old) if function.is_defined() && (!old.is_defined() || function.linkage > old.linkage) => {
                *old = Function { name: std::mem::take(&mut old.name), ..function };
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Makes a variable's name known, so that its own initializer can use it.
    pub fn add_global(&mut self, mut variable: Variable) -> Result<GlobalId, String> {
        let fresh = Symbol::Global(GlobalId(self.module.globals.len() as u32));
        let Symbol::Global(id) = self.declare(&mut variable.name, variable.linkage, fresh) else {
            return Err(format!("`{}` is both a function and a variable", variable.name));
        };
        if id.index() == self.module.globals.len() {
            self.module.globals.push(variable);
        }
        Ok(id)
    }

    /// Keeps the strongest definition.
    pub fn define_global(&mut self, id: GlobalId, variable: Variable) {
        let old = &mut self.module.globals[id.index()];
        if variable.linkage >= old.linkage {
            *old = Variable { name: std::mem::take(&mut old.name), ..variable };
        }
    }

    /// The symbol that `name` already has, or else `fresh`. A private name that is taken gets a suffix.
    fn declare(&mut self, name: &mut String, linkage: Linkage, fresh: Symbol) -> Symbol {
        if let Some(&known) = self.symbols.get(name) {
            return known;
        }
        if linkage != Linkage::Private {
            let symbol = *self.module.exported.entry(name.clone()).or_insert(fresh);
            self.symbols.insert(name.clone(), symbol);
            return symbol;
        }
        self.symbols.insert(name.clone(), fresh);
        if !self.names.insert(name.clone()) {
            name.push_str(&format!("$unit{}", self.unit_index()));
        }
        fresh
    }
}
