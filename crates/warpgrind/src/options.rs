//! The command line's grammar.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ColorChoice, Parser, ValueEnum};
use report::wire::{self, Check, Checks, MOST_DEVICES};

/// The compute capabilities that the virtual device can claim.
const ARCHS: RangeInclusive<u32> = 50..=129;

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
    pub check: Checks,

    /// Also write a report to this .json, .sarif, .xml (JUnit) or .html file; may be repeated, and takes %p and %q{VAR}
    #[arg(long, value_name = "FILE")]
    pub report: Vec<PathBuf>,

    /// The exit status when errors were found
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub error_exitcode: u8,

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
