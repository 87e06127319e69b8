//! Gets warpgrind back into a process whose loader variables were replaced, as CTest's `ENVIRONMENT` property does.
//!
//! Each engine sets two variables, and this library arrives by one of them. The dynamic linker has read the other
//! already, so the process starts again with it mended. None of the program's own code has run by then.

use std::env;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// With `LD_AUDIT` alone, a statically linked runtime has nothing to be pointed at.
pub fn preload(library: &Path) {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let mut entries = list.as_bytes().split(|byte| b": ".contains(byte));
    if !entries.any(|entry| entry == library.as_os_str().as_bytes()) {
        start_again("LD_PRELOAD", [&list, library.as_os_str()]);
    }
}

/// Unless our driver is the first on the search path, the program would get NVIDIA's and run unchecked.
pub fn search_path(library: &Path) {
    let (Some(folder), Some(name)) = (library.parent(), library.file_name()) else { return };
    let list = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let first = env::split_paths(&list).find(|entry| entry == folder || entry.join(name).exists());
    if first.is_none_or(|first| first != folder) {
        start_again("LD_LIBRARY_PATH", [folder.as_os_str(), &list]);
    }
}

/// Returns only if that fails. The process then goes on, and the run says so if it misses CUDA.
fn start_again(variable: &str, parts: [&OsStr; 2]) -> Option<()> {
    let value = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(OsStr::new(":"));
    let others = env::vars_os().filter(|(name, _)| name != variable);
    let settings = others.chain([(variable.into(), value)]).map(|(name, value)| [name, value].join(OsStr::new("=")));
    let environment = settings.map(c_string).collect::<Option<Vec<_>>>()?;
    // These are the kernel's, so they are right for a script and for `ld.so PROGRAM` too.
    let program = c_string(env::current_exe().ok()?.into())?;
    let line = std::fs::read("/proc/self/cmdline").ok()?;
    let words = line.strip_suffix(&[0])?.split(|&byte| byte == 0);
    let arguments = words.map(|word| CString::new(word).ok()).collect::<Option<Vec<_>>>()?;
    // SAFETY: both arrays hold C strings that outlive the call, and end in null. `Command` would reset SIGPIPE.
    unsafe { libc::execve(program.as_ptr(), pointers(&arguments).as_ptr(), pointers(&environment).as_ptr()) };
    None
}

fn c_string(text: OsString) -> Option<CString> {
    CString::new(text.into_vec()).ok()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
