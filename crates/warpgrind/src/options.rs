//! The command line's grammar.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ColorChoice, Parser, ValueEnum};
use report::wire::{self, Check, Checks, MOST_DEVICES};

use crate::filters::Filters;
use crate::sanitizer::{Sanitizer, Tool};

/// The compute capabilities that the virtual device can claim.
const ARCHS: RangeInclusive<u32> = 50..=129;
/// compute-sanitizer's default.
const TOOLS_PRINT_LIMIT: usize = 100;

/// Finds memory errors, uninitialized values and races in unmodified CUDA programs, with or without a GPU.
#[derive(Debug, Parser)]
#[command(
    version,
    override_usage = "warpgrind [OPTIONS] [--] <PROGRAM | FILE.cu> [ARGS]...",
    after_help = crate::COMMANDS
)]
pub struct Options {
    /// Where kernels run
    #[arg(long, value_enum, default_value_t = EngineChoice::Auto)]
    pub engine: EngineChoice,

    /// The checks to run, separated by commas, or `none`
    #[arg(long, value_name = "LIST", value_parser = parse_checks, default_value_t = Checks::ALL)]
    #[arg(default_value_ifs = Tool::CHECKS)]
    pub check: Checks,

    /// Also write a report to this .json, .sarif, .xml (JUnit) or .html file; may be repeated, and takes %p and %q{VAR}
    #[arg(long, value_name = "FILE")]
    pub report: Vec<PathBuf>,

    /// Write all text to this file; takes %p and %q{VAR}
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,

    /// Print at most this many findings, or with 0 all
    #[arg(long, value_name = "N")]
    print_limit: Option<usize>,

    /// The exit status when errors were found [default: 1]
    #[arg(long, value_name = "N")]
    error_exitcode: Option<u8>,

    /// Make every warning an error
    #[arg(long, switch = ())]
    pub deny_warnings: bool,

    /// Fail if a launch could not be checked, unless the filters leave it out
    #[arg(long, switch = ())]
    pub deny_unchecked: bool,

    /// Leave out the findings that this file describes, in TOML or compute-sanitizer's XML; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,

    /// Add a suppression for each finding to this TOML file
    #[arg(long, value_name = "FILE")]
    pub gen_suppressions: Option<PathBuf>,

    /// Take options from this file, in place of the nearest warpgrind.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Do not look for a warpgrind.toml
    #[arg(long)]
    pub no_config: bool,

    /// The compute capability that the CPU engine's device claims, such as 80 or sm_80
    #[arg(long, value_parser = parse_arch)]
    pub arch: Option<u32>,

    /// Run the CPU engine's threads in an order that this number picks, and that is the same each time
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    /// How many devices the CPU engine has
    #[arg(long, value_name = "N", value_parser = parse_devices)]
    pub devices: Option<usize>,

    /// End the program when one kernel has run for this long, and report where its threads are: 30, 1.5s, 10m
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,

    /// When to color reports
    #[arg(long, value_name = "WHEN", default_value_t = ColorChoice::Auto)]
    pub color: ColorChoice,

    /// Print warpgrind.h, with which a memory pool marks its regions, and exit
    #[arg(long, exclusive = true)]
    pub print_header: bool,

    /// Run the GPU engine on the virtual device, which is how it is tested without a GPU
    #[arg(long, hide = true)]
    pub virtual_driver: bool,

    /// The program to run, or a .cu file to compile and run, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub filters: Filters,

    #[command(flatten)]
    pub sanitizer: Sanitizer,

    /// About the options that were accepted and have no effect.
    #[arg(skip)]
    pub notes: Vec<String>,
}

/// Kinds of options, for `#[arg(…)]`.
pub trait YesOrNo {
    /// It takes `yes` or `no`.
    fn answer(self, default: &'static str) -> Self;

    /// It is off unless it is named. `=no` overrides the configuration.
    fn switch(self, _: ()) -> Self;
}

impl YesOrNo for Arg {
    fn answer(self, default: &'static str) -> Self {
        let parsing = self.action(ArgAction::Set).value_parser(BoolishValueParser::new());
        parsing.value_name("yes|no").default_value(default).required(false).hide_possible_values(true)
    }

    fn switch(self, _: ()) -> Self {
        self.answer("no").num_args(0..=1).require_equals(true).default_missing_value("yes").hide_default_value(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum EngineChoice {
    /// On a GPU if there is one, or else on the CPU
    Auto,
    /// On a virtual GPU that needs no driver
    Cpu,
    /// On an NVIDIA GPU
    Gpu,
}

impl Options {
    pub fn program(&self) -> &Path {
        Path::new(&self.command[0])
    }

    pub fn arguments(&self) -> &[OsString] {
        &self.command[1..]
    }

    /// compute-sanitizer's default is 0, which would make denying pointless.
    pub fn status_on_error(&self) -> u8 {
        self.error_exitcode.unwrap_or((self.sanitizer.tool.is_none() || self.deny_warnings).into())
    }

    pub fn most_printed(&self) -> usize {
        let limit = self.print_limit.or(self.sanitizer.tool.and(Some(TOOLS_PRINT_LIMIT)));
        limit.filter(|&limit| limit != 0).unwrap_or(usize::MAX)
    }
}

fn parse_checks(list: &str) -> Result<Checks, String> {
    if list == "none" {
        return Ok(Checks::NONE);
    }
    let unknown =
        |name| format!("there is no check called `{name}`; choose from `{}`, or give `none` alone", Checks::ALL);
    list.split(',').map(|name| Check::from_name(name.trim()).ok_or_else(|| unknown(name))).collect()
}

fn parse_arch(text: &str) -> Result<u32, String> {
    let arch = text.trim_start_matches("sm_").replace('.', "").parse().ok().filter(|arch| ARCHS.contains(arch));
    arch.ok_or_else(|| {
        format!("expected a compute capability from {} to {}, such as 90, 9.0 or sm_90", ARCHS.start(), ARCHS.end())
    })
}

/// As for timeout(1), zero means none.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    let units = [("ms", 1.0), ("s", 1e3), ("m", 60e3), ("h", 3600e3)];
    let (number, unit) =
        units.iter().find_map(|&(name, unit)| Some((text.strip_suffix(name)?, unit))).unwrap_or((text, 1e3));
    let number = number.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    let limit = number.map(|number| Duration::from_millis((number * unit).ceil() as u64));
    limit.ok_or_else(|| "expected a number of seconds, or a time such as 500ms, 1.5s, 10m or 1h".into())
}

fn parse_devices(text: &str) -> Result<usize, String> {
    wire::parse_devices(text).ok_or_else(|| format!("expected a number from 1 to {MOST_DEVICES}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(line.split(' '))
    }

    #[test]
    fn options_after_the_program_are_the_programs() {
        let options = parse("warpgrind --arch sm_80 ./app --engine gpu -- x").unwrap();
        assert_eq!((options.engine, options.arch), (EngineChoice::Auto, Some(80)));
        assert_eq!(options.arguments(), ["--engine", "gpu", "--", "x"]);
    }

    #[test]
    fn checks_default_to_all_and_none_stands_alone() {
        assert_eq!(parse("warpgrind app").unwrap().check, Checks::ALL);
        assert_eq!(parse("warpgrind --check none app").unwrap().check, Checks::NONE);
        for bad in ["--check none,memory", "--check=", "--arch 9", "--devices 0", "--devices 17", "--unknown"] {
            assert!(parse(&format!("warpgrind {bad} app")).is_err(), "{bad}");
        }
    }
}
