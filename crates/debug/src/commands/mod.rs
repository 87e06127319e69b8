//! gdb's commands, over a session. Results go to standard output and errors to standard error.

mod breakpoints;
mod complete;
mod examine;
mod info;
mod printing;
mod running;
mod shared;
mod source;
mod stack;
mod table;
mod threads;

use std::sync::atomic::AtomicBool;

use self::table::{COMMANDS, Command, Habit};
use crate::error::{Result, bail, error, say};
use crate::inspect::{Inspector, Style};
use crate::session::Session;
use crate::wire::Thread;

/// Set by Ctrl-C.
pub static INTERRUPT: AtomicBool = AtomicBool::new(false);

pub struct Shell<'a> {
    pub session: Session<'a>,
    pub is_done: bool,
    style: Style,
    listing: source::Listing,
    examined: examine::Examined,
    displays: printing::Displays,
    /// The focus that the user was last told of, with the number of its launch.
    announced: Option<(u64, Thread)>,
    /// The number of the breakpoint that the program is stopped at.
    stopped_by: Option<u32>,
    /// The stack of the CUDA call that it is stopped in.
    host_stack: Vec<report::Frame>,
}

impl<'a> Shell<'a> {
    pub fn new(session: Session<'a>) -> Self {
        Shell {
            session,
            is_done: false,
            style: Style::default(),
            listing: source::Listing::default(),
            examined: examine::Examined::default(),
            displays: printing::Displays::default(),
            announced: None,
            stopped_by: None,
            host_stack: Vec::new(),
        }
    }

    pub fn execute(&mut self, line: &str) -> Result {
        match split(line) {
            ("", rest) if rest.is_empty() || rest.starts_with('#') => Ok(()),
            (word, rest) => (find(COMMANDS, if word.is_empty() { rest } else { word }, "")?.run)(self, rest),
        }
    }
}

/// What an empty line does after this one.
pub fn repetition(line: &str) -> Option<String> {
    let (word, _) = split(line);
    match find(COMMANDS, word, "").ok()?.habit {
        Habit::Once | Habit::Starts => None,
        Habit::Repeats | Habit::Moves => Some(line.to_owned()),
        Habit::GoesOn => Some(word.to_owned()),
    }
}

/// If the line begins with a command's whole name or usual abbreviation: whether that runs or ends the program.
pub fn moves_the_program(line: &str) -> Option<bool> {
    let command = COMMANDS.iter().find(|command| command.names.contains(&split(line).0))?;
    Some(matches!(command.habit, Habit::Moves | Habit::Starts))
}

/// The first word, and what follows it.
fn split(line: &str) -> (&str, &str) {
    let line = line.trim();
    let (word, rest) =
        line.split_at(line.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(line.len()));
    (word, rest.trim_start())
}

/// By a name, or by the start of just one command's. `family` is the word before it, with a space.
fn find(commands: &'static [Command], word: &str, family: &str) -> Result<&'static Command> {
    let candidates: Vec<_> =
        commands.iter().filter(|own| own.names.iter().any(|name| name.starts_with(word))).collect();
    match (commands.iter().find(|own| own.names.contains(&word)), candidates.as_slice()) {
        (Some(command), _) | (None, &[command]) => Ok(command),
        (None, []) => bail!("Undefined {family}command: \"{word}\".  Try \"help{}\".", format!(" {family}").trim_end()),
        (None, _) => {
            let names: Vec<_> = candidates.iter().map(|own| own.names[0]).collect();
            bail!("Ambiguous {family}command \"{word}\": {}.", names.join(", "))
        }
    }
}

/// An argument that counts something, or `default` if there is none.
fn count(inspector: &Inspector, text: &str, default: u64) -> Result<u64> {
    if text.is_empty() {
        return Ok(default);
    }
    u64::try_from(inspector.integer(&inspector.evaluate_text(text)?, "count")?)
        .map_err(|_| error!("The count is negative."))
}

/// Prints what the inspector has noticed, and then some text.
fn tell(inspector: &Inspector, text: &str) {
    inspector.take_notes().iter().for_each(|note| say!("{note}"));
    say!("{text}");
}

/// Pads each column to its widest cell.
fn say_table(rows: &[Vec<String>]) {
    let width =
        |column: usize| rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for row in rows {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", widths.get(column).copied().unwrap_or(0)));
        say!("{}", cells.collect::<Vec<_>>().join("  ").trim_end());
    }
}
