//! Which files one `--report` stands for, and whose findings go into each.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use report::Finding;
use report::present::Groups;
use report::wire::{self, Process};

use super::Report;
use super::file::{ReportFile, is_stream, unwritable};
use crate::failure::Failure;
use crate::placeholders::Pattern;
use crate::shares::Shares;

pub(super) struct Target {
    pattern: Pattern,
    /// warpgrind's own rank, unless the pattern gives each rank a name of its own anyway.
    rank: Option<u32>,
    /// The whole run's file, if its name is known beforehand.
    own: Option<ReportFile>,
}

impl Target {
    pub fn prepare(path: &Path, unfinished: &Report) -> Result<Self, Failure> {
        let pattern = Pattern::parse(path)?;
        let rank = wire::rank().filter(|&rank| !pattern.variables().any(|name| holds_rank(name, rank)));
        let mut target = Self { pattern, rank, own: None };
        if !target.pattern.has_process() && target.pattern.variables().all(|name| env::var_os(name).is_some()) {
            let mut file = target.create(&target.own_path())?;
            file.reserve(unfinished)?;
            target.own = Some(file);
        } else {
            tempfile::tempfile_in(target.pattern.fixed_folder()).map_err(|error| unwritable(path, &error))?;
        }
        Ok(target)
    }

    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    pub fn remark(&self) -> Option<String> {
        let path = self.own.as_ref().map(ReportFile::path).filter(|&path| path != self.own_path())?;
        Some(format!("rank {} wrote its report to `{}`", self.rank?, path.display()))
    }

    pub fn write(mut self, report: &Report, shares: &Shares) -> Result<(), Failure> {
        let mut files = self.files(shares);
        let whole = match self.own.take() {
            Some(own) => {
                files.remove(&self.own_path());
                Some(Ok(own))
            }
            None if files.len() > 1 => None,
            None => Some(self.create(&files.pop_first().map_or_else(|| self.own_path(), |(path, _)| path))),
        };
        let parts = files
            .iter()
            .map(|(path, groups)| self.create(path)?.finish(&Report { findings: &merged(groups), ..report.clone() }));
        whole.map(|file| file?.finish(report)).into_iter().chain(parts).fold(Ok(()), Result::and)
    }

    /// A launcher may ask CUDA for its devices, but it lacks its ranks' variables and gets no file for that.
    fn files<'a>(&self, shares: &'a Shares) -> BTreeMap<PathBuf, Vec<&'a Groups>> {
        let is_named = |process: &Process| self.pattern.variables().all(|name| process.variables.contains_key(name));
        let mut files: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (process, groups) in shares.iter() {
            if is_named(process) || groups.iter().next().is_some() {
                let path = self.pattern.fill(process.id, |name| process.variables.get(name).cloned());
                files.entry(path).or_default().push(groups);
            }
        }
        files
    }

    fn own_path(&self) -> PathBuf {
        self.pattern.fill(process::id(), |name| env::var_os(name))
    }

    fn create(&self, path: &Path) -> Result<ReportFile, Failure> {
        let fixed = self.pattern.fixed_folder();
        if let Some(folder) = path.parent().filter(|_| self.pattern.varies() && fixed.is_dir()) {
            fs::create_dir_all(folder).map_err(|error| unwritable(path, &error))?;
        }
        // Rank 0 keeps the name that was given. Process ids differ, except between machines that share a disk.
        let is_taken = |rank| if self.pattern.has_process() { fs::File::create_new(path).is_err() } else { rank > 0 };
        ReportFile::check_is_no_program(path)?;
        match self.rank.filter(|&rank| !is_stream(path) && is_taken(rank)) {
            Some(rank) => ReportFile::create(&with_rank(path, rank)),
            None => ReportFile::create(path),
        }
    }
}

/// Another variable may have the rank's value by chance, and the same value in all ranks.
fn holds_rank(name: &str, rank: u32) -> bool {
    (name.contains("RANK") || name.contains("PROCID")) && env::var(name).is_ok_and(|value| value.parse() == Ok(rank))
}

/// `report.rank1.json` for `report.json`.
fn with_rank(path: &Path, rank: u32) -> PathBuf {
    let rank = OsString::from(format!("rank{rank}"));
    path.with_extension([&*rank].into_iter().chain(path.extension()).collect::<Vec<_>>().join(".".as_ref()))
}

fn merged(shares: &[&Groups]) -> Vec<Finding> {
    let mut all = Groups::default();
    shares.iter().flat_map(|share| share.findings()).for_each(|finding| _ = all.add(finding.clone()));
    all.findings().cloned().collect()
}
