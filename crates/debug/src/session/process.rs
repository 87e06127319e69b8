//! The program: its processes, and the links to the stubs in them.

use std::cell::RefCell;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::process::{Child, ExitStatus};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::error::{Result, error};
use crate::inspect::Kernel;
use crate::symbols::Symbols;
use crate::wire::{Launch, Link, Notice, Request};

pub struct Process {
    child: Child,
    listener: UnixListener,
    pub peers: Vec<Rc<Peer>>,
    /// Those that have been sent SIGSTOP.
    frozen: Vec<u32>,
}

/// One process that uses CUDA.
pub struct Peer {
    link: Rc<RefCell<Link>>,
    /// While a kernel runs.
    pub launch: RefCell<Option<Launch>>,
    modules: RefCell<FxHashMap<u32, Rc<Symbols>>>,
}

impl Process {
    pub fn new(child: Child, listener: UnixListener) -> Result<Process> {
        listener.set_nonblocking(true)?;
        Ok(Process { child, listener, peers: Vec::new(), frozen: Vec::new() })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok()?
    }

    /// Waits for at most `time`.
    pub fn next_notice(&mut self, time: Duration) -> Option<(Rc<Peer>, Notice)> {
        self.ready_notice().or_else(|| {
            let descriptors =
                self.peers.iter().map(|peer| peer.link.borrow().as_raw_fd()).chain([self.listener.as_raw_fd()]);
            let mut all: Vec<_> = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
            // SAFETY: the pointer and the length are a vector's.
            unsafe { libc::poll(all.as_mut_ptr(), all.len() as libc::nfds_t, time.as_millis() as i32) };
            self.ready_notice()
        })
    }

    fn ready_notice(&mut self) -> Option<(Rc<Peer>, Notice)> {
        while let Ok((stream, _)) = self.listener.accept() {
            let link = Rc::new(RefCell::new(Link::new(stream)));
            self.peers.push(Rc::new(Peer { link, launch: RefCell::default(), modules: RefCell::default() }));
        }
        loop {
            // The one that has spoken goes to the back, so that each gets its turn.
            let peer = self.peers.remove(self.peers.iter().position(|peer| peer.link.borrow_mut().is_ready())?);
            let notice = peer.link.borrow_mut().receive();
            if let Ok(notice) = notice {
                self.peers.push(peer.clone());
                return Some((peer, notice));
            }
        }
    }

    pub fn is_in_kernel(&self) -> bool {
        self.peers.iter().any(|peer| peer.launch.borrow().is_some())
    }

    /// Stops host code, which no stub can do.
    pub fn freeze(&mut self) {
        self.frozen = family(self.id());
        signal(&self.frozen, libc::SIGSTOP);
    }

    pub fn thaw(&mut self) {
        signal(&std::mem::take(&mut self.frozen), libc::SIGCONT);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.status().is_none() {
            signal(&family(self.id()), libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// A process and its descendants, parents first.
fn family(process: u32) -> Vec<u32> {
    let parent_of = |id: u32| -> Option<u32> {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let ids = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let all: Vec<(u32, u32)> = ids.filter_map(|id| Some((id, parent_of(id)?))).collect();
    let (mut family, mut next) = (vec![process], 0);
    while let Some(&member) = family.get(next) {
        family.extend(all.iter().filter(|&&(_, parent)| parent == member).map(|&(id, _)| id));
        next += 1;
    }
    family
}

fn signal(processes: &[u32], number: libc::c_int) {
    for &process in processes {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(process as libc::pid_t, number) };
    }
}

impl Peer {
    /// A process that has gone is noticed by its end.
    pub fn tell(&self, request: &Request) {
        let _ = self.link.borrow_mut().send(request);
    }

    /// The running kernel. Its stub must be waiting.
    pub fn kernel(&self, residents: Vec<u64>) -> Result<Kernel> {
        let launch = self.launch.borrow().clone().ok_or_else(|| error!("No kernel is running."))?;
        let known = self.modules.borrow().get(&launch.module).cloned();
        let symbols = known.map_or_else(|| self.load(launch.module), Ok)?;
        Ok(Kernel::new(self.link.clone(), symbols, launch, residents))
    }

    fn load(&self, number: u32) -> Result<Rc<Symbols>> {
        self.tell(&Request::Ptx);
        let texts: Vec<String> = self.link.borrow_mut().receive()?;
        let module =
            ptx::Module::link(texts).map_err(|problem| error!("The kernel's PTX does not parse ({problem})."))?;
        Ok(self.modules.borrow_mut().entry(number).or_insert(Rc::new(Symbols::new(module))).clone())
    }
}
