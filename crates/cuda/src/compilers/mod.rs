//! Taps on NVRTC and nvJitLink, so that the cubins that a program makes while it runs carry their PTX.
//!
//! The PTX goes into a section of the cubin itself, and so survives every cache that the cubin passes through. The taps
//! take the place of the libraries' entries in their symbol tables, in memory, so they serve whoever looks an entry up
//! afterwards, and in the imports of the files that have been bound to them already.

mod jitlink;
mod linkage;
mod nvrtc;

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

use parking_lot::Mutex;
use redirect::Loaded;

pub use linkage::Linkage;

use crate::abi::{In, Out, Text};
use crate::stack::{self, Binary};

/// Both libraries' status codes, of which 0 is success.
type Status = c_int;

/// How many copies of each library can be tapped. A process may hold those of CUDA 12 and 13, from wheels and not.
const COPIES: usize = 4;

/// A tap's name and address.
type Tap = (&'static str, *const ());

/// The entries of one library, for the taps to call. [`entries`] implements it.
trait Entries: Sized + 'static {
    /// # Safety
    /// `find` gives the address of the library's entry of each name.
    unsafe fn find(find: &dyn Fn(&str) -> Option<usize>) -> Option<Self>;

    fn copies() -> &'static [OnceLock<Self>; COPIES];

    /// A copy's taps are only in place once it is known.
    fn of(copy: usize) -> &'static Self {
        Self::copies()[copy].wait()
    }
}

trait Compiler: Entries {
    const FILE: &'static str;

    fn taps<const COPY: usize>() -> Vec<Tap>;
}

/// The biases of the libraries that have been looked at.
static SEEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Whether the file is one of the two libraries.
pub fn is_compiler(path: &str) -> bool {
    stack::is_named(path, &[nvrtc::Nvrtc::FILE, jitlink::JitLink::FILE])
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = tap_linked;

/// For a program that is linked to a compiler. In Python, the hooks tap each as it is opened.
pub extern "C" fn tap_linked() {
    if !crate::python::is_present() {
        warpgrind_tap_compilers();
    }
}

/// nvJitLink's header calls each entry by a name with its version, such as `__nvJitLinkCreate_13_0`.
fn without_version(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"__").and_then(|rest| rest.split(|&byte| byte == b'_').next()).unwrap_or(name)
}

/// Taps the compilers that have been loaded since the last call, and returns whether there were any.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_tap_compilers() -> bool {
    let mut binaries = stack::binaries();
    binaries.retain(|binary| is_compiler(&binary.path) && is_new(binary));
    for binary in &binaries {
        // A compiler that cannot be tapped makes cubins without PTX, and their launches say so.
        _ = tap::<nvrtc::Nvrtc>(binary).or_else(|| tap::<jitlink::JitLink>(binary));
    }
    !binaries.is_empty()
}

fn is_new(binary: &Binary) -> bool {
    let mut seen = SEEN.lock();
    let is_new = !seen.contains(&binary.bias);
    seen.extend(is_new.then_some(binary.bias));
    is_new
}

fn tap<E: Compiler>(binary: &Binary) -> Option<()> {
    let path = CString::new(binary.path.as_str()).ok().filter(|_| stack::is_named(&binary.path, &[E::FILE]))?;
    // SAFETY: the path is a C string, and this only keeps a library that is loaded from being unloaded.
    unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    let library = Loaded { path: binary.path.as_ref(), bias: binary.bias };
    let exports = library.exports().ok()?;
    // SAFETY: these are the library's exports.
    let mut entries = Some(unsafe { E::find(&|name| exports.get(name.as_bytes()).copied()) }?);
    let copy = E::copies().iter().position(|copy| {
        entries = entries.take().and_then(|entries| copy.set(entries).err());
        entries.is_none()
    })?;
    let taps = [E::taps::<0>, E::taps::<1>, E::taps::<2>, E::taps::<3>][copy]();
    let replacement =
        |name: &[u8]| taps.iter().find(|tap| tap.0.as_bytes() == without_version(name)).map(|tap| tap.1 as usize);
    // SAFETY: each tap has the signature of the entry that it is named after.
    unsafe { library.replace_exports(replacement) }.ok()?;
    let rebound = |name: &[u8], bound| replacement(name).filter(|_| exports.get(name) == Some(&bound));
    for user in if crate::python::is_present() { Vec::new() } else { stack::binaries() } {
        // SAFETY: as above. What cannot be read, like the vDSO, imports no compiler.
        _ = unsafe { Loaded { path: user.path.as_ref(), bias: user.bias }.replace_imports(rebound) };
    }
    Some(())
}

/// Declares a library's entries by their C names and parameters.
macro_rules! entries {
    ($library:ident { $($name:ident($($type:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub(super) struct $library {
            $($name: extern "C" fn($($type),*) -> Status,)*
        }

        impl Entries for $library {
            fn copies() -> &'static [OnceLock<Self>; COPIES] {
                static ALL: [OnceLock<$library>; COPIES] = [const { OnceLock::new() }; COPIES];
                &ALL
            }

            unsafe fn find(find: &dyn Fn(&str) -> Option<usize>) -> Option<Self> {
                // SAFETY: these are the signatures in the library's header.
                unsafe {
                    Some(Self {
                        $($name: std::mem::transmute::<usize, extern "C" fn($($type),*) -> Status>(find(stringify!($name))?),)*
                    })
                }
            }
        }
    };
}
use entries;

/// One of a compiler's results, which is had in two calls: for its size and for its bytes.
fn output(
    handle: usize,
    size: extern "C" fn(usize, Out<usize>) -> Status,
    fill: extern "C" fn(usize, Out<u8>) -> Status,
) -> Option<Vec<u8>> {
    let mut length = 0;
    if size(handle, Out::to(&mut length)) != 0 {
        return None;
    }
    let mut bytes = vec![0; length];
    let start = Out::to(bytes.first_mut()?);
    (fill(handle, start) == 0).then_some(bytes)
}

/// Answers the program's two calls for a cubin. Without one of ours, `original` does.
fn answer(cubin: Option<&[u8]>, size: Out<usize>, bytes: Out<u8>, original: impl FnOnce() -> Status) -> Status {
    let Some(cubin) = cubin.filter(|_| !size.is_null() || !bytes.is_null()) else { return original() };
    size.offer(cubin.len());
    _ = bytes.write_from(cubin);
    0
}

fn options(count: usize, options: In<Text>) -> Vec<CString> {
    (0..count).filter_map(|index| Some(options.at(index).get().ok()?.c_str().ok()?.to_owned())).collect()
}

/// Calls a compiler with a list of options.
fn with_options<T>(options: &[CString], call: impl FnOnce(In<Text>) -> T) -> T {
    let pointers: Vec<In<c_char>> = options.iter().map(|option| Text::of(option)).collect();
    call(pointers.first().map_or(In::NULL, In::to))
}
