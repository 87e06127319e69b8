//! Fits the rewritten PTX to the device: its header, and how many registers a kernel may use.

use host::Checks;
use ptx::{FunctionId, Module};
use rustc_hash::FxHashMap;

/// The device and its driver.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// 90 for compute capability 9.0.
    pub arch: u32,
    /// As `cuDriverGetVersion` gives it.
    pub driver_version: u32,
}

/// The checks need instructions that older ones lack.
const OLDEST_TARGET: u32 = 50;
/// The first version with `activemask`, which the checks use.
const ACTIVE_MASK: (u32, u32) = (6, 2);
/// The first version that allows more than 4 KiB of kernel parameters.
const LARGE_PARAMETERS: (u32, u32) = (8, 1);
/// The first version with `atom.b128`.
const WIDE_ATOMICS: (u32, u32) = (8, 3);

impl Target {
    pub fn has_wide_atomics(self, module: &Module) -> bool {
        module.arch().min(self.arch) >= 90 && self.version_of(module) >= WIDE_ATOMICS
    }

    fn version_of(self, module: &Module) -> (u32, u32) {
        module.units.iter().map(|unit| unit.version).max().unwrap_or_default().min(self.newest_ptx())
    }

    /// PTX for an older device keeps its target, and with it its meaning. Newer PTX is retargeted.
    pub fn header(self, module: &Module, parameter_bytes: usize, unoptimised: bool) -> String {
        let needed = if parameter_bytes > 4096 { LARGE_PARAMETERS } else { ACTIVE_MASK };
        let (major, minor) = self.version_of(module).max(needed.min(self.newest_ptx()));
        let arch = module.arch().max(OLDEST_TARGET).min(self.arch);
        let mut words = module.units.iter().flat_map(|unit| &unit.target);
        let suffix =
            words.find_map(|word| word.strip_prefix(&format!("sm_{}", self.arch)).filter(|s| matches!(*s, "a" | "f")));
        // The assembler insists on a debug section in a debug module.
        let (debug, section) = if unoptimised { (", debug", ".section .debug_info {}\n") } else { ("", "") };
        let suffix = suffix.unwrap_or_default();
        format!(".version {major}.{minor}\n.target sm_{arch}{suffix}{debug}\n.address_size 64\n{section}")
    }

    /// PTX ISA, "Release Notes".
    fn newest_ptx(self) -> (u32, u32) {
        match (self.driver_version / 1000, self.driver_version % 1000 / 10) {
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }
}

/// Whether the function was built with `-G`.
pub fn is_debug(module: &Module, function: FunctionId) -> bool {
    module.units[module.function(function).unit].target.iter().any(|word| word == "debug")
}

/// Whether a kernel of a `-G` build is better left unoptimised, as the program had it. The optimiser inlines every
/// call, and with the thousands of small calls in a template library that takes minutes. No function may recurse.
pub fn is_too_large_to_inline(module: &Module, kernel: FunctionId, checks: Checks) -> bool {
    // A few seconds of the optimiser's time.
    let most_instructions = if checks.uninit { 1000 } else { 5000 };
    fn inlined_size(module: &Module, id: FunctionId, known: &mut FxHashMap<FunctionId, u64>) -> u64 {
        if !known.contains_key(&id) {
            let instructions = module.body(id).into_iter().flat_map(|body| &body.instructions);
            let callees = instructions.map(|instruction| instruction.as_call().and_then(|call| call.direct()));
            let sizes = callees.map(|callee| callee.map_or(1, |callee| inlined_size(module, callee, known)));
            let size = sizes.fold(0, u64::saturating_add);
            known.insert(id, size);
        }
        known[&id]
    }
    is_debug(module, kernel) && inlined_size(module, kernel, &mut FxHashMap::default()) > most_instructions
}

/// Whether a checked kernel has as many resident blocks as the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Occupancy {
    Kept,
    /// For half as many registers again, so that shadows do not push the program's own values out to memory.
    Traded,
    /// For a kernel that does not compile with fewer registers, as when those of a `wgmma` cannot be spilled.
    GivenUp,
}

impl Occupancy {
    /// The register limit for a kernel that has `original` registers and allows blocks of `most_threads`. One that
    /// `declares` that bound is mostly launched with it.
    pub fn registers(self, original: u32, most_threads: u32, declares: bool) -> u32 {
        let warps = most_threads.div_ceil(4 * 32).max(1);
        let (legal, traded) = (PER_LANE / warps / 8 * 8, register_limit(original * 3 / 2));
        let wanted = match self {
            Occupancy::Kept => 0,
            // Only whole blocks are resident, and they may as well have what is left over.
            Occupancy::Traded if declares => (legal / (legal / traded).max(1) / 8 * 8).min(255),
            Occupancy::Traded => traded,
            Occupancy::GivenUp => 255,
        };
        wanted.max(register_limit(original)).min(legal)
    }
}

/// A quarter of a multiprocessor has this many registers for each lane, and hands them out in eights.
const PER_LANE: u32 = 512;

/// The most registers with which as many warps fit on a multiprocessor as with `original`. Every launch that was
/// legal then stays so, and blocks that wait for each other are still resident together.
pub fn register_limit(original: u32) -> u32 {
    const MOST_WARPS: u32 = 16;
    let warps = (PER_LANE / original.clamp(1, 255).next_multiple_of(8)).min(MOST_WARPS);
    (PER_LANE / warps / 8 * 8).min(255)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(version: &str, target: &str, driver_version: u32) -> String {
        let module = Module::parse(format!(".version {version}\n.target {target}\n.address_size 64\n")).unwrap();
        Target { arch: 90, driver_version }.header(&module, 0, false).lines().take(2).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_a_debug_kernel_with_a_large_call_tree_stays_unoptimised() {
        let verdict = |target: &str, depth: usize| {
            let level = |at: usize| format!(".func f{}() {{ call f{at}; call f{at}; }}", at + 1);
            let functions: String = (0..depth).map(level).collect();
            let text = format!(
                ".version 8.0 .target {target} .func f0() {{ ret; }} {functions} .entry k() {{ call f{depth}; }}"
            );
            let module = Module::parse(text).unwrap();
            is_too_large_to_inline(&module, module.kernel("k").unwrap(), Checks::MEMORY)
        };
        assert_eq!(
            [verdict("sm_90, debug", 80), verdict("sm_90, debug", 4), verdict("sm_90", 80)],
            [true, false, false]
        );
    }

    #[test]
    fn only_newer_ptx_is_retargeted() {
        assert_eq!(header("7.0", "sm_70, debug", 13000), ".version 7.0 .target sm_70");
        assert_eq!(header("8.0", "sm_90a", 13000), ".version 8.0 .target sm_90a");
        assert_eq!(header("9.0", "sm_120a", 12080), ".version 8.7 .target sm_90");
    }

    #[test]
    fn trading_occupancy_keeps_the_largest_block_legal() {
        let kernels = [(12, 1024), (32, 1024), (56, 1024), (64, 128), (72, 896), (200, 256)];
        let traded = kernels.map(|(registers, threads)| Occupancy::Traded.registers(registers, threads, false));
        assert_eq!(traded, [32, 48, 64, 96, 72, 255]);
        let declared = kernels.map(|(registers, threads)| Occupancy::Traded.registers(registers, threads, true));
        assert_eq!((declared, Occupancy::Traded.registers(74, 384, true)), ([32, 64, 64, 96, 72, 255], 168));
    }

    #[test]
    fn the_register_limit_keeps_occupancy() {
        assert_eq!([8, 32, 33, 64, 81, 100, 129, 200].map(register_limit), [32, 32, 40, 64, 96, 128, 168, 255]);
    }
}
