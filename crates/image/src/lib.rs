//! Finds the PTX in what a program hands to the driver: a fatbin, a cubin or PTX text.
//!
//! Only container formats and line tables are read here. Machine code is never decoded, and PTX is only text.

mod attached;
mod bytes;
pub mod contents;
mod cubin;
mod fatbin;
mod host_code;
mod limits;
mod line_table;
mod locations;
mod offload;
mod text;

pub use attached::with_ptx;
pub use host_code::in_host_code;
pub use limits::{LARGEST_IMAGE, check_image_size};
pub use offload::offloaded_archs;

/// Lies between the units in PTX that was linked from several.
pub const UNIT_SEPARATOR: &str = "\n// warpgrind: next unit\n";

/// A module's code for one or more architectures.
#[derive(Debug)]
pub struct Image<'a> {
    entries: Vec<Entry<'a>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ptx {
    pub text: String,
    /// The compute capability that it was compiled for, such as 90.
    pub arch: u32,
}

/// The compute capabilities that an image was built for, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Archs {
    pub machine_code: Vec<u32>,
    /// PTX that is embedded in machine code's debug information is not listed.
    pub ptx: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("the module is neither a fatbin, a cubin nor PTX text")]
    Unrecognised,
    #[error("the fatbin is damaged: {0}")]
    DamagedFatbin(String),
    #[error("the cubin is damaged: {0}")]
    DamagedCubin(String),
    #[error("{what} is too large: {size} bytes, and the limit is {} MiB", limit >> 20)]
    TooLarge { what: &'static str, size: u64, limit: u64 },
}

#[derive(Debug)]
struct Entry<'a> {
    code: Code,
    arch: u32,
    payload: fatbin::Payload<'a>,
}

/// In order of preference: embedded PTX has lost its columns and its variables' debug information.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Code {
    Ptx,
    Machine,
}

/// Reads an image's table of contents. Nothing is decompressed. PTX text may end with a NUL.
pub fn read(bytes: &[u8]) -> Result<Image<'_>, ImageError> {
    check_image_size(bytes.len() as u64)?;
    let whole = |code, arch| vec![Entry { code, arch, payload: fatbin::Payload::Plain(bytes) }];
    let entries = if bytes.starts_with(&fatbin::MAGIC) {
        fatbin::entries(bytes)?
    } else if bytes.starts_with(&cubin::MAGIC) {
        whole(Code::Machine, cubin::arch(bytes)?)
    } else {
        whole(Code::Ptx, text::target(bytes).ok_or(ImageError::Unrecognised)?)
    };
    Ok(Image { entries })
}

/// The size of an image of which only the start is known, or `None` for text, which ends at its NUL.
///
/// `prefix(n)` gives the image's first `n` bytes, or `None` if they cannot be read. It is only asked for bytes that
/// the headers so far say are there.
pub fn length<'a>(mut prefix: impl FnMut(usize) -> Option<&'a [u8]>) -> Result<Option<usize>, ImageError> {
    // Text may be shorter than a magic number, so look at one byte at a time.
    let mut starts_with = |magic: [u8; 4]| (1..=magic.len()).all(|n| prefix(n) == Some(&magic[..n]));
    let length = if starts_with(fatbin::MAGIC) {
        fatbin::length(prefix)?
    } else if starts_with(cubin::MAGIC) {
        cubin::length(prefix)?
    } else {
        return Ok(None);
    };
    check_image_size(length as u64).map(|()| Some(length))
}

impl Image<'_> {
    /// The newest PTX that a device of this compute capability supports, or else the oldest that it does not.
    ///
    /// PTX that `-lineinfo` or `-G` left in machine code counts too, with its source lines restored.
    pub fn ptx(&self, device_arch: u32) -> Result<Option<Ptx>, ImageError> {
        let rank = |arch: u32, code| (arch > device_arch, arch.abs_diff(device_arch), code);
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|entry| rank(entry.arch, entry.code));
        let (mut best, mut unpacked): (Option<(_, Ptx)>, u64) = (None, 0);
        for entry in entries {
            // Machine code may come from PTX for an older architecture, so a later entry can still be better.
            if best.as_ref().is_some_and(|(best, _)| *best <= rank(entry.arch, entry.code)) {
                break;
            }
            limits::check("the code for one architecture", entry.payload.size(), limits::LARGEST_ENTRY)?;
            unpacked += entry.payload.size();
            limits::check("the unpacked image", unpacked, LARGEST_IMAGE)?;
            let found = entry.ptx()?.map(|ptx| (rank(ptx.arch, entry.code), ptx));
            best = best.into_iter().chain(found).min_by_key(|(rank, _)| *rank);
        }
        Ok(best.map(|(_, ptx)| ptx))
    }

    pub fn archs(&self) -> Archs {
        let of = |code| {
            let mut archs: Vec<_> = self.entries.iter().filter(|e| e.code == code).map(|e| e.arch).collect();
            archs.sort_unstable();
            archs.dedup();
            archs
        };
        Archs { machine_code: of(Code::Machine), ptx: of(Code::Ptx) }
    }
}

impl Entry<'_> {
    fn ptx(&self) -> Result<Option<Ptx>, ImageError> {
        let bytes = self.payload.unpack()?;
        let text = match self.code {
            Code::Ptx => Some(text::decode(bytes)),
            Code::Machine => cubin::embedded_ptx(&bytes)?,
        };
        Ok(text.map(|text| Ptx { arch: text::target(text.as_bytes()).unwrap_or(self.arch), text }))
    }
}
