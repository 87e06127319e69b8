//! The command line.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use crate::driver::Driver;
use crate::form::Form;
use crate::forms::FAMILIES;
use crate::kernel::Kernel;
use crate::recording::{Recording, Trial};

/// Compares a CUDA driver's results for every instruction form with those of an H100.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    action: Action,
    /// Take only the families and forms whose names start with one of these, separated by commas
    #[arg(long, global = true, value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out this family
    #[arg(long, global = true, value_name = "FAMILY")]
    skip: Option<String>,
    /// Take only every Nth form of each family
    #[arg(long, global = true, value_name = "N", default_value = "1")]
    every: std::num::NonZeroUsize,
}

#[derive(Subcommand)]
enum Action {
    /// Have ptxas assemble the forms, which needs no GPU
    Assemble,
    /// Assemble the forms, run them and save their results
    Record {
        file: PathBuf,
        /// Also save every result in full, with which `replay` can show the cases that differ
        #[arg(long, value_name = "FILE")]
        raw: Option<PathBuf>,
    },
    /// Hand the forms to the driver as PTX, and compare their results with saved ones
    Replay { file: PathBuf },
}

/// The forms of one kernel, and their number of cases.
type Batch = (Vec<Form>, usize);

pub fn main() -> Result<()> {
    let options = Options::parse();
    let batches = options.batches();
    ensure!(!batches.is_empty(), "no family or form has such a name");
    match options.action {
        Action::Assemble => assemble_all(&batches, |_, _| Ok(())),
        Action::Record { file, raw } => {
            let create = |path: &PathBuf| File::create(path).with_context(|| path.display().to_string());
            let (driver, mut raw, mut entries) = (Driver::open()?, raw.as_ref().map(create).transpose()?, Vec::new());
            assemble_all(&batches, |kernel, cubin| {
                for trial in trials(kernel, &driver.run(kernel, cubin)?) {
                    entries.push(trial.entry(true));
                    raw.as_mut().map(|raw| raw.write_all(&trial.entry(false))).transpose()?;
                }
                Ok(())
            })?;
            entries.sort();
            Ok(create(&file)?.write_all(&entries.concat())?)
        }
        Action::Replay { file } => replay(&batches, &fs::read(&file).with_context(|| file.display().to_string())?),
    }
}

impl Options {
    fn batches(&self) -> Vec<Batch> {
        let is_taken = |name: &str| self.only.is_empty() || self.only.iter().any(|start| name.starts_with(start));
        let mut batches = Vec::new();
        for family in FAMILIES.iter().filter(|family| Some(family.name) != self.skip.as_deref()) {
            let forms = (family.forms)().into_iter().filter(|form| is_taken(family.name) || is_taken(&form.name));
            let mut forms = forms.step_by(self.every.get()).peekable();
            while forms.peek().is_some() {
                batches.push((forms.by_ref().take(family.batch).collect(), family.cases));
            }
        }
        batches
    }
}

fn replay(batches: &[Batch], saved: &[u8]) -> Result<()> {
    let (recording, driver, mut count, mut wrong) = (Recording::parse(saved)?, Driver::open()?, 0, 0);
    for (forms, cases) in batches {
        let kernel = Kernel::new(forms, *cases);
        let output = driver.run(&kernel, &[kernel.ptx.as_bytes(), &[0]].concat()).with_context(|| describe(forms))?;
        for trial in trials(&kernel, &output) {
            count += 1;
            if let Some(fault) = recording.fault(&trial) {
                println!("{}: {fault}", trial.form.name);
                wrong += 1;
            }
        }
    }
    ensure!(wrong == 0, "{wrong} of {count} forms differ");
    println!("all {count} forms agree");
    Ok(())
}

fn trials<'a>(kernel: &'a Kernel, output: &'a [u8]) -> impl Iterator<Item = Trial<'a>> {
    kernel.split(output).enumerate().map(|(index, outputs)| Trial {
        form: &kernel.forms[index],
        key: kernel.keys[index],
        cases: kernel.cases,
        inputs: kernel.inputs_of(index),
        outputs,
    })
}

/// Assembles on all cores, and hands each kernel with its machine code to `take` on this thread. A batch that fails
/// does not stop the others.
fn assemble_all(batches: &[Batch], mut take: impl FnMut(&Kernel, &[u8]) -> Result<()>) -> Result<()> {
    let (pending, cores) = (Mutex::new(batches.iter()), thread::available_parallelism()?.get());
    let next = || pending.lock().ok()?.next();
    let failures = thread::scope(|scope| {
        let (sender, assembled) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, cores) {
            let kernels = std::iter::from_fn(next).map(|(forms, cases)| Kernel::new(forms, *cases));
            scope.spawn(move || kernels.for_each(|kernel| _ = sender.send((assemble(&kernel.ptx), kernel))));
        }
        let outcomes = assembled.into_iter().map(|(cubin, kernel)| {
            cubin.and_then(|cubin| take(&kernel, &cubin)).with_context(|| describe(kernel.forms))
        });
        outcomes.filter_map(Result::err).inspect(|error| eprintln!("{error:#}")).count()
    });
    ensure!(failures == 0, "{failures} of {} kernels failed", batches.len());
    Ok(())
}

fn assemble(ptx: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("forms.ptx"), ptx)?;
    let arguments = ["-arch=sm_90a", "forms.ptx", "-o", "forms.cubin"];
    let done = Command::new("ptxas").args(arguments).current_dir(&folder).output().context("`ptxas` does not start")?;
    let quoted = |message: &str| {
        let line = message.split_once("line ").and_then(|(_, rest)| rest.split(';').next()?.parse::<usize>().ok());
        format!("\n  {message}\n    {}", line.and_then(|line| ptx.lines().nth(line - 1)).unwrap_or_default())
    };
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).lines().map(quoted).collect::<String>());
    Ok(fs::read(folder.path().join("forms.cubin"))?)
}

fn describe(forms: &[Form]) -> String {
    format!("in the kernel that starts with `{}`", forms[0].name)
}
