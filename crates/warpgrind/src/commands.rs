//! The commands that run no program.

use std::env;
use std::fmt::Write as _;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use report::Kind;

use crate::debugger::DebugOptions;
use crate::doctor;
use crate::failure::Failure;
use crate::manual::Entry;
use crate::options::Options;

const NAME: &str = "warpgrind";

#[derive(Debug, Parser)]
#[command(name = NAME, disable_help_subcommand = true)]
pub enum Command {
    /// Print the manual's entry for a kind of finding, or list the kinds
    Explain {
        #[arg(value_parser = kinds())]
        kind: Option<Kind>,
    },
    /// Say what this machine offers, and which kernels of a binary can be checked
    Doctor {
        /// Executables, shared libraries, object files, cubins, fatbins or PTX files
        #[arg(value_name = "BINARY", value_hint = ValueHint::FilePath)]
        binaries: Vec<PathBuf>,
    },
    /// Print the script that completes warpgrind's options in a shell
    Completions { shell: Shell },
}

impl Command {
    /// Only the first word can name one, so `warpgrind -- doctor` runs a program of that name.
    pub fn is_asked_for() -> bool {
        env::args_os().nth(1).is_some_and(|word| word.to_str().is_some_and(Self::has_subcommand))
    }

    pub fn run(self) -> Result<u8, Failure> {
        match self {
            Self::Explain { kind: Some(kind) } => print(&explanation(kind)),
            Self::Explain { kind: None } => print(&list_of_kinds()),
            Self::Doctor { binaries } => {
                print(&doctor::machine())?;
                binaries.iter().try_for_each(|path| print(&doctor::binary(path)?))
            }
            Self::Completions { shell } => print(&completions(shell)),
        }
        .map(|()| 0)
    }
}

/// A reader such as `head` may leave early.
pub fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot print: {error}"), "check where the output is sent"))
        }
        _ => Ok(()),
    }
}

fn kinds() -> impl TypedValueParser<Value = Kind> {
    let names = PossibleValuesParser::new(Kind::ALL.map(|kind| kind.to_string()));
    names.try_map(|name| Kind::from_name(&name).ok_or("there is no such kind"))
}

fn explanation(kind: Kind) -> String {
    format!("{kind}\n\n{}\n", Entry::of(kind).plain())
}

fn list_of_kinds() -> String {
    let mut list = String::new();
    for kind in Kind::ALL {
        let _ = writeln!(list, "{:20} {}", kind.to_string(), Entry::of(kind).summary());
    }
    list + "\n`warpgrind explain KIND` says more.\n"
}

fn completions(shell: Shell) -> String {
    let debug = DebugOptions::command().name("debug");
    let mut grammar = Command::augment_subcommands(Options::command().subcommand(debug))
        .disable_help_subcommand(true)
        .mut_arg("command", |program| program.value_hint(ValueHint::CommandWithArguments));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar, NAME, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
