//! The fatbin container: a header, then entries that each have a header and a payload.

use std::borrow::Cow;
use std::io::Read;

use crate::bytes::{end_of, u16_at, u32_at, u64_at};
use crate::{Code, Entry, ImageError, check_image_size};

pub(crate) const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

/// Offsets in the container's header.
mod container {
    pub const HEADER_SIZE: usize = 6;
    pub const CONTENT_SIZE: usize = 8;
    pub const END: usize = 16;
}

/// Offsets in an entry's header.
mod entry {
    pub const KIND: usize = 0;
    pub const HEADER_SIZE: usize = 4;
    pub const PADDED_SIZE: usize = 8;
    pub const COMPRESSED_SIZE: usize = 16;
    pub const ARCH: usize = 28;
    pub const FLAGS: usize = 40;
    pub const FULL_SIZE: usize = 56;
}

const KIND_PTX: u16 = 1;
const KIND_ELF: u16 = 2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// An LZ4 block cannot grow by more than this factor.
const LZ4_BEST_RATIO: u64 = 255;
/// What zstd's own decoder allows by default.
const USUAL_ZSTD_WINDOW: u64 = 128 << 20;
const ZSTD_SINGLE_SEGMENT: u8 = 0x20;

#[derive(Debug)]
pub(crate) enum Payload<'a> {
    Plain(&'a [u8]),
    Lz4 { packed: &'a [u8], size: u64 },
    Zstd { packed: &'a [u8], size: u64 },
}

pub(crate) fn length<'a>(mut prefix: impl FnMut(usize) -> Option<&'a [u8]>) -> Result<usize, ImageError> {
    let (_, end) = prefix(container::END).and_then(content_range).ok_or_else(|| damaged("its header is invalid"))?;
    Ok(end)
}

/// The entries that hold PTX or machine code. Others, such as LTO's intermediate code, are skipped.
pub(crate) fn entries(bytes: &[u8]) -> Result<Vec<Entry<'_>>, ImageError> {
    let (start, end) = content_range(bytes).ok_or_else(|| damaged("its header is invalid"))?;
    check_image_size(end as u64)?;
    let mut rest = bytes.get(start..end).ok_or_else(|| damaged("it is shorter than its header says"))?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let offset = end - rest.len();
        let (entry, after) =
            split_entry(rest).ok_or_else(|| damaged(format!("the entry at byte {offset} has impossible sizes")))?;
        entries.extend(entry);
        rest = after;
    }
    Ok(entries)
}

fn content_range(bytes: &[u8]) -> Option<(usize, usize)> {
    let start = u16_at(bytes, container::HEADER_SIZE).filter(|&size| usize::from(size) >= container::END)?;
    Some((start.into(), end_of(start.into(), u64_at(bytes, container::CONTENT_SIZE)?)?))
}

fn split_entry(bytes: &[u8]) -> Option<(Option<Entry<'_>>, &[u8])> {
    let (header, rest) = bytes.split_at_checked(u32_at(bytes, entry::HEADER_SIZE)? as usize)?;
    let (padded, rest) = rest.split_at_checked(u64_at(header, entry::PADDED_SIZE)?.try_into().ok()?)?;
    let code = match u16_at(header, entry::KIND)? {
        KIND_PTX => Code::Ptx,
        KIND_ELF => Code::Machine,
        _ => return Some((None, rest)),
    };
    let payload = match u64_at(header, entry::FLAGS)? & (FLAG_LZ4 | FLAG_ZSTD) {
        0 => Payload::Plain(padded),
        compression => {
            let packed = padded.get(..u32_at(header, entry::COMPRESSED_SIZE)? as usize)?;
            let size = u64_at(header, entry::FULL_SIZE)?;
            if compression == FLAG_LZ4 { Payload::Lz4 { packed, size } } else { Payload::Zstd { packed, size } }
        }
    };
    Some((Some(Entry { code, arch: u32_at(header, entry::ARCH)?, payload }), rest))
}

impl<'a> Payload<'a> {
    /// Once it is unpacked, by its header's word.
    pub(crate) fn size(&self) -> u64 {
        match *self {
            Self::Plain(bytes) => bytes.len() as u64,
            Self::Lz4 { size, .. } | Self::Zstd { size, .. } => size,
        }
    }

    pub(crate) fn unpack(&self) -> Result<Cow<'a, [u8]>, ImageError> {
        let (unpacked, size) = match *self {
            Self::Plain(bytes) => return Ok(bytes.into()),
            Self::Lz4 { packed, size } => (unpack_lz4(packed, size), size),
            Self::Zstd { packed, size } => (unpack_zstd(packed, size), size),
        };
        match unpacked {
            Ok(bytes) if bytes.len() as u64 == size => Ok(bytes.into()),
            Ok(_) => Err(damaged(format!("an entry does not unpack to the {size} bytes that its header promises"))),
            Err(error) => Err(damaged(format!("an entry does not decompress ({error})"))),
        }
    }
}

fn unpack_lz4(packed: &[u8], size: u64) -> std::io::Result<Vec<u8>> {
    let capacity = size.min(packed.len() as u64 * LZ4_BEST_RATIO);
    lz4_flex::block::decompress(packed, capacity as usize).map_err(std::io::Error::other)
}

fn unpack_zstd(packed: &[u8], size: u64) -> std::io::Result<Vec<u8>> {
    let decoder = ruzstd::decoding::StreamingDecoder::new(packed).map_err(std::io::Error::other)?;
    // The decoder fills a whole window before it gives a byte (RFC 8878, "Frame_Header").
    let window = match *packed {
        [_, _, _, _, flags, descriptor, ..] if flags & ZSTD_SINGLE_SEGMENT == 0 => 1 << (10 + (descriptor >> 3)),
        _ => decoder.decoder.content_size(),
    };
    if window > USUAL_ZSTD_WINDOW.max(2 * size) {
        return Err(std::io::Error::other("its window is far larger than its contents"));
    }
    let mut bytes = Vec::new();
    decoder.take(size + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn damaged(cause: impl Into<String>) -> ImageError {
    ImageError::DamagedFatbin(cause.into())
}
