//! Fits the rewritten PTX to the device: its header, and how many registers a kernel may use.

use ptx::Module;

/// The device and its driver.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// 90 for compute capability 9.0.
    pub arch: u32,
    /// As `cuDriverGetVersion` gives it.
    pub driver_version: u32,
}

/// The first version that allows more than 4 KiB of kernel parameters.
const LARGE_PARAMETERS: (u32, u32) = (8, 1);

impl Target {
    /// PTX for an older device keeps its target, and with it its meaning. Newer PTX is retargeted.
    pub fn header(self, module: &Module, parameter_bytes: usize) -> String {
        let own = module.units.iter().map(|unit| unit.version).max().unwrap_or_default();
        let wanted = own.max(if parameter_bytes > 4096 { LARGE_PARAMETERS } else { (6, 0) });
        let (major, minor) = wanted.min(self.newest_ptx());
        let arch = module.arch().min(self.arch);
        let mut words = module.units.iter().flat_map(|unit| &unit.target);
        let suffix =
            words.find_map(|word| word.strip_prefix(&format!("sm_{}", self.arch)).filter(|s| matches!(*s, "a" | "f")));
        format!(".version {major}.{minor}\n.target sm_{arch}{}\n.address_size 64\n", suffix.unwrap_or_default())
    }

    /// PTX ISA, "Release Notes".
    fn newest_ptx(self) -> (u32, u32) {
        match (self.driver_version / 1000, self.driver_version % 1000 / 10) {
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }
}

/// The most registers with which as many warps fit on a multiprocessor as with `original`. Every launch that was
/// legal then stays so, and blocks that wait for each other are still resident together.
pub fn register_limit(original: u32) -> u32 {
    // A quarter of a multiprocessor has this many registers for each lane, and hands them out in eights.
    const PER_LANE: u32 = 512;
    const MOST_WARPS: u32 = 16;
    let warps = (PER_LANE / original.clamp(1, 255).next_multiple_of(8)).min(MOST_WARPS);
    (PER_LANE / warps / 8 * 8).min(255)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(version: &str, target: &str, driver_version: u32) -> String {
        let module = Module::parse(format!(".version {version}\n.target {target}\n.address_size 64\n")).unwrap();
        Target { arch: 90, driver_version }.header(&module, 0).lines().take(2).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_newer_ptx_is_retargeted() {
        assert_eq!(header("7.0", "sm_70, debug", 13000), ".version 7.0 .target sm_70");
        assert_eq!(header("8.0", "sm_90a", 13000), ".version 8.0 .target sm_90a");
        assert_eq!(header("9.0", "sm_120a", 12080), ".version 8.7 .target sm_90");
    }

    #[test]
    fn the_register_limit_keeps_occupancy() {
        assert_eq!([8, 32, 33, 64, 81, 100, 129, 200].map(register_limit), [32, 32, 40, 64, 96, 128, 168, 255]);
    }
}
