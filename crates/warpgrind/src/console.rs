//! Everything that warpgrind says goes through here: to stderr, unless the options send it elsewhere.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use clap::ColorChoice;
use report::present::{Group, Renderer};
use report::{Finding, Frame};

use crate::failure::Failure;
use crate::options::Options;
use crate::{compile, placeholders};

pub struct Console {
    renderer: Renderer,
    sink: Sink,
}

enum Sink {
    Stderr,
    /// As with compute-sanitizer. Lines of status stay on stderr.
    Stdout(File),
    Log(File),
}

impl Console {
    pub fn new(color: ColorChoice) -> Self {
        Self::with_sink(color, Sink::Stderr)
    }

    pub fn for_run(options: &Options) -> Result<Self, Failure> {
        let stdout = || io::stdout().as_fd().try_clone_to_owned().map_or(Sink::Stderr, |own| Sink::Stdout(own.into()));
        let sink = match (&options.log_file, options.sanitizer.tool) {
            (Some(path), _) => Sink::Log(open_log(&placeholders::expand(path)?)?),
            (None, Some(_)) => stdout(),
            (None, None) => Sink::Stderr,
        };
        Ok(Self::with_sink(options.color, sink))
    }

    fn with_sink(color: ColorChoice, sink: Sink) -> Self {
        let is_terminal = match &sink {
            Sink::Stderr => io::stderr().is_terminal(),
            Sink::Stdout(file) | Sink::Log(file) => file.is_terminal(),
        };
        let color = match color {
            ColorChoice::Always => true,
            ColorChoice::Never => false,
            ColorChoice::Auto => is_terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        Self { renderer: Renderer::new(color, env::current_dir().unwrap_or_default()), sink }
    }

    pub fn status(&self, text: &str) {
        match self.sink {
            Sink::Stdout(_) => Sink::Stderr.print(&format!("warpgrind: {text}")),
            _ => self.sink.print(&format!("warpgrind: {text}")),
        }
    }

    pub fn line(&self, text: &str) {
        self.sink.print(text);
    }

    pub fn finding(&self, group: &Group) {
        self.sink.print(&(self.renderer.finding(group) + "\n"));
    }

    pub fn growth(&self, finding: &Finding, shown: u64) {
        self.sink.print(&self.renderer.growth(finding, shown));
    }

    pub fn breakpoint(&self, stack: &[Frame]) {
        self.sink.print(&(self.renderer.breakpoint(stack) + "\n"));
    }

    pub fn note(&self, message: &str) {
        self.sink.print(&self.renderer.note(message));
    }

    pub fn warning(&self, message: &str, cure: &str) {
        self.sink.print(&self.renderer.warning(message, cure));
    }

    /// It reaches stderr in any case, since nobody expects status 125.
    pub fn failure(&self, failure: &Failure) {
        let text = self.renderer.failure(&failure.message, &failure.cure);
        if let Sink::Log(_) = self.sink {
            self.sink.print(&text);
        }
        Sink::Stderr.print(&text);
    }
}

impl Sink {
    /// One write, so that the program's output cannot split it. What a file does not take goes to stderr, and a closed
    /// stderr must not change the verdict.
    fn print(&self, text: &str) {
        crate::progress::erase();
        let line = format!("{text}\n");
        let is_written = match self {
            Self::Stderr => false,
            Self::Stdout(file) | Self::Log(file) => { file }.write_all(line.as_bytes()).is_ok(),
        };
        if !is_written {
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}

/// For appending, so that runs which share the file do not write over each other's lines.
fn open_log(path: &Path) -> Result<File, Failure> {
    let is_executable = path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    let is_named_as_log = path.extension().is_some_and(|extension| extension == "log" || extension == "txt");
    if compile::is_source(path) || (is_executable && !is_named_as_log) {
        return Err(Failure::new(
            format!("the log would overwrite the program `{}`", path.display()),
            "give the log's own name after `--log-file`",
        ));
    }
    File::create(path).and_then(|_emptied| File::options().append(true).open(path)).map_err(|error| {
        let cure = "give `--log-file` a file in a writable directory";
        Failure::new(format!("cannot write the log to `{}`: {error}", path.display()), cure)
    })
}
