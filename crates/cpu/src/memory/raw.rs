//! The only code that touches the bytes of device memory.
//!
//! Kernels may race, and the host's other threads may write too. Device memory is therefore never borrowed: values
//! are copied in and out through raw pointers, and every bit pattern is valid for the types that are copied.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use bytemuck::Pod;

/// A host address at which an access has been checked. It is valid until the operation ends.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Checked(usize);

/// Strong 16-byte accesses take turns, which makes them indivisible on every host.
static WIDE_ACCESS: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

impl Checked {
    /// # Safety
    /// Until the current operation ends, `address` must be valid for the reads and writes that the operation makes,
    /// and aligned as its instruction demands.
    #[inline(always)]
    pub unsafe fn new(address: usize) -> Checked {
        Checked(address)
    }

    /// A later part of the same access.
    #[inline(always)]
    pub fn skip(self, bytes: usize) -> Checked {
        Checked(self.0 + bytes)
    }

    #[inline(always)]
    pub fn read<T: Pod>(self) -> T {
        // SAFETY: valid by the contract of `new`; `T` takes any bits.
        unsafe { with_exposed_provenance::<T>(self.0).read_unaligned() }
    }

    #[inline(always)]
    pub fn write<T: Pod>(self, value: T) {
        // SAFETY: valid by the contract of `new`.
        unsafe { with_exposed_provenance_mut::<T>(self.0).write_unaligned(value) }
    }

    pub fn copy_from(self, source: Checked, size: usize) {
        // SAFETY: both are valid for this size by the contract of `new`, and `copy` allows overlap.
        unsafe { std::ptr::copy(with_exposed_provenance::<u8>(source.0), with_exposed_provenance_mut(self.0), size) }
    }

    #[inline(always)]
    pub fn read_slice(self, bytes: &mut [u8]) {
        // SAFETY: valid for this size by the contract of `new`, and the slice is not device memory.
        unsafe { with_exposed_provenance::<u8>(self.0).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    #[inline(always)]
    pub fn write_slice(self, bytes: &[u8]) {
        if let Ok(word) = <[u8; 4]>::try_from(bytes) {
            return self.write(word);
        }
        // SAFETY: valid for this size by the contract of `new`, and the slice is not device memory.
        unsafe { with_exposed_provenance_mut::<u8>(self.0).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    #[inline]
    pub fn holds(self, bytes: &[u8]) -> bool {
        let (words, rest) = bytes.as_chunks::<4>();
        words.iter().enumerate().all(|(index, word)| self.skip(4 * index).read::<[u8; 4]>() == *word)
            && rest.iter().enumerate().all(|(index, &byte)| self.skip(4 * words.len() + index).read::<u8>() == byte)
    }

    #[inline(always)]
    pub fn fill(self, byte: u8, size: usize) {
        // SAFETY: valid for this size by the contract of `new`.
        unsafe { with_exposed_provenance_mut::<u8>(self.0).write_bytes(byte, size) }
    }

    /// The offset of the first of `size` bytes that is not `byte`. It may read up to 15 more.
    #[inline(always)]
    pub fn find_other(self, byte: u8, size: usize) -> Option<usize> {
        const STRIDE: usize = 128;
        let mut at = 0;
        while at + STRIDE <= size {
            let mut differing = 0;
            for word in Checked(self.0 + at).read::<[u64; STRIDE / 8]>() {
                differing |= word ^ u64::from_ne_bytes([byte; 8]);
            }
            if differing != 0 {
                break;
            }
            at += STRIDE;
        }
        while at < size {
            let differing = u128::from_le_bytes(Checked(self.0 + at).read()) ^ u128::from_ne_bytes([byte; 16]);
            if differing != 0 {
                return Some(at + differing.trailing_zeros() as usize / 8).filter(|&found| found < size);
            }
            at += 16;
        }
        None
    }

    /// Reads 1, 2, 4, 8 or 16 bytes in one piece.
    #[inline(always)]
    pub fn read_strong(self, size: u32) -> u128 {
        // SAFETY: valid and aligned by the contract of `new`.
        unsafe {
            match size {
                1 => with_exposed_provenance::<u8>(self.0).read_volatile().into(),
                2 => AtomicU16::from_ptr(with_exposed_provenance_mut(self.0)).load(SeqCst).into(),
                4 => AtomicU32::from_ptr(with_exposed_provenance_mut(self.0)).load(SeqCst).into(),
                8 => AtomicU64::from_ptr(with_exposed_provenance_mut(self.0)).load(SeqCst).into(),
                _ => self.update(size, |old| old),
            }
        }
    }

    /// Replaces 1, 2, 4, 8 or 16 bytes in one step, and returns what was there.
    #[inline(always)]
    pub fn update(self, size: u32, change: impl Fn(u128) -> u128) -> u128 {
        macro_rules! exchange {
            ($atomic:ty) => {{
                // SAFETY: valid and aligned by the contract of `new`.
                let atomic = unsafe { <$atomic>::from_ptr(with_exposed_provenance_mut(self.0)) };
                atomic
                    .fetch_update(SeqCst, SeqCst, |old| Some(change(old.into()) as _))
                    .unwrap_or_else(|old| old)
                    .into()
            }};
        }
        match size {
            1 => exchange!(std::sync::atomic::AtomicU8),
            2 => exchange!(AtomicU16),
            4 => exchange!(AtomicU32),
            8 => exchange!(AtomicU64),
            _ => {
                let _turn = WIDE_ACCESS.lock();
                let (old, new) = (self.read::<u128>(), change(self.read()));
                if new != old {
                    self.write(new);
                }
                old
            }
        }
    }
}

/// Asks for the cache line of any address, valid or not.
#[inline(always)]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
