//! What names mean inside a function. Scopes nest, and a label may be used before it is placed.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Body, Label, LabelId, LabelMeaning, RegDeclaration, RegId, Type, VarId};

const LISTED_RANGES: usize = 16;
const MOST_DIGITS: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Binding {
    Reg(RegId),
    /// `.reg .v4 .f32 name`: consecutive registers.
    Vector(RegId, u32),
    Variable(VarId),
}

#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<&'a str, Binding>,
    /// `name<count>`. The first few are in a list, since compilers declare no more, and that is the fastest to search.
    ranges: Vec<(&'a str, RegId, u32)>,
    more_ranges: FxHashMap<&'a str, (RegId, u32)>,
    labels: FxHashMap<&'a str, LabelId>,
    /// Labels that were used here and not yet placed, with the position of their first use.
    wanted: Vec<(&'a str, LabelId, usize)>,
}

#[derive(Default)]
pub(super) struct Scopes<'a> {
    outermost: Scope<'a>,
    inner: Vec<Scope<'a>>,
    taken: FxHashSet<&'a str>,
    /// For each use of a label, the label that it turned out to mean.
    pub uses: Vec<LabelId>,
}

impl<'a> Scopes<'a> {
    fn current(&mut self) -> &mut Scope<'a> {
        self.inner.last_mut().unwrap_or(&mut self.outermost)
    }

    pub fn open(&mut self) {
        self.inner.push(Scope::default());
    }

    /// Leaves a scope; the uses of labels that it does not place move outwards.
    pub fn close(&mut self) {
        let Some(mut scope) = self.inner.pop() else { return };
        scope.resolve(&mut self.uses);
        self.current().wanted.append(&mut scope.wanted);
    }

    /// Fails with a name that was never declared, and where it was used.
    pub fn finish(&mut self) -> Result<(), (&'a str, usize)> {
        self.outermost.resolve(&mut self.uses);
        self.outermost.wanted.first().map_or(Ok(()), |&(name, _, position)| Err((name, position)))
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding) {
        self.current().names.insert(name, binding);
    }

    /// Declares `name`, or `name<count>`, and returns the first register.
    pub fn declare_registers(&mut self, body: &mut Body, name: &'a str, ty: Type, count: Option<u32>) -> RegId {
        let first = RegId(body.registers.len() as u32);
        let is_unique = self.inner.is_empty() && self.taken.insert(name);
        let unique = if is_unique { name.to_owned() } else { format!("{name}${}_", first.0) };
        body.declarations.push(RegDeclaration { name: unique, first, count });
        body.registers.extend(std::iter::repeat_n(ty, count.unwrap_or(1) as usize));
        match count {
            Some(count) if self.current().ranges.len() < LISTED_RANGES => {
                self.current().ranges.push((name, first, count))
            }
            Some(count) => _ = self.current().more_ranges.entry(name).or_insert((first, count)),
            None => self.bind(name, Binding::Reg(first)),
        }
        first
    }

    pub fn place_label(&mut self, body: &mut Body, name: &'a str, meaning: LabelMeaning) -> LabelId {
        let id = LabelId(body.labels.len() as u32);
        let suffix = if self.inner.is_empty() { String::new() } else { format!("${}_", id.0) };
        let unique = format!("{}{suffix}", name.strip_suffix(&suffix).unwrap_or(name));
        body.labels.push(Label { name: unique, meaning });
        self.current().labels.insert(name, id);
        id
    }

    /// A stand-in that indexes `uses`.
    pub fn use_label(&mut self, name: &'a str, position: usize) -> LabelId {
        let id = LabelId(self.uses.len() as u32);
        self.uses.push(id);
        self.current().wanted.push((name, id, position));
        id
    }

    pub fn lookup(&self, name: &str) -> Option<Binding> {
        let inner =
            self.inner.iter().rev().find_map(|scope| scope.names.get(name).copied().or_else(|| scope.in_range(name)));
        inner.or_else(|| self.outermost.in_range(name)).or_else(|| self.outermost.names.get(name).copied())
    }
}

impl Scope<'_> {
    fn in_range(&self, name: &str) -> Option<Binding> {
        let member = |(prefix, first, count): (&str, RegId, u32)| {
            let index: u32 = name.strip_prefix(prefix)?.parse().ok()?;
            (index < count).then(|| Binding::Reg(RegId(first.0 + index)))
        };
        let hashed = |digits: usize| {
            let (prefix, &(first, count)) =
                self.more_ranges.get_key_value(name.get(..name.len().checked_sub(digits)?)?)?;
            member((prefix, first, count))
        };
        let listed = self.ranges.iter().copied().find_map(member);
        if self.more_ranges.is_empty() { listed } else { listed.or_else(|| (1..=MOST_DIGITS).find_map(hashed)) }
    }

    fn resolve(&mut self, uses: &mut [LabelId]) {
        self.wanted.retain(|(name, id, _)| self.labels.get(name).map(|&label| uses[id.index()] = label).is_none());
    }
}
