//! Lets another thread look at a launch while it runs, and halt it.
//!
//! The cores are called, and each answers when it next changes gangs. An answer changes no schedule and no finding.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use host::{Cause, Fault, LaunchId};
use parking_lot::Mutex;
use ptx::InstId;

use super::{Cx, Launch, Worker};
use crate::check::{self, Charge, Sort};
use crate::code::{BlockId, Code, End};
use crate::kernel::Kernel;

/// A running launch, as of the cores' last answer.
#[derive(Clone)]
pub struct Sight {
    /// Counts the device's launches from 1.
    pub number: u64,
    pub blocks: u64,
    /// How many of them have been handed to a core.
    pub begun: u64,
    /// They all come again, with their whole counts, when the launch ends.
    pub faults: Vec<Fault>,
    id: LaunchId,
    kernel: Arc<Kernel>,
}

impl Sight {
    /// Mangled.
    pub fn kernel(&self) -> &str {
        &self.kernel.module().function(self.kernel.entry).name
    }
}

#[derive(Default)]
pub struct Vigil {
    calls: AtomicU64,
    /// The number of the launch that is to stop.
    halted: AtomicU64,
    sight: Mutex<Option<Sight>>,
}

impl Vigil {
    pub fn look(&self) -> Option<Sight> {
        self.sight.lock().clone().inspect(|_| _ = self.calls.fetch_add(1, Relaxed))
    }

    pub fn halt(&self, number: u64) {
        self.halted.store(number, Relaxed);
        self.calls.fetch_add(1, Relaxed);
    }

    pub(super) fn begin(&self, launch: &Launch) {
        let (number, blocks, kernel) = (launch.number, launch.geometry.blocks(), launch.kernel.clone());
        *self.sight.lock() = Some(Sight { number, blocks, begun: 0, faults: Vec::new(), id: launch.id, kernel });
    }

    pub(super) fn end(&self) {
        *self.sight.lock() = None;
    }

    /// Says whether the core is to stop.
    #[inline(always)]
    pub(super) fn attend(&self, launch: &Launch, worker: &mut Worker) -> bool {
        self.calls.load(Relaxed) != worker.answered && self.answer(launch, worker)
    }

    #[cold]
    fn answer(&self, launch: &Launch, worker: &mut Worker) -> bool {
        worker.is_halted = self.halted.load(Relaxed) == launch.number;
        if let Some(sight) = self.sight.lock().as_mut().filter(|_| !worker.is_halted) {
            worker.answered = self.calls.load(Relaxed);
            (sight.begun, sight.faults) = launch.so_far(worker);
            sight.faults.iter_mut().for_each(|fault| fault.launch = sight.id);
        }
        worker.is_halted
    }
}

/// Records where each live thread of a gang is.
pub(super) fn report_places(cx: &mut Cx) {
    let mut places = Vec::new();
    for (index, frame) in cx.gang.frames.iter().enumerate() {
        let Some(code) = cx.launch.kernel.code(frame.function) else { continue };
        for &(block, lanes) in frame.groups.iter().filter(|(_, lanes)| lanes & !frame.calling != 0) {
            let at = next_instruction(code, block).unwrap_or_else(|| bare_loop(&cx.launch.kernel, code));
            places.push((check::calls_in(cx, index, at), lanes & !frame.calling));
        }
    }
    let sort = Sort::Cause(std::mem::discriminant(&Cause::Halted));
    for (calls, lanes) in places {
        check::charge(cx, &calls, sort, lanes, |_, stack| Charge::new(Cause::Halted, stack));
    }
}

/// `None` if only jumps follow.
fn next_instruction(code: &Code, mut at: BlockId) -> Option<InstId> {
    for _ in &code.blocks {
        let block = &code.blocks[at as usize];
        match (block.ops.first(), &block.end) {
            (Some(op), _) => return Some(op.instruction),
            (_, End::Jump(next)) => at = *next,
            (_, End::Branch { instruction, .. } | End::Switch { instruction, .. }) => return Some(*instruction),
            (_, End::Trap(instruction) | End::Fail(instruction, _)) => return Some(*instruction),
            (_, End::Call(call)) => return Some(call.instruction),
            (_, End::Return(_) | End::Exit) => break,
        }
    }
    None
}

/// The branch of a loop that holds nothing else, or else the function's last instruction.
fn bare_loop(kernel: &Kernel, code: &Code) -> InstId {
    let Ok(body) = kernel.module().body(code.function) else { return InstId(0) };
    let found = body.numbered().find(|&(at, own)| ptx::cfg::branch_targets(body, own).contains(&at));
    found.or_else(|| body.numbered().last()).map_or(InstId(0), |(at, _)| at)
}
