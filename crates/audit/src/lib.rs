//! The dynamic linker's auditor (`LD_AUDIT`, see rtld-audit(7)) for runs on the virtual driver.
//!
//! NVIDIA's runtime needs NVIDIA's driver, so a program must use ours instead, however it was linked. Searches for
//! the shared libraries end at warpgrind's, and each statically linked copy of the runtime has its public entries
//! pointed at ours, in memory, before any constructor can call them. cuBLAS's entries are led to ours too.
//!
//! Over NVIDIA's driver this library is preloaded instead, only to load warpgrind's before the program starts.

mod blas;
mod restore;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_long, c_uint};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use redirect::Loaded;
use report::wire::{Driver, Event, LIBRARY_VARIABLE, Sender, Settings};

/// `la_objsearch` is given the name as it was asked for, and not yet a candidate path.
const LA_SER_ORIG: c_uint = 1;
/// `la_activity` says that the objects of a start-up or a `dlopen` are all mapped.
const LA_ACT_CONSISTENT: c_uint = 0;

static LIBRARY: LazyLock<Option<CString>> =
    LazyLock::new(|| CString::new(std::env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty())?.into_vec()).ok());

static OBJECTS: Mutex<Objects> = Mutex::new(Objects { library: None, entries: OnceCell::new(), pending: Vec::new() });

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    let (Some(name), Ok(settings)) = (LIBRARY.as_ref(), Settings::from_environment()) else { return };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    match settings.driver {
        Driver::Virtual => restore::preload(path),
        Driver::Real(_) => {
            restore::search_path(path);
            load_early(name);
        }
    }
}

/// NVIDIA's runtime opens its driver only inside its first call, which is too late to watch that call. Preloading
/// our library itself would put its runtime entries in the place of NVIDIA's.
fn load_early(path: &CStr) {
    // SAFETY: both names are C strings, and the symbol is a function of our library that takes and returns nothing.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        let watch =
            if library.is_null() { library } else { libc::dlsym(library, c"warpgrind_watch_runtimes".as_ptr()) };
        if let Some(watch) = std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn()>>(watch) {
            watch();
        }
    }
}

/// The public start of glibc's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    bias: usize,
    name: *const c_char,
}

struct Object {
    path: PathBuf,
    bias: usize,
    /// The dynamic linker's name for it.
    cookie: usize,
}

struct Objects {
    library: Option<Object>,
    /// The addresses of the library's exports, read when one is first wanted.
    entries: OnceCell<HashMap<Vec<u8>, usize>>,
    /// Mapped, and not yet looked at.
    pending: Vec<Object>,
}

#[unsafe(no_mangle)]
pub extern "C" fn la_version(_newest: c_uint) -> c_uint {
    1
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(name: *const c_char, _cookie: *mut usize, stage: c_uint) -> *const c_char {
    // SAFETY: the caller's promise.
    let path = unsafe { CStr::from_ptr(name) }.to_bytes();
    // A bare name is replaced only once it has become a candidate path. The dynamic linker then goes on knowing our
    // library by that name, which it needs in order to match symbol versions.
    let is_final = stage != LA_SER_ORIG || path.contains(&b'/');
    LIBRARY.as_ref().filter(|_| is_final && is_replaced(path)).map_or(name, |library| library.as_ptr())
}

/// # Safety
/// `map` and `cookie` describe an object that has just been mapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objopen(map: *const LinkMap, namespace: c_long, cookie: *mut usize) -> c_uint {
    // SAFETY: the caller's promise; an object's name is a C string, empty for the program itself.
    let (name, bias, cookie) = unsafe { (CStr::from_ptr((*map).name), (*map).bias, *cookie) };
    let path = if name.is_empty() { "/proc/self/exe".as_ref() } else { OsStr::from_bytes(name.to_bytes()) };
    let object = Object { path: path.into(), bias, cookie };
    let mut objects = OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
    if LIBRARY.as_deref() != Some(name) {
        objects.divert_blas(&object);
        objects.pending.push(object);
    } else if namespace == libc::LM_ID_BASE {
        objects.library.get_or_insert(object);
    }
    0
}

/// A `dlopen` that fails unmaps its objects before they were ever consistent.
///
/// # Safety
/// `cookie` is the one that `la_objopen` was given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objclose(cookie: *mut usize) -> c_uint {
    // SAFETY: the caller's promise.
    let cookie = unsafe { *cookie };
    OBJECTS.lock().unwrap_or_else(PoisonError::into_inner).pending.retain(|object| object.cookie != cookie);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn la_activity(_cookie: *mut usize, activity: c_uint) {
    let mut objects = OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
    if activity != LA_ACT_CONSISTENT || objects.library.is_none() {
        return;
    }
    for object in std::mem::take(&mut objects.pending) {
        if let Err(error) = objects.redirect_runtime(&object) {
            give_up(&object.path, &error);
        }
    }
}

impl Object {
    fn loaded(&self) -> Loaded<'_> {
        Loaded { path: &self.path, bias: self.bias }
    }
}

impl Objects {
    /// A runtime that is missed here, for want of symbols, says so at its first call.
    fn redirect_runtime(&self, object: &Object) -> std::io::Result<()> {
        // SAFETY: the object's code has not begun to run, and our export of each name has the same signature.
        unsafe { object.loaded().redirect_runtime(|name| self.entry(name, object)) }
    }

    /// This comes before anything is bound to the object's symbols. A cuBLAS that is missed says so at its first call.
    fn divert_blas(&self, object: &Object) {
        if let Some(chosen) = blas::diverted_entries(&object.path)
            && let Some(target) = self.entry(b"warpgrind_blas", object)
        {
            // SAFETY: that export serves any of cuBLAS's entries.
            _ = unsafe { object.loaded().divert_exports(chosen, target) };
        }
    }

    /// One of our library's exports, which is wanted for `object`.
    fn entry(&self, name: &[u8], object: &Object) -> Option<usize> {
        let library = self.library.as_ref()?;
        let read = || library.loaded().exports().unwrap_or_else(|error| give_up(&object.path, &error));
        self.entries.get_or_init(read).get(name).copied()
    }
}

fn is_replaced(path: &[u8]) -> bool {
    let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let is_version = |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    ["libcuda.so", "libcudart.so"].iter().any(|stem| file.strip_prefix(stem.as_bytes()).is_some_and(is_version))
}

fn give_up(path: &Path, error: &std::io::Error) -> ! {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let message = format!("cannot redirect the CUDA runtime that is linked into {}: {error}", path.display());
    let cure = "link with `-cudart shared`, or use `--engine gpu`".to_owned();
    match Settings::from_environment().ok().and_then(|settings| Sender::open(&settings.run?).ok()) {
        Some(sender) => sender.send(&Event::Fatal { message, cure, test: None }),
        None => eprintln!("warpgrind: {message}; {cure}"),
    }
    // SAFETY: ending the process has no precondition.
    unsafe { libc::_exit(125) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_driver_and_the_runtime_are_replaced() {
        for path in ["libcuda.so", "/usr/lib/libcuda.so.1", "libcudart.so.13", "/x/libcudart.so.12.9.79"] {
            assert!(super::is_replaced(path.as_bytes()), "{path}");
        }
        for path in ["libcudart_helper.so", "libcudadebugger.so.1", "/libcuda.so/libm.so", "libcuda.so.backup"] {
            assert!(!super::is_replaced(path.as_bytes()), "{path}");
        }
    }
}
