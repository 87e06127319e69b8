//! The commands that run the program, and what they say when it stops.

use std::sync::atomic::Ordering::Relaxed;

use super::{Shell, breakpoints, count, printing, stack, tell, threads};
use crate::error::{Result, bail, say};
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
        if !matches!(stop, Stop::Stepped { .. }) || shell.interrupt.load(Relaxed) {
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
        loop {
            if let Some(stop) = stop {
                return Ok(stop);
            }
            if self.interrupt.swap(false, Relaxed) {
                self.session.interrupt();
            }
            stop = self.session.poll()?;
        }
    }

    pub(super) fn announce(&mut self, stop: &Stop, shows_instruction: bool) {
        self.stopped_by = match *stop {
            Stop::Breakpoint { number, .. } => number,
            Stop::Watch { number, .. } => Some(number),
            _ => None,
        };
        if !matches!(stop, Stop::Stepped { .. } | Stop::Visited | Stop::Exited(_)) {
            say!("");
        }
        self.announce_focus(matches!(stop, Stop::Visited));
        let (inspector, place) = (self.session.inspector(), stack::describe(self, &self.session.inspector()));
        let in_place = place.as_ref().map_or_else(|_| "in host code".to_owned(), |place| format!("in {place}"));
        let text = |value| inspector.text_or_error(&Ok(Clone::clone(value)), self.style);
        match stop {
            Stop::Breakpoint { title, threads, .. } => {
                say!("[Reached by {}]", threads::spans(self, threads));
                say!("{title}, {}", place.unwrap_or_default());
            }
            Stop::Watch { heading, old: Some(old), new, .. } => {
                say!("{heading}\n\nOld value = {}\nNew value = {}\n{}", text(old), text(new), place.unwrap_or_default())
            }
            Stop::Watch { heading, new, .. } => {
                say!("{heading}\n\nValue = {}\n{}", text(new), place.unwrap_or_default())
            }
            Stop::Finding(finding) => {
                let frame = finding.stack.iter().find(|frame| {
                    frame.is_host() && frame.place().is_some_and(|(file, _)| !report::present::is_library(file))
                });
                let line = frame.and_then(|frame| frame.place()).filter(|_| place.is_err());
                let at =
                    line.map(|(file, line)| format!(" at {}:{line}", super::source::short(file))).unwrap_or_default();
                say!(
                    "Stopped at a finding, {}: {}\n{}",
                    finding.kind,
                    finding.message,
                    place.unwrap_or_else(|error| match self.session.kernel() {
                        Ok(_) => error.0,
                        Err(_) => format!("The program is in a CUDA call{at}."),
                    })
                );
            }
            Stop::Interrupted => say!("Program interrupted {in_place}"),
            Stop::Stepped { is_same_frame: false, .. } | Stop::Visited => {
                say!("{}", place.unwrap_or_else(|error| error.0))
            }
            Stop::Stepped { .. } | Stop::Exited(_) => {}
        }
        if self.show_line(shows_instruction).is_ok() {
            printing::show_displays(self);
        }
        if let Stop::Stepped { returned: Some(value), .. } = stop {
            let inspector = self.session.inspector();
            printing::record(&inspector, value, self.style)
                .iter()
                .for_each(|text| tell(&inspector, &format!("Value returned is {text}")));
        }
    }

    fn announce_focus(&mut self, is_asked_for: bool) {
        let (Ok(kernel), Ok(focus)) = (self.session.kernel(), self.session.focus()) else { return };
        let now = Some((self.session.launches, focus.thread));
        if std::mem::replace(&mut self.announced, now) != now || is_asked_for {
            say!("[Switching focus to {}]", kernel.describe(focus.thread));
        }
    }
}
