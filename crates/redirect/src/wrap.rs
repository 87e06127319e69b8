//! Puts a function of ours around an entry, which stays callable. The instructions that the jump overwrites are moved
//! to a page of our own, so this works only where they are of a few kinds that run the same anywhere.

use std::io;

use memmap2::MmapMut;

use crate::patch::{self, JUMP_SIZE, Jump};

/// Any entry with up to eight integer arguments. Passing one more than it takes does no harm.
pub type Entry = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

/// Is given the call's arguments, the entry as it was, and the token that it was wrapped with.
pub type Wrapper = fn([u64; 8], Entry, usize) -> u32;

struct Wrapped {
    wrapper: Wrapper,
    original: usize,
    token: usize,
}

/// For each entry: `movabs r10, record`, a jump to [`enter`], the moved instructions, and a jump back.
pub const STUB_SIZE: usize = 64;
const ORIGINAL_AT: usize = 10 + JUMP_SIZE;

/// Entries are addresses with their tokens. One that begins in an unfamiliar way is left as it is.
///
/// # Safety
/// As for [`patch::apply`]. Each function is at least [`STUB_SIZE`] bytes long and fits [`Entry`].
pub unsafe fn wrap(entries: &[(usize, usize)], wrapper: Wrapper) -> io::Result<()> {
    let mut page = MmapMut::map_anon(STUB_SIZE * entries.len().max(1))?;
    let mut jumps = Vec::new();
    for (stub, &(address, token)) in page.chunks_exact_mut(STUB_SIZE).zip(entries) {
        // SAFETY: the function is this long, by the caller's promise.
        let code = unsafe { std::slice::from_raw_parts(address as *const u8, STUB_SIZE) };
        let Some(moved) = movable_start(code) else { continue };
        let start = stub.as_ptr() as usize;
        let record: &Wrapped = Box::leak(Box::new(Wrapped { wrapper, original: start + ORIGINAL_AT, token }));
        let record = (std::ptr::from_ref(record) as usize).to_le_bytes();
        let (to_wrapper, back) = (patch::encode(enter as *const () as usize), patch::encode(address + moved.len()));
        let bytes = [&[0x49, 0xba][..], &record, &to_wrapper, moved, &back].concat();
        stub[..bytes.len()].copy_from_slice(&bytes);
        jumps.push(Jump { from: address, to: start });
    }
    std::mem::forget(page.make_exec()?);
    // SAFETY: the caller's promise; each stub ends by running the function that it stands in for.
    unsafe { patch::apply(&jumps) }
}

/// The whole instructions under a jump, if they are those of an ordinary prologue and leave `r11` alone.
fn movable_start(code: &[u8]) -> Option<&[u8]> {
    let mut length = 0;
    while length < JUMP_SIZE {
        length += match code[length..] {
            // endbr64, and `sub rsp, constant`
            [0xf3, 0x0f, 0x1e, 0xfa, ..] | [0x48, 0x83, 0xec, ..] => 4,
            [0x48, 0x81, 0xec, ..] => 7,
            // push
            [0x50..=0x57, ..] => 1,
            [0x41, 0x50..=0x57, ..] => 2,
            // mov between registers
            [0x89, 0xc0..=0xff, ..] => 2,
            [prefix @ 0x40..=0x4f, 0x89, registers @ 0xc0..=0xff, ..] if prefix & 1 == 0 || registers & 7 != 3 => 3,
            _ => return None,
        };
    }
    Some(&code[..length])
}

/// Passes the record in `r10` on as a ninth argument. Stacks are captured through this frame, so it has unwind rules.
#[unsafe(naked)]
extern "C" fn enter() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push r10",
        ".cfi_adjust_cfa_offset 8",
        "push [rsp + 24]",
        ".cfi_adjust_cfa_offset 8",
        "push [rsp + 24]",
        ".cfi_adjust_cfa_offset 8",
        "call {call}",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "ret",
        ".cfi_endproc",
        call = sym call,
    )
}

extern "C" fn call(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, wrapped: &Wrapped) -> u32 {
    // SAFETY: that address holds the entry's first instructions and a jump to the rest.
    let original = unsafe { std::mem::transmute::<usize, Entry>(wrapped.original) };
    (wrapped.wrapper)([a, b, c, d, e, f, g, h], original, wrapped.token)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_token([a, b, c, d, e, f, g, h]: [u64; 8], original: Entry, token: usize) -> u32 {
        // SAFETY: the test's functions take these arguments.
        unsafe { original(a, b, c, d, e, f, g, h) + token as u32 }
    }

    #[test]
    fn an_ordinary_prologue_is_wrapped_and_any_other_left_alone() {
        // push rbp; mov rbp, rsp; push r15; mov r15, rdi; sub rsp, 8; then the first argument minus the eighth.
        let ordinary =
            b"\x55\x48\x89\xe5\x41\x57\x49\x89\xff\x48\x83\xec\x08\x4c\x89\xf8\x2b\x45\x18\x4c\x8b\x7d\xf8\xc9\xc3";
        // mov eax, 5; ret
        let unfamiliar = b"\xb8\x05\x00\x00\x00\xc3";
        let mut code = MmapMut::map_anon(2 * STUB_SIZE).unwrap();
        code[..ordinary.len()].copy_from_slice(ordinary);
        code[STUB_SIZE..][..unfamiliar.len()].copy_from_slice(unfamiliar);
        let code = code.make_exec().unwrap();
        let entries = [0, STUB_SIZE].map(|offset| (code.as_ptr() as usize + offset, 100));
        // SAFETY: the mapping is this test's own, and holds two functions of this type.
        let results = unsafe {
            wrap(&entries, add_token).unwrap();
            entries.map(|(address, _)| std::mem::transmute::<usize, Entry>(address)(50, 2, 3, 4, 5, 6, 7, 8))
        };
        assert_eq!(results, [142, 5]);
    }
}
