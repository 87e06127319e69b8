//! Programs that offload with clang's OpenMP. Its runtime runs a target region on the host, and says nothing, when it
//! has no image for the device.

use std::fs::File;
use std::sync::LazyLock;

use memmap2::Mmap;
use report::names;
use report::wire::Event;

use crate::{driver, process, stack};

pub const ADD_LINE_TABLES: &str = "rebuild with `-gline-tables-only` or `-g`; either makes clang keep the PTX";

static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| stack::binaries().iter().any(|binary| is_runtime(&binary.path)));

/// Whether the runtime was loaded when the program reached CUDA.
pub fn is_present() -> bool {
    *IS_PRESENT
}

pub fn is_runtime(path: &str) -> bool {
    stack::is_named(path, &[names::OFFLOAD_RUNTIME])
}

/// Fits the virtual device to the program's images, and ends the run if some have no device. `device_archs` is only
/// called after that.
pub fn driver_started(device_archs: impl FnOnce() -> Vec<u32>) {
    let binaries = if is_present() { stack::binaries() } else { return };
    let built: Vec<_> = binaries
        .iter()
        .map(|binary| (&binary.path, archs_in(&binary.path)))
        .filter(|(_, archs)| !archs.is_empty())
        .collect();
    let Some((_, first)) = built.first() else { return };
    process::send(&Event::Offloads);
    if process::real_driver().is_none() {
        driver::pick_arch(first);
    }
    let devices = device_archs();
    let runs = |image: &u32| devices.iter().any(|device| image / 10 == device / 10 && image <= device);
    if let (Some((path, archs)), Some(device)) =
        (built.iter().find(|(_, archs)| !archs.iter().any(runs)), devices.first())
    {
        let archs: Vec<String> = archs.iter().map(|arch| format!("sm_{arch}")).collect();
        let path = std::fs::canonicalize(path).unwrap_or(path.into());
        process::fatal(
            format!(
                "the target regions of {} would run on the host: they are built for {}, and the device is sm_{device}",
                path.display(),
                archs.join(" and ")
            ),
            format!("rebuild with `--offload-arch=sm_{device}`, or use `--engine cpu` without `--arch`"),
        );
    }
}

/// Says what the checks let pass in a kernel that is about to be launched for the first time.
pub fn kernel_found(module: &ptx::Module, kernel: ptx::FunctionId) {
    let looks = |&function: &ptx::FunctionId| {
        module.body(function).is_ok_and(|body| body.numbered().any(|(at, _)| module.is_idle_look(body, at)))
    };
    if module.is_openmp()
        && module.reachable([ptx::Symbol::Function(kernel)]).is_ok_and(|all| all.functions.iter().any(looks))
    {
        let message = "OpenMP's runtime races on its table of dynamic schedules, which is not the program's fault but can \
                       crash it on a GPU; `schedule(static)` avoids that";
        process::send(&Event::Note { message: message.into() });
    }
}

fn archs_in(path: &str) -> Vec<u32> {
    // SAFETY: the file is one that the process has mapped already, on the same terms.
    let contents = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
    contents.map(|contents| image::offloaded_archs(&contents)).unwrap_or_default()
}
