//! `warpgrind debug`: its options, and the runs that it asks for.

use std::ffi::OsString;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use clap::{CommandFactory, Parser};
use debug::{Invocation, Runner};
use report::Finding;

use crate::compile::Detail;
use crate::console::Console;
use crate::failure::{CANNOT_CHECK, Failure};
use crate::options::{EngineChoice, Options};
use crate::program;
use crate::run::Run;

/// As gdb does, batch mode exits with this if its last command has failed.
const COMMAND_FAILED: u8 = 1;

#[derive(Debug, Parser)]
#[command(
    name = "warpgrind debug",
    about = "Debugs the kernels of a CUDA program on the CPU engine, with gdb's commands",
    override_usage = "warpgrind debug [OPTIONS] [--] <PROGRAM | FILE.cu> [ARGS]...",
    after_help = None,
    mut_arg("command", |command| command.required(false).required_unless_present("dap")),
    mut_arg("engine", |engine| engine.hide(true)),
)]
pub struct DebugOptions {
    /// Exit after the commands, and show no prompt
    #[arg(long)]
    batch: bool,

    /// Run a command of the debugger first
    #[arg(long, value_name = "COMMAND", alias = "eval-command", allow_hyphen_values = true)]
    ex: Vec<String>,

    /// Run the commands in a file, before those of --ex
    #[arg(short = 'x', long = "command", value_name = "FILE")]
    script: Vec<PathBuf>,

    /// Speak the Debug Adapter Protocol on standard input and output
    #[arg(long, conflicts_with_all = ["batch", "ex", "script"])]
    dap: bool,

    /// These are gdb's, and change nothing
    #[arg(short, long, aliases = ["args", "nx"], hide = true, action = clap::ArgAction::Count)]
    quiet: u8,

    #[command(flatten)]
    pub run: Options,
}

impl DebugOptions {
    /// `words` follow `debug`. As with gdb, a long option may have one dash.
    pub fn from_words(words: impl Iterator<Item = OsString>) -> Result<Self, clap::Error> {
        let (grammar, mut words) = (Self::command(), words.collect::<Vec<_>>());
        let mut next = 0;
        while let Some(word) =
            words.get(next).and_then(|word| word.to_str()).filter(|word| word.starts_with('-') && *word != "--")
        {
            let name = word.trim_start_matches('-');
            let has_name = |option: &&clap::Arg| {
                option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default()).any(|own| own == name)
            };
            let long = grammar.get_arguments().find(has_name);
            let takes_value = long.is_some_and(|own| own.get_action().takes_values() && !own.is_require_equals_set())
                || matches!(word, "-x" | "-c" | "-s");
            if long.is_some() {
                words[next] = format!("--{name}").into();
            }
            next += 1 + usize::from(takes_value);
        }
        Self::try_parse_from(["warpgrind debug".into()].into_iter().chain(words))
    }
}

pub fn debug(mut options: DebugOptions, console: &Console) -> Result<u8, Failure> {
    if options.run.engine == EngineChoice::Gpu {
        return Err(Failure::new("the debugger runs kernels on the CPU engine only", "leave out `--engine gpu`"));
    }
    options.run.engine = EngineChoice::Cpu;
    let mut commands = Vec::new();
    for file in &options.script {
        let unreadable =
            |error| Failure::new(format!("cannot read `{}`: {error}", file.display()), "check the file's path");
        commands.extend(std::fs::read_to_string(file).map_err(unreadable)?.lines().map(str::to_owned));
    }
    commands.append(&mut options.ex);

    let invocation = Invocation { command: options.run.command.clone(), ..Invocation::default() };
    let mut runs = Runs { options: &options.run, console, current: None, status: 0 };
    if options.dap {
        return debug::dap::serve(&mut runs, invocation).map(|()| 0).map_err(Failure::run_directory);
    }
    let has_succeeded = debug::prompt::run(&mut runs, invocation, &commands, options.batch);
    Ok(if has_succeeded || runs.status != 0 { runs.status } else { COMMAND_FAILED })
}

struct Runs<'a> {
    options: &'a Options,
    console: &'a Console,
    current: Option<Run<'a>>,
    /// Of the last run.
    status: u8,
}

impl Runs<'_> {
    fn try_start(&mut self, invocation: &Invocation) -> Result<(Child, UnixListener), Failure> {
        let (run, mut command) =
            Run::prepare(self.options, self.console, Path::new(&invocation.command[0]), Detail::Variables)?;
        match &invocation.shell_words {
            Some(words) => command = through_shell(&command, words),
            None => _ = command.args(&invocation.command[1..]),
        }
        // SAFETY: the closure makes one system call, which is safe between `fork` and `exec`.
        unsafe { command.pre_exec(leave_interrupts_to_the_debugger) };
        let listener = debug::wire::listen(run.directory()).map_err(Failure::run_directory)?;
        let child = program::spawn(command.envs(invocation.environment.iter().cloned()))?;
        self.current = Some(run);
        Ok((child, listener))
    }
}

impl Runner for Runs<'_> {
    fn start(&mut self, invocation: &Invocation) -> Result<(Child, UnixListener), String> {
        self.status = CANNOT_CHECK;
        self.try_start(invocation).map_err(|Failure { message, cure }| format!("warpgrind: {message}; {cure}"))
    }

    fn poll(&mut self) {
        self.current.iter_mut().for_each(|run| run.collector.poll());
    }

    fn flush(&mut self) -> Option<Finding> {
        self.current.as_mut()?.collector.flush()
    }

    fn foresee(&mut self, finding: Finding) -> Option<Finding> {
        self.current.as_mut()?.collector.foresee(finding)
    }

    fn conclude(&mut self, status: Option<ExitStatus>) {
        self.status = self.current.take().map_or(self.status, |run| run.conclude(status));
    }
}

fn through_shell(command: &Command, words: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!("exec \"$0\" {words}")).arg(command.get_program());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

/// The program shares the terminal, so that it can read from it, and Ctrl-C would end it.
fn leave_interrupts_to_the_debugger() -> std::io::Result<()> {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    Ok(())
}
