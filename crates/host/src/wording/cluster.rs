//! Findings about accesses to other blocks' shared memory, and about tensor maps.

use report::{Finding, Kind};

use super::counted;
use super::kernel::Scene;
use crate::ClusterMistake;

pub(super) fn mistake(scene: &Scene, mistake: ClusterMistake) -> Finding {
    let (access, object) = (scene.access(), scene.object());
    let (kind, message, help) = match mistake {
        ClusterMistake::NoSuchBlock { rank } => {
            let blocks = counted(scene.shape.geometry().blocks_per_cluster(), "block");
            let message = format!("{access} in {object} of the block with rank {rank}, in a cluster of {blocks}");
            (
                Kind::OutOfBounds,
                message,
                "a rank counts the blocks of one cluster from 0; is the launch's cluster size set?",
            )
        }
        ClusterMistake::Exited { rank } => (
            Kind::UseAfterScope,
            format!("{access} in {object} of the block with rank {rank}, which has exited"),
            "a block's shared memory goes with it; end the kernel with `cluster.sync()`",
        ),
        ClusterMistake::OutOfReach { rank } => (
            Kind::WrongAddressSpace,
            format!("{access} to the block's own shared memory is given an address in the block with rank {rank}"),
            "another block's shared memory needs a generic access, or one to `.shared::cluster`",
        ),
    };
    Finding { label: scene.deed(), notes: scene.others(), help: Some(help.to_owned()), ..scene.error(kind, message) }
}

pub(super) fn bad_copy(scene: &Scene, flaw: &str) -> Finding {
    Finding {
        label: format!("{} starts the copy", scene.thread()),
        ..scene.error(Kind::ApiError, format!("the launch failed at a tensor copy: {flaw}"))
    }
}
