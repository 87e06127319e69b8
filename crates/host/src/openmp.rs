//! What a session knows about a program that offloads with OpenMP. It shapes reports, and decides only what is a leak.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ptx::SourceFrame;
use report::{Finding, Frame, names};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Cause, Fault, Launch, Stack};

/// The compiler calls the runtime's entries that begin like this for each construct.
const ENTRY_PREFIX: &str = "__tgt_";

#[derive(Default)]
pub(crate) struct Offloading {
    /// Whether a launch has had the runtime's device code.
    pub is_used: bool,
    /// The line of each target region's directive, by the call that launches it. The host's line tables give that
    /// call no line, or that of the statement before.
    regions: FxHashMap<Frame, Frame>,
    /// By declaration: how often each globalized variable came from the heap, and the bytes.
    traffic: BTreeMap<Declaration, (u64, u64)>,
    /// The variables for which the heap has run out.
    exhausted: FxHashSet<Declaration>,
}

/// Where a variable is declared.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Declaration {
    pub file: String,
    pub line: u32,
}

/// The constructs that call CUDA.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Construct {
    Region,
    Update,
    Data,
}

impl Construct {
    /// The one that a host stack comes from.
    pub fn of(stack: &[Frame]) -> Option<Construct> {
        let entry = stack[..program_frame(stack)?].last()?.function.strip_prefix(ENTRY_PREFIX)?;
        Some(match entry {
            _ if entry.starts_with("target_data_update") => Construct::Update,
            _ if entry.starts_with("target_data") => Construct::Data,
            _ => Construct::Region,
        })
    }
}

fn is_runtime(frame: &Frame) -> bool {
    frame.binary.as_ref().and_then(|path| Path::new(path).file_name()?.to_str()).is_some_and(names::is_openmp_runtime)
}

/// The index of the first frame above the runtime's, if the stack begins in those.
fn program_frame(stack: &[Frame]) -> Option<usize> {
    stack.iter().position(|frame| !is_runtime(frame)).filter(|&index| index > 0)
}

impl Offloading {
    /// Gives the kernel's name, which for a target region says where that is.
    pub fn launching(&mut self, launch: &Launch, kernel: &Arc<str>, stack: Option<&Stack>) -> Arc<str> {
        let module = &launch.module.ptx;
        self.is_used |= module.is_openmp();
        let Some(region) = names::Region::of(kernel) else { return kernel.clone() };
        let first = module.body(launch.kernel).ok().and_then(|body| body.numbered().find(|(_, own)| own.loc.is_some()));
        let file = first.and_then(|(at, _)| module.source_frames(launch.kernel, at).pop()?.file);
        if let Some((file, call)) = file.as_ref().zip(stack.and_then(|stack| stack.get(program_frame(stack)?))) {
            let place = Frame { binary: call.binary.clone(), ..Frame::device(region.function, file, region.line, 0) };
            self.regions.insert(call.clone(), place);
        }
        region.title(file.as_deref()).into()
    }

    /// Leaves the runtime's frames out of a finding, and gives launches their lines.
    pub fn tidy(&self, finding: &mut Finding) {
        for stack in finding.stacks_mut().filter(|stack| program_frame(stack).is_some()) {
            stack.retain(|frame| !is_runtime(frame));
            self.regions.get(&stack[0]).inspect(|&place| stack[0] = place.clone());
        }
    }

    /// Takes note of a fault, and says whether it is to be reported. One finding covers all uses of a variable.
    pub fn sift(&mut self, fault: &Fault) -> bool {
        match &fault.cause {
            Cause::Globalized { size } => {
                let (count, bytes) = self.traffic.entry(Declaration::of(&fault.stack)).or_default();
                (*count, *bytes) = (*count + fault.count, bytes.saturating_add(size.saturating_mul(fault.count)));
                false
            }
            Cause::HeapExhausted(shortage) => {
                let variable = shortage.refusals.first().filter(|refusal| refusal.is_globalized);
                variable.is_none_or(|variable| self.exhausted.insert(Declaration::of(&variable.stack)))
            }
            _ => true,
        }
    }

    /// The variables that went through the heap without exhausting it, each with its count and bytes.
    pub fn traffic(&self) -> impl Iterator<Item = (&Declaration, &(u64, u64))> {
        self.traffic.iter().filter(|(variable, _)| !self.exhausted.contains(variable))
    }
}

impl Declaration {
    /// The runtime's own frames have no lines.
    pub fn of(stack: &[SourceFrame]) -> Declaration {
        let place = stack.iter().find_map(|frame| Some(Declaration { file: frame.file.clone()?, line: frame.line }));
        place.unwrap_or(Declaration { file: String::new(), line: 0 })
    }

    /// Line tables hold no names, so this reads the source.
    pub fn name(&self) -> Option<String> {
        let text = Path::new(&self.file).is_file().then(|| std::fs::read_to_string(&self.file))?.ok()?;
        declared_name(text.lines().nth(self.line.checked_sub(1)? as usize)?).map(str::to_owned)
    }
}

/// The name in a line that declares one variable and does nothing else.
fn declared_name(line: &str) -> Option<&str> {
    let code = line.split("//").next()?.trim();
    let mut depth = 0;
    for symbol in code.strip_suffix(';')?.chars() {
        match symbol {
            '(' | '[' | '{' | '<' => depth += 1,
            ')' | ']' | '}' | '>' => depth -= 1,
            ',' | ';' if depth <= 0 => return None,
            _ => {}
        }
    }
    let head = code[..code.find(['[', '=', ';', '(', '{'])?].trim_end();
    let (kind, name) = head.rsplit_once([' ', '\t', '*', '&'])?;
    let is_name = name.chars().all(|symbol| symbol.is_alphanumeric() || symbol == '_');
    (is_name && !name.is_empty() && kind.starts_with(char::is_alphabetic) && kind != "return").then_some(name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_lone_declaration_gives_a_name() {
        let named = ["  double a[N]; // why", "int *a = f(b, c);", "std::array<int, 4> a{1, 2};", "struct S a;"];
        assert_eq!(named.map(super::declared_name), [Some("a"); 4]);
        let others =
            ["int a[2], b[2];", "void f(int a) {", "#pragma omp parallel", "a = 1;", "a += 1;", "return f(a);"];
        assert_eq!(others.map(super::declared_name), [None; 6]);
    }
}
