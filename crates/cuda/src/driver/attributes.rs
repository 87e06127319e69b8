//! The virtual device's `CUdevice_attribute`s: an H100's, less the features that the virtual driver lacks.

pub use cpu::{BLOCKS_PER_MULTIPROCESSOR, MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR};

use crate::launch_rules::{MAX_BLOCK, MAX_GRID, MAX_THREADS};

pub const ARCH_MAJOR: u32 = 75;
pub const ARCH_MINOR: u32 = 76;
const LAST: u32 = 147;

pub const SHARED_PER_MULTIPROCESSOR: u32 = 228 << 10;
pub const SHARED_PER_BLOCK: u32 = 48 << 10;
pub const SHARED_PER_BLOCK_OPT_IN: u32 = 227 << 10;
pub const SHARED_RESERVED_PER_BLOCK: u32 = 1 << 10;
pub const WARP_SIZE: u32 = 32;
pub const PITCH_ALIGNMENT: u32 = 512;

/// The limits of textures and surfaces, as runs of consecutive attributes.
const IMAGE_LIMITS: &[(u32, &[u32])] = &[
    (21, &[131072, 131072, 65536, 16384, 16384, 16384, 32768, 32768, 2048, 512]),
    (42, &[32768, 2048, 1, 32768, 32768, 8192, 8192, 32768]),
    (51, &[32, 32768, 32768, 2046, 32768, 131072, 65536, 16384, 16384, 16384, 32768, 2048, 32768, 32768, 2048]),
    (66, &[32768, 32768, 2046, 1 << 28, 131072, 65000, 2097120, 32768, 32768]),
    (77, &[32768]),
];

/// Overlapped copies (15), mapped host memory (19), concurrent kernels (31), ECC (32), unified addressing (41), stream
/// priorities (78), L1 caching (79, 80), managed memory (83, 89), preemption (90), host registration (91, 99, 113),
/// cooperative launches (95), virtual memory management (102) with compression (107), memory pools (115), 64-bit and NOR
/// stream memory operations (122, 123), sharing between processes (103, 119, 125) and pools of host memory (142, 144).
const FEATURES: &[u32] =
    &[15, 19, 31, 32, 41, 78, 79, 80, 83, 89, 90, 91, 95, 99, 102, 103, 107, 113, 115, 119, 122, 123, 125, 142, 144];

/// `None` if there is no such attribute.
pub fn value(attribute: u32, arch: u32) -> Option<u32> {
    let image_limit = |&(first, run): &(u32, &[u32])| run.get(attribute.checked_sub(first)? as usize).copied();
    Some(match attribute {
        1 => MAX_THREADS,
        2..=4 => MAX_BLOCK[attribute as usize - 2],
        5..=7 => MAX_GRID[attribute as usize - 5],
        8 => SHARED_PER_BLOCK,
        9 => 64 << 10, // constant memory
        10 => WARP_SIZE,
        11 => i32::MAX as u32, // pitch
        12 | 82 => 64 << 10,   // registers per block and per multiprocessor
        13 => 1_980_000,       // clock, in kHz
        14 => PITCH_ALIGNMENT,
        16 => MULTIPROCESSORS,
        36 => 2_619_000, // memory clock, in kHz
        37 => 5120,      // memory bus width
        38 => 50 << 20,  // L2 cache
        39 => THREADS_PER_MULTIPROCESSOR,
        40 => 3, // copy engines
        ARCH_MAJOR => arch / 10,
        ARCH_MINOR => arch % 10,
        81 => SHARED_PER_MULTIPROCESSOR,
        87 => 2, // single to double precision speed
        97 => SHARED_PER_BLOCK_OPT_IN,
        106 => BLOCKS_PER_MULTIPROCESSOR,
        108 => 32_768_000,  // persisting L2 cache
        109 => 134_217_728, // access policy window
        111 => SHARED_RESERVED_PER_BLOCK,
        120 | 127 => (arch >= super::cluster::HOPPER).into(), // clusters and tensor maps
        126 => 4,                                             // memory synchronisation domains
        131 => u32::MAX,                                      // no NUMA node
        _ if FEATURES.contains(&attribute) => 1,
        _ if (1..=LAST).contains(&attribute) => IMAGE_LIMITS.iter().find_map(image_limit).unwrap_or(0),
        _ => return None,
    })
}
