//! The debugger's part inside the program. It knows instructions, registers and bytes, and nothing of the source.

mod answer;
mod pilot;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cpu::probe::{Observer, Scene};
use host::Fault;
use parking_lot::Mutex;
use report::Finding;

use crate::wire::{Link, Notice, Plan, Request};

/// What the stub needs from the library around it.
#[derive(Clone, Copy)]
pub struct Services {
    /// Words a fault of the running kernel, unless it is no finding.
    pub foresee: fn(Fault) -> Option<Finding>,
    /// Adds a kernel's text to the program's output, and flushes that.
    pub print: fn(&[u8]),
}

pub struct Stub {
    run: PathBuf,
    services: Services,
    /// With the process that opened it, since a forked child needs its own.
    link: Mutex<Option<(u32, Link)>>,
}

impl Stub {
    /// `None` unless a debugger has started the run.
    pub fn attach(run: &Path, services: Services) -> Option<Arc<Stub>> {
        Link::is_offered(run).then(|| Arc::new(Stub { run: run.to_owned(), services, link: Mutex::default() }))
    }

    pub fn observer(self: &Arc<Self>) -> Box<dyn Observer> {
        Box::new(pilot::Pilot::new(self.clone()))
    }

    /// Waits, while the debugger shows the finding that an API call has just sent.
    pub fn reported(&self) {
        (self.services.print)(&[]);
        self.consult(&Notice::Reported, None);
    }

    /// Answers the debugger until it has a plan. Without a debugger, the plan is to run.
    fn consult(&self, notice: &Notice, mut scene: Option<&mut Scene>) -> Plan {
        let converse = |link: &mut Link| {
            link.send(notice)?;
            loop {
                match (link.receive()?, &mut scene) {
                    (Request::Resume(plan), _) => return Ok(plan),
                    (Request::Interrupt, _) => {}
                    (request, Some(scene)) => answer::answer(link, scene, request)?,
                    (_, None) => return Err(io::ErrorKind::InvalidInput.into()),
                }
            }
        };
        self.with_link(converse).unwrap_or_default()
    }

    fn is_interrupted(&self) -> bool {
        self.with_link(|link| Ok(link.is_ready() && matches!(link.receive()?, Request::Interrupt))).unwrap_or(false)
    }

    fn with_link<T>(&self, talk: impl FnOnce(&mut Link) -> io::Result<T>) -> Option<T> {
        let (mut slot, process) = (self.link.lock(), std::process::id());
        let own = slot.take().filter(|(opener, _)| *opener == process).map(|(_, link)| link);
        let mut link = own.or_else(|| Link::connect(&self.run).ok())?;
        let result = talk(&mut link).ok()?;
        *slot = Some((process, link));
        Some(result)
    }
}
