//! The command line: starts a program with warpgrind's library inside it, and reports what that finds.

mod collector;
mod command_line;
mod commands;
mod compile;
mod configuration;
mod console;
mod debugger;
mod device;
mod doctor;
mod failure;
mod filters;
mod gpu;
mod host_stack;
mod libraries;
mod manual;
#[cfg(test)]
mod mutation;
mod options;
mod pattern;
mod placeholders;
mod program;
mod progress;
mod reports;
mod run;
mod sanitizer;
mod shares;
mod sieve;
mod suppressions;
mod symbols;
mod test_runner;
mod text_file;
mod verdict;

use std::env;
use std::process::ExitCode;

use clap::{ColorChoice, Parser};

use crate::commands::Command;
use crate::compile::Detail;
use crate::console::Console;
use crate::debugger::DebugOptions;
use crate::failure::{CANNOT_CHECK, Failure};
use crate::options::Options;
use crate::program::Program;
use crate::run::Run;

const HEADER: &str = include_str!("../../../include/warpgrind.h");
const COMMANDS: &str = "\
Commands, each with a `--help` of its own:
  warpgrind debug <PROGRAM>      Stop in kernels and look at their variables
  warpgrind doctor [BINARY]      Say what this machine offers, and which kernels of a binary can be checked
  warpgrind explain [KIND]       Print the manual's entry for a kind of finding
  warpgrind completions <SHELL>  Print the script that completes these options

To check a program that has one of these names, put `--` before it.";

fn main() -> ExitCode {
    let status = if env::args_os().nth(1).is_some_and(|word| word == "debug") {
        DebugOptions::from_words(env::args_os().skip(2)).map(|options| match options.run.print_header {
            true => with_console(Console::new(options.run.color), print_header),
            false => with_console(Console::new(options.run.color), |console| debugger::debug(options, console)),
        })
    } else if Command::is_asked_for() {
        Command::try_parse().map(|command| {
            command
                .run()
                .inspect_err(|failure| Console::new(ColorChoice::Auto).failure(failure))
                .unwrap_or(CANNOT_CHECK)
        })
    } else {
        command_line::parse(env::args_os()).map(|options| match options.print_header {
            true => with_console(Console::new(options.color), print_header),
            false => match Console::for_run(&options) {
                Ok(console) => with_console(console, |console| check(&options, console)),
                Err(failure) => with_console(Console::new(options.color), |_| Err(failure)),
            },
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
    commands::print(HEADER).map(|()| 0)
}

fn check(options: &Options, console: &Console) -> Result<u8, Failure> {
    let (mut run, mut command) = Run::prepare(options, console, options.program(), Detail::Lines)?;
    command.args(options.arguments());
    let directory = run.directory().to_owned();
    let status = Program::start(command, &directory)?.supervise(|| run.collector.poll())?;
    Ok(run.conclude(Some(status)))
}
