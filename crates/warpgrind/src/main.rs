//! The command line: starts a program with warpgrind's library inside it, and reports what that finds.

mod collector;
mod compile;
mod console;
mod device;
mod failure;
mod host_stack;
mod json;
mod libraries;
mod options;
mod program;
mod symbols;
mod test_runner;
mod verdict;

use std::process::{Command, ExitCode};

use clap::Parser;
use report::wire::{Receiver, Settings};

use crate::collector::Collector;
use crate::console::Console;
use crate::device::Device;
use crate::failure::{CANNOT_CHECK, Failure};
use crate::json::ReportFile;
use crate::libraries::Libraries;
use crate::options::Options;
use crate::program::Program;

fn main() -> ExitCode {
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { CANNOT_CHECK } else { 0 });
        }
    };
    let console = Console::new(options.color);
    ExitCode::from(run(&options, &console).unwrap_or_else(|failure| {
        console.failure(&failure);
        console.status(&verdict::Totals::default().to_string());
        CANNOT_CHECK
    }))
}

fn run(options: &Options, console: &Console) -> Result<u8, Failure> {
    let report_file = options.report.as_deref().map(ReportFile::create).transpose()?;
    let device = Device::choose(options)?;
    let libraries = Libraries::unpack()?;
    let run_directory = tempfile::Builder::new().prefix("warpgrind-").tempdir().map_err(Failure::run_directory)?;
    let receiver = Receiver::create(run_directory.path()).map_err(Failure::run_directory)?;

    let executable = if compile::is_source(options.program()) {
        compile::compile(options.program(), device.arch, run_directory.path())?
    } else {
        options.program().to_owned()
    };
    let settings = Settings {
        run: Some(run_directory.path().to_owned()),
        library: Some(libraries.cuda()),
        engine: device.engine,
        driver: device.driver.clone(),
        checks: options.check,
        seed: options.seed,
        arch: options.arch,
    };
    let mut command = Command::new(executable);
    command.args(options.arguments()).envs(settings.to_environment()).envs(libraries.environment(&settings.driver));

    console.status(&device.description);
    let mut collector = Collector::new(receiver, console, settings.checks);
    let status = Program::start(command)?.supervise(|| collector.poll())?;
    let outcome = collector.finish(status);

    let exit_status = outcome.exit_status(options.error_exitcode);
    for remark in outcome.remarks() {
        console.note(&remark);
    }
    let saved = report_file.map_or(Ok(()), |file| file.write(&outcome, device.engine, exit_status));
    for failure in outcome.failures().iter().chain(saved.as_ref().err()) {
        console.failure(failure);
    }
    console.status(&outcome.totals().to_string());
    Ok(if saved.is_ok() { exit_status } else { CANNOT_CHECK })
}
