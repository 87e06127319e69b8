//! The program's host stack, cheaply enough to take at every launch.
//!
//! Unwinding costs microseconds. So after unwinding once we remember where on the stack each return address lay. If
//! the next capture starts at the same stack pointer and finds the same addresses in those slots, it is the same stack.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::path::Path;

use host::Stack;
use parking_lot::Mutex;
use report::Frame;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::abi::Text;

const MAX_FRAMES: usize = 64;
/// How many stacks are remembered for one stack pointer, and for how many stack pointers.
const MAX_MEMOS: usize = 256;
const MAX_STACK_POINTERS: usize = 4096;

#[derive(Clone, Copy)]
struct Return {
    address: usize,
    /// Where the call instruction left the address, on x86-64.
    slot: usize,
}

struct Memo {
    returns: Vec<Return>,
    stack: Stack,
}

/// The real path of each binary, by its bias and the path that it was loaded by.
type Paths = FxHashMap<(usize, String), String>;

struct Stacks {
    memos: FxHashMap<usize, Vec<Memo>>,
    interned: FxHashMap<Vec<usize>, Stack>,
}

static STACKS: Mutex<Stacks> = Mutex::new(Stacks {
    memos: FxHashMap::with_hasher(FxBuildHasher),
    interned: FxHashMap::with_hasher(FxBuildHasher),
});

/// The calling thread's stack, without this library's own frames.
pub fn capture() -> Stack {
    crate::python::with_python_frames(capture_native())
}

/// Likewise, without Python's.
#[inline(never)]
pub fn capture_native() -> Stack {
    let marker = 0u8;
    let stack_pointer = std::hint::black_box(&raw const marker) as usize;
    if crate::fork::is_child() {
        // A thread that the child lacks may hold the lock.
        return frames(&unwind().iter().map(|frame| frame.address).collect::<Vec<_>>());
    }
    let mut stacks = STACKS.lock();
    let memos = stacks.memos.get(&stack_pointer).map_or(&[][..], Vec::as_slice);
    if let Some(memo) = memos.iter().find(|memo| memo.returns.iter().all(Return::is_in_place)) {
        return memo.stack.clone();
    }

    let mut returns = unwind();
    // The frames below this one are gone by the time of a comparison.
    returns.retain(|frame| frame.slot > stack_pointer);
    let addresses: Vec<usize> = returns.iter().map(|frame| frame.address).collect();
    let stack = stacks.interned.entry(addresses).or_insert_with_key(|addresses| frames(addresses)).clone();
    if cfg!(target_arch = "x86_64") && !returns.is_empty() && returns.iter().all(Return::is_in_place) {
        if stacks.memos.len() == MAX_STACK_POINTERS {
            stacks.memos.clear();
        }
        let memos = stacks.memos.entry(stack_pointer).or_default();
        memos.truncate(MAX_MEMOS - 1);
        memos.insert(0, Memo { returns, stack: stack.clone() });
    }
    stack
}

impl Return {
    fn is_in_place(&self) -> bool {
        // SAFETY: slots are compared from the innermost outwards, and only while they match. So the frames below this
        // slot are those that were unwound, and it lies in the live part of this thread's stack as it did then.
        unsafe { (self.slot as *const usize).read_volatile() == self.address }
    }
}

#[inline(never)]
fn unwind() -> Vec<Return> {
    const CONTINUE: c_int = 0;
    const STOP: c_int = 5;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
        fn _Unwind_GetIP(context: *mut c_void) -> usize;
        fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    }
    extern "C" fn visit(context: *mut c_void, returns: *mut c_void) -> c_int {
        // SAFETY: this is the vector below, which nothing else uses meanwhile.
        let returns = unsafe { &mut *returns.cast::<Vec<Return>>() };
        // SAFETY: the context is the unwinder's own. Its CFA is the stack pointer from before this frame's call.
        let (address, cfa) = unsafe { (_Unwind_GetIP(context), _Unwind_GetCFA(context)) };
        if address != 0 {
            returns.push(Return { address, slot: cfa - size_of::<usize>() });
        }
        if returns.len() < MAX_FRAMES { CONTINUE } else { STOP }
    }
    let mut returns: Vec<Return> = Vec::new();
    // SAFETY: `visit` gets back the vector that it is given here.
    unsafe { _Unwind_Backtrace(visit, (&raw mut returns).cast()) };
    returns
}

/// A loaded executable or shared library.
pub struct Binary {
    pub path: String,
    pub bias: usize,
    code: Vec<Range<usize>>,
}

impl Binary {
    fn is_ours(&self) -> bool {
        self.holds(capture as fn() -> Stack as usize)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.code.iter().any(|segment| segment.contains(&address))
    }
}

/// Whether the file's own name begins in one of these ways.
pub fn is_named(path: &str, beginnings: &[&str]) -> bool {
    let name = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    beginnings.iter().any(|beginning| name.starts_with(beginning))
}

pub fn frames(addresses: &[usize]) -> Stack {
    static PATHS: Mutex<Paths> = Mutex::new(Paths::with_hasher(FxBuildHasher));
    // Nobody waits for the lock, since its holder may be a thread that a forked child lacks.
    let (binaries, mut known, mut fresh) = (binaries(), PATHS.try_lock(), Paths::default());
    let paths = known.as_deref_mut().unwrap_or(&mut fresh);
    let frame = |&address: &usize| {
        let binary = binaries.iter().find(|binary| binary.holds(address))?;
        // The command line reads the file from another working directory, and as another process.
        let resolve = || std::fs::canonicalize(&binary.path).map(|path| path.to_string_lossy().into_owned());
        let key = (binary.bias, binary.path.clone());
        let path = paths.entry(key).or_insert_with(|| resolve().unwrap_or(binary.path.clone())).clone();
        // The entry that the program has called tells which construct of OpenMP it is in.
        let function = crate::openmp::is_runtime(&path).then(|| place(address)?.1).flatten().unwrap_or_default();
        Some(Frame { function, ..Frame::host(path, (address - binary.bias) as u64) })
    };
    addresses.iter().filter_map(frame).collect()
}

/// The path of the binary that holds some code, and the name under which it exports that code, if it does.
pub fn place(code: usize) -> Option<(String, Option<String>)> {
    let text = |text: *const c_char| Text::from_word(text as u64).string().ok();
    // SAFETY: the struct holds only pointers, and `dladdr` accepts any address.
    let place = unsafe {
        let mut place: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(code as *const c_void, &mut place);
        place
    };
    Some((text(place.dli_fname)?, text(place.dli_sname)))
}

/// All but this library.
pub fn binaries() -> Vec<Binary> {
    let mut binaries = all_binaries();
    // In unit tests this code is the program.
    binaries.retain(|binary| cfg!(test) || !binary.is_ours());
    binaries
}

/// Maps all of this library's code in one go. A first launch would otherwise spend half its time on page faults.
pub fn map_own_code() {
    const PAGE: usize = 64 << 10;
    for code in all_binaries().iter().filter(|binary| binary.is_ours()).flat_map(|binary| &binary.code) {
        let start = code.start.next_multiple_of(PAGE);
        // SAFETY: the advice changes no byte. An older kernel refuses it, which only costs time.
        unsafe { libc::madvise(start as *mut c_void, code.end.saturating_sub(start), libc::MADV_POPULATE_READ) };
    }
}

fn all_binaries() -> Vec<Binary> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, binaries: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, with its name and program headers; `binaries` is the vector below.
        let (bias, name, headers, binaries) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info.dlpi_addr as usize, CStr::from_ptr(info.dlpi_name), headers, &mut *binaries.cast::<Vec<Binary>>())
        };
        let executable =
            headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0);
        let code =
            executable.map(|header| bias + header.p_vaddr as usize..bias + (header.p_vaddr + header.p_memsz) as usize);
        let path = if name.is_empty() { "/proc/self/exe".into() } else { name.to_string_lossy().into() };
        binaries.push(Binary { path, bias, code: code.collect() });
        0
    }
    let mut binaries: Vec<Binary> = Vec::new();
    // SAFETY: `visit` gets back the vector that it is given here.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut binaries).cast()) };
    binaries
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[inline(never)]
    fn through_a_helper() -> Stack {
        black_box(capture_native())
    }

    #[test]
    fn calls_at_the_same_depth_from_different_places_stay_apart() {
        let rounds: Vec<_> = (0..black_box(3)).map(|_| [through_a_helper(), through_a_helper()]).collect();
        let [first, second] = &rounds[2];
        assert_eq!(first[0], second[0]);
        assert_ne!(first[1], second[1]);
        assert_eq!(rounds[1][0][..2], first[..2]);
        assert_eq!(rounds[1][1][..2], second[..2]);
    }
}
