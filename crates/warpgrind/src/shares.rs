//! Each process's share of the findings, for reports whose names differ between processes.

use std::collections::{BTreeMap, HashMap};

use report::Finding;
use report::present::{GroupId, Groups};
use report::wire::{FindingId, Process};

/// Stays empty unless the run has a roll call.
#[derive(Default)]
pub struct Shares {
    processes: BTreeMap<Process, Groups>,
    owners: HashMap<FindingId, (Process, Option<GroupId>)>,
}

impl Shares {
    /// A process has reached CUDA, or is about to send a finding.
    pub fn meet(&mut self, process: Process, finding: Option<FindingId>) {
        self.owners.extend(finding.map(|id| (id, (process.clone(), None))));
        self.processes.entry(process).or_default();
    }

    pub fn add(&mut self, id: FindingId, finding: &Finding) {
        if let Some((process, group)) = self.owners.get_mut(&id) {
            *group = self.processes.get_mut(process).map(|groups| groups.add(finding.clone()).0);
        }
    }

    pub fn repeat(&mut self, id: FindingId, count: u64) {
        if let Some((process, Some(group))) = self.owners.get(&id)
            && let Some(groups) = self.processes.get_mut(process)
        {
            groups.repeat(*group, count);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Process, &Groups)> {
        self.processes.iter()
    }
}
