//! Writes jumps over the starts of functions, and words into tables, in this process's private copy of their pages.

use std::ffi::c_int;
use std::io;
use std::ops::Range;

#[cfg(target_arch = "x86_64")]
pub const JUMP_SIZE: usize = 13;
#[cfg(target_arch = "aarch64")]
pub const JUMP_SIZE: usize = 16;

pub struct Jump {
    pub from: usize,
    pub to: usize,
}

/// # Safety
/// Each `from` begins [`JUMP_SIZE`] bytes of code that no thread is running, all in one executable segment, and each
/// `to` is a function that can stand in for it.
pub unsafe fn apply(jumps: &[Jump]) -> io::Result<()> {
    let starts = || jumps.iter().map(|jump| jump.from);
    let (Some(first), Some(last)) = (starts().min(), starts().max()) else { return Ok(()) };
    let (start, end) = (first, last + JUMP_SIZE);
    // SAFETY: the pages hold only code that is not running, and end up executable again.
    let protect = |protection| unsafe { protect(start..end, protection) };
    // Where the system allows it, the pages stay executable for the sake of the other code in them.
    let writable = libc::PROT_READ | libc::PROT_WRITE;
    protect(writable | libc::PROT_EXEC).or_else(|_| protect(writable))?;
    for jump in jumps {
        // SAFETY: the bytes are ours to replace, and have just been made writable.
        unsafe { (jump.from as *mut [u8; JUMP_SIZE]).write(encode(jump.to)) };
    }
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: usize, end: usize);
        }
        // SAFETY: the range is mapped.
        unsafe { __clear_cache(start, end) };
    }
    protect(libc::PROT_READ | libc::PROT_EXEC)
}

/// # Safety
/// The aligned word is ours to replace, and its page has this protection.
pub unsafe fn set_word(address: usize, value: usize, protection: c_int) -> io::Result<()> {
    let word = address..address + size_of::<usize>();
    // SAFETY: the page loses no right meanwhile, and a reader sees either the old word or the new one.
    unsafe {
        protect(word.clone(), protection | libc::PROT_WRITE)?;
        (address as *mut usize).write_volatile(value);
        protect(word, protection)
    }
}

/// # Safety
/// Nothing that uses the pages of these bytes needs a right that they lose.
unsafe fn protect(bytes: Range<usize>, protection: c_int) -> io::Result<()> {
    // SAFETY: a query with no precondition.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let start = bytes.start - bytes.start % page;
    // SAFETY: the caller's promise.
    let status = unsafe { libc::mprotect(start as *mut _, bytes.end - start, protection) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// `movabs r11, target; jmp r11`. The register carries no argument, and callers expect to lose it.
#[cfg(target_arch = "x86_64")]
pub fn encode(target: usize) -> [u8; JUMP_SIZE] {
    let mut code = [0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3];
    code[2..10].copy_from_slice(&target.to_le_bytes());
    code
}

/// `ldr x16, .+8; br x16`, then the target. The register is set aside for such veneers.
#[cfg(target_arch = "aarch64")]
pub fn encode(target: usize) -> [u8; JUMP_SIZE] {
    let mut code = [0x50, 0x00, 0x00, 0x58, 0x00, 0x02, 0x1f, 0xd6, 0, 0, 0, 0, 0, 0, 0, 0];
    code[8..].copy_from_slice(&target.to_le_bytes());
    code
}

#[cfg(test)]
mod tests {
    use super::*;

    type Binary = extern "C" fn(u64, u64) -> u64;

    #[test]
    fn a_patched_function_passes_its_arguments_on() {
        extern "C" fn subtract(a: u64, b: u64) -> u64 {
            a - b
        }
        let code = memmap2::MmapMut::map_anon(64).unwrap().make_exec().unwrap();
        let from = code.as_ptr() as usize + 16;
        // SAFETY: the mapping is this test's own, and afterwards holds a jump to a function of this type.
        let patched = unsafe {
            apply(&[Jump { from, to: subtract as Binary as usize }]).unwrap();
            std::mem::transmute::<usize, Binary>(from)
        };
        assert_eq!(patched(7, 2), 5);
    }
}
