//! Sets the program going, and listens to its stubs until there is a reason to stop.
//!
//! A method that sets it going returns the stop if there is one at once. Otherwise the caller polls for it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::process::Peer;
use super::step::{Stepper, Stride};
use super::{Focus, Goal, Halted, Session, Stop};
use crate::error::{Result, bail, say};
use crate::inspect::Kernel;
use crate::wire::{Cause, Halt, Motion, Notice, Plan, Request, Stage};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How long an interrupt waits for a kernel before it stops the host's code.
const WAIT_FOR_KERNEL: Duration = Duration::from_millis(200);

impl Session<'_> {
    pub fn resume(&mut self) -> Result<Option<Stop>> {
        self.process_id()?;
        if let Some(stop) = self.next_hit(false)? {
            return Ok(Some(stop));
        }
        self.process.iter_mut().for_each(|process| process.thaw());
        self.release().map(|()| None)
    }

    pub fn step(&mut self, mut stride: Stride) -> Result<Option<Stop>> {
        let (frame, focus) = (self.inspector().frame().cloned(), self.focus()?.clone());
        match (&stride, frame?.routine.is_statement.contains(&true)) {
            (Stride::Out, _) if focus.selected().len() == 1 => {
                bail!("\"finish\" not meaningful in the outermost frame.")
            }
            (&Stride::Line { enters }, false) if focus.selected().iter().all(|frame| frame.site.line == 0) => {
                say!("The kernel has no line information, so it moves by one instruction.");
                stride = Stride::Instruction { enters };
            }
            _ => {}
        }
        self.hits.retain(|(_, hit)| !hit.includes(focus.thread));
        let start = if let Stride::Instruction { .. } = stride { focus.frames() } else { focus.selected() };
        let stepper = Stepper { thread: focus.thread, stride, start: start.to_vec(), latest: None };
        // An inlined call that begins here is entered without running anything.
        if let Some(shown) = stepper.end(&focus.stack).filter(|&shown| stepper.enters() && shown > focus.shown) {
            self.set_focus(focus.showing(shown));
            return Ok(Some(Stop::Stepped { is_same_frame: false, returned: None }));
        }
        self.pursue(Goal::Step(stepper)).map(|()| None)
    }

    pub(super) fn pursue(&mut self, goal: Goal) -> Result {
        self.goal = self.halted.as_ref().map(|halted| (halted.peer.clone(), goal));
        self.release()
    }

    /// Asks the running program to stop.
    pub fn interrupt(&mut self) {
        self.interrupted.get_or_insert_with(Instant::now);
        self.replan();
    }

    /// Makes running kernels halt for a moment, so that they learn of changed breakpoints.
    pub fn replan(&mut self) {
        let peers = self.process.iter().flat_map(|process| &process.peers);
        peers.filter(|peer| peer.launch.borrow().is_some()).for_each(|peer| peer.tell(&Request::Interrupt));
    }

    /// Waits a moment for the running program to stop.
    pub fn poll(&mut self) -> Result<Option<Stop>> {
        let (id, Some(process)) = (self.process_id()?, &mut self.process) else { return Ok(None) };
        let stop = if let Some((peer, notice)) = process.next_notice(POLL_INTERVAL) {
            self.hear(peer, notice)?
        } else if let Some(status) = process.status() {
            say!("{}", exit_message(id, status));
            self.end(Some(status));
            Some(Stop::Exited(status))
        } else if self.interrupted.is_some_and(|since| since.elapsed() > WAIT_FOR_KERNEL) && !process.is_in_kernel() {
            process.freeze();
            Some(Stop::Interrupted)
        } else {
            self.runner.poll();
            None
        };
        if stop.is_some() {
            (self.goal, self.interrupted) = (None, None);
        }
        Ok(stop)
    }

    fn hear(&mut self, peer: Rc<Peer>, notice: Notice) -> Result<Option<Stop>> {
        let halt_in = |kernel: Option<Kernel>| {
            Some(Halted { peer: peer.clone(), kernel: kernel.map(Rc::new), focus: Focus::default() })
        };
        let stop = match notice {
            Notice::Launching(launch) => {
                self.launches += 1;
                self.drop_watches_outside(&peer, &[]);
                peer.launch.replace(Some(launch));
                // Reading a module takes time, and is of no use while nothing can stop in it.
                let has_breakpoints = self.breakpoints.enabled().any(|own| own.code().is_some());
                self.halted = halt_in(has_breakpoints.then(|| peer.kernel(Vec::new())).transpose()?);
                // Watched memory is read anew at the first instruction, since the host may have written it.
                let pauses = self.interrupted.is_some() || self.breakpoints.watches(&peer).next().is_some();
                self.send_plan(if pauses { Motion::Pause } else { Motion::Run });
                return Ok(None);
            }
            Notice::Finished => {
                peer.launch.take();
                self.goal.take_if(|(own, _)| Rc::ptr_eq(own, &peer));
                self.hits.retain(|(own, _)| !Rc::ptr_eq(own, &peer));
                self.last_focus = None;
                return Ok(None);
            }
            Notice::Reported => {
                self.halted = halt_in(None);
                self.runner.flush().map(|finding| Stop::Finding(finding.into()))
            }
            Notice::Halted(halt) => {
                self.halted = halt_in(Some(peer.kernel(halt.residents.clone())?));
                self.judge(&peer, halt)?
            }
        };
        if stop.is_none() {
            self.release()?;
        }
        Ok(stop)
    }

    /// Whether a halt is a stop. If so, this sets the focus.
    fn judge(&mut self, peer: &Rc<Peer>, halt: Halt) -> Result<Option<Stop>> {
        let (kernel, has_older_hits) = (self.kernel()?, !self.hits.is_empty());
        if !matches!(halt.cause, Cause::Finding(..)) {
            self.drop_watches_outside(peer, &halt.residents);
        }
        if let Some((own, Goal::Step(stepper))) = &self.goal
            && Rc::ptr_eq(own, peer)
            && kernel.stack(stepper.thread)?.is_empty()
            && kernel.ask::<Stage>(&Request::Stage(stepper.thread.block))? != Stage::Hidden
        {
            say!("[The focus, {}, has exited]", kernel.describe(stepper.thread));
            self.goal = None;
        }
        self.hits.extend(halt.hits.into_iter().map(|hit| (peer.clone(), hit)));
        if let Cause::Finding(thread, finding) = &halt.cause
            && let Some(finding) = self.runner.foresee((**finding).clone())
        {
            self.set_focus(Focus::new(&kernel, *thread)?);
            return Ok(Some(Stop::Finding(finding.into())));
        }
        if let Some(stop) = self.next_touch(&halt.touches)? {
            return Ok(Some(stop));
        }
        if let Cause::Paused(thread) = halt.cause {
            self.refresh_watches(peer, thread)?;
            if self.interrupted.is_some() {
                let own = self.last_focus.map(|own| Focus::new(&kernel, own)).transpose()?;
                let stepping = own.filter(|own| self.goal.is_some() && !own.stack.is_empty());
                self.set_focus(stepping.map_or_else(|| Focus::new(&kernel, thread), Ok)?);
                return Ok(Some(Stop::Interrupted));
            }
        }
        let goal = self.goal.as_ref().filter(|(own, _)| Rc::ptr_eq(own, peer)).map(|(_, goal)| goal);
        if let Some(&Goal::Visit(thread, _)) = goal {
            let has_arrived = matches!(halt.cause, Cause::Arrived);
            self.set_focus(Focus::new(&kernel, thread)?);
            return Ok(has_arrived.then_some(Stop::Visited));
        }
        self.next_hit(!has_older_hits)?.map_or_else(|| self.arrival(peer, &kernel), |stop| Ok(Some(stop)))
    }

    /// The stop, if the stepping thread has come to the step's end.
    fn arrival(&mut self, peer: &Rc<Peer>, kernel: &Kernel) -> Result<Option<Stop>> {
        let Some((_, Goal::Step(stepper))) = self.goal.as_ref().filter(|(own, _)| Rc::ptr_eq(own, peer)) else {
            return Ok(None);
        };
        let focus = Focus::new(kernel, stepper.thread)?;
        let Some(shown) = stepper.end(&focus.stack) else { return Ok(None) };
        let is_same_frame = stepper.shared_frames(&focus.stack) == stepper.start.len() && shown == stepper.start.len();
        let call = stepper.start.last_chunk::<2>().filter(|_| stepper.stride == Stride::Out).cloned();
        self.set_focus(focus.showing(shown));
        let returned = call.and_then(|[caller, callee]| self.inspector().returned(&caller, &callee));
        Ok(Some(Stop::Stepped { is_same_frame, returned }))
    }

    /// Sends the waiting stub, if there is one, towards the goal.
    fn release(&mut self) -> Result {
        let motion = match (&self.halted, &mut self.goal) {
            (Some(Halted { peer, kernel: Some(kernel), .. }), Some((own, goal))) if Rc::ptr_eq(own, peer) => match goal
            {
                Goal::Step(stepper) => {
                    let now = kernel.stack(stepper.thread)?;
                    // A finding in another block hides the thread, which then goes on as it did.
                    stepper.latest = stepper.step(kernel, &now).or(stepper.latest.take());
                    stepper.latest.clone().map_or(Motion::Run, Motion::Step)
                }
                &mut Goal::Visit(thread, at) => Motion::Visit { block: thread.block, at },
            },
            _ => Motion::Run,
        };
        // A stub that was waiting has ignored the request to interrupt.
        let is_in_kernel = self.halted.as_ref().is_some_and(|halted| halted.kernel.is_some());
        self.send_plan(if self.interrupted.is_some() && is_in_kernel { Motion::Pause } else { motion });
        Ok(())
    }

    fn send_plan(&mut self, motion: Motion) {
        let Some(Halted { peer, kernel, .. }) = self.halted.take() else { return };
        let mut breakpoints = kernel.map_or(Vec::new(), |kernel| self.breakpoints.positions(&kernel));
        if let (Motion::Step(_), Some((_, Goal::Step(Stepper { stride: Stride::To(targets), .. })))) =
            (&motion, &self.goal)
        {
            breakpoints.extend(targets);
        }
        let watches = self.breakpoints.watches(&peer).map(|memory| memory.watch.clone()).collect();
        peer.tell(&Request::Resume(Plan { motion, breakpoints, watches }));
    }
}

fn exit_message(process: u32, status: ExitStatus) -> String {
    match (status.code(), status.signal().unwrap_or(0)) {
        (Some(0), _) => format!("[Inferior 1 (process {process}) exited normally]"),
        (Some(code), _) => format!("[Inferior 1 (process {process}) exited with code {code:02}]"),
        (None, signal) => {
            let name = signal_hook::low_level::signal_name(signal).map_or_else(|| signal.to_string(), str::to_owned);
            format!("\nProgram terminated with signal {name}.\nThe program no longer exists.")
        }
    }
}
