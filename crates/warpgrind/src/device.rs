//! Chooses the engine and the driver under it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libloading::{Library, Symbol};
use report::wire::{Driver, Engine};

use crate::failure::Failure;
use crate::options::{EngineChoice, Options};

pub const VIRTUAL_ARCH: u32 = 90;
/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR` and `_MINOR`.
const CAPABILITY_ATTRIBUTES: [c_int; 2] = [75, 76];
const CUDA_ERROR_NO_DEVICE: c_int = 100;

pub struct Device {
    pub engine: Engine,
    pub driver: Driver,
    /// The compute capability to compile for.
    pub arch: u32,
    /// Says which engine was taken.
    pub description: String,
}

pub struct Gpu {
    pub name: String,
    pub device: Device,
}

impl Device {
    pub fn choose(options: &Options) -> Result<Self, Failure> {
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
            (EngineChoice::Gpu, None) => find_gpu().map(|gpu| gpu.device).map_err(|reason| {
                Failure::new(
                    format!("the GPU engine cannot run: {reason}"),
                    "use `--engine cpu`, which needs no GPU or driver",
                )
            }),
            (EngineChoice::Auto, None) if !options.virtual_driver => Ok(find_gpu()
                .map(|gpu| gpu.device)
                .unwrap_or_else(|reason| on_cpu(Engine::Cpu, &format!("using the CPU engine, as {reason}")))),
            (EngineChoice::Auto | EngineChoice::Cpu, _) => Ok(on_cpu(Engine::Cpu, "using the CPU engine")),
        }
    }
}

/// The first GPU of the installed driver, or why there is none.
pub fn find_gpu() -> Result<Gpu, String> {
    let library = load_driver()?;
    let (mut count, mut device, mut name, mut capability) = (0, 0, [0_u8; 256], [0; 2]);
    // SAFETY: the signatures are those of cuda.h, and each pointer leads to a live local of the size given.
    let driver_code = unsafe {
        let init = entry::<unsafe extern "C" fn(c_uint) -> c_int>(library, "cuInit")?;
        let get_count = entry::<unsafe extern "C" fn(*mut c_int) -> c_int>(library, "cuDeviceGetCount")?;
        let get = entry::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(library, "cuDeviceGet")?;
        let get_name = entry::<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>(library, "cuDeviceGetName")?;
        let get_attribute =
            entry::<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int>(library, "cuDeviceGetAttribute")?;
        check(init(0))?;
        check(get_count(&mut count))?;
        check(if count > 0 { get(&mut device, 0) } else { CUDA_ERROR_NO_DEVICE })?;
        check(get_name(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
        for (value, attribute) in capability.iter_mut().zip(CAPABILITY_ATTRIBUTES) {
            check(get_attribute(value, attribute, device))?;
        }
        *init as *const c_void
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let device = Device {
        engine: Engine::Gpu,
        driver: Driver::Real(library_path(driver_code).ok_or("the NVIDIA driver's file cannot be located")?),
        arch: (capability[0] * 10 + capability[1]) as u32,
        description: format!("using the GPU engine on {name}"),
    };
    Ok(Gpu { name: name.into_owned(), device })
}

/// The newest CUDA that the installed driver supports.
pub fn driver_version() -> Option<[c_int; 2]> {
    let mut version = 0;
    // SAFETY: the signature is that of cuda.h, and the pointer leads to a live local.
    let result = unsafe {
        entry::<unsafe extern "C" fn(*mut c_int) -> c_int>(load_driver().ok()?, "cuDriverGetVersion").ok()?(
            &mut version,
        )
    };
    check(result).ok().map(|()| [version / 1000, version % 1000 / 10])
}

fn load_driver() -> Result<&'static Library, String> {
    // SAFETY: the driver is made to be loaded into any process.
    let library = unsafe { Library::new("libcuda.so.1") }.map_err(|_| "no NVIDIA driver is installed")?;
    // An initialised driver runs threads, so it must never be unloaded.
    Ok(Box::leak(Box::new(library)))
}

/// # Safety
/// `F` must be the function's type.
unsafe fn entry<'a, F>(library: &'a Library, name: &str) -> Result<Symbol<'a, F>, String> {
    // SAFETY: the caller vouches for the type.
    unsafe { library.get(name.as_bytes()) }.map_err(|_| format!("the NVIDIA driver lacks {name}"))
}

fn check(result: c_int) -> Result<(), String> {
    match result {
        0 => Ok(()),
        CUDA_ERROR_NO_DEVICE => Err("the NVIDIA driver finds no GPU".into()),
        error => Err(format!("the NVIDIA driver does not start (CUDA error {error})")),
    }
}

/// The absolute path of the loaded library that holds `code`.
fn library_path(code: *const c_void) -> Option<PathBuf> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: when `dladdr` succeeds it has filled `info`, whose file name lives as long as the library.
    let path =
        unsafe { (libc::dladdr(code, info.as_mut_ptr()) != 0).then(|| CStr::from_ptr(info.assume_init().dli_fname)) }?;
    std::fs::canonicalize(OsStr::from_bytes(path.to_bytes())).ok()
}
