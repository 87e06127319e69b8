//! The commands about the focus's frames.

use super::{Shell, count, source, split};
use crate::error::{Result, bail, say};
use crate::inspect::{Inspector, Number, Value};

pub fn backtrace(shell: &mut Shell, text: &str) -> Result {
    let (is_full, limit) = match split(text.trim_start_matches("-full")) {
        ("full", rest) => (true, rest),
        _ => (text.starts_with("-full"), text.trim_start_matches("-full")),
    };
    if shell.session.process_id().is_err() {
        bail!("No stack.");
    }
    if !shell.host_stack.is_empty() {
        for (level, frame) in shell.host_stack.iter().enumerate() {
            let at = frame.place().map(|(file, line)| format!(" at {}:{line}", source::short(file)));
            say!("#{level:<2} {}{}", report::names::shorten(&frame.function), at.unwrap_or_default());
        }
        return Ok(());
    }
    let (depth, limit) = (shell.session.focus()?.frames().len(), count(&shell.session.inspector(), limit, u64::MAX)?);
    shell.session.inspector().frame()?;
    for level in (0..depth).take(limit as usize) {
        say!("{}", numbered(shell, level)?);
        let inspector = at_level(shell, level)?;
        for (name, value) in inspector.variables(inspector.frame()?, false).iter().filter(|_| is_full) {
            say!("        {name} = {}", inspector.text_or_error(value, shell.style));
        }
    }
    if depth as u64 > limit {
        say!("(More stack frames follow...)");
    }
    Ok(())
}

pub fn frame(shell: &mut Shell, text: &str) -> Result {
    let level = count(&shell.session.inspector(), text, shell.session.focus()?.level as u64)?;
    select(shell, level as usize)
}

pub fn shift(shell: &mut Shell, text: &str, is_up: bool) -> Result {
    let (focus, distance) = (shell.session.focus()?, count(&shell.session.inspector(), text, 1)? as usize);
    let outermost = focus.frames().len().saturating_sub(1);
    match (is_up, focus.level) {
        (true, level) if level == outermost => bail!("Initial frame selected; you can't go up."),
        (true, level) => select(shell, level.saturating_add(distance).min(outermost)),
        (false, 0) => bail!("Bottom (innermost) frame selected; you can't go down."),
        (false, level) => select(shell, level.saturating_sub(distance)),
    }
}

fn select(shell: &mut Shell, level: usize) -> Result {
    shell.session.select_frame(level)?;
    say!("{}", numbered(shell, level)?);
    shell.show_line(false)
}

fn at_level<'a>(shell: &'a Shell, level: usize) -> Result<Inspector<'a>> {
    let (frames, mut inspector) = (shell.session.focus()?.frames(), shell.session.inspector());
    inspector.stack = &frames[..frames.len().saturating_sub(level)];
    Ok(inspector)
}

/// "#1  kernel (n=8) at file.cu:12"
pub fn numbered(shell: &Shell, level: usize) -> Result<String> {
    Ok(format!("#{level:<2} {}", describe(shell, &at_level(shell, level)?)?))
}

/// "kernel (n=8) at file.cu:12"
pub fn describe(shell: &Shell, inspector: &Inspector) -> Result<String> {
    let frame = inspector.frame()?;
    let is_short = |value: &Value| {
        Number::decode(&value.ty, 0).is_some() && value.ty.as_pointer().is_none_or(|own| !own.is_reference)
    };
    let argument = |(name, value): (String, Result<Value>)| match value.as_ref().is_ok_and(is_short) {
        true => format!("{name}={}", inspector.text_or_error(&value, shell.style)),
        false => format!("{name}=..."),
    };
    let arguments: Vec<_> = inspector.variables(frame, true).into_iter().map(argument).collect();
    inspector.take_notes();
    Ok(format!("{} ({}) {}", frame.site.function, arguments.join(", "), source::at(&frame.site)))
}
