//! The command line: starts a program with warpgrind's library inside it, and reports what that finds.

mod collector;
mod compile;
mod console;
mod debugger;
mod device;
mod failure;
mod host_stack;
mod libraries;
mod manual;
mod options;
mod placeholders;
mod program;
mod progress;
mod reports;
mod run;
mod shares;
mod symbols;
mod test_runner;
mod verdict;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::compile::Detail;
use crate::console::Console;
use crate::debugger::DebugOptions;
use crate::failure::{CANNOT_CHECK, Failure};
use crate::options::Options;
use crate::program::Program;
use crate::run::Run;

const HEADER: &str = include_str!("../../../include/warpgrind.h");
const COMMANDS: &str = "To stop in kernels and look at their variables, see `warpgrind debug --help`.";

fn main() -> ExitCode {
    let status = if env::args_os().nth(1).is_some_and(|word| word == "debug") {
        DebugOptions::from_words(env::args_os().skip(2)).map(|options| match options.run.print_header {
            true => with_console(Console::new(options.run.color), print_header),
            false => with_console(Console::new(options.run.color), |console| debugger::debug(options, console)),
        })
    } else {
        Options::try_parse().map(|options| match options.print_header {
            true => with_console(Console::new(options.color), print_header),
            false => with_console(Console::new(options.color), |console| check(&options, console)),
        })
    };
    ExitCode::from(status.unwrap_or_else(|usage| {
        let _ = usage.print();
        if usage.use_stderr() { CANNOT_CHECK } else { 0 }
    }))
}

fn with_console(console: Console, work: impl FnOnce(&Console) -> Result<u8, Failure>) -> u8 {
    work(&console).unwrap_or_else(|failure| {
        console.failure(&failure);
        console.status(&verdict::Totals::default().to_string());
        CANNOT_CHECK
    })
}

fn print_header(_: &Console) -> Result<u8, Failure> {
    let unwritable = |error| Failure::new(format!("cannot print the header: {error}"), "check where it is sent");
    io::stdout().write_all(HEADER.as_bytes()).map(|()| 0).map_err(unwritable)
}

fn check(options: &Options, console: &Console) -> Result<u8, Failure> {
    let (mut run, mut command) = Run::prepare(options, console, options.program(), Detail::Lines)?;
    command.args(options.arguments());
    let directory = run.directory().to_owned();
    let status = Program::start(command, &directory)?.supervise(|| run.collector.poll())?;
    Ok(run.conclude(Some(status)))
}
