//! PTX in a section of our own, added to a cubin that was made while the program ran. The driver ignores it.

use object::elf::{SHT_PROGBITS, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use crate::cubin::Header;

pub(crate) const SECTION: &[u8] = b".warpgrind.ptx";

/// A copy of the cubin that holds this PTX, or `None` if it is no cubin.
///
/// Nothing in it moves. The text, a longer table of section names and a longer table of sections follow its end.
pub fn with_ptx(cubin: &[u8], ptx: &[u8]) -> Option<Vec<u8>> {
    let mut header = *Header::parse(cubin).ok()?;
    let mut sections = header.section_headers(LE, cubin).ok()?.to_vec();
    let names = sections.get_mut(header.shstrndx(LE, cubin).ok()? as usize)?;
    let old_names = names.data(LE, cubin).ok()?;

    let mut bytes = cubin.to_vec();
    let mut append = |parts: &[&[u8]]| {
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let start = bytes.len();
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        (U64::new(LE, start as u64), U64::new(LE, (bytes.len() - start) as u64))
    };
    (names.sh_offset, names.sh_size) = append(&[old_names, SECTION, b"\0"]);
    let (sh_offset, sh_size) = append(&[ptx, b"\0"]);
    sections.push(SectionHeader64 {
        sh_name: U32::new(LE, old_names.len().try_into().ok()?),
        sh_type: U32::new(LE, SHT_PROGBITS),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset,
        sh_size,
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::new(LE, 1),
        sh_entsize: U64::default(),
    });
    header.e_shoff = append(&[bytes_of_slice(&sections)]).0;
    header.e_shnum = U16::new(LE, sections.len().try_into().ok().filter(|&count| count < object::elf::SHN_LORESERVE)?);
    bytes[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
    Some(bytes)
}
