//! Turns kernels into a module of PTX text with checks. It knows no driver, and the text holds no address, so the
//! driver's cache of compiled code works from run to run.
//!
//! `origin` says which object each access's pointer came from. [`values`] drops the checks that it can prove,
//! [`segment`] merges and orders the rest, and [`function`] writes them.

mod access;
mod annex;
mod arithmetic;
mod calls;
mod checks;
mod cluster;
mod code;
mod descriptors;
mod features;
mod function;
mod halt;
mod race;
mod relocate;
mod runtime;
mod segment;
mod shared;
mod sites;
mod tags;
mod target;
mod tensors;
mod uninit;
mod values;

use std::sync::Arc;

use host::Checks;
use origin::Plan;
use ptx::{Body, FunctionId, GlobalId, InstId, Module, ParseError, Reachable, Symbol, Variable, print};
use rustc_hash::{FxHashMap, FxHashSet};

pub use annex::Annex;
pub use features::Features;
use features::SystemCall;
use function::Writer;
pub use race::{ArgumentPair, Coverage, MARK, REACHES, Spot, Spots, marker, risky_pairs};
use race::{START, Survey};
use sites::Callers;
pub use sites::{Site, Sites};
pub use target::{Occupancy, Target, register_limit};
use tensors::MAPS;
pub use tensors::Maps;
pub use uninit::Spoils;

use crate::layout::{self, SiteBits, Tag};
use crate::race::Needs;
use crate::race::layout::Start;
use crate::tensors::Description;

/// The constant [`layout::Module`].
pub const MODULE: &str = "__wg_module";
/// The constant table of the addresses of [`Rewritten::variables`].
pub const ADDRESSES: &str = "__wg_addresses";
/// The table of the addresses of [`Rewritten::functions`].
pub const FUNCTIONS: &str = "__wg_functions";
/// The number of the latest launch, for functions whose signature cannot change.
const LAUNCH: &str = "__wg_launch";
/// A kernel's first added parameter. It has the launch's number and its own dynamic shared memory, in 4 bytes each, and
/// then a tag for each pointer argument. The check of definedness adds the first granule that may not be clean and the
/// count of those in front of the tags, and to each tag the base of that object's shadow.
const HIDDEN: &str = "__wg_hidden";

const MOST_PADDING: usize = 128;

/// Why kernels cannot be checked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its PTX does not parse: {0}")]
    Parse(#[from] ParseError),
    #[error("the GPU engine cannot check `{0}`")]
    Instruction(String),
    #[error("it launches kernels from the device")]
    DynamicParallelism,
    #[error("it calls `{0}`, which has no PTX")]
    Undefined(String),
    #[error("it uses `{0}`, a texture or surface reference")]
    Opaque(String),
    #[error("it has too many memory accesses")]
    TooLarge,
}

/// The kernels to put into one module.
pub struct Request<'a> {
    pub module: &'a Arc<Module>,
    /// Each with the most registers that it may use.
    pub kernels: &'a [(FunctionId, u32)],
    /// Functions whose addresses the host needs, whether or not the kernels take them.
    pub functions: &'a [FunctionId],
    pub target: Target,
    pub checks: Checks,
    /// Whether loops look for the host's word to halt.
    pub can_halt: bool,
    /// For the race check.
    pub coverage: &'a Coverage,
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Rewritten {
    pub text: String,
    /// For each kernel, the offsets of the arguments whose tags it takes.
    pub tagged_arguments: Vec<Vec<usize>>,
    pub variables: Vec<GlobalId>,
    pub sites: Sites,
    pub features: Features,
    /// Whether kernels may use shared memory that [`Sites::shared`] leaves out.
    pub has_unlisted_shared: bool,
    /// Whether the depth of calls has no bound that the driver can compute.
    pub may_recurse: bool,
    /// If the kernels can use one.
    pub annex: Option<Annex>,
    /// For each kernel.
    pub spoils: Vec<Spoils>,
    pub maps: Vec<Maps>,
    /// For each kernel, where each of its parameters starts.
    pub starts: Vec<Arc<[usize]>>,
    pub needs: Needs,
}

/// What the functions of one module need to know about each other.
struct Program<'a> {
    module: &'a Module,
    runtime: &'static Module,
    plans: FxHashMap<FunctionId, Plan>,
    address_taken: FxHashSet<FunctionId>,
    callers: Callers,
    checks: Checks,
    can_halt: bool,
    features: Features,
    annex: Option<Annex>,
    uninit: Option<uninit::Plans>,
    survey: Option<Survey>,
}

/// What grows as functions are written.
#[derive(Default)]
struct Tables {
    sites: Vec<Site>,
    variables: Vec<GlobalId>,
    shuffles: Vec<(FunctionId, InstId)>,
    /// Of the functions so far, but for the arguments of earlier kernels.
    spoils: Spoils,
    maps: Maps,
}

pub fn rewrite(request: &Request) -> Result<Rewritten, Error> {
    let module = &**request.module;
    let kernels = || request.kernels.iter().map(|&(kernel, _)| kernel);
    let mut reachable = module.reachable(kernels().chain(request.functions.iter().copied()).map(Symbol::Function))?;
    reachable.address_taken.extend(request.functions);
    reject_unsupported(module, &reachable)?;
    let features = Features::of(module, &reachable)?;
    let shared = shared::used(module, &reachable)?;
    let program = Program::new(request, &reachable, features, &shared)?;

    let mut tables = Tables::default();
    let (mut code, mut tagged_arguments, mut parameter_bytes) = (String::new(), Vec::new(), 0);
    let callees = reachable.functions.iter().copied().filter(|&id| !module.function(id).is_kernel);
    for id in callees.clone().filter(|&id| SystemCall::of(module, id).and_then(SystemCall::wrapper).is_none()) {
        code += &format!("{};\n", program.signature(id));
    }
    for id in callees.filter(|&id| module.function(id).is_defined()) {
        code += &format!("{}\n{{\n{}}}\n", program.signature(id), Writer::new(&program, &mut tables, id)?.write()?.0);
    }
    let (mut spoils, mut maps, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for &(id, registers) in request.kernels {
        let (body, arguments) = Writer::new(&program, &mut tables, id)?.write()?;
        let (kernel, hidden_bytes) = (module.function(id), hidden_size(request.checks, arguments.len()));
        let start_bytes = if request.checks.race { size_of::<Start>() } else { 0 };
        let added = [
            (HIDDEN, hidden_bytes),
            (START, start_bytes),
            (MAPS, tables.maps.described.len() * size_of::<Description>()),
        ];
        code += &format!("{}\n{{\n{body}}}\n", kernel_signature(kernel, &added, registers));
        let mut layout = kernel.parameter_layout();
        let mut end = hidden_offset(kernel);
        for (_, bytes) in added.into_iter().filter(|&(_, bytes)| bytes > 0) {
            layout.push(end..end + bytes);
            end += bytes;
        }
        starts.push(layout.iter().map(|place| place.start).collect());
        // The assembler may need padding before a parameter with a large alignment.
        parameter_bytes = parameter_bytes.max(end + MOST_PADDING);
        let writes_others = tables.maps.writes_others;
        maps.push(std::mem::replace(&mut tables.maps, Maps { writes_others, ..Maps::default() }));
        tagged_arguments.push(arguments);
        spoils.push(Spoils { arguments: std::mem::take(&mut tables.spoils.arguments), ..tables.spoils });
    }
    if tables.sites.len() > SiteBits::MAX_SITES {
        return Err(Error::TooLarge);
    }

    // Naming a shared variable in the runtime makes every kernel allocate it.
    let mut listed: Vec<_> = shared.iter().collect();
    for kernel in kernels() {
        let own = shared::used(module, &module.reachable([Symbol::Function(kernel)])?)?;
        listed.retain(|variable| own.contains(variable));
    }

    let may_recurse = features.function_pointers || has_cycle(&program.callers);
    let unoptimised =
        !may_recurse && kernels().any(|kernel| target::is_too_large_to_inline(module, kernel, request.checks));
    let mut text = request.target.header(module, parameter_bytes, unoptimised);
    text += &module_declaration();
    text += &format!(".visible .const .u64 {ADDRESSES}[{}];\n", tables.variables.len().max(1));
    if !program.address_taken.is_empty() {
        text += &format!(".global .u32 {LAUNCH};\n");
    }
    text.extend(shared.iter().map(shared::Shared::declaration));
    text.extend(program.annex.iter().map(Annex::declaration));
    text.extend(program.survey.iter().map(Survey::declarations));
    text += &runtime::needed_by(program.runtime, &code, &listed, &features, program.annex.as_ref())?;
    text += &code;
    if !request.functions.is_empty() {
        let names = print::commas(request.functions.iter().map(|&id| &module.function(id).name));
        text += &format!(".visible .global .u64 {FUNCTIONS}[{}] = {{{names}}};\n", request.functions.len());
    }
    let (needs, spots) = program.survey.unwrap_or_default().conclude(&shared);
    Ok(Rewritten {
        text,
        tagged_arguments,
        variables: tables.variables,
        features,
        has_unlisted_shared: listed.len() < shared.len() || features.reserved_shared,
        may_recurse,
        annex: program.annex,
        spoils,
        maps,
        starts,
        needs,
        sites: Sites {
            module: Arc::clone(request.module),
            sites: tables.sites,
            callers: program.callers,
            spots,
            reaches: 0,
            shuffles: tables.shuffles,
            shared: listed.iter().map(|variable| variable.kind()).collect(),
        },
    })
}

fn module_declaration() -> String {
    format!(".visible .const .align 8 .b8 {MODULE}[{}];\n", size_of::<layout::Module>())
}

/// Where the hidden parameter starts in a kernel's argument buffer.
pub fn hidden_offset(kernel: &ptx::Function) -> usize {
    kernel.parameter_layout().last().map_or(0, |last| last.end).next_multiple_of(8)
}

/// The size of the hidden parameter of a kernel with so many pointer arguments.
pub fn hidden_size(checks: Checks, pointers: usize) -> usize {
    let extra = if checks.uninit { 8 } else { 0 };
    8 + extra + pointers * (size_of::<Tag>() + extra)
}

/// `added` has the names and the sizes of further parameters. Empty ones are left out.
fn kernel_signature(kernel: &ptx::Function, added: &[(&str, usize)], registers: u32) -> String {
    let added = added.iter().filter(|(_, bytes)| *bytes > 0);
    let added: Vec<String> = added.map(|(name, bytes)| format!(".param .align 8 .b8 {name}[{bytes}]")).collect();
    let mut text = print::signature(kernel, &[], &added);
    let kept = kernel.directives.iter().filter(|(name, _)| !matches!(name.as_str(), "maxnreg" | "minnctapersm"));
    text.extend(kept.map(|directive| format!("\n{}", print::directive(directive))));
    text + &format!("\n.maxnreg {registers}")
}

fn reject_unsupported(module: &Module, reachable: &Reachable) -> Result<(), Error> {
    if reachable.address_taken.iter().any(|&id| module.function(id).is_kernel) {
        return Err(Error::DynamicParallelism);
    }
    let is_missing = |id: &&FunctionId| !module.function(**id).is_defined() && SystemCall::of(module, **id).is_none();
    if let Some(&id) = reachable.functions.iter().find(is_missing) {
        return Err(Error::Undefined(module.function(id).name.clone()));
    }
    match reachable.globals.iter().map(|&id| module.global(id)).find(|global| global.ty.is_opaque()) {
        Some(global) => Err(Error::Opaque(global.name.clone())),
        None => Ok(()),
    }
}

impl<'a> Program<'a> {
    fn new(
        request: &Request<'a>,
        reachable: &Reachable,
        features: Features,
        shared: &[shared::Shared],
    ) -> Result<Self, Error> {
        let (module, checks) = (&**request.module, request.checks);
        let plans = origin::analyze(module, &reachable.functions, &reachable.address_taken)?;
        let mut callers = Callers::default();
        for &caller in &reachable.functions {
            for (at, instruction) in module.body(caller)?.numbered() {
                let callee = instruction.as_call().and_then(|call| call.direct());
                if let Some(callee) =
                    callee.filter(|id| plans.contains_key(id) && !reachable.address_taken.contains(id))
                {
                    callers.entry(callee).or_default().push((caller, at));
                }
            }
        }
        let annex = (checks.uninit && !shared.is_empty()).then(|| Annex::new(shared));
        let uninit =
            checks.uninit.then(|| uninit::Plans::new(module, &plans, features, annex.is_some())).transpose()?;
        let survey = checks.race.then(|| Survey::new(module, reachable, &plans, request.coverage)).transpose()?;
        let (address_taken, can_halt) = (reachable.address_taken.clone(), request.can_halt);
        let runtime = runtime::parsed(request.target.has_wide_atomics(module))?;
        Ok(Program {
            module,
            runtime,
            plans,
            address_taken,
            callers,
            checks,
            can_halt,
            features,
            annex,
            uninit,
            survey,
        })
    }
}

/// Removes the functions that no remaining one calls, until only cycles and their callees are left.
fn has_cycle(callers: &Callers) -> bool {
    let mut left: FxHashSet<FunctionId> = callers.keys().copied().collect();
    loop {
        let is_called = |id: &FunctionId| callers[id].iter().any(|(caller, _)| left.contains(caller));
        let called: FxHashSet<FunctionId> = left.iter().copied().filter(is_called).collect();
        if called.len() == left.len() {
            return !left.is_empty();
        }
        left = called;
    }
}

fn variable<'a>(module: &'a Module, body: &'a Body, symbol: Symbol) -> Option<&'a Variable> {
    match symbol {
        Symbol::Own(id) => Some(body.variable(id)),
        Symbol::Global(id) => Some(module.global(id)),
        Symbol::Function(_) => None,
    }
}

/// The index of `item` in `list`, to which it is added if it is new.
fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|own| *own == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
