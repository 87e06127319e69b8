//! Which clusters of blocks a kernel may have, and how many of them fit.

use host::{Geometry, Handle};

use super::arch;
use super::function::{Function, get};
use crate::abi::{Entry, In, LaunchConfig, Out, entries};
use crate::caller;
use crate::error::{INVALID_CLUSTER_SIZE, NOT_SUPPORTED, Result};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuOccupancyMaxActiveClusters => active_clusters,
    cuOccupancyMaxPotentialClusterSize => largest_cluster,
];

/// The first compute capability with clusters and tensor maps.
pub const HOPPER: u32 = 90;

/// A cluster stays within one group of multiprocessors. Their sizes differ from one H100 to the next.
const GROUPS: [u32; 8] = [16, 16, 16, 16, 16, 16, 18, 18];

/// Of blocks that are in clusters.
const MOST_PER_MULTIPROCESSOR: u32 = 8;

pub(super) fn validate(function: &Function, geometry: &Geometry) -> Result {
    if arch() < HOPPER && geometry.blocks_per_cluster() > 1 {
        return Err(caller::because(NOT_SUPPORTED, "clusters need compute capability 9.0"));
    }
    function
        .cluster_limits()
        .violation(geometry)
        .map_or(Ok(()), |reason| Err(caller::because(INVALID_CLUSTER_SIZE, reason)))
}

fn blocks_per_multiprocessor(function: &Function, geometry: &Geometry) -> u32 {
    function.occupancy(geometry.threads_per_block().try_into().unwrap_or(0), geometry.dynamic_shared.into())
}

fn active_clusters(count: Out<u32>, function: Handle, config: In<LaunchConfig>) -> Result {
    let function = get(function)?;
    let geometry = function.shape(config.get()?.geometry());
    validate(&function, &geometry)?;
    let (blocks, size) = (blocks_per_multiprocessor(&function, &geometry), geometry.blocks_per_cluster() as u32);
    let blocks = geometry.cluster.map_or(0, |_| blocks.min(MOST_PER_MULTIPROCESSOR));
    count.set(GROUPS.iter().map(|multiprocessors| multiprocessors * blocks / size).sum())
}

fn largest_cluster(size: Out<u32>, function: Handle, config: In<LaunchConfig>) -> Result {
    let function = get(function)?;
    let (limits, geometry) = (function.cluster_limits(), function.shape(config.get()?.geometry()));
    validate(&function, &geometry)?;
    size.set(if blocks_per_multiprocessor(&function, &geometry) == 0 { 0 } else { limits.most_blocks() })
}
