//! The limits on a launch's shape. The virtual driver enforces them; for NVIDIA's they explain a refusal.

use host::Geometry;

pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const PORTABLE_CLUSTER: u32 = 8;

/// `CUfunction_attribute`.
pub mod attribute {
    pub const MAX_THREADS: u32 = 0;
    pub const STATIC_SHARED: u32 = 1;
    pub const CONSTANT: u32 = 2;
    pub const LOCAL: u32 = 3;
    pub const REGISTERS: u32 = 4;
    pub const PTX_VERSION: u32 = 5;
    pub const BINARY_VERSION: u32 = 6;
    pub const MAX_DYNAMIC_SHARED: u32 = 8;
    pub const SHARED_CARVEOUT: u32 = 9;
    pub const NEEDS_CLUSTER: u32 = 10;
    /// The height and the depth follow.
    pub const CLUSTER_WIDTH: u32 = 11;
    pub const NON_PORTABLE_CLUSTERS: u32 = 14;
    pub const COUNT: usize = 16;
}

/// What one kernel allows.
#[derive(Clone, Copy, Debug)]
pub struct KernelLimits {
    pub threads: u32,
    pub dynamic_shared: u32,
    /// From `.reqntid`.
    pub required_block: Option<[u32; 3]>,
}

/// The first rule that the launch breaks, in words.
pub fn violation(geometry: &Geometry, limits: &KernelLimits) -> Option<String> {
    for (what, sizes, most) in [("grid", geometry.grid, MAX_GRID), ("block", geometry.block, MAX_BLOCK)] {
        for ((axis, size), most) in ['x', 'y', 'z'].into_iter().zip(sizes).zip(most) {
            if !(1..=most).contains(&size) {
                return Some(format!("the {what}'s size in {axis} is {size}, and must be from 1 to {most}"));
            }
        }
    }
    let (threads, shared) = (geometry.threads_per_block(), geometry.dynamic_shared);
    if threads > MAX_THREADS.into() {
        Some(format!("a block has {threads} threads, and the limit is {MAX_THREADS}"))
    } else if threads > limits.threads.into() {
        Some(format!(
            "a block has {threads} threads, and this kernel's launch bounds or registers allow {}",
            limits.threads
        ))
    } else if let Some([x, y, z]) = limits.required_block.filter(|&required| required != geometry.block) {
        Some(format!("this kernel requires blocks of exactly ({x},{y},{z}) threads"))
    } else if shared > limits.dynamic_shared {
        Some(format!(
            "it asks for {shared} bytes of dynamic shared memory, and \
             `cudaFuncAttributeMaxDynamicSharedMemorySize` is {} for this kernel",
            limits.dynamic_shared
        ))
    } else {
        None
    }
}

/// What one kernel says about its clusters.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterLimits {
    pub required: Option<[u32; 3]>,
    /// From `.explicitcluster`.
    pub is_needed: bool,
    /// From `.maxclusterrank`.
    pub most: Option<u32>,
    pub is_portable: bool,
}

impl ClusterLimits {
    /// `attribute` gives the kernel's present attributes.
    pub fn new(kernel: &ptx::Function, attribute: impl Fn(u32) -> u32) -> ClusterLimits {
        let set = Some([0, 1, 2].map(|axis| attribute(attribute::CLUSTER_WIDTH + axis))).filter(|&set| set != [0; 3]);
        ClusterLimits {
            required: kernel.extents("reqnctapercluster").or(set),
            is_needed: kernel.directive("explicitcluster").is_some(),
            most: kernel.extents("maxclusterrank").map(|[most, ..]| most),
            is_portable: attribute(attribute::NON_PORTABLE_CLUSTERS) == 0,
        }
    }

    pub fn most_blocks(&self) -> u32 {
        self.most.unwrap_or(u32::MAX).min(if self.is_portable { PORTABLE_CLUSTER } else { cpu::MOST_IN_CLUSTER })
    }

    /// The first rule that the launch's clusters break, in words.
    pub fn violation(&self, geometry: &Geometry) -> Option<String> {
        let Some(extents @ [x, y, z]) = geometry.cluster.or(self.required) else {
            return self.is_needed.then(|| "this kernel needs a cluster size, and the launch gives none".to_owned());
        };
        let (blocks, [width, height, depth]) = (host::volume(extents), geometry.grid);
        if let Some([x, y, z]) = self.required.filter(|&required| required != extents) {
            Some(format!("this kernel requires clusters of exactly ({x},{y},{z}) blocks"))
        } else if (0..3).any(|axis| geometry.grid[axis].checked_rem(extents[axis]) != Some(0)) {
            Some(format!("a grid of ({width},{height},{depth}) blocks does not divide into clusters of ({x},{y},{z})"))
        } else if blocks <= self.most_blocks().into() {
            None
        } else if let Some(most) = self.most.filter(|&most| blocks > most.into()) {
            Some(format!("a cluster has {blocks} blocks, and this kernel's launch bounds allow {most}"))
        } else {
            Some(format!(
                "a cluster has {blocks} blocks; the limit is {PORTABLE_CLUSTER}, or {} with \
                 `cudaFuncAttributeNonPortableClusterSizeAllowed`",
                cpu::MOST_IN_CLUSTER
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_is_named() {
        let limits = KernelLimits { threads: 256, dynamic_shared: 100, required_block: None };
        let broken = |grid, block, dynamic_shared| {
            violation(&Geometry { grid, block, dynamic_shared, ..Geometry::default() }, &limits).unwrap_or_default()
        };
        assert_eq!(broken([1 << 30, 65535, 1], [4, 1, 64], 100), "");
        assert!(broken([0, 1, 1], [1; 3], 0).contains("grid's size in x is 0"));
        assert!(broken([1, 65536, 1], [1; 3], 0).contains("grid's size in y"));
        assert!(broken([1; 3], [48, 48, 1], 0).contains("2304 threads, and the limit is 1024"));
        assert!(broken([1; 3], [257, 1, 1], 0).contains("allow 256"));
        assert!(broken([1; 3], [1; 3], 101).contains("101 bytes"));
    }
}
