//! The libraries and Python hooks that travel inside this executable: where they are unpacked, and how a program comes to load them.

use std::env;
use std::ffi::{CString, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use report::wire::{Driver, PYTHON_FOLDER};

use crate::failure::Failure;

const CUDA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwarpgrind_cuda.so"));
const AUDIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwarpgrind_audit.so"));
/// By their paths below [`PYTHON_FOLDER`].
const PYTHON: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/python.rs"));
const CONTENT_HASH: &str = env!("WARPGRIND_LIBRARIES_HASH");

/// Holds nothing but the driver's two names, since it goes on the library search path.
const DRIVER_FOLDER: &str = "driver";
const DRIVER_NAME: &str = "libcuda.so.1";
const DRIVER_ALIAS: &str = "libcuda.so";
const AUDIT_NAME: &str = "libwarpgrind_audit.so";
const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";
/// The dynamic loader splits or expands paths at these, and has no way to escape them.
const LOADER_SPECIALS: &[u8] = b" :;$";

pub struct Libraries {
    folder: PathBuf,
}

impl Libraries {
    /// Unpacks into the user's cache, or else a temporary directory, unless an earlier run has done so.
    pub fn unpack() -> Result<Self, Failure> {
        let xdg_cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = xdg_cache.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|cache| cache.join("warpgrind"));
        let temporary =
            [env::temp_dir(), "/tmp".into()].map(|folder| folder.join(format!("warpgrind-cache-{}", user_id())));
        let mut problems = Vec::new();
        for root in cache.into_iter().chain(temporary) {
            match Self::unpack_into(&root) {
                Ok(libraries) => return Ok(libraries),
                Err(error) => problems.push(format!("{}: {error}", root.display())),
            }
        }
        Err(Failure::new(
            format!("cannot unpack warpgrind's libraries ({})", problems.join("; ")),
            "point XDG_CACHE_HOME at a writable directory from which programs may run",
        ))
    }

    fn unpack_into(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        if root.as_os_str().as_bytes().iter().any(|byte| LOADER_SPECIALS.contains(byte)) {
            return Err(io::Error::other("the dynamic loader cannot use a path with a space, `:`, `;` or `$`"));
        }
        create_private(&root)?;
        let libraries = Self { folder: root.join(CONTENT_HASH) };
        libraries.install(&libraries.cuda(), CUDA)?;
        libraries.install(&libraries.folder.join(AUDIT_NAME), AUDIT)?;
        for (name, contents) in PYTHON {
            libraries.install(&libraries.folder.join(PYTHON_FOLDER).join(name), contents)?;
        }
        match symlink(DRIVER_NAME, libraries.driver_folder().join(DRIVER_ALIAS)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(libraries),
        }
    }

    /// The file appears whole or not at all, and once there it stays, however many runs start at once.
    fn install(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let is_whole = || fs::metadata(path).is_ok_and(|file| file.len() == contents.len() as u64);
        if !is_whole() {
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempfile_in(&self.folder)?;
            file.write_all(contents)?;
            if let Err(refused) = file.persist_noclobber(path)
                && !is_whole()
            {
                refused.file.persist(path)?;
            }
        }
        check_executable(path)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn cuda(&self) -> PathBuf {
        self.driver_folder().join(DRIVER_NAME)
    }

    fn driver_folder(&self) -> PathBuf {
        self.folder.join(DRIVER_FOLDER)
    }

    /// The variables that put warpgrind into a program. The user's own entries are kept.
    pub fn environment(&self, driver: &Driver) -> Vec<(&'static str, OsString)> {
        let audit = self.folder.join(AUDIT_NAME);
        let [first, second] = match driver {
            Driver::Virtual => [appended("LD_PRELOAD", self.cuda()), appended("LD_AUDIT", audit)],
            Driver::Real(_) => [appended("LD_PRELOAD", audit), prepended("LD_LIBRARY_PATH", self.driver_folder())],
        };
        // AddressSanitizer refuses to start behind a preloaded library, in case that replaces `malloc`.
        // OpenMP's runtime would keep small sections in a pool, and hand them out again with their old contents.
        let no_pool = ("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD", "0".into());
        // NVTX has room for one tool, and a profiler that is already there keeps it.
        let nvtx = (NVTX_TOOL, env::var_os(NVTX_TOOL).unwrap_or_else(|| self.cuda().into()));
        vec![first, second, appended("ASAN_OPTIONS", "verify_asan_link_order=0"), no_pool, nvtx]
    }
}

fn appended(variable: &'static str, entry: impl Into<OsString>) -> (&'static str, OsString) {
    (variable, colon_list([env::var_os(variable), Some(entry.into())]))
}

fn prepended(variable: &'static str, entry: impl Into<OsString>) -> (&'static str, OsString) {
    (variable, colon_list([Some(entry.into()), env::var_os(variable)]))
}

fn colon_list(entries: [Option<OsString>; 2]) -> OsString {
    entries.into_iter().flatten().filter(|entry| !entry.is_empty()).collect::<Vec<_>>().join(":".as_ref())
}

/// Code is loaded from the folder, so nobody else may be able to write to it.
fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (entry, target) = (fs::symlink_metadata(folder)?, fs::metadata(folder)?);
    let is_private = entry.uid() == user_id() && target.uid() == user_id() && target.mode() & 0o022 == 0;
    if is_private { Ok(()) } else { Err(io::Error::other("other users can write to it")) }
}

/// Fails on file systems that are mounted with `noexec`.
fn check_executable(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` is a C string that outlives the call.
    if unsafe { libc::access(path.as_ptr(), libc::X_OK) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn user_id() -> u32 {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_cache_is_repaired() {
        let root = tempfile::tempdir().unwrap();
        let libraries = Libraries::unpack_into(root.path()).unwrap();
        fs::write(libraries.cuda(), "cut short").unwrap();
        Libraries::unpack_into(root.path()).unwrap();
        assert!(fs::read(libraries.driver_folder().join(DRIVER_ALIAS)).unwrap() == CUDA);
    }

    #[test]
    fn unusable_folders_are_refused() {
        let root = tempfile::tempdir().unwrap();
        assert!(Libraries::unpack_into(&root.path().join("my cache")).is_err());
        fs::set_permissions(&root, Permissions::from_mode(0o777)).unwrap();
        assert!(Libraries::unpack_into(root.path()).is_err());
    }
}
