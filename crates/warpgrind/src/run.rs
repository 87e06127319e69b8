//! One run of a program, from its environment to its verdict.

use std::path::Path;
use std::process::{Command, ExitStatus};

use report::wire::{Engine, Receiver, Settings};
use tempfile::TempDir;

use crate::collector::Collector;
use crate::compile::{self, Detail};
use crate::console::Console;
use crate::device::Device;
use crate::failure::{CANNOT_CHECK, Failure};
use crate::libraries::Libraries;
use crate::options::Options;
use crate::reports::Reports;
use crate::sanitizer::summary;
use crate::sieve::Sieve;

pub struct Run<'a> {
    pub collector: Collector<'a>,
    options: &'a Options,
    console: &'a Console,
    engine: Engine,
    reports: Reports,
    directory: TempDir,
}

impl<'a> Run<'a> {
    /// Also returns the command that starts the program, still without arguments.
    pub fn prepare(
        options: &'a Options,
        console: &'a Console,
        program: &Path,
        detail: Detail,
    ) -> Result<(Self, Command), Failure> {
        let libraries = Libraries::unpack();
        let device = Device::choose(options, libraries.as_ref().ok().map(Libraries::folder));
        let reports = Reports::prepare(options, device.as_ref().map_or(Engine::Gpu, |device| device.engine))?;
        let device = device?;
        let sieve = Sieve::new(options)?;
        let libraries = libraries?;
        let directory = tempfile::Builder::new().prefix("warpgrind-").tempdir().map_err(Failure::run_directory)?;
        let receiver = Receiver::create(directory.path()).map_err(Failure::run_directory)?;

        let executable = if compile::is_source(program) {
            compile::compile(program, device.arch, detail, directory.path())?
        } else {
            program.to_owned()
        };
        let settings = Settings {
            run: Some(directory.path().to_owned()),
            library: Some(libraries.cuda()),
            engine: device.engine,
            driver: device.driver.clone(),
            checks: options.sanitizer.checks_to_run(options.check),
            seed: options.seed,
            arch: options.arch,
            devices: options.devices,
            scope: options.sanitizer.scope(options.check, options.filters.for_the_library()),
            timeout: options.timeout.filter(|limit| !limit.is_zero()),
        };
        let mut command = Command::new(executable);
        command.envs(settings.to_environment()).envs(libraries.environment(&settings.driver));
        command.envs(reports.roll_call()).envs(options.sanitizer.environment());

        console.status(&device.description);
        options.config.iter().for_each(|path| console.status(&format!("using the options in `{}`", path.display())));
        options.notes.iter().for_each(|note| console.note(note));
        let collector = Collector::new(receiver, console, sieve, options);
        Ok((Self { collector, options, console, engine: device.engine, reports, directory }, command))
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Returns warpgrind's exit status. A program without one was killed by the debugger, which is no failure.
    pub fn conclude(self, status: Option<ExitStatus>) -> u8 {
        let mut outcome = self.collector.finish(status.unwrap_or_default());
        outcome.reached_cuda |= status.is_none();

        let exit_status = outcome.exit_status(self.options.status_on_error());
        for remark in outcome.remarks().iter().filter(|_| status.is_some()) {
            self.console.note(remark);
        }
        self.reports.remarks().for_each(|remark| self.console.note(&remark));
        let saved = self.reports.write(&outcome, self.engine, exit_status);
        for failure in outcome.failures().iter().chain(saved.as_ref().err()) {
            self.console.failure(failure);
        }
        summary::lines(&self.options.sanitizer, &outcome).iter().for_each(|line| self.console.line(line));
        self.console.status(&outcome.totals().to_string());
        if saved.is_ok() { exit_status } else { CANNOT_CHECK }
    }
}
