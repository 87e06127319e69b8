//! Carries out the debugger's plan: decides which threads to hold, and when the kernel has come to a halt.
//!
//! On a GPU, a block's warps reach a breakpoint at about the same time. So after a hit the rest of the block runs on
//! until it hits too, waits or is about to exit. A step moves only the gang of the stepping thread, and others for as
//! long as that thread waits for them. A watchpoint or an interrupt holds every thread at once.

use std::sync::Arc;

use cpu::probe::{Arrival, Hold, Observer, Scene};
use host::{AccessKind, Fault, ThreadId};
use ptx::Space;
use rustc_hash::FxHashSet;

use super::Stub;
use super::answer::{position, thread_id};
use crate::wire::{Cause, Halt, Hit, Launch, Motion, Notice, Plan, Position, Step, Thread, Touch, Watch};

/// How many instructions pass between two looks for an interrupt.
const LISTENING_INTERVAL: u32 = 1 << 12;

/// How many turns a block gets to come to rest. A loop that waits without a volatile load never does.
const MOST_TURNS: u32 = 16;

pub struct Pilot {
    stub: Arc<Stub>,
    motion: Motion,
    breakpoints: FxHashSet<Position>,
    watches: Vec<Watch>,
    hits: Vec<Hit>,
    touches: Vec<Touch>,
    /// Why no thread may run any further.
    urgent: Option<Cause>,
    /// The stepping thread's block polls, so any other may be the one that it waits for.
    needs_everyone: bool,
    turns: u32,
    arrivals: u32,
}

impl Observer for Pilot {
    fn launching(&mut self, scene: &mut Scene) {
        let (geometry, bases) =
            (scene.geometry(), [Space::Shared, Space::Local, Space::Const].map(|s| scene.base_of(s)));
        let (module, kernel) = (scene.module().0, scene.kernel().0);
        let functions = scene.functions().map(|function| function.0).collect();
        let launch = Launch { module, kernel, functions, grid: geometry.grid, block: geometry.block, bases };
        let plan = self.stub.consult(&Notice::Launching(launch), Some(scene));
        self.adopt(plan, scene);
    }

    fn arriving(&mut self, arrival: &Arrival) -> Hold {
        self.arrivals = self.arrivals.wrapping_add(1);
        let is_interrupted = self.arrivals.is_multiple_of(LISTENING_INTERVAL) && self.stub.is_interrupted();
        if is_interrupted || matches!(self.motion, Motion::Pause) {
            let thread = Thread { block: arrival.block(), index: arrival.threads().next().unwrap_or(0) };
            self.urgent.get_or_insert(Cause::Paused(thread));
        }
        match &self.motion {
            _ if self.urgent.is_some() => Hold::Outside,
            Motion::Step(step) if arrival.includes(thread_id(step.thread)) => {
                let has_arrived = ends(step, arrival);
                if self.note_hit(arrival) || has_arrived {
                    self.urgent = Some(if has_arrived { Cause::Arrived } else { Cause::Triggered });
                    return Hold::Inside;
                }
                if arrival.is_exit {
                    self.motion = Motion::Run;
                }
                Hold::No
            }
            Motion::Step(step) => {
                let own = thread_id(step.thread);
                let is_needed = arrival.is_in_step_with(own) || arrival.is_waiting(own) || self.needs_everyone;
                if is_needed { Hold::No } else { Hold::Outside }
            }
            &Motion::Visit { block, .. } if arrival.block() != block => Hold::Outside,
            &Motion::Visit { at, .. } if position(arrival.at) == at || arrival.is_exit => Hold::Inside,
            Motion::Visit { .. } => Hold::No,
            Motion::Run | Motion::Pause => self.on_the_way(arrival),
        }
    }

    fn accessing(&mut self, thread: ThreadId, kind: AccessKind, address: u64, size: u64) {
        for watch in &self.watches {
            let is_write = watch.on_write && kind != AccessKind::Read;
            let is_touched = (is_write || watch.on_read && kind != AccessKind::Write)
                && address < watch.bytes.end
                && watch.bytes.start < address.saturating_add(size)
                && watch.block.is_none_or(|block| block == thread.block)
                && watch.thread.is_none_or(|index| index == thread.thread);
            if is_touched && self.touches.iter().all(|touch| touch.watch != watch.number) {
                let thread = Thread { block: thread.block, index: thread.thread };
                self.touches.push(Touch { watch: watch.number, thread });
            }
        }
        if !self.touches.is_empty() {
            self.urgent.get_or_insert(Cause::Triggered);
        }
    }

    fn faulting(&mut self, scene: &mut Scene, fault: Fault) {
        let thread = Thread { block: fault.thread.block, index: fault.thread.thread };
        if let Some(finding) = (self.stub.services.foresee)(fault) {
            // The instruction's accesses are still to be made.
            let touches = std::mem::take(&mut self.touches);
            self.halt(Cause::Finding(thread, Box::new(finding)), scene);
            self.touches = touches;
        }
    }

    fn resting(&mut self, scene: &mut Scene, turn: u64) {
        if let Some(cause) = self.urgent.take() {
            return self.halt(cause, scene);
        }
        match self.motion {
            Motion::Step(Step { thread, .. }) if scene.stack(thread_id(thread)).is_empty() => {
                self.motion = Motion::Run;
                scene.release(|_, _| true);
            }
            Motion::Step(Step { thread, .. }) => {
                self.needs_everyone |= scene.is_polling(thread.block);
                let is_waiting = scene.is_waiting(thread_id(thread));
                scene.release(|block, _| self.needs_everyone || is_waiting && block == thread.block);
            }
            Motion::Visit { block, .. } if turn == block => {
                if self.is_at_rest(scene, turn) {
                    self.halt(Cause::Arrived, scene);
                }
            }
            Motion::Visit { .. } | Motion::Pause => {}
            Motion::Run => match self.hits.first().map(|hit| hit.block) {
                Some(block) if self.is_at_rest(scene, block) => self.halt(Cause::Triggered, scene),
                Some(_) => {}
                None => scene.release(|_, _| true),
            },
        }
    }

    fn finished(&mut self) {
        *self = Pilot::new(self.stub.clone());
        self.stub.with_link(|link| link.send(&Notice::Finished));
    }
}

impl Pilot {
    pub fn new(stub: Arc<Stub>) -> Pilot {
        Pilot {
            stub,
            motion: Motion::Run,
            breakpoints: FxHashSet::default(),
            watches: Vec::new(),
            hits: Vec::new(),
            touches: Vec::new(),
            urgent: None,
            needs_everyone: false,
            turns: 0,
            arrivals: 0,
        }
    }

    /// For threads that only a breakpoint stops.
    fn on_the_way(&mut self, arrival: &Arrival) -> Hold {
        if self.note_hit(arrival) {
            Hold::Inside
        } else if arrival.is_exit && self.hits.iter().any(|hit| hit.block == arrival.block()) {
            Hold::Outside
        } else {
            Hold::No
        }
    }

    fn note_hit(&mut self, arrival: &Arrival) -> bool {
        let (at, is_compiled_in) = (position(arrival.at), arrival.is_breakpoint);
        let is_hit = is_compiled_in || self.breakpoints.contains(&at);
        if is_hit {
            self.hits.push(Hit { block: arrival.block(), threads: arrival.threads().collect(), at, is_compiled_in });
        }
        is_hit
    }

    fn is_at_rest(&mut self, scene: &Scene, block: u64) -> bool {
        self.turns += 1;
        !scene.can_run(block) || scene.is_polling(block) || self.turns > MOST_TURNS
    }

    fn halt(&mut self, cause: Cause, scene: &mut Scene) {
        (self.stub.services.print)(&scene.take_output());
        let (hits, touches) = (std::mem::take(&mut self.hits), std::mem::take(&mut self.touches));
        let halt = Halt { cause, hits, touches, residents: scene.residents() };
        let plan = self.stub.consult(&Notice::Halted(halt), Some(scene));
        self.adopt(plan, scene);
    }

    fn adopt(&mut self, plan: Plan, scene: &mut Scene) {
        match plan.motion {
            Motion::Run | Motion::Pause => scene.release(|_, _| true),
            Motion::Step(Step { thread, .. }) => {
                scene.release(|block, threads| block == thread.block && threads.contains(&thread.index))
            }
            Motion::Visit { block, .. } => {
                scene.start(block);
                scene.release(|own, _| own == block);
            }
        }
        (self.motion, self.watches) = (plan.motion, plan.watches);
        self.breakpoints = plan.breakpoints.into_iter().collect();
        (self.needs_everyone, self.turns) = (false, 0);
    }
}

fn ends(step: &Step, arrival: &Arrival) -> bool {
    let (depth, at) = (arrival.depth(), arrival.at.1.0);
    let is_quiet =
        || step.quiet.get(step.quiet.partition_point(|run| run.end <= at)).is_some_and(|run| run.start <= at);
    if depth > step.depth { step.enters.contains(&arrival.at.0.0) } else { depth < step.depth || !is_quiet() }
}
