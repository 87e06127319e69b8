//! Cubins: ELF files of machine code, which carry their PTX when built with `-lineinfo` or `-G`.

use object::LittleEndian as LE;
use object::elf::{FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use crate::ImageError;
use crate::bytes::end_of;

pub(crate) const MAGIC: [u8; 4] = object::elf::ELFMAG;
/// From this ABI version on, the architecture is in the second byte of the ELF flags instead of the first.
const SHIFTED_ARCH_ABI: u8 = 8;
const PTX_SECTION: &str = ".nv_debug_ptx_txt";

type Header = FileHeader64<LE>;

pub(crate) fn arch(bytes: &[u8]) -> Result<u32, ImageError> {
    let header = Header::parse(bytes)?;
    let [first, second, ..] = header.e_flags(LE).to_le_bytes();
    Ok(if header.e_ident.abi_version >= SHIFTED_ARCH_ABI { second } else { first }.into())
}

/// An ELF file ends with the last of its header tables, sections and segments.
pub(crate) fn length<'a>(mut prefix: impl FnMut(usize) -> Option<&'a [u8]>) -> Result<usize, ImageError> {
    let impossible = || ImageError::DamagedCubin("its headers give impossible sizes".into());
    let header = Header::parse(prefix(size_of::<Header>()).ok_or_else(impossible)?)?;
    let tables = [
        (0, size_of::<Header>() as u64),
        (header.e_shoff(LE), u64::from(header.e_shnum(LE).max(1)) * size_of::<SectionHeader64<LE>>() as u64),
        (header.e_phoff(LE), u64::from(header.e_phnum(LE)) * size_of::<ProgramHeader64<LE>>() as u64),
    ];
    let bytes = last_end(tables).and_then(prefix).ok_or_else(impossible)?;
    let sections = header.section_headers(LE, bytes)?.iter().filter_map(|section| section.file_range(LE));
    let segments = header.program_headers(LE, bytes)?.iter().map(|segment| segment.file_range(LE));
    last_end(tables.into_iter().chain(sections).chain(segments)).ok_or_else(impossible)
}

fn last_end(ranges: impl IntoIterator<Item = (u64, u64)>) -> Option<usize> {
    ranges.into_iter().try_fold(0, |last, (start, size)| Some(end_of(start, size)?.max(last)))
}

pub(crate) fn embedded_ptx(bytes: &[u8]) -> Result<Option<String>, ImageError> {
    let sections = Header::parse(bytes)?.sections(LE, bytes)?;
    let Some((_, section)) = sections.section_by_name(LE, PTX_SECTION.as_bytes()) else { return Ok(None) };
    Ok(Some(String::from_utf8_lossy(section.data(LE, bytes)?).replace('\0', "\n")))
}

impl From<object::Error> for ImageError {
    fn from(error: object::Error) -> Self {
        Self::DamagedCubin(error.to_string())
    }
}
