//! The limits on a launch's shape. The virtual driver enforces them; for NVIDIA's they explain a refusal.

use host::Geometry;

pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_is_named() {
        let limits = KernelLimits { threads: 256, dynamic_shared: 100, required_block: None };
        let broken = |grid, block, dynamic_shared| {
            violation(&Geometry { grid, block, dynamic_shared, cooperative: false }, &limits).unwrap_or_default()
        };
        assert_eq!(broken([1 << 30, 65535, 1], [4, 1, 64], 100), "");
        assert!(broken([0, 1, 1], [1; 3], 0).contains("grid's size in x is 0"));
        assert!(broken([1, 65536, 1], [1; 3], 0).contains("grid's size in y"));
        assert!(broken([1; 3], [48, 48, 1], 0).contains("2304 threads, and the limit is 1024"));
        assert!(broken([1; 3], [257, 1, 1], 0).contains("allow 256"));
        assert!(broken([1; 3], [1; 3], 101).contains("101 bytes"));
    }
}
