//! The commands that show values and types.

use super::{Shell, breakpoints, say_table, tell};
use crate::error::{Result, bail, error, say};
use crate::expression::parse;
use crate::inspect::{Inspector, Style, Value, WARP_SIZE};
use crate::session::{Focus, Session};
use crate::wire::Thread;

/// What is shown at each stop: the text after `display`, by number.
#[derive(Default)]
pub struct Displays {
    all: Vec<(u32, String)>,
    last_number: u32,
}

/// Takes `/x` and the like from the start of an argument.
fn styled(mut style: Style, text: &str) -> Result<(Style, &str)> {
    let Some(text) = text.strip_prefix('/') else { return Ok((style, text)) };
    let (letters, rest) = text.split_at(text.find(|letter: char| !letter.is_alphanumeric()).unwrap_or(text.len()));
    for letter in letters.chars() {
        match letter {
            'r' => style.is_raw = true,
            'x' | 'z' | 'o' | 't' | 'd' | 'u' | 'c' | 'a' | 'f' | 's' => style.letter = Some(letter),
            _ => bail!("Undefined output format \"{letter}\"."),
        }
    }
    Ok((style, rest.trim()))
}

pub fn print(shell: &mut Shell, text: &str) -> Result {
    let ((style, text), inspector) = (styled(shell.style, text)?, shell.session.inspector());
    let value = inspector.evaluate_text(if text.is_empty() { "$" } else { text })?;
    tell(&inspector, &record(&inspector, &value, style)?);
    Ok(())
}

/// Adds a value to the history, and returns its line.
pub fn record(inspector: &Inspector, value: &Value, style: Style) -> Result<String> {
    let value = inspector.fetched(value)?;
    let (text, mut history) = (inspector.show(&value, style)?, inspector.history.borrow_mut());
    history.values.push(value);
    Ok(format!("${} = {text}", history.values.len()))
}

pub fn ptype(shell: &mut Shell, text: &str) -> Result {
    say!("type = {}", shell.session.inspector().type_of(&parse(text)?)?.expanded());
    Ok(())
}

pub fn whatis(shell: &mut Shell, text: &str) -> Result {
    say!("type = {}", shell.session.inspector().type_of(&parse(text)?)?);
    Ok(())
}

pub fn lanes(shell: &mut Shell, text: &str) -> Result {
    let (kernel, focus) = (shell.session.kernel()?, shell.session.focus()?);
    let (style, text) = styled(shell.style, text)?;
    let (values, own) = (lanes_of(&shell.session, focus, text, style)?, (focus.thread.index % WARP_SIZE) as usize);
    say!("Warp {} of block {}: {text}", focus.thread.index / WARP_SIZE, kernel.block_name(focus.thread.block));
    let (mut rows, mut first) = (Vec::new(), 0);
    for run in values.chunk_by(|a, b| a == b) {
        let (mark, last) = (if (first..first + run.len()).contains(&own) { '*' } else { ' ' }, first + run.len() - 1);
        let lanes = if first == last { format!("lane {first}") } else { format!("lanes {first}-{last}") };
        rows.push(vec![format!("{mark} {lanes}"), run[0].clone()]);
        first = last + 1;
    }
    say_table(&rows);
    Ok(())
}

/// An expression's value in each lane of a warp, in the frame that matches the selected one.
fn lanes_of(session: &Session, focus: &Focus, text: &str, style: Style) -> Result<Vec<String>> {
    let (kernel, expression, inspector) = (session.kernel()?, parse(text)?, session.inspector());
    let (frame, first) = (inspector.frame()?, focus.thread.index / WARP_SIZE * WARP_SIZE);
    inspector.type_of(&expression)?;
    let in_lane = |index| {
        let thread = Thread { index, ..focus.thread };
        let stack = kernel.stack(thread)?;
        let Some(level) = stack.iter().position(|own| own.is_same_call(frame)) else {
            return Ok(if stack.is_empty() {
                "<exited>".to_owned()
            } else {
                format!("<not in {}>", frame.site.function)
            });
        };
        let inspector = Inspector::new(Some(&kernel), thread, &stack[..=level], &session.history);
        let text = inspector.text_or_error(&inspector.evaluate(&expression), style);
        let is_apart = stack[level].site.line != frame.site.line;
        Ok(if is_apart { format!("{text}  (at line {})", stack[level].site.line) } else { text })
    };
    (first..kernel.block_size().min(first + WARP_SIZE)).map(in_lane).collect()
}

pub fn display(shell: &mut Shell, text: &str) -> Result {
    if text.is_empty() {
        show_displays(shell);
        return Ok(());
    }
    parse(styled(shell.style, text)?.1)?;
    shell.displays.last_number += 1;
    shell.displays.all.push((shell.displays.last_number, text.to_owned()));
    show_display(shell, shell.displays.last_number, text);
    Ok(())
}

pub fn show_displays(shell: &Shell) {
    shell.displays.all.iter().for_each(|(number, text)| show_display(shell, *number, text));
}

/// Says nothing where the expression means nothing.
fn show_display(shell: &Shell, number: u32, text: &str) {
    let inspector = shell.session.inspector();
    let show = |(style, expression)| inspector.show(&inspector.evaluate_text(expression)?, style);
    if let Ok(value) = styled(shell.style, text).and_then(show) {
        say!("{number}: {text} = {value}");
    }
}

pub fn undisplay(shell: &mut Shell, text: &str) -> Result {
    shell.displays.all.retain(|_| !text.is_empty());
    text.split_whitespace().try_for_each(|word| {
        let number = breakpoints::parse_number(word)?;
        shell
            .displays
            .all
            .extract_if(.., |(own, _)| *own == number)
            .next()
            .map(drop)
            .ok_or_else(|| error!("No display number {number}."))
    })
}

pub fn list_displays(shell: &mut Shell, _: &str) -> Result {
    shell.displays.all.iter().for_each(|(number, text)| say!("{number}: {text}"));
    if shell.displays.all.is_empty() {
        say!("There are no auto-display expressions now.");
    }
    Ok(())
}
