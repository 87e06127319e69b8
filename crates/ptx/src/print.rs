//! From the IR back to PTX text. Parsing the text gives the same program.

use std::fmt::{self, Display, Formatter, Write};

use crate::{
    Body, Function, FunctionId, GlobalId, Instruction, LabelMeaning, Linkage, LocId, Module, Operand, ParseError,
    RegId, Relocation, Statement, Symbol, Variable,
};

struct Show<F>(F);

impl<F: Fn(&mut Formatter<'_>) -> fmt::Result> Display for Show<F> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        (self.0)(f)
    }
}

fn show(write: impl Fn(&mut Formatter<'_>) -> fmt::Result) -> impl Display {
    Show(write)
}

/// The items with commas between them.
pub fn commas<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    show(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items.try_for_each(|(index, item)| write!(f, "{}{item}", if index == 0 { "" } else { ", " }))
    })
}

fn linkage(linkage: Linkage) -> &'static str {
    match linkage {
        Linkage::Private => "",
        Linkage::Extern => ".extern ",
        Linkage::Weak => ".weak ",
        Linkage::Visible => ".visible ",
    }
}

/// A declaration, without initializer or semicolon.
pub fn declaration(variable: &Variable) -> impl Display {
    show(move |f| {
        write!(f, "{}.{}", linkage(variable.linkage), variable.space)?;
        if variable.managed {
            f.write_str(" .attribute(.managed)")?;
        }
        if variable.align != variable.ty.size() {
            write!(f, " .align {}", variable.align)?;
        }
        write!(f, " .{} ", variable.ty)?;
        variable.pointer.iter().try_for_each(|pointer| write!(f, "{pointer} "))?;
        match variable.length {
            None => write!(f, "{}", variable.name),
            Some(0) => write!(f, "{}[]", variable.name),
            Some(length) => write!(f, "{}[{length}]", variable.name),
        }
    })
}

/// ` = value`, or nothing. `address` spells the address that a relocation stands for.
pub fn initializer(variable: &Variable, address: impl Fn(&Relocation) -> String) -> String {
    let size = variable.ty.size() as usize;
    let mut relocations = variable.initializer.relocations.iter().peekable();
    let element = |(index, bytes): (usize, &[u8])| {
        let bits = bytes.iter().rev().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
        match (relocations.next_if(|next| next.offset == (index * size) as u64), variable.ty) {
            (Some(relocation @ Relocation { byte: Some(byte), .. }), _) => {
                format!("0x{:X}({})", 0xFFu64 << (8 * byte), address(relocation))
            }
            (Some(relocation), _) => address(relocation),
            (None, crate::Type::F32) => format!("0f{bits:08X}"),
            (None, crate::Type::F64) => format!("0d{bits:016X}"),
            (None, _) => bits.to_string(),
        }
    };
    let elements: Vec<String> = variable.initializer.bytes.chunks(size).enumerate().map(element).collect();
    match (elements.is_empty(), variable.length) {
        (true, _) => String::new(),
        (false, None) => format!(" = {}", commas(&elements)),
        (false, Some(_)) => format!(" = {{{}}}", commas(&elements)),
    }
}

/// `.entry name(parameters)` or `.func (results) name(parameters)`, with further declarations added to the lists.
pub fn signature(function: &Function, more_results: &[String], more_parameters: &[String]) -> String {
    let list = |own: &[Variable], more: &[String]| {
        let all: Vec<String> = own.iter().map(|v| declaration(v).to_string()).chain(more.iter().cloned()).collect();
        all.join(", ")
    };
    let (results, parameters) = (list(&function.results, more_results), list(&function.parameters, more_parameters));
    let kind = if function.is_kernel { ".entry" } else { ".func" };
    let results = if results.is_empty() { results } else { format!("({results}) ") };
    format!("{}{kind} {results}{}({parameters})", linkage(function.linkage), function.name)
}

/// `.maxntid 128, 1, 1` and the like.
pub fn directive((name, values): &(String, Vec<u64>)) -> impl Display {
    show(move |f| write!(f, ".{name} {}", commas(values)))
}

/// Prints the parts of one function.
#[derive(Clone, Copy)]
pub struct Printer<'a> {
    pub module: &'a Module,
    pub body: &'a Body,
}

impl<'a> Printer<'a> {
    pub fn reg(self, reg: RegId) -> impl Display {
        let declarations = &self.body.declarations;
        let declaration = &declarations[declarations.partition_point(|next| next.first <= reg) - 1];
        show(move |f| match declaration.count {
            Some(_) => write!(f, "{}{}", declaration.name, reg.0 - declaration.first.0),
            None => f.write_str(&declaration.name),
        })
    }

    pub fn symbol(self, symbol: Symbol) -> &'a str {
        match symbol {
            Symbol::Own(id) => &self.body.variable(id).name,
            _ => self.module.symbol_name(symbol),
        }
    }

    /// Every `.reg` declaration, but for those in the signature.
    pub fn registers(self) -> impl Display {
        show(move |f| {
            for declaration in &self.body.declarations[self.body.in_register.len()..] {
                match declaration.count {
                    Some(0) => {}
                    Some(count) => {
                        writeln!(
                            f,
                            "\t.reg .{} {}<{count}>;",
                            self.body.reg_type(declaration.first),
                            declaration.name
                        )?;
                    }
                    None => writeln!(f, "\t.reg .{} {};", self.body.reg_type(declaration.first), declaration.name)?,
                }
            }
            Ok(())
        })
    }

    pub fn operand<'o>(self, operand: &'o Operand) -> impl Display + use<'a, 'o> {
        show(move |f| self.write_operand(f, operand))
    }

    fn write_operand(self, f: &mut Formatter<'_>, operand: &Operand) -> fmt::Result {
        let list = |f: &mut Formatter<'_>, open, all: &[Operand], close| {
            write!(f, "{open}{}{close}", commas(all.iter().map(|operand| self.operand(operand))))
        };
        match operand {
            Operand::Reg(reg) => self.reg(*reg).fmt(f),
            Operand::Not(reg) => write!(f, "!{}", self.reg(*reg)),
            Operand::Negated(inner) => write!(f, "-{}", self.operand(inner)),
            Operand::Selected(reg, part) => write!(f, "{}.{part}", self.reg(*reg)),
            Operand::RegPlus(reg, offset) => write!(f, "{}+{offset}", self.reg(*reg)),
            Operand::Int(value) => write!(f, "{value}"),
            Operand::F32(bits) => write!(f, "0f{bits:08X}"),
            Operand::F64(bits) => write!(f, "0d{bits:016X}"),
            Operand::Special(name) => f.write_str(name),
            Operand::Symbol(symbol, 0) => f.write_str(self.symbol(*symbol)),
            Operand::Symbol(symbol, offset) => write!(f, "{}+{offset}", self.symbol(*symbol)),
            Operand::Label(label) => f.write_str(&self.body.labels[label.index()].name),
            Operand::Address(base, 0) => write!(f, "[{}]", self.operand(base)),
            Operand::Address(base, offset) => write!(f, "[{}+{offset}]", self.operand(base)),
            Operand::Indexed(all) => list(f, '[', all, ']'),
            Operand::Vector(all) => list(f, '{', all, '}'),
            Operand::List(all) => list(f, '(', all, ')'),
            Operand::Pair(both) => write!(f, "{}|{}", self.operand(&both[0]), self.operand(&both[1])),
            Operand::Sink => f.write_char('_'),
        }
    }

    /// `@p `, `@!p ` or nothing.
    pub fn guard(self, instruction: &Instruction) -> impl Display + use<'a> {
        let guard = instruction.guard;
        show(move |f| match guard {
            Some(guard) => write!(f, "@{}{} ", if guard.negated { "!" } else { "" }, self.reg(guard.predicate)),
            None => Ok(()),
        })
    }

    pub fn instruction<'i>(self, instruction: &'i Instruction) -> impl Display + use<'a, 'i> {
        let operands = commas(instruction.operands.iter().map(move |operand| self.operand(operand)));
        show(move |f| write!(f, "{}{} {operands};", self.guard(instruction), instruction.mnemonic.text))
    }

    pub fn statement(self, statement: &'a Statement) -> impl Display {
        show(move |f| match statement {
            Statement::Instruction(id) => write!(f, "\t{}", self.instruction(self.body.instruction(*id))),
            Statement::Declare(id) => write!(f, "\t{};", declaration(self.body.variable(*id))),
            Statement::Hint(text) => write!(f, "\t{text}"),
            Statement::Open => f.write_str("\t{"),
            Statement::Close => f.write_str("\t}"),
            Statement::Label(id) => {
                let label = &self.body.labels[id.index()];
                match &label.meaning {
                    LabelMeaning::Code(_) => write!(f, "{}:", label.name),
                    LabelMeaning::CallDescription(text) => write!(f, "{}: {text}", label.name),
                    LabelMeaning::BranchTargets(all) => {
                        let names = all.iter().map(|target| &self.body.labels[target.index()].name);
                        write!(f, "{}: .branchtargets {};", label.name, commas(names))
                    }
                }
            }
        })
    }

    /// The `.loc` lines that lead to `loc`, outermost first.
    fn locs(self, loc: LocId) -> String {
        let chain = std::iter::successors(Some(&self.body.locs[loc.index()]), |loc| {
            loc.inlined.as_ref().map(|(_, caller)| &self.body.locs[caller.index()])
        });
        let (mut text, mut caller) = (String::new(), String::new());
        for loc in chain.collect::<Vec<_>>().into_iter().rev() {
            let position = format!("{} {} {}", loc.file, loc.line, loc.column);
            text += &match &loc.inlined {
                Some((name, _)) => format!("\t.loc {position}, function_name {name}, inlined_at {caller}\n"),
                None => format!("\t.loc {position}\n"),
            };
            caller = position;
        }
        text
    }
}

impl Module {
    /// The name of a function or module-scope variable.
    pub fn symbol_name(&self, symbol: Symbol) -> &str {
        match symbol {
            Symbol::Global(id) => &self.global(id).name,
            Symbol::Function(id) => &self.function(id).name,
            Symbol::Own(_) => "",
        }
    }

    /// The address in an initializer, as PTX spells it.
    pub fn relocation_text(&self, relocation: &Relocation) -> String {
        let name = self.symbol_name(relocation.symbol);
        let base = if relocation.generic { format!("generic({name})") } else { name.to_owned() };
        if relocation.addend == 0 { base } else { format!("{base}+{}", relocation.addend) }
    }

    /// The whole module. Line information and sections are kept for a module of one unit.
    pub fn to_text(&self) -> Result<String, ParseError> {
        let Some(unit) = self.units.iter().max_by_key(|unit| unit.version) else { return Ok(String::new()) };
        let (major, minor) = unit.version;
        let mut text = format!(".version {major}.{minor}\n.target {}\n.address_size 64\n", commas(&unit.target));
        for function in self.functions.iter().filter(|function| !function.is_kernel) {
            text += &format!("{} {};\n", signature(function, &[], &[]), directives(function));
        }
        for global in (0..self.globals.len() as u32).map(|index| self.global(GlobalId(index))) {
            text += &format!("{}{};\n", declaration(global), initializer(global, |r| self.relocation_text(r)));
        }
        for (id, function) in (0..).map(FunctionId).zip(&self.functions).filter(|(_, function)| function.is_defined()) {
            let printer = Printer { module: self, body: self.body(id)? };
            text += &format!("{} {}\n{{\n{}", signature(function, &[], &[]), directives(function), printer.registers());
            let mut current = None;
            for statement in &printer.body.statements {
                if let (Statement::Instruction(id), 1) = (statement, self.units.len()) {
                    let loc = printer.body.instruction(*id).loc;
                    text.extend(loc.filter(|_| std::mem::replace(&mut current, loc) != loc).map(|l| printer.locs(l)));
                }
                text += &format!("{}\n", printer.statement(statement));
            }
            text += "}\n";
        }
        if self.units.len() == 1 {
            let mut files: Vec<_> = unit.files.iter().collect();
            files.sort();
            for (index, path) in files {
                text += &format!(".file {index} \"{}\"\n", path.replace('\\', "\\\\").replace('"', "\\\""));
            }
            for (name, range) in &unit.sections {
                text += &format!(".section {name} {{{}}}\n", &unit.text[range.clone()]);
            }
        }
        Ok(text)
    }
}

fn directives(function: &Function) -> String {
    function.directives.iter().map(|own| directive(own).to_string()).collect::<Vec<_>>().join(" ")
}
