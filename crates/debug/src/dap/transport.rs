//! The protocol's messages on standard input and output.
//!
//! Those two streams are moved to descriptors of their own. In their place, this process and the program get an empty
//! input and two files for output, whose contents become events. Nothing that either prints can break a message.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

/// How much output one event carries.
const PIECE: usize = 1 << 16;

pub struct Transport {
    /// An error for a message that is not JSON. It ends with the input.
    pub requests: Receiver<serde_json::Result<Value>>,
    output: File,
    sequence: u64,
    /// Standard output and standard error, each with how much of it has been sent.
    captures: [(File, u64); 2],
}

impl Transport {
    pub fn open() -> io::Result<Transport> {
        let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let capture = |descriptor| {
            let file = tempfile::Builder::new().append(true).tempfile()?.into_file();
            replace(descriptor, &file).map(|()| (file, 0))
        };
        replace(libc::STDIN_FILENO, &File::open("/dev/null")?)?;
        let captures = [capture(libc::STDOUT_FILENO)?, capture(libc::STDERR_FILENO)?];
        let (sender, requests) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let mut input = BufReader::new(input);
            std::iter::from_fn(|| read_message(&mut input))
                .try_for_each(|body| sender.send(serde_json::from_slice(&body)))
        })?;
        Ok(Transport { requests, output, sequence: 0, captures })
    }

    /// A client that has gone is noticed by the end of the input.
    pub fn send(&mut self, mut message: Value) {
        self.sequence += 1;
        message["seq"] = self.sequence.into();
        let body = message.to_string();
        let _ = self.output.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes());
    }

    pub fn event(&mut self, name: &str, body: Value) {
        self.send(json!({"type": "event", "event": name, "body": body}));
    }

    /// Sends what has been printed since the last time.
    pub fn forward_output(&mut self) {
        for (stream, category) in ["stdout", "stderr"].into_iter().enumerate() {
            while let Some(text) = self.take_output(stream) {
                self.event("output", json!({"category": category, "output": text}));
            }
        }
    }

    /// Takes what has gone to standard output since the last time.
    pub fn printed(&mut self) -> String {
        std::iter::from_fn(|| self.take_output(0)).collect()
    }

    fn take_output(&mut self, stream: usize) -> Option<String> {
        let ((file, sent), mut bytes) = (&mut self.captures[stream], vec![0; PIECE]);
        let length = file.read_at(&mut bytes, *sent).ok()?;
        // A character that is cut off waits for its end.
        let cut = std::str::from_utf8(&bytes[..length]).err().filter(|error| error.error_len().is_none());
        let length = cut.map_or(length, |error| error.valid_up_to());
        *sent += length as u64;
        (length > 0).then(|| String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}

fn replace(descriptor: RawFd, file: &File) -> io::Result<()> {
    // SAFETY: the standard descriptors stay open, and only come to stand for another file.
    if unsafe { libc::dup2(file.as_raw_fd(), descriptor) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn read_message(input: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut length = None;
    loop {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line).ok().filter(|&count| count > 0)?;
        match (String::from_utf8_lossy(&line).trim().to_lowercase().as_str(), length) {
            ("", Some(length)) => {
                let mut body = Vec::new();
                return input.take(length).read_to_end(&mut body).ok().map(|_| body);
            }
            (header, _) => {
                length = header.strip_prefix("content-length:").and_then(|text| text.trim().parse().ok()).or(length)
            }
        }
    }
}
