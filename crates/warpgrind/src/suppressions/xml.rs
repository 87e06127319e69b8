//! compute-sanitizer's suppressions: records of its XML output, whose strings may be regular expressions.
//!
//! A record describes one thread at one machine instruction, under a stack that runs through NVIDIA's libraries. A
//! finding stands for all threads at a source line, and its stacks hold only the program's frames. So threads,
//! addresses, sizes and NVIDIA's frames are not compared, and frames need only come in the same order.

use std::cell::OnceCell;

use regex_lite::Regex;
use report::{Kind, Role, names};
use roxmltree::{Document, Node, ParsingOptions};

use super::subject::{Call, Subject, api_call};
use super::{Condition, Origin, Suppression};
use crate::failure::Failure;
use crate::pattern;
use crate::text_file::TextFile;

const ROOT: &str = "ComputeSanitizerOutput";
const MOST_NODES: u32 = 1 << 20;
const CURE: &str = "the file must be well-formed XML without a DOCTYPE, as `compute-sanitizer --xml --save` writes it";
/// Parts of the names of the functions and libraries that our stacks leave out.
const HIDDEN_FUNCTIONS: [&str; 4] = ["libcudart", "__cuda", "__device_stub", "__libc_start"];
const HIDDEN_MODULES: [&str; 5] = ["libcuda.", r"libcuda\.", "libcudart", "libc.so", "libsanitizer"];
const LAUNCHES: [&str; 4] = ["cudaLaunchKernel", "cudaLaunchKernelExC", "cuLaunchKernel", "cuLaunchKernelEx"];

pub(super) struct Record {
    sort: Sort,
    api: Option<Text>,
    error: Option<Text>,
    result: Option<u32>,
    /// Only compared if none of those three is there, since it repeats them.
    text: Option<Text>,
    place: Option<Place>,
    source: Option<Access>,
    destinations: Vec<Access>,
    device_stack: Vec<Place>,
    host_stack: Vec<Place>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Call,
    UndefinedLoad,
    UndefinedCopy,
    Race,
    Access,
    Leak,
    Unknown,
}

struct Access {
    reads: Option<bool>,
    place: Option<Place>,
}

struct Place {
    function: Option<Text>,
    path: Option<Text>,
    module: Option<Text>,
    line: Option<u32>,
}

/// Stands for itself, and for what it matches whole as a regular expression.
struct Text(String, OnceCell<Option<Regex>>);

pub(super) fn read(file: &TextFile) -> Result<Vec<Suppression>, Failure> {
    let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    // A declaration must come first, but people paste theirs after blank lines.
    let text = file.text.trim_start();
    let skipped = file.text.len() - text.len();
    let document = Document::parse_with_options(text, options).map_err(|error| {
        file.complain_of_line(file.line_of(skipped) - 1 + error.pos().row as usize, &error.to_string(), CURE)
    })?;
    let root = document.root_element();
    if !root.has_tag_name(ROOT) {
        return Err(file.complain(
            skipped + root.range().start,
            format!("the outermost element is not `{ROOT}`"),
            CURE,
        ));
    }
    let suppression = |node: Node| {
        let start = skipped + node.range().start;
        let record = Record::read(node).map_err(|problem| file.complain(start, problem, "correct the record"))?;
        let origin = Origin::new(file, start, &reason(node, record.sort));
        Ok(Suppression { origin, kinds: Some(record.sort.kinds()), condition: Condition::Record(Box::new(record)) })
    };
    children(root, "record").map(suppression).collect()
}

/// The comment above the record, if it has one.
fn reason(record: Node, sort: Sort) -> String {
    let kind = value(record, "kind").unwrap_or_default();
    let comment = record.prev_siblings().skip(1).find(|node| !node.is_text()).filter(Node::is_comment);
    match comment.and_then(|comment| comment.text()) {
        _ if sort == Sort::Unknown => format!("warpgrind has no finding like a record of the kind `{kind}`"),
        Some(comment) => comment.to_owned(),
        None => format!("a record of the kind `{kind}`"),
    }
}

fn children<'a, 'i>(parent: Node<'a, 'i>, name: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    parent.children().filter(move |child| child.has_tag_name(name))
}

fn value(parent: Node, name: &'static str) -> Option<String> {
    let pieces = children(parent, name).next()?.children().filter(Node::is_text).filter_map(|piece| piece.text());
    Some(pieces.collect::<String>().trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(parent: Node, name: &'static str) -> Result<Option<u32>, String> {
    value(parent, name).map(|text| text.parse().map_err(|_| format!("its `{name}` is not a number"))).transpose()
}

impl Record {
    fn read(record: Node) -> Result<Self, String> {
        let sort = match value(record, "kind").ok_or("this record has no `kind`")?.to_lowercase().as_str() {
            "api" => Sort::Call,
            "initcheck" => Sort::UndefinedLoad,
            "initcheckapierror" => Sort::UndefinedCopy,
            "analysis" => Sort::Race,
            "precise" => Sort::Access,
            "leak" => Sort::Leak,
            _ => Sort::Unknown,
        };
        let what = children(record, "what").next().unwrap_or(record);
        let stack = |name| {
            let frames = children(record, name).flat_map(|stack| children(stack, "frame"));
            frames.map(|frame| Place { line: None, ..Place::read(frame) }).collect()
        };
        Ok(Self {
            sort,
            api: Text::read(what, "api"),
            error: Text::read(what, "error"),
            result: number(what, "result")?,
            text: Text::read(what, "text"),
            place: Place::within(record)?,
            source: children(what, "source").next().map(Access::read).transpose()?,
            destinations: children(what, "destination").map(Access::read).collect::<Result<_, _>>()?,
            device_stack: stack("deviceStack"),
            host_stack: stack("hostStack"),
        })
    }

    pub fn matches(&self, subject: &Subject) -> bool {
        let is_on_host = subject.stack.iter().any(|call| call.frame.is_host());
        let fits = match self.sort {
            Sort::Call => is_on_host && self.matches_call(subject),
            // compute-sanitizer blames the load, and warpgrind the use. Only the CPU engine knows both.
            Sort::UndefinedLoad if subject.stacks(Role::Origin).next().is_none() => {
                !is_on_host && self.matches_kernel(&subject.stack, false)
            }
            Sort::UndefinedLoad => subject.stacks(Role::Origin).any(|load| self.matches_kernel(load, true)),
            Sort::UndefinedCopy => is_on_host,
            Sort::Race => self.matches_race(subject),
            Sort::Access => !is_on_host && self.matches_kernel(&subject.stack, true),
            Sort::Leak | Sort::Unknown => true,
        };
        let launches = subject.stacks(Role::Launched);
        let mut host_stacks = is_on_host.then_some(&subject.stack[..]).into_iter().chain(launches);
        fits && (self.host_stack.is_empty() || host_stacks.any(|stack| self.matches_host(stack, subject)))
    }

    fn matches_call(&self, subject: &Subject) -> bool {
        let (calls, error) = (calls(subject), subject.finding.error.as_ref());
        let (names, code) = (error.map_or(&[][..], |error| &error.names), error.map(|error| error.code));
        if let (None, None, None, Some(text)) = (&self.api, &self.error, self.result, &self.text) {
            let description =
                subject.finding.message.split_once("failed: ").and_then(|(_, rest)| rest.rsplit_once(" ("));
            let (description, code) = (description.unwrap_or_default().0, code.unwrap_or_default());
            let line = |name, call| {
                format!("Program hit {name} (error {code}) due to {description} on CUDA API call to {call}.")
            };
            return names.iter().any(|name| calls.iter().any(|call| text.matches(&line(name, call))));
        }
        // A bad free or copy is described by its cause, which leaves its status open.
        self.api.as_ref().is_none_or(|api| calls.iter().any(|call| api.matches(call)))
            && match error {
                None => self.api.is_some(),
                Some(_) => {
                    self.result.is_none_or(|result| code == Some(result))
                        && self.error.as_ref().is_none_or(|own| names.iter().any(|name| own.matches(name)))
                }
            }
    }

    fn matches_kernel(&self, stack: &[Call], knows_line: bool) -> bool {
        let is_here = |call: &Call| self.place.as_ref().is_none_or(|place| place.matches(call, knows_line));
        stack.iter().any(is_here) && is_subsequence(self.device_stack.iter(), stack)
    }

    fn matches_race(&self, subject: &Subject) -> bool {
        let message = &subject.finding.message;
        let own = (&subject.stack[..], message.starts_with("read"));
        let is_pair = |source, destination| {
            self.source.as_ref().is_none_or(|access| access.matches(source))
                && (self.destinations.is_empty() || self.destinations.iter().any(|access| access.matches(destination)))
        };
        // The GPU engine may know only one side.
        let other = subject.stacks(Role::OtherAccess).next().filter(|stack| !stack.is_empty()).unwrap_or(own.0);
        let other = (other, message.contains("races with a read"));
        is_pair(own, other) || is_pair(other, own)
    }

    fn matches_host(&self, stack: &[Call], subject: &Subject) -> bool {
        let names_kernel = |place: &&Place| place.function.as_ref().is_some_and(|own| own.names_any(&subject.kernel));
        let shown = self.host_stack.iter().filter(|place| !place.is_hidden() && !names_kernel(place));
        let (of_cuda, of_program): (Vec<_>, Vec<_>) = shown.partition(|place| place.is_api_call());
        // Both the runtime's function and the driver's may be there, and a finding names one.
        let called =
            api_call(subject.finding).filter(|_| self.sort != Sort::UndefinedLoad).map(|name| [name.to_owned()]);
        let is_called = |place: &&Place| {
            let is_named = |own: &Text| called.as_ref().is_none_or(|name| own.names_any(name));
            place.function.as_ref().is_some_and(is_named) && stack.iter().any(|call| place.matches_module(call))
        };
        let is_in_stack = |place: &&Place| stack.iter().any(|call| place.matches(call, false));
        (of_cuda.is_empty() || of_cuda.iter().any(|place| is_called(place) || is_in_stack(place)))
            && is_subsequence(of_program.into_iter(), stack)
    }
}

/// The names under which the program may have made the call that failed.
fn calls<'a>(subject: &'a Subject) -> Vec<&'a str> {
    let is_launch = subject.finding.kernel.is_some();
    api_call(subject.finding).into_iter().chain(LAUNCHES.into_iter().filter(|_| is_launch)).collect()
}

/// One of our frames may serve twice, since the two tools differ in which inlined calls they show.
fn is_subsequence<'a>(mut places: impl Iterator<Item = &'a Place>, stack: &[Call]) -> bool {
    let next = |from: usize, place: &Place| (from..stack.len()).find(|&at| place.matches(&stack[at], false));
    places.try_fold(0, next).is_some()
}

impl Sort {
    fn kinds(self) -> Vec<Kind> {
        use Kind::*;
        let accesses = [OutOfBounds, UseAfterFree, NullPointer, WildPointer, InvalidFree];
        match self {
            Self::Call => [&accesses[..], &[ApiError]].concat(),
            Self::UndefinedLoad | Self::UndefinedCopy => vec![Uninitialized],
            Self::Race => vec![DataRace, AsyncHazard],
            Self::Access => [&accesses[..], &[UseAfterScope, Misaligned, WrongAddressSpace, HeapExhausted]].concat(),
            Self::Leak => vec![Leak],
            Self::Unknown => Vec::new(),
        }
    }
}

impl Access {
    fn read(node: Node) -> Result<Self, String> {
        let reads = Text::read(node, "direction").and_then(|own| {
            let [reads, writes] = ["Read", "Write"].map(|word| own.matches(word));
            (reads != writes).then_some(reads)
        });
        Ok(Self { reads, place: Place::within(node)? })
    }

    fn matches(&self, (stack, reads): (&[Call], bool)) -> bool {
        self.reads.is_none_or(|own| own == reads)
            && self.place.as_ref().is_none_or(|place| stack.iter().any(|call| place.matches(call, true)))
    }
}

impl Place {
    fn within(parent: Node) -> Result<Option<Self>, String> {
        children(parent, "where")
            .next()
            .map(|node| Ok(Self { line: number(node, "line")?, ..Self::read(node) }))
            .transpose()
    }

    fn read(node: Node) -> Self {
        let [function, path, module] = ["func", "path", "module"].map(|name| Text::read(node, name));
        Self { function, path, module, line: None }
    }

    /// What a frame does not know is not held against it, if its function fits.
    fn matches(&self, call: &Call, knows_line: bool) -> bool {
        let Call { frame, names } = call;
        let fits_path = |own: &Text| frame.file.as_ref().map_or(self.function.is_some(), |file| own.names_path(file));
        self.function.as_ref().is_none_or(|own| own.names_any(names))
            && self.path.as_ref().is_none_or(fits_path)
            && self.matches_module(call)
            && (!knows_line || self.line.zip(frame.line).is_none_or(|(own, line)| own == line))
    }

    fn matches_module(&self, call: &Call) -> bool {
        self.module.as_ref().zip(call.frame.binary.as_ref()).is_none_or(|(own, binary)| own.names_path(binary))
    }

    fn is_hidden(&self) -> bool {
        let holds = |text: &Option<Text>, parts: &[&str]| {
            text.as_ref().is_some_and(|text| parts.iter().any(|part| text.0.contains(part)))
        };
        holds(&self.function, &HIDDEN_FUNCTIONS)
            || holds(&self.module, &HIDDEN_MODULES)
            || self.function.as_ref().is_some_and(|function| function.0 == "_start")
    }

    /// Such as `cudaMalloc`, `cuInit` or `cudaError cudaMalloc<int>(int**, unsigned long)`.
    fn is_api_call(&self) -> bool {
        let name = self.function.as_ref().and_then(|own| own.0.split(['<', '(']).next()?.rsplit(' ').next());
        let rest = name.and_then(|name| name.strip_prefix("cuda").or(name.strip_prefix("cu")));
        rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase() || c == '.'))
    }
}

impl Text {
    fn read(parent: Node, name: &'static str) -> Option<Self> {
        value(parent, name).map(|text| Self(text, OnceCell::new()))
    }

    fn matches(&self, text: &str) -> bool {
        let compile = || pattern::compile(&format!("^(?:{})$", self.0)).ok();
        self.0 == text || self.1.get_or_init(compile).as_ref().is_some_and(|own| own.is_match(text))
    }

    fn names_path(&self, path: &str) -> bool {
        self.matches(path) || path.rsplit_once('/').is_some_and(|(_, name)| self.matches(name))
    }

    /// The two tools spell types differently, so of a whole signature only the function's name is compared.
    fn names_any(&self, names: &[String]) -> bool {
        let is_signature = self.0.trim_end_matches(" const").ends_with(')');
        let qualified = is_signature.then(|| names::qualified(&self.0));
        let own = qualified.as_ref().and_then(|own| own.rsplit(' ').next()).map(|own| own.trim_start_matches("::"));
        names.iter().any(|name| {
            own == Some(name)
                || self.matches(name)
                || self.matches(&name.replace('*', " *"))
                || self.matches(&format!("void {name}"))
        })
    }
}
