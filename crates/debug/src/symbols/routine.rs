//! One function of the PTX as the source has it: for each instruction its line, inlined calls and scope.
//!
//! Debug builds describe inlined calls in DWARF, and optimised ones in their `.loc` directives.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use ptx::{Body, FunctionId, InstId, LabelMeaning, Module, SourceFrame};
use report::names;
use report::present::is_library;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Declaration;
use super::dwarf::{Dwarf, EntryId};

pub struct Routine {
    pub dwarf: Rc<Dwarf>,
    /// Its own comes first. Empty without DWARF.
    pub(super) scopes: Vec<Scope>,
    /// For each instruction, outermost first.
    pub sites: Vec<Rc<[Site]>>,
    /// Whether an instruction is the code of a line, and not part of the prologue or made up by the compiler.
    pub is_statement: Vec<bool>,
    labels: FxHashMap<String, u32>,
}

pub(super) struct Scope {
    pub entry: EntryId,
    pub parent: Option<usize>,
    instructions: Range<u32>,
    variables: OnceCell<Vec<Declaration>>,
}

impl Scope {
    fn new(entry: EntryId, parent: Option<usize>, instructions: Range<u32>) -> Scope {
        Scope { entry, parent, instructions, variables: OnceCell::new() }
    }

    /// In the order of the source.
    pub fn variables(&self, dwarf: &Rc<Dwarf>) -> &[Declaration] {
        self.variables.get_or_init(|| {
            let mut own = dwarf.children(self.entry).to_vec();
            own.sort_by_key(|&entry| dwarf.number(entry, gimli::DW_AT_decl_line));
            own.into_iter().filter_map(|entry| Declaration::new(dwarf, entry)).collect()
        })
    }
}

/// A place in the function itself, or in one that was inlined into it.
#[derive(Clone, Debug)]
pub struct Site {
    /// With namespaces and template arguments, and without parameters.
    pub function: Rc<str>,
    pub symbol: Rc<str>,
    pub file: Option<Rc<str>>,
    pub line: u32,
    /// It has a line, which is not in the toolkit or another library.
    pub is_users: bool,
    /// Tells apart the calls that were inlined into one function.
    pub instance: u64,
    /// The innermost.
    pub(super) scope: Option<usize>,
}

impl Routine {
    pub fn new(module: &Module, function: FunctionId, body: &Body, dwarf: Rc<Dwarf>) -> Routine {
        let labels = body.labels.iter().filter_map(|label| match label.meaning {
            LabelMeaning::Code(at) => Some((written_name(&label.name).to_owned(), at.0)),
            _ => None,
        });
        let (labels, is_statement) = (labels.collect(), statements(body));
        let mut routine = Routine { dwarf, scopes: Vec::new(), sites: Vec::new(), is_statement, labels };
        if let Some(&entry) = routine.labels.keys().find_map(|label| routine.dwarf.subprograms.get(label)) {
            routine.add_scopes(entry, 0..body.instructions.len() as u32);
        }
        let mut innermost = vec![None; body.instructions.len()];
        for (index, scope) in routine.scopes.iter().enumerate() {
            scope.instructions.clone().for_each(|at| innermost[at as usize] = Some(index));
        }
        let (mut known, mut files) = (FxHashMap::default(), FxHashMap::default());
        for ((at, instruction), scope) in body.numbered().zip(innermost) {
            let build = || routine.sites_at(module, function, at, scope, &mut files);
            let sites = known.entry((instruction.loc, scope)).or_insert_with(build).clone();
            routine.sites.push(sites);
        }
        routine
    }

    pub fn label(&self, name: &str) -> Option<u32> {
        self.labels.get(name).copied()
    }

    /// The entry of the function that a site is in.
    pub fn subprogram(&self, site: &Site) -> Option<EntryId> {
        self.enclosing(site).last().map(|scope| scope.entry)
    }

    /// The scopes around a site, from the innermost to its function's.
    pub(super) fn enclosing(&self, site: &Site) -> impl Iterator<Item = &Scope> {
        let outer = |&scope: &usize| self.scopes[scope].parent.filter(|_| !self.is_call(scope));
        std::iter::successors(site.scope, outer).map(|scope| &self.scopes[scope])
    }

    fn is_call(&self, scope: usize) -> bool {
        self.dwarf.tag(self.scopes[scope].entry) != gimli::DW_TAG_lexical_block
    }

    /// Each comes after its parent.
    fn add_scopes(&mut self, entry: EntryId, instructions: Range<u32>) {
        let mut pending = vec![Scope::new(entry, None, instructions)];
        while let Some(scope) = pending.pop() {
            for &entry in self.dwarf.children(scope.entry).iter().rev() {
                let bound = |name| self.label(self.dwarf.text(entry, name)?);
                if let (gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine, Some(low), Some(high)) =
                    (self.dwarf.tag(entry), bound(gimli::DW_AT_low_pc), bound(gimli::DW_AT_high_pc))
                {
                    pending.push(Scope::new(entry, Some(self.scopes.len()), low..high));
                }
            }
            self.scopes.push(scope);
        }
    }

    /// `files` remembers which are the user's.
    fn sites_at(
        &self,
        module: &Module,
        function: FunctionId,
        at: InstId,
        innermost: Option<usize>,
        files: &mut FxHashMap<String, bool>,
    ) -> Rc<[Site]> {
        let mut frames: Vec<_> = module.source_frames(function, at).into_iter().map(|frame| (frame, None)).collect();
        let calls = self.calls(innermost);
        if calls.len() >= frames.len() {
            let (mut place, unit) = (frames[0].0.clone(), &module.units[module.function(function).unit]);
            frames.clear();
            for (scope, entry) in calls {
                let number = |name| self.dwarf.number(entry, name).unwrap_or(0) as u32;
                let (file, line) =
                    (unit.files.get(&number(gimli::DW_AT_call_file)).cloned(), number(gimli::DW_AT_call_line));
                let own = std::mem::replace(
                    &mut place,
                    SourceFrame { function: String::new(), file, line, column: entry as u32 },
                );
                let symbol = [gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_linkage_name, gimli::DW_AT_name];
                let symbol = symbol.into_iter().find_map(|name| self.dwarf.text(entry, name)).unwrap_or_default();
                frames.push((SourceFrame { function: symbol.to_owned(), ..own }, Some((scope, entry))));
            }
        } else if let Some((_, outermost)) = frames.last_mut() {
            *outermost = calls.last().copied();
        }
        let mut path = 0;
        let site = |(frame, call): (SourceFrame, Option<(usize, EntryId)>)| {
            let instance = FxBuildHasher.hash_one((path, &frame.function));
            path = FxBuildHasher.hash_one((instance, frame.line, frame.column));
            let is_users = |file: &String| *files.entry(file.clone()).or_insert_with(|| !is_library(file));
            let declared = call.filter(|_| self.dwarf.is_numbas).map(|(_, entry)| self.dwarf.name(entry));
            Site {
                function: declared.unwrap_or_else(|| bare_name(&frame.function)).into(),
                symbol: frame.function.into(),
                is_users: frame.file.as_ref().is_some_and(is_users),
                file: frame.file.map(Rc::from),
                line: frame.line,
                instance,
                scope: call.map(|(scope, _)| scope),
            }
        };
        frames.into_iter().rev().map(site).collect()
    }

    /// For each call that a scope is in, innermost first: the innermost scope within it, and the call's own entry.
    fn calls(&self, innermost: Option<usize>) -> Vec<(usize, EntryId)> {
        let (mut calls, mut first) = (Vec::new(), None);
        for scope in std::iter::successors(innermost, |&scope| self.scopes[scope].parent) {
            first.get_or_insert(scope);
            calls.extend(first.take_if(|_| self.is_call(scope)).map(|first| (first, self.scopes[scope].entry)));
        }
        calls
    }
}

/// A name from an inner scope of the PTX has a suffix that makes it unique.
pub fn written_name(name: &str) -> &str {
    let is_suffix = |text: &str| text.strip_suffix('_').is_some_and(|number| number.parse::<u32>().is_ok());
    name.rsplit_once('$').filter(|(_, suffix)| is_suffix(suffix)).map_or(name, |(written, _)| written)
}

/// A prologue has the line of the function's header, and no column.
fn statements(body: &Body) -> Vec<bool> {
    let places: Vec<_> = body.instructions.iter().map(|own| own.loc.map(|loc| &body.locs[loc.index()])).collect();
    let header = places.iter().flatten().next().filter(|loc| loc.column == 0);
    let prologue =
        places.iter().position(|loc| loc.is_some_and(|loc| loc.line != 0 && Some(&loc) != header)).unwrap_or(0);
    places.iter().enumerate().map(|(at, loc)| at >= prologue && loc.is_some_and(|loc| loc.line != 0)).collect()
}

fn bare_name(symbol: &str) -> String {
    let mut name = names::shorten(symbol);
    while let Some((start, length)) = name.find("[abi:").and_then(|start| Some((start, name[start..].find(']')?))) {
        name.replace_range(start..=start + length, "");
    }
    let mut depth = 0;
    let opening = name.trim_end_matches(" const").char_indices().rev().find(|&(_, letter)| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth <= 0
    });
    name.truncate(opening.filter(|&(_, letter)| letter == '(').map_or(name.len(), |(at, _)| at));
    name
}
