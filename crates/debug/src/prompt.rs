//! Reads commands from the command line and the terminal.

use std::cell::RefCell;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use crate::commands::{INTERRUPT, Shell, repetition};
use crate::error::say;
use crate::session::{Invocation, Runner, Session};

const PROMPT: &str = "(warpgrind) ";
const HISTORY_LENGTH: usize = 1000;

/// Runs `commands` and then, unless `is_batch`, the user's. In batch mode, says whether the last one succeeded.
pub fn run(runner: &mut dyn Runner, invocation: Invocation, commands: &[String], is_batch: bool) -> bool {
    let shell = RefCell::new(Shell::new(Session::new(runner, invocation)));
    catch_interrupts();
    let mut has_succeeded = true;
    for command in commands.iter().take_while(|_| !shell.borrow().is_done) {
        has_succeeded = execute(&shell, command);
    }
    if !is_batch {
        converse(&shell).unwrap_or_else(|error| complain(&format!("Cannot read commands: {error}.")));
    }
    has_succeeded || !is_batch
}

fn catch_interrupts() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPT.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(libc::SIGINT, note as *const () as libc::sighandler_t) };
}

fn execute(shell: &RefCell<Shell>, line: &str) -> bool {
    INTERRUPT.store(false, Relaxed);
    shell.borrow_mut().execute(line).inspect_err(|error| complain(&error.0)).is_ok()
}

fn complain(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

fn converse(shell: &RefCell<Shell>) -> rustyline::Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_LENGTH)?.build();
    let mut editor: Editor<Helper, FileHistory> = Editor::with_config(config)?;
    // The editor has put in a handler of its own, but it reads Ctrl-C as a key.
    catch_interrupts();
    editor.set_helper(Some(Helper(shell)));
    let history = history_file();
    // The history is a convenience, so a file that cannot be read or written is no error.
    history.iter().for_each(|file| _ = editor.load_history(file));
    if history.is_some() && !shell.borrow().is_done {
        say!("Type \"help\" for the commands, and \"run\" to start the program.");
    }
    let mut repeated = None;
    while !shell.borrow().is_done {
        let line = match editor.readline(PROMPT) {
            Ok(line) if line.trim().is_empty() => repeated.clone().unwrap_or_default(),
            Ok(line) => {
                editor.add_history_entry(&line)?;
                history.iter().for_each(|file| _ = editor.append_history(file));
                repeated = repetition(&line);
                line
            }
            Err(ReadlineError::Interrupted) => {
                complain("Quit");
                continue;
            }
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error),
        };
        // Pasted text may hold several.
        line.lines().for_each(|line| _ = execute(shell, line));
    }
    Ok(())
}

/// `None` unless a person is typing.
fn history_file() -> Option<PathBuf> {
    std::io::IsTerminal::is_terminal(&std::io::stdin()).then_some(())?;
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("warpgrind");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

struct Helper<'a, 'b>(&'a RefCell<Shell<'b>>);

impl rustyline::completion::Completer for Helper<'_, '_> {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &rustyline::Context) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.0.borrow().complete(&line[..at]))
    }
}

impl rustyline::hint::Hinter for Helper<'_, '_> {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Helper<'_, '_> {}
impl rustyline::validate::Validator for Helper<'_, '_> {}
impl rustyline::Helper for Helper<'_, '_> {}
