//! Chooses the engine and the driver under it.

use std::path::Path;

use report::wire::{Driver, Engine};

use crate::failure::Failure;
use crate::gpu::Gpu;
use crate::options::{EngineChoice, Options};

pub const VIRTUAL_ARCH: u32 = 90;

pub struct Device {
    pub engine: Engine,
    pub driver: Driver,
    /// The compute capability to compile for.
    pub arch: u32,
    /// Says which engine was taken.
    pub description: String,
}

impl Device {
    pub fn choose(options: &Options, cache: Option<&Path>) -> Result<Self, Failure> {
        let on_gpu = || Gpu::find(cache).map(Self::from);
        let on_cpu = |engine, description: &str| Self {
            engine,
            driver: Driver::Virtual,
            arch: options.arch.unwrap_or(VIRTUAL_ARCH),
            description: description.to_owned(),
        };
        let virtual_option = options
            .arch
            .and(Some("--arch"))
            .or(options.seed.and(Some("--seed")))
            .or(options.devices.and(Some("--devices")));
        match (options.engine, virtual_option) {
            (EngineChoice::Gpu, _) if options.virtual_driver => {
                Ok(on_cpu(Engine::Gpu, "using the GPU engine on the virtual device"))
            }
            (EngineChoice::Gpu, Some(option)) => {
                Err(Failure::new(format!("`{option}` cannot change a real GPU"), "leave it out, or use `--engine cpu`"))
            }
            (EngineChoice::Gpu, None) => on_gpu().map_err(|reason| {
                Failure::new(
                    format!("the GPU engine cannot run: {reason}"),
                    "use `--engine cpu`, which needs no GPU or driver",
                )
            }),
            (EngineChoice::Auto, None) if !options.virtual_driver => {
                Ok(on_gpu().unwrap_or_else(|reason| on_cpu(Engine::Cpu, &format!("using the CPU engine, as {reason}"))))
            }
            (EngineChoice::Auto | EngineChoice::Cpu, _) => Ok(on_cpu(Engine::Cpu, "using the CPU engine")),
        }
    }
}

impl From<Gpu> for Device {
    fn from(gpu: Gpu) -> Self {
        let description = format!("using the GPU engine on {}", gpu.name);
        Self { engine: Engine::Gpu, driver: Driver::Real(gpu.driver), arch: gpu.arch, description }
    }
}
