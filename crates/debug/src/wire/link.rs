//! A socket in the run's directory that carries one JSON value on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const SOCKET: &str = "debugger";

pub struct Link(BufReader<UnixStream>);

pub fn listen(run: &Path) -> io::Result<UnixListener> {
    with_short_path(run, |path| UnixListener::bind(path))
}

/// A socket's path may be only about a hundred bytes long, and the directory's can be longer.
fn with_short_path<T>(run: &Path, open: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let directory = File::open(run)?;
    open(&format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()))
}

impl Link {
    pub fn new(stream: UnixStream) -> Link {
        Link(BufReader::new(stream))
    }

    /// Whether the run is a debugger's.
    pub fn is_offered(run: &Path) -> bool {
        run.join(SOCKET).exists()
    }

    pub fn connect(run: &Path) -> io::Result<Link> {
        with_short_path(run, |path| UnixStream::connect(path)).map(Link::new)
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        io::Write::write_all(self.0.get_mut(), &line)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        match self.0.read_until(b'\n', &mut line)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(serde_json::from_slice(&line)?),
        }
    }

    /// Whether `receive` has something to say at once, be it an error.
    pub fn is_ready(&mut self) -> bool {
        let _ = self.0.get_ref().set_nonblocking(true);
        let is_ready = !self.0.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let _ = self.0.get_ref().set_nonblocking(false);
        is_ready
    }
}

impl AsRawFd for Link {
    fn as_raw_fd(&self) -> RawFd {
        self.0.get_ref().as_raw_fd()
    }
}
