//! Which process of a parallel job an event comes from.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// If this is set, each process says who it is, with its values of the variables named here between `=` signs.
pub const ROLL_CALL: &str = "WARPGRIND_ROLL_CALL";

/// A variable that holds a rank, and one without which it may mean something else. Launchers that are usually started
/// by others come first.
const RANK_VARIABLES: [(&str, Option<&str>); 7] = [
    ("RANK", Some("TORCHELASTIC_RUN_ID")),
    ("OMPI_COMM_WORLD_RANK", None),
    ("PMI_RANK", None),
    ("PMIX_RANK", None),
    ("RANK", Some("WORLD_SIZE")),
    ("RANK", Some("LOCAL_RANK")),
    ("SLURM_PROCID", None),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    pub variables: BTreeMap<String, OsString>,
}

impl Process {
    /// This process, if there is a [`ROLL_CALL`].
    pub(super) fn answering() -> Option<Self> {
        let names = env::var(ROLL_CALL).ok()?;
        let variables = names.split_terminator('=').filter_map(|name| Some((name.to_owned(), env::var_os(name)?)));
        Some(Self { id: std::process::id(), variables: variables.collect() })
    }
}

/// This process's rank, if a launcher has given it one.
pub fn rank() -> Option<u32> {
    rank_from(|name| env::var(name).ok())
}

fn rank_from(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    // The script of a Slurm job has a task number too, although it is no part of a parallel step.
    let is_batch_script = |name, rank| {
        (name, rank) == ("SLURM_PROCID", 0) && variable("SLURM_JOB_ID").is_some() && variable("SLURM_STEP_ID").is_none()
    };
    let mut meant = RANK_VARIABLES.iter().filter(|(_, witness)| witness.is_none_or(|name| variable(name).is_some()));
    meant.find_map(|&(name, _)| variable(name)?.parse().ok().filter(|&rank| !is_batch_script(name, rank)))
}

#[cfg(test)]
mod tests {
    fn rank(environment: &str) -> Option<u32> {
        let pairs = || environment.split(' ').filter_map(|pair| pair.split_once('='));
        super::rank_from(|wanted| pairs().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_owned()))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        for environment in [
            "OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=1",
            "PMI_RANK=3 RANK=1 WORLD_SIZE=2",
            "SLURM_PROCID=3 SLURM_JOB_ID=7 SLURM_STEP_ID=0",
            "RANK=3 TORCHELASTIC_RUN_ID=none PMIX_RANK=1",
            "RANK=3 WORLD_SIZE=4",
        ] {
            assert_eq!(rank(environment), Some(3), "{environment}");
        }
        for environment in ["", "RANK=3", "PMI_RANK=first", "SLURM_PROCID=0 SLURM_JOB_ID=7"] {
            assert_eq!(rank(environment), None, "{environment}");
        }
    }
}
