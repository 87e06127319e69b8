//! Points entries of NVIDIA's libraries at other functions, in this process's memory. No file is changed.

mod divert;
mod patch;
mod symbols;
#[cfg(target_arch = "x86_64")]
mod wrap;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;
#[cfg(target_arch = "x86_64")]
pub use wrap::{Entry, Wrapper};

/// An executable or shared library that is mapped into this process.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    pub path: &'a Path,
    /// What the loader added to the file's addresses.
    pub bias: usize,
}

impl Loaded<'_> {
    /// The addresses of its exported functions, by name.
    pub fn exports(self) -> io::Result<HashMap<Vec<u8>, usize>> {
        Ok(symbols::exports(&self.map()?, self.bias))
    }

    /// Whether one of these ends the name of one of its symbols or symbol versions. Each has its NUL.
    pub fn has_any_name(self, names: &[&[u8]]) -> bool {
        self.map().is_ok_and(|file| symbols::has_any_name(&file, names))
    }

    /// Makes later look-ups of its exports give what `replacement` says. What has been looked up stays as it is.
    ///
    /// # Safety
    /// Each replacement can stand in for its export.
    pub unsafe fn replace_exports(self, replacement: impl Fn(&[u8]) -> Option<usize>) -> io::Result<()> {
        let file = self.map()?;
        for field in symbols::value_fields(&file) {
            if let Some(address) = replacement(field.name) {
                // SAFETY: the field is a symbol's value in the mapped table, to which the loader adds the bias.
                unsafe {
                    patch::set_word(self.bias + field.address, address.wrapping_sub(self.bias), field.protection)
                }?;
            }
        }
        Ok(())
    }

    /// Changes what its imports have been bound to. `replacement` is given each one's name and present address.
    ///
    /// # Safety
    /// Each replacement can stand in for what it replaces.
    pub unsafe fn replace_imports(self, replacement: impl Fn(&[u8], usize) -> Option<usize>) -> io::Result<()> {
        for (name, offset) in symbols::imports(&self.map()?) {
            // SAFETY: the loader has written this word, so it is mapped.
            let bound = unsafe { std::ptr::with_exposed_provenance::<usize>(self.bias + offset).read_unaligned() };
            if let Some(address) = replacement(name, bound) {
                // SAFETY: the word is an import's. Its page stays writable, since it may hold the file's variables.
                unsafe { patch::set_word(self.bias + offset, address, libc::PROT_READ | libc::PROT_WRITE) }?;
            }
        }
        Ok(())
    }

    /// Makes later look-ups of the `chosen` functions lead to `target`, which finds the name that was called, as a C
    /// string, in `r10` or on AArch64 in `x9`.
    ///
    /// # Safety
    /// `target` can stand in for each of them.
    pub unsafe fn divert_exports(self, chosen: impl Fn(&[u8]) -> bool, target: usize) -> io::Result<()> {
        let exports = self.exports()?;
        let names: Vec<&[u8]> = exports.keys().map(Vec::as_slice).filter(|name| chosen(name)).collect();
        let stubs: HashMap<&[u8], usize> = names.iter().copied().zip(divert::stubs(&names, target)?).collect();
        // SAFETY: the caller's promise.
        unsafe { self.replace_exports(|name| stubs.get(name).copied()) }
    }

    /// If it holds a CUDA runtime whose symbols can be read, makes each entry jump to where `replacement` says.
    ///
    /// # Safety
    /// No thread is running the runtime's code meanwhile, and each replacement can stand in for its entry.
    pub unsafe fn redirect_runtime(self, replacement: impl Fn(&[u8]) -> Option<usize>) -> io::Result<()> {
        // What cannot be read, like the vDSO, is left alone.
        let Ok(file) = self.map() else { return Ok(()) };
        let entries = symbols::runtime(&file).into_iter().filter(|entry| entry.room >= patch::JUMP_SIZE);
        let jump = |entry: symbols::Function| {
            Some(patch::Jump { from: self.bias + entry.address, to: replacement(entry.name)? })
        };
        // SAFETY: each jump replaces the start of a function that has room for it; the rest is the caller's promise.
        unsafe { patch::apply(&entries.filter_map(jump).collect::<Vec<_>>()) }
    }

    /// If it holds such a runtime, puts `wrapper` around each entry that has a `token` for its name and address.
    ///
    /// # Safety
    /// No thread is running the runtime's code meanwhile, and each entry with a token fits [`Entry`].
    #[cfg(target_arch = "x86_64")]
    pub unsafe fn wrap_runtime(
        self,
        token: impl Fn(&[u8], usize) -> Option<usize>,
        wrapper: Wrapper,
    ) -> io::Result<()> {
        let Ok(file) = self.map() else { return Ok(()) };
        let entries = symbols::runtime(&file).into_iter().filter(|entry| entry.room >= wrap::STUB_SIZE);
        let with_token = |entry: symbols::Function| {
            let address = self.bias + entry.address;
            Some((address, token(entry.name, address)?))
        };
        let entries: Vec<_> = entries.filter_map(with_token).collect();
        // SAFETY: each entry is long enough; the rest is the caller's promise.
        if entries.is_empty() { Ok(()) } else { unsafe { wrap::wrap(&entries, wrapper) } }
    }

    fn map(self) -> io::Result<Mmap> {
        // SAFETY: the file is one that this process is running, so changing it meanwhile would be fatal anyway.
        unsafe { Mmap::map(&File::open(self.path)?) }
    }
}
