//! Host memory that stands behind device memory.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};

use super::raw::Checked;

/// What each byte of undefined memory holds. As a number of any type it is large and, if it has a sign, negative.
pub const PATTERN: u8 = 0xCD;

/// Zeroed bytes at an address that never changes. Kernels reach them through that address alone, from many threads.
/// Sizes are rounded up, so a word that straddles an object's end is still inside.
#[derive(Debug)]
pub struct Backing {
    address: usize,
    size: usize,
    _small: Vec<Line>,
    mapping: Option<MmapMut>,
}

#[derive(Clone, Copy, Debug)]
#[repr(C, align(256))]
struct Line([u8; 256]);

const SPARE: usize = size_of::<Line>();

/// From this size on, memory comes straight from the kernel.
const MAPPED: u64 = 64 << 10;

/// Up to this size, pages are touched at once: page faults in the middle of a kernel cost far more.
const TOUCHED: u64 = 256 << 20;

const HUGE_PAGE: usize = 2 << 20;

/// Beyond `TOUCHED`, the pattern is mapped in pieces of this size, which take no memory until they are written.
const PIECE: usize = 32 << 20;

impl Backing {
    pub fn new(size: u64) -> Option<Backing> {
        if size >= MAPPED {
            return Backing::mapped(size, size <= TOUCHED);
        }
        let mut small = vec![Line([0; SPARE]); size as usize / SPARE + 2];
        let address = small.as_mut_ptr().expose_provenance();
        Some(Backing { address, size: size as usize, _small: small, mapping: None })
    }

    /// Like `new`, where only the first `used` bytes are likely to be needed.
    pub fn partly_touched(size: u64, used: u64) -> Option<Backing> {
        if size < MAPPED {
            return Backing::new(size);
        }
        let backing = Backing::mapped(size, false)?;
        if used <= TOUCHED {
            backing.touch(used as usize);
        }
        Some(backing)
    }

    pub fn mapped(size: u64, touch: bool) -> Option<Backing> {
        let (size, mut options) = (usize::try_from(size).ok()?, MmapOptions::new());
        // Linux puts a mapping at the start of a huge page if its length is a multiple of one.
        let length = size.checked_add(SPARE)?.checked_next_multiple_of(if size < HUGE_PAGE { 1 } else { HUGE_PAGE })?;
        let mut mapping = options.len(length).no_reserve_swap().map_anon().ok()?;
        let address = mapping.as_mut_ptr().expose_provenance();
        let backing = Backing { address, size, _small: Vec::new(), mapping: Some(mapping) };
        if touch {
            backing.touch(size);
        }
        Some(backing)
    }

    /// Gets the pages of the first bytes, huge ones where they fit. A system that refuses only costs time.
    fn touch(&self, bytes: usize) {
        let Some(mapping) = &self.mapping else { return };
        for (advice, length) in [(Advice::HugePage, bytes / HUGE_PAGE * HUGE_PAGE), (Advice::PopulateWrite, bytes)] {
            let _ = (length > 0).then(|| mapping.advise_range(advice, 0, length));
        }
    }

    /// The start of a file that other processes map too. It is made long enough.
    pub fn shared(file: &File, size: u64) -> Option<Backing> {
        let length = size.checked_add(SPARE as u64)?;
        if file.metadata().ok()?.len() < length {
            file.set_len(length).ok()?;
        }
        // SAFETY: no Rust reference ever points into a backing, so others may change its bytes.
        let mut mapping = unsafe { MmapOptions::new().len(usize::try_from(length).ok()?).map_mut(file) }.ok()?;
        let address = mapping.as_mut_ptr().expose_provenance();
        Some(Backing { address, size: size as usize, _small: Vec::new(), mapping: Some(mapping) })
    }

    /// Like `new`, with the pattern in place of zeros.
    pub fn patterned(size: u64) -> Option<Backing> {
        let backing = Backing::new(size)?;
        let mapped = if size > TOUCHED { backing.map_pattern().unwrap_or(0) } else { 0 };
        backing.spoil(mapped..backing.size);
        Some(backing)
    }

    /// Returns how many bytes it has covered.
    fn map_pattern(&self) -> Option<usize> {
        // SAFETY: the name is a C string.
        let descriptor =
            Some(unsafe { libc::memfd_create(c"pattern".as_ptr(), libc::MFD_CLOEXEC) }).filter(|&fd| fd >= 0)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        file.write_all(&vec![PATTERN; PIECE]).ok()?;
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE);
        let covered = (0..self.size / PIECE).take_while(|piece| {
            let at = std::ptr::with_exposed_provenance_mut(self.address + piece * PIECE);
            // SAFETY: it replaces whole pages of this backing's own mapping, which nothing uses yet.
            unsafe { libc::mmap(at, PIECE, rights, flags, file.as_raw_fd(), 0) == at }
        });
        Some(covered.count() * PIECE)
    }

    /// Writes the pattern at these offsets.
    pub fn spoil(&self, offsets: Range<usize>) {
        let end = offsets.end.min(self.size);
        let start = offsets.start.min(end);
        // SAFETY: the range lies within the backing.
        unsafe { Checked::new(self.address + start) }.fill(PATTERN, end - start);
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// Gives the pages back to the system but keeps their addresses.
    pub fn discard(&self) {
        if let Some(mapping) = &self.mapping {
            // SAFETY: no Rust reference points into the mapping, so none sees its bytes change. Failing only costs memory.
            let _ = unsafe { mapping.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}
