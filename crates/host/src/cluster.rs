//! Clusters of blocks (PTX ISA, "Cluster of Cooperative Thread Arrays"). A launch that names none has clusters of one.

use crate::{Geometry, coordinates, volume};

/// A mistake in the address of an access to the shared memory of the block that has `rank` in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClusterMistake {
    NoSuchBlock {
        rank: u32,
    },
    Exited {
        rank: u32,
    },
    /// The instruction only reaches its own block's.
    OutOfReach {
        rank: u32,
    },
}

impl Geometry {
    /// The shape in which a kernel runs, since its text may have a say in that.
    pub fn of_kernel(self, kernel: &ptx::Function) -> Geometry {
        let cluster = self.cluster.or(kernel.extents("reqnctapercluster"));
        if kernel.directive("blocksareclusters").is_none() {
            return Geometry { cluster, ..self };
        }
        let grid = [0, 1, 2].map(|axis| self.grid[axis].saturating_mul(cluster.map_or(1, |sizes| sizes[axis])));
        let block = kernel.extents("reqntid").filter(|_| self.block == [1; 3]).unwrap_or(self.block);
        Geometry { grid, block, cluster, ..self }
    }

    pub fn cluster_extents(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    pub fn blocks_per_cluster(&self) -> u64 {
        volume(self.cluster_extents())
    }

    /// The grid's extents, counted in clusters.
    pub fn grid_of_clusters(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.grid[axis] / self.cluster_extents()[axis].max(1))
    }

    /// The linear index of the block that has a rank in a cluster.
    pub fn block_in(&self, cluster: u64, rank: u32) -> u64 {
        let Some(extents) = self.cluster else { return cluster };
        let (outer, inner) = (coordinates(cluster, self.grid_of_clusters()), coordinates(rank.into(), extents));
        linear([0, 1, 2].map(|axis| outer[axis] * u64::from(extents[axis]) + inner[axis]), self.grid)
    }

    /// The linear index of the cluster that a block is in.
    pub fn cluster_of(&self, block: u64) -> u64 {
        let Some(extents) = self.cluster else { return block };
        let own = coordinates(block, self.grid);
        linear([0, 1, 2].map(|axis| own[axis] / u64::from(extents[axis].max(1))), self.grid_of_clusters())
    }
}

fn linear([x, y, z]: [u64; 3], [width, height, _]: [u32; 3]) -> u64 {
    x + u64::from(width) * (y + u64::from(height) * z)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_share_out_the_blocks() {
        let geometry = Geometry { grid: [4, 6, 2], cluster: Some([2, 3, 1]), ..Geometry::default() };
        assert_eq!([0, 1, 2, 5].map(|rank| geometry.block_in(1, rank)), [2, 3, 6, 11]);
        assert!((0..48).all(|index| geometry.cluster_of(geometry.block_in(index / 6, index as u32 % 6)) == index / 6));
    }
}
