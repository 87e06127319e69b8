//! The line that says what a long kernel is doing. It is only ever drawn on a terminal.
//!
//! It is drawn after the cursor, which then goes back. So a line that the program has begun stays whole, and
//! erasing leaves no trace.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use report::wire::Activities;

const ERASE: &str = "\x1b[K";
/// Saves the cursor and turns wrapping off, and the reverse.
const BEGIN: &str = "\x1b7\x1b[?7l";
const END: &str = "\x1b[?7h\x1b8";

static IS_DRAWN: AtomicBool = AtomicBool::new(false);

pub struct Progress {
    /// `None` without a terminal.
    activities: Option<Activities>,
    line: Option<String>,
}

impl Progress {
    pub fn new(run: &Path) -> Self {
        let can_draw = io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self { activities: can_draw.then(|| Activities::ask_for(run).ok()).flatten(), line: None }
    }

    pub fn update(&mut self) {
        let Some(activities) = &self.activities else { return };
        let line = line_for(&activities.current()).filter(|_| is_in_foreground());
        match &line {
            Some(text) if line != self.line || !IS_DRAWN.load(Relaxed) => {
                activities.set_shown(true);
                IS_DRAWN.store(true, Relaxed);
                _ = io::stderr().write_all(format!("{BEGIN}{ERASE}{text}{END}").as_bytes());
            }
            None if self.line.is_some() => {
                erase();
                activities.set_shown(false);
            }
            _ => {}
        }
        self.line = line;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        erase();
    }
}

/// Comes before anything else is written.
pub fn erase() {
    if IS_DRAWN.swap(false, Relaxed) {
        _ = io::stderr().write_all(ERASE.as_bytes());
    }
}

fn line_for(activities: &[String]) -> Option<String> {
    let (first, others) = activities.split_first()?;
    let others = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
    Some(format!("warpgrind: {}{others}", first.replace(char::is_control, " ")))
}

/// A job in the background would draw over the shell's prompt.
fn is_in_foreground() -> bool {
    // SAFETY: neither call touches memory.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(libc::STDERR_FILENO), libc::getpgrp()) };
    foreground <= 0 || foreground == own
}
