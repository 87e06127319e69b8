//! A debugging session, whoever drives it: the program, its breakpoints, and the focus while it is stopped.

mod breakpoints;
mod control;
mod focus;
mod process;
mod step;
mod triggers;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::net::UnixListener;
use std::process::{Child, ExitStatus};
use std::rc::Rc;
use std::time::Instant;

pub use breakpoints::{Breakpoint, Breakpoints, Code, Trigger, parse_condition};
pub use focus::Focus;
use report::Finding;
pub use step::Stride;

use self::process::{Peer, Process};
use self::step::Stepper;
use crate::error::{Result, bail, error, say};
use crate::inspect::{History, Inspector, Kernel, Value};
use crate::wire::{Hit, Position, Thread};

/// Starts programs with warpgrind's library inside, and shows what that reports.
pub trait Runner {
    /// Also gives the socket that the stubs will connect to. The error is a sentence for the user.
    fn start(&mut self, invocation: &Invocation) -> std::result::Result<(Child, UnixListener), String>;

    /// Takes in what the program has reported.
    fn poll(&mut self);

    /// Shows at once what API calls have reported, and returns a finding to stop at.
    fn flush(&mut self) -> Option<Finding>;

    /// Shows the finding of a kernel that is still running, and returns it, unless it is known or not wanted.
    fn foresee(&mut self, finding: Finding) -> Option<Finding>;

    /// Sums up the run. Without a status, the debugger has killed the program.
    fn conclude(&mut self, status: Option<ExitStatus>);
}

#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The text after `run`. A shell makes the arguments from it, in place of those in `command`.
    pub shell_words: Option<String>,
    pub environment: Vec<(String, String)>,
}

pub struct Session<'a> {
    runner: &'a mut dyn Runner,
    pub invocation: Invocation,
    pub breakpoints: Breakpoints,
    pub history: RefCell<History>,
    /// How many kernels have started, in all runs.
    pub launches: u64,
    process: Option<Process>,
    /// `None` while the program runs, and where it has been stopped by a signal.
    halted: Option<Halted>,
    goal: Option<(Rc<Peer>, Goal)>,
    /// The hits that have not been looked at, since an earlier one was a stop.
    hits: VecDeque<(Rc<Peer>, Hit)>,
    /// When the user asked for a stop.
    interrupted: Option<Instant>,
    /// The thread that had the focus last, for as long as its launch runs.
    last_focus: Option<Thread>,
}

/// A stub that waits.
struct Halted {
    peer: Rc<Peer>,
    /// `None` in an API call.
    kernel: Option<Rc<Kernel>>,
    focus: Focus,
}

enum Goal {
    Step(Stepper),
    /// The thread to focus on, once its block has come to an instruction.
    Visit(Thread, Position),
}

pub enum Stop {
    /// `number` is `None` for `brkpt`. The threads are those of the focus's block whose condition holds.
    Breakpoint {
        number: Option<u32>,
        title: String,
        threads: Vec<u32>,
    },
    /// `old` is `None` for an access that has changed nothing.
    Watch {
        number: u32,
        heading: String,
        old: Option<Value>,
        new: Value,
    },
    Finding(Box<Finding>),
    /// The step has ended in the frame that it began in, or in another.
    Stepped {
        is_same_frame: bool,
        returned: Option<Value>,
    },
    Visited,
    Interrupted,
    Exited(ExitStatus),
}

impl<'a> Session<'a> {
    pub fn new(runner: &'a mut dyn Runner, invocation: Invocation) -> Self {
        Session {
            runner,
            invocation,
            breakpoints: Breakpoints::default(),
            history: RefCell::default(),
            launches: 0,
            process: None,
            halted: None,
            goal: None,
            hits: VecDeque::new(),
            interrupted: None,
            last_focus: None,
        }
    }

    /// Kills an earlier run first.
    pub fn start(&mut self) -> Result {
        self.kill();
        if self.invocation.command.is_empty() {
            bail!("No program has been given.");
        }
        self.breakpoints.all.iter_mut().for_each(|breakpoint| breakpoint.hits = 0);
        let (child, listener) = self.runner.start(&self.invocation).map_err(crate::error::Error)?;
        self.process = Some(Process::new(child, listener)?);
        Ok(())
    }

    pub fn process_id(&self) -> Result<u32> {
        self.process.as_ref().map(Process::id).ok_or_else(|| error!("The program is not being run."))
    }

    pub fn kill(&mut self) {
        if let Some(process) = &mut self.process {
            let status = process.status();
            self.end(status);
        }
    }

    fn end(&mut self, status: Option<ExitStatus>) {
        // The links must outlive the processes, which would otherwise run on.
        self.process = None;
        (self.halted, self.goal, self.interrupted, self.last_focus) = (None, None, None, None);
        self.hits.clear();
        self.drop_watches("the program has ended", |_| true);
        for breakpoint in self.breakpoints.enabled().filter(|_| status.is_some()) {
            if let Some(code) = breakpoint.code().filter(|code| code.first_location().is_none()) {
                say!("warning: {} ({}) is in none of the kernels that ran.", breakpoint.title(), code.place);
            }
        }
        self.runner.conclude(status);
    }

    pub fn kernel(&self) -> Result<Rc<Kernel>> {
        self.process_id()?;
        let kernel = self.halted.as_ref().and_then(|halted| halted.kernel.clone());
        kernel.ok_or_else(|| error!("No kernel is running, and host code cannot be debugged here."))
    }

    /// For the selected frame of the focus.
    pub fn inspector(&self) -> Inspector<'_> {
        match &self.halted {
            Some(Halted { kernel, focus, .. }) => {
                Inspector::new(kernel.as_deref(), focus.thread, focus.selected(), &self.history)
            }
            None => Inspector::new(None, Thread::default(), &[], &self.history),
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}
