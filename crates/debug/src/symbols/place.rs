//! From a place in the source to the instructions at which a breakpoint stops.

use std::cell::LazyCell;
use std::fmt;
use std::path::Path;

use ptx::cfg::Cfg;
use ptx::{FunctionId, InstId};
use report::names;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Routine, Site, Symbols};
use crate::wire::{Launch, Position};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Without a file, it is in that of the kernel.
    Line(Option<String>, u32),
    Function(String),
    AnyKernel,
}

#[derive(Clone, Debug)]
pub struct Location {
    pub at: Position,
    pub site: Site,
    /// How many inlined calls begin at the same instruction.
    pub inlined: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Place::Line(Some(file), line) => write!(f, "{file}:{line}"),
            Place::Line(None, line) => write!(f, "line {line}"),
            Place::Function(name) => f.write_str(name),
            Place::AnyKernel => f.write_str("the start of a kernel"),
        }
    }
}

impl Symbols {
    /// Among the functions that a launch can run.
    pub fn locate(&self, place: &Place, launch: &Launch) -> Vec<Location> {
        let everywhere = |is_wanted: &dyn Fn(&Site) -> bool, is_line| {
            launch
                .functions
                .iter()
                .flat_map(|&function| self.entries(FunctionId(function), is_wanted, is_line))
                .collect()
        };
        let kernel = self.routine(FunctionId(launch.kernel));
        let own = kernel.sites.first().map(|sites| &sites[0]);
        match place {
            Place::AnyKernel => everywhere(&|site| own.is_some_and(|own| own.symbol == site.symbol), false),
            Place::Function(name) => everywhere(&|site| is_called(site, name), false),
            Place::Line(file, line) => {
                let Some(file) = file.as_deref().or_else(|| own?.file.as_deref()) else { return Vec::new() };
                let files: Vec<&str> = self.files().filter(|own| is_same_file(own, file)).collect();
                let is_in_file = |site: &Site| site.file.as_deref().is_some_and(|own| files.contains(&own));
                let lines = launch
                    .functions
                    .iter()
                    .filter_map(|&id| next_line(&self.routine(FunctionId(id)), &is_in_file, *line));
                lines.min().map_or(Vec::new(), |line| everywhere(&|site| site.line == line && is_in_file(site), true))
            }
        }
    }

    /// The first instruction of the wanted sites on each path through a function, for each inlined call apart.
    /// Optimised code spreads a line out and unrolls it, so there a line is entered anew after each branch.
    fn entries(&self, function: FunctionId, is_wanted: &dyn Fn(&Site) -> bool, is_line: bool) -> Vec<Location> {
        let (routine, Ok(body)) = (self.routine(function), self.module.body(function)) else { return Vec::new() };
        let has_lines = routine.is_statement.contains(&true);
        let mut instances: FxHashMap<u64, FxHashMap<usize, usize>> = FxHashMap::default();
        for (at, sites) in routine.sites.iter().enumerate().filter(|&(at, _)| routine.is_statement[at] || !has_lines) {
            if let Some(level) = sites.iter().position(is_wanted) {
                instances.entry(sites[level].instance).or_default().insert(at, level);
            }
        }
        let (mut found, repeats) = (Vec::new(), is_line && routine.scopes.is_empty());
        let cfg = LazyCell::new(|| Cfg::new(body));
        for levels in instances.values() {
            let (mut seen, mut pending) = (FxHashSet::default(), vec![(0, false)]);
            while let Some((index, is_inside)) = pending.pop() {
                let block = &cfg.blocks[index];
                let first = block.instructions.clone().find(|at| levels.contains_key(at));
                if let Some(at) = first.filter(|&at| !is_inside || at != block.instructions.start) {
                    let (sites, level) = (&routine.sites[at], levels[&at]);
                    let at = Position::of(function, InstId(at as u32));
                    found.push(Location { at, site: sites[level].clone(), inlined: sites.len() - 1 - level });
                }
                if first.is_none() || repeats {
                    let ends_inside = levels.contains_key(&block.instructions.end.wrapping_sub(1));
                    let next = block.successors.iter().map(|&next| (next, ends_inside && next > index));
                    pending.extend(next.filter(|&next| seen.insert(next)));
                }
            }
        }
        found.sort_by_key(|location| location.at.instruction);
        found.dedup_by_key(|location| location.at.instruction);
        found
    }
}

/// The first line from `line` on that has code, in a function or inlined call that begins no later.
fn next_line(routine: &Routine, is_in_file: &dyn Fn(&Site) -> bool, line: u32) -> Option<u32> {
    let sites = || {
        routine.sites.iter().zip(&routine.is_statement).flat_map(|(all, &is)| all.iter().map(move |site| (site, is)))
    };
    let earlier = sites().filter(|(site, _)| is_in_file(site) && routine.first_line(site) <= line);
    let begun: FxHashSet<u64> = earlier.map(|(site, _)| site.instance).collect();
    let later = sites().filter(|&(site, is_statement)| is_statement && site.line >= line && is_in_file(site));
    later.filter(|(site, _)| begun.contains(&site.instance)).map(|(site, _)| site.line).min()
}

impl Routine {
    /// The line of the site's function's header, or else its own.
    pub fn first_line(&self, site: &Site) -> u32 {
        let declared = self.subprogram(site).and_then(|entry| self.dwarf.number(entry, gimli::DW_AT_decl_line));
        declared.map_or(site.line, |line| site.line.min(line as u32))
    }
}

/// Namespaces, template arguments and parameters may be left out.
pub(super) fn is_called(site: &Site, name: &str) -> bool {
    let squeezed = |text: &str| text.replace(' ', "").replace("::", ".");
    let (name, own) = (squeezed(name), &*site.function);
    let ends_with =
        |own: &str| squeezed(own).strip_suffix(&name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    *site.symbol == name
        || ends_with(own)
        || own.contains('<') && ends_with(&names::qualified(own))
        || name.contains('(') && ends_with(&names::demangle(&site.symbol))
}

/// The user may give only the last parts of a path.
pub fn is_same_file(known: &str, given: &str) -> bool {
    let real = |path: &str| std::fs::canonicalize(path).ok();
    Path::new(known).ends_with(given) || real(known).is_some_and(|known| Some(known) == real(given))
}
