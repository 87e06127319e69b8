//! The checked program as a child process. It shares our streams and process group, and gets the signals sent to us.

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::failure::Failure;
use crate::progress::Progress;

const FORWARDED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// How often a running program's events are read. Its end is noticed at once.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Program {
    child: Child,
    signals: Receiver<Signal>,
    run: PathBuf,
    progress: Progress,
}

struct Signal {
    number: c_int,
    /// The terminal signals the whole process group, so the program has had its own copy.
    from_terminal: bool,
}

impl Program {
    pub fn start(mut command: Command, run: &Path) -> Result<Self, Failure> {
        let progress = Progress::new(run);
        let mut caught = SignalsInfo::<WithRawSiginfo>::new([SIGCHLD]).map_err(cannot_watch)?;
        let child = spawn(&mut command)?;
        // These are caught only now, so that the program inherits those that were ignored, as under `nohup`.
        FORWARDED.into_iter().try_for_each(|number| caught.add_signal(number)).map_err(cannot_watch)?;

        let (sender, signals) = mpsc::channel();
        thread::spawn(move || {
            caught.forever().try_for_each(|info| {
                let from_terminal = info.si_code == libc::SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT);
                sender.send(Signal { number: info.si_signo, from_terminal })
            })
        });
        Ok(Self { child, signals, run: run.to_owned(), progress })
    }

    /// Waits for the program to end, and calls `poll` now and then until it does.
    pub fn supervise(mut self, mut poll: impl FnMut()) -> Result<ExitStatus, Failure> {
        loop {
            if let Some(status) = self.child.try_wait().map_err(cannot_watch)? {
                return report::wire::send_unfinished(&self.run).map(|()| status).map_err(Failure::run_directory);
            }
            match self.signals.recv_timeout(POLL_INTERVAL) {
                Ok(Signal { number, from_terminal: false }) if number != SIGCHLD => {
                    // SAFETY: `kill` touches no memory. The child has not been reaped, so the id is still its own.
                    unsafe { libc::kill(self.child.id() as libc::pid_t, number) };
                }
                _ => {
                    poll();
                    self.progress.update();
                }
            }
        }
    }
}

pub fn spawn(command: &mut Command) -> Result<Child, Failure> {
    // SAFETY: the closure makes one system call, which is safe between `fork` and `exec`.
    unsafe { command.pre_exec(die_with_parent) };
    command.spawn().map_err(|error| cannot_start(command.get_program().as_ref(), &error))
}

/// SIGKILL cannot be forwarded, so the kernel is asked to pass it on.
fn die_with_parent() -> io::Result<()> {
    // SAFETY: this request takes a signal number and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL as libc::c_ulong) };
    Ok(())
}

fn cannot_start(program: &Path, error: &io::Error) -> Failure {
    let shown = program.display();
    let is_bare_name = program.components().count() == 1;
    let cure = match error.kind() {
        ErrorKind::NotFound if is_bare_name && program.exists() => format!("it is not on PATH; write `./{shown}`"),
        ErrorKind::NotFound if program.exists() => "the interpreter that it names is missing; install that".into(),
        ErrorKind::NotFound => "check the program's path, or build it first".into(),
        _ => "give an executable program, or a .cu file".into(),
    };
    Failure::new(format!("cannot run `{shown}`: {error}"), cure)
}

fn cannot_watch(error: io::Error) -> Failure {
    Failure::new(
        format!("cannot watch the program: {error}"),
        "check the limits on processes and open files (`ulimit -a`)",
    )
}
