//! The exported symbols. Each one jumps through a slot that is filled at its first call.
//!
//! A jump leaves registers and stack as the caller set them, so an entry that is only passed on needs no signature.

use std::arch::naked_asm;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Variant, route};
use crate::error::NOT_SUPPORTED;
use crate::{caller, process};

static SLOTS: [AtomicUsize; Variant::SLOTS] = [const { AtomicUsize::new(0) }; Variant::SLOTS];

extern "C" fn fill(slot: usize) -> usize {
    extern "C" fn refuse() -> u32 {
        NOT_SUPPORTED.0
    }
    let variant = Variant::from_slot(slot);
    let Some(address) = route::destination(variant) else {
        caller::quietly(|| process::missing_entry(variant.id.name()));
        return refuse as extern "C" fn() -> u32 as usize;
    };
    SLOTS[slot].store(address.get(), Ordering::Release);
    address.get()
}

macro_rules! export {
    ($name:ident, $slot:literal) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!("mov r11d, {slot}", "jmp {dispatch}", slot = const $slot, dispatch = sym dispatch);
            #[cfg(target_arch = "aarch64")]
            naked_asm!("mov x9, #{slot}", "b {dispatch}", slot = const $slot, dispatch = sym dispatch);
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// Takes the slot's number in `r11`. Around `fill` it keeps the argument registers; no entry takes three floats.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn dispatch() {
    naked_asm!(
        ".cfi_startproc",
        "lea r10, [rip + {slots}]",
        "mov r10, [r10 + 8 * r11]",
        "test r10, r10",
        "jz 2f",
        "jmp r10",
        "2:",
        "sub rsp, 72",
        ".cfi_adjust_cfa_offset 72",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        "movsd [rsp + 48], xmm0; movsd [rsp + 56], xmm1",
        "mov rdi, r11",
        "call {fill}",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
        "movsd xmm0, [rsp + 48]; movsd xmm1, [rsp + 56]",
        "add rsp, 72",
        ".cfi_adjust_cfa_offset -72",
        "jmp rax",
        ".cfi_endproc",
        slots = sym SLOTS,
        fill = sym fill,
    );
}

/// Takes the slot's number in `x9`. Around `fill` it keeps the argument registers; no entry takes three floats.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn dispatch() {
    naked_asm!(
        "adrp x16, {slots}",
        "add x16, x16, :lo12:{slots}",
        "add x16, x16, x9, lsl #3",
        "ldar x16, [x16]",
        "cbz x16, 2f",
        "br x16",
        "2:",
        "stp x29, x30, [sp, #-112]!",
        "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
        "stp d0, d1, [sp, #80]; str x8, [sp, #96]",
        "mov x0, x9",
        "bl {fill}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
        "ldp d0, d1, [sp, #80]; ldr x8, [sp, #96]",
        "ldp x29, x30, [sp], #112",
        "br x16",
        slots = sym SLOTS,
        fill = sym fill,
    );
}
