//! Host memory that stands behind device memory.

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};

/// Zeroed bytes at an address that never changes. Kernels reach them through that address alone, from many threads.
/// Sizes are rounded up, so a word that straddles an object's end is still inside.
#[derive(Debug)]
pub struct Backing {
    address: usize,
    _small: Vec<Line>,
    mapping: Option<MmapMut>,
}

#[derive(Clone, Copy, Debug)]
#[repr(C, align(256))]
struct Line([u8; 256]);

/// From this size on, memory comes straight from the kernel.
const MAPPED: u64 = 64 << 10;

/// Up to this size, pages are touched at once: page faults in the middle of a kernel cost far more.
const TOUCHED: u64 = 256 << 20;

impl Backing {
    pub fn new(size: u64) -> Option<Backing> {
        if size >= MAPPED {
            return Backing::mapped(size, size <= TOUCHED);
        }
        let mut small = vec![Line([0; 256]); size as usize / 256 + 1];
        Some(Backing { address: small.as_mut_ptr().expose_provenance(), _small: small, mapping: None })
    }

    pub fn mapped(size: u64, touch: bool) -> Option<Backing> {
        let mut options = MmapOptions::new();
        options.len(usize::try_from(size.checked_add(256)?).ok()?).no_reserve_swap();
        if touch {
            options.populate();
        }
        let mut mapping = options.map_anon().ok()?;
        Some(Backing { address: mapping.as_mut_ptr().expose_provenance(), _small: Vec::new(), mapping: Some(mapping) })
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
