//! A loaded module: its variables in memory, and its kernels once they are needed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use host::Checks;
use ptx::{FunctionId, GlobalId, Linkage, Module, Relocation, Space, Symbol, Variable};

use crate::Error;
use crate::device::State;
use crate::kernel::Kernel;
use crate::memory::map::Map;
use crate::memory::raw::Checked;
use crate::memory::{FIRST_CONST_OFFSET, What, Window, function_address};

const CONST_GAP: u64 = 4096;

/// The memory that a kernel takes, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub static_shared: u64,
    pub local: u64,
    pub constant: u64,
}

/// Where a module's variables are.
#[derive(Clone)]
pub(crate) struct Layout {
    pub number: u32,
    pub module: Arc<Module>,
    pub checks: Checks,
    /// Its kernels run without checks on a device whose other kernels have them.
    pub is_left_out: bool,
    /// Whether a debugger follows its kernels.
    pub is_observed: bool,
    /// For each variable in global or constant memory.
    pub variables: Vec<Option<Window>>,
    /// The generic addresses of the constant space.
    pub constants: std::ops::Range<u64>,
}

pub struct Program {
    pub(crate) layout: Arc<Layout>,
    kernels: Vec<OnceLock<Result<Arc<Kernel>, Error>>>,
    /// The same variables, with kernels that have no checks.
    left_out: OnceLock<Box<Program>>,
    /// How many loaded programs have its managed variables.
    twins: Arc<AtomicUsize>,
}

impl Program {
    pub(crate) fn new(
        number: u32,
        module: Arc<Module>,
        twin: Option<&Program>,
        device: &State,
    ) -> Result<Program, Error> {
        let (mut map, checks, is_observed) = (device.map.write(), device.options.checks, device.is_observed);
        let full = || Error::Resources("there is not enough memory for the module's variables".into());
        let constants = module.globals.iter().filter(|variable| variable.space == Space::Const);
        let span = FIRST_CONST_OFFSET + constants.map(|c| c.size() + u64::from(c.align) + 2 * CONST_GAP).sum::<u64>();
        let base = map.reserve(span).ok_or_else(full)?;
        let (mut variables, mut next) = (Vec::new(), base + FIRST_CONST_OFFSET);
        for (id, variable) in (0..).map(GlobalId).zip(&module.globals) {
            let (size, what) = (variable.size(), What::Variable(number, id));
            variables.push(match variable.space {
                _ if variable.linkage == Linkage::Extern => None,
                Space::Global if variable.managed => {
                    let shared = twin.and_then(|twin| *twin.layout.variables.get(id.index())?);
                    Some(shared.or_else(|| map.allocate_host(size, what)).ok_or_else(full)?)
                }
                Space::Global => Some(map.allocate(size, what).ok_or_else(full)?),
                Space::Const => {
                    let start = next.next_multiple_of(CONST_GAP.max(variable.align.into()));
                    next = start + size + CONST_GAP;
                    Some(map.place(start, size, what).ok_or_else(full)?)
                }
                _ => None,
            });
        }
        let kernels = module.functions.iter().map(|_| OnceLock::new()).collect();
        let layout =
            Layout { number, module, checks, is_left_out: false, is_observed, variables, constants: base..base + span };
        layout.initialize(twin.is_none());
        let twins = twin.map(|twin| twin.twins.clone()).unwrap_or_default();
        twins.fetch_add(1, Relaxed);
        Ok(Program { layout: Arc::new(layout), kernels, left_out: OnceLock::new(), twins })
    }

    pub(crate) fn release(&self, map: &mut Map) {
        let is_last = self.twins.fetch_sub(1, Relaxed) == 1;
        self.layout.placed(is_last).for_each(|(_, window)| map.free(window.start));
    }

    /// The start of each variable that lies on its device.
    pub fn device_variables(&self) -> impl Iterator<Item = u64> {
        self.layout.placed(false).map(|(_, window)| window.start)
    }

    pub(crate) fn without_checks(&self) -> &Program {
        self.left_out.get_or_init(|| {
            let layout = Arc::new(Layout { checks: Checks::NONE, is_left_out: true, ..Layout::clone(&self.layout) });
            let kernels = self.kernels.iter().map(|_| OnceLock::new()).collect();
            Box::new(Program { layout, kernels, left_out: OnceLock::new(), twins: self.twins.clone() })
        })
    }

    pub(crate) fn kernel(&self, id: FunctionId) -> Result<&Arc<Kernel>, Error> {
        let kernel = self.kernels[id.index()].get_or_init(|| Kernel::new(self.layout.clone(), id).map(Arc::new));
        kernel.as_ref().map_err(Clone::clone)
    }

    /// The address and size of a variable in global or constant memory.
    pub fn variable(&self, name: &str) -> Option<(u64, u64)> {
        let Symbol::Global(id) = self.layout.module.lookup(name)? else { return None };
        self.layout.variables[id.index()].map(|window| (window.start, window.size))
    }

    pub fn resources(&self, kernel: FunctionId) -> Result<Resources, Error> {
        Ok(self.kernel(kernel)?.resources)
    }
}

impl Layout {
    pub fn follows_undefined(&self) -> bool {
        crate::device::follows_undefined(self.checks)
    }

    /// The variables in global or constant memory.
    fn placed(&self, with_managed: bool) -> impl Iterator<Item = (&Variable, Window)> {
        let all = self.module.globals.iter().zip(&self.variables);
        all.filter(move |(own, _)| with_managed || !own.managed).filter_map(|(own, window)| Some((own, (*window)?)))
    }

    fn initialize(&self, with_managed: bool) {
        for (variable, window) in self.placed(with_managed) {
            let mut bytes = variable.initializer.bytes.clone();
            for relocation in &variable.initializer.relocations {
                let address = (self.relocated(relocation) >> (8 * relocation.byte.unwrap_or(0))).to_le_bytes();
                let size = relocation.byte.map_or(variable.ty.size() as usize, |_| 1).min(8);
                bytes[relocation.offset as usize..][..size].copy_from_slice(&address[..size]);
            }
            let size = bytes.len().min(window.size as usize);
            // SAFETY: the variable was just placed with this size, and `bytes` is at least as long.
            let (target, source) =
                unsafe { (Checked::new(window.host), Checked::new(bytes.as_ptr().expose_provenance())) };
            target.copy_from(source, size);
        }
    }

    fn relocated(&self, relocation: &Relocation) -> u64 {
        let address = match relocation.symbol {
            Symbol::Function(function) => function_address(function),
            Symbol::Global(id) => match self.variables[id.index()] {
                Some(window) if !relocation.generic && self.constants.contains(&window.start) => {
                    window.start - self.constants.start
                }
                window => window.map_or(0, |window| window.start),
            },
            Symbol::Own(_) => 0,
        };
        address.wrapping_add_signed(relocation.addend)
    }
}
