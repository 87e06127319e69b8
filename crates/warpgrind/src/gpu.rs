//! Asks NVIDIA's driver about the machine's first GPU.
//!
//! Starting the driver takes tenths of a second, and the program will do it again. So a GPU that was found is
//! remembered, for as long as nothing changes that decides which one comes first.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use libloading::{Library, Symbol};
use serde::{Deserialize, Serialize};

/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR` and `_MINOR`.
const CAPABILITY_ATTRIBUTES: [c_int; 2] = [75, 76];
const CUDA_ERROR_NO_DEVICE: c_int = 100;
const MEMO: &str = "gpu.json";

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    /// The compute capability, such as 90.
    pub arch: u32,
    pub driver: PathBuf,
}

impl Gpu {
    /// The error says why there is none. With no `cache`, the driver is always asked.
    pub fn find(cache: Option<&Path>) -> Result<Self, String> {
        let library = load_driver()?;
        // SAFETY: only the address is used.
        let code = *unsafe { entry::<*const c_void>(library, "cuInit") }?;
        let driver = library_path(code).ok_or("the NVIDIA driver's file cannot be located")?;
        let Some((cache, now)) = cache.zip(circumstances(&driver)) else { return Self::ask(library, driver) };
        let memo =
            fs::read(cache.join(MEMO)).ok().and_then(|text| serde_json::from_slice::<(String, Self)>(&text).ok());
        match memo {
            Some((then, gpu)) if then == now => Ok(gpu),
            _ => Self::ask(library, driver).inspect(|gpu| _ = gpu.remember(cache, &now)),
        }
    }

    fn remember(&self, cache: &Path, circumstances: &str) -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(cache)?;
        file.write_all(&serde_json::to_vec(&(circumstances, self))?)?;
        Ok(file.persist(cache.join(MEMO)).map(drop)?)
    }

    fn ask(library: &Library, driver: PathBuf) -> Result<Self, String> {
        let (mut count, mut device, mut name, mut capability) = (0, 0, [0_u8; 256], [0; 2]);
        // SAFETY: the signatures are those of cuda.h, and each pointer leads to a live local of the size given.
        unsafe {
            let init = entry::<unsafe extern "C" fn(c_uint) -> c_int>(library, "cuInit")?;
            let get_count = entry::<unsafe extern "C" fn(*mut c_int) -> c_int>(library, "cuDeviceGetCount")?;
            let get = entry::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(library, "cuDeviceGet")?;
            let get_name =
                entry::<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>(library, "cuDeviceGetName")?;
            let get_attribute =
                entry::<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int>(library, "cuDeviceGetAttribute")?;
            check(init(0))?;
            check(get_count(&mut count))?;
            check(if count > 0 { get(&mut device, 0) } else { CUDA_ERROR_NO_DEVICE })?;
            check(get_name(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
            for (value, attribute) in capability.iter_mut().zip(CAPABILITY_ATTRIBUTES) {
                check(get_attribute(value, attribute, device))?;
            }
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, arch: (capability[0] * 10 + capability[1]) as u32, driver })
    }
}

/// The boot, the driver, CUDA's variables and the device files, of which a scheduler may lend a job only some.
fn circumstances(driver: &Path) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let installed = fs::metadata(driver).and_then(|file| file.modified()).ok()?;
    let variables = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_PIPE_DIRECTORY"].map(env::var_os);
    let files = fs::read_dir("/dev").ok()?.flatten().filter(|file| file.file_name().as_bytes().starts_with(b"nvidia"));
    let mut devices: Vec<PathBuf> = files.map(|file| file.path()).filter(|path| is_usable(path)).collect();
    devices.sort();
    Some(format!("{:?}", (boot, driver, installed, variables, devices)))
}

fn is_usable(device: &Path) -> bool {
    // SAFETY: the path is a C string that outlives the call.
    let allows = |path: CString| unsafe { libc::access(path.as_ptr(), libc::R_OK | libc::W_OK) } == 0;
    CString::new(device.as_os_str().as_bytes()).is_ok_and(allows)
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
