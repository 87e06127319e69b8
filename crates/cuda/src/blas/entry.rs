//! The one function behind all of cuBLAS's entries, and their arguments, each of which is one machine word.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char};

use super::{Refusal, Result};
use crate::abi::{In, Out};

/// How many arguments travel in registers.
const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };

/// Takes the entry's name in `r10`.
#[cfg(target_arch = "x86_64")]
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn warpgrind_blas() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        "mov rdi, r10; mov rsi, rsp; lea rdx, [rsp + 64]",
        "call {called}",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        called = sym called,
    );
}

/// Takes the entry's name in `x9`.
#[cfg(target_arch = "aarch64")]
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn warpgrind_blas() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-80]!",
        ".cfi_def_cfa_offset 80",
        ".cfi_offset x29, -80",
        ".cfi_offset x30, -72",
        "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
        "mov x0, x9; add x1, sp, #16; add x2, sp, #80",
        "bl {called}",
        "ldp x29, x30, [sp], #80",
        "ret",
        ".cfi_endproc",
        called = sym called,
    );
}

/// # Safety
/// `symbol` is a C string that is never freed.
unsafe extern "C" fn called(symbol: *const c_char, registers: &[u64; REGISTERS], stack: In<u64>) -> u32 {
    // SAFETY: the caller's promise.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_str().unwrap_or_default();
    let narrow = symbol.trim_end_matches("_64");
    let name = narrow.trim_end_matches("_v2");
    let (is_wide, is_v2) = (narrow != symbol, name != narrow);
    super::serve(name, &mut Arguments { registers: *registers, stack, next: 0, is_wide, is_v2 })
}

/// Those of a call's arguments that have not been read yet.
pub struct Arguments {
    registers: [u64; REGISTERS],
    stack: In<u64>,
    next: usize,
    /// Whether the entry's integers have 64 bits.
    is_wide: bool,
    /// Whether its name has `_v2`. The same name without is that of the legacy API, which has other parameters.
    pub is_v2: bool,
}

impl Arguments {
    pub fn word(&mut self) -> u64 {
        let index = self.next;
        self.next += 1;
        self.registers.get(index).copied().or_else(|| self.stack.at(index - REGISTERS).get().ok()).unwrap_or_default()
    }

    pub fn integer(&mut self) -> i64 {
        if self.is_wide { self.word() as i64 } else { (self.word() as i32).into() }
    }

    pub fn enumerator(&mut self) -> u32 {
        self.word() as u32
    }

    /// An integer that must not be negative.
    pub fn size(&mut self, name: &str) -> Result<u64> {
        let size = self.integer();
        size.try_into().map_err(|_| Refusal::InvalidValue(format!("`{name}` is {size}, and must not be negative")))
    }

    /// Fills in the result that the next argument points to.
    pub fn answer<T>(&mut self, value: T) -> Result {
        Out::from_word(self.word()).set(value).map_err(|_| Refusal::InvalidValue("the result's pointer is null".into()))
    }
}
