//! Pointers that the program passes in.
//!
//! Each is trusted as far as the API's contract goes: unless it is null, it points to what the entry's signature says,
//! for the length of the call. Null gives `INVALID_VALUE`.

use std::ffi::{CStr, OsStr, c_char};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Argument, Words};
use crate::error::{INVALID_VALUE, Result};

/// A pointer to a `T`, or to the first of several, that the call reads.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A pointer to a `T`, or to the first of several, that the call fills in.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// A C string.
pub type Text = In<c_char>;

macro_rules! pointer {
    ($name:ident) => {
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> Argument for $name<T> {
            fn decode(words: &mut Words) -> Result<Self> {
                words.take().map(Self::from_word)
            }
        }

        impl<T> $name<T> {
            pub const NULL: Self = Self(std::ptr::null_mut());

            /// For a word that the program has passed as such a pointer.
            pub fn from_word(word: u64) -> Self {
                Self(word as _)
            }

            pub fn address(self) -> usize {
                self.0 as usize
            }

            pub fn is_null(self) -> bool {
                self.0.is_null()
            }

            /// The element at `index` of an array, which the call's other parameters must say is there.
            pub fn at(self, index: usize) -> Self {
                if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
            }

            /// For a `void *` whose type another parameter gives.
            pub fn cast<U>(self) -> $name<U> {
                $name(self.0.cast())
            }

            pub fn get(self) -> Result<T>
            where
                T: Copy,
            {
                // SAFETY: the contract in this file's header.
                if self.is_null() { Err(INVALID_VALUE) } else { Ok(unsafe { self.0.read_unaligned() }) }
            }
        }
    };
}
pointer!(In);
pointer!(Out);

impl<T> In<T> {
    /// For a call of our own, which `value` must outlive.
    pub fn to(value: &T) -> Self {
        Self(value)
    }
}

impl In<u8> {
    pub fn read_into(self, buffer: &mut [u8]) -> Result {
        if self.is_null() {
            return Err(INVALID_VALUE);
        }
        // SAFETY: the contract in this file's header; the caller takes the length from the signature.
        unsafe { self.0.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) };
        Ok(())
    }

    pub fn to_vec(self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(&mut bytes).map(|()| bytes)
    }
}

impl Text {
    pub fn of(text: &CStr) -> Self {
        Self(text.as_ptr())
    }

    pub fn c_str(&self) -> Result<&CStr> {
        // SAFETY: the contract in this file's header.
        if self.is_null() { Err(INVALID_VALUE) } else { Ok(unsafe { CStr::from_ptr(self.0) }) }
    }

    pub fn path(&self) -> Result<&Path> {
        Ok(OsStr::from_bytes(self.c_str()?.to_bytes()).as_ref())
    }

    pub fn string(self) -> Result<String> {
        Ok(self.c_str()?.to_string_lossy().into_owned())
    }
}

impl<T> Out<T> {
    /// For a call of our own, which `place` must outlive.
    pub fn to(place: &mut T) -> Self {
        Self(place)
    }

    pub fn set(self, value: T) -> Result {
        if self.is_null() {
            return Err(INVALID_VALUE);
        }
        // SAFETY: the contract in this file's header.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// For a result that the program may decline by passing null.
    pub fn offer(self, value: T) {
        _ = self.set(value);
    }
}

impl Out<u8> {
    pub fn write_from(self, bytes: &[u8]) -> Result {
        if self.is_null() {
            return Err(INVALID_VALUE);
        }
        // SAFETY: the contract in this file's header; the caller takes the length from the signature.
        unsafe { self.0.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Fills a buffer of `capacity` bytes with as much of the text as fits, and a NUL.
    pub fn set_text(self, capacity: usize, text: &str) -> Result {
        let fitting = text.bytes().take(capacity.checked_sub(1).ok_or(INVALID_VALUE)?);
        fitting.chain([0]).enumerate().try_for_each(|(index, byte)| self.at(index).set(byte))
    }
}

/// The value that a call of our own fills in.
pub fn fetch<T: Default>(call: impl FnOnce(Out<T>) -> Result) -> Result<T> {
    let mut value = T::default();
    call(Out::to(&mut value)).map(|()| value)
}

/// Whether this process can read the byte at an address. Where the kernel will not say, any but null passes.
pub fn is_readable(address: u64) -> bool {
    let mut byte = 0u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: 1 };
    // SAFETY: the kernel checks the address, and writes only to `byte`.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    address != 0 && (read == 1 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT))
}

/// The [`host::Peek`] of this process. The pieces lie in pinned or registered memory that the program still holds.
pub fn peek(pieces: &[Range<u64>]) -> Option<Vec<u8>> {
    // Registered memory is the program's to unmap, even if it should not.
    if !(is_readable(pieces.first()?.start) && is_readable(pieces.last()?.end - 1)) {
        return None;
    }
    let size = |piece: &Range<u64>| (piece.end - piece.start) as usize;
    let mut bytes = vec![0; pieces.iter().map(size).sum()];
    let mut rest = &mut bytes[..];
    for piece in pieces {
        In(piece.start as *const u8).read_into(rest.split_off_mut(..size(piece))?).ok()?;
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_to_its_buffer() {
        let mut buffer = [0xff; 5];
        Out::to(&mut buffer).cast::<u8>().set_text(4, "device").unwrap();
        assert_eq!(&buffer, b"dev\0\xff");
    }

    #[test]
    fn null_is_an_invalid_value_at_any_index() {
        assert_eq!(Out::<u32>::NULL.at(3).set(1), Err(INVALID_VALUE));
        assert_eq!(In::<u32>::NULL.get(), Err(INVALID_VALUE));
    }
}
