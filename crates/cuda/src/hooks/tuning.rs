//! What a program learns about a kernel whose machine code was not made from the PTX that runs in its place.
//!
//! A binary often has machine code for this device and PTX only for a newer one. Libraries such as CUB compile other
//! tile sizes into each, and choose a launch's shape by the version of the PTX. So that version, the launch bounds and
//! the occupancy must all describe the PTX.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use host::Handle;
use report::names;
use report::wire::Event;

use super::BACKEND;
use super::module::{Kernel, kernel};
use crate::abi::{Call, Entry, Out, entries, fetch};
use crate::error::Result;
use crate::launch_rules::attribute;
use crate::process;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuFuncGetAttribute | cuKernelGetAttribute => function_attribute,
    cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags => occupancy,
];

/// Whether the program has been told another version than the driver's.
static HAS_RETUNED: AtomicBool = AtomicBool::new(false);

impl Kernel {
    pub(super) fn drivers_attribute(&self, which: u32) -> Option<u32> {
        fetch(|value| BACKEND.cuFuncGetAttribute(value, which, self.function)).ok().map(i32::cast_unsigned)
    }

    /// The version of its PTX and the launch bounds there, if the driver's kernel has another version.
    fn tuning(&self) -> Option<(u32, Option<u32>)> {
        let code = self.code.as_ref().ok()?;
        let (ptx, version) = (&code.module.ptx, code.module.ptx.arch_of(code.id));
        (self.drivers_attribute(attribute::PTX_VERSION)? != version)
            .then(|| (version, ptx.function(code.id).most_threads()))
    }

    /// The most threads that a block of the kernel that runs may have.
    pub(super) fn most_threads(&self) -> Option<u32> {
        self.tuning().and_then(|(_, threads)| threads).or_else(|| self.drivers_attribute(attribute::MAX_THREADS))
    }

    /// Whether its launches may be shaped for its PTX, in a way that does not fit its machine code.
    pub(super) fn is_retuned(&self) -> bool {
        HAS_RETUNED.load(Relaxed) && self.tuning().is_some()
    }

    /// The machine code is about to run after all.
    pub(super) fn runs_unchecked(&self) {
        if self.is_retuned() {
            let name = names::shorten(&self.name);
            process::send(&Event::Warning {
                message: format!(
                    "`{name}` runs as machine code in a launch that may be shaped for its PTX, so its results may be wrong"
                ),
                cure: "rebuild it with PTX for this GPU, as `-arch=sm_NN` does".into(),
            });
        }
    }
}

fn checked(handle: Handle) -> Option<std::sync::Arc<Kernel>> {
    process::is_checking().then(|| kernel(handle))?
}

fn function_attribute(call: Call, value: Out<u32>, which: u32, handle: Handle) -> Result {
    call.forward()?;
    let is_tuned = matches!(which, attribute::PTX_VERSION | attribute::MAX_THREADS);
    match is_tuned.then(|| checked(handle)?.tuning()).flatten() {
        Some((version, _)) if which == attribute::PTX_VERSION => {
            HAS_RETUNED.store(true, Relaxed);
            value.set(version)
        }
        Some((_, Some(threads))) => value.set(threads),
        _ => Ok(()),
    }
}

/// The driver finds no room for a block beyond the machine code's bounds. As many threads are taken to fit as there.
fn occupancy(call: Call, blocks: Out<u32>, handle: Handle, threads: u32) -> Result {
    let drivers_limit = HAS_RETUNED.load(Relaxed).then(|| {
        let kernel = checked(handle)?;
        kernel
            .drivers_attribute(attribute::MAX_THREADS)
            .filter(|&limit| limit < threads && Some(threads) <= kernel.most_threads())
    });
    let Some(limit) = drivers_limit.flatten() else { return call.forward() };
    call.with(2, limit.into()).forward()?;
    let fitting = blocks.get()?;
    blocks.set((fitting * limit / threads).max(fitting.min(1)))
}
