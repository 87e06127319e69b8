//! Stubs that lead many entries to one function, and tell it which was called.

use std::ffi::CString;
use std::io;

use memmap2::MmapMut;

use crate::patch;

const STUB_SIZE: usize = 32;

/// Makes a stub for each name, and returns their addresses. A stub jumps to `target` with the name as a C string in
/// `r10`, or in `x9` on AArch64, and leaves the arguments where they are.
pub fn stubs(names: &[&[u8]], target: usize) -> io::Result<Vec<usize>> {
    let mut pages = MmapMut::map_anon(STUB_SIZE * names.len().max(1))?;
    let mut addresses = Vec::new();
    for (stub, &name) in pages.chunks_exact_mut(STUB_SIZE).zip(names) {
        let code = encode(CString::new(name)?.into_raw() as usize, target);
        stub[..code.len()].copy_from_slice(&code);
        addresses.push(stub.as_ptr() as usize);
    }
    std::mem::forget(pages.make_exec()?);
    Ok(addresses)
}

/// `movabs r10, name`, then the jump.
#[cfg(target_arch = "x86_64")]
fn encode(name: usize, target: usize) -> Vec<u8> {
    [&[0x49, 0xba][..], &name.to_le_bytes(), &patch::encode(target)].concat()
}

/// `ldr x9, .+24; nop`, then the jump and the name.
#[cfg(target_arch = "aarch64")]
fn encode(name: usize, target: usize) -> Vec<u8> {
    [&[0xc9, 0x00, 0x00, 0x58, 0x1f, 0x20, 0x03, 0xd5][..], &patch::encode(target), &name.to_le_bytes()].concat()
}
