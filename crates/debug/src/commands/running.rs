//! The commands that run the program, and what they say when it stops.

use std::sync::atomic::Ordering::Relaxed;

use report::Frame;
use report::present::is_library;

use super::{INTERRUPT, Shell, breakpoints, count, printing, source, stack, tell, threads};
use crate::error::{Result, bail, say};
use crate::inspect::Value;
use crate::session::{Code, Stop, Stride, Trigger};
use crate::symbols::Place;

pub fn run(shell: &mut Shell, arguments: &str) -> Result {
    let invocation = &mut shell.session.invocation;
    if !arguments.is_empty() {
        invocation.shell_words = Some(arguments.to_owned());
    }
    let mut words: Vec<_> = invocation.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    if let Some(own) = &invocation.shell_words {
        words.splice(1.min(words.len()).., [own.clone()]);
    }
    shell.session.kill();
    say!("Starting program: {}", words.join(" "));
    shell.session.start()?;
    shell.wait(None).map(|stop| shell.announce(&stop, false))
}

pub fn start(shell: &mut Shell, arguments: &str) -> Result {
    shell.session.breakpoints.add(Trigger::Code(Code::new(Place::AnyKernel)), None)?.is_temporary = true;
    run(shell, arguments)
}

pub fn resume(shell: &mut Shell, times: &str) -> Result {
    shell.session.process_id()?;
    let ignored = count(&shell.session.inspector(), times, 1)?.saturating_sub(1);
    match shell.stopped_by.filter(|_| ignored > 0) {
        Some(number) => breakpoints::ignore(shell, &format!("{number} {ignored}"))?,
        None if ignored > 0 => bail!("Not stopped at any breakpoint."),
        None => {}
    }
    say!("Continuing.");
    let stop = shell.session.resume()?;
    shell.wait(stop).map(|stop| shell.announce(&stop, false))
}

pub fn step(shell: &mut Shell, stride: Stride, times: &str) -> Result {
    for _ in 0..count(&shell.session.inspector(), times, 1)? {
        let stop = shell.session.step(stride.clone())?;
        let stop = shell.wait(stop)?;
        shell.announce(&stop, matches!(stride, Stride::Instruction { .. }));
        if !matches!(stop, Stop::Stepped { .. }) || INTERRUPT.load(Relaxed) {
            break;
        }
    }
    Ok(())
}

pub fn finish(shell: &mut Shell, _: &str) -> Result {
    let focus = shell.session.focus()?;
    if focus.selected().len() > 1 {
        say!("Run till exit from {}", stack::numbered(shell, focus.level)?);
    }
    step(shell, Stride::Out, "")
}

pub fn until(shell: &mut Shell, text: &str) -> Result {
    if text.is_empty() {
        return step(shell, Stride::Forward, "");
    }
    let (kernel, place) = (shell.session.kernel()?, breakpoints::place(shell, text)?);
    let targets: Vec<_> = kernel.symbols.locate(&place, &kernel.launch).iter().map(|location| location.at).collect();
    if targets.is_empty() {
        bail!("The kernel has no code at {place}.");
    }
    step(shell, Stride::To(targets), "")
}

pub fn kill(shell: &mut Shell, _: &str) -> Result {
    say!("[Inferior 1 (process {}) killed]", shell.session.process_id()?);
    shell.session.kill();
    Ok(())
}

impl Shell<'_> {
    /// Until the program stops, unless it has already.
    pub(super) fn wait(&mut self, mut stop: Option<Stop>) -> Result<Stop> {
        let mut has_asked = false;
        loop {
            if let Some(stop) = stop {
                return Ok(stop);
            }
            if INTERRUPT.load(Relaxed) && !std::mem::replace(&mut has_asked, true) {
                self.session.interrupt();
            }
            stop = self.session.poll()?;
        }
    }

    pub(super) fn announce(&mut self, stop: &Stop, shows_instruction: bool) {
        (self.stopped_by, self.host_stack) = match stop {
            Stop::Breakpoint { number, .. } => (*number, Vec::new()),
            Stop::Watch { number, .. } => (Some(*number), Vec::new()),
            Stop::Finding(finding) if self.session.kernel().is_err() => (None, finding.stack.clone()),
            _ => (None, Vec::new()),
        };
        if !matches!(stop, Stop::Stepped { .. } | Stop::Visited | Stop::Exited(_)) {
            say!("");
        }
        self.announce_focus(matches!(stop, Stop::Visited));
        self.reason(stop).inspect(|reason| say!("{reason}"));
        if self.show_line(shows_instruction).is_ok() {
            printing::show_displays(self);
        }
        let inspector = self.session.inspector();
        if let Stop::Stepped { returned: Some(value), .. } = stop
            && let Ok(text) = printing::record(&inspector, value, self.style)
        {
            tell(&inspector, &format!("Value returned is {text}"));
        }
    }

    /// Why the program has stopped, and in which frame.
    fn reason(&self, stop: &Stop) -> Option<String> {
        let inspector = self.session.inspector();
        let text = |value: &Value| inspector.text_or_error(&Ok(value.clone()), self.style);
        let call = self.host_stack.iter().filter_map(Frame::place).find(|(file, _)| !is_library(file));
        let place = match (self.session.kernel(), call) {
            (Ok(_), _) => stack::describe(self, &inspector).unwrap_or_else(|error| error.0),
            (Err(_), Some((file, line))) => format!("host code at {}:{line}", source::short(file)),
            (Err(_), None) => "host code".to_owned(),
        };
        Some(match stop {
            Stop::Breakpoint { title, threads, .. } => {
                format!("[Reached by {}]\n{title}, {place}", threads::spans(self, threads))
            }
            Stop::Watch { heading, old: Some(old), new, .. } => {
                format!("{heading}\n\nOld value = {}\nNew value = {}\n{place}", text(old), text(new))
            }
            Stop::Watch { heading, new, .. } => format!("{heading}\n\nValue = {}\n{place}", text(new)),
            Stop::Finding(finding) => format!("Stopped at a finding, {}: {}\n{place}", finding.kind, finding.message),
            Stop::Interrupted => format!("Program interrupted in {place}"),
            Stop::Stepped { is_same_frame: false, .. } | Stop::Visited => place,
            Stop::Stepped { .. } | Stop::Exited(_) => return None,
        })
    }

    fn announce_focus(&mut self, is_asked_for: bool) {
        let (Ok(kernel), Ok(focus)) = (self.session.kernel(), self.session.focus()) else { return };
        let now = Some((self.session.launches, focus.thread));
        if std::mem::replace(&mut self.announced, now) != now || is_asked_for {
            say!("[Switching focus to {}]", kernel.describe(focus.thread));
        }
    }
}
