//! Finds which values are pointers, and then where each comes from. Both passes ignore control flow: a register's
//! answer covers all its definitions, which loses little because compilers reuse a register only to join paths.

use ptx::RegId;

use crate::Origin;
use crate::flow::{Definition, Flow, Node, Rule};

/// How likely an integer is to be the distance between two objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    #[default]
    None,
    /// It is made from a 64-bit argument of the kernel. The host knows no shared or local address.
    Argument,
    /// It is made from 64 bits out of memory or from a call.
    Memory,
    /// It is made from addresses.
    Addresses,
}

/// What a value can be. Facts only ever get added.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Class {
    pointer: bool,
    number: bool,
    /// Applies when the value is used as a number.
    doubt: Doubt,
}

impl Class {
    const POINTER: Class = Class { pointer: true, number: false, doubt: Doubt::Addresses };

    fn number(doubt: Doubt) -> Class {
        Class { pointer: false, number: true, doubt }
    }

    fn either(doubt: Doubt) -> Class {
        Class { pointer: true, number: true, doubt }
    }

    fn join(self, other: Class) -> Class {
        let doubt = self.doubt.max(other.doubt);
        Class { pointer: self.pointer | other.pointer, number: self.number | other.number, doubt }
    }

    fn is_surely_pointer(self) -> bool {
        self.pointer && !self.number
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Source {
    #[default]
    Unset,
    Fixed(Origin),
    /// The node needs a tag of its own.
    Varies,
}

/// How a definition gets its origin.
#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    Fixed(Origin),
    Lookup(RegId),
    Handed,
    Copy(Node),
    Select(RegId, Node, Node),
    Either(Node, Node),
}

pub struct Solved<'a> {
    pub flow: Flow<'a>,
    pub sources: Vec<Source>,
    /// The most doubtful addend that went into each pointer.
    pub looseness: Vec<Doubt>,
    classes: Vec<Class>,
}

pub fn solve(flow: Flow) -> Solved {
    let classes = classify(&flow);
    let (sources, looseness) = (vec![Source::Unset; flow.nodes], vec![Doubt::None; flow.nodes]);
    let mut solved = Solved { sources, looseness, classes, flow };
    solved.settle_numbers();
    let pointers: Vec<usize> = {
        let definitions = &solved.flow.definitions;
        (0..definitions.len()).filter(|&index| solved.classes[definitions[index].target].pointer).collect()
    };
    while pointers.iter().fold(false, |changed, &index| solved.update(index) | changed) {}
    solved
}

fn classify(flow: &Flow) -> Vec<Class> {
    let mut classes = vec![Class::number(Doubt::None); flow.nodes];
    flow.definitions.iter().for_each(|definition| classes[definition.target] = Class::default());
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for definition in &flow.definitions {
            let class = class_of(&definition.rule, &classes).join(classes[definition.target]);
            changed |= std::mem::replace(&mut classes[definition.target], class) != class;
        }
    }
    classes
}

fn class_of(rule: &Rule, classes: &[Class]) -> Class {
    match *rule {
        Rule::Number(ref inputs) => Class::number(inputs.iter().map(|&n| classes[n].doubt).max().unwrap_or_default()),
        Rule::Zero => Class::number(Doubt::None),
        Rule::UpperHalf => Class::number(Doubt::Memory),
        Rule::Address(_) | Rule::Convert(_) => Class::POINTER,
        Rule::Argument(_) => Class::either(Doubt::Argument),
        Rule::Arrives | Rule::Handed => Class::either(Doubt::Memory),
        Rule::Move(node) => classes[node],
        Rule::Pass(reg) => classes[reg.index()],
        Rule::Truncate(node) => match classes[node] {
            Class { number: true, doubt: Doubt::Addresses, .. } => Class::number(Doubt::Addresses),
            Class { number: true, .. } => Class::number(Doubt::None),
            pointer => pointer,
        },
        Rule::Add(a, b) => Class { number: classes[a].number & classes[b].number, ..classes[a].join(classes[b]) },
        Rule::Subtract(a, b) => {
            let (a, b) = (classes[a], classes[b]);
            let doubt = if a.pointer && b.pointer { Doubt::Addresses } else { a.doubt.max(b.doubt) };
            Class { pointer: a.pointer & b.number, number: a.number | b.pointer, doubt }
        }
        Rule::Select(_, a, b) => classes[a].join(classes[b]),
    }
}

impl Solved<'_> {
    /// A value that is no pointer has no origin, unless it is nothing but zero.
    fn settle_numbers(&mut self) {
        let (null, unknown) = (Source::Fixed(Origin::Null), Source::Fixed(Origin::Unknown));
        for Definition { target, rule, .. } in
            self.flow.definitions.iter().filter(|own| !self.classes[own.target].pointer)
        {
            let is_zero = match *rule {
                Rule::Move(node) => self.sources[node] == null,
                Rule::Pass(reg) => self.sources[reg.index()] == null,
                _ => matches!(rule, Rule::Zero),
            };
            self.sources[*target] = if is_zero && self.sources[*target] != unknown { null } else { unknown };
        }
        let numbers = self.sources.iter_mut().zip(&self.classes).filter(|(_, class)| !class.pointer);
        numbers.filter(|(source, _)| **source == Source::Unset).for_each(|(source, _)| *source = unknown);
    }

    /// A definition's transfer, and the looseness that it gives.
    pub fn transfer(&self, definition: &Definition) -> (Transfer, Doubt) {
        let class = |node: Node| self.classes[node];
        let offset = |base: Node, addend: Node| (Transfer::Copy(base), self.looseness[base].max(class(addend).doubt));
        let lookup = |reg: RegId| match self.flow.body.reg_type(reg).size() {
            8 => (Transfer::Lookup(reg), Doubt::None),
            _ => (Transfer::Fixed(Origin::Unknown), Doubt::None),
        };
        match definition.rule {
            Rule::Number(_) | Rule::UpperHalf => (Transfer::Fixed(Origin::Unknown), Doubt::None),
            Rule::Zero => (Transfer::Fixed(Origin::Null), Doubt::None),
            Rule::Address(origin) => (Transfer::Fixed(origin), Doubt::None),
            Rule::Argument(offset) => (Transfer::Fixed(Origin::Argument(offset)), Doubt::None),
            Rule::Arrives => lookup(RegId(definition.target as u32)),
            Rule::Handed => (Transfer::Handed, Doubt::None),
            // Looseness does not cross calls, so a loose pointer arrives afresh on the other side.
            Rule::Pass(reg) if self.looseness[reg.index()] > Doubt::None => lookup(reg),
            Rule::Pass(reg) => (Transfer::Copy(reg.index()), Doubt::None),
            Rule::Move(node) | Rule::Convert(node) | Rule::Truncate(node) => {
                (Transfer::Copy(node), self.looseness[node])
            }
            Rule::Subtract(a, b) => offset(a, b),
            Rule::Add(a, b) if !class(b).pointer || class(a).is_surely_pointer() && class(b).number => offset(a, b),
            Rule::Add(a, b) if !class(a).pointer || class(b).is_surely_pointer() && class(a).number => offset(b, a),
            Rule::Add(a, b) => (Transfer::Either(a, b), offset(a, b).1.max(offset(b, a).1)),
            Rule::Select(p, a, b) => (Transfer::Select(p, a, b), self.looseness[a].max(self.looseness[b])),
        }
    }

    /// Folds one definition into its target, and says whether that changed.
    fn update(&mut self, index: usize) -> bool {
        let definition = &self.flow.definitions[index];
        let (transfer, looseness) = self.transfer(definition);
        let source = match transfer {
            Transfer::Fixed(origin) => Source::Fixed(origin),
            Transfer::Lookup(_) | Transfer::Handed | Transfer::Either(..) => Source::Varies,
            Transfer::Copy(node) => self.sources[node],
            Transfer::Select(_, a, b) => join(self.sources[a], self.sources[b]),
        };
        let target = definition.target;
        let old = (self.sources[target], self.looseness[target]);
        (self.sources[target], self.looseness[target]) = (join(old.0, source), old.1.max(looseness));
        old != (self.sources[target], self.looseness[target])
    }
}

fn join(a: Source, b: Source) -> Source {
    match (a, b) {
        (Source::Unset, other) | (other, Source::Unset) => other,
        _ if a == b => a,
        _ => Source::Varies,
    }
}
